"""Whether a signal's function gives the same when it is compiled as it does in Python.

Traced values are not Python's. ``terminated is True``, ``~terminated``, ``isinstance`` and an
``except`` that swallows JAX's errors all differ, and often only on the rare steps that matter. So
the function is shown made-up steps as well as real ones.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from evaluators.collect.blocks import StepRecord
from evaluators.collect.jax.signals import SignalArguments, TracedSignal
from evaluators.collect.tracks import Track
from evaluators.data.batches import snapshot
from evaluators.data.events import NO
from evaluators.tracing.traced import Tree
from mcp_gym.aliases import Array, Bools, Floats

#: The most real steps that are compared.
TRIAL_STEPS = 64
_BATCH = 2 * TRIAL_STEPS  # every batch has this size, so that one program serves all
_ROUNDING = 1e-4  # relative, in single precision

_MADE_UP_SCALES = (1.0, 100.0, 10_000.0)
# Made-up steps can be badly conditioned, so it takes several large differences among them to count.
_LARGE_DIFFERENCE = 1e-2
_MOST_LARGE_DIFFERENCES = 3

_jitted_values = jax.jit(TracedSignal.values)


class NotComparable(Exception):
    """The function fails on a step that the env could take."""


class _Comparison(NamedTuple):
    """A signal's values on some steps, both ways."""

    steps: Sequence[SignalArguments]
    in_python: Floats
    compiled: Floats

    def differs(self, tolerance: float) -> Bools:
        """Where they differ by more than a share of the value, plus that share of the largest."""
        largest = np.abs(np.nan_to_num(self.in_python, posinf=0, neginf=0)).max()
        return ~np.isclose(
            self.compiled, self.in_python, rtol=tolerance, atol=tolerance * largest, equal_nan=True
        )

    def error(self, track: Track, row: int, which_step: str) -> ValueError:
        offset = 0 if track.when is None else NO  # an event's NO and YES are shown as 0 and 1
        return ValueError(
            f"the signal {track.name!r} gives {self.in_python[row] - offset:g} in Python and "
            f"{self.compiled[row] - offset:g} compiled, for {which_step} with "
            f"terminated={self.steps[row].terminated}, so what it means is unclear. Write it with "
            "jax.numpy's functions, such as jnp.logical_not(terminated) for ~terminated, and with "
            "no try, isinstance or is"
        )


def refuse_disagreement(
    track: Track, signal: TracedSignal, shapes: SignalArguments, step_records: list[StepRecord]
) -> None:
    """Raise if ``signal`` differs from ``track``, on these real steps or on made-up ones."""
    # Few steps terminate, so each is shown both as one that does and as one that does not.
    steps = [
        _arguments(step_record, terminated)
        for step_record in step_records
        for terminated in (False, True)
    ]
    try:
        in_python = np.array([_value_in_python(track, step) for step in steps])
    except Exception:
        raise NotComparable from None
    comparison = _Comparison(steps, in_python, _compiled_values(signal, shapes, steps))
    differs = comparison.differs(_ROUNDING)
    if differs.any():
        raise comparison.error(track, int(differs.argmax()), "one step")

    rng = np.random.default_rng(0)
    for scale in _MADE_UP_SCALES:
        made_up = [_made_up_step(steps[0], scale, rng) for _ in range(_BATCH)]
        in_python = np.array([_value_or_nan(track, step) for step in made_up])
        compiled = _compiled_values(signal, shapes, made_up)
        comparison = _Comparison(made_up, in_python, compiled)
        both_finite = np.isfinite(in_python) & np.isfinite(compiled)
        differs = comparison.differs(_LARGE_DIFFERENCE) & both_finite
        if np.count_nonzero(differs) > _MOST_LARGE_DIFFERENCES:
            raise comparison.error(track, int(differs.argmax()), "a made-up step")


def _arguments(step_record: StepRecord, terminated: bool) -> SignalArguments:
    return SignalArguments(
        observation=step_record.observation,
        action=step_record.action,
        reward=step_record.reward,
        next_observation=step_record.following,
        terminated=terminated,
        info=step_record.info,
    )


def _value_in_python(track: Track, step: SignalArguments) -> float:
    return track.reader.of_one(*map(snapshot, step))  # the function may write to its arguments


def _value_or_nan(track: Track, step: SignalArguments) -> float:
    try:
        with np.errstate(all="ignore"):
            return _value_in_python(track, step)
    except Exception:  # the env could never take this step
        return math.nan


def _compiled_values(
    signal: TracedSignal, shapes: SignalArguments, steps: Sequence[SignalArguments]
) -> Floats:
    batch = [steps[row % len(steps)] for row in range(_BATCH)]
    columns = jax.tree.map(lambda shape, *rows: np.array(rows, shape.dtype), shapes, *batch)
    with jax.enable_x64(True):
        return np.asarray(_jitted_values(signal, columns))[: len(steps)]


def _made_up_step(like: SignalArguments, scale: float, rng: np.random.Generator) -> SignalArguments:
    """A step with the same types, and random values of about this size."""

    def made_up(leaf: Tree) -> Tree:
        real = np.asarray(leaf)
        values: Array
        if real.dtype.kind == "f":
            values = rng.normal(0, scale, real.shape)
        elif real.dtype.kind == "b":
            values = rng.integers(2, size=real.shape)
        else:
            values = rng.integers(3 + int(scale), size=real.shape)
        with np.errstate(over="ignore"):
            array = np.asarray(values).astype(real.dtype)
        if isinstance(leaf, np.ndarray):
            return array
        return type(leaf)(array.item())  # the function may tell a bool from numpy's

    step: SignalArguments = jax.tree.map(made_up, like)
    return step
