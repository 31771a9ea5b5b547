"""Stock networks are run without ``predict``, and must act as it does."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.policies import ActorCriticPolicy

from evaluators import RiskEvaluator, episode_seeds
from evaluators.policies.sb3.direct import DirectNetwork

SMALL = {"buffer_size": 10, "policy_kwargs": {"net_arch": [16]}}
MODELS = {
    "classifier": (PPO, "CartPole-v1", {}),
    "Gaussian": (PPO, "Pendulum-v1", {}),
    "another activation": (A2C, "Pendulum-v1", {"policy_kwargs": {"activation_fn": torch.nn.ELU}}),
    "squashed": (PPO, "Pendulum-v1", {"use_sde": True, "policy_kwargs": {"squash_output": True}}),
    "DQN": (DQN, "CartPole-v1", SMALL),
    "SAC": (SAC, "Pendulum-v1", SMALL),
    "SAC with gSDE": (SAC, "Pendulum-v1", {"use_sde": True, **SMALL}),
    "TD3": (TD3, "Pendulum-v1", SMALL),
}


def model_of(name):
    algorithm, env_id, options = MODELS[name]
    return algorithm("MlpPolicy", env_id, seed=0, device="cpu", **copy.deepcopy(options)), env_id


def by_predict(model, env_id, episodes):
    env, totals = gym.make(env_id, max_episode_steps=20), []
    for episode in range(episodes):
        observation, _ = env.reset(seed=episode_seeds(0, episode).env)
        total, over = 0.0, False
        while not over:
            action, _ = model.predict(observation, deterministic=True)
            observation, reward, terminated, truncated, _ = env.step(action)
            total, over = total - float(reward), terminated or truncated
        totals.append(total)
    return totals


def totals(model, env_id, **options):
    evaluator = RiskEvaluator(env_id, env_kwargs={"max_episode_steps": 20}, **options)
    return list(evaluator.evaluate(model, 5, seed=0).sample.totals)


@pytest.mark.parametrize("name", MODELS)
def test_it_acts_as_predict_does(name):
    model, env_id = model_of(name)
    with torch.no_grad():
        assert DirectNetwork.of(model.policy) is not None
    expected = by_predict(model, env_id, 5)
    assert totals(model, env_id, n_envs=1) == expected
    assert totals(model, env_id) == pytest.approx(expected, rel=1e-5)


def test_a_patched_library_is_followed(monkeypatch):
    model, env_id = model_of("Gaussian")
    monkeypatch.setattr(ActorCriticPolicy, "_predict", lambda self, x, **_: -x[:, 2:])
    assert totals(model, env_id, n_envs=1) == by_predict(model, env_id, 5)


@pytest.mark.parametrize("name", ["classifier", "Gaussian"])
def test_an_observation_that_is_not_a_number_is_left_to_predict(name):
    model, _ = model_of(name)
    with torch.no_grad():
        batch = np.full((1, *model.observation_space.shape), np.nan)
        assert DirectNetwork.of(model.policy)(batch, exact=True) is None
