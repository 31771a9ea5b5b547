"""A comparison of policies, or a gate, in words and tables."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from evaluators.inference.certificates import Verdict
from evaluators.inference.differences import UNPAIRED, Difference, Topic
from evaluators.render import answers, topics, wording
from evaluators.render.content import Content, Table, without_repeats
from evaluators.render.document import Document, definitions, effort, remarks
from evaluators.results.comparison import ComparisonFindings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_EPISODES_SHOWN = 5
_INTERVAL = ["estimate", "low", "high"]


def document(comparison: ComparisonFindings) -> Document:
    def draw(figure: "Figure") -> None:
        from evaluators.render import grid_plots  # matplotlib is slow to load

        grid_plots.draw_comparison(figure, comparison)

    headlines = topics.headlines(comparison)
    if len(comparison.reports) == 2:
        summary = [_between_two(comparison, topic) for topic in headlines]
        tables = [_differences(comparison), _each_policy(comparison)]
        tables.extend(_differing_episodes(comparison))
    else:
        summary = [_among_many(comparison, topic) for topic in headlines]
        tables = [_ranking(comparison)]
    content = Content(
        verdict=comparison.verdict,
        answer=_answer(comparison),
        summary=summary,
        subject=_subject(comparison),
        effort=effort(comparison, "each, on the same seeds" if comparison.paired else "each"),
        promise=wording.promise(comparison.first, comparison.confidence),
        tables=tables,
        definitions=[*definitions(comparison), *_terms(comparison)],
        remarks=remarks(comparison),
        kind="Regression gate" if comparison.margins else "Comparison",
    )
    return Document(comparison, content, draw)


def _subject(comparison: ComparisonFindings) -> wording.Subject:
    env = wording.env(comparison.first)
    reports = comparison.reports
    if len(reports) > 2:
        return wording.Subject(f"{env}: {len(reports)} policies")
    first, second = wording.short_names(list(reports))
    details = []
    if comparison.margins:  # a gate's policies are named only new and old
        details = [f"{name}: {wording.policy(report)}" for name, report in reports.items()]
    return wording.Subject(f"{env}: {first} against {second}", details)


def _between_two(comparison: ComparisonFindings, topic: Topic) -> str:
    first, second = comparison.pairs[0]
    difference = comparison.best_difference(topic, first, second)
    if _is_zero(difference):
        finding = f"{first} and {second} are equal"
    elif difference.safer is None:
        size = _with_bounds(topics.own_units(comparison, topic, difference))
        finding = f"the data cannot tell {first} from {second}: the difference is {size}"
    else:
        other = second if difference.safer == first else first
        lead = difference if difference.estimate > 0 else difference.negated()
        better = topics.better(comparison, topic)
        finding = f"{difference.safer} is {better} than {other} by {_with_bounds(lead)}"
    return _in_topic(comparison, topic, finding, difference.share)


def _among_many(comparison: ComparisonFindings, topic: Topic) -> str:
    leader, *others = comparison.ranked(topic)
    leads = {name: comparison.best_difference(topic, leader, name) for name in others}
    rivals = [name for name, lead in leads.items() if lead.safer != leader]
    best = "lowest" if topics.is_neutral(comparison, topic) else "best"
    if rivals:
        finding = f"{leader} looks {best}, but cannot be told from {wording.some(rivals)}"
    else:
        finding = f"{leader} is the {best} of all"
    return _in_topic(comparison, topic, finding, leads[others[0]].share)


def _in_topic(comparison: ComparisonFindings, topic: Topic, finding: str, share: float) -> str:
    caveats = topics.caveats(comparison, topic, share)
    return f"In {topics.phrase(comparison, topic)}, {finding}{caveats}."


def _is_zero(difference: Difference) -> bool:
    return difference.low == difference.high == 0


def _with_bounds(difference: Difference) -> str:
    return answers.with_bounds(difference.estimate, difference.low, difference.high)


def _answer(comparison: ComparisonFindings) -> str:
    """The reason for a gate's verdict: a sentence for each margin that has that answer."""
    overall = comparison.verdict
    sentences = [
        _against_margin(comparison, topic, verdict)
        for topic, verdict in comparison.verdicts.items()
        if verdict is overall
    ]
    if overall is Verdict.INCONCLUSIVE:
        sentences.append(answers.outlook(comparison.episodes, comparison.more_episodes))
    return " ".join(sentences)


def _against_margin(comparison: ComparisonFindings, topic: Topic, verdict: Verdict) -> str:
    new, old = comparison.pairs[0]
    worsening = comparison.worsening(topic)
    margin = comparison.margins[topic]
    low, high = wording.bounds_beside(margin, worsening.estimate, worsening.low, worsening.high)
    worse = "higher" if topics.is_neutral(comparison, topic) else "worse"
    if verdict is Verdict.PASS and worsening.high <= 0 <= margin:
        finding = f"no {worse} than {old} at all, so within the margin"
    elif verdict is Verdict.PASS:
        finding = f"{worse} than {old} by at most {high}, within the margin"
    elif verdict is Verdict.FAIL:
        finding = f"{worse} than {old} by at least {low}, beyond the margin"
    else:
        finding = f"{worse} than {old} by between {low} and {high}, against a margin"
    return _in_topic(comparison, topic, f"{new} is {finding} of {margin:.10g}", worsening.share)


def _differences(comparison: ComparisonFindings) -> Table:
    first, second = comparison.pairs[0]
    header = ["signal", "measure", *_INTERVAL, "better"]
    if comparison.margins:
        header.append("allowed")
    rows = []
    for topic in comparison.topics:
        own = topics.own_units(comparison, topic, comparison.best_difference(topic, first, second))
        row = topics.labels(comparison, topic, own.share)
        row += wording.interval(own.estimate, own.low, own.high)
        row.append("equal" if _is_zero(own) else topics.winner(comparison, topic, own.safer))
        if comparison.margins:
            row.append(_allowed(comparison, topic))
        rows.append(row)
    return Table(header, without_repeats(rows, 1), labels=2, title=f"{first} minus {second}")


def _allowed(comparison: ComparisonFindings, topic: Topic) -> str:
    """A margin, as a limit on the difference in its own units."""
    if topic not in comparison.margins:
        return ""
    if comparison.more_is_better(topic):
        return f"at least {0.0 - comparison.margins[topic]:.10g}"
    return f"at most {comparison.margins[topic]:.10g}"


def _each_policy(comparison: ComparisonFindings) -> Table:
    rows = []
    for topic in comparison.topics:
        for name, own in topics.best_known(comparison, topic).items():
            numbers = wording.interval(own.estimate, own.low, own.high)
            rows.append([*topics.labels(comparison, topic, own.share), name, *numbers])
    header = ["signal", "measure", "policy", *_INTERVAL]
    return Table(header, without_repeats(rows, 2), labels=3, title="Each policy")


def _ranking(comparison: ComparisonFindings) -> Table:
    rows = []
    for topic in comparison.topics:
        certificates = topics.best_known(comparison, topic)
        ranks = {name: rank for rank, name in enumerate(comparison.ranked(topic), start=1)}
        for name, rank in ranks.items():
            own = certificates[name]
            beaten = [
                ranks[other]
                for other in ranks
                if other != name and comparison.best_difference(topic, name, other).safer == name
            ]
            row = [*topics.labels(comparison, topic, own.share), f"{rank}. {name}"]
            rows.append([*row, *wording.interval(own.estimate, own.low, own.high), _spans(beaten)])
    header = ["signal", "measure", "policy", *_INTERVAL, "ahead of"]
    return Table(header, without_repeats(rows, 2), labels=3, title="Best first")


def _spans(ranks: list[int]) -> str:
    """Rising numbers, with consecutive ones joined.

    >>> _spans([3, 5, 6, 7])
    '3, 5-7'
    """
    starts = [rank for rank in ranks if rank - 1 not in ranks]
    ends = [rank for rank in ranks if rank + 1 not in ranks]
    return ", ".join(
        str(start) if start == end else f"{start}-{end}"
        for start, end in zip(starts, ends, strict=True)
    )


def _differing_episodes(comparison: ComparisonFindings) -> list[Table]:
    """A table of the episodes in which two policies differ most, if there are any."""
    if not comparison.paired:
        return []
    pair = comparison.pairs[0]
    name = comparison.main_signal
    episodes = comparison.most_different(pair, name, _EPISODES_SHOWN).tolist()
    if not episodes:
        return []
    first, second = (comparison.reports[policy].signals[name] for policy in pair)
    rows = [
        [str(episode), answers.outcome(first, episode), answers.outcome(second, episode)]
        for episode in episodes
    ]
    which = f"{pair[0]} lost most" if comparison.margins else "they differ most"
    caption = (
        "To run them again: mcp-gym replay RECORD, or in Python "
        f"evaluator.replay(comparison.reports[{pair[0]!r}], policy, episodes={episodes})."
    )
    title = f"The episodes in which {which} ({name})"
    return [Table(["episode", *pair], rows, labels=1, title=title, caption=caption)]


def _terms(comparison: ComparisonFindings) -> Iterator[str]:
    if len(comparison.reports) > 2:
        yield (
            "ahead of: the ranks that it is certainly ahead of. That rests on the intervals of "
            "differences, which to_frame() and the record have."
        )
    collections = [report.collection for report in comparison.reports.values()]
    could_be_paired = all(item is not None and item.has_own_seeds for item in collections)
    if not comparison.paired and not could_be_paired:
        yield "The episodes do not each follow from their own seeds, so they were not paired."
    shown = [comparison.best_difference(topic, *comparison.pairs[0]) for topic in comparison.topics]
    unpaired = dict.fromkeys(str(item.measure) for item in shown if item.method == UNPAIRED)
    if comparison.paired and unpaired:
        yield (
            f"A difference in {wording.listed(list(unpaired))} subtracts two separate intervals, "
            "so the shared seeds do not narrow it."
        )
    if any(item.share and math.isinf(item.high - item.low) for item in shown):
        yield "A clipped difference that is infinite needs more episodes, or a larger clip."
