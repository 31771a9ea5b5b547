"""Bounds on a probability that hold at every number of episodes at once.

Against a chance p, bet on a mixture of chances whose odds are exp(∓t) times p's. After k events in
n trials the stake has grown to Σ weight·exp(∓kt)/(1 − p + p·exp(∓t))ⁿ. If p is true, that is a
martingale, and by Ville's inequality it ever reaches 1/δ with probability at most δ.
"""

import math

import numpy as np
from scipy.special import betainc, expit

from evaluators.bounds.search import last_safe
from mcp_gym.aliases import Floats

_LOG_ODDS = 50.0  # the farthest that is searched
_ROUNDING = 1e-5  # of the stake's logarithm, for up to 10⁸ episodes


def _mixture() -> tuple[Floats, Floats]:
    """Each t and the logarithm of its weight. The odds ratio exp(−t) is about Beta(1.2, 1.5)."""
    edges = np.geomspace(1e-4, 8.0, 45)
    middles = np.sqrt(edges[:-1] * edges[1:])
    weights = -np.diff(betainc(1.2, 1.5, np.exp(-edges)))
    # The rest goes on one far ratio, so that a single event rules out a chance of zero.
    return np.append(middles, 30.0), np.log(np.append(weights, 1 - weights.sum()))


_SHIFTS, _LOG_WEIGHTS = _mixture()


def shortfall(count: float, n: int, log_odds: float, error: float, upper: bool) -> float:
    """At most 0 if these log odds are ruled out as too high, or as too low if not ``upper``."""
    shifts = -_SHIFTS if upper else _SHIFTS
    odds = min(max(log_odds, -_LOG_ODDS), _LOG_ODDS)
    growth = count * shifts - n * (np.logaddexp(0, odds + shifts) - np.logaddexp(0, odds))
    return _ROUNDING - math.log(error) - float(np.logaddexp.reduce(_LOG_WEIGHTS + growth))


def probability(count: int, n: int, error: float, upper: bool) -> float:
    """Bound the chance of an event seen ``count`` times in the first ``n`` trials, for every n.

    Examples
    --------
    >>> round(probability(0, 550, 0.025, upper=True), 3)
    0.01
    """
    end = _LOG_ODDS if upper else -_LOG_ODDS
    found = last_safe(lambda odds: shortfall(count, n, odds, error, upper), end, -end, 1e-14)
    return float(upper) if found == end else float(expit(found))
