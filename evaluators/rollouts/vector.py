"""Lanes over a vector env that cannot be taken apart.

Such an env steps every copy and restarts them by itself. A lane is used only when it has just been
restarted, so the episodes that count are fixed by start order, never by which finish first.
"""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from evaluators.rollouts.lanes import Lanes, Step, is_array, stacked
from mcp_gym._types import Array, Bools, Ints
from mcp_gym.chain import autoreset_mode


def single_spaces(env: Any) -> tuple[Any, Any]:
    """The observation and action spaces of one copy."""
    return (
        getattr(env, "single_observation_space", None) or env.observation_space,
        getattr(env, "single_action_space", None) or env.action_space,
    )


def pool_config(env: Any) -> dict[str, Any]:
    """The settings of an EnvPool env; empty for any other."""
    core = getattr(env, "unwrapped", None)
    pooled = any(kind.__module__.startswith("envpool.") for kind in type(core).__mro__)
    return dict(getattr(core, "config", {})) if pooled else {}


class _VectorLanes(Lanes):
    lockstep = True

    def __init__(self, env: Any, space_pair: tuple[Any, Any]) -> None:
        super().__init__(getattr(env, "num_envs", None) or len(env))
        self._env = env
        self._observation_space, self._action_space = space_pair
        self._batch_space = batch_space(self._observation_space, self.size)
        self._fresh = np.zeros(self.size, dtype=bool)
        self._latest: Array = np.empty(0)
        self._pending_seed: int | None = None

    def _seed(self, seed: int) -> None:
        self._pending_seed = seed
        self._fresh[:] = False

    def start(self, most: int) -> tuple[Ints, Array]:
        if self._idle.all() and not self._fresh.any():
            self._latest = self._split(self._reset_all(self._pending_seed))
            self._pending_seed, self._fresh[:] = None, True
        lanes = np.flatnonzero(self._idle & self._fresh)[:most]
        self._idle[lanes] = False
        return lanes, self._reset(lanes)

    def _reset(self, lanes: Ints) -> Array:
        return self._latest[lanes]

    def _split(self, batch: Any) -> Array:
        if is_array(self._observation_space):
            return np.array(batch)
        return stacked(self._observation_space, list(iterate(self._batch_space, batch)))

    def _filled(self, lanes: Ints, actions: Any) -> Any:
        """An action for every copy; idle ones borrow the first."""
        borrowed = np.zeros(self.size, dtype=np.intp)
        borrowed[lanes] = np.arange(len(lanes))
        space = self._action_space
        if is_array(space):
            return np.asarray(actions)[borrowed].reshape(self.size, *space.shape)
        blank: Any = create_empty_array(space, self.size)
        return concatenate(space, [actions[i] for i in borrowed], blank)

    def _with_finals(self, lanes: Ints, done: Bools, finals: Any) -> Array:
        """The lanes' observations, with the last of each episode in place of the next's first."""
        observations = self._latest[lanes]
        for i in np.flatnonzero(done[lanes]):
            observations[i] = finals(lanes[i])
        return observations

    @abstractmethod
    def _reset_all(self, seed: int | None) -> Any: ...


class GymnasiumLanes(_VectorLanes):
    """A Gymnasium vector env, in any autoreset mode."""

    def __init__(self, env: Any) -> None:
        super().__init__(env, single_spaces(env))
        if pool_config(env).get("batch_size", self.size) != self.size:
            raise ValueError(
                "env is an asynchronous EnvPool, which returns its fastest copies first; build it "
                "with batch_size equal to num_envs"
            )
        self._mode = autoreset_mode(env)
        self._merged = isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv) and self.size > 1
        self._restarting = np.zeros(self.size, dtype=bool)

    def _envs(self) -> Sequence[Any]:
        return [self._env]

    def _reset_all(self, seed: int | None) -> Any:
        self._restarting = np.zeros(self.size, dtype=bool)
        if pool_config(self._env):
            return self._env.reset()[0]  # EnvPool is seeded when it is built
        return self._env.reset(seed=seed)[0]

    def step(self, lanes: Ints, actions: Any) -> Step:
        batch, rewards, *cost, terminated, truncated, infos = self._env.step(
            self._filled(lanes, actions)
        )
        self._latest = self._split(batch)
        terminated, truncated = np.asarray(terminated, bool), np.asarray(truncated, bool)
        done, taken = terminated | truncated, self.size - int(self._restarting.sum())
        observations, finals = self._latest[lanes], None
        if self._mode is AutoresetMode.NEXT_STEP:
            self._fresh, self._restarting = self._restarting, done
        else:
            self._fresh = done
        if self._mode is AutoresetMode.SAME_STEP and done.any():
            observations = self._with_finals(lanes, done, lambda lane: infos["final_obs"][lane])
            finals = done
        elif self._mode is AutoresetMode.DISABLED and done.any():
            self._latest = self._split(self._env.reset(options={"reset_mask": done.copy()})[0])
        extra = {"cost": np.asarray(cost[0], dtype=np.float64)} if cost else {}
        views = _Infos(infos, lanes, finals, extra, self._merged)
        paid = np.asarray(rewards, dtype=np.float64)[lanes]
        return Step(observations, paid, terminated[lanes], truncated[lanes], views, taken)

    def masks(self, lanes: Ints) -> Array:
        if not hasattr(self._env.unwrapped, "call"):
            return super().masks(lanes)
        return np.stack(self._env.unwrapped.call("action_masks"))[lanes]


class _Infos(Sequence[Mapping[str, Any]]):
    """Each lane's view of a vector env's infos, built only when it is read."""

    def __init__(
        self, infos: Any, lanes: Ints, finals: Bools | None, extra: dict[str, Array], merged: bool
    ) -> None:
        self._infos, self._lanes, self._finals = infos, lanes, finals
        self._extra, self._merged = extra, merged

    def __len__(self) -> int:
        return len(self._lanes)

    def __getitem__(self, index: Any) -> Any:
        lane = int(self._lanes[index])
        last = self._finals is not None and self._finals[lane]
        infos = self._infos.get("final_info", {}) if last else self._infos
        return _Info({**infos, **self._extra}, lane, self._merged)


class _Info(Mapping[str, Any]):
    def __init__(self, infos: dict[str, Any], lane: int, merged: bool) -> None:
        self._infos, self._lane, self._merged = infos, lane, merged

    def __contains__(self, key: object) -> bool:
        mask = self._infos.get(f"_{key}")
        return key in self._infos and (mask is None or bool(mask[self._lane]))

    def __iter__(self) -> Iterator[str]:
        return (key for key in self._infos if not key.startswith("_") and key in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise KeyError(key)
        values = self._infos[key]
        if isinstance(values, dict):
            return _Info(values, self._lane, self._merged)
        if self._merged and values.dtype.kind in "iub":
            raise ValueError(
                f"info[{key!r}] arrives as {values.dtype}, because a vector env gives every copy "
                "the type of the first, so 0.9 could have become 0; make the env report a float, "
                "or pass a function that builds one copy"
            )
        return values[self._lane]


class VecEnvLanes(_VectorLanes):
    """A Stable-Baselines3 ``VecEnv``."""

    def __init__(self, env: Any) -> None:
        super().__init__(env, (env.observation_space, env.action_space))

    def _reset_all(self, seed: int | None) -> Any:
        if seed is not None:
            self._env.seed(seed)
        return self._env.reset()

    def step(self, lanes: Ints, actions: Any) -> Step:
        filled = self._filled(lanes, actions) if is_array(self._action_space) else None
        if filled is None:  # a VecEnv takes a list of structured actions
            chosen = dict(zip(lanes.tolist(), actions, strict=True))
            filled = [chosen.get(lane, actions[0]) for lane in range(self.size)]
        batch, rewards, done, infos = self._env.step(filled)
        self._latest, self._fresh = self._split(batch), np.array(done, dtype=bool)
        observations = self._with_finals(lanes, done, lambda i: infos[i]["terminal_observation"])
        mine = [infos[lane] for lane in lanes.tolist()]
        truncated = np.array([info.get("TimeLimit.truncated", False) for info in mine], dtype=bool)
        paid = np.asarray(rewards, dtype=np.float64)[lanes]
        return Step(observations, paid, self._fresh[lanes] & ~truncated, truncated, mine, self.size)

    def masks(self, lanes: Ints) -> Array:
        if not self._env.has_attr("action_masks"):
            return super().masks(lanes)
        return np.stack(self._env.env_method("action_masks", indices=lanes.tolist()))
