"""Tables whose columns have types: Parquet files and DataFrames."""

from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from evaluators.logs.columns import choose
from evaluators.logs.options import MAX_ROWS, Options, check_size
from evaluators.logs.table import Table


def load_parquet(path: Path, options: Options) -> Table:
    try:
        with parquet.ParquetFile(path) as file:
            check_size(str(path), file.metadata.num_rows, MAX_ROWS, "rows")
            columns = choose(str(path), file.schema_arrow.names, options.cost)
            names = {role: columns.names[index] for role, index in columns.roles.items()}
            table = file.read([*names.values()])
    except (pa.ArrowException, OSError) as error:
        raise ValueError(
            f"{path} cannot be read as Parquet ({str(error).splitlines()[0]}); save it again"
        ) from None
    cells = {role: table[name] for role, name in names.items()}
    return Table(str(path), columns, cells, options.decimal)


def load_frame(source: "pd.DataFrame | pd.Series[Any]", options: Options) -> Table:
    check_size("the DataFrame", len(source), MAX_ROWS, "rows")
    frame = source.to_frame() if isinstance(source, pd.Series) else source
    levels = [name for name in frame.index.names if name is not None and name not in frame]
    if levels:
        frame = frame.reset_index(levels)
    columns = choose("the DataFrame", [str(name) for name in frame.columns], options.cost)
    cells = {role: _arrow(frame.iloc[:, index]) for role, index in columns.roles.items()}
    return Table("the DataFrame", columns, cells, options.decimal)


def _arrow(column: "pd.Series[Any]") -> Any:
    try:
        array = pa.array(column)
    except (pa.ArrowException, OverflowError):  # mixed types: as text, the odd cell gets named
        array = pa.array(column.astype("string"))
    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])
