"""What judging another policy needs of each step: probabilities, observations and actions."""

import re
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from evaluators.data.batches import snapshot
from evaluators.logs.off_policy import ColumnNames
from evaluators.logs.tables.column import Column, as_text
from evaluators.logs.tables.names import normalized
from evaluators.logs.tables.numerals import is_number
from evaluators.logs.tables.table import Table
from mcp_gym.aliases import Array, Floats

_USUAL_NAMES = {
    "observation": ("observation", "observations", "obs", "state", "context"),
    "action": ("action", "actions"),
}
_LOG_OF_ZERO = ("-inf", "-infinity")
#: The name of one part of a vector, such as ``obs_0``, ``obs.0`` or ``obs[0]``.
_PART_NAME = re.compile(r"(?P<stem>.*?)[\s_.\[(-]*(?P<number>\d+)[\])]?")


class Fields(Protocol):
    """A table or a dataset. Each method gives a value for every step, in the log's own order."""

    def probabilities(self, name: str, option: str, *, logarithms: bool) -> Floats:
        """The column that the user named in ``option``. Logarithms may be minus infinity."""

    def values(self, option: str, columns: ColumnNames) -> Array:
        """Each ``"observation"`` or ``"action"``, from the user's ``columns`` or the usual ones."""


@dataclass(frozen=True)
class TableFields:
    """The `Fields` of a table."""

    table: Table

    def probabilities(self, name: str, option: str, *, logarithms: bool) -> Floats:
        column = self.table.named(self.table.header.without_info_prefix(name), option)
        return _logarithms(column) if logarithms else column.numbers()

    def values(self, option: str, columns: ColumnNames) -> Array:
        if columns is None:
            return self._find(_USUAL_NAMES[option], option)
        if not isinstance(columns, str):
            return _vectors([self.table.named(name, option) for name in columns])
        if self.table.header.find_all(columns):
            return _cells(self.table.named(columns, option))
        return self._find((columns,), option)

    def _find(self, names: tuple[str, ...], option: str) -> Array:
        """The values under the one of these names that the table has, whole or in parts."""
        found = [name for name in names if self._columns_called(name, option)]
        if len(found) != 1:
            problem = f"both {' and '.join(map(repr, found))}" if found else f"no {names[0]!r}"
            raise ValueError(
                f"a policy must be asked about each step's {option}, and {self.table.header}, with "
                f"{problem}; name its column or columns with {option}= (--{option})"
            )
        columns = self._columns_called(found[0], option)
        is_whole = normalized(columns[0].name) == normalized(found[0])
        return _cells(columns[0]) if is_whole else _vectors(columns)

    def _columns_called(self, name: str, option: str) -> list[Column]:
        """The column of this name, or else those of its numbered parts, in order."""
        parts = self._numbered_parts(name)
        if self.table.header.find_all(name):
            if parts:  # the other may be the next step's, as in obs and obs2
                _, other = parts[0]
                raise ValueError(
                    f"{self.table.source} has both {name!r} and {other.name!r}; say which is each "
                    f"step's {option}, with {option}= (--{option})"
                )
            return [self.table.named(name, option)]
        numbers = [number for number, _ in parts]
        from_0 = list(range(len(parts)))
        from_1 = list(range(1, len(parts) + 1))
        if numbers not in (from_0, from_1):
            raise ValueError(
                f"the parts of {name!r} in {self.table.source} are numbered {numbers}, with a gap "
                "or a repeat; list the columns that are meant"
            )
        return [column for _, column in parts]

    def _numbered_parts(self, name: str) -> list[tuple[int, Column]]:
        parts = []
        for column in self.table.columns:
            match = _PART_NAME.fullmatch(column.name)
            if match and normalized(match["stem"]) == normalized(name):
                parts.append((int(match["number"]), column))
        return sorted(parts, key=lambda part: part[0])


def _logarithms(column: Column) -> Floats:
    """As `Column.numbers`, but minus infinity is allowed."""
    if column.is_numeric:
        is_log_of_zero = np.isneginf(column.cells.to_numpy(np.float64, na_value=np.nan))
    else:
        is_log_of_zero = as_text(column.cells).str.lower().isin(_LOG_OF_ZERO).to_numpy(bool)
    if is_log_of_zero.any():
        stand_in = 0 if column.is_numeric else "0"
        column = replace(column, cells=column.cells.mask(is_log_of_zero, stand_in))
    return np.where(is_log_of_zero, -np.inf, column.numbers())


def _vectors(columns: list[Column]) -> Array:
    return np.stack([_numbers(column) for column in columns], axis=1)


def _numbers(column: Column) -> Array:
    """Whole numbers stay whole, unless the table stores them as floats."""
    values = column.numbers()
    are_whole = column.cells.dtype.kind != "f" and not (values % 1).any()
    return values.astype(np.int64) if are_whole else values


def _cells(column: Column) -> Array:
    """A column of objects such as dicts, of arrays, of numbers or of labels, by its first cell."""
    first = column.cells.iloc[0]
    if isinstance(first, dict | tuple):
        return np.fromiter(map(snapshot, column.cells), object, len(column.cells))
    if isinstance(first, list | np.ndarray):
        return _arrays(column)
    if column.is_numeric or is_number(column.labels.iloc[0]):
        return _numbers(column)
    return _labels(column)


def _labels(column: Column) -> Array:
    labels = column.labels
    column.require_labels((labels != "").to_numpy(bool), "is missing")
    opens_a_bracket = labels.str.match(r"[\[({]").to_numpy(bool)
    column.require_labels(
        ~opens_a_bracket,
        "is an array as text; give each part a column, as in obs_0 and obs_1, or use Parquet",
    )
    return labels.to_numpy(str)[column.codes]


def _arrays(column: Column) -> Array:
    cells = column.cells.tolist()
    shape = np.shape(cells[0])
    for row, cell in enumerate(cells):
        if np.shape(cell) != shape:
            raise ValueError(f"{column.where(row)}: {column.name} does not have the shape {shape}")
    values = np.array(cells)
    if values.dtype == object:  # Parquet gives a matrix as an array of arrays
        values = np.array(values.tolist())
    if values.dtype.kind not in "fiub" or not np.isfinite(values).all():
        raise ValueError(f"each {column.name} must be an array of finite numbers")
    return values
