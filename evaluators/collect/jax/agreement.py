"""Whether a signal's function gives the same when it is compiled as it does in Python.

Traced values are not Python's. ``terminated is True``, ``~terminated``, ``isinstance`` and an
``except`` that swallows JAX's errors all differ, and often only on the rare steps that matter. So
the function is shown made-up steps as well as real ones.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from evaluators.collect.blocks import Moment
from evaluators.collect.jax.signals import Reading
from evaluators.collect.tracks import Track
from evaluators.data.batches import snapshot
from evaluators.data.events import NO
from evaluators.tracing.traced import Tree
from mcp_gym.aliases import Array, Bools, Floats

#: The arguments of a signal's function.
Step = tuple[Any, ...]
TRIAL_STEPS = 64
_ROWS = 2 * TRIAL_STEPS  # in every batch, so that one program serves all
_ROUNDING = 1e-4
_SCALES = (1.0, 100.0, 10_000.0)  # of the numbers in made-up steps
# Made-up steps can be badly conditioned, so only a few large differences among them count.
_LARGE, _FEW = 1e-2, 3
_jitted_values = jax.jit(Reading.values)


class NotComparable(Exception):
    """The function fails on a step that the env could take."""


def refuse_disagreement(
    track: Track, reading: Reading, shapes: Tree, moments: list[Moment]
) -> None:
    """``shapes`` are those of the function's arguments."""
    # Few steps terminate, so each is also shown as one that does.
    steps = [
        (moment.observation, moment.action, moment.reward, moment.following, ends, moment.info)
        for moment in moments
        for ends in (False, True)
    ]
    try:
        plain = np.array([track.reader.of_one(*snapshot(step)) for step in steps])
    except Exception:
        raise NotComparable from None
    traced = _compiled_values(reading, shapes, steps)
    differs = _differences(plain, traced, _ROUNDING)
    if differs.any():
        raise _unclear(track, steps, plain, traced, differs, "one step")
    rng = np.random.default_rng(0)
    for scale in _SCALES:
        made_up = [_made_up(steps[0], scale, rng) for _ in range(_ROWS)]
        plain = np.array([_value_or_nan(track, step) for step in made_up])
        traced = _compiled_values(reading, shapes, made_up)
        differs = _differences(plain, traced, _LARGE) & np.isfinite(plain) & np.isfinite(traced)
        if np.count_nonzero(differs) > _FEW:
            raise _unclear(track, made_up, plain, traced, differs, "a made-up step")


def _compiled_values(reading: Reading, shapes: Tree, steps: Sequence[Step]) -> Floats:
    padded = [steps[row % len(steps)] for row in range(_ROWS)]
    columns = jax.tree.map(lambda leaf, *rows: np.array(rows, leaf.dtype), shapes, *padded)
    with jax.enable_x64(True):
        return np.asarray(_jitted_values(reading, *columns))[: len(steps)]


def _differences(plain: Floats, traced: Floats, tolerance: float) -> Bools:
    scale = np.abs(np.nan_to_num(plain, posinf=0, neginf=0)).max()
    return ~np.isclose(traced, plain, tolerance, tolerance * scale, equal_nan=True)


def _made_up(step: Step, scale: float, rng: np.random.Generator) -> Step:
    """A step with the same types, and random values."""

    def like(leaf: Any) -> Any:
        real = np.asarray(leaf)
        values: Array
        if real.dtype.kind == "f":
            values = rng.normal(0, scale, real.shape)
        else:
            values = rng.integers(2 if real.dtype.kind == "b" else 3 + int(scale), size=real.shape)
        with np.errstate(over="ignore"):
            array = np.asarray(values).astype(real.dtype)
        return array if isinstance(leaf, np.ndarray) else type(leaf)(array[()])

    made_up: Step = jax.tree.map(like, step)
    return made_up


def _value_or_nan(track: Track, step: Step) -> float:
    try:
        with np.errstate(all="ignore"):
            return track.reader.of_one(*snapshot(step))
    except Exception:  # the env could never take this step
        return math.nan


def _unclear(
    track: Track, steps: Sequence[Step], plain: Floats, traced: Floats, differs: Bools, which: str
) -> ValueError:
    row = int(differs.argmax())
    offset = 0 if track.when is None else NO
    return ValueError(
        f"the signal {track.name!r} gives {plain[row] - offset:g} in Python and "
        f"{traced[row] - offset:g} compiled, for {which} with terminated={steps[row][4]}, so what "
        "it means is unclear. Write it with jax.numpy's functions, such as "
        "jnp.logical_not(terminated) for ~terminated, and with no try, isinstance or is"
    )
