import itertools
import json
import math

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.vec_env import DummyVecEnv

from evaluators import (
    Comparison,
    CVaR,
    Event,
    Mean,
    Report,
    Return,
    RiskEvaluator,
    SubGaussian,
    VaR,
    episode_seeds,
)
from evaluators.inference.differences import Contrast
from tests.studies.envs import Bet, Unseeded, pays
from tests.support import contains

pytestmark = pytest.mark.usefixtures("brief_ageing")

TWO = {"low": pays(0), "high": pays(0.02)}
FAST, SLOW = [0] * 7, [1] * 7


def test_every_difference_holds_the_exact_one():
    evaluator = RiskEvaluator("MCP-Commute-v0", [Mean(), CVaR(0.95)])
    policies = {"fast": FAST, "again": FAST, "slow": SLOW}
    found = evaluator.compare(policies, 3000, seed=0)
    exact = {name: evaluator.exact(policy) for name, policy in policies.items()}
    for pair, measure in itertools.product(itertools.permutations(policies, 2), evaluator.measures):
        one, other = (exact[name][measure] for name in pair)
        difference = found.difference(measure, *pair)
        assert difference.low <= one.low - other.high and one.high - other.low <= difference.high
    assert [d.safer for d in found.differences] == [None, None, "fast", "slow", "again", "slow"]
    assert list(found.to_frame()["units"]) == ["cost"] * 6
    assert "In the mean cost of the worst 5%, slow is the best of all." in str(found)
    assert "fast looks best, but cannot be told from again." in str(found)


def test_pairs_find_a_difference_that_separate_intervals_cannot():
    evaluator = RiskEvaluator(Bet, [Mean(), CVaR(0.8), VaR(0.8)], total_range=(0, 1.02))
    together, apart = (evaluator.compare(TWO, paired=p, seed=0) for p in (True, False))
    assert [d.method for d in together.differences] == ["paired", "paired", "unpaired"]
    assert [d.safer for d in together.differences] == ["low", "low", None]
    assert [d.safer for d in apart.differences] == [None] * 3
    assert all(contains(d, -0.02) for d in (*together.differences, *apart.differences))
    assert set(together.to_frame()["units"]) == {"negated return"}
    one, other = (report[Mean()] for report in apart.reports.values())
    assert apart.differences[0].high == one.high - other.low


@pytest.mark.parametrize("paired", [True, False])
@pytest.mark.parametrize("policies", [2, 3])
def test_all_the_errors_add_up_to_the_one_promised(monkeypatch, paired, policies):
    spent, build = [], Contrast.__init__

    def counted(self, request, measure, evidence, error, **rest):
        spent.append(error)
        build(self, request, measure, evidence, error, **rest)

    monkeypatch.setattr(Contrast, "__init__", counted)
    evaluator = RiskEvaluator("MCP-Commute-v0", confidence=0.9)
    found = evaluator.compare([FAST] * policies, 100, paired=paired)
    assert found.differences and len(spent) == 3 * paired
    own = sum(1 - report.confidence for report in found.reports.values())
    assert math.isclose(own + sum(spent), 0.1)


def test_with_no_range_the_difference_is_clipped_and_says_so():
    signals = {"return": Return(Mean()), "crash": Event("info:crashed", wanted=False)}
    signals["landing"] = Event("info:landed", wanted=True)
    found = RiskEvaluator(Bet, signals=signals).compare({"low": pays(0), "high": pays(0.1)}, seed=0)
    returns = found.difference("return", "low", "high")
    assert (returns.low, returns.high, returns.safer) == (-math.inf, math.inf, None)
    assert returns.clipped.safer == "low" and contains(returns.clipped, 0.1)
    assert returns.clipped.high - returns.clipped.low < 0.03 and returns.clipped.share > 0
    assert found.difference("return", "high", "low").clipped.high == -returns.clipped.low
    crash, landing = (found.difference(name, "low", "high") for name in ("crash", "landing"))
    assert contains(crash, -0.1) and contains(landing, 0.1)
    assert crash.safer == landing.safer == "low"
    assert "Mean, clipped" in str(found) and "rarer in low" in str(found)


@pytest.mark.parametrize(
    "options", [{"tail": SubGaussian(0.5)}, {"method": "band", "total_range": (0, 2)}], ids=str
)
def test_a_declared_tail_or_a_chosen_method_is_kept(options):
    (found,) = RiskEvaluator(Bet, Mean(), **options).compare(TWO, 300, seed=0).differences
    assert found.method == "unpaired" and contains(found, -0.02) and found.high < 0.3


class Native(gym.vector.VectorEnv):
    """One generator for all its copies."""

    metadata = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}  # noqa: RUF012
    num_envs = 16
    single_observation_space, single_action_space = Bet.observation_space, Bet.action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros((16, 1), np.float32), {}

    def step(self, actions):
        rewards, seen = -self.np_random.random(16) - actions[:, 0], np.zeros((16, 1), np.float32)
        return seen, rewards, np.ones(16, bool), np.zeros(16, bool), {"final_obs": seen}


@pytest.mark.parametrize("env", [Unseeded, Native])
def test_episodes_without_seeds_of_their_own_are_not_paired(env):
    evaluator = RiskEvaluator(env, Mean(), total_range=(0, 2), confidence=1 - 1e-6)
    found = evaluator.compare(TWO, 200, seed=0)
    assert not found.paired and found.differences[0].method == "unpaired"
    assert contains(found.differences[0], -0.02) and "were not paired" in str(found)
    with pytest.raises(ValueError, match="did not meet the same episodes"):
        found.differing_episodes()


@pytest.mark.parametrize(
    "build", [Bet, lambda: gym.vector.SyncVectorEnv([Bet] * 3), lambda: DummyVecEnv([Bet] * 2)]
)
def test_a_built_env_serves_both_policies_the_plain_episodes(build):
    found = RiskEvaluator(build(), Mean(), total_range=(0, 2)).compare(TWO, 20, seed=5)
    draws = [np.random.default_rng(episode_seeds(5, i).env).random() for i in range(20)]
    assert found.paired
    assert found.reports["low"].sample.totals == pytest.approx(draws)
    assert found.reports["high"].sample.totals == pytest.approx(np.add(draws, 0.02))


def test_the_episodes_that_differ_most_replay():
    evaluator = RiskEvaluator("MCP-Commute-v0", CVaR(0.95))
    found = evaluator.compare({"fast": FAST, "slow": SLOW}, 500, seed=0)
    frame = found.differing_episodes(count=3)
    fast, slow = (report.sample.totals for report in found.reports.values())
    assert list(frame["fast"] - frame["slow"]) == sorted(fast - slow, key=abs)[::-1][:3]
    traces = evaluator.replay(found.reports["fast"], FAST, episodes=frame.index)
    assert [trace.total for trace in traces] == pytest.approx(list(frame["fast"]))


class TestRecord:
    @pytest.fixture
    def saved(self, tmp_path):
        found = RiskEvaluator(Bet).compare({"<b>$a$": pays(0), "b": pays(0.1)}, 300, seed=0)
        found.to_json(tmp_path / "c.json")
        return found, tmp_path / "c.json"

    @staticmethod
    def edit(path, **changes):
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    def test_it_opens_whole_and_recomputes(self, saved):
        found, path = saved
        loaded = Comparison.from_json(path)
        assert loaded == found == loaded.recomputed() and str(loaded) == str(found)

    @pytest.mark.parametrize("changes", [{"confidence": 0.999}, {"paired": False}], ids=str)
    def test_an_edit_does_not_recompute(self, saved, changes):
        self.edit(saved[1], **changes)
        loaded = Comparison.from_json(saved[1])
        assert loaded.recomputed() != loaded

    @pytest.mark.parametrize("changes", [{"verdict": "pass"}, {"differences": []}, {"reports": {}}])
    def test_damage_is_named(self, saved, changes):
        self.edit(saved[1], **changes)
        with pytest.raises(ValueError, match=r"c\.json is not a valid mcp-gym record"):
            Comparison.from_json(saved[1])

    def test_the_wrong_loader_names_the_right_one(self, saved):
        found, path = saved
        with pytest.raises(ValueError, match=r"Comparison\.from_json"):
            Report.from_json(path)
        found.reports["b"].to_json(path)
        with pytest.raises(ValueError, match=r"Report\.from_json"):
            Comparison.from_json(path)

    def test_a_name_stays_text_on_the_page(self, saved):
        for page in (saved[0].to_html(), saved[0]._repr_html_()):
            assert "&lt;b&gt;$a$" in page and "<b>$a$" not in page


def test_a_record_whose_policy_cannot_be_described_is_refused(tmp_path):
    found = RiskEvaluator("MCP-Commute-v0").compare([FAST, FAST], 20, seed=0)
    data = json.loads(found.to_json())
    data["reports"]["policy 1"]["run"]["env"] = 3
    (tmp_path / "damaged.json").write_text(json.dumps(data))
    with pytest.raises(ValueError, match=r"damaged\.json"):
        Comparison.from_json(tmp_path / "damaged.json")
