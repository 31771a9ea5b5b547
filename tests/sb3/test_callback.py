import json

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.callbacks import StopTrainingOnRewardThreshold
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecNormalize
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from evaluators import CVaR, Mean, Report, RiskEvaluator, certify
from evaluators.cli import main
from evaluators.inference.spending import OpenEndedLooks
from evaluators.sb3 import RiskCallback, StopTrainingOnCertifiedRisk, load_agent, load_history
from tests.support import ROOT, ZOO

pytestmark = pytest.mark.filterwarnings("ignore:RiskCallback")
ON = {"n_steps": 32, "batch_size": 32, "n_epochs": 1}
OFF = {"learning_starts": 16, "buffer_size": 200, "batch_size": 8}


class Toy(gym.Env):
    """Five steps of random observations. Action 1 costs 1, and action 2 is illegal."""

    action_space = spaces.Discrete(3)

    def __init__(self, space=None, strict=False):
        self.observation_space, self.strict = space or spaces.Box(2, 9, (3,)), strict

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {}

    def action_masks(self):
        return np.array([True, True, False])

    def step(self, action):
        assert action != 2 or not self.strict
        self.t += 1
        return self.observation_space.sample(), -float(action == 1), self.t == 5, False, {}


def images():
    return Toy(spaces.Box(0, 255, (36, 36, 1), np.uint8))


def dicts():
    return Toy(spaces.Dict(x=spaces.Box(2, 9, (2,)), n=spaces.Discrete(3)))


def pendulum():
    return gym.make("Pendulum-v1", max_episode_steps=8)


SETUPS = {
    "ppo, normalised, gsde": (pendulum, VecNormalize, PPO, "MlpPolicy", {**ON, "use_sde": True}),
    "dqn, dict": (
        dicts,
        lambda env: VecNormalize(env, norm_obs_keys=["x"]),
        DQN,
        "MultiInputPolicy",
        OFF,
    ),
    "sac, gsde": (
        pendulum,
        lambda env: env,
        SAC,
        "MlpPolicy",
        {**OFF, "use_sde": True, "train_freq": 8},
    ),
    "recurrent": (
        Toy,
        VecNormalize,
        RecurrentPPO,
        "MlpLstmPolicy",
        {**ON, "policy_kwargs": {"lstm_hidden_size": 8}},
    ),
    "maskable": (lambda: Toy(strict=True), lambda env: env, MaskablePPO, "MlpPolicy", ON),
    "stacked images": (images, lambda env: VecFrameStack(env, 3), PPO, "CnnPolicy", ON),
}


def build(name, vector=DummyVecEnv):
    make, wrap, algorithm, policy, options = SETUPS[name]
    return algorithm(policy, wrap(vector([make] * 2)), seed=0, **options), make


@pytest.mark.parametrize("name", SETUPS)
def test_training_is_bit_identical_and_the_best_model_reproduces_its_report(name, tmp_path):
    plain = build(name)[0].learn(128)
    model, make = build(name)
    evaluator = RiskEvaluator(make, gamma=1, total_range=(0, 200))
    options = {"eval_freq": 21, "n_eval_episodes": 30, "best_model_save_path": tmp_path}
    callback = RiskCallback(evaluator, deterministic=False, **options)
    model.learn(128, callback=callback)
    assert len(callback.reports) == 3
    for ours, theirs in zip(
        model.policy.state_dict().values(), plain.policy.state_dict().values(), strict=True
    ):
        assert torch.equal(ours, theirs)
    saved = Report.from_json(tmp_path / "best_report.json")
    again = evaluator.evaluate(load_agent(tmp_path), 30, seed=saved.seed, deterministic=False)
    assert np.array_equal(again.sample.totals, callback.best_report.sample.totals)
    assert saved.run["policy"]["sha256"] == again.run["policy"]["sha256"]
    assert (tmp_path / "vecnormalize.pkl").exists() == saved.run["policy"]["normalized"]
    assert (
        type(model).load(tmp_path / "best_model.zip").num_timesteps
        == saved.run["training"]["timesteps"]
    )


@pytest.mark.parametrize("name", SETUPS)
def test_actions_are_those_of_predict_behind_the_real_wrappers(name, tmp_path):
    model, make = build(name)
    model.learn(64)
    for parameter in model.policy.parameters():  # so that actions depend on the observation
        parameter.data += 0.1 * torch.randn(
            parameter.shape, generator=torch.Generator().manual_seed(0)
        )
    evaluator = RiskEvaluator(make, gamma=1)
    traces = evaluator.replay(evaluator.evaluate(model, 30, seed=0), model, worst=30)
    for trace in traces[::6]:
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


def test_logs_history_and_plot_with_subprocesses(tmp_path):
    env = VecNormalize(make_vec_env("CartPole-v1", 2, vec_env_cls=SubprocVecEnv))
    model = PPO("MlpPolicy", env, seed=0, **ON)
    model.set_logger(configure(str(tmp_path), ["stdout", "csv", "json", "tensorboard"]))
    evaluator = RiskEvaluator("CartPole-v1", ["cvar:0.95", "mean"], cost=lambda *step: 1.0)
    callback = RiskCallback(evaluator, eval_freq=40, n_eval_episodes=50, log_path=tmp_path)
    model.learn(256, callback=callback)
    env.close()
    estimates = [report["mean"].estimate for report in callback.reports]
    events = EventAccumulator(str(tmp_path)).Reload().Scalars("risk/mean")
    assert [(e.step, e.value) for e in events] == [
        (80 * (i + 1), pytest.approx(v)) for i, v in enumerate(estimates)
    ]
    table = pd.read_csv(tmp_path / "progress.csv")
    assert list(table["risk/mean"].dropna()) == pytest.approx(estimates)
    assert table.dropna(subset="train/loss")["time/iterations"].tolist() == [2, 3, 4]
    for line in (tmp_path / "progress.json").read_text().splitlines():
        assert "Infinity" not in line and json.loads(line)
    pd.testing.assert_frame_equal(load_history(tmp_path), callback.history)
    clipped = [report["mean"].clipped.estimate for report in callback.reports]
    assert list(callback.plot("mean").axes[0].lines[0].get_ydata()) == clipped
    assert list(table["risk_clipped/mean"].dropna()) == pytest.approx(clipped)
    assert not callback.best_certified
    assert callback.best_report is min(
        callback.reports, key=lambda report: report["cvar:0.95"].estimate
    )


def test_a_released_history_still_opens():
    history = load_history(ROOT / "tests/data/history-v1.csv")
    assert list(history["timesteps"]) == [64, 128] and history["new_best"].dtype == bool


def test_errors_add_up_across_learn_calls_and_seeds_are_fresh(capsys):
    model = PPO("MlpPolicy", "MCP-Commute-v0", seed=0, **ON)
    callback = RiskCallback("MCP-Commute-v0", eval_freq=16)
    for _ in range(3):
        model.learn(50, callback=callback)
    errors = [sum(2 * c.error for c in report) for report in callback.reports]
    assert errors[:4] == pytest.approx([0.045 / 4] * 4) and len(errors) == 12 and sum(errors) < 0.05
    assert len({report.seed for report in callback.reports}) == 12
    assert capsys.readouterr().out.count("needs at least") == 1
    looks = OpenEndedLooks(1.0)
    looks.take(), looks.plan(5)
    assert 0.94 < sum(looks.take() for _ in range(10_000)) <= 0.95


def scripted(callback, samples):
    """Make the callback's evaluations return these totals in turn."""
    reports = iter(
        certify(totals, [Mean(), CVaR(0.95)], total_range=(0, 100)) for totals in samples
    )
    callback.evaluator.evaluate = lambda *arguments, **options: next(reports)
    callback._mean_return.estimate = lambda agent, report: -report[Mean()].estimate
    return callback


@pytest.mark.parametrize(
    ("limit", "best", "certified"), [(None, 2, True), (60, 1, True), (1, 2, False)]
)
def test_best_is_the_lowest_bound_or_the_best_mean_under_a_limit(limit, best, certified):
    samples = [[0] * 900 + [90] * 100, [0] * 900 + [40] * 100, [20] * 1000, [0] * 20]
    callback = scripted(RiskCallback("MCP-Commute-v0", eval_freq=8, limit=limit), samples)
    PPO("MlpPolicy", "MCP-Commute-v0", **ON).learn(32, callback=callback)
    assert callback.best_report is callback.reports[best] and callback.best_certified == certified


def test_stopping():
    def steps(**options):
        callback = RiskCallback("MCP-Commute-v0", eval_freq=8, **options)
        return PPO("MlpPolicy", "MCP-Commute-v0", **ON).learn(32, callback=callback).num_timesteps

    assert steps(callback_after_eval=StopTrainingOnCertifiedRisk({CVaR(0.95): 60})) == 8
    assert steps(callback_after_eval=StopTrainingOnCertifiedRisk({CVaR(0.95): 1})) == 32
    assert steps(callback_on_new_best=StopTrainingOnRewardThreshold(-50)) == 8


def test_failures_and_later_runs_lose_nothing(tmp_path, monkeypatch):
    def learn():
        options = {"log_path": tmp_path, "best_model_save_path": tmp_path}
        PPO("MlpPolicy", "MCP-Commute-v0", **ON).learn(
            32, callback=RiskCallback("MCP-Commute-v0", eval_freq=32, **options)
        )

    def files():
        return {path.name: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()}

    learn()
    before = files()
    for target in ("evaluators.RiskEvaluator.evaluate", "stable_baselines3.PPO.save"):
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(target, lambda *arguments, **options: 1 / 0)
            learn()
        assert (
            files().keys() == before.keys()
            and files()["best_model.zip"] == before["best_model.zip"]
        )
        assert files()["risk_history.csv"].startswith(before["risk_history.csv"])
    learn()
    assert (tmp_path / "earlier-1/best_model.zip").read_bytes() == before["best_model.zip"]
    assert load_history(tmp_path)["run"].tolist() == [0, 1, 2]


def test_the_training_env_and_the_wrong_env_are_refused():
    env = make_vec_env("CartPole-v1", 1)
    model = PPO("MlpPolicy", env, **ON)
    for same in (env, env.envs[0], VecNormalize(env)):
        with pytest.raises(ValueError, match="is the training env"):
            model.learn(32, callback=RiskCallback(same))
    with pytest.raises(ValueError, match="the env it was trained on"):
        RiskEvaluator("Acrobot-v1").evaluate(model)
    stacked = PPO("MlpPolicy", VecFrameStack(env, 4), **ON).policy
    with pytest.raises(ValueError, match="frame_stack=4"):
        RiskEvaluator("CartPole-v1").evaluate(stacked)


def test_a_normaliser_is_frozen_never_forgotten_and_left_unchanged(tmp_path):
    model = build("ppo, normalised, gsde")[0].learn(64)
    model.save(tmp_path / "model"), model.get_vec_normalize_env().save(tmp_path / "stats")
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
    record, agent = str(tmp_path / "r.json"), f"{ZOO / run}_1"
    options = [
        "--policy",
        agent,
        "--gamma",
        "1",
        "--episodes",
        "250",
        "--seed",
        "0",
        "--json",
        record,
    ]
    assert main(["audit", run.split("/")[1], *options]) == 0
    assert -Report.from_json(record)[Mean()].estimate == pytest.approx(
        mean, abs=3 * sd * (1 / 250 + 1 / 750) ** 0.5
    )
    assert main(["replay", record, "--worst", "1", "--no-animation"]) == 0
    env = gym.make(run.split("/")[1])
    assert env.action_space.contains(
        load_agent(agent).predict(env.reset(seed=0)[0], deterministic=True)[0]
    )


def test_a_history_that_a_spreadsheet_rewrote_is_refused(tmp_path):
    text = (ROOT / "tests/data/history-v1.csv").read_text()
    for changed in (text.replace(",", ";"), text.replace(",1000,", ',"1,000",')):
        (tmp_path / "risk_history.csv").write_text(changed)
        with pytest.raises(ValueError, match="as RiskCallback wrote it"):
            load_history(tmp_path)


def test_a_history_that_a_spreadsheet_saved_reads_the_same_or_names_its_cause(tmp_path):
    clean = ROOT / "tests/data/history-v1.csv"
    header, first, *rest = clean.read_text().splitlines()
    path = tmp_path / "history.csv"
    path.write_text("\n".join([header, first, *rest, "," * header.count(",")]) + "\n")
    pd.testing.assert_frame_equal(load_history(path), load_history(clean))
    cells = first.split(",")
    cells[2] = "#DIV/0!"
    path.write_text("\n".join([header, ",".join(cells), *rest]) + "\n")
    with pytest.raises(ValueError, match=r"not a risk history.*#DIV/0!"):
        load_history(path)
