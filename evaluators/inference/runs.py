"""What a few training runs show about the algorithm that made them. The run is the unit.

Each run's true measure is one independent draw, known to lie in its certificate.

Proofs: docs/methods.md, "Training runs".
"""

import math
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from evaluators.bounds import binomial
from evaluators.bounds.evidence import downward
from evaluators.inference.certificates import Certificate


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float


def median(found: Sequence[Certificate], error: float, *, worse_is_higher: bool) -> Interval:
    """Bound the median over all runs by order statistics, when the certificates of these hold.

    If the runs are too few to bound both sides, the bad side gets all the error.
    """
    if len(found) >= runs_for_median(error / 2):
        lower_error = upper_error = error / 2
    elif worse_is_higher:
        lower_error = 0.0
        upper_error = error
    else:
        lower_error = error
        upper_error = 0.0
    lows = downward(np.array([run.low for run in found]))
    highs = downward(np.array([run.high for run in found]))
    measure = found[0].measure
    least = measure.limit(-math.inf, math.inf, upper=False)
    most = measure.limit(-math.inf, math.inf, upper=True)
    return Interval(
        estimate=float(np.median([run.estimate for run in found])),
        low=binomial.quantile(lows, least, share=0.5, error=lower_error, upper=False),
        high=binomial.quantile(highs, most, share=0.5, error=upper_error, upper=True),
    )


def runs_for_median(error: float) -> int:
    """The fewest runs that can bound one side of the median."""
    return binomial.episodes_to_see(0.5, error)


def chance_within_worst(runs: int, error: float) -> float:
    """The least chance that a new run is no worse than the worst of these runs' bounds.

    For k runs it is k/(k + 1), less the chance ``error`` that any of those bounds misses.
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
    # The wins are the sum of the ranks, less the least that it can be.
    by_wins = ways[first, math.comb(first, 2) :]
    return min(2 * float(by_wins[wins:].sum() / by_wins.sum()), 1.0)


def sign_test(wins: int, runs: int) -> float:
    """The two-sided p-value that the median run is as good as one fixed policy."""
    return min(2 * float(binomial.above(wins - 1, runs, 0.5)), 1.0)


def runs_for_rank_test(error: float) -> int:
    """The fewest runs of each of two algorithms at which `rank_test` can reach this error."""
    return next(runs for runs in count(1) if 2 / math.comb(2 * runs, runs) <= error)
