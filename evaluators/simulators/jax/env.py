"""`JaxEnv`: a functional env as a Gymnasium env. Stepping it is the plain run."""

import copy
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import jax
import numpy as np
from gymnasium.envs.functional_jax_env import FunctionalJaxEnv, FunctionalJaxVectorEnv

from evaluators.simulators import known
from evaluators.simulators.jax.dynamics import Dynamics, EpisodeState, Fault
from evaluators.simulators.jax.interfaces import FUNC_ENV_METHODS, Interface, interface_of
from evaluators.tracing.actions import conform_action
from evaluators.tracing.keys import seed_words
from evaluators.tracing.reachable import ReachableState, Sealed
from evaluators.tracing.traced import Traced, Tree
from mcp_gym import checks as check
from mcp_gym.aliases import Action, Array, Env, Observation
from mcp_gym.chain import layers

_N_SEEDS = 2**64
_jitted_call = jax.jit(Traced.__call__)


@dataclass
class _Derived:
    """What has been worked out from the user's env, which holds while ``state`` is unchanged."""

    state: ReachableState
    interface: Interface
    dynamics: Dynamics | None = None


class JaxEnv(gym.Env[Observation, Action], Sealed):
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

    def __init__(
        self, env: object, params: Tree = None, *, max_episode_steps: int | None = None
    ) -> None:
        env_id = env if isinstance(env, str) else None
        if isinstance(env, str | gym.Env):
            env, registered_limit = _unwrap_func_env(env)
            if max_episode_steps is None:
                max_episode_steps = registered_limit
        if max_episode_steps is not None:
            check.integer("max_episode_steps", max_episode_steps, most=check.MAX_STEPS)
        self.env = env
        self.params = params
        self.max_episode_steps = max_episode_steps
        self.name = env_id or str(getattr(env, "name", type(env).__name__))
        self.metadata = {"render_modes": ["rgb_array"] if _can_draw(env) else []}
        self._episode: EpisodeState | None = None
        self._derived: _Derived | None = self._derive()

    def __getstate__(self) -> dict[str, Any]:
        """A copy makes its own trace."""
        return {**vars(self), "_derived": None}

    def __repr__(self) -> str:
        return f"JaxEnv({self.name})"

    def public_parts(self) -> list[object]:
        return [self.env, self.params, self.max_episode_steps]

    def refresh(self) -> None:
        """Take the env and its parameters as they are now. Each evaluation begins with this."""
        self._derived = self._derive()

    @property
    def time_limit(self) -> int | None:
        """The most steps that an episode can take."""
        limits = (self._current.interface.time_limit, self.max_episode_steps)
        return min((limit for limit in limits if limit is not None), default=None)

    @property
    def hides_last_observation(self) -> bool:
        """Whether an episode's last step shows the first observation of another episode."""
        # Only a wrapped env can, and asking that first spares the others a trace.
        return self._current.interface.is_wrapped and self.dynamics.hides_last_observation

    @property
    def dynamics(self) -> Dynamics:
        """The env's trace, which is made when it is first needed."""
        derived = self._current
        if derived.dynamics is None:
            derived.dynamics = Dynamics.of(derived.interface, self.max_episode_steps, self.name)
            derived.state = ReachableState(self)  # a first call may have built something
        return derived.dynamics

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is None:
            seed = int(self.np_random.integers(_N_SEEDS, dtype=np.uint64))
        if self._derived is None or not self._derived.state.same_as(ReachableState(self)):
            self.refresh()
        self._episode, observation = _jitted_call(self.dynamics.start, seed_words(seed % _N_SEEDS))
        return to_numpy(observation), {}

    def step(self, action: Action) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if self._episode is None:
            raise gym.error.ResetNeeded("call reset() before step()")
        action = conform_action(action, self.action_space)
        result = _jitted_call(self.dynamics.step, self._episode, action)
        self._episode = result.episode
        shown = to_numpy(result._replace(episode=None))  # the state stays on the device
        if shown.fault != Fault.NONE:
            raise Fault(shown.fault).error(action)
        reward = float(shown.reward)
        return shown.observation, reward, bool(shown.terminated), bool(shown.truncated), shown.info

    def render(self) -> Any:
        if self._episode is None:
            return None
        return self.picture(self._episode)

    def picture(self, episode: EpisodeState) -> Array | None:
        """A drawing of any episode of this env, if it can make one."""
        if not _can_draw(self.env):
            return None
        return self._current.interface.picture(episode.state)

    @property
    def _current(self) -> _Derived:
        if self._derived is None:
            self._derived = self._derive()
        return self._derived

    def _derive(self) -> _Derived:
        interface = interface_of(self.env, self.params)
        self.observation_space, self.action_space = interface.spaces
        return _Derived(ReachableState(self), interface)


def stand_in_for(vector: FunctionalJaxVectorEnv[Any, Any, Any]) -> JaxEnv:
    """One copy of Gymnasium's vector env, which has put ``vmap`` around its env's functions."""
    env = copy.copy(vector.func_env)
    for name in (*FUNC_ENV_METHODS, "state_info"):
        setattr(env, name, getattr(env, name).__wrapped__)
    single = JaxEnv(env, max_episode_steps=vector.time_limit or None)  # it has 0 for no limit
    if vector.spec is not None:
        single.name = vector.spec.id
    return single


def to_numpy(tree: Tree) -> Tree:
    """As numpy's arrays, and as its scalars where an array has no axes."""
    return jax.tree.map(lambda leaf: np.array(leaf)[()], tree)


def _can_draw(env: object) -> bool:
    """Whether it overrides the ``render_image`` of its base class, which only raises."""
    defining_it = [kind for kind in type(env).__mro__ if "render_image" in vars(kind)]
    return len(defining_it) > 1


def _unwrap_func_env(env: str | Env) -> tuple[object, int | None]:
    """The ``FuncEnv`` in one of Gymnasium's JAX envs, and its time limit."""
    built = gym.make(env) if isinstance(env, str) else env
    core = built.unwrapped
    if not isinstance(core, FunctionalJaxEnv):
        raise TypeError(f"{env} is not written in JAX; give it to RiskEvaluator without JaxEnv")
    if changing := known.changing_wrappers(built):
        raise ValueError(f"the wrapper {changing[0]} cannot be compiled; put it around the JaxEnv")
    timers = [layer for layer in layers(built) if isinstance(layer, gym.wrappers.TimeLimit)]
    return core.func_env, min((timer._max_episode_steps for timer in timers), default=None)
