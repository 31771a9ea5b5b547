"""Entropic risk and entropic value at risk."""

import math
from dataclasses import dataclass

import numpy as np

from evaluators.bounds import gaffke
from evaluators.bounds.evidence import Evidence
from evaluators.bounds.search import minimum
from evaluators.measures.base import Levelled, Method, MonotoneMeasure
from evaluators.measures.law import Law

__all__ = ["EVaR", "Entropic"]


def _below_worst(law: Law, theta: float) -> float:
    """Entropic risk less the worst cost, exact for small θ and safe from overflow for large."""
    exponents = theta * (law.values - law.values[0])
    near_one = law.mean(np.expm1(exponents))
    log = math.log1p(near_one) if near_one > -0.5 else math.log(law.mean(np.exp(exponents)))
    return log / theta


@dataclass(frozen=True)
class Entropic(MonotoneMeasure, spelled=True):
    """Entropic risk: ln E exp(theta·cost) / theta, for theta > 0."""

    theta: float
    takes_unbounded_gains = True

    def __post_init__(self) -> None:
        self._set("theta", "[1e-100, 1e100]")

    def of(self, law: Law) -> float:
        return float(law.values[0]) + _below_worst(law, self.theta)

    def lipschitz(self, width: float) -> float:
        return math.exp(self.theta * width) if self.theta * width < 700 else math.inf

    def methods(self) -> dict[str, Method]:
        return {"gaffke": Method(self._gaffke), **super().methods()}

    def _gaffke(self, evidence: Evidence, error: float, upper: bool) -> float:
        values, end = evidence.side(upper)
        top = end if upper else float(values[0])
        if math.isinf(top):
            return top
        scaled = np.expm1(self.theta * (values - top))
        bound = gaffke.mean(scaled, math.expm1(self.theta * (end - top)), error, upper)
        bound *= 1 - 1e-15 if upper else 1 + 1e-15  # near −1, the logarithm magnifies rounding
        return top + math.log1p(bound) / self.theta if bound > -1 else -math.inf


class EVaR(Levelled, spelled=True):
    """Entropic value at risk: the tightest bound on VaR and CVaR that Chernoff's method gives."""

    takes_unbounded_gains = True

    def of(self, law: Law) -> float:
        finite = law.values[np.isfinite(law.values)]
        spread, radius = float(finite[0] - finite[-1]), -math.log(self.tail)
        if len(finite) < len(law.values) and law.weights[: len(finite)].sum() < self.tail:
            return -math.inf
        if spread < 1e-280:
            return float(finite[0])

        def chernoff(log_theta: float) -> float:
            theta = math.exp(log_theta) / spread
            return _below_worst(law, theta) + radius / theta

        return float(finite[0]) + min(minimum(chernoff, -40.0, 40.0, steps=50)[0], 0.0)
