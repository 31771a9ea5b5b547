"""Bounds on the cost that an episode has still to pay.

An episode that is stopped after t steps has paid a known sum. Its *remainder* is

    γᵗ·cₜ + γᵗ⁺¹·cₜ₊₁ + …, up to the horizon or to termination.

If all that is known is that each cost lies in [a, b], an endless episode's remainder lies in
γᵗ·[a, b] / (1 − γ). That is a `StepRange`. A finite model gives more: the cheapest and the dearest
path of r steps from each state s, by value iteration with min or max in place of an expectation,

    most(r, s) = max over the outcomes (c, s′) of s, under any action, of c + γ·most(r − 1, s′).

A `Remainder` uses those for as many steps as it has computed, and the step range beyond them.

Wherever a lower and an upper bound are in one array, they are its first axis.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mcp_gym.aliases import Floats, Ints, Range
from mcp_gym.processes import DecisionProcess

EPSILON = float(np.finfo(float).eps)

# Value iteration stops at whichever of these comes first. Stopping early only loosens the bounds.
_MOST_OUTCOME_VISITS = 2e7
_MOST_SWEEPS = 20_000
_SETTLED = 1e-15  # a sweep's change, relative to the bounds that it began from

_LEAST_DISCOUNT = 1e-300


class StepRange(NamedTuple):
    """The range of one step's cost.

    Attributes
    ----------
    going
        For a step that continues the episode.
    ending
        For a step that terminates it. None if no step can.
    """

    going: Range
    ending: Range | None

    @classmethod
    def declared(cls, cost_range: Range, can_end: bool = True) -> "StepRange":
        """From a range that the user gave for every step."""
        if not can_end:
            return cls(going=cost_range, ending=None)
        low, high = cost_range
        # With 0 in it, this also covers an episode that ends before it has paid anything more.
        return cls(going=cost_range, ending=(min(low, 0), max(high, 0)))

    @classmethod
    def of(cls, process: DecisionProcess) -> "StepRange":
        """The costs that some episode of ``process`` can pay."""
        table = process.outcomes
        is_possible = process.reachable[table.state]
        going = table.cost[is_possible & ~table.terminal]
        ending = table.cost[is_possible & table.terminal]
        if ending.size == 0:
            return cls(_extremes(going), None)
        if going.size == 0:  # every episode ends at its first step
            going = ending
        return cls(_extremes(going), _extremes(ending))

    @classmethod
    def covering(cls, ranges: Sequence["StepRange"]) -> "StepRange":
        """The narrowest that holds all of these."""
        going = _extremes([item.going for item in ranges])
        endings = [item.ending for item in ranges if item.ending is not None]
        return cls(going, _extremes(endings) if endings else None)

    @property
    def hull(self) -> Range:
        """The range of any step's cost, whether or not it ends the episode."""
        if self.ending is None:
            return _extremes(self.going)
        return _extremes([self.going, self.ending])

    def total(self, gamma: float, steps: ArrayLike) -> Floats:
        """The lowest and highest discounted sum, for episodes with ``steps`` steps to go."""
        steps = np.asarray(steps, dtype=np.float64)
        before_last = np.maximum(steps - 1, 0)
        bounds = []
        for side, extreme in enumerate((np.minimum, np.maximum)):
            going = self.going[side]
            bound = _times(going, discount_sum(gamma, steps))
            if self.ending is not None:
                # The sum is monotone in the step that ends it: try the first and the last.
                ends_first = self.ending[side]
                paid_before_last = _times(going, discount_sum(gamma, before_last))
                ends_last = paid_before_last + _times(self.ending[side], gamma**before_last)
                bound = extreme(extreme(bound, ends_last), ends_first)
                bound = np.where(steps > 0, bound, 0.0)
            bounds.append(bound)
        return np.stack(bounds)


def discount_sum(gamma: float, steps: ArrayLike) -> Floats:
    """1 + γ + … + γ^(steps − 1)."""
    steps = np.asarray(steps, dtype=np.float64)
    if gamma == 1:
        return steps
    if gamma == 0:
        return np.asarray(np.minimum(steps, 1.0))
    return np.asarray(-np.expm1(steps * math.log(gamma)) / (1 - gamma))


@dataclass(frozen=True, eq=False)
class Remainder:
    """Bounds on the discounted cost from any step onward.

    Build one directly from a step range, or from a model with `Remainder.of`.

    Attributes
    ----------
    horizon
        The number of steps that count, which may be infinite.
    table
        ``table[side, r, state]`` bounds the cost of the next r steps from a state. Without a model
        it has only r = 0, and one state that stands for all.
    table_is_final
        Whether the table's last row also bounds any longer future. If not, ``steps`` bounds what
        lies beyond it.
    first_states
        The states in which an episode can begin.
    whole_costs
        Whether the table is built from whole numbers, whose undiscounted sums are exact.
    """

    gamma: float
    horizon: float
    steps: StepRange
    table: Floats = field(default_factory=lambda: np.zeros((2, 1, 1)))
    table_is_final: bool = False
    first_states: Ints = field(default_factory=lambda: np.zeros(1, dtype=np.intp))
    whole_costs: bool = True

    @classmethod
    def of(cls, process: DecisionProcess, gamma: float, horizon: float) -> "Remainder":
        """Bound each state's future by its best and worst paths, over all actions."""
        steps = StepRange.of(process)
        if math.isinf(horizon):
            table = _endless_table(process, gamma, steps)
            table_is_final = True
        else:
            table, table_is_final = _table_by_steps(process, gamma, horizon)
        return cls(
            gamma=gamma,
            horizon=horizon,
            steps=steps,
            table=table,
            table_is_final=table_is_final,
            first_states=np.flatnonzero(process.initial),
            whole_costs=bool((process.outcomes.cost % 1 == 0).all()),
        )

    @cached_property
    def total_range(self) -> Range:
        """The range of a whole episode's discounted cost."""
        low, high = self.after(np.zeros_like(self.first_states), self.first_states)
        return float(low.min()), float(high.max())

    def by_age(self, ages: Ints) -> tuple[Floats, Ints, Floats]:
        """The parts of `after` that do not depend on the state.

        Returns ``(discount, row, rest)`` for each age, such that the remainder is bounded by
        ``discount * table[:, row, state] + rest``.
        """
        discount = self.gamma ** ages.astype(np.float64)
        steps_left = self.horizon - ages
        last_row = self.table.shape[1] - 1
        row = np.minimum(steps_left, last_row).astype(np.intp)

        steps_beyond = np.zeros(len(ages)) if self.table_is_final else steps_left - row
        rest = self.steps.total(self.gamma, steps_beyond)
        if self.steps.ending is not None and last_row > 0:
            # The episode may end within the table's steps, and then pays nothing beyond them.
            rest = np.stack([np.minimum(rest[0], 0), np.maximum(rest[1], 0)])

        rest_discount = discount * self.gamma**row
        if self.gamma > 0:
            # A discount that underflows is still positive, so an infinite rest stays infinite.
            rest_discount = np.maximum(rest_discount, _LEAST_DISCOUNT)
        return discount, row, _times(rest, rest_discount)

    def after(self, ages: Ints, states: Ints) -> Floats:
        """The lowest and highest discounted cost after ``ages`` steps, rounded outward."""
        discount, row, rest = self.by_age(ages)
        _, n_rows, n_states = self.table.shape
        if n_states == 1:
            states = np.zeros_like(states)
        bounds: Floats = discount * self.table[:, row, states] + rest
        if self.gamma == 1 and (self.whole_costs or n_rows == 1):
            return bounds  # no rounding has built up

        magnitude = np.abs(bounds)
        low, high = self.steps.hull
        if low < 0 < high:  # terms of both signs can cancel, so go by the largest
            largest = np.abs(self.table[np.isfinite(self.table)]).max(initial=0)
            magnitude = magnitude + discount * largest
        # Each sweep of value iteration rounds a few times, and the discount fades earlier errors.
        sweeps = min(float(discount_sum(self.gamma, self.horizon)), _MOST_SWEEPS)
        rounding = 4 * EPSILON * (1 + sweeps) * magnitude
        bounds[0] -= rounding[0]
        bounds[1] += rounding[1]
        return bounds


class _ValueIteration:
    """The recursion for the cheapest and the dearest path from each state."""

    def __init__(self, process: DecisionProcess, gamma: float) -> None:
        table = process.outcomes
        self._process = process
        self._gamma = gamma
        # At γ = 0 no outcome has a future, which keeps 0·∞ out of the sums.
        self._with_future = np.flatnonzero(~table.terminal & (gamma > 0))
        self._successors = table.next_state[self._with_future]
        affordable = max(_MOST_OUTCOME_VISITS // len(table.cost), 2)
        self.most_sweeps = int(min(affordable, _MOST_SWEEPS))

    def sweep(self, future: Floats) -> Floats:
        """From each state's bounds on some number of steps, its bounds on one step more."""
        process = self._process
        bounds = np.zeros_like(future)
        for side, extreme in enumerate((np.minimum, np.maximum)):
            totals = process.outcomes.cost.copy()
            totals[self._with_future] += self._gamma * future[side][self._successors]
            by_state = extreme.reduceat(totals, process.state_start[:-1])
            bounds[side] = np.where(process.reachable, by_state, 0.0)
        return bounds


def _table_by_steps(process: DecisionProcess, gamma: float, horizon: float) -> tuple[Floats, bool]:
    """A row for 0, 1, 2, … steps, and whether the rows had stopped changing by the last."""
    iteration = _ValueIteration(process, gamma)
    rows: list[Floats] = [np.zeros((2, process.n_states))]
    for _ in range(int(min(horizon, iteration.most_sweeps))):
        row = iteration.sweep(rows[-1])
        if np.array_equal(row, rows[-1]):
            return np.stack(rows, axis=1), True
        rows.append(row)
    return np.stack(rows, axis=1), False


def _endless_table(process: DecisionProcess, gamma: float, steps: StepRange) -> Floats:
    """One row, for an infinite horizon."""
    iteration = _ValueIteration(process, gamma)
    # Starting from what the step range allows, every iterate is a bound.
    row: Floats = np.zeros((2, process.n_states)) + steps.total(gamma, math.inf)[:, np.newaxis]
    negligible = _SETTLED * np.abs(row).max()
    for _ in range(iteration.most_sweeps):
        tighter = iteration.sweep(row)
        if np.array_equal(tighter, row):
            break
        if gamma < 1 and np.abs(tighter - row).max() < negligible:
            break
        row = tighter
    return row[:, np.newaxis]


def _extremes(values: ArrayLike) -> Range:
    return float(np.min(values)), float(np.max(values))


def _times(a: Floats | float, b: Floats | float) -> Floats:
    """A product in which zero times infinity is zero."""
    with np.errstate(invalid="ignore"):
        return np.where((a == 0) | (b == 0), 0.0, a * b)
