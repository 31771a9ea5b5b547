"""The upper bounds whose dual variable a pilot chooses."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from evaluators import OCE, CostSample, EVaR, Report, RiskEvaluator, Spectral, certify
from evaluators.bounds import pilot
from evaluators.bounds.evidence import Evidence, downward
from tests.support import ROOT, UNIFORM, contains, miss_rates, samples_of

HINGE = OCE(lambda x: np.maximum(x, 0) / 0.2)  # CVaR at 0.8
STEP = Spectral(lambda u: 5.0 * (u > 0.8))  # and so is this
SMOOTH = [EVaR(0.7), Spectral.exponential(6), OCE(lambda x: np.expm1(4 * x) / 4)]
MEASURES = [*SMOOTH, Spectral.wang(1), HINGE, STEP]
COSTS = st.lists(st.floats(0, 1).map(lambda x: round(x, 3)), min_size=1, max_size=8).map(np.array)


def upper(totals, measure, error=0.05, **options):
    options |= {"total_range": (0, 1), "confidence": 1 - error, "side": "upper"}
    return certify(totals, measure, **options)[measure]


def pilot_of(lows, highs):
    weights = np.append(0.02, np.full(len(lows), 0.98 / len(lows)))
    return pilot.Pilot(np.append(1.0, downward(lows)), np.append(1.0, downward(highs)), weights)


def at_dual(dual, costs, weights=None):
    if dual is None:
        return math.inf
    return dual.finish(np.average(dual.transform(costs), weights=weights))


@pytest.mark.parametrize("measure", MEASURES, ids=str)
@settings(max_examples=40)
@given(COSTS, COSTS)
def test_a_dual_is_above_the_measure_of_any_law_and_meets_its_pilots(measure, costs, other):
    seen = pilot_of(costs, costs)
    dual = measure.dual(seen)
    assert at_dual(dual, other) >= measure(other) - 1e-9
    own = measure(seen.highs, seen.weights)
    if dual is None:  # only EVaR has none, when it is the top of the range and so θ is infinite
        assert isinstance(measure, EVaR) and own == pytest.approx(1)
    else:
        assert at_dual(dual, seen.highs, seen.weights) == pytest.approx(own, abs=1e-4)


@pytest.mark.parametrize("measure", MEASURES, ids=str)
@pytest.mark.parametrize("width", [0.001, 0.02, 0.3])
def test_no_way_of_stopping_the_pilot_can_steer_it(measure, width):
    rng = np.random.default_rng(0)
    for _ in range(10):
        totals = rng.beta(2, 4, 30)
        lows, highs = np.clip(totals + [[-width], [width]] * rng.random((2, 30)), 0, 1)
        whole, cut = measure.dual(pilot_of(totals, totals)), measure.dual(pilot_of(lows, highs))
        assert cut is not None or width == 0.3  # intervals so wide may leave EVaR no choice
        for other in rng.random((10, 2)):
            assert at_dual(cut, other) >= at_dual(whole, other) - 1e-7


@pytest.mark.parametrize("measure", [*SMOOTH, STEP], ids=str)
def test_two_atoms_in_sorted_order(measure):
    atoms, error = (0.2, 1), 0.1
    samples, counts = samples_of(atoms, pilot.FEWEST)
    found = [upper(sample, measure, error) for sample in samples]
    laws = [(1 - p, p) for p in np.linspace(0.005, 0.995, 100)]
    assert {certificate.method for certificate in found} == {"pilot"}
    assert 0.5 * error < miss_rates(measure, atoms, laws, counts, found)[1] <= error


@pytest.mark.parametrize("measure", [*SMOOTH[:2], HINGE], ids=str)
def test_exact_misses_over_every_pilot(measure):
    """Three atoms in a random order: the pilot's counts and the others' are independent."""
    atoms, error = (0, 0.8, 1), 0.3
    (pilots, pilot_counts), (others, other_counts) = samples_of(atoms, 2), samples_of(atoms, 14)
    bounds = np.empty((len(pilots), len(others)))
    for (i, first), (j, rest) in itertools.product(enumerate(pilots), enumerate(others)):
        totals = np.append(first, rest)
        evidence = Evidence(totals, totals, totals, 0.0, 1.0)
        bounds[i, j] = pilot.with_pilot(evidence, np.arange(2), measure.dual, error)
    rates = [
        stats.multinomial.pmf(pilot_counts, 2, law)
        @ (bounds < measure(atoms, law) - 1e-9)
        @ stats.multinomial.pmf(other_counts, 14, law)
        for law in np.random.default_rng(0).dirichlet([2, 0.5, 0.5], 200)
    ]
    assert 0.3 * error < max(rates) <= error


def misses_at_an_atom(measure, error):
    """The chance, for a sorted input from a law whose tail ends just where an atom does.

    It is summed over a grid of the likely counts.
    """
    atoms, law, n = (0, 0.9, 1), (0.8, 0.12, 0.08), 1000
    counts = np.array([(n - k, k - j, j) for k in range(158, 244, 3) for j in range(52, 112, 3)])
    chances = stats.multinomial.pmf(counts, n, law)
    likely = chances > 1e-3 * chances.max()
    truth, missed = measure(atoms, law), 0.0
    for row, chance in zip(counts[likely], chances[likely], strict=True):
        if measure(atoms, row) < truth:  # a bound is never under its estimate
            missed += chance * (upper(np.repeat(atoms, row), measure, error).high < truth)
    return missed / chances[likely].sum()


@pytest.mark.parametrize("measure", [HINGE, STEP], ids=str)
def test_a_sorted_input_does_not_spoil_the_pilot(measure):
    assert 0.05 < misses_at_an_atom(measure, 0.2) <= 0.2


def test_it_would_spoil_a_pilot_of_every_tenth_episode(monkeypatch):
    monkeypatch.setattr(pilot, "pilot_rows", lambda evidence: np.arange(5, evidence.n, 10))
    assert misses_at_an_atom(HINGE, 0.2) > 0.2


def test_the_places_depend_on_the_totals_but_not_on_their_order():
    def places(totals):
        return set(pilot.pilot_rows(Evidence(totals, totals, totals, -1.0, 1.0)))

    totals = np.append(np.random.default_rng(0).random(998), [0.0, -0.0])
    assert places(totals) == places(totals[::-1]) == places(np.abs(totals))
    assert len(places(totals)) == 100 and len(places(totals) & places(totals / 2)) < 25


@pytest.mark.parametrize("measure", SMOOTH, ids=str)
def test_it_is_narrower_than_the_band_in_any_order(measure):
    samples = np.random.default_rng(0).beta(2, 5, (8, 3000))
    banded = np.mean([upper(x, measure, method="band").width("upper") for x in samples])
    for ordered in (samples, np.sort(samples), np.sort(samples)[:, ::-1]):
        assert np.mean([upper(x, measure).width("upper") for x in ordered]) < 0.65 * banded


@pytest.mark.parametrize("measure", MEASURES, ids=str)
@pytest.mark.parametrize("low", [0.0, -math.inf])
def test_many_unfinished_episodes_leave_about_the_band(measure, low):
    totals = np.random.default_rng(0).beta(2, 8, 500)
    is_cut = np.arange(500) % 25 == 0
    sample = CostSample.of(totals, np.where(is_cut, low, totals), np.where(is_cut, 1, totals))
    options = {"total_range": (low, 1), "side": "upper"}
    found = certify(sample, measure, **options)[measure]
    banded = certify(sample, measure, method="band", confidence=1 - 0.05 / 20, **options)[measure]
    assert measure(sample.high) < found.high <= banded.high + 1e-9


def test_the_band_stays_where_the_pilot_is_not_proved_or_not_worth_it():
    totals, measure = np.random.default_rng(0).random(1000), EVaR(0.9)
    assert upper(totals[: pilot.FEWEST - 1], measure).method == "band"
    assert upper(totals, measure, clip=0.01).method == "band"
    unbounded = certify(totals, measure)[measure]
    assert (unbounded.method, unbounded.clipped.method) == ("band", "band")
    with pytest.raises(ValueError, match="method for EVaR"):
        upper(totals, measure, method="pilot")


def test_rollouts_cover_recompute_and_run_to_a_width(tmp_path):
    measure, grid = Spectral.exponential(6), np.linspace(0, 2, 100_001)
    report = RiskEvaluator(**UNIFORM, measures=measure, side="upper").evaluate(width=0.03, seed=0)
    assert report[measure].method == "pilot" and contains(report[measure], measure(grid))
    assert 0.015 < report[measure].width("upper") <= 0.03
    assert sum(report.widths[measure]) == pytest.approx(report[measure].width("upper"))
    report.to_json(tmp_path / "record.json")
    assert Report.from_json(tmp_path / "record.json").recomputed() == report


def test_a_record_of_version_1_recomputes_by_the_band_that_it_used():
    report = Report.from_json(ROOT / "tests/data/record-v1-band.json")
    assert report.request.method == "auto" and report.episodes >= pilot.FEWEST
    for fresh, stored in zip(report.recomputed(), report, strict=True):
        assert (fresh.method, fresh.high) == (stored.method, pytest.approx(stored.high, rel=1e-6))
    assert certify(report.sample, EVaR(0.7))[EVaR(0.7)].high < report[EVaR(0.7)].high
