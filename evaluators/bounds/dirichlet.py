"""The law of a Dirichlet(1, …, 1)-weighted mean, for each prefix of a sorted sample.

Such weights are standard exponentials Eᵢ over their sum. So the mean of the values zᵢ is at least
c just when Σ Eᵢ(zᵢ − c) ≥ 0, and `kernels` computes the chance of that.

Proofs: docs/methods.md, "A mean".
"""

import math
from bisect import bisect_left

import numpy as np

from mcp_gym.aliases import Floats

# The bulk of a large sample is summed by a series, which converges only so far along the contour.
# With this many values at nearly the bulk's radius or beyond, the integrand is negligible by then.
_OUTER_VALUES = 768
_RADIUS_MARGIN = 1.25

# The contour is tried if the time of the recursion would pay for this many of its points.
_FEWEST_POINTS = 40
_MOST_POINTS = 200_000
#: What the bulk's series costs at each point of the contour, in steps of the recursion.
_SERIES_STEPS = 60
#: A longer recursion is too slow, so the contour's bounds are kept even if they are loose.
_MOST_STEPS = 1e8


class PrefixMeans:
    """The weighted means of ``values[:k]``, for each k from ``shortest`` to all the values.

    Small samples use the exact recursion, which is quadratic. Large ones use a contour integral,
    which costs one pass over the sample and is never below the recursion.
    """

    def __init__(self, values: Floats, shortest: int) -> None:
        from evaluators.bounds import kernels  # numba is slow to import

        self._kernels = kernels
        self._values = values
        self._shortest = shortest
        # A power of two that brings the spread near 1, so that the contour cannot overflow.
        _, exponent = math.frexp(values[0] / 2 - values[-1] / 2)
        self._scale = 2.0 ** -max(exponent, -1000)
        bulk, self._centre, self._radius = _find_bulk(values[:shortest])
        self._outliers = np.concatenate([values[: bulk.start], values[bulk.stop :]])
        self._power_sums = kernels.power_sums(values[bulk], self._centre, self._radius or 1.0)

    def beyond(self, threshold: float, upward: bool) -> Floats:
        """For each prefix, an upper bound on P(mean ≥ threshold), or if not ``upward`` on P(≤)."""
        values = self._values
        prefixes = len(values) + 1 - self._shortest
        # A value at the threshold counts towards the event.
        below = int(values[::-1].searchsorted(threshold, "left" if upward else "right"))
        above = len(values) - below
        if above == 0:
            return np.full(prefixes, 0.0 if upward else 1.0)

        # This is right for the prefixes that lie wholly above. The longer ones are then filled in.
        chances = np.full(prefixes, 1.0 if upward else 0.0)
        if above < len(values):
            first_mixed = max(above + 1 - self._shortest, 0)
            self._fill(chances[first_mixed:], threshold, above, upward)
        return chances

    def _fill(self, chances: Floats, threshold: float, above: int, upward: bool) -> None:
        """Write the chances of the last prefixes, by the quicker of the two routes."""
        steps = above * (len(self._values) - above)
        steps_per_point = len(self._outliers) + 2 * len(chances) + _SERIES_STEPS
        points = steps // steps_per_point
        if points >= _FEWEST_POINTS:
            is_sharp = self._fill_by_contour(chances, threshold, upward, min(points, _MOST_POINTS))
            if is_sharp or steps > _MOST_STEPS:
                return
        distances = np.abs(self._values - threshold)
        exact = self._kernels.recursion(distances[:above], distances[above:], upward)
        chances[:] = np.minimum(exact[-len(chances) :], 1.0)

    def _fill_by_contour(
        self, chances: Floats, threshold: float, upward: bool, most_points: int
    ) -> bool:
        scale = self._scale if upward else -self._scale
        has_bulk = self._power_sums[0] > 0
        return self._kernels.contour(
            terms=(self._outliers - threshold) * scale,
            chances=chances,
            centre=(self._centre - threshold) * scale if has_bulk else 0.0,
            radius=self._radius * scale,
            sums=self._power_sums,
            most_points=most_points,
        )


def _find_bulk(shortest_prefix: Floats) -> tuple[slice, float, float]:
    """The values that enter through a series, and the centre and radius that they lie within."""
    if len(shortest_prefix) <= 3 * _OUTER_VALUES:
        return slice(0, 0), 0.0, 0.0
    core = shortest_prefix[_OUTER_VALUES:-_OUTER_VALUES]
    centre = float(np.clip(core.mean(), core[-1], core[0]))
    radius = _RADIUS_MARGIN * float(max(core[0] - centre, centre - core[-1]))
    # The prefix's last value stays out, as the first of those that are added one by one.
    candidates = shortest_prefix[:-1]
    start = bisect_left(candidates, True, key=lambda value: value - centre <= radius)
    stop = bisect_left(candidates, True, key=lambda value: centre - value > radius)
    return slice(start, stop), centre, radius
