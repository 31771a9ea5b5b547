"""Spectral risk: a weighted mean of quantiles that weights worse ones more."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from evaluators.bounds.pilot import Dual, Pilot
from evaluators.measures.base import SPELLINGS, LeastMean, elementwise
from evaluators.measures.law import Law
from mcp_gym import checks as check
from mcp_gym.aliases import Floats

__all__ = ["Spectral"]

_LAST = 1 - 2.0**-53  # a spectrum may be infinite at 1
_CELL_ERROR = 2e-10
_MOST_CELLS = 2**21


class _Table(NamedTuple):
    """The weight on the worst ``shares`` of episodes: its estimate, and a bound from below.

    ``slopes`` are those of that bound, from each share to the next.
    """

    shares: Floats
    estimate: Floats
    least: Floats
    slopes: Floats
    peak: float


@dataclass(frozen=True)
class _Family:
    kind: str
    parameter: float

    def __call__(self, u: Floats) -> Any:
        k = self.parameter
        if self.kind == "exponential":
            return k * np.exp(k * (u - 1)) / -math.expm1(-k)
        return k * u ** (k - 1) if self.kind == "power" else np.exp(k * ndtri(u) - k * k / 2)


@dataclass(frozen=True)
class Spectral(LeastMean):
    """∫ spectrum(u)·VaR(u) du over [0, 1].

    Parameters
    ----------
    spectrum
        A non-decreasing density on [0, 1].

    Examples
    --------
    The spectrum 2u gives the mean of the worse of two episodes.

    >>> round(Spectral(lambda u: 2 * u)([0, 1]), 6), round(Spectral.power(2)([0, 1]), 6)
    (0.75, 0.75)
    """

    spectrum: Callable[[Any], Any]
    takes_unbounded_gains = True

    def __post_init__(self) -> None:
        _ = self._table

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.spectrum,)

    @classmethod
    def exponential(cls, aversion: float) -> "Spectral":
        """The spectrum proportional to exp(aversion·u)."""
        return cls(_Family("exponential", check.number("aversion", aversion, "(0, 1e6]")))

    @classmethod
    def power(cls, k: float) -> "Spectral":
        """The spectrum k·u^(k − 1); for whole k, the mean of the worst of k episodes."""
        return cls(_Family("power", check.number("k", k, "[1, 1e6]")))

    @classmethod
    def wang(cls, shift: float) -> "Spectral":
        """Wang's transform, which adds ``shift`` standard deviations to a normal law's mean."""
        return cls(_Family("wang", check.number("shift", shift, "(0, 3]")))

    @cached_property
    def share(self) -> float:
        table = self._table
        return float(table.shares[np.searchsorted(table.estimate, table.estimate[-1])])

    def of(self, law: Law) -> float:
        return self._integral(law, self._table.estimate)

    def edge(self, law: Law, upper: bool) -> float:
        table = self._table
        # Left Riemann sums fall short of an increasing density. The upper edge puts all the
        # shortfall on the worst value, and the lower edge on the best that the measure reads.
        missing = max(1 - float(table.least[-1]), 0.0)
        weights = table.least + missing * (upper | (table.shares >= self.share))
        return self._integral(law, weights / weights[-1])

    def dual(self, seen: Pilot) -> Dual:
        """The measure integrates a concave function of the share above each cost.

        Replace that function by its tangent at the pilot's share. An episode then counts as the
        tangent's value at 1 up to its cost, and as its value at 0 from there on.
        """
        at_zero, at_one = self._tangents(np.cumsum(seen.weights))
        lows, highs = seen.lows, seen.highs
        before = np.append(0.0, np.cumsum((-np.diff(lows) * (at_one[:-1] - 1))[::-1]))
        beyond = np.append(0.0, np.cumsum(-np.diff(highs) * at_zero[:-1]))

        def transform(costs: Floats) -> Floats:
            under_the_pilot = at_zero[-1] * np.maximum(highs[-1] - costs, 0)
            added = np.interp(costs, lows[::-1], before) + np.interp(-costs, -highs, beyond)
            return np.asarray(costs + added + under_the_pilot)

        return Dual(transform)

    def _tangents(self, shares: Floats) -> tuple[Floats, Floats]:
        """The values at 0 and 1 of lines that lie above the weight on the worst share."""
        table = self._table
        cells = np.searchsorted(table.shares[:-1], shares) - 1
        cells[-1] = len(table.slopes) - 1  # the last share is 1, but for rounding
        total = max(float(table.least[-1]), 1.0)
        heights = (table.least[cells] + total - table.least[-1]) / total  # as on the upper edge
        slopes = table.slopes[cells] / total
        at_zero = heights - slopes * table.shares[cells]
        return at_zero, at_zero + slopes

    def lipschitz(self, width: float) -> float | None:
        return self._table.peak if math.isfinite(self._table.peak) else None

    def _arguments(self) -> list[str]:
        if isinstance(self.spectrum, _Family):
            return [self.spectrum.kind, repr(self.spectrum.parameter).removesuffix(".0")]
        return super()._arguments()

    @property
    def key(self) -> str:
        return super().key.replace(":", "-", isinstance(self.spectrum, _Family))

    def _integral(self, law: Law, cumulative: Floats) -> float:
        last = law.rank(self.share)
        values = law.values[: last + 1]
        if not np.isfinite(values[[0, -1]]).all():
            return float(values[0] if values[0] == math.inf else values[-1])
        above = np.interp(law.survival[:last], self._table.shares, cumulative)
        return float(values[-1] - np.diff(values) @ above)

    @cached_property
    def _table(self) -> _Table:
        density = elementwise("spectrum", self.spectrum)
        grid = np.linspace(0, _LAST, 4097)
        while True:  # split the cells over which the density rises most
            heights = density(grid)
            if not (heights[0] >= 0 and (np.diff(heights) >= -1e-12 * heights[1:]).all()):
                raise ValueError(
                    "spectrum must be non-negative and non-decreasing on [0, 1], where 1 is the "
                    "worst episode"
                )
            middles = (grid[:-1] + grid[1:]) / 2
            rough = (np.diff(heights) * np.diff(grid) > _CELL_ERROR) & (np.diff(grid) > 2e-16)
            if not rough.any() or len(grid) > _MOST_CELLS:
                break
            grid = np.sort(np.concatenate([grid, middles[rough]]))
        estimate, least = (
            np.append(0.0, np.cumsum((column * np.diff(grid))[::-1]))
            for column in (density(middles), heights[:-1])
        )
        if not abs(estimate[-1] - 1) <= 1e-5:
            raise ValueError(f"spectrum must integrate to 1; divide it by {estimate[-1]:.8g}")
        shares = np.append(0.0, 1 - grid[-2::-1])
        peak = float(np.maximum(heights[-1], _at_one(density)))
        return _Table(shares, estimate / estimate[-1], least, heights[-2::-1], peak)


def _at_one(density: Callable[[Floats], Floats]) -> float:
    try:
        return float(density(np.ones(1))[0])
    except (ArithmeticError, ValueError):
        return math.inf


SPELLINGS.update(
    {f"spectral-{kind}": getattr(Spectral, kind) for kind in ("exponential", "power", "wang")}
)
