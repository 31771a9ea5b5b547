"""What a reader should know when one policy is judged from another's log.

The blind share is a bound on the share of the target's episodes that the log cannot see.
"""

import math
from collections.abc import Iterator
from decimal import ROUND_CEILING

import numpy as np

from evaluators.data.decisions import Decisions
from evaluators.inference.certificates import Certificate, Verdict
from evaluators.measures import Measure
from evaluators.render import answers, wording
from evaluators.results.findings import Findings, SignalFindings

#: A bound is spoiled once the blind share is this much of the tail that it reads,
_MUCH_OF_A_TAIL = 0.5
#: and it has gone this much of the way from its estimate to the end of the range.
_MUCH_OF_THE_RANGE = 0.25
#: Stands for a limit of 0 on a probability, which would need infinitely many episodes.
_SMALLEST_LIMIT = 1e-12


def alert(report: Findings) -> str:
    """What to say before all else, if the log sees too little of the target for its bounds."""
    course = report.sample.course
    if course is None or report.verdict in (Verdict.PASS, Verdict.FAIL):
        return ""
    spoiled = [
        (signal, certificate.measure)
        for signal in report.signals.values()
        if not signal.request.optional
        for certificate in spoiled_bounds(signal)
    ]
    if not spoiled:
        return ""
    names = list(dict.fromkeys(answers.phrase(signal, measure) for signal, measure in spoiled))
    blind_share = max(signal.blind_share or 0.0 for signal, _ in spoiled)
    tolerable = min(_tolerable_blind_share(signal, measure) for signal, measure in spoiled)
    return (
        f"The log cannot see up to {_percent_at_most(blind_share)} of the target policy's "
        "episodes. They might be as bad as any, so it says little or nothing of how bad these can "
        f"be: {wording.listed(names)}. {_remedies(course.decisions, blind_share / tolerable)}"
    )


def spoiled_bounds(signal: SignalFindings) -> Iterator[Certificate]:
    """The certificates whose upper bound is mostly an allowance for what the log cannot see."""
    if signal.blind_share is None or signal.request.side == "lower":
        return
    for certificate in signal.certificates:
        measure = certificate.measure
        if signal.blind_share <= _tolerable_blind_share(signal, measure):
            continue
        end_of_range = measure.limit(*signal.sample.total_range, upper=True)
        room = end_of_range - certificate.estimate
        is_far = certificate.width("upper") >= _MUCH_OF_THE_RANGE * room
        if is_far or _limits_a_probability(signal, measure):
            yield certificate


def remarks(report: Findings) -> Iterator[str]:
    if report.sample.course is None or report.blind_share is None:
        return
    decisions = report.sample.course.decisions
    yield (
        f"The log cannot see up to {_percent_at_most(report.blind_share)} of the target's "
        "episodes, and the intervals allow for anything that those might come to."
    )
    yield _about_weights(decisions)
    if decisions.max_ratio == math.inf:
        yield (
            "With no max_ratio (--max-ratio), the intervals hold even if the target takes actions "
            "that the behaviour policy never does. Declaring a true one narrows them."
        )
    if decisions.pilot.any():
        pilot = wording.counted(int(decisions.pilot.sum()), "episode")
        yield (
            f"A bound may be tuned on {pilot}, drawn with seed {decisions.seed}, and then uses "
            "only the others."
        )
    samples = [signal.sample for signal in report.signals.values()]
    is_unfinished = np.any([sample.low < sample.high for sample in samples], axis=0)
    unexplained = int(np.count_nonzero(decisions.broken & is_unfinished))
    if unexplained:
        yield (
            f"{wording.counted(unexplained, 'episode')} stopped unfinished with nothing to say "
            "why, which can count as the worst case. If a rule that saw only their own past cut "
            "them, mark them as truncated."
        )


def _about_weights(decisions: Decisions) -> str:
    weights = decisions.weights
    if not weights.any():
        return (
            "The target would have run none of the logged episodes to its end, so there may be "
            "nothing to estimate from. A bound then stands in the estimate's place."
        )
    scaled = weights / weights.max()  # so that squares do not underflow
    effective_size = round(scaled.sum() ** 2 / np.square(scaled).sum())
    return (
        f"The {len(weights):,} logged episodes have weights that average {weights.mean():.3g} "
        f"and reach {weights.max():.3g}, so the estimates rest on about {effective_size:,} of them."
    )


def _limits_a_probability(signal: SignalFindings, measure: Measure) -> bool:
    request = signal.request
    has_maximum = measure in request.limits and measure not in request.at_least
    return has_maximum and not measure.in_cost_units


def _tolerable_blind_share(signal: SignalFindings, measure: Measure) -> float:
    """The blind share beyond which a bound is of little use."""
    if _limits_a_probability(signal, measure):
        return max(signal.request.limits[measure], _SMALLEST_LIMIT)
    return _MUCH_OF_A_TAIL * measure.share


def _remedies(decisions: Decisions, growth: float) -> str:
    """``growth`` is the factor by which the blind share must fall: at best, that of the log."""
    episodes = float(wording.number(growth * len(decisions.counts), 2, ROUND_CEILING))
    remedies = [f"at least {episodes:,.0f} episodes, and perhaps far more"]
    if decisions.counts.max() > 1:
        remedies.append("a shorter horizon")
    remedies.append("a target that is closer to the behaviour policy")
    advice = f"What would help: {'; '.join(remedies)}."
    if decisions.max_ratio == math.inf:
        advice += (
            " So would max_ratio (--max-ratio), if you know one. But if the target takes actions "
            "that the behaviour policy never does, no number of episodes will."
        )
    return advice


def _percent_at_most(share: float) -> str:
    return f"{wording.number(100 * share, 2, ROUND_CEILING)}%"
