"""What a reader should know beyond a report's numbers: its terms, caveats and assumptions."""

import math
from collections.abc import Iterator

import numpy as np

from evaluators.data.assumptions import Claim, limit_each_step
from evaluators.data.ranges import WHOLE_LINE, negated, span
from evaluators.data.sample import CostSample, Kind
from evaluators.data.target import period
from evaluators.inference.certificates import Certificate
from evaluators.inference.gaps import Cause, Gap, gaps
from evaluators.measures import CVaR, Measure, VaR
from evaluators.measures.base import Levelled
from evaluators.render import answers, off_policy, wording
from evaluators.render.collection import described
from evaluators.results.findings import Findings, SignalFindings

#: How far beyond the worst total a suggested cap is, as a share of the totals' spread.
_CAP_HEADROOM = 0.25
#: Fewer episodes may have met no failure, and a cap just beyond them would hide every one.
_LEAST_FOR_A_SUGGESTION = 250


def definition(name: str, kind: Kind, target: str) -> str:
    """What a signal is, in its own units. ``target`` is its cost in words, as a record has it."""
    if kind is Kind.EVENT:
        return f"{name}: whether {target}."
    if kind is Kind.COST:
        return f"{name}: {target}. Higher is worse."
    uncapped, _, capped_at = target.partition(", capped at ")
    words = uncapped.replace("negated reward", "reward", 1)
    if capped_at:
        floor = 0.0 - float(capped_at.split()[0])
        words += f", with a floor of {floor:g} (a worse episode counts as {floor:g})"
    return f"{name}: {words}."


def definitions(report: Findings) -> list[str]:
    """What each signal is, and then the terms that the table uses."""
    signals = report.signals.values()
    lines = [definition(item.name, item.request.kind, item.sample.target) for item in signals]
    certificates = [certificate for signal in signals for certificate in signal.certificates]
    for measure in dict.fromkeys(certificate.measure for certificate in certificates):
        tail = wording.percent(measure.share)
        if isinstance(measure, VaR):
            lines.append(f"{measure}: at most {tail} of episodes are worse than this.")
        elif isinstance(measure, CVaR):
            lines.append(f"{measure}: the mean over the worst {tail} of episodes.")
    if any(certificate.clipped for certificate in certificates):
        lines.append(
            "clipped: in that share of episodes at each end, the total is replaced by the most "
            "extreme of the rest. So it says nothing of how bad the very worst are."
        )
    return lines


def remarks(report: Findings) -> list[str]:
    """The caveats on a report's numbers, and then its assumptions, each said once."""
    lines = list(off_policy.remarks(report))
    for signal in report.signals.values():
        lines.extend(_useless_bounds(signal, report))
        lines.extend(_caveats(signal, report))
    if report.sample.table.look_share < 1 and "env" not in report.run:
        lines.append(
            "The run chose when to stop by looking at its episodes; the bounds pay for that."
        )
    return list(dict.fromkeys(lines + assumptions(report)))


def assumptions(report: Findings) -> list[str]:
    """Each signal's ranges and tails, then whatever else is assumed, then how the episodes ran."""
    signals = report.signals.values()
    with_totals = [signal for signal in signals if not signal.sample.is_event]
    lines = []
    for signal in signals:
        prefix = f"{signal.name}: " if len(with_totals) > 1 else ""
        lines += [prefix + sentence for sentence in _ranges_and_tails(signal)]
    for signal in signals:
        lines += [str(item) for item in signal.sample.premises if item.claim is Claim.OTHER]
    if report.collection is not None:
        lines.append(described(report.collection, report.used_workers))
    elif "env" in report.run:  # a record of version 1
        lines.append("It was not checked that the env's copies are alike and forget on reset.")
    return list(dict.fromkeys(lines))


def _ranges_and_tails(signal: SignalFindings) -> list[str]:
    sample = signal.sample
    premises = [premise for premise in sample.premises if premise.claim is not Claim.OTHER]
    sentences = [item.in_rewards() if signal.is_return else str(item) for item in premises]
    is_stated = any(
        premise.claim is Claim.TOTAL_RANGE and premise.bounds == sample.total_range
        for premise in premises
    )
    if is_stated or sample.is_event or sample.total_range == WHOLE_LINE:
        return sentences
    bounds = negated(sample.total_range) if signal.is_return else sample.total_range
    conclusion = f"the certified {answers.noun(signal)} is {span(bounds)}."
    if not sentences:
        return [wording.capitalised(conclusion)]
    sentences[-1] += f" So {conclusion}"
    return sentences


def _caveats(signal: SignalFindings, report: Findings) -> Iterator[str]:
    sample = signal.sample
    for measure in signal.request.measures:
        # Some papers name a level by the size of its tail.
        if isinstance(measure, Levelled) and measure.level < 0.5:
            tail = 1 - measure.level
            yield (
                f"{measure} covers the worst {wording.percent(tail)} of episodes. For the worst "
                f"{wording.percent(measure.level)}, use level {tail:g}."
            )
    if sample.cap is not None:
        reached = int(np.count_nonzero(sample.totals >= sample.cap))
        cap = "floor" if signal.is_return else "cap"
        yield (
            f"{_of_episodes(reached, sample)} reached the {cap}. The certificates say nothing of "
            "how far beyond it an episode can go."
        )
    if sample.sharp_share < 1:
        yield (
            "Episodes were cut short once they could not be among the worst "
            f"{wording.percent(sample.sharp_share)}, so this sample says little about the others."
        )
    if sample.unfinished:
        yield _unfinished(signal, report)


def _of_episodes(count: int, sample: CostSample) -> str:
    # In a weighted sample they are the behaviour policy's episodes, and not the target's.
    noun = "episode" if sample.course is None else "logged episode"
    return f"{count:,} of {wording.counted(len(sample), noun)}"


def _unfinished(signal: SignalFindings, report: Findings) -> str:
    sample = signal.sample
    has_no_end = period(None) in sample.target
    stopped = f"{_of_episodes(sample.unfinished, sample)} stopped unfinished"
    allowance = "the intervals allow for anything that they might still have come to"
    if sample.is_event:
        note = f"{stopped}, with {signal.name} still open; its interval allows for either outcome."
    elif has_no_end and sample.unfinished == len(sample):
        note = f"The horizon is infinite, so all episodes stopped short of it; {allowance}."
    else:
        note = f"{stopped}; {allowance}."
    widths = signal.widths.values()
    if not any(parts.truncation > parts.sampling + parts.unseen for parts in widths):
        return note
    note += " That makes up most of a width."
    if report.run.get("settings", {}).get("truncation") is not None:
        note += " To let them run longer, raise truncation (--truncation)."
    elif has_no_end:
        note += " To count only an episode's own steps, pass horizon='episode' (--horizon episode)."
    return note


def is_replaced(signal: SignalFindings, certificate: Certificate) -> bool:
    """Whether its clip was too fine for these episodes, so that only a wider one is shown."""
    if certificate.clipped is None or certificate.measure in signal.request.limits:
        return False
    return certificate.share > 0 and certificate.clipped.share != certificate.share


def _useless_bounds(signal: SignalFindings, report: Findings) -> Iterator[str]:
    """Why any bounds are infinite or no better than the range, and what would help."""
    certificates = {certificate.measure: certificate for certificate in signal.certificates}
    all_gaps = list(gaps(signal.certificates, signal.sample, signal.request))
    lacking_a_range = {gap.measure for gap in all_gaps if gap.upper and gap.cause is Cause.NO_RANGE}
    labels_by_remark: dict[tuple[str, str, str], list[str]] = {}
    for gap in all_gaps:
        certificate = certificates[gap.measure]
        if is_replaced(signal, certificate):
            if gap.upper:
                what = wording.capitalised(answers.phrase(signal, gap.measure))
                yield f"{what} is shown with a wider clip: {_explanation(gap, signal, report)}"
        elif _needs_a_remark(gap, certificate, signal, lacking_a_range):
            state = "infinite" if gap.infinite else "no better than the range"
            remark = (_side(gap, signal), state, _explanation(gap, signal, report))
            labels_by_remark.setdefault(remark, []).append(answers.label(signal, gap.measure))
    for (side, state, explanation), with_repeats in labels_by_remark.items():
        labels = list(dict.fromkeys(with_repeats))
        what = f"{wording.listed(labels)} of the {answers.noun(signal)}"
        if len(labels) == 1:
            yield f"The {side} on {what} is {state}: {explanation}"
        else:
            yield f"The {side}s on {what} are {state}: {explanation}"


def _needs_a_remark(
    gap: Gap, certificate: Certificate, signal: SignalFindings, lacking_a_range: set[Measure]
) -> bool:
    if signal.sample.is_event:  # a probability of 0 or of 1 surprises nobody
        return gap.cause is Cause.UNFINISHED_EPISODES
    if certificate.width() <= wording.PADDING * abs(certificate.estimate):  # it is known exactly
        return False
    if gap.upper:
        return True
    # Of the good side, say nothing if it is simply attained, or if the bad side's remark covers it.
    return gap.cause is not Cause.ESTIMATE_AT_THE_END and gap.measure not in lacking_a_range


def _side(gap: Gap, signal: SignalFindings) -> str:
    """The name of the useless side, in the signal's own units."""
    if gap.cause is Cause.TOO_FEW_TO_CLIP:
        return "interval"
    is_negated = signal.is_return and gap.measure.in_cost_units
    return "upper bound" if gap.upper != is_negated else "lower bound"


def _explanation(gap: Gap, signal: SignalFindings, report: Findings) -> str:
    spoiled = [certificate.measure for certificate in off_policy.spoiled_bounds(signal)]
    needs_a_range = gap.cause is Cause.NO_RANGE and not isinstance(gap.measure, VaR)
    if gap.upper and gap.measure in spoiled and not needs_a_range:
        return "the log sees too little of the target."
    episodes = wording.counted(gap.episodes, "episode")
    if gap.cause is Cause.TOO_FEW_FOR_THE_LEVEL:
        return f"that level needs at least {episodes}."
    if gap.cause is Cause.TOO_FEW_TO_CLIP:
        return f"clipping so small a share needs about {episodes}."
    if gap.cause is Cause.UNFINISHED_EPISODES:
        option = "--reward-range" if signal.is_return else "--cost-range"
        return (
            f"{episodes} stopped unfinished, and could have come to anything. Declare a step's "
            f"range (cost_range, {option}), let them run longer, or set a horizon (--horizon)."
        )
    if gap.cause is Cause.NO_RANGE and gap.upper:
        return f"nothing limits how bad an unseen episode can be. {_range_remedy(signal, report)}"
    if gap.cause is Cause.NO_RANGE:
        return "nothing limits how good an unseen episode can be."
    if gap.cause is Cause.ESTIMATE_AT_THE_END:
        return "the estimate itself is at that end."
    return "too few episodes fall clear of that end to rule it out. More episodes may help."


def _range_remedy(signal: SignalFindings, report: Findings) -> str:
    sample = signal.sample
    if "env" in report.run and limit_each_step(sample.premises):
        return "A step's range is known, but not the number of steps; set a horizon (--horizon)."

    argument = "floor" if signal.is_return else "cap"
    value = "X"
    if len(sample) >= _LEAST_FOR_A_SUGGESTION:
        cap = _suggested_cap(signal)
        value = f"{0.0 - cap if signal.is_return else cap:g}"
    if report.is_main(signal):
        setting = f"{argument}={value} (--{argument} {value})"
        declaration = "--return-range" if signal.is_return else "total_range, --total-range"
    elif signal.is_return:
        setting = f"floor={value} in its Return(...)"
        declaration = "return_range"
    else:
        setting = f"cap={value} in its Cost(...)"
        declaration = "total_range, --signal-range"
    if sample.course is not None:  # the target cannot be run
        return f"Declare a range ({declaration}), or a cap beyond which all episodes count alike."
    # New episodes, since a cap that was chosen from these would void their certificate.
    return (
        f"Declare a range that you know ({declaration}), or run new episodes with {setting}, so "
        "that any worse episode counts as that."
    )


def _suggested_cap(signal: SignalFindings) -> float:
    """A round number some way beyond the worst total, and beyond every limit."""
    totals = signal.sample.totals
    limits = [limit for measure, limit in signal.request.limits.items() if measure.in_cost_units]
    worst = max([float(totals.max()), *limits])
    spread = worst - float(totals.min())
    headroom = _CAP_HEADROOM * (spread or abs(worst) or 1.0)
    unit = 10.0 ** math.floor(math.log10(headroom))
    cap = math.ceil((worst + headroom) / unit) * unit
    return float(f"{cap:.12g}")  # 1.3, and not 1.3000000000000003
