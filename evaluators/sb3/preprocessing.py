"""Putting a normaliser and a frame stack in the order that fits the policy's observations."""

import math
from dataclasses import dataclass, field
from typing import Any

from gymnasium import spaces

from evaluators.policies.stages import Batch, Normalize, Stack, Stage, Transform
from evaluators.sb3.reading import Refusal, brief
from mcp_gym import checks as check
from mcp_gym.aliases import Bools, Ints

Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class ImageStack(Stack):
    """A frame stack that learns from the first frames whether their channels come first.

    A zip does not say: the policy's space is channel-first either way. ``stacked`` holds the
    shapes that the policy takes.
    """

    stacked: Shapes = field(default_factory=dict)

    def start(self, lanes: int) -> Transform:
        size = lanes
        stack: Transform | None = None

        def apply(batch: Batch, lanes: Ints, first: Bools) -> Batch:
            nonlocal stack
            stack = stack or self._for(batch).start(size)
            return stack(batch, lanes, first)

        return apply

    def _for(self, batch: Batch) -> Stack:
        first = {
            key: key in batch and batch[key].shape[1:] == (shape[0] // self.frames, *shape[1:])
            for key, shape in self.stacked.items()
        }
        return Stack(self.frames, first)


def check_statistics(stage: Stage | None) -> None:
    """Refuse a normaliser that would feed the policy NaN."""
    if not isinstance(stage, Normalize):
        return
    check.number("clip_obs", stage.clip, "(0, inf]")
    for key, mean in stage.mean.items():
        variance = check.finite("var", stage.variance[key])
        if check.finite("mean", mean).shape != variance.shape:
            raise ValueError("the mean and the variance differ in shape")
        if not (variance + stage.epsilon > 0).all():
            raise ValueError("the variance is not positive")


def shapes_of(space: spaces.Space[Any]) -> Shapes:
    parts = space.spaces if isinstance(space, spaces.Dict) else {"": space}
    return {key: part.shape or () for key, part in parts.items()}


def stack_stage(frames: int, shapes: Shapes) -> Stack | None:
    """The stack of ``frames`` observations that has the given shapes."""
    if frames == 1:
        return None
    for shape in shapes.values():
        axes = (shape[0], shape[-1]) if len(shape) == 3 else shape[-1:]
        if all(length % frames for length in axes):
            raise Refusal(
                f"frame_stack is {frames}, but the agent's observations of shape {shape} are not "
                "a stack of that many frames; give the number that it was trained with"
            )
    last = dict.fromkeys(shapes, False)
    images: Shapes = {key: shape for key, shape in shapes.items() if len(shape) == 3}
    return ImageStack(frames, last, images) if images else Stack(frames, last)


def arrange(normalize: Normalize | None, stack: Stack | None, shapes: Shapes) -> list[Stage]:
    """The Zoo's order, normalise and then stack, unless the statistics are of whole stacks."""
    stages: list[Stage] = [stage for stage in (normalize, stack) if stage is not None]
    if normalize is None:
        return stages
    frames = _frames_per_input(normalize, shapes)
    if frames == 1:
        return stages[::-1]
    if stack is None or stack.frames != frames:
        raise Refusal(
            f"the agent takes {frames} times as many numbers as its normaliser gives, so it was "
            f"probably trained with VecFrameStack; pass frame_stack={frames} (--frame-stack), "
            "or the right normaliser"
        )
    return stages


def _frames_per_input(normalize: Normalize, shapes: Shapes) -> int:
    ratios = {
        math.prod(shapes[key]) / mean.size if key in shapes and mean.size else 0.0
        for key, mean in normalize.mean.items()
    } or {1.0}
    ratio = ratios.pop()
    if ratios or ratio < 1 or ratio % 1:
        own = {key: mean.shape for key, mean in normalize.mean.items()}
        raise Refusal(
            f"the normaliser is for observations of shape {brief(own.get('', own))}, but the agent "
            f"takes {brief(shapes.get('', shapes))}; give the normaliser that it was trained with"
        )
    return int(ratio)
