"""The law of a Dirichlet(1, …, 1)-weighted mean, for each prefix of a sorted sample."""

import math
from bisect import bisect_left

import numpy as np

from mcp_gym.aliases import Floats

# The bulk is summed by a series, which converges only so far along the contour. With this many
# values at nearly the bulk's radius or beyond, the integrand is negligible by then.
_FAR, _SLACK = 768, 1.25
_FEWEST_POINTS, _MOST_POINTS = 40, 200_000
_MOST_CELLS = 1e8


class Prefixes:
    """The weighted means of ``values[:k]`` for k from ``shortest`` up; ``values`` go downward.

    Small samples use the exact recursion, which is quadratic. Large ones use a contour integral,
    which costs one pass over the sample and is never below the recursion.
    """

    def __init__(self, values: Floats, shortest: int) -> None:
        from evaluators.bounds import kernels  # numba is slow to import

        self._kernels = kernels
        self._values, self._shortest = values, shortest
        self._scale = 2.0 ** -max(math.frexp(values[0] / 2 - values[-1] / 2)[1], -1000)
        bulk, self._centre, self._radius = slice(0, 0), 0.0, 0.0
        if shortest > 3 * _FAR:
            core = values[_FAR : shortest - _FAR]
            centre = self._centre = float(np.clip(core.mean(), core[-1], core[0]))
            radius = self._radius = _SLACK * float(max(core[0] - centre, centre - core[-1]))
            # The shortest prefix's last value stays out, as the first of those added one by one.
            inside = values[: shortest - 1]
            bulk = slice(
                bisect_left(inside, True, key=lambda value: value - centre <= radius),
                bisect_left(inside, True, key=lambda value: centre - value > radius),
            )
        self._ends = np.concatenate([values[: bulk.start], values[bulk.stop :]])
        self._sums = kernels.power_sums(values[bulk], self._centre, self._radius or 1.0)

    def beyond(self, c: float, upward: bool) -> Floats:
        """Upper bounds on each P(mean ≥ c), or on each P(mean ≤ c) if not ``upward``."""
        values = self._values
        above = bisect_left(values, True, key=lambda value: value < c if upward else value <= c)
        chances = np.full(len(values) + 1 - self._shortest, float(upward == (above > 0)))
        if 0 < above < len(values):
            self._fill(chances[max(above + 1 - self._shortest, 0) :], c, above, upward)
        return chances

    def _fill(self, chances: Floats, c: float, above: int, upward: bool) -> None:
        cells = above * (len(self._values) - above)
        points = cells // (len(self._ends) + 2 * len(chances) + 60)
        if points >= _FEWEST_POINTS:
            unit = self._scale if upward else -self._scale
            bulk = (
                (self._centre - c) * unit if self._sums[0] else 0.0,
                self._radius * unit,
                self._sums,
            )
            sharp = self._kernels.contour(
                (self._ends - c) * unit, chances, *bulk, min(points, _MOST_POINTS)
            )
            if sharp or cells > _MOST_CELLS:
                return
        gaps = np.abs(self._values - c)
        exact = self._kernels.race(gaps[:above], gaps[above:], float(upward))
        chances[:] = np.minimum(exact[-len(chances) :], 1.0)
