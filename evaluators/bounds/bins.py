"""Bins of neighbouring values, which stand for a large sample in a search or a resample.

No certified bound uses them. See docs/methods.md, "Large samples in bins".
"""

import math

import numpy as np

from mcp_gym.aliases import Floats, Ints

#: The fewest values that are worth binning.
FEWEST = 20_000
#: With this many times √n bins, each spans under a third of its ranks' standard deviation.
_BINS_PER_ROOT = 10
#: No bin spans one of this many widest gaps between values.
_WIDEST_GAPS = 500


def middles(values: Floats) -> tuple[Floats, Floats]:
    """The middle value of each bin, and the bin's share of the sample."""
    edges = _edges(values)
    middle_indices = (edges[:-1] + edges[1:]) // 2
    return values[middle_indices], np.diff(edges) / len(values)


def means(values: Floats) -> tuple[Floats, Floats]:
    """The mean of each bin, and the bin's share of the sample."""
    edges = _edges(values)
    sizes = np.diff(edges)
    return np.add.reduceat(values, edges[:-1]) / sizes, sizes / len(values)


def _edges(values: Floats) -> Ints:
    """The index at which each bin starts, and then the length of the sample."""
    n = len(values)
    angles = np.linspace(0, math.pi / 2, round(_BINS_PER_ROOT * math.sqrt(n)))
    by_rank = np.rint(n * np.sin(angles) ** 2).astype(np.int64)
    # The values fall, so the widest gaps are the least differences.
    by_gap = np.argpartition(np.diff(values), _WIDEST_GAPS)[:_WIDEST_GAPS] + 1
    return np.union1d(by_rank, by_gap)
