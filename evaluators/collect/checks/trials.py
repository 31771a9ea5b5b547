"""Trials: episodes that are run the plain way and recorded, so that checks can replay them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from evaluators.collect.alone import run_episode
from evaluators.collect.blocks import StepRecord
from evaluators.collect.task import Task
from evaluators.seeding.seeds import Seeds
from evaluators.simulators.base import Copies
from mcp_gym.aliases import Space

#: A trial is cut short when its observations fill this much memory, as images soon would.
_MOST_BYTES = 2**24
#: But not before this many steps.
_FEWEST_STEPS = 8


@dataclass(frozen=True)
class Trial:
    """A recorded episode, or its beginning. Its length is its number of steps.

    ``candidates_met`` names those of the task's candidate signals that its infos had.
    """

    seeds: Seeds
    step_records: list[StepRecord]
    candidates_met: frozenset[str] = frozenset()

    def __len__(self) -> int:
        return len(self.step_records)

    def first(self, steps: int) -> "Trial":
        return Trial(self.seeds, self.step_records[:steps])

    @property
    def ended(self) -> bool:
        """Whether the env ended it, and it was not just cut short."""
        return self.step_records[-1].terminated or self.step_records[-1].truncated


class Meter:
    """Counts the transitions that checks have ``spent``, of which there may be at most ``limit``.

    ``each`` is how many one step takes, since some vector envs step every copy.
    """

    def __init__(self, each: int = 1, limit: float = math.inf) -> None:
        self.each = each
        self.limit = limit
        self.spent = 0

    def add(self, steps: int) -> None:
        self.spent += steps * self.each

    def affords(self, steps: int) -> bool:
        return self.spent + steps * self.each <= self.limit


def record(
    task: Task, copies: Copies, seeds: Seeds, steps: int, *, keep_infos: bool = False
) -> Trial:
    """Run one episode the plain way, for at most ``steps``."""
    step_records: list[StepRecord] = []
    candidates_met: set[str] = set()

    def keep(step_record: StepRecord, draw: Callable[[], object]) -> None:
        for track in task.candidates:
            if track.reader.key in step_record.info and track.reader.is_given(step_record.info):
                candidates_met.add(track.name)
        if step_records:  # consecutive moments share an observation, which need be held only once
            step_record = step_record._replace(observation=step_records[-1].following)
        step_records.append(step_record._replace(info=dict(step_record.info) if keep_infos else {}))

    fit_in_memory = _MOST_BYTES // _bytes_of_one(task.policy.spaces.observation)
    steps = min(steps, task.longest, max(fit_in_memory, _FEWEST_STEPS))
    run_episode(replace(task, reset_policy=None), copies, seeds, steps, watcher=keep)
    return Trial(seeds, step_records, frozenset(candidates_met))


def in_another_order(trials: Sequence[Trial]) -> list[Trial]:
    """The trials, each after a history other than its own: half an episode, then all in reverse."""
    half = max(len(trials[0]) // 2, 1)
    return [trials[0].first(half), *reversed(trials)]


def _bytes_of_one(space: Space) -> int:
    """About the bytes of one observation, and at least 1."""
    parts = getattr(space, "spaces", None)
    if parts is None:
        return max(math.prod(space.shape or ()) * np.dtype(space.dtype).itemsize, 1)
    if isinstance(parts, Mapping):
        parts = parts.values()
    return max(sum(map(_bytes_of_one, parts)), 1)
