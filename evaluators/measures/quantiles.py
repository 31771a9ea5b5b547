"""Measures of the worst episodes: VaR, CVaR and the chance of exceeding a threshold."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from evaluators.bounds import binomial, concentration, gaffke, martingale, unbounded
from evaluators.bounds.evidence import Evidence, rounding_of
from evaluators.data.tails import SubExponential
from evaluators.measures.base import Levelled, Method, MonotoneMeasure, outward
from evaluators.measures.law import Law
from mcp_gym.aliases import Bools

__all__ = ["Below", "CVaR", "Exceedance", "Probability", "VaR"]


class VaR(Levelled, spelled=True):
    """Value at risk: the least cost that a share ``level`` of episodes do not exceed.

    Examples
    --------
    >>> VaR(0.95)(range(1, 101))
    95.0
    """

    @property
    def share(self) -> float:
        return self.worst_share

    def of(self, law: Law) -> float:
        return float(law.values[law.quantile_index(self.worst_share)])

    def edge(self, law: Law, upper: bool) -> float:
        return self.of(law)

    def methods(self) -> dict[str, Method]:
        # Paper A's Theorem 4.8 needs a bound on the density. These need none, and are tighter.
        exact = Method(self._order_statistics)
        return {"order-statistics": exact, **super().methods(), "truncation": exact}

    def bound_from_tail(
        self, evidence: Evidence, tail: SubExponential, error: float, upper: bool
    ) -> float | None:
        if binomial.quantile_index(evidence.n, self.worst_share, error, upper) is not None:
            return None
        # VaR is at most the mean of what lies above it, and at least the mean of what lies below.
        share_beyond = self.worst_share if upper else self.level
        return unbounded.envelope(evidence, tail, share_beyond, error, upper)

    def _order_statistics(self, evidence: Evidence, error: float, upper: bool) -> float:
        values, end = evidence.side(upper)
        return binomial.quantile(values, end, self.worst_share, error, upper)


class CVaR(Levelled, spelled=True):
    """Conditional value at risk: the mean cost of the worst ``1 - level`` of episodes.

    Examples
    --------
    >>> CVaR(0.95)(range(1, 101))
    98.0
    >>> CVaR(0.95)([0, 100], weights=[0.99, 0.01])
    20.0
    """

    takes_unbounded_gains = True

    @property
    def share(self) -> float:
        return self.worst_share

    def of(self, law: Law) -> float:
        index = law.quantile_index(self.worst_share)
        var = float(law.values[index])
        if var == -math.inf:
            return var
        mean_excess = law.mean(law.values[:index] - var)
        return min(var + mean_excess / self.worst_share, float(law.values[0]))

    def methods(self) -> dict[str, Method]:
        return {
            "gaffke": Method(self._gaffke),
            **super().methods(),
            "truncation": Method(self._truncation, two_sided=True),
            "reduction": Method(self._reduction),
        }

    def bound_from_tail(
        self, evidence: Evidence, tail: SubExponential, error: float, upper: bool
    ) -> float | None:
        if upper:
            return unbounded.cvar_upper(evidence, tail, self.worst_share, error)
        if evidence.n >= binomial.episodes_to_see(self.level, error):
            return None  # the usual lower bound is finite with no range
        return unbounded.mean(evidence, tail, error, upper)  # CVaR is at least the mean

    def _gaffke(self, evidence: Evidence, error: float, upper: bool) -> float:
        values, end = evidence.side(upper)
        return gaffke.cvar(values, end, self.worst_share, error, upper)

    def _truncation(self, evidence: Evidence, error: float, upper: bool) -> float:
        """The estimate ± the radius of paper A's Theorem 4.4."""
        width = evidence.b - evidence.a
        radius = concentration.cvar_radius(width, evidence.n, self.worst_share, error)
        return outward(self._of_side(evidence, upper), radius, upper)

    def _reduction(self, evidence: Evidence, error: float, upper: bool) -> float:
        """Paper B's Theorem 11, for the cost scaled to [0, 1]."""
        width = evidence.b - evidence.a
        if not 0 < width < math.inf:
            return evidence.b if upper else evidence.a
        estimate = (self._of_side(evidence, upper) - evidence.a) / width
        scaled = concentration.reduction(estimate, evidence.n, self.worst_share, error, upper)
        if scaled >= 1:  # a + width may round to less than b
            return evidence.b
        return evidence.a + width * scaled


class Chance(MonotoneMeasure, ABC):
    """The probability that the cost is strictly above some `cut`."""

    in_cost_units = False

    @property
    @abstractmethod
    def cut(self) -> float:
        """The threshold, as a cost."""

    def of(self, law: Law) -> float:
        count = int(np.count_nonzero(law.values > self.cut))
        if law.episodes:
            return count / law.episodes
        return min(float(law.weights[:count].sum()), 1.0)

    def edge(self, law: Law, upper: bool) -> float:
        return self.of(law)

    def limit(self, a: float, b: float, upper: bool) -> float:
        end = b if upper else a
        return 1.0 if end > self.cut else 0.0

    def methods(self) -> dict[str, Method]:
        return {
            "martingale": Method(self._martingale, anytime=True, when=_has_anytime_error),
            "clopper-pearson": Method(self._clopper_pearson),
            **super().methods(),
        }

    def counted(self, evidence: Evidence, upper: bool) -> Bools:
        """The episodes that may be above the cut, or if not ``upper`` those that surely are."""
        if upper:
            return evidence.high + rounding_of(evidence.high, evidence.rounding) > self.cut
        return evidence.low - rounding_of(evidence.low, evidence.rounding) > self.cut

    def count(self, evidence: Evidence, upper: bool) -> int:
        """The number of those episodes."""
        return int(np.count_nonzero(self.counted(evidence, upper)))

    def _clopper_pearson(self, evidence: Evidence, error: float, upper: bool) -> float:
        return binomial.probability(self.count(evidence, upper), evidence.n, error, upper)

    def _martingale(self, evidence: Evidence, error: float, upper: bool) -> float:
        return martingale.probability(self.count(evidence, upper), evidence.n, error, upper)


def _has_anytime_error(evidence: Evidence) -> bool:
    return evidence.anytime > 0


@dataclass(frozen=True)
class Exceedance(Chance, spelled=True):
    """The probability that the cost is strictly above ``threshold``.

    Examples
    --------
    >>> Exceedance(2)([1, 2, 3, 4])
    0.5
    """

    threshold: float

    def __post_init__(self) -> None:
        self._check_number("threshold")

    @property
    def cut(self) -> float:
        return self.threshold


@dataclass(frozen=True)
class Below(Chance, spelled=True):
    """The probability that the return is strictly below ``threshold``."""

    threshold: float

    def __post_init__(self) -> None:
        self._check_number("threshold")

    @property
    def cut(self) -> float:
        return 0.0 - self.threshold  # a cost is a negated return, and this is never −0.0


class Probability(Chance, spelled=True):
    """The probability of an `Event`."""

    @property
    def cut(self) -> float:
        return 0.0
