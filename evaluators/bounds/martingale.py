"""Bounds on a probability that hold at every number of episodes at once.

Against a chance p, bet on a mixture of chances whose odds are exp(t) times p's. After k events in n
trials the stake has grown to M(p) = Σ weight·exp(kt)/(1 − p + p·exp(t))ⁿ. If p is true, that is a
martingale, and by Ville's inequality it ever reaches 1/δ with probability at most δ.

Proof: docs/methods.md, "A probability at every size".
"""

import math

import numpy as np
from scipy.special import betainc, expit

from evaluators.bounds.search import last_safe
from mcp_gym.aliases import Floats

#: Log odds beyond this are not searched, and stand for a chance of 0 or 1.
_LARGEST_LOG_ODDS = 50.0
#: More than rounding can add to ln M, for up to 10⁸ episodes.
_ROUNDING = 1e-5


def _mixture() -> tuple[Floats, Floats]:
    """Each |t| and the logarithm of its weight. The odds ratio exp(−|t|) is near Beta(1.2, 1.5)."""
    edges = np.geomspace(1e-4, 8.0, 45)
    middles = np.sqrt(edges[:-1] * edges[1:])
    weights = -np.diff(betainc(1.2, 1.5, np.exp(-edges)))
    # The rest goes on one far ratio, so that a single event rules out a chance of zero.
    return np.append(middles, 30.0), np.log(np.append(weights, 1 - weights.sum()))


_SHIFTS, _LOG_WEIGHTS = _mixture()


def shortfall(count: int, n: int, log_odds: float, error: float, upper: bool) -> float:
    """ln(1/δ) − ln M(p), for the chance p that has these log odds.

    It is at most 0 if p is ruled out as too high, or as too low if not ``upper``.
    """
    shifts = -_SHIFTS if upper else _SHIFTS
    log_odds = min(max(log_odds, -_LARGEST_LOG_ODDS), _LARGEST_LOG_ODDS)
    log_normalisers = np.logaddexp(0, log_odds + shifts) - np.logaddexp(0, log_odds)
    log_ratios = count * shifts - n * log_normalisers
    log_stake = float(np.logaddexp.reduce(_LOG_WEIGHTS + log_ratios))
    return _ROUNDING - math.log(error) - log_stake


def probability(count: int, n: int, error: float, upper: bool) -> float:
    """Bound the chance of an event seen ``count`` times in the first ``n`` trials, for every n.

    Returns
    -------
    float
        The least p with M(p) ≥ 1/δ, for a mixture of t < 0. The lower bound is the largest such p,
        for t > 0.

    Examples
    --------
    >>> round(probability(0, 550, 0.025, upper=True), 3)
    0.01
    """
    end = _LARGEST_LOG_ODDS if upper else -_LARGEST_LOG_ODDS
    bound = last_safe(
        lambda log_odds: shortfall(count, n, log_odds, error, upper),
        safe=end,
        unsafe=-end,
        precision=1e-14,
    )
    if bound == end:
        return 1.0 if upper else 0.0
    return float(expit(bound))
