"""What the source of Gymnasium's own environments proves about their costs."""

import math
from collections.abc import Callable
from typing import Any

import gymnasium as gym

from mcp_gym.chain import ResettedChain, layers
from mcp_gym.envs.base import ProcessEnv
from mcp_gym.processes import DecisionProcess
from mcp_gym.remainders import StepRange

_ONE = (1.0, 1.0)


def _pendulum(env: Any) -> StepRange:
    # Angle² + 0.1·speed² + 0.001·torque², each clipped; an episode starts at a speed of at most 1.
    worst = math.pi**2 + 0.1 * max(env.max_speed, 1) ** 2 + 0.001 * env.max_torque**2
    return StepRange((0.0, worst * (1 + 1e-6)), None)


def _cartpole(env: Any) -> StepRange:
    if env._sutton_barto_reward:
        return StepRange((0.0, 0.0), _ONE)
    return StepRange((-1.0, -1.0), (-1.0, -1.0))


def _from_table(env: Any) -> StepRange:
    moves = (move for actions in env.P.values() for row in actions.values() for move in row)
    rewards = {reward for _, _, reward, _ in moves}
    return StepRange.declared((0.0 - max(rewards), 0.0 - min(rewards)))


#: The range of the negated reward, by class.
_STEP_RANGES: dict[str, Callable[[Any], StepRange]] = {
    "AcrobotEnv": lambda env: StepRange(_ONE, (0.0, 0.0)),
    "BlackjackEnv": lambda env: StepRange((0.0, 0.0), (-1.5 if env.natural else -1.0, 1.0)),
    "CartPoleEnv": _cartpole,
    "CliffWalkingEnv": _from_table,
    # The penalty is on the action as given, before it is clipped, so it has no upper bound.
    "Continuous_MountainCarEnv": lambda env: StepRange((0.0, math.inf), (-100.0, math.inf)),
    "FrozenLakeEnv": _from_table,
    "MountainCarEnv": lambda env: StepRange(_ONE, _ONE),
    "PendulumEnv": _pendulum,
    "TaxiEnv": _from_table,
}
_MONITOR = "stable_baselines3.common.monitor.Monitor"
_JAX_ENV = "evaluators.simulators.jax.env.JaxEnv"
_WATCHERS = {
    "gymnasium.wrappers.common.OrderEnforcing",
    "gymnasium.wrappers.common.PassiveEnvChecker",
    "gymnasium.wrappers.common.RecordEpisodeStatistics",
    "gymnasium.wrappers.common.TimeLimit",
    _MONITOR,
}
_REWARD_KEEPING_STEPS = (
    gym.Wrapper.step,
    gym.ObservationWrapper.step,
    gym.ActionWrapper.step,
    gym.wrappers.FrameStackObservation.step,
    gym.wrappers.TimeAwareObservation.step,
)


def is_unpatched(layer: Any) -> bool:
    """Whether no method has been replaced, on the object or on its class."""
    kind = type(layer)
    if any(callable(getattr(kind, name, None)) for name in vars(layer)):
        return False
    # A function keeps the globals of the module that wrote it, whatever it is renamed to.
    return all(
        getattr(vars(base)[name], "__globals__", {}).get("__name__") == base.__module__
        for base in kind.__mro__
        for name in vars(base).keys() & {"step", "reset"}
    )


def only_watches(wrapper: Any) -> bool:
    """Whether a wrapper does no more than watch or limit an episode."""
    kind = type(wrapper)
    named = kind is ResettedChain or _name(kind) in _WATCHERS
    return named and is_unpatched(wrapper) and not vars(wrapper).get("reset_keywords")


def keeps_rewards(wrapper: Any) -> bool:
    """Whether a wrapper passes on each reward, one for each step."""
    inherits_step = type(wrapper).step in _REWARD_KEEPING_STEPS and is_unpatched(wrapper)
    return inherits_step or only_watches(wrapper)


def is_monitor(wrapper: Any) -> bool:
    return any(_name(kind) == _MONITOR for kind in type(wrapper).__mro__)


def is_jax(core: Any) -> bool:
    """Whether an unwrapped env is a `JaxEnv`, found without loading JAX."""
    return any(_name(kind) == _JAX_ENV for kind in type(core).__mro__)


def is_known(core: Any) -> bool:
    """Whether an unwrapped env is ours or one of Gymnasium's above, and not a subclass."""
    kind = type(core)
    theirs = kind.__module__.startswith("gymnasium.envs.") and kind.__name__ in _STEP_RANGES
    return (theirs or kind is ProcessEnv) and is_unpatched(core)


def is_bare(env: Any) -> bool:
    """Whether an env is a known one, under no wrapper that changes it."""
    return is_known(env.unwrapped) and not changing_wrappers(env)


def changing_wrappers(env: Any) -> list[str]:
    return [type(layer).__name__ for layer in layers(env)[:-1] if not only_watches(layer)]


def step_range(env: Any) -> StepRange | None:
    """The proved range of the negated reward, unless a wrapper may change the reward."""
    *wrappers, core = layers(env)
    if not is_known(core) or not all(map(keeps_rewards, wrappers)):
        return None
    if isinstance(core, ProcessEnv):
        return StepRange.of(core.process) if isinstance(core.process, DecisionProcess) else None
    return _STEP_RANGES[type(core).__name__](core)


def endings(env: Any) -> tuple[Any, ...]:
    """An env's time limits and reset policies, from the outside in."""
    found: list[Any] = []
    for layer in layers(env):
        if isinstance(layer, gym.wrappers.TimeLimit):
            found.append(layer._max_episode_steps)
        elif isinstance(layer, ResettedChain):
            found.append(layer.reset_policy)
    return tuple(found)


def twin(env: Any) -> gym.Env[Any, Any]:
    """A light copy of a bare env, which ends episodes as it does.

    These envs rebind their state at each step and change nothing in place, so the rest is shared.
    """
    copy: Any = object.__new__(type(env.unwrapped))
    vars(copy).update(vars(env.unwrapped), render_mode=None, _np_random=None)
    for surface in vars(copy).keys() & {"screen", "window", "window_surface", "clock"}:
        setattr(copy, surface, None)
    for ending in reversed(endings(env)):
        wrap = ResettedChain if callable(ending) else gym.wrappers.TimeLimit
        copy = wrap(copy, ending)
    result: gym.Env[Any, Any] = copy
    return result


def _name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__name__}"
