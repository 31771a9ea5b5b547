"""From any policy that can say so, to how likely it is to take each logged action."""

import math
import os
import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, Union

import numpy as np

from evaluators.data.batches import singles
from evaluators.data.decisions import first_steps
from evaluators.policies.base import (
    TORCH_MODULE,
    asks_for_rng,
    comes_from,
    function_name,
    reset_method,
)
from evaluators.policies.batched import Batched
from evaluators.policies.choices import NO_DENSITY, Chances, Choices, agree, logarithms
from evaluators.policies.forms import PolicyLike, is_agent
from evaluators.policies.stages import Stage
from evaluators.seeding.generators import DrawWatch, isolated
from evaluators.seeding.held import held_generators
from mcp_gym import checks as check
from mcp_gym.aliases import Array, Floats

if TYPE_CHECKING:
    import pandas as pd


class SupportsLogProb(Protocol):
    """A torch distribution."""

    @property
    def log_prob(self) -> Callable[..., object]: ...


#: Anything that a user may pass as a log's behaviour or target policy. A string names a column.
LoggedPolicyLike: TypeAlias = Union[PolicyLike, SupportsLogProb, "pd.DataFrame", "pd.Series[Any]"]

_TORCH_LAW = "torch.distributions."
_ROWS_CHECKED = 16
_BATCH_ROUNDING = 1e-3  # by which a log-probability may differ in a batch of another size
_FORMS = (
    "a column's name, a table, an SB3 model, a torch distribution, or a function or module that "
    "returns a torch distribution or a discrete action"
)


def chances_of(
    policy: Any, choices: Choices, *, deterministic: bool = False, stages: Sequence[Stage] = ()
) -> Chances:
    """``deterministic`` takes a network's likeliest action. ``stages`` are those of the env."""
    if is_agent(policy) or comes_from(policy, "stable_baselines3."):
        from evaluators.policies.sb3.chances import agent_chances

        return agent_chances(policy, choices, deterministic, stages)
    if comes_from(policy, _TORCH_LAW):
        from evaluators.policies.pytorch.chances import fixed_law

        name = f"a fixed {type(policy).__name__} distribution"
        return _of_batches(fixed_law(policy), name, choices, deterministic, ())
    if is_table(policy):
        return Chances(logarithms(_of_table(policy, choices)), "a table")
    if isinstance(policy, type | os.PathLike) or not callable(policy):
        raise TypeError(f"a policy for a log must be {_FORMS}; got {reprlib.repr(policy)}")
    function = policy.function if isinstance(policy, Batched) else policy
    name, generators = function_name(function), held_generators(function)
    if not asks_for_rng(function):
        with isolated(generators), DrawWatch(generators) as watch:
            found = _of_code(policy, name, choices, deterministic, stages)
            if not watch.drew():
                return found
    raise ValueError(f"{name} draws at random, and gives no probabilities; pass {_FORMS}")


def _of_code(
    policy: Any, name: str, choices: Choices, deterministic: bool, stages: Sequence[Stage]
) -> Chances:
    if comes_from(policy, TORCH_MODULE):
        from evaluators.policies.pytorch.chances import on_tensors

        with on_tensors(policy) as function:
            return _of_batches(function, name, choices, deterministic, stages)
    if isinstance(policy, Batched):
        return _of_batches(policy.function, name, choices, deterministic, stages)
    return _of_function(policy, name, choices, deterministic, stages)


def _of_batches(
    function: Callable[[Any], Any],
    name: str,
    choices: Choices,
    deterministic: bool,
    stages: Sequence[Stage],
) -> Chances:
    reader, logs = _Reader(name, choices, deterministic), np.empty(len(choices))
    for steps, batch in choices.batches(stages):
        logs[steps] = reader.logs(function(batch), choices.actions[steps])
    # The batches mixed episodes, which is right only if each row's answer is its own.
    steps, batch = next(choices.batches(stages))
    for row in _spread_over(len(steps)):
        alone = reader.logs(function(_rows(batch, [row])), choices.actions[steps[[row]]])
        if not np.allclose(alone, logs[steps[row]], _BATCH_ROUNDING, _BATCH_ROUNDING):
            choices.refuse(
                int(steps[row]),
                f"{name} answers otherwise when it is asked about this step alone, so it has "
                "memory or noise, or mixes the rows of a batch; give its probabilities as a column",
            )
    return Chances(logs, reader.described)


def _of_function(
    function: Callable[[Any], Any],
    name: str,
    choices: Choices,
    deterministic: bool,
    stages: Sequence[Stage],
) -> Chances:
    """It is shown each episode's observations in turn, so it may remember them until a reset."""
    if stages:
        raise ValueError(f"under vector wrappers, {name} must take a batch (evaluators.batched)")
    reader, reset = _Reader(name, choices, deterministic), reset_method(function)
    firsts = first_steps(choices.counts)

    def of_episode(episode: int) -> Floats:
        steps = slice(firsts[episode], firsts[episode] + choices.counts[episode])
        if reset is not None:
            reset()
        outputs = [function(seen) for seen in singles(choices.observations[steps].copy())]
        if not comes_from(outputs[0], _TORCH_LAW):
            return reader.logs(np.array(outputs), choices.actions[steps])
        laws = (law.expand((1, *law.batch_shape)) for law in outputs)
        return np.concatenate(list(map(reader.logs, laws, choices.actions[steps, None])))

    logs = [of_episode(episode) for episode in range(len(firsts))]
    for episode in _spread_over(len(firsts)):
        if not np.array_equal(of_episode(episode), logs[episode]):
            choices.refuse(
                int(firsts[episode]),
                f"{name} answers otherwise when it is shown this episode again, so it remembers "
                "other episodes; give it a reset() that clears its memory",
            )
    return Chances(np.concatenate(logs), reader.described)


def _spread_over(count: int) -> list[int]:
    """A few places to check again, in another order than before."""
    return sorted({*np.linspace(0, count - 1, _ROWS_CHECKED).astype(int).tolist()}, reverse=True)


class _Reader:
    """Reads a batch of a function's outputs as a distribution, or as sure discrete actions."""

    def __init__(self, name: str, choices: Choices, deterministic: bool) -> None:
        self._name, self._choices, self._deterministic = name, choices, deterministic
        self._has_checked_actions = False
        self.described = name

    def logs(self, output: Any, actions: Array) -> Floats:
        if comes_from(output, _TORCH_LAW):
            return self._of_law(output, actions)
        ours = np.asarray(output.numpy(force=True) if hasattr(output, "detach") else output)
        if ours.dtype.kind == "f" and ours.size == actions.size and actions.dtype.kind == "f":
            raise ValueError(f"{self._name} {NO_DENSITY}")
        if ours.dtype.kind not in "iubU":
            raise ValueError(
                f"{self._name} returns {reprlib.repr(output)}, which is neither a torch "
                "distribution nor discrete actions; for probabilities or logits, return "
                "torch.distributions.Categorical of them"
            )
        if ours.dtype.kind != "U" and not self._has_checked_actions:
            self._choices.require_whole_actions(f"{self._name} takes discrete ones")
        self._has_checked_actions = True
        return logarithms(agree(ours, actions).astype(np.float64))

    def _of_law(self, law: Any, actions: Array) -> Floats:
        from evaluators.policies.pytorch import chances

        if not self._has_checked_actions:
            chances.check_actions(law, self._name, self._choices, self._deterministic)
        self._has_checked_actions = True
        manner = "taking its likeliest action" if self._deterministic else "sampling its actions"
        self.described = f"{self._name}, {manner}"
        return chances.law_logs(law, actions, self._deterministic)


def _rows(batch: Any, rows: list[int]) -> Any:
    if isinstance(batch, dict):
        return {key: _rows(part, rows) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(_rows(part, rows) for part in batch)
    return batch[rows]


def is_table(policy: object) -> bool:
    is_container = isinstance(policy, Mapping | Sequence | np.ndarray)
    return (is_container and not isinstance(policy, str)) or comes_from(policy, "pandas.")


def ratios_of_tables(
    behaviour: Any, target: Any, states: Array
) -> Iterator[tuple[float, Any, Any]]:
    """The ratio of each action that the target can take in these states, logged or not."""
    old, new = _by_state(behaviour), _by_state(target)
    for state in np.unique(states).tolist():
        before = _entry(state, old[state])
        for action, chance in _entry(state, new[state]).items():
            if chance:
                yield chance / before[action] if before.get(action) else math.inf, state, action


def _by_state(table: Any) -> Mapping[Any, Any]:
    if comes_from(table, "pandas."):
        table = table.to_dict("index") if table.ndim == 2 else table.to_dict()
    return table if isinstance(table, Mapping) else dict(enumerate(table))


def _of_table(table: Any, choices: Choices) -> Floats:
    """A table has, for each state, an action or the chance of each. Both may be labels."""
    rows = _by_state(table)
    if choices.observations.size != len(choices) or choices.actions.size != len(choices):
        raise ValueError("a table needs one state and one action at each step, not vectors")
    states, first_seen, state_at = np.unique(
        choices.observations.ravel(), return_index=True, return_inverse=True
    )
    actions, first_taken, action_at = np.unique(
        choices.actions.ravel(), return_index=True, return_inverse=True
    )
    entries = {state: _entry(state, row) for state, row in rows.items()}
    for state, step in zip(states.tolist(), first_seen.tolist(), strict=True):
        if state not in entries:
            choices.refuse(step, f"the table has no entry for the state {state!r}; cover them all")
    _check_actions(rows, entries, dict(zip(actions.tolist(), first_taken, strict=True)), choices)
    pairs, pair_at = np.unique(state_at * len(actions) + action_at, return_inverse=True)
    seen, taken = states[pairs // len(actions)].tolist(), actions[pairs % len(actions)].tolist()
    chances = [entries[state].get(action, 0.0) for state, action in zip(seen, taken, strict=True)]
    return np.array(chances)[pair_at]


def _entry(state: Any, row: Any) -> dict[Any, float]:
    """The chance of each action that a table lists for one state."""
    name = f"the table's entry for the state {state!r}"
    if isinstance(row, Mapping):
        return dict(zip(row, check.distribution(name, list(row.values())).tolist(), strict=True))
    if np.ndim(row):
        return dict(enumerate(check.distribution(name, check.vector(name, row)).tolist()))
    if not isinstance(row, str) and row % 1 != 0:
        raise ValueError(
            f"{name} is {row}, which is neither an action nor a row of probabilities; if these are "
            "the probabilities of the logged actions, put them in a column and pass its name"
        )
    return {row: 1.0}


def _check_actions(
    rows: Mapping[Any, Any],
    entries: Mapping[Any, Mapping[Any, float]],
    first_taken: Mapping[Any, int],
    choices: Choices,
) -> None:
    """Refuse a table and a log that seem to spell their actions differently."""
    listed = {action for entry in entries.values() for action in entry}
    unknown = [action for action in first_taken if action not in listed]
    lists_every_action = all(np.ndim(row) for row in rows.values())
    if unknown and (lists_every_action or len(unknown) == len(first_taken)):
        choices.refuse(
            int(first_taken[unknown[0]]),
            f"the action {unknown[0]!r} is not among the table's, {reprlib.repr(listed)}; spell "
            "them alike, and count from 0",
        )
