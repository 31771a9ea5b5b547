"""Matching a batch of observations to the inputs that an ONNX model declares."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from evaluators.policies.outputs import Unreadable
from mcp_gym.aliases import Array

_NUMPY_NAMES = {"float": "float32", "double": "float64"}


class Input(NamedTuple):
    """``key`` picks its part of a Dict or Tuple observation.

    ``rows`` is the size of batch that it is fixed to: None for any, and 0 if it has no batch axis.
    """

    name: str
    key: str | int | None
    dtype: np.dtype[Any]
    rows: int | None

    def values(self, batch: Any) -> Array:
        return np.ascontiguousarray(_part(batch, self.key), self.dtype)


def matched(declared: Sequence[Any], batch: Any) -> list[Input]:
    """Each input with its part of the observation: by name in a Dict, by place in a Tuple."""
    names = [item.name for item in declared]
    keys: Sequence[str | int | None]
    if isinstance(batch, Mapping):
        keys, fits, given = names, set(names) <= set(batch), f"the keys {list(batch)}"
    elif isinstance(batch, tuple):
        keys, fits, given = range(len(batch)), len(names) == len(batch), f"{len(batch)} parts"
    else:
        keys, fits, given = [None], len(names) == 1, "one part"
    if not (fits and names):
        raise Unreadable(f"takes the inputs {names}, but an observation has {given}")
    inputs = [
        _input(item, key, _part(batch, key)) for item, key in zip(declared, keys, strict=True)
    ]
    if len({item.rows for item in inputs}) > 1:
        raise Unreadable(f"takes the inputs {names} in batches of different sizes")
    return inputs


def _part(batch: Any, key: str | int | None) -> Any:
    return batch if key is None else batch[key]


def _input(declared: Any, key: str | int | None, part: Any) -> Input:
    if not (isinstance(part, np.ndarray) and declared.type.startswith("tensor(")):
        raise Unreadable(
            f"takes {declared.name!r} as a {declared.type}, which the env does not give"
        )
    return Input(declared.name, key, _dtype(declared, part), _rows(declared, part.shape[1:]))


def _dtype(declared: Any, part: Array) -> np.dtype[Any]:
    name = declared.type.removeprefix("tensor(").removesuffix(")")
    dtype = np.dtype(_NUMPY_NAMES.get(name, name))
    if dtype.kind == "f" and part.dtype == np.uint8 and part.ndim > 2:
        raise Unreadable(
            f"takes {declared.name!r} as floats, and the env gives pixels, which it may expect "
            "from 0 to 255 or from 0 to 1"
        )
    if not np.can_cast(part.dtype, dtype, "same_kind"):
        raise Unreadable(f"takes {declared.name!r} as {dtype}, but the env gives {part.dtype}")
    return dtype


def _rows(declared: Any, shape: tuple[int, ...]) -> int | None:
    sizes = [size if isinstance(size, int) else None for size in declared.shape]
    if sizes[:1] != [None] and _fits(sizes, shape):
        return 0
    if not sizes:  # it declares no shape
        return None
    if _fits(sizes[1:], shape):
        return sizes[0]
    raise Unreadable(
        f"takes {declared.name!r} in shape {declared.shape}, but an observation has shape {shape}"
    )


def _fits(sizes: Sequence[int | None], shape: tuple[int, ...]) -> bool:
    return len(sizes) == len(shape) and all(
        size in (None, length) for size, length in zip(sizes, shape, strict=True)
    )
