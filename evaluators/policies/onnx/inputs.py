"""Matching a batch of observations to the inputs that an ONNX model declares."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnxruntime import NodeArg

from evaluators.policies.outputs import Unreadable
from evaluators.policies.stages import PolicyInput
from mcp_gym.aliases import Array

#: The `Input.batch_size` of an input that takes one observation, with no batch axis.
NO_BATCH_AXIS = 0
_NUMPY_NAMES = {"float": "float32", "double": "float64"}

#: Picks a part of an observation: by name in a Dict, by place in a Tuple, or None for the whole.
_Key = str | int | None


class Input(NamedTuple):
    """One input of a model. ``batch_size`` is the size that it is fixed to, or None for any."""

    name: str
    key: _Key
    dtype: np.dtype[Any]
    batch_size: int | None

    def values(self, batch: PolicyInput) -> Array:
        """Its part of a batch, as the runtime takes it."""
        return np.ascontiguousarray(_part(batch, self.key), self.dtype)


def match_inputs(declared: Sequence[NodeArg], batch: PolicyInput) -> list[Input]:
    """Give each declared input its part of the observation."""
    names = [argument.name for argument in declared]
    inputs = [
        _input(argument, key, _part(batch, key))
        for argument, key in zip(declared, _keys(names, batch), strict=True)
    ]
    if len({item.batch_size for item in inputs}) > 1:
        raise Unreadable(f"takes the inputs {names} in batches of different sizes")
    return inputs


def _keys(names: list[str], batch: PolicyInput) -> Sequence[_Key]:
    if isinstance(batch, Mapping):
        if names and set(names) <= set(batch):
            return names
        parts = f"the keys {list(batch)}"
    elif isinstance(batch, tuple):
        if names and len(names) == len(batch):
            return range(len(batch))
        parts = f"{len(batch)} parts"
    else:
        if len(names) == 1:
            return [None]
        parts = "one part"
    raise Unreadable(f"takes the inputs {names}, but an observation has {parts}")


def _part(batch: Any, key: _Key) -> object:
    return batch if key is None else batch[key]


def _input(declared: NodeArg, key: _Key, part: object) -> Input:
    if not (isinstance(part, np.ndarray) and declared.type.startswith("tensor(")):
        raise Unreadable(
            f"takes {declared.name!r} as a {declared.type}, which the env does not give"
        )
    return Input(declared.name, key, _dtype(declared, part), _batch_size(declared, part.shape[1:]))


def _dtype(declared: NodeArg, part: Array) -> np.dtype[Any]:
    name = declared.type.removeprefix("tensor(").removesuffix(")")
    dtype = np.dtype(_NUMPY_NAMES.get(name, name))
    is_pixels = part.dtype == np.uint8 and part.ndim > 2
    if is_pixels and dtype.kind == "f":
        raise Unreadable(
            f"takes {declared.name!r} as floats, and the env gives pixels, which it may expect "
            "from 0 to 255 or from 0 to 1"
        )
    if not np.can_cast(part.dtype, dtype, "same_kind"):
        raise Unreadable(f"takes {declared.name!r} as {dtype}, but the env gives {part.dtype}")
    return dtype


def _batch_size(declared: NodeArg, shape: tuple[int, ...]) -> int | None:
    """The `Input.batch_size` of an input whose observations have this shape."""
    # An axis of free size is declared by a name, or not at all.
    sizes = [size if isinstance(size, int) else None for size in declared.shape]
    if not sizes:  # it takes a single number, or declares no shape
        return NO_BATCH_AXIS if shape == () else None
    if sizes[0] is not None and _fits(sizes, shape):
        return NO_BATCH_AXIS
    if _fits(sizes[1:], shape):
        return sizes[0]
    raise Unreadable(
        f"takes {declared.name!r} in shape {declared.shape}, but an observation has shape {shape}"
    )


def _fits(sizes: Sequence[int | None], shape: tuple[int, ...]) -> bool:
    if len(sizes) != len(shape):
        return False
    return all(size in (None, length) for size, length in zip(sizes, shape, strict=True))
