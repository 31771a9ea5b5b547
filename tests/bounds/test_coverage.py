"""Exact miss probabilities on laws with two or three atoms, and widths to match."""

import numpy as np
import pytest
from scipy import stats

from evaluators import (
    OCE,
    CostSample,
    CVaR,
    Entropic,
    EVaR,
    Exceedance,
    Expectile,
    Lipschitz,
    Mean,
    Monotone,
    PhiEntropic,
    Shortfall,
    Spectral,
    Std,
    VaR,
    Variance,
    certify,
)
from evaluators.bounds import band
from tests.support import miss_rates, samples_of

ERROR = 0.1  # for each side
MEASURES = [
    Mean(),
    Variance(),
    Std(),
    VaR(0.8),
    CVaR(0.8),
    Exceedance(0.5),
    Entropic(3),
    Expectile(0.9),
    EVaR(0.5),
    Spectral.exponential(4),
    OCE(np.expm1),
    Shortfall(np.exp, 1.0),
    PhiEntropic(lambda q: (q - 1) ** 2, 0.2),
    Monotone(Mean()),
    Lipschitz(Mean(), 1),
]
CASES = [
    (measure, name)
    for measure in MEASURES
    for name, method in measure.methods().items()
    if not method.approximate and method.when is None  # the others have files of their own
]
CHANCES = [*np.linspace(0.005, 0.995, 34), 0.2, 0.2 + 1e-6, 0.0, 1.0]  # 0.2 ends at the level


def certified(totals, measure, method="auto", error=ERROR):
    return certify(totals, measure, total_range=(0, 1), confidence=1 - 2 * error, method=method)[
        measure
    ]


@pytest.mark.parametrize(("measure", "method"), CASES, ids=str)
def test_two_atoms(measure, method):
    slow = isinstance(measure, PhiEntropic)
    for atoms, n in [((0.1, 1), 12)] if slow else [((0, 1), 1), ((0, 1), 40), ((0.3, 0.9), 25)]:
        samples, counts = samples_of(atoms, n)
        found = [certified(sample, measure, method) for sample in samples]
        assert (
            miss_rates(measure, atoms, [(1 - p, p) for p in CHANCES], counts, found).max() <= ERROR
        )


@pytest.mark.parametrize(("measure", "method"), CASES, ids=str)
def test_no_bound_is_vacuous(measure, method):
    totals = np.random.default_rng(0).random(4000)
    default = method == next(name for other, name in CASES if other is measure)
    found = certified(totals, measure, method)
    assert 0 < found.width() < (0.05 if default else 0.9 if method == "truncation" else 0.25)


@pytest.mark.parametrize(
    "measure", [Mean(), CVaR(0.8), CVaR(0.5), VaR(0.8), Expectile(0.9), Variance()], ids=str
)
def test_three_atoms_and_the_error_is_used(measure):
    atoms, n = (0, 0.6, 1), 14 if isinstance(measure, Variance) else 30
    samples, counts = samples_of(atoms, n)
    laws = [*np.random.default_rng(0).dirichlet([0.7] * 3, 300), (0.8, 0.18, 0.02), (0.97, 0, 0.03)]
    rates = miss_rates(measure, atoms, laws, counts, [certified(s, measure) for s in samples])
    assert rates.max() <= ERROR
    # VaR's ranks are whole numbers, and the variance spends some error on the mean.
    usable = {VaR(0.8): stats.binom.sf(9, n, 0.2), Variance(): 0.4 * ERROR}.get(measure, ERROR)
    assert rates.max() > 0.75 * usable


def test_the_law_that_breaks_the_shortcuts():
    # Here the Dirichlet quantile of CVaR misses 14% of the time, and the bootstrap 13%.
    atoms, law, n = (0, 0.9, 1), (0.9, 0.09, 0.01), 3000
    counts = np.array([(n - i - j, i, j) for i in range(205, 336, 1) for j in range(10, 55)])
    chances = stats.multinomial.pmf(counts, n, law)
    truth, missed = CVaR(0.9)(atoms, law), 1 - chances.sum()
    for j in range(10, 55):  # the bound rises with i, so stop at the first that holds
        for row in np.flatnonzero(counts[:, 2] == j):
            if certified(np.repeat(atoms, counts[row]), CVaR(0.9), error=0.05).high >= truth:
                break
            missed += chances[row]
    assert 0.03 < missed <= 0.05


@pytest.mark.parametrize(
    ("measure", "method"), [c for c in CASES if not isinstance(c[0], PhiEntropic)], ids=str
)
def test_hiding_exactly_the_bad_episodes_does_not_help(measure, method):
    totals = np.repeat([0.2, 1.0], [150, 50])
    hidden = CostSample.of(np.full(200, 0.2), high=totals)
    whole, cut = certified(totals, measure, method), certified(hidden, measure, method)
    assert cut.low <= whole.low + 1e-3 and cut.high >= whole.high - 1e-3


@pytest.mark.parametrize("upper", [True, False])
@pytest.mark.parametrize(("n", "share"), [(50, 1.0), (400, 0.1), (3000, 1.0)])
def test_the_band_is_calibrated(n, share, upper):
    ranks, bounds = band.shares(n, share, 0.1, upper)
    uniforms = np.sort(np.random.default_rng(0).random((6000, n), dtype=np.float32))[:, ranks - 1]
    crossed = (uniforms > bounds if upper else uniforms < bounds).any(axis=1)
    assert crossed.mean() == pytest.approx(0.1, abs=0.012)  # three standard errors


@pytest.mark.parametrize("n", [5, 200, 3000])
def test_crossing_matches_the_one_sided_kolmogorov_law(n):
    ranks, radius = np.arange(1, n + 1), 1.1 / np.sqrt(n)
    bounds = (ranks - 1) / n + radius
    found = band.crossing(n, ranks[bounds < 1], bounds[bounds < 1])
    assert found == pytest.approx(stats.ksone.sf(radius, n), abs=2e-11)


def test_crossing_one_deep_rank_is_a_beta_tail():
    n, rank = 200_000, 150_000
    bound = stats.beta.isf(0.01, rank, n + 1 - rank)
    assert band.crossing(n, np.array([rank]), np.array([bound])) == pytest.approx(0.01, abs=2e-11)


def test_variance_at_large_sizes_matches_the_normal_interval():
    for n in (20_000, 150_000):  # either side of the switch from cells
        found = certified(np.random.default_rng(n).random(n), Variance(), error=0.025)
        half = 1.96 * np.sqrt((1 / 80 - 1 / 144) / n)
        assert half < found.width("upper") < 1.2 * half and half < found.width("lower") < 1.2 * half


@pytest.mark.parametrize("upper", [True, False])
def test_the_uncalibrated_band_keeps_its_error_and_uses_some(upper):
    n, error = 400, 5e-8  # too small to calibrate, so a union bound is used
    ranks, bounds = band.shares(n, 1.0, error, upper)
    if not upper:
        ranks, bounds = n + 1 - ranks[::-1], 1 - bounds[::-1]
    assert error / 10 < band.crossing(n, ranks, bounds) <= error
