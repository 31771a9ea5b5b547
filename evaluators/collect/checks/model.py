"""Checking a tabular model against the env that it describes.

This catches a table that is plainly not the env's. Random actions are taken in the env, and each
step must be one that the table allows, at the table's cost. If not, the model is not used.
"""

from contextlib import closing

import numpy as np

from evaluators.collect.costs import CostReader
from evaluators.seeding.generators import isolated
from evaluators.seeding.seeds import Seeds, Stream, seeds_of
from evaluators.simulators.base import Copy
from evaluators.simulators.simulator import Simulator
from mcp_gym.processes import DecisionProcess

_EPISODES = 8
_STEPS = 32


def follows_model(simulator: Simulator, process: DecisionProcess, cost: CostReader) -> bool:
    """Whether a few random episodes are possible under the process. Chances are not compared."""
    rng = np.random.default_rng(0)
    generators = [*simulator.generators, *cost.generators]
    with isolated(generators), closing(simulator.copies(reuse=True)) as copies:
        return all(
            _episode_follows(copies.copy_for(seeds), seeds, process, cost, rng)
            for seeds in seeds_of(0, Stream.TRIAL, 0, _EPISODES)
        )


def _episode_follows(
    env: Copy, seeds: Seeds, process: DecisionProcess, cost: CostReader, rng: np.random.Generator
) -> bool:
    state = env.start(seeds)
    if np.ndim(state) > 0 or state not in np.flatnonzero(process.initial):
        return False
    for action in rng.integers(process.n_actions, size=_STEPS).tolist():
        following, reward, terminated, truncated, info = env.step(action)
        paid = cost.of_one(state, action, reward, following, terminated, info)
        row = state * process.n_actions + action
        outcomes = process.outcomes.take(
            np.arange(process.row_start[row], process.row_start[row + 1])
        )
        matches = (outcomes.next_state == following) & (outcomes.terminal == terminated)
        if not np.isclose(outcomes.cost[matches], paid).any():
            return False
        if terminated or truncated:
            break
        state = following
    return True
