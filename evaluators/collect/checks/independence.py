"""Tests of whether a sequence could be independent draws from one law.

Every order of such draws is equally likely, so each test has an exact chance of a false alarm,
whatever the law and its ties. See "Tests of independence" in docs/methods.md.
"""

import math
from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np
from scipy.special import gammaln, logsumexp

from mcp_gym.aliases import Bools, Floats, Ints

#: The logarithm of the level of each comparison. An alarm refuses a run, so it must be rare.
_LOG_FALSE_ALARM = math.log(1e-8)
#: Values are split into high and low at each of these, to see a change in either tail too.
_QUANTILES = (0.1, 0.5, 0.9)


def drifts(values: Floats) -> bool:
    """Whether high values gather in one half of the sequence, or form too few or too many runs."""
    count = len(values)
    half = count // 2
    for is_high in _splits(values):
        highs = int(is_high.sum())
        early_highs = int(is_high[:half].sum())
        if _is_extreme(early_highs, total=count, marked=highs, drawn=half):
            return True
        # The number of runs of k highs among n values is hypergeometric too, with n - k + 1 marked.
        follows_a_high = np.concatenate([[False], is_high[:-1]])
        runs = int(np.count_nonzero(is_high & ~follows_a_high))
        if _is_extreme(runs, total=count, marked=count - highs + 1, drawn=highs):
            return True
    return False


def odd_group(values: Floats, groups: Ints) -> int | None:
    """A group with far more, or far fewer, high values than its share, if there is one."""
    sizes = np.bincount(groups)
    for is_high in _splits(values):
        all_highs = int(is_high.sum())
        highs = np.bincount(groups, weights=is_high).astype(int)
        # There may be thousands of groups, but few distinct counts.
        for size, found in set(zip(sizes.tolist(), highs.tolist(), strict=True)):
            if _is_extreme(
                found, total=len(values), marked=all_highs, drawn=size, comparisons=len(sizes)
            ):
                return int(np.flatnonzero((sizes == size) & (highs == found))[0])
    return None


def is_periodic(outcomes: Sequence[Hashable]) -> bool:
    """Whether nearly every outcome repeats the one a fixed number of places before it.

    With n outcomes of k kinds, at most C(n, m)·k^(lag + m) sequences repeat at a lag with m
    exceptions. That is compared with the number of orders, for each of under n² lags and counts.
    """
    codes = {outcome: code for code, outcome in enumerate(dict.fromkeys(outcomes))}
    sequence = np.array([codes[outcome] for outcome in outcomes])
    count = len(sequence)
    log_orders = _log_orders(outcomes)
    for lag in range(1, count // 2 + 1):
        exceptions = np.count_nonzero(sequence[lag:] != sequence[:-lag])
        log_as_regular = _log_choose(count, exceptions) + (lag + exceptions) * math.log(len(codes))
        if log_as_regular + 2 * math.log(count) - log_orders < _LOG_FALSE_ALARM:
            return True
    return False


def repeated_rows(rows: Sequence[Floats], length: int) -> int:
    """How many rows share their first ``length`` values, if more than chance allows; otherwise 0.

    Some k of r rows open in the same order with a chance of at most r^k / (orders)^(k − 1).
    """
    openings = [tuple(row[:length].tolist()) for row in rows if len(row) >= length]
    for opening, repeats in Counter(openings).items():
        log_chance = repeats * math.log(len(openings)) - (repeats - 1) * _log_orders(opening)
        if log_chance < _LOG_FALSE_ALARM:
            return repeats
    return 0


def _splits(values: Floats) -> list[Bools]:
    """For each of a few quantiles, which values are high. Each split has both highs and lows."""
    splits = []
    for cut in np.unique(np.quantile(values, _QUANTILES, method="lower")):
        # Nothing is above the greatest value, so there the ties are the highs.
        is_high = values > cut if cut < values.max() else values >= cut
        if not is_high.all():
            splits.append(is_high)
    return splits


def _is_extreme(found: int, *, total: int, marked: int, drawn: int, comparisons: int = 1) -> bool:
    """Whether a hypergeometric count is far out on either side, as one of several comparisons."""
    possible = np.arange(max(0, drawn + marked - total), min(marked, drawn) + 1)
    log_ways = _log_choose(marked, possible) + _log_choose(total - marked, drawn - possible)
    at_most = logsumexp(log_ways[possible <= found])
    at_least = logsumexp(log_ways[possible >= found])
    log_chance = min(at_most, at_least) - _log_choose(total, drawn)
    return bool(log_chance + math.log(comparisons) < _LOG_FALSE_ALARM)


def _log_choose(total: int, chosen: Ints | int | np.intp) -> Floats:
    return np.asarray(gammaln(total + 1) - gammaln(chosen + 1) - gammaln(total - chosen + 1))


def _log_orders(items: Sequence[Hashable]) -> float:
    """The logarithm of the number of distinct orders of the items."""
    return math.lgamma(len(items) + 1) - sum(math.lgamma(n + 1) for n in Counter(items).values())
