"""The callback under limits on several signals."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback, CallbackList

from evaluators import Cost, Event, Mean, Report, Return, RiskEvaluator
from evaluators.sb3 import RiskCallback, StopTrainingOnCertifiedRisk, load_history, plot_history
from tests.support import Draw

pytestmark = pytest.mark.usefixtures("brief_ageing")

SPEEDS = [0.9, 0.1, 0.4, 0.7, 0.2]
SIGNALS = {
    "return": Return(Mean()),
    "hazard": Cost(measures=Mean(), total_range=(-1, 1)),
    "fast": Event("info:hazard > 0.3"),
}


class Speeding(Draw):
    """Speed earns as much as it costs."""

    def step(self, action):
        speed = float(action[0])
        reward = speed + 0.01 * self.np_random.random()
        return np.zeros(1, np.float32), reward, True, False, {"hazard": speed}


class Scripted(BaseCallback):
    """Sets the policy's speed before each evaluation."""

    def __init__(self, speeds):
        super().__init__()
        self.speeds = iter(speeds)

    def _on_step(self):
        with torch.no_grad():
            self.model.policy.action_net.bias.fill_(next(self.speeds))
        return True


def trained(signals=SIGNALS, speeds=SPEEDS, **options):
    """The callback, once it has evaluated a policy at each of these speeds."""
    evaluator = RiskEvaluator(Speeding, signals=signals)
    callback = RiskCallback(evaluator, eval_freq=1, n_eval_episodes=200, **options)
    steps = len(speeds)
    model = PPO("MlpPolicy", gym.Wrapper(Speeding()), n_steps=steps, batch_size=steps, seed=0)
    model.learn(steps, callback=CallbackList([Scripted(speeds), callback]))
    return callback


@pytest.mark.parametrize(
    ("options", "best", "certified"),
    [
        ({"maximize": ("return", Mean()), "limits": {"hazard": 0.55}}, 0.4, True),
        ({"limits": {("hazard", Mean()): 0.55}}, 0.4, True),
        ({"maximize": "return", "limits": {"hazard": 0.55, "fast": 0.1}}, 0.2, True),
        ({"maximize": "return", "limits": {"hazard": 0.8}, "at_least": {"fast": 0.9}}, 0.7, True),
        ({"maximize": "return", "limits": {"hazard": 0.1}}, 0.1, False),
        ({"measure": "hazard"}, 0.1, True),
        ({"maximize": "return", "warn": False}, 0.9, False),
    ],
)
def test_the_best_return_among_the_certified(options, best, certified):
    callback = trained(**options)
    assert callback.best_report["hazard"].estimate == pytest.approx(best)
    assert callback.best_certified == certified
    assert callback.best_mean_reward == pytest.approx(best + 0.005, abs=0.002)
    assert sum(2 * found.error for report in callback.reports for found in report) < 0.05


@pytest.mark.parametrize(
    ("wanted", "options"), [(True, {}), (True, {"measure": "fast"}), (False, {})]
)
def test_an_event_chooses_the_best_model_in_its_declared_direction(wanted, options):
    signals = {"fast": Event("info:hazard > 0.3", wanted=wanted)}
    callback = trained(signals, speeds=[0.9, 0.1], **options)
    assert callback.best_report["fast"].estimate == wanted
    assert callback.best_certified


def test_a_success_that_never_happens_is_not_certified():
    signals = {"fast": Event("info:hazard > 0.3", wanted=True)}
    assert not trained(signals, speeds=[0.1, 0.2]).best_certified


@pytest.mark.parametrize(
    ("wanted", "options", "message"),
    [
        (None, {}, "could be a failure or a success"),
        (None, {"measure": "fast"}, "could be a failure or a success"),
        (True, {"limit": 0.5}, "more is better"),
        (False, {"maximize": "fast"}, "more is worse"),
    ],
)
def test_an_events_direction_is_neither_guessed_nor_contradicted(wanted, options, message):
    evaluator = RiskEvaluator(Speeding, signals={"fast": Event("info:hazard > 0.3", wanted=wanted)})
    with pytest.raises(ValueError, match=message):
        RiskCallback(evaluator, **options)


def test_every_signal_is_logged_and_plotted_in_its_own_units(tmp_path, capsys):
    folders = {"log_path": tmp_path, "best_model_save_path": tmp_path}
    callback = trained(maximize="return", limits={"hazard": 0.55}, **folders)
    history = load_history(tmp_path)
    assert list(history.hazard_mean) == pytest.approx(SPEEDS)
    assert list(history.fast_probability) == [speed > 0.3 for speed in SPEEDS]
    assert np.isneginf(history.return_mean_low).all() and (history.return_mean > SPEEDS).all()
    assert (history.clipped_return_mean_low > SPEEDS).all()
    titles = [axes.get_title("left") for axes in callback.plot().axes]
    assert [title.partition(",")[0] for title in titles] == [
        "Mean of return",
        "Mean of hazard",
        "Probability of fast",
    ]
    assert "clipped" in titles[0] and len(plot_history(history, "fast").axes) == 1
    assert "The mean return is 0.40" in capsys.readouterr().out
    assert Report.from_json(tmp_path / "best_report.json").verdict == "pass"


def test_training_stops_when_the_named_limits_are_certified():
    stop = StopTrainingOnCertifiedRisk({"hazard": 0.55}, at_least={"fast": 0.9})
    assert len(trained(measure="hazard", callback_after_eval=stop).reports) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"maximize": "hazard"}, "more is worse"),
        ({"limits": {"hazard": 2}}, "can never fail"),
        ({"measure": "hazard", "maximize": "return"}, "measure needs a limit"),
    ],
)
def test_an_objective_that_makes_no_sense_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        RiskCallback(RiskEvaluator(Speeding, signals=SIGNALS), **options)
