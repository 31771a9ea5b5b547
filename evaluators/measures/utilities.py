"""Measures defined through a loss function: OCE, shortfall risk and the expectile."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from evaluators.bounds import gaffke
from evaluators.bounds.dirichlet import Prefixes
from evaluators.bounds.evidence import Evidence, with_end
from evaluators.bounds.pilot import Dual, Pilot
from evaluators.bounds.search import first_safe, last_safe, minimum
from evaluators.measures.base import LeastMean, Levelled, Method, MonotoneMeasure, elementwise
from evaluators.measures.law import Law
from mcp_gym.aliases import Floats

__all__ = ["OCE", "Expectile", "Shortfall"]

_PROBE = np.concatenate([-np.geomspace(100, 1e-4, 61), [0.0], np.geomspace(1e-4, 100, 61)])
_HUGE = 1e300
_CHORD = 1e-8  # the step over which a slope is taken, as a share of the way to the range's top


def _losses(loss: Any, values: Floats) -> Floats:
    """A loss at values sorted downward, checked wherever it is used."""
    result = elementwise("loss", loss)(values)
    rising = result[1:] - 1e-12 * np.minimum(np.abs(result[1:]), _HUGE) > result[:-1]
    for i in np.flatnonzero(np.isnan(result) | np.append(rising, False))[:1]:
        raise ValueError(
            f"loss must be a non-decreasing number, but it is {result[i]} at {values[i]:.6g}"
            + (f" and {result[i + 1]} at {values[i + 1]:.6g}" if i < len(rising) else "")
        )
    return result


@dataclass(frozen=True)
class OCE(LeastMean):
    """The optimised certainty equivalent: the least ξ + E loss(cost − ξ) over ξ.

    Parameters
    ----------
    loss
        Convex and non-decreasing, with loss(0) = 0 and loss(x) ≥ x.

    Examples
    --------
    >>> round(OCE(lambda x: np.maximum(x, 0) / 0.05)(range(1, 101)), 9)  # CVaR at 0.95
    98.0
    """

    loss: Callable[[Any], Any]

    def __post_init__(self) -> None:
        values = _losses(self.loss, _PROBE[::-1])[::-1]
        points, values = _PROBE[np.isfinite(values)], values[np.isfinite(values)]
        slopes = np.diff(values) / np.diff(points)
        convex = (np.diff(slopes) >= -1e-6 * (1 + slopes[1:])).all()
        if not (convex and (values >= points - 1e-9).all() and abs(values[points == 0]) < 1e-12):
            raise ValueError("loss must be convex, with loss(0) = 0 and loss(x) >= x for every x")

    def of(self, law: Law) -> float:
        # With 1 a slope of the loss at 0, a best ξ lies between the extreme costs.
        loss, below = elementwise("loss", self.loss), law.values - law.values[0]
        with np.errstate(over="ignore"):
            value = minimum(lambda x: x + law.mean(loss(below - x)), -law.spread, 0.0)[0]
        return float(law.values[0]) + min(value, 0.0)

    def dual(self, seen: Pilot) -> Dual:
        """The best ξ rises with each cost, and ξ + loss(cost − ξ) is convex in ξ."""
        loss = elementwise("loss", self.loss)
        shifts = {self._best_shift(seen, costs) for costs in (seen.lows, seen.highs)}
        return Dual(lambda costs: np.max([shift + loss(costs - shift) for shift in shifts], axis=0))

    def _best_shift(self, seen: Pilot, costs: Floats) -> float:
        """The least ξ among the costs at which the mean slope of loss(cost − ξ) is down to 1."""
        loss, below = elementwise("loss", self.loss), costs - costs[0]

        def excess(shift: float) -> float:
            step = -_CHORD * shift
            if step == 0:
                return -1.0
            with np.errstate(over="ignore", invalid="ignore"):
                slope = seen.mean(loss(below - shift) - loss(below - shift - step)) / step
            # The logarithm keeps the search quick when the loss is exponential.
            return math.log(max(slope, _CHORD)) if slope < _HUGE else _HUGE

        return float(costs[0]) + last_safe(excess, 0.0, float(below[-1]), 1e-12)

    def lipschitz(self, width: float) -> float:
        # By convexity, a chord beyond the largest argument is steeper than any slope before it.
        far, near = _losses(self.loss, np.array([1.001, 1.0]) * width).tolist()
        return (far - near) / (0.001 * width) if math.isfinite(far) else math.inf


class _Root(MonotoneMeasure, ABC):
    """The least ξ with E residual(cost − ξ) ≤ 0, for a non-decreasing residual."""

    @abstractmethod
    def _residual(self, excess: Floats) -> Floats: ...

    @property
    def _offset(self) -> float:
        """The largest argument at which the residual is at most 0."""
        return 0.0

    def of(self, law: Law) -> float:
        with np.errstate(over="ignore"):
            return last_safe(
                lambda x: law.mean(self._residual(law.values - x)),
                float(law.values[0]) - self._offset,
                float(law.values[-1]) - self._offset,
            )

    def methods(self) -> dict[str, Method]:
        return {"gaffke": Method(self._gaffke), **super().methods()}

    def _gaffke(self, evidence: Evidence, error: float, upper: bool) -> float:
        """The last ξ at which Gaffke's bound on the mean residual is clear of 0."""
        values, end = evidence.side(upper)
        joined = with_end(values, end, upper)
        finite = joined[np.isfinite(joined)]
        if not finite.size or (math.isinf(end) and not self._bounded_towards(end)):
            return end

        def excess(x: float) -> float:
            residuals = self._residual(joined - x)
            if not abs(residuals[0 if upper else -1]) < _HUGE:
                return _HUGE
            ordered = np.minimum.accumulate(np.clip(residuals, -_HUGE, _HUGE))
            return gaffke.excess(Prefixes(ordered, len(ordered)).beyond(0.0, upper), error)

        safe, unsafe = (float(finite[i]) - self._offset for i in ((0, -1) if upper else (-1, 0)))
        if math.isinf(end):
            safe = first_safe(excess, safe, math.copysign(abs(safe - unsafe) or 1.0, end))
        return safe if math.isinf(safe) else last_safe(excess, safe, unsafe)

    def _bounded_towards(self, end: float) -> bool:
        try:
            return math.isfinite(self._residual(np.array([end]))[0])
        except (ValueError, ArithmeticError):
            return False


@dataclass(frozen=True)
class Shortfall(_Root):
    """Utility-based shortfall risk: the least ξ with E loss(cost − ξ) ≤ threshold.

    Parameters
    ----------
    loss
        A non-decreasing function that takes values on both sides of ``threshold``.
    threshold
        The expected loss that is acceptable.
    """

    loss: Callable[[Any], Any]
    threshold: float

    def __post_init__(self) -> None:
        self._set("threshold")
        self._residual(_PROBE[::-1])
        _ = self._offset

    def _residual(self, excess: Floats) -> Floats:
        return _losses(self.loss, excess) - self.threshold

    @cached_property
    def _offset(self) -> float:
        def residual(x: float) -> float:
            return float(self._residual(np.array([x]))[0])

        below = first_safe(residual, 0.0, -1.0)
        above = first_safe(lambda x: float(residual(x) <= 0), 0.0, 1.0)
        if math.isinf(above - below):
            raise ValueError(
                f"threshold must lie inside the range of loss, got {self.threshold}; otherwise "
                "the risk is infinite"
            )
        return last_safe(residual, below, above)


class Expectile(Levelled, _Root, spelled=True):
    """The ξ with level·E(cost − ξ)₊ = (1 − level)·E(ξ − cost)₊. At level 0.5 it is the mean.

    Examples
    --------
    >>> round(Expectile(0.9)([0, 1]), 9)
    0.9
    """

    def _residual(self, excess: Floats) -> Floats:
        return excess * np.where(excess > 0, self.level, self.tail)

    def lipschitz(self, width: float) -> float:
        return max(self.level / self.tail, self.tail / self.level)
