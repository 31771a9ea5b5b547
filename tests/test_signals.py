"""Several signals from the same episodes. The right totals are those of a plain loop."""

import json
import math

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from scipy import stats

from evaluators import (
    Below,
    Cost,
    CVaR,
    Event,
    Exceedance,
    Mean,
    Report,
    Return,
    RiskEvaluator,
    Std,
    batched,
    certify,
    episode_seeds,
    read_log,
)
from evaluators.cli import main
from mcp_gym import FixedHorizon
from tests.collect.traits import FORMS, HOLDERS, in_form, says
from tests.support import Draw, Scripted, contains, idle

TAIL = CVaR(0.95)


class Drive(gym.Env):
    """Up to six steps. Each earns a uniform draw, and skids if that is over 0.9.

    A draw under 0.05 is a crash, which ends the episode. Only a skid or a crash gives its key.
    """

    observation_space = spaces.Box(0, 6, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.t += 1
        draw = self.np_random.random()
        info = {"cost": draw**2, "is_success": self.t == 6 and draw > 0.5}
        info |= {"skidded": True} if draw > 0.9 else {}
        info |= {"crashed": True} if draw < 0.05 else {}
        return np.full(1, self.t, np.float32), draw, draw < 0.05, self.t == 6, info


gym.register("Drive-v0", Drive)
idle_many = batched(np.zeros_like)
SIGNALS = {
    "crash": Event("info:crashed"),
    "return": Return([Mean(), TAIL], reward_range=(0, 1), return_range=(0, 6)),
    "hazard": Cost("info:cost", Mean(), total_range=(0, 6)),
    "skid": Event("info:skidded"),
    "last_skid": Event("info:skidded", when="end"),
    "success": Event("info:is_success", when="end"),
    "slow": Event("reward < 0.2"),
    "rough": Event(lambda before, action, reward, *rest: before[0] == 2 and reward > 0.5),
    "ended": Event("termination"),
}


def steps_of(episodes, seed=0):
    rows = []
    for episode in range(episodes):
        env, over = Drive(), False
        env.reset(seed=episode_seeds(seed, episode).env)
        while not over:
            _, reward, terminated, truncated, info = env.step(None)
            flags = {"skidded": False, "crashed": False, "terminated": terminated}
            rows.append({"episode": episode, "step": env.t - 1, "reward": reward} | flags | info)
            rows[-1]["truncated"], over = truncated, terminated or truncated
    return pd.DataFrame(rows)


def plain(episodes):
    steps = steps_of(episodes)
    steps["slow"], steps["rough"] = steps.reward < 0.2, (steps.step == 2) & (steps.reward > 0.5)
    by = steps.groupby("episode")
    return {
        "return": by.reward.sum(),
        "hazard": by.cost.sum(),
        "crash": by.crashed.any(),
        "skid": by.skidded.any(),
        "last_skid": by.skidded.last(),
        "success": by.is_success.last(),
        "slow": by.slow.any(),
        "rough": by.rough.any(),
        "ended": by.terminated.last(),
    }


def assert_plain(report):
    frame = report.episode_frame()
    for name in report.signals:
        expected = plain(report.episodes)[name].to_numpy(float)
        assert frame[name].to_numpy(float) == pytest.approx(expected), name


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("policy", [idle, idle_many])
def test_every_signal_is_the_plain_loops(form, policy):
    env = in_form(form, Drive)
    assert_plain(RiskEvaluator(env, signals=SIGNALS).evaluate(policy, 60, seed=0))
    if form in HOLDERS:
        env.close()


@pytest.mark.parametrize("policy", [idle, idle_many])
@pytest.mark.parametrize("names", [("success", "ended"), ("crash",), ("return", "last_skid")])
def test_signals_that_go_by_the_last_step_and_events_alone(policy, names):
    signals = {name: SIGNALS[name] for name in names}
    report = RiskEvaluator(Drive, signals=signals).evaluate(policy, 60, seed=0)
    assert tuple(report.signals) == names
    assert_plain(report)


def test_workers_and_resuming_keep_every_signal(tmp_path):
    evaluator = RiskEvaluator("Drive-v0", signals=SIGNALS, workers=2)
    report = evaluator.evaluate(idle, 600, seed=0, resume=tmp_path)
    assert report.used_workers
    assert_plain(report)
    assert_plain(evaluator.evaluate(idle, 600, resume=tmp_path))


def test_the_intervals_hold_together():
    """Ten independent events, each of which would miss a fifth of the time by itself."""
    rng, names = np.random.default_rng(0), [f"event{index}" for index in range(10)]
    signals = dict.fromkeys(names, Event())
    report = certify(
        {name: rng.random(400) < 0.5 for name in names}, signals=signals, confidence=0.8
    )
    assert sum(2 * report[name].error for name in names) == pytest.approx(0.2)

    def covers(count):
        columns = dict.fromkeys(names, np.arange(400) < count)
        return contains(certify(columns, signals=signals, confidence=0.8)[names[0]], 0.5)

    each = sum(stats.binom.pmf(count, 400, 0.5) for count in range(165, 236) if covers(count))
    assert 0.8 <= each**10 < 0.9


def test_the_errors_of_an_audit_add_up_and_favour_its_limits():
    evaluator = RiskEvaluator(Drive, signals=SIGNALS)
    report = evaluator.audit(idle_many, {"crash": 0.5}, at_least={("return", Mean()): 2}).report
    table = report.sample.table
    paid = [table.anytime_share if c.method == "martingale" else table.look_share for c in report]
    errors = [2 * found.error / share for found, share in zip(report, paid, strict=True)]
    assert sum(errors) == pytest.approx(0.05)
    assert report["crash"].error > 20 * report["skid"].error


class TestReturns:
    def test_a_named_return_is_the_cost_turned_over(self):
        as_cost = RiskEvaluator(Drive, [TAIL, Std(), Exceedance(-2)], total_range=(-6, 0))
        signals = {"return": Return([TAIL, Std(), Below(2)], return_range=(0, 6))}
        cost = as_cost.evaluate(idle, 300, seed=0)
        named = RiskEvaluator(Drive, signals=signals, tail_resets=False).evaluate(idle, 300, seed=0)
        lowest = np.sort(plain(300)["return"])[:15]
        assert named["return", TAIL].estimate == pytest.approx(lowest.mean())
        assert named["return", TAIL].low == -cost[TAIL].high == cost["return:cvar:5%"].low
        assert named["return", Std()].high == cost[Std()].high
        assert named["return", Below(2)].high == cost[Exceedance(-2)].high
        assert "Below 2" in str(cost) and "A step" not in str(named)
        assert "An episode's return is within [0, 6] (declared)" in says(named)

    def test_limits_on_either_side(self):
        evaluator = RiskEvaluator(Drive, total_range=(-6, 0))
        for minimum, verdict in ((2.3, "pass"), (3.0, "fail")):  # the mean is 2.65
            audit = evaluator.audit(idle_many, at_least={Mean(): minimum}, seed=0)
            assert audit.verdict == verdict and f"its minimum of {minimum:g}" in says(audit)
            assert audit.report == evaluator.audit(idle_many, {Mean(): -minimum}, seed=0).report
        for minimum, verdict in ((0.25, "pass"), (0.5, "fail")):  # 0.95⁵ / 2 = 0.387
            assert evaluator.audit(idle_many, at_least={"success": minimum}).verdict == verdict

    def test_a_floor_and_a_clip_each_let_a_limit_pass(self):
        with pytest.raises(ValueError, match=r"clip=0\.005.*--floor"):
            RiskEvaluator(Drive).audit(idle_many, at_least={Mean(): 2})
        floored = RiskEvaluator(Drive, floor=1).audit(idle_many, at_least={Mean(): 2}, seed=0)
        assert floored and floored.report.episode_frame()["return"].min() == 1
        clipped = RiskEvaluator(Drive, clip=0.01).audit(idle_many, at_least={Mean(): 2}, seed=0)
        assert clipped and "best and worst 1% of episodes clipped" in says(clipped).split(".\n")[0]

    @pytest.mark.parametrize(
        ("limits", "message"),
        [
            ({"limits": {("return", Mean()): 3}}, "use at_least"),
            ({"at_least": {"hazard": 3}}, "more is worse"),
            ({"limits": {Mean(): 3}}, "names none of the signals"),
            ({"limits": {("crahs", Mean()): 3}}, "no signal 'crahs'"),
            ({"limits": {"return": 3}}, "say which measure"),
            ({"limits": {"crash": 5}}, "5% is 0.05"),
            ({"at_least": {"success": 90}}, "no run can show"),
            ({"at_least": {"success": 0}}, "can never fail"),
            ({"at_least": {("return", Mean()): -1}}, "can never fail"),
            ({"limits": {("crash", TAIL): 0.1}}, "an event has a probability"),
            ({"limits": {("return", Exceedance(1)): 0.1}}, "Below"),
            ({"limits": {"crash": 0.1}, "at_least": {"crash": 0.01}}, "two limits"),
        ],
    )
    def test_a_limit_that_could_be_misread_is_refused(self, limits, message):
        with pytest.raises(ValueError, match=message):
            RiskEvaluator(Drive, signals=SIGNALS).audit(idle, **limits)


class TestEvents:
    @pytest.mark.parametrize("source", ["info:crahsed", "info:crahsed > 0"])
    def test_a_key_that_never_appears_is_an_error(self, source):
        with pytest.raises(ValueError, match=r"info\['crahsed'\], which no step of \d\d\d "):
            RiskEvaluator(Drive, signals={"crash": Event(source)}).audit(idle, {"crash": 0.2})

    @pytest.mark.parametrize("value", ["False", math.nan, [1, 0]])
    def test_a_value_that_is_no_flag_is_an_error(self, value):
        with pytest.raises((TypeError, ValueError), match=r"event|NaN"):
            RiskEvaluator(Drive, signals={"odd": Event(lambda *step: value)}).evaluate(idle, 5)

    @pytest.mark.parametrize("policy", [idle, idle_many])
    def test_an_unfinished_episode_leaves_one_open_unless_it_has_happened(self, policy):
        signals = {name: SIGNALS[name] for name in ("skid", "last_skid")}
        evaluator = RiskEvaluator(Drive, signals=signals, reset_policy=FixedHorizon(2))
        frame = evaluator.evaluate(policy, 300, seed=0).episode_frame()
        early = steps_of(300).query("step < 2").groupby("episode")
        is_over, has_skidded = early.terminated.any(), early.skidded.any()
        assert list(frame.skid.isna()) == list(~is_over & ~has_skidded)
        assert list(frame.last_skid.isna()) == list(~is_over) and not frame.last_skid.any()

    def test_one_is_not_discounted_and_keeps_an_episode_going(self):
        def make():
            return Scripted([1.0] * 199 + [7.0])

        signals = {"cost": Cost(measures=TAIL, cost_range=(0, 7)), "late": Event("reward == -7")}
        options = {"gamma": 0.5, "horizon": 500}
        report = RiskEvaluator(make, signals=signals, **options).evaluate(None, 300)
        assert report["late"].estimate == 1 and report["cost", TAIL].estimate == pytest.approx(2)

    def test_a_flag_that_is_raised_only_once_gets_a_new_env(self):
        class Once(Draw):
            raised = False

            def step(self, action):
                crashed = self.np_random.random() < 0.02 and not self.raised
                self.raised |= crashed
                return np.zeros(1, np.float32), 0.0, True, False, {"crashed": crashed}

        report = RiskEvaluator(Once, signals={"crashed": Event()}).evaluate(idle, 1000, seed=0)
        assert contains(report["crashed"], 0.02)


class TestTheDefaultReport:
    @pytest.mark.parametrize("policy", [idle, idle_many])
    def test_has_what_the_env_gives(self, policy):
        report = RiskEvaluator(Drive).evaluate(policy, 200, seed=0)
        frame, expected = report.episode_frame(), plain(200)
        for name, column in (("cost", "hazard"), ("success", "success"), ("terminated", "ended")):
            assert frame[name].to_numpy(float) == pytest.approx(expected[column].to_numpy(float))
        assert [found.measure.key for found in report] == ["mean", "var:0.95", "cvar:0.95"]
        assert sum(signal.request.share for signal in report.signals.values()) == pytest.approx(1)
        assert str(report).startswith("The mean return is 2.") and "end in success" in says(report)

    def test_does_not_go_by_the_certified_episodes(self):
        class Rarely(Draw):
            def step(self, action):
                *rest, _ = super().step(action)
                return *rest, {"is_success": True} if rest[1] > -0.002 else {}

        report = RiskEvaluator(Rarely).evaluate(idle, 5000, seed=0)
        assert report.sample.totals.min() < 0.002 and "success" not in report.signals

    @pytest.mark.parametrize("cost", ["high", [1, 2], None, "running"])
    def test_leaves_out_a_cost_that_is_no_number_or_spans_episodes(self, cost):
        class Odd(Draw):
            steps = 0

            def step(self, action):
                self.steps += 1
                return *super().step(action)[:4], {
                    "cost": self.steps if cost == "running" else cost
                }

        assert list(RiskEvaluator(Odd).evaluate(idle, 20).signals) == ["return", "terminated"]

    def test_adds_nothing_to_what_was_chosen_or_cannot_happen(self):
        assert list(RiskEvaluator(Drive, Mean()).evaluate(idle, 20).signals) == ["return"]
        assert list(RiskEvaluator("Pendulum-v1").evaluate("random", 20).signals) == ["return"]
        assert list(RiskEvaluator("MCP-Commute-v0").evaluate("random", 20).signals) == ["cost"]


@pytest.mark.parametrize("model", [None, False])
def test_exact_answers_agree_with_rollouts_on_a_lake(model):
    signals = {
        "return": Return(Mean()),
        "steps": Cost(lambda *step: 1.0, Mean()),
        "corner": Event(lambda *step: step[3] == 3),
        "in_top_row": Event(lambda *step: step[3] < 4, when="end"),
        "ended": Event("termination"),
    }
    options = {"signals": signals, "horizon": 8, "confidence": 0.9999}
    law = RiskEvaluator("FrozenLake-v1", **options).exact("random")
    report = RiskEvaluator("FrozenLake-v1", model=model, **options).evaluate("random", 8000, seed=0)
    assert report.collection.engine == ("model" if model is None else "side by side")
    for name in signals:
        assert law[name].high - law[name].low < 0.01 and contains(report[name], law[name].estimate)
    assert law["return"].low >= 0 and 0 < law["corner"].low < law["ended"].low < 0.8


def test_exact_events_by_hand():
    # From the start of the lake, one random step stays there half the time.
    signals = {"stays": Event(lambda *step: step[3] == 0)}
    law = RiskEvaluator("FrozenLake-v1", signals=signals, horizon=1).exact("random")
    assert law["stays"] == pytest.approx((0.5, 0.5))
    default = RiskEvaluator("FrozenLake-v1", horizon=2)
    # Two of the sixteen pairs of moves reach the hole at 5.
    assert default.exact("random")["terminated"] == pytest.approx((2 / 16, 2 / 16))
    report = default.evaluate("random", 100_000, seed=0)
    assert report.collection.engine == "compiled" and contains(report["terminated"], 2 / 16)


def test_a_record_holds_every_signal(tmp_path):
    signals = SIGNALS | {"return": Return(), "hazard": Cost("info:cost", clip=0.02)}
    evaluator = RiskEvaluator(Drive, signals=signals)
    report = evaluator.audit(
        idle_many, {"hazard:mean": 3}, at_least={"success": 0.2}, seed=0
    ).report
    report.to_json(tmp_path / "r.json")
    loaded = Report.from_json(tmp_path / "r.json")
    assert loaded == report == loaded.recomputed() and str(loaded) == str(report)
    assert loaded.certificates == report.certificates and loaded["return", TAIL].clipped.share > 0
    assert list(report.to_frame().signal.unique()) == list(report.signals)
    (trace,) = evaluator.replay(loaded, idle_many, signal="crash", worst=1)
    assert trace.matches and trace.costs[-1] > -0.05
    data = json.loads(report.to_json())
    data["other_signals"][0]["error_share"] = 1.0
    (tmp_path / "r.json").write_text(json.dumps(data))
    with pytest.raises(ValueError, match="more than 1"):
        Report.from_json(tmp_path / "r.json")


class TestLogs:
    READABLE = {name: SIGNALS[name] for name in SIGNALS.keys() - {"rough"}}  # noqa: RUF012

    def test_a_step_table_serves_the_same_signals_as_its_env(self, tmp_path):
        steps_of(80).sample(frac=1, random_state=0).sort_values("episode").to_csv(
            tmp_path / "s.csv"
        )
        assert_plain(certify(read_log(tmp_path / "s.csv", signals=self.READABLE)))

    def test_a_horizon_cuts_events_too(self):
        samples = read_log(steps_of(80), signals=self.READABLE, horizon=2)
        early = steps_of(80).query("step < 2").groupby("episode")
        assert list(samples["skid"].totals) == list(early.skidded.any())
        assert list(samples["last_skid"].totals) == list(early.skidded.last())

    def test_totals_in_their_own_units(self):
        columns = pd.DataFrame(plain(80))
        signals = {"return": Return(floor=1), "hazard": Cost(), "crash": Event()}
        given = certify(columns, signals=signals, limits={"crash": 0.9})
        read = certify(read_log(columns[list(signals)], signals=signals), limits={"crash": 0.9})
        assert given.certificates == read.certificates and given.verdict == "pass"
        assert given["return", Mean()].estimate == pytest.approx(columns["return"].clip(1).mean())
        with pytest.raises(ValueError, match="true or false"):
            certify(columns, signals={"hazard": Event()})
        with pytest.raises(ValueError, match="same episodes"):
            certify({"a": [0, 1], "b": [1]}, signals={"a": Event(), "b": Event()})


def test_the_command_line_gives_a_joint_verdict(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "judge.py").write_text("def slow(*step):\n    return step[2] < 0.2\n")
    steps_of(300).to_csv("steps.csv", index=False)
    shared = (
        "--event crash=info:crashed --final-event success=info:is_success --return-range 0 6 "
        "--signal hazard=info:cost --signal-range hazard 0 6 --measure mean --measure hazard:mean "
        "--at-least mean=2 --at-least success=0.2 --limit hazard=3 --json r.json"
    )
    for command in ("certify steps.csv --cost reward", "audit Drive-v0 --policy random --seed 0"):
        assert main(f"{command} {shared} --limit crash=0.5".split()) == 0
        assert_plain(Report.from_json("r.json"))
        assert main(f"{command} {shared} --limit crash=0.1".split()) == 1
    assert "The probability of crash is at least 0.1" in capsys.readouterr().out
    assert (
        main(
            [
                "audit",
                "Drive-v0",
                "--policy",
                "random",
                "--event",
                "slow=judge:slow",
                "--json",
                "r.json",
            ]
        )
        == 0
    )
    assert main(["replay", "r.json", "--signal", "slow", "--no-animation"]) == 2
    assert main(["replay", "r.json", "--signal", "slow", "--no-animation", "--trust"]) == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"signals": {"mean": Event("termination")}}, "the name of a measure"),
        ({"signals": {"=cmd()": Event("termination")}}, "one word"),
        ({"signals": {"crash": "info:crashed"}}, "must be a Return, Cost or Event"),
        ({"signals": {"crash": Event("crashed")}}, "an event must be"),
        ({"signals": {"return": Return()}, "cap": 3}, "give them to the signal"),
        ({"cost": "info:cost", "floor": 0}, "floor is for a return"),
        ({"cost": "info:cost", "measures": Below(1)}, "for a cost, use Exceedance"),
    ],
)
def test_signals_that_make_no_sense_are_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        RiskEvaluator(Drive, **options)


@pytest.mark.parametrize("paid", [-0.7, -0.3])  # float32 rounds one up, and the other down
def test_a_comparison_takes_a_single_precision_number_for_the_one_that_was_meant(paid):
    expected = {"<=": 1, ">=": 1, "==": 1, "<": 0, ">": 0, "!=": 0}
    signals = {f"e{index}": Event(f"reward {sign} {paid}") for index, sign in enumerate(expected)}
    env = Scripted([np.float32(-paid)])
    report = RiskEvaluator(env, signals=signals).evaluate(None, 5, seed=0)
    assert [report[name].estimate for name in signals] == list(expected.values())
