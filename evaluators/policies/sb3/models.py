"""Live SB3 models as agents."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from gymnasium.spaces import Box
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import TrainFreq, TrainFrequencyUnit

from evaluators.policies.sb3.agent import Agent
from evaluators.policies.sb3.network import Sb3Model, is_sb3_method
from evaluators.policies.sb3.vec_wrappers import split_off_stages
from evaluators.policies.stages import (
    Normalize,
    Stack,
    Stage,
    by_key,
    has_blank_normalizer,
    refuse_blank,
)
from mcp_gym.aliases import Array, Space


def as_agent(policy: Agent | Sb3Model, stages: Sequence[Stage]) -> Agent:
    """An agent, a model or a network, as an agent for an env whose wrappers apply ``stages``.

    One set of stages is used, and never two. An agent keeps its own if it has any. A model takes
    the env's, unless those lack a normaliser or frame stack that it was trained with.
    """
    if isinstance(policy, Agent):
        return _agent_in_env(policy, stages)
    if isinstance(policy, BaseAlgorithm):
        return _model_in_env(policy, stages)
    refuse_blank(stages)
    return Agent(policy, type(policy).__name__, tuple(stages))


def model_agent(model: BaseAlgorithm, stages: Sequence[Stage]) -> Agent:
    """A live model as an agent with just these stages."""
    agent = Agent(
        model,
        algorithm=type(model).__name__,
        stages=tuple(stages),
        gamma=getattr(model, "gamma", None),
        sde_sample_freq=noise_period(model.sde_sample_freq, _rollout_steps(model)),
    )
    if not is_sb3_method(model, "predict"):  # the user's own, so it is kept
        return agent
    # SB3's only calls the network's, and adds DQN's exploration, which we draw for each episode.
    exploration_rate = float(getattr(model, "exploration_rate", 0.0))
    return replace(agent, policy=model.policy, exploration_rate=exploration_rate)


def _agent_in_env(agent: Agent, stages: Sequence[Stage]) -> Agent:
    if type(agent).predict is not Agent.predict:
        raise TypeError(
            f"{type(agent).__name__} overrides Agent.predict, which an evaluator does not call; "
            "pass an object that holds the agent and has a predict of its own"
        )
    if _covers(agent.stages, stages):
        return agent
    if agent.stages:
        raise ValueError(
            "the env's vector wrappers differ from those that the agent brings; pass the env "
            "without VecNormalize and VecFrameStack"
        )
    refuse_blank(stages)
    if agent.trained_on_raw_observations:
        _refuse_normalizer(stages)
    return replace(agent, stages=tuple(stages))


def _model_in_env(model: BaseAlgorithm, stages: Sequence[Stage]) -> Agent:
    _, training_stages = split_off_stages(model.env)
    if _covers(stages, training_stages):
        refuse_blank(stages)
        if _was_trained_raw(model) and not _has(training_stages, Normalize):
            _refuse_normalizer(stages)
        agent = model_agent(model, stages)
    elif model.num_timesteps > 0 and has_blank_normalizer(training_stages):
        raise ValueError(
            "the model has been trained, but its VecNormalize has seen no data, so it would not "
            "get the observations that it was trained on; give it an env from VecNormalize.load, "
            "or open it with evaluators.sb3.load_agent(path, normalizer=...)"
        )
    else:
        agent = model_agent(model, training_stages)
    has_normalizer = agent.normalized or model.get_vec_normalize_env() is not None
    if not has_normalizer and _was_trained_normalized(model):
        raise ValueError(
            "the model was trained with VecNormalize, but no normaliser is given; open it with "
            "evaluators.sb3.load_agent(path, normalizer=...), where False means that only "
            "rewards were normalised"
        )
    return agent


def _refuse_normalizer(stages: Sequence[Stage]) -> None:
    """An env's normaliser may be there for another policy, such as an export in a gate."""
    if _has(stages, Normalize):
        raise ValueError(
            "the env is under VecNormalize, but the agent was trained without one; pass the env "
            "without it. If the agent does need it, give it to load_agent as normalizer="
        )


def _covers(stages: Sequence[Stage], others: Sequence[Stage]) -> bool:
    """Whether ``stages`` normalise if ``others`` do, and stack frames if ``others`` do."""
    return all(_has(stages, kind) for kind in (Normalize, Stack) if _has(others, kind))


def _has(stages: Sequence[Stage], kind: type[Stage]) -> bool:
    return any(isinstance(stage, kind) for stage in stages)


def _was_trained_raw(model: BaseAlgorithm) -> bool:
    """Only an on-policy model can show that it had no normaliser."""
    is_on_policy = not isinstance(model, OffPolicyAlgorithm)
    return is_on_policy and model.num_timesteps > 0 and not _was_trained_normalized(model)


def _was_trained_normalized(model: BaseAlgorithm) -> bool:
    # An on-policy model keeps the raw observation only under a normaliser; the others always do.
    if isinstance(model, OffPolicyAlgorithm):
        return shows_normalising(model.observation_space, model._last_obs, model._last_original_obs)
    return model._last_original_obs is not None


def shows_normalising(space: Space, seen: object, original: object) -> bool:
    """Whether the last observation that a model saw must have been normalised.

    The two cannot simply be compared, since they may be of different steps. So this asks whether
    ``seen`` could not have come from the env, though ``original`` could.
    """
    if seen is None or original is None:
        return False
    for key, box in by_key(space).items():
        seen_part = by_key(seen)[key]
        original_part = by_key(original)[key]
        if not isinstance(box, Box):
            continue
        if seen_part.shape[1:] != box.shape or original_part.shape[1:] != box.shape:
            continue
        was_cast = seen_part.dtype == np.float32 and original_part.dtype != np.float32
        left_the_box = _is_within(box, original_part) and not _is_within(box, seen_part)
        if was_cast or left_the_box:
            return True
    return False


def _is_within(box: Box, batch: Array) -> bool:
    return bool(((box.low <= batch) & (batch <= box.high)).all())


def noise_period(sde_sample_freq: int, rollout_steps: int | None) -> int:
    """The steps between draws of gSDE noise in training, or −1 for once in each episode.

    It is drawn at the start of each rollout too, and SAC's rollouts are one step by default.
    """
    periods = [steps for steps in (sde_sample_freq, rollout_steps) if steps and steps > 0]
    return min(periods, default=-1)


def _rollout_steps(model: BaseAlgorithm) -> int | None:
    """The steps in each rollout of training, or None if they are counted in episodes."""
    if not isinstance(model, OffPolicyAlgorithm):
        return getattr(model, "n_steps", None)
    schedule = model.train_freq
    if isinstance(schedule, TrainFreq) and schedule.unit == TrainFrequencyUnit.STEP:
        return int(schedule.frequency)
    return None
