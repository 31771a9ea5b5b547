"""Binning a large sample changes the time, and hardly the answer."""

import numpy as np
import pytest
from scipy.special import xlogy

from evaluators import CVaR, Exceedance, Mean, PhiEntropic, Std, VaR, certify
from evaluators.bounds import bins

SIZE = 4000
RNG = np.random.default_rng(0)
SAMPLES = {
    "heavy": RNG.pareto(3.5, SIZE),
    "atoms": 1.0 * RNG.poisson(0.8, SIZE),
    "outlier": np.append(RNG.normal(size=SIZE - 1), 300),
}


@pytest.fixture(autouse=True)
def small_samples_are_binned(monkeypatch):
    """They are quicker, and their bins are coarser."""
    monkeypatch.setattr(bins, "FEWEST", SIZE)


@pytest.mark.parametrize("name", SAMPLES)
def test_the_bootstrap_agrees_with_plain_resampling(name, monkeypatch):
    measures = [Mean(), Std(), VaR(0.95), CVaR(0.95), Exceedance(2)]
    options = {"method": "bootstrap", "confidence": 0.5}
    binned = certify(SAMPLES[name], measures, **options)
    monkeypatch.setattr(bins, "FEWEST", np.inf)
    for fast, plain in zip(binned, certify(SAMPLES[name], measures, **options), strict=True):
        assert (fast.method, plain.method) == ("binned-bootstrap", "bootstrap") and fast.approximate
        # Two sets of 1,000 resamples differ by about 3% of the width.
        assert (fast.low, fast.high) == pytest.approx(
            (plain.low, plain.high), abs=plain.width() / 8
        )


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("phi", [lambda q: xlogy(q, q), lambda q: abs(q - 1)], ids=["KL", "TV"])
def test_phi_entropic_risk_agrees_with_the_whole_search(phi, name):
    measure, totals = PhiEntropic(phi, 0.3), SAMPLES[name]
    assert measure(totals) == pytest.approx(measure(totals, np.ones(len(totals))), rel=1e-7)
