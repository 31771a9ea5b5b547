"""`Dynamics`: an env as two traced functions, which every way of running it shares."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from evaluators.simulators.jax.interfaces import FINAL, LIMIT, Interface
from evaluators.tracing.actions import action_shapes, is_illegal
from evaluators.tracing.keys import SEED, key_at
from evaluators.tracing.traced import Traced, Tree, Untraceable, trace


class Fault(IntEnum):
    """What JAX would pass over in silence."""

    NONE = 0
    ACTION = 1
    OBSERVATION = 2
    OVERRUN = 3
    MISREPORTED = 4

    def error(self, action: Tree) -> ValueError:
        return ValueError(_MESSAGES[self].format(action=action))


_MESSAGES = {
    Fault.ACTION: "the policy's action {action} is NaN, or is not one of the env's choices",
    Fault.OBSERVATION: "the env's observation has a NaN in it",
    Fault.OVERRUN: (
        f"the env did not end an episode after params.{LIMIT} steps; set that to its true limit, "
        "or to a large number if it has none"
    ),
    Fault.MISREPORTED: (
        f"the env's {FINAL} is not the observation that its step returns, so an episode's last one "
        f"is unknown; a wrapper that changes observations must also change info[{FINAL!r}]"
    ),
}


class Episode(NamedTuple):
    """Where an episode stands."""

    state: Tree
    seed: jax.Array
    age: jax.Array


class Stepped(NamedTuple):
    episode: Episode
    observation: Tree
    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    info: dict[str, Tree]
    fault: jax.Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Dynamics:
    """Build one with `Dynamics.of`.

    Attributes
    ----------
    start
        Maps a seed's words to an `Episode` and its first observation.
    step
        Maps an `Episode` and an action to a `Stepped`.
    """

    start: Traced
    step: Traced
    hides_last_observation: bool = field(metadata={"static": True})

    @classmethod
    def of(cls, interface: Interface, own_limit: int | None, name: str) -> "Dynamics":
        """``own_limit`` truncates episodes besides any limit of the env's."""
        action = action_shapes(interface.spaces.action)
        stepping = partial(_step, interface, own_limit)
        try:
            start = trace(partial(_start, interface), SEED, code=interface)
            step = trace(stepping, start.result[0], action, code=interface)
            later = step.result.episode, step.result.observation
            if not _alike(start.result, later):  # such as a first state of 0, and later ones of 0.5
                start = trace(
                    lambda seed: _as(later, _start(interface, seed)), SEED, code=interface
                )
                step = trace(stepping, start.result[0], action, code=interface)
        except Untraceable as reason:
            raise ValueError(
                f"the env {name} {reason}, so it cannot be compiled. It must keep all that changes "
                "in its state, and draw only from the keys that it is given"
            ) from reason.__cause__
        if not _alike(start.result, (step.result.episode, step.result.observation)):
            raise ValueError(_CHANGES_FORM)
        return cls(start, step, interface.hides_last_observation)

    def same_as(self, other: "Dynamics") -> bool:
        return self.start.same_as(other.start) and self.step.same_as(other.step)


_CHANGES_FORM = "the env's state and observation must keep their shapes and types from step to step"


def _start(interface: Interface, seed: jax.Array) -> tuple[Episode, Tree]:
    age = jnp.zeros((), np.int32)
    state, observation = interface.start(key_at(seed, age))
    return Episode(state, seed, age), observation


def _step(interface: Interface, own_limit: int | None, episode: Episode, action: Tree) -> Stepped:
    age = episode.age + 1
    result = interface.step(episode.state, action, key_at(episode.seed, age))
    terminated = _one("terminated", result.terminated).astype(bool)
    truncated = _one("truncated", result.truncated).astype(bool)
    overran: Any = False
    if interface.time_limit is not None and interface.time_limit <= np.iinfo(age.dtype).max:
        overran = (age >= interface.time_limit) & ~(terminated | truncated)
    if own_limit is not None:
        truncated |= age >= own_limit
    nans = [jnp.isnan(leaf).any() for leaf in jax.tree.leaves(result.observation)]
    faults = {
        Fault.MISREPORTED: result.misreported,
        Fault.OVERRUN: overran,
        Fault.OBSERVATION: jnp.stack(nans).any(),
        Fault.ACTION: is_illegal(action, interface.spaces.action),  # last, as it causes others
    }
    fault = jnp.zeros((), np.int32)
    for kind, happened in faults.items():
        fault = jnp.where(happened, int(kind), fault)
    following = Episode(result.state, episode.seed, age)
    reward, info = _one("reward", result.reward), _numbers_in(result.info)
    return Stepped(following, result.observation, reward, terminated, truncated, info, fault)


def _one(name: str, value: Tree) -> jax.Array:
    array = jnp.asarray(value)
    if array.size != 1:
        raise ValueError(f"the env's {name} must be one number per step, got shape {array.shape}")
    return array.reshape(())


def _numbers_in(info: Mapping[str, Tree]) -> dict[str, Tree]:
    """Without any text, which JAX cannot carry."""
    return {
        key: value
        for key, value in info.items()
        if not any(isinstance(leaf, str) for leaf in jax.tree.leaves(value))
    }


def _alike(one: Tree, other: Tree) -> bool:
    def form(tree: Tree) -> tuple[object, ...]:
        leaves, structure = jax.tree.flatten(tree)
        return structure, [(leaf.shape, leaf.dtype) for leaf in leaves]

    return form(one) == form(other)


def _as(shapes: Tree, values: Tree) -> Tree:
    """Values in other shapes and types, where that loses nothing."""

    def converted(wanted: jax.ShapeDtypeStruct, value: Any) -> jax.Array:
        array = jnp.asarray(value)
        if array.size != wanted.size or jnp.result_type(array, wanted.dtype) != wanted.dtype:
            raise ValueError(f"{_CHANGES_FORM}, but {jax.typeof(array)} becomes {wanted}")
        return array.reshape(wanted.shape).astype(wanted.dtype)

    structures: set[object] = {jax.tree.structure(shapes), jax.tree.structure(values)}
    if len(structures) > 1:
        raise ValueError(_CHANGES_FORM)
    return jax.tree.map(converted, shapes, values)
