"""The env wrappers that a saved agent can bring with it."""

import copy
import importlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from mcp_gym.aliases import Env
from mcp_gym.chain import layers

#: The module of each wrapper that is restored. No other is ever imported because a file names it.
MODULES = {
    "AtariWrapper": "stable_baselines3.common.atari_wrappers",
    "TimeFeatureWrapper": "sb3_contrib.common.wrappers",
}


class Wrapper(NamedTuple):
    """One of `MODULES`, with its arguments."""

    name: str
    arguments: dict[str, Any]

    @property
    def kind(self) -> Callable[..., Env]:
        """Its class."""
        module = importlib.import_module(MODULES[self.name])
        kind: Callable[..., Env] = getattr(module, self.name)
        return kind


def wrapped(env: Env, wrappers: Sequence[Wrapper]) -> Env:
    """The env under the wrappers that it lacks, with a ``Monitor`` inside them as in training."""
    present = {type(layer).__name__ for layer in layers(env)}
    missing = [wrapper for wrapper in wrappers if wrapper.name not in present]
    if not missing:
        return env
    from stable_baselines3.common.monitor import Monitor

    env = Monitor(env)
    # TimeFeatureWrapper rewrites the space of the env that it wraps, which may be the user's.
    env.observation_space = copy.deepcopy(env.observation_space)
    for wrapper in missing:
        try:
            env = wrapper.kind(env, **wrapper.arguments)
        except (AssertionError, AttributeError, TypeError) as error:
            raise ValueError(
                f"the agent was trained with {wrapper.name}, which does not fit this env "
                f"({error}); use the env that it was trained on"
            ) from error
    return env
