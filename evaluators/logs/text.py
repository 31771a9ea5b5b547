"""Delimited text. Arrow parses it, from the header that names a log's columns."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv

from evaluators.logs import names
from evaluators.logs.files import read_utf8, readable
from evaluators.logs.layout import (
    HEAD_ROWS,
    Heading,
    Row,
    checked_heading,
    find_heading,
    without_empty_rows,
)
from evaluators.logs.numerals import is_number, shows_decimal_comma
from evaluators.logs.options import Options
from evaluators.logs.table import Table

_NO_DELIMITER = "\x1f"  # keeps a lone column whole, decimal commas and all
_NO_MARK = "\x1e"  # keeps fractions as text, for their column to settle what a mark means
_DELIMITERS = (_NO_DELIMITER, ",", ";", "\t", "|")
_BLOCK_BYTES = 1 << 22


@dataclass(frozen=True)
class _Layout:
    """The data start at byte ``offset``, in the row that a spreadsheet calls ``first_row``."""

    names: list[str]
    delimiter: str
    mark: str
    offset: int
    first_row: int


@dataclass(frozen=True)
class _Head:
    """The first rows under one delimiter. Row i starts on line ``starts[i]``."""

    delimiter: str
    rows: list[Row]
    starts: list[int]
    heading: Heading | None

    @classmethod
    def of(cls, lines: list[str], delimiter: str, cost: str | None) -> "_Head":
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        rows, starts = [], [0]
        for row in reader:
            rows.append(row)
            starts.append(reader.line_num)
        return cls(delimiter, rows, starts, find_heading(rows, cost))

    @property
    def sense(self) -> tuple[int, ...]:
        """How much the rows look like a log."""
        if self.heading is None:
            return ()
        return self.heading.known, self.heading.heads_values, len(self.heading.cells)


def load_text(path: Path, options: Options) -> Table:
    data = read_utf8(path)
    layout = _find_layout(path, data, options)
    doubt_points = layout.delimiter == ";"  # the mark of places that write 1.234 for 1234
    body = without_empty_rows(str(path), _body(path, data, layout))
    return Table(str(path), body, lambda row: f"{path}, row {row}", options.decimal, doubt_points)


def _find_layout(path: Path, data: bytes, options: Options) -> _Layout:
    raw_lines = data[:_BLOCK_BYTES].splitlines(keepends=True)[:HEAD_ROWS]
    lines = [line.decode(errors="ignore") for line in raw_lines]  # the last may be cut short
    with readable(path, "a table"):
        heads = [_Head.of(lines, delimiter, options.cost) for delimiter in _DELIMITERS]
    head = max(heads, key=lambda head: head.sense)
    heading = checked_heading(str(path), head.rows, head.heading)
    header, delimiter, first = heading.cells, head.delimiter, heading.position + 1
    if heading.is_data:
        header, delimiter, first = [""], _NO_DELIMITER, heading.position
        if [""] in head.rows[:first]:  # how pandas writes a missing value
            first = head.rows.index([""])
    start = head.starts[first]
    below = [line.strip() for line in lines[start:] if line.strip()]
    where = f"{path}, row {first + 1}"
    if heading.is_data:
        _check_headless(where, below, options.decimal)
    elif len(header) == 1 and " " in header[0].strip():
        _refuse_spaced_columns(where, below)
    mark = options.decimal or _mark(delimiter, head.rows[first:])
    return _Layout(header, delimiter, mark, sum(map(len, raw_lines[:start])), first + 1)


def _mark(delimiter: str, rows: list[Row]) -> str:
    """The decimal mark that Arrow may take for granted. Other numbers stay text."""
    if delimiter != ";":
        return "."
    if any(shows_decimal_comma(cell) for row in rows for cell in row):
        return ","
    return _NO_MARK


def _check_headless(where: str, lines: list[str], decimal: str | None) -> None:
    _refuse_spaced_columns(where, lines)
    first = lines[0].strip('"')
    all_have_commas = all("," in line and '"' not in line for line in lines)
    is_divided = not is_number(first) and any(mark in first for mark in _DELIMITERS)
    if is_divided or (all_have_commas and decimal is None):
        raise ValueError(
            f"{where}: {first[:40]!r} looks like several columns with no header; add a header, or "
            "pass decimal=',' (--decimal) if it is one number"
        )
    if first == "0" and len(lines) > 1 and all("." in line for line in lines[1:]):
        raise ValueError(
            f"{where}: '0' may be a cost, or the header that pandas gives an unnamed column; "
            "start the file with the header 'cost' or 'reward'"
        )


def _refuse_spaced_columns(where: str, lines: list[str]) -> None:
    if lines and all(" " in line and '"' not in line for line in lines):
        raise ValueError(
            f"{where}: {lines[0][:40]!r} may be one cell, or several with spaces between them; "
            "separate columns with commas, or remove the spaces"
        )


def _body(path: Path, data: bytes, layout: _Layout) -> pd.DataFrame:
    """The rows below the header, indexed as a spreadsheet numbers them."""
    tail = data[-_BLOCK_BYTES:]
    end = len(data) - len(tail) + len(tail.rstrip(b"\r\n"))  # empty rows are slow to drop later
    body = memoryview(data)[layout.offset : end]
    if not body:
        return pd.DataFrame(columns=layout.names)
    with readable(path, "a table"):
        table, ragged = _parse(body, layout, threads=True)
        if ragged:  # only a single thread knows the numbers of rows
            table, ragged = _parse(body, layout, threads=False)
    for row in ragged:
        if row.text.replace(layout.delimiter, "").strip():
            raise ValueError(
                f"{path}, row {layout.first_row + row.number - 1}: {row.text[:60]!r} has "
                f"{row.actual_columns} cells but the header has {row.expected_columns}; complete "
                "or remove the row, and quote any cell that holds the separator, such as a number "
                "with a decimal comma"
            )
    rows = len(table) + len(ragged)
    if data.find(b'"', layout.offset) >= 0:
        line_end = b"\n" if b"\n" in data else b"\r"
        if data.count(line_end, layout.offset, end) >= rows:  # some cell spans lines
            _check_quotes(path, body, layout)
    frame: pd.DataFrame = table.to_pandas(types_mapper=pd.ArrowDtype)
    numbers = pd.RangeIndex(rows).delete([row.number - 1 for row in ragged])
    return frame.set_axis(layout.names, axis=1).set_axis(numbers + layout.first_row)


def _parse(
    body: memoryview, layout: _Layout, threads: bool
) -> tuple[pa.Table, list[arrow_csv.InvalidRow]]:
    """The rows that are as wide as the header, and the others."""
    ragged = []

    def set_aside(row: arrow_csv.InvalidRow) -> str:
        ragged.append(row)
        return "skip"

    by_position = {str(index): name for index, name in enumerate(layout.names)}
    # As numbers, the versions 1.1 and 1.10 would be one.
    labels = [
        position
        for position, name in by_position.items()
        if names.is_group(name) and not names.is_worker(name)
    ]
    table = arrow_csv.read_csv(
        pa.BufferReader(body),
        arrow_csv.ReadOptions(
            column_names=[*by_position], block_size=_BLOCK_BYTES, use_threads=threads
        ),
        arrow_csv.ParseOptions(
            delimiter=layout.delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        arrow_csv.ConvertOptions(
            column_types=dict.fromkeys(labels, pa.string()),
            decimal_point=layout.mark,
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    return table, ragged


def _check_quotes(path: Path, body: memoryview, layout: _Layout) -> None:
    """Arrow lets a quote that is never closed swallow the episodes after it."""
    text = io.StringIO(str(body, "utf-8"), newline="")
    row = layout.first_row
    try:
        for _ in csv.reader(text, delimiter=layout.delimiter, strict=True):
            row += 1
    except csv.Error:
        raise ValueError(f"{path}, row {row}: a quote is not closed; close or remove it") from None
