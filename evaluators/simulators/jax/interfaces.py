"""Gymnasium's functional envs and gymnax's, behind one interface. Neither library is imported."""

import copy
import dataclasses
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space, spaces

from evaluators.policies.base import Spaces
from evaluators.tracing.traced import Tree
from mcp_gym import checks as check
from mcp_gym.aliases import Array

LIMIT = "max_steps_in_episode"
FINAL = "final_observation"
FUNCTIONS = ("initial", "transition", "observation", "reward", "terminal")
_GYMNAX = ("reset", "step", "observation_space", "action_space")
_ROUNDING = 1e-4


class Result(NamedTuple):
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

    @staticmethod
    def of(env: Any, params: Any) -> "Interface":
        if not isinstance(env, type):
            if all(callable(getattr(env, name, None)) for name in FUNCTIONS):
                return _Functional(env, params)
            if all(callable(getattr(env, name, None)) for name in _GYMNAX):
                return _Gymnax(env, params)
        hint = "; for gymnax, write JaxEnv(*gymnax.make(...))" if isinstance(env, tuple) else ""
        raise TypeError(
            f"JaxEnv takes an instance of a Gymnasium FuncEnv or of a gymnax env, got {env!r}{hint}"
        )

    @abstractmethod
    def start(self, key: jax.Array) -> tuple[Tree, Tree]:
        """A first state, and its observation."""

    @abstractmethod
    def step(self, state: Tree, action: Tree, key: jax.Array) -> Result: ...

    def picture(self, state: Tree) -> Array | None:
        return None


class _Functional(Interface):
    """All the functions of a step get one key, as they do in Gymnasium's own adapter."""

    def __init__(self, env: Any, params: Any) -> None:
        self._env, self.spaces = env, Spaces(env.observation_space, env.action_space)
        if params is None:
            params = getattr(env, "default_params", None)
        # With none, each function keeps the default in its own signature.
        self._params = () if params is None else (params,)

    def start(self, key: jax.Array) -> tuple[Tree, Tree]:
        state = self._call("initial", key)
        return state, self._call("observation", state, key)

    def step(self, state: Tree, action: Tree, key: jax.Array) -> Result:
        following = self._call("transition", state, action, key)
        has_info = hasattr(self._env, "transition_info")
        return Result(
            following,
            self._call("observation", following, key),
            self._call("reward", state, action, following, key),
            self._call("terminal", following, key),
            False,
            self._call("transition_info", state, action, following) if has_info else {},
        )

    def picture(self, state: Tree) -> Array | None:
        try:
            return np.array(self._env.render_image(state, self._env.render_init())[1])
        except NotImplementedError:
            return None

    def _call(self, name: str, *arguments: Tree) -> Tree:
        function = getattr(self._env, name)
        # Gymnasium jits its envs' functions, though some branch on their parameters in Python.
        if name in vars(self._env) and isinstance(function, jax.stages.Wrapped):
            function = getattr(function, "__wrapped__", function)
        return function(*arguments, *self._params)


class _Gymnax(Interface):
    """Its ``step`` restarts a finished episode. Before gymnax 1.0 it also gives only ``done``."""

    def __init__(self, env: Any, params: Any) -> None:
        self._env, self._params = env, env.default_params if params is None else params
        self.spaces = Spaces(
            _space(env.observation_space(self._params)), _space(env.action_space(self._params))
        )
        if hasattr(self._params, LIMIT):
            limit = np.ceil(getattr(self._params, LIMIT)).item()
            self.time_limit = int(check.number(f"params.{LIMIT}", limit, "[1, inf)"))
        # A wrapper passes on every attribute of what it wraps, so only the classes can tell.
        kinds = type(env).__mro__
        steps = [kind for kind in kinds if "step" in vars(kind)]
        is_bases = len(steps) == 1 and "step_env" in vars(steps[0])
        self.is_wrapped = not is_bases or "step" in vars(env)

    def start(self, key: jax.Array) -> tuple[Tree, Tree]:
        observation, state = self._env.reset(key, self._params)
        return state, observation

    def step(self, state: Tree, action: Tree, key: jax.Array) -> Result:
        observation, following, reward, *ends, info = self._env.step(
            key, state, action, self._params
        )
        if len(ends) == 1:
            ends = self._told_apart(ends[0], state, action, key)
        terminated, truncated = ends
        if FINAL in info:
            final = info[FINAL]
        elif self.is_wrapped:
            final, self.hides_last_observation = observation, True
        else:  # its step splits the key like this, and XLA does the work only once
            final = self._env.step_env(jax.random.split(key)[0], state, action, self._params)[0]
        misreported: Tree = False
        if self.is_wrapped or FINAL not in info:
            misreported = _differ(observation, final) & ~jnp.logical_or(terminated, truncated)
        return Result(following, final, reward, terminated, truncated, info, misreported)

    def _told_apart(self, done: Tree, state: Tree, action: Tree, key: jax.Array) -> list[Tree]:
        """An episode terminates if it would also be done under a later time limit.

        Only that is taken from the second step, since observations and rewards may show the limit.
        """
        if self.time_limit is None:
            raise ValueError(
                f"the env's step gives only done, and its params have no {LIMIT}, so a time limit "
                "cannot be told from termination; add that field, or return terminated and "
                "truncated apart"
            )
        later = _replaced(self._params, 2 * getattr(self._params, LIMIT) + 2)
        terminated = jnp.logical_and(done, self._env.step(key, state, action, later)[3])
        return [terminated, jnp.logical_and(done, ~terminated)]


def _differ(one: Tree, other: Tree) -> jax.Array:
    if jax.tree.map(jnp.shape, one) != jax.tree.map(jnp.shape, other):
        return jnp.array(True)
    pairs = zip(jax.tree.leaves(one), jax.tree.leaves(other), strict=True)
    alike = [jnp.allclose(*pair, _ROUNDING, _ROUNDING, equal_nan=True) for pair in pairs]
    return ~jnp.stack(alike).all()


def _replaced(params: Any, limit: Any) -> Any:
    if dataclasses.is_dataclass(params) and not isinstance(params, type):
        return dataclasses.replace(params, **{LIMIT: limit})
    if hasattr(params, "_replace"):
        return params._replace(**{LIMIT: limit})
    changed = copy.copy(params)
    setattr(changed, LIMIT, limit)
    return changed


def _space(given: Any) -> Space[Any]:
    """One of gymnax's spaces as Gymnasium's."""
    if isinstance(given, Space):
        return given
    if hasattr(given, "n"):
        return spaces.Discrete(int(given.n))
    if hasattr(given, "low"):
        shape = np.empty(given.shape, dtype=bool).shape  # it may be a bare number
        dtype: Any = np.dtype(given.dtype)
        low, high = (np.broadcast_to(end, shape).astype(dtype) for end in (given.low, given.high))
        return spaces.Box(low, high, shape, dtype)
    if isinstance(getattr(given, "spaces", None), dict):
        return spaces.Dict({name: _space(part) for name, part in given.spaces.items()})
    if hasattr(given, "spaces"):
        return spaces.Tuple(map(_space, given.spaces))
    raise TypeError(f"the env's spaces must be Discrete, Box, Dict or Tuple, got {given!r}")
