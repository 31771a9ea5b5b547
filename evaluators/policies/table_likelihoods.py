"""How likely a table is to take each logged action.

A table has, for each state, an action or the probability of each action. Since no env is at hand,
states and actions may be labels as well as numbers.
"""

import math
import reprlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from evaluators.policies.introspection import comes_from
from evaluators.policies.logged_steps import LoggedSteps
from mcp_gym import checks as check
from mcp_gym.aliases import Array, Floats

#: The probability of each action that a table lists for one state.
_Entry = dict[Hashable, float]


def is_table(policy: object) -> bool:
    if isinstance(policy, str):
        return False
    return isinstance(policy, Mapping | Sequence | np.ndarray) or comes_from(policy, "pandas.")


def table_probabilities(table: object, choices: LoggedSteps) -> Floats:
    """The probability of each logged action."""
    rows = _rows_by_state(table)
    if choices.observations.size != len(choices) or choices.actions.size != len(choices):
        raise ValueError("a table needs one state and one action at each step, not vectors")
    entries = {state: _entry(state, row) for state, row in rows.items()}
    states, state_first_steps, state_codes = _distinct(choices.observations)
    actions, action_first_steps, action_codes = _distinct(choices.actions)

    for state, step in zip(states, state_first_steps, strict=True):
        if state not in entries:
            choices.refuse(step, f"the table has no entry for the state {state!r}; cover them all")

    # A table of rows lists every action. Any other may leave some out, but hardly all in the log.
    listed = {action for entry in entries.values() for action in entry}
    unlisted = [action for action in actions if action not in listed]
    lists_every_action = all(np.ndim(row) > 0 for row in rows.values())
    if unlisted and (lists_every_action or len(unlisted) == len(actions)):
        choices.refuse(
            action_first_steps[actions.index(unlisted[0])],
            f"the action {unlisted[0]!r} is not among the table's, {reprlib.repr(listed)}; spell "
            "them alike, and count from 0",
        )

    # A log may have millions of steps, so look up each distinct pair only once.
    pairs, _, pair_codes = _distinct(state_codes * len(actions) + action_codes)
    probabilities = []
    for pair in pairs:
        state_code, action_code = divmod(pair, len(actions))
        probabilities.append(entries[states[state_code]].get(actions[action_code], 0.0))
    return np.array(probabilities)[pair_codes]


def ratios_of_tables(
    behaviour: object, target: object, states: Array
) -> Iterator[tuple[float, Hashable, Hashable]]:
    """(Likelihood ratio, state, action) for all that the target can do in these states."""
    behaviour_rows = _rows_by_state(behaviour)
    target_rows = _rows_by_state(target)
    for state in np.unique(states).tolist():
        behaviour_entry = _entry(state, behaviour_rows[state])
        for action, probability in _entry(state, target_rows[state]).items():
            if probability == 0:
                continue
            behaviour_probability = behaviour_entry.get(action, 0.0)
            if behaviour_probability == 0:
                yield math.inf, state, action
            else:
                yield probability / behaviour_probability, state, action


def _distinct(values: Array) -> tuple[list[Any], list[int], Array]:
    """The distinct values, where each first occurs, and each value's place among them."""
    distinct, firsts, codes = np.unique(values.ravel(), return_index=True, return_inverse=True)
    return distinct.tolist(), firsts.tolist(), codes


def _rows_by_state(table: Any) -> Mapping[Hashable, Any]:
    if comes_from(table, "pandas."):
        is_frame = table.ndim == 2
        table = table.to_dict("index") if is_frame else table.to_dict()
    if isinstance(table, Mapping):
        return table
    return dict(enumerate(table))


def _entry(state: Hashable, row: Any) -> _Entry:
    """Read a table's row: probabilities by action, a list of them, or a single action."""
    name = f"the table's entry for the state {state!r}"
    if isinstance(row, Mapping):
        probabilities = check.distribution(name, list(row.values()))
        return dict(zip(row, probabilities.tolist(), strict=True))
    if np.ndim(row) > 0:
        probabilities = check.distribution(name, check.vector(name, row))
        return dict(enumerate(probabilities.tolist()))
    if not isinstance(row, str) and row % 1 != 0:
        raise ValueError(
            f"{name} is {row}, which is neither an action nor a row of probabilities; if these are "
            "the probabilities of the logged actions, put them in a column and pass its name"
        )
    return {row: 1.0}
