"""Refusing an env whose spaces are not those that an agent was trained in."""

import math

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from stable_baselines3.common.preprocessing import is_image_space

from evaluators.policies.base import Spaces
from evaluators.policies.sb3.agent import Agent
from evaluators.policies.stages import by_key
from mcp_gym.aliases import Space

Shape = tuple[int, ...]


def check_spaces(agent: Agent, spaces: Spaces) -> None:
    """Raise unless the agent can act in an env with these spaces."""
    _check_actions(agent.policy.action_space, spaces.action)
    _check_observations(agent, spaces.observation)


def _check_actions(wanted: Space, given: Space) -> None:
    fits = wanted.shape == given.shape and _counts(wanted) == _counts(given)
    if fits and isinstance(wanted, Box) and isinstance(given, Box):
        fits = np.allclose([wanted.low, wanted.high], [given.low, given.high])
    if not fits:
        raise ValueError(
            f"the agent acts in {wanted}, but the env takes {given}; use the env it was trained on"
        )


def _check_observations(agent: Agent, space: Space) -> None:
    wanted = by_key(agent.policy.observation_space)
    given = by_key(space)
    shapes = _prepared_shapes(agent, given)
    problem = (
        f"the agent observes {_brief(agent.policy.observation_space)}, but the env gives "
        f"{_brief(space)}; use the env it was trained on"
    )
    if wanted.keys() != given.keys():
        raise ValueError(problem)
    for key, part in wanted.items():
        if not _fits(part, given[key], shapes[key]):
            raise ValueError(problem + _stacking_hint(part.shape, shapes[key]))


def _prepared_shapes(agent: Agent, spaces: dict[str, Space]) -> dict[str, Shape]:
    """The shapes of the env's observations after the agent's stages."""
    batch = {key: np.zeros((1, *(space.shape or ())), space.dtype) for key, space in spaces.items()}
    for stage in agent.stages:
        transform = stage.start(1)
        batch = transform(batch, np.zeros(1, np.intp), np.ones(1, bool))
    return {key: value.shape[1:] for key, value in batch.items()}


def _fits(wanted: Space, given: Space, prepared: Shape) -> bool:
    if _counts(wanted) != _counts(given):
        return False
    if prepared == wanted.shape:
        return True
    if isinstance(wanted, Box) and is_image_space(wanted):  # predict moves its channels first
        channels, height, width = wanted.shape
        return prepared == (height, width, channels)
    return False


def _stacking_hint(wanted: Shape, given: Shape) -> str:
    frames, remainder = divmod(math.prod(wanted), math.prod(given))
    if not given or frames < 2 or remainder:
        return ""
    return f"; if it was trained on stacked frames, load it with frame_stack={frames}"


def _counts(space: Space) -> list[int] | None:
    """The numbers that define a discrete space, or None for any other space."""
    if isinstance(space, MultiDiscrete):
        return list(np.ravel(space.nvec))
    if isinstance(space, Discrete | MultiBinary):
        return list(np.ravel(space.n))
    return None


def _brief(space: Space) -> str:
    if isinstance(space, Dict):
        parts = ", ".join(f"{key}: {_brief(part)}" for key, part in space.items())
        return f"{{{parts}}}"
    if isinstance(space, Box):
        return f"a Box of shape {space.shape}"
    return str(space)
