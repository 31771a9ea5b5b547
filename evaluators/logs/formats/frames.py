"""DataFrames, and the files that a library reads straight into one: Parquet, JSON Lines, .npy."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from evaluators.logs import limits
from evaluators.logs.formats.files import read_utf8, reading
from evaluators.logs.options import Options
from evaluators.logs.tables.table import Table


def load_frame(frame: pd.DataFrame, options: Options, source: str = "the DataFrame") -> Table:
    """A frame as a table. An index that has a name, or holds words, becomes a column."""
    named_levels = [name for name in frame.index.names if name is not None and name not in frame]
    if named_levels:
        frame = frame.reset_index(named_levels)
    elif frame.index.names == [None] and frame.index.dtype.kind == "O":
        # So that a summary, such as df.loc["mean"] = df.mean(), can be found and refused.
        frame = frame.reset_index(allow_duplicates=True)
    return Table(
        source=source,
        frame=frame.set_axis(pd.RangeIndex(len(frame))),
        name_row=lambda number: f"{source}, row {number} (counting from 0)",
        decimal=options.decimal,
    )


def load_parquet(path: Path, options: Options) -> Table:
    with reading(path, "Parquet"):
        metadata = parquet.read_metadata(path)
    limits.check_size(str(path), metadata.num_rows, limits.MAX_ROWS, "rows")
    needs_arrays = options.off_policy is not None and options.off_policy.needs_observations
    with reading(path, "Parquet"):
        columns = None if needs_arrays else _scalar_columns(metadata.schema.to_arrow_schema())
        frame = pd.read_parquet(path, columns=columns)
    return load_frame(frame, options, str(path))


def _scalar_columns(schema: pa.Schema) -> list[str]:
    """Leaves out the arrays and images, such as observations, that may be most of a log."""
    bulky = (pa.types.is_nested, pa.types.is_binary, pa.types.is_large_binary)
    return [field.name for field in schema if not any(is_bulky(field.type) for is_bulky in bulky)]


def load_json_lines(path: Path, options: Options) -> Table:
    data = read_utf8(path)
    if data.lstrip().startswith(b"["):
        raise ValueError(f"{path} holds JSON arrays; save it as JSON Lines, one object a line")
    with reading(path, "JSON Lines, one object a line"):
        frame = pd.read_json(io.BytesIO(data), lines=True, dtype=False, precise_float=True)
    return load_frame(_flattened(frame), options, str(path))


def _flattened(frame: pd.DataFrame) -> pd.DataFrame:
    """With each key of a nested object as a column, such as ``info.cost``."""
    if frame.empty:
        return frame
    parts = []
    for name, cells in frame.items():
        if isinstance(cells.iloc[0], dict):
            objects = [cell if isinstance(cell, dict) else {} for cell in cells]
            parts.append(pd.json_normalize(objects).add_prefix(f"{name}."))
        else:
            parts.append(cells.to_frame())
    return pd.concat(parts, axis=1)


def load_array(path: Path, options: Options) -> Table:
    # Mapping the file reads only its header, and refuses an array of pickled objects.
    with reading(path, "a plain array, and pickles are never loaded"):
        array = np.lib.format.open_memmap(path, mode="r")
    is_one_row_or_column = array.ndim > 0 and array.size == max(array.shape)
    if not is_one_row_or_column:
        raise ValueError(
            f"{path} must hold one total for each episode, got shape {array.shape}; save one row "
            "or column of it, or a step table"
        )
    limits.check_size(str(path), array.size, limits.MAX_ROWS, "rows")
    # pandas takes only this machine's byte order.
    totals = np.array(array, dtype=array.dtype.newbyteorder("=")).ravel()
    return load_frame(pd.DataFrame(totals), options, str(path))
