"""Looking at a model in training without disturbing it."""

import math
import zlib
from typing import Any

import gymnasium as gym
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecEnvWrapper

from evaluators.rollouts.agent import Agent
from evaluators.rollouts.sb3 import as_agent, model_agent, peel
from evaluators.rollouts.source import Source
from mcp_gym.chain import layers

_FOR_PLANNED = 0.9


class Looks:
    """Shares an error among evaluations whose number is not known in advance.

    Most goes evenly to those planned first. The j-th after them gets 1/(j(j + 1)) of the rest.
    """

    def __init__(self, error: float) -> None:
        self._error, self._planned, self.taken = error, 0, 0
        self._spent_planned = 0

    def plan(self, looks: int) -> None:
        self._planned = self._planned or looks

    @property
    def next_error(self) -> float:
        if self._spent_planned < self._planned:
            return self._error * _FOR_PLANNED / self._planned
        j = self.taken - self._spent_planned + 1
        return self._error * (1 - _FOR_PLANNED) / (j * (j + 1))

    def take(self) -> float:
        error = self.next_error
        self._spent_planned += self._spent_planned < self._planned
        self.taken += 1
        return error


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
    return as_agent(model_agent(model, peel(model.get_env())[1]), source.stages)


def check_env(training_env: Any, source: Source) -> None:
    """Refuse an evaluation env that is the training env, or that lacks one of its wrappers."""
    base = peel(training_env)[0]
    copies = vars(base.unwrapped).get("envs", [])
    theirs = {id(env.unwrapped) for env in (base, *copies)}
    ours = [env for env in (source.vector, source.probe, *source.copies) if env is not None]
    if any(id(env.unwrapped) in theirs for env in ours):
        raise ValueError(
            "eval_env is the training env, and evaluating there would corrupt its episodes; pass "
            "the env's id or another copy"
        )
    if isinstance(base, VecEnvWrapper) and type(source.vector) is not type(base):
        raise ValueError(
            f"the training env is wrapped in {type(base).__name__}, which cannot be carried over; "
            "pass a VecEnv that is wrapped in the same way"
        )
    if any(isinstance(x, gym.wrappers.NormalizeObservation) for env in copies for x in layers(env)):
        raise ValueError(
            "each training env has its own NormalizeObservation, so there is no one normaliser "
            "to follow; use VecNormalize"
        )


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
