"""Certified differences in one measure between policies, paired where that is proved."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from evaluators.bounds import clipping, paired
from evaluators.bounds.evidence import Evidence
from evaluators.bounds.rounding import difference_down, difference_up
from evaluators.inference import spending
from evaluators.inference.certificates import Certificate, side_name
from evaluators.inference.certifier import bracket_ends, clips_both_ends
from evaluators.inference.request import Request
from evaluators.measures import CVaR, Mean, Measure
from evaluators.measures.law import Law
from evaluators.measures.quantiles import Chance

PAIRED = "paired"
UNPAIRED = "unpaired"


class Topic(NamedTuple):
    """One measure of one signal."""

    signal: str
    measure: Measure


class Difference(NamedTuple):
    """The measure of ``first`` less that of ``second``, and an interval that holds it.

    Attributes
    ----------
    safer
        The policy that is certainly better, or None if the data cannot tell. For an event, that
        is the one in which it is rarer, unless the event is ``wanted``.
    method
        ``"paired"``, or ``"unpaired"`` if it subtracts two separate intervals.
    share
        If it is not 0, each policy's cost is clipped by this share, as for a `Certificate`.
    clipped
        The difference between such costs, where this one is infinite for want of a range.
    """

    measure: Measure
    first: str
    second: str
    estimate: float
    low: float
    high: float
    safer: str | None
    method: str = UNPAIRED
    share: float = 0.0
    clipped: "Difference | None" = None

    def negated(self) -> "Difference":
        """The same for the negated cost, which is the return."""
        return self._replace(
            estimate=0.0 - self.estimate,
            low=0.0 - self.high,
            high=0.0 - self.low,
            clipped=self.clipped and self.clipped.negated(),
        )

    def swapped(self) -> "Difference":
        """The measure of ``second`` less that of ``first``."""
        return self.negated()._replace(
            first=self.second, second=self.first, clipped=self.clipped and self.clipped.swapped()
        )


@dataclass(frozen=True)
class Contrast:
    """One measure under several policies, whose differences all hold but for ``error``.

    Proofs: docs/methods.md, "Paired differences".

    Attributes
    ----------
    evidence
        Each policy's episodes, by name. If ``is_paired``, row i of each had the same seeds.
    share
        If it is not 0, the measure is of each policy's cost clipped by this share.
    can_pass
        Whether the upper side can pass a margin, or None if there is no margin.
    """

    request: Request
    measure: Measure
    evidence: Mapping[str, Evidence]
    error: float
    is_paired: bool
    share: float = 0.0
    can_pass: bool | None = None
    # Each policy is in several pairs, so what is computed for it alone is kept.
    _clipped: dict[str, Evidence] = field(default_factory=dict, init=False)
    _own_bounds: dict[tuple[str, bool, float], float] = field(default_factory=dict, init=False)

    @property
    def method(self) -> str:
        """The paired bounds are Gaffke's, serve only some measures, and use no declared tail."""
        has_paired_bound = (
            type(self.measure).of in (Mean.of, CVaR.of, Chance.of)  # a subclass may differ
            and self.request.method == "auto"
            and all(evidence.tail is None for evidence in self.evidence.values())
        )
        return PAIRED if self.is_paired and has_paired_bound else UNPAIRED

    def estimate(self, first: str, second: str) -> float:
        """The estimate of the measure of ``first`` less that of ``second``."""
        return self._own_estimate(first) - self._own_estimate(second)

    def bound(self, first: str, second: str, upper: bool) -> float:
        """One side of the interval on the measure of ``first`` less that of ``second``."""
        split = spending.EVEN_SIDES
        if self.can_pass is not None:
            split = spending.sides_of_a_limit(upper_can_pass=self.can_pass)
        side_share = split.side_error(mean_error=0.5, upper=upper)
        upper_bound = self._paired if self.method == PAIRED else self._unpaired
        if upper:
            return upper_bound(first, second, side_share)
        return 0.0 - upper_bound(second, first, side_share)

    def _paired(self, first: str, second: str, side_share: float) -> float:
        """An upper bound on the difference. Each pair of policies has its own error."""
        for_bounds = self._clipping_errors.bounds if self.share else self.error
        error = for_bounds * side_share / math.comb(len(self.evidence), 2)
        x = self._episodes(first)
        y = self._episodes(second)
        if isinstance(self.measure, CVaR):
            return paired.cvar(x, y, self.measure.worst_share, error)
        if isinstance(self.measure, Chance):
            return paired.mean(_indicators(x, self.measure), _indicators(y, self.measure), error)
        return paired.mean(x, y, error)

    def _unpaired(self, first: str, second: str, side_share: float) -> float:
        """The same, from a bound on each policy. Those serve every pair that it is in."""
        error = self.error * side_share / len(self.evidence)
        most = self._own_bound(first, error, upper=True)
        least = self._own_bound(second, error, upper=False)
        return difference_up(most, least)

    def _own_bound(self, name: str, error: float, *, upper: bool) -> float:
        key = name, upper, error
        if key not in self._own_bounds:
            clip = self.share or None
            request = replace(self.request, side=side_name(upper), limits={}, clip=clip)
            found = request.certificate(self.measure, self.evidence[name], error)
            self._own_bounds[key] = found.high if upper else found.low
        return self._own_bounds[key]

    def _own_estimate(self, name: str) -> float:
        return self.measure.of(Law.of_sample(self._episodes(name).ranked))

    def _episodes(self, name: str) -> Evidence:
        """A policy's episodes, still in their pairs, and clipped if they are to be."""
        if not self.share:
            return self.evidence[name]
        if name not in self._clipped:
            self._clipped[name] = clipping.clipped(
                self.evidence[name],
                self.share,
                self._clipping_errors.each_bracket_end,
                both_ends=clips_both_ends(self.measure),
            )
        return self._clipped[name]

    @property
    def _clipping_errors(self) -> spending.ClippingErrors:
        """Each policy's quantiles are bracketed once, for all its pairs."""
        return spending.over_clipping(self.error, bracket_ends(self.measure) * len(self.evidence))


def difference(
    contrast: Contrast | None, own: Mapping[str, Certificate], first: str, second: str, wanted: bool
) -> Difference:
    """The difference that two policies' own certificates imply, narrowed by a contrast if any.

    ``wanted`` says that the measure is the probability of a good event, of which more is safer.
    """
    of_first = own[first]
    of_second = own[second]
    clip_share = of_first.share if contrast is None else contrast.share

    # A certificate for a cost that is clipped by another share is about something else.
    estimate = of_first.estimate - of_second.estimate
    low = -math.inf
    high = math.inf
    if of_first.share == of_second.share == clip_share:
        low = difference_down(of_first.low, of_second.high)
        high = difference_up(of_first.high, of_second.low)
    if contrast is not None:
        if of_first.share != clip_share:
            estimate = contrast.estimate(first, second)
        low = max(low, contrast.bound(first, second, upper=False))
        high = min(high, contrast.bound(first, second, upper=True))
    low = min(low, estimate) + 0.0  # adding zero turns −0.0 into 0.0
    high = max(high, estimate) + 0.0

    if of_first.approximate or low <= 0 <= high:
        safer = None
    elif low > 0:
        safer = first if wanted else second
    else:
        safer = second if wanted else first
    return Difference(
        of_first.measure,
        first,
        second,
        estimate=estimate,
        low=low,
        high=high,
        safer=safer,
        method=UNPAIRED if contrast is None else contrast.method,
        share=clip_share,
    )


def _indicators(evidence: Evidence, chance: Chance) -> Evidence:
    """Each episode as a 0 or a 1, whose mean is the chance."""
    low = chance.counted(evidence, upper=False).astype(float)
    high = chance.counted(evidence, upper=True).astype(float)
    # Rounding may put an episode on a side of the cut that the range rules out.
    return Evidence(
        totals=(evidence.totals > chance.cut).astype(float),
        low=low,
        high=high,
        a=min(chance.limit(evidence.a, evidence.b, upper=False), low.min()),
        b=max(chance.limit(evidence.a, evidence.b, upper=True), high.max()),
    )
