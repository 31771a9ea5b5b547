"""Gymnasium's vector envs and SB3's, behind one interface."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeGuard

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from evaluators.data.batches import is_array, snapshot, stacked
from evaluators.policies.base import Spaces
from evaluators.simulators.added_keys import VectorStatistics
from evaluators.simulators.arrays import Arrays
from evaluators.simulators.base import Actions
from evaluators.simulators.classes import JAX_VECTOR_ENV, VEC_ENV
from evaluators.simulators.infos import infos_by_copy, with_keys
from mcp_gym.aliases import Action, Array, Bools, Floats, Info, Ints, Observation, Space
from mcp_gym.chain import autoreset_mode

#: Observations, rewards, whether each episode is done, and infos.
_VecEnvStep = tuple[Observation, Array, Array, Sequence[Info]]


class VecEnv(Protocol):
    """What we use of SB3's ``VecEnv``."""

    num_envs: int
    observation_space: Space
    action_space: Space

    def seed(self, seed: int) -> object: ...

    def reset(self) -> Observation: ...

    def step(self, actions: Action) -> _VecEnvStep: ...

    def step_async(self, actions: Action) -> None: ...

    def step_wait(self) -> _VecEnvStep: ...

    def env_method(self, method_name: str) -> list[Any]: ...


AnyVectorEnv = VectorEnv | VecEnv


def is_vec_env(env: object) -> TypeGuard[VecEnv]:
    """Whether this is one of SB3's vector envs."""
    return VEC_ENV.has_instance(env)


def envpool_config(env: object) -> dict[str, Any]:
    """The settings of an EnvPool env, under any wrappers. Empty for any other env."""
    core = getattr(env, "unwrapped", None)
    if any(cls.__module__.startswith("envpool.") for cls in type(core).__mro__):
        return dict(getattr(core, "config", {}))
    return {}


class RewardRecorder:
    """Stands where a ``VecMonitor`` did, and adds up the rewards that it would have seen."""

    def __init__(self, venv: VecEnv) -> None:
        self.venv = venv
        self._unpaid = np.zeros(venv.num_envs)
        self._ended = np.zeros(venv.num_envs, dtype=bool)

    def take_rewards(self) -> Floats:
        """Each copy's rewards since this was last asked, up to the end of its episode.

        A wrapper outside may have taken several steps, as one that skips frames does.
        """
        rewards = self._unpaid
        self._unpaid = np.zeros_like(rewards)
        self._ended = np.zeros_like(self._ended)
        return rewards

    def reset(self) -> Observation:
        self.take_rewards()
        return self.venv.reset()

    def __getattr__(self, name: str) -> Any:
        if name == "venv":  # while being unpickled
            raise AttributeError(name)
        return getattr(self.venv, name)

    def step(self, actions: Actions) -> _VecEnvStep:
        self.venv.step_async(actions)
        return self.step_wait()

    def step_wait(self) -> _VecEnvStep:
        observations, rewards, done, infos = self.venv.step_wait()
        self._unpaid += np.where(self._ended, 0.0, rewards)
        self._ended |= np.asarray(done, dtype=bool)
        return observations, rewards, done, infos


class VectorStep(NamedTuple):
    """One step of every copy.

    Attributes
    ----------
    observations, infos
        For an episode that has ended, its last, and not the first of the next.
    restarted
        The copies that are now at the start of an episode. See `Vector.observations`.
    taken
        The number of copies that stepped, and did not just restart.
    """

    observations: Array
    rewards: Floats
    terminated: Bools
    truncated: Bools
    infos: Sequence[Info]
    restarted: Bools
    taken: int


class Vector(ABC):
    """A vector env, which steps all its copies together and restarts those that end.

    Attributes
    ----------
    spaces
        Those of one copy.
    observations
        What each copy shows now.
    reports_statistics
        Whether to add ``info["episode"]``, in place of a monitor that was taken off.
    """

    def __init__(self, env: Any, spaces: Spaces) -> None:
        self.env = env
        self.spaces = spaces
        self.size: int = getattr(env, "num_envs", None) or len(env)  # EnvPool may have only a len
        self.observations: Array = np.empty(0)
        self.reports_statistics = False
        self._statistics = VectorStatistics(self.size)
        self._batch_space = batch_space(spaces.observation, self.size)

    @staticmethod
    def of(env: Any, recorder: RewardRecorder | None = None) -> "Vector":
        """If a ``recorder`` is among its wrappers, the rewards are those that it sees."""
        if VEC_ENV.has_instance(env) or isinstance(env, RewardRecorder):
            return _Sb3Vector(env, recorder)
        return _GymnasiumVector(env)

    def reset(self, seed: int) -> None:
        """Reset every copy."""
        self._statistics = VectorStatistics(self.size)
        self._reset(seed)

    def step(self, actions: Actions, rows: Ints) -> VectorStep:
        """Step every copy, giving copy ``i`` the action ``actions[rows[i]]``."""
        step = self._step(actions, rows)
        if not self.reports_statistics:
            return step
        done = step.terminated | step.truncated
        statistics = self._statistics.after(step.rewards, done, step.restarted)
        return step._replace(infos=with_keys(step.infos, statistics))

    @abstractmethod
    def _reset(self, seed: int) -> None: ...

    @abstractmethod
    def _step(self, actions: Actions, rows: Ints) -> VectorStep: ...

    @abstractmethod
    def masks(self) -> Array | None:
        """Every copy's legal actions, if the env tells."""

    def _as_rows(self, batch: Observation) -> Array:
        """A snapshot of the env's batch of observations, with a row for each copy."""
        if is_array(self.spaces.observation):
            return np.array(batch)
        return stacked(self.spaces.observation, list(iterate(self._batch_space, batch)))

    def _with_last_observations(
        self, done: Bools, last: Array | Sequence[Observation] | Mapping[int, Observation]
    ) -> Array:
        """`observations`, with the ``last`` of each episode that is ``done`` put back."""
        observations = self.observations.copy()
        if isinstance(last, np.ndarray) and last.dtype != object:
            observations[done] = last[done]
        else:
            for index in np.flatnonzero(done).tolist():
                observations[index] = last[index]
        return observations


class _GymnasiumVector(Vector):
    def __init__(self, env: VectorEnv) -> None:
        # EnvPool's plain spaces are those of one copy.
        observation_space = getattr(env, "single_observation_space", None) or env.observation_space
        action_space = getattr(env, "single_action_space", None) or env.action_space
        super().__init__(env, Spaces(observation_space, action_space))
        _refuse_unusable(env, self.size)
        self._mode = autoreset_mode(env)
        self._arrays = Arrays()
        # As the env last gave them: a dict of arrays, or a list under DictInfoToList.
        self._infos: Info | list[Info] = {}
        # The copies that will spend the next step restarting, in the mode that does so.
        self._restarting = np.zeros(self.size, dtype=bool)

    def _reset(self, seed: int) -> None:
        # EnvPool takes no seed, since its own is fixed when it is built.
        result = self.env.reset() if envpool_config(self.env) else self.env.reset(seed=seed)
        self._arrays = Arrays(result[0])
        self._keep(*self._arrays.from_env(result))
        self._restarting = np.zeros(self.size, dtype=bool)

    def _step(self, actions: Actions, rows: Ints) -> VectorStep:
        result = self.env.step(self._arrays.to_env(self._action_batch(actions, rows)))
        # Safety-Gymnasium gives costs between the rewards and the terminations.
        batch, rewards, *costs, terminated, truncated, infos = self._arrays.from_env(result)
        self._keep(batch, infos)
        # These are copied, since a reset may write over the env's own arrays.
        rewards = np.array(rewards, dtype=np.float64)
        terminated = np.array(terminated, dtype=bool)
        truncated = np.array(truncated, dtype=bool)
        done = terminated | truncated
        taken = self.size - np.count_nonzero(self._restarting)

        observations = self.observations
        restarted = done
        in_final_info = None
        if self._mode is AutoresetMode.NEXT_STEP:
            restarted = self._restarting
            self._restarting = done
        elif self._mode is AutoresetMode.SAME_STEP and done.any():
            observations = self._with_last_observations(done, self._final_observations(infos))
            in_final_info = done
        elif self._mode is AutoresetMode.DISABLED and done.any():
            infos = snapshot(infos)
            self._restart(done)

        infos = infos_by_copy(infos, self.size, in_final_info)
        if costs:
            infos = with_keys(infos, {"cost": np.asarray(costs[0], dtype=np.float64)})
        return VectorStep(
            observations=observations,
            rewards=rewards,
            terminated=terminated,
            truncated=truncated,
            infos=infos,
            restarted=restarted,
            taken=int(taken),
        )

    def masks(self) -> Array | None:
        core = self.env.unwrapped
        if hasattr(core, "action_masks"):
            return np.asarray(self._arrays.from_env(core.action_masks()))
        if isinstance(self._infos, dict) and "action_mask" in self._infos:
            return np.asarray(self._infos["action_mask"])
        return None

    def _keep(self, batch: Observation, infos: Info | list[Info]) -> None:
        self.observations = self._as_rows(batch)
        self._infos = infos

    def _restart(self, copies: Bools) -> None:
        options = self._arrays.to_env({"reset_mask": copies.copy()})
        self._keep(*self._arrays.from_env(self.env.reset(options=options)))

    def _final_observations(self, infos: Info | list[Info]) -> Array | Sequence[Observation]:
        """Each copy's last observation, where this step both ended and restarted it."""
        if isinstance(infos, list):
            return [info.get("final_obs") for info in infos]
        if "final_obs" not in infos:
            raise ValueError(
                "env restarts its copies in the same step, so it must give each episode's last "
                "observation as info['final_obs']"
            )
        final: Array | Sequence[Observation] = infos["final_obs"]
        # An env with dicts or tuples of arrays may give them as one batch, like any others.
        return self._as_rows(final) if isinstance(final, dict | tuple) else final

    def _action_batch(self, actions: Actions, rows: Ints) -> Action:
        """The actions as the env takes them, but in numpy's arrays."""
        space: Any = self.spaces.action
        if not is_array(space):
            empty: Any = create_empty_array(space, self.size)
            return concatenate(space, [actions[row] for row in rows], empty)
        batch = np.asarray(actions)[rows].reshape(self.size, *space.shape)
        if self._arrays.are_foreign and batch.dtype.kind == space.dtype.kind == "f":
            # torch would not mix a double-precision action with its own single-precision state.
            return batch.astype(space.dtype)
        return batch


def _refuse_unusable(env: VectorEnv, size: int) -> None:
    """Refuse a vector env whose steps cannot be put together into episodes."""
    envpool = envpool_config(env)
    if envpool.get("batch_size", size) != size:
        raise ValueError(
            "env is an asynchronous EnvPool, which returns its fastest copies first; build it "
            "with batch_size equal to num_envs"
        )
    if JAX_VECTOR_ENV.has_instance(env.unwrapped):
        raise ValueError(
            "Gymnasium's vector env for JAX stalls every copy whenever one of them restarts; "
            "pass it without wrappers, or pass evaluators.jax.JaxEnv(id)"
        )
    declares_mode = "autoreset_mode" in env.metadata or hasattr(env.unwrapped, "autoreset_mode")
    if not declares_mode and not envpool:
        raise ValueError(
            "env does not say how it restarts a finished copy, and a wrong guess would lose or "
            "add a step; set its metadata['autoreset_mode'] to a gymnasium.vector.AutoresetMode"
        )


class _Sb3Vector(Vector):
    """SB3's vector envs restart a copy in the step that ends its episode."""

    def __init__(self, env: VecEnv, recorder: RewardRecorder | None) -> None:
        super().__init__(env, Spaces(env.observation_space, env.action_space))
        self._recorder = recorder
        self._may_have_masks = True

    def _reset(self, seed: int) -> None:
        self.env.seed(seed)
        self.observations = self._as_rows(self.env.reset())

    def _step(self, actions: Actions, rows: Ints) -> VectorStep:
        batch, rewards, done, infos = self.env.step(self._action_batch(actions, rows))
        self.observations = self._as_rows(batch)
        if self._recorder is not None:
            rewards = self._recorder.take_rewards()
        done = np.array(done, dtype=bool)
        truncated = np.array([info.get("TimeLimit.truncated", False) for info in infos], dtype=bool)
        # Some envs restart without handing over the last observation.
        last = {
            index: infos[index].get("terminal_observation", self.observations[index])
            for index in np.flatnonzero(done).tolist()
        }
        return VectorStep(
            observations=self._with_last_observations(done, last),
            rewards=np.asarray(rewards, dtype=np.float64),
            terminated=done & ~truncated,
            truncated=truncated,
            infos=infos,
            restarted=done,
            taken=self.size,
        )

    def masks(self) -> Array | None:
        if not self._may_have_masks:
            return None
        try:
            return np.stack(self.env.env_method("action_masks"))
        except (AttributeError, NotImplementedError, TypeError, ValueError):
            # A VecEnv has no other way to say that it lacks the method.
            self._may_have_masks = False
            return None

    def _action_batch(self, actions: Actions, rows: Ints) -> Actions:
        space = self.spaces.action
        for_each_copy = [actions[row] for row in rows]
        if is_array(space):
            return np.reshape(for_each_copy, (self.size, *(space.shape or ())))
        return for_each_copy
