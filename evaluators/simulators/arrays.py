"""A vector env whose arrays are torch's or JAX's. Neither library is loaded for it."""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np


class Arrays:
    """Converts between numpy's arrays and those of an env, whose ``observations`` show its kind."""

    def __init__(self, observations: Any = None) -> None:
        self._example = _first_foreign(observations)
        self.are_foreign = self._example is not None

    def from_env(self, value: Any) -> Any:
        return _mapped(_to_numpy, value) if self.are_foreign else value

    def to_env(self, value: Any) -> Any:
        return _mapped(partial(_like, self._example), value) if self.are_foreign else value


def _is_a(value: object, library: str, name: str) -> bool:
    return library in sys.modules and isinstance(value, getattr(sys.modules[library], name))


def _first_foreign(value: Any) -> Any:
    if isinstance(value, Mapping | tuple):
        parts = map(_first_foreign, value.values() if isinstance(value, Mapping) else value)
        return next((part for part in parts if part is not None), None)
    return value if _is_a(value, "torch", "Tensor") or _is_a(value, "jax", "Array") else None


def _mapped(convert: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _mapped(convert, part) for key, part in value.items()}
    if type(value) in (tuple, list):
        return type(value)(_mapped(convert, part) for part in value)
    if isinstance(value, np.ndarray) and value.dtype == object:
        return np.fromiter((_mapped(convert, part) for part in value), object, len(value))
    return convert(value)


def _to_numpy(value: Any) -> Any:
    if _is_a(value, "torch", "Tensor"):
        is_short = value.is_floating_point() and value.element_size() < 4  # numpy has no bfloat16
        return (value.float() if is_short else value).numpy(force=True)
    if _is_a(value, "jax", "Array"):
        jax = sys.modules["jax"]
        if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            return value
        is_short = value.dtype == jax.dtypes.bfloat16
        return np.asarray(value, np.float32 if is_short else None)
    return value


def _like(example: Any, value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    if _is_a(example, "torch", "Tensor"):
        return sys.modules["torch"].tensor(value, device=example.device)
    return sys.modules["jax"].device_put(value)
