"""Gaffke's bounds against reference values, and their two routes against each other."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from evaluators import CVaR, Mean, VaR, certify
from evaluators.bounds import dirichlet, gaffke
from evaluators.bounds.evidence import downward
from evaluators.bounds.search import last_safe

SAMPLES = st.lists(st.integers(0, 1000).map(lambda x: x / 1000), min_size=1, max_size=120)
MONOTONE = st.sampled_from([Mean(), CVaR(0.5), CVaR(0.9), VaR(0.8)])


def ends(totals, measure, total_range=(0, 1), **options):
    found = certify(totals, measure, total_range=total_range, confidence=0.9, **options)[measure]
    return np.array([found.low, found.high])


@pytest.mark.parametrize(
    ("totals", "measure", "top", "expected"),
    [  # each side at 0.05, from two independent implementations of the recursion
        ([0.1, 0.2, 0.7], Mean(), 1, (0.0887904, 0.778958)),
        (range(1, 101), CVaR(0.9), 100, (91.93315, 98.96855)),
        ([0] * 500, CVaR(0.95), 100, (0, 15.26087)),
    ],
)
def test_reference_values(totals, measure, top, expected):
    assert ends(totals, measure, (0, top)) == pytest.approx(expected, rel=6e-7)


@pytest.mark.parametrize(("n", "k"), [(1, 0), (10, 3), (5000, 2000), (10**6, 17), (10**6, 400_000)])
def test_zero_one_data_gives_clopper_pearson_and_never_less(n, k):
    low, high = ends(np.arange(n) < k, Mean())
    exact = stats.beta.ppf(0.05, k, n - k + 1) if k else 0, stats.beta.isf(0.05, k + 1, n - k)
    assert low <= exact[0] and high >= exact[1]
    assert (low, high) == pytest.approx(exact, rel=1e-7)


def test_the_lower_cvar_bound_is_a_quantile_under_dirichlet_weights():
    rng = np.random.default_rng(0)
    totals = rng.random(40)
    draws = [CVaR(0.7)([*totals, 0], weights) for weights in rng.dirichlet(np.ones(41), 8000)]
    assert np.mean(draws <= ends(totals, CVaR(0.7))[0]) == pytest.approx(0.05, abs=0.008)


@pytest.mark.parametrize("n", [30, 59, 1000, 10**5])
@pytest.mark.parametrize("share", [0.5, 0.1, 0.9])
@pytest.mark.parametrize("error", [0.2, 0.05, 1e-6])
def test_the_errors_by_count_fit_the_budget(n, share, error):
    if (1 - share) ** n >= error:
        assert gaffke.cvar(np.zeros(n), 1.0, share, error, True) == 1
        return
    first, errors = gaffke.errors_by_count(n, share, error)
    every = np.concatenate(
        [np.ones(first), errors, np.full(n + 1 - first - len(errors), errors[-1])]
    )
    assert 0.3 * error < stats.binom.pmf(np.arange(n + 1), n, share) @ every <= error


@given(SAMPLES, MONOTONE, st.randoms())
def test_order_is_irrelevant_and_bounds_rise_with_any_sample(totals, measure, random):
    before = ends(totals, measure)
    random.shuffle(totals)
    assert np.array_equal(ends(totals, measure), before)
    totals[0] = random.uniform(totals[0], 1)
    assert (ends(totals, measure) >= before - 1e-12).all()


@given(SAMPLES, MONOTONE, st.floats(-1e3, 1e3), st.sampled_from([1e-120, 1e-3, 7.0, 1e120]))
def test_shift_and_scale_carry_through(totals, measure, shift, scale):
    moved = ends((np.array(totals) + shift) * scale, measure, (shift * scale, (1 + shift) * scale))
    assert moved / scale - shift == pytest.approx(ends(totals, measure), abs=1e-9)


LAWS = {
    "uniform": lambda rng, n: rng.random(n),
    "atom at the level": lambda rng, n: 1.0 * (rng.random(n) < 0.4),
    "nearly constant": lambda rng, n: 0.5 + 1e-3 * rng.random(n),
    "catastrophe": lambda rng, n: np.where(np.arange(n) < 3, 1, 0.01 * rng.random(n)),
    "heavy": lambda rng, n: np.minimum(rng.lognormal(0, 2, n) / 1e3, 1),
}


@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize("error", [0.05, 1e-7])
def test_the_large_sample_route_agrees_with_the_recursion_and_is_never_inside(
    law, error, monkeypatch
):
    values = downward(LAWS[law](np.random.default_rng(1), 7000))
    checked = []

    def search_and_check(overspend, safe, unsafe):
        """The recursion is slow, so it is asked only at the bound, and a little inside it."""
        bound = last_safe(overspend, safe, unsafe)
        with monkeypatch.context() as by_recursion:
            by_recursion.setattr(dirichlet, "_FEWEST_POINTS", np.inf)
            assert bound == safe or overspend(bound) <= 0
            assert overspend(bound + np.copysign(1e-7, unsafe - safe)) > 0
        checked.append(bound)
        return bound

    gaffke.errors_by_count(len(values), 0.4, error)  # which has a search of its own, and is cached
    monkeypatch.setattr(gaffke, "last_safe", search_and_check)
    for end, upper in ((0.0, False), (1.0, True)):
        gaffke.mean(values, end, error, upper)
        gaffke.cvar(values, end, 0.4, error, upper)
    assert len(checked) == 4


@pytest.mark.parametrize("upward", [True, False])
@pytest.mark.parametrize("points", [3, 10, 10**5])
def test_an_unfinished_contour_is_still_an_upper_bound(upward, points, monkeypatch):
    values = downward(np.random.default_rng(2).random(5000))
    means, c = dirichlet.PrefixMeans(values, 4950), values.mean() + 0.004
    monkeypatch.setattr(dirichlet, "_MOST_STEPS", 0)
    monkeypatch.setattr(dirichlet, "_MOST_POINTS", points)
    bounds = means.beyond(c, upward)
    monkeypatch.setattr(dirichlet, "_FEWEST_POINTS", np.inf)
    exact = means.beyond(c, upward) / (1 + 1e-9)
    assert (bounds >= exact).all() and not np.array_equal(bounds, exact)
    assert points < 100 or bounds == pytest.approx(exact, abs=1e-7)
