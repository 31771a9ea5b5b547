"""The wrappers around a vector env: taking them off, and putting them on other copies."""

import copy
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from gymnasium.vector import VectorWrapper
from gymnasium.wrappers import vector as vector_wrappers

from evaluators.policies.stages import Stage
from evaluators.simulators.vectors import is_vec_env
from mcp_gym.chain import VectorResettedChain
from mcp_gym.resets import ResetPolicy

_WATCHERS = (vector_wrappers.RecordEpisodeStatistics, vector_wrappers.DictInfoToList)


class Stack(NamedTuple):
    """A vector env, taken apart.

    Attributes
    ----------
    stages
        What its outer wrappers do to observations. The policy applies these itself.
    wrappers
        The rest, from the outside in, which must be stepped.
    core
        What they wrap.
    """

    stages: tuple[Stage, ...]
    wrappers: list[Any]
    core: Any

    @classmethod
    def of(cls, env: Any) -> "Stack":
        stages: tuple[Stage, ...] = ()
        if is_vec_env(env):
            from evaluators.policies.sb3.vec_wrappers import peel

            env, stages = peel(env)
        while type(env) in _WATCHERS:
            env = env.env
        wrappers = []
        while link := _link(env):
            wrappers.append(env)
            env = getattr(env, link)
        return cls(stages, wrappers, env)

    @property
    def only_chains(self) -> bool:
        """Whether the wrappers do nothing that each copy could not do for itself."""
        return all(type(wrapper) in (VectorResettedChain, *_WATCHERS) for wrapper in self.wrappers)

    @property
    def reset_policy(self) -> ResetPolicy | None:
        chains = (w for w in self.wrappers if isinstance(w, VectorResettedChain))
        return next((chain.reset_policy for chain in chains), None)


def rewrapped(wrappers: Sequence[Any], core: Any) -> Any:
    """Shallow copies of the wrappers around another core, which leaves the user's as they are."""
    env = core
    for wrapper in reversed(wrappers):
        twin = object.__new__(type(wrapper))
        vars(twin).update(vars(wrapper))
        setattr(twin, _link(wrapper), env)
        env = twin
    return env


def detached(wrapper: Any) -> Any:
    """A shallow copy of a wrapper, around nothing."""
    return rewrapped([wrapper], None)


def split_at_monitor(wrappers: Sequence[Any]) -> tuple[list[Any], list[Any]] | None:
    """The wrappers outside the outermost ``VecMonitor`` and those inside it, if there is one."""
    module = sys.modules.get("stable_baselines3.common.vec_env")
    for index, wrapper in enumerate(wrappers):
        if module is not None and isinstance(wrapper, module.VecMonitor):
            return list(wrappers[:index]), list(wrappers[index + 1 :])
    return None


class Tap:
    """Stands where a ``Monitor`` did, and keeps the rewards that it would have seen."""

    def __init__(self, env: Any) -> None:
        self.venv, self.rewards = env, None

    def __getattr__(self, name: str) -> Any:
        if name == "venv":  # while being unpickled
            raise AttributeError(name)
        return getattr(self.venv, name)

    def step(self, actions: Any) -> Any:
        self.venv.step_async(actions)
        return self.step_wait()

    def step_wait(self) -> Any:
        result = self.venv.step_wait()
        self.rewards = copy.copy(result[1])
        return result


def _link(env: Any) -> str:
    """The attribute that holds what this wrapper wraps; empty if it is no wrapper."""
    if isinstance(env, VectorWrapper):
        return "env"
    return "venv" if is_vec_env(env) and "venv" in vars(env) else ""
