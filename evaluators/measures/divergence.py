"""φ-entropic risk, solved through its dual on a fine piecewise-linear copy of φ.

With φ* the convex conjugate of φ, the risk is the least μ + ν·radius + ν·E φ*((cost − μ)/ν) over
ν > 0 and μ. The conjugate of a piecewise-linear function is attained at one of its knots.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from evaluators.bounds import bins
from evaluators.bounds.search import last_safe, minimum
from evaluators.measures.base import MonotoneMeasure, outward
from evaluators.measures.custom import NumberFunction, elementwise
from evaluators.measures.law import Law
from mcp_gym.aliases import Floats

__all__ = ["PhiEntropic"]

# The density ratios between which φ is tabulated.
_SMALLEST_RATIO = 1e-14
_LARGEST_RATIO = 1e18
#: The range of ln ν that is searched, for costs that span 1.
_LOG_NUS = (-25.0, 16.0)
#: More than the search for μ and ν can be off by, relative to the spread of the costs.
_SEARCH_ERROR = 1e-8


class _Polyline(NamedTuple):
    """A convex function that is linear between its knots, and stands for φ.

    Attributes
    ----------
    knots, heights
        Density ratios, and its value at each.
    slopes, middles
        For each piece, its slope and the ratio at its middle. The outermost are at the two ends.
    slope_beyond
        If φ goes on beyond the last knot and that must be allowed for, its least slope there.
    """

    knots: Floats
    heights: Floats
    slopes: Floats
    middles: Floats
    slope_beyond: float | None = None


@dataclass(frozen=True)
class PhiEntropic(MonotoneMeasure):
    """φ-entropic risk: the worst mean over laws within a φ-divergence of the true one.

    Parameters
    ----------
    phi
        A convex function of a density ratio in [0, ∞), with phi(1) = 0. It may be infinite
        outside an interval around 1.
    radius
        The largest divergence allowed.

    Examples
    --------
    With the χ² divergence it is the mean plus √radius standard deviations, while that is feasible.

    >>> round(PhiEntropic(lambda q: (q - 1) ** 2, 0.25)([0, 1]), 6)
    0.75
    """

    phi: NumberFunction
    radius: float

    def __post_init__(self) -> None:
        self._check_number("radius", "[0, inf)")
        _ = self._above_phi  # which checks it

    def of(self, law: Law) -> float:
        if law.episodes and law.episodes >= bins.FEWEST:
            return self._solve(law, self._above_phi, guide=Law(*bins.means(law.values)))
        return self._solve(law, self._above_phi)

    def edge(self, law: Law, upper: bool) -> float:
        if not np.isfinite(law.values).all():
            return math.inf if upper else -math.inf
        # A smaller φ allows more laws, and so gives a larger risk.
        value = self._solve(law, self._below_phi if upper else self._above_phi)
        return outward(value, _SEARCH_ERROR * law.spread, upper)

    def _solve(self, law: Law, phi: _Polyline, guide: Law | None = None) -> float:
        """The least value of the dual. A ``guide`` is a smaller law on which to search for ν."""
        worst = float(law.values[0])
        if law.spread == 0:
            return worst

        def scaled(other: Law) -> Law:
            return replace(other, values=(other.values - worst) / law.spread)

        searched = scaled(guide or law)
        best = minimum(lambda log_nu: self._at_nu(searched, phi, log_nu), *_LOG_NUS, steps=56)
        value = best.value if guide is None else self._at_nu(scaled(law), phi, best.at)
        return worst + law.spread * min(value, 0.0)

    def _at_nu(self, law: Law, phi: _Polyline, log_nu: float) -> float:
        """The dual's least value over μ alone, for costs in [−1, 0]."""
        costs = law.values
        nu = math.exp(log_nu)

        def surplus(mu: float) -> float:
            """The mean of the worst law's density ratio, less 1. It is 0 at the best μ."""
            # The ratios are interpolated, since a smooth root is found sooner.
            return law.mean(np.interp((costs - mu) / nu, phi.slopes, phi.middles)) - 1

        # At one of these μ every ratio is under 1, and at the other every ratio is over 1.
        at_one = int(np.searchsorted(phi.knots, 1.0))
        slope_before = phi.slopes[max(at_one - 1, 0)]
        slope_after = phi.slopes[min(at_one, len(phi.slopes) - 1)]
        highest = 1e-9 - nu * slope_before
        lowest = -1 - 1e-9 - nu * slope_after
        mu = last_safe(surplus, safe=highest, unsafe=lowest, precision=1e-11)
        if phi.slope_beyond is not None:  # keep the worst cost's ratio within the knots
            mu = max(mu, -nu * phi.slope_beyond)

        best_knots = np.searchsorted(phi.slopes, (costs - mu) / nu)
        conjugates = phi.knots[best_knots] * (costs - mu) - nu * phi.heights[best_knots]
        return mu + nu * self.radius + law.mean(conjugates)

    @cached_property
    def _above_phi(self) -> _Polyline:
        """φ's chords."""
        phi = elementwise("phi", self.phi)
        at_one = phi(np.ones(1))[0]
        if not abs(at_one) < 1e-12:
            raise ValueError(f"phi(1) must be 0, got {at_one}")
        knots = _knots(phi)
        heights = phi(knots)
        if len(knots) < 3 or not _is_convex(knots, heights):
            raise ValueError("phi must be convex on [0, inf), and finite on an interval around 1")
        slopes = np.maximum.accumulate(np.diff(heights) / np.diff(knots))
        middles = (knots[:-1] + knots[1:]) / 2
        middles[0] = knots[0]
        middles[-1] = knots[-1]
        return _Polyline(knots, heights, slopes, middles)

    @cached_property
    def _below_phi(self) -> _Polyline:
        """The chords, with each knot lowered by the most that φ can sag on either side of it."""
        chords = self._above_phi
        # Within a piece, φ's slope lies between those of the two neighbouring chords.
        slopes = np.pad(chords.slopes, 1, "edge")
        sags = np.pad((slopes[2:] - slopes[:-2]) * np.diff(chords.knots) / 2, 1)
        goes_on = chords.knots[-1] == _LARGEST_RATIO
        return chords._replace(
            heights=chords.heights - np.maximum(sags[:-1], sags[1:]),
            slope_beyond=chords.slopes[-1] if goes_on else None,
        )


def _knots(phi: Callable[[Floats], Floats]) -> Floats:
    """Ratios that span the interval on which φ is finite, and are closest together around 1."""

    def is_infinite(ratio: float) -> float:
        return -1.0 if math.isfinite(phi(np.array([ratio]))[0]) else 1.0

    least = last_safe(is_infinite, safe=1.0, unsafe=_SMALLEST_RATIO, precision=0.0)
    most = last_safe(is_infinite, safe=1.0, unsafe=_LARGEST_RATIO, precision=0.0)
    logs = 1e-3 * np.sinh(np.linspace(0, 11.4, 2**16))  # from 0 to just past ln(10¹⁸)
    grid = np.exp(np.concatenate([-logs[:0:-1], logs]))
    # Knots that were closer to each other, or to an end, would give noisy slopes.
    grid = np.rint(grid * 2.0**30) / 2.0**30
    inner = grid[(grid > least * (1 + 1e-7)) & (grid < most * (1 - 1e-7))]
    return np.unique(np.concatenate([[least, 1.0, most], inner]))


def _is_convex(knots: Floats, heights: Floats) -> bool:
    """Whether the slopes rise, but for rounding. It reads every 64th knot, where that is small."""
    widths = np.diff(knots[::64])
    slopes = np.diff(heights[::64]) / widths
    rounding = 1e-6 * (1 + np.abs(slopes[1:])) + 1e-13 / widths[1:]
    return bool((np.diff(slopes) >= -rounding).all())
