"""`RiskCallback`: what it certifies, chooses, logs and saves."""

import json

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import (
    CallbackList,
    StopTrainingOnNoModelImprovement,
    StopTrainingOnRewardThreshold,
)
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecExtractDictObs,
    VecFrameStack,
    VecNormalize,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from evaluators import CVaR, Mean, Report, RiskEvaluator, VaR, certify
from evaluators.inference.spending import OpenEndedLooks
from evaluators.sb3 import (
    RiskCallback,
    StopTrainingOnCertifiedRisk,
    load_agent,
    load_history,
    plot_history,
)
from tests.sb3.setups import ON, SETUPS, Toy, build, dicts
from tests.support import ROOT, Scripted

pytestmark = pytest.mark.filterwarnings("ignore:RiskCallback")


@pytest.mark.parametrize("name", SETUPS)
def test_training_is_bit_identical_and_the_best_model_reproduces_its_report(name, tmp_path):
    plain = build(name)[0].learn(128)
    model, make = build(name)
    evaluator = RiskEvaluator(make, gamma=1, total_range=(0, 200))
    options = {"eval_freq": 21, "n_eval_episodes": 30, "best_model_save_path": tmp_path}
    callback = RiskCallback(evaluator, deterministic=False, **options)
    model.learn(128, callback=callback)
    assert len(callback.reports) == 3
    torch.testing.assert_close(model.policy.state_dict(), plain.policy.state_dict(), rtol=0, atol=0)
    saved = Report.from_json(tmp_path / "best_report.json")
    again = evaluator.evaluate(load_agent(tmp_path), 30, seed=saved.seed, deterministic=False)
    assert np.array_equal(again.sample.totals, callback.best_report.sample.totals)
    assert saved.run["policy"]["sha256"] == again.run["policy"]["sha256"]
    assert (tmp_path / "vecnormalize.pkl").exists() == saved.run["policy"]["normalized"]
    loaded_by_sb3 = type(model).load(tmp_path / "best_model.zip")
    assert loaded_by_sb3.num_timesteps == saved.run["training"]["timesteps"]


def test_logs_history_and_plot_with_a_subprocess(tmp_path):
    env = VecNormalize(make_vec_env("CartPole-v1", 1, vec_env_cls=SubprocVecEnv))
    model = PPO("MlpPolicy", env, seed=0, **ON)
    model.set_logger(configure(str(tmp_path), ["stdout", "csv", "json", "tensorboard"]))
    evaluator = RiskEvaluator("CartPole-v1", ["cvar:0.95", "mean"], cost=lambda *step: 1.0)
    callback = RiskCallback(evaluator, eval_freq=40, n_eval_episodes=50, log_path=tmp_path)
    model.learn(128, callback=callback)
    env.close()
    estimates = [report["mean"].estimate for report in callback.reports]
    events = EventAccumulator(str(tmp_path)).Reload().Scalars("risk/mean")
    assert [(e.step, e.value) for e in events] == [
        (40 * (i + 1), pytest.approx(v)) for i, v in enumerate(estimates)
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
    looks.take()
    looks.plan(5)
    assert 0.94 < sum(looks.take() for _ in range(10_000)) <= 0.95


def test_other_weights_meet_other_episodes_under_the_same_seed():
    def first_seed(model_seed):
        callback = RiskCallback("MCP-Commute-v0", eval_freq=32, seed=0)
        PPO("MlpPolicy", "MCP-Commute-v0", seed=model_seed, **ON).learn(32, callback=callback)
        return callback.reports[0].seed

    assert first_seed(0) == first_seed(0) != first_seed(1)


def scripted(callback, samples, **options):
    """Make the callback's evaluations return these totals in turn."""
    reports = iter(
        certify(totals, [Mean(), CVaR(0.95)], total_range=(0, 100), **options) for totals in samples
    )
    callback.evaluator.evaluate = lambda *arguments, **keywords: next(reports)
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


def test_an_approximate_bound_certifies_no_model():
    callback = RiskCallback("MCP-Commute-v0", eval_freq=32)
    scripted(callback, [[1, 2, 3, 4] * 50], method="bootstrap")
    PPO("MlpPolicy", "MCP-Commute-v0", **ON).learn(32, callback=callback)
    assert callback.best_report[CVaR(0.95)].high < 5 and not callback.best_certified


def test_training_does_not_stop_on_an_undecided_limit():
    stop = StopTrainingOnCertifiedRisk({CVaR(0.95): 60})
    callback = RiskCallback("MCP-Commute-v0", eval_freq=8, callback_after_eval=stop)
    scripted(callback, [[0] * 20, [0] * 1000])  # twenty episodes say nothing of the worst 5%
    assert PPO("MlpPolicy", "MCP-Commute-v0", **ON).learn(32, callback=callback).num_timesteps == 16


def test_a_return_is_plotted_as_a_return():
    columns = {"mean": -20.0, "mean_low": -26.0, "mean_high": -18.0, "negated_reward": True}
    history = pd.DataFrame({"run": 0, "timesteps": [8, 16], "new_best": [True, False], **columns})
    (axes,) = plot_history(history, Mean()).axes
    assert axes.get_title("left") == "Mean of return"
    assert list(axes.lines[0].get_ydata()) == [20, 20]
    assert set(axes.collections[0].get_paths()[0].vertices[:, 1]) == {18, 26}


def test_stopping():
    def steps(**options):
        callback = RiskCallback("MCP-Commute-v0", eval_freq=8, **options)
        return PPO("MlpPolicy", "MCP-Commute-v0", **ON).learn(32, callback=callback).num_timesteps

    assert steps(callback_after_eval=StopTrainingOnCertifiedRisk({CVaR(0.95): 60})) == 8
    assert steps(callback_after_eval=StopTrainingOnCertifiedRisk({CVaR(0.95): 1})) == 32
    assert steps(callback_on_new_best=StopTrainingOnRewardThreshold(-50)) == 8


def test_a_stopping_limit_with_the_wrong_sign_does_not_stop_training_as_if_it_were_met():
    def earns_five():
        return Scripted([-1.0] * 5)  # with no known range, which would show the slip at once

    stop = StopTrainingOnCertifiedRisk({VaR(0.95): 900})
    evaluator = RiskEvaluator(earns_five, VaR(0.95))
    callback = RiskCallback(evaluator, eval_freq=8, n_eval_episodes=200, callback_after_eval=stop)
    with pytest.raises(ValueError, match="every return here is positive"):
        PPO("MlpPolicy", earns_five(), **ON).learn(32, callback=callback)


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
        assert files().keys() == before.keys()
        assert files()["best_model.zip"] == before["best_model.zip"]
        assert files()["risk_history.csv"].startswith(before["risk_history.csv"])
    (tmp_path / "vecnormalize.pkl").write_bytes(b"the earlier model's")
    learn()
    assert (tmp_path / "earlier-1/best_model.zip").read_bytes() == before["best_model.zip"]
    assert len(list(tmp_path.glob("earlier-*/vecnormalize.pkl"))) == 1
    assert not (tmp_path / "vecnormalize.pkl").exists()
    assert load_history(tmp_path)["run"].tolist() == [0, 1, 2]


def test_training_wrappers_that_the_evaluation_would_lack_are_refused():
    extracted = VecExtractDictObs(DummyVecEnv([dicts]), "x")
    with pytest.raises(ValueError, match="wrapped in VecExtractDictObs"):
        PPO("MlpPolicy", extracted, **ON).learn(32, callback=RiskCallback(Toy))
    with pytest.raises(ValueError, match="its own NormalizeObservation"):
        PPO("MlpPolicy", gym.wrappers.NormalizeObservation(Toy()), **ON).learn(
            32, callback=RiskCallback(Toy)
        )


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
    model = PPO("MlpPolicy", Work(), seed=0, **ON)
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
    callback = RiskCallback(RiskEvaluator(Work, **options), stop, eval_freq=1, n_eval_episodes=9)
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
    callback = RiskCallback(evaluator, eval_freq=1, n_eval_episodes=60, limit=limit)
    following([0, 1, 0], callback)
    assert callback.best_mean_reward == best and callback.best_certified


def test_children_work_inside_a_list():
    evaluator = RiskEvaluator(Work, Mean(), total_range=(-20, 0))
    for children, going in (
        ([StopTrainingOnCertifiedRisk({Mean(): -10})], [True, True, True, False]),
        ([CallbackList([StopTrainingOnNoModelImprovement(1)])], [True, True, False, True]),
    ):
        callback = RiskCallback(evaluator, None, CallbackList(children), 60, eval_freq=1)
        assert following([0, 0, 0, 1], callback) == going


def test_a_callback_refuses_the_limits_that_an_audit_does():
    with pytest.raises(ValueError, match="can never fail"):
        RiskCallback("CartPole-v1", limit=400)
    callback = RiskCallback("CartPole-v1", None, StopTrainingOnCertifiedRisk({CVaR(0.95): 400}))
    with pytest.raises(ValueError, match="can never fail"):
        PPO("MlpPolicy", "CartPole-v1").learn(0, callback=callback)


def test_two_callbacks_in_one_folder_lose_nothing(tmp_path):
    folders = {"log_path": tmp_path, "best_model_save_path": tmp_path}
    callbacks = [
        RiskCallback("MCP-Commute-v0", eval_freq=16, seed=seed, **folders) for seed in (0, 1)
    ]
    PPO("MlpPolicy", "MCP-Commute-v0", seed=0, **ON).learn(64, callback=callbacks)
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
