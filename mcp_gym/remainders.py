"""Bounds on the cost that an episode has still to pay.

An episode stopped after t steps has paid a known sum. What remains is bounded by the range of a
step's cost, and more tightly by the best and worst paths from its state when there is a model.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mcp_gym.aliases import Floats, Ints, Range
from mcp_gym.processes import DecisionProcess

_WORK = 2e7  # outcomes visited by value iteration; stopping early only loosens the bounds
_MOST_SWEEPS = 20_000
EPSILON = float(np.finfo(float).eps)


class StepRange(NamedTuple):
    """The costs of a step that continues the episode, and of one that ends it (if any can)."""

    going: Range
    ending: Range | None

    @classmethod
    def declared(cls, cost_range: Range, can_end: bool = True) -> "StepRange":
        low, high = cost_range
        return cls(cost_range, (min(low, 0), max(high, 0)) if can_end else None)

    @classmethod
    def of(cls, process: DecisionProcess) -> "StepRange":
        """The costs that some episode of ``process`` can pay."""
        table = process.outcomes
        possible = process.reachable[table.state]
        going, ending = (table.cost[possible & (table.terminal == end)] for end in (False, True))
        going = going if going.size else ending
        return cls(_extremes(going), _extremes(ending) if ending.size else None)

    @classmethod
    def covering(cls, ranges: Sequence["StepRange"]) -> "StepRange":
        """The narrowest that holds all of these."""
        endings = [item.ending for item in ranges if item.ending is not None]
        going = _extremes(np.array([item.going for item in ranges]))
        return cls(going, _extremes(np.array(endings)) if endings else None)

    @property
    def hull(self) -> Range:
        return _extremes(np.array([*self.going, *(self.ending or ())]))

    def total(self, gamma: float, steps: Any) -> Floats:
        """The lowest and highest discounted sum of at most ``steps`` steps, stacked."""
        steps = np.asarray(steps, dtype=np.float64)
        before_last = np.maximum(steps - 1, 0)
        ends = []
        for side, best in enumerate((np.minimum, np.maximum)):
            end = _times(self.going[side], discount_sum(gamma, steps))
            if self.ending is not None:
                # The sum is monotone in the step that ends it: try the first and the last.
                final = self.ending[side]
                paid = _times(self.going[side], discount_sum(gamma, before_last))
                late = paid + _times(final, gamma**before_last)
                end = np.where(steps > 0, best(best(end, late), final), 0.0)
            ends.append(end)
        return np.stack(ends)


def discount_sum(gamma: float, steps: Any) -> Floats:
    """1 + γ + … + γ^(steps − 1)."""
    steps = np.asarray(steps, dtype=np.float64)
    if gamma in (0, 1):
        return np.asarray(steps if gamma else np.minimum(steps, 1.0))
    return np.asarray(-np.expm1(steps * math.log(gamma)) / (1 - gamma))


@dataclass(frozen=True, eq=False)
class Remainder:
    """Bounds on the discounted cost from any step onward.

    ``table[side, r, state]`` bounds the next r steps. If ``complete``, its last row bounds any
    longer future too; otherwise ``steps`` bounds the rest.
    """

    gamma: float
    horizon: float
    steps: StepRange
    table: Floats = field(default_factory=lambda: np.zeros((2, 1, 1)))
    complete: bool = False
    first_states: Ints = field(default_factory=lambda: np.zeros(1, dtype=np.intp))
    whole: bool = True

    @classmethod
    def of(cls, process: DecisionProcess, gamma: float, horizon: float) -> "Remainder":
        """Bound each state's future by min/max value iteration over all actions."""
        steps, outcomes = StepRange.of(process), process.outcomes
        start = process.row_start[:: process.n_actions][:-1]
        going = np.flatnonzero(~outcomes.terminal & (gamma > 0))
        following = outcomes.next_state[going]
        rows = [np.zeros((2, process.n_states))]
        if math.isinf(horizon):  # from the outer range, so that every iterate is a bound
            rows[0] += steps.total(gamma, horizon)[:, None]
        complete = math.isinf(horizon)
        settled = 1e-15 * np.abs(rows[0]).max() if complete and gamma < 1 else 0.0
        for _ in range(int(min(horizon, max(_WORK // len(outcomes.cost), 2), _MOST_SWEEPS))):
            row = np.zeros_like(rows[-1])
            for side, best in enumerate((np.minimum, np.maximum)):
                values = outcomes.cost.copy()
                values[going] += gamma * rows[-1][side][following]
                row[side] = np.where(process.reachable, best.reduceat(values, start), 0.0)
            if np.array_equal(row, rows[-1]) or (
                settled and np.abs(row - rows[-1]).max() < settled
            ):
                complete = True
                break
            if math.isinf(horizon):
                rows.clear()
            rows.append(row)
        whole = bool((outcomes.cost % 1 == 0).all())
        first = np.flatnonzero(process.initial)
        return cls(gamma, horizon, steps, np.stack(rows, axis=1), complete, first, whole)

    @cached_property
    def total_range(self) -> Range:
        """The range of a whole episode's discounted cost."""
        low, high = self.after(np.zeros_like(self.first_states), self.first_states)
        return float(low.min()), float(high.max())

    def by_age(self, ages: Ints) -> tuple[Floats, Ints, Floats]:
        """For each age: its discount, its row of the table, and the discounted rest beyond it."""
        discount = self.gamma ** ages.astype(np.float64)
        left = self.horizon - ages
        row = np.minimum(left, self.table.shape[1] - 1).astype(np.intp)
        rest = self.steps.total(self.gamma, np.zeros(len(ages)) if self.complete else left - row)
        if self.steps.ending is not None and self.table.shape[1] > 1:
            rest = np.stack([np.minimum(rest[0], 0), np.maximum(rest[1], 0)])
        # A discount that underflows is still positive, so an infinite rest stays infinite.
        weight = np.maximum(discount * self.gamma**row, 1e-300 * (self.gamma > 0))
        return discount, row, _times(rest, weight)

    def after(self, ages: Ints, states: Ints) -> Floats:
        """The lowest and highest discounted cost after ``ages`` steps, rounded outward."""
        discount, row, rest = self.by_age(ages)
        states = states if self.table.shape[2] > 1 else np.zeros_like(states)
        bounds: Floats = discount * self.table[:, row, states] + rest
        low, high = self.steps.hull
        if self.gamma == 1 and (self.whole or self.table.shape[1] == 1):
            return bounds
        size = np.abs(bounds)
        if low < 0 < high:  # terms of both signs can cancel, so go by the largest
            size = size + discount * np.abs(self.table[np.isfinite(self.table)]).max(initial=0)
        terms = min(float(discount_sum(self.gamma, self.horizon)), _MOST_SWEEPS)
        bounds += np.array([[-4], [4]]) * EPSILON * (1 + terms) * size
        return bounds


def _extremes(values: Floats) -> Range:
    return float(values.min()), float(values.max())


def _times(a: Any, b: Any) -> Floats:
    """A product in which zero times infinity is zero."""
    with np.errstate(invalid="ignore"):
        return np.where((a == 0) | (b == 0), 0.0, a * b)
