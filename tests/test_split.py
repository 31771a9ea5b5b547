"""The default report gives most of its error to the safe side of the tail."""

import json

import numpy as np
import pytest
from scipy import stats

from evaluators import CVaR, Mean, Report, RiskEvaluator, VaR, certify
from tests.support import UNIFORM, samples_of

TAIL = CVaR(0.95)
TOTALS = np.random.default_rng(0).beta(2, 5, 2000)


def alone(measure, side, error):
    return certify(TOTALS, measure, total_range=(0, 1), side=side, confidence=1 - error)[measure]


def test_each_side_has_its_share_and_they_add_up():
    report = certify(TOTALS, total_range=(0, 1))
    shares = {TAIL: (0.105, 0.595), Mean(): (0.075, 0.075), VaR(0.95): (0.075, 0.075)}
    assert np.sum(list(shares.values())) == pytest.approx(1)
    for measure, (low, high) in shares.items():
        assert report[measure].low == pytest.approx(alone(measure, "lower", 0.05 * low).low)
        assert report[measure].high == pytest.approx(alone(measure, "upper", 0.05 * high).high)


def test_the_exact_chance_that_any_interval_misses():
    samples, counts = samples_of((0, 1), 200)
    reports = [certify(sample, total_range=(0, 1), confidence=0.7) for sample in samples]
    measures = [found.measure for found in reports[0]]
    lows = np.array([[found.low for found in report] for report in reports])
    highs = np.array([[found.high for found in report] for report in reports])
    misses = []
    for chance in np.linspace(0.002, 0.3, 150):
        truths = np.array([measure([0, 1], [1 - chance, chance]) for measure in measures])
        held = (lows <= truths + 1e-12) & (highs >= truths - 1e-12)
        misses.append(stats.binom.pmf(counts[:, 1], 200, chance) @ ~held.all(axis=1))
    assert 0.1 < max(misses) <= 0.3


def test_naming_measures_or_limits_or_only_the_lower_side_ends_the_focus():
    def errors(*measures, **options):
        return [found.error for found in certify(TOTALS, *measures, total_range=(0, 1), **options)]

    assert errors([Mean(), VaR(0.95), TAIL]) == pytest.approx([0.05 / 6] * 3)
    assert errors(side="lower") == pytest.approx([0.05 / 3] * 3)
    assert errors(side="upper") == pytest.approx([0.0075, 0.0075, 0.035])
    assert errors(limits={Mean(): 0.5}) == pytest.approx([0.0225, 0.00125, 0.00125])
    assert errors(limits={TAIL: 0.9}) == pytest.approx([0.00125, 0.00125, 0.0225])


def test_a_clipped_tail_spends_what_its_infinite_side_had():
    found = certify(TOTALS)[TAIL].clipped
    assert 2 * found.error == pytest.approx(0.7 * 0.05 * 0.595)  # brackets take the rest


@pytest.mark.parametrize(
    ("edit", "message"), [({"share": 1.5}, "share must be"), ({"measure": "std"}, "its focus")]
)
def test_a_record_keeps_the_split_and_refuses_one_that_overspends(edit, message, tmp_path):
    report = RiskEvaluator(**UNIFORM).evaluate(seed=0)
    data = json.loads(report.to_json(tmp_path / "r.json"))
    assert Report.from_json(tmp_path / "r.json").recomputed() == report
    data["focus"] |= edit
    (tmp_path / "r.json").write_text(json.dumps(data))
    with pytest.raises(ValueError, match=message):
        Report.from_json(tmp_path / "r.json")
