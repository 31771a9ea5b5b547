"""The bootstrap's resamples. They guarantee nothing."""

from collections.abc import Iterator

import numpy as np

from mcp_gym.aliases import Floats, Ints

RESAMPLES = 1000


def counts(n: int) -> Iterator[Ints]:
    """For each resample, the times that each of ``n`` episodes is drawn."""
    rng = np.random.default_rng(0)
    return (np.bincount(rng.integers(n, size=n), minlength=n) for _ in range(RESAMPLES))


def binned_shares(shares: Floats, n: int) -> Iterator[Floats]:
    """For each resample of ``n`` episodes, the share of it that falls in each bin."""
    rng = np.random.default_rng(0)
    return (rng.multinomial(n, shares) / n for _ in range(RESAMPLES))
