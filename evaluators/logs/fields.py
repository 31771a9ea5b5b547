"""What else a log holds of each step: probabilities, observations and actions."""

import re
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from evaluators.data.batches import snapshot
from evaluators.logs.column import Column, as_text
from evaluators.logs.names import key
from evaluators.logs.numerals import is_number
from evaluators.logs.off_policy import LOGARITHM, Columns, OffPolicy
from evaluators.logs.table import Table
from mcp_gym.aliases import Array, Floats

_USUAL_NAMES = {
    "observation": ("observation", "observations", "obs", "state", "context"),
    "action": ("action", "actions"),
}
_LOG_OF_ZERO = ("-inf", "-infinity")
_NUMBERED = re.compile(r"(.*?)[\s_.\[(-]*(\d+)[\])]?")


class Fields(Protocol):
    """Each gives a value for every step of a log, in the log's own order."""

    def numbers(self, name: str, option: str, *, logarithms: bool) -> Floats:
        """The column that the user named in ``option``. Logarithms may be minus infinity."""

    def values(self, option: str, columns: Columns) -> Array:
        """The observations or the actions, from the user's ``columns`` or else the usual ones."""


@dataclass(frozen=True)
class TableFields:
    table: Table

    def numbers(self, name: str, option: str, *, logarithms: bool) -> Floats:
        column = _named(self.table, name, option)
        if not logarithms:
            return column.numbers()
        if column.is_numeric:
            impossible = np.isneginf(column.cells.to_numpy(np.float64, na_value=np.nan))
        else:
            impossible = as_text(column.cells).str.lower().isin(_LOG_OF_ZERO).to_numpy(bool)
        if impossible.any():
            zero = 0 if column.is_numeric else "0"
            column = replace(column, cells=column.cells.mask(impossible, zero))
        return np.where(impossible, -np.inf, column.numbers())

    def values(self, option: str, columns: Columns) -> Array:
        if columns is not None and not isinstance(columns, str):
            return _vectors([self.table.named(name, option) for name in columns])
        if columns is not None and self.table.header.spelled(columns):
            return _cells(self.table.named(columns, option))
        names = _USUAL_NAMES[option] if columns is None else [columns]
        found = {name: parts for name in names if (parts := self._family(name, option))}
        if len(found) != 1:
            problem = f"both {' and '.join(map(repr, found))}" if found else f"no {names[0]!r}"
            raise ValueError(
                f"a policy must be asked about each step's {option}, and {self.table.header}, with "
                f"{problem}; name its column or columns with {option}= (--{option})"
            )
        ((name, parts),) = found.items()
        return _cells(parts[0]) if key(parts[0].name) == key(name) else _vectors(parts)

    def _family(self, name: str, option: str) -> list[Column]:
        """The column of this name, or else those that number its parts, as ``obs_0`` does."""
        columns = self.table.columns
        matches = [(_NUMBERED.fullmatch(column.name), column) for column in columns]
        parts = [(int(m[2]), column) for m, column in matches if m and key(m[1]) == key(name)]
        is_a_column = bool(self.table.header.spelled(name))
        if not parts:
            return [self.table.named(name, option)] if is_a_column else []
        if is_a_column:  # the other may be the next step's, as in obs and obs2
            raise ValueError(
                f"{self.table.source} has both {name!r} and {parts[0][1].name!r}; say which is "
                f"each step's {option}, with {option}= (--{option})"
            )
        parts.sort(key=lambda part: part[0])
        numbers = [number for number, _ in parts]
        if numbers[0] > 1 or numbers != list(range(numbers[0], numbers[0] + len(numbers))):
            raise ValueError(
                f"the parts of {name!r} in {self.table.source} are numbered {numbers}, with a gap "
                "or a repeat; list the columns that are meant"
            )
        return [column for _, column in parts]


def probability_columns(table: Table, asked: OffPolicy | None) -> list[Column]:
    """Whatever they are called, such as "policy", these do not tell runs apart."""
    policies = {} if asked is None else {"behaviour": asked.behaviour, "target": asked.target}
    return [
        _named(table, given.removeprefix(LOGARITHM), option)
        for option, given in policies.items()
        if isinstance(given, str)
    ]


def _named(table: Table, name: str, option: str) -> Column:
    """A table has an info key as a column, as it has for a cost."""
    is_key = name.startswith("info:") and not table.header.spelled(name)
    return table.named(name.removeprefix("info:") if is_key else name, option)


def _vectors(columns: list[Column]) -> Array:
    return np.stack([_numbers(column) for column in columns], axis=1)


def _numbers(column: Column) -> Array:
    """Whole numbers stay whole, unless the table stores them as floats."""
    values = column.numbers()
    is_whole = column.cells.dtype.kind != "f" and not (values % 1).any()
    return values.astype(np.int64) if is_whole else values


def _cells(column: Column) -> Array:
    """Numbers, labels, arrays, or objects such as dicts."""
    first = column.cells.iloc[0]
    if isinstance(first, dict | tuple):
        return np.fromiter(map(snapshot, column.cells), object, len(column.cells))
    if isinstance(first, list | np.ndarray):
        return _arrays(column)
    if column.is_numeric or is_number(column.labels.iloc[0]):
        return _numbers(column)
    labels = column.labels
    column.require_labels((labels != "").to_numpy(bool), "is missing")
    column.require_labels(
        ~labels.str.match(r"[\[({]").to_numpy(bool),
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
