"""Looking at a model in training without disturbing it."""

import math
import zlib
from typing import Any

import gymnasium as gym
from stable_baselines3.common.logger import Logger

from evaluators.policies.sb3.agent import Agent
from evaluators.policies.sb3.models import as_agent, model_agent
from evaluators.policies.sb3.vec_wrappers import peel
from evaluators.simulators.source import Source
from evaluators.simulators.stacks import Stack


def calls_ahead(model: Any) -> int:
    """The callback calls left in this ``learn``, which always finishes its last rollout."""
    calls = math.ceil((model._total_timesteps - model.num_timesteps) / model.n_envs)
    rollout = (
        model.train_freq.frequency if hasattr(model, "train_freq") else getattr(model, "n_steps", 1)
    )
    return int(math.ceil(calls / rollout) * rollout)


def fingerprint(model: Any) -> int:
    """A number that changes with the weights."""
    weights = b"".join(p.detach().cpu().numpy().tobytes() for p in model.policy.parameters())
    return zlib.crc32(weights)


def current_agent(model: Any, source: Source) -> Agent:
    """The model with the training env's normaliser as it stands, frozen."""
    agent = model_agent(model, peel(model.get_env())[1])
    return as_agent(agent, Stack.of(source.built).stages)


def check_env(training_env: Any, source: Source) -> None:
    """Refuse an evaluation env that is the training env, or that lacks one of its wrappers."""
    training, evaluation = Stack.of(training_env), Stack.of(source.built)
    if _simulators(training) & _simulators(evaluation):
        raise ValueError(
            "eval_env is the training env, and evaluating there would corrupt its episodes; pass "
            "the env's id or another copy"
        )
    ours, theirs = (stack.wrappers[:1] for stack in (evaluation, training))
    if theirs and list(map(type, ours)) != list(map(type, theirs)):
        raise ValueError(
            f"the training env is wrapped in {type(theirs[0]).__name__}, which cannot be carried "
            "over; pass a VecEnv that is wrapped in the same way"
        )
    if any(training_env.env_is_wrapped(gym.wrappers.NormalizeObservation)):
        raise ValueError(
            "each training env has its own NormalizeObservation, so there is no one normaliser "
            "to follow; use VecNormalize"
        )


def _simulators(stack: Stack) -> set[int]:
    """The identities of a vector env and of the envs inside it, or of a single env."""
    if stack.core is None:
        return set()
    return {id(env.unwrapped) for env in (stack.core, *vars(stack.core).get("envs", ()))}


def dump(logger: Logger, values: dict[str, float], step: int) -> None:
    """Write a row of our own, and leave training's pending keys for its next one."""
    tables: list[dict[str, Any]] = [
        logger.name_to_value,
        logger.name_to_count,
        logger.name_to_excluded,
    ]
    pending = [dict(table) for table in tables]
    for table in tables:
        table.clear()
    try:
        for key, value in values.items():
            # SB3 would write Infinity, which is not JSON.
            logger.record(key, value, None if math.isfinite(value) else ("json", "tensorboard"))
        logger.record("time/total_timesteps", step, exclude="tensorboard")
        logger.dump(step)
    finally:
        for table, kept in zip(tables, pending, strict=True):
            table.clear()
            table.update(kept)
