"""Certified differences in one measure between policies, paired where that is proved."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from evaluators.bounds import clipping, paired
from evaluators.bounds.evidence import Evidence
from evaluators.inference import spending
from evaluators.inference.certificates import Certificate
from evaluators.inference.request import Request, brackets
from evaluators.measures import CVaR, Mean, Measure
from evaluators.measures.law import Law
from evaluators.measures.quantiles import Chance
from mcp_gym.aliases import Floats

PAIRED, UNPAIRED = "paired", "unpaired"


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


def has_paired_bound(request: Request, measure: Measure, evidence: Evidence) -> bool:
    """The paired bounds are Gaffke's, and use no declared tail."""
    is_covered = isinstance(measure, Mean | CVaR | Chance)
    return is_covered and request.method == "auto" and evidence.tail is None


@dataclass(frozen=True)
class Contrast:
    """One measure under several policies, whose differences all hold but for ``error``.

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
    _prepared: dict[str, Evidence] = field(default_factory=dict, init=False)
    _bounds: dict[tuple[str, bool, float], float] = field(default_factory=dict, init=False)

    @property
    def method(self) -> str:
        pairs_up = self.is_paired and all(
            has_paired_bound(self.request, self.measure, item) for item in self.evidence.values()
        )
        return PAIRED if pairs_up else UNPAIRED

    def estimate(self, first: str, second: str) -> float:
        one, other = (self._estimate(name) for name in (first, second))
        return one - other

    def bound(self, first: str, second: str, upper: bool) -> float:
        """One side of the interval on the measure of ``first`` less that of ``second``."""
        larger, smaller = (first, second) if upper else (second, first)
        of_a_side = 0.5
        if self.can_pass is not None:
            of_a_side = spending.against_a_limit(of_a_side, can_pass=upper == self.can_pass)
        if self.method == PAIRED:
            most = self._paired(larger, smaller, of_a_side)
        else:
            error = self.error * of_a_side / len(self.evidence)
            most = self._own_bound(larger, True, error) - self._own_bound(smaller, False, error)
        return most if upper else 0.0 - most

    def _paired(self, larger: str, smaller: str, of_a_side: float) -> float:
        policies = len(self.evidence)
        for_bounds = self._clipping_errors()[1] if self.share else self.error
        error = for_bounds * of_a_side / math.comb(policies, 2)
        one, other = self._in_order(larger), self._in_order(smaller)
        if isinstance(self.measure, CVaR):
            return paired.cvar(one, other, self.measure.tail, error)
        if isinstance(self.measure, Chance):
            one, other = (_indicators(item, self.measure) for item in (one, other))
        return paired.mean(one, other, error)

    def _own_bound(self, name: str, upper: bool, error: float) -> float:
        if (name, upper, error) not in self._bounds:
            side = "upper" if upper else "lower"
            request = replace(self.request, side=side, limits={}, clip=self.share or None)
            found = request.certificate(self.measure, self.evidence[name], error)
            self._bounds[name, upper, error] = found.high if upper else found.low
        return self._bounds[name, upper, error]

    def _estimate(self, name: str) -> float:
        return self.measure.of(Law.of_sample(self._in_order(name).ranked))

    def _in_order(self, name: str) -> Evidence:
        """A policy's episodes, still in their pairs, and clipped if they are to be."""
        evidence = self.evidence[name]
        if not self.share:
            return evidence
        if name not in self._prepared:
            for_bracket, _ = self._clipping_errors()
            both_ends = brackets(self.measure) == 4
            ends = clipping.clipped(evidence, self.share, for_bracket, both_ends=both_ends)
            self._prepared[name] = replace(
                ends,
                totals=_within(evidence.totals, ends.totals),
                low=_within(evidence.low, ends.low),
                high=_within(evidence.high, ends.high),
            )
        return self._prepared[name]

    def _clipping_errors(self) -> tuple[float, float]:
        return spending.over_clipping(self.error, brackets(self.measure) * len(self.evidence))


def difference(
    contrast: Contrast | None, own: Mapping[str, Certificate], first: str, second: str, wanted: bool
) -> Difference:
    """The difference that two policies' own certificates imply, narrowed by a contrast if any."""
    one, other = own[first], own[second]
    estimate, low, high = one.estimate - other.estimate, one.low - other.high, one.high - other.low
    share, method = one.share, UNPAIRED
    if one.share != other.share:  # then they are about different things
        low, high = -math.inf, math.inf
    if contrast is not None:
        if contrast.share != share:
            estimate, low, high = contrast.estimate(first, second), -math.inf, math.inf
        low = max(low, contrast.bound(first, second, upper=False))
        high = min(high, contrast.bound(first, second, upper=True))
        share, method = contrast.share, contrast.method
    low, high = min(low, estimate) + 0.0, max(high, estimate) + 0.0
    safer = None
    if not (one.approximate or low <= 0 <= high):
        safer = first if (low > 0) == wanted else second
    return Difference(one.measure, first, second, estimate, low, high, safer, method, share)


def _within(values: Floats, clipped: Floats) -> Floats:
    """``values`` in their own order, given the same values clipped and sorted downward."""
    return np.clip(values, clipped[-1], clipped[0])


def _indicators(evidence: Evidence, chance: Chance) -> Evidence:
    """Each episode as a 0 or a 1, whose mean is the chance."""
    low, high = (chance.counted(evidence, upper).astype(float) for upper in (False, True))
    least, most = (chance.limit(evidence.a, evidence.b, upper) for upper in (False, True))
    totals = (evidence.totals > chance.cut).astype(float)
    return Evidence(totals, low, high, min(least, low.min()), max(most, high.max()))
