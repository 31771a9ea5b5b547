"""Observations and actions: one at a time, and in batches.

A batch from a space of arrays is one array. Any other batch is an array of objects.
"""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from mcp_gym.aliases import Array

_ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_IMMUTABLE = (int, float, str, bool)


def is_array(space: Space[Any]) -> bool:
    return isinstance(space, _ARRAY_SPACES)


def snapshot(item: Any) -> Any:
    """A copy that the env or the policy cannot change behind our back."""
    if isinstance(item, np.ndarray):
        return item.copy()
    if type(item) in _IMMUTABLE:
        return item
    if type(item) is dict:
        return {key: snapshot(value) for key, value in item.items()}
    if type(item) is tuple:
        return tuple(map(snapshot, item))
    return copy.deepcopy(item)


def single(space: Space[Any], item: Any) -> Any:
    """A snapshot of one observation, in the form that it would have in a batch."""
    return single_for(space)(item)


def single_for(space: Space[Any]) -> Callable[[Any], Any]:
    """`single`, for a loop."""
    return _array_or_number if is_array(space) else snapshot


def _array_or_number(item: Any) -> Any:
    array = np.array(item)
    return array if array.ndim else array.item()


def stacked(space: Space[Any], items: Sequence[Any]) -> Array:
    """A batch of snapshots."""
    return np.array(items) if is_array(space) else _objects(items)


def singles(batch: Any) -> Any:
    """The members of a batch, with Python numbers in place of numpy's."""
    return batch.tolist() if isinstance(batch, np.ndarray) and batch.ndim == 1 else batch


def as_columns(items: Any) -> Any:
    """A batch of dicts or tuples, as a dict or tuple of batches."""
    if isinstance(items[0], dict):
        return {key: as_columns([item[key] for item in items]) for key in items[0]}
    if isinstance(items[0], tuple):
        return tuple(map(as_columns, zip(*items, strict=True)))
    return np.array(list(items))


def as_rows(batch: Any) -> Array:
    """The inverse of `as_columns`."""
    if isinstance(batch, dict):
        rows = zip(*map(as_rows, batch.values()), strict=True)
        return _objects([dict(zip(batch, row, strict=True)) for row in rows])
    if isinstance(batch, tuple):
        return _objects(list(zip(*map(as_rows, batch), strict=True)))
    return np.asarray(batch)


def _objects(items: Sequence[Any]) -> Array:
    return np.fromiter(map(snapshot, items), dtype=object, count=len(items))
