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
    if horizon == "episode":
        return "one episode" + (f" of at most {limit:,} steps" if limit else "")
    return f"the first {horizon:,} steps"


@dataclass(frozen=True, eq=False)
class Target:
    """A discounted cost, with everything declared or proved about it.

    ``words`` and ``premises`` are what a report says of it.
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
        low, high = WHOLE_LINE if self._noise else self.remainder.total_range
        return max(low, self.declared_range[0]), min(high, self.declared_range[1])

    @property
    def capped_range(self) -> Range:
        low, high = self.total_range
        return (low, high) if self.cap is None else (min(low, self.cap), min(high, self.cap))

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
        open_ = np.flatnonzero(~ended & (lengths < self.remainder.horizon))
        low = high = sums
        if open_.size:
            at = np.zeros_like(open_) if states is None else states[open_]
            rest = self.unseen(lengths[open_], at)
            if self.remainder.table.shape[2] > 1:  # an episode never started has no state
                rest[:, lengths[open_] == 0] = np.array(self.remainder.total_range)[:, None]
            low, high = sums.copy(), sums.copy()
            low[open_] += rest[0]
            high[open_] += rest[1]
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

    def _rounding(self, sums: Floats, lengths: Ints) -> float:
        if self.remainder.gamma == 1 and np.array_equal(sums, np.rint(sums)):
            return 0.0
        ends = [abs(end) for end in self.remainder.total_range if math.isfinite(end)]
        return EPSILON * (int(lengths.max()) + 2) * max([float(np.abs(sums).max()), *ends])
