"""`Table`: the columns that matter, from any source, and their cells as arrays."""

import reprlib
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from evaluators.logs import numerals
from evaluators.logs.columns import Columns
from evaluators.logs.loops import renumbered
from mcp_gym.aliases import Array, Bools, Floats, Ints

_TRUE = ["true", "t", "yes", "y", "1", "1.0", "1,0", "wahr", "vrai", "verdadero"]
_FALSE = ["false", "f", "no", "n", "0", "0.0", "0,0", "falsch", "faux", "falso"]


@dataclass(frozen=True)
class Table:
    """Arrow columns by role, with what is needed to point at a row of the source.

    Attributes
    ----------
    first_row
        The number in the source of its first row of data: 0 unless it is text.
    positions
        Where each row was among the source's rows of data, if some have been left out.
    decimal
        The decimal mark that the user gave, if any.
    doubt_points
        Whether 1.234 might be a thousand and more, as in a file with semicolons.
    """

    source: str
    columns: Columns
    cells: dict[str, Any]
    decimal: str | None
    first_row: int = 0
    positions: Ints | None = None
    doubt_points: bool = False

    def __len__(self) -> int:
        return len(next(iter(self.cells.values())))

    def __contains__(self, role: str) -> bool:
        return role in self.cells

    def where(self, index: int) -> str:
        row = self.first_row + (index if self.positions is None else int(self.positions[index]))
        return f"{self.source}, row {row}" + ("" if self.first_row else " (counting from 0)")

    def take(self, rows: Ints) -> "Table":
        cells = {role: column.take(rows) for role, column in self.cells.items()}
        positions = rows if self.positions is None else self.positions[rows]
        return replace(self, cells=cells, positions=positions)

    def numbers(self, role: str) -> Floats:
        return self._numeric(role).astype(np.float64, copy=False)

    def counts(self, role: str) -> Ints:
        """A column of whole numbers, none negative."""
        values = self._numeric(role)
        if values.dtype.kind == "f" or not 0 <= _ceiling(values) < 2**53:
            good = (values >= 0) & (values < 2**53) & (values == np.floor(values))
            self._require(
                role, good, "is not a whole number from 0 up; correct it, or rename the column"
            )
        return values.astype(np.int64, copy=False)

    def flags(self, role: str) -> Bools:
        if pa.types.is_boolean(self.cells[role].type):
            return _unpacked(self._filled(role).combine_chunks())
        if _is_numeric(self.cells[role]):
            values = self._numeric(role)
            true: Bools = values != 0
            good = values == true
        else:
            text = pc.utf8_lower(self._text(role))
            true, false = (_array(pc.is_in(text, pa.array(words))) for words in (_TRUE, _FALSE))
            good = true | false
        self._require(role, good, "is not a flag; write true or false, or 1 or 0")
        return true

    def labels(self, role: str) -> tuple[Ints, Array]:
        """Each row's label as a number from 0, in order of first appearance, and the labels."""
        column = self._filled(role)
        if _is_numeric(column):
            return _factorized(self._numeric(role))
        if not pa.types.is_dictionary(column.type):
            column = self._text(role).dictionary_encode()
        column = column.combine_chunks()
        # Cleaning the dictionary is much quicker than cleaning every row.
        spelled = _array(_trimmed(column.dictionary))
        same, names = pd.factorize(spelled)
        indices = _array(column.indices)
        codes, used = _factorized(indices if len(names) == len(spelled) else same[indices])
        for blank in np.flatnonzero(names[used] == ""):
            self._require(role, codes != blank, "")
        return codes, names[used]

    def _numeric(self, role: str) -> Array:
        column = self._filled(role)
        if not _is_numeric(column):
            text = self._text(role)
            try:
                column = numerals.parse(text, self.decimal, self.doubt_points)
            except numerals.BadNumeral as bad:
                self._refuse(role, bad.index, bad.problem)
        values = _array(column)
        if values.dtype.kind == "f":
            self._require(role, np.isfinite(values), "is not a finite number; correct it")
        return values

    def _text(self, role: str) -> Any:
        column = self._filled(role)
        try:
            return _trimmed(column)
        except pa.ArrowException:
            self._refuse(role, 0, f"is a {column.type}; a cell must hold one number or word")

    def _filled(self, role: str) -> Any:
        column = self.cells[role]
        if column.null_count:
            self._require(role, _array(column.is_valid()), "")
        return column

    def _require(self, role: str, good: Bools, problem: str) -> None:
        if not good.all():
            self._refuse(role, int(good.argmin()), problem)

    def _refuse(self, role: str, index: int, problem: str) -> NoReturn:
        value, name = self.cells[role][index].as_py(), self.columns.name(role) or role
        if value is None or not str(value).strip():
            raise ValueError(
                f"{self.where(index)}: {name} is empty; fill it in, since leaving out an episode "
                "or a step would void the certificate"
            ) from None
        raise ValueError(f"{self.where(index)}: {name} {reprlib.repr(value)} {problem}") from None


def _factorized(values: Array) -> tuple[Ints, Array]:
    # Ids are nearly always small whole numbers, and those need no hashing.
    if values.dtype.kind in "iu" and 0 <= (most := _ceiling(values)) <= 2 * len(values):
        return renumbered(values, most)
    return pd.factorize(values)


def _ceiling(values: Ints) -> int:
    """In one pass: negative if any value is, and otherwise between the largest and its double."""
    return int(np.bitwise_or.reduce(values))


def _is_numeric(column: Any) -> bool:
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)
    return any(is_kind(column.type) for is_kind in kinds)


def _trimmed(column: Any) -> Any:
    return pc.utf8_trim_whitespace(column.cast(pa.string()))


def _unpacked(flags: Any) -> Bools:
    """Arrow's bits as bytes, ten times as quickly as by its own conversion."""
    bits = np.unpackbits(np.frombuffer(flags.buffers()[1], np.uint8), bitorder="little")
    return bits[flags.offset : flags.offset + len(flags)].view(bool)


def _array(column: Any) -> Array:
    return np.asarray(column.to_numpy(zero_copy_only=False))
