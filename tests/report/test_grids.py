"""What comparisons, training runs and sweeps make of their cells' reports."""

from dataclasses import replace

import numpy as np
import pytest

from evaluators import CostSample, Mean, RiskEvaluator, RunsComparison, Sweep, certify
from tests.support import ROOT, Draw

FAST = [0] * 7
SLOW = [1] * 7


@pytest.fixture(scope="module")
def gate():
    """It fails at its first look: the fast road has jams, and the slow one a fixed cost."""
    evaluator = RiskEvaluator("MCP-Commute-v0")
    return evaluator.no_worse(FAST, SLOW, {"cvar:0.95": 1}, seed=0).report


def words(result):
    return " ".join(str(result).split())


def test_a_gates_differences_pay_for_stopping_early(gate):
    def as_if_of_fixed_size(report):
        signal = report.first
        sample = replace(signal.sample, table=replace(signal.sample.table, look_share=1.0))
        return replace(report, signals={signal.name: replace(signal, sample=sample)})

    look_share = gate.first.sample.table.look_share
    assert look_share < 0.5
    reports = {name: as_if_of_fixed_size(report) for name, report in gate.reports.items()}
    fixed = replace(gate, reports=reports, confidence=1 - (1 - gate.confidence) * look_share)
    for paid, expected in zip(gate.differences, fixed.differences, strict=True):
        assert (paid.low, paid.high) == pytest.approx((expected.low, expected.high))


def test_a_gate_shows_the_episodes_in_which_the_new_policy_lost_most(gate):
    losses = gate.reports["new"].sample.totals - gate.reports["old"].sample.totals
    shown = gate.differing_episodes(count=3).index
    assert losses[shown].tolist() == sorted(losses, reverse=True)[:3]


def test_a_note_that_is_true_of_one_policy_names_it(gate):
    assert "- old: Under this policy, the total is within [5.9402, 5.9402]" in words(gate)
    assert "- Episodes ran in compiled code" in words(gate)


def test_a_comparison_of_returns_is_printed_in_returns():
    # An action is taken off the reward, and the same seeds give both policies the same draws.
    policies = {"low": lambda _: np.full(1, -0.5), "high": lambda _: np.full(1, 0.5)}
    evaluator = RiskEvaluator(Draw, Mean(), total_range=(-0.5, 1.5))
    comparison = evaluator.compare(policies, 100, seed=0)
    said = words(comparison)
    assert "In the mean return, low is better than high by 1 (" in said
    assert "return Mean 1 0." in said  # low minus high
    mean_cost = comparison.reports["high"][Mean()].estimate
    assert f" high {-mean_cost:.4g} " in said


def test_contests_share_their_error_between_the_pairs_of_algorithms():
    two = RunsComparison.from_json(ROOT / "tests/data/runs-v2.json")
    cells = list(two.reports)
    assert len(two.pairs) == 1
    three = replace(two, algorithms={"a": cells[:1], "b": cells[1:2], "c": cells[2:]})
    assert three.test_error == pytest.approx(two.test_error / 3)


def test_the_worst_scenario_may_be_one_whose_estimate_is_not_the_worst():
    def scenario(total, most):
        return certify(CostSample.of(np.full(50, total)), Mean(), total_range=(0, most))

    reports = {"x=0": scenario(0.9, most=1), "x=1": scenario(0.5, most=100)}
    scenarios = {"x=0": {"x": 0}, "x=1": {"x": 1}}
    worst = Sweep(reports, 0.9, seed=0, wanted=frozenset(), scenarios=scenarios).worst(Mean())
    assert (worst.scenario, worst.candidates) == ("x=0", ("x=0", "x=1"))
    assert worst.low == reports["x=0"][Mean()].low
    assert worst.high == reports["x=1"][Mean()].high > 1
