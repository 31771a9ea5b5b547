"""φ-entropic risk, solved through its dual on a fine piecewise-linear copy of φ."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from evaluators.bounds import bins
from evaluators.bounds.search import last_safe, minimum
from evaluators.measures.base import MonotoneMeasure, elementwise
from evaluators.measures.law import Law
from mcp_gym.aliases import Floats

__all__ = ["PhiEntropic"]

_LARGEST_RATIO = 1e18


class _Curve(NamedTuple):
    """A convex function that is linear between its knots."""

    knots: Floats
    heights: Floats
    slopes: Floats
    middles: Floats

    @classmethod
    def through(cls, knots: Floats, heights: Floats) -> "_Curve":
        slopes = np.maximum.accumulate(np.diff(heights) / np.diff(knots))
        middles = (knots[:-1] + knots[1:]) / 2
        middles[[0, -1]] = knots[[0, -1]]
        return cls(knots, heights, slopes, middles)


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

    phi: Callable[[Any], Any]
    radius: float

    def __post_init__(self) -> None:
        self._set("radius", "[0, inf)")
        _ = self._curve

    def of(self, law: Law) -> float:
        is_large = (law.episodes or 0) >= bins.FEWEST
        guide = Law(*bins.means(law.values)) if is_large else law
        return self._dual(law, guide, self._curve.heights)

    def edge(self, law: Law, upper: bool) -> float:
        if not np.isfinite(law.values).all():
            return math.inf if upper else -math.inf
        # Chords lie above φ, so they allow too few laws; the floor lies below it.
        value = self._dual(law, law, self._floor if upper else self._curve.heights)
        return value + (1e-8 if upper else -1e-8) * law.spread

    def _dual(self, law: Law, guide: Law, heights: Floats) -> float:
        """The least μ + ν·radius + ν·E φ*((cost − μ)/ν) over μ, at the best ν for ``guide``.

        That is the law itself, or bins of it, which are quicker to search and almost as good.
        """
        if law.spread == 0:
            return float(law.values[0])

        def scaled(other: Law) -> Law:
            return replace(other, values=(other.values - law.values[0]) / law.spread)

        at_nu = partial(self._at_nu, scaled(guide), heights)
        value, log_nu = minimum(at_nu, -25.0, 16.0, steps=56)
        if guide is not law:
            value = self._at_nu(scaled(law), heights, log_nu)
        return float(law.values[0]) + law.spread * min(value, 0.0)

    def _at_nu(self, law: Law, heights: Floats, log_nu: float) -> float:
        """The least over μ alone, for costs in [−1, 0]."""
        curve, costs, nu = self._curve, law.values, math.exp(log_nu)
        at_one = int(np.searchsorted(curve.knots, 1.0))
        pivots = curve.slopes[[max(at_one - 1, 0), min(at_one, len(curve.slopes) - 1)]]

        def surplus(mu: float) -> float:  # interpolated, since a smooth root is found sooner
            return law.mean(np.interp((costs - mu) / nu, curve.slopes, curve.middles)) - 1

        mu = last_safe(surplus, 1e-9 - nu * pivots[0], -1 - 1e-9 - nu * pivots[1], 1e-11)
        if heights is not curve.heights and curve.knots[-1] == _LARGEST_RATIO:
            mu = max(mu, -nu * curve.slopes[-1])  # φ goes on, at least this steeply
        knot = np.searchsorted(curve.slopes, (costs - mu) / nu)
        conjugate = curve.knots[knot] * (costs - mu) - nu * heights[knot]
        return mu + nu * self.radius + law.mean(conjugate)

    @cached_property
    def _floor(self) -> Floats:
        """Heights lowered by the most that φ can sag below the chords on either side."""
        knots, heights, slopes, _ = self._curve
        padded = np.pad(slopes, 1, "edge")
        sag = np.pad((padded[2:] - padded[:-2]) * np.diff(knots) / 2, 1)
        return np.asarray(heights - np.maximum(sag[:-1], sag[1:]))

    @cached_property
    def _curve(self) -> _Curve:
        phi = elementwise("phi", self.phi)
        if not abs(phi(np.ones(1))[0]) < 1e-12:
            raise ValueError(f"phi(1) must be 0, got {phi(np.ones(1))[0]}")

        def beyond(q: float) -> float:
            return -1.0 if math.isfinite(phi(np.array([q]))[0]) else 1.0

        least, most = (last_safe(beyond, 1.0, end, 0.0) for end in (1e-14, _LARGEST_RATIO))
        half = 1e-3 * np.sinh(np.linspace(0, 11.4, 2**16))
        grid = np.exp(np.concatenate([-half[:0:-1], half]))
        grid = np.rint(grid * 2.0**30) / 2.0**30  # closer knots would give noisy slopes
        inner = grid[(grid > least * (1 + 1e-7)) & (grid < most * (1 - 1e-7))]
        knots = np.unique(np.concatenate([[least, 1.0, most], inner]))
        heights = phi(knots)
        coarse = np.diff(heights[::64]) / np.diff(knots[::64])
        noise = 1e-6 * (1 + np.abs(coarse[1:])) + 1e-13 / np.diff(knots[::64])[1:]
        if len(knots) < 3 or not (np.diff(coarse) >= -noise).all():
            raise ValueError("phi must be convex on [0, inf), and finite on an interval around 1")
        return _Curve.through(knots, heights)
