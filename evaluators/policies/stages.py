"""What SB3's vector wrappers do to observations, as frozen values that travel with an agent.

A stage maps a batch of observations, an array or a dict of arrays, to the batch that the next
stage sees. The key ``""`` stands for an observation that is not a dict.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from evaluators.data.batches import as_columns
from mcp_gym import checks as check
from mcp_gym.aliases import Array, Bools, Floats, Ints

Batch = dict[str, Array]
#: Maps (observations, their lanes, whether each begins an episode) to new observations.
Transform = Callable[[Batch, Ints, Bools], Batch]


@dataclass(frozen=True, eq=False)
class Normalize:
    """``VecNormalize`` with its statistics frozen. If ``blank``, they never saw any data."""

    mean: dict[str, Floats]
    variance: dict[str, Floats]
    epsilon: float
    clip: float
    blank: bool = False

    def start(self, lanes: int) -> Transform:
        scale = {key: np.sqrt(value + self.epsilon) for key, value in self.variance.items()}

        def apply(batch: Batch, lanes: Ints, first: Bools) -> Batch:
            result = dict(batch)
            for key, mean in self.mean.items():
                if key not in batch or batch[key].shape[1:] != mean.shape:
                    found = {name: value.shape[1:] for name, value in batch.items()}
                    raise ValueError(
                        f"the agent's normaliser is for observations of shape {mean.shape}, but "
                        f"the env gives {found.get('', found)}; use the env it was trained on"
                    )
                scaled = (batch[key] - mean) / scale[key]
                clipped = np.minimum(np.maximum(scaled, -self.clip), self.clip)  # `clip` is slow
                result[key] = clipped.astype(np.float32)
            return result

        return apply


@dataclass(frozen=True)
class Stack:
    """``VecFrameStack``: the last ``frames`` observations, newest last, zeros before the start."""

    frames: int
    channels_first: dict[str, bool]

    def start(self, lanes: int) -> Transform:
        size = lanes
        kept: Batch = {}

        def apply(batch: Batch, lanes: Ints, first: Bools) -> Batch:
            result = {}
            for key, frame in batch.items():
                axis = 1 if self.channels_first.get(key) else frame.ndim - 1
                if key not in kept:
                    blank = np.zeros((size, *frame.shape[1:]), frame.dtype)
                    kept[key] = np.repeat(blank, self.frames, axis)
                older = np.split(kept[key][lanes], [frame.shape[axis]], axis)[1]
                older[first] = 0
                result[key] = kept[key][lanes] = np.concatenate([older, frame], axis)
            return result

        return apply


@dataclass(frozen=True)
class Transpose:
    """``VecTransposeImage``: channels move from last to first."""

    keys: Sequence[str]

    def start(self, lanes: int) -> Transform:
        return lambda batch, lanes, first: {
            key: value.transpose(0, 3, 1, 2) if key in self.keys else value
            for key, value in batch.items()
        }


Stage = Normalize | Stack | Transpose


def pipeline(stages: Sequence[Stage], lanes: int) -> Callable[[Array, Ints, Bools], Any]:
    """The function from the lanes' observations to the batch that ``predict`` takes."""
    transforms = [stage.start(lanes) for stage in stages]

    def prepare(observations: Array, lanes: Ints, first: Bools) -> Any:
        batch = as_columns(observations) if observations.dtype == object else observations
        if not transforms:
            return batch
        keyed = batch if isinstance(batch, dict) else {"": batch}
        for transform in transforms:
            keyed = transform(keyed, lanes, first)
        return keyed.get("", keyed)

    return prepare


def is_blank(moments: Any, copies: int) -> bool:
    """Whether running statistics have seen no more than one reset of each copy."""
    return bool(getattr(moments, "count", math.inf) < copies + 1)


def refuse_blank(stages: Sequence[Stage]) -> None:
    if any(isinstance(stage, Normalize) and stage.blank for stage in stages):
        raise ValueError(
            "the env's VecNormalize has seen no data, so the policy would not get the observations "
            "that it was trained on; load its statistics with VecNormalize.load, or warm it up by "
            "stepping it, and pass it built. A model that has its own needs none on the env"
        )


def to_plain(stage: Stage) -> dict[str, Any]:
    """A stage as JSON-ready data."""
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
        mean, variance = (
            {key: check.finite(name, value) for key, value in data[name].items()}
            for name in ("mean", "variance")
        )
        clip = np.inf if data["clip"] is None else check.number("clip", data["clip"])
        return Normalize(mean, variance, check.number("epsilon", data["epsilon"]), clip)
    if kind == "stack":
        return Stack(
            check.integer("frames", data["frames"], most=1000), dict(data["channels_first"])
        )
    return Transpose(tuple(data["keys"]))
