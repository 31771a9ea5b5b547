"""Reading a step's signals inside the compiled loop."""

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from evaluators.collect.costs import CostReader
from evaluators.collect.events import EventReader
from evaluators.collect.tracks import Track
from evaluators.data.events import NO, UNSAID, YES, Criterion
from evaluators.data.signals import When
from evaluators.policies.batched import Batched
from evaluators.simulators.jax.dynamics import Dynamics, StepResult
from evaluators.tracing.traced import Traced, Tree, Untraceable, trace


class SignalArguments(NamedTuple):
    """What a signal's function is given for one step: values, rows of them, or their shapes."""

    observation: Tree
    action: Tree
    reward: Tree
    next_observation: Tree
    terminated: Tree
    info: Tree

    @classmethod
    def of(cls, observation: Tree, action: Tree, result: StepResult) -> "SignalArguments":
        return cls(
            observation=observation,
            action=action,
            reward=result.reward,
            next_observation=result.observation,
            terminated=result.terminated,
            info=result.info,
        )


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class TracedSignal:
    """One signal in the compiled loop. It does there what a `Track` does in Python.

    Attributes
    ----------
    source
        Maps `SignalArguments` to the number that is read, or to None if the env gives none.
    criterion, when
        For an event: what that number is compared with, and the steps at which it counts.
    """

    source: Traced
    criterion: Criterion | None = field(metadata={"static": True})
    when: When | None = field(metadata={"static": True})

    @classmethod
    def of(cls, track: Track, shapes: SignalArguments) -> "TracedSignal":
        """Raises `Untraceable` if the signal can only be read in Python."""
        reader = track.reader
        try:
            source = trace(partial(_read_number, reader), shapes, user_code=reader.spec)
        except Exception as error:  # if Python meets the same error, it will name the episode
            raise Untraceable("cannot be traced") from error
        criterion = reader.criterion if isinstance(reader, EventReader) else None
        return cls(source, criterion, track.when)

    def values(self, steps: SignalArguments) -> jax.Array:
        """What each lane's step gives, in double precision. A NaN stays one."""
        numbers = self.source.for_each(steps)
        if numbers is None:
            return jnp.full(len(steps.reward), UNSAID)
        values: jax.Array = numbers.astype(np.float64)
        if self.criterion is None:
            return values
        answers = jnp.where(self.criterion.holds(values), YES, NO)
        return jnp.where(jnp.isnan(values), values, answers)

    def add(self, total: jax.Array, value: jax.Array, discount: jax.Array) -> jax.Array:
        """The total after one more step."""
        if self.when is None:
            return total + discount * value
        if self.when is When.END:
            return value
        return jnp.maximum(total, value)  # YES is the greatest answer

    def reads_next_observation(self, shapes: SignalArguments) -> bool:
        first = len(jax.tree.leaves((shapes.observation, shapes.action, shapes.reward)))
        count = len(jax.tree.leaves(shapes.next_observation))
        return self.source.reads(range(first, first + count))


def is_in_info(reader: CostReader, dynamics: Dynamics) -> bool:
    """Whether every step's info has a number under the reader's key."""
    value = dynamics.step_shapes.info.get(reader.key)
    return isinstance(value, jax.ShapeDtypeStruct) and value.size == 1


def _read_number(reader: CostReader, step: SignalArguments) -> jax.Array | None:
    """A step's cost, or for an event the number that its criterion is applied to."""
    is_event = isinstance(reader, EventReader)
    # In Python a reward is always a float, whatever type the env gave it.
    step = step._replace(reward=step.reward.astype(jnp.result_type(step.reward, float)))
    if isinstance(reader.spec, Batched):
        batch_of_one = jax.tree.map(lambda leaf: leaf[np.newaxis], step)
        value = reader.spec(*batch_of_one)
    elif reader.is_function:
        value = reader.spec(*step)
    elif reader.key:
        if is_event and reader.key not in step.info:
            return None
        value = step.info[reader.key]
    elif reader.spec == "termination":
        value = step.terminated
    elif is_event:
        value = step.reward
    else:
        value = -step.reward
    if isinstance(value, str) or jnp.iscomplexobj(value):
        raise TypeError("a signal is a real number")
    return jnp.asarray(value).reshape(())
