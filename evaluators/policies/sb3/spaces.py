"""Refusing an env whose spaces are not those that an agent was trained in."""

from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict
from stable_baselines3.common.preprocessing import is_image_space

from evaluators.policies.base import Spaces
from evaluators.policies.sb3.agent import Agent
from evaluators.policies.sb3.vec_wrappers import by_key

Shape = tuple[int, ...]


def check_spaces(agent: Agent, spaces: Spaces) -> None:
    _check_actions(agent.policy.action_space, spaces.action)
    wanted, given = by_key(agent.policy.observation_space), by_key(spaces.observation)
    shapes = _prepared_shapes(agent, given)
    hint = ""
    if wanted.keys() == given.keys():
        misfits = [key for key in wanted if not _fits(wanted[key], given[key], shapes[key])]
        if not misfits:
            return
        hint = _stacking_hint(wanted[misfits[0]].shape, shapes[misfits[0]])
    raise ValueError(
        f"the agent observes {_brief(agent.policy.observation_space)}, but the env gives "
        f"{_brief(spaces.observation)}; use the env it was trained on{hint}"
    )


def _check_actions(wanted: Space[Any], given: Space[Any]) -> None:
    fits = wanted.shape == given.shape and _counts(wanted) == _counts(given)
    if fits and isinstance(wanted, Box) and isinstance(given, Box):
        fits = np.allclose([wanted.low, wanted.high], [given.low, given.high])
    if not fits:
        raise ValueError(
            f"the agent acts in {wanted}, but the env takes {given}; use the env it was trained on"
        )


def _prepared_shapes(agent: Agent, spaces: dict[str, Space[Any]]) -> dict[str, Shape]:
    """The shapes of the env's observations after the agent's stages."""
    batch = {key: np.zeros((1, *(space.shape or ())), space.dtype) for key, space in spaces.items()}
    for stage in agent.stages:
        batch = stage.start(1)(batch, np.zeros(1, np.intp), np.ones(1, bool))
    return {key: value.shape[1:] for key, value in batch.items()}


def _fits(wanted: Any, given: Space[Any], shape: Shape) -> bool:
    # predict moves the channels of an image by itself
    turned = is_image_space(wanted) and shape == (*wanted.shape[1:], wanted.shape[0])
    return _counts(wanted) == _counts(given) and (shape == wanted.shape or turned)


def _stacking_hint(wanted: Shape, given: Shape) -> str:
    frames, rest = divmod(int(np.prod(wanted)), int(np.prod(given)))
    if not given or frames < 2 or rest:
        return ""
    return f"; if it was trained on stacked frames, load it with frame_stack={frames}"


def _counts(space: Space[Any]) -> list[int] | None:
    """The number of values in each part of a discrete space."""
    counts = getattr(space, "nvec", getattr(space, "n", None))
    return None if counts is None else list(np.ravel(counts))


def _brief(space: Space[Any]) -> str:
    if isinstance(space, Dict):
        return "{" + ", ".join(f"{key}: {_brief(value)}" for key, value in space.items()) + "}"
    return f"a Box of shape {space.shape}" if isinstance(space, Box) else str(space)
