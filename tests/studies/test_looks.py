"""Each look reads only the episodes that did not choose its size, at its own share of the error."""

import json

import numpy as np
import pytest

from evaluators import Comparison, CVaR, Event, Mean, RiskEvaluator, pac_bayes_cvar
from evaluators.inference.margins import Question
from evaluators.inference.request import Request
from evaluators.inference.spending import FIRST_LOOK
from evaluators.studies import gate
from tests.studies.envs import Bet, Unseeded, pays

pytestmark = pytest.mark.usefixtures("brief_ageing")

BOUNDED = {"total_range": (-0.2, 1.2)}


def test_an_audit_stops_on_the_bound_that_it_reports_and_leaves_out_what_aimed_it(monkeypatch):
    judged = []
    verdict = Request.verdict
    monkeypatch.setattr(Request, "verdict", lambda *both: judged.append(both[1]) or verdict(*both))
    evaluator = RiskEvaluator(Bet, Mean(), **BOUNDED)
    report = evaluator.audit(pays(0), {Mean(): 0.525}, seed=0).report

    assert report.verdict == "pass"
    assert report.sample.ids.start == FIRST_LOOK
    # The audit's own last judgement comes before any of the report's.
    (reported,) = report.certificates
    stopped_on = [found for found in judged if found is not reported][-1]
    assert stopped_on.high == pytest.approx(reported.high, rel=1e-12)


def test_a_probability_that_passes_does_not_end_an_audit_with_other_limits():
    evaluator = RiskEvaluator(Bet, Mean(), signals={"crash": Event("info:crashed")}, **BOUNDED)
    audit = evaluator.audit(pays(0), {"crash": 0.2, Mean(): 0.56}, seed=0)
    assert audit.verdict == "pass"


def test_a_gate_stops_on_the_bound_that_it_reports_and_leaves_out_what_aimed_it(monkeypatch):
    asked = []
    monkeypatch.setattr(
        gate, "Question", lambda *parts: asked.append(Question(*parts)) or asked[-1]
    )
    evaluator = RiskEvaluator(Bet, Mean(), **BOUNDED)
    found = evaluator.no_worse(pays(0.01), pays(0), {Mean(): 0.015}, seed=0).report

    assert found.verdict == "pass"
    assert found.reports["new"].sample.ids.start == FIRST_LOOK
    assert asked[-1].deciding_bound == found.difference(Mean(), "new", "old").high
    # The policies' own reports and the difference share that look's error.
    own = sum(1 - report.confidence for report in found.reports.values())
    look_share = found.reports["new"].sample.table.look_share
    assert own * look_share + asked[-1].contrast.error == pytest.approx(0.05 * look_share)


def test_a_gate_without_pairs_aims_no_look(monkeypatch):
    monkeypatch.setattr(gate.Looks, "aim", lambda *_: pytest.fail("a look was aimed"))
    evaluator = RiskEvaluator(Unseeded, Mean(), **BOUNDED)
    found = evaluator.no_worse(pays(0), pays(0), {Mean(): 0.01}, max_episodes=800).report
    assert not found.paired
    assert found.episodes > FIRST_LOOK


def test_a_gate_on_a_tail_runs_whole_episodes():
    evaluator = RiskEvaluator("MCP-TwoState-v0", CVaR(0.9), gamma=0.9)
    assert evaluator.evaluate(None, 2000, seed=0).sample.sharp_share < 1
    found = evaluator.no_worse(None, None, {CVaR(0.9): 0}, max_episodes=700, seed=0).report
    assert [report.sample.sharp_share for report in found.reports.values()] == [1, 1]


def test_the_episodes_that_choose_a_width_are_not_certified():
    evaluator = RiskEvaluator(Bet, Mean(), **BOUNDED)
    report = evaluator.evaluate(pays(0), width=0.06, seed=0)
    without_pilot = evaluator.evaluate(pays(0), report.episodes, seed=0)
    assert report.transitions >= without_pilot.transitions + FIRST_LOOK  # each episode is one step


def test_recomputing_exposes_a_comparison_with_an_edited_confidence(tmp_path):
    found = RiskEvaluator(Bet, Mean(), **BOUNDED).compare([pays(0), pays(0.1)], 100, seed=0)
    edited = json.loads(found.to_json()) | {"confidence": 0.999}
    (tmp_path / "edited.json").write_text(json.dumps(edited))
    again = Comparison.from_json(tmp_path / "edited.json").recomputed()
    assert again.reports["policy 0"][Mean()].high > found.reports["policy 0"][Mean()].high + 0.01


def test_a_selection_pays_for_each_policy_and_for_unfinished_episodes():
    evaluator = RiskEvaluator("MCP-Commute-v0", gamma=0.5, truncation=2)
    found = evaluator.pac_bayes([[0] * 7, [1] * 7, "random"], 500, level=0.5, seed=0)
    samples = [report.sample for report in found.reports.values()]
    assert all(sample.unfinished for sample in samples)

    assert sum(1 - report.confidence for report in found.reports.values()) == pytest.approx(0.025)
    ends = np.array([sample.total_range for sample in samples])
    expected = pac_bayes_cvar(
        [sample.high for sample in samples],
        level=0.5,
        total_range=(ends.min(), ends.max()),
        confidence=0.975,
    )
    assert found.blend.high == pytest.approx(expected.high)


def test_an_exact_event_that_is_still_open_at_the_last_step_widens_its_bracket(monkeypatch):
    evaluator = RiskEvaluator("FrozenLake-v1", signals={"ends": Event("termination")})
    whole = evaluator.exact("random")["ends"]
    monkeypatch.setattr("evaluators.studies.laws._MOST_STEPS", 3)
    early = evaluator.exact("random")["ends"]
    assert early.low < whole.low <= whole.high <= early.high
