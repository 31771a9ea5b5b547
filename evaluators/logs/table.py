"""`Table`: the rows of a log, from any source."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from evaluators.logs.column import Column
from evaluators.logs.header import Header
from mcp_gym.aliases import Bools


@dataclass(frozen=True, eq=False)
class Table:
    """A frame with named columns. Indexing by a role gives the column that has it.

    Attributes
    ----------
    locate
        Names a row in an error, from its label in the frame's index.
    decimal, doubt_points
        As in `Column`.
    """

    source: str
    frame: pd.DataFrame
    locate: Callable[[Any], str]
    decimal: str | None
    doubt_points: bool = False

    @cached_property
    def header(self) -> Header:
        return Header(self.source, [str(name).strip() for name in self.frame.columns])

    @cached_property
    def columns(self) -> list[Column]:
        # Referring to the table would make a cycle, which keeps a large log in memory.
        locate, index = self.locate, self.frame.index

        def where(row: int) -> str:
            return locate(index[row])

        return [
            Column(name, cells, where, self.decimal, self.doubt_points)
            for name, (_, cells) in zip(self.header.names, self.frame.items(), strict=True)
        ]

    def __len__(self) -> int:
        return len(self.frame)

    def __contains__(self, role: str) -> bool:
        return role in self.header.roles

    def __getitem__(self, role: str) -> Column:
        return self.columns[self.header.roles[role]]

    def named(self, name: str, option: str) -> Column:
        """The column that the user named in ``option``."""
        return self.columns[self.header.named(name, f"{name!r} in {option}= (--{option})")]

    def where(self, row: int) -> str:
        return self.locate(self.frame.index[row])

    def keep(self, rows: Bools) -> "Table":
        """Some of the rows, which errors still name as the source numbers them."""
        return replace(self, frame=self.frame.iloc[np.flatnonzero(rows)])
