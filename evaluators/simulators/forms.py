"""Choosing the `Simulator` for an env that is already built."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from evaluators.simulators import classes
from evaluators.simulators.instances import InstanceSimulator
from evaluators.simulators.kernels import CARTPOLE_CONSTANTS, copy_cartpole_constants
from evaluators.simulators.known import is_unpatched
from evaluators.simulators.local import GymCopy, LocalCopy, Setup
from evaluators.simulators.native_vector import NativeVectorSimulator
from evaluators.simulators.remote import remote_copies
from evaluators.simulators.simulator import Simulator
from evaluators.simulators.stacks import Stack
from evaluators.simulators.vectors import AnyVectorEnv, is_vec_env
from evaluators.simulators.wrapped_vector import WrappedVectorSimulator
from mcp_gym.aliases import Env
from mcp_gym.envs.base import ProcessEnv, ProcessVectorEnv

#: Opens a simulator over one env, for one evaluation.
Opener = Callable[[Setup], Simulator]

_STEPPING_METHODS = {"reset", "reset_async", "reset_wait", "step", "step_async", "step_wait"}
_KNOWN_LIBRARIES = ("gymnasium.", "stable_baselines3.", "mcp_gym.")


def opener_for(env: object) -> Opener | None:
    """How to open a built env, or None if it is no form of env. Each form has its case here."""
    # EnvPool's envs are both vector envs and envs, so this case comes first.
    if isinstance(env, VectorEnv) or is_vec_env(env):
        return partial(_open_vector_env, env)
    if isinstance(env, gym.Env):
        return partial(_open_single_env, env)
    return None


def _open_single_env(env: Env, setup: Setup) -> Simulator:
    core: Any = env.unwrapped
    if classes.JAX_ENV.has_instance(core):
        core.refresh()  # its functions may read values that have changed since they were traced
    return InstanceSimulator([LocalCopy(env, setup)], setup)


def _open_vector_env(env: AnyVectorEnv, setup: Setup) -> Simulator:
    stack = Stack.of(env)
    if stack.is_separable:
        inner_setup = setup._replace(chain=stack.reset_policy, added_keys=stack.added_keys)
        copies = _copies_inside(stack.core, inner_setup)
        if copies:
            return InstanceSimulator(copies, inner_setup, stack.stages)
    if setup.wrappers:
        raise ValueError(
            f"the agent was trained with {setup.wrappers[0].name}, which cannot be put inside this "
            "vector env; pass an id, or wrap each copy and load the agent with wrapped=True"
        )
    if not classes.CARTPOLE_VECTOR_ENV.is_type_of(stack.core):
        copies = _copies_inside(stack.core, setup)
        # The wrappers expect every copy, so one env that stands for them all will not do.
        if len(copies) == getattr(stack.core, "num_envs", None):
            return WrappedVectorSimulator(copies, setup, stack)
    return NativeVectorSimulator(setup, stack)


def _copies_inside(core: AnyVectorEnv, setup: Setup) -> Sequence[GymCopy]:
    """Copies that stand for those of an unwrapped vector env. Empty if it cannot be taken apart."""
    if not _steps_as_in_its_library(core):
        return []
    if isinstance(core, AsyncVectorEnv) or classes.SUBPROC_VEC_ENV.has_instance(core):
        return remote_copies(core, setup)
    envs = _single_envs_for(core)
    if len({id(env.unwrapped) for env in envs}) < len(envs):
        raise ValueError("env holds the same environment twice; build a new one for each copy")
    return [LocalCopy(env, setup) for env in envs]


def _single_envs_for(core: Any) -> list[Env]:
    """The envs inside a vector env, or one env that is known to do what each of its copies does."""
    if isinstance(core, SyncVectorEnv) or classes.DUMMY_VEC_ENV.has_instance(core):
        return list(core.envs)
    if type(core) is ProcessVectorEnv:
        process_env = ProcessEnv(core.process)
        process_env.spec = core.spec
        return [process_env]
    if classes.CARTPOLE_VECTOR_ENV.is_type_of(core) and _has_one_physics(core):
        cartpole = gym.make("CartPole-v1", max_episode_steps=core.max_episode_steps)
        copy_cartpole_constants(core, cartpole.unwrapped)
        cartpole.unwrapped.spec = core.spec
        return [cartpole]
    if classes.JAX_VECTOR_ENV.has_instance(core):
        from evaluators.simulators.jax.env import stand_in_for  # JAX is optional

        return [stand_in_for(core)]
    return []


def _has_one_physics(cartpole: VectorEnv) -> bool:
    """False if the user has set an array of forces or lengths, to vary them between copies."""
    return all(np.ndim(getattr(cartpole, name)) == 0 for name in CARTPOLE_CONSTANTS)


def _steps_as_in_its_library(core: AnyVectorEnv) -> bool:
    """Whether no subclass or patch has changed how a library's vector env steps or resets."""
    for cls in type(core).__mro__:
        is_from_library = cls.__module__.startswith(_KNOWN_LIBRARIES)
        if not is_from_library and _STEPPING_METHODS & vars(cls).keys():
            return False
    return is_unpatched(core)
