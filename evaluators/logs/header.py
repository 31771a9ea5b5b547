"""`Header`: which column of a table is which."""

from dataclasses import dataclass
from functools import cached_property

from evaluators.logs.names import key, role

_MONITOR_KEYS = {"r", "l", "t"}
_MOST_LISTED = 12


@dataclass(frozen=True)
class Header:
    """The names of the columns of ``source``. Columns are given by position."""

    source: str
    names: list[str]

    def __str__(self) -> str:
        listed = [repr(name[:40]) for name in self.names[:_MOST_LISTED]]
        if len(self.names) > _MOST_LISTED:
            listed.append("...")
        return f"{self.source} has the columns [{', '.join(listed)}]"

    @cached_property
    def is_monitor(self) -> bool:
        has_keys = set(map(key, self.names)) >= _MONITOR_KEYS
        return has_keys and "episode" not in map(role, self.names)

    @cached_property
    def roles(self) -> dict[str, int]:
        """The columns that give the table its shape, such as the episode and the step."""
        if self.is_monitor:  # its t is a time, and its keywords are of the last step
            return {"length": self.only(self.spelled("l"))}
        found: dict[str, list[int]] = {}
        for index, name in enumerate(self.names):
            if its_role := role(name):
                found.setdefault(its_role, []).append(index)
        return {name: self.only(indices, preferred=(name,)) for name, indices in found.items()}

    def named(self, wanted: str, option: str) -> int:
        exact = [index for index, name in enumerate(self.names) if name == wanted]
        found = exact or self.spelled(wanted)
        if not found:
            raise ValueError(f"{option} names no column; {self}")
        return self.only(found)

    def spelled(self, wanted: str) -> list[int]:
        return [index for index, name in enumerate(self.names) if key(name) == key(wanted)]

    def only(
        self,
        found: list[int],
        preferred: tuple[str, ...] = (),
        remedy: str = "rename or remove all but one",
    ) -> int:
        """The one column among those ``found``, or the one with a ``preferred`` name."""
        best = [index for index in found if key(self.names[index]) in preferred] or found
        if len(best) > 1:
            rivals = " and ".join(repr(self.names[index]) for index in best[:4])
            raise ValueError(f"{self.source} has the columns {rivals} for the same thing; {remedy}")
        return best[0]
