"""What a few training runs show about the algorithm that made them. The run is the unit.

Each run's true measure is one independent draw, known to lie in its certificate. The proofs are in
the manual, under "Training runs".
"""

import math
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from evaluators.bounds import binomial
from evaluators.bounds.evidence import downward
from evaluators.inference.certificates import Certificate

_HALF = 0.5


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float


def median(found: Sequence[Certificate], error: float, *, worse_is_higher: bool) -> Interval:
    """Bound the median over all runs, when the certificates of these hold.

    If the runs are too few to bound both sides, the bad side gets all the error.
    """
    errors = {False: error / 2, True: error / 2}
    if len(found) < runs_for_median(error / 2):
        errors = {worse_is_higher: error, not worse_is_higher: 0.0}
    lows, highs = (downward(np.array([getattr(c, end) for c in found])) for end in ("low", "high"))
    least, most = (found[0].measure.limit(-math.inf, math.inf, upper) for upper in (False, True))
    return Interval(
        float(np.median([c.estimate for c in found])),
        binomial.quantile(lows, least, _HALF, errors[False], upper=False),
        binomial.quantile(highs, most, _HALF, errors[True], upper=True),
    )


def runs_for_median(error: float) -> int:
    """The fewest runs that can bound one side of the median."""
    return binomial.episodes_to_see(_HALF, error)


def chance_within_worst(runs: int, error: float) -> float:
    """The least chance that a new run is no worse than the worst of these runs' bounds.

    ``error`` is the chance that any of those bounds misses.
    """
    return runs / (runs + 1) - error


def share_lower(first: Sequence[float], second: Sequence[float]) -> float:
    """The share of pairs, one of each, in which the first is lower. A tie counts as half."""
    signs = np.sign(np.subtract.outer(second, first))
    return float((signs.mean() + 1) / 2)


def sure_wins(first: Sequence[Certificate], second: Sequence[Certificate]) -> int:
    """The pairs, one of each, in which the first is certainly lower."""
    return sum(mine.high < theirs.low for mine in first for theirs in second)


def rank_test(wins: int, first: int, second: int) -> float:
    """The two-sided p-value of so many wins, among all pairs from two groups of these sizes.

    It is Mann and Whitney's test, exact over every way to deal the runs into the two groups.

    Examples
    --------
    >>> round(rank_test(25, 5, 5) * math.comb(10, 5), 9)
    2.0
    """
    # ways[k, s] counts the choices of k ranks, from 0 up, that add up to s.
    ways = np.zeros((first + 1, first * (first + second)))
    ways[0, 0] = 1.0
    for rank in range(first + second):
        ways[1:, rank:] += ways[:-1, : ways.shape[1] - rank].copy()
    by_wins = ways[first, math.comb(first, 2) :]
    return min(2 * float(by_wins[wins:].sum() / by_wins.sum()), 1.0)


def sign_test(wins: int, runs: int) -> float:
    """The two-sided p-value that the median run is as good as one fixed policy."""
    return min(2 * float(binomial.above(wins - 1, runs, _HALF)), 1.0)


def runs_for_rank_test(error: float) -> int:
    """The fewest runs of each of two algorithms at which `rank_test` can reach this error."""
    return next(runs for runs in count(1) if 2 / math.comb(2 * runs, runs) <= error)
