"""Certificates for one policy from another's episodes."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial

import numpy as np

from evaluators.bounds.off_policy import risks
from evaluators.bounds.off_policy.paths import WeightedEvidence
from evaluators.data.sample import CostSample
from evaluators.data.table import Design
from evaluators.inference.certificates import SIDES, Certificate
from evaluators.measures import CVaR, Mean, Measure, VaR
from evaluators.measures.law import Law
from evaluators.measures.quantiles import Chance

HEDGED, UNHEDGED = "weighted-hedged", "weighted"
_LARGEST = 1e100  # so that the square of a cost times a weight stays finite


def evidence_of(sample: CostSample) -> WeightedEvidence:
    assert sample.course is not None
    arrays, designs = (sample.totals, sample.low, sample.high), sample.table.designs
    if designs != {Design.WEIGHTED}:
        raise ValueError("the weighted bounds are proved only for independent episodes")
    return WeightedEvidence(
        *arrays, *sample.total_range, sample.tail, sample.rounding, designs, course=sample.course
    )


def blind_share(sample: CostSample, error: float) -> float | None:
    """An upper bound on the share of the target's episodes that the log does not stand for."""
    if sample.course is None:
        return None
    return risks.blind_share(evidence_of(sample).paths, min(error, 0.5))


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
    bound = _bound(measure, evidence)
    least, most = ends = [measure.limit(evidence.a, evidence.b, up) for up in SIDES["both"]]
    rounding = evidence.rounding if measure.in_cost_units else 0.0
    for upper, spent in errors.items() if least < most else ():
        end = bound(min(spent, 0.5), upper)
        if math.isnan(end):
            raise FloatingPointError(f"the weighted bound on {measure} is NaN")
        ends[upper] = min(max(end + rounding if upper else end - rounding, least), most)
    low, high = sorted(ends)  # they cross only if one has missed, and then this is wider
    law = target_law(evidence)
    if law is None:  # there is nothing to estimate from, so show the bound that matters
        estimate = next((end for end in (high, low) if math.isfinite(end)), 0.0)
    else:
        estimate = min(max(_estimate(measure, law, evidence), low), high)
    name = HEDGED if evidence.course.decisions.can_hedge else UNHEDGED
    # Adding zero turns a negative zero into a plain one.
    return Certificate(measure, estimate + 0.0, low + 0.0, high + 0.0, name, error)


def target_law(evidence: WeightedEvidence) -> Law | None:
    """The totals under their weights, scaled to sum to 1. None if no episode has any weight."""
    if target_law not in evidence.memo:
        weights = np.multiply.reduceat(evidence.paths.ratios, evidence.paths.firsts)
        evidence.memo[target_law] = Law.of(evidence.totals, weights) if weights.any() else None
    law: Law | None = evidence.memo[target_law]
    return law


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
        is_hedged = found.method == HEDGED
        if is_at_the_end or not is_hedged or limit == found.estimate:
            return None
        overshoot = (end - found.estimate) / (limit - found.estimate)
        needed = max(needed, len(sample) * overshoot * overshoot)
    return math.ceil(needed) if needed < math.inf else None


def _estimate(measure: Measure, law: Law, evidence: WeightedEvidence) -> float:
    """A mean adds up step by step, so an early cost need not bear the noise of later ratios."""
    if type(measure) is not Mean:
        return measure.of(law)
    from evaluators.bounds.off_policy import loops  # numba is slow to import

    paths = evidence.paths
    return loops.weighted_mean(paths.counts, paths.ratios, paths.paid, evidence.totals)


def _bound(measure: Measure, evidence: WeightedEvidence) -> Callable[[float, bool], float]:
    """A subclass of a measure may compute something else, so it does not inherit the bound."""
    paths = evidence.paths
    if type(measure) is Mean:
        return partial(risks.mean, paths)
    if type(measure) is VaR:
        return partial(risks.var, paths, measure.tail)
    if type(measure) is CVaR:
        return partial(risks.cvar, paths, measure.tail)
    if isinstance(measure, Chance) and type(measure).of is Chance.of:
        return partial(risks.chance, paths, measure.cut, evidence.rounding)
    raise ValueError(
        f"no bound on {measure} is proved for weighted episodes; ask for the mean, VaR, CVaR, "
        "Exceedance, Below or an event"
    )
