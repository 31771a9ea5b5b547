"""Reading a step's signals inside the compiled loop."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evaluators.collect.conditions import Condition
from evaluators.collect.costs import StepCost
from evaluators.collect.tracks import Track
from evaluators.data.events import NO, UNSAID, YES, Criterion
from evaluators.data.signals import When
from evaluators.policies.batched import Batched
from evaluators.simulators.jax.dynamics import Dynamics, Stepped
from evaluators.tracing.traced import Traced, Tree, Untraceable, trace


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Reading:
    """One signal, as `Track` follows it elsewhere.

    Attributes
    ----------
    source
        Maps a cost function's arguments to the number that is read, or to None if there is none.
    criterion
        For an event, what that number is compared with.
    """

    source: Traced
    criterion: Criterion | None = field(metadata={"static": True})
    when: When | None = field(metadata={"static": True})

    @classmethod
    def of(cls, track: Track, dynamics: Dynamics, action: Tree) -> "Reading":
        """Raises `Untraceable` if the signal can only be read in Python."""
        reader, stepped = track.reader, dynamics.step.result
        try:
            source = trace(
                lambda *step: _number(reader, *step),
                *arguments(stepped.observation, action, stepped),
                code=reader.spec,
            )
        except Exception as error:  # if Python meets the same error, it will name the episode
            raise Untraceable("cannot be traced") from error
        criterion = reader.criterion if isinstance(reader, Condition) else None
        return cls(source, criterion, track.when)

    def values(self, *step: Tree) -> jax.Array:
        """What each lane's step gives, in double precision. A NaN stays one."""
        numbers = self.source.for_each(*step)
        if numbers is None:
            return jnp.full(len(step[2]), UNSAID)
        values: jax.Array = numbers.astype(np.float64)
        if self.criterion is None:
            return values
        said = jnp.where(self.criterion.holds(values), YES, NO)
        return jnp.where(jnp.isnan(values), values, said)

    def added(self, total: jax.Array, value: jax.Array, discount: jax.Array) -> jax.Array:
        if self.when is None:
            return total + discount * value
        return value if self.when is When.END else jnp.maximum(total, value)

    def reads_next_observation(self, observation: Tree, action: Tree) -> bool:
        size = len(jax.tree.leaves(observation))
        first = size + len(jax.tree.leaves(action)) + 1
        return self.source.reads(range(first, first + size))


def arguments(observation: Tree, action: Tree, stepped: Stepped) -> tuple[Tree, ...]:
    """Those of a cost function."""
    after = stepped.reward, stepped.observation, stepped.terminated, stepped.info
    return observation, action, *after


def is_given(reader: StepCost, dynamics: Dynamics) -> bool:
    """Whether every step's info has a number under the reader's key."""
    value = dynamics.step.result.info.get(reader.key)
    return isinstance(value, jax.ShapeDtypeStruct) and value.size == 1


def _number(
    reader: StepCost, before: Tree, action: Tree, reward: Any, after: Tree, ends: Any, info: Tree
) -> jax.Array | None:
    is_event = isinstance(reader, Condition)
    reward = reward.astype(jnp.result_type(reward, float))  # as a float, like the plain run's
    if isinstance(reader.spec, Batched):
        rows = jax.tree.map(lambda leaf: leaf[None], (before, action, reward, after, ends, info))
        value = reader.spec(*rows)
    elif reader.is_function:
        value = reader.spec(before, action, reward, after, ends, info)
    elif reader.key:
        if is_event and reader.key not in info:
            return None
        value = info[reader.key]
    elif reader.spec == "termination":
        value = ends
    else:
        value = reward if is_event else -reward
    if isinstance(value, str) or jnp.iscomplexobj(value):
        raise TypeError("a signal is a real number")
    return jnp.asarray(value).reshape(())
