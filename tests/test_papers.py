"""The counter-examples to the printed theorems, which the shipped forms must survive."""

import math

import numpy as np
import pytest
from scipy import special, stats

from evaluators import (
    CVaR,
    Mean,
    PhiEntropic,
    RiskEvaluator,
    SubGaussian,
    VaR,
    Variance,
    certify,
    papers,
    plan,
)
from evaluators.bounds import concentration
from evaluators.papers import Truncation
from mcp_gym.envs.chains import hard_gaussian, hard_two_state


def coin_errors(measure, m, p, size):
    """The error of the estimate for each count of +size among m draws of ±size, and its chance."""
    counts = np.arange(m + 1)
    estimates = [measure(np.where(np.arange(m) < k, size, -size)) for k in counts]
    truth = measure([size, -size], [p, 1 - p])
    return np.abs(np.array(estimates) - truth), stats.binom.pmf(counts, m, p)


def test_the_estimator_is_consistent_with_atoms():
    # Equation 13 gives 200 for this constant total of 10.
    kwargs = {"p": 1.0, "q": 1.0}
    evaluator = RiskEvaluator(
        "MCP-TwoState-v0", CVaR(0.95), gamma=0.9, env_kwargs=kwargs, truncation=100
    )
    assert evaluator.evaluate(seed=0)[CVaR(0.95)].estimate == pytest.approx(10)


def test_theorems_4_1_and_4_10_at_small_costs():
    scheme = Truncation(1e-4, 0.9, 200, 1000)
    printed = 32 * scheme.reach**2 / math.sqrt(1000)
    for measure, p, share, ours in (
        (CVaR(0.95), 0.05, 0.05, scheme.cvar_error(0.95)),
        (Mean(), 0.5, 1, scheme.lipschitz_error(1)),
    ):
        error = np.dot(*coin_errors(measure, 1000, p, 1e-3))
        assert printed / share < error <= ours < 3 * error


@pytest.mark.parametrize("p", [0.02, 0.1, 0.3, 0.5])
def test_theorems_4_4_4_11_and_4_12_on_coins(p):
    scheme = Truncation(1, 0, 1, 400)
    for measure, radius in (
        (CVaR(0.7), scheme.cvar_radius(0.7, 0.8)),
        (Mean(), scheme.lipschitz_radius(1, 0.8)),
        (Variance(), scheme.variance_radius(0.8)),
    ):
        errors, chances = coin_errors(measure, 400, p, 1.0)
        assert chances[errors > radius].sum() <= 0.2 and radius < 0.5
    errors, chances = coin_errors(Variance(), 400, p, 1.0)
    assert errors @ chances <= scheme.variance_error() == pytest.approx(math.sqrt(2 / 400))


@pytest.mark.parametrize("m", [100, 300, 1000])
def test_theorem_4_8_needs_half_the_window(m):
    # Density 1 on [−0.05, 0.05] and mass 0.45 near each of ±1: the median misses by 0.1 when it
    # leaves the window.
    missed = stats.binom.sf(m // 2 - 1, m, 0.45) + stats.binom.sf(m // 2, m, 0.45)
    printed = 2 * math.exp(-2 * m * 0.1**2)
    assert missed > printed
    assert Truncation(1, 0, 1, m).var_radius(1, 0.1, 1 - printed) == math.inf
    assert Truncation(1, 0, 1, m).var_radius(1, 0.1, 1 - missed) == math.inf
    radius = Truncation(1, 0, 1, 10**4).var_radius(1, 0.1)
    assert radius == pytest.approx(math.sqrt(math.log(40) / 2e4))


def test_theorem_4_12_with_two_episodes():
    errors, chances = coin_errors(Variance(), 2, 0.3, 1.0)
    assert chances[errors > 0.839].sum() == pytest.approx(1)  # the print promises 0.989
    radius = Truncation(1, 0, 1, 2).variance_radius(0.011)
    assert radius == pytest.approx(math.sqrt(2 * math.log(2 / 0.989)))
    assert chances[errors > radius].sum() <= 0.989


def test_theorem_4_12_far_in_the_tail():
    errors, chances = coin_errors(Variance(), 1000, 0.25, 1.0)
    assert chances[errors > 0.5].sum() > 2 * math.exp(-1000 * 0.5**2 / 2)  # the print
    radius = concentration.variance_radius(2, 1000, 1e-53)
    assert 0 < chances[errors > radius].sum() <= 1e-53


def test_truncation_attains_the_variance_gap():
    scheme = Truncation(1, 0.9, 10, 10**18)  # a chain that stays at +1 or at −1
    assert scheme.variance_error() == pytest.approx(10**2 - scheme.reach**2)


@pytest.mark.parametrize(
    ("epsilon", "level", "gamma"), [(0.1, 0.95, 0.9), (0.9, 0.5, 0.5), (0.5, 0.9, 0.8)]
)
def test_theorem_3_1_is_below_what_its_pair_allows(epsilon, level, gamma):
    steps = math.floor(1 / (epsilon**2 * math.log(1 / gamma))) + 1
    miss = papers.rare_state_miss(10, epsilon, level, gamma)
    assert level ** (10 / (steps - 1)) / 2 <= miss <= level ** (10 / steps) / 2
    assert papers.rare_state_error(100, level, gamma) == pytest.approx(
        0.05 * level ** math.log(1 / gamma)
    )


@pytest.mark.parametrize("epsilon", [5, 0.7, 0.03, 1e-200])
def test_the_hard_two_state_pair_has_its_gap_and_never_overflows(epsilon):
    process = hard_two_state(epsilon, 0.9, 0.8)
    cost, p = process.outcomes.cost.max(), process.initial[0]
    steps = math.floor((math.log(cost) - math.log(2 * epsilon)) / math.log(1 / 0.8)) + 1
    assert cost < 2e30 and (1 - p) ** steps < 0.9  # over 10% of episodes cost at least 2ε
    assert not hard_two_state(epsilon, 0.9, 0.8, costly=False).outcomes.cost.any()


def test_the_hard_pair_by_the_exact_solver():
    kwargs = {"epsilon": 0.7, "level": 0.9, "gamma": 0.8}

    def var(**options):
        evaluator = RiskEvaluator("MCP-HardTwoState-v0", gamma=0.8, env_kwargs=kwargs | options)
        return evaluator.exact()[VaR(0.9)]

    # The two VaRs differ by 2ε, to within the solver's tolerance.
    assert var() == pytest.approx((1.4, 1.4), abs=0.03)
    assert var(costly=False) == pytest.approx((0, 0), abs=1e-9)


def test_theorem_3_4_is_below_the_best_test_of_its_pair():
    plus, minus = hard_gaussian(0.02, 0.5), hard_gaussian(0.02, 0.5, costly=False)
    best = stats.norm.cdf(-(plus.mean - minus.mean) / 2 * math.sqrt(100) / plus.sd)
    assert papers.gaussian_pair_miss(100, 0.02, 0.5) == pytest.approx(best)
    assert 0.25 < papers.gaussian_miss(100, 0.02) <= best
    assert papers.gaussian_miss(100, 1.0) == 0
    assert papers.gaussian_error(8) == 1 / 32
    assert hard_gaussian(0.1, 0.0, variance=True).sd ** 2 == pytest.approx(1.2)


@pytest.mark.parametrize(("n", "error"), [(1000, 0.05), (10**4, 0.05), (10**4, 0.001)])
def test_lemma_4(n, error):
    counts = np.arange(n + 1)
    distance, chances = np.abs(counts / (n * 0.05) - 1), stats.binom.pmf(counts, n, 0.05)
    rate = math.log(1 / error) / (0.05 * n)
    assert chances[distance > math.sqrt(rate / 2) + rate / 3].sum() > error  # the print
    assert error / 30 < chances[distance > papers.weight_slack(n, 0.95, 1 - error)].sum() <= error


def test_theorem_1_uses_each_policys_own_cvar():
    # Twenty policies that each lose on their own cell: the truth is 1, and the print gives 0.178.
    cells = np.random.default_rng(0).integers(20, size=10_000)
    average = np.mean([CVaR(0.95)(cells == h) for h in range(20)])
    assert 1 <= papers.pac_bayes_closed_form(average, 0, 10_000, 0.95, 0.9) < 1.2
    rate = 4 * (2 + math.log(20)) / 500
    bound = papers.pac_bayes_closed_form(0.25, 2, 10_000, 0.95, 0.9)
    assert bound == pytest.approx(0.25 + math.sqrt(0.25 * rate) + rate)


def test_theorem_11_is_solved_for_the_unknown_cvar():
    totals = np.random.default_rng(0).beta(2, 8, 20_000)
    (found,) = certify(totals, CVaR(0.9), total_range=(0, 1), confidence=0.9, method="reduction")
    rate = math.log(1 / 0.025) / (0.1 * 20_000)  # the theorem fails with twice its δ
    printed = math.sqrt(12 * found.high * rate / 5) + found.high * (math.sqrt(rate / 2) + rate / 3)
    assert found.width("upper") == pytest.approx(printed)
    by_the_lemma = math.sqrt(2 * found.estimate * math.log(math.e / 0.05) / (0.1 * 20_000))
    assert found.width("lower") == pytest.approx(by_the_lemma)


def test_the_truncation_method_is_theorem_4_4():
    totals = np.random.default_rng(0).uniform(-1, 0, 10**5)
    found = certify(totals, CVaR(0.5), total_range=(-1, 1), method="truncation")[CVaR(0.5)]
    assert found.width() == pytest.approx(2 * Truncation(1, 0, 1, 10**5).cvar_radius(0.5))


def test_a_plan_delivers_its_accuracy():
    options = {"accuracy": 0.1, "gamma": 0.9, "cost_range": (0, 1)}
    evaluator = RiskEvaluator("MCP-TwoState-v0", CVaR(0.95), gamma=0.9)
    piloted = plan(CVaR(0.95), pilot=evaluator.evaluate(episodes=2000, seed=0), **options)
    reached = evaluator.evaluate(episodes=piloted.default.episodes, seed=1)[CVaR(0.95)].width()
    assert reached == pytest.approx(0.2, rel=0.2)
    worst = plan(CVaR(0.95), **options)
    assert piloted.default.transitions < worst.default.transitions < worst.paper.transitions
    assert Truncation(1, 0.9, *worst.paper[:2]).cvar_radius(0.95) == pytest.approx(0.1, rel=1e-4)
    fewest = worst.lower_bounds["Theorem 3.1"]
    assert papers.rare_state_miss(fewest, 0.1, 0.95, 0.9) == pytest.approx(0.05, rel=1e-3)


def test_the_worst_case_plan_for_a_mean_is_a_fair_coin():
    found = plan("mean", accuracy=0.01, gamma=0.0, cost_range=(0, 1))
    assert found.default.episodes == pytest.approx((1.96 * 0.5 / 0.01) ** 2, rel=0.1)
    assert plan("var:0.9", accuracy=0.01, gamma=0.5, cost_range=(0, 1)).default is None


def test_equation_97_needs_a_plus_sign():
    # As printed, the infimum for a fair coin is −∞. The primal is the coin within KL 0.1 of it.
    risk = PhiEntropic(lambda q: special.xlogy(q, q), 0.1)([0, 1])
    assert risk > 0.5
    assert stats.entropy([risk, 1 - risk], [0.5, 0.5]) == pytest.approx(0.1, abs=1e-6)


def test_the_coin_that_breaks_inequality_35():
    # Bernoulli(0.85) has CVaR 0.85/0.9 over its worst 90%, and is sub-Gaussian with sigma 1/2.
    tail, chances = SubGaussian(0.5), stats.binom.pmf(np.arange(101), 100, 0.85)
    found = [
        certify(np.arange(100) < k, CVaR(0.1), tail=tail, side="upper")[CVaR(0.1)]
        for k in range(101)
    ]
    radius = papers.unbounded_cvar_radii(tail, 100, 0.1)[1]
    for highs in ([c.high for c in found], [c.estimate + radius for c in found]):
        assert chances[np.array(highs) < 0.85 / 0.9].sum() <= 0.05 and highs[85] < 1.25
