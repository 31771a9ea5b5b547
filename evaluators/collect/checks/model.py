"""Seeing that an env takes only steps that its model allows, at the model's costs."""

from contextlib import closing

import numpy as np

from evaluators.collect.costs import StepCost
from evaluators.seeding.generators import isolated
from evaluators.seeding.seeds import Stream, seeds_of
from evaluators.simulators.simulator import Simulator
from mcp_gym.processes import DecisionProcess

_EPISODES, _STEPS = 8, 32


def follows_model(simulator: Simulator, process: DecisionProcess, cost: StepCost) -> bool:
    """Take random actions. This catches only a table that is plainly not the env's."""
    table, rng = process.outcomes, np.random.default_rng(0)
    held = [*simulator.generators, *cost.generators]
    with isolated(held), closing(simulator.copies(reuse=True)) as copies:
        for seeds in seeds_of(0, Stream.TRIAL, 0, _EPISODES):
            env = copies.copy_for(seeds)
            state = env.start(seeds)
            if np.ndim(state) or state not in np.flatnonzero(process.initial):
                return False
            for action in rng.integers(process.n_actions, size=_STEPS).tolist():
                following, reward, terminated, truncated, info = env.step(action)
                paid = cost.of_one(state, action, reward, following, terminated, info)
                row = state * process.n_actions + action
                outcomes = table.take(np.arange(*process.row_start[row : row + 2]))
                fits = (outcomes.next_state == following) & (outcomes.terminal == terminated)
                if not np.isclose(outcomes.cost[fits], paid).any():
                    return False
                if terminated or truncated:
                    break
                state = following
    return True
