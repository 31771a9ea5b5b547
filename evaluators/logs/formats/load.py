"""Choosing the reader of a file by its suffix."""

from pathlib import Path

from evaluators.logs.formats import frames, text, workbooks
from evaluators.logs.formats.files import format_suffix
from evaluators.logs.options import WORKBOOK_SUFFIXES, Options
from evaluators.logs.tables.table import Table

_LOADERS = {
    ".parquet": frames.load_parquet,
    ".pq": frames.load_parquet,
    ".json": frames.load_json_lines,
    ".jsonl": frames.load_json_lines,
    ".ndjson": frames.load_json_lines,
    ".npy": frames.load_array,
    **dict.fromkeys(WORKBOOK_SUFFIXES, workbooks.load_workbook),
}


def load_table(path: Path, options: Options) -> Table:
    """The table in a file. A file with any other suffix is read as delimited text."""
    load = _LOADERS.get(format_suffix(path), text.load_text)
    return load(path, options)
