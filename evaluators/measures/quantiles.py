"""Measures of the worst episodes: VaR, CVaR and the chance of exceeding a threshold."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from evaluators.bounds import binomial, concentration, gaffke, martingale, unbounded
from evaluators.bounds.evidence import Evidence, slack_of
from evaluators.data.tails import SubExponential
from evaluators.measures.base import Levelled, Method, MonotoneMeasure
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
        return self.tail

    def of(self, law: Law) -> float:
        return float(law.values[law.rank(self.tail)])

    def edge(self, law: Law, upper: bool) -> float:
        return self.of(law)

    def methods(self) -> dict[str, Method]:
        # Theorem 4.8 needs a bound on the density. Exact ranks need none, and are tighter.
        ranks = Method(self._ranks)
        return {"order-statistics": ranks, **super().methods(), "truncation": ranks}

    def under_tail(
        self, evidence: Evidence, tail: SubExponential, error: float, upper: bool
    ) -> float | None:
        if binomial.quantile_rank(evidence.n, self.tail, error, upper) is not None:
            return None
        return unbounded.envelope(evidence, tail, self.tail if upper else self.level, error, upper)

    def _ranks(self, evidence: Evidence, error: float, upper: bool) -> float:
        return binomial.quantile(*evidence.side(upper), self.tail, error, upper)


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
        return self.tail

    def of(self, law: Law) -> float:
        rank = law.rank(self.tail)
        var = float(law.values[rank])
        if var == -math.inf:
            return var
        return min(var + law.mean(law.values[:rank] - var) / self.tail, float(law.values[0]))

    def methods(self) -> dict[str, Method]:
        return {
            "gaffke": Method(self._gaffke),
            **super().methods(),
            "truncation": Method(self._truncation, joint=True),
            "reduction": Method(self._reduction),
        }

    def under_tail(
        self, evidence: Evidence, tail: SubExponential, error: float, upper: bool
    ) -> float | None:
        if upper:
            return unbounded.cvar_upper(evidence, tail, self.tail, error)
        enough = evidence.n >= binomial.episodes_to_see(self.level, error)
        return None if enough else unbounded.mean(evidence, tail, error, upper)

    def _gaffke(self, evidence: Evidence, error: float, upper: bool) -> float:
        return gaffke.cvar(*evidence.side(upper), self.tail, error, upper)

    def _truncation(self, evidence: Evidence, error: float, upper: bool) -> float:
        radius = concentration.cvar_radius(evidence.b - evidence.a, evidence.n, self.tail, error)
        return self._around(evidence, radius, upper)

    def _reduction(self, evidence: Evidence, error: float, upper: bool) -> float:
        width = evidence.b - evidence.a
        if not 0 < width < math.inf:
            return evidence.side(upper)[1]
        estimate = (self._around(evidence, 0.0, upper) - evidence.a) / width
        scaled = concentration.reduction(estimate, evidence.n, self.tail, error, upper)
        return evidence.a + width * scaled


class Chance(MonotoneMeasure, ABC):
    """The probability that the cost is strictly above some `cut`."""

    in_cost_units = False

    @property
    @abstractmethod
    def cut(self) -> float: ...

    def of(self, law: Law) -> float:
        count = int(np.count_nonzero(law.values > self.cut))
        return count / law.episodes if law.episodes else min(float(law.weights[:count].sum()), 1.0)

    def edge(self, law: Law, upper: bool) -> float:
        return self.of(law)

    def limit(self, a: float, b: float, upper: bool) -> float:
        return float((b if upper else a) > self.cut)

    def methods(self) -> dict[str, Method]:
        watched = Method(self._martingale, when=lambda evidence: evidence.anytime > 0, anytime=True)
        return {"martingale": watched, "clopper-pearson": Method(self._count), **super().methods()}

    def counted(self, evidence: Evidence, upper: bool) -> Bools:
        """The episodes that may be above the cut, or if not ``upper`` those that surely are."""
        values = evidence.high if upper else evidence.low
        slack = slack_of(values, evidence.rounding)
        return np.asarray((values + slack if upper else values - slack) > self.cut)

    def _count(self, evidence: Evidence, error: float, upper: bool) -> float:
        count = np.count_nonzero(self.counted(evidence, upper))
        return binomial.probability(int(count), evidence.n, error, upper)

    def _martingale(self, evidence: Evidence, error: float, upper: bool) -> float:
        count = np.count_nonzero(self.counted(evidence, upper))
        return martingale.probability(int(count), evidence.n, error, upper)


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
        self._set("threshold")

    @property
    def cut(self) -> float:
        return self.threshold


@dataclass(frozen=True)
class Below(Chance, spelled=True):
    """The probability that the return is strictly below ``threshold``."""

    threshold: float

    def __post_init__(self) -> None:
        self._set("threshold")

    @property
    def cut(self) -> float:
        return 0.0 - self.threshold


class Probability(Chance, spelled=True):
    """The probability of an `Event`."""

    @property
    def cut(self) -> float:
        return 0.0
