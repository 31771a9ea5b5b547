"""An agent runs as it was trained: with its normaliser, its env's arguments and its noise."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import yaml
from gymnasium import spaces
from sb3_contrib import ARS
from sb3_contrib.common.wrappers import TimeFeatureWrapper
from stable_baselines3 import A2C, DQN, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from evaluators import Event, RiskEvaluator
from evaluators.cli import main
from evaluators.sb3 import load_agent
from tests.collect.traits import Walk, says
from tests.support import Scripted

pytestmark = pytest.mark.usefixtures("brief_ageing")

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
    assert (
        totals("Pendulum-v1") == totals(lambda **given: gym.make("Pendulum-v1", **given)) == right
    )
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


def test_a_zoo_runs_env_arguments_never_silently_replace_the_users(tmp_path):
    agent = trained_with(tmp_path, g=2.0)
    entry_point = gym.spec("Pendulum-v1").entry_point
    gym.register("HeavyPendulum-v0", entry_point, max_episode_steps=5, kwargs={"g": 20.0})
    for env in (
        "HeavyPendulum-v0",
        partial(gym.make, "Pendulum-v1", g=20.0),
        lambda g=20.0: gym.make("Pendulum-v1", g=g),
    ):
        with pytest.raises(ValueError, match=r"trained with g=2\.0, but the env has g=20\.0"):
            RiskEvaluator(env).evaluate(agent, 2)
        report = RiskEvaluator(env, env_kwargs={"g": 20.0}, horizon=2).evaluate(agent, 2)
        assert report.run["env"]["kwargs"] == {"g": 20.0}


def test_they_do_replace_the_defaults_of_the_id_that_it_was_trained_on(tmp_path):
    (tmp_path / "FrozenLake-v1").mkdir()
    (tmp_path / "FrozenLake-v1/config.yml").write_text("env_kwargs: {map_name: 8x8}")
    PPO("MlpPolicy", gym.make("FrozenLake-v1", map_name="8x8")).save(tmp_path / "FrozenLake-v1.zip")
    report = RiskEvaluator("FrozenLake-v1").evaluate(load_agent(tmp_path), 2)
    assert report.run["env"]["kwargs"] == {"map_name": "8x8"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two agents with normalisers of their own, one with none, and one that lost its own."""
    folder = tmp_path_factory.mktemp("agents")
    for name, seed in (("first", 0), ("second", 1)):
        model = normalised(PPO, **ON | {"seed": seed})
        model.save(folder / f"{name}.zip")
        model.get_vec_normalize_env().save(folder / f"{name}_vecnormalize.pkl")
    (folder / "elsewhere").mkdir()
    model.save(folder / "elsewhere/lost.zip")
    PPO("MlpPolicy", "CartPole-v1", **ON).learn(32).save(folder / "raw.zip")
    return folder


class TestAnotherPolicysNormaliser:
    def test_the_envs_is_refused_for_an_agent_that_was_trained_without(self, folder):
        env = VecNormalize.load(folder / "first_vecnormalize.pkl", make_vec_env("CartPole-v1"))
        for agent in (load_agent(folder / "raw.zip"), PPO.load(folder / "raw.zip")):
            with pytest.raises(ValueError, match="trained without one"):
                RiskEvaluator(env).evaluate(agent, 2)

    def test_a_report_says_that_a_function_leans_on_the_envs(self, folder):
        env = VecNormalize.load(folder / "first_vecnormalize.pkl", make_vec_env("CartPole-v1"))
        remark = "observations normalised by the env"
        assert remark in says(RiskEvaluator(env).evaluate(lambda seen: 0, 2))
        assert remark not in says(RiskEvaluator(env).evaluate("random", 2))

    @pytest.mark.parametrize(
        ("policies", "cause"),
        [
            ("elsewhere/lost.zip second.zip", None),
            ("elsewhere/lost.zip random", None),
            ("elsewhere/lost.zip first.zip", "first.zip was trained with another or with none"),
            ("elsewhere/lost.zip raw.zip", "raw.zip was trained with another or with none"),
            ("random operator:truth", "are for saved SB3 agents"),
        ],
    )
    def test_the_option_reaches_only_agents_that_it_is_for(
        self, folder, policies, cause, monkeypatch, capsys
    ):
        monkeypatch.chdir(folder)
        line = f"compare CartPole-v1 {policies} --normalizer second_vecnormalize.pkl --episodes 2"
        assert main(line.split()) == (2 if cause else 0)
        assert (cause or "") in capsys.readouterr().err

    def test_one_that_has_seen_no_data_is_refused(self, folder):
        with pytest.raises(ValueError, match="has seen no data"):
            load_agent(folder / "first.zip", normalizer=VecNormalize(make_vec_env("CartPole-v1")))


def test_an_event_reads_the_envs_reward_under_the_wrappers_that_an_agent_brings(tmp_path):
    (tmp_path / "CartPole-v1").mkdir()
    wrapper = "sb3_contrib.common.wrappers.TimeFeatureWrapper"
    (tmp_path / "CartPole-v1/config.yml").write_text(f"env_wrapper: {wrapper}")
    PPO("MlpPolicy", TimeFeatureWrapper(gym.make("CartPole-v1"))).save(tmp_path / "CartPole-v1.zip")
    signals = {"paid": Event("reward == 1"), "fined": Event("reward < 1")}
    report = RiskEvaluator("CartPole-v1", signals=signals).evaluate(load_agent(tmp_path), 3)
    assert (report["paid"].estimate, report["fined"].estimate) == (1, 0)
