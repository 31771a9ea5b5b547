"""Compiled passes over the rows of a log, in which episodes may be interleaved.

A *code* numbers a row's label, such as its episode's id, from 0 in order of first appearance.

Arrays with an entry for each row are allocated outside the compiled loops, because numpy asks for
huge pages, which fill much sooner.
"""

import numpy as np
import pandas as pd

from mcp_gym.aliases import Floats, Ints
from mcp_gym.compilation import compiled


def factorize(ids: Ints) -> tuple[Ints, Ints]:
    """Each row's code, and the id behind each code, as ``pandas.factorize`` gives them."""
    bound = upper_bound(ids)
    if not 0 <= bound <= 2 * len(ids):
        return pd.factorize(ids)
    # Small ids, as nearly all are, can index an array, which is quicker than hashing them.
    codes = np.empty(len(ids), np.int32)
    distinct = _fill_codes(ids, bound, codes)
    return codes, distinct


def factorize_pairs(first: Ints, second: Ints) -> Ints:
    """A code for each different pair of codes."""
    pairs = first.astype(np.int64) * (int(second.max()) + 1) + second
    codes, _ = factorize(pairs)
    return codes


def upper_bound(values: Ints) -> int:
    """A number from the largest value to its double, or a negative one if any value is negative.

    It takes one pass, where the least and the largest would take two.
    """
    return int(np.bitwise_or.reduce(values))


def count_steps(episodes: Ints, episode_count: int) -> tuple[Ints, Ints]:
    """For each row, the number of earlier rows in its episode; and for each episode, its rows."""
    ages = np.empty(len(episodes), np.int32)
    lengths = _fill_ages(episodes, episode_count, ages)
    return ages, lengths


@compiled
def _fill_codes(ids: Ints, bound: int, codes: Ints) -> Ints:
    code_of_id = np.full(bound + 1, -1, np.int32)
    distinct = np.empty(bound + 1, np.int64)
    count = 0
    for row in range(len(ids)):
        if code_of_id[ids[row]] < 0:
            code_of_id[ids[row]] = count
            distinct[count] = ids[row]
            count += 1
        codes[row] = code_of_id[ids[row]]
    return distinct[:count]


@compiled
def _fill_ages(episodes: Ints, episode_count: int, ages: Ints) -> Ints:
    lengths = np.zeros(episode_count, np.int32)
    for row in range(len(episodes)):
        ages[row] = lengths[episodes[row]]
        lengths[episodes[row]] += 1
    return lengths


@compiled
def add_weighted(
    sums: Floats,
    values: Floats,
    episodes: Ints,
    ages: Ints,
    weights: Floats,
    low: float,
    high: float,
) -> None:
    """Add ``weights[age] * clip(value, low, high)`` to the sum of each row's episode.

    Rows whose age has no weight are skipped.
    """
    episode = 0
    total = sums[0]  # stays in a register for as long as the episode stays the same
    for row in range(len(episodes)):
        if episodes[row] != episode:
            sums[episode] = total
            episode = episodes[row]
            total = sums[episode]
        if ages[row] < len(weights):
            total += weights[ages[row]] * min(max(values[row], low), high)
    sums[episode] = total
