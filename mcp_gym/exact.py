"""The law of a finite cost process's discounted total, bracketed with certainty.

Write Gₜ(s) for what an episode pays from step t on, discounted to step 0, if it is then in state s.
With (c, s′) drawn from the outcomes of s,

    Gₜ(s) = γᵗ·c + Gₜ₊₁(s′)    in law.

So the law of Gₜ(s) is a mixture of its successors' laws, each shifted by γᵗ·c. The solver works
backward from a *depth* t at which the future hardly matters, and keeps each law as weights on a
grid of equal *cells*. A shift is rounded to whole cells, which is where the error comes from.

That error is tracked and not estimated. Beside the laws, a min/max recursion carries the least and
the most that rounding has taken from the total along any path. At depth 0, every path's true total
is therefore within two known offsets of its computed one.

A law at depth t spans a range in proportion to γᵗ. Cells in proportion to γ^(t/2) then do the least
work for a given error. Their width is a power of two, so that fine cells merge exactly into coarse
ones. The min/max recursion is cheap, so it is first run alone, to choose the grid and to check that
it fits in memory. The proof is under "Exact laws" in docs/methods.md.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from mcp_gym import checks as check
from mcp_gym.aliases import Array, Bools, Floats, Ints, Range
from mcp_gym.compilation import compiled, in_threads
from mcp_gym.processes import DecisionProcess
from mcp_gym.remainders import EPSILON, Remainder

_DEFAULT_TOLERANCE = 1e-3  # as a share of the total's range
_FINEST_TOLERANCE = 1e-9  # as a share of the largest total; rounding would use up a finer one
_FUTURE_SHARE = 0.1  # of the tolerance, for what lies beyond the last depth
_LEAST_WEIGHT_ERROR = 1e-11

_MOST_DEPTH = 1_000_000
_MOST_ADDITIONS = 2e13  # hours on two cores
_BYTES_PER_CELL = 8
_RESULT_COPIES = 12  # arrays as long as the final law that its measures may need

_CELLS_WORTH_A_THREAD = 200_000
_MOST_PIECES = 8


class Brackets(NamedTuple):
    """A law that is close to that of the total, and how close.

    Attributes
    ----------
    values, weights
        The law, from its highest value to its lowest.
    offsets
        The least and the most by which a path's true total exceeds the value that stands for it.
    error
        The most by which a weight is wrong, relative to itself.
    """

    values: Floats
    weights: Floats
    offsets: Range
    error: float


def solve(
    process: DecisionProcess, remainder: Remainder, tolerance: float | None, memory: float
) -> Brackets:
    """Bracket the total of a process with one action.

    Parameters
    ----------
    remainder
        The process's own, which also gives the discount and the horizon.
    tolerance
        The most by which the two offsets may differ. By default, 0.1% of the total's range.
    memory
        The most bytes to use. A grid that needs more is refused before it is allocated.
    """
    if remainder.gamma == 1 and math.isinf(remainder.horizon):
        raise ValueError("an exact law needs gamma < 1 or a finite horizon; pass horizon=")
    low, high = remainder.total_range
    finest = _FINEST_TOLERANCE * max(abs(low), abs(high))
    if tolerance is None:
        tolerance = max(_DEFAULT_TOLERANCE * (high - low), finest)
    if high - low <= check.number("tolerance", tolerance, "[0, inf)"):
        return Brackets(np.array([low]), np.ones(1), offsets=(0.0, high - low), error=0.0)
    if tolerance < finest:
        raise ValueError(
            f"tolerance must be at least {finest:.3g} for these costs, got {tolerance}"
        )
    solver = _Solver(process, remainder, tolerance)
    grid = solver.choose_grid(check.number("memory", memory, "(0, inf)"))
    return solver.run(grid)


class _Grid(NamedTuple):
    """``scale`` is about the width of a cell at depth 0. No layer has more than ``most_cells``."""

    scale: float
    most_cells: int


class _Layer(NamedTuple):
    """The grid at one depth. Cell number i stands for the value i·2**power.

    Attributes
    ----------
    first, last
        For each state, the lowest and the highest cell that its law can reach.
    least_error, most_error
        For each state, the range of a path's true value less that of its cell.
    shifts
        For each outcome, its discounted cost in whole cells. The deepest layer has none.
    """

    power: int
    first: Ints
    last: Ints
    least_error: Floats
    most_error: Floats
    shifts: Ints

    @property
    def cell_width(self) -> float:
        return 2.0**self.power


class _Laws(NamedTuple):
    """Every state's law at one depth, end to end in one array.

    That of state s is ``weights[edges[s]:edges[s + 1]]``, and begins at the cell ``first[s]``.
    """

    weights: Floats
    edges: Ints
    first: Ints

    @classmethod
    def on(cls, layer: _Layer, buffer: Floats) -> "_Laws":
        edges = np.append(0, np.cumsum(layer.last - layer.first + 1))
        return cls(buffer, edges, layer.first)


class _Step(NamedTuple):
    """What `_mix` needs to go from one depth to the one before it.

    ``coarsening`` is the base-2 logarithm of the number of deeper cells that merge into one.
    """

    row_start: Ints
    probability: Floats
    next_state: Ints
    terminal: Bools
    shifts: Ints
    coarsening: int


class _Solver:
    """The backward pass for one process and tolerance, over the states that can be reached."""

    def __init__(self, process: DecisionProcess, remainder: Remainder, tolerance: float) -> None:
        self._process = _reachable_part(process)
        self._first_states = np.flatnonzero(self._process.initial)
        self._gamma = remainder.gamma
        self._tolerance = tolerance
        self._depth = _depth_needed(remainder, tolerance)
        self._largest_total = max(map(abs, remainder.total_range))
        states = np.flatnonzero(process.reachable)
        self._beyond_depth = remainder.after(np.full(len(states), self._depth), states)

    def choose_grid(self, memory: float) -> _Grid:
        """Refine the grid until its error is within the tolerance."""
        scale = self._tolerance
        while True:
            top, most_cells = self._dry_run(scale, memory)
            low, high = self._offsets(top)
            gap = high - low + top.cell_width  # a quantile may fall between two cells
            if gap <= self._tolerance:
                return _Grid(scale, most_cells)
            # The gap is roughly in proportion to the scale. Aim a little under the tolerance, and
            # shrink by enough to make progress, but never by so much as to overshoot wildly.
            shrinkage = 0.95 * self._tolerance / gap
            scale *= min(max(shrinkage, 0.01), 0.8)

    def run(self, grid: _Grid) -> Brackets:
        """Compute the laws, from the last depth back to depth 0."""
        process = self._process
        table = process.outcomes
        layers = self._layers(grid.scale)
        deeper = next(layers)
        # At the last depth, each state has one cell with all the weight.
        deeper_laws = _Laws.on(deeper, np.ones(grid.most_cells))
        spare: Floats = np.empty(grid.most_cells)
        for layer in layers:
            laws = _Laws.on(layer, spare)
            step = _Step(
                row_start=process.row_start,
                probability=table.probability,
                next_state=table.next_state,
                terminal=table.terminal,
                shifts=layer.shifts,
                coarsening=layer.power - deeper.power,
            )
            pieces = min(int(laws.edges[-1]) // _CELLS_WORTH_A_THREAD, _MOST_PIECES)
            in_threads(partial(_mix, step, deeper_laws, laws), process.n_states, pieces)
            spare = deeper_laws.weights
            deeper = layer
            deeper_laws = laws
        return self._from_first_states(deeper, deeper_laws)

    def _from_first_states(self, top: _Layer, laws: _Laws) -> Brackets:
        """Mix the laws at depth 0 by the chance of starting in each state."""
        lowest = int(top.first[self._first_states].min())
        highest = int(top.last[self._first_states].max())
        weights = np.zeros(highest - lowest + 1)
        for state in self._first_states:
            law = laws.weights[laws.edges[state] : laws.edges[state + 1]]
            begin = top.first[state] - lowest
            weights[begin : begin + len(law)] += self._process.initial[state] * law
        cells = np.flip(np.flatnonzero(weights))

        # Every term is positive, so each rounding adds at most EPSILON to a relative error.
        longest_row = int(np.diff(self._process.row_start).max())
        roundings = (self._depth + 1) * (2 * longest_row + 4) + len(self._first_states) + len(cells)
        return Brackets(
            values=(lowest + cells) * top.cell_width,
            weights=weights[cells],
            offsets=self._offsets(top),
            error=max(4 * EPSILON * roundings, _LEAST_WEIGHT_ERROR),
        )

    def _offsets(self, top: _Layer) -> Range:
        """The range of the error at depth 0, widened by the rounding in its own recursion."""
        rounding = 8 * EPSILON * (self._depth + 1) * self._largest_total
        least = float(top.least_error[self._first_states].min())
        most = float(top.most_error[self._first_states].max())
        return least - rounding, most + rounding

    def _dry_run(self, scale: float, memory: float) -> tuple[_Layer, int]:
        """The layer at depth 0 and the cells in the largest, unless the grid is too costly."""
        row_sizes = np.diff(self._process.row_start)
        most_cells = 0.0
        additions = 0.0
        for layer in self._layers(scale):
            cells = layer.last - layer.first + 1.0  # as floats, which cannot overflow when summed
            most_cells = max(most_cells, cells.sum())
            additions += cells @ row_sizes
            # Two layers are held at once, and the result spans the laws of all the states.
            span = float(layer.last.max() - layer.first.min())
            needed = _BYTES_PER_CELL * (2 * most_cells + _RESULT_COPIES * span)
            if needed > memory:
                raise ValueError(
                    f"tolerance={self._tolerance:.3g} needs over {needed / 1e9:.3g} GB of memory, "
                    f"and the limit is {memory / 1e9:.3g} GB; raise tolerance or memory"
                )
            if additions > _MOST_ADDITIONS:
                raise ValueError(f"tolerance={self._tolerance:.3g} would take hours; raise it")
        return layer, int(most_cells)

    def _layers(self, scale: float) -> Iterator[_Layer]:
        """From the last depth back to depth 0."""
        layer = self._deepest_layer(self._power_at(self._depth, scale))
        yield layer
        for depth in reversed(range(self._depth)):
            layer = self._layer_above(layer, depth, self._power_at(depth, scale))
            yield layer

    def _power_at(self, depth: int, scale: float) -> int:
        """The base-2 logarithm of a cell's width."""
        # A small γ would make the deepest cells vanish, far below any width that could matter.
        narrowest = math.sqrt(self._tolerance / self._largest_total) / 100
        width = scale * max(self._gamma ** (depth / 2), narrowest)
        return math.floor(math.log2(width))

    def _deepest_layer(self, power: int) -> _Layer:
        """One cell for each state, at the least that it can still pay. The rest is error."""
        cell_width = 2.0**power
        least, most = self._beyond_depth
        cell = np.rint(least / cell_width).astype(np.int64)
        return _Layer(
            power=power,
            first=cell,
            last=cell,
            least_error=least - cell * cell_width,
            most_error=most - cell * cell_width,
            shifts=np.zeros(0, dtype=np.int64),
        )

    def _layer_above(self, deeper: _Layer, depth: int, power: int) -> _Layer:
        """The layer at ``depth``, given the one at ``depth + 1``."""
        table = self._process.outcomes
        cell_width = 2.0**power
        costs = self._gamma**depth * table.cost
        shifts = np.rint(costs / cell_width).astype(np.int64)
        cost_error = costs - shifts * cell_width
        # A deeper cell merges into the coarse one at or below it, so that its value can only fall.
        coarsening = power - deeper.power
        merging_error = cell_width - deeper.cell_width

        def of_next_state(values: Array) -> Array:
            return np.where(table.terminal, 0, values[table.next_state])

        # Each of these is for one outcome. A state's are the extremes over its row.
        first = of_next_state(deeper.first >> coarsening) + shifts
        last = of_next_state(deeper.last >> coarsening) + shifts
        least_error = of_next_state(deeper.least_error) + cost_error
        most_error = of_next_state(deeper.most_error + merging_error) + cost_error
        rows = self._process.row_start[:-1]
        return _Layer(
            power=power,
            first=np.minimum.reduceat(first, rows),
            last=np.maximum.reduceat(last, rows),
            least_error=np.minimum.reduceat(least_error, rows),
            most_error=np.maximum.reduceat(most_error, rows),
            shifts=shifts,
        )


def _reachable_part(process: DecisionProcess) -> DecisionProcess:
    """The process on its reachable states alone, which are renumbered in order."""
    reachable = process.reachable
    # A terminal step may lead to a state that is dropped. Any valid number will do for that.
    new_number = np.maximum(np.cumsum(reachable) - 1, 0)
    table = process.outcomes.take(np.flatnonzero(reachable[process.outcomes.state]))
    table = table._replace(state=new_number[table.state], next_state=new_number[table.next_state])
    return process.from_outcomes(
        table, n_states=int(reachable.sum()), n_actions=1, initial=process.initial[reachable]
    )


def _depth_needed(remainder: Remainder, tolerance: float) -> int:
    """The steps after which the future can use no more than its share of the tolerance."""
    gamma = remainder.gamma
    depth = remainder.horizon
    if gamma == 0:
        depth = 1
    elif gamma < 1:
        widest_future = np.abs(remainder.steps.total(gamma, math.inf)).sum()
        discount = _FUTURE_SHARE * tolerance / widest_future
        depth = min(depth, math.ceil(math.log(discount) / math.log(gamma)))
    if depth > _MOST_DEPTH:
        raise ValueError(
            f"an exact law would need {depth:,.0f} steps, and the limit is {_MOST_DEPTH:,}; lower "
            "gamma or horizon"
        )
    return int(depth)


@compiled
def _mix(step: _Step, deeper: _Laws, laws: _Laws, begin: int, end: int) -> None:
    """Fill the ``laws`` of the states from ``begin`` to ``end``, from those of their successors."""
    coarsening = step.coarsening
    for state in range(begin, end):
        law = laws.weights[laws.edges[state] : laws.edges[state + 1]]
        law[:] = 0.0
        for outcome in range(step.row_start[state], step.row_start[state + 1]):
            probability = step.probability[outcome]
            offset = step.shifts[outcome] - laws.first[state]  # of a future that pays nothing
            if step.terminal[outcome]:
                law[offset] += probability
                continue
            next_state = step.next_state[outcome]
            future = deeper.weights[deeper.edges[next_state] : deeper.edges[next_state + 1]]
            first = deeper.first[next_state]
            if coarsening:
                for i in range(len(future)):
                    law[offset + ((first + i) >> coarsening)] += probability * future[i]
            else:
                # The usual case, in a form that the compiler can vectorise.
                target = law[offset + first :]
                for i in range(len(future)):
                    target[i] += probability * future[i]
