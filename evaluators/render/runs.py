"""A comparison of training runs, in words and tables."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from evaluators.inference import runs
from evaluators.inference.differences import Topic
from evaluators.render import answers, topics, wording
from evaluators.render.document import Document, Table, without_repeats
from evaluators.results.runs import AcrossRuns, RunsFindings

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def document(found: RunsFindings) -> Document:
    def draw(figure: "Figure") -> None:
        from evaluators.render import grid_plots  # matplotlib is slow to load

        grid_plots.runs(figure, found)

    sizes = [
        name if found.is_single(name) else f"{name} ({wording.counted(len(cells), 'run')})"
        for name, cells in found.algorithms.items()
    ]
    return Document(
        found,
        kind="Training runs",
        subject=f"{wording.env(found.first)}: {wording.listed(sizes)}",
        summary=[*_summary(found), *_too_few(found)],
        effort=f"{found.episodes:,} episodes for each run, seed {found.seed}. Each interval on a "
        f"median holds by itself with {wording.percent(found.confidence)} confidence, and so does "
        "each measure's finding of which is better.",
        tables=[_across(found), *([_contests(found)] if found.pairs else [])],
        terms=list(_terms(found)),
        draw=draw,
    )


def _own(found: RunsFindings, topic: Topic, name: str) -> AcrossRuns:
    across = found.across(topic, name)
    return across.negated() if found.is_negated(topic) else across


def _summary(found: RunsFindings) -> Iterator[str]:
    for topic in topics.headlines(found):
        what = topics.words(found, topic)
        share = found.across(topic, next(iter(found.algorithms))).share
        caveats = topics.caveats(found, topic, share)
        medians = []
        for name in found.algorithms:
            own = _own(found, topic, name)
            medians.append(f"{answers.with_bounds(own.median, own.low, own.high)} for {name}")
        yield f"In the median run, {what} is {wording.listed(medians)}{caveats}."
        if len(found.pairs) == 1:
            yield _finding(found, topic, *found.pairs[0])
        elif found.pairs:
            yield _findings(found, topic)


def _findings(found: RunsFindings, topic: Topic) -> str:
    word, said = "lower" if topics.comparative(found, topic) == "rarer" else "better", []
    for first, second in found.pairs:
        if leader := found.against(topic, first, second).better:
            said.append(f"{leader} is {word} than {second if leader == first else first}")
    return f"In that, {wording.some(said)}." if said else "In that, these runs tell none apart."


def _finding(found: RunsFindings, topic: Topic, first: str, second: str) -> str:
    contest = found.against(topic, first, second)
    leader, other, wins, surely = first, second, contest.first_wins, contest.first_surely
    if contest.better == second or (contest.better is None and wins < 0.5):
        leader, other, wins, surely = second, first, 1 - wins, contest.second_surely
    evidence = f"wins {wins:.0%} of pairs of runs, and {surely:.0%} for certain"
    evidence += f" (p={contest.p_value:.2g})"
    if contest.better is None:
        return f"In that, these runs cannot tell {first} from {second}: {leader} {evidence}."
    word = "lower" if topics.comparative(found, topic) == "rarer" else "better"
    return f"In that, {leader} is {word} than {other}: it {evidence}."


def _too_few(found: RunsFindings) -> Iterator[str]:
    sizes = {name: len(cells) for name, cells in found.algorithms.items()}
    sampled = {name: size for name, size in sizes.items() if not found.is_single(name)}
    one_side, two_sides = (runs.runs_for_median(found.runs_error / sides) for sides in (1, 2))
    if short := [name for name, size in sampled.items() if size < one_side]:
        yield (
            f"{wording.listed(short)}: too few runs to bound the median run, however many episodes "
            f"each has. That takes {one_side} runs for its bad side, and {two_sides} for both."
        )
    pairs_by_need: dict[str, list[str]] = {}
    for first, second in found.pairs:
        singles = found.is_single(first) + found.is_single(second)
        together = sizes[first] + sizes[second]
        if singles == 0 and 2 / math.comb(together, sizes[first]) > found.test_error:
            needed = f"{runs.runs_for_rank_test(found.test_error)} runs of each"
        elif singles == 1 and together - 1 < runs.runs_for_median(found.test_error / 2):
            needed = f"{runs.runs_for_median(found.test_error / 2)} runs"
        else:
            continue
        pairs_by_need.setdefault(needed, []).append(f"{first} from {second}")
    for needed, pairs in pairs_by_need.items():
        yield f"So few runs could never tell {wording.some(pairs)}. That takes {needed}."


def _across(found: RunsFindings) -> Table:
    rows = []
    for topic in found.topics:
        for name in found.algorithms:
            own = _own(found, topic, name)
            row = [topic.signal, topics.label(found, topic, own.share), name]
            median = wording.interval(own.median, own.low, own.high)
            if found.is_single(name):
                rows.append([*row, "", *median, "", ""])
            else:
                rows.append([*row, str(own.runs), *median, *_worst(found, topic, own)])
    header = ["signal", "measure", "algorithm", "runs", "median", "low", "high", "worst", "new run"]
    return Table("Across training runs", header, without_repeats(rows, 2), labels=3)


def _worst(found: RunsFindings, topic: Topic, own: AcrossRuns) -> list[str]:
    least, most = sorted([own.worst, own.worst_bound])
    worst, low, high = wording.interval(own.worst, least, most)
    bound = f"at least {low}" if found.more_is_better(topic) else f"at most {high}"
    return [worst, f"{bound} ({math.floor(100 * own.chance)}%)"]


def _contests(found: RunsFindings) -> Table:
    rows = []
    for topic in found.topics:
        for first, second in found.pairs:
            contest = found.against(topic, first, second)
            label = topics.label(found, topic, found.across(topic, first).share)
            surely = f"{contest.first_surely:.0%} : {contest.second_surely:.0%}"
            numbers = [f"{contest.first_wins:.0%}", surely, f"{contest.p_value:.2g}"]
            better = topics.winner(found, topic, contest.better)
            rows.append([topic.signal, label, first, second, *numbers, better])
    header = ["signal", "measure", "first", "second", "first wins", "for certain", "p", "better"]
    return Table("Run against run", header, without_repeats(rows, 2), labels=4)


def _terms(found: RunsFindings) -> Iterator[str]:
    yield "median, low, high: the median run's estimate, and bounds on the median of all runs."
    yield "new run: what one more training run will reach, with at least the chance in brackets."
    if found.pairs:
        yield "first wins: the share of pairs of runs in which the first has the better estimate."
        yield (
            "for certain, p: the shares that each wins beyond doubt, which more episodes raise, "
            f"and an exact test of those. One is better if p is at most {found.test_error:.2g}."
        )
    yield "The runs must be independent, and none may have been left out for how it turned out."
