"""`Paths`: each episode's ratios, beside the interval of its total as that narrows step by step."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NoReturn

import numpy as np

from evaluators.bounds.evidence import Evidence
from evaluators.data.decisions import Course, ages_of, first_steps
from mcp_gym.aliases import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class Paths:
    """Episodes whose totals are within [a, b].

    Attributes
    ----------
    counts, broken, pilot
        For each episode, as in `Decisions`: its number of steps, whether it stops unfinished for
        no known reason, and whether it is in the pilot.
    ratios, paid, low, high
        For each step: its ratio, and once it is over, the cost so far and the total's interval.
    ratio_limit
        What no ratio can pass.
    can_hedge
        Whether the ratios are known to average 1, so that a bet on them is fair.
    """

    counts: Ints
    broken: Bools
    pilot: Bools
    ratios: Floats
    paid: Floats
    low: Floats
    high: Floats
    a: float
    b: float
    ratio_limit: float
    can_hedge: bool

    def __len__(self) -> int:
        return len(self.counts)

    @cached_property
    def firsts(self) -> Ints:
        """The index of each episode's first step."""
        return first_steps(self.counts)

    @cached_property
    def lasts(self) -> Ints:
        """The index of each episode's last step."""
        return self.firsts + self.counts - 1

    @cached_property
    def ages(self) -> Ints:
        """For each step, the number of steps before it in its episode."""
        return ages_of(self.counts)

    @cached_property
    def weights(self) -> Floats:
        """Each episode's product of ratios, rounded down.

        It is 0 for a broken episode, whose later ratios might have made it so.
        """
        products = np.multiply.reduceat(self.ratios, self.firsts)
        rounded_down = products * (1 - np.finfo(float).eps * self.counts)
        return np.where(self.broken, 0.0, rounded_down)

    @cached_property
    def negated(self) -> "Paths":
        """The same for the negated cost, whose upper bounds are this one's lower bounds."""
        return replace(self, paid=-self.paid, low=-self.high, high=-self.low, a=-self.b, b=-self.a)

    @cached_property
    def split(self) -> tuple["Paths", "Paths"]:
        """The pilot, and the other episodes."""
        return self._only(self.pilot), self._only(~self.pilot)

    def before(self, after: Floats, at_first: float) -> Floats:
        """What some values were before each step, given what they were after it."""
        values = np.roll(after, 1)
        values[self.firsts] = at_first
        return values

    def _only(self, episodes: Bools) -> "Paths":
        steps = np.repeat(episodes, self.counts)
        return replace(
            self,
            counts=self.counts[episodes],
            broken=self.broken[episodes],
            pilot=self.pilot[episodes],
            ratios=self.ratios[steps],
            paid=self.paid[steps],
            low=self.low[steps],
            high=self.high[steps],
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class WeightedEvidence(Evidence):
    """Evidence on one policy from another's episodes. It refuses to be read as a plain sample."""

    course: Course

    def __post_init__(self) -> None:
        if len(self.course.decisions.counts) != self.n:
            raise ValueError("a weighted sample cannot be cut or joined; read the rows you want")

    @cached_property
    def paths(self) -> Paths:
        decisions = self.course.decisions
        paid = self.course.paid
        # Each step's interval, as a row of bottoms and a row of tops. An episode's last is its own.
        intervals = paid + self.course.ahead[:, ages_of(decisions.counts)]
        last_steps = np.cumsum(decisions.counts) - 1
        intervals[0, last_steps] = self.low
        intervals[1, last_steps] = self.high
        low, high = np.clip(intervals, self.a, self.b)  # which also applies any cap
        paths = Paths(
            counts=decisions.counts,
            broken=decisions.broken & (self.low < self.high),
            pilot=decisions.pilot,
            ratios=decisions.ratios,
            paid=paid,
            low=low,
            high=high,
            a=self.a,
            b=self.b,
            ratio_limit=decisions.ratio_limit,
            can_hedge=decisions.can_hedge,
        )
        # Once a total is known, later ratios would add only noise.
        is_settled = paths.before(low, self.a) == paths.before(high, self.b)
        return replace(paths, ratios=np.where(is_settled, 1.0, decisions.ratios))

    def without_unseen(self) -> "WeightedEvidence":
        return replace(self, a=float(self.low.min()), b=float(self.high.max()))

    def as_finished(self) -> "WeightedEvidence":
        return replace(self, low=self.totals, high=self.totals)

    def _refuse(self) -> NoReturn:
        raise ValueError(
            "the episodes were run by another policy than the one that is judged, and this would "
            "read them without their weights; only certify takes such a sample"
        )

    # Every bound and forecast for plain samples starts from these.
    ranked = highs = lows = property(_refuse)
