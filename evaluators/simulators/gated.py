"""Lanes over separate copies that must be stepped through the user's vector wrappers.

The wrappers are put around a new vector env, whose copies are gates. A gate passes one seeded
episode through to the real copy, and otherwise stands still, so an idle copy is never stepped.
"""

import copy
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import SyncVectorEnv

from evaluators.policies.base import Spaces
from evaluators.seeding.seeds import Seeds
from evaluators.simulators.base import Copy, Lanes, Step
from evaluators.simulators.blame import blame
from evaluators.simulators.vectors import Vector, is_vec_env
from mcp_gym.aliases import Array, Ints
from mcp_gym.chain import autoreset_mode

_Info = dict[str, Any]


class Gate(gym.Env[Any, Any]):
    def __init__(self, inner: Copy, spaces: Spaces) -> None:
        self.inner = inner
        self.observation_space, self.action_space = spaces
        self.metadata = {}  # a vector env writes into its first copy's
        self.waiting: Seeds | None = None
        self.running: Seeds | None = None
        self.reward, self._age = 0.0, 0
        blank = copy.deepcopy(spaces.observation)
        blank.seed(0)
        self._observation = blank.sample()

    def reset(self, *, seed: int | None = None, options: _Info | None = None) -> tuple[Any, _Info]:
        self.running, self.waiting, self._age = self.waiting, None, 0
        if self.running is not None:
            try:
                self._observation = self.inner.start(self.running)
            except Exception as error:
                blame(error, self.running)
                raise
        return self._observation, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, _Info]:
        if self.running is None:
            return self._observation, 0.0, False, False, {}
        try:
            self._observation, reward, terminated, truncated, info = self.inner.step(action)
        except Exception as error:
            blame(error, self.running, self._age)
            raise
        self.reward, self._age = np.asarray(reward, np.float64).item(), self._age + 1
        return self._observation, self.reward, terminated, truncated, _with_floats(info)


def _with_floats(info: Any) -> _Info:
    """A vector env gives a key the type of its first copy's value, so 0.9 could become 0."""
    whole = (int, np.integer, np.bool_)
    return {key: float(value) if isinstance(value, whole) else value for key, value in info.items()}


def gated_core(gates: Sequence[Gate], like: Any) -> Any:
    """A vector env over the gates, of the same family as ``like``."""
    makers = [lambda gate=gate: gate for gate in gates]
    if is_vec_env(like):
        from stable_baselines3.common.vec_env import DummyVecEnv

        core: Any = DummyVecEnv(makers)  # type: ignore[arg-type]
        core.buf_rews = core.buf_rews.astype(np.float64)
        return core
    return SyncVectorEnv(makers, autoreset_mode=autoreset_mode(like))


class GatedLanes(Lanes):
    """Runs episodes in rounds, since the wrappers can only reset every copy at once.

    If ``raw``, the rewards are the copies' own, as their ``Monitor`` reports them.
    """

    in_rounds = True

    def __init__(self, vector: Vector, gates: Sequence[Gate], *, raw: bool) -> None:
        super().__init__(len(gates), distinct=True)
        self._vector, self._gates, self._raw = vector, gates, raw

    def _available(self) -> Ints:
        return np.arange(self.size if self._idle.all() else 0)

    def _reset(self, lanes: Ints, episodes: Sequence[Seeds]) -> Array:
        for lane, seeds in zip(lanes.tolist(), episodes, strict=True):
            self._gates[lane].waiting = seeds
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
