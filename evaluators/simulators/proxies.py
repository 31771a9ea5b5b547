"""A vector env of proxies, around which the user's vector wrappers can be put.

A vector env steps every copy, and restarts each with no seed. A proxy passes one seeded episode
through to its real copy, and otherwise stands still. So the wrappers see an ordinary vector env,
while each episode has its own seeds and an idle copy is never stepped.
"""

import copy
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv

from evaluators.policies.base import Spaces
from evaluators.seeding.seeds import Seeds
from evaluators.simulators.base import Transition
from evaluators.simulators.errors import name_episode
from evaluators.simulators.local import GymCopy, LocalCopy
from evaluators.simulators.vectors import AnyVectorEnv
from mcp_gym.aliases import Action, Env, Info, Observation
from mcp_gym.chain import autoreset_mode

_Info = dict[str, Any]
_Step = tuple[Observation, float, bool, bool, _Info]


class Proxy:
    """Passes one episode at a time through to ``copy``.

    Attributes
    ----------
    running
        The seeds of its episode, or None while it is idle.
    info
        The copy's latest info, which no vector env or wrapper has changed.
    """

    def __init__(self, inner: GymCopy, spaces: Spaces) -> None:
        self.copy = inner
        self.spaces = spaces
        self.running: Seeds | None = None
        self._unpaid = 0.0
        self._waiting: Seeds | None = None
        self._seeded = True
        self._age = 0
        # While idle it repeats its latest observation and info, so it needs some to begin with.
        space = copy.deepcopy(spaces.observation)
        space.seed(0)
        self._observation = space.sample()
        self.info: Info = {}

    def schedule(self, seeds: Seeds, *, seeded: bool) -> None:
        """Begin this episode at the next reset."""
        self._waiting = seeds
        self._seeded = seeded
        self._unpaid = 0.0

    def take_reward(self) -> float:
        """The copy's own rewards since this was last asked. A wrapper may take several steps."""
        reward = self._unpaid
        self._unpaid = 0.0
        return reward

    def reset(self, options: _Info | None) -> tuple[Observation, Info]:
        """Begin the scheduled episode, or else fall idle."""
        self.running = self._waiting
        self._waiting = None
        self._age = 0
        if self.running is None:
            return self._observation, self.info
        try:
            self._observation, info = self.copy.reset(self.running, self._seeded, options)
        except Exception as error:
            name_episode(error, self.running)
            raise
        return self._observation, info

    def step(self, action: Action) -> Transition:
        if self.running is None:
            return self._observation, 0.0, False, False, self.info
        try:
            self._observation, reward, terminated, truncated, self.info = self.copy.step(action)
        except Exception as error:
            name_episode(error, self.running, self._age)
            raise
        self._age += 1
        reward = np.asarray(reward, np.float64).item()
        self._unpaid += reward
        return self._observation, reward, terminated, truncated, self.info


def vector_env_of(proxies: Sequence[Proxy], *, like: AnyVectorEnv) -> AnyVectorEnv:
    """A vector env over the proxies: SB3's or Gymnasium's, whichever ``like`` is."""
    is_gymnasium = isinstance(like, VectorEnv)
    factories: list[Any] = [partial(_ProxyEnv, proxy, is_gymnasium) for proxy in proxies]
    if isinstance(like, VectorEnv):
        return SyncVectorEnv(factories, autoreset_mode=autoreset_mode(like))
    from stable_baselines3.common.vec_env import DummyVecEnv  # SB3 is optional

    env = DummyVecEnv(factories)
    vars(env)["buf_rews"] = np.zeros(len(proxies))  # its own is single precision
    return env


class _ProxyEnv(gym.Env[Observation, Action]):
    """A proxy as an env. Its other attributes are the copy's, for wrappers to read and to set."""

    _proxy: Proxy
    #: Whether its vector env puts every copy's value of an info key into one array.
    _infos_are_merged: bool

    def __init__(self, proxy: Proxy, infos_are_merged: bool) -> None:
        vars(self).update(  # past __setattr__, which would set them on the copy
            _proxy=proxy,
            _infos_are_merged=infos_are_merged,
            observation_space=proxy.spaces.observation,
            action_space=proxy.spaces.action,
            metadata={},  # a vector env writes into its first copy's
        )

    def reset(
        self, *, seed: int | None = None, options: _Info | None = None
    ) -> tuple[Observation, _Info]:
        observation, info = self._proxy.reset(options)
        return observation, self._for_wrappers(info)

    def step(self, action: Action) -> _Step:
        observation, reward, terminated, truncated, info = self._proxy.step(action)
        if self._infos_are_merged:
            info = _with_floats(info)
        return observation, reward, terminated, truncated, self._for_wrappers(info)

    def _for_wrappers(self, info: Info) -> _Info:
        """A copy that they may change. They may also read any key of an idle copy, to no effect."""
        return defaultdict(float, info) if self._proxy.running is None else dict(info)

    @property
    def unwrapped(self) -> Env:
        inner = self._proxy.copy
        return inner.wrapped_env.unwrapped if isinstance(inner, LocalCopy) else self

    def get_wrapper_attr(self, name: str) -> Any:
        return self._proxy.copy.attribute(name)

    def has_wrapper_attr(self, name: str) -> bool:
        return bool(self.get_wrapper_attr("has_wrapper_attr")(name))

    def set_wrapper_attr(self, name: str, value: object, **options: bool) -> Any:
        return self.get_wrapper_attr("set_wrapper_attr")(name, value, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # such as pickle's hooks, which are not to be the copy's
            raise AttributeError(name)
        return self.get_wrapper_attr(name)

    def __setattr__(self, name: str, value: object) -> None:
        self.get_wrapper_attr("__setattr__")(name, value)


def _with_floats(info: Info) -> _Info:
    """A vector env gives a key the type of its first copy's value, so 0.9 could become 0."""
    converted = dict(info)
    for key, value in info.items():
        if isinstance(value, dict):
            converted[key] = _with_floats(value)
        elif isinstance(value, int | np.integer | np.bool_):
            converted[key] = float(value)
    return converted
