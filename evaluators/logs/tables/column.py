"""`Column`: one column of a table, read as numbers, flags or labels."""

import reprlib
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import NoReturn

import numpy as np
import pandas as pd

from evaluators.logs.loops import factorize, upper_bound
from evaluators.logs.tables import numerals
from evaluators.logs.tables.numerals import Text
from mcp_gym.aliases import Array, Bools, Floats, Ints

# A spreadsheet writes flags in its user's language.
_TRUE = ["true", "t", "yes", "y", "1", "1.0", "1,0", "wahr", "vrai", "verdadero"]
_FALSE = ["false", "f", "no", "n", "0", "0.0", "0,0", "falsch", "faux", "falso"]
_COUNT_LIMIT = 2**53  # from here on, a float cannot tell whole numbers apart
_INTEGER_KINDS = "iu"  # as NumPy's dtype.kind spells them
_NUMERIC_KINDS = "iufb"


@dataclass(frozen=True, eq=False)
class Column:
    """Cells, with what is needed to read their numbers and to point at a bad one.

    Attributes
    ----------
    where
        Names a row in an error, given its position.
    decimal
        The decimal mark that the user gave, if any.
    points_may_group
        Whether 1.234 might mean 1234, as it may in a file with semicolons.
    """

    name: str
    cells: pd.Series
    where: Callable[[int], str]
    decimal: str | None
    points_may_group: bool

    @property
    def is_numeric(self) -> bool:
        """Whether the cells are stored as numbers or flags, and not as text or objects."""
        return is_numeric(self.cells)

    @property
    def codes(self) -> Ints:
        """Each row's label as a number from 0, in order of first appearance."""
        codes, _ = self._factorized
        return codes

    @property
    def distinct(self) -> pd.Series:
        """The label behind each code: a whole number, or else text."""
        _, distinct = self._factorized
        return distinct

    @cached_property
    def labels(self) -> Text:
        """The label behind each code, as text."""
        return as_text(self.distinct)

    def numbers(self) -> Floats:
        """The cells as floats. Any that is not a finite number is refused."""
        return self._finite_numbers().astype(np.float64, copy=False)

    def counts(self) -> Ints:
        """The cells as whole numbers. Any other, or a negative one, is refused."""
        values = self._finite_numbers()
        surely_counts = values.dtype.kind != "f" and 0 <= upper_bound(values) < _COUNT_LIMIT
        if not surely_counts:
            good = (values >= 0) & (values < _COUNT_LIMIT) & (values == np.floor(values))
            self.require(good, "is not a whole number from 0 up; correct it, or rename the column")
        return values.astype(np.int64, copy=False)

    def flags(self) -> Bools:
        """The cells as true or false. Any that is neither is refused."""
        if self._is_full_of("b"):
            return self.cells.to_numpy(bool)
        spellings = self.labels.str.lower()
        is_flag = spellings.isin(_TRUE + _FALSE).to_numpy(bool)
        self.require_labels(is_flag, "is not a flag; write true or false, or 1 or 0")
        is_true = spellings.isin(_TRUE).to_numpy(bool)
        return is_true[self.codes]

    def require(self, good: Bools, problem: str) -> None:
        """Refuse the first row that is not ``good``."""
        if not good.all():
            self.refuse(int(good.argmin()), problem)

    def require_labels(self, good: Bools, problem: str) -> None:
        """As `require`, with an entry of ``good`` for each label and not for each row."""
        if not good.all():
            self.require(good[self.codes], problem)

    def refuse(self, row: int, problem: str) -> NoReturn:
        """Raise an error that names the row, the column and the cell, and then the ``problem``."""
        cell = as_text(self.cells.iloc[[row]]).iloc[0]
        subject = f"{self.where(row)}: {self.name or 'the value'}"
        if not cell:
            raise ValueError(
                f"{subject} is empty or NaN; fill it in, since leaving out an episode or a step "
                "would void the certificate"
            )
        raise ValueError(f"{subject} {reprlib.repr(cell)} {problem}")

    @cached_property
    def _factorized(self) -> tuple[Ints, pd.Series]:
        if self._is_full_of(_INTEGER_KINDS):
            codes, ids = factorize(self.cells.to_numpy())
            return codes, pd.Series(ids)
        cells = self.cells
        if cells.dtype == object:  # which may hold lists, and those have no hash
            cells = as_text(cells)
        # Trimming the distinct values is much quicker than trimming every row.
        untrimmed_codes, untrimmed = cells.factorize(use_na_sentinel=False)
        code_after_trimming, labels = as_text(pd.Series(untrimmed)).factorize()
        return code_after_trimming[untrimmed_codes], pd.Series(labels)

    def _is_full_of(self, kinds: str) -> bool:
        """Whether the cells are of one of these NumPy kinds, with none missing."""
        if self.cells.dtype.kind not in kinds:
            return False
        cannot_be_missing = isinstance(self.cells.dtype, np.dtype)
        return cannot_be_missing or not self.cells.hasnans

    def _finite_numbers(self) -> Array:
        """Integers if that is how the cells are stored, and otherwise floats."""
        if self._is_full_of(_INTEGER_KINDS):
            return self.cells.to_numpy()
        if self.is_numeric:
            values = self.cells.to_numpy(np.float64, na_value=np.nan)
        else:
            values = self._parse_numbers()
        self.require(np.isfinite(values), "is not a finite number; correct it")
        return values

    def _parse_numbers(self) -> Floats:
        # A sheet may mix numbers with text, and the decimal mark concerns only the text.
        is_stored_number = np.zeros(len(self.cells), bool)
        if self.cells.dtype == object:
            is_stored_number = np.array([isinstance(cell, Real | Decimal) for cell in self.cells])
        text = as_text(self.cells).mask(is_stored_number, "0")

        decimal = self.decimal or self._infer_decimal(text)
        fits = numerals.are_numbers(text, decimal)
        if not fits.all():
            row = int(fits.argmin())
            if numerals.is_number(text.iloc[row]):
                self.refuse(row, f"does not fit the decimal mark {decimal!r}; use one mark")
            self.refuse(row, "is not a number; correct it")

        values = numerals.to_floats(text, decimal).to_numpy(np.float64, copy=True)
        values[is_stored_number] = self.cells[is_stored_number].to_numpy(np.float64)
        return values

    def _infer_decimal(self, text: Text) -> str:
        decimal, ambiguous = numerals.infer_decimal(text, self.points_may_group)
        self.require(
            ~ambiguous,
            "is ambiguous, as its mark may be a decimal mark or may group thousands; give the "
            "decimal mark with decimal=',' or decimal='.' (--decimal)",
        )
        return decimal


def is_numeric(cells: pd.Series) -> bool:
    return cells.dtype.kind in _NUMERIC_KINDS


def as_text(cells: pd.Series) -> Text:
    """Each cell as trimmed text, a missing one being empty."""
    return cells.astype("string[pyarrow]").str.strip().fillna("")
