"""Upper bounds on a difference between two costs, from episodes that were run in pairs.

The pairs (X, Y) are independent copies, and X and Y may depend on each other in any way. For a
lower bound, swap the two and negate. The proofs are in the manual, under "Paired differences".
"""

import math
from collections import deque

import numpy as np

from evaluators.bounds import binomial, gaffke
from evaluators.bounds.dirichlet import Prefixes
from evaluators.bounds.evidence import Evidence, downward
from mcp_gym.aliases import Floats, Range

# Shares of the error of a bound on a difference of CVaRs.
_FOR_FIRST_VAR = 0.05  # for each end of its bracket; the bound is largest at one of them
_FOR_SECOND_VAR = 0.001  # the same; the bound is largest well inside this bracket
_FOR_SLOPE = 0.01  # for each of the two thresholds

_MOST_SPLITS = 400
_TOLERANCE = 0.02  # of the distance from the estimate, which cells may add to the bound
_ULPS = 8 * np.finfo(float).eps  # covers the rounding of a few sums and quotients

#: The ends of the thresholds u and v.
_Cell = tuple[Range, Range]


def mean(first: Evidence, second: Evidence, error: float) -> float:
    """Bound E X − E Y from above, by Gaffke's bound on X − Y."""
    top = first.b - second.a
    if math.isinf(top):
        return math.inf
    bound = gaffke.mean(downward(first.high - second.low), top, error, upper=True)
    return bound + _rounding(first, second)


def cvar(first: Evidence, second: Evidence, share: float, error: float) -> float:
    """Bound CVaR(X) − CVaR(Y) from above, for the worst ``share`` β of each.

    With f(z, t) = t + (z − t)₊/β, the difference is E[f(X, u) − f(Y, v)] at the true VaRs u and v.
    Order statistics confine (u, v) to a box, and the bound is the largest of Gaffke's over it.
    """
    first_var = _var_bracket(first, share, error * _FOR_FIRST_VAR)
    least, most = _var_bracket(second, share, error * _FOR_SECOND_VAR)
    # Above all of Y's values f(Y, v) = v, so the bound only falls from there on.
    second_var = least, min(most, float(second.lows[0]))
    if not np.isfinite([first.b, *first_var, *second_var]).all():
        return math.inf
    for_bound = error * (1 - 2 * (_FOR_FIRST_VAR + _FOR_SECOND_VAR + _FOR_SLOPE))
    cells = _Cells(first, second, share, for_bound, error * _FOR_SLOPE)
    estimate = _sample_cvar(first.highs, share) - _sample_cvar(second.lows, share)
    bound = cells.largest_bound((first_var, second_var), estimate)
    size = max(abs(end) for end in (first.b, *first_var, *second_var, float(second.lows[0])))
    return bound + _rounding(first, second) + _ULPS * size / share


class _Cells:
    """Gaffke's bound on E[f(X, u) − f(Y, v)], for all the thresholds in a cell at once."""

    def __init__(
        self, first: Evidence, second: Evidence, share: float, error: float, slope_error: float
    ) -> None:
        # The ends of the ranges go first, as one more pair.
        self._x = np.append(first.b, first.high)
        self._y = np.append(second.a, second.low)
        self._share, self._error, self._slope_error = share, error, slope_error

    def largest_bound(self, box: _Cell, estimate: float) -> float:
        """A value that is at least the bound everywhere in the box, and near the largest.

        It stays a little above the largest that was found at any centre. A cell whose bound cannot
        be shown to lie under it is halved.
        """
        pending, splits = deque([box]), 0
        bound, tolerance = -math.inf, 0.0
        while pending:
            u, v = pending.popleft()
            values = downward(self._f(self._x, _centre(u)) - self._f(self._y, _centre(v)))
            means = Prefixes(values, len(values))
            u_slack, v_slack = self._slack(self._x, u), self._slack(self._y, v)
            slack = u_slack + v_slack
            if self._is_under(means, bound - slack):
                continue
            if splits == _MOST_SPLITS or not self._is_under(means, bound - tolerance):
                at_centre = gaffke.mean(values[1:], float(values[0]), self._error, upper=True)
                tolerance = _TOLERANCE * abs(at_centre - estimate)
                if splits == _MOST_SPLITS or slack <= tolerance:
                    bound = max(bound, at_centre + slack)
                    continue
                bound = max(bound, at_centre + tolerance)
            splits += 1
            if u_slack > v_slack:
                pending += [(half, v) for half in _halves(u)]
            else:
                pending += [(u, half) for half in _halves(v)]
        return bound

    def _is_under(self, means: Prefixes, value: float) -> bool:
        """Whether Gaffke's bound is at most ``value``. This is quicker than finding the bound."""
        return gaffke.excess(means.beyond(value, upward=True), self._error) <= 0

    def _f(self, values: Floats, threshold: float) -> Floats:
        excess: Floats = np.maximum(values - threshold, 0)
        return threshold + excess / self._share

    def _slack(self, values: Floats, ends: Range) -> float:
        """How far the weighted mean of f can move, between the centre and either end.

        Its slope is 1 − (the weight above the threshold)/β. The weight of k of the n + 1 values
        is Beta(k, n + 1 − k), whose quantiles are Clopper–Pearson's bounds.
        """
        low, high = ends
        n = len(values) - 1
        above_low, above_high = np.count_nonzero(values > low), np.count_nonzero(values >= high)
        most = binomial.probability(max(int(above_low) - 1, 0), n, self._slope_error, upper=True)
        least = binomial.probability(min(int(above_high), n), n, self._slope_error, upper=False)
        slope = max(most / self._share - 1, 1 - least / self._share, 0.0)
        return slope * (high - low) / 2


def _var_bracket(evidence: Evidence, share: float, error: float) -> Range:
    low = binomial.quantile(evidence.lows, evidence.a, share, error, upper=False)
    return low, binomial.quantile(evidence.highs, evidence.b, share, error, upper=True)


def _sample_cvar(ranked: Floats, share: float) -> float:
    return float(ranked[: math.ceil(share * len(ranked))].mean())


def _centre(ends: Range) -> float:
    return (ends[0] + ends[1]) / 2


def _halves(ends: Range) -> tuple[Range, Range]:
    return (ends[0], _centre(ends)), (_centre(ends), ends[1])


def _rounding(first: Evidence, second: Evidence) -> float:
    return first.rounding + second.rounding
