"""The steps behind a weighted sample, whose episodes one policy ran and another is judged by."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcp_gym.aliases import Bools, Floats, Ints

#: A ratio may pass its declared bound by this much of it, as single-precision logarithms can.
RATIO_ROUNDING = 1e-5


@dataclass(frozen=True, eq=False)
class Decisions:
    """Every step of every episode, one episode after another.

    Attributes
    ----------
    ratios
        For each step, the target's probability of the logged action over the behaviour policy's.
    counts
        The number of steps in each episode, at least 1.
    broken
        The episodes that stop unfinished, with nothing to show that a rule of their own cut them.
    pilot, seed
        The episodes that tune a bound and are then left out of it, and the seed that drew them.
    max_ratio
        The declared bound on every ratio that is possible, or infinity.
    target
        The policy that is judged, in words.
    """

    ratios: Floats
    counts: Ints
    broken: Bools
    pilot: Bools
    seed: int
    max_ratio: float = math.inf
    target: str = "the target policy"

    def __post_init__(self) -> None:
        if self.counts.min() < 1 or self.ratios.shape != (self.counts.sum(),):
            raise ValueError("every episode needs a step, and every step a ratio")
        if not (self.ratios.min() >= 0 and self.ratios.max() <= self.ratio_limit):
            raise ValueError(f"every ratio must be from 0 to max_ratio={self.max_ratio:g}")

    @property
    def ratio_limit(self) -> float:
        """What no ratio passes, even by rounding."""
        return self.max_ratio * (1 + RATIO_ROUNDING)

    @property
    def can_hedge(self) -> bool:
        """Whether ratios are known to average 1, and may differ from it."""
        return 1 < self.max_ratio < math.inf and bool(self.pilot.any())

    @cached_property
    def weights(self) -> Floats:
        """Each episode's product of ratios."""
        return np.asarray(np.multiply.reduceat(self.ratios, first_steps(self.counts)))

    def same_as(self, other: "Decisions") -> bool:
        """Whether both weigh the same steps alike."""
        names = ("ratios", "counts", "broken", "pilot", "max_ratio")
        return all(np.array_equal(getattr(self, name), getattr(other, name)) for name in names)


@dataclass(frozen=True, eq=False)
class Course:
    """How one signal ran up over some decisions.

    Attributes
    ----------
    paid
        For each step, the episode's discounted cost once that step is over.
    ahead
        ``ahead[side, t]`` is the least or the most that an episode which goes on after t + 1 steps
        can still pay.
    """

    decisions: Decisions
    paid: Floats
    ahead: Floats

    def __post_init__(self) -> None:
        if self.paid.shape != self.decisions.ratios.shape:
            raise ValueError("every step needs both a ratio and the cost so far")
        if self.ahead.shape != (2, self.decisions.counts.max()):
            raise ValueError("what an episode can still pay must be given for every step")


def first_steps(counts: Ints) -> Ints:
    """Where each episode starts among all the steps."""
    return np.cumsum(counts, dtype=np.int64) - counts


def ages_of(counts: Ints) -> Ints:
    """For each step, the steps before it in its episode."""
    return np.arange(counts.sum()) - np.repeat(first_steps(counts), counts)
