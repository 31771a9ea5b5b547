"""Looking at a model in training without disturbing it."""

import math
import zlib

import gymnasium as gym
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from evaluators.policies.sb3.agent import Agent
from evaluators.policies.sb3.models import as_agent, model_agent
from evaluators.policies.sb3.vec_wrappers import split_off_stages
from evaluators.simulators.source import Source
from evaluators.simulators.stacks import Stack


def calls_left(model: BaseAlgorithm) -> int:
    """The calls of a callback left in this ``learn``, which always finishes its last rollout."""
    calls = math.ceil((model._total_timesteps - model.num_timesteps) / model.n_envs)
    rollout = _calls_per_rollout(model)
    return math.ceil(calls / rollout) * rollout


def _calls_per_rollout(model: BaseAlgorithm) -> int:
    if hasattr(model, "train_freq"):  # an off-policy algorithm
        return int(model.train_freq.frequency)
    return int(getattr(model, "n_steps", 1))  # ARS has no rollouts of a set length


def weights_checksum(model: BaseAlgorithm) -> int:
    """A number that changes with the weights."""
    arrays = (parameter.detach().cpu().numpy() for parameter in model.policy.parameters())
    return zlib.crc32(b"".join(array.tobytes() for array in arrays))


def current_agent(model: BaseAlgorithm, eval_source: Source) -> Agent:
    """The model with the training env's normaliser as it stands, frozen."""
    _, training_stages = split_off_stages(model.get_env())
    agent = model_agent(model, training_stages)
    return as_agent(agent, Stack.of(eval_source.built).stages)


def check_eval_env(eval_source: Source, training_env: VecEnv) -> None:
    """Refuse an evaluation env that is the training env, or that lacks one of its wrappers."""
    training = Stack.of(training_env)
    evaluation = Stack.of(eval_source.built)
    if _identities(training) & _identities(evaluation):
        raise ValueError(
            "eval_env is the training env, and evaluating there would corrupt its episodes; pass "
            "the env's id or another copy"
        )
    wrapper = _outermost_wrapper(training)
    if wrapper is not None and wrapper is not _outermost_wrapper(evaluation):
        raise ValueError(
            f"the training env is wrapped in {wrapper.__name__}, which cannot be carried over; "
            "pass a VecEnv that is wrapped in the same way"
        )
    if any(training_env.env_is_wrapped(gym.wrappers.NormalizeObservation)):
        raise ValueError(
            "each training env has its own NormalizeObservation, so there is no one normaliser "
            "to follow; use VecNormalize"
        )


def _outermost_wrapper(stack: Stack) -> type | None:
    """The class of the first wrapper that an agent's stages do not stand in for."""
    return type(stack.wrappers[0]) if stack.wrappers else None


def _identities(stack: Stack) -> set[int]:
    """Those of a vector env and of the envs inside it, or of a single env."""
    if stack.core is None:
        return set()
    envs = [stack.core, *vars(stack.core).get("envs", ())]
    return {id(env.unwrapped) for env in envs}
