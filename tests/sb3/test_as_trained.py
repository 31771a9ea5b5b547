"""An agent runs as it was trained, and SB3's own callbacks work under ours."""

import gymnasium as gym
import numpy as np
import pytest
import yaml
from gymnasium import spaces
from sb3_contrib import ARS
from stable_baselines3 import A2C, DQN, PPO, SAC
from stable_baselines3.common.callbacks import (
    CallbackList,
    StopTrainingOnNoModelImprovement,
    StopTrainingOnRewardThreshold,
)
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from evaluators import CVaR, Mean, Report, RiskEvaluator
from evaluators.sb3 import RiskCallback, StopTrainingOnCertifiedRisk, load_agent, load_history
from tests.collect.traits import Walk, says
from tests.support import Scripted

pytestmark = pytest.mark.filterwarnings("ignore:RiskCallback")
ON = {"n_steps": 32, "batch_size": 32, "n_epochs": 1, "seed": 0}
OFF = {"buffer_size": 100, "learning_starts": 1000, "seed": 0}


def normalised(algorithm, env="CartPole-v1", **options):
    policy = "LinearPolicy" if algorithm is ARS else "MlpPolicy"
    return algorithm(policy, VecNormalize(make_vec_env(env, seed=0)), **options).learn(64)


@pytest.mark.parametrize("name", ["agent_norm.pkl", "stats.pkl", "env_stats", "agent.pickle"])
@pytest.mark.parametrize(("algorithm", "options"), [(DQN, OFF), (PPO, ON)], ids=["dqn", "ppo"])
def test_a_normaliser_is_known_by_its_contents(algorithm, options, name, tmp_path):
    model = normalised(algorithm, **options)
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
        return list(
            RiskEvaluator(env, horizon=9, **options).evaluate(agent, 3, seed=0).sample.totals
        )

    right = totals(gym.make("Pendulum-v1", g=2.0))
    assert totals("Pendulum-v1") == totals(lambda g=10: gym.make("Pendulum-v1", g=g)) == right
    assert (
        totals("Pendulum-v1", heavy, env_kwargs={"g": 2.0}) == right != totals("Pendulum-v1", heavy)
    )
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
    model = algorithm("MlpPolicy", env, use_sde=True, seed=0, **options)
    model.save(tmp_path / "agent.zip")
    for policy in (model, load_agent(tmp_path / "agent.zip")):
        evaluator = RiskEvaluator(env)
        report = evaluator.evaluate(policy, 2, deterministic=False)
        actions = np.ravel(evaluator.replay(report, policy, worst=1)[0].actions)
        assert list(np.flatnonzero(np.diff(actions)) + 1) == list(range(period, 12, period))
        assert f"gSDE noise drawn {words}" in says(report).replace("at each start and ", "")


class Work(gym.Env):
    """Ten steps. Working earns 2 and does 0.1 of harm; idling does neither."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return 0, {}

    def step(self, action):
        self.t += 1
        return 0, 2.0 * action, self.t == 10, False, {"harm": 0.1 * action}


def following(actions, callback):
    """Evaluate a model that takes each of these actions in turn. Return whether it goes on."""
    model = PPO("MlpPolicy", Work(), **ON)
    model.learn(0, callback=callback)
    going = []
    for action in actions:
        model.policy.action_net.bias.data[:] = 0
        model.policy.action_net.bias.data[action] = 9
        going.append(bool(callback.on_step()))
    return going


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"gamma": 0.5},
        {"horizon": 3},
        {"cost": "info:harm"},
        {"cost": "termination"},
        {"cap": -30},
        {"measures": CVaR(0.9), "gamma": 0.9, "cost_range": (-2, 0)},
    ],
    ids=str,
)
def test_the_mean_reward_is_the_undiscounted_return_whatever_the_cost(options):
    stop = StopTrainingOnRewardThreshold(19)
    callback = RiskCallback(RiskEvaluator(Work, **options), stop, eval_freq=1, n_eval_episodes=300)
    assert following([1], callback) == [False]
    assert callback.best_mean_reward == callback.last_mean_reward == 20
    assert list(callback.history["mean_return"]) == [20]


def test_the_return_of_an_endless_env_is_over_the_steps_that_the_risk_reads():
    class Endless(Work):
        def step(self, action):
            return 0, 2.0, False, False, {}

    callback = RiskCallback(
        RiskEvaluator(Endless, horizon=7, max_steps=50), eval_freq=1, n_eval_episodes=9
    )
    following([1], callback)
    assert callback.last_mean_reward == 14


@pytest.mark.parametrize(("limit", "best"), [(1.5, 20), (0.5, 0)])
def test_under_a_limit_the_best_model_has_the_best_return(limit, best):
    evaluator = RiskEvaluator(Work, Mean(), cost="info:harm", total_range=(0, 2))
    callback = RiskCallback(evaluator, eval_freq=1, n_eval_episodes=300, limit=limit)
    following([0, 1, 0], callback)
    assert callback.best_mean_reward == best and callback.best_certified


def test_children_work_inside_a_list():
    evaluator = RiskEvaluator(Work, Mean(), total_range=(-20, 0))
    for children, going in (
        ([StopTrainingOnCertifiedRisk({Mean(): -10})], [True, True, True, False]),
        ([CallbackList([StopTrainingOnNoModelImprovement(1)])], [True, True, False, True]),
    ):
        callback = RiskCallback(evaluator, None, CallbackList(children), 300, eval_freq=1)
        assert following([0, 0, 0, 1], callback) == going


def test_a_callback_refuses_the_limits_that_an_audit_does():
    with pytest.raises(ValueError, match="can never fail"):
        RiskCallback("CartPole-v1", limit=400)
    callback = RiskCallback("CartPole-v1", None, StopTrainingOnCertifiedRisk({CVaR(0.95): 400}))
    with pytest.raises(ValueError, match="can never fail"):
        PPO("MlpPolicy", "CartPole-v1").learn(0, callback=callback)


def test_two_callbacks_in_one_folder_lose_nothing(tmp_path):
    options = {"eval_freq": 16, "n_eval_episodes": 9, "log_path": tmp_path}
    callbacks = [
        RiskCallback(
            RiskEvaluator("CartPole-v1", horizon=horizon), best_model_save_path=tmp_path, **options
        )
        for horizon in (20, 30)
    ]
    PPO("MlpPolicy", "CartPole-v1", **ON).learn(64, callback=callbacks)
    history = load_history(tmp_path)
    saved = {Report.from_json(path).seed for path in tmp_path.rglob("best_report.json")}
    for run, callback in enumerate(callbacks):
        assert history[history["run"] == run].reset_index(drop=True).equals(callback.history)
        assert len(callback.history) == 4 and callback.best_report.seed in saved
    assert len(list(tmp_path.rglob("best_model.zip"))) >= 2


@pytest.mark.parametrize("option", ["log_path", "best_model_save_path"])
def test_a_path_that_cannot_be_written_fails_before_training(option, tmp_path):
    (tmp_path / "file").touch()
    model = PPO("MlpPolicy", "CartPole-v1", **ON)
    with pytest.raises(OSError, match="cannot write"):
        model.learn(64, callback=RiskCallback("CartPole-v1", **{option: tmp_path / "file/run"}))
    assert model.num_timesteps == 0


def test_an_agent_whose_weights_were_changed_is_not_recorded_as_its_file(tmp_path):
    PPO("MlpPolicy", "CartPole-v1").save(tmp_path / "agent")
    agent, evaluator = load_agent(tmp_path / "agent"), RiskEvaluator("CartPole-v1")
    assert "sha256" in evaluator.evaluate(agent, 2).run["policy"]
    agent.policy.action_net.bias.data += 1
    assert not {"path", "sha256"} & evaluator.evaluate(agent, 2).run["policy"].keys()
