import math

import numpy as np
import pytest
from stable_baselines3 import PPO

from evaluators import Event, Mean, Return, RiskEvaluator, Runs, RunsComparison
from evaluators.cli import main
from evaluators.sb3 import load_agent
from tests.studies.envs import Bet, pays

pytestmark = pytest.mark.usefixtures("brief_ageing")

SIGNALS = {
    "return": Return(Mean(), return_range=(-2, 1)),
    "landing": Event("info:landed", wanted=True),
}


def runs(*extras):
    return Runs(map(pays, extras))


def compared(entrants, episodes=400):
    return RiskEvaluator(Bet, signals=SIGNALS).compare(entrants, episodes, seed=0)


@pytest.fixture(scope="module")
def five_each():
    return compared({"A": runs(-0.4, -0.3, -0.2, -0.1, 0), "B": runs(0.3, 0.3, 0.3, 0.4, 0.5)})


def test_five_runs_bound_the_median_and_the_next_run(five_each):
    returns = five_each.across_runs("return", "A")
    worst = five_each.reports["A/4"]["return"]
    assert returns.median == pytest.approx(-0.3, abs=0.05) and returns.runs == 5
    assert (returns.low, returns.high) == (worst.low, math.inf)
    assert (returns.worst, returns.worst_bound) == (worst.estimate, worst.low)
    assert returns.chance == pytest.approx(5 / 6 - 0.01)
    landings = five_each.across_runs("landing", "A")
    assert landings.low == landings.worst_bound == five_each.reports["A/4"]["landing"].low
    assert landings.high == 1
    assert sum(1 - report.confidence for report in five_each.reports.values()) == pytest.approx(
        0.01
    )


@pytest.mark.parametrize("key", SIGNALS)
def test_a_clean_sweep_of_five_decides(five_each, key):
    contest = five_each.contest(key, "B", "A")
    assert (contest.first_wins, contest.better) == (0, "A")
    assert contest.p_value == pytest.approx(2 / 252)


def test_many_episodes_do_not_stand_in_for_runs():
    evaluator = RiskEvaluator("MCP-Commute-v0", Mean())
    entrants = {
        "fast": Runs([[0] * 7 for _ in range(3)]),
        "slow": Runs([[1] * 7 for _ in range(3)]),
    }
    found = evaluator.compare(entrants, 100_000, seed=0)
    assert found.contest(Mean(), "fast", "slow")[3:] == (1, 1, 0, pytest.approx(0.1), None)
    assert found.across_runs(Mean(), "fast").high == math.inf
    said = " ".join(str(found).split())
    assert "takes 5 runs for its bad side, and 6 for both" in said and "4 runs of each" in said


class Gamble(Bet):
    """Action 0 costs 1. Any other is nearly always free, but costs 10 on average."""

    def step(self, action):
        cost = 1e5 * (self.np_random.random() < 1e-4) if action[0] else 1.0
        return np.zeros(1, np.float32), -cost, True, False, {}


def test_catastrophes_that_no_run_met_do_not_make_an_algorithm_better():
    evaluator = RiskEvaluator(Gamble, Mean(), total_range=(0, 1e5))
    found = evaluator.compare({"bold": runs(*[1] * 5), "steady": runs(*[0] * 5)}, 50, seed=0)
    assert found.contest(Mean(), "bold", "steady")[3:] == (1, 0, 0, 1, None)


def test_runs_do_not_share_their_luck():
    found = compared({"A": runs(0, 0, 0)}, 20)
    assert len({report["return"].estimate for report in found.reports.values()}) == 3


def test_a_single_policy_is_beaten_only_by_runs_that_certainly_beat_it():
    clear = compared({"A": runs(*[-0.3] * 6), "fixed": pays(0)})
    assert clear.contest("return", "A", "fixed")[3:] == (1, 1, 0, pytest.approx(2 / 64), "A")
    close = compared({"A": runs(*[-0.05] * 6), "fixed": pays(0)})
    assert close.contest("return", "fixed", "A")[4:] == (0, 0, 1, None)
    assert clear.across_runs("return", "fixed").low == clear.reports["fixed"]["return"].low


def test_the_table_the_record_and_the_figure(five_each, tmp_path):
    frame = five_each.to_frame().set_index(["algorithm", "signal"])
    assert frame.loc[("B", "return"), "median"] == pytest.approx(-0.8, abs=0.05)
    assert list(five_each.contest_frame()["better"]) == ["A", "A"]
    five_each.to_json(tmp_path / "r.json")
    loaded = RunsComparison.from_json(tmp_path / "r.json")
    assert loaded == five_each == loaded.recomputed()
    returns, _ = five_each.plot().axes
    assert np.mean(returns.lines[1].get_ydata()) == pytest.approx(-0.86, abs=0.05)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("agents")
    names = ["a/seed0", "a/seed1", "b/0/best_model", "b/1/best_model"]
    names += ["c/model_100_steps", "c/model_200_steps", "d/best_model", "d/final"]
    for seed, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        PPO("MlpPolicy", "CartPole-v1", seed=seed).save(folder / name)
    return folder


class TestFiles:
    def test_a_folder_and_a_pattern_are_runs(self, folder, monkeypatch, tmp_path):
        monkeypatch.chdir(folder)
        record = str(tmp_path / "r.json")
        command = ["compare", "CartPole-v1", "a", "B=b/*/best_model.zip", "random"]
        assert main([*command, "--episodes", "5", "--json", record]) == 0
        assert RunsComparison.from_json(record).algorithms == {
            "a": ("a/seed0.zip", "a/seed1.zip"),
            "B": ("B/0/best_model.zip", "B/1/best_model.zip"),
            "random": ("random",),
        }
        assert main(["replay", record, "--of", "a/seed1.zip", "--no-animation"]) == 0

    @pytest.mark.parametrize(
        ("spelling", "cause"),
        [("c", "checkpoints of one"), ("d/*.zip", "checkpoints of one"), ("e*", "no saved agent")],
    )
    def test_checkpoints_are_not_runs(self, folder, monkeypatch, capsys, spelling, cause):
        monkeypatch.chdir(folder)
        assert main(["compare", "CartPole-v1", "a", spelling]) == 2
        assert cause in capsys.readouterr().err

    def test_one_agent_twice_is_not_two_runs(self, folder):
        for agents in ([load_agent(folder / "a/seed0") for _ in range(2)], [pays(0)] * 2):
            with pytest.raises(ValueError, match="the same agent"):
                Runs(agents)
