"""Control problems in which the policy with the best mean is not the safest."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mcp_gym import checks as check
from mcp_gym.outcomes import Outcomes
from mcp_gym.processes import DecisionProcess

_CUSTOMERS = 2  # on an ordinary day


class _Outcome(NamedTuple):
    """One of the things that an action can lead to."""

    probability: float
    next_state: int
    cost: float
    terminal: bool = False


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
    wear = check.number("wear", wear, "[0, 1]")
    replace_cost = check.number("replace_cost", replace_cost)
    failure = check.number("failure", failure, "[0, 1]")
    failure_cost = check.number("failure_cost", failure_cost)

    def outcomes(stage: int, replaces: int) -> list[_Outcome]:
        if replaces:
            return [_Outcome(1.0, next_state=0, cost=replace_cost)]
        fails = min(failure * stage, 1.0)
        return [
            _Outcome(fails, next_state=0, cost=failure_cost),
            _Outcome((1 - fails) * wear, next_state=min(stage + 1, stages - 1), cost=0.0),
            _Outcome((1 - fails) * (1 - wear), next_state=stage, cost=0.0),
        ]

    return _process(outcomes, n_states=stages, n_actions=2)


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
    demand = check.number("demand", demand, "[0, 1]")
    rush = check.number("rush", rush, "[0, 1]")
    holding_cost = check.number("holding_cost", holding_cost)
    shortage_cost = check.number("shortage_cost", shortage_cost)

    days = []  # (probability, units wanted)
    for buyers in range(_CUSTOMERS + 1):
        ways = math.comb(_CUSTOMERS, buyers)
        others = _CUSTOMERS - buyers
        days.append(((1 - rush) * ways * demand**buyers * (1 - demand) ** others, buyers))
    days.append((rush, capacity))

    def sell(probability: float, on_hand: int, wanted: int) -> _Outcome:
        if wanted < on_hand:
            left = on_hand - wanted
            return _Outcome(probability, next_state=left, cost=left * holding_cost)
        return _Outcome(probability, next_state=0, cost=(wanted - on_hand) * shortage_cost)

    def outcomes(stock: int, level: int) -> list[_Outcome]:
        return [sell(probability, max(stock, level), wanted) for probability, wanted in days]

    return _process(outcomes, n_states=capacity + 1, n_actions=capacity + 1)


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
    fast_cost = check.number("fast_cost", fast_cost)
    slow_cost = check.number("slow_cost", slow_cost)
    jam = check.number("jam", jam, "[0, 1]")
    clear = check.number("clear", clear, "(0, 1]")
    home = 2 * legs

    def complete(leg: int, probability: float, cost: float) -> _Outcome:
        if leg == legs - 1:
            return _Outcome(probability, next_state=home, cost=cost, terminal=True)
        return _Outcome(probability, next_state=leg + 1, cost=cost)

    def outcomes(state: int, goes_slowly: int) -> list[_Outcome]:
        if state == home:
            return [_Outcome(1.0, next_state=home, cost=0.0, terminal=True)]
        in_jam, leg = divmod(state, legs)
        if goes_slowly and not in_jam:
            return [complete(leg, 1.0, slow_cost)]
        stuck = 1 - clear if in_jam else jam
        return [
            _Outcome(stuck, next_state=legs + leg, cost=fast_cost),
            complete(leg, 1 - stuck, fast_cost),
        ]

    return _process(outcomes, n_states=home + 1, n_actions=2)


def _process(
    outcomes: Callable[[int, int], list[_Outcome]], n_states: int, n_actions: int
) -> DecisionProcess:
    """The process that starts in state 0, and in which ``outcomes(state, action)`` can happen."""
    records = [
        (state, action, *outcome)
        for state in range(n_states)
        for action in range(n_actions)
        for outcome in outcomes(state, action)
    ]
    columns = zip(*records, strict=True)
    table = Outcomes._make(np.array(column) for column in columns)
    return DecisionProcess.from_outcomes(table, n_states, n_actions)
