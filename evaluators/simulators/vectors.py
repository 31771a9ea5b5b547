"""Gymnasium's vector envs and SB3's, behind one interface."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from evaluators.data.batches import is_array, snapshot, stacked
from evaluators.policies.base import Spaces
from evaluators.simulators.arrays import Arrays
from evaluators.simulators.base import Info
from evaluators.simulators.infos import VectorInfos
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

    def _with_finals(self, done: Bools, finals: Sequence[Any] | Mapping[Any, Any]) -> Array:
        observations = self.latest.copy()
        if isinstance(finals, np.ndarray) and finals.dtype != object:
            observations[done] = finals[done]
            return observations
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
        if is_functional_vector(env.unwrapped):
            raise ValueError(
                "Gymnasium's vector env for JAX stalls every copy whenever one of them restarts; "
                "pass it without wrappers, or pass evaluators.jax.JaxEnv(id)"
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
        self._arrays = Arrays()

    def reset(self, seed: int) -> None:
        seeding = {} if pool_config(self.env) else {"seed": seed}  # EnvPool's is fixed when built
        result = self.env.reset(**seeding)
        self._arrays = Arrays(result[0])
        batch, self._infos = self._arrays.from_env(result)
        self.latest, self._restarting = self._split(batch), np.zeros(self.size, dtype=bool)

    def step(self, actions: Any, rows: Ints) -> VectorStep:
        result = self.env.step(self._arrays.to_env(self._batched(actions, rows)))
        batch, rewards, *cost, terminated, truncated, infos = self._arrays.from_env(result)
        self._infos, self.latest = infos, self._split(batch)
        terminated, truncated = np.array(terminated, bool), np.array(truncated, bool)
        paid = np.array(rewards, dtype=np.float64)  # copies, since a reset may write over these
        observations, done = self.latest, terminated | truncated
        taken = self.size - int(self._restarting.sum())
        fresh, moved = done, None
        if self._mode is AutoresetMode.NEXT_STEP:
            fresh, self._restarting = self._restarting, done
        elif self._mode is AutoresetMode.SAME_STEP and done.any():
            observations, moved = self._with_finals(done, self._finals(infos)), done
        elif done.any():
            infos = snapshot(infos)
            options = self._arrays.to_env({"reset_mask": done.copy()})
            batch, self._infos = self._arrays.from_env(self.env.reset(options=options))
            self.latest = self._split(batch)
        extra = {"cost": np.asarray(cost[0], dtype=np.float64)} if cost else {}
        if not isinstance(infos, list):
            infos = VectorInfos(infos, np.arange(self.size), moved, extra)
        return VectorStep(observations, paid, terminated, truncated, infos, fresh, taken)

    def masks(self) -> Array | None:
        core = self.env.unwrapped
        if hasattr(core, "action_masks"):
            return np.asarray(self._arrays.from_env(core.action_masks()))
        if isinstance(self._infos, dict) and "action_mask" in self._infos:
            return np.asarray(self._infos["action_mask"])
        return None

    def _finals(self, infos: Any) -> Any:
        """An env with dicts of arrays may give them as one batch, like any other observations."""
        finals = _final_observations(infos)
        return self._split(finals) if isinstance(finals, dict | tuple) else finals

    def _batched(self, actions: Any, rows: Ints) -> Any:
        space: Any = self.spaces.action
        if is_array(space):
            batch = np.asarray(actions)[rows].reshape(self.size, *space.shape)
            # torch would not mix a double-precision action with its own single-precision state.
            is_real = batch.dtype.kind == space.dtype.kind == "f"
            return batch.astype(space.dtype) if is_real and self._arrays.are_foreign else batch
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


def is_functional_vector(env: object) -> bool:
    """Whether this is one of Gymnasium's vector envs for JAX, found without loading JAX."""
    module = sys.modules.get("gymnasium.envs.functional_jax_env")
    return module is not None and isinstance(env, module.FunctionalJaxVectorEnv)


def pool_config(env: Any) -> dict[str, Any]:
    """The settings of an EnvPool env; empty for any other."""
    core = getattr(env, "unwrapped", None)
    pooled = any(kind.__module__.startswith("envpool.") for kind in type(core).__mro__)
    return dict(getattr(core, "config", {})) if pooled else {}
