"""Gymnasium's functional envs and gymnax's, behind one interface.

Neither library is imported. An env is recognised by the methods that it has.
"""

import copy
import dataclasses
from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from evaluators.policies.base import Spaces
from evaluators.tracing.traced import Tree
from mcp_gym import checks as check
from mcp_gym.aliases import Array, Space

#: gymnax's names for the time limit in its params, and for the last observation in its info.
TIME_LIMIT = "max_steps_in_episode"
FINAL_OBSERVATION = "final_observation"

FUNC_ENV_METHODS = ("initial", "transition", "observation", "reward", "terminal")
_GYMNAX_METHODS = ("reset", "step", "observation_space", "action_space")
_ROUNDING = 1e-4  # by which two computations of one observation may differ in single precision


class Transition(NamedTuple):
    """One step. The observation is the one that it led to, and never a new episode's.

    ``misreported`` says that the env was seen to give two accounts of that observation.
    """

    state: Tree
    observation: Tree
    reward: Tree
    terminated: Tree
    truncated: Tree
    info: dict[str, Tree]
    misreported: Tree = False


class Interface(ABC):
    """A library's env, under its parameters."""

    spaces: Spaces
    #: The steps after which it says that it truncates an episode.
    time_limit: int | None = None
    #: Whether its step is not its library's own.
    is_wrapped = False
    #: Whether it restarts an episode without showing the last observation. A step finds out.
    hides_last_observation = False

    @abstractmethod
    def start(self, key: jax.Array) -> tuple[Tree, Tree]:
        """A first state, and its observation."""

    @abstractmethod
    def step(self, state: Tree, action: Tree, key: jax.Array) -> Transition:
        """What an action leads to."""

    def picture(self, state: Tree) -> Array | None:
        """A drawing of a state, if the env can make one."""
        return None


def interface_of(env: Any, params: Tree) -> Interface:
    """The interface to either kind of env. If ``params`` is None, it has its default ones."""
    if _has_methods(env, FUNC_ENV_METHODS):
        return _FuncEnvInterface(env, params)
    if _has_methods(env, _GYMNAX_METHODS):
        return _GymnaxInterface(env, params)
    message = f"JaxEnv takes an instance of a Gymnasium FuncEnv or of a gymnax env, got {env!r}"
    if isinstance(env, tuple):
        message += "; for gymnax, write JaxEnv(*gymnax.make(...))"
    raise TypeError(message)


def _has_methods(env: object, names: tuple[str, ...]) -> bool:
    if isinstance(env, type):
        return False
    return all(callable(getattr(env, name, None)) for name in names)


class _FuncEnvInterface(Interface):
    """All the functions of a step get one key, as they do in Gymnasium's own adapter."""

    def __init__(self, env: Any, params: Tree) -> None:
        self._env = env
        self.spaces = Spaces(env.observation_space, env.action_space)
        if params is None:
            params = getattr(env, "default_params", None)
        self._params = params

    def start(self, key: jax.Array) -> tuple[Tree, Tree]:
        state = self._call("initial", key)
        return state, self._call("observation", state, key)

    def step(self, state: Tree, action: Tree, key: jax.Array) -> Transition:
        next_state = self._call("transition", state, action, key)
        observation = self._call("observation", next_state, key)
        reward = self._call("reward", state, action, next_state, key)
        terminated = self._call("terminal", next_state, key)
        info = {}
        if hasattr(self._env, "transition_info"):
            info = self._call("transition_info", state, action, next_state)
        return Transition(next_state, observation, reward, terminated, truncated=False, info=info)

    def picture(self, state: Tree) -> Array | None:
        try:
            _, image = self._env.render_image(state, self._env.render_init())
        except NotImplementedError:
            return None
        return np.array(image)

    def _call(self, name: str, *arguments: Tree) -> Tree:
        function = getattr(self._env, name)
        # Gymnasium jits its envs' functions, though some branch on their parameters in Python.
        if name in vars(self._env) and isinstance(function, jax.stages.Wrapped):
            function = getattr(function, "__wrapped__", function)
        if self._params is None:  # the function keeps the default in its own signature, if any
            return function(*arguments)
        return function(*arguments, self._params)


class _GymnaxEnv(Protocol):
    """As much of a gymnax env as is used here. Its ``step`` restarts a finished episode."""

    default_params: Tree

    def observation_space(self, params: Tree) -> object: ...

    def action_space(self, params: Tree) -> object: ...

    def reset(self, key: jax.Array, params: Tree) -> tuple[Tree, Tree]:
        """(observation, state)."""

    def step(self, key: jax.Array, state: Tree, action: Tree, params: Tree) -> tuple[Tree, ...]:
        """(observation, state, reward, terminated, truncated, info).

        Before gymnax 1.0, one flag ``done`` stands for the two, and info has no last observation.
        """

    def step_env(self, key: jax.Array, state: Tree, action: Tree, params: Tree) -> tuple[Tree, ...]:
        """The same without the restart. It bypasses any wrapper."""


class _GymnaxInterface(Interface):
    """Undoes gymnax's restarts, so that each step shows what it really led to."""

    def __init__(self, env: _GymnaxEnv, params: Tree) -> None:
        if params is None:
            params = env.default_params
        self._env = env
        self._params = params
        self.spaces = Spaces(
            _gymnasium_space(env.observation_space(params)),
            _gymnasium_space(env.action_space(params)),
        )
        if hasattr(params, TIME_LIMIT):
            limit = np.ceil(getattr(params, TIME_LIMIT)).item()
            self.time_limit = int(check.number(f"params.{TIME_LIMIT}", limit, "[1, inf)"))
        self.is_wrapped = not _has_gymnax_step(env)

    def start(self, key: jax.Array) -> tuple[Tree, Tree]:
        observation, state = self._env.reset(key, self._params)
        return state, observation

    def step(self, state: Tree, action: Tree, key: jax.Array) -> Transition:
        result = self._env.step(key, state, action, self._params)
        shown, next_state, reward, *flags, info = result
        if len(flags) == 1:
            terminated, truncated = self._split_done(flags[0], state, action, key)
        else:
            terminated, truncated = flags

        # If the episode is over, what the step has shown is the first observation of another.
        if FINAL_OBSERVATION in info:
            observation = info[FINAL_OBSERVATION]
        elif self.is_wrapped:
            observation = shown
            self.hides_last_observation = True
        else:
            # This repeats the first half of gymnax's step, so the compiler does the work only once.
            stepping_key = jax.random.split(key)[0]
            observation = self._env.step_env(stepping_key, state, action, self._params)[0]

        # While the episode goes on, the two must agree. gymnax's own final observation always does.
        misreported: Tree = False
        if self.is_wrapped or FINAL_OBSERVATION not in info:
            misreported = _differ(shown, observation) & ~jnp.logical_or(terminated, truncated)
        return Transition(
            state=next_state,
            observation=observation,
            reward=reward,
            terminated=terminated,
            truncated=truncated,
            info=info,
            misreported=misreported,
        )

    def _split_done(
        self, done: Tree, state: Tree, action: Tree, key: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """(terminated, truncated). A step terminates if it is also done under a later time limit.

        Only that is taken from the second step, since observations and rewards may show the limit.
        """
        if self.time_limit is None:
            raise ValueError(
                f"the env's step gives only done, and its params have no {TIME_LIMIT}, so a time "
                "limit cannot be told from termination; add that field, or return terminated and "
                "truncated apart"
            )
        later_limit = 2 * getattr(self._params, TIME_LIMIT) + 2
        later_params = _with_time_limit(self._params, later_limit)
        _, _, _, still_done, _ = self._env.step(key, state, action, later_params)
        terminated = jnp.logical_and(done, still_done)
        return terminated, jnp.logical_and(done, ~terminated)


def _has_gymnax_step(env: _GymnaxEnv) -> bool:
    """Whether its only ``step`` is that of gymnax's base class, which also defines ``step_env``."""
    # A wrapper passes on every attribute of what it wraps, so only the classes can tell.
    defining_step = [kind for kind in type(env).__mro__ if "step" in vars(kind)]
    if "step" in vars(env) or len(defining_step) != 1:
        return False
    return "step_env" in vars(defining_step[0])


def _differ(one: Tree, other: Tree) -> jax.Array:
    """Whether two observations differ by more than rounding."""
    if jax.tree.map(jnp.shape, one) != jax.tree.map(jnp.shape, other):
        return jnp.array(True)
    are_close = [
        jnp.allclose(ours, theirs, rtol=_ROUNDING, atol=_ROUNDING, equal_nan=True)
        for ours, theirs in zip(jax.tree.leaves(one), jax.tree.leaves(other), strict=True)
    ]
    return ~jnp.stack(are_close).all()


def _with_time_limit(params: Tree, limit: Tree) -> Tree:
    """A copy of params, which may be a dataclass, a named tuple or a plain object."""
    if dataclasses.is_dataclass(params) and not isinstance(params, type):
        return dataclasses.replace(params, **{TIME_LIMIT: limit})
    if hasattr(params, "_replace"):
        return params._replace(**{TIME_LIMIT: limit})
    changed = copy.copy(params)
    setattr(changed, TIME_LIMIT, limit)
    return changed


def _gymnasium_space(space: Any) -> Space:
    """One of gymnax's spaces as Gymnasium's."""
    if isinstance(space, spaces.Space):
        return space
    if hasattr(space, "n"):
        return spaces.Discrete(int(space.n))
    if hasattr(space, "low"):
        shape = np.broadcast_shapes(space.shape)  # a tuple, where gymnax may have a bare number
        dtype = np.dtype(space.dtype)
        low = np.broadcast_to(space.low, shape).astype(dtype)
        high = np.broadcast_to(space.high, shape).astype(dtype)
        return spaces.Box(low, high, shape, dtype.type)
    if isinstance(getattr(space, "spaces", None), dict):
        return spaces.Dict({name: _gymnasium_space(part) for name, part in space.spaces.items()})
    if hasattr(space, "spaces"):
        return spaces.Tuple(map(_gymnasium_space, space.spaces))
    raise TypeError(f"the env's spaces must be Discrete, Box, Dict or Tuple, got {space!r}")
