"""Lanes that step many episodes as arrays, with no env object for each."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from evaluators.seeding.noise import Noise
from evaluators.seeding.seeds import Seeds
from evaluators.simulators.base import Info, Lanes, Step
from mcp_gym.aliases import Array, Bools, Floats, Ints
from mcp_gym.processes import Process, checked_actions

#: Everything that CartPole's ``step`` reads, apart from its state.
CARTPOLE_CONSTANTS = (
    *("gravity", "masspole", "total_mass", "length", "polemass_length", "force_mag", "tau"),
    *("kinematics_integrator", "theta_threshold_radians", "x_threshold", "_sutton_barto_reward"),
)


class _ArrayLanes(Lanes):
    def __init__(self, size: int, time_limit: int | None) -> None:
        super().__init__(size)
        self._time_limit = time_limit or np.iinfo(np.intp).max
        self._ages = np.zeros(size, dtype=np.intp)

    def _reset(self, lanes: Ints, episodes: Sequence[Seeds]) -> Array:
        self._ages[lanes] = 0
        return self._begin(lanes, episodes)

    def step(self, lanes: Ints, actions: Any) -> Step:
        ages = self._ages[lanes] = self._ages[lanes] + 1
        observations, rewards, terminated, infos = self._advance(lanes, actions, ages)
        return Step(observations, rewards, terminated, ages >= self._time_limit, infos, len(lanes))

    @abstractmethod
    def _begin(self, lanes: Ints, episodes: Sequence[Seeds]) -> Array: ...

    @abstractmethod
    def _advance(
        self, lanes: Ints, actions: Any, ages: Ints
    ) -> tuple[Array, Floats, Bools, Sequence[Info]]: ...


class ProcessLanes(_ArrayLanes):
    """A process in the env's place. Its episodes have the env's law, from other draws."""

    def __init__(self, process: Process, size: int, time_limit: int | None) -> None:
        super().__init__(size, time_limit)
        self._process = process
        self._states = np.zeros(size, dtype=np.int64)
        self._keys = np.zeros(size, dtype=np.uint64)

    def _begin(self, lanes: Ints, episodes: Sequence[Seeds]) -> Array:
        self._keys[lanes] = np.array([seeds.shared for seeds in episodes], dtype=np.uint64)
        noise = Noise(self._keys[lanes], self._ages[lanes])
        self._states[lanes] = self._process.begin(noise, len(lanes))
        return self._states[lanes]

    def _advance(
        self, lanes: Ints, actions: Any, ages: Ints
    ) -> tuple[Array, Floats, Bools, Sequence[Info]]:
        actions = checked_actions(actions, self._process.n_actions, len(lanes))
        noise = Noise(self._keys[lanes], ages)
        states, costs, terminated = self._process.advance(self._states[lanes], actions, noise)
        self._states[lanes] = states
        return states, -costs, terminated, [{}] * len(lanes)


class CartPoleLanes(_ArrayLanes):
    """Gymnasium's own vectorised CartPole, given only the lanes that are running.

    ``scalar`` supplies the constants, and its ``reset`` each episode's first state.
    """

    def __init__(self, scalar: gym.Env[Any, Any], size: int, time_limit: int | None) -> None:
        from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv

        super().__init__(size, time_limit)
        self._scalar: Any = scalar
        self._vector: Any = CartPoleVectorEnv(max_episode_steps=2)
        self._vector.reset(seed=0)
        vars(self._vector).update(action_space=_Checked())
        copy_cartpole_constants(scalar, self._vector)
        self._states = np.zeros((4, size))

    def _begin(self, lanes: Ints, episodes: Sequence[Seeds]) -> Array:
        observations, states = [], []
        for seeds in episodes:
            observations.append(self._scalar.reset(seed=seeds.env)[0])
            states.append(self._scalar.state)
        self._states[:, lanes] = np.transpose(states)
        return np.array(observations)

    def _advance(
        self, lanes: Ints, actions: Any, ages: Ints
    ) -> tuple[Array, Floats, Bools, Sequence[Info]]:
        vector, count = self._vector, len(lanes)
        vector.state = self._states.take(lanes, axis=1)
        vector.steps, vector.prev_done = np.zeros(count, np.int32), np.zeros(count, bool)
        observations, rewards, terminated, _, _ = vector.step(checked_actions(actions, 2, count))
        self._states[:, lanes] = vector.state
        return observations, rewards.astype(np.float64), terminated, [{}] * count


class _Checked:
    """Stands in for an action space whose actions were validated already."""

    def contains(self, action: Any) -> bool:
        return True


def cartpole_constants(core: Any) -> list[Any] | None:
    """What the kernel takes from a CartPole. None for any other env, or for odd constants."""
    if type(core).__name__ != "CartPoleEnv":
        return None
    values = [getattr(core, name) for name in CARTPOLE_CONSTANTS]
    is_plain = all(
        isinstance(value, str | int | float | np.number | np.ndarray) for value in values
    )
    return values if is_plain and not any(map(np.ndim, values)) else None


def copy_cartpole_constants(source: Any, destination: Any) -> None:
    for name in CARTPOLE_CONSTANTS:
        setattr(destination, name, getattr(source, name))
