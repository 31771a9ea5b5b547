"""A JAX function of one observation and a key."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from evaluators.data.batches import as_columns, as_rows
from evaluators.policies.base import (
    ROWS_AT_ONCE,
    ActTogether,
    Policy,
    Rows,
    Spaces,
    padded_indices,
    policy_seeds,
)
from evaluators.policies.introspection import function_name
from evaluators.policies.stages import Stage, pipeline
from evaluators.tracing.actions import conform_action
from evaluators.tracing.keys import AGE, SEED, key_at, seed_words
from evaluators.tracing.reachable import ReachableState
from evaluators.tracing.traced import Traced, Tree, Untraceable, trace
from mcp_gym.aliases import Action, Array, Observation

# With small observations a call costs more than its rows do, so a batch is made large.
_SMALL_ROW = 1024  # numbers
_BATCH_OF_SMALL_ROWS = 128

_jitted_for_each = jax.jit(Traced.for_each)


class JaxPolicy:
    """Mark a policy as written in JAX, so that it can be compiled together with a `JaxEnv`.

    In any other env it is jitted by itself, and acts in many episodes at once.

    Parameters
    ----------
    function
        Maps one observation and a key, which is new at each step, to one action. It must be pure:
        one that keeps state, or draws from another generator than its key, is refused.
    """

    def __init__(self, function: Callable[[Observation, jax.Array], Action]) -> None:
        if isinstance(function, JaxPolicy):
            function = function.function
        if isinstance(function, type) or not _takes_two_arguments(function):
            raise TypeError(f"JaxPolicy takes a function of (observation, key), got {function!r}")
        self.function: Callable[[Observation, jax.Array], Action] = function
        #: What a record calls it.
        self.name = function_name(function)

    def __call__(self, observation: Observation, key: jax.Array) -> Action:
        return self.function(observation, key)

    def __repr__(self) -> str:
        return f"JaxPolicy({self.name})"


class TracedPolicy(Policy):
    """A `JaxPolicy` for one evaluation.

    The compiled loop takes its trace. The loops in Python call it through `for_lanes`.
    """

    follows_deterministic = False

    def __init__(self, marked: JaxPolicy, spaces: Spaces, stages: Sequence[Stage]) -> None:
        super().__init__(spaces, {"kind": "function", "name": marked.name}, marked.function)
        self._function = marked.function
        self._stages = stages
        self._traced: Traced | None = None
        self._state_when_traced: ReachableState | None = None
        self._calls = 0
        self._reads_changing_state = False

    def __getstate__(self) -> dict[str, Any]:
        """A worker makes its own trace."""
        return {**super().__getstate__(), "_traced": None, "_state_when_traced": None, "_calls": 0}

    def traced(self, observation: Tree) -> Traced:
        """As a function of an observation of these shapes, the episode's seed and its age."""
        if self._traced is not None:
            return self._traced
        try:
            self._traced = trace(self._act, observation, SEED, AGE, user_code=self._function)
        except Untraceable as reason:
            raise ValueError(
                f"the JaxPolicy {self.facts['name']} {reason}, so it cannot be compiled. Make it a "
                "pure JAX function of its observation and its key; or pass a plain function of the "
                "observation, which runs one episode at a time"
            ) from reason.__cause__
        self._state_when_traced = ReachableState(self._function)
        return self._traced

    def for_lanes(self, width: int) -> ActTogether:
        prepare = pipeline(self._stages, width)

        def act(rows: Rows) -> Array:
            observations = prepare(rows.observations.copy(), rows.lanes, rows.fresh)
            if isinstance(observations, np.ndarray) and observations.dtype == object:
                observations = as_columns(observations)
            seeds = seed_words(rows.seeds)
            ages = rows.ages.astype(np.int32)
            # Copied, since numpy's view of one of JAX's arrays cannot be written to.
            return as_rows(self._act_on_rows(observations, seeds, ages)).copy()

        return act

    def for_states(self, count: int) -> ActTogether | None:
        """None if it draws from its key, however rarely that changes its action."""
        # Acting once traces it, for whatever observation the env's wrappers make of a state.
        self.for_episode(policy_seeds(0))(0, True, None)
        assert self._traced is not None
        n_leaves = len(self._traced.code.jaxpr.invars)
        seed_leaf = n_leaves - 2  # the observation's leaves come before it, and the age after
        if self._traced.reads(range(seed_leaf, seed_leaf + 1)):
            return None
        return self.for_lanes(count)  # a trace is of one row, so rows cannot mix

    def _act(self, observation: Tree, seed: jax.Array, age: jax.Array) -> Tree:
        action = self._function(observation, key_at(seed, age))
        return conform_action(action, self.spaces.action)

    def _act_on_rows(self, observations: Tree, seeds: Array, ages: Array) -> Tree:
        traced = self._traced or self.traced(jax.tree.map(_shape_of_row, observations))
        arguments: Tree = (observations, seeds, ages)
        if self._is_trace_stale():
            return jax.device_get(jax.vmap(self._act)(*arguments))
        return _in_equal_batches(traced, arguments, n_rows=len(ages))

    def _is_trace_stale(self) -> bool:
        """Whether something that it can read, such as the env, has changed since it was traced.

        If so, the function itself is called from then on. The search is slow, so it is made at the
        calls numbered 1, 2, 4, 8 and so on.
        """
        self._calls += 1
        is_power_of_two = self._calls.bit_count() == 1
        if is_power_of_two and not self._reads_changing_state:
            assert self._state_when_traced is not None
            now = ReachableState(self._function)
            self._reads_changing_state = not now.same_as(self._state_when_traced)
        return self._reads_changing_state


def _in_equal_batches(traced: Traced, arguments: tuple[Tree, ...], n_rows: int) -> Tree:
    """Every batch has one size, so there is one program, and a row always rounds in one way."""
    leaves, structure = jax.tree.flatten(arguments)
    row_size = sum(leaf[0].size for leaf in leaves)
    batch_size = _BATCH_OF_SMALL_ROWS if row_size <= _SMALL_ROW else ROWS_AT_ONCE
    results = []
    for first in range(0, n_rows, batch_size):
        rows = first + padded_indices(n_rows - first, batch_size)
        batch = jax.tree.unflatten(structure, [leaf[rows] for leaf in leaves])
        results.append(_jitted_for_each(traced, *batch))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:n_rows], *results)


def _shape_of_row(rows: Array) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(rows.shape[1:], jax.dtypes.canonicalize_dtype(rows.dtype))


def _takes_two_arguments(function: Callable[..., object]) -> bool:
    try:
        inspect.signature(function).bind(None, None)
    except TypeError:
        return False
    except ValueError:  # it has no signature
        return True
    return True
