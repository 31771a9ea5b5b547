"""`Law`: a finite law of costs. Samples, the edges of bands and exact solutions are all laws."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from evaluators.bounds.evidence import downward
from mcp_gym import checks as check
from mcp_gym.aliases import Floats


@dataclass(frozen=True, eq=False)
class Law:
    """Values sorted downward, with positive weights that sum to 1.

    ``episodes`` is the size of the sample, if the law is one.
    """

    values: Floats
    weights: Floats
    episodes: int | None = None

    @classmethod
    def of(cls, values: ArrayLike, weights: ArrayLike | None = None) -> "Law":
        """Validate and sort a user's values. Weights need not sum to 1."""
        values = check.vector("values", values)
        if weights is None:
            return cls.of_sample(downward(values))
        weights = check.vector("weights", weights)
        if weights.shape != values.shape:
            raise ValueError(f"weights must have shape {values.shape}, got {weights.shape}")
        if weights.min() < 0 or weights.max() == 0:
            raise ValueError(f"weights must be non-negative and not all zero, got {weights.min()}")
        scaled = weights / weights.max()  # so that their sum cannot overflow
        order = np.argsort(-values)
        return cls.of_ranked(values[order], scaled[order] / scaled.sum())

    @classmethod
    def of_sample(cls, ranked: Floats) -> "Law":
        """Equal weights on values that are already sorted downward."""
        n = len(ranked)
        return cls(ranked, np.broadcast_to(1 / n, ranked.shape), episodes=n)

    @classmethod
    def of_ranked(cls, ranked: Floats, weights: Floats) -> "Law":
        """Values that are already sorted downward. Those with no weight are dropped."""
        has_weight = weights > 0
        return cls(ranked[has_weight], weights[has_weight])

    @property
    def survival(self) -> Floats:
        """The weight on each value and all before it."""
        return np.minimum(np.cumsum(self.weights), 1.0)

    @property
    def spread(self) -> float:
        """The worst value less the best."""
        return float(self.values[0] - self.values[-1])

    def mean(self, values: Floats) -> float:
        """The expectation of ``values``, one for each of the law's own or for the first few."""
        if self.episodes:
            return float(np.sum(values)) / self.episodes
        return float(np.sum(values * self.weights[: len(values)]))

    def quantile_index(self, share: float) -> int:
        """The index of the least value with at most ``share`` of the weight above it."""
        # The margin stops rounding from moving the index: 1 − 0.95 is not 5/100 in binary.
        share = share * (1 + 1e-12) + 2e-16
        if self.episodes:
            index = int(share * self.episodes)
        else:
            index = int(self.survival.searchsorted(share, "right"))
        return min(index, len(self.values) - 1)
