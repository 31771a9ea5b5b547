"""Control problems in which the policy with the best mean is not the safest."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from mcp_gym import checks as check
from mcp_gym.outcomes import Outcomes
from mcp_gym.processes import DecisionProcess

#: (probability, next state, cost, terminated) for each outcome of one state and action
_Moves = Iterator[tuple[float, int, float, bool]]


def machine_replacement(
    stages: int = 5,
    wear: float = 0.25,
    replace_cost: float = 1.0,
    failure: float = 0.002,
    failure_cost: float = 25.0,
) -> DecisionProcess:
    """``MCP-MachineReplacement-v0``: run a wearing machine, or replace it before it fails.

    The observation is the wear, from 0 (new, the start) to ``stages - 1``. Action 0 runs the
    machine for free, unless it fails; action 1 replaces it. Either replacement or failure leaves
    a new machine. Episodes never terminate.

    Parameters
    ----------
    stages
        The number of stages of wear.
    wear
        The chance that a step adds one stage.
    replace_cost
        The cost of a planned replacement.
    failure
        A machine at stage s fails with probability ``failure * s``.
    failure_cost
        The cost of a failure.
    """
    stages = check.integer("stages", stages, 2, 100_000)
    wear, failure = check.number("wear", wear, "[0, 1]"), check.number("failure", failure, "[0, 1]")
    check.number("replace_cost", replace_cost), check.number("failure_cost", failure_cost)

    def moves(stage: int, replace: int) -> _Moves:
        if replace:
            yield 1.0, 0, replace_cost, False
            return
        fails = min(failure * stage, 1.0)
        yield fails, 0, failure_cost, False
        yield (1 - fails) * wear, min(stage + 1, stages - 1), 0.0, False
        yield (1 - fails) * (1 - wear), stage, 0.0, False

    return _process(stages, 2, moves)


def inventory(
    capacity: int = 6,
    demand: float = 0.5,
    rush: float = 0.005,
    holding_cost: float = 0.1,
    shortage_cost: float = 10.0,
) -> DecisionProcess:
    """``MCP-Inventory-v0``: hold little stock, or enough for the rare rush.

    The observation is the stock, from 0 (the start) to ``capacity``. The action is the level to
    fill up to, at once and for free; a level below the stock orders nothing. Then customers come,
    and unmet demand is lost. Episodes never terminate.

    Parameters
    ----------
    capacity
        The most that can be stocked.
    demand
        On an ordinary day, each of two customers buys one unit with this probability.
    rush
        The chance of a day on which demand is ``capacity``.
    holding_cost
        The cost of each unit left at the end of a day.
    shortage_cost
        The cost of each unit of unmet demand.
    """
    capacity = check.integer("capacity", capacity, 2, 500)
    demand, rush = check.number("demand", demand, "[0, 1]"), check.number("rush", rush, "[0, 1]")
    check.number("holding_cost", holding_cost), check.number("shortage_cost", shortage_cost)
    days = [
        ((1 - rush) * math.comb(2, units) * demand**units * (1 - demand) ** (2 - units), units)
        for units in range(3)
    ]

    def moves(stock: int, level: int) -> _Moves:
        for chance, units in [*days, (rush, capacity)]:
            left = max(stock, level) - units
            yield chance, max(left, 0), left * (holding_cost if left > 0 else -shortage_cost), False

    return _process(capacity + 1, capacity + 1, moves)


def commute(
    legs: int = 3,
    fast_cost: float = 1.0,
    slow_cost: float = 2.0,
    jam: float = 0.05,
    clear: float = 0.125,
) -> DecisionProcess:
    """``MCP-Commute-v0``: on each leg, take a fast road that may jam, or a slow sure one.

    Observation s < ``legs`` is the start of leg s (0 at first), and ``legs + s`` is a jam on that
    leg. Action 0 takes the fast road and action 1 the slow one; in a jam both wait. The episode
    terminates at observation ``2 * legs``, after the last leg.

    Parameters
    ----------
    legs
        The number of legs.
    fast_cost
        The cost of entering the fast road, and of each step in a jam.
    slow_cost
        The cost of the slow road.
    jam
        The chance that the fast road is jammed.
    clear
        The chance that a jam clears at each step, which completes the leg.
    """
    legs = check.integer("legs", legs, 1, 100_000)
    jam, clear = check.number("jam", jam, "[0, 1]"), check.number("clear", clear, "(0, 1]")
    check.number("fast_cost", fast_cost), check.number("slow_cost", slow_cost)
    home = 2 * legs

    def moves(state: int, slow: int) -> _Moves:
        leg = state % legs
        onward = leg + 1 if leg + 1 < legs else home
        if state == home:
            yield 1.0, home, 0.0, True
        elif slow and state < legs:
            yield 1.0, onward, slow_cost, onward == home
        else:
            stuck = jam if state < legs else 1 - clear
            yield stuck, legs + leg, fast_cost, False
            yield 1 - stuck, onward, fast_cost, onward == home

    return _process(home + 1, 2, moves)


def _process(states: int, actions: int, moves: Callable[[int, int], _Moves]) -> DecisionProcess:
    rows = [(s, a, *move) for s in range(states) for a in range(actions) for move in moves(s, a)]
    table = Outcomes(*map(np.array, zip(*rows, strict=True)))
    return DecisionProcess.from_outcomes(table._replace(cost=table.cost + 0.0), states, actions)
