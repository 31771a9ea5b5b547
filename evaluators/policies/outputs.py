"""Reading a network's output as actions, where there is only one way to read it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

from mcp_gym.aliases import Array, Ints

_ROUNDING = 1e-6  # of single precision, by which an action may pass the edge of a Box


class Unreadable(Exception):
    """What a network does that would take a guess, said as the rest of a sentence about it.

    ``actions`` is code for one reading, in terms of ``output``. ``remedy`` is another way out.
    """

    def __init__(self, problem: str, actions: str = "output", remedy: str = "") -> None:
        super().__init__(problem)
        self.actions, self.remedy = actions, remedy


def as_array(output: Any) -> Array:
    """The numbers in an output that has only one part."""
    if isinstance(output, Mapping):
        first = next(iter(output), None)
        raise Unreadable(f"returns a mapping with the keys {list(output)}", f"output[{first!r}]")
    if isinstance(output, tuple) or _is_list_of_tensors(output):
        raise Unreadable(f"returns {len(output)} outputs, and any may be the actions", "output[0]")
    array = np.asarray(_off_device(output) if is_tensor(output) else output)
    if array.dtype.kind not in "fiub":
        raise Unreadable(f"returns a {type(output).__name__} that is not an array of numbers")
    return array


def is_tensor(value: object) -> bool:
    return hasattr(value, "detach")


def _is_list_of_tensors(output: Any) -> bool:
    return isinstance(output, list) and any(map(is_tensor, output))


def _off_device(tensor: Any) -> Any:
    if tensor.is_floating_point() and tensor.element_size() < 4:  # numpy has no bfloat16
        tensor = tensor.float()
    return tensor.numpy(force=True)


def holds_values(output: Array, space: Space[Any]) -> bool:
    """Whether an output is a number for each discrete action: its value, logit or probability."""
    if output.dtype.kind != "f":
        return False
    if isinstance(space, Discrete):
        return output.shape[1:] == (space.n,)
    if not isinstance(space, MultiDiscrete) or space.nvec.ndim != 1:
        return False
    counts = space.nvec.tolist()
    if output.ndim == 3:
        return output.shape[1] == len(counts) and set(counts) == {output.shape[2]}
    may_be_joint = len(counts) > 1 and sum(counts) == np.prod(counts, dtype=float)
    return output.shape[1:] == (sum(counts),) and not may_be_joint


def best_actions(values: Array, space: Any) -> Ints:
    """The first action of the highest value, in each part of a discrete space."""
    if np.isnan(values).any():
        raise Unreadable("returns NaN among its action values", "output.argmax(-1)")
    if isinstance(space, Discrete) or values.ndim == 3:
        best = values.argmax(axis=-1)
    else:
        parts = np.split(values, np.cumsum(space.nvec)[:-1], axis=1)
        best = np.stack([part.argmax(axis=1) for part in parts], axis=1)
    actions: Ints = best + space.start
    return actions


def given_actions(output: Array, space: Space[Any]) -> Array:
    """An output that is the actions themselves, as a new array in the space's shape and type."""
    if not isinstance(space, Box | Discrete | MultiDiscrete | MultiBinary):
        raise Unreadable(f"must act in {space}, whose actions are not arrays")
    shape = space.shape or ()
    if not _differ_by_ones(output.shape[1:], shape):
        raise Unreadable(
            f"returns {output.dtype} of shape {output.shape[1:]} for each observation, which is "
            f"not plainly an action in {space}, nor the value of each"
        )
    actions = output.reshape(len(output), *shape)
    if isinstance(space, Box) and space.dtype.kind == "f":
        return _inside_box(actions, space)
    return _whole_actions(actions, space)


def _differ_by_ones(one: tuple[int, ...], other: tuple[int, ...]) -> bool:
    return [size for size in one if size != 1] == [size for size in other if size != 1]


def _inside_box(actions: Array, space: Box) -> Array:
    nearest = np.minimum(np.maximum(actions, space.low), space.high)
    if not (nearest == actions).all():
        _refuse_beyond_rounding(actions, nearest, space)
    return np.asarray(nearest, space.dtype)


def _refuse_beyond_rounding(actions: Array, nearest: Array, space: Box) -> None:
    is_near = np.isclose(actions, nearest, _ROUNDING, _ROUNDING)
    if not is_near.all():
        raise Unreadable(
            f"gives the action {_first_wrong(actions, is_near)}, which is outside {space}, and "
            "may be meant to be clipped, rescaled or left as it is",
            f"output.clip({space.low.min():g}, {space.high.max():g})",
            "To clip it, wrap the env in gymnasium.wrappers.ClipAction",
        )


def _whole_actions(actions: Array, space: Any) -> Array:
    if actions.dtype.kind == "f":
        raise Unreadable(
            f"returns a float where {space} takes a whole number, and it may be a logit, a "
            "probability or the action",
            "(output > 0).squeeze(-1) * 1" if isinstance(space, Discrete) else "(output > 0) * 1",
        )
    least, most = _whole_range(space)
    is_inside = (least <= actions) & (actions <= most)
    if not is_inside.all():
        raise Unreadable(
            f"gives the action {_first_wrong(actions, is_inside)}, which is outside {space}",
            f"output + {np.min(least)}" if np.any(least) else "output",
        )
    return actions.astype(space.dtype)


def _whole_range(space: Any) -> tuple[Any, Any]:
    if isinstance(space, Box):
        return space.low, space.high
    if isinstance(space, MultiBinary):
        return 0, 1
    return space.start, space.start + choices(space) - 1


def choices(space: Discrete | MultiDiscrete) -> Any:
    """The number of actions in each part of a discrete space."""
    return space.n if isinstance(space, Discrete) else space.nvec


def _first_wrong(actions: Array, is_right: Array) -> str:
    row = is_right.reshape(len(actions), -1).all(axis=1).argmin()
    return np.array2string(actions[row], threshold=8)
