"""`Header`: which column of a table is which."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from evaluators.logs.tables.names import normalized, role

_MONITOR_COLUMNS = {"r", "l", "t"}  # return, length and time
_MOST_LISTED = 12
_LONGEST_LISTED = 40  # characters


@dataclass(frozen=True)
class Header:
    """The names of the columns of ``source``. Its methods return the positions of columns."""

    source: str
    names: list[str]

    def __str__(self) -> str:
        listed = [repr(name[:_LONGEST_LISTED]) for name in self.names[:_MOST_LISTED]]
        if len(self.names) > _MOST_LISTED:
            listed.append("...")
        return f"{self.source} has the columns [{', '.join(listed)}]"

    @cached_property
    def is_monitor(self) -> bool:
        """Whether these are the columns that SB3's ``Monitor`` writes."""
        has_its_columns = {normalized(name) for name in self.names} >= _MONITOR_COLUMNS
        return has_its_columns and not any(role(name) == "episode" for name in self.names)

    @cached_property
    def roles(self) -> dict[str, int]:
        """The column of each role that the table has, such as ``"episode"`` or ``"step"``."""
        if self.is_monitor:  # its t is a time, and any further columns are of the last step only
            return {"length": self.only(self.find_all("l"))}
        candidates: dict[str, list[int]] = {}
        for index, name in enumerate(self.names):
            its_role = role(name)
            if its_role is not None:
                candidates.setdefault(its_role, []).append(index)
        return {name: self.only(found, preferred=[name]) for name, found in candidates.items()}

    def find(self, wanted: str, asked_by: str) -> int:
        """The one column of this name. ``asked_by`` names the user's option in an error."""
        exact = [index for index, name in enumerate(self.names) if name == wanted]
        found = exact or self.find_all(wanted)
        if not found:
            raise ValueError(f"{asked_by} names no column; {self}")
        return self.only(found)

    def find_all(self, wanted: str) -> list[int]:
        """The columns of this name, whatever their case, spaces, punctuation and unit."""
        wanted = normalized(wanted)
        return [index for index, name in enumerate(self.names) if normalized(name) == wanted]

    def without_info_prefix(self, name: str) -> str:
        """KEY for ``"info:KEY"``, so that the same signals serve an env and its log."""
        if self.find_all(name):
            return name
        return name.removeprefix("info:")

    def only(
        self,
        found: list[int],
        preferred: Collection[str] = (),
        remedy: str = "rename or remove all but one",
    ) -> int:
        """The one column among those ``found``, or else the one with a ``preferred`` name."""
        best = [index for index in found if normalized(self.names[index]) in preferred] or found
        if len(best) > 1:
            rivals = " and ".join(repr(self.names[index]) for index in best[:4])
            raise ValueError(f"{self.source} has the columns {rivals} for the same thing; {remedy}")
        return best[0]
