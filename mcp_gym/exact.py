"""Two laws that bracket the discounted cost of a finite process, with certainty.

Work backward from a depth at which the future hardly matters. At depth t each state holds the law
of its remaining cost, discounted to time 0, on a grid. A step only shifts laws by the rounded
γᵗ·cost and mixes them. Alongside, min/max recursions track the least and the most that rounding
can have removed along any path, so the true total lies within known offsets of the computed one.

The grid coarsens toward depth 0 as γ^(t/2), which does the least work for a given error. The
recursions are cheap, so they run alone first to choose the grid and to check the memory.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from mcp_gym import checks as check
from mcp_gym.aliases import Floats, Ints
from mcp_gym.compilation import compiled, in_threads
from mcp_gym.processes import DecisionProcess
from mcp_gym.remainders import EPSILON, Remainder

_FUTURE_SHARE = 0.1  # of the tolerance, for what lies beyond the last depth
_MOST_DEPTH = 1_000_000
_MOST_WORK = 2e13  # additions: hours on two cores
_RESULT_COPIES = 12  # arrays as long as the final law that its measures may need


class Brackets(NamedTuple):
    """Values sorted downward. The true total is within ``offsets`` of one drawn by ``weights``.

    Each weight is right to within a relative ``error``.
    """

    values: Floats
    weights: Floats
    offsets: tuple[float, float]
    error: float


class _Layer(NamedTuple):
    """One depth: each state's window of the grid, and the range of its rounding error."""

    power: int  # the grid's spacing is 2**power
    first: Ints
    last: Ints
    errors: Floats
    shifts: Ints

    @property
    def edges(self) -> Ints:
        return np.append(0, np.cumsum(self.last - self.first + 1))


def solve(
    process: DecisionProcess, remainder: Remainder, tolerance: float | None, memory: float
) -> Brackets:
    """Bracket the total of a process with one action, to within ``tolerance``."""
    low, high = remainder.total_range
    if remainder.gamma == 1 and math.isinf(remainder.horizon):
        raise ValueError("an exact law needs gamma < 1 or a finite horizon; pass horizon=")
    finest = 1e-9 * max(abs(low), abs(high))
    tolerance = max(1e-3 * (high - low), finest) if tolerance is None else tolerance
    if high - low <= check.number("tolerance", tolerance, "[0, inf)"):
        return Brackets(np.array([low]), np.ones(1), (0.0, high - low), 0.0)
    grid = _Grid(_reachable_part(process), remainder, np.flatnonzero(process.reachable), tolerance)
    if tolerance < finest:
        raise ValueError(
            f"tolerance must be at least {finest:.3g} for these costs, got {tolerance}"
        )
    return grid.run(*grid.plan(check.number("memory", memory, "(0, inf)")))


def _reachable_part(process: DecisionProcess) -> DecisionProcess:
    keep, table = process.reachable, process.outcomes
    number = np.maximum(np.cumsum(keep) - 1, 0)
    table = table.take(np.flatnonzero(keep[table.state]))
    table = table._replace(state=number[table.state], next_state=number[table.next_state])
    return process.from_outcomes(table, int(keep.sum()), 1, process.initial[keep])


class _Grid:
    def __init__(
        self, process: DecisionProcess, remainder: Remainder, states: Ints, tolerance: float
    ) -> None:
        self.process, self.gamma, self.tolerance = process, remainder.gamma, tolerance
        depth = remainder.horizon
        if self.gamma < 1 and tolerance > 0:
            outer = np.abs(remainder.steps.total(self.gamma, math.inf)).sum()
            fade = math.log(_FUTURE_SHARE * tolerance / outer)
            depth = min(depth, math.ceil(fade / math.log(self.gamma)) if self.gamma else 1)
        self.depth = check.integer("the depth that gamma and horizon need", depth, 1, _MOST_DEPTH)
        self.future = remainder.after(np.full(len(states), self.depth), states)
        self.starts = np.flatnonzero(process.initial)
        self.largest = max(map(abs, remainder.total_range))

    def layers(self, scale: float) -> Iterator[_Layer]:
        """From the last depth back to the first."""
        table, rows = self.process.outcomes, self.process.row_start[:-1]
        going, after = ~table.terminal, table.next_state
        layer = None
        for depth in range(self.depth, -1, -1):
            fade = max(self.gamma ** (depth / 2), math.sqrt(self.tolerance / self.largest) / 100)
            power = math.floor(math.log2(scale * fade))
            exact = self.future[0] if layer is None else self.gamma**depth * table.cost
            shifts = np.rint(exact / 2.0**power).astype(np.int64)
            if layer is None:
                layer = _Layer(power, shifts, shifts, self.future - shifts * 2.0**power, shifts)
            else:
                errors = layer.errors[:, after]
                errors[1] += 2.0**power - 2.0**layer.power  # merging cells rounds down
                errors = errors * going + (exact - shifts * 2.0**power)
                first, last = (
                    (end[after] >> power - layer.power) * going + shifts for end in layer[1:3]
                )
                least, most = np.minimum.reduceat, np.maximum.reduceat
                errors = np.stack([least(errors[0], rows), most(errors[1], rows)])
                layer = _Layer(power, least(first, rows), most(last, rows), errors, shifts)
            yield layer

    def offsets(self, top: _Layer) -> tuple[float, float]:
        rounding = 8 * EPSILON * (self.depth + 1) * self.largest
        low, high = top.errors[:, self.starts]
        return float(low.min()) - rounding, float(high.max()) + rounding

    def plan(self, memory: float) -> tuple[float, int]:
        """The coarsest grid found that meets the tolerance, and the cells in its largest layer."""
        scale, branching = self.tolerance, np.diff(self.process.row_start)
        while True:
            cells = work = 0.0
            for layer in self.layers(scale):
                sizes = layer.last - layer.first + 1.0
                cells, work = max(cells, sizes.sum()), work + sizes @ branching
                width = float(layer.last.max() - layer.first.min())
                self._check(8 * (2 * cells + _RESULT_COPIES * width), memory, work)
            low, high = self.offsets(layer)
            gap = high - low + 2.0**layer.power  # a quantile may fall between two cells
            if gap <= self.tolerance:
                return scale, int(cells)
            scale *= min(max(0.95 * self.tolerance / gap, 0.01), 0.8)

    def _check(self, needed: float, memory: float, work: float) -> None:
        if needed > memory:
            raise ValueError(
                f"tolerance={self.tolerance:.3g} needs over {needed / 1e9:.3g} GB of memory, and "
                f"the limit is {memory / 1e9:.3g} GB; raise tolerance or memory"
            )
        if work > _MOST_WORK:
            raise ValueError(f"tolerance={self.tolerance:.3g} would take hours; raise it")

    def run(self, scale: float, cells: int) -> Brackets:
        process, table = self.process, self.process.outcomes
        model = (process.row_start, table.probability, table.next_state, table.terminal)
        old, new = np.ones(cells), np.empty(cells)
        layers = self.layers(scale)
        before = next(layers)
        for layer in layers:
            source, result = (old, before.edges, before.first), (new, layer.edges, layer.first)
            arguments = (model, layer.shifts, layer.power - before.power, source, result)
            pieces = min(int(result[1][-1]) // 200_000, 8)
            in_threads(lambda a, b, given=arguments: _mix(a, b, *given), process.n_states, pieces)  # type: ignore[misc]
            old, new, before = new, old, layer
        first, edges = int(before.first[self.starts].min()), before.edges
        weights = np.zeros(int(before.last[self.starts].max()) - first + 1)
        for state in self.starts:
            window = slice(before.first[state] - first, before.last[state] - first + 1)
            weights[window] += process.initial[state] * old[edges[state] : edges[state + 1]]
        cell = np.flatnonzero(weights)[::-1]
        additions = (self.depth + 1) * (2 * int(np.diff(process.row_start).max()) + 4)
        error = max(4 * EPSILON * (additions + len(self.starts) + len(cell)), 1e-11)
        return Brackets(
            (first + cell) * 2.0**before.power, weights[cell], self.offsets(before), error
        )


@compiled
def _mix(
    begin: int, end: int, model: Any, shifts: Ints, merge: int, source: Any, result: Any
) -> None:
    """Fill some states' laws from their successors', merging 2**merge cells into one."""
    row_start, probability, next_state, terminal = model
    old, old_edges, old_first = source
    new, new_edges, new_first = result
    for state in range(begin, end):
        law = new[new_edges[state] : new_edges[state + 1]]
        law[:] = 0.0
        for outcome in range(row_start[state], row_start[state + 1]):
            chance, after = probability[outcome], next_state[outcome]
            offset = shifts[outcome] - new_first[state]
            future = old[old_edges[after] : old_edges[after + 1]]
            if terminal[outcome]:
                law[offset] += chance
            elif merge:
                for i in range(len(future)):
                    law[offset + ((old_first[after] + i) >> merge)] += chance * future[i]
            else:
                part = law[offset + old_first[after] :]
                for i in range(len(future)):
                    part[i] += chance * future[i]
