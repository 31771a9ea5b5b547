"""An agent runs as it was trained: with its normaliser, its env's arguments and its noise."""

import gymnasium as gym
import numpy as np
import pytest
import yaml
from gymnasium import spaces
from sb3_contrib import ARS
from stable_baselines3 import A2C, DQN, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from evaluators import RiskEvaluator
from evaluators.sb3 import load_agent
from tests.collect.traits import Walk, says
from tests.support import Scripted

ON = {"n_steps": 32, "batch_size": 32, "n_epochs": 1, "seed": 0}
OFF = {"buffer_size": 100, "learning_starts": 1000, "seed": 0}


def normalised(algorithm, env="CartPole-v1", **options):
    policy = "LinearPolicy" if algorithm is ARS else "MlpPolicy"
    return algorithm(policy, VecNormalize(make_vec_env(env, seed=0)), **options).learn(64)


@pytest.fixture(scope="module", params=[(DQN, OFF), (PPO, ON)], ids=["dqn", "ppo"])
def model(request):
    algorithm, options = request.param
    return normalised(algorithm, **options)


@pytest.mark.parametrize("name", ["agent_norm.pkl", "stats.pkl", "env_stats", "agent.pickle"])
def test_a_normaliser_is_known_by_its_contents(model, name, tmp_path):
    model.save(tmp_path / "agent.zip")
    model.get_vec_normalize_env().save(tmp_path / name)
    (stage,) = load_agent(tmp_path / "agent.zip").stages
    assert np.array_equal(stage.mean[""], model.get_vec_normalize_env().obs_rms.mean)
    (tmp_path / name).rename(tmp_path / "monday.pkl")
    with pytest.raises(ValueError, match=r"monday\.pkl may be another model's"):
        load_agent(tmp_path / "agent.zip")


@pytest.mark.parametrize(
    ("algorithm", "env", "options"),
    [(ARS, "CartPole-v1", {"n_delta": 2}), (SAC, Walk, OFF), (DQN, "MountainCar-v0", OFF)],
    ids=["ars", "sac, by its type", "dqn, by its bounds"],
)
def test_a_model_that_shows_it_was_normalised_needs_its_normaliser(
    algorithm, env, options, tmp_path
):
    normalised(algorithm, env, **options).save(tmp_path / "agent.zip")
    with pytest.raises(ValueError, match="trained with VecNormalize"):
        RiskEvaluator(env).evaluate(algorithm.load(tmp_path / "agent.zip"), 2)
    with pytest.raises(ValueError, match="trained with VecNormalize"):
        load_agent(tmp_path / "agent.zip")


@pytest.mark.parametrize(("algorithm", "env"), [(SAC, Walk), (DQN, "MountainCar-v0")])
def test_an_off_policy_model_with_no_normaliser_is_not_suspected(algorithm, env, tmp_path):
    algorithm("MlpPolicy", make_vec_env(env), **OFF).learn(64).save(tmp_path / "agent.zip")
    for policy in (algorithm.load(tmp_path / "agent.zip"), load_agent(tmp_path / "agent.zip")):
        assert "not normalised" in says(RiskEvaluator(env).evaluate(policy, 2))


def trained_with(folder, **env_kwargs):
    (folder / "Pendulum-v1").mkdir(parents=True)
    (folder / "Pendulum-v1/config.yml").write_text(yaml.safe_dump({"env_kwargs": env_kwargs}))
    PPO("MlpPolicy", "Pendulum-v1", seed=0).save(folder / "Pendulum-v1.zip")
    return load_agent(folder)


def test_a_zoo_runs_env_arguments_apply_in_python(tmp_path):
    light, heavy = trained_with(tmp_path / "a", g=2.0), trained_with(tmp_path / "b", g=20.0)

    def totals(env, agent=light, **options):
        report = RiskEvaluator(env, horizon=9, **options).evaluate(agent, 3, seed=0)
        return report.sample.totals.tolist()

    right = totals(gym.make("Pendulum-v1", g=2.0))
    assert totals("Pendulum-v1") == totals(lambda g=10: gym.make("Pendulum-v1", g=g)) == right
    assert totals("Pendulum-v1", heavy, env_kwargs={"g": 2.0}) == right
    assert totals("Pendulum-v1", heavy) != right
    for env in (
        gym.make("Pendulum-v1"),
        lambda: gym.make("Pendulum-v1"),
        make_vec_env("Pendulum-v1"),
    ):
        with pytest.raises(
            ValueError, match=r"trained with g=2\.0, but the env was built without g"
        ):
            totals(env)
    evaluator = RiskEvaluator("Pendulum-v1", horizon=9)
    reports = evaluator.compare({"agent": light, "random": "random"}, 3).reports
    assert [report.run["env"]["kwargs"] for report in reports.values()] == [{"g": 2.0}] * 2
    with pytest.raises(ValueError, match="different env arguments"):
        evaluator.compare([light, heavy])


@pytest.mark.parametrize(
    ("algorithm", "options", "period", "words"),
    [
        (SAC, {}, 1, "at every step"),
        (SAC, {"train_freq": 4, "sde_sample_freq": 8}, 4, "every 4 steps"),
        (SAC, {"train_freq": (1, "episode")}, 12, "once in each episode"),
        (A2C, {"n_steps": 6}, 6, "every 6 steps"),
        (PPO, {"sde_sample_freq": 3}, 3, "every 3 steps"),
    ],
)
def test_gsde_noise_is_drawn_as_often_as_in_training(algorithm, options, period, words, tmp_path):
    class Still(Scripted):
        observation_space = action_space = spaces.Box(-100, 100, (1,))

        def reset(self, **options):
            return np.ones(1, np.float32), super().reset(**options)[1]

        def step(self, action):
            return np.ones(1, np.float32), *super().step(action)[1:]

    env = Still([0.0] * 12)
    small = {"net_arch": [16]}
    model = algorithm("MlpPolicy", env, use_sde=True, seed=0, policy_kwargs=small, **options)
    model.save(tmp_path / "agent.zip")
    for policy in (model, load_agent(tmp_path / "agent.zip")):
        evaluator = RiskEvaluator(env)
        report = evaluator.evaluate(policy, 2, deterministic=False)
        actions = np.ravel(evaluator.replay(report, policy, worst=1)[0].actions)
        assert list(np.flatnonzero(np.diff(actions)) + 1) == list(range(period, 12, period))
        assert f"gSDE noise drawn {words}" in says(report).replace("at each start and ", "")


def test_an_agent_whose_weights_were_changed_is_not_recorded_as_its_file(tmp_path):
    PPO("MlpPolicy", "CartPole-v1").save(tmp_path / "agent")
    agent, evaluator = load_agent(tmp_path / "agent"), RiskEvaluator("CartPole-v1")
    assert "sha256" in evaluator.evaluate(agent, 2).run["policy"]
    agent.policy.action_net.bias.data += 1
    assert not {"path", "sha256"} & evaluator.evaluate(agent, 2).run["policy"].keys()
