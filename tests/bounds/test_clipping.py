"""Clipped certificates, against exact miss probabilities on laws that are built to fool them."""

import itertools
import math
import re

import numpy as np
import pytest
from scipy import stats

from evaluators import (
    CostSample,
    CVaR,
    Entropic,
    EVaR,
    Exceedance,
    Mean,
    Shortfall,
    VaR,
    Variance,
    certify,
)
from evaluators.bounds import clipping
from tests.support import samples_of

ERROR = 0.4  # so that misses are common enough to be compared with it


def clipped_value(measure, atoms, law, share):
    """The measure of a finite law, clipped to its own quantiles. ``atoms`` rise."""
    atoms, law = np.array(atoms, float), np.array(law)
    top = atoms[np.argmax(1 - np.cumsum(law) <= share + 1e-12)]
    floor = atoms[::-1][np.argmax(1 - np.cumsum(law[::-1]) <= share + 1e-12)]
    return measure(np.clip(atoms, floor, top), law)


def worst_miss(measure, atoms, counts, certificates):
    """The greatest chance that either side misses, over laws with masses around the share."""
    (share,) = {found.share for found in certificates}
    lows, highs = np.array([(found.low, found.high) for found in certificates]).T
    masses = [0.002, 0.5 * share, share, 1.001 * share, 1.5 * share, 2.5 * share, 0.3, 0.45, 0.7]
    worst = 0.0
    for first, last in itertools.product(masses, repeat=2):
        if first + last < 1:
            law = (first, 1 - first - last, last)
            truth = clipped_value(measure, atoms, law, share)
            missed = (lows > truth + 1e-9) | (highs < truth - 1e-9)
            worst = max(worst, missed @ stats.multinomial.pmf(counts, counts[0].sum(), law))
    return worst


@pytest.mark.parametrize("atoms", [(-1000, 0, 1000), (0, 1, 1000), (0, 0.5, 1)])
@pytest.mark.parametrize("measure", [Mean(), CVaR(0.6)], ids=str)
@pytest.mark.parametrize("clip", [None, 0.15])
def test_exact_misses_are_within_the_error_and_use_some_of_it(atoms, measure, clip):
    samples, counts = samples_of(atoms, 36)
    found = [certify(x, measure, confidence=1 - ERROR, clip=clip)[measure].clipped for x in samples]
    # A tail measure's true lower bound keeps its half of the error.
    allowed = ERROR / 2 if clip is None and measure != Mean() else ERROR
    assert 0.1 * allowed < worst_miss(measure, atoms, counts, found) <= allowed


@pytest.mark.parametrize("measure", [Mean(), CVaR(0.6)], ids=str)
@pytest.mark.parametrize(
    ("seen", "lows", "highs"),
    [
        ((0, 1, 0), (0, 1, 0), (0, 1, math.inf)),  # the catastrophes are never seen to their end
        ((0, 1, 1), (0, 1, 1), (0, 1, 1000)),
        ((1, 1, 1000), (-math.inf, 1, 1000), (1, 1, 1000)),
    ],
)
def test_with_unfinished_episodes(measure, seen, lows, highs):
    _, counts = samples_of((0, 1, 2), 36)
    samples = [CostSample.of(*(np.repeat(v, row) for v in (seen, lows, highs))) for row in counts]
    found = [certify(x, measure, confidence=1 - ERROR, clip=0.15)[measure] for x in samples]
    assert any(math.isfinite(c.high - c.low) for c in found)
    assert worst_miss(measure, (0, 1, 1000), counts, found) <= ERROR


def test_the_samples_extremes_are_no_range_for_a_smaller_share(monkeypatch):
    """The test above would notice a bracket that is always finite."""
    real = clipping.binomial.quantile

    def never_infinite(values, *arguments, **options):
        return float(np.clip(real(values, *arguments, **options), values[-1], values[0]))

    monkeypatch.setattr(clipping.binomial, "quantile", never_infinite)
    samples, counts = samples_of((0, 1, 1000), 36)
    found = [certify(x, Mean(), confidence=1 - ERROR, clip=0.01)[Mean()] for x in samples]
    assert worst_miss(Mean(), (0, 1, 1000), counts, found) > ERROR


@pytest.mark.parametrize(("episodes", "share"), [(200, 0.028), (1000, 0.0056), (10_000, 0.00056)])
def test_the_default_share_is_the_least_that_the_extremes_reach(episodes, share):
    # (1 − share)ⁿ ≤ 0.3 × 0.05 / 4
    totals = np.random.default_rng(0).standard_cauchy(episodes)
    found = certify(totals, Mean())[Mean()]
    assert (found.low, found.high, found.share) == (-math.inf, math.inf, 0)
    assert found.clipped.share == share and totals.min() < found.clipped.low
    assert found.clipped.low < found.clipped.estimate < found.clipped.high < totals.max()


def test_a_true_bound_is_never_replaced_and_never_pays_for_a_clipped_one():
    totals = np.random.default_rng(0).random(1000)
    open_, closed = certify(totals, total_range=(0, math.inf)), certify(totals, total_range=(0, 1))
    for measure in (Mean(), CVaR(0.95)):
        assert open_[measure].high == math.inf and open_[measure].clipped.high < 1
        assert open_[measure].low == pytest.approx(closed[measure].low)
        assert closed[measure].clipped is None
    assert certify(totals, limits={Mean(): 10}).verdict == "inconclusive"
    assert certify(totals, limits={Mean(): 10}, clip=0.01).verdict == "pass"


def test_only_what_needs_a_range_is_clipped():
    totals = np.append(np.zeros(9960), np.ones(40))
    measures = [Exceedance(0.5), VaR(0.999), Variance(), EVaR(0.9)]
    report = certify(totals, measures, clip=0.01)
    assert report[Exceedance(0.5)].low > 0.002 and report[VaR(0.999)].high == 1
    assert report[Variance()].high == math.inf and report[EVaR(0.9)].high == pytest.approx(0)
    assert [found.share for found in report] == [0, 0, 0, 0.01]
    assert "EVaR 0.9, clipped 1%" in str(report)


def test_a_share_too_small_for_the_sample_says_so_and_offers_a_larger():
    report = certify(np.random.default_rng(0).normal(size=300), Mean(), clip=0.001)
    assert report[Mean()].high == math.inf and report[Mean()].clipped.share == 0.019
    assert "needs about 5,584 episodes" in " ".join(str(report).split())


@pytest.mark.parametrize("measure", [Mean(), CVaR(0.9)], ids=str)
def test_the_episodes_that_a_share_is_said_to_need_are_the_fewest_that_do(measure):
    def report(episodes):
        return certify(np.arange(episodes), measure, clip=0.01)

    needed = int(re.search(r"needs\s+about\s+(\d+)", str(report(100)))[1])
    assert report(needed - 1)[measure].high == math.inf
    assert report(needed)[measure].high < needed


def test_what_cannot_be_clipped_is_refused():
    with pytest.raises(ValueError, match="would clip all of the tail"):
        certify([1.0, 2.0], CVaR(0.95), clip=0.05)
    with pytest.raises(ValueError, match="with clip, method"):
        certify([1.0, 2.0], CVaR(0.95), clip=0.01, method="reduction")
    with pytest.raises(ValueError, match="clip must be"):
        certify([1.0, 2.0], clip=5)
    assert certify([1.0, 2.0, 3.0])[Mean()].clipped is None


NORMAL = np.random.default_rng(0).normal(size=300)


@pytest.mark.parametrize("measure", [Entropic(1.0), EVaR(0.5), CVaR(0.3)], ids=str)
def test_a_wider_clip_is_not_added_where_the_one_asked_for_has_a_finite_side(measure):
    found = certify(NORMAL, measure, clip=0.005)[measure]
    assert np.isfinite(found.low) and found.clipped.share == 0.005


def test_a_wider_clip_stands_in_for_one_that_bounds_nothing():
    report = certify(NORMAL, Mean(), clip=0.005)
    assert report[Mean()].clipped.share > 0.005 and np.isfinite(report[Mean()].clipped.width())
    assert "inf" not in str(report).replace("confidence", "")


def test_the_default_clip_never_swallows_the_tail():
    report = certify([*[1000.0] * 4, *NORMAL[:96]], CVaR(0.95))
    assert report[CVaR(0.95)].clipped is None
    assert str(report).startswith("In the worst 5% of episodes, the mean cost is 800.4 (at least")


def test_catastrophes_that_are_known_to_matter_lead_the_clipped_figure():
    report = certify([*[1e6] * 5, *NORMAL, *NORMAL], CVaR(0.95))
    first, second = str(report).splitlines()[:2]
    assert "at least" in first and "clipped" not in first and "with the worst" in second


def test_a_measure_with_one_open_side_is_clipped_with_that_sides_error():
    measure = Shortfall(np.exp, 1.0)
    found = certify(NORMAL, measure)[measure]
    assert np.isfinite(found.low) and np.isfinite(found.clipped.width())
    assert found.clipped.error == pytest.approx(0.025 * 0.7 / 2)
    assert certify(NORMAL, Mean(), method="gaffke")[Mean()] == certify(NORMAL, Mean())[Mean()]
