"""Bins of neighbouring values, which stand for a large sample in a search or a resample."""

import math

import numpy as np

from mcp_gym.aliases import Floats, Ints

#: The fewest values that are worth binning.
FEWEST = 20_000
_BINS = 10  # times √n, so that each spans under a third of its ranks' standard deviation
_JUMPS = 500  # the widest gaps between values, which no bin spans


def middles(ranked: Floats) -> tuple[Floats, Floats]:
    """The middle value of each bin of a sample sorted downward, and the bin's share of it."""
    edges = _edges(ranked)
    return ranked[(edges[:-1] + edges[1:]) // 2], np.diff(edges) / len(ranked)


def means(ranked: Floats) -> tuple[Floats, Floats]:
    """The same, with each bin's mean."""
    edges = _edges(ranked)
    return np.add.reduceat(ranked, edges[:-1]) / np.diff(edges), np.diff(edges) / len(ranked)


def _edges(ranked: Floats) -> Ints:
    n = len(ranked)
    angles = np.linspace(0, math.pi / 2, round(_BINS * math.sqrt(n)))
    by_rank = np.rint(n * np.sin(angles) ** 2).astype(np.int64)
    by_gap = np.argpartition(np.diff(ranked), _JUMPS)[:_JUMPS] + 1
    return np.union1d(by_rank, by_gap)
