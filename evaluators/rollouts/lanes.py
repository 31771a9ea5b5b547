"""Lanes: copies of an environment, stepped side by side, each running one episode at a time."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, cast

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from evaluators.rollouts.inspection import held_generators
from mcp_gym._types import Array, Bools, Floats, Ints
from mcp_gym.chain import chains_in, layers, suspended
from mcp_gym.processes import Process, checked_actions

_ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class Step(NamedTuple):
    """One step of the running lanes. ``taken`` also counts idle lanes that had to step along."""

    observations: Array
    rewards: Floats
    terminated: Bools
    truncated: Bools
    infos: Sequence[Mapping[str, Any]]
    taken: int


def is_array(space: gym.Space[Any]) -> bool:
    """Whether a batch from this space is one array. Other batches are arrays of objects."""
    return isinstance(space, _ARRAY_SPACES)


def stacked(space: gym.Space[Any], items: Sequence[Any]) -> Array:
    """A batch of observations that later steps cannot change."""
    if is_array(space):
        return np.array(items)
    return np.fromiter(map(_snapshot, items), dtype=object, count=len(items))


def singles(batch: Any) -> Any:
    """The members of a batch, with Python numbers in place of numpy's."""
    return batch.tolist() if isinstance(batch, np.ndarray) and batch.ndim == 1 else batch


def _snapshot(item: Any) -> Any:
    if type(item) is dict:
        return {key: _snapshot(value) for key, value in item.items()}
    if type(item) is tuple:
        return tuple(map(_snapshot, item))
    return item.copy() if isinstance(item, np.ndarray) else copy.deepcopy(item)


class Lanes(ABC):
    """What the rollout loop drives."""

    #: Whether every lane steps, busy or not.
    lockstep = False

    def __init__(self, size: int) -> None:
        self.size = size
        self.generators: list[Any] = []
        self._idle = np.ones(size, dtype=bool)

    @contextmanager
    def block(self, seed: int, muted: tuple[type, ...]) -> Iterator[None]:
        """Prepare for a block, with the env's reset policies of the ``muted`` types suspended."""
        self._idle[:] = True
        self._seed(seed)
        with ExitStack() as stack:
            for env in self._envs():
                chains = [c for c in chains_in(env) if isinstance(c.reset_policy, muted)]
                stack.enter_context(suspended(chains))
                stack.enter_context(_frozen_statistics(env))
            yield

    def start(self, most: int) -> tuple[Ints, Array]:
        """Begin up to ``most`` episodes. Return their lanes and first observations."""
        lanes = np.flatnonzero(self._idle)[:most]
        self._idle[lanes] = False
        return lanes, self._reset(lanes) if lanes.size else lanes

    def release(self, lanes: Ints) -> None:
        self._idle[lanes] = True

    def masks(self, lanes: Ints) -> Array:
        """The legal actions of each lane."""
        raise ValueError(
            "the policy is maskable, but the env has no action_masks() method; add one, or wrap "
            "the env in sb3_contrib's ActionMasker"
        )

    def env_showing(self, lane: int) -> Any:
        """The scalar env behind a lane, if there is one."""
        return None

    def close(self) -> None:  # noqa: B027
        """Close the envs that were built for these lanes."""

    def _envs(self) -> Sequence[Any]:
        return ()

    @abstractmethod
    def _seed(self, seed: int) -> None: ...

    @abstractmethod
    def _reset(self, lanes: Ints) -> Array: ...

    @abstractmethod
    def step(self, lanes: Ints, actions: Any) -> Step: ...


@contextmanager
def _frozen_statistics(env: Any) -> Iterator[None]:
    """Running statistics would make each episode depend on the ones before it."""
    learning = [layer for layer in layers(env) if vars(layer).get("_update_running_mean")]
    for layer in learning:
        layer.update_running_mean = False
    try:
        yield
    finally:
        for layer in learning:
            layer.update_running_mean = True


class CopyLanes(Lanes):
    """Scalar envs, stepped one by one, so infos and rewards arrive exactly as given."""

    def __init__(self, envs: Sequence[Any], owned: bool) -> None:
        super().__init__(len(envs))
        self._copies, self._owned = envs, owned
        self._space = envs[0].observation_space
        self._seeds: list[int | None] = []
        self.generators = [
            found for env in envs for layer in layers(env) for found in held_generators(layer)
        ]

    def _envs(self) -> Sequence[Any]:
        return self._copies

    def _seed(self, seed: int) -> None:
        self._seeds = [seed + lane for lane in range(self.size)]
        for lane, env in enumerate(self._copies):  # in case its reset() ignores the seed
            env.unwrapped.np_random = np.random.default_rng([seed + lane, 1])

    def _reset(self, lanes: Ints) -> Array:
        first = []
        for lane in lanes.tolist():
            first.append(self._copies[lane].reset(seed=self._seeds[lane])[0])
            self._seeds[lane] = None
        return stacked(self._space, first)

    def step(self, lanes: Ints, actions: Any) -> Step:
        copies = self._copies
        results = [copies[i].step(a) for i, a in zip(lanes.tolist(), singles(actions), strict=True)]
        if len(results[0]) == 6:  # Safety-Gymnasium puts the cost third
            results = [(o, r, *ends, {**info, "cost": c}) for o, r, c, *ends, info in results]
        observations, rewards, terminated, truncated, infos = zip(*results, strict=True)
        return Step(
            stacked(self._space, observations),
            np.array(rewards, dtype=np.float64).reshape(len(lanes)),
            np.array(terminated, dtype=bool),
            np.array(truncated, dtype=bool),
            infos,
            len(lanes),
        )

    def masks(self, lanes: Ints) -> Array:
        if not self._copies[0].has_wrapper_attr("action_masks"):
            return super().masks(lanes)
        return np.stack([self._copies[i].get_wrapper_attr("action_masks")() for i in lanes])

    def env_showing(self, lane: int) -> Any:
        return self._copies[lane].unwrapped

    def close(self) -> None:
        for env in self._copies if self._owned else ():
            env.close()


class _CostInfos(Sequence[Mapping[str, Any]]):
    def __init__(self, costs: Floats) -> None:
        self._costs = costs

    def __len__(self) -> int:
        return len(self._costs)

    def __getitem__(self, index: Any) -> Any:
        return {"cost": float(self._costs[index])}


class ProcessLanes(Lanes):
    """A process, stepped as arrays by its own kernel."""

    def __init__(self, process: Process, size: int) -> None:
        super().__init__(size)
        self._process = process
        self._states = np.zeros(size, dtype=np.int64)

    def _seed(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)

    def _reset(self, lanes: Ints) -> Array:
        self._states[lanes] = self._process.begin(self._rng, len(lanes))
        return self._states[lanes]

    def step(self, lanes: Ints, actions: Any) -> Step:
        actions = checked_actions(actions, self._process.n_actions, len(lanes))
        states, costs, ended = self._process.advance(self._states[lanes], actions, self._rng)
        self._states[lanes] = states
        return Step(states, -costs, ended, np.zeros_like(ended), _CostInfos(costs), len(lanes))


class CartPoleLanes(Lanes):
    """Gymnasium's own vectorised CartPole, given only the lanes that are running."""

    def __init__(self, scalar: Any, size: int) -> None:
        from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv

        super().__init__(size)
        self._env: Any = CartPoleVectorEnv(max_episode_steps=2)
        copy_physics(scalar, self._env)
        self._env.action_space = cast(Any, _Checked())
        self._states = np.zeros((4, size))

    def _seed(self, seed: int) -> None:
        self._env.np_random = np.random.default_rng(seed)

    def _reset(self, lanes: Ints) -> Array:
        self._env.num_envs = len(lanes)
        observations: Array = self._env.reset()[0]
        self._states[:, lanes] = self._env.state
        return observations

    def step(self, lanes: Ints, actions: Any) -> Step:
        env, count = self._env, len(lanes)
        env.state = self._states.take(lanes, axis=1)
        env.steps, env.prev_done = np.zeros(count, np.int32), np.zeros(count, bool)
        observations, rewards, ended, truncated, _ = env.step(checked_actions(actions, 2, count))
        self._states[:, lanes] = env.state
        return Step(observations, rewards.astype(np.float64), ended, truncated, [{}] * count, count)


class _Checked:
    """Stands in for an action space whose actions were validated already."""

    def contains(self, action: Any) -> bool:
        return True


def copy_physics(source: Any, destination: Any) -> None:
    """Carry CartPole's constants, which users often change, between its scalar and vector envs."""
    for name in vars(source).keys() & vars(destination).keys():
        if (
            isinstance(getattr(source, name), float | int | str | np.number)
            and name != "render_mode"
        ):
            setattr(destination, name, getattr(source, name))
