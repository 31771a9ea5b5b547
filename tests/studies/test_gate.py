import math

import numpy as np
import pytest
from scipy import stats

from evaluators import Comparison, CVaR, Event, Mean, Probability, RiskEvaluator, VaR, certify
from evaluators.bounds.evidence import Evidence
from evaluators.data.sample import Kind
from evaluators.inference import spending
from evaluators.inference.differences import Contrast
from evaluators.inference.margins import Question
from evaluators.inference.request import Request
from tests.studies.envs import Bet, pays

pytestmark = pytest.mark.usefixtures("brief_ageing")

BOUNDED = {"total_range": (-0.2, 1.2)}
EVENTS = {
    "crash": Event("info:crashed", wanted=False),
    "landing": Event("info:landed", wanted=True),
    "success": Event("info:landed"),
}


@pytest.mark.parametrize("measure", [Mean(), CVaR(0.8), VaR(0.8)], ids=str)
@pytest.mark.parametrize("options", [BOUNDED, {"clip": 0.02}], ids=str)
def test_verdicts(measure, options):
    evaluator = RiskEvaluator(Bet, measure, **options)

    def verdict(extra, margin):
        return evaluator.no_worse(pays(extra), pays(0), {measure: margin}, seed=0).verdict

    assert verdict(0.02, 0.15) == verdict(-0.2, -0.05) == "pass"
    assert verdict(0.2, 0.05) == verdict(0, -0.15) == "fail"


@pytest.mark.parametrize("event", EVENTS)
def test_an_event_is_worse_in_its_own_direction(event):
    evaluator = RiskEvaluator(Bet, signals=EVENTS)
    assert evaluator.no_worse(pays(0), pays(0.2), {event: 0.02}, seed=0)
    failed = evaluator.no_worse(pays(0.2), pays(0), {event: 0.02}, seed=0)
    assert failed.verdict == "fail"
    worst = failed.report.differing_episodes()
    assert len(worst) == 5 and (worst["new"] == (event == "crash")).all()
    (trace,) = evaluator.replay(failed.report.reports["new"], pays(0.2), worst=1, signal=event)
    assert failed.report.reports["new"].episode_frame()[event][trace.episode] == (event == "crash")


def test_a_return_is_worse_when_it_is_lower():
    evaluator = RiskEvaluator(Bet, **BOUNDED)
    failed = evaluator.no_worse(pays(0.2), pays(0), {("return", Mean()): 0.1}, seed=0)
    assert str(failed).startswith("FAIL: In the mean return, new is worse than old by at least 0.1")
    assert failed.report.difference(("return", Mean()), "new", "old").high < -0.1
    assert failed.report.difference(Mean(), "new", "old").low > 0.1


def test_one_failed_margin_fails_the_gate():
    evaluator = RiskEvaluator(Bet, signals={"crash": EVENTS["crash"]}, **BOUNDED)
    audit = evaluator.no_worse(pays(0.1), pays(0), {Mean(): 0.5, "crash": 0.01}, seed=0)
    assert list(audit.report.verdicts.values()) == ["pass", "fail"] and audit.verdict == "fail"


def test_an_inconclusive_gate_forecasts_a_size_that_settles_it():
    evaluator = RiskEvaluator(Bet, Mean(), **BOUNDED)
    arguments = pays(0.01), pays(0), {Mean(): 0.015}
    short = evaluator.no_worse(*arguments, max_episodes=300, seed=0)
    assert short.verdict == "inconclusive" and not short
    # Equal differences leave only the range: 1.39·ln(1/δ)/n = 0.005, at this look's δ.
    error = 0.05 * short.report.reports["new"].sample.table.look_share * 0.95 * 0.75
    assert 300 + short.more_episodes == pytest.approx(278 * math.log(1 / error), rel=0.02)
    assert evaluator.no_worse(*arguments, max_episodes=3000, seed=0)


@pytest.mark.parametrize("margin", [0.005, 0.02, 0.1])
def test_the_exact_chance_of_a_wrong_pass_at_the_margin(margin):
    """Only the new policy ever crashes, just over ``margin`` of the time. Count the crashes."""
    request = Request.of(None, 0.95, "both", "auto", kind=Kind.EVENT)
    looks, aimed = spending.over_an_audit(0.05, 20_000)

    def passes(crashes, look):
        new, old = (np.arange(look.episodes) < count for count in (crashes, 0))
        sides = {"new": new.astype(float), "old": old.astype(float)}
        evidence = {name: Evidence(x, x, x, 0, 1) for name, x in sides.items()}
        contrast = Contrast(request, Probability(), evidence, look.error, True, can_pass=True)
        return Question(contrast, margin).verdict == "pass"

    running, done, passed = np.ones(1), 0, 0.0
    for look in looks:
        new = look.episodes - done
        running = np.convolve(running, stats.binom.pmf(np.arange(new + 1), new, margin + 1e-9))
        crashes = int(stats.binom.ppf(look.error, look.episodes, margin)) + 1
        while crashes >= 0 and not passes(crashes, look):
            crashes -= 1
        passed += running[: crashes + 1].sum()
        running[: crashes + 1], done = 0, look.episodes
    assert 0.005 < passed <= 0.05 - aimed


@pytest.mark.parametrize("measure", [Mean(), CVaR(0.8)], ids=str)
def test_whole_gates_at_the_exact_margin_seldom_decide(measure):
    evaluator = RiskEvaluator("MCP-Commute-v0", measure, confidence=0.7, cap=12)
    new, old = [0] * 7, [0, 1, 0, 0, 0, 0, 0]
    margin = evaluator.exact(new)[measure].estimate - evaluator.exact(old)[measure].estimate
    verdicts = [
        evaluator.no_worse(new, old, {measure: margin}, max_episodes=800, seed=seed).verdict
        for seed in range(25)
    ]
    assert len(verdicts) - verdicts.count("inconclusive") <= 0.3 * len(verdicts)


def test_the_record_and_its_samples_pay_for_stopping(tmp_path):
    evaluator = RiskEvaluator(Bet, **BOUNDED)
    found = evaluator.no_worse(pays(0.01), pays(0), {Mean(): 0.02}, seed=0).report
    found.to_json(tmp_path / "g.json")
    loaded = Comparison.from_json(tmp_path / "g.json")
    assert loaded == found == loaded.recomputed() and loaded.verdict == "pass"
    sample = loaded.reports["new"].sample
    unpaid = certify(sample.totals, Mean(), **BOUNDED)[Mean()]
    assert certify(sample, Mean())[Mean()].high > unpaid.high
    # A look has a share of the error, so its bound on equal differences is above that at all of it.
    high = found.difference(Mean(), "new", "old").high
    assert high > 0.01 + 1.39 * (1 - (0.05 * sample.table.look_share) ** (1 / found.episodes))
    assert 'class="verdict pass"' in found.to_html()


class Fragile(Bet):
    steps_left = math.inf

    def step(self, action):
        Fragile.steps_left -= 1
        if Fragile.steps_left < 0:
            raise KeyboardInterrupt
        return super().step(action)


def test_an_interrupted_gate_resumes(tmp_path, monkeypatch):
    # The countdown is a class attribute, whose change would make every saved block run again.
    monkeypatch.setattr("evaluators.collect.run.fingerprint", lambda *roots: "same")
    evaluator = RiskEvaluator(Fragile, Mean(), workers=1, **BOUNDED)
    arguments = pays(0.01), pays(0), {Mean(): 0.014}
    monkeypatch.setattr(Fragile, "steps_left", 2500)
    with pytest.raises(KeyboardInterrupt):
        evaluator.no_worse(*arguments, resume=tmp_path)
    Fragile.steps_left = 10**6
    resumed = evaluator.no_worse(*arguments, resume=tmp_path).report
    steps = 10**6 - Fragile.steps_left
    assert resumed == evaluator.no_worse(*arguments, seed=resumed.seed).report
    assert steps < (10**6 - Fragile.steps_left - steps) - 1000
    with pytest.raises(ValueError, match="holds a run with another size"):
        evaluator.no_worse(*arguments[:2], {Mean(): 0.5}, resume=tmp_path)
    with pytest.raises(ValueError, match="resume"):
        evaluator.no_worse(arguments[1], arguments[0], arguments[2], resume=tmp_path)


@pytest.mark.parametrize("study", ["gate", "audit"])
def test_a_finished_folder_does_not_vouch_for_a_changed_policy(study, tmp_path):
    def policy(observation):
        return np.array([extra * (np.random.random() < 0.001)])

    def totals(**options):
        evaluator = RiskEvaluator(Bet, Mean(), total_range=(0, 2))
        if study == "audit":
            return evaluator.evaluate(policy, 1500, seed=2, **options).sample.totals
        gate = evaluator.no_worse(
            policy, pays(0), {Mean(): 0}, max_episodes=1500, seed=2, **options
        )
        return gate.report.reports["new"].sample.totals

    extra = 0.0
    before = totals(resume=tmp_path)
    assert list(totals(resume=tmp_path)) == list(before)
    extra = 1.0
    changed = np.flatnonzero(totals() != before)
    assert changed[0] > 250  # so that the first block does not show it
    with pytest.raises(ValueError, match="cannot be reproduced"):
        totals(resume=tmp_path)


def test_equal_policies_at_a_margin_of_zero_get_no_absurd_forecast():
    evaluator = RiskEvaluator(Bet, Mean(), **BOUNDED)
    audit = evaluator.no_worse(pays(0), pays(0), {Mean(): 0}, max_episodes=50)
    assert audit.more_episodes is None and "unlikely to settle" in str(audit)


def test_the_form_for_test_suites():
    evaluator = RiskEvaluator(Bet, Mean(), **BOUNDED)
    assert evaluator.assert_no_worse(pays(0), pays(0), {Mean(): 0.1}).report.seed == 0
    with pytest.raises(AssertionError, match="FAIL: In the mean return"):
        evaluator.assert_no_worse(pays(0.2), pays(0), {Mean(): 0.1})


@pytest.mark.parametrize(
    ("options", "margins", "cause"),
    [
        ({}, {Mean(): 1}, "no finite bound.*clip=0.005"),
        ({"floor": -2}, {Mean(): 1}, "no finite bound.*both ends of the return"),
        (BOUNDED, {Mean(): 1.4}, "can never fail"),
        ({"signals": EVENTS}, {"crash": 2}, "2 percentage points is 0.02"),
        (BOUNDED, {CVaR(0.05): 0.1}, "the level is 0.95"),
        (BOUNDED, {"mean": 0.1, Mean(): 0.2}, "two margins"),
        (BOUNDED, {"terminated": 0.1}, "a failure in some envs and a success in others"),
        (BOUNDED, {}, "margins must be a dict"),
        (BOUNDED, {Mean(): math.nan}, "the margin on Mean"),
        ({"method": "bootstrap"}, {Mean(): 1}, "approximate"),
    ],
)
def test_a_senseless_margin_is_refused_before_any_episode(options, margins, cause, monkeypatch):
    monkeypatch.setattr(Fragile, "steps_left", 0)
    with pytest.raises((ValueError, TypeError), match=cause):
        RiskEvaluator(Fragile, **options).no_worse(pays(0), pays(0), margins)
