"""What a reader should know when one policy is judged from another's log."""

import math
from collections.abc import Iterator
from decimal import ROUND_CEILING

import numpy as np

from evaluators.data.decisions import Decisions
from evaluators.inference.certificates import Certificate, Verdict
from evaluators.measures import Measure
from evaluators.render import wording
from evaluators.results.findings import Findings, SignalFindings

#: A bound is spoiled once the blind share is this much of the share that it reads,
_MUCH_OF_A_TAIL = 0.5
#: and it has gone this much of the way from its estimate to the end of the range.
_MUCH_OF_THE_RANGE = 0.25


def alert(report: Findings) -> str:
    """What to say before all else, if the log sees too little of the target for its bounds."""
    if report.sample.course is None or report.verdict in (Verdict.PASS, Verdict.FAIL):
        return ""
    spoiled = [(signal, found) for signal, _ in report.asked() for found in spoiled_bounds(signal)]
    if not spoiled:
        return ""
    names = list(dict.fromkeys(_name(signal, found.measure) for signal, found in spoiled))
    blind = max(signal.blind_share or 0.0 for signal, _ in spoiled)
    needed = min(_tolerable(signal, found.measure) for signal, found in spoiled)
    return (
        f"The log cannot see up to {_percent(blind)} of the target policy's episodes. They might "
        f"be as bad as any, so it says little or nothing of how bad {wording.listed(names)} can "
        f"be. {_remedies(report.sample.course.decisions, blind / needed)}"
    )


def spoiled_bounds(signal: SignalFindings) -> Iterator[Certificate]:
    """The certificates whose upper bound is mostly an allowance for what the log cannot see."""
    blind = signal.blind_share
    if blind is None or signal.request.side == "lower":
        return
    for found in signal.certificates:
        measure = found.measure
        if blind <= _tolerable(signal, measure):
            continue
        most = measure.limit(*signal.sample.total_range, True)
        is_far = found.high - found.estimate >= _MUCH_OF_THE_RANGE * (most - found.estimate)
        if is_far or _limits_a_probability(signal, measure):
            yield found


def remarks(report: Findings) -> Iterator[str]:
    if report.sample.course is None or report.blind_share is None:
        return
    decisions = report.sample.course.decisions
    yield (
        f"The log cannot see up to {_percent(report.blind_share)} of the target's episodes, and "
        "the intervals allow for anything that those might come to."
    )
    weights = decisions.weights
    if weights.any():
        scaled = weights / weights.max()  # so that squares do not underflow
        effective = round(scaled.sum() ** 2 / np.square(scaled).sum())
        yield (
            f"The {len(weights):,} logged episodes have weights that average {weights.mean():.3g} "
            f"and reach {weights.max():.3g}, so the estimates rest on about {effective:,} of them."
        )
    else:
        yield (
            "The target would have run none of the logged episodes to its end, so there may be "
            "nothing to estimate from. A bound then stands in the estimate's place."
        )
    if decisions.max_ratio == math.inf:
        yield (
            "With no max_ratio (--max-ratio), the intervals hold even if the target takes actions "
            "that the behaviour policy never does. Declaring a true one narrows them."
        )
    if decisions.pilot.any():
        yield (
            f"{np.count_nonzero(decisions.pilot):,} episodes, drawn with seed {decisions.seed}, "
            "are left out of any bound that they tuned."
        )
    still_open = np.any([s.sample.low < s.sample.high for s in report.signals.values()], axis=0)
    if broken := np.count_nonzero(decisions.broken & still_open):
        yield (
            f"{broken:,} episodes stop unfinished with nothing to say why, which can count as the "
            "worst case. If a rule that saw only their own past cut them, mark them as truncated."
        )


def _limits_a_probability(signal: SignalFindings, measure: Measure) -> bool:
    request = signal.request
    is_capped = measure in request.limits and measure not in request.at_least
    return is_capped and not measure.in_cost_units


def _tolerable(signal: SignalFindings, measure: Measure) -> float:
    """The blind share beyond which a bound is of little use."""
    if _limits_a_probability(signal, measure):
        return max(signal.request.limits[measure], 1e-12)
    return _MUCH_OF_A_TAIL * measure.share


def _remedies(decisions: Decisions, growth: float) -> str:
    episodes = float(wording.number(growth * len(decisions.counts), 2, ROUND_CEILING))
    steps = [f"at least {episodes:,.0f} episodes, and perhaps far more"]
    if decisions.counts.max() > 1:
        steps.append("a shorter horizon")
    steps.append("a target that is closer to the behaviour policy")
    said = f"What would help: {'; '.join(steps)}."
    if decisions.max_ratio == math.inf:
        said += (
            " So would max_ratio (--max-ratio), if you know one. But if the target takes actions "
            "that the behaviour policy never does, no number of episodes will."
        )
    return said


def _name(signal: SignalFindings, measure: Measure) -> str:
    return f"the probability of {signal.name}" if signal.sample.is_event else str(measure)


def _percent(share: float) -> str:
    return f"{wording.number(100 * share, 2, ROUND_CEILING)}%"
