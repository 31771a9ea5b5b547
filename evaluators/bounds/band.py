"""Simultaneous bands on the order statistics, and the extreme laws inside them.

The k-th worst of n episodes has a Beta(k, n − k + 1) share of the law above it. A band bounds
that share at many ranks at once. The ranks depend on n, the error and the measure alone.
"""

import math
from functools import lru_cache

import numpy as np
from scipy import fft, special

from evaluators.bounds import binomial
from evaluators.bounds.evidence import Evidence, with_end
from mcp_gym.aliases import Floats, Ints

_CALIBRATED_RANKS = 1000
_UNION_RANKS = 10_000
_DEEPEST_CALIBRATED = 200_000
_SMALLEST_CALIBRATED = 1e-7
_ROUNDING = 1e-10  # of a crossing probability

Edge = tuple[Floats, Floats]


def order_statistics(evidence: Evidence, share: float, error: float, upper: bool) -> Edge:
    """The values and weights of the band's worst or best law, for a measure of a tail ``share``."""
    return _edge(evidence, *shares(evidence.n, share, error, upper), upper)


def dkw(evidence: Evidence, error: float, upper: bool) -> Edge:
    """The same for the band of Dvoretzky, Kiefer and Wolfowitz, with Massart's constant."""
    ranks = np.arange(1, evidence.n + 1)
    radius = math.sqrt(-math.log(min(error, 0.5)) / (2 * evidence.n))
    moved = (ranks - 1) / evidence.n + radius if upper else ranks / evidence.n - radius
    return _edge(evidence, ranks, np.clip(moved, 0, 1), upper)


def _edge(evidence: Evidence, ranks: Ints, bounds: Floats, upper: bool) -> Edge:
    values, end = evidence.side(upper)
    return with_end(values[ranks - 1], end, upper), np.diff(bounds, prepend=0.0, append=1.0)


@lru_cache(maxsize=256)
def shares(n: int, share: float, error: float, upper: bool) -> tuple[Ints, Floats]:
    """Ranks, and bounds on the share above each that hold together but for ``error``."""
    if upper:  # deeper ranks could not put less than ``share`` above them
        depth = n if share >= 1 else max(binomial.fewest(n, share, error), 1)
    else:  # deep enough to put ``share`` above the last, even at the union bound's error
        depth = min(binomial.most(n, share, error / min(n, _UNION_RANKS)) + 1, n)
    calibrate = depth <= _DEEPEST_CALIBRATED and error >= _SMALLEST_CALIBRATED
    ranks = _spread(n, depth, _CALIBRATED_RANKS if calibrate else _UNION_RANKS)
    each = error / len(ranks)
    if calibrate:
        each = _calibrated(n, ranks if upper else n + 1 - ranks[::-1], error)
    inverse = special.betainccinv if upper else special.betaincinv
    return ranks, np.maximum.accumulate(inverse(ranks, n + 1 - ranks, each * binomial.THRIFT))


def _spread(n: int, depth: int, count: int) -> Ints:
    """At most ``count`` ranks, evenly spaced in units of their own standard deviation."""
    if depth <= count:
        return np.arange(1, depth + 1)
    angles = np.linspace(math.asin(math.sqrt(1 / n)), math.asin(math.sqrt(depth / n)), count)
    return np.unique(np.rint(n * np.sin(angles) ** 2).astype(np.int64))


def _calibrated(n: int, ranks: Ints, error: float) -> float:
    """The common error at which the band is crossed with probability just under ``error``."""
    best = each = error / len(ranks)
    for _ in range(8 if len(ranks) > 1 else 0):
        chance = crossing(n, ranks, special.betainccinv(ranks, n + 1 - ranks, each)) + _ROUNDING
        if chance <= error:
            best = max(best, each)
            if chance > 0.998 * error:
                break
        # The chance of a crossing grows about as the common error to the power 0.85.
        each = min(each * (0.999 * error / chance) ** (1 / 0.87), error)
    return best


def crossing(n: int, ranks: Ints, bounds: Floats) -> float:
    """The chance that, of n uniforms, the k-th smallest exceeds its bound for some k in ``ranks``.

    The uniforms are a Poisson process that has n points in all. Carry the law of its count from
    bound to bound, keeping the paths that have not crossed. Dropping unlikely paths as well can
    only raise the result.
    """
    law: Floats = np.ones(1)
    offset, previous = 0, 0.0
    for rank, bound in zip(ranks.tolist(), bounds.tolist(), strict=True):
        mean = n * (bound - previous)
        counts = np.arange(max(int(mean - _reach(mean)), 0), int(mean + _reach(mean)))
        law, offset = _convolve(law, _poisson(counts, mean)), offset + int(counts[0])
        start = max(rank, offset, int(n * bound - _reach(n * bound)))
        stop = min(n + 1, int(n * bound + _reach(n * bound)))
        law, offset, previous = law[start - offset : max(stop - offset, 0)], start, bound
        if not law.size:
            return 1.0
    rest = n - offset - np.arange(len(law))
    ending = _poisson(rest, n * (1 - previous)) / _poisson(np.array([n]), n)
    return 1 - float(law @ ending)


def _reach(mean: float) -> float:
    return 8.5 * math.sqrt(mean) + 25


def _poisson(counts: Ints, mean: float) -> Floats:
    """Poisson masses; for large counts in Stirling's form, in which no large terms cancel."""
    if counts.max() < 500:
        return np.asarray(np.exp(special.xlogy(counts, mean) - mean - special.gammaln(counts + 1)))
    k = np.maximum(counts, 1.0)
    exact = special.gammaln(k + 1) - k * np.log(k) + k
    series = 0.5 * np.log(2 * math.pi * k) + 1 / (12 * k) - 1 / (360 * k**3)
    deviance = special.xlog1py(k, (k - mean) / max(mean, 1e-290)) + (mean - k)
    return np.exp(np.where(counts > 0, -deviance - np.where(k < 500, exact, series), -mean))


def _convolve(first: Floats, second: Floats) -> Floats:
    if min(len(first), len(second)) < 200:
        return np.convolve(first, second)
    size = len(first) + len(second) - 1
    padded = fft.next_fast_len(size, real=True)
    return np.asarray(fft.irfft(fft.rfft(first, padded) * fft.rfft(second, padded), padded)[:size])
