"""`Source`: any form of environment, with what can be known about it before a step is taken."""

import copy
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from evaluators.rollouts import known
from evaluators.rollouts.lanes import CartPoleLanes, CopyLanes, Lanes, copy_physics
from evaluators.rollouts.randomness import isolated
from evaluators.rollouts.stages import Stage
from evaluators.rollouts.vector import GymnasiumLanes, VecEnvLanes, pool_config, single_spaces
from mcp_gym.chain import ResettedChain, VectorResettedChain, chains_in, layers
from mcp_gym.envs.base import ProcessEnv, ProcessVectorEnv
from mcp_gym.processes import DecisionProcess, Process
from mcp_gym.resets import DefaultHorizon, FixedHorizon


@dataclass(eq=False)
class Source:
    """An environment to roll out.

    Exactly one of ``make``, ``copies`` and ``vector`` supplies the lanes. ``probe`` is a scalar
    copy to look at, if one can be had.
    """

    probe: Any = None
    make: Callable[..., Any] | None = None
    copies: list[Any] = field(default_factory=list)
    vector: Any = None
    stages: tuple[Stage, ...] = ()
    env_id: str | None = None
    kwargs: dict[str, Any] = field(default_factory=dict)
    alike: bool = True

    @classmethod
    def of(cls, env: Any, kwargs: dict[str, Any] | None = None) -> "Source":
        if isinstance(env, str):
            return cls._from_id(env, dict(kwargs or {}))
        if isinstance(env, gym.Env | VectorEnv) or _is_vec_env(env):
            if kwargs:
                raise ValueError("env_kwargs applies to an id or a factory, but env is built")
            return cls._from_built(env)
        if not callable(env):
            raise TypeError(
                "env must be an id, a Gymnasium env or vector env, an SB3 VecEnv, or a function "
                f"that builds one, got {env!r}"
            )
        make = partial(env, **(kwargs or {}))
        with isolated():
            first = make()
        if not _is_scalar(first):
            return cls.of(first)
        source = cls(first, make)
        if source.bare and _signature(first) != _signature(make()):
            raise ValueError(
                "env builds a different environment at each call; build one and pass that, or "
                "draw the variation in reset()"
            )
        return source

    @classmethod
    def _from_id(cls, env_id: str, kwargs: dict[str, Any]) -> "Source":
        try:
            with isolated():
                probe = gym.make(env_id, **{"disable_env_checker": True, **kwargs})
        except gym.error.Error as error:
            raise ValueError(f"cannot make the env {env_id!r}: {error}") from None
        assert probe.spec is not None
        # A spec travels to workers, where an id that the user registered would be unknown.
        make = partial(gym.make, gym.spec(probe.spec.id), **{"disable_env_checker": True, **kwargs})
        return cls(probe, make, env_id=env_id, kwargs=kwargs)

    @classmethod
    def _from_built(cls, env: Any) -> "Source":
        stages: tuple[Stage, ...] = ()
        if _is_vec_env(env):
            from evaluators.rollouts import sb3

            env, stages = sb3.peel(env)
        copies = [env] if _is_scalar(env) else _copies_inside(env)
        if not copies:
            return cls(vector=env, stages=stages)
        if len({id(item.unwrapped) for item in copies}) < len(copies):
            raise ValueError("env holds the same environment twice; build a new one for each copy")
        alike = len(set(map(_signature, copies))) == 1
        return cls(copies[0], copies=copies, stages=stages, alike=alike)

    @property
    def name(self) -> str:
        env = self.vector if self.probe is None else self.probe
        spec = self._specs[0] if self._specs else getattr(env, "spec", None)
        return self.env_id or getattr(spec, "id", None) or type(env.unwrapped).__name__

    @property
    def spaces(self) -> tuple[Any, Any]:
        """The observation space and the action space of one copy."""
        if self.probe is None and isinstance(self.vector, VectorEnv):
            return single_spaces(self.vector)
        env = self.vector if self.probe is None else self.probe
        return env.observation_space, env.action_space

    @cached_property
    def bare(self) -> bool:
        """Whether the env is a known one, under no wrapper that changes it."""
        if self.probe is None or not self.alike:
            return False
        return known.is_known(self.probe.unwrapped) and not known.changing_wrappers(self.probe)

    @property
    def ours(self) -> bool:
        return self.probe is not None and isinstance(self.probe.unwrapped, ProcessEnv)

    @property
    def wrappers(self) -> list[Any]:
        return layers(self.vector if self.probe is None else self.probe)

    @cached_property
    def _specs(self) -> list[Any]:
        """The specs of the copies inside a vector env that we cannot look into."""
        core = self.vector.unwrapped if self.probe is None else None
        if isinstance(core, SyncVectorEnv | AsyncVectorEnv) or _is_vec_env(core):
            assert core is not None
            return list(core.get_attr("spec"))
        return [getattr(core, "spec", None)] if core is not None else []

    def reset_policies(self) -> list[Any]:
        """The reset policy in force, as a list of at most one."""
        env = self.vector if self.probe is None else self.probe
        return [chain.reset_policy for chain in chains_in(env)[:1]]

    def time_limit(self, lifted: bool, resets: bool = True) -> int | None:
        """The steps after which the env ends an episode, once what can be lifted is, if asked."""
        limits = [getattr(spec, "max_episode_steps", None) for spec in self._specs]
        limits = [*limits[:1], *(_pool_limit(self.vector),)] if len(set(limits)) == 1 else []
        if not (lifted and self.env_id):
            limited = (w for w in self.wrappers if isinstance(w, gym.wrappers.TimeLimit))
            limits += [wrapper._max_episode_steps for wrapper in limited]
        for policy in self.reset_policies() if resets else ():
            if isinstance(policy, FixedHorizon) and not (lifted and type(policy) is DefaultHorizon):
                limits.append(policy.horizon)
        return min(filter(None, limits), default=None) if self.alike else None

    def model(self, vouched: bool) -> tuple[Process | None, str]:
        """The process that is the whole truth about the env, or None and the reason."""
        if self.probe is None or not self.alike:
            return None, "its copies cannot be inspected, or differ; pass an id or a single env"
        core = self.probe.unwrapped
        if changing := known.changing_wrappers(self.probe):
            return None, f"the wrapper {changing[0]} may change what its table describes"
        if isinstance(core, ProcessEnv) and (self.bare or vouched):
            return core.process, ""
        if not hasattr(core, "P"):
            return None, "it has no table of transitions named P"
        if getattr(core, "fickle_passenger", False):
            return None, "with fickle_passenger=True, Taxi has dynamics that P does not show"
        if not (self.bare or vouched):
            return None, "its table P is not known to be the whole truth; if it is, pass model=True"
        return DecisionProcess.from_env(self.probe), ""

    @property
    def vectorised(self) -> bool:
        core = self.probe.unwrapped if self.bare else None
        return type(core).__name__ == "CartPoleEnv" and not getattr(core, "_sutton_barto_reward")  # noqa: B009

    def lanes(self, size: int, lifted: bool) -> Lanes:
        """Up to ``size`` lanes, or as many as the user built."""
        if self.vector is not None:
            return (VecEnvLanes if _is_vec_env(self.vector) else GymnasiumLanes)(self.vector)
        if self.vectorised and size > 1:
            return CartPoleLanes(self.probe.unwrapped, size)
        if self.bare:
            return CopyLanes([self.twin() for _ in range(size)], owned=True)
        if self.make is None:
            return CopyLanes(self.copies[:size], owned=False)
        extra = {"max_episode_steps": -1} if lifted and self.env_id else {}
        built = [self.make(**extra)]
        while len(built) < size:
            built.append(self.make(**extra))
            if built[-1].unwrapped is built[0].unwrapped:  # the factory hands out one object
                return CopyLanes(built[:1], owned=False)
        return CopyLanes(built, owned=built[0].unwrapped is not self.probe.unwrapped)

    def twin(self) -> Any:
        """An unwrapped copy of a bare env. Its steps rebind attributes, so they can be shared."""
        twin = copy.copy(self.probe.unwrapped)
        vars(twin).update(vars(self.probe.unwrapped), render_mode=None, _np_random=None)
        for surface in vars(twin).keys() & {"screen", "window", "window_surface", "clock"}:
            setattr(twin, surface, None)
        return twin


def _is_scalar(env: Any) -> bool:
    return isinstance(env, gym.Env) and not isinstance(env, VectorEnv)  # EnvPool's are both


def _is_vec_env(env: Any) -> bool:
    module = sys.modules.get("stable_baselines3.common.vec_env")
    return module is not None and isinstance(env, module.VecEnv)


def _pool_limit(vector: Any) -> int | None:
    """EnvPool's time limit."""
    limit = pool_config(vector).get("max_episode_steps")
    return limit if limit and limit < 2**31 - 1 else None


def _copies_inside(vector: Any) -> list[Any]:
    """Scalar envs equivalent to a vector env's copies, which step with no waste or rounding."""
    name = f"{type(vector).__module__}.{type(vector).__name__}"
    if type(vector) is SyncVectorEnv or name.endswith("vec_env.dummy_vec_env.DummyVecEnv"):
        return list(vector.envs)
    if name == "gymnasium.envs.classic_control.cartpole.CartPoleVectorEnv":
        scalar = gym.make("CartPole-v1", max_episode_steps=vector.max_episode_steps)
        copy_physics(vector, scalar.unwrapped)
        return [scalar]
    *wrappers, core = layers(vector)
    if type(core) is ProcessVectorEnv and all(type(w) is VectorResettedChain for w in wrappers):
        env = ProcessEnv(core.process)
        env.spec = core.spec
        return [ResettedChain(env, wrappers[0].reset_policy) if wrappers else env]
    return []


def _signature(env: Any) -> str:
    """What must agree between copies for one of them to stand for all."""
    core = env.unwrapped
    parts: list[Any] = [(type(w), vars(w).get("_max_episode_steps")) for w in layers(env)]
    if isinstance(core, ProcessEnv):
        finite = isinstance(core.process, DecisionProcess)
        arrays = (*core.process.outcomes, core.process.initial) if finite else ()  # type: ignore[union-attr]
        parts += [core.process, *(hash(array.tobytes()) for array in arrays)]
    elif known.is_known(core):
        constants = {k: v for k, v in vars(core).items() if type(v) is float and k != "last_u"}
        parts += [constants, getattr(core, "P", None), getattr(core, "_sutton_barto_reward", None)]
    return repr(parts)
