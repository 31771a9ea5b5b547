"""Stock networks are run without ``predict``, and must act as it does."""

import copy
import functools

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.distributions import DiagGaussianDistribution

from evaluators import Mean, RiskEvaluator, episode_seeds, read_log
from evaluators.policies.sb3.direct import DirectNetwork
from evaluators.sb3 import Agent

pytestmark = pytest.mark.usefixtures("brief_ageing")
STEPS = 20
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
    env, totals = gym.make(env_id, max_episode_steps=STEPS), []
    for episode in range(episodes):
        observation, _ = env.reset(seed=episode_seeds(0, episode).env)
        total, over = 0.0, False
        while not over:
            action, _ = model.predict(observation, deterministic=True)
            observation, reward, terminated, truncated, _ = env.step(action)
            total, over = total - float(reward), terminated or truncated
        totals.append(total)
    return totals


def evaluate(model, env_id, **options):
    evaluator = RiskEvaluator(env_id, Mean(), env_kwargs={"max_episode_steps": STEPS}, **options)
    return evaluator.evaluate(model, 5, seed=0)


def totals(model, env_id, **options):
    return list(evaluate(model, env_id, **options).sample.totals)


@pytest.mark.parametrize("name", MODELS)
def test_it_acts_as_predict_does(name):
    model, env_id = model_of(name)
    with torch.no_grad():
        assert DirectNetwork.of(model.policy) is not None
    expected = by_predict(model, env_id, 5)
    assert totals(model, env_id, n_envs=1) == expected
    assert totals(model, env_id) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("name", ["squashed", "SAC", "TD3"])
def test_an_action_is_at_its_limit_in_a_batch_whenever_it_is_in_predict(name):
    model, env_id = model_of(name)
    actor = model.policy.action_net if name == "squashed" else model.actor.mu
    *_, last = (layer for layer in actor.modules() if isinstance(layer, torch.nn.Linear))
    last.weight.data[:] = 0
    last.bias.data[:] = -9.5  # whose tanh is -1 in torch, and the next float in numpy
    assert model.predict(np.zeros(3), deterministic=True)[0] == -2

    report = evaluate(model, env_id, cost=lambda seen, action, *rest: float(action[0] == -2))
    assert report.collection.batched
    assert set(report.sample.totals) == {STEPS}


def test_logits_that_round_to_one_probability_are_a_tie_as_in_predict():
    model, _ = model_of("classifier")
    model.policy.action_net.weight.data[:] = 0
    model.policy.action_net.bias.data[:] = torch.tensor([0, 1e-3])
    with torch.no_grad():
        direct = DirectNetwork.of(model.policy)
    observation = np.zeros((1, 4))
    assert direct(observation, exact=True) == 1

    model.policy.action_net.bias.data[1] = 1e-9
    assert model.predict(observation, deterministic=True)[0] == 0
    assert direct(observation, exact=True) is None


def test_a_patched_library_is_followed(monkeypatch):
    model, env_id = model_of("Gaussian")
    monkeypatch.setattr(DiagGaussianDistribution, "mode", lambda self: -self.distribution.mean)
    assert totals(model, env_id, n_envs=1) == by_predict(model, env_id, 5)


@pytest.mark.parametrize("where", ["model", "model's class", "network", "network's class"])
def test_a_decorated_predict_is_followed(where, monkeypatch):
    model, env_id = model_of("Gaussian")
    owner = model if where.startswith("model") else model.policy
    if where.endswith("class"):
        owner = type(owner)
    predict = owner.predict
    undecorated = by_predict(model, env_id, 5)

    @functools.wraps(predict)
    def shielded(*arguments, **options):
        actions, state = predict(*arguments, **options)
        observation = next(item for item in arguments if isinstance(item, np.ndarray))
        is_real = np.isclose(np.hypot(observation[..., :1], observation[..., 1:2]), 1)
        return np.where(is_real, 1, actions), state  # so no made-up observation shows it

    monkeypatch.setattr(owner, "predict", shielded)
    assert totals(model, env_id) == by_predict(model, env_id, 5) != undecorated
    log = RiskEvaluator(env_id, Mean(), horizon=2).log("random", 2, seed=0)
    with pytest.raises(ValueError, match="by code of its own"):
        read_log(log, behaviour="probability", target=model)


def test_a_hook_on_a_layer_is_followed():
    model, env_id = model_of("Gaussian")
    unhooked = by_predict(model, env_id, 5)

    def push_if_real(layer, inputs, output):
        (x,) = inputs
        is_real = torch.isclose(x[:, :2].norm(dim=1, keepdim=True), torch.ones(1))
        return output + is_real  # so no made-up observation shows it

    model.policy.mlp_extractor.policy_net[0].register_forward_hook(push_if_real)
    assert totals(model, env_id, n_envs=1) == by_predict(model, env_id, 5) != unhooked


def test_an_agent_with_a_predict_of_its_own_is_refused():
    class Shielded(Agent):
        def predict(self, observation, *arguments, **options):
            return np.zeros(1), None

    model, env_id = model_of("Gaussian")
    with pytest.raises(TypeError, match=r"overrides Agent\.predict"):
        evaluate(Shielded(model.policy, "PPO"), env_id)


@pytest.mark.parametrize("name", ["classifier", "Gaussian"])
def test_an_observation_that_is_not_a_number_is_left_to_predict(name):
    model, _ = model_of(name)
    with torch.no_grad():
        batch = np.full((1, *model.observation_space.shape), np.nan)
        assert DirectNetwork.of(model.policy)(batch, exact=True) is None
