"""Upper bounds on a difference between two costs, from episodes that were run in pairs.

The pairs (X, Y) are independent copies, and X and Y may depend on each other in any way. For a
lower bound, swap the two and negate.

Proofs: docs/methods.md, "Paired differences".
"""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from evaluators.bounds import binomial, gaffke
from evaluators.bounds.dirichlet import PrefixMeans
from evaluators.bounds.evidence import Evidence, downward
from evaluators.bounds.rounding import difference_up, differences_up
from mcp_gym.aliases import Floats, Range

# Shares of the error of a bound on a difference of CVaRs. Each is spent twice.
#: For each end of the bracket on X's VaR. The bound is largest at one of them.
_FOR_FIRST_VAR = 0.05
#: For each end of the bracket on Y's VaR. The bound is largest well inside, so it can be wide.
_FOR_SECOND_VAR = 0.001
#: For the bound on the slope in each of the two thresholds.
_FOR_SLOPE = 0.01

_MOST_SPLITS = 400
#: The share of the bound's distance from the estimate that the cells may add to it.
_TOLERANCE = 0.02
#: Covers the rounding of a few sums and quotients, relative to their size.
_ROUNDING = 8 * np.finfo(float).eps


def mean(first: Evidence, second: Evidence, error: float) -> float:
    """Bound E X − E Y from above.

    Returns
    -------
    float
        Gaffke's bound on the mean of X − Y, whose range ends at the top of X's less the bottom of
        Y's. It is infinite if either of those is.
    """
    top = difference_up(first.b, second.a)
    if math.isinf(top):
        return math.inf
    differences = differences_up(first.high, second.low)
    bound = gaffke.mean(downward(differences), top, error, upper=True)
    return difference_up(bound, -(first.rounding + second.rounding))


def cvar(first: Evidence, second: Evidence, share: float, error: float) -> float:
    """Bound CVaR(X) − CVaR(Y) from above, for the worst ``share`` β of each.

    With f(z, t) = t + (z − t)₊/β, the difference is E[f(X, u) − f(Y, v)] at the true VaRs u and v.
    Order statistics confine (u, v) to a box.

    Returns
    -------
    float
        A little more than the largest, over that box, of Gaffke's bound on that mean. It is
        infinite if X has no top, or the box is not finite.
    """
    u_range = first.quantile_bracket(share, error * _FOR_FIRST_VAR)
    least_v, most_v = second.quantile_bracket(share, error * _FOR_SECOND_VAR)
    # Above all of Y's values f(Y, v) = v, so the bound only falls from there on.
    largest_y = float(second.lows[0])
    v_range = least_v, min(most_v, largest_y)
    ends = [first.b, *u_range, *v_range]
    if not np.isfinite(ends).all():
        return math.inf

    search = _ThresholdSearch(
        first,
        second,
        share,
        error=error * (1 - 2 * (_FOR_FIRST_VAR + _FOR_SECOND_VAR + _FOR_SLOPE)),
        slope_error=error * _FOR_SLOPE,
    )
    estimate = _rough_cvar(first.highs, share) - _rough_cvar(second.lows, share)
    bound = search.largest_bound(_Cell(u_range, v_range), estimate)
    size = max(abs(end) for end in [*ends, largest_y])
    return bound + (first.rounding + second.rounding) + _ROUNDING * size / share


class _Cell(NamedTuple):
    """A rectangle of thresholds: u for X, and v for Y."""

    u: Range
    v: Range

    def halves(self, *, along_u: bool) -> list["_Cell"]:
        if along_u:
            return [_Cell(half, self.v) for half in _halves(self.u)]
        return [_Cell(self.u, half) for half in _halves(self.v)]


class _ThresholdSearch:
    """Finds the largest of Gaffke's bounds on E[f(X, u) − f(Y, v)], over a box of thresholds.

    Anywhere in a cell, the bound is at most the one at the cell's centre plus the cell's *slack*,
    which shrinks with the cell.
    """

    def __init__(
        self, first: Evidence, second: Evidence, share: float, *, error: float, slope_error: float
    ) -> None:
        # The ends of the ranges are one more pair, and always have the largest difference.
        self._x = np.append(first.b, first.high)
        self._y = np.append(second.a, second.low)
        self._share = share
        self._error = error
        self._slope_error = slope_error

    def largest_bound(self, box: _Cell, estimate: float) -> float:
        """A value that is at least the bound everywhere in the box, and near the largest.

        ``ceiling`` only rises, and a cell is dropped only when it lies wholly under it. The ceiling
        is kept ``tolerance`` above the largest bound at any centre, so that small cells do.
        """
        pending = deque([box])
        ceiling = -math.inf
        tolerance = 0.0
        splits = 0
        while pending:
            cell = pending.popleft()
            differences = self._differences_at_centre(cell)
            means = PrefixMeans(differences, shortest=len(differences))
            u_slack = self._slack(self._x, cell.u)
            v_slack = self._slack(self._y, cell.v)
            slack = u_slack + v_slack
            if self._bound_is_at_most(means, ceiling - slack):
                continue

            can_split = splits < _MOST_SPLITS
            # The bound at the centre is dear, and is needed only if it may raise the ceiling.
            if not can_split or not self._bound_is_at_most(means, ceiling - tolerance):
                top = float(differences[0])
                at_centre = gaffke.mean(differences[1:], top, self._error, upper=True)
                tolerance = _TOLERANCE * abs(at_centre - estimate)
                if not can_split or slack <= tolerance:
                    ceiling = max(ceiling, at_centre + slack)  # now it covers the whole cell
                    continue
                ceiling = max(ceiling, at_centre + tolerance)

            pending.extend(cell.halves(along_u=u_slack > v_slack))
            splits += 1
        return ceiling

    def _differences_at_centre(self, cell: _Cell) -> Floats:
        """f(X, u) − f(Y, v) for each pair, sorted downward."""
        return downward(self._f(self._x, _centre(cell.u)) - self._f(self._y, _centre(cell.v)))

    def _f(self, values: Floats, threshold: float) -> Floats:
        excess: Floats = np.maximum(values - threshold, 0)
        return threshold + excess / self._share

    def _bound_is_at_most(self, means: PrefixMeans, value: float) -> bool:
        """This takes one evaluation, where finding Gaffke's bound takes a dozen."""
        return gaffke.overspend(means.beyond(value, upward=True), self._error) <= 0

    def _slack(self, values: Floats, thresholds: Range) -> float:
        """How far the weighted mean of f can move, between the centre and either end.

        Its slope is 1 − (the weight above the threshold)/β. The weight of k of the n + 1 values
        is Beta(k, n + 1 − k), whose quantiles are Clopper–Pearson's bounds: the upper for a count
        of k − 1, and the lower for a count of k.
        """
        low, high = thresholds
        n = len(values) - 1
        most_above = int(np.count_nonzero(values > low))
        fewest_above = int(np.count_nonzero(values >= high))
        error = self._slope_error
        most_weight = binomial.probability(max(most_above - 1, 0), n, error, upper=True)
        least_weight = binomial.probability(min(fewest_above, n), n, error, upper=False)
        steepest = max(most_weight / self._share - 1, 1 - least_weight / self._share, 0.0)
        return steepest * (high - low) / 2


def _rough_cvar(values: Floats, share: float) -> float:
    """The mean of the worst values. It only sets the search's tolerance."""
    return float(values[: math.ceil(share * len(values))].mean())


def _centre(ends: Range) -> float:
    low, high = ends
    return (low + high) / 2


def _halves(ends: Range) -> tuple[Range, Range]:
    low, high = ends
    return (low, _centre(ends)), (_centre(ends), high)
