"""`Job`: everything needed to run any block of episodes, in any process."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from evaluators.rollouts.costs import Cost
from evaluators.rollouts.lanes import Lanes
from evaluators.rollouts.policies import Policy
from evaluators.rollouts.randomness import isolated
from evaluators.target import Target
from mcp_gym._types import Bools, Floats, Ints, Range
from mcp_gym.processes import DecisionProcess
from mcp_gym.resets import ResetPolicy


class Block(NamedTuple):
    """Episodes ``first`` to ``first + size`` of a stream. With the seed, this fixes them.

    Each stops after ``steps``, or once its cost is sure to end below ``threshold``. Together they
    take at most ``budget`` transitions.
    """

    stream: int
    first: int
    size: int
    steps: int
    threshold: float | None = None
    budget: int | None = None


class Episodes(NamedTuple):
    """What a block saw: per episode, never per step."""

    sums: Floats
    lengths: Ints
    ended: Bools
    states: Ints
    transitions: int

    @classmethod
    def blank(cls, size: int) -> "Episodes":
        counts = np.zeros((2, size), dtype=np.int32)
        return cls(np.zeros(size), counts[0], np.zeros(size, dtype=bool), counts[1], 0)

    def same_as(self, other: "Episodes") -> bool:
        return np.array_equal(self.sums, other.sums) and np.array_equal(self.lengths, other.lengths)


class Schedule(NamedTuple):
    """Each block is ``growth`` times the episodes before it, within two limits."""

    smallest: int
    growth: float
    largest: int

    def size(self, done: int) -> int:
        return min(max(int(done * self.growth), self.smallest), self.largest)


class LaneStore:
    """Builds lanes when they are first needed, and keeps them. A worker builds its own."""

    def __init__(self, build: Callable[[], Lanes]) -> None:
        self._build = build
        self._lanes: Lanes | None = None
        self.lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return LaneStore, (self._build,)

    def get(self) -> Lanes:
        if self._lanes is None:
            with isolated():
                self._lanes = self._build()
        return self._lanes

    def close(self) -> None:
        if self._lanes is not None:
            self._lanes.close()
        self._lanes = None


@dataclass(frozen=True, eq=False)
class Job:
    """One policy in one environment.

    ``chain`` is the cost process of the pair, when the compiled path can stand in for stepping.
    ``longest`` is the most steps that any episode may take. If ``episodic``, the env's own
    truncation completes an episode. Its reset policies of the ``muted`` types are suspended.
    A ``portable`` job may move to workers unasked; a ``solitary`` one runs one episode at a time.
    """

    target: Target
    policy: Policy
    lanes: LaneStore
    cost: Cost
    cost_range: Range
    schedule: Schedule
    longest: int
    episodic: bool
    enforces_limit: bool
    reset_policy: ResetPolicy | None = None
    muted: tuple[type, ...] = ()
    chain: DecisionProcess | None = None
    portable: bool = False
    solitary: bool = False
    _ceilings: dict[int, tuple[Floats, Ints, Floats]] = field(default_factory=dict)

    @cached_property
    def by_state(self) -> bool:
        """Whether observations are the states that the remainder goes by."""
        return bool(self.target.remainder.table.shape[2] > 1)

    def ceilings(self, steps: int) -> tuple[Floats, Ints, Floats]:
        """By age: the discount, the remainder's row, and the most that can be paid beyond it."""
        if steps not in self._ceilings:
            discount, row, rest = self.target.remainder.by_age(np.arange(steps + 1))
            self._ceilings[steps] = discount, row, np.ascontiguousarray(rest[1])
        return self._ceilings[steps]
