"""A table of actions, or of their probabilities, for each state."""

from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from evaluators.policies.base import ActTogether, Policy, Rows, Spaces
from evaluators.seeding.generators import DrawWatch, isolated
from mcp_gym.aliases import Array, Floats
from mcp_gym.processes import policy_table
from mcp_gym.sampling import AliasTable


class TablePolicy(Policy):
    standard = rounds_alike = True

    def __init__(self, table: Any, spaces: Spaces) -> None:
        states, actions = spaces
        if not (isinstance(states, Discrete) and isinstance(actions, Discrete)):
            raise ValueError(f"policy is a table, which needs Discrete spaces, got {(*spaces,)}")
        if states.start or actions.start:
            raise ValueError("policy is a table, which needs Discrete spaces that start at 0")
        self._table = policy_table(table, int(states.n), int(actions.n))
        self._sampler, self._actions = AliasTable.of(self._table)
        is_certain = self._table.max(axis=1).min() == 1
        as_given = self._table.argmax(axis=1) if is_certain else table
        listed = np.array([as_given[state] for state in range(states.n)]).tolist()
        super().__init__(spaces, {"kind": "table", "name": "a table", "table": listed})

    def for_lanes(self, width: int) -> ActTogether:
        return lambda rows: self._actions[self._sampler.draw(rows.observations, rows.noise())]

    def table(self, n_states: int, n_actions: int) -> Floats:
        return self._table


def tabulated(policy: Policy, n_states: int, n_actions: int) -> Floats | None:
    """The table of a policy that is said to depend on the state alone, unless it is seen not to."""
    known = policy.table(n_states, n_actions)
    if known is not None or policy.needs_masks or policy.wants_rng:
        return known
    states = np.arange(n_states)
    forward = Rows.of_states(states)
    later = forward._replace(
        observations=states[::-1], ages=np.ones_like(states), fresh=np.zeros(n_states, bool)
    )
    reseeded = forward._replace(seeds=np.arange(1, n_states + 1, dtype=np.uint64))
    with isolated(policy.generators), policy.acting():
        act = policy.for_states(n_states)
        table = _entries(act, forward)
        with DrawWatch(policy.generators) as watch:
            steady = np.array_equal(table, _entries(act, later)[::-1]) and not watch.drew()
        steady = steady and np.array_equal(table, _entries(act, reseeded))
    return policy_table(table, n_states, n_actions) if steady else None


def _entries(act: ActTogether, rows: Rows) -> Array:
    """An action, or a row of chances, for each state."""
    entries = np.reshape(act(rows), (len(rows.lanes), -1))
    return entries[:, 0] if entries.shape[1] == 1 else entries
