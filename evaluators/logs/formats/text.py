"""Delimited text, such as CSV, which Arrow parses."""

import csv
import io
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv

from evaluators.logs.formats.dialect import Dialect, find_dialect
from evaluators.logs.formats.empty_rows import without_empty_rows
from evaluators.logs.formats.files import read_utf8, reading
from evaluators.logs.options import Options
from evaluators.logs.tables import names
from evaluators.logs.tables.table import Table

_BLOCK_BYTES = 4 * 2**20  # what each of Arrow's threads parses at a time
_LONGEST_QUOTE = 60  # characters of a row in an error


def load_text(path: Path, options: Options) -> Table:
    data = read_utf8(path)
    dialect = find_dialect(path, data, options)
    body = _read_body(path, data, dialect)
    return Table(
        source=str(path),
        frame=without_empty_rows(str(path), body),
        name_row=lambda number: f"{path}, row {number}",
        decimal=options.decimal,
        points_may_group=dialect.points_may_group,
    )


def _read_body(path: Path, data: bytes, dialect: Dialect) -> pd.DataFrame:
    """The rows below the header, indexed as a spreadsheet numbers them."""
    end = _end_of_last_row(data)
    body = memoryview(data)[dialect.offset : end]
    if not body:
        return pd.DataFrame(columns=dialect.names)

    with reading(path, "a table"):
        table, ragged = _parse(body, dialect, threads=True)
        if ragged:  # only a single thread knows the numbers of rows
            table, ragged = _parse(body, dialect, threads=False)
    _refuse_unless_blank(path, ragged, dialect)
    row_count = len(table) + len(ragged)

    if data.find(b'"', dialect.offset) >= 0:
        line_end = b"\n" if b"\n" in data else b"\r"
        line_count = data.count(line_end, dialect.offset, end) + 1
        if line_count > row_count:  # so some quoted cell spans lines
            _check_quotes(path, body, dialect)

    positions = pd.RangeIndex(row_count).delete([row.number - 1 for row in ragged])
    frame: pd.DataFrame = table.to_pandas(types_mapper=pd.ArrowDtype)
    return frame.set_axis(dialect.names, axis=1).set_axis(positions + dialect.first_row)


def _end_of_last_row(data: bytes) -> int:
    """Leaves out closing line breaks, since dropping empty rows later would copy the table."""
    last_block = data[-_BLOCK_BYTES:]  # stripping all of the data would copy that
    line_breaks = len(last_block) - len(last_block.rstrip(b"\r\n"))
    return len(data) - line_breaks


def _parse(
    body: memoryview, dialect: Dialect, threads: bool
) -> tuple[pa.Table, list[arrow_csv.InvalidRow]]:
    """The rows that have as many cells as the header, and the ragged ones that do not."""
    ragged = []

    def set_aside(row: arrow_csv.InvalidRow) -> str:
        ragged.append(row)
        return "skip"

    # Arrow gets the columns' positions for names, since their own may repeat.
    columns = {str(position): name for position, name in enumerate(dialect.names)}
    # As numbers, the versions 1.1 and 1.10 would be one.
    text_columns = {
        position: pa.string()
        for position, name in columns.items()
        if names.is_group(name) and not names.is_worker(name)
    }
    table = arrow_csv.read_csv(
        pa.BufferReader(body),
        arrow_csv.ReadOptions(
            column_names=list(columns), block_size=_BLOCK_BYTES, use_threads=threads
        ),
        arrow_csv.ParseOptions(
            delimiter=dialect.delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        arrow_csv.ConvertOptions(
            column_types=text_columns,
            decimal_point=dialect.decimal,
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    return table, ragged


def _refuse_unless_blank(path: Path, ragged: list[arrow_csv.InvalidRow], dialect: Dialect) -> None:
    for row in ragged:
        if row.text.replace(dialect.delimiter, "").strip():
            raise ValueError(
                f"{path}, row {dialect.first_row + row.number - 1}: {row.text[:_LONGEST_QUOTE]!r} "
                f"has {row.actual_columns} cells but the header has {row.expected_columns}; "
                "complete or remove the row, and quote any cell that holds the separator, such as "
                "a number with a decimal comma"
            )


def _check_quotes(path: Path, body: memoryview, dialect: Dialect) -> None:
    """Arrow lets a quote that is never closed swallow the episodes after it."""
    text = io.StringIO(str(body, "utf-8"), newline="")
    row = dialect.first_row
    try:
        for _ in csv.reader(text, delimiter=dialect.delimiter, strict=True):
            row += 1
    except csv.Error:
        raise ValueError(f"{path}, row {row}: a quote is not closed; close or remove it") from None
