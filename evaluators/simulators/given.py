"""Envs that the user built: one, the copies inside a vector env, or a native vector env."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from evaluators.seeding.held import held_generators
from evaluators.simulators import stacks
from evaluators.simulators.base import Copies, Lanes
from evaluators.simulators.copies import CopyLanes, GivenCopies
from evaluators.simulators.gated import Gate, GatedLanes, gated_core
from evaluators.simulators.kernels import CARTPOLE_CONSTANTS, copy_cartpole_constants
from evaluators.simulators.known import is_unpatched
from evaluators.simulators.local import LocalCopy, Overrides, Setup
from evaluators.simulators.lockstep import LockstepLanes
from evaluators.simulators.profile import Profile
from evaluators.simulators.remote import RemoteCopy, RemoteLanes, remote_copies
from evaluators.simulators.simulator import Simulator
from evaluators.simulators.stacks import Stack
from evaluators.simulators.vectors import Vector, is_functional_vector, pool_config
from mcp_gym.envs.base import ProcessEnv, ProcessVectorEnv

_DUMMY = "stable_baselines3.common.vec_env.dummy_vec_env.DummyVecEnv"
_SUBPROC = "stable_baselines3.common.vec_env.subproc_vec_env.SubprocVecEnv"
_CARTPOLE = "gymnasium.envs.classic_control.cartpole.CartPoleVectorEnv"
_NO_POOL_LIMIT = 2**31 - 1


def given_simulator(env: Any, setup: Setup) -> Simulator:
    if is_scalar(env):
        return GivenSimulator([LocalCopy(env, setup)], setup)
    stack = Stack.of(env)
    if stack.only_chains:
        inner_setup = setup._replace(chain=stack.reset_policy)
        if copies := _copies_inside(stack.core, inner_setup):
            return GivenSimulator(copies, inner_setup, stack)
    if setup.wrappers:
        raise ValueError(
            f"the agent was trained with {setup.wrappers[0].name}, which cannot be put inside this "
            "vector env; pass an id, or wrap each copy and load the agent with wrapped=True"
        )
    copies = [] if _name(stack.core) == _CARTPOLE else _copies_inside(stack.core, setup)
    if len(copies) == getattr(stack.core, "num_envs", None):
        return WrappedSimulator(copies, setup, stack)
    return NativeSimulator(setup, stack)


def is_scalar(env: object) -> bool:
    return isinstance(env, gym.Env) and not isinstance(env, gym.vector.VectorEnv)  # EnvPool is both


class GivenSimulator(Simulator):
    """The user's copies, each stepped by itself."""

    def __init__(
        self, copies: Sequence[LocalCopy | RemoteCopy], setup: Setup, stack: Stack | None = None
    ) -> None:
        self._copies, self.given = copies, len(copies)
        with ExitStack() as on_error:
            on_error.callback(self.close)
            profile = Profile.covering([copy.profile() for copy in copies])
            on_error.pop_all()
        originals = [copy.dressed for copy in copies if isinstance(copy, LocalCopy)]
        super().__init__(profile, setup, originals, () if stack is None else stack.stages)

    def copies(self, *, reuse: bool) -> Copies:
        return GivenCopies(self._copies)

    def lanes(self, size: int, *, reuse: bool) -> Lanes:
        kind = CopyLanes if self.originals else RemoteLanes
        space = self.profile.spaces.observation
        return kind(self.copies(reuse=True), space, self.given, distinct=True)

    def close(self) -> None:
        for copy in reversed(self._copies):
            copy.release()


class WrappedSimulator(GivenSimulator):
    """The user's copies, stepped through vector wrappers that change what they give."""

    def __init__(self, copies: Sequence[LocalCopy | RemoteCopy], setup: Setup, stack: Stack):
        super().__init__(copies, setup, stack)
        inner = self.profile
        gates = [Gate(copy, inner.spaces) for copy in copies]
        with ExitStack() as on_error:
            on_error.callback(self.close)
            vector, profile = _wrapped_vector(stack, gated_core(gates, stack.core), inner, setup)
            on_error.pop_all()
        raw = inner.monitored and not profile.whole_games
        self.generators = held_generators(*map(stacks.detached, stack.wrappers))
        self._lanes = GatedLanes(vector, gates, self.generators, raw=raw)
        self.wrappers_draw = self._lanes.wrappers_draw()
        self.profile = replace(profile, whole_games=profile.whole_games or inner.monitored)
        self.originals = ()

    def copies(self, *, reuse: bool) -> Copies:
        return self._lanes

    def lanes(self, size: int, *, reuse: bool) -> Lanes:
        return self._lanes


class NativeSimulator(Simulator):
    """A vector env that has no separate copies inside."""

    lockstep = True

    def __init__(self, setup: Setup, stack: Stack) -> None:
        core, pool = stack.core, pool_config(stack.core)
        spec = vars(core).get("spec")
        limit = pool.get("max_episode_steps") or getattr(spec, "max_episode_steps", None)
        limit = vars(core).get("max_episode_steps", limit) if _name(core) == _CARTPOLE else limit
        inner = Profile(
            name=getattr(spec, "id", None) or type(core).__name__,
            spaces=Vector.of(core).spaces,
            time_limit=limit if limit and limit < _NO_POOL_LIMIT else None,
            ours=isinstance(core, ProcessVectorEnv),
        )
        vector, profile = _wrapped_vector(stack, core, inner, setup)
        super().__init__(profile, setup, stages=stack.stages)
        self._lanes = LockstepLanes(vector)
        self.given, self.ignores_seeds = vector.size, bool(pool)
        self.generators = self._lanes.generators

    def copies(self, *, reuse: bool) -> Copies:
        return self._lanes

    def lanes(self, size: int, *, reuse: bool) -> Lanes:
        return self._lanes


def _wrapped_vector(
    stack: Stack, core: Any, inner: Profile, setup: Setup
) -> tuple[Vector, Profile]:
    """The stack's wrappers around ``core``, and the profile from outside them."""
    tap = None
    if parts := stacks.split_at_monitor(stack.wrappers):
        tap = stacks.Tap(stacks.rewrapped(parts[1], core))
        env = stacks.rewrapped(parts[0], tap)
    else:
        env = stacks.rewrapped(stack.wrappers, core)
    Overrides().prepare(env, setup)  # on our own copies of the wrappers, so never undone
    vector = Vector.of(env, tap)
    outside = replace(inner, spaces=vector.spaces, step_range=None, whole_games=tap is not None)
    return vector, outside.under(env, vector.size)


def _copies_inside(core: Any, setup: Setup) -> Sequence[LocalCopy | RemoteCopy]:
    """Copies that stand for a vector env's, or none if it is a simulator in its own right."""
    if not _steps_as_its_base(core):
        return []
    if isinstance(core, AsyncVectorEnv) or _is_a(core, _SUBPROC):
        return remote_copies(core, setup)
    envs = scalar_envs_inside(core)
    if len({id(env.unwrapped) for env in envs}) < len(envs):
        raise ValueError("env holds the same environment twice; build a new one for each copy")
    return [LocalCopy(env, setup) for env in envs]


def scalar_envs_inside(core: Any) -> list[gym.Env[Any, Any]]:
    if isinstance(core, SyncVectorEnv) or _is_a(core, _DUMMY):
        return list(core.envs)
    if type(core) is ProcessVectorEnv:
        env = ProcessEnv(core.process)
        env.spec = core.spec
        return [env]
    if _name(core) == _CARTPOLE and _has_one_physics(core):
        scalar = gym.make("CartPole-v1", max_episode_steps=core.max_episode_steps)
        copy_cartpole_constants(core, scalar.unwrapped)
        scalar.unwrapped.spec = core.spec
        return [scalar]
    if is_functional_vector(core):
        from evaluators.simulators.jax.env import stand_in_for  # JAX is optional

        return [stand_in_for(core)]
    return []


def _has_one_physics(cartpole: Any) -> bool:
    """Users give the vector env an array of forces or lengths, to vary them between copies."""
    return not any(np.ndim(getattr(cartpole, name)) for name in CARTPOLE_CONSTANTS)


def _steps_as_its_base(core: Any) -> bool:
    """Whether no subclass or patch has changed how a library's vector env steps or resets."""
    methods = {"reset", "reset_async", "reset_wait", "step", "step_async", "step_wait"}
    libraries = ("gymnasium.", "stable_baselines3.", "mcp_gym.")
    theirs = [kind for kind in type(core).__mro__ if not kind.__module__.startswith(libraries)]
    return is_unpatched(core) and not any(methods & vars(kind).keys() for kind in theirs)


def _is_a(value: object, name: str) -> bool:
    return any(f"{kind.__module__}.{kind.__name__}" == name for kind in type(value).__mro__)


def _name(value: object) -> str:
    return f"{type(value).__module__}.{type(value).__name__}"
