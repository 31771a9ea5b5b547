"""Blocks of consecutive episodes, and the plain data that running one gives."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from evaluators.seeding.seeds import Seeds, seeds_of, seeds_of_one
from mcp_gym.aliases import Action, Array, Bools, Floats, Info, Ints, Observation


class Block(NamedTuple):
    """The ``size`` episodes of a stream that begin with number ``first``.

    Each stops after ``steps``, or once its cost is sure to end below ``threshold``. Together they
    take at most ``budget`` transitions. An episode's *place* is its index within the block.

    The fields are stored in records and journals.
    """

    stream: int
    first: int
    size: int
    steps: int
    threshold: float | None = None
    budget: int | None = None

    def seeds(self, seed: int) -> list[Seeds]:
        """Each episode's seeds, in the run of this ``seed``."""
        return seeds_of(seed, self.stream, self.first, self.size)

    def seeds_at(self, seed: int, place: int) -> Seeds:
        return seeds_of_one(seed, self.stream, self.first + place)

    def cut(self, count: int) -> tuple["Block", "Block"]:
        """Its first ``count`` episodes, and the rest."""
        rest = self._replace(first=self.first + count, size=self.size - count)
        return self._replace(size=count), rest


class Episodes(NamedTuple):
    """The results of a block, with an entry for each episode. The fields are stored in journals.

    Attributes
    ----------
    sums
        The lead signal's totals.
    lengths
        The steps taken, which are 0 for an episode that the budget never started.
    ended
        Whether nothing is left to pay.
    states
        The state in which each stopped, if the env has a tabular model.
    transitions
        All the steps that the block took.
    others
        A row of totals for each other signal.
    """

    sums: Floats
    lengths: Ints
    ended: Bools
    states: Ints
    transitions: int
    others: Floats

    @property
    def totals(self) -> list[Floats]:
        """A row for each signal, the lead first."""
        return [self.sums, *self.others]

    def totals_at(self, place: int) -> list[float]:
        """One episode's total for each signal."""
        return [float(row[place]) for row in self.totals]

    @classmethod
    def blank(cls, size: int, others: int) -> "Episodes":
        """Episodes that have not started, with so many ``others`` beside the lead signal."""
        return cls(
            sums=np.zeros(size),
            lengths=np.zeros(size, dtype=np.int32),
            ended=np.zeros(size, dtype=bool),
            states=np.zeros(size, dtype=np.int32),
            transitions=0,
            others=np.zeros((others, size)),
        )

    @classmethod
    def joined(cls, parts: Sequence["Episodes"]) -> "Episodes":
        if len(parts) == 1:
            return parts[0]
        return cls(
            sums=np.concatenate([part.sums for part in parts]),
            lengths=np.concatenate([part.lengths for part in parts]),
            ended=np.concatenate([part.ended for part in parts]),
            states=np.concatenate([part.states for part in parts]),
            transitions=sum(part.transitions for part in parts),
            others=np.hstack([part.others for part in parts]),
        )

    def same_as(self, other: "Episodes") -> bool:
        """Whether all totals and lengths are equal to the bit."""
        same_totals = np.array_equal(self.totals, other.totals)
        return same_totals and np.array_equal(self.lengths, other.lengths)


class EpisodeRecord(NamedTuple):
    """What it takes to run an episode again: its seeds, its lane, and its actions if kept."""

    seeds: Seeds
    totals: list[float]
    length: int
    lane: int = 0
    actions: list[Action] | None = None


class Schedule(NamedTuple):
    """The sizes of a run's blocks: ``growth`` times the episodes so far, within two limits."""

    smallest: int
    growth: float
    largest: int

    def size(self, done: int) -> int:
        """The size of the block that follows ``done`` episodes."""
        return min(max(int(done * self.growth), self.smallest), self.largest)


class StepRecord(NamedTuple):
    """One step of an episode, in snapshots.

    Attributes
    ----------
    place
        The episode's index in its block.
    observation, fresh, mask
        What the policy was shown, as in `Rows`.
    values
        What the step gave each signal, the lead first.
    following
        The next observation.
    """

    place: int
    observation: Observation
    fresh: bool
    mask: Array | None
    action: Action
    values: list[float]
    following: Observation
    reward: float
    terminated: bool
    truncated: bool
    info: Info


#: Is called after each step, with a function that draws the env as it then is.
Watcher = Callable[[StepRecord, Callable[[], Array | None]], None]
#: Is called with the number of episodes that have just finished.
Advance = Callable[[int], None]
