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

#: The range of ln θ that is searched, for costs that span 1.
_LOG_THETAS = (-40.0, 40.0)
#: Costs with a smaller spread count as constant, since θ would overflow.
_LEAST_SPREAD = 1e-280
#: exp overflows a little beyond this.
_LARGEST_EXPONENT = 700


@dataclass(frozen=True)
class Entropic(MonotoneMeasure, spelled=True):
    """Entropic risk: ln E exp(theta·cost) / theta, for theta > 0."""

    theta: float
    takes_unbounded_gains = True

    def __post_init__(self) -> None:
        self._check_number("theta", "[1e-100, 1e100]")

    def of(self, law: Law) -> float:
        return float(law.values[0]) + _risk_less_worst(law, self.theta)

    def lipschitz(self, width: float) -> float:
        exponent = self.theta * width
        return math.exp(exponent) if exponent < _LARGEST_EXPONENT else math.inf

    def methods(self) -> dict[str, Method]:
        return {"gaffke": Method(self._gaffke), **super().methods()}

    def _gaffke(self, evidence: Evidence, error: float, upper: bool) -> float:
        """ln(Gaffke's bound on the mean of exp(θD))/θ.

        Proof: docs/methods.md, "Entropic risk, shortfall and expectiles".
        """
        values, end = evidence.side(upper)
        top = end if upper else float(values[0])  # costs are taken from here, to avoid overflow
        if math.isinf(top):
            return top
        transformed = np.expm1(self.theta * (values - top))
        transformed_end = math.expm1(self.theta * (end - top))
        bound = gaffke.mean(transformed, transformed_end, error, upper)
        return top + _risk_from_mean(bound, self.theta, upper)


class EVaR(Levelled, LeastMean, spelled=True):
    """Entropic value at risk: the least (ln E exp(θ·cost) − ln(1 − level))/θ over θ > 0.

    It is the tightest bound on VaR and CVaR that Chernoff's method gives.
    """

    takes_unbounded_gains = True

    @property
    def _radius(self) -> float:
        """ln(1/β). EVaR is the worst mean within this Kullback–Leibler divergence of the law."""
        return -math.log(self.worst_share)

    def of(self, law: Law) -> float:
        finite = law.values[np.isfinite(law.values)]
        has_infinite_gain = len(finite) < len(law.values)
        if has_infinite_gain and law.weights[: len(finite)].sum() < self.worst_share:
            return -math.inf
        worst = float(finite[0])
        spread = float(finite[0] - finite[-1])
        if spread < _LEAST_SPREAD:
            return worst
        radius = self._radius

        def chernoff_less_worst(log_theta: float) -> float:
            theta = math.exp(log_theta) / spread
            return _risk_less_worst(law, theta) + radius / theta

        return worst + min(minimum(chernoff_less_worst, *_LOG_THETAS, steps=50).value, 0.0)

    def dual(self, seen: Pilot) -> Dual | None:
        """(ln E exp(θD) + ln(1/β))/θ, at the θ that is best for the pilot."""
        thetas = self._best_thetas(seen)
        if thetas is None:
            return None
        least_theta, most_theta = thetas
        top = float(seen.highs[0])

        # Entropic risk rises with θ and the other term falls, so each takes its own end.
        def transform(costs: Floats) -> Floats:
            return np.asarray(np.expm1(most_theta * (costs - top)))

        def finish(mean: float) -> float:
            return top + _risk_from_mean(mean, most_theta, upper=True) + self._radius / least_theta

        return Dual(transform, finish)

    def _best_thetas(self, seen: Pilot) -> tuple[float, float] | None:
        """The least and the most that the best θ can be, or None if that is out of reach.

        The best θ tilts the pilot to a divergence of ln(1/β), and that divergence rises with θ.
        """
        spread = float(seen.highs[0]) - float(seen.lows[-1])
        if spread < _LEAST_SPREAD:
            return None
        radius = self._radius

        def possible_excess(log_theta: float) -> float:
            return _most_divergence(seen, math.exp(log_theta) / spread) - radius

        def possible_shortfall(log_theta: float) -> float:
            return radius - _least_divergence(seen, math.exp(log_theta) / spread)

        flat, steep = _LOG_THETAS
        if possible_excess(flat) > 0 or possible_shortfall(steep) > 0:
            return None
        least = last_safe(possible_excess, safe=flat, unsafe=steep, precision=1e-12)
        most = last_safe(possible_shortfall, safe=steep, unsafe=flat, precision=1e-12)
        return math.exp(least) / spread, math.exp(most) / spread


def _risk_less_worst(law: Law, theta: float) -> float:
    """Entropic risk less the worst cost, exact for small θ and safe from overflow for large."""
    exponents = theta * (law.values - law.values[0])
    mean_less_one = law.mean(np.expm1(exponents))
    if mean_less_one > -0.5:
        return math.log1p(mean_less_one) / theta
    return math.log(law.mean(np.exp(exponents))) / theta


def _risk_from_mean(bound: float, theta: float, upper: bool) -> float:
    """A bound on the entropic risk of some X ≤ 0, from one on the mean of exp(θX) − 1."""
    # Near −1 the logarithm magnifies rounding, so move the bound, which is negative, outward.
    bound *= 1 - 1e-15 if upper else 1 + 1e-15
    if bound <= -1:
        return -math.inf
    return math.log1p(bound) / theta


def _tilt_ratios(seen: Pilot, theta: float) -> tuple[Floats, Floats]:
    """The least and the most that each density ratio q = exp(θD)/E exp(θD) can be."""
    lows: Floats = np.exp(theta * (seen.lows - seen.lows[0]))
    highs: Floats = np.exp(theta * (seen.highs - seen.highs[0]))
    return lows / seen.mean(highs), highs / seen.mean(lows)


def _most_divergence(seen: Pilot, theta: float) -> float:
    """The divergence is the mean of q·ln q − q + 1, which is convex, and so largest at an end."""
    least, most = _tilt_ratios(seen, theta)
    return seen.mean(np.maximum(kl_div(least, 1), kl_div(most, 1)))


def _least_divergence(seen: Pilot, theta: float) -> float:
    """q·ln q − q + 1 is least where q is nearest to 1."""
    least, most = _tilt_ratios(seen, theta)
    return seen.mean(kl_div(np.clip(1, least, most), 1))
