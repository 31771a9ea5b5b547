"""Compiled passes over the rows of a log, in which episodes may be interleaved.

Arrays with an entry for each row are allocated by numpy, whose huge pages fill much sooner.
"""

import numpy as np
import pandas as pd

from mcp_gym.aliases import Floats, Ints
from mcp_gym.compilation import compiled


def factorized(ids: Ints) -> tuple[Ints, Ints]:
    """Ids numbered by first appearance, and the id behind each number."""
    most = ceiling(ids)
    if not 0 <= most <= 2 * len(ids):
        return pd.factorize(ids)
    codes = np.empty(len(ids), np.int32)  # small ids, as nearly all are, need no hashing
    return codes, _renumber(ids, most, codes)


def paired(first: Ints, second: Ints) -> Ints:
    """A number for each different pair of codes, by first appearance."""
    codes, _ = factorized(first.astype(np.int64) * (int(second.max()) + 1) + second)
    return codes


def ceiling(values: Ints) -> int:
    """In one pass: negative if any value is, and otherwise between the largest and its double."""
    return int(np.bitwise_or.reduce(values))


def tally(codes: Ints, episodes: int) -> tuple[Ints, Ints]:
    """For each row, the earlier rows of its episode; and for each episode, all its rows."""
    ages = np.empty(len(codes), np.int32)
    return ages, _tally(codes, episodes, ages)


@compiled
def _renumber(ids: Ints, most: int, codes: Ints) -> Ints:
    number, labels, count = np.full(most + 1, -1, np.int32), np.empty(most + 1, np.int64), 0
    for row in range(len(ids)):
        if number[ids[row]] < 0:
            number[ids[row]], labels[count] = count, ids[row]
            count += 1
        codes[row] = number[ids[row]]
    return labels[:count]


@compiled
def _tally(codes: Ints, episodes: int, ages: Ints) -> Ints:
    lengths = np.zeros(episodes, np.int32)
    for row in range(len(codes)):
        ages[row] = lengths[codes[row]]
        lengths[codes[row]] += 1
    return lengths


@compiled
def add_weighted(
    values: Floats, low: float, high: float, codes: Ints, ages: Ints, weights: Floats, sums: Floats
) -> None:
    """Add weights[age] · value to each episode's sum, clipping values and skipping later ages."""
    episode, total = 0, sums[0]  # held in a register while the episode stays the same
    for row in range(len(codes)):
        if codes[row] != episode:
            sums[episode] = total
            episode, total = codes[row], sums[codes[row]]
        if ages[row] < len(weights):
            total += weights[ages[row]] * min(max(values[row], low), high)
    sums[episode] = total
