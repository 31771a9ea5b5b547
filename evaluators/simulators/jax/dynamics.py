"""`Dynamics`: an env as two traced functions, which every way of running it shares."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from evaluators.simulators.jax.interfaces import FINAL_OBSERVATION, TIME_LIMIT, Interface
from evaluators.tracing.actions import action_shapes, is_illegal
from evaluators.tracing.keys import AGE, SEED, key_at
from evaluators.tracing.traced import Traced, Tree, Untraceable, trace

_CHANGES_FORM = "the env's state and observation must keep their shapes and types from step to step"


class Fault(IntEnum):
    """What is wrong with a step. Compiled code cannot raise, so it returns one of these."""

    NONE = 0
    ILLEGAL_ACTION = 1
    NAN_OBSERVATION = 2
    PAST_TIME_LIMIT = 3
    MISREPORTED_OBSERVATION = 4

    def error(self, action: Tree) -> ValueError:
        """The error to raise for it, once it is back in Python."""
        return ValueError(_MESSAGES[self].format(action=action))


_MESSAGES = {
    Fault.ILLEGAL_ACTION: "the policy's action {action} is NaN, or is not one of the env's choices",
    Fault.NAN_OBSERVATION: "the env's observation has a NaN in it",
    Fault.PAST_TIME_LIMIT: (
        f"the env did not end an episode after params.{TIME_LIMIT} steps; set that to its true "
        "limit, or to a large number if it has none"
    ),
    Fault.MISREPORTED_OBSERVATION: (
        f"the env's {FINAL_OBSERVATION} is not the observation that its step returns, so an "
        "episode's last one is unknown; a wrapper that changes observations must also change "
        f"info[{FINAL_OBSERVATION!r}]"
    ),
}


class EpisodeState(NamedTuple):
    """Where an episode stands: the env's state, the words of its seed, and the steps taken."""

    state: Tree
    seed: jax.Array
    age: jax.Array


class StepResult(NamedTuple):
    """What Gymnasium's ``step`` returns, between the new `EpisodeState` and a `Fault`."""

    episode: EpisodeState
    observation: Tree
    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    info: dict[str, Tree]
    fault: jax.Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Dynamics:
    """An env that is known to be pure. Build one with `Dynamics.of`.

    Attributes
    ----------
    start
        Maps a seed's words to an `EpisodeState` and its first observation.
    step
        Maps an `EpisodeState` and an action to a `StepResult`.
    """

    start: Traced
    step: Traced
    hides_last_observation: bool = field(metadata={"static": True})

    @classmethod
    def of(cls, interface: Interface, max_episode_steps: int | None, name: str) -> "Dynamics":
        """Trace an env. ``max_episode_steps`` truncates episodes, besides any limit of its own."""
        try:
            start, step = _trace_both(interface, max_episode_steps)
        except Untraceable as reason:
            raise ValueError(
                f"the env {name} {reason}, so it cannot be compiled. It must keep all that changes "
                "in its state, and draw only from the keys that it is given"
            ) from reason.__cause__
        return cls(start, step, interface.hides_last_observation)

    @property
    def step_shapes(self) -> StepResult:
        """The shape and type of everything that a step returns."""
        shapes: StepResult = self.step.result_shapes
        return shapes

    def same_as(self, other: "Dynamics") -> bool:
        return self.start.same_as(other.start) and self.step.same_as(other.step)


def _trace_both(interface: Interface, max_episode_steps: int | None) -> tuple[Traced, Traced]:
    """The start and the step, in such types that either can be followed by a step."""
    action = action_shapes(interface.spaces.action)

    def trace_step_after(start: Traced) -> Traced:
        episode, _ = start.result_shapes
        step = partial(_step, interface, max_episode_steps)
        return trace(step, episode, action, user_code=interface)

    def shapes_after(step: Traced) -> Tree:
        return step.result_shapes.episode, step.result_shapes.observation

    start = trace(partial(_start, interface), SEED, user_code=interface)
    step = trace_step_after(start)
    later = shapes_after(step)
    if _have_one_form(start.result_shapes, later):
        return start, step

    # A first state of 0 may be followed by states such as 0.5. Give it the type of the later ones.
    start = trace(lambda seed: _widen(_start(interface, seed), later), SEED, user_code=interface)
    step = trace_step_after(start)
    if not _have_one_form(start.result_shapes, shapes_after(step)):
        raise ValueError(_CHANGES_FORM)
    return start, step


def _start(interface: Interface, seed: jax.Array) -> tuple[EpisodeState, Tree]:
    age = jnp.zeros((), AGE.dtype)
    state, observation = interface.start(key_at(seed, age))
    return EpisodeState(state, seed, age), observation


def _step(
    interface: Interface, max_episode_steps: int | None, episode: EpisodeState, action: Tree
) -> StepResult:
    age = episode.age + 1
    transition = interface.step(episode.state, action, key_at(episode.seed, age))
    terminated = _scalar("terminated", transition.terminated).astype(bool)
    truncated = _scalar("truncated", transition.truncated).astype(bool)
    goes_on = ~(terminated | truncated)
    has_nans = [jnp.isnan(leaf).any() for leaf in jax.tree.leaves(transition.observation)]
    fault = _first_fault(
        {
            Fault.ILLEGAL_ACTION: is_illegal(action, interface.spaces.action),  # causes the others
            Fault.NAN_OBSERVATION: jnp.stack(has_nans).any(),
            Fault.PAST_TIME_LIMIT: goes_on & _has_reached(age, interface.time_limit),
            Fault.MISREPORTED_OBSERVATION: transition.misreported,
        }
    )
    return StepResult(
        episode=EpisodeState(transition.state, episode.seed, age),
        observation=transition.observation,
        reward=_scalar("reward", transition.reward),
        terminated=terminated,
        truncated=truncated | _has_reached(age, max_episode_steps),
        info=_without_text(transition.info),
        fault=fault,
    )


def _has_reached(age: jax.Array, limit: int | None) -> jax.Array | bool:
    if limit is None or limit > np.iinfo(age.dtype).max:
        return False
    return age >= limit


def _first_fault(happened: Mapping[Fault, Tree]) -> jax.Array:
    fault = jnp.zeros((), np.int32)
    for kind in reversed(list(happened)):
        fault = jnp.where(happened[kind], int(kind), fault)
    return fault


def _scalar(name: str, value: Tree) -> jax.Array:
    array = jnp.asarray(value)
    if array.size != 1:
        raise ValueError(f"the env's {name} must be one number per step, got shape {array.shape}")
    return array.reshape(())


def _without_text(info: Mapping[str, Tree]) -> dict[str, Tree]:
    """The entries that JAX can carry."""
    return {
        key: value
        for key, value in info.items()
        if not any(isinstance(leaf, str) for leaf in jax.tree.leaves(value))
    }


def _have_one_form(one: Tree, other: Tree) -> bool:
    """Whether two trees have the same containers, shapes and types."""

    def form(tree: Tree) -> tuple[object, ...]:
        leaves, structure = jax.tree.flatten(tree)
        return structure, [(leaf.shape, leaf.dtype) for leaf in leaves]

    return form(one) == form(other)


def _widen(values: Tree, shapes: Tree) -> Tree:
    """Values in other shapes and types, where that loses nothing."""

    def widen(value: Tree, wanted: jax.ShapeDtypeStruct) -> jax.Array:
        array = jnp.asarray(value)
        if array.size != wanted.size or jnp.result_type(array, wanted.dtype) != wanted.dtype:
            raise ValueError(f"{_CHANGES_FORM}, but {jax.typeof(array)} becomes {wanted}")
        return array.reshape(wanted.shape).astype(wanted.dtype)

    structure: object = jax.tree.structure(values)
    if structure != jax.tree.structure(shapes):
        raise ValueError(_CHANGES_FORM)
    return jax.tree.map(widen, values, shapes)
