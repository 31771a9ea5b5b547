"""A table of actions, or of their probabilities, for each state."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from evaluators.policies.base import ActTogether, Policy, Rows, Spaces
from evaluators.seeding.generators import DrawWatch, isolated
from mcp_gym.aliases import Array, Floats
from mcp_gym.processes import policy_table
from mcp_gym.sampling import AliasTable


class TablePolicy(Policy):
    """A table that has, for each state, an action or the probability of each action."""

    standard = True
    rounds_alike = True

    def __init__(self, table: Mapping[Any, Any] | Sequence[Any] | Array, spaces: Spaces) -> None:
        states, actions = spaces
        if not (isinstance(states, Discrete) and isinstance(actions, Discrete)):
            raise ValueError(f"policy is a table, which needs Discrete spaces, got {tuple(spaces)}")
        if states.start or actions.start:
            raise ValueError("policy is a table, which needs Discrete spaces that start at 0")
        self._probabilities = policy_table(table, int(states.n), int(actions.n))
        self._sampler, self._actions = AliasTable.of(self._probabilities)

        is_deterministic = (self._probabilities.max(axis=1) == 1).all()
        if is_deterministic:
            recorded = self._probabilities.argmax(axis=1)
        else:  # as it was given, since normalising its rows again could change their last bits
            recorded = np.array([table[state] for state in range(states.n)])
        super().__init__(spaces, {"kind": "table", "name": "a table", "table": recorded.tolist()})

    def for_lanes(self, width: int) -> ActTogether:
        return lambda rows: self._actions[self._sampler.draw(rows.observations, rows.noise())]

    def table(self, n_states: int, n_actions: int) -> Floats:
        return self._probabilities


def tabulated(policy: Policy, n_states: int, n_actions: int) -> Floats | None:
    """The action probabilities by state of a policy that is said to depend on the state alone.

    Returns None if it is seen to have memory or noise.
    """
    known = policy.table(n_states, n_actions)
    if known is not None:
        return known

    # Each lane starts an episode in one state, and goes on to another. Then it starts again.
    states = np.arange(n_states)
    first_step = Rows(
        observations=states,
        lanes=np.arange(n_states),
        seeds=np.zeros(n_states, np.uint64),
        ages=np.zeros(n_states, np.intp),
        fresh=np.ones(n_states, bool),
    )
    second_step = first_step._replace(
        observations=states[::-1], ages=first_step.ages + 1, fresh=~first_step.fresh
    )
    other_seeds = first_step._replace(seeds=np.arange(1, n_states + 1, dtype=np.uint64))

    with isolated(policy.generators), policy.acting():
        act = policy.for_states(n_states)
        if act is None:
            return None
        table = _entries(act, first_step)
        with DrawWatch(policy.generators) as watch:
            later = _entries(act, second_step)[::-1]
            if watch.drew() or not np.array_equal(later, table):
                return None
        if not np.array_equal(_entries(act, other_seeds), table):
            return None
    return policy_table(table, n_states, n_actions)


def _entries(act: ActTogether, rows: Rows) -> Array:
    """An action, or a row of probabilities, for each state."""
    entries = np.reshape(act(rows), (len(rows.lanes), -1))
    is_action = entries.shape[1] == 1
    return entries[:, 0] if is_action else entries
