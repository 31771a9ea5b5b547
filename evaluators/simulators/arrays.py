"""Converting the arrays of an env that works in torch or JAX. Neither library is loaded for it."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from evaluators.simulators.classes import JAX_ARRAY, TORCH_TENSOR

_FLOAT32_BYTES = 4


class Arrays:
    """Converts between numpy's arrays and an env's own kind, at any depth of dicts and tuples.

    The env's kind is that of the arrays in ``observations``. ``are_foreign`` is False if those are
    numpy's, and nothing is then converted.
    """

    def __init__(self, observations: object = None) -> None:
        self._example: Any = _first_foreign_array(observations)
        self.are_foreign = self._example is not None

    def from_env(self, value: Any) -> Any:
        if not self.are_foreign:
            return value
        return _map_leaves(_to_numpy, value)

    def to_env(self, value: Any) -> Any:
        if not self.are_foreign:
            return value
        return _map_leaves(self._from_numpy, value)

    def _from_numpy(self, leaf: object) -> object:
        if not isinstance(leaf, np.ndarray):
            return leaf
        if TORCH_TENSOR.has_instance(self._example):
            return sys.modules["torch"].tensor(leaf, device=self._example.device)
        return sys.modules["jax"].device_put(leaf)


def _first_foreign_array(value: object) -> object | None:
    if isinstance(value, Mapping):
        value = tuple(value.values())
    if isinstance(value, tuple):
        found = map(_first_foreign_array, value)
        return next((array for array in found if array is not None), None)
    if TORCH_TENSOR.has_instance(value) or JAX_ARRAY.has_instance(value):
        return value
    return None


def _map_leaves(convert: Callable[[object], object], value: object) -> object:
    if isinstance(value, Mapping):
        return {key: _map_leaves(convert, part) for key, part in value.items()}
    if type(value) is tuple or type(value) is list:
        return type(value)(_map_leaves(convert, part) for part in value)
    if isinstance(value, np.ndarray) and value.dtype == object:
        parts = (_map_leaves(convert, part) for part in value)
        return np.fromiter(parts, dtype=object, count=len(value))
    return convert(value)


def _to_numpy(leaf: Any) -> object:
    """Short floats are widened, since numpy has no bfloat16."""
    if TORCH_TENSOR.has_instance(leaf):
        if leaf.is_floating_point() and leaf.element_size() < _FLOAT32_BYTES:
            leaf = leaf.float()
        return leaf.numpy(force=True)
    if JAX_ARRAY.has_instance(leaf):
        dtypes = sys.modules["jax"].dtypes
        if dtypes.issubdtype(leaf.dtype, dtypes.prng_key):
            return leaf
        if leaf.dtype == dtypes.bfloat16:
            return np.asarray(leaf, np.float32)
        return np.asarray(leaf)
    return leaf
