"""A JAX function of one observation and a key."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from evaluators.data.batches import as_columns, as_rows
from evaluators.policies.base import ROWS_AT_ONCE, ActTogether, Policy, Rows, Spaces, function_name
from evaluators.policies.stages import Stage, pipeline
from evaluators.tracing.actions import conformed
from evaluators.tracing.keys import AGE, SEED, key_at, words
from evaluators.tracing.memory import Memory
from evaluators.tracing.traced import Traced, Tree, Untraceable, trace
from mcp_gym.aliases import Array

_ROWS_IF_SMALL = 128
_SMALL = 1024  # numbers in one observation


class JaxPolicy:
    """Mark a policy as written in JAX, so that it can be compiled together with a `JaxEnv`.

    In any other env it is jitted by itself, and acts in many episodes at once.

    Parameters
    ----------
    function
        Maps one observation and a key, which is new at each step, to one action. It must be pure:
        one that keeps state, or draws from another generator than its key, is refused.
    """

    def __init__(self, function: Callable[[Any, jax.Array], Any]) -> None:
        if isinstance(function, JaxPolicy):
            function = function.function
        if isinstance(function, type) or not _takes_two(function):
            raise TypeError(f"JaxPolicy takes a function of (observation, key), got {function!r}")
        self.function: Callable[[Any, jax.Array], Any] = function
        #: What a record calls it.
        self.name = function_name(function)

    def __call__(self, observation: Any, key: jax.Array) -> Any:
        return self.function(observation, key)

    def __repr__(self) -> str:
        return f"JaxPolicy({self.name})"


class TracedPolicy(Policy):
    """A `JaxPolicy` for one evaluation."""

    def __init__(self, marked: JaxPolicy, spaces: Spaces, stages: Sequence[Stage]) -> None:
        function = marked.function
        super().__init__(spaces, {"kind": "function", "name": marked.name}, function)
        self._function, self._stages = function, stages
        self._traced: Traced | None = None
        self._memory: Memory | None = None
        self._calls = 0
        self._is_live = False

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_traced": None, "_memory": None, "_calls": 0}

    def traced(self, observation: Tree) -> Traced:
        """As a function of an observation like this one, the episode's seed and its age."""
        if self._traced is not None:
            return self._traced
        try:
            self._traced = trace(self._act, observation, SEED, AGE, code=self._function)
        except Untraceable as reason:
            raise ValueError(
                f"the JaxPolicy {self.facts['name']} {reason}, so it cannot be compiled. Make it a "
                "pure JAX function of its observation and its key; or pass a plain function of the "
                "observation, which runs one episode at a time"
            ) from reason.__cause__
        self._memory = Memory(self._function)
        return self._traced

    def for_lanes(self, width: int) -> ActTogether:
        prepare = pipeline(self._stages, width)

        def act(rows: Rows) -> Array:
            observations = prepare(rows.observations.copy(), rows.lanes, rows.fresh)
            if isinstance(observations, np.ndarray) and observations.dtype == object:
                observations = as_columns(observations)
            arguments = observations, words(rows.seeds), rows.ages.astype(np.int32)
            return as_rows(self._for_each(arguments, len(rows.lanes))).copy()

        return act

    def _act(self, observation: Tree, seed: jax.Array, age: jax.Array) -> Tree:
        return conformed(self._function(observation, key_at(seed, age)), self.spaces.action)

    def _for_each(self, arguments: tuple[Tree, ...], count: int) -> Tree:
        traced = self._traced or self.traced(jax.tree.map(_shape_of_row, arguments[0]))
        self._calls += 1
        if not self._is_live and self._calls.bit_count() == 1:  # often at first, then rarely
            assert self._memory is not None
            self._is_live = not self._memory.same_as(Memory(self._function))
        if self._is_live:  # it can read something that changes, such as the env, so it is called
            return jax.device_get(jax.vmap(self._act)(*arguments))
        return _in_even_batches(traced, arguments, count)


_jitted = jax.jit(Traced.for_each)


def _in_even_batches(traced: Traced, arguments: tuple[Tree, ...], count: int) -> Tree:
    """Every batch has one size, so there is one program, and a row always rounds in one way."""
    leaves, structure = jax.tree.flatten(arguments)
    is_small = sum(leaf[0].size for leaf in leaves) <= _SMALL
    size = _ROWS_IF_SMALL if is_small else ROWS_AT_ONCE
    parts = []
    for first in range(0, count, size):
        rows = np.minimum(np.arange(first, first + size), count - 1)
        parts.append(
            _jitted(traced, *jax.tree.unflatten(structure, [leaf[rows] for leaf in leaves]))
        )
    return jax.tree.map(lambda *columns: np.concatenate(columns)[:count], *parts)


def _shape_of_row(rows: Array) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(rows.shape[1:], jax.dtypes.canonicalize_dtype(rows.dtype))


def _takes_two(function: Any) -> bool:
    try:
        inspect.signature(function).bind(None, None)
    except TypeError:
        return False
    except ValueError:  # it has no signature
        return True
    return True
