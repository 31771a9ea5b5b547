"""What SB3's vector wrappers do to observations, as frozen values that travel with an agent.

A *stage* stands for one wrapper. It maps a batch of observations to the batch that the next stage
sees, and a `pipeline` of them gives the batch that the policy sees.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces

from evaluators.data.batches import as_columns
from mcp_gym import checks as check
from mcp_gym.aliases import Array, Bools, Floats, Ints

#: The key that stands for the whole of an observation that is not a dict.
WHOLE = ""
#: A stored stack of more frames than this is taken for a damaged file.
_MOST_FRAMES = 1000

#: A batch of observations, with an array for each key.
Batch = dict[str, Array]
#: Maps (observations, their lanes, whether each is fresh) to new observations.
Transform = Callable[[Batch, Ints, Bools], Batch]
#: A batch of observations as a policy takes it: an array, or a dict or tuple of batches.
PolicyInput: TypeAlias = Array | Mapping[str, "PolicyInput"] | tuple["PolicyInput", ...]


def take_rows(batch: PolicyInput, rows: Sequence[int]) -> PolicyInput:
    """A copy of these rows of a batch."""
    if isinstance(batch, Mapping):
        return {key: take_rows(part, rows) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(take_rows(part, rows) for part in batch)
    return batch[list(rows)]


def by_key(value: object) -> dict[str, Any]:
    """The parts of a dict or a Dict space. Anything else is the one part `WHOLE`."""
    if isinstance(value, dict | spaces.Dict):
        return dict(value)
    return {WHOLE: value}


@dataclass(frozen=True, eq=False)
class Normalize:
    """``VecNormalize`` with its statistics frozen. If ``blank``, they never saw any data."""

    mean: dict[str, Floats]
    variance: dict[str, Floats]
    epsilon: float
    clip: float
    blank: bool = False

    def start(self, width: int, /) -> Transform:
        scale = {key: np.sqrt(value + self.epsilon) for key, value in self.variance.items()}

        def apply(batch: Batch, lanes: Ints, fresh: Bools) -> Batch:
            result = dict(batch)
            for key, mean in self.mean.items():
                if key not in batch or batch[key].shape[1:] != mean.shape:
                    shapes = {name: part.shape[1:] for name, part in batch.items()}
                    raise ValueError(
                        f"the agent's normaliser is for observations of shape {mean.shape}, but "
                        f"the env gives {shapes.get(WHOLE, shapes)}; use the env it was trained on"
                    )
                scaled = (batch[key] - mean) / scale[key]
                clipped = np.minimum(np.maximum(scaled, -self.clip), self.clip)  # np.clip is slow
                result[key] = clipped.astype(np.float32)
            return result

        return apply


@dataclass(frozen=True)
class Stack:
    """``VecFrameStack``: the last ``frames`` observations, newest last, zeros before the start."""

    frames: int
    channels_first: dict[str, bool]

    def start(self, width: int, /) -> Transform:
        stacks: Batch = {}  # with a row for each lane

        def apply(batch: Batch, lanes: Ints, fresh: Bools) -> Batch:
            result = {}
            for key, frame in batch.items():
                axis = 1 if self.channels_first.get(key) else frame.ndim - 1
                if key not in stacks:
                    zeros = np.zeros((width, *frame.shape[1:]), frame.dtype)
                    stacks[key] = np.repeat(zeros, self.frames, axis)
                _oldest, recent = np.split(stacks[key][lanes], [frame.shape[axis]], axis)
                recent[fresh] = 0
                result[key] = np.concatenate([recent, frame], axis)
                stacks[key][lanes] = result[key]
            return result

        return apply


@dataclass(frozen=True)
class Transpose:
    """``VecTransposeImage``: the channels of these images move from last to first."""

    keys: Sequence[str]

    def start(self, width: int, /) -> Transform:
        def apply(batch: Batch, lanes: Ints, fresh: Bools) -> Batch:
            result = dict(batch)
            for key, part in batch.items():
                if key in self.keys:
                    result[key] = part.transpose(0, 3, 1, 2)
            return result

        return apply


Stage = Normalize | Stack | Transpose


def pipeline(stages: Sequence[Stage], width: int) -> Callable[[Array, Ints, Bools], PolicyInput]:
    """Start the stages afresh in ``width`` lanes.

    Returns a function from (observations, their lanes, whether each is fresh) to the batch that the
    policy takes. That may share its memory with the observations.
    """
    transforms = [stage.start(width) for stage in stages]

    def prepare(observations: Array, lanes: Ints, fresh: Bools) -> PolicyInput:
        columns = as_columns(observations) if observations.dtype == object else observations
        if not transforms:
            return columns
        batch = columns if isinstance(columns, dict) else {WHOLE: columns}
        for transform in transforms:
            batch = transform(batch, lanes, fresh)
        return batch.get(WHOLE, batch)

    return prepare


def is_blank(moments: object, copies: int) -> bool:
    """Whether running statistics have seen no more than one reset of each copy of an env."""
    # Their count starts at a small fraction. Statistics that have none are taken as they are.
    return bool(getattr(moments, "count", math.inf) < copies + 1)


def has_blank_normalizer(stages: Sequence[Stage]) -> bool:
    return any(isinstance(stage, Normalize) and stage.blank for stage in stages)


def refuse_blank(stages: Sequence[Stage]) -> None:
    if has_blank_normalizer(stages):
        raise ValueError(
            "the env's VecNormalize has seen no data, so the policy would not get the observations "
            "that it was trained on; load its statistics with VecNormalize.load, or warm it up by "
            "stepping it, and pass it built. A model that has its own needs none on the env"
        )


def to_plain(stage: Stage) -> dict[str, Any]:
    """A stage as JSON data."""
    if isinstance(stage, Normalize):
        return {
            "kind": "normalize",
            "mean": {key: np.asarray(value).tolist() for key, value in stage.mean.items()},
            "variance": {key: np.asarray(value).tolist() for key, value in stage.variance.items()},
            "epsilon": stage.epsilon,
            "clip": None if np.isinf(stage.clip) else stage.clip,
        }
    if isinstance(stage, Stack):
        return {"kind": "stack", "frames": stage.frames, "channels_first": stage.channels_first}
    return {"kind": "transpose", "keys": list(stage.keys)}


def from_plain(data: dict[str, Any]) -> Stage:
    """The inverse of `to_plain`."""
    kind = check.choice("a stage's kind", data["kind"], ("normalize", "stack", "transpose"))
    if kind == "normalize":
        mean = {key: check.finite("mean", part) for key, part in data["mean"].items()}
        variance = {key: check.finite("variance", part) for key, part in data["variance"].items()}
        clip = np.inf if data["clip"] is None else check.number("clip", data["clip"])
        return Normalize(mean, variance, check.number("epsilon", data["epsilon"]), clip)
    if kind == "stack":
        frames = check.integer("frames", data["frames"], most=_MOST_FRAMES)
        return Stack(frames, dict(data["channels_first"]))
    return Transpose(tuple(data["keys"]))
