"""Gymnasium's vector envs and SB3's, behind one interface."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from evaluators.data.batches import is_array, stacked
from evaluators.policies.base import Spaces
from evaluators.simulators.base import Info
from mcp_gym.aliases import Array, Bools, Floats, Ints
from mcp_gym.chain import autoreset_mode


class VectorStep(NamedTuple):
    """One step of every copy.

    ``observations`` end each episode that is over. ``fresh`` marks the copies that have just been
    restarted, whose first observations are in `Vector.latest`.
    """

    observations: Array
    rewards: Floats
    terminated: Bools
    truncated: Bools
    infos: Sequence[Info]
    fresh: Bools
    taken: int


class Vector(ABC):
    """An env that steps all its copies together, and restarts them by itself."""

    def __init__(self, env: Any, spaces: Spaces) -> None:
        self.env, self.spaces = env, spaces
        self.size: int = getattr(env, "num_envs", None) or len(env)
        self.latest: Array = np.empty(0)
        self._batch_space = batch_space(spaces.observation, self.size)

    @staticmethod
    def of(env: Any, tap: Any = None) -> "Vector":
        """If there is a ``tap`` among its wrappers, the rewards are those that pass it."""
        return _Sb3Vector(env, tap) if is_vec_env(env) else _GymnasiumVector(env)

    @abstractmethod
    def reset(self, seed: int) -> None: ...

    @abstractmethod
    def step(self, actions: Any, rows: Ints) -> VectorStep:
        """Give each copy its row of ``actions``."""

    @abstractmethod
    def masks(self) -> Array | None:
        """Every copy's legal actions, if the env tells."""

    def _split(self, batch: Any) -> Array:
        if is_array(self.spaces.observation):
            return np.array(batch)
        return stacked(self.spaces.observation, list(iterate(self._batch_space, batch)))

    def _with_finals(self, done: Bools, finals: Sequence[Any] | Mapping[int, Any]) -> Array:
        observations = self.latest.copy()
        for index in np.flatnonzero(done).tolist():
            observations[index] = finals[index]
        return observations


class _GymnasiumVector(Vector):
    def __init__(self, env: Any) -> None:
        # EnvPool's plain spaces are those of one copy.
        observations = getattr(env, "single_observation_space", None) or env.observation_space
        actions = getattr(env, "single_action_space", None) or env.action_space
        super().__init__(env, Spaces(observations, actions))
        pool = pool_config(env)
        if pool.get("batch_size", self.size) != self.size:
            raise ValueError(
                "env is an asynchronous EnvPool, which returns its fastest copies first; build it "
                "with batch_size equal to num_envs"
            )
        declared = "autoreset_mode" in env.metadata or hasattr(env.unwrapped, "autoreset_mode")
        if not declared and not pool:
            raise ValueError(
                "env does not say how it restarts a finished copy, and a wrong guess would lose or "
                "add a step; set its metadata['autoreset_mode'] to a gymnasium.vector.AutoresetMode"
            )
        self._mode = autoreset_mode(env)
        self._restarting = np.zeros(self.size, dtype=bool)
        self._infos: Any = {}

    def reset(self, seed: int) -> None:
        seeding = {} if pool_config(self.env) else {"seed": seed}  # EnvPool's is fixed when built
        batch, self._infos = self.env.reset(**seeding)
        self.latest, self._restarting = self._split(batch), np.zeros(self.size, dtype=bool)

    def step(self, actions: Any, rows: Ints) -> VectorStep:
        batch, rewards, *cost, terminated, truncated, infos = self.env.step(
            self._batched(actions, rows)
        )
        self._infos, self.latest = infos, self._split(batch)
        terminated, truncated = np.array(terminated, bool), np.array(truncated, bool)
        paid = np.array(rewards, dtype=np.float64)  # copies, since a reset may write over these
        observations, done = self.latest, terminated | truncated
        taken = self.size - int(self._restarting.sum())
        fresh, moved = done, None
        if self._mode is AutoresetMode.NEXT_STEP:
            fresh, self._restarting = self._restarting, done
        elif self._mode is AutoresetMode.SAME_STEP and done.any():
            observations, moved = self._with_finals(done, _final_observations(infos)), done
        elif done.any():
            batch, self._infos = self.env.reset(options={"reset_mask": done.copy()})
            self.latest = self._split(batch)
        extra = {"cost": np.asarray(cost[0], dtype=np.float64)} if cost else {}
        views = infos if isinstance(infos, list) else _Infos(infos, self.size, moved, extra)
        return VectorStep(observations, paid, terminated, truncated, views, fresh, taken)

    def masks(self) -> Array | None:
        core = self.env.unwrapped
        if hasattr(core, "action_masks"):
            return np.asarray(core.action_masks())
        if isinstance(self._infos, dict) and "action_mask" in self._infos:
            return np.asarray(self._infos["action_mask"])
        return None

    def _batched(self, actions: Any, rows: Ints) -> Any:
        space: Any = self.spaces.action
        if is_array(space):
            return np.asarray(actions)[rows].reshape(self.size, *space.shape)
        blank: Any = create_empty_array(space, self.size)
        return concatenate(space, [actions[row] for row in rows], blank)


def _final_observations(infos: Any) -> Any:
    if isinstance(infos, list):
        return [info.get("final_obs") for info in infos]
    if "final_obs" not in infos:
        raise ValueError(
            "env restarts its copies in the same step, so it must give each episode's last "
            "observation as info['final_obs']"
        )
    return infos["final_obs"]


class _Infos(Sequence[Info]):
    """Each copy's view of a vector env's infos. Those of ``moved`` copies are in ``final_info``."""

    def __init__(self, infos: Any, size: int, moved: Bools | None, extra: dict[str, Array]) -> None:
        self._infos, self._size, self._moved, self._extra = infos, size, moved, extra

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, index: Any) -> Any:
        is_moved = self._moved is not None and self._moved[index]
        infos = self._infos.get("final_info", {}) if is_moved else self._infos
        return _Info({**infos, **self._extra}, index)


class _Info(Mapping[str, Any]):
    """One copy's info. A key that the copy did not give is absent, never zero."""

    def __init__(self, infos: dict[str, Any], index: int) -> None:
        self._infos, self._index = infos, index

    def __contains__(self, key: object) -> bool:
        mask = self._infos.get(f"_{key}")
        return key in self._infos and (mask is None or bool(mask[self._index]))

    def __iter__(self) -> Iterator[str]:
        return (key for key in self._infos if not key.startswith("_") and key in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise KeyError(key)
        values = self._infos[key]
        return _Info(values, self._index) if isinstance(values, dict) else values[self._index]


class _Sb3Vector(Vector):
    def __init__(self, env: Any, tap: Any) -> None:
        super().__init__(env, Spaces(env.observation_space, env.action_space))
        self._tap, self._may_have_masks = tap, True

    def reset(self, seed: int) -> None:
        self.env.seed(seed)
        self.latest = self._split(self.env.reset())

    def step(self, actions: Any, rows: Ints) -> VectorStep:
        space: Any = self.spaces.action
        filled: Any = [actions[row] for row in rows]
        if is_array(space):
            filled = np.reshape(filled, (self.size, *space.shape))
        batch, rewards, done, infos = self.env.step(filled)
        self.latest, done = self._split(batch), np.array(done, dtype=bool)
        # Some envs restart without handing over the last observation.
        finals = {
            index: infos[index].get("terminal_observation", self.latest[index])
            for index in np.flatnonzero(done).tolist()
        }
        truncated = np.array([info.get("TimeLimit.truncated", False) for info in infos], dtype=bool)
        paid = np.asarray(rewards if self._tap is None else self._tap.rewards, dtype=np.float64)
        observations = self._with_finals(done, finals)
        return VectorStep(observations, paid, done & ~truncated, truncated, infos, done, self.size)

    def masks(self) -> Array | None:
        if not self._may_have_masks:
            return None
        try:
            masks = np.stack(self.env.env_method("action_masks"))
        except (AttributeError, NotImplementedError, TypeError, ValueError):
            self._may_have_masks = False
            return None
        return masks


def is_vec_env(env: object) -> bool:
    """Whether this is one of SB3's vector envs, found without loading torch."""
    module = sys.modules.get("stable_baselines3.common.vec_env")
    return module is not None and isinstance(env, module.VecEnv)


def pool_config(env: Any) -> dict[str, Any]:
    """The settings of an EnvPool env; empty for any other."""
    core = getattr(env, "unwrapped", None)
    pooled = any(kind.__module__.startswith("envpool.") for kind in type(core).__mro__)
    return dict(getattr(core, "config", {})) if pooled else {}
