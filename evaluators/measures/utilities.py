"""Measures defined through a loss function: OCE, shortfall risk and the expectile."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evaluators.bounds import gaffke
from evaluators.bounds.dirichlet import PrefixMeans
from evaluators.bounds.evidence import Evidence, with_end
from evaluators.bounds.pilot import Dual, Pilot
from evaluators.bounds.search import first_safe, last_safe, minimum
from evaluators.measures.base import LeastMean, Levelled, Method, MonotoneMeasure
from evaluators.measures.custom import NumberFunction, elementwise
from evaluators.measures.law import Law
from mcp_gym.aliases import Floats

__all__ = ["OCE", "Expectile", "Shortfall"]

#: The points at which the shape of a loss is checked, sorted downward.
_PROBES = np.concatenate([np.geomspace(100, 1e-4, 61), [0.0], -np.geomspace(1e-4, 100, 61)])
#: Stands for infinity where a search needs a number.
_HUGE = 1e300
#: The step over which a slope is taken, as a share of the way to the range's top.
_SLOPE_STEP = 1e-8


def _checked_losses(loss: NumberFunction, points: Floats) -> Floats:
    """The loss at points that are sorted downward. It is refused if it does not fall with them."""
    losses = elementwise("loss", loss)(points)
    rounding = 1e-12 * np.minimum(np.abs(losses[1:]), _HUGE)
    is_below_the_next = np.append(losses[:-1] < losses[1:] - rounding, False)
    is_wrong = np.isnan(losses) | is_below_the_next
    if is_wrong.any():
        first = int(is_wrong.argmax())
        shown = range(first, min(first + 2, len(points)))
        found = " and ".join(f"{losses[i]} at {points[i]:.6g}" for i in shown)
        raise ValueError(f"loss must be a non-decreasing number, but it is {found}")
    return losses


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

    loss: NumberFunction

    def __post_init__(self) -> None:
        probed = _checked_losses(self.loss, _PROBES)
        is_finite = np.isfinite(probed)
        points = _PROBES[is_finite]
        losses = probed[is_finite]
        slopes = np.diff(losses) / np.diff(points)  # these must fall, as the points do
        is_convex = (np.diff(slopes) <= 1e-6 * (1 + slopes[:-1])).all()
        is_above_the_diagonal = (losses >= points - 1e-9).all()
        is_zero_at_zero = abs(probed[_PROBES == 0][0]) < 1e-12
        if not (is_convex and is_above_the_diagonal and is_zero_at_zero):
            raise ValueError("loss must be convex, with loss(0) = 0 and loss(x) >= x for every x")

    def of(self, law: Law) -> float:
        loss = elementwise("loss", self.loss)
        worst = float(law.values[0])
        costs = law.values - worst

        def objective(shift: float) -> float:
            return shift + law.mean(loss(costs - shift))

        # With 1 a slope of the loss at 0, a best ξ lies between the extreme costs.
        with np.errstate(over="ignore"):
            best = minimum(objective, -law.spread, 0.0)
        return worst + min(best.value, 0.0)

    def dual(self, seen: Pilot) -> Dual:
        """ξ + loss(D − ξ), at the ξ that is best for the pilot.

        That ξ rises with each total, so it lies between those for the bottoms and for the tops of
        the pilot's intervals. The function is convex in ξ, so it is largest at one of the two.
        """
        loss = elementwise("loss", self.loss)
        shifts = {self._best_shift(seen, seen.lows), self._best_shift(seen, seen.highs)}
        return Dual(lambda costs: np.max([shift + loss(costs - shift) for shift in shifts], axis=0))

    def _best_shift(self, seen: Pilot, values: Floats) -> float:
        """The least ξ among the values at which the mean slope of loss(value − ξ) is down to 1."""
        loss = elementwise("loss", self.loss)
        top = float(values[0])
        costs = values - top

        def log_mean_slope(shift: float) -> float:
            step = -_SLOPE_STEP * shift
            if step == 0:  # at the top, no slope is over 1
                return -1.0
            with np.errstate(over="ignore", invalid="ignore"):
                slope = seen.mean(loss(costs - shift) - loss(costs - shift - step)) / step
            if not slope < _HUGE:  # it overflowed, perhaps to NaN
                return _HUGE
            # The logarithm keeps the search quick when the loss is exponential.
            return math.log(max(slope, _SLOPE_STEP))

        return top + last_safe(log_mean_slope, safe=0.0, unsafe=float(costs[-1]), precision=1e-12)

    def lipschitz(self, width: float) -> float:
        # By convexity, a chord beyond the largest argument is steeper than any slope before it.
        far, near = _checked_losses(self.loss, np.array([1.001, 1.0]) * width).tolist()
        return (far - near) / (0.001 * width) if math.isfinite(far) else math.inf


class _RootOfMean(MonotoneMeasure, ABC):
    """The least ξ with E residual(cost − ξ) ≤ 0, for a non-decreasing residual."""

    @abstractmethod
    def _residual(self, excesses: Floats) -> Floats:
        """The residual of each cost − ξ. They come sorted downward."""

    @property
    def _offset(self) -> float:
        """The largest argument at which the residual is at most 0.

        The measure of a constant is that constant less this.
        """
        return 0.0

    def of(self, law: Law) -> float:
        with np.errstate(over="ignore"):
            return last_safe(
                lambda shift: law.mean(self._residual(law.values - shift)),
                safe=float(law.values[0]) - self._offset,
                unsafe=float(law.values[-1]) - self._offset,
            )

    def methods(self) -> dict[str, Method]:
        return {"gaffke": Method(self._gaffke), **super().methods()}

    def _gaffke(self, evidence: Evidence, error: float, upper: bool) -> float:
        """The least ξ at which Gaffke's upper bound on the mean residual is at most 0.

        The lower bound is the largest ξ at which Gaffke's lower bound is at least 0.
        Proof: docs/methods.md, "Entropic risk, shortfall and expectiles".
        """
        values, end = evidence.side(upper)
        costs = with_end(values, end, upper)
        finite = costs[np.isfinite(costs)]
        if not finite.size or (math.isinf(end) and not self._has_finite_residual(end)):
            return end

        def overspend(shift: float) -> float:
            residuals = self._residual(costs - shift)
            at_the_end = residuals[0] if upper else residuals[-1]
            if not abs(at_the_end) < _HUGE:
                return _HUGE
            # They are sorted already, but for rounding.
            ordered = np.minimum.accumulate(np.clip(residuals, -_HUGE, _HUGE))
            means = PrefixMeans(ordered, shortest=len(ordered))
            return gaffke.overspend(means.beyond(0.0, upper), error)

        highest = float(finite[0]) - self._offset
        lowest = float(finite[-1]) - self._offset
        safe = highest if upper else lowest
        unsafe = lowest if upper else highest
        if math.isinf(end):  # then the bound may lie beyond every finite cost
            step = math.copysign(highest - lowest or 1.0, end)
            safe = first_safe(overspend, start=safe, step=step)
        if math.isinf(safe):
            return safe
        return last_safe(overspend, safe, unsafe)

    def _has_finite_residual(self, cost: float) -> bool:
        try:
            return math.isfinite(self._residual(np.array([cost]))[0])
        except (ValueError, ArithmeticError):
            return False


@dataclass(frozen=True)
class Shortfall(_RootOfMean):
    """Utility-based shortfall risk: the least ξ with E loss(cost − ξ) ≤ threshold.

    Parameters
    ----------
    loss
        A non-decreasing function that takes values on both sides of ``threshold``.
    threshold
        The expected loss that is acceptable.
    """

    loss: NumberFunction
    threshold: float

    def __post_init__(self) -> None:
        self._check_number("threshold")
        _checked_losses(self.loss, _PROBES)
        _ = self._offset  # which checks that the loss crosses the threshold

    def _residual(self, excesses: Floats) -> Floats:
        return _checked_losses(self.loss, excesses) - self.threshold

    @cached_property
    def _offset(self) -> float:
        def residual(x: float) -> float:
            return float(self._residual(np.array([x]))[0])

        below = first_safe(residual, start=0.0, step=-1.0)
        above = first_safe(lambda x: -1.0 if residual(x) > 0 else 1.0, start=0.0, step=1.0)
        if math.isinf(below) or math.isinf(above):
            raise ValueError(
                f"threshold must lie inside the range of loss, got {self.threshold}; otherwise "
                "the risk is infinite"
            )
        return last_safe(residual, safe=below, unsafe=above)


class Expectile(Levelled, _RootOfMean, spelled=True):
    """The ξ with level·E(cost − ξ)₊ = (1 − level)·E(ξ − cost)₊. At level 0.5 it is the mean.

    Examples
    --------
    >>> round(Expectile(0.9)([0, 1]), 9)
    0.9
    """

    def _residual(self, excesses: Floats) -> Floats:
        return excesses * np.where(excesses > 0, self.level, self.worst_share)

    def lipschitz(self, width: float) -> float:
        return max(self.level / self.worst_share, self.worst_share / self.level)
