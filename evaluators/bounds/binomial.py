"""Exact binomial bounds: order statistics for a quantile, Clopper–Pearson for a probability.

Proofs: docs/methods.md, "VaR and exceedance".
"""

import math
from bisect import bisect_left
from functools import lru_cache

import numpy as np
from scipy import special

from mcp_gym.aliases import Floats, Ints

#: Multiplies an error, so that the rounding of special functions cannot overspend it.
ERROR_MARGIN = 1 - 1e-9


def at_most(k: int | Ints, n: int, p: float) -> Floats:
    """P(Binomial(n, p) ≤ k), for any whole k."""
    inside = np.clip(k, 0, n - 1)
    chance = special.betaincc(inside + 1, n - inside, p)
    return np.where(k < 0, 0.0, np.where(k >= n, 1.0, chance))


def above(k: int | Ints, n: int, p: float) -> Floats:
    """P(Binomial(n, p) > k), for any whole k. It is accurate where it is tiny."""
    inside = np.clip(k, 0, n - 1)
    chance = special.betainc(inside + 1, n - inside, p)
    return np.where(k < 0, 1.0, np.where(k >= n, 0.0, chance))


@lru_cache(maxsize=256)
def fewest(n: int, p: float, error: float) -> int:
    """The fewest events to expect: the largest k with P(Binomial(n, p) < k) ≤ error."""
    allowed = error * ERROR_MARGIN
    return bisect_left(range(n + 1), True, key=lambda k: bool(at_most(k, n, p) > allowed))


@lru_cache(maxsize=256)
def most(n: int, p: float, error: float) -> int:
    """The most events to expect: the least k with P(Binomial(n, p) > k) ≤ error."""
    allowed = error * ERROR_MARGIN
    return bisect_left(range(n + 1), True, key=lambda k: bool(above(k, n, p) <= allowed))


def episodes_to_see(share: float, error: float) -> int:
    """The least n with (1 − share)ⁿ < error, so that a sample should include the worst ``share``.

    With fewer episodes, no method can bound that share from above by less than the range.
    """
    if share >= 1:
        return 1
    return math.floor(math.log(error * ERROR_MARGIN) / math.log1p(-share)) + 1


def quantile_index(n: int, share: float, error: float, upper: bool) -> int | None:
    """The index of the value that `quantile` reports, or None if no value of ``n`` will do."""
    index = fewest(n, share, error) - 1 if upper else most(n, share, error)
    return index if 0 <= index < n else None


def quantile(values: Floats, end: float, share: float, error: float, upper: bool) -> float:
    """Bound the quantile that has ``share`` of the law above it.

    Returns
    -------
    float
        The k-th worst value, or ``end`` if no k will do. For the upper bound, k is the largest
        with P(Binomial(n, β) < k) ≤ δ. For the lower, it is the least with
        P(Binomial(n, β) ≥ k) ≤ δ.
    """
    index = quantile_index(len(values), share, error, upper)
    return end if index is None else float(values[index])


def probability(count: int, n: int, error: float, upper: bool) -> float:
    """Bound the chance of an event that was seen ``count`` times in ``n`` trials.

    Returns
    -------
    float
        Clopper and Pearson's bound. For a count of k, the upper is the 1 − δ quantile of
        Beta(k + 1, n − k), and the lower is the δ quantile of Beta(k, n − k + 1).
    """
    allowed = error * ERROR_MARGIN
    if upper:
        return 1.0 if count == n else float(special.betainccinv(count + 1, n - count, allowed))
    return 0.0 if count == 0 else float(special.betaincinv(count, n - count + 1, allowed))
