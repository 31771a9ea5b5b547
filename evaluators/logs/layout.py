"""Where the episodes are in a text file or a sheet, among titles, comments and empty rows."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from evaluators.logs import names
from evaluators.logs.column import as_text
from evaluators.logs.numerals import is_number
from mcp_gym.aliases import Bools

HEAD_ROWS = 100
# What spreadsheets and pandas write for a missing number: never a header, a title or a comment.
_MISSING = re.compile(r"#[A-Z/0]+[!?]|#?N/?A|[-+]?(nan|inf)|null|none", re.IGNORECASE)
_PANDAS_SERIES = ["", "0"]

Row = list[str]


@dataclass(frozen=True)
class Heading:
    """A row that may be the header.

    Attributes
    ----------
    heads_values
        Whether it names a column of values, and the next row has a number there.
    known
        How many of its cells are names that mean something in a log.
    """

    position: int
    cells: Row
    heads_values: bool
    known: int

    @property
    def is_data(self) -> bool:
        """Whether this is already the first episode, in a table with no header."""
        return _is_data(self.cells) and self.cells != _PANDAS_SERIES


def find_heading(rows: list[Row], cost: str | None) -> Heading | None:
    """The first row that heads a column of values, or else the one with most known names."""
    filled = {at: row for at, row in enumerate(rows) if not _is_remark(row)}
    below = [*filled.values(), []][1:]
    headings = [
        _heading(*pair, under, cost) for pair, under in zip(filled.items(), below, strict=True)
    ]
    for heading in headings:
        if heading.heads_values:
            return heading
    return max(headings, key=lambda heading: heading.known, default=None)


def checked_heading(source: str, rows: list[Row], heading: Heading | None) -> Heading:
    """Refuse a header that would leave out episodes above it."""
    if heading is None:
        raise ValueError(f"{source} has no table in its first {HEAD_ROWS} rows; give a log")
    for position, row in enumerate(rows[: heading.position]):
        if _is_data(row):
            raise ValueError(
                f"{source}, row {position + 1}: numbers come before the header in row "
                f"{heading.position + 1}; put the header first, or remove the stray row"
            )
    return heading


def without_empty_rows(source: str, body: pd.DataFrame) -> pd.DataFrame:
    """``body`` is indexed by the numbers that a spreadsheet gives its rows."""
    empty = _empty_rows(body)
    if not empty.any():
        return body
    filled = body[~empty]
    if filled.notna().any().sum() == 1:
        _refuse_holes(source, empty, first_row=body.index[0])
    return filled


def _heading(position: int, row: Row, below: Row, cost: str | None) -> Heading:
    is_value = [names.is_value(cell, cost) and not _is_data([cell]) for cell in row]
    known = sum(1 for cell, value in zip(row, is_value, strict=True) if value or names.role(cell))
    if known == 1 and any(map(is_number, row)):  # a note such as "Episodes,3", or a summary
        return Heading(position, row, heads_values=False, known=0)
    under = [cell for cell, value in zip(below, is_value, strict=False) if value]
    heads_values = len(below) == len(row) and any(_is_data([cell]) for cell in under)
    return Heading(position, row, heads_values, known)


def _is_data(row: Row) -> bool:
    filled = [cell.strip() for cell in row if cell.strip()]
    return bool(filled) and all(is_number(cell) or _MISSING.fullmatch(cell) for cell in filled)


def _is_remark(row: Row) -> bool:
    """Whether a row is empty or a comment. ``np.savetxt`` writes bare names after a "#"."""
    if not "".join(row).strip():
        return True
    if not row[0].startswith("#") or _is_data(row):
        return False
    if row[0] == "#":  # heads a column that counts the rows
        return len(row) == 1
    is_prose = any(" " in cell.strip("# ") for cell in row)
    return is_prose or not any(names.role(cell) or names.kind(cell) for cell in row)


def _empty_rows(body: pd.DataFrame) -> Bools:
    empty = np.ones(len(body), bool)
    for _, cells in body.items():
        is_empty = cells.isna().to_numpy()
        if cells.dtype.kind not in "iufb":
            is_blank = as_text(cells) == ""
            if body.shape[1] == 1:  # where "" is how pandas writes a missing value
                is_blank &= cells.astype("string") != ""
            is_empty = is_empty | is_blank.to_numpy(bool, na_value=True)
        empty &= is_empty
        if not empty.any():
            break
    return empty


def _refuse_holes(source: str, empty: Bools, first_row: int) -> None:
    """In a lone column, a spreadsheet saves an empty cost and an empty row alike."""
    inner = empty[: np.flatnonzero(~empty)[-1] + 1]
    is_double_spaced = len(inner) > 2 and bool((inner[1:] != inner[:-1]).all() and inner[0])
    if inner.any() and not is_double_spaced:
        raise ValueError(
            f"{source}, row {first_row + inner.argmax()} is empty, which in a lone column may be "
            "a missing cost; fill it in, or delete the row if it is no episode"
        )
