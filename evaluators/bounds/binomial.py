"""Exact binomial bounds: order statistics for a quantile, Clopper–Pearson for a probability."""

import math
from bisect import bisect_left
from typing import Any

import numpy as np
from scipy import special

from mcp_gym.aliases import Floats

#: Multiplies an error, so that the rounding of special functions cannot overspend it.
THRIFT = 1 - 1e-9


def at_most(k: Any, n: int, p: float) -> Any:
    """P(Binomial(n, p) ≤ k)."""
    inside = np.clip(k, 0, n - 1)
    return np.where(k < 0, 0.0, np.where(k >= n, 1.0, special.betaincc(inside + 1, n - inside, p)))


def above(k: Any, n: int, p: float) -> Any:
    """P(Binomial(n, p) > k), accurate where it is tiny."""
    inside = np.clip(k, 0, n - 1)
    return np.where(k < 0, 1.0, np.where(k >= n, 0.0, special.betainc(inside + 1, n - inside, p)))


def fewest(n: int, p: float, error: float) -> int:
    """The largest k with P(Binomial(n, p) < k) ≤ error."""
    return bisect_left(range(n + 1), True, key=lambda k: bool(at_most(k, n, p) > error * THRIFT))


def most(n: int, p: float, error: float) -> int:
    """The least k with P(Binomial(n, p) > k) ≤ error."""
    return bisect_left(range(n + 1), True, key=lambda k: bool(above(k, n, p) <= error * THRIFT))


def episodes_to_see(share: float, error: float) -> int:
    """The fewest episodes that miss the worst ``share`` entirely with probability under ``error``.

    With fewer, no method can bound that share from above by less than the range.
    """
    return 1 if share >= 1 else math.floor(math.log(error * THRIFT) / math.log1p(-share)) + 1


def quantile_rank(n: int, share: float, error: float, upper: bool) -> int | None:
    """Which of the values sorted downward bounds the quantile with ``share`` above it, if any."""
    index = fewest(n, share, error) - 1 if upper else most(n, share, error)
    return index if 0 <= index < n else None


def quantile(values: Floats, end: float, share: float, error: float, upper: bool) -> float:
    """Bound the quantile with ``share`` of the law above it."""
    index = quantile_rank(len(values), share, error, upper)
    return end if index is None else float(values[index])


def probability(count: int, n: int, error: float, upper: bool) -> float:
    """Bound the chance of an event seen ``count`` times in ``n`` trials."""
    if upper:
        return (
            1.0 if count == n else float(special.betainccinv(count + 1, n - count, error * THRIFT))
        )
    return 0.0 if count == 0 else float(special.betaincinv(count, n - count + 1, error * THRIFT))
