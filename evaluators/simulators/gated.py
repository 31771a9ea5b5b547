"""Lanes over separate copies that must be stepped through the user's vector wrappers.

The wrappers are put around a new vector env, whose copies are gates. A gate passes one seeded
episode through to the real copy, and otherwise stands still, so an idle copy is never stepped.
"""

import copy
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import SyncVectorEnv

from evaluators.policies.base import Spaces
from evaluators.seeding.generators import DrawWatch, isolated, seed_each, seed_globals
from evaluators.seeding.seeds import Seeds
from evaluators.simulators.base import Info, Lanes, Step
from evaluators.simulators.blame import blame
from evaluators.simulators.local import LocalCopy
from evaluators.simulators.remote import RemoteCopy
from evaluators.simulators.vectors import Vector, is_vec_env
from mcp_gym.aliases import Array, Ints
from mcp_gym.chain import autoreset_mode

_Info = dict[str, Any]


class Gate:
    """Passes one episode at a time through to a copy."""

    def __init__(self, inner: LocalCopy | RemoteCopy, spaces: Spaces) -> None:
        self.inner, self.spaces = inner, spaces
        self.waiting: Seeds | None = None
        self.running: Seeds | None = None
        self.seeded = True
        self.reward, self._age = 0.0, 0
        blank = copy.deepcopy(spaces.observation)
        blank.seed(0)
        self._observation = blank.sample()
        self._info: Info = {}

    def reset(self, options: _Info | None) -> tuple[Any, _Info]:
        self.running, self.waiting, self._age = self.waiting, None, 0
        if self.running is None:
            return self._observation, self._idle_info()
        try:
            self._observation, info = self.inner.reset(self.running, self.seeded, options)
        except Exception as error:
            blame(error, self.running)
            raise
        return self._observation, dict(info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, _Info]:
        if self.running is None:
            return self._observation, 0.0, False, False, self._idle_info()
        try:
            self._observation, reward, terminated, truncated, self._info = self.inner.step(action)
        except Exception as error:
            blame(error, self.running, self._age)
            raise
        self.reward, self._age = np.asarray(reward, np.float64).item(), self._age + 1
        return self._observation, self.reward, terminated, truncated, _with_floats(self._info)

    def _idle_info(self) -> _Info:
        """A wrapper may read its keys from every copy's info, though the result is not used."""
        return defaultdict(float, _with_floats(self._info))


class _GateEnv(gym.Env[Any, Any]):
    """A gate as an env. Its other attributes are the copy's, for wrappers to read and to set."""

    _gate: Gate

    def __init__(self, gate: Gate) -> None:
        observations, actions = gate.spaces
        # A vector env writes into its first copy's metadata.
        vars(self).update(
            _gate=gate, observation_space=observations, action_space=actions, metadata={}
        )

    def reset(self, *, seed: int | None = None, options: _Info | None = None) -> tuple[Any, _Info]:
        return self._gate.reset(options)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, _Info]:
        return self._gate.step(action)

    @property
    def unwrapped(self) -> Any:
        inner = self._gate.inner
        return inner.dressed.unwrapped if isinstance(inner, LocalCopy) else self

    def get_wrapper_attr(self, name: str) -> Any:
        return self._gate.inner.attribute(name)

    def has_wrapper_attr(self, name: str) -> bool:
        return bool(self.get_wrapper_attr("has_wrapper_attr")(name))

    def set_wrapper_attr(self, name: str, value: Any, **options: Any) -> Any:
        return self.get_wrapper_attr("set_wrapper_attr")(name, value, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # such as pickle's hooks, which are not to be the copy's
            raise AttributeError(name)
        return self.get_wrapper_attr(name)

    def __setattr__(self, name: str, value: Any) -> None:
        self.get_wrapper_attr("__setattr__")(name, value)


def _with_floats(info: Any) -> _Info:
    """A vector env gives a key the type of its first copy's value, so 0.9 could become 0."""
    whole = (int, np.integer, np.bool_)
    return {key: float(value) if isinstance(value, whole) else value for key, value in info.items()}


def gated_core(gates: Sequence[Gate], like: Any) -> Any:
    """A vector env over the gates, of the same family as ``like``."""
    makers = [partial(_GateEnv, gate) for gate in gates]
    if is_vec_env(like):
        from stable_baselines3.common.vec_env import DummyVecEnv

        core: Any = DummyVecEnv(makers)  # type: ignore[arg-type]
        core.buf_rews = core.buf_rews.astype(np.float64)
        return core
    return SyncVectorEnv(makers, autoreset_mode=autoreset_mode(like))


class GatedLanes(Lanes):
    """Runs episodes in rounds, since the wrappers can only reset every copy at once.

    If ``raw``, the rewards are the copies' own, as their ``Monitor`` reports them. ``generators``
    are those that the wrappers keep.
    """

    in_rounds = True

    def __init__(
        self, vector: Vector, gates: Sequence[Gate], generators: Sequence[Any], *, raw: bool
    ) -> None:
        super().__init__(len(gates), distinct=True)
        self._vector, self._gates, self._raw = vector, gates, raw
        self.generators = list(generators)

    def wrappers_draw(self) -> bool:
        """Whether a reset draws random numbers when every gate is shut."""
        with isolated(self.generators), DrawWatch(self.generators) as watch:
            self._vector.reset(0)
            return watch.drew()

    def _reset(self, lanes: Ints, episodes: Sequence[Seeds]) -> Array:
        for lane, seeds in zip(lanes.tolist(), episodes, strict=True):
            self._gates[lane].waiting, self._gates[lane].seeded = seeds, self.seeded
        seed_globals(episodes[0].build)
        seed_each(self.generators, episodes[0].build, "wrappers")
        self._vector.reset(episodes[0].env)
        return self._vector.latest[lanes]

    def step(self, lanes: Ints, actions: Any) -> Step:
        rows = np.zeros(self.size, dtype=np.intp)
        rows[lanes] = np.arange(len(lanes))
        step = self._vector.step(actions, rows)
        rewards = np.array([gate.reward for gate in self._gates]) if self._raw else step.rewards
        return Step(
            step.observations[lanes],
            rewards[lanes],
            step.terminated[lanes],
            step.truncated[lanes],
            [step.infos[lane] for lane in lanes.tolist()],
            len(lanes),
        )

    def release(self, lanes: Ints) -> None:
        super().release(lanes)
        for lane in lanes.tolist():
            self._gates[lane].running = None

    def masks(self, lanes: Ints) -> Array:
        return np.stack([self._gates[lane].inner.masks() for lane in lanes.tolist()])

    def picture(self, lane: int) -> Array | None:
        return self._gates[lane].inner.picture()
