"""Finding the header of a text file or a sheet, among titles, comments and empty rows."""

import re
from dataclasses import dataclass

from evaluators.logs.tables import names
from evaluators.logs.tables.numerals import is_number

ROWS_SEARCHED = 100
#: What spreadsheets and pandas write for a missing number: never a header, a title or a comment.
_MISSING_NUMBER = re.compile(r"#[A-Z/0]+[!?]|#?N/?A|[-+]?(nan|inf)|null|none", re.IGNORECASE)
#: The header that pandas writes for an unnamed Series and its index.
_PANDAS_SERIES_HEADER = ["", "0"]

Row = list[str]


@dataclass(frozen=True)
class HeaderRow:
    """A row that may be the header.

    Attributes
    ----------
    position
        Its place among the rows, from 0.
    known_names
        How many of its cells are names that mean something in a log.
    heads_values
        Whether it names a column of values, and the next row has a number there.
    """

    position: int
    cells: Row
    known_names: int
    heads_values: bool

    @property
    def is_data(self) -> bool:
        """Whether this is already the first episode, in a table with no header."""
        return _is_data(self.cells) and self.cells != _PANDAS_SERIES_HEADER


def find_header(rows: list[Row], cost: str | None) -> HeaderRow | None:
    """The first row that heads a column of values, or else the first with most known names.

    ``cost`` is the user's ``cost=``. The result is None if every row is empty or a comment.
    """
    positions = [position for position, row in enumerate(rows) if not _is_empty_or_comment(row)]
    candidates = []
    for index, position in enumerate(positions):
        is_last = index == len(positions) - 1
        below = [] if is_last else rows[positions[index + 1]]
        candidate = _as_header(position, rows[position], below, cost)
        if candidate.heads_values:
            return candidate
        candidates.append(candidate)
    return max(candidates, key=lambda candidate: candidate.known_names, default=None)


def checked_header(source: str, rows: list[Row], header: HeaderRow | None) -> HeaderRow:
    """What `find_header` found, unless that is nothing or would leave out episodes above it."""
    if header is None:
        raise ValueError(f"{source} has no table in its first {ROWS_SEARCHED} rows; give a log")
    for position, row in enumerate(rows[: header.position]):
        if _is_data(row):
            raise ValueError(
                f"{source}, row {position + 1}: numbers come before the header in row "
                f"{header.position + 1}; put the header first, or remove the stray row"
            )
    return header


def _as_header(position: int, row: Row, below: Row, cost: str | None) -> HeaderRow:
    value_columns = {
        index
        for index, cell in enumerate(row)
        if names.is_value(cell, cost) and not _is_numeric_cell(cell)
    }
    role_columns = {index for index, cell in enumerate(row) if names.role(cell)}
    known_names = len(value_columns | role_columns)
    if known_names == 1 and any(map(is_number, row)):  # a note such as "Episodes,3", or a summary
        return HeaderRow(position, row, known_names=0, heads_values=False)
    is_as_wide = len(below) == len(row)
    heads_values = is_as_wide and any(_is_numeric_cell(below[index]) for index in value_columns)
    return HeaderRow(position, row, known_names, heads_values)


def _is_numeric_cell(cell: str) -> bool:
    """Whether a cell is a number, or stands for a missing one."""
    return is_number(cell) or bool(_MISSING_NUMBER.fullmatch(cell.strip()))


def _is_data(row: Row) -> bool:
    filled = [cell for cell in row if cell.strip()]
    return bool(filled) and all(map(_is_numeric_cell, filled))


def _is_empty_or_comment(row: Row) -> bool:
    if not any(cell.strip() for cell in row):
        return True
    if not row[0].startswith("#") or _is_data(row):  # "#N/A" is no comment
        return False
    if row[0] == "#" and len(row) > 1:  # the name of a column that numbers the rows
        return False
    # np.savetxt writes the header after a "#", so known names with no prose are no comment.
    is_prose = any(" " in cell.strip("# ") for cell in row)
    has_known_name = any(names.role(cell) or names.sign(cell) for cell in row)
    return is_prose or not has_known_name
