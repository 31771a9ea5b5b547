"""A comparison of training runs, in words and tables."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from evaluators.inference.differences import Topic
from evaluators.inference.runs import rank_test, runs_for_median, runs_for_rank_test
from evaluators.render import answers, topics, wording
from evaluators.render.content import Content, Table, without_repeats
from evaluators.render.document import Document, definitions, remarks
from evaluators.results.runs import AcrossRuns, RunsFindings

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def document(runs: RunsFindings) -> Document:
    def draw(figure: "Figure") -> None:
        from evaluators.render import grid_plots  # matplotlib is slow to load

        grid_plots.draw_runs(figure, runs)

    tables = [_across_runs(runs)]
    if runs.pairs:
        tables.append(_contests(runs))
    summary = [_headline(runs, topic) for topic in topics.headlines(runs)]
    content = Content(
        summary=[*summary, *_too_few_for_medians(runs), *_too_few_for_contests(runs)],
        subject=_subject(runs),
        effort=f"{wording.counted(runs.episodes, 'episode')} for each run, seed {runs.seed}.",
        promise=f"Each interval on a median holds by itself with {wording.percent(runs.confidence)}"
        " confidence, and so does each measure's finding of which is better.",
        tables=tables,
        definitions=[*definitions(runs), *_terms(runs)],
        remarks=[
            "The runs must be independent, and none may have been left out for how it turned out.",
            *remarks(runs),
        ],
        kind="Training runs",
    )
    return Document(runs, content, draw)


def _subject(runs: RunsFindings) -> wording.Subject:
    names = list(runs.algorithms)
    entries = []
    for name, short_name in zip(names, wording.short_names(names), strict=True):
        if runs.is_single(name):
            entries.append(short_name)
        else:
            entries.append(f"{short_name} ({wording.counted(len(runs.algorithms[name]), 'run')})")
    return wording.Subject(f"{wording.env(runs.first)}: {wording.listed(entries)}")


def _headline(runs: RunsFindings, topic: Topic) -> str:
    """Each algorithm's median run in a topic, and which is better in it."""
    medians = []
    for name in runs.algorithms:
        own = topics.own_units(runs, topic, runs.across(topic, name))
        medians.append(f"{answers.with_bounds(own.median, own.low, own.high)} for {name}")
    caveats = topics.caveats(runs, topic, own.share)
    what = topics.phrase(runs, topic)
    headline = f"In the median run, {what} is {wording.listed(medians)}{caveats}."
    if len(runs.pairs) == 1:
        return f"{headline} {_one_contest(runs, topic)}"
    if runs.pairs:
        return f"{headline} {_many_contests(runs, topic)}"
    return headline


def _one_contest(runs: RunsFindings, topic: Topic) -> str:
    first, second = runs.pairs[0]
    contest = runs.against(topic, first, second)
    second_leads = contest.better == second or (contest.better is None and contest.first_wins < 0.5)
    if second_leads:
        contest = runs.against(topic, second, first)
    evidence = (
        f"wins {contest.first_wins:.0%} of pairs of runs, and {contest.first_surely:.0%} for "
        f"certain (p={contest.p_value:.2g})"
    )
    if contest.better is None:
        return f"These runs cannot tell {first} from {second}: {contest.first} {evidence}."
    return f"{contest.first} is {topics.better(runs, topic)} than {contest.second}: it {evidence}."


def _many_contests(runs: RunsFindings, topic: Topic) -> str:
    findings = []
    for first, second in runs.pairs:
        winner = runs.against(topic, first, second).better
        if winner is not None:
            loser = second if winner == first else first
            findings.append(f"{winner} is {topics.better(runs, topic)} than {loser}")
    if not findings:
        return "These runs cannot tell any two apart."
    return f"{wording.some(findings)}."


def _too_few_for_medians(runs: RunsFindings) -> Iterator[str]:
    for_one_side = runs_for_median(runs.runs_error)
    for_both_sides = runs_for_median(runs.runs_error / 2)
    short = [
        name
        for name, cells in runs.algorithms.items()
        if len(cells) < for_one_side and not runs.is_single(name)
    ]
    if short:
        yield (
            f"{wording.listed(short)}: too few runs to bound the median run, however many episodes "
            f"each has. That takes {for_one_side} runs for its bad side, and {for_both_sides} for "
            "both."
        )


def _too_few_for_contests(runs: RunsFindings) -> Iterator[str]:
    pairs_by_need: dict[str, list[str]] = {}
    for first, second in runs.pairs:
        need = _need_of_contest(runs, first, second)
        if need:
            pairs_by_need.setdefault(need, []).append(f"{first} from {second}")
    for need, pairs in pairs_by_need.items():
        yield (
            f"There are too few runs to tell {wording.some(pairs)}, however they turn out. "
            f"That takes {need}."
        )


def _need_of_contest(runs: RunsFindings, first: str, second: str) -> str:
    """The runs that a contest takes, if it has too few to be won even by winning every pair."""
    sizes = [len(runs.algorithms[name]) for name in (first, second) if not runs.is_single(name)]
    if len(sizes) == 2 and rank_test(math.prod(sizes), *sizes) > runs.test_error:
        return f"{runs_for_rank_test(runs.test_error)} runs of each"
    for_sign_test = runs_for_median(runs.test_error / 2)
    if len(sizes) == 1 and sizes[0] < for_sign_test:
        return f"{for_sign_test} runs"
    return ""


def _across_runs(runs: RunsFindings) -> Table:
    rows = []
    for topic in runs.topics:
        for name in runs.algorithms:
            own = topics.own_units(runs, topic, runs.across(topic, name))
            labels = [*topics.labels(runs, topic, own.share), name]
            median = wording.interval(own.median, own.low, own.high)
            if runs.is_single(name):
                rows.append([*labels, "", *median, "", ""])
            else:
                rows.append([*labels, str(own.runs), *median, *_worst_and_new(runs, topic, own)])
    header = ["signal", "measure", "algorithm", "runs", "median", "low", "high", "worst", "new run"]
    return Table(header, without_repeats(rows, 2), labels=3, title="Across training runs")


def _worst_and_new(runs: RunsFindings, topic: Topic, own: AcrossRuns) -> tuple[str, str]:
    """The cells for the worst run, and for a new one."""
    least, most = sorted([own.worst, own.worst_bound])
    worst, low, high = wording.interval(own.worst, least, most)
    bound = f"at least {low}" if runs.more_is_better(topic) else f"at most {high}"
    return worst, f"{bound} ({math.floor(100 * own.chance)}%)"


def _contests(runs: RunsFindings) -> Table:
    rows = []
    for topic in runs.topics:
        for first, second in runs.pairs:
            contest = runs.against(topic, first, second)
            row = [
                *topics.labels(runs, topic, runs.across(topic, first).share),
                first,
                second,
                f"{contest.first_wins:.0%}",
                f"{contest.first_surely:.0%} : {contest.second_surely:.0%}",
                f"{contest.p_value:.2g}",
                topics.winner(runs, topic, contest.better),
            ]
            rows.append(row)
    header = ["signal", "measure", "first", "second", "first wins", "for certain", "p", "better"]
    return Table(header, without_repeats(rows, 2), labels=4, title="Run against run")


def _terms(runs: RunsFindings) -> Iterator[str]:
    yield "median, low, high: the median run's estimate, and bounds on the median of all runs."
    yield "new run: what one more training run will reach, with at least the chance in brackets."
    if runs.pairs:
        yield "first wins: the share of pairs of runs in which the first has the better estimate."
        yield (
            "for certain: the shares of those pairs that the first and the second win beyond "
            "doubt. More episodes raise them."
        )
        yield (
            "p: the p-value of an exact test of those certain wins. One is better if p is at most "
            f"{runs.test_error:.2g}."
        )
