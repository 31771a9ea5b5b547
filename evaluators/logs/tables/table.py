"""`Table`: the rows of a log, from any source."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from evaluators.logs.tables.column import Column
from evaluators.logs.tables.header import Header
from mcp_gym.aliases import Bools


@dataclass(frozen=True, eq=False)
class Table:
    """A frame with named columns. ``table["episode"]`` is the column that has that role.

    Attributes
    ----------
    source
        Names the table in an error.
    name_row
        Names a row in an error, given its label in the frame's index.
    decimal, points_may_group
        As in `Column`.
    """

    source: str
    frame: pd.DataFrame
    name_row: Callable[[Hashable], str]
    decimal: str | None
    points_may_group: bool = False

    @cached_property
    def header(self) -> Header:
        return Header(self.source, [str(name).strip() for name in self.frame.columns])

    @cached_property
    def columns(self) -> list[Column]:
        # Handing out self.where would make a cycle, which keeps a large log in memory.
        name_row = self.name_row
        index = self.frame.index

        def where(row: int) -> str:
            return name_row(index[row])

        return [
            Column(name, cells, where, self.decimal, self.points_may_group)
            for name, (_, cells) in zip(self.header.names, self.frame.items(), strict=True)
        ]

    def __len__(self) -> int:
        return len(self.frame)

    def __contains__(self, role: str) -> bool:
        return role in self.header.roles

    def __getitem__(self, role: str) -> Column:
        return self.columns[self.header.roles[role]]

    def named(self, name: str, option: str) -> Column:
        """The column that the user named in an ``option`` of `read_log`."""
        index = self.header.find(name, asked_by=f"{name!r} in {option}= (--{option})")
        return self.columns[index]

    def where(self, row: int) -> str:
        """Names a row in an error, given its position."""
        return self.name_row(self.frame.index[row])

    def keep(self, rows: Bools) -> "Table":
        """Some of the rows, which errors still name as the source numbers them."""
        return replace(self, frame=self.frame.iloc[np.flatnonzero(rows)])
