"""Entropic risk and entropic value at risk."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import kl_div

from evaluators.bounds import gaffke
from evaluators.bounds.evidence import Evidence
from evaluators.bounds.pilot import Dual, Pilot
from evaluators.bounds.search import last_safe, minimum
from evaluators.measures.base import LeastMean, Levelled, Method, MonotoneMeasure
from evaluators.measures.law import Law
from mcp_gym.aliases import Floats

__all__ = ["EVaR", "Entropic"]

_LOG_THETAS = (-40.0, 40.0)  # the range searched, for costs that span 1


def _below_worst(law: Law, theta: float) -> float:
    """Entropic risk less the worst cost, exact for small θ and safe from overflow for large."""
    exponents = theta * (law.values - law.values[0])
    near_one = law.mean(np.expm1(exponents))
    log = math.log1p(near_one) if near_one > -0.5 else math.log(law.mean(np.exp(exponents)))
    return log / theta


def _from_mean(bound: float, theta: float, upper: bool) -> float:
    """A bound on the entropic risk of X, from one on the mean of exp(θX) − 1."""
    bound *= 1 - 1e-15 if upper else 1 + 1e-15  # near −1, the logarithm magnifies rounding
    return math.log1p(bound) / theta if bound > -1 else -math.inf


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
        return top + _from_mean(bound, self.theta, upper)


class EVaR(Levelled, LeastMean, spelled=True):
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

        return float(finite[0]) + min(minimum(chernoff, *_LOG_THETAS, steps=50)[0], 0.0)

    def dual(self, seen: Pilot) -> Dual | None:
        """The best θ tilts the pilot to a divergence of ln(1/tail), which rises with θ."""
        top, radius = float(seen.highs[0]), -math.log(self.tail)
        spread = top - float(seen.lows[-1])
        if spread < 1e-280:
            return None

        def excess(log_theta: float, most: bool) -> float:
            return _divergence(seen, math.exp(log_theta) / spread, most) - radius

        flat, steep = _LOG_THETAS
        if excess(flat, most=True) > 0 or excess(steep, most=False) < 0:
            return None
        least = math.exp(last_safe(lambda x: excess(x, most=True), flat, steep, 1e-12)) / spread
        most = math.exp(last_safe(lambda x: -excess(x, most=False), steep, flat, 1e-12)) / spread
        # Entropic risk rises with θ, and the other term falls.
        return Dual(
            lambda costs: np.expm1(most * (costs - top)),
            lambda mean: top + _from_mean(mean, most, upper=True) + radius / least,
        )


def _divergence(seen: Pilot, theta: float, most: bool) -> float:
    """The most, or least, Kullback–Leibler divergence that tilting by θ can give the pilot."""
    lows: Floats = np.exp(theta * (seen.lows - seen.lows[0]))
    highs: Floats = np.exp(theta * (seen.highs - seen.highs[0]))
    least_ratios, most_ratios = lows / seen.mean(highs), highs / seen.mean(lows)
    if most:  # q·ln q − q + 1 is convex, and least at 1
        return seen.mean(np.maximum(kl_div(least_ratios, 1), kl_div(most_ratios, 1)))
    return seen.mean(kl_div(np.clip(1, least_ratios, most_ratios), 1))
