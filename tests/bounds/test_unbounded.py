"""Costs with no range: declared tails, caps, and the bounds that need neither."""

import math

import numpy as np
import pytest
from scipy import stats

from evaluators import (
    CVaR,
    Entropic,
    Exceedance,
    Mean,
    NoisyCosts,
    RiskEvaluator,
    Shortfall,
    SubExponential,
    SubGaussian,
    VaR,
    Variance,
    certify,
    papers,
)
from tests.support import Scripted, contains

Z = stats.norm.ppf(0.95)
NORMAL = {Mean(): 0, VaR(0.95): Z, CVaR(0.95): stats.norm.pdf(Z) / 0.05, Variance(): 1}
EXPONENTIAL = {Mean(): 1, VaR(0.95): math.log(20), CVaR(0.95): 1 + math.log(20)}


@pytest.mark.parametrize("n", [1, 20, 400])
@pytest.mark.parametrize(
    ("draw", "tail", "truths"),
    [
        ("standard_normal", SubGaussian(1), NORMAL),
        ("standard_exponential", SubExponential(2, 2), EXPONENTIAL),
    ],
)
def test_declared_tails_give_finite_bounds_that_cover(n, draw, tail, truths):
    rng = np.random.default_rng(n)
    for measure in (Mean(), VaR(0.95), CVaR(0.95)):
        found = [
            certify(getattr(rng, draw)(n), measure, tail=tail, confidence=0.8)[measure]
            for _ in range(200)
        ]
        assert all(math.isfinite(c.width()) for c in found)
        for misses in (
            [c.low > truths[measure] for c in found],
            [c.high < truths[measure] for c in found],
        ):
            assert sum(misses) <= stats.binom.isf(0.001, 200, 0.1)


def test_the_envelope_is_tight_for_a_normal_law():
    totals = stats.norm.ppf((np.arange(1000) + 0.5) / 1000)
    found = certify(totals, CVaR(0.95), tail=SubGaussian(1), side="upper")[CVaR(0.95)]
    assert 2.3 < found.high < 2.37  # an independent prototype averaged 2.355; the truth is 2.063
    mean = certify(totals, Mean(), tail=SubGaussian(1), side="upper")[Mean()]
    assert mean.high == pytest.approx(math.sqrt(2 * math.log(20) / 1000))
    _, above = papers.unbounded_cvar_radii(SubGaussian(1), 1000, 0.95)
    assert found.estimate + above == pytest.approx(3.78, abs=0.02)


def test_the_bound_on_cvar_from_one_episode_is_the_envelope():
    # A tenth of the error goes to the mean, and no rank is under the worst 5%.
    found = certify([0.0], CVaR(0.95), tail=SubGaussian(1), side="upper")[CVaR(0.95)]
    assert found.method == "declared-tail"
    assert found.high == pytest.approx(math.sqrt(2 * math.log(200)) + math.sqrt(2 * math.log(20)))


@pytest.mark.parametrize(("truncation", "widest"), [(None, 0.35), (25, 4.01)])
def test_the_gaussian_env_is_certified_around_its_closed_forms(truncation, widest):
    kwargs = {"mu": 3.0, "sigma": 2.0, "gamma": 0.9}
    evaluator = RiskEvaluator(
        "MCP-Gaussian-v0", NORMAL, gamma=0.9, env_kwargs=kwargs, truncation=truncation
    )
    report = evaluator.evaluate(episodes=20_000, seed=0)
    for measure, value in NORMAL.items():
        assert contains(report[measure], 4 if measure == Variance() else 3 + 2 * value)
        assert report[measure].width() < widest


def test_noise_on_each_step_widens_an_unfinished_episode():
    tail = NoisyCosts((0, 1), SubGaussian(1))
    sample = (
        RiskEvaluator(Scripted([0.5] * 9), gamma=0.5, tail=tail, truncation=2)
        .evaluate(episodes=3)
        .sample
    )
    reach = 0.25 * math.sqrt(4 / 3) * math.sqrt(2 * math.log(2e18))
    assert (sample.low[0], sample.high[0]) == pytest.approx((0.75 - reach, 0.75 + 0.5 + reach))
    assert sample.tail.sigma == pytest.approx(1 + math.sqrt(4 / 3))


def test_with_no_range_every_bound_that_needs_none_is_given():
    measures = [
        Mean(),
        Variance(),
        VaR(0.9),
        CVaR(0.9),
        Exceedance(1),
        Entropic(1),
        Shortfall(np.exp, 1),
    ]
    report = certify(np.random.default_rng(0).normal(size=500), measures)
    finite = [(math.isfinite(c.low), math.isfinite(c.high)) for c in report]
    assert finite == [(0, 0), (1, 0), (1, 1), (1, 0), (1, 1), (1, 0), (1, 0)]
    assert report[Variance()].low > 0.7


def test_a_cap_changes_the_target_and_the_bootstrap_is_labelled():
    totals = np.random.default_rng(0).exponential(size=500)
    capped = certify(totals, CVaR(0.9), cap=3)
    assert capped[CVaR(0.9)].estimate == CVaR(0.9)(np.minimum(totals, 3))
    assert capped[CVaR(0.9)].high <= 3 and "capped at 3" in str(capped)
    rough = certify(totals, Mean(), method="bootstrap", limits={Mean(): 100})
    assert rough[Mean()].width() == pytest.approx(2 * 1.96 * totals.std() / math.sqrt(500), rel=0.1)
    assert rough.verdict == "inconclusive" and "APPROXIMATE" in str(rough)
