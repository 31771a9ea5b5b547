"""Observations and actions: one at a time, and in batches.

A batch from a space of arrays is one array. Any other batch is an array of objects, one for each
member. Libraries that batch a dict as a dict of arrays are served by `as_columns` and `as_rows`.
"""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from mcp_gym.aliases import Array, Observation, Space

_ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_IMMUTABLE = (int, float, str, bool)


def is_array(space: Space) -> bool:
    """Whether each member of the space is one array or number."""
    return isinstance(space, _ARRAY_SPACES)


def snapshot(item: Observation) -> Observation:
    """A copy that the env or the policy cannot change behind our back."""
    # This runs at every step, and `deepcopy` is slow, so the usual types come first.
    if isinstance(item, np.ndarray):
        return item.copy()
    if type(item) in _IMMUTABLE:
        return item
    if type(item) is dict:
        return {key: snapshot(value) for key, value in item.items()}
    if type(item) is tuple:
        return tuple(map(snapshot, item))
    return copy.deepcopy(item)


def single(space: Space, item: Observation) -> Observation:
    """A snapshot of one observation, in the form that it would have in a batch."""
    return single_for(space)(item)


def single_for(space: Space) -> Callable[[Observation], Observation]:
    """`single` for one space, so that a loop looks at the space only once."""
    return _array_or_number if is_array(space) else snapshot


def _array_or_number(item: Observation) -> Observation:
    array = np.array(item)
    return array if array.ndim else array.item()


def stacked(space: Space, items: Sequence[Observation]) -> Array:
    """A batch of snapshots."""
    return np.array(items) if is_array(space) else _object_array(items)


def singles(batch: Any) -> Any:
    """The members of a batch, with Python numbers in place of numpy's."""
    if isinstance(batch, np.ndarray) and batch.ndim == 1:
        return batch.tolist()
    return batch


def as_columns(items: Array | Sequence[Observation]) -> Any:
    """A batch of dicts or tuples, as a dict or tuple of batches."""
    first = items[0]
    if isinstance(first, dict):
        return {key: as_columns([item[key] for item in items]) for key in first}
    if isinstance(first, tuple):
        return tuple(as_columns(column) for column in zip(*items, strict=True))
    return np.array(list(items))


def as_rows(batch: object) -> Array:
    """The inverse of `as_columns`."""
    if isinstance(batch, dict):
        columns = [as_rows(column) for column in batch.values()]
        rows = zip(*columns, strict=True)
        return _object_array([dict(zip(batch, row, strict=True)) for row in rows])
    if isinstance(batch, tuple):
        columns = [as_rows(column) for column in batch]
        return _object_array(list(zip(*columns, strict=True)))
    return np.asarray(batch)


def _object_array(items: Sequence[object]) -> Array:
    # `np.array` would unpack a member that is itself a sequence.
    return np.fromiter(map(snapshot, items), dtype=object, count=len(items))
