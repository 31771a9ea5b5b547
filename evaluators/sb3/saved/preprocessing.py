"""Putting a normaliser and a frame stack in the order that fits the policy's observations."""

import math
from dataclasses import dataclass, field

from evaluators.policies.stages import WHOLE, Batch, Normalize, Stack, Stage, Transform, by_key
from evaluators.sb3.saved.refusals import Refusal, one_line
from mcp_gym import checks as check
from mcp_gym.aliases import Bools, Ints, Space

#: The shape of each part of an observation.
Shapes = dict[str, tuple[int, ...]]
_IMAGE_AXES = 3


@dataclass(frozen=True)
class ImageStack(Stack):
    """A frame stack that learns from the first frames whether their channels come first.

    A zip does not say: the policy's space is channel-first either way. ``stacked`` holds the
    shapes that the policy takes.
    """

    stacked: Shapes = field(default_factory=dict)

    def start(self, width: int) -> Transform:
        transform: Transform | None = None

        def apply(batch: Batch, lanes: Ints, fresh: Bools) -> Batch:
            nonlocal transform
            if transform is None:
                transform = self._stack_for(batch).start(width)
            return transform(batch, lanes, fresh)

        return apply

    def _stack_for(self, batch: Batch) -> Stack:
        channels_first = {}
        for key, (channels, height, width) in self.stacked.items():
            frame_shape = (channels // self.frames, height, width)
            channels_first[key] = key in batch and batch[key].shape[1:] == frame_shape
        return Stack(self.frames, channels_first)


def check_statistics(stage: Stage | None) -> None:
    """Refuse a normaliser that would feed the policy NaN."""
    if not isinstance(stage, Normalize):
        return
    check.number("clip_obs", stage.clip, "(0, inf]")
    for key in stage.mean:
        variance = check.finite("var", stage.variance[key])
        mean = check.finite("mean", stage.mean[key])
        if mean.shape != variance.shape:
            raise ValueError("the mean and the variance differ in shape")
        if not (variance + stage.epsilon > 0).all():
            raise ValueError("the variance is not positive")


def shapes_of(space: Space) -> Shapes:
    return {key: part.shape or () for key, part in by_key(space).items()}


def stack_stage(frames: int, shapes: Shapes) -> Stack | None:
    """The stack of ``frames`` observations that has the given shapes, or None for one frame."""
    if frames == 1:
        return None
    for shape in shapes.values():
        if not _could_be_stacked(shape, frames):
            raise Refusal(
                f"frame_stack is {frames}, but the agent's observations of shape {shape} are not "
                "a stack of that many frames; give the number that it was trained with"
            )
    channels_first = dict.fromkeys(shapes, False)
    images: Shapes = {key: shape for key, shape in shapes.items() if len(shape) == _IMAGE_AXES}
    if images:
        return ImageStack(frames, channels_first, stacked=images)
    return Stack(frames, channels_first)


def _could_be_stacked(shape: tuple[int, ...], frames: int) -> bool:
    """Frames are stacked along the last axis, or for an image perhaps along the first."""
    if not shape:
        return False
    return shape[-1] % frames == 0 or (len(shape) == _IMAGE_AXES and shape[0] % frames == 0)


def in_order(normalize: Normalize | None, stack: Stack | None, shapes: Shapes) -> list[Stage]:
    """The Zoo's order, normalise and then stack, unless the statistics are of whole stacks."""
    if normalize is None:
        return [] if stack is None else [stack]
    frames = _frames_per_input(normalize, shapes)
    if frames == 1:
        return [normalize] if stack is None else [stack, normalize]
    if stack is None or stack.frames != frames:
        raise Refusal(
            f"the agent takes {frames} times as many numbers as its normaliser gives, so it was "
            f"probably trained with VecFrameStack; pass frame_stack={frames} (--frame-stack), "
            "or the right normaliser"
        )
    return [normalize, stack]


def _frames_per_input(normalize: Normalize, shapes: Shapes) -> int:
    """How many times as many numbers the policy takes as the normaliser has, in every part."""
    ratios = set()
    for key, mean in normalize.mean.items():
        if key not in shapes or not mean.size:
            raise _misfit(normalize, shapes)
        ratio, rest = divmod(math.prod(shapes[key]), mean.size)
        if rest or not ratio:
            raise _misfit(normalize, shapes)
        ratios.add(ratio)
    if len(ratios) > 1:
        raise _misfit(normalize, shapes)
    return max(ratios, default=1)


def _misfit(normalize: Normalize, shapes: Shapes) -> Refusal:
    own = {key: mean.shape for key, mean in normalize.mean.items()}
    return Refusal(
        f"the normaliser is for observations of shape {one_line(own.get(WHOLE, own))}, but the "
        f"agent takes {one_line(shapes.get(WHOLE, shapes))}; give the normaliser that it was "
        "trained with"
    )
