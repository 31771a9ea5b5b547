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
    counts, broken, pilot, ratio_limit
        As in `Decisions`.
    ratios, paid, low, high
        For each step: its ratio, and once it is over, the cost so far and the total's interval.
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
        return first_steps(self.counts)

    @cached_property
    def lasts(self) -> Ints:
        return self.firsts + self.counts - 1

    @cached_property
    def ages(self) -> Ints:
        return ages_of(self.counts)

    @cached_property
    def weights(self) -> Floats:
        """Each episode's product of ratios, rounded down.

        It is 0 for a broken episode, whose later ratios might have made it so.
        """
        products = np.multiply.reduceat(self.ratios, self.firsts)
        return np.where(self.broken, 0.0, products * (1 - np.finfo(float).eps * self.counts))

    @cached_property
    def mirrored(self) -> "Paths":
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
        decisions, paid = self.course.decisions, self.course.paid
        ends = paid + self.course.ahead[:, ages_of(decisions.counts)]
        ends[:, np.cumsum(decisions.counts) - 1] = self.low, self.high
        low, high = np.clip(ends, self.a, self.b)  # which also applies any cap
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

    def hull(self, points: bool = False) -> "WeightedEvidence":
        low, high = (self.totals, self.totals) if points else (self.low, self.high)
        return replace(self, low=low, high=high, a=float(low.min()), b=float(high.max()))

    def _refuse(self) -> NoReturn:
        raise ValueError(
            "the episodes were run by another policy than the one that is judged, and this would "
            "read them without their weights; only certify takes such a sample"
        )

    # Every bound and forecast for plain samples starts from these.
    ranked = highs = lows = property(_refuse)
