"""Blocks: runs of consecutive episodes, which are the unit of work and of saving."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from evaluators.seeding.seeds import Seeds, seeds_of
from evaluators.simulators.base import Info
from mcp_gym.aliases import Array, Bools, Floats, Ints


class Block(NamedTuple):
    """Episodes ``first`` to ``first + size`` of a stream.

    Each stops after ``steps``, or once its cost is sure to end below ``threshold``. Together they
    take at most ``budget`` transitions.
    """

    stream: int
    first: int
    size: int
    steps: int
    threshold: float | None = None
    budget: int | None = None

    def seeds(self, seed: int) -> list[Seeds]:
        return seeds_of(seed, self.stream, self.first, self.size)

    def cut(self, count: int) -> tuple["Block", "Block"]:
        """Its first ``count`` episodes, and the rest."""
        rest = self._replace(first=self.first + count, size=self.size - count)
        return self._replace(size=count), rest


class Episodes(NamedTuple):
    """What a block saw, for each episode.

    ``sums`` are the lead signal's, and ``others`` has a row for each other signal. ``ended`` marks
    the episodes with nothing left to pay, and ``states`` are where the rest stopped, if the env has
    a model.
    """

    sums: Floats
    lengths: Ints
    ended: Bools
    states: Ints
    transitions: int
    others: Floats

    @property
    def totals(self) -> list[Floats]:
        """Of every signal."""
        return [self.sums, *self.others]

    @classmethod
    def blank(cls, size: int, others: int) -> "Episodes":
        lengths, states = np.zeros((2, size), dtype=np.int32)
        return cls(
            np.zeros(size), lengths, np.zeros(size, dtype=bool), states, 0, np.zeros((others, size))
        )

    @classmethod
    def joined(cls, parts: Sequence["Episodes"]) -> "Episodes":
        if len(parts) == 1:
            return parts[0]
        *columns, transitions, others = zip(*parts, strict=True)
        sums, lengths, ended, states = map(np.concatenate, columns)
        return cls(sums, lengths, ended, states, sum(transitions), np.hstack(others))

    def same_as(self, other: "Episodes") -> bool:
        return np.array_equal(self.totals, other.totals) and np.array_equal(
            self.lengths, other.lengths
        )


class Played(NamedTuple):
    """An episode that has been run, with its ``actions`` if they were kept."""

    seeds: Seeds
    totals: list[float]
    length: int
    lane: int = 0
    actions: list[Any] | None = None


class Schedule(NamedTuple):
    """Each block is ``growth`` times the episodes before it, within two limits."""

    smallest: int
    growth: float
    largest: int

    def size(self, done: int) -> int:
        return min(max(int(done * self.growth), self.smallest), self.largest)


class Moment(NamedTuple):
    """One step of an episode, in snapshots. ``place`` is the episode's in its block.

    ``values`` are what the step gave each signal.
    """

    place: int
    observation: Any
    fresh: bool
    mask: Any
    action: Any
    values: list[float]
    following: Any
    reward: float
    terminated: bool
    truncated: bool
    info: Info


#: Hears of each step, with a function that draws the env as it then is.
Watcher = Callable[[Moment, Callable[[], Array | None]], None]
#: Hears how many more episodes have finished.
Advance = Callable[[int], None]
