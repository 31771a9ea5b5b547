"""`Certifier`: one measure's certificate, from the choice of a method to the clipped cost."""

import math
from dataclasses import dataclass, replace

import numpy as np

from evaluators.bounds import clipping
from evaluators.bounds.binomial import episodes_to_see
from evaluators.bounds.evidence import Evidence
from evaluators.bounds.off_policy.paths import WeightedEvidence
from evaluators.data.tails import ESCAPE, SubExponential
from evaluators.inference import off_policy, spending
from evaluators.inference.certificates import SIDES, Certificate, side_name
from evaluators.measures import Measure, VaR
from evaluators.measures.base import Method, MonotoneMeasure, outward
from evaluators.measures.law import Law
from mcp_gym.aliases import Range

#: Clipping needs a bound that is proved to rise with the values and with the range.
CLIPPING_METHODS = ("auto", "gaffke", "band", "dkw")
#: The methods that give way to a declared tail, on a side that has no range.
_DECLARED_TAIL_METHODS = ("gaffke", "order-statistics", "band")


def is_clippable(measure: Measure) -> bool:
    """Whether clipping makes a bound on it finite. VaR and probabilities have one already."""
    is_monotone = isinstance(measure, MonotoneMeasure) and measure.in_cost_units
    return is_monotone and not isinstance(measure, VaR)


def clips_both_ends(measure: Measure) -> bool:
    """Whether the best totals must be clipped too. A measure of the worst half ignores them."""
    assert isinstance(measure, MonotoneMeasure)
    return measure.share > 0.5 or not measure.takes_unbounded_gains


def bracket_ends(measure: Measure) -> int:
    """The number of bounds on quantiles that clipping needs: two for each end that is clipped."""
    return 4 if clips_both_ends(measure) else 2


@dataclass(frozen=True)
class Certifier:
    """How one measure is certified. Its methods' ``error`` is the average over the sides.

    Attributes
    ----------
    side, method
        As the user gave them.
    split
        How the two sides share the error, if both are wanted.
    clip
        The share that is clipped at each end, if the clipped cost is the target.
    recorded_method
        When a certificate is computed again, the method that it used, which is then the default.
    """

    measure: Measure
    side: str
    method: str
    split: spending.SideSplit = spending.EVEN_SIDES
    clip: float | None = None
    recorded_method: str = ""

    def side_error(self, error: float, upper: bool, anytime: bool = False) -> float:
        """One side's error. ``anytime`` says that its bound holds at every size."""
        if self.side != "both":
            return error
        return self.split.side_error(error, upper, anytime)

    def certificate(self, evidence: Evidence, error: float) -> Certificate:
        if isinstance(evidence, WeightedEvidence):
            errors = {upper: self.side_error(error, upper) for upper in SIDES[self.side]}
            return off_policy.certificate(self.measure, evidence, error, errors)
        if self.clip is None:
            return self._unclipped(evidence, error)
        found = self._clipped(evidence, self._whole_error(error), self.clip)
        return replace(found, error=error)  # which includes that of the brackets

    def with_clipped(self, found: Certificate, evidence: Evidence) -> Certificate:
        """Add the clipped certificate, where a side is infinite for want of a range.

        Such a side cannot miss, whatever the episodes. So its error is free to be spent on this. If
        the target is clipped already, a certificate is usually its own clipped one.
        """
        if self.clip is not None:
            return replace(found, clipped=self._more_clipped(found, evidence) or found)
        can_clip = is_clippable(self.measure) and self.method in CLIPPING_METHODS
        if not can_clip or evidence.tail is not None or isinstance(evidence, WeightedEvidence):
            return found
        open_sides = [upper for upper in SIDES[self.side] if self._is_open(found, evidence, upper)]
        if not open_sides:
            return found
        free_error = sum(self.side_error(found.error, upper) for upper in open_sides)
        return replace(found, clipped=self._least_clipped(evidence, free_error))

    def can_bound(self, total_range: Range, tail: SubExponential | None, side: str) -> bool:
        """Whether enough finished episodes would give the unclipped cost a finite bound.

        It tries a large sample of one constant, at an ordinary error.
        """
        a, b = total_range
        constant = np.clip([0.0], a, b)
        episodes = min(math.ceil(5 / self.measure.share**2) + 100, 10**6)
        ideal = Evidence(constant, constant, constant, a, b, tail=tail).resized(episodes)
        certifier = self if side == "both" else replace(self, side=side)
        return math.isfinite(certifier._unclipped(ideal, error=0.05).width(side))

    def _whole_error(self, error: float) -> float:
        """The error of all the sides together."""
        return error * len(SIDES[self.side])

    # Bounds on the cost as it is.

    def _unclipped(self, evidence: Evidence, error: float) -> Certificate:
        measure = self.measure
        name, method = self._choose_method(evidence)
        if method.anytime:
            error *= evidence.anytime
        least = measure.limit(evidence.a, evidence.b, upper=False)
        most = measure.limit(evidence.a, evidence.b, upper=True)
        rounding = evidence.rounding if measure.in_cost_units else 0.0

        # Each side starts at the end of what is possible, and stays there if it gets no bound.
        ends = {False: least, True: most}
        label = name
        for upper in SIDES[self.side]:
            spent = self._bound_error(method, evidence, error, upper)
            if least >= most or spent <= 0:
                continue
            bound = None
            has_no_range = math.isinf(ends[upper])
            if evidence.tail is not None and has_no_range and name in _DECLARED_TAIL_METHODS:
                bound = measure.bound_from_tail(evidence, evidence.tail, spent, upper)
            if bound is None:
                bound = method.bound(evidence, spent, upper)
            else:
                label = "declared-tail"
            if math.isnan(bound):
                raise FloatingPointError(f"the {name} bound on {measure} is NaN")
            ends[upper] = min(max(outward(bound, rounding, upper), least), most)

        estimate = measure.of(Law.of_sample(evidence.ranked))
        return Certificate(
            measure,
            estimate=estimate + 0.0,  # adding zero turns −0.0 into 0.0
            low=min(ends[False], estimate) + 0.0,
            high=max(ends[True], estimate) + 0.0,
            method=label,
            error=error,
            approximate=method.approximate,
        )

    def _choose_method(self, evidence: Evidence) -> tuple[str, Method]:
        """The method that was asked for, or the first of its kind that suits. It reads no total."""
        if self.method != "bootstrap":
            self.measure.refuse_borrowed_bounds()
        methods = self.measure.methods()
        if self.method not in ("auto", "bootstrap"):
            return self.method, methods[self.method]
        suited = [name for name, method in methods.items() if method.suits(evidence)]
        if self.method == "bootstrap":
            suited = [name for name in suited if methods[name].approximate]
        name = self.recorded_method if self.recorded_method in suited else suited[0]
        if self.method == "auto" and methods[name].approximate:
            raise ValueError(f"{self.measure} has no certified method; pass method='bootstrap'")
        return name, methods[name]

    def _bound_error(self, method: Method, evidence: Evidence, error: float, upper: bool) -> float:
        """The error at which one side's bound is computed."""
        if method.two_sided:
            spent = self._whole_error(error)
        else:
            spent = self.side_error(error, upper, method.anytime)
        spent = min(spent, spending.LARGEST_SIDE_ERROR)
        if evidence.tail is not None:  # the noise of an unfinished episode may leave its interval
            spent -= evidence.n * ESCAPE
        return spent

    # Bounds on the clipped cost. Proof: docs/methods.md, "Clipped costs".

    def _clipped(self, evidence: Evidence, whole_error: float, clip_share: float) -> Certificate:
        errors = spending.over_clipping(whole_error, bracket_ends(self.measure))
        clipped = clipping.clipped(
            evidence, clip_share, errors.each_bracket_end, both_ends=clips_both_ends(self.measure)
        )
        found = self._unclipped(clipped, errors.bounds / len(SIDES[self.side]))
        return replace(found, share=clip_share)

    def _least_clipped(self, evidence: Evidence, whole_error: float) -> Certificate | None:
        """The certificate at the least share that these episodes can clip.

        None if they are so few that all which the measure reads would be clipped.
        """
        errors = spending.over_clipping(whole_error, bracket_ends(self.measure))
        clip_share = clipping.least_share(evidence.n, errors.each_bracket_end)
        if clip_share >= min(self.measure.share, 0.5):
            return None
        return self._clipped(evidence, whole_error, clip_share)

    def _more_clipped(self, found: Certificate, evidence: Evidence) -> Certificate | None:
        """One at a larger share, if these few episodes can bound neither side at the one asked."""
        whole_error = self._whole_error(found.error)
        errors = spending.over_clipping(whole_error, bracket_ends(self.measure))
        if evidence.n >= episodes_to_see(found.share, errors.each_bracket_end):
            return None
        # The brackets then reach to the ends of the range, so it is as if nothing were clipped.
        if evidence.tail is not None:
            return None
        if not all(self._is_open(found, evidence, upper) for upper in SIDES["both"]):
            return None
        return self._least_clipped(evidence, whole_error)

    def _is_open(self, found: Certificate, evidence: Evidence, upper: bool) -> bool:
        """Whether a side is infinite for want of a range, and so would be for any episodes."""
        bound = found.high if upper else found.low
        end = evidence.b if upper else evidence.a
        if not (math.isinf(bound) and math.isinf(end)):
            return False
        return not self.can_bound((evidence.a, evidence.b), tail=None, side=side_name(upper))
