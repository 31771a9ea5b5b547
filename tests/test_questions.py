"""A verdict answers the question that was meant, and pays for how its sample was stopped."""

import json
from functools import partial

import gymnasium as gym
import numpy as np
import pytest

from evaluators import (
    CVaR,
    Event,
    Exceedance,
    Mean,
    Report,
    RiskEvaluator,
    VaR,
    batched,
    certify,
    pac_bayes_cvar,
)
from evaluators.cli.literals import assignments
from evaluators.measures.base import MonotoneMeasure
from mcp_gym import DecisionProcess, ProcessEnv
from tests.support import ROOT, UNIFORM, Draw, Scripted, idle

pytestmark = pytest.mark.usefixtures("brief_ageing")


@pytest.mark.parametrize(
    ("limits", "meaning"),
    [
        ({CVaR(0.95): 400}, "never fail.*for a return of at least 400, the limit is -400"),
        ({Mean(): -1}, "never fail, since that is never above -1"),
        ({Exceedance(400): 0.05}, "never fail, since that is never above 0"),
        ({Exceedance(-15): 5}, "5% is 0.05"),
        ({CVaR(0.05): -15}, "for the worst 5%, the level is 0.95"),
        ({"var:0.1": -15}, r"\(var:0.9\)"),
    ],
)
def test_a_limit_that_cannot_be_meant_is_refused(limits, meaning):
    evaluator = RiskEvaluator("CartPole-v1")
    with pytest.raises(ValueError, match=meaning):
        evaluator.audit("random", limits)
    with pytest.raises(ValueError, match=meaning):
        certify(evaluator.evaluate("random", 20).sample, limits=limits)


def test_a_limit_that_only_this_policy_is_sure_to_meet_passes():
    assert RiskEvaluator("MCP-Commute-v0").audit([1] * 7, {CVaR(0.95): 6.0})


def test_the_blend_that_is_bounded_is_the_one_that_would_be_run():
    # One policy rarely costs 1 and is otherwise free; the other nearly always costs 0.4.
    values, laws = [0, 0.4, 1], np.array([[0.975, 0, 0.025], [0, 0.9905, 0.0095]])
    moves = np.zeros((4, 2, 4))
    moves[:, :, 1:] = laws
    costs = np.broadcast_to([0, *values], moves.shape)
    env = ProcessEnv(DecisionProcess(moves, costs, 0, terminal=[False, True, True, True]))
    evaluator, policies = RiskEvaluator(env, gamma=1, horizon=1), [[0] * 4, [1] * 4]

    def misses(**options):
        found = [evaluator.pac_bayes(policies, 100_000, seed=s, **options) for s in range(12)]
        return sum(
            CVaR(0.95)(values, s.blend.posterior @ laws) > s.blend.high for s in found
        ), found[0]

    (by_default, selection), (by_average, averaged) = misses(), misses(mixture=False)
    assert by_default == 0 < by_average
    assert "the blend " in str(selection) and "no bound on the CVaR of running" in " ".join(
        str(averaged).split()
    )
    assert pac_bayes_cvar([[0.0, 1.0]], level=0.5, total_range=(0, 1)).method == "pac-bayes-mixture"


@pytest.mark.parametrize("stopped_by", ["verdict", "width"])
def test_certifying_a_stopped_sample_pays_for_the_stopping(stopped_by, tmp_path):
    evaluator = RiskEvaluator(**UNIFORM, measures=Mean())
    if stopped_by == "verdict":
        report = evaluator.audit(limits={Mean(): 1.2}, seed=0).report
    else:
        report = evaluator.evaluate(width=0.1, seed=0)
    report.to_json(tmp_path / "r.json")
    for sample in (report.sample, Report.from_json(tmp_path / "r.json").sample):
        again = certify(sample, Mean(), limits=report.request.limits or None)
        assert again[Mean()].high == pytest.approx(report[Mean()].high, rel=1e-9)
        assert "the bounds pay for that" in " ".join(str(again).split())
        assert certify(sample, VaR(0.5))[VaR(0.5)].error == pytest.approx(report[Mean()].error)
    unpaid = certify(report.sample.high, Mean(), total_range=(0, 2.001))
    assert unpaid[Mean()].high < report[Mean()].high


def test_a_fixed_sample_pays_nothing():
    report = RiskEvaluator(Draw, Mean(), total_range=(0, 1)).evaluate(idle, 100, seed=0)
    assert certify(report.sample, Mean()).certificates == report.certificates


@pytest.mark.parametrize("record", ["record-v1.json", "record-v2.json", "fixed"])
@pytest.mark.parametrize("confidence", [0.99, 0.999, 0.951])
def test_recomputing_exposes_an_edited_confidence(record, confidence, tmp_path):
    if record == "fixed":
        text = certify([0.1, 0.7] * 50, total_range=(0, 1)).to_json()
    else:
        text = (ROOT / "tests/data" / record).read_text()
    (tmp_path / "r.json").write_text(json.dumps(json.loads(text) | {"confidence": confidence}))
    edited = Report.from_json(tmp_path / "r.json")
    assert edited.recomputed()[Mean()].high > edited[Mean()].high + 1e-5


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("false", False),
        ("FALSE", False),
        ("True", True),
        ("null", None),
        ("-inf", -np.inf),
        ('{"wind": false, "range": [1, null]}', {"wind": False, "range": [1, None]}),
        ("8x8", "8x8"),
        ("'no'", "no"),
        ("falsetto", "falsetto"),
        ("'a,b=1'", "a,b=1"),
    ],
)
def test_an_env_argument_means_what_it_says(text, value):
    ((name, found),) = assignments("--env-kwargs", "KEY=VALUE", [f"key={text}"])
    assert (name, found, type(found)) == ("key", value, type(value))


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("is_slippery=no", "write true or false"),
        ("is_slippery=Flase", "write true or false"),
        ("is_slippery=False,success_rate=0.1", "repeat --env-kwargs for each"),
        ("is_slippery=False success_rate=0.1", "repeat --env-kwargs for each"),
    ],
)
def test_a_slip_that_an_env_would_take_for_true_is_refused(text, remedy):
    with pytest.raises(ValueError, match=remedy):
        assignments("--env-kwargs", "KEY=VALUE", [text])


def test_an_exact_bracket_is_not_borrowed_from_a_parent_measure():
    class Doubled(Mean):
        def of(self, law):
            return 2 * super().of(law)

    class DoubledWithItsOwnBounds(Doubled):
        methods = MonotoneMeasure.methods

    law = RiskEvaluator(**UNIFORM).exact()
    with pytest.raises(ValueError, match="Doubled changes what Mean computes"):
        law[Doubled()]
    assert law[DoubledWithItsOwnBounds()] == pytest.approx((2, 2), abs=0.01)


@pytest.mark.parametrize(("limit", "verdict"), [(1.5, "pass"), (0.5, "fail"), (1, "inconclusive")])
def test_a_verdict_is_true_only_if_it_is_a_pass(limit, verdict):
    audit = RiskEvaluator(**UNIFORM).audit(limits={Mean(): limit}, max_episodes=250, seed=0)
    assert audit.verdict == verdict
    assert bool(audit) == bool(audit.verdict) == (verdict == "pass")
    assert f'class="verdict {verdict}"' in audit.report.to_html()


def test_the_remedy_for_an_infinite_bound_fits_its_cause():
    def remedy(episodes, limits=None, **options):
        sample = RiskEvaluator(Draw, Mean(), **options).evaluate(idle, episodes, seed=0)
        report = sample if limits is None else certify(sample.sample, Mean(), limits=limits)
        return " ".join(str(report).split())

    assert "set a horizon (--horizon)" in remedy(300, cost_range=(0, 1))
    assert "floor=-1.3 (--floor -1.3)" in remedy(300)
    assert "floor=X (--floor X)" in remedy(20)  # these may have met no failure
    assert "floor=-7 (--floor -7)" in remedy(300, {Mean(): 5})  # one at -1.3 would hide the limit


def test_a_limit_in_costs_on_a_return_that_is_always_positive_is_refused():
    evaluator = RiskEvaluator(Scripted([-1.0] * 5))  # a return of 5, with no known range
    with pytest.raises(ValueError, match=r"--at-least var:0.95=900, or var:0.95=-900"):
        evaluator.audit(limits={VaR(0.95): 900})
    assert evaluator.audit(at_least={VaR(0.95): -900})
    assert evaluator.audit(limits={VaR(0.95): 3})  # whichever is meant
    assert evaluator.audit(limits={VaR(0.95): -6}).verdict == "fail"


@pytest.mark.parametrize("form", [lambda function: function, batched], ids=["plain", "batched"])
def test_a_function_is_told_to_sample_or_the_report_says_that_it_was_not(form):
    def act(observation, deterministic=True):
        return np.full(np.shape(observation), 0.0 if deterministic else 1.0)

    evaluator = RiskEvaluator(Draw, Mean())
    assert evaluator.evaluate(form(act), 20).sample.totals.max() < 1
    sampled = evaluator.evaluate(form(act), 20, deterministic=False)
    assert sampled.sample.totals.min() > 1
    assert "stochastic" in str(sampled)
    as_it_is = str(evaluator.evaluate(form(np.zeros_like), 20, deterministic=False))
    assert "run as it is" in as_it_is
    assert "stochastic" not in as_it_is


def test_a_partial_of_an_object_is_reset_as_the_object_is():
    class WarmsUp:
        is_warm = True

        def reset(self):
            self.is_warm = False

        def __call__(self, observation, size):
            was_warm, self.is_warm = self.is_warm, True
            return np.array([0.0 if was_warm else size])

    report = RiskEvaluator(Draw, Mean()).evaluate(partial(WarmsUp(), size=1.0), 20)
    assert report.sample.totals.min() > 1


def test_an_event_may_hold_the_physics_of_no_env_but_the_one_that_runs():
    env = gym.make("BipedalWalker-v3")
    world = env.unwrapped.world
    signals = {"busy": Event(lambda *step: world.bodyCount > 0)}
    with pytest.raises(ValueError, match="reads an env other than the one"):
        RiskEvaluator("BipedalWalker-v3", signals=signals)
    assert (
        RiskEvaluator(env, signals=signals, horizon=2).evaluate("random", 2)["busy"].estimate == 1
    )
