"""Live and published models act in an evaluator as they do in SB3."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from evaluators import Mean, Report, RiskEvaluator
from evaluators.cli import main
from evaluators.sb3 import load_agent
from tests.sb3.setups import SETUPS, build, pendulum
from tests.support import ZOO


@pytest.mark.parametrize("name", SETUPS)
def test_actions_are_those_of_predict_behind_the_real_wrappers(name, tmp_path):
    model, make = build(name)
    model.learn(64)
    for parameter in model.policy.parameters():  # so that actions depend on the observation
        noise = torch.randn(parameter.shape, generator=torch.Generator().manual_seed(0))
        parameter.data += 0.1 * noise
    evaluator = RiskEvaluator(make, gamma=1)
    traces = evaluator.replay(
        evaluator.evaluate(model, 30, seed=0), model, episodes=range(0, 30, 6)
    )
    for trace in traces:
        script = iter([*trace.observations, trace.observations[0]])
        env = make()
        env.reset = lambda script=script, **_: (next(script), {})
        env.step = lambda action, script=script: (next(script), 0.0, False, False, {})
        wrapped = SETUPS[name][1](DummyVecEnv([lambda env=env: env]))
        if isinstance(wrapped, VecNormalize):
            wrapped.obs_rms, wrapped.training = model.get_vec_normalize_env().obs_rms, False
        masks = {"action_masks": env.action_masks()} if name == "maskable" else {}
        observation, state = wrapped.reset(), None
        for taken in trace.actions:
            action, state = model.predict(observation, state, deterministic=True, **masks)
            assert action[0] == pytest.approx(taken, abs=1e-4)
            observation = wrapped.step(action)[0]


def test_a_normaliser_is_frozen_never_forgotten_and_left_unchanged(tmp_path):
    model = build("ppo, normalised, gsde")[0].learn(64)
    model.save(tmp_path / "model")
    model.get_vec_normalize_env().save(tmp_path / "stats")
    loaded = PPO.load(tmp_path / "model")
    with pytest.raises(ValueError, match="no normaliser is given"):
        RiskEvaluator(pendulum).evaluate(loaded)
    env = VecNormalize.load(tmp_path / "stats", DummyVecEnv([pendulum]))
    count = env.obs_rms.count
    report = RiskEvaluator(env).evaluate(loaded, 50, seed=0)
    assert np.array_equal(
        report.sample.totals, RiskEvaluator(pendulum).evaluate(model, 50, seed=0).sample.totals
    )
    assert (env.obs_rms.count, env.training, env.norm_reward) == (count, True, True)
    assert "observations normalised" in " ".join(str(report).split())


@pytest.mark.parametrize("name", ["dqn, dict", "ppo, normalised, gsde", "sac, gsde"])
def test_each_stochastic_episode_has_its_own_noise_from_the_evaluations_seed(name):
    model, make = build(name)
    model.exploration_rate = 0.5 if "dqn" in name else 0.0

    class Frozen(gym.ObservationWrapper):
        def observation(self, observation):
            return fixed

    fixed = make().reset(seed=0)[0]
    evaluator = RiskEvaluator(
        lambda: Frozen(make()), horizon=1, cost=lambda o, action, *rest: np.sum(action)
    )
    first, again, other = (
        evaluator.evaluate(model, 250, seed=s, deterministic=False).sample.totals for s in (0, 0, 1)
    )
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    batches = first[:240].reshape(10, 24)  # the 24 lanes of one step share one call to the policy
    assert all(np.count_nonzero(batch != np.median(first)) >= 3 for batch in batches)
    assert "dqn" in name or len(set(first)) > 100


@pytest.mark.parametrize("algorithm", [PPO, DQN])
@pytest.mark.parametrize("deterministic", [True, False])
def test_a_model_on_discrete_observations_becomes_a_table(algorithm, deterministic):
    model = algorithm("MlpPolicy", "MCP-Commute-v0", seed=0)
    model.exploration_rate = 0.5 if algorithm is DQN else 0.0
    truth = RiskEvaluator("MCP-Commute-v0").exact(model, deterministic=deterministic)[Mean()]
    stepped = RiskEvaluator("MCP-Commute-v0", model=False).evaluate(
        model, 2000, seed=0, deterministic=deterministic
    )
    assert stepped[Mean()].low <= truth.high and truth.low <= stepped[Mean()].high


def test_a_models_own_predict_is_not_bypassed():
    class Shielded(PPO):
        def predict(self, observation, *arguments, **options):
            return np.ones(len(observation), int), None

    model = Shielded("MlpPolicy", "MCP-Commute-v0", seed=0)
    for deterministic in (True, False):
        report = RiskEvaluator("MCP-Commute-v0", gamma=1).evaluate(
            model, 20, deterministic=deterministic
        )
        assert set(report.sample.totals) == {6}


@pytest.mark.skipif(not ZOO.exists(), reason="the published agents are optional test data")
@pytest.mark.parametrize(
    ("run", "mean", "sd"),
    [  # the RL Zoo's published returns, from at least 750 episodes each
        ("a2c/Pendulum-v1", -163.0, 103),
        ("ppo/Pendulum-v1", -172.2, 104),
        ("ppo/MountainCar-v0", -110.4, 19),
        ("trpo/Acrobot-v1", -83.1, 19),
        ("ppo/CartPole-v1", 500, 0),
        ("dqn/CartPole-v1", 500, 0),
    ],
)
def test_zoo_agents_match_their_published_returns(run, mean, sd, tmp_path):
    env_id = run.split("/")[1]
    agent = f"{ZOO / run}_1"
    record = str(tmp_path / "report.json")
    episodes = 250 if sd else 25
    options = ["--gamma", "1", "--episodes", str(episodes), "--seed", "0", "--json", record]
    assert main(["audit", env_id, "--policy", agent, *options]) == 0
    standard_error = sd * (1 / episodes + 1 / 750) ** 0.5
    mean_return = -Report.from_json(record)[Mean()].estimate
    assert mean_return == pytest.approx(mean, abs=3 * standard_error)
    assert main(["replay", record, "--worst", "1", "--no-animation"]) == 0

    env = gym.make(env_id)
    observation, _ = env.reset(seed=0)
    action, _ = load_agent(agent).predict(observation, deterministic=True)
    assert env.action_space.contains(action)
