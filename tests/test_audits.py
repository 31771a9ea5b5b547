import pytest
from scipy import stats

from benchmarks import coverage
from evaluators import CVaR, Mean, RiskEvaluator, VaR
from evaluators.inference import spending
from evaluators.inference.spending import Look
from evaluators.studies import audit, width
from tests.support import UNIFORM, Draw, Scripted, contains, idle

TAIL = CVaR(0.9)  # 1.9 for the uniform total


@pytest.mark.parametrize(
    ("measure", "truth"), [(TAIL, 1.9), (Mean(), 1.0), (VaR(0.9), 1.8)], ids=str
)
def test_wrong_verdicts_are_within_the_promise(measure, truth):
    """With the limit at the truth, either verdict would be wrong for a limit a hair away."""
    evaluator = RiskEvaluator(**UNIFORM, measures=measure, confidence=0.7)
    verdicts = [
        evaluator.audit(limits={measure: truth}, max_episodes=1500, seed=seed).verdict
        for seed in range(60)
    ]
    # The side that can pass has three quarters of the error.
    assert verdicts.count("pass") <= 0.75 * 0.3 * 60
    assert verdicts.count("fail") <= 0.25 * 0.3 * 60


@pytest.mark.parametrize("mode", ["verdict", "width"])
def test_the_errors_of_all_looks_add_up_to_no_more_than_the_promise(mode, monkeypatch):
    spent = []

    def recorded(*arguments, **options):
        spent.append(Look(*arguments, **options))
        return spent[-1]

    for module in (spending, audit, width):
        monkeypatch.setattr(module, "Look", recorded)
    evaluator = RiskEvaluator(**UNIFORM, measures=Mean())
    if mode == "verdict":
        report = evaluator.audit(limits={Mean(): 1.0}, max_episodes=20_000, seed=0).report
        assert [look.skip for look in spent if look.skip] == [250]  # the aimed look skips its pilot
    else:
        monkeypatch.setattr(width, "episodes_for_width", lambda *arguments: 500)
        report = evaluator.evaluate(width=0.03, seed=0)
    assert len(spent) > 5 and 0.045 < sum(look.error for look in spent) <= 0.05 + 1e-12
    assert any(
        (report.episodes, 2 * report[Mean()].error) == (look.episodes - look.skip, look.error)
        for look in spent
    )


def test_one_reports_errors_add_up():
    evaluator = RiskEvaluator(**UNIFORM, measures=[Mean(), VaR(0.9)])
    request = evaluator.panel.with_limits({TAIL: 1}, None).first
    assert 2 * sum(request.errors(0.1).values()) == pytest.approx(0.1)


def test_clear_answers_come_early_and_every_limit_counts():
    evaluator = RiskEvaluator(**UNIFORM)
    passed = evaluator.audit(limits={TAIL: 1.999, Mean(): 1.5}, seed=0)
    failed = evaluator.audit(limits={TAIL: 1.999, "mean": 0.5}, seed=0)
    assert (passed.verdict, failed.verdict) == ("pass", "fail") and passed and not failed
    assert passed.report.episodes == failed.report.episodes == 250
    assert "The mean cost is at least" in str(failed) and contains(passed.report[TAIL], 1.9)


def test_an_inconclusive_audit_says_how_many_more():
    evaluator = RiskEvaluator(**UNIFORM, measures=Mean())
    audit = evaluator.audit(limits={Mean(): 1.04}, max_episodes=300, seed=1)
    gap = abs(1.04 - audit.report[Mean()].estimate)
    expected = (stats.norm.isf(audit.report[Mean()].error) / gap) ** 2 / 3
    assert audit.verdict == "inconclusive" and audit.report.episodes == 300
    assert 300 + audit.more_episodes == pytest.approx(expected, rel=0.2)


def test_a_hopeless_limit_is_reported_before_any_rollout():
    env = Scripted()
    with pytest.raises(ValueError, match="can never pass"):
        RiskEvaluator(env).audit(limits={TAIL: 5})
    with pytest.raises(ValueError, match="can never pass"):
        RiskEvaluator(env, method="bootstrap", total_range=(0, 9)).audit(limits={TAIL: 5})
    with pytest.raises(ValueError, match="can never be reached"):
        RiskEvaluator(env).evaluate(width=1)
    assert env.steps == 0
    assert RiskEvaluator(env).audit(limits={VaR(0.9): 5}).verdict == "pass"  # needs no range
    with pytest.warns(UserWarning, match="always at least 0"):
        assert RiskEvaluator(**UNIFORM).audit(limits={TAIL: -1}).verdict == "fail"


def test_assert_within():
    evaluator = RiskEvaluator(Draw, total_range=(0, 1))
    assert evaluator.assert_within(idle, {Mean(): 0.7}).verdict == "pass"
    for limit, word in ((0.3, "FAIL"), (0.5, "INCONCLUSIVE")):
        with pytest.raises(AssertionError, match=word):
            evaluator.assert_within(idle, {Mean(): limit}, max_episodes=300)


@pytest.mark.parametrize("side", ["both", "upper"])
def test_running_to_a_width_covers(side):
    evaluator = RiskEvaluator(**UNIFORM, measures=TAIL, side=side, confidence=0.8)
    reports = [evaluator.evaluate(width=0.02, seed=seed) for seed in range(60)]
    assert all(0.01 < report[TAIL].width(side) <= 0.02 for report in reports)
    assert sum(not contains(report[TAIL], 1.9) for report in reports) <= 0.2 * 60
    assert reports[0].transitions > reports[0].sample.lengths.sum()  # the pilot counts


def test_a_width_that_truncation_forbids_is_an_error():
    with pytest.raises(ValueError, match="out of reach"):
        RiskEvaluator(**UNIFORM, truncation=2).evaluate(width=0.1, seed=0)
    with pytest.warns(UserWarning, match="not reached"):
        assert RiskEvaluator(**UNIFORM).evaluate(width=1e-4, max_episodes=500).episodes == 500


def test_a_slice_of_the_coverage_study():
    rows = coverage.study(
        ["FrozenLake-v1", "MCP-Commute-v0"], coverage.MEASURES[:6], [100], runs=40, resampled=0
    )
    assert len(rows) == 12 and rows["misses"].sum() <= 0.05 * rows["runs"].sum()
    assert rows["width"].median() < 0.5
