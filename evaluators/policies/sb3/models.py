"""Live SB3 models as agents."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import TrainFrequencyUnit

from evaluators.policies.sb3.agent import Agent
from evaluators.policies.sb3.vec_wrappers import by_key, peel
from evaluators.policies.stages import Normalize, Stack, Stage, refuse_blank
from mcp_gym.aliases import Array


def as_agent(policy: Any, stages: Sequence[Stage]) -> Agent:
    """A model or policy as an agent. ``stages`` are those of the env that it will act in.

    An agent's own stages come first, then the env's, then those of the model's training env.
    """
    if isinstance(policy, Agent):
        kinds = [kind for kind in (Normalize, Stack) if _has(stages, kind)]
        covered = all(_has(policy.stages, kind) for kind in kinds)
        if not covered and policy.stages:
            raise ValueError(
                "the env's vector wrappers differ from those that the agent brings; pass the env "
                "without VecNormalize and VecFrameStack"
            )
        if covered:
            return policy
        refuse_blank(stages)
        return replace(policy, stages=tuple(stages))
    if not isinstance(policy, BaseAlgorithm):
        refuse_blank(stages)
        return Agent(policy, type(policy).__name__, tuple(stages))
    trained = peel(policy.env)[1] if policy.env is not None else ()
    lacking = any(_has(trained, kind) > _has(stages, kind) for kind in (Normalize, Stack))
    if not lacking:
        refuse_blank(stages)
    agent = model_agent(policy, trained if lacking else stages)
    revealed = policy._last_original_obs is not None
    if isinstance(policy, OffPolicyAlgorithm):  # which keeps that with or without a normaliser
        last = policy._last_obs, policy._last_original_obs
        revealed = shows_normalising(policy.observation_space, *last)
    if revealed and not agent.normalized and policy.get_vec_normalize_env() is None:
        raise ValueError(
            "the model was trained with VecNormalize, but no normaliser is given; open it with "
            "evaluators.sb3.load_agent(path, normalizer=...), where False means that only "
            "rewards were normalised"
        )
    return agent


def shows_normalising(space: Any, seen: Any, original: Any) -> bool:
    """Whether a model's last observation cannot be the env's own, though its original can."""
    if seen is None or original is None:
        return False
    for key, part in by_key(space).items():
        ours, raw = by_key(seen)[key], by_key(original)[key]
        if not isinstance(part, Box) or not ours.shape[1:] == raw.shape[1:] == part.shape:
            continue
        was_cast = ours.dtype == np.float32 and raw.dtype != np.float32
        if was_cast or (_within(part, raw) and not _within(part, ours)):
            return True
    return False


def _within(space: Box, batch: Array) -> bool:
    return bool(((space.low <= batch) & (batch <= space.high)).all())


def noise_period(sde_sample_freq: int, rollout_steps: int | None) -> int:
    """The steps between draws of gSDE noise in training, or −1 for once in each episode.

    It is drawn at the start of each rollout too, and SAC's rollouts are one step by default.
    """
    return min((steps for steps in (sde_sample_freq, rollout_steps or 0) if steps > 0), default=-1)


def _rollout_steps(model: Any) -> int | None:
    if not isinstance(model, OffPolicyAlgorithm):
        return getattr(model, "n_steps", None)
    frequency, unit = model.train_freq  # type: ignore[misc]
    return int(frequency) if unit == TrainFrequencyUnit.STEP else None


def _has(stages: Sequence[Stage], kind: type) -> bool:
    return any(isinstance(stage, kind) for stage in stages)


def model_agent(model: Any, stages: Sequence[Stage]) -> Agent:
    """A live model as an agent. One with a ``predict`` of its own keeps it."""
    standard = model.predict.__module__.startswith(("stable_baselines3.", "sb3_contrib."))
    return Agent(
        model.policy if standard else model,
        type(model).__name__,
        tuple(stages),
        getattr(model, "gamma", None),
        float(getattr(model, "exploration_rate", 0.0)) if standard else 0.0,
        noise_period(model.sde_sample_freq, _rollout_steps(model)),
    )
