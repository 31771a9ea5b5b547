"""A vector env's infos: each copy's view of them, and a key's values for all the copies at once."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from evaluators.simulators.base import Info
from mcp_gym.aliases import Array, Bools, Floats, Ints


class Column(NamedTuple):
    """A key's value for each copy, which means something only where it is ``given``."""

    values: Array
    given: Bools


class VectorInfos(Sequence[Info]):
    """The infos of some ``copies``, each fetched only when it is read.

    Those of ``moved`` copies are in ``final_info``. Every copy has the ``extra`` keys too.
    """

    def __init__(
        self,
        infos: Mapping[str, Any],
        copies: Ints,
        moved: Bools | None = None,
        extra: Mapping[str, Array] | None = None,
    ) -> None:
        self._infos, self._copies, self._moved, self._extra = infos, copies, moved, extra or {}

    def __len__(self) -> int:
        return len(self._copies)

    def __getitem__(self, index: Any) -> Any:
        copy = int(self._copies[index])
        is_moved = self._moved is not None and self._moved[copy]
        infos = self._infos.get("final_info", {}) if is_moved else self._infos
        return _Info({**infos, **self._extra}, copy)

    def of_rows(self, rows: Ints) -> "VectorInfos":
        return VectorInfos(self._infos, self._copies[rows], self._moved, self._extra)

    def column(self, key: str) -> Column | None:
        """None unless the key's values are an array of numbers."""
        running = self._column_in({**self._infos, **self._extra}, key)
        if self._moved is None:
            return running
        final = self._column_in({**self._infos.get("final_info", {}), **self._extra}, key)
        if running is None or final is None or running.values.shape != final.values.shape:
            return None
        moved = self._moved[self._copies]
        values = np.where(moved, final.values.T, running.values.T).T
        return Column(values, np.where(moved, final.given, running.given))

    def _column_in(self, infos: Mapping[str, Any], key: str) -> Column | None:
        if key not in infos:
            return Column(np.zeros(len(self), bool), np.zeros(len(self), bool))
        values, mask = infos[key], infos.get(f"_{key}")
        if not (isinstance(values, np.ndarray) and values.ndim and values.dtype.kind in "fiub"):
            return None
        given = np.ones(len(self), bool) if mask is None else np.asarray(mask, bool)[self._copies]
        return Column(values[self._copies], given)


def infos_of_rows(infos: Sequence[Info], rows: Ints) -> Sequence[Info]:
    if isinstance(infos, VectorInfos):
        return infos.of_rows(rows)
    return [infos[row] for row in rows.tolist()]


def numbers_under(key: str, infos: Sequence[Info]) -> tuple[Floats, Bools] | None:
    """Each copy's number and whether it gave one, if they can be had without visiting each."""
    column = infos.column(key) if isinstance(infos, VectorInfos) else None
    if column is None or column.values.size != len(infos):
        return None
    return column.values.reshape(len(infos)).astype(np.float64), column.given


class UnevenInfos(Exception):
    """Some copies gave a key, and others did not."""


class InfoColumns(Mapping[str, Any]):
    """Many copies' infos as one, whose values have a row for each."""

    def __init__(self, infos: Sequence[Info]) -> None:
        self._infos = infos

    def __getitem__(self, key: str) -> Any:
        infos = self._infos
        column = infos.column(key) if isinstance(infos, VectorInfos) else None
        given = np.array([key in info for info in infos]) if column is None else column.given
        if not given.any():
            raise KeyError(key)
        if not given.all():
            raise UnevenInfos(key)
        if column is not None:
            return column.values
        values = [info[key] for info in infos]
        return InfoColumns(values) if isinstance(values[0], Mapping) else np.array(values)

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys(key for info in self._infos for key in info))

    def __len__(self) -> int:
        return sum(1 for _ in self)


class _Info(Mapping[str, Any]):
    """One copy's info. A key that the copy did not give is absent, never zero."""

    def __init__(self, infos: dict[str, Any], index: int) -> None:
        self._infos, self._index = infos, index

    def __contains__(self, key: object) -> bool:
        mask = self._infos.get(f"_{key}")
        return key in self._infos and (mask is None or bool(mask[self._index]))

    def __iter__(self) -> Iterator[str]:
        return (key for key in self._infos if not key.startswith("_") and key in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise KeyError(key)
        values = self._infos[key]
        return _Info(values, self._index) if isinstance(values, dict) else values[self._index]
