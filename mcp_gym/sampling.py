"""Drawing from rows of probabilities in constant time: Walker's alias method, on exact integers.

A row's probabilities become integer weights that sum to 2⁵³. They are poured into 2ᵏ columns of
equal capacity, so that each column holds at most two outcomes: its own, and above that its *alias*.

    weights 5, 2, 1, 0 in four columns of 2:    A  B  A  A
                                                A  B  C  A

The top k bits of one 53-bit draw choose a column, and one comparison chooses within it. No weight
is rounded to zero, so every outcome of positive probability can occur.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np

from mcp_gym.aliases import Floats, Ints

#: The random bits in a uniform double.
BITS = 53
_ROWS_AT_ONCE = 512  # so that running sums of weights fit in 63 bits


class Draws(Protocol):
    """As much of a numpy ``Generator`` as a process needs."""

    def random(self, size: Any, /) -> Floats: ...

    def normal(self, loc: float, scale: float, size: tuple[int, ...], /) -> Floats: ...


class AliasTable(NamedTuple):
    """The columns of all the rows, end to end. The fields are the first arguments of `pick`.

    Attributes
    ----------
    first_column
        For each row, where its columns begin.
    shift
        For each row, the base-2 logarithm of a column's capacity.
    threshold
        For each column, the least draw that selects its alias.
    outcomes
        For each column, its own outcome and then its alias. Outcomes are numbered across all rows.
    """

    first_column: Ints
    shift: Ints
    threshold: Ints
    outcomes: Ints

    @classmethod
    def build(cls, start: Ints, probability: Floats) -> "AliasTable":
        """Pack rows, where row ``r`` is ``probability[start[r]:start[r + 1]]``."""
        sizes = np.diff(start)
        column_bits = np.ceil(np.log2(sizes)).astype(np.int64)
        shift = BITS - column_bits
        widths = 1 << column_bits
        edges = np.concatenate([[0], np.cumsum(widths)])
        n_columns = edges[-1]

        # Each outcome starts in a column of its own. The columns that pad a row start empty.
        place_in_row = np.arange(n_columns) - np.repeat(edges[:-1], widths)
        has_outcome = place_in_row < np.repeat(sizes, widths)
        weights = np.zeros(n_columns, dtype=np.int64)
        weights[has_outcome] = _integer_weights(start, probability)

        capacity = np.repeat(1 << shift, widths)
        alias = np.arange(n_columns)
        for first_row in range(0, len(sizes), _ROWS_AT_ONCE):
            end_row = min(first_row + _ROWS_AT_ONCE, len(sizes))
            columns = slice(edges[first_row], edges[end_row])
            _level(weights[columns], capacity[columns], alias[columns])

        own_outcome = (np.cumsum(has_outcome) - 1).astype(np.int32)
        return cls(
            first_column=edges[:-1],
            shift=shift,
            threshold=place_in_row * capacity + weights,
            outcomes=np.stack([own_outcome, own_outcome[alias]], axis=1).ravel(),
        )

    @classmethod
    def of(cls, probabilities: Floats) -> tuple["AliasTable", Ints]:
        """Pack the rows of a dense matrix. Also return each outcome's column in the matrix."""
        rows, columns = np.nonzero(probabilities)
        start = np.searchsorted(rows, np.arange(len(probabilities) + 1))
        return cls.build(start, probabilities[rows, columns]), columns

    def draw(self, rows: Ints | int, rng: Draws) -> Ints:
        """Draw an outcome for each of an array of rows. One row gives a numpy scalar."""
        size = rows.shape if isinstance(rows, np.ndarray) else None
        bits = np.int64(rng.random(size) * 2.0**BITS)
        drawn: Ints = pick(self.first_column, self.shift, self.threshold, self.outcomes, rows, bits)
        return drawn


def pick(
    first_column: Ints,
    shift: Ints,
    threshold: Ints,
    outcomes: Ints,
    row: Ints | np.integer[Any] | int,
    bits: Ints | np.integer[Any] | int,
) -> Any:
    """The outcome that 53 random bits select in a row. Serves scalars, arrays and numba."""
    column = first_column[row] + (bits >> shift[row])
    takes_alias = bits >= threshold[column]
    # This is the innermost loop of the compiled simulator. A branch here would be mispredicted, and
    # 2 * column would not stay unsigned, so that numba would check it for a negative index.
    return outcomes[column + column + takes_alias]


def _integer_weights(start: Ints, probability: Floats) -> Ints:
    """Round each row to weights of at least 1 that sum to 2⁵³."""
    row_starts = start[:-1]
    weights: Ints = np.maximum(np.rint(probability * 2.0**BITS), 1).astype(np.int64)
    # The first of a row's largest weights absorbs what rounding has added or removed.
    row_maximum = np.repeat(np.maximum.reduceat(weights, row_starts), np.diff(start))
    largest = np.flatnonzero(weights == row_maximum)
    first_largest = largest[np.searchsorted(largest, row_starts)]
    weights[first_largest] += (1 << BITS) - np.add.reduceat(weights, row_starts)
    return weights


def _level(weights: Ints, capacity: Ints, alias: Ints) -> None:
    """Fill the light columns from the heavy ones, in place.

    On entry each column is its own ``alias``. On return that is the column that fills it up, and
    ``weights`` is what each keeps of its own outcome.

    Lay the light columns' deficits end to end, and the heavy columns' excesses beside them. A light
    column is filled by the heavy one in whose excess its deficit begins. That may take more than
    the excess, and then the heavy column is itself filled by the next. A row's deficits and
    excesses have the same sum, so rows never mix.
    """
    light = np.flatnonzero(weights < capacity)
    heavy = np.flatnonzero(weights > capacity)
    deficit = capacity[light] - weights[light]
    deficit_ends = np.cumsum(deficit)
    excess_ends = np.cumsum(weights[heavy] - capacity[heavy])

    column = alias.copy()
    donors = heavy[np.searchsorted(excess_ends, deficit_ends - deficit, side="right")]
    alias[light] = column[donors]

    overdrawn = deficit_ends[np.searchsorted(deficit_ends, excess_ends)] - excess_ends
    weights[heavy] = capacity[heavy] - overdrawn
    alias[heavy[:-1]] = column[heavy[1:]]
