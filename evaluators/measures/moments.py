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

    def under_tail(
        self, evidence: Evidence, tail: SubExponential, error: float, upper: bool
    ) -> float:
        return unbounded.mean(evidence, tail, error, upper)

    def _gaffke(self, evidence: Evidence, error: float, upper: bool) -> float:
        return gaffke.mean(*evidence.side(upper), error, upper)


class Variance(Measure, spelled=True):
    """The variance of the cost. A sample's divides by n − 1; a weighted law's does not.

    Examples
    --------
    >>> Variance()([0, 1]), Variance()([0, 1], weights=[1, 1])
    (0.5, 0.25)
    """

    in_cost_units = False

    def from_variance(self, value: float) -> float:
        return value

    def of(self, law: Law) -> float:
        return self.from_variance(_variance(law))

    def limit(self, a: float, b: float, upper: bool) -> float:
        return self.from_variance((b - a) * (b - a) / 4 if upper else 0.0)

    def methods(self) -> dict[str, Method]:
        return {
            "gaffke": Method(self._gaffke),
            "truncation": Method(self._truncation, joint=True),
            **super().methods(),
        }

    def under_tail(
        self, evidence: Evidence, tail: SubExponential, error: float, upper: bool
    ) -> float | None:
        return self.from_variance(tail.sigma**2) if upper else None

    def _gaffke(self, evidence: Evidence, error: float, upper: bool) -> float:
        return self.from_variance(variance.variance(evidence, error, upper))

    def _truncation(self, evidence: Evidence, error: float, upper: bool) -> float:
        radius = concentration.variance_radius(evidence.b - evidence.a, evidence.n, error)
        if math.isinf(radius):
            return self.limit(evidence.a, evidence.b, upper)
        middle = math.sqrt(_variance(Law.of_sample(downward((evidence.low + evidence.high) / 2))))
        slack = float(np.linalg.norm(evidence.high - evidence.low)) / 2 / math.sqrt(evidence.n - 1)
        bound = (middle + slack) ** 2 + radius if upper else max(middle - slack, 0) ** 2 - radius
        return self.from_variance(max(bound, 0.0))


class Std(Variance, spelled=True):
    """The standard deviation of the cost: the square root of `Variance`."""

    def from_variance(self, value: float) -> float:
        return math.sqrt(value)


def _variance(law: Law) -> float:
    n = law.episodes or 1
    return law.mean((law.values - Mean().of(law)) ** 2) * n / max(n - 1, 1)
