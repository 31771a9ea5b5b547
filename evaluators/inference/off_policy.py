"""Certificates for one policy from another's episodes."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from evaluators.bounds.off_policy import risks
from evaluators.bounds.off_policy.paths import WeightedEvidence
from evaluators.data.sample import CostSample
from evaluators.inference.certificates import Certificate
from evaluators.inference.spending import LARGEST_SIDE_ERROR
from evaluators.measures import CVaR, Mean, Measure, VaR
from evaluators.measures.base import outward
from evaluators.measures.law import Law
from evaluators.measures.quantiles import Chance

# The names of the methods, as certificates give them.
_HEDGED = "weighted-hedged"
_UNHEDGED = "weighted"
#: The largest finite end of a range, so that the square of a cost times a weight stays finite.
_LARGEST = 1e100
#: Each takes a sort, and serves every measure and plot, so it is kept while its evidence lives.
_TARGET_LAWS: WeakKeyDictionary[WeightedEvidence, Law | None] = WeakKeyDictionary()


def evidence_of(sample: CostSample) -> WeightedEvidence:
    """What the bounds read of a weighted sample."""
    assert sample.course is not None
    a, b = sample.total_range
    return WeightedEvidence(
        totals=sample.totals,
        low=sample.low,
        high=sample.high,
        a=a,
        b=b,
        tail=sample.tail,
        rounding=sample.rounding,
        course=sample.course,
    )


def blind_share(sample: CostSample, error: float) -> float | None:
    """An upper bound on the share of the target's episodes that the log does not stand for."""
    if sample.course is None:
        return None
    return risks.blind_share(evidence_of(sample).paths, min(error, LARGEST_SIDE_ERROR))


def refuse_options(evidence: WeightedEvidence, method: str, clip: float | None) -> None:
    """Refuse whatever is proved only for a policy's own episodes."""
    if method != "auto":
        raise ValueError(
            f"method={method!r} (--method) is not proved for weighted episodes; leave it out"
        )
    if clip is not None or evidence.tail is not None:
        option = "a declared tail" if clip is None else "clip (--clip)"
        raise ValueError(
            f"{option} is not proved for weighted episodes; declare a range, or set a cap"
        )
    if any(_LARGEST < abs(end) < math.inf for end in (evidence.a, evidence.b)):
        raise ValueError(
            f"for weighted episodes, the ends of the range must be infinite or under {_LARGEST:g} "
            f"in size, got ({evidence.a:g}, {evidence.b:g}); rescale the costs"
        )


def certificate(
    measure: Measure, evidence: WeightedEvidence, error: float, errors: Mapping[bool, float]
) -> Certificate:
    """``errors`` has that of each side that is wanted, and ``error`` is their average."""
    bound_of = _bound(measure, evidence)
    least = measure.limit(evidence.a, evidence.b, upper=False)
    most = measure.limit(evidence.a, evidence.b, upper=True)
    rounding = evidence.rounding if measure.in_cost_units else 0.0

    # Each side starts at the end of what is possible, and stays there if it gets no bound.
    ends = {False: least, True: most}
    if least < most:
        for upper, side_error in errors.items():
            bound = bound_of(min(side_error, LARGEST_SIDE_ERROR), upper)
            if math.isnan(bound):
                raise FloatingPointError(f"the weighted bound on {measure} is NaN")
            ends[upper] = min(max(outward(bound, rounding, upper), least), most)
    low, high = sorted(ends.values())  # they cross only if one has missed, and then this is wider

    return Certificate(
        measure,
        estimate=_estimate(measure, evidence, low, high) + 0.0,  # adding zero turns −0.0 into 0.0
        low=low + 0.0,
        high=high + 0.0,
        method=_HEDGED if evidence.course.decisions.can_hedge else _UNHEDGED,
        error=error,
    )


def target_law(evidence: WeightedEvidence) -> Law | None:
    """The totals under their weights, scaled to sum to 1. None if no episode has any weight."""
    if evidence not in _TARGET_LAWS:
        weights = np.multiply.reduceat(evidence.paths.ratios, evidence.paths.firsts)
        _TARGET_LAWS[evidence] = Law.of(evidence.totals, weights) if weights.any() else None
    return _TARGET_LAWS[evidence]


def episodes_for_verdict(
    undecided: Iterable[tuple[Certificate, float, CostSample]],
) -> int | None:
    """About how many episodes would settle these limits, if each width fell as 1/√n.

    None where that cannot be told: when a bound is at the end of its range, or when the target may
    take actions that no log of this behaviour policy would show.
    """
    needed = 0.0
    for found, limit, sample in undecided:
        upper = limit > found.estimate
        end = found.high if upper else found.low
        is_at_the_end = end == found.measure.limit(*sample.total_range, upper)
        if is_at_the_end or found.method != _HEDGED or limit == found.estimate:
            return None
        overshoot = (end - found.estimate) / (limit - found.estimate)
        needed = max(needed, len(sample) * overshoot * overshoot)
    return math.ceil(needed) if needed < math.inf else None


def _estimate(measure: Measure, evidence: WeightedEvidence, low: float, high: float) -> float:
    """The measure of the weighted sample, moved into its interval."""
    law = target_law(evidence)
    if law is None:  # there is nothing to estimate from, so show the bound that matters
        if math.isfinite(high):
            return high
        return low if math.isfinite(low) else 0.0
    estimate = _stepwise_mean(evidence) if type(measure) is Mean else measure.of(law)
    return min(max(estimate, low), high)


def _stepwise_mean(evidence: WeightedEvidence) -> float:
    """A mean adds up step by step, so an early cost need not bear the noise of later ratios."""
    from evaluators.bounds.off_policy import loops  # numba is slow to import

    paths = evidence.paths
    return loops.weighted_mean(paths.counts, paths.ratios, paths.paid, evidence.totals)


def _bound(measure: Measure, evidence: WeightedEvidence) -> Callable[[float, bool], float]:
    """The function that maps (error, upper) to a bound on this measure."""
    paths = evidence.paths
    # A subclass of a measure may compute something else, so it does not inherit the bound.
    if type(measure) is Mean:
        return partial(risks.mean, paths)
    if type(measure) is VaR:
        return partial(risks.var, paths, measure.worst_share)
    if type(measure) is CVaR:
        return partial(risks.cvar, paths, measure.worst_share)
    if isinstance(measure, Chance) and type(measure).of is Chance.of:
        return partial(risks.chance, paths, measure.cut, evidence.rounding)
    raise ValueError(
        f"no bound on {measure} is proved for weighted episodes; ask for the mean, VaR, CVaR, "
        "Exceedance, Below or an event"
    )
