"""Exact miss probabilities on laws with two or three atoms, and widths to match."""

import math
from bisect import bisect_left
from functools import cache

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
CHI_SQUARE = PhiEntropic(lambda q: (q - 1) ** 2, 0.2)
SPECTRAL = Spectral.exponential(4)
MEASURES = [
    Mean(),
    Variance(),
    VaR(0.8),
    CVaR(0.8),
    Exceedance(0.5),
    Entropic(3),
    Expectile(0.9),
    EVaR(0.5),
    SPECTRAL,
    OCE(np.expm1),
    Shortfall(np.exp, 1.0),
    CHI_SQUARE,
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
UNIFORM_SAMPLES = np.random.default_rng(0).random((200, 4000))


def certified(totals, measure, method="auto", error=ERROR):
    report = certify(totals, measure, total_range=(0, 1), confidence=1 - 2 * error, method=method)
    return report[measure]


@cache
def truth_of(measure):
    """The measure, as a function that remembers each law for the measure's other methods."""
    return cache(measure)


@pytest.mark.parametrize(("measure", "method"), CASES, ids=str)
def test_two_atoms(measure, method):
    designs = [((0, 1), 1), ((0, 1), 40), ((0.3, 0.9), 25)]
    if measure is CHI_SQUARE:  # which is slow
        designs = [((0.1, 1), 12)]
    laws = [(1 - p, p) for p in CHANCES]
    for atoms, n in designs:
        samples, counts = samples_of(atoms, n)
        found = [certified(sample, measure, method) for sample in samples]
        assert miss_rates(truth_of(measure), atoms, laws, counts, found).max() <= ERROR


@pytest.mark.parametrize("method", ["gaffke", "truncation"])
def test_the_bounds_on_std_are_the_roots_of_those_on_the_variance(method):
    variance = certified(UNIFORM_SAMPLES[0], Variance(), method)
    std = certified(UNIFORM_SAMPLES[0], Std(), method)
    assert (std.low, std.high) == (math.sqrt(variance.low), math.sqrt(variance.high))
    assert 0 < std.low < std.high < 0.5


@cache
def normal_width(measure):
    """The width of an interval from the estimate's true standard error, which none can beat."""
    if measure is CHI_SQUARE:  # its closed form is quicker
        estimates = [x.mean() + math.sqrt(0.2) * x.std() for x in UNIFORM_SAMPLES]
    else:
        estimates = [measure(x) for x in UNIFORM_SAMPLES]
    return 2 * stats.norm.isf(ERROR) * np.std(estimates)


#: The most that a method's width may be, over the normal one. A band pays for every rank at once.
WIDEST = {
    "gaffke": 1.25,
    "order-statistics": 1.25,
    "clopper-pearson": 1.25,
    "band": 3.3,
    "dkw": 3.6,
}


@pytest.mark.parametrize(("measure", "method"), [c for c in CASES if c[1] in WIDEST], ids=str)
def test_no_bound_is_vacuous(measure, method):
    found = certified(UNIFORM_SAMPLES[0], measure, method)
    assert 0.8 < found.width() / normal_width(measure) < WIDEST[method]


# The radii of docs/papers.md, for 4,000 totals in [0, 1] and an error of 0.2 for both sides.
WASSERSTEIN = math.sqrt(math.log(2 / 0.2) / (2 * 4000))
RADII = {
    "Mean": WASSERSTEIN,
    "Variance": math.sqrt(math.log(2 / 0.2) / (8 * 2000)),
    "CVaR": math.sqrt(2 * math.log(2 * math.e / 0.2) / (4000 * 0.2)),
    "Entropic": math.exp(3) * WASSERSTEIN,
    "Expectile": 0.9 / 0.1 * WASSERSTEIN,
    "Spectral": 4 / (1 - math.exp(-4)) * WASSERSTEIN,
    "OCE": math.e * WASSERSTEIN,
    "Lipschitz": WASSERSTEIN,
}


@pytest.mark.parametrize("measure", [m for m, name in CASES if name == "truncation"], ids=str)
def test_the_truncation_method_has_the_papers_radius(measure):
    totals = 0.4 + UNIFORM_SAMPLES[0] / 5  # so that no radius reaches an end of the range
    found = certified(totals, measure, "truncation")
    if isinstance(measure, VaR):  # which has exact ranks in its place
        assert found.width() == certified(totals, measure).width()
        return
    radius = RADII[type(measure).__name__]
    assert found.width("upper") == pytest.approx(radius, rel=1e-3)
    assert found.width("lower") == pytest.approx(min(radius, found.estimate), rel=1e-3)


def test_dkw_moves_a_probability_by_its_radius():
    found = certified(UNIFORM_SAMPLES[0], Exceedance(0.5), "dkw")
    radius = math.sqrt(math.log(1 / ERROR) / (2 * 4000))
    assert (found.width("lower"), found.width("upper")) == pytest.approx((radius, radius))


@pytest.mark.parametrize(
    "measure", [Mean(), CVaR(0.8), CVaR(0.5), VaR(0.8), Expectile(0.9), Variance()], ids=str
)
def test_three_atoms_and_the_error_is_used(measure):
    atoms = (0, 0.6, 1)
    n = 14 if isinstance(measure, Variance) else 30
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
    measure = CVaR(0.9)
    truth = measure(atoms, law)

    def holds(counts):
        totals = np.repeat(atoms, counts)
        return certify(totals, measure, total_range=(0, 1), side="upper")[measure].high >= truth

    held = 0.0  # a sample with unlikelier counts than these is taken to miss
    for worst in range(10, 55):
        counts = [(n - middle - worst, middle, worst) for middle in range(205, 336)]
        first = bisect_left(counts, True, key=holds)  # the bound rises with each total
        held += stats.multinomial.pmf(counts, n, law)[first:].sum()
    assert 0.03 < 1 - held <= 0.05


@pytest.mark.parametrize(("measure", "method"), CASES, ids=str)
@pytest.mark.parametrize(("usual", "rare"), [(0.2, 1.0), (0.8, 0.0)], ids=["worst", "best"])
def test_hiding_exactly_the_extreme_episodes_does_not_help(measure, method, usual, rare):
    totals = np.repeat([usual, rare], [150, 50])
    seen = np.full(200, usual)
    hidden = CostSample.of(seen, low=np.minimum(seen, totals), high=np.maximum(seen, totals))
    whole = certified(totals, measure, method)
    cut = certified(hidden, measure, method)
    assert cut.low <= whole.low + 1e-3
    assert cut.high >= whole.high - 1e-3


@pytest.mark.parametrize(("n", "share"), [(50, 1.0), (400, 0.1), (3000, 1.0)])
def test_the_band_is_calibrated(n, share):
    uniforms = np.sort(np.random.default_rng(0).random((6000, n), dtype=np.float32))
    for upper, crosses in ((True, np.greater), (False, np.less)):
        ranks, bounds = band.shares(n, share, 0.1, upper)
        crossed = crosses(uniforms[:, ranks - 1], bounds).any(axis=1)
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
