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
    costs = DecisionProcess.from_env(env).outcomes.cost
    return StepRange.declared((float(costs.min()), float(costs.max())))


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
_WATCHERS = {
    "gymnasium.wrappers.common.OrderEnforcing",
    "gymnasium.wrappers.common.PassiveEnvChecker",
    "gymnasium.wrappers.common.RecordEpisodeStatistics",
    "gymnasium.wrappers.common.TimeLimit",
    "stable_baselines3.common.monitor.Monitor",
}
_REWARD_KEEPING_STEPS = (
    gym.Wrapper.step,
    gym.ObservationWrapper.step,
    gym.ActionWrapper.step,
    gym.wrappers.FrameStackObservation.step,
    gym.wrappers.TimeAwareObservation.step,
)


def _unpatched(layer: Any) -> bool:
    return not any(callable(getattr(type(layer), name, None)) for name in vars(layer))


def _only_watches(wrapper: Any) -> bool:
    kind = type(wrapper)
    named = kind is ResettedChain or f"{kind.__module__}.{kind.__name__}" in _WATCHERS
    return named and _unpatched(wrapper) and not getattr(wrapper, "reset_keywords", ())


def is_known(core: Any) -> bool:
    """Whether an unwrapped env is ours or one of Gymnasium's above, and not a subclass."""
    kind = type(core)
    theirs = kind.__module__.startswith("gymnasium.envs.") and kind.__name__ in _STEP_RANGES
    return (theirs or kind is ProcessEnv) and _unpatched(core)


def changing_wrappers(env: Any) -> list[str]:
    """The names of the wrappers that do more than watch or limit an episode."""
    return [type(layer).__name__ for layer in layers(env)[:-1] if not _only_watches(layer)]


def step_range(env: Any) -> StepRange | None:
    """The proved range of the negated reward, unless a wrapper may change the reward."""
    *wrappers, core = layers(env)
    if not is_known(core) or not all(
        _only_watches(w) or (type(w).step in _REWARD_KEEPING_STEPS and _unpatched(w))
        for w in wrappers
    ):
        return None
    if isinstance(core, ProcessEnv):
        return StepRange.of(core.process) if isinstance(core.process, DecisionProcess) else None
    return _STEP_RANGES[type(core).__name__](core)
