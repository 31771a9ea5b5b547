"""The percentile bootstrap, which serves any measure and guarantees nothing."""

from collections.abc import Callable

import numpy as np

from evaluators.bounds import bins
from evaluators.bounds.evidence import Evidence
from evaluators.measures.law import Law
from mcp_gym.aliases import Floats

_RESAMPLES = 1000
_SEED = 0  # fixed, so that a record recomputes to the same interval

#: A measure's `of`.
Statistic = Callable[[Law], float]


def suits_bins(evidence: Evidence) -> bool:
    return evidence.n >= bins.FEWEST


def plain(statistic: Statistic, evidence: Evidence, error: float, upper: bool) -> float:
    """The 1 − δ quantile of a statistic over resamples of the totals, or its δ quantile."""
    if statistic not in evidence.resampled:
        evidence.resampled[statistic] = _on_resamples(statistic, evidence.ranked)
    return _percentile(evidence.resampled[statistic], error, upper)


def binned(statistic: Statistic, evidence: Evidence, error: float, upper: bool) -> float:
    """The same for a large sample, with each total moved to the middle of its bin."""
    if statistic not in evidence.resampled:
        evidence.resampled[statistic] = _on_binned_resamples(statistic, evidence.ranked)
    return _percentile(evidence.resampled[statistic], error, upper)


def _percentile(results: list[float], error: float, upper: bool) -> float:
    return float(np.quantile(results, 1 - error if upper else error))


def _on_resamples(statistic: Statistic, ranked: Floats) -> list[float]:
    rng = np.random.default_rng(_SEED)
    n = len(ranked)
    results = []
    for _ in range(_RESAMPLES):
        # Repeating each value in place keeps the resample sorted.
        times_drawn = np.bincount(rng.integers(n, size=n), minlength=n)
        results.append(statistic(Law.of_sample(np.repeat(ranked, times_drawn))))
    return results


def _on_binned_resamples(statistic: Statistic, ranked: Floats) -> list[float]:
    rng = np.random.default_rng(_SEED)
    n = len(ranked)
    middles, shares = bins.middles(ranked)
    binning_bias = statistic(Law.of_ranked(middles, shares)) - statistic(Law.of_sample(ranked))
    results = []
    for _ in range(_RESAMPLES):
        drawn_shares = rng.multinomial(n, shares) / n
        results.append(statistic(Law.of_ranked(middles, drawn_shares)) - binning_bias)
    return results
