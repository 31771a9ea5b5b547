"""Live SB3 models as agents."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from evaluators.policies.sb3.agent import Agent
from evaluators.policies.sb3.vec_wrappers import peel
from evaluators.policies.stages import Normalize, Stack, Stage, refuse_blank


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
    revealed = isinstance(policy, OnPolicyAlgorithm) and policy._last_original_obs is not None
    if revealed and not agent.normalized and policy.get_vec_normalize_env() is None:
        raise ValueError(
            "the model was trained with VecNormalize, but no normaliser is given; open it with "
            "evaluators.sb3.load_agent(path, normalizer=...), where False means that only "
            "rewards were normalised"
        )
    return agent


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
        model.sde_sample_freq,
    )
