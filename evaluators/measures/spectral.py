"""Spectral risk: a weighted mean of quantiles that weights worse ones more.

Let g(s) be the spectrum's weight on the worst share s of episodes. It is concave, and is called the
*distortion*. The risk of a cost D ≥ 0 is ∫ g(P(D > x)) dx.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import ndtri

from evaluators.bounds.pilot import Dual, Pilot
from evaluators.measures.base import SPELLINGS, LeastMean, spell
from evaluators.measures.custom import NumberFunction, elementwise
from evaluators.measures.law import Law
from mcp_gym import checks as check
from mcp_gym.aliases import Floats

__all__ = ["Spectral"]

#: The last float before 1, where a spectrum may be infinite.
_ALMOST_ONE = 1 - 2.0**-53
# A cell of the table is halved until the spectrum's integral over it is known this closely.
_CELL_ERROR = 2e-10
_FIRST_CELLS = 4096
_MOST_CELLS = 2**21
_NARROWEST_CELL = 2e-16


class _Distortion(NamedTuple):
    """The distortion g, tabulated.

    Attributes
    ----------
    shares
        Points from 0 to 1.
    estimate, least
        g at each, by the midpoint rule and by Riemann sums that fall short of it.
    slopes
        The slope of ``least`` from each share to the next.
    peak
        The spectrum's largest value, which may be infinite.
    """

    shares: Floats
    estimate: Floats
    least: Floats
    slopes: Floats
    peak: float


@dataclass(frozen=True)
class _NamedSpectrum:
    """A spectrum that, unlike a closure, can be compared, pickled and spelled."""

    kind: Literal["exponential", "power", "wang"]
    parameter: float

    def __call__(self, u: Floats) -> Floats:
        k = self.parameter
        if self.kind == "exponential":
            return np.asarray(k * np.exp(k * (u - 1)) / -math.expm1(-k))
        if self.kind == "power":
            return np.asarray(k * u ** (k - 1))
        return np.asarray(np.exp(k * ndtri(u) - k * k / 2))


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

    spectrum: NumberFunction
    takes_unbounded_gains = True

    def __post_init__(self) -> None:
        _ = self._distortion  # which checks the spectrum

    def __reduce__(self) -> tuple[type["Spectral"], tuple[NumberFunction]]:
        return type(self), (self.spectrum,)  # without the table, which is large

    @classmethod
    def exponential(cls, aversion: float) -> "Spectral":
        """The spectrum proportional to exp(aversion·u)."""
        return cls(_NamedSpectrum("exponential", check.number("aversion", aversion, "(0, 1e6]")))

    @classmethod
    def power(cls, k: float) -> "Spectral":
        """The spectrum k·u^(k − 1); for whole k, the mean of the worst of k episodes."""
        return cls(_NamedSpectrum("power", check.number("k", k, "[1, 1e6]")))

    @classmethod
    def wang(cls, shift: float) -> "Spectral":
        """Wang's transform, which adds ``shift`` standard deviations to a normal law's mean."""
        return cls(_NamedSpectrum("wang", check.number("shift", shift, "(0, 3]")))

    @property
    def key(self) -> str:
        if isinstance(self.spectrum, _NamedSpectrum):
            return f"{self.name}-{self.spectrum.kind}:{spell(self.spectrum.parameter)}"
        return super().key

    @cached_property
    def share(self) -> float:
        g = self._distortion
        first_full = np.searchsorted(g.estimate, g.estimate[-1])
        return float(g.shares[first_full])

    def of(self, law: Law) -> float:
        return self._risk(law, self._distortion.estimate)

    def edge(self, law: Law, upper: bool) -> float:
        return self._risk(law, self._above_g if upper else self._below_g)

    def lipschitz(self, width: float) -> float | None:
        peak = self._distortion.peak
        return peak if math.isfinite(peak) else None

    def dual(self, seen: Pilot) -> Dual:
        """The mean that comes of replacing g, at each cost x, by a tangent Tₓ.

        The risk is b − ∫ (1 − g(P(D > x))) dx over x < b, and g lies under each of its tangents. A
        tangent is linear, so Tₓ(P(D > x)) is the mean of Tₓ(1) if D > x, and of Tₓ(0) if not. So
        the risk is at most the mean of

            D + ∫ (Tₓ(1) − 1) dx over x < D + ∫ Tₓ(0) dx over D < x < b.

        Tₓ touches g at the pilot's share above x. Tₓ(1) falls with that share and Tₓ(0) rises, so
        the first integral reads the bottoms of the pilot's intervals, and the second their tops.
        """
        # Tangent k serves each x between the pilot's values k and k + 1. The last serves each x
        # below them all, where the share is 1, and so Tₓ(1) − 1 is 0.
        at_zero, at_one = self._tangents(shares=np.cumsum(seen.weights))
        first_pieces = -np.diff(seen.lows) * (at_one[:-1] - 1)
        second_pieces = -np.diff(seen.highs) * at_zero[:-1]

        # Each integral is linear between the pilot's values. np.interp needs those to rise.
        rising_lows = seen.lows[::-1]
        first_at_lows = np.append(0.0, np.cumsum(first_pieces[::-1]))
        negated_highs = -seen.highs
        second_at_highs = np.append(0.0, np.cumsum(second_pieces))

        def transform(costs: Floats) -> Floats:
            first = np.interp(costs, rising_lows, first_at_lows)
            second = np.interp(-costs, negated_highs, second_at_highs)
            second_below_the_pilot = at_zero[-1] * np.maximum(seen.highs[-1] - costs, 0)
            return np.asarray(costs + (first + second) + second_below_the_pilot)

        return Dual(transform)

    def _tangents(self, shares: Floats) -> tuple[Floats, Floats]:
        """The values at 0 and at 1 of lines that lie above g, and nearly touch it at ``shares``."""
        g = self._distortion
        cells = np.searchsorted(g.shares[:-1], shares) - 1
        cells[-1] = len(g.slopes) - 1  # the last share is 1, but for rounding
        # These are the pieces of `_above_g`, which is concave.
        total = max(float(g.least[-1]), 1.0)
        heights = (g.least[cells] + total - g.least[-1]) / total
        slopes = g.slopes[cells] / total
        at_zero = heights - slopes * g.shares[cells]
        return at_zero, at_zero + slopes

    def _risk(self, law: Law, heights: Floats) -> float:
        """The risk under a distortion that has these heights at the table's shares."""
        last = law.quantile_index(self.share)
        values = law.values[: last + 1]
        if values[0] == math.inf:
            return math.inf
        if values[-1] == -math.inf:
            return -math.inf
        weights_above = np.interp(law.survival[:last], self._distortion.shares, heights)
        return float(values[-1] - np.diff(values) @ weights_above)

    def _arguments(self) -> list[str]:
        if isinstance(self.spectrum, _NamedSpectrum):
            return [self.spectrum.kind, spell(self.spectrum.parameter)]
        return super()._arguments()

    @cached_property
    def _above_g(self) -> Floats:
        """The Riemann sums, with all the weight that they miss on the worst episode."""
        return self._completed(from_share=0.0)

    @cached_property
    def _below_g(self) -> Floats:
        """The same, with that weight on the best episode that the measure reads."""
        return self._completed(from_share=self.share)

    def _completed(self, from_share: float) -> Floats:
        g = self._distortion
        missing = max(1 - float(g.least[-1]), 0.0)
        heights = g.least + np.where(g.shares >= from_share, missing, 0.0)
        return np.asarray(heights / heights[-1])

    @cached_property
    def _distortion(self) -> _Distortion:
        spectrum = elementwise("spectrum", self.spectrum)
        grid, heights = _fine_grid(spectrum)
        widths = np.diff(grid)

        def sums_from_the_worst(densities: Floats) -> Floats:
            return np.append(0.0, np.cumsum((densities * widths)[::-1]))

        estimate = sums_from_the_worst(spectrum((grid[:-1] + grid[1:]) / 2))
        if not abs(estimate[-1] - 1) <= 1e-5:
            raise ValueError(f"spectrum must integrate to 1; divide it by {estimate[-1]:.8g}")
        # The spectrum rises, so it is least at the left end of each cell.
        left_ends = grid[:-1]
        left_heights = heights[:-1]
        return _Distortion(
            shares=np.append(0.0, 1 - left_ends[::-1]),
            estimate=estimate / estimate[-1],
            least=sums_from_the_worst(left_heights),
            slopes=left_heights[::-1],
            peak=float(np.maximum(heights[-1], _value_at_one(spectrum))),
        )


def _fine_grid(spectrum: Callable[[Floats], Floats]) -> tuple[Floats, Floats]:
    """Points of [0, 1) that are closest where the spectrum rises most, and its value at each."""
    grid = np.linspace(0, _ALMOST_ONE, _FIRST_CELLS + 1)
    while True:
        heights = spectrum(grid)
        rises = np.diff(heights)
        if not (heights[0] >= 0 and (rises >= -1e-12 * heights[1:]).all()):
            raise ValueError(
                "spectrum must be non-negative and non-decreasing on [0, 1], where 1 is the "
                "worst episode"
            )
        widths = np.diff(grid)
        is_coarse = (rises * widths > _CELL_ERROR) & (widths > _NARROWEST_CELL)
        if not is_coarse.any() or len(grid) > _MOST_CELLS:
            return grid, heights
        middles = (grid[:-1] + grid[1:]) / 2
        grid = np.sort(np.concatenate([grid, middles[is_coarse]]))


def _value_at_one(spectrum: Callable[[Floats], Floats]) -> float:
    try:
        return float(spectrum(np.ones(1))[0])
    except (ArithmeticError, ValueError):
        return math.inf


SPELLINGS["spectral-exponential"] = Spectral.exponential
SPELLINGS["spectral-power"] = Spectral.power
SPELLINGS["spectral-wang"] = Spectral.wang
