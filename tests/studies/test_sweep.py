import numpy as np
import pytest

from evaluators import CVaR, Event, Mean, Return, RiskEvaluator, Sweep
from evaluators.cli import main
from tests.studies.envs import Bet, pays
from tests.support import contains

SIGNALS = {
    "return": Return(Mean(), return_range=(-3, 0)),
    "landing": Event("info:landed", wanted=False),
}


def swept(over, env=Bet, **options):
    return RiskEvaluator(env, signals=SIGNALS).sweep(pays(0), over, 400, seed=0, **options)


def test_each_combination_is_certified_and_the_worst_is_found():
    found = swept({"scale": np.array([0.5, 2, 1]), "wind": [0, 0.5], "windy": [True]})
    frame = found.to_frame().query("signal == 'return'")
    truth = -frame["scale"] / 2 - frame["wind"]
    assert len(frame) == 6 and (frame["low"] < truth).all() and (truth < frame["high"]).all()
    worst = found.worst("return")
    assert worst.candidates == (worst.scenario,) == ("scale=2, wind=0.5, windy=True",)
    assert contains(worst, -1.5) and worst.high < -1.3
    assert sum(1 - report.confidence for report in found.reports.values()) == pytest.approx(0.05)
    lines = found.plot().axes[0].lines
    assert [list(line.get_xdata()) for line in lines] == [[0.5, 1, 2]] * 2


def test_scenarios_that_cannot_be_told_apart_are_all_candidates():
    assert swept({"scale": [0.5, 1, 1.01]}).worst("return").candidates == ("scale=1", "scale=1.01")


def test_the_verdict_is_for_all_the_scenarios():
    over = {"scale": [0.5, 1, 2]}
    assert swept(over, at_least={"return": -1.5})
    failed = swept(over, at_least={"return": -0.75})
    assert not failed and str(failed).startswith("FAIL: A limit is broken in 1 of 3 scenarios")
    unsettled = swept(over, at_least={"return": -1.05})
    assert unsettled.verdict == "inconclusive" and unsettled.more_episodes > 100
    with pytest.raises(ValueError, match="no limits"):
        bool(swept(over))


def test_a_limit_says_which_way_an_event_is_worse():
    over = {"scale": [0.5, 2]}
    assert swept(over).worst("landing").scenario == "scale=0.5"
    undeclared = RiskEvaluator(Bet, signals={"landing": Event("info:landed")})
    found = undeclared.sweep(pays(0), over, 400, at_least={"landing": 0.1}, seed=0)
    assert found.worst("landing").scenario == "scale=2"


def test_a_parameter_that_does_nothing_cannot_pass():
    over = {"scale": [0.5, 1], "wind": [0, 20]}
    assert str(swept(over)).startswith("The values of wind changed none of 400 episodes")
    with pytest.raises(ValueError, match="wind changed none"):
        swept(over, at_least={"return": -1})


class Strolls(Bet):
    """It never crashes in still air, and takes a random number of steps."""

    def step(self, action):
        info = {"crashed": True} if self.wind else {}
        return np.zeros(1, np.float32), 0.0, self.np_random.random() < 0.5, False, info


def test_an_idle_parameter_shows_in_the_lengths_when_no_event_happens():
    evaluator = RiskEvaluator(Strolls, signals={"crash": Event(lambda *step: bool(step[-1]))})
    with pytest.raises(ValueError, match="wind changed none"):
        evaluator.sweep(pays(0), {"wind": [0, 1]}, 100, limits={"crash": 0.1})


def test_a_key_that_one_scenario_has_is_not_misspelt():
    def crashes(key):
        signals = {"crash": Event(f"info:{key}", wanted=False)}
        evaluator = RiskEvaluator(Strolls, signals=signals, env_kwargs={"windy": True})
        return list(evaluator.sweep(pays(0), {"wind": [0, 1]}, 20).to_frame()["estimate"])

    assert crashes("crashed") == [0, 1]
    with pytest.raises(ValueError, match="Check its spelling"):
        crashes("crashd")


class SetsAGlobal(Bet):
    """As a simulator does whose constructor configures one shared engine. It seldom matters."""

    gust = 0.0

    def __init__(self, gust=0.0):
        super().__init__()
        SetsAGlobal.gust = gust

    def step(self, action):
        self.wind = SetsAGlobal.gust * (self.np_random.random() < 0.02)
        return super().step(action)


def test_one_scenarios_global_setting_does_not_leak_into_another():
    found = swept({"gust": [2, 0, 1]}, SetsAGlobal)
    for name, arguments in found.scenarios.items():
        alone = RiskEvaluator(SetsAGlobal, signals=SIGNALS, env_kwargs=arguments)
        expected = alone.evaluate(pays(0), 400, seed=0).sample.totals
        assert np.array_equal(found.reports[name].sample.totals, expected)


def test_each_scenario_has_its_own_model_and_range():
    evaluator = RiskEvaluator("MCP-TwoState-v0", CVaR(0.9), gamma=0.5)
    found = evaluator.sweep(None, {"cost": [1, 10]}, seed=0)
    assert [r.sample.total_range[1] for r in found.reports.values()] == pytest.approx([2, 20])


def test_more_scenarios_than_are_open_at_once_resume(tmp_path):
    evaluator = RiskEvaluator("MCP-TwoState-v0", Mean(), gamma=0.5)
    over = {"p": np.linspace(0.1, 0.9, 35)}
    found = evaluator.sweep(None, over, 50, resume=tmp_path)
    assert len(found.reports) == 35 and evaluator.sweep(None, over, 50, resume=tmp_path) == found


@pytest.mark.parametrize(
    ("over", "cause"),
    [
        ({}, "over must be a dict"),
        ({"scale": 2}, "must be a list"),
        ({"label": "abc"}, "must be a list"),
        ({"scale": [1, 1.0]}, "must differ"),
        ({"scale": range(10**9)}, "the number of values of scale"),
        ({"scale": range(100), "wind": range(100)}, "the number of scenarios"),
        ({"scael": [1, 2]}, "scael"),
    ],
)
def test_bad_scenarios_are_named(over, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        swept(over)


def test_a_built_env_cannot_be_swept():
    with pytest.raises(ValueError, match="env is built"):
        swept({"scale": [1, 2]}, Bet())


def test_on_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    command = ["audit", "FrozenLake-v1", "--policy", "random", "--seed", "0"]
    command += ["--sweep", "map_name=4x4,8x8", "--sweep", "is_slippery=true,false"]
    assert main([*command, "--at-least", "mean=0.5", "--json", "s.json", "--html", "s.html"]) == 1
    found = Sweep.from_json("s.json")
    assert found.scenarios["map_name=8x8, is_slippery=False"] == {
        "map_name": "8x8",
        "is_slippery": False,
    }
    assert found.recomputed() == found and "in 4 of 4 scenarios" in capsys.readouterr().out
    assert main(["replay", "s.json"]) == 2 and "--of" in capsys.readouterr().err
    which = "map_name=8x8, is_slippery=False"
    assert main(["replay", "s.json", "--of", which, "--no-animation"]) == 0
