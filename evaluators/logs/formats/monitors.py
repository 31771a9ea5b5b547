"""A folder of SB3's Monitor files, such as the parallel environments of one run write."""

import re
from collections.abc import Hashable
from pathlib import Path

import pandas as pd

from evaluators.logs.formats.files import read_utf8
from evaluators.logs.formats.text import load_text
from evaluators.logs.options import Options
from evaluators.logs.tables.table import Table

#: A Monitor file opens with a comment that holds a JSON object.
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

    def name_row(label: Hashable) -> str:
        assert isinstance(label, tuple)  # since pandas joins a dict under a two-level index
        file, row = label
        return tables[int(file)].name_row(row)

    return Table(
        source=str(folder),
        frame=pd.concat(frames) if frames else tables[0].frame,
        name_row=name_row,
        decimal=options.decimal,
        points_may_group=any(table.points_may_group for table in tables),
    )


def _require_one_env(folder: Path, paths: list[Path]) -> None:
    matches = (_ENV_ID.match(read_utf8(path)) for path in paths)
    env_ids = {match[1].decode() for match in matches if match}
    env_ids.discard("None")  # what Monitor writes for an env that was not made from an id
    if len(env_ids) > 1:
        raise ValueError(
            f"{folder} has Monitor files of the environments {sorted(env_ids)}, which cannot be "
            "pooled; name one file, or give each environment its own folder"
        )
