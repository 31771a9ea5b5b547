"""How a text file is laid out: its delimiter, its header and its decimal mark.

The delimiter is the one under which the first rows have the most sensible header. ``csv.Sniffer``
goes by how often a character occurs, so a title or a lone column of decimal commas misleads it.
"""

import csv
from dataclasses import dataclass
from pathlib import Path

from evaluators.logs.formats.files import reading
from evaluators.logs.formats.header_row import (
    ROWS_SEARCHED,
    HeaderRow,
    Row,
    checked_header,
    find_header,
)
from evaluators.logs.options import Options
from evaluators.logs.tables.numerals import is_number, needs_decimal_comma

# Parsers insist on a delimiter and a decimal mark, so "none" is a control character.
_NO_DELIMITER = "\x1f"  # keeps a lone column whole, decimal commas and all
_NO_DECIMAL = "\x1e"  # keeps fractions as text, for their `Column` to settle what a mark means
#: In order of preference, where several do equally well.
_DELIMITERS = (_NO_DELIMITER, ",", ";", "\t", "|")
_BYTES_SEARCHED = 4 * 2**20
_LONGEST_QUOTE = 40  # characters of a row in an error


@dataclass(frozen=True)
class Dialect:
    """What a parser must be told.

    Attributes
    ----------
    names
        Those of the columns. A file with no header has one column, with an empty name.
    decimal
        The decimal mark that the parser may take for granted. Other numbers stay text.
    offset, first_row
        Where the data start: in bytes, and as a spreadsheet numbers rows.
    """

    names: list[str]
    delimiter: str
    decimal: str
    offset: int
    first_row: int

    @property
    def points_may_group(self) -> bool:
        """Semicolons are used where people write 1.234 for 1234."""
        return self.delimiter == ";"


@dataclass(frozen=True)
class _Attempt:
    """The first rows under one delimiter. Row i starts on line ``first_lines[i]``."""

    delimiter: str
    rows: list[Row]
    first_lines: list[int]
    header: HeaderRow | None

    @classmethod
    def of(cls, lines: list[str], delimiter: str, cost: str | None) -> "_Attempt":
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        rows = []
        first_lines = [0]
        for row in reader:
            rows.append(row)
            first_lines.append(reader.line_num)  # a quoted cell may span lines
        return cls(delimiter, rows, first_lines, find_header(rows, cost))

    def score(self) -> tuple[int, bool, int]:
        """How much the rows look like a log. Higher is better."""
        if self.header is None:
            return 0, False, 0
        return self.header.known_names, self.header.heads_values, len(self.header.cells)


def find_dialect(path: Path, data: bytes, options: Options) -> Dialect:
    """The dialect of the UTF-8 text ``data``. Text that has two readings is refused."""
    raw_lines = data[:_BYTES_SEARCHED].splitlines(keepends=True)[:ROWS_SEARCHED]
    lines = [line.decode(errors="ignore") for line in raw_lines]  # the last may be cut short
    with reading(path, "a table"):
        attempts = [_Attempt.of(lines, mark, options.first_cost) for mark in _DELIMITERS]
    best = max(attempts, key=_Attempt.score)
    header = checked_header(str(path), best.rows, best.header)

    if header.is_data:
        names = [""]
        delimiter = _NO_DELIMITER
        start = _start_of_bare_column(best.rows, header.position)
    else:
        names = header.cells
        delimiter = best.delimiter
        start = header.position + 1

    first_line = best.first_lines[start]
    data_lines = [line.strip() for line in lines[first_line:] if line.strip()]
    where = f"{path}, row {start + 1}"
    if header.is_data:
        _check_bare_column(where, data_lines, options.decimal)
    elif len(names) == 1 and " " in names[0].strip():
        _refuse_spaced_columns(where, data_lines)

    return Dialect(
        names=names,
        delimiter=delimiter,
        decimal=options.decimal or _safe_decimal(delimiter, best.rows[start:]),
        offset=sum(len(line) for line in raw_lines[:first_line]),
        first_row=start + 1,
    )


def _start_of_bare_column(rows: list[Row], first_number: int) -> int:
    """Missing values may come before the first number. pandas writes each as ``""``."""
    missing = [""]
    if missing in rows[:first_number]:
        return rows.index(missing)
    return first_number


def _safe_decimal(delimiter: str, rows: list[Row]) -> str:
    if delimiter != ";":
        return "."
    if any(needs_decimal_comma(cell) for row in rows for cell in row):
        return ","
    return _NO_DECIMAL


def _check_bare_column(where: str, lines: list[str], decimal: str | None) -> None:
    """With no header, refuse lines that might be anything but one column of values."""
    _refuse_spaced_columns(where, lines)
    first = lines[0].strip('"')
    has_several_cells = not is_number(first) and any(mark in first for mark in _DELIMITERS)
    may_be_pairs = decimal is None and _all_have_unquoted(",", lines)
    if has_several_cells or may_be_pairs:
        raise ValueError(
            f"{where}: {first[:_LONGEST_QUOTE]!r} looks like several columns with no header; add "
            "a header, or pass decimal=',' (--decimal) if it is one number"
        )
    if first == "0" and len(lines) > 1 and all("." in line for line in lines[1:]):
        raise ValueError(
            f"{where}: '0' may be a cost, or the header that pandas gives an unnamed column; "
            "start the file with the header 'cost' or 'reward'"
        )


def _refuse_spaced_columns(where: str, lines: list[str]) -> None:
    if lines and _all_have_unquoted(" ", lines):
        raise ValueError(
            f"{where}: {lines[0][:_LONGEST_QUOTE]!r} may be one cell, or several with spaces "
            "between them; separate columns with commas, or remove the spaces"
        )


def _all_have_unquoted(mark: str, lines: list[str]) -> bool:
    return all(mark in line and '"' not in line for line in lines)
