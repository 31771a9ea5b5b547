"""What a reader should know beyond a report's numbers."""

import math
from collections.abc import Iterator

import numpy as np

from evaluators.data.assumptions import Claim
from evaluators.data.ranges import WHOLE_LINE, negated, span
from evaluators.data.sample import CostSample, Kind
from evaluators.inference.gaps import Cause, Gap
from evaluators.inference.gaps import gaps as find_gaps
from evaluators.measures import CVaR, VaR
from evaluators.measures.base import Levelled
from evaluators.render import answers, off_policy, wording
from evaluators.render.collection import described
from evaluators.results.findings import Findings, SignalFindings

_ROOM = 0.25  # of the spread of the totals, between the worst and a suggested cap


def definition(name: str, kind: Kind, target: str) -> str:
    """What a signal is, in its own units. ``target`` is its cost in words."""
    if kind is Kind.EVENT:
        return f"{name}: whether {target}."
    if kind is Kind.COST:
        return f"{name}: {target}. Higher is worse."
    words, _, capped = target.replace("negated reward", "reward", 1).partition(", capped at ")
    if capped:
        floor = f"{0.0 - float(capped.split()[0]):g}"
        words += f", with a floor of {floor} (a worse episode counts as {floor})"
    return f"{name}: {words}."


def definitions(report: Findings) -> list[str]:
    """What each signal is, and then the terms that the table uses."""
    said = [
        definition(name, signal.request.kind, signal.sample.target)
        for name, signal in report.signals.items()
    ]
    measures = [found.measure for item in report.signals.values() for found in item.certificates]
    for measure in dict.fromkeys(measures):
        tail = wording.percent(measure.share)
        if isinstance(measure, VaR):
            said.append(f"{measure}: only {tail} of episodes are worse than this.")
        elif isinstance(measure, CVaR):
            said.append(f"{measure}: the mean over the worst {tail} of episodes.")
    if any(found.clipped for item in report.signals.values() for found in item.certificates):
        said.append(
            "clipped: in that share of episodes at each end, the total is replaced by the most "
            "extreme of the rest. So it says nothing of how bad the very worst are."
        )
    return said


def assumptions(report: Findings) -> list[str]:
    said = [note for signal in report.signals.values() for note in _premises(signal, report)]
    if report.collection is not None:
        said.append(described(report.collection, report.used_workers))
    elif "env" in report.run:
        said.append("It was not checked that the env's copies are alike and forget on reset.")
    return list(dict.fromkeys(said))


def _premises(signal: SignalFindings, report: Findings) -> Iterator[str]:
    sample = signal.sample
    has_several = sum(item.sample.kind is not Kind.EVENT for item in report.signals.values()) > 1
    owner = f"{signal.name}: " if has_several else ""
    for premise in sample.premises:
        sentence = premise.in_rewards() if signal.is_return else str(premise)
        yield sentence if premise.claim is Claim.OTHER else owner + sentence
    is_stated = any(
        premise.claim is Claim.TOTAL_RANGE and premise.bounds == sample.total_range
        for premise in sample.premises
    )
    if not (is_stated or sample.is_event or sample.total_range == WHOLE_LINE):
        bounds = negated(sample.total_range) if signal.is_return else sample.total_range
        yield f"So the certified {answers.noun(signal)} is {span(bounds)}."


def remarks(report: Findings) -> list[str]:
    said = list(off_policy.remarks(report))
    said += [note for signal in report.signals.values() for note in _remarks(signal)]
    if report.sample.table.look_share < 1 and "env" not in report.run:
        said.append(
            "The run chose when to stop by looking at its episodes; the bounds pay for that."
        )
    return list(dict.fromkeys(said))


def _remarks(signal: SignalFindings) -> Iterator[str]:
    sample = signal.sample
    yield from gaps(signal)
    for measure in signal.request.measures:
        if isinstance(measure, Levelled) and measure.level < 0.5:
            yield (
                f"{measure} covers the worst {wording.percent(measure.tail)} of episodes. For the "
                f"worst {wording.percent(measure.level)}, use level {measure.tail:g}."
            )
    if sample.cap is not None:
        reached = np.count_nonzero(sample.totals >= sample.cap)
        yield (
            f"{reached:,} of {_episodes(sample)} reached the "
            f"{'floor' if signal.is_return else 'cap'}. The certificates say nothing of how far "
            "beyond it an episode can go."
        )
    if sample.sharp_share < 1:
        yield (
            f"Episodes were cut short once they could not be among the worst "
            f"{wording.percent(sample.sharp_share)}, so this sample says little about the others."
        )
    if sample.unfinished:
        yield _unfinished(signal)


def _episodes(sample: CostSample) -> str:
    """Counts in a weighted sample are of the behaviour policy's episodes, not the target's."""
    return f"{len(sample):,} {'episodes' if sample.course is None else 'logged episodes'}"


def _unfinished(signal: SignalFindings) -> str:
    sample = signal.sample
    count = f"{sample.unfinished:,} of {_episodes(sample)} were stopped unfinished"
    if sample.is_event:
        said = f"{count}, with {signal.name} still open; its interval allows for either outcome."
    else:
        said = f"{count}; the intervals allow for anything that they might still have come to."
    if any(part.truncation > part.sampling + part.unseen for part in signal.widths.values()):
        said += (
            " That makes up most of a width. To certify episodes as the env ends them, pass "
            "horizon='episode' (--horizon episode)."
        )
    return said


def gaps(signal: SignalFindings) -> Iterator[str]:
    """Why bounds are infinite or no better than the range, and what would help."""
    found = list(find_gaps(signal.certificates, signal.sample, signal.request))
    unbounded = {gap.measure for gap in found if gap.upper and gap.cause is Cause.NO_RANGE}
    unseen = {spoiled.measure for spoiled in off_policy.spoiled_bounds(signal)}
    measures_by_remark: dict[tuple[str, str], list[str]] = {}
    replaced = {
        item.measure
        for item in signal.certificates
        if item.share and item.clipped and item.clipped.share != item.share
    }
    for gap in found:
        if gap.measure in replaced - signal.request.limits.keys():
            subject = f"{gap.measure} of the {answers.noun(signal)}"
            if gap.upper:
                yield f"{subject} is shown with a wider clip: {_explained(gap, signal)}"
            continue
        is_at_its_best = gap.cause is Cause.ESTIMATE_AT_THE_END and not gap.upper
        is_plain = gap.cause is not Cause.UNFINISHED_EPISODES and signal.sample.is_event
        if is_at_its_best or is_plain or (not gap.upper and gap.measure in unbounded):
            continue
        is_flipped = signal.is_return and gap.measure.in_cost_units
        side = "upper bound" if gap.upper != is_flipped else "lower bound"
        if gap.cause is Cause.TOO_FEW_TO_CLIP:
            side = "interval"
        state = "infinite" if gap.infinite else "no better than the range"
        needs_a_range = gap.cause is Cause.NO_RANGE and not isinstance(gap.measure, VaR)
        is_unseen = gap.upper and gap.measure in unseen and not needs_a_range
        reason = "the log sees too little of the target." if is_unseen else _explained(gap, signal)
        remark = (side, f"{state}: {reason}")
        measures_by_remark.setdefault(remark, []).append(str(gap.measure))
    for (side, explanation), names in measures_by_remark.items():
        subject = f"{wording.listed(list(dict.fromkeys(names)))} of the {answers.noun(signal)}"
        yield f"The {side} on {subject} is {explanation}"


def _explained(gap: Gap, signal: SignalFindings) -> str:
    if gap.cause is Cause.TOO_FEW_FOR_THE_LEVEL:
        assert isinstance(gap.measure, Levelled)
        name, level = type(gap.measure).__name__, gap.measure.level
        return f"{name} at {level:g} needs at least {gap.episodes:,} episodes."
    if gap.cause is Cause.TOO_FEW_TO_CLIP:
        return f"clipping so small a share needs about {gap.episodes:,} episodes."
    if gap.cause is Cause.UNFINISHED_EPISODES:
        return (
            f"{gap.episodes:,} episodes were stopped unfinished, and could have come to anything. "
            "Declare cost_range (--cost-range), let them run longer, or set a horizon (--horizon)."
        )
    if gap.cause is Cause.NO_RANGE and gap.upper:
        return f"nothing limits how bad an unseen episode can be. {_for_a_range(signal)}"
    if gap.cause is Cause.NO_RANGE:
        return "nothing limits how good an unseen episode can be."
    if gap.cause is Cause.ESTIMATE_AT_THE_END:
        return "the estimate itself is at that end."
    return "too few episodes fall clear of that end to rule it out. More episodes may help."


def _for_a_range(signal: SignalFindings) -> str:
    cap = suggested_cap(signal.sample)
    if signal.is_return:
        setting, declared = f"floor={0.0 - cap:g} (--floor {0.0 - cap:g})", "--return-range"
    elif signal.name == "cost" and not signal.request.optional:
        setting, declared = f"cap={cap:g} (--cap {cap:g})", "total_range, --total-range"
    else:
        setting, declared = f"cap={cap:g} in its Cost(...)", "total_range, --signal-range"
    if signal.sample.course is not None:  # the target cannot be run
        return (
            f"For a finite one, declare a range ({declared}), or a cap beyond which all is alike."
        )
    return (
        f"For a finite one, run new episodes with {setting}, so that any worse episode counts as "
        f"that, or declare a range that you know ({declared})."
    )


def suggested_cap(sample: CostSample) -> float:
    """A round number some way beyond the worst total."""
    worst = float(sample.totals.max())
    spread = worst - float(sample.totals.min()) or abs(worst) or 1.0
    step = 10.0 ** math.floor(math.log10(_ROOM * spread))
    return float(f"{math.ceil((worst + _ROOM * spread) / step) * step:.12g}")
