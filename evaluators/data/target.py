"""`Target`: which cost is certified, and how a partial episode bounds it."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evaluators.data.assumptions import Assumption
from evaluators.data.ranges import WHOLE_LINE
from evaluators.data.sample import CostSample
from evaluators.data.tails import NoisyCosts, SubExponential
from mcp_gym.aliases import Bools, Floats, Ints, Range
from mcp_gym.remainders import EPSILON, Remainder


def describe(cost: str, gamma: float, horizon: int | str | None, limit: int | None = None) -> str:
    """Say what is summed over which steps. ``cost`` is a noun, such as "negated reward"."""
    discount = "undiscounted" if gamma == 1 else f"discounted by {gamma:.10g}"
    return f"the {cost}, summed over {period(horizon, limit)}, {discount}"


def period(horizon: int | str | None, limit: int | None = None) -> str:
    """The steps that count, in words."""
    if horizon is None:
        return "an infinite horizon"
    if horizon != "episode":
        return "the first step" if horizon == 1 else f"the first {horizon:,} steps"
    if limit == 1:
        return "one episode of one step"
    if limit:
        return f"one episode of at most {limit:,} steps"
    return "one episode"


@dataclass(frozen=True, eq=False)
class Target:
    """A discounted cost, with everything declared or proved about it.

    Attributes
    ----------
    remainder
        What an episode can still pay after any number of steps.
    words, premises
        What a report says of the cost, and of what is assumed.
    declared_range, tail, cap
        The user's declarations about an episode's total.
    """

    remainder: Remainder
    words: str
    premises: tuple[Assumption, ...] = ()
    declared_range: Range = WHOLE_LINE
    tail: SubExponential | NoisyCosts | None = None
    cap: float | None = None
    negated_reward: bool = False

    @cached_property
    def total_range(self) -> Range:
        """The range of an episode's cost, before any cap."""
        # Under noise, the remainder bounds only the steps' means.
        low, high = WHOLE_LINE if self._noise else self.remainder.total_range
        return max(low, self.declared_range[0]), min(high, self.declared_range[1])

    @property
    def capped_range(self) -> Range:
        """The range of what is certified."""
        if self.cap is None:
            return self.total_range
        low, high = self.total_range
        return min(low, self.cap), min(high, self.cap)

    @cached_property
    def total_tail(self) -> SubExponential | None:
        """The tail of an episode's cost, declared or derived from that of each step."""
        if isinstance(self.tail, NoisyCosts):
            remainder = self.remainder
            return self.tail.total(remainder.gamma, remainder.horizon, remainder.total_range)
        return self.tail

    @property
    def _noise(self) -> NoisyCosts | None:
        return self.tail if isinstance(self.tail, NoisyCosts) else None

    def unseen(self, ages: Ints, states: Ints) -> Floats:
        """The least and the most that episodes can still pay, stacked."""
        rest = self.remainder.after(ages, states)
        if self._noise:
            reach = self._noise.reach(self.remainder.gamma, self.remainder.horizon, ages)
            rest = rest + np.stack([-reach, reach])
        return rest

    def sample(
        self, sums: Floats, lengths: Ints, ended: Bools, states: Ints | None = None, first: int = 0
    ) -> CostSample:
        """Turn observed sums into intervals.

        ``ended`` marks episodes with nothing left to pay, and ``states`` are where the others
        stopped, if the remainder goes by state. ``first`` is the first episode's id.
        """
        unfinished = np.flatnonzero(~ended & (lengths < self.remainder.horizon))
        low = high = sums
        if unfinished.size:
            stopped_at = np.zeros_like(unfinished) if states is None else states[unfinished]
            least, most = self._still_to_pay(lengths[unfinished], stopped_at)
            low, high = sums.copy(), sums.copy()
            low[unfinished] += least
            high[unfinished] += most
        sample = CostSample.of(
            sums,
            low,
            high,
            lengths,
            tail=self.total_tail,
            target=self.words,
            first=first,
            assumptions=self.premises,
            negated_reward=self.negated_reward,
            rounding=self._rounding(sums, lengths),
        )
        sample = sample.within(self.declared_range).within(self.total_range)
        return sample if self.cap is None else sample.capped(self.cap)

    def _still_to_pay(self, ages: Ints, states: Ints) -> Floats:
        """As `unseen`, but an episode that never started has no state, and can pay any total."""
        rest = self.unseen(ages, states)
        goes_by_state = self.remainder.table.shape[2] > 1
        if goes_by_state:
            rest[:, ages == 0] = np.array(self.remainder.total_range)[:, None]
        return rest

    def _rounding(self, sums: Floats, lengths: Ints) -> float:
        """A bound on the floating-point error of any one of the sums."""
        if self.remainder.gamma == 1 and np.array_equal(sums, np.rint(sums)):
            return 0.0  # whole numbers add exactly
        ends = [abs(end) for end in self.remainder.total_range if math.isfinite(end)]
        largest = max([float(np.abs(sums).max()), *ends])
        roundings = int(lengths.max()) + 2
        return EPSILON * roundings * largest
