"""`Column`: one column of a table, read as numbers, flags or labels."""

import reprlib
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from evaluators.logs import numerals
from evaluators.logs.loops import ceiling, factorized
from evaluators.logs.numerals import Text
from mcp_gym.aliases import Array, Bools, Floats, Ints

_TRUE = ["true", "t", "yes", "y", "1", "1.0", "1,0", "wahr", "vrai", "verdadero"]
_FALSE = ["false", "f", "no", "n", "0", "0.0", "0,0", "falsch", "faux", "falso"]
_EXACT_INTEGERS = 2**53


@dataclass(frozen=True, eq=False)
class Column:
    """Cells, with what is needed to read their numbers and to point at a bad one.

    Attributes
    ----------
    where
        Names a row in an error.
    decimal
        The decimal mark that the user gave, if any.
    doubt_points
        Whether 1.234 might be a thousand and more, as in a file with semicolons.
    """

    name: str
    cells: "pd.Series[Any]"
    where: Callable[[int], str]
    decimal: str | None
    doubt_points: bool

    @property
    def is_numeric(self) -> bool:
        return self.cells.dtype.kind in "iufb"

    @property
    def codes(self) -> Ints:
        """Each row's label as a number from 0, by first appearance."""
        return self._factorized[0]

    @property
    def distinct(self) -> "pd.Series[Any]":
        """The label behind each code: a whole number, or else text."""
        return self._factorized[1]

    @cached_property
    def labels(self) -> Text:
        return as_text(self.distinct)

    def numbers(self) -> Floats:
        return self._finite().astype(np.float64, copy=False)

    def counts(self) -> Ints:
        """Whole numbers, none negative."""
        values = self._finite()
        if values.dtype.kind == "f" or not 0 <= ceiling(values) < _EXACT_INTEGERS:
            good = (values >= 0) & (values < _EXACT_INTEGERS) & (values == np.floor(values))
            self.require(good, "is not a whole number from 0 up; correct it, or rename the column")
        return values.astype(np.int64, copy=False)

    def flags(self) -> Bools:
        if self._is_full_of("b"):
            return self.cells.to_numpy(bool)
        spellings = self.labels.str.lower()
        is_flag = spellings.isin(_TRUE + _FALSE).to_numpy(bool)
        self.require_labels(is_flag, "is not a flag; write true or false, or 1 or 0")
        return spellings.isin(_TRUE).to_numpy(bool)[self.codes]

    def require(self, good: Bools, problem: str) -> None:
        if not good.all():
            self.refuse(int(good.argmin()), problem)

    def require_labels(self, good: Bools, problem: str) -> None:
        """As `require`, with an entry of ``good`` for each label."""
        if not good.all():
            self.require(good[self.codes], problem)

    def refuse(self, row: int, problem: str) -> NoReturn:
        value = as_text(self.cells.iloc[[row]]).iloc[0]
        subject = f"{self.where(row)}: {self.name or 'the value'}"
        if not value:
            raise ValueError(
                f"{subject} is empty or NaN; fill it in, since leaving out an episode or a step "
                "would void the certificate"
            )
        raise ValueError(f"{subject} {reprlib.repr(value)} {problem}")

    @cached_property
    def _factorized(self) -> tuple[Ints, "pd.Series[Any]"]:
        if self._is_full_of("iu"):
            codes, ids = factorized(self.cells.to_numpy())
            return codes, pd.Series(ids)
        cells = self.cells
        if cells.dtype == object:  # which may hold lists, and those have no hash
            cells = as_text(cells)
        # Tidying the distinct values is much quicker than tidying every row.
        codes, values = cells.factorize(use_na_sentinel=False)
        merged, labels = as_text(pd.Series(values)).factorize()
        return merged[codes], pd.Series(labels)

    def _is_full_of(self, kinds: str) -> bool:
        """Whether the cells are of one of these NumPy kinds, with none missing."""
        if self.cells.dtype.kind not in kinds:
            return False
        return isinstance(self.cells.dtype, np.dtype) or not self.cells.hasnans

    def _finite(self) -> Array:
        if self._is_full_of("iu"):
            return self.cells.to_numpy()
        if self.is_numeric:
            values = self.cells.to_numpy(np.float64, na_value=np.nan)
        else:
            values = self._parsed()
        self.require(np.isfinite(values), "is not a finite number; correct it")
        return values

    def _parsed(self) -> Floats:
        # A sheet may mix numbers with text, and the decimal mark is of the text alone.
        stored = np.zeros(len(self.cells), bool)
        if self.cells.dtype == object:
            stored = np.array([isinstance(cell, Real | Decimal) for cell in self.cells])
        text = as_text(self.cells).mask(stored, "0")
        mark = self.decimal
        if mark is None:
            mark, doubtful = numerals.shown_mark(text, self.doubt_points)
            self.require(
                ~doubtful,
                "is ambiguous, as its mark may be a decimal mark or may group thousands; give the "
                "decimal mark with decimal=',' or decimal='.' (--decimal)",
            )
        fits = numerals.fits(text, mark)
        if numerals.is_number(text.iloc[int(fits.argmin())]):
            self.require(fits, f"does not fit the decimal mark {mark!r}; use one mark")
        self.require(fits, "is not a number; correct it")
        values = numerals.floats(text, mark).to_numpy(np.float64, copy=True)
        values[stored] = self.cells[stored].to_numpy(np.float64)
        return values


def as_text(cells: "pd.Series[Any]") -> Text:
    """Each cell as trimmed text, a missing one being empty."""
    return cells.astype("string[pyarrow]").str.strip().fillna("")
