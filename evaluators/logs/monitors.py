"""A folder of Monitor files, such as the parallel environments of one run write."""

import re
from pathlib import Path

import pandas as pd

from evaluators.logs.files import read_utf8
from evaluators.logs.options import Options
from evaluators.logs.table import Table
from evaluators.logs.text import load_text

_ENV_ID = re.compile(rb'#\{.*"env_id": *"([^"]*)"')


def load_monitors(folder: Path, paths: list[Path], options: Options) -> Table:
    """One table of the rows of each file in turn."""
    _require_one_env(folder, paths)
    tables = [load_text(path, options) for path in paths]
    for table in tables:
        if not table.header.is_monitor or table.header.names != tables[0].header.names:
            raise ValueError(
                f"{table.header}, but the Monitor files of a folder must all have the same ones, "
                "r, l and t among them; name one file"
            )
    frames = {file: table.frame for file, table in enumerate(tables) if len(table)}
    frame = pd.concat(frames) if frames else tables[0].frame

    def locate(label: tuple[int, int]) -> str:
        file, row = label
        return tables[file].locate(row)

    doubt_points = any(table.doubt_points for table in tables)
    return Table(str(folder), frame, locate, options.decimal, doubt_points)


def _require_one_env(folder: Path, paths: list[Path]) -> None:
    headers = (_ENV_ID.match(read_utf8(path)) for path in paths)
    # Monitor writes "None" for an environment that was not made from an id.
    envs = sorted({header[1].decode() for header in headers if header} - {"None"})
    if len(envs) > 1:
        raise ValueError(
            f"{folder} has Monitor files of the environments {envs}, which cannot be pooled; name "
            "one file, or give each environment its own folder"
        )
