"""CSV and TSV files, read so that every row keeps its number."""

import csv
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from evaluators.logs.columns import FLAGS, Columns, choose
from evaluators.logs.layout import Layout, find_layout
from evaluators.logs.options import MAX_ROWS, MAX_TEXT_BYTES, Options, check_size
from evaluators.logs.table import Table
from mcp_gym.aliases import Array, Bools, Ints

_BLOCK = 1 << 22


def load_text(path: Path, options: Options) -> Table:
    check_size(str(path), path.stat().st_size, MAX_TEXT_BYTES, "bytes")
    try:
        return _load(path, options)
    except UnicodeDecodeError:
        raise ValueError(
            f"{path} is not UTF-8 text; save it as CSV UTF-8, or give a .parquet or .npz file"
        ) from None
    except (csv.Error, pa.ArrowInvalid) as error:
        raise ValueError(
            f"{path} cannot be read as a table ({str(error).splitlines()[0][:100]}); save it as "
            "CSV UTF-8"
        ) from None


def _load(path: Path, options: Options) -> Table:
    layout = find_layout(path, options)
    columns = choose(str(path), layout.names, options.cost)
    doubt_points = layout.delimiter == ";"
    cells, positions = {role: pa.chunked_array([], pa.string()) for role in columns.roles}, None
    if _scan(path, layout):
        points = options.decimal == "." or (options.decimal is None and not doubt_points)
        try:
            cells = _read_clean(path, layout, columns, points)
        except pa.ArrowInvalid:
            cells, positions = _read_untidy(path, layout, columns)
    first_row = layout.skipped + 1
    return Table(str(path), columns, cells, options.decimal, first_row, positions, doubt_points)


def _scan(path: Path, layout: Layout) -> bool:
    """Check the number of rows and the quotes, and say whether anything follows the header."""
    lines, open_quote = 0, False
    with path.open("rb") as file:
        while block := file.read(_BLOCK):
            data = np.frombuffer(block + file.readline(_BLOCK), np.uint8)
            lines += int(np.count_nonzero(data == ord("\n")))
            open_quote = open_quote or _leaves_quote_open(data)
            check_size(str(path), lines - layout.skipped, MAX_ROWS, "rows")
    with path.open(encoding="utf-8-sig") as text:
        deque(zip(range(layout.skipped), text, strict=False), maxlen=0)
        if open_quote:  # Arrow would let an open quote swallow the rows after it
            return _count_records(path, text, layout) > 0
        return bool(text.read(1))


def _leaves_quote_open(data: Array) -> bool:
    """Whether any line of these bytes has an odd number of quotes."""
    quotes = np.flatnonzero(data == ord('"'))
    if not quotes.size or quotes.size % 2:
        return bool(quotes.size)
    return bool((np.searchsorted(quotes, np.flatnonzero(data == ord("\n"))) % 2).any())


def _count_records(path: Path, lines: Iterable[str], layout: Layout) -> int:
    count = 0
    try:
        for _ in csv.reader(lines, delimiter=layout.delimiter, strict=True):
            count += 1
    except csv.Error:
        raise ValueError(
            f"{path}, row {layout.skipped + count + 1}: a quote is not closed; close or remove it"
        ) from None
    return count


def _read_clean(path: Path, layout: Layout, columns: Columns, points: bool) -> dict[str, Any]:
    """Parse straight into numbers, which fails on any blank row or unusual cell."""
    label = pa.dictionary(pa.int32(), pa.string())
    kinds = dict.fromkeys(FLAGS, pa.bool_())
    kinds |= {"step": pa.int64(), "cost": pa.float64() if points else pa.string()}
    types = {str(index): kinds.get(role, label) for role, index in columns.roles.items()}
    convert = arrow_csv.ConvertOptions(column_types=types, include_columns=[*types], null_values=[])
    with pa.OSFile(str(path)) as file:
        tail = file.read_at(min(file.size(), _BLOCK), max(file.size() - _BLOCK, 0))
        end = file.size() - len(tail) + len(tail.rstrip(b"\r\n"))  # blank last lines are common
        table = arrow_csv.read_csv(file.get_stream(0, end), *_arrow_options(layout), convert)
    cells = {role: table[str(index)] for role, index in columns.roles.items()}
    if not points and "cost" in cells and _blank(cells["cost"]).any():
        raise pa.ArrowInvalid("blank rows have to be told from empty costs")
    return cells


def _read_untidy(path: Path, layout: Layout, columns: Columns) -> tuple[dict[str, Any], Ints]:
    """Read cells as text, leaving out blank rows. Also return the positions of the others."""
    ragged: list[Any] = []

    def note(row: Any) -> str:
        ragged.append(row)
        return "error" if row.text.replace(layout.delimiter, "").strip() else "skip"

    convert = arrow_csv.ConvertOptions(
        column_types={str(index): pa.string() for index in range(len(layout.names))},
        null_values=[""],
        strings_can_be_null=True,
        quoted_strings_can_be_null=False,
    )
    lone = not any(name.strip() for name in layout.names[1:])
    chunks: dict[str, list[Any]] = {role: [] for role in columns.roles}
    blanks = [np.zeros(0, bool)]
    try:
        for batch in arrow_csv.open_csv(path, *_arrow_options(layout, note), convert):
            # In a lone column, "" is how pandas writes a missing value.
            blanks.append(np.all([_blank(column, not lone) for column in batch.columns], axis=0))
            for role, index in columns.roles.items():
                chunks[role].append(batch.column(index).filter(~blanks[-1]))
    except pa.ArrowInvalid:
        _refuse_ragged(path, layout, ragged)
        raise
    skipped = np.array([row.number - layout.skipped - 1 for row in ragged], dtype=np.intp)
    blank = np.insert(np.concatenate(blanks), skipped - np.arange(len(skipped)), True)
    positions = np.flatnonzero(~blank)
    if lone:
        _refuse_holes(path, layout, positions)
    return {role: pa.chunked_array(part, pa.string()) for role, part in chunks.items()}, positions


def _arrow_options(layout: Layout, on_ragged: Any = None) -> tuple[Any, Any]:
    reading = arrow_csv.ReadOptions(
        skip_rows=layout.skipped,
        column_names=[str(index) for index in range(len(layout.names))],
        block_size=_BLOCK,
        use_threads=on_ragged is None,  # only one thread knows the numbers of rows
    )
    parsing = arrow_csv.ParseOptions(
        delimiter=layout.delimiter,
        newlines_in_values=True,
        ignore_empty_lines=False,
        invalid_row_handler=on_ragged,
    )
    return reading, parsing


def _blank(column: Any, even_if_quoted: bool = True) -> Bools:
    blank = pc.utf8_is_space(column)
    if even_if_quoted:
        blank = pc.or_(blank, pc.equal(column, ""))
    return np.asarray(blank.fill_null(True).to_numpy(zero_copy_only=False))


def _refuse_ragged(path: Path, layout: Layout, ragged: list[Any]) -> None:
    for row in ragged[-1:]:
        if row.text.replace(layout.delimiter, "").strip():
            raise ValueError(
                f"{path}, row {row.number}: {row.text[:60]!r} has {row.actual_columns} cells but "
                f"the header has {row.expected_columns}; complete or remove the row, and quote "
                "any cell that holds the separator, such as a number with a decimal comma"
            ) from None


def _refuse_holes(path: Path, layout: Layout, positions: Ints) -> None:
    """In a lone column, a spreadsheet saves an empty cost and an empty row alike."""
    order = np.arange(len(positions))
    holes = np.flatnonzero(positions != order)
    double_spaced = len(order) > 1 and np.array_equal(positions, 2 * order + 1)
    if holes.size and not double_spaced:
        raise ValueError(
            f"{path}, row {layout.skipped + holes[0] + 1} is empty, which in a lone column may be "
            "a missing cost; fill it in, or delete the row if it is no episode"
        )
