"""Trial episodes: recording them, and comparing a replay with the record."""

import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from evaluators.collect.alone import run_episode
from evaluators.collect.blocks import Moment
from evaluators.collect.task import Task
from evaluators.seeding.seeds import Seeds
from evaluators.simulators.base import Copies
from mcp_gym.aliases import Floats

_MOST_BYTES = 2**24  # of one trial's observations


class Trial(NamedTuple):
    """A recorded episode, or its beginning. ``given`` are the candidate signals that it met."""

    seeds: Seeds
    moments: list[Moment]
    given: frozenset[str] = frozenset()

    def __len__(self) -> int:
        return len(self.moments)

    def first(self, steps: int) -> "Trial":
        return Trial(self.seeds, self.moments[:steps])

    @property
    def ended(self) -> bool:
        return self.moments[-1].terminated or self.moments[-1].truncated


class Difference(NamedTuple):
    """Where a replay first left its record, and what it gave there.

    A ``slight`` one is no more than a physics engine's rounding.
    """

    step: int
    digest: int
    value: float
    slight: bool = False

    @classmethod
    def at(cls, step: int, found: Any, slight: bool = False) -> "Difference":
        values = numbers(found)
        return cls(step, zlib.crc32(values.tobytes()), float(np.nansum(values)), slight)


class Meter:
    """Counts the env's steps that checks take, of which there may be at most ``limit``.

    ``each`` is how many one step costs, since some vector envs step every copy.
    """

    def __init__(self, each: int = 1, limit: float = math.inf) -> None:
        self.each, self.limit, self.spent = each, limit, 0

    def add(self, steps: int) -> None:
        self.spent += steps * self.each

    def affords(self, steps: int) -> bool:
        return self.spent + steps * self.each <= self.limit


def record(
    task: Task, copies: Copies, seeds: Seeds, steps: int, *, keep_infos: bool = False
) -> Trial:
    """Run one episode the plain way, for at most ``steps``."""
    moments: list[Moment] = []
    given: set[str] = set()

    def keep(moment: Moment, draw: Callable[[], Any]) -> None:
        # Consecutive moments share an observation, and it is held once.
        observation = moments[-1].following if moments else moment.observation
        for track in task.candidates:
            if track.reader.key in moment.info and track.reader.is_given(moment.info):
                given.add(track.name)
        info = dict(moment.info) if keep_infos else {}
        moments.append(moment._replace(observation=observation, info=info))

    steps = min(steps, task.longest, max(_MOST_BYTES // _size(task.policy.spaces.observation), 8))
    run_episode(replace(task, reset_policy=None), copies, seeds, steps, watcher=keep)
    return Trial(seeds, moments, frozenset(given))


def _size(space: Any) -> int:
    """About the bytes of one observation."""
    parts = getattr(space, "spaces", None)
    if parts is not None:
        return sum(map(_size, parts.values() if isinstance(parts, Mapping) else parts)) or 1
    return math.prod(space.shape or ()) * np.dtype(space.dtype).itemsize or 1


def same(one: Any, other: Any) -> bool:
    """Whether two observations or actions are equal to the bit."""
    if isinstance(one, np.ndarray) and isinstance(other, np.ndarray) and one.dtype == other.dtype:
        if one.dtype.kind in "fiub" and one.tobytes() == other.tobytes():
            return True
    elif type(one) is int and type(other) is int:
        return one == other
    return np.array_equal(numbers(one), numbers(other), equal_nan=True)


def close(one: Any, other: Any, tolerance: float) -> bool:
    """Whether they are equal but for rounding. Whole numbers must be equal."""
    if same(one, other):
        return True
    ours, theirs = numbers(one), numbers(other)
    if ours.shape != theirs.shape or not (ours % 1).any():
        return False
    return bool(np.allclose(ours, theirs, rtol=tolerance, atol=tolerance, equal_nan=True))


def numbers(value: Any) -> Floats:
    """Any observation or action as a flat array. Text stands as its checksum."""
    if isinstance(value, Mapping):
        return numbers([value[key] for key in sorted(value, key=str)])
    if isinstance(value, str | bytes):
        return np.array([zlib.crc32(value.encode() if isinstance(value, str) else value)], float)
    if isinstance(value, Sequence) or getattr(value, "dtype", None) == np.dtype(object):
        return np.concatenate([np.zeros(0), *map(numbers, value)])
    try:
        return np.asarray(value, dtype=np.float64).ravel()
    except (TypeError, ValueError):  # an object of the env's own, or an array of text
        return numbers(value.tolist() if isinstance(value, np.ndarray) else _fields(value))


def _fields(value: object) -> list[Any]:
    plain = (int, float, str, np.ndarray, np.generic)
    return [item for item in getattr(value, "__dict__", {}).values() if isinstance(item, plain)]
