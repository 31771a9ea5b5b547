"""Lanes that step many episodes as arrays, with no env object for each."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from evaluators.seeding.noise import Noise
from evaluators.seeding.seeds import Seeds
from evaluators.simulators.base import Actions, Lanes, Step
from mcp_gym.aliases import Action, Array, Bools, Env, Floats, Ints
from mcp_gym.processes import Process, checked_actions

#: Everything that CartPole's ``step`` reads, apart from its state.
CARTPOLE_CONSTANTS = (
    "gravity",
    "masspole",
    "total_mass",
    "length",
    "polemass_length",
    "force_mag",
    "tau",
    "kinematics_integrator",
    "theta_threshold_radians",
    "x_threshold",
    "_sutton_barto_reward",
)
_CARTPOLE_STATE_SIZE = 4
_CARTPOLE_ACTIONS = 2


class _ArrayLanes(Lanes):
    """Counts each episode's steps, and truncates it at the time limit. Its infos are empty."""

    def __init__(self, size: int, time_limit: int | None) -> None:
        super().__init__(size)
        self._time_limit = time_limit or np.iinfo(np.intp).max
        self._ages = np.zeros(size, dtype=np.intp)

    @abstractmethod
    def _begin(self, lanes: Ints, episodes: Sequence[Seeds]) -> Array:
        """Draw the first states, and return their observations."""

    @abstractmethod
    def _advance(self, lanes: Ints, actions: Actions, ages: Ints) -> tuple[Array, Floats, Bools]:
        """Take step number ``ages``, and return the observations, rewards and terminations."""

    def _reset(self, lanes: Ints, episodes: Sequence[Seeds]) -> Array:
        self._ages[lanes] = 0
        return self._begin(lanes, episodes)

    def step(self, lanes: Ints, actions: Actions) -> Step:
        ages = self._ages[lanes] + 1
        self._ages[lanes] = ages
        observations, rewards, terminated = self._advance(lanes, actions, ages)
        return Step(
            observations=observations,
            rewards=rewards,
            terminated=terminated,
            truncated=ages >= self._time_limit,
            infos=[{}] * len(lanes),
            taken=len(lanes),
        )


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

    def _advance(self, lanes: Ints, actions: Actions, ages: Ints) -> tuple[Array, Floats, Bools]:
        checked = checked_actions(actions, self._process.n_actions, len(lanes))
        noise = Noise(self._keys[lanes], ages)
        states, costs, terminated = self._process.advance(self._states[lanes], checked, noise)
        self._states[lanes] = states
        return states, -costs, terminated


class CartPoleLanes(_ArrayLanes):
    """Gymnasium's own vectorised CartPole, given only the lanes that are running.

    ``single`` is an unwrapped CartPole. It supplies the constants, and each episode's first state.
    """

    def __init__(self, single: Env, size: int, time_limit: int | None) -> None:
        from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv  # rarely needed

        super().__init__(size, time_limit)
        self._single: Any = single
        # Its count of steps is cleared before each one, so it never reaches this limit.
        self._vector: Any = CartPoleVectorEnv(max_episode_steps=2)
        self._vector.reset(seed=0)
        vars(self._vector).update(action_space=_AnyAction())
        copy_cartpole_constants(single, self._vector)
        self._states = np.zeros((_CARTPOLE_STATE_SIZE, size))

    def _begin(self, lanes: Ints, episodes: Sequence[Seeds]) -> Array:
        observations = []
        states = []
        for seeds in episodes:
            observation, _ = self._single.reset(seed=seeds.env)
            observations.append(observation)
            states.append(self._single.state)
        self._states[:, lanes] = np.transpose(states)
        return np.array(observations)

    def _advance(self, lanes: Ints, actions: Actions, ages: Ints) -> tuple[Array, Floats, Bools]:
        count = len(lanes)
        checked = checked_actions(actions, _CARTPOLE_ACTIONS, count)
        vector = self._vector
        vector.state = self._states.take(lanes, axis=1)
        # With these cleared, it neither truncates nor restarts an episode.
        vector.steps = np.zeros(count, np.int32)
        vector.prev_done = np.zeros(count, bool)
        observations, rewards, terminated, _, _ = vector.step(checked)
        self._states[:, lanes] = vector.state
        return observations, rewards.astype(np.float64), terminated


class _AnyAction:
    """Stands in for an action space, for batches of any size that were validated already."""

    def contains(self, action: Action) -> bool:
        return True


def cartpole_constants(core: Env) -> list[object] | None:
    """What `CartPoleLanes` takes from a CartPole. None for another env, or for odd constants."""
    if type(core).__name__ != "CartPoleEnv":
        return None
    values = [getattr(core, name) for name in CARTPOLE_CONSTANTS]
    return values if all(map(_is_plain_scalar, values)) else None


def _is_plain_scalar(value: object) -> bool:
    return isinstance(value, str | int | float | np.number | np.ndarray) and np.ndim(value) == 0


def copy_cartpole_constants(source: object, destination: object) -> None:
    """Give one CartPole, single or vectorised, the physics of another."""
    for name in CARTPOLE_CONSTANTS:
        setattr(destination, name, getattr(source, name))
