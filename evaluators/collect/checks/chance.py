"""Whether a sequence could be independent draws.

Every order of independent draws is equally likely, so each test here has an exact chance of a false
alarm, whatever the law and its ties.
"""

import math
from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np
from scipy.special import gammaln, logsumexp

from mcp_gym.aliases import Bools, Floats, Ints

#: The logarithm of a chance that is taken never to come up.
_NEVER = math.log(1e-8)
_LEVELS = (0.1, 0.5, 0.9)


def drifts(values: Floats) -> bool:
    """Whether high values gather at one end, or in runs."""
    count = len(values)
    for high in _splits(values):
        highs, half = int(high.sum()), count // 2
        runs = int(high[0]) + np.count_nonzero(high[1:] & ~high[:-1])
        if _is_extreme(int(high[:half].sum()), count, highs, half):
            return True
        # The number of runs of k highs among n is hypergeometric too.
        if _is_extreme(int(runs), count, count - highs + 1, highs):
            return True
    return False


def odd_group(values: Floats, groups: Ints) -> int | None:
    """A group with far more, or far fewer, high values than its share."""
    sizes = np.bincount(groups)
    for high in _splits(values):
        found = np.bincount(groups, weights=high).astype(int)
        for size, highs in set(zip(sizes.tolist(), found.tolist(), strict=True)):
            if _is_extreme(highs, len(values), int(high.sum()), size, tests=len(sizes)):
                return int(np.flatnonzero((sizes == size) & (found == highs))[0])
    return None


def is_periodic(outcomes: Sequence[Hashable]) -> bool:
    """Whether nearly every outcome repeats the one a fixed number of places before it.

    Few orders do: each is fixed by its lag, its first outcomes and its exceptions.
    """
    codes = {outcome: code for code, outcome in enumerate(dict.fromkeys(outcomes))}
    sequence = np.array([codes[outcome] for outcome in outcomes])
    count, orders = len(sequence), _log_orders(outcomes)
    for lag in range(1, count // 2 + 1):
        exceptions = np.count_nonzero(sequence[lag:] != sequence[:-lag])
        alike = _log_choose(count, exceptions) + (lag + exceptions) * math.log(len(codes))
        if alike + 2 * math.log(count) - orders < _NEVER:
            return True
    return False


def repeated_rows(rows: Sequence[Floats], length: int) -> int:
    """How many rows begin alike, if that is more than chance allows; otherwise 0."""
    openings = [tuple(row[:length].tolist()) for row in rows if len(row) >= length]
    for opening, copies in Counter(openings).items():
        if copies * math.log(len(openings)) - (copies - 1) * _log_orders(opening) < _NEVER:
            return copies
    return 0


def _splits(values: Floats) -> list[Bools]:
    """Which values are above each of a few quantiles."""
    cuts = np.unique(np.quantile(values, _LEVELS, method="lower"))
    splits = [values > cut if cut < values.max() else values >= cut for cut in cuts]
    return [high for high in splits if not high.all()]


def _is_extreme(found: int, total: int, marked: int, drawn: int, tests: int = 1) -> bool:
    """Whether a hypergeometric count is far out on either side."""
    possible = np.arange(max(0, drawn + marked - total), min(marked, drawn) + 1)
    weights = _log_choose(marked, possible) + _log_choose(total - marked, drawn - possible)
    tails = weights[possible <= found], weights[possible >= found]
    chance = min(map(logsumexp, tails)) - _log_choose(total, drawn)
    return bool(chance + math.log(tests) < _NEVER)


def _log_choose(total: int, chosen: Ints | int | np.intp) -> Floats:
    return np.asarray(gammaln(total + 1) - gammaln(chosen + 1) - gammaln(total - chosen + 1))


def _log_orders(items: Sequence[Hashable]) -> float:
    return math.lgamma(len(items) + 1) - sum(math.lgamma(n + 1) for n in Counter(items).values())
