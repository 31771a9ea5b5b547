"""The mean, the variance and the standard deviation."""

import math

import numpy as np

from evaluators.bounds import concentration, gaffke, unbounded, variance
from evaluators.bounds.evidence import Evidence, downward
from evaluators.data.tails import SubExponential
from evaluators.measures.base import Measure, Method, MonotoneMeasure
from evaluators.measures.law import Law

__all__ = ["Mean", "Std", "Variance"]


class Mean(MonotoneMeasure, spelled=True):
    """The expected cost."""

    def of(self, law: Law) -> float:
        anchor = float(law.values[len(law.values) // 2])  # so that a constant is exact
        return anchor + law.mean(law.values - anchor)

    def lipschitz(self, width: float) -> float:
        return 1.0

    def methods(self) -> dict[str, Method]:
        return {"gaffke": Method(self._gaffke), **super().methods()}

    def bound_from_tail(
        self, evidence: Evidence, tail: SubExponential, error: float, upper: bool
    ) -> float:
        return unbounded.mean(evidence, tail, error, upper)

    def _gaffke(self, evidence: Evidence, error: float, upper: bool) -> float:
        values, end = evidence.side(upper)
        return gaffke.mean(values, end, error, upper)


class Variance(Measure, spelled=True):
    """The variance of the cost. A sample's divides by n − 1; a weighted law's does not.

    Examples
    --------
    >>> Variance()([0, 1]), Variance()([0, 1], weights=[1, 1])
    (0.5, 0.25)
    """

    in_cost_units = False

    def from_variance(self, value: float) -> float:
        """This measure, for a law with this variance."""
        return value

    def of(self, law: Law) -> float:
        return self.from_variance(_variance(law))

    def limit(self, a: float, b: float, upper: bool) -> float:
        width = b - a
        return self.from_variance(width * width / 4 if upper else 0.0)

    def methods(self) -> dict[str, Method]:
        return {
            "gaffke": Method(self._gaffke),
            "truncation": Method(self._truncation, two_sided=True),
            **super().methods(),
        }

    def bound_from_tail(
        self, evidence: Evidence, tail: SubExponential, error: float, upper: bool
    ) -> float | None:
        return self.from_variance(tail.sigma**2) if upper else None

    def _gaffke(self, evidence: Evidence, error: float, upper: bool) -> float:
        return self.from_variance(variance.variance(evidence, error, upper))

    def _truncation(self, evidence: Evidence, error: float, upper: bool) -> float:
        """The sample's variance ± the radius of paper A's Theorem 4.12."""
        radius = concentration.variance_radius(evidence.b - evidence.a, evidence.n, error)
        if math.isinf(radius):
            return self.limit(evidence.a, evidence.b, upper)
        # A standard deviation is a norm. So that of the full totals is near that of the intervals'
        # middles, within the same norm of their half-widths.
        middles = (evidence.low + evidence.high) / 2
        deviation = math.sqrt(_variance(Law.of_sample(downward(middles))))
        slack = float(np.linalg.norm(evidence.high - evidence.low)) / 2 / math.sqrt(evidence.n - 1)
        if upper:
            return self.from_variance((deviation + slack) ** 2 + radius)
        least_deviation = max(deviation - slack, 0)
        return self.from_variance(max(least_deviation**2 - radius, 0.0))


class Std(Variance, spelled=True):
    """The standard deviation of the cost: the square root of `Variance`."""

    def from_variance(self, value: float) -> float:
        return math.sqrt(value)


def _variance(law: Law) -> float:
    mean_square = law.mean((law.values - Mean().of(law)) ** 2)
    if law.episodes is None or law.episodes == 1:
        return mean_square
    return mean_square * law.episodes / (law.episodes - 1)
