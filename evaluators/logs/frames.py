"""Tables whose cells have types: Parquet, JSON Lines, workbooks, NumPy arrays and DataFrames."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from evaluators.logs.column import as_text
from evaluators.logs.files import check_archive, read_utf8, readable
from evaluators.logs.layout import HEAD_ROWS, checked_heading, find_heading, without_empty_rows
from evaluators.logs.numerals import is_number
from evaluators.logs.options import MAX_ROWS, MAX_WORKBOOK_BYTES, Options, check_size
from evaluators.logs.table import Table


def load_frame(
    data: "pd.DataFrame | pd.Series[Any]", options: Options, source: str = "the DataFrame"
) -> Table:
    frame = pd.DataFrame(data)
    levels = [name for name in frame.index.names if name is not None and name not in frame]
    if levels:
        frame = frame.reset_index(levels)
    elif frame.index.names == [None] and frame.index.dtype.kind == "O":  # df.loc["mean"] = ...
        frame = frame.reset_index(allow_duplicates=True)
    frame = frame.set_axis(pd.RangeIndex(len(frame)))
    return Table(
        source, frame, lambda row: f"{source}, row {row} (counting from 0)", options.decimal
    )


def load_parquet(path: Path, options: Options) -> Table:
    with readable(path, "Parquet"):
        metadata = parquet.read_metadata(path)
    check_size(str(path), metadata.num_rows, MAX_ROWS, "rows")
    needs_arrays = options.off_policy is not None and options.off_policy.asks_a_policy
    with readable(path, "Parquet"):
        columns = None if needs_arrays else _scalar_columns(metadata.schema.to_arrow_schema())
        frame = pd.read_parquet(path, columns=columns)
    return load_frame(frame, options, str(path))


def load_json_lines(path: Path, options: Options) -> Table:
    data = read_utf8(path)
    if data.lstrip().startswith(b"["):
        raise ValueError(f"{path} holds JSON arrays; save it as JSON Lines, one object a line")
    with readable(path, "JSON Lines, one object a line"):
        frame = pd.read_json(io.BytesIO(data), lines=True, dtype=False, precise_float=True)
    return load_frame(_flattened(frame), options, str(path))


def load_array(path: Path, options: Options) -> Table:
    # Mapping the file reads only its header, and refuses an array of pickled objects.
    with readable(path, "a plain array, and pickles are never loaded"):
        array = np.lib.format.open_memmap(path, mode="r")
    if array.ndim == 0 or array.size != max(array.shape):
        raise ValueError(
            f"{path} must hold one total for each episode, got shape {array.shape}; save one row "
            "or column of it, or a step table"
        )
    check_size(str(path), array.size, MAX_ROWS, "rows")
    native = np.array(array, dtype=array.dtype.newbyteorder("=")).ravel()
    return load_frame(pd.DataFrame(native), options, str(path))


def load_workbook(path: Path, options: Options) -> Table:
    check_archive(path, MAX_WORKBOOK_BYTES)
    with readable(path, "a workbook"):
        sheets = pd.read_excel(
            path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl"
        )
    name = _chosen_sheet(path, sheets, options.sheet)
    source = f"{path}, sheet {name!r}"
    # pandas reads an error such as #DIV/0! as missing, and an empty cell as empty text.
    sheet = sheets[name].mask(sheets[name].isna(), "#N/A")
    sheet = sheet.mask(sheet == "").dropna(axis=1, how="all")
    sheet.index += 1
    rows = [as_text(row).tolist() for _, row in sheet.head(HEAD_ROWS).iterrows()]
    heading = checked_heading(source, rows, find_heading(rows, options.cost))
    if not heading.is_data:
        body = sheet.iloc[heading.position + 1 :].set_axis(heading.cells, axis=1)
    elif len(heading.cells) == 1:
        body = sheet.iloc[heading.position :].set_axis([""], axis=1)
    else:
        raise ValueError(f"{source} has several columns with no header; add a header")
    body = without_empty_rows(source, body)
    return Table(source, body, lambda row: f"{source}, row {row}", options.decimal)


def _chosen_sheet(path: Path, sheets: dict[str, pd.DataFrame], wanted: str | None) -> str:
    if wanted is not None:
        if wanted not in sheets:
            raise ValueError(f"sheet={wanted!r} (--sheet) is not among {[*sheets]} of {path}")
        return wanted
    found = [
        name
        for name, sheet in sheets.items()
        if any(is_number(str(cell)) for cell in sheet.to_numpy().flat)
    ]
    if not found:
        raise ValueError(f"{path} has no episodes, as no sheet holds a number; log at least one")
    if len(found) > 1:
        raise ValueError(
            f"{path} has numbers on the sheets {found}; choose one with sheet= (--sheet)"
        )
    return found[0]


def _flattened(frame: pd.DataFrame) -> pd.DataFrame:
    """Each key of a nested object as a column, such as ``info.cost``."""
    parts = []
    for name, cells in frame.items():
        if isinstance(cells.iloc[0], dict):
            objects = [cell if isinstance(cell, dict) else {} for cell in cells]
            parts.append(pd.json_normalize(objects).add_prefix(f"{name}."))
        else:
            parts.append(cells.to_frame())
    return pd.concat(parts, axis=1) if parts else frame


def _scalar_columns(schema: pa.Schema) -> list[str]:
    """Leaves out the arrays and images, such as observations, that may be most of a log."""
    bulky = (pa.types.is_nested, pa.types.is_binary, pa.types.is_large_binary)
    return [field.name for field in schema if not any(test(field.type) for test in bulky)]
