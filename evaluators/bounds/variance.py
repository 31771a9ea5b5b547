"""Bounds for a variance, which is the mean of (D − m)² at the unknown true mean m.

Gaffke's bounds U(m) and L(m) on that mean hold at the true m. So an upper bound must be at least
U(m) wherever m may be, and a lower bound at most L(m).

Proofs: docs/methods.md, "Variance".
"""

import heapq
import math
from itertools import pairwise

import numpy as np

from evaluators.bounds import gaffke
from evaluators.bounds.evidence import Evidence, downward

#: The share of the error that is spent on each bound for the mean.
_FOR_THE_MEAN = 0.04
_UPPER_CELLS = 40
_LOWER_SPLITS = 60
# The numbers of episodes up to which cells are worth their time.
_MOST_FOR_UPPER_CELLS = 100_000
_MOST_FOR_LOWER_CELLS = 5000
#: The square of a wider range would overflow.
_WIDEST_RANGE = 1e154


def variance(evidence: Evidence, error: float, upper: bool) -> float:
    """Bound the variance. The upper bound needs a finite range, and the lower needs none."""
    if upper:
        return _upper(evidence, error)
    bound = _lower_about_centre(evidence, error)
    if evidence.n <= _MOST_FOR_LOWER_CELLS:
        # Both fall below one and the same valid bound, so taking the better costs no error.
        bound = max(bound, _lower_by_cells(evidence, error))
    return bound


def _upper(evidence: Evidence, error: float) -> float:
    """Confine the mean to m₀ ± ρ. Return the largest U over that, or else U(m₀) + 3ρ²."""
    if not evidence.b - evidence.a < _WIDEST_RANGE:
        return math.inf
    mean_error = error * _FOR_THE_MEAN
    least = gaffke.mean(evidence.lows, evidence.a, mean_error, upper=False)
    most = gaffke.mean(evidence.highs, evidence.b, mean_error, upper=True)
    if evidence.n > _MOST_FOR_UPPER_CELLS:
        centre = (least + most) / 2
        about_centre = _upper_in_cell(evidence, centre, centre, error - 3 * mean_error)
        return about_centre + 3 * (most - centre) ** 2
    cells = pairwise(np.linspace(least, most, _UPPER_CELLS + 1).tolist())
    cell_error = error - 2 * mean_error
    return max(_upper_in_cell(evidence, left, right, cell_error) for left, right in cells)


def _lower_about_centre(evidence: Evidence, error: float) -> float:
    """L(m₀) − ρ², where the weighted mean of the sample alone is likely to be within m₀ ± ρ."""
    lows = evidence.lows
    highs = evidence.highs
    if evidence.n < 2 or math.isinf(lows[-1]) or math.isinf(highs[0]):
        return 0.0
    mean_error = error * _FOR_THE_MEAN
    # The sample's own extreme takes the place of the range's end.
    least = gaffke.mean(lows[:-1], float(lows[-1]), mean_error, upper=False)
    most = gaffke.mean(highs[1:], float(highs[0]), mean_error, upper=True)
    centre = (least + most) / 2
    about_centre = _lower_in_cell(evidence, centre, centre, error - 2 * mean_error)
    return max(about_centre - (most - centre) ** 2, 0.0)


def _lower_by_cells(evidence: Evidence, error: float) -> float:
    """The least L over cells that cover every mean, always splitting the cell that holds it."""
    # Beyond these, every distance only grows.
    left = float(evidence.highs[-1])
    right = float(evidence.lows[0])
    if left >= right:  # one point lies in every episode's interval
        return 0.0
    cells = [(0.0, left, right)]  # a heap of each cell's bound and ends
    for _ in range(_LOWER_SPLITS):
        _, left, right = heapq.heappop(cells)
        middle = (left + right) / 2
        for start, end in ((left, middle), (middle, right)):
            heapq.heappush(cells, (_lower_in_cell(evidence, start, end, error), start, end))
    least_bound, _, _ = cells[0]
    return least_bound


def _upper_in_cell(evidence: Evidence, left: float, right: float, error: float) -> float:
    """At least U(m) for every m in [left, right], since it uses each episode's largest distance."""
    distances = np.maximum(evidence.high - left, right - evidence.low)
    farthest = max(evidence.b - left, right - evidence.a)
    return gaffke.mean(downward(distances**2), farthest * farthest, error, upper=True)


def _lower_in_cell(evidence: Evidence, left: float, right: float, error: float) -> float:
    """At most L(m) for every m in [left, right], since it uses each episode's least distance."""
    distances = np.maximum(np.maximum(evidence.low - right, left - evidence.high), 0)
    return gaffke.mean(downward(distances**2), 0.0, error, upper=False)
