"""`JaxEnv`: a functional env as a Gymnasium env. Stepping it is the plain run."""

import copy
from typing import Any

import gymnasium as gym
import jax
import numpy as np
from gymnasium.envs.functional_jax_env import FunctionalJaxEnv, FunctionalJaxVectorEnv

from evaluators.simulators import known
from evaluators.simulators.jax.dynamics import Dynamics, Episode, Fault
from evaluators.simulators.jax.interfaces import FUNCTIONS, Interface
from evaluators.tracing.actions import conformed
from evaluators.tracing.keys import words
from evaluators.tracing.memory import Memory, Sealed
from evaluators.tracing.traced import Traced, Tree
from mcp_gym import checks as check
from mcp_gym.aliases import Array
from mcp_gym.chain import layers

_SEEDS = 2**64
_jitted = jax.jit(Traced.__call__)


class JaxEnv(gym.Env[Any, Any], Sealed):
    """An env that is written in JAX. With a `JaxPolicy`, whole episodes run on JAX's device.

    It is also an ordinary Gymnasium env, so any other policy or wrapper works with it.

    Parameters
    ----------
    env
        A gymnax env, with any of its wrappers; a Gymnasium ``FuncEnv``; or the id of one, such as
        ``"phys2d/Pendulum-v0"``, which needs flax.
    params
        Its parameters. By default, its ``default_params``.
    max_episode_steps
        A time limit. gymnax's envs have theirs in ``params``, and an id brings its own.
    """

    def __init__(self, env: Any, params: Any = None, *, max_episode_steps: int | None = None):
        self.name = env if isinstance(env, str) else ""
        if isinstance(env, str | gym.Env):
            env, registered_limit = _functional_inside(env)
            max_episode_steps = registered_limit if max_episode_steps is None else max_episode_steps
        if max_episode_steps is not None:
            check.integer("max_episode_steps", max_episode_steps, most=check.MAX_STEPS)
        self.env, self.params, self.max_episode_steps = env, params, max_episode_steps
        self.name = self.name or str(getattr(env, "name", type(env).__name__))
        self.metadata = {"render_modes": ["rgb_array"] if _draws(env) else []}
        self._seen: tuple[Memory, Interface] | None = None
        self._dynamics: Dynamics | None = None
        self._episode: Episode | None = None
        self.refresh()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_seen": None, "_dynamics": None}

    def __repr__(self) -> str:
        return f"JaxEnv({self.name})"

    def public_parts(self) -> list[object]:
        return [self.env, self.params, self.max_episode_steps]

    def refresh(self) -> None:
        """Take the env and its parameters as they are now. Each evaluation begins with this."""
        interface = Interface.of(self.env, self.params)
        self.observation_space, self.action_space = interface.spaces
        self._seen, self._dynamics = (Memory(self), interface), None

    @property
    def time_limit(self) -> int | None:
        """The most steps that an episode can take."""
        return min(filter(None, [self._interface.time_limit, self.max_episode_steps]), default=None)

    @property
    def hides_last_observation(self) -> bool:
        return self._interface.is_wrapped and self.dynamics.hides_last_observation

    @property
    def dynamics(self) -> Dynamics:
        if self._dynamics is None:
            interface = self._interface
            self._dynamics = Dynamics.of(interface, self.max_episode_steps, self.name)
            self._seen = Memory(self), interface  # a first call may have built something
        return self._dynamics

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is None:
            seed = int(self.np_random.integers(_SEEDS, dtype=np.uint64))
        if self._seen is None or not self._seen[0].same_as(Memory(self)):
            self.refresh()
        self._episode, observation = _jitted(self.dynamics.start, words(seed % _SEEDS))
        return on_host(observation), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._episode is None:
            raise gym.error.ResetNeeded("call reset() before step()")
        action = conformed(action, self.action_space)
        self._episode, *rest = _jitted(self.dynamics.step, self._episode, action)
        observation, reward, terminated, truncated, info, fault = on_host(rest)
        if fault:
            raise Fault(fault).error(action)
        return observation, float(reward), bool(terminated), bool(truncated), info

    def render(self) -> Any:
        return None if self._episode is None else self.picture(self._episode)

    def picture(self, episode: Episode) -> Array | None:
        return self._interface.picture(episode.state) if _draws(self.env) else None

    @property
    def _interface(self) -> Interface:
        if self._seen is None:
            self.refresh()
        assert self._seen is not None
        return self._seen[1]


def stand_in_for(vector: FunctionalJaxVectorEnv[Any, Any, Any]) -> JaxEnv:
    """One copy of Gymnasium's vector env, which has put ``vmap`` around its env's functions."""
    env = copy.copy(vector.func_env)
    for name in (*FUNCTIONS, "state_info"):
        setattr(env, name, getattr(env, name).__wrapped__)
    single = JaxEnv(env, max_episode_steps=vector.time_limit or None)
    single.name = getattr(vector.spec, "id", single.name)
    return single


def on_host(tree: Tree) -> Tree:
    """As numpy's arrays, and its scalars where there is one number."""
    return jax.tree.map(lambda leaf: np.array(leaf)[()], tree)


def _draws(env: object) -> bool:
    """Whether it has a way of drawing itself, beyond the one in its base class that raises."""
    return sum("render_image" in vars(kind) for kind in type(env).__mro__) > 1


def _functional_inside(env: str | gym.Env[Any, Any]) -> tuple[Any, int | None]:
    """The ``FuncEnv`` in one of Gymnasium's JAX envs, and its time limit."""
    built = gym.make(env) if isinstance(env, str) else env
    core = built.unwrapped
    if not isinstance(core, FunctionalJaxEnv):
        raise TypeError(f"{env} is not written in JAX; give it to RiskEvaluator without JaxEnv")
    if changing := known.changing_wrappers(built):
        raise ValueError(f"the wrapper {changing[0]} cannot be compiled; put it around the JaxEnv")
    timers = [layer for layer in layers(built) if isinstance(layer, gym.wrappers.TimeLimit)]
    return core.func_env, min((timer._max_episode_steps for timer in timers), default=None)
