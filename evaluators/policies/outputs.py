"""Reading a network's output as actions, where there is only one way to read it."""

import math
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

from mcp_gym.aliases import Array, Bools, Ints, Space

#: The rounding of single precision, by which an action may pass the edge of a Box.
_ROUNDING = 1e-6

DiscreteSpace: TypeAlias = "Discrete[Any] | MultiDiscrete"


class Unreadable(Exception):
    """A network does something whose meaning would have to be guessed.

    Parameters
    ----------
    problem
        The rest of a sentence about the network, such as ``"returns two outputs"``.
    example
        Code for one way to get actions from its ``output``.
    remedy
        Another way out, as a sentence.
    """

    def __init__(self, problem: str, *, example: str = "output", remedy: str = "") -> None:
        super().__init__(problem)
        self.example = example
        self.remedy = remedy


def as_array(output: object) -> Array:
    """The numbers in an output that has only one part."""
    if isinstance(output, Mapping):
        keys = list(output)
        first = keys[0] if keys else None
        raise Unreadable(f"returns a mapping with the keys {keys}", example=f"output[{first!r}]")
    if isinstance(output, tuple) or (isinstance(output, list) and any(map(is_tensor, output))):
        raise Unreadable(
            f"returns {len(output)} outputs, and any may be the actions", example="output[0]"
        )
    array = _tensor_as_array(output) if is_tensor(output) else np.asarray(output)
    if array.dtype.kind not in "fiub":
        raise Unreadable(f"returns a {type(output).__name__} that is not an array of numbers")
    return array


def is_tensor(value: object) -> bool:
    """Whether it is a torch tensor, found without importing torch."""
    return hasattr(value, "detach")


def _tensor_as_array(tensor: Any) -> Array:
    if tensor.is_floating_point() and tensor.element_size() < 4:  # numpy has no bfloat16
        tensor = tensor.float()
    return np.asarray(tensor.numpy(force=True))


def action_counts(space: DiscreteSpace) -> Ints:
    """The number of actions in each part of a discrete space."""
    return np.asarray(space.n if isinstance(space, Discrete) else space.nvec)


def holds_action_values(output: Array, space: DiscreteSpace) -> bool:
    """Whether an output is a number for each discrete action: its value, logit or probability."""
    if output.dtype.kind != "f":
        return False
    shape = output.shape[1:]
    if isinstance(space, Discrete):
        return shape == (space.n,)
    if space.nvec.ndim != 1:
        return False
    counts: list[int] = space.nvec.tolist()
    if len(shape) == 2:  # a row for each part
        return counts == [shape[1]] * shape[0]
    # With the counts [2, 2], four numbers could also be one for each joint action.
    may_be_joint = len(counts) > 1 and sum(counts) == math.prod(counts)
    return shape == (sum(counts),) and not may_be_joint


def greedy_actions(values: Array, space: DiscreteSpace) -> Ints:
    """The first action of the highest value, in each part of a discrete space."""
    if np.isnan(values).any():
        raise Unreadable("returns NaN among its action values", example="output.argmax(-1)")
    if isinstance(space, Discrete) or values.ndim == 3:
        indices = values.argmax(axis=-1)
    else:  # the parts' values lie end to end
        boundaries = np.cumsum(space.nvec)[:-1]
        parts = np.split(values, boundaries, axis=1)
        indices = np.stack([part.argmax(axis=1) for part in parts], axis=1)
    actions: Ints = indices + space.start
    return actions


def given_actions(output: Array, space: Space) -> Array:
    """An output that is the actions themselves, as a new array in the space's shape and type."""
    if not isinstance(space, Box | Discrete | MultiDiscrete | MultiBinary):
        raise Unreadable(f"must act in {space}, whose actions are not arrays")
    shape = space.shape or ()
    if _squeezed(output.shape[1:]) != _squeezed(shape):
        raise Unreadable(
            f"returns {output.dtype} of shape {output.shape[1:]} for each observation, which is "
            f"not plainly an action in {space}, nor the value of each"
        )
    actions = output.reshape(len(output), *shape)
    if isinstance(space, Box) and space.dtype.kind == "f":
        return _continuous_actions(actions, space)
    return _whole_actions(actions, space)


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def _continuous_actions(actions: Array, space: Box) -> Array:
    clipped = np.minimum(np.maximum(actions, space.low), space.high)  # np.clip is slow
    if not (clipped == actions).all():  # so that the slow isclose is rarely needed
        is_inside = np.isclose(actions, clipped, rtol=_ROUNDING, atol=_ROUNDING)
        if not is_inside.all():
            raise Unreadable(
                f"gives the action {_first_outside(actions, is_inside)}, which is outside {space}, "
                "and may be meant to be clipped, rescaled or left as it is",
                example=f"output.clip({space.low.min():g}, {space.high.max():g})",
                remedy=(
                    "To clip it, clamp it in the network, or wrap the env in "
                    "gymnasium.wrappers.ClipAction"
                ),
            )
    return np.asarray(clipped, space.dtype)


def _whole_actions(actions: Array, space: "Box | DiscreteSpace | MultiBinary") -> Array:
    if actions.dtype.kind == "f":
        is_positive = "(output > 0).squeeze(-1)" if isinstance(space, Discrete) else "(output > 0)"
        raise Unreadable(
            f"returns a float where {space} takes a whole number, and it may be a logit, a "
            "probability or the action",
            example=f"{is_positive} * 1",
        )
    least, most = _whole_range(space)
    is_inside = (least <= actions) & (actions <= most)
    if not is_inside.all():
        raise Unreadable(
            f"gives the action {_first_outside(actions, is_inside)}, which is outside {space}",
            example=f"output + {np.min(least)}" if np.any(least) else "output",
        )
    return actions.astype(space.dtype)


def _whole_range(space: "Box | DiscreteSpace | MultiBinary") -> tuple[Array | int, Array | int]:
    """The least and the greatest action, in each part."""
    if isinstance(space, Box):
        return space.low, space.high
    if isinstance(space, MultiBinary):
        return 0, 1
    return space.start, space.start + action_counts(space) - 1


def _first_outside(actions: Array, is_inside: Bools) -> str:
    row = is_inside.reshape(len(actions), -1).all(axis=1).argmin()
    return np.array2string(actions[row], threshold=8)
