"""A comparison of policies, or a gate, in words and tables."""

import math
from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING

from evaluators.inference.certificates import Verdict
from evaluators.inference.differences import UNPAIRED, Difference, Topic
from evaluators.render import answers, page, topics, wording
from evaluators.render.document import Document, Table, effort, without_repeats
from evaluators.results.comparison import ComparisonFindings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_EPISODES_SHOWN = 5
_INTERVAL = ["estimate", "low", "high"]


def document(found: ComparisonFindings) -> Document:
    def draw(figure: "Figure") -> None:
        from evaluators.render import grid_plots  # matplotlib is slow to load

        grid_plots.comparison(figure, found)

    if len(found.reports) == 2:
        summary = [_between_two(found, topic) for topic in topics.headlines(found)]
        tables = [_differences(found), _ranking(found), *_differing_episodes(found)]
    else:
        summary = [_among_many(found, topic) for topic in topics.headlines(found)]
        tables = [_ranking(found)]
    return Document(
        found,
        kind="Regression gate" if found.margins else "Comparison",
        subject=_subject(found),
        summary=summary,
        effort=effort(found, "each, on the same seeds" if found.paired else "each"),
        tables=tables,
        terms=list(_terms(found)),
        draw=draw,
        verdict=found.verdict,
        answer=_answer(found),
    )


def _subject(found: ComparisonFindings) -> str:
    names = list(found.reports)
    if found.margins:
        names = [f"{wording.policy(report)} as {name}" for name, report in found.reports.items()]
    who = " against ".join(names) if len(names) == 2 else f"{len(names)} policies"
    return f"{wording.env(found.first)}: {who}"


def _between_two(found: ComparisonFindings, topic: Topic) -> str:
    first, second = found.pairs[0]
    best = found.best_difference(topic, first, second)
    what, caveats = topics.words(found, topic), topics.caveats(found, topic, best.share)
    if best.low == best.high == 0:
        return f"In {what}, {first} and {second} are equal{caveats}."
    if best.safer is None:
        own = best.negated() if found.is_negated(topic) else best
        finding = f"the data cannot tell {first} from {second}: the difference is {_sized(own)}"
        return f"In {what}, {finding}{caveats}."
    other = second if best.safer == first else first
    size = _sized(best if best.estimate > 0 else best.negated())
    if topics.comparative(found, topic) == "rarer":
        return f"In {what}, {best.safer} is lower than {other} by {size}{caveats}."
    return f"In {what}, {best.safer} is better than {other} by {size}{caveats}."


def _sized(found: Difference) -> str:
    return answers.with_bounds(found.estimate, found.low, found.high)


def _among_many(found: ComparisonFindings, topic: Topic) -> str:
    best, *others = found.ranked(topic)
    rivals = [name for name in others if found.best_difference(topic, best, name).safer != best]
    share = found.best_difference(topic, best, others[0]).share
    what, caveats = topics.words(found, topic), topics.caveats(found, topic, share)
    most = "lowest" if topics.comparative(found, topic) == "rarer" else "best"
    if not rivals:
        return f"In {what}, {best} is the {most} of all{caveats}."
    return (
        f"In {what}, {best} looks {most}, but cannot be told from {wording.some(rivals)}{caveats}."
    )


def _answer(found: ComparisonFindings) -> str:
    sentences = [
        _against_margin(found, topic, answer)
        for topic, answer in found.verdicts.items()
        if answer is found.verdict
    ]
    if found.verdict is Verdict.INCONCLUSIVE:
        sentences.append(answers.outlook(found.episodes, found.more_episodes))
    return " ".join(sentences)


def _against_margin(found: ComparisonFindings, topic: Topic, answer: Verdict) -> str:
    (new, old), worsening = found.pairs[0], found.worsening(topic)
    _, low, high = wording.interval(worsening.estimate, worsening.low, worsening.high)
    worse = "higher" if topics.comparative(found, topic) == "rarer" else "worse"
    margin = f"margin of {found.margins[topic]:.10g}"
    if answer is Verdict.PASS and worsening.high <= 0 <= found.margins[topic]:
        finding = f"no {worse} than {old} at all, so within the {margin}"
    elif answer is Verdict.PASS:
        finding = f"{worse} than {old} by at most {high}, within the {margin}"
    elif answer is Verdict.FAIL:
        finding = f"{worse} than {old} by at least {low}, beyond the {margin}"
    else:
        finding = f"{worse} than {old} by between {low} and {high}, against a {margin}"
    caveats = topics.caveats(found, topic, worsening.share)
    sentence = f"In {topics.words(found, topic)}, {new} is {finding}{caveats}."
    if answer is Verdict.PASS and worse == "higher" and worsening.estimate < -found.margins[topic]:
        sentence += f" It is lower, and {topic.signal} counts as a failure unless it is wanted."
    return sentence


def _differences(found: ComparisonFindings) -> Table:
    first, second = found.pairs[0]
    rows = []
    for topic in found.topics:
        best = found.best_difference(topic, first, second)
        own = best.negated() if found.is_negated(topic) else best
        row = [topic.signal, topics.label(found, topic, best.share)]
        row += wording.interval(own.estimate, own.low, own.high)
        row += ["equal" if best.low == best.high == 0 else topics.winner(found, topic, best.safer)]
        rows.append([*row, _allowed(found, topic)] if found.margins else row)
    header = ["signal", "measure", *_INTERVAL, "better"]
    if found.margins:
        header.append("allowed")
    return Table(f"{first} minus {second}", header, without_repeats(rows, 1), labels=2)


def _allowed(found: ComparisonFindings, topic: Topic) -> str:
    """A margin, as a limit on the difference in its own units."""
    if topic not in found.margins:
        return ""
    if found.more_is_better(topic):
        return f"at least {0.0 - found.margins[topic]:.10g}"
    return f"at most {found.margins[topic]:.10g}"


def _ranking(found: ComparisonFindings) -> Table:
    has_many, rows = len(found.reports) > 2, []
    for topic in found.topics:
        certificates = found.best_known(topic)
        names = found.ranked(topic) if has_many else list(found.reports)
        for rank, name in enumerate(names, start=1):
            own = topics.own_units(found, topic, certificates[name])
            shown = f"{rank}. {name}" if has_many else name
            row = [topic.signal, topics.label(found, topic, own.share), shown]
            row += wording.interval(own.estimate, own.low, own.high)
            rows.append([*row, _beaten(found, topic, name, names)] if has_many else row)
    header = ["signal", "measure", "policy", *_INTERVAL]
    if not has_many:
        return Table("Each policy", header, without_repeats(rows, 2), labels=3)
    return Table("Best first", [*header, "ahead of"], without_repeats(rows, 2), labels=3)


def _beaten(found: ComparisonFindings, topic: Topic, name: str, ranked: list[str]) -> str:
    """The ranks of the policies that this one is certainly ahead of, such as "3, 5-9"."""
    ranks = [
        rank
        for rank, other in enumerate(ranked, start=1)
        if other != name and found.best_difference(topic, name, other).safer == name
    ]
    spans = []
    for _, consecutive in groupby(enumerate(ranks), key=lambda item: item[1] - item[0]):
        first, *later = (rank for _, rank in consecutive)
        spans.append(f"{first}-{later[-1]}" if later else str(first))
    return ", ".join(spans)


def _differing_episodes(found: ComparisonFindings) -> Iterator[Table]:
    pair, name = found.pairs[0], found.main_signal
    places = found.most_different(pair, name, _EPISODES_SHOWN).tolist() if found.paired else []
    if not places:
        return
    signals = [found.reports[policy].signals[name] for policy in pair]
    rows = [[str(place), *(page.outcome(item, place) for item in signals)] for place in places]
    which = f"{pair[0]} lost most" if found.margins else "they differ most"
    yield Table(
        f"The episodes in which {which} ({name})",
        ["episode", *pair],
        rows,
        labels=1,
        caption="To run them again: mcp-gym replay RECORD, or in Python evaluator.replay("
        f"comparison.reports[{pair[0]!r}], policy, episodes={places}).",
    )


def _terms(found: ComparisonFindings) -> Iterator[str]:
    if len(found.reports) > 2:
        yield (
            "ahead of: the ranks that it is certainly ahead of. That rests on the intervals of "
            "differences, which to_frame() and the record have."
        )
    collections = [report.collection for report in found.reports.values()]
    if not found.paired and not all(item and item.has_own_seeds for item in collections):
        yield "The episodes do not each follow from their own seeds, so they were not paired."
    shown = [found.best_difference(topic, *found.pairs[0]) for topic in found.topics]
    unpaired = [str(item.measure) for item in shown if item.method == UNPAIRED]
    if found.paired and unpaired:
        names = wording.listed(list(dict.fromkeys(unpaired)))
        yield f"A difference in {names} subtracts two separate intervals, so pairs do not help it."
    if any(math.isinf(item.high - item.low) and item.share for item in shown):
        yield "A clipped difference that is infinite needs more episodes, or a larger clip."
