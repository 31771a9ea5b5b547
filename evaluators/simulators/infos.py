"""A vector env's infos: each copy's view of them, and a key's values for all the copies at once.

Gymnasium gives one dict for all the copies. Under ``key`` is an array with a row for each, and
under ``_key`` a mask of the copies that gave one.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mcp_gym.aliases import Array, Bools, Floats, Info, Ints


class Column(NamedTuple):
    """A key's value for each copy, which means something only where it is ``given``."""

    values: Array
    given: Bools


class VectorInfos(Sequence[Info]):
    """The infos of some ``copies``, each fetched only when it is read.

    ``restarted`` marks, among all the copies, those that this step ended and restarted: their infos
    are under ``final_info``. Every copy has the ``extra`` keys too.
    """

    def __init__(
        self,
        infos: Info,
        copies: Ints,
        restarted: Bools | None = None,
        extra: Info | None = None,
    ) -> None:
        self._infos = infos
        self._copies = copies
        self._restarted = restarted
        self._extra = extra or {}

    def __len__(self) -> int:
        return len(self._copies)

    def __getitem__(self, index: int) -> Info:  # type: ignore[override]  # it takes no slices
        copy = int(self._copies[index])
        if self._restarted is not None and self._restarted[copy]:
            return _CopyInfo(self._final_infos, copy)
        return _CopyInfo(self._running_infos, copy)

    def of_rows(self, rows: Ints) -> "VectorInfos":
        return VectorInfos(self._infos, self._copies[rows], self._restarted, self._extra)

    def with_keys(self, extra: Info) -> "VectorInfos":
        return VectorInfos(self._infos, self._copies, self._restarted, {**self._extra, **extra})

    def column(self, key: str) -> Column | None:
        """The key's values, or None unless they are an array of numbers."""
        running = self._column_in(self._running_infos, key)
        if self._restarted is None:
            return running
        final = self._column_in(self._final_infos, key)
        if running is None or final is None or running.values.shape != final.values.shape:
            return None
        restarted = self._restarted[self._copies]
        # Transposed, so that the mask goes with the rows whatever their shape.
        values = np.where(restarted, final.values.T, running.values.T).T
        return Column(values, np.where(restarted, final.given, running.given))

    @property
    def _running_infos(self) -> Info:
        return {**self._infos, **self._extra}

    @property
    def _final_infos(self) -> Info:
        return {**self._infos.get("final_info", {}), **self._extra}

    def _column_in(self, infos: Info, key: str) -> Column | None:
        if key not in infos:
            return Column(values=np.zeros(len(self), bool), given=np.zeros(len(self), bool))
        values = infos[key]
        if not (isinstance(values, np.ndarray) and values.ndim and values.dtype.kind in "fiub"):
            return None
        mask = infos.get(f"_{key}")
        if mask is None:
            return Column(values[self._copies], np.ones(len(self), bool))
        return Column(values[self._copies], np.asarray(mask, bool)[self._copies])


def infos_by_copy(infos: Info | list[Info], size: int, restarted: Bools | None) -> Sequence[Info]:
    """As `VectorInfos` for all ``size`` copies, also if ``DictInfoToList`` has split the infos."""
    if not isinstance(infos, list):
        return VectorInfos(infos, np.arange(size), restarted)
    by_copy = list(infos)
    if restarted is not None:
        for copy in np.flatnonzero(restarted).tolist():
            by_copy[copy] = infos[copy].get("final_info", {})
    return by_copy


def with_keys(infos: Sequence[Info], extra: Info) -> Sequence[Info]:
    """Every copy's info with some more keys, which are in the form of Gymnasium's vector infos."""
    if isinstance(infos, VectorInfos):
        return infos.with_keys(extra)
    return [{**info, **_CopyInfo(extra, copy)} for copy, info in enumerate(infos)]


def infos_of_rows(infos: Sequence[Info], rows: Ints) -> Sequence[Info]:
    """Some of the infos, without fetching any that have not been fetched."""
    if isinstance(infos, VectorInfos):
        return infos.of_rows(rows)
    return [infos[row] for row in rows.tolist()]


def numbers_under(key: str, infos: Sequence[Info]) -> tuple[Floats, Bools] | None:
    """Each copy's number and whether it gave one, if they can be had without visiting each."""
    column = _ready_column(infos, key)
    if column is None or column.values.size != len(infos):
        return None
    return column.values.reshape(len(infos)).astype(np.float64), column.given


def _ready_column(infos: Sequence[Info], key: str) -> Column | None:
    return infos.column(key) if isinstance(infos, VectorInfos) else None


class RetypedInfo(Mapping[str, Any]):
    """A copy's info as it came out of vector wrappers, with the types that it had going in.

    Wherever they left a value unchanged, it is the copy's ``own``, and not a row of an array.
    """

    def __init__(self, outer: Info, own: Info) -> None:
        self._outer = outer
        self._own = own

    def __getitem__(self, key: str) -> Any:
        value = self._outer[key]
        own = self._own.get(key)
        if isinstance(value, Mapping) and isinstance(own, Mapping):
            return RetypedInfo(value, own)
        if isinstance(value, np.ndarray) and isinstance(own, np.ndarray):
            # The vector env has cast it to the type of its first copy's array.
            return own if np.array_equal(own.astype(value.dtype), value) else value
        if isinstance(value, float | np.number) and isinstance(own, int | np.integer | np.bool_):
            return own if own == value else value
        return value

    def __iter__(self) -> Iterator[str]:
        return iter(self._outer)

    def __len__(self) -> int:
        return len(self._outer)


class UnevenInfos(Exception):
    """Some copies gave a key, and others did not."""


class InfoColumns(Mapping[str, Any]):
    """Many copies' infos as one, whose values have a row for each. A batched signal gets this."""

    def __init__(self, infos: Sequence[Info]) -> None:
        self._infos = infos

    def __getitem__(self, key: str) -> "Array | InfoColumns":
        column = _ready_column(self._infos, key)
        if column is not None:
            _require_of_all(key, column.given)
            return column.values
        _require_of_all(key, np.array([key in info for info in self._infos]))
        values = [info[key] for info in self._infos]
        if isinstance(values[0], Mapping):
            return InfoColumns(values)
        return np.array(values)

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys(key for info in self._infos for key in info))

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _require_of_all(key: str, given: Bools) -> None:
    if not given.any():
        raise KeyError(key)
    if not given.all():
        raise UnevenInfos(key)


class _CopyInfo(Mapping[str, Any]):
    """One copy's info. A key that the copy did not give is absent, never zero."""

    def __init__(self, infos: Info, copy: int) -> None:
        self._infos = infos
        self._copy = copy

    def __contains__(self, key: object) -> bool:
        mask = self._infos.get(f"_{key}")
        return key in self._infos and (mask is None or bool(mask[self._copy]))

    def __iter__(self) -> Iterator[str]:
        return (key for key in self._infos if not key.startswith("_") and key in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise KeyError(key)
        values = self._infos[key]
        if isinstance(values, dict):
            return _CopyInfo(values, self._copy)
        return values[self._copy]
