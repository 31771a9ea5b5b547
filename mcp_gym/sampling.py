"""The sampling kernel: Walker's alias method on exact integers.

A row of probabilities becomes integer weights that sum to 2⁵³, packed into a power-of-two number
of equal columns with at most two outcomes each. The top bits of one 53-bit draw choose a column
and one comparison chooses within it, so a draw takes constant time and every outcome of positive
probability can occur.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np

from mcp_gym.aliases import Floats, Ints

BITS = 53
_ROWS_AT_ONCE = 512  # so that running sums of weights fit in 63 bits


class Draws(Protocol):
    """As much of a numpy ``Generator`` as a process needs."""

    def random(self, size: Any, /) -> Any: ...

    def normal(self, loc: float, scale: float, size: Any, /) -> Any: ...


class AliasTable(NamedTuple):
    """Rows of outcomes, ready for `pick`."""

    first_column: Ints
    shift: Ints
    threshold: Ints
    outcomes: Ints

    @classmethod
    def build(cls, start: Ints, probability: Floats) -> "AliasTable":
        """Pack rows, where row ``r`` is ``probability[start[r]:start[r + 1]]``."""
        sizes = np.diff(start)
        shift = BITS - np.ceil(np.log2(sizes)).astype(np.int64)
        columns = 1 << (BITS - shift)
        edges = np.concatenate([[0], np.cumsum(columns)])
        place = np.arange(edges[-1]) - np.repeat(edges[:-1], columns)
        real = place < np.repeat(sizes, columns)
        weights = np.zeros(edges[-1], dtype=np.int64)
        weights[real] = _integer_weights(start, probability)
        capacity = np.repeat(1 << shift, columns)
        alias = np.arange(edges[-1])
        for row in range(0, len(sizes), _ROWS_AT_ONCE):
            part = slice(edges[row], edges[min(row + _ROWS_AT_ONCE, len(sizes))])
            _level(weights[part], capacity[part], alias[part])
        outcome = (np.cumsum(real) - 1).astype(np.int32)
        pairs = np.stack([outcome, outcome[alias]], axis=1).ravel()
        return cls(edges[:-1], shift, place * capacity + weights, pairs)

    @classmethod
    def of(cls, probabilities: Floats) -> tuple["AliasTable", Ints]:
        """Pack the rows of a dense matrix. Also return each outcome's column in the matrix."""
        rows, columns = np.nonzero(probabilities)
        start = np.searchsorted(rows, np.arange(len(probabilities) + 1))
        return cls.build(start, probabilities[rows, columns]), columns

    def draw(self, rows: Any, rng: Draws) -> Any:
        """Draw one outcome's index for a row, or for each of an array of rows."""
        bits = np.int64(rng.random(getattr(rows, "shape", None) or None) * 2.0**BITS)
        return pick(self.first_column, self.shift, self.threshold, self.outcomes, rows, bits)


def pick(first_column: Any, shift: Any, threshold: Any, outcomes: Any, row: Any, bits: Any) -> Any:
    """The outcome that 53 random bits select in a row. Serves scalars, arrays and numba."""
    column = first_column[row] + (bits >> shift[row])
    return outcomes[column + column + (bits >= threshold[column])]


def _integer_weights(start: Ints, probability: Floats) -> Ints:
    """Round each row to weights of at least 1; its largest entry absorbs the difference."""
    weights: Ints = np.maximum(np.rint(probability * 2.0**BITS), 1).astype(np.int64)
    largest = np.repeat(np.maximum.reduceat(weights, start[:-1]), np.diff(start))
    candidates = np.flatnonzero(weights == largest)
    absorbing = candidates[np.searchsorted(candidates, start[:-1])]
    weights[absorbing] += (1 << BITS) - np.add.reduceat(weights, start[:-1])
    return weights


def _level(weights: Ints, capacity: Ints, alias: Ints) -> None:
    """Fill light columns from heavy ones, in place, leaving what each keeps for itself.

    Lay the deficits end to end, and the excesses too. A light column draws on the heavy one under
    its start; a heavy one that gives too much draws on the next. Each row balances, so rows never
    mix.
    """
    light, heavy = np.flatnonzero(weights < capacity), np.flatnonzero(weights > capacity)
    deficit = capacity[light] - weights[light]
    owed, offered = np.cumsum(deficit), np.cumsum(weights[heavy] - capacity[heavy])
    own = alias.copy()
    alias[light] = own[heavy[np.searchsorted(offered, owed - deficit, side="right")]]
    alias[heavy[:-1]] = own[heavy[1:]]
    weights[heavy] = capacity[heavy] - (owed[np.searchsorted(owed, offered)] - offered)
