"""Bounds for a variance, which is the mean of (D − m)² at the unknown true mean m."""

import heapq
import math
from itertools import pairwise

import numpy as np

from evaluators.bounds import gaffke
from evaluators.bounds.evidence import Evidence, downward

_CELLS = 40
_SPLITS = 60
_FEW = 5000  # episodes up to which cells are worth their time
_ASIDE = 0.04  # the share of the error spent on each bound for the mean


def variance(evidence: Evidence, error: float, upper: bool) -> float:
    if upper:
        return _upper(evidence, error)
    about_centre = _lower_about_centre(evidence, error)
    # Both fall below one and the same valid bound, so taking the better costs no error.
    return max(about_centre, _lower_by_cells(evidence, error) if evidence.n <= _FEW else 0.0)


def _farthest(evidence: Evidence, left: float, right: float, error: float) -> float:
    """Gaffke's upper bound on the mean squared distance to any point of [left, right]."""
    squares = np.maximum(evidence.high - left, right - evidence.low) ** 2
    reach = max(evidence.b - left, right - evidence.a)
    return gaffke.mean(downward(squares), reach * reach, error, True)


def _nearest(evidence: Evidence, left: float, right: float, error: float) -> float:
    """Gaffke's lower bound on the mean squared distance to any point of [left, right]."""
    gaps = np.maximum(np.maximum(evidence.low - right, left - evidence.high), 0)
    return gaffke.mean(downward(gaps**2), 0.0, error, False)


def _upper(evidence: Evidence, error: float) -> float:
    if not evidence.b - evidence.a < 1e154:
        return math.inf
    aside = error * _ASIDE
    least, most = (gaffke.mean(*evidence.side(upper), aside, upper) for upper in (False, True))
    if evidence.n > 20 * _FEW:
        centre = (least + most) / 2
        return _farthest(evidence, centre, centre, error - 3 * aside) + 3 * (most - centre) ** 2
    cells = pairwise(np.linspace(least, most, _CELLS + 1).tolist())
    return max(_farthest(evidence, left, right, error - 2 * aside) for left, right in cells)


def _lower_about_centre(evidence: Evidence, error: float) -> float:
    """The spread about the sample's centre, less how far a weighted mean can stray from it."""
    lows, highs, aside = evidence.lows, evidence.highs, error * _ASIDE
    if evidence.n < 2 or math.isinf(lows[-1]) or math.isinf(highs[0]):
        return 0.0
    least = gaffke.mean(lows[:-1], float(lows[-1]), aside, False)
    most = gaffke.mean(highs[1:], float(highs[0]), aside, True)
    centre = (least + most) / 2
    return max(_nearest(evidence, centre, centre, error - 2 * aside) - (most - centre) ** 2, 0.0)


def _lower_by_cells(evidence: Evidence, error: float) -> float:
    """The least bound over every possible mean, always splitting the cell that holds it."""
    left, right = float(evidence.highs[-1]), float(evidence.lows[0])
    cells = [(0.0, left, right)]
    for _ in range(_SPLITS if left < right else 0):
        _, left, right = heapq.heappop(cells)
        for half in pairwise([left, (left + right) / 2, right]):
            heapq.heappush(cells, (_nearest(evidence, *half, error), *half))
    return cells[0][0]
