"""The envs and wrappers whose source we have read, and what that source proves.

An env is *known* if it is one of ours or one of Gymnasium's below, of that very class and with no
method replaced. It is *bare* if, besides, its wrappers only watch or limit episodes.
"""

import math
from collections.abc import Callable
from typing import Any

import gymnasium as gym

from evaluators.simulators.classes import MONITOR
from mcp_gym.aliases import Env
from mcp_gym.chain import ResettedChain, layers
from mcp_gym.envs.base import ProcessEnv
from mcp_gym.processes import DecisionProcess
from mcp_gym.remainders import StepRange
from mcp_gym.resets import ResetPolicy

_ZERO = (0.0, 0.0)
_ONE = (1.0, 1.0)
_MINUS_ONE = (-1.0, -1.0)
#: Room for the env's own rounding, part of which is in single precision.
_ROUNDING_MARGIN = 1 + 1e-6


def _acrobot(env: Env) -> StepRange:
    return StepRange(going=_ONE, ending=_ZERO)


def _blackjack(env: Any) -> StepRange:
    best_win = 1.5 if env.natural else 1.0
    return StepRange(going=_ZERO, ending=(-best_win, 1.0))


def _cartpole(env: Any) -> StepRange:
    if env._sutton_barto_reward:
        return StepRange(going=_ZERO, ending=_ONE)
    return StepRange(going=_MINUS_ONE, ending=_MINUS_ONE)


def _mountain_car(env: Env) -> StepRange:
    return StepRange(going=_ONE, ending=_ONE)


def _continuous_mountain_car(env: Env) -> StepRange:
    # The penalty is on the action as given, before it is clipped, so it has no upper bound.
    return StepRange(going=(0.0, math.inf), ending=(-100.0, math.inf))


def _pendulum(env: Any) -> StepRange:
    # Angle² + 0.1·speed² + 0.001·torque², each clipped; an episode starts at a speed of at most 1.
    worst = math.pi**2 + 0.1 * max(env.max_speed, 1) ** 2 + 0.001 * env.max_torque**2
    return StepRange(going=(0.0, worst * _ROUNDING_MARGIN), ending=None)


def _tabular(env: Any) -> StepRange:
    costs: set[float] = set()
    for by_action in env.P.values():
        for outcomes in by_action.values():
            # Subtracted, since negating a reward of zero would give -0.0.
            costs.update(0.0 - reward for _, _, reward, _ in outcomes)
    return StepRange.declared((min(costs), max(costs)))


#: The range of the negated reward in each of Gymnasium's known envs, by the name of its class.
_STEP_RANGES: dict[str, Callable[[Env], StepRange]] = {
    "AcrobotEnv": _acrobot,
    "BlackjackEnv": _blackjack,
    "CartPoleEnv": _cartpole,
    "CliffWalkingEnv": _tabular,
    "Continuous_MountainCarEnv": _continuous_mountain_car,
    "FrozenLakeEnv": _tabular,
    "MountainCarEnv": _mountain_car,
    "PendulumEnv": _pendulum,
    "TaxiEnv": _tabular,
}
#: Wrappers that only watch or limit episodes. SB3's ``Monitor`` is one too.
_WATCHERS = (
    gym.wrappers.OrderEnforcing,
    gym.wrappers.PassiveEnvChecker,
    gym.wrappers.RecordEpisodeStatistics,
    gym.wrappers.TimeLimit,
    ResettedChain,
)
#: The ``step`` methods of wrappers that take one step of their env, and pass on its reward.
_REWARD_KEEPING_STEPS = (
    gym.Wrapper.step,
    gym.ObservationWrapper.step,
    gym.ActionWrapper.step,
    gym.wrappers.FrameStackObservation.step,
    gym.wrappers.TimeAwareObservation.step,
)
#: Where the known envs keep their pygame objects.
_DISPLAY_ATTRIBUTES = {"screen", "window", "window_surface", "clock"}


def is_unpatched(layer: object) -> bool:
    """Whether no method is replaced on this object, nor ``step`` or ``reset`` on its classes."""
    cls = type(layer)
    if any(callable(getattr(cls, name, None)) for name in vars(layer)):
        return False
    for base in cls.__mro__:
        for name in vars(base).keys() & {"step", "reset"}:
            # A function keeps the globals of the module that wrote it, whatever it is renamed to.
            written_in = getattr(vars(base)[name], "__globals__", {}).get("__name__")
            if written_in != base.__module__:
                return False
    return True


def only_watches(wrapper: Env) -> bool:
    """Whether a wrapper does no more than watch or limit an episode."""
    if MONITOR.is_type_of(wrapper):
        return is_unpatched(wrapper) and not vars(wrapper)["reset_keywords"]
    return type(wrapper) in _WATCHERS and is_unpatched(wrapper)


def adds_statistics(wrapper: Env) -> bool:
    """Whether a wrapper puts ``episode`` in the info of an episode's last step."""
    is_gymnasiums = isinstance(wrapper, gym.wrappers.RecordEpisodeStatistics)
    return is_gymnasiums or MONITOR.has_instance(wrapper)


def keeps_rewards(wrapper: Env) -> bool:
    """Whether a wrapper passes on each reward, one for each step."""
    inherits_step = type(wrapper).step in _REWARD_KEEPING_STEPS and is_unpatched(wrapper)
    return inherits_step or only_watches(wrapper)


def is_known(core: Env) -> bool:
    """Whether an unwrapped env is known."""
    cls = type(core)
    is_gymnasiums = cls.__module__.startswith("gymnasium.envs.") and cls.__name__ in _STEP_RANGES
    return (is_gymnasiums or cls is ProcessEnv) and is_unpatched(core)


def is_bare(env: Env) -> bool:
    """Whether an env is a known one, under no wrapper that changes it."""
    return is_known(env.unwrapped) and not changing_wrappers(env)


def changing_wrappers(env: Env) -> list[str]:
    """The names of the wrappers that may do more than watch or limit an episode."""
    *wrappers, _ = layers(env)
    return [type(wrapper).__name__ for wrapper in wrappers if not only_watches(wrapper)]


def step_range(env: Env) -> StepRange | None:
    """The proved range of the negated reward, if the env is known and no wrapper may change it."""
    *wrappers, core = layers(env)
    if not is_known(core) or not all(map(keeps_rewards, wrappers)):
        return None
    if not isinstance(core, ProcessEnv):
        return _STEP_RANGES[type(core).__name__](core)
    if isinstance(core.process, DecisionProcess):
        return StepRange.of(core.process)
    return None


def endings(env: Env) -> tuple[int | ResetPolicy, ...]:
    """An env's time limits and reset policies, from the outside in."""
    found: list[int | ResetPolicy] = []
    for layer in layers(env):
        if isinstance(layer, gym.wrappers.TimeLimit):
            found.append(layer._max_episode_steps)
        elif isinstance(layer, ResettedChain):
            found.append(layer.reset_policy)
    return tuple(found)


def twin(env: Env) -> Env:
    """A shallow copy of a bare env, which ends episodes as it does.

    A known env makes its state anew at each reset, and never changes its tables or constants. So
    those can be shared, and a twin costs far less than building the env.
    """
    core = env.unwrapped
    copy: Env = object.__new__(type(core))
    vars(copy).update(vars(core), render_mode=None, _np_random=None)
    for name in vars(copy).keys() & _DISPLAY_ATTRIBUTES:
        setattr(copy, name, None)
    for ending in reversed(endings(env)):
        if callable(ending):
            copy = ResettedChain(copy, ending)
        else:
            copy = gym.wrappers.TimeLimit(copy, ending)
    return copy
