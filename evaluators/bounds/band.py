"""Simultaneous bands on the order statistics, and the extreme laws inside them.

The k-th worst of n episodes has a Beta(k, n − k + 1) share of the law above it. A band bounds
that share at many ranks at once. The ranks depend on n, the error and the measure alone.

Proofs: docs/methods.md, "The band".
"""

import math
from functools import lru_cache

import numpy as np
from scipy import fft, special

from evaluators.bounds import binomial
from evaluators.bounds.evidence import Evidence, with_end
from mcp_gym.aliases import Floats, Ints

# A calibrated band is tighter than a union bound, but it costs a convolution for each rank, and
# cannot resolve an error that is near the rounding of `crossing`.
_MOST_CALIBRATED_RANKS = 1000
_MOST_UNION_RANKS = 10_000
_DEEPEST_CALIBRATED_RANK = 200_000
_SMALLEST_CALIBRATED_ERROR = 1e-7
_CROSSING_ROUNDING = 1e-10
_CALIBRATION_STEPS = 8
#: The chance of a crossing grows about as each rank's error to this power.
_CROSSING_EXPONENT = 0.87
#: The count from which a Poisson mass is computed in Stirling's form.
_STIRLING_FROM = 500
#: The length from which an FFT is quicker than a direct convolution.
_FFT_FROM = 200

#: The values of a law, sorted downward, and their weights.
ExtremeLaw = tuple[Floats, Floats]


def order_statistics(evidence: Evidence, share: float, error: float, upper: bool) -> ExtremeLaw:
    """The worst law in the band, or the best if not ``upper``, for a measure of the worst share.

    Returns
    -------
    values, weights
        The law that puts the share above each rank at its bound, and the remainder at the end of
        the range. A monotone measure of it bounds that of the true law.
    """
    ranks, bounds = shares(evidence.n, share, error, upper)
    return _extreme_law(evidence, ranks, bounds, upper)


def dkw(evidence: Evidence, error: float, upper: bool) -> ExtremeLaw:
    """The same for the band of Dvoretzky, Kiefer and Wolfowitz, with Massart's constant.

    It moves the sample's distribution function by √(ln(1/δ)/2n).
    """
    n = evidence.n
    ranks = np.arange(1, n + 1)
    radius = math.sqrt(-math.log(min(error, 0.5)) / (2 * n))  # Massart's proof needs δ ≤ ½
    bounds = (ranks - 1) / n + radius if upper else ranks / n - radius
    return _extreme_law(evidence, ranks, np.clip(bounds, 0, 1), upper)


def _extreme_law(evidence: Evidence, ranks: Ints, bounds: Floats, upper: bool) -> ExtremeLaw:
    values, end = evidence.side(upper)
    weights = np.diff(bounds, prepend=0.0, append=1.0)
    return with_end(values[ranks - 1], end, upper), weights


@lru_cache(maxsize=256)
def shares(n: int, share: float, error: float, upper: bool) -> tuple[Ints, Floats]:
    """The band itself, for a measure that reads the worst ``share``.

    Returns
    -------
    ranks, bounds
        Ranks, where 1 is the worst episode, and a bound on the share of the law above each. The
        bounds all hold together, but for a chance of ``error``.
    """
    depth = _deepest_rank(n, share, error, upper)
    if depth <= _DEEPEST_CALIBRATED_RANK and error >= _SMALLEST_CALIBRATED_ERROR:
        ranks = _spaced_ranks(n, depth, _MOST_CALIBRATED_RANKS)
        # A lower band is an upper one on the ranks counted from the other end.
        upper_ranks = ranks if upper else n + 1 - ranks[::-1]
        rank_error = _calibrated_error(n, upper_ranks, error)
    else:
        ranks = _spaced_ranks(n, depth, _MOST_UNION_RANKS)
        rank_error = error / len(ranks)
    beta_quantile = special.betainccinv if upper else special.betaincinv
    bounds = beta_quantile(ranks, n + 1 - ranks, rank_error * binomial.ERROR_MARGIN)
    return ranks, np.maximum.accumulate(bounds)


def _deepest_rank(n: int, share: float, error: float, upper: bool) -> int:
    """The last rank that is worth bounding."""
    if not upper:
        # Deep enough to put ``share`` above it, even at the error of a union bound.
        union_error = error / min(n, _MOST_UNION_RANKS)
        return min(binomial.most(n, share, union_error) + 1, n)
    if share >= 1:
        return n
    # A deeper rank could not be shown to have less than ``share`` above it.
    return max(binomial.fewest(n, share, error), 1)


def _spaced_ranks(n: int, depth: int, count: int) -> Ints:
    """At most ``count`` ranks up to ``depth``, evenly spaced in their own standard deviations."""
    if depth <= count:
        return np.arange(1, depth + 1)
    # The arcsine of its root gives a binomial share a constant variance.
    angles = np.linspace(math.asin(math.sqrt(1 / n)), math.asin(math.sqrt(depth / n)), count)
    return np.unique(np.rint(n * np.sin(angles) ** 2).astype(np.int64))


def _calibrated_error(n: int, ranks: Ints, error: float) -> float:
    """The error for each rank at which the band is crossed with probability just under ``error``.

    It is the union bound's, unless a larger one was seen to pass.
    """
    if len(ranks) == 1:
        return error
    best = trial = error / len(ranks)
    for _ in range(_CALIBRATION_STEPS):
        bounds = special.betainccinv(ranks, n + 1 - ranks, trial)
        chance = crossing(n, ranks, bounds) + _CROSSING_ROUNDING
        if chance <= error:
            best = max(best, trial)
            if chance > 0.998 * error:
                break
        # Aim at the middle of the chances that end the search.
        growth = (0.999 * error / chance) ** (1 / _CROSSING_EXPONENT)
        trial = min(trial * growth, error)
    return best


def crossing(n: int, ranks: Ints, bounds: Floats) -> float:
    """The chance that, of n uniforms, the k-th smallest exceeds its bound for some k in ``ranks``.

    The uniforms are a Poisson process that has n points in all. Carry the law of its count from
    bound to bound, keeping the paths that have not crossed. Dropping unlikely paths as well can
    only raise the result.
    """
    # masses[i] is the chance of least_count + i points so far, with no crossing.
    masses: Floats = np.ones(1)
    least_count = 0
    previous = 0.0
    for rank, bound in zip(ranks.tolist(), bounds.tolist(), strict=True):
        mean_arrivals = n * (bound - previous)
        arrivals = np.arange(*_likely_counts(mean_arrivals))
        masses = _convolve(masses, _poisson(arrivals, mean_arrivals))
        least_count += int(arrivals[0])

        likely_start, likely_stop = _likely_counts(n * bound)
        start = max(rank, least_count, likely_start)  # a path with fewer than ``rank`` has crossed
        stop = min(n + 1, likely_stop)
        masses = masses[start - least_count : max(stop - least_count, 0)]
        if not masses.size:
            return 1.0
        least_count = start
        previous = bound

    # Condition on n points in all.
    remaining = n - least_count - np.arange(len(masses))
    completions = _poisson(remaining, n * (1 - previous)) / _poisson(np.array([n]), n)
    return 1 - float(masses @ completions)


def _likely_counts(mean: float) -> tuple[int, int]:
    """The start and stop of the Poisson counts whose masses are not lost in rounding."""
    reach = 8.5 * math.sqrt(mean) + 25
    return max(int(mean - reach), 0), int(mean + reach)


def _poisson(counts: Ints, mean: float) -> Floats:
    """Poisson masses. Large counts use Stirling's form, in which no large terms cancel."""
    if counts.max() < _STIRLING_FROM:
        return np.asarray(np.exp(special.xlogy(counts, mean) - mean - special.gammaln(counts + 1)))
    # The logarithm of a mass is −(k·ln(k/mean) + mean − k) − (ln k! − k·ln k + k).
    k = np.maximum(counts, 1.0)
    deviance = special.xlog1py(k, (k - mean) / max(mean, 1e-290)) + (mean - k)
    exact = special.gammaln(k + 1) - k * np.log(k) + k
    series = 0.5 * np.log(2 * math.pi * k) + 1 / (12 * k) - 1 / (360 * k**3)
    remainder = np.where(k < _STIRLING_FROM, exact, series)
    return np.exp(np.where(counts > 0, -deviance - remainder, -mean))


def _convolve(first: Floats, second: Floats) -> Floats:
    # Not scipy.signal.convolve, which is slow to import and slow to choose for short arrays.
    if min(len(first), len(second)) < _FFT_FROM:
        return np.convolve(first, second)
    size = len(first) + len(second) - 1
    padded = fft.next_fast_len(size, real=True)
    product = fft.rfft(first, padded) * fft.rfft(second, padded)
    return np.asarray(fft.irfft(product, padded)[:size])
