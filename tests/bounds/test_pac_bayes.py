"""The PAC-Bayes bound against its closed form for 0/1 losses, and exact chances of a miss."""

import math

import numpy as np
import pytest
from scipy import optimize, stats
from scipy.special import rel_entr

from evaluators import CVaR, RiskEvaluator, pac_bayes_cvar
from evaluators.bounds import pac_bayes

UNIT = {"level": 0.9, "total_range": (0, 1)}
LOSSES = np.random.default_rng(0).beta(2, np.linspace(8, 9, 6)[:, None], (6, 400))


def test_the_exponential_moment():
    # ξ by direct summation of binomial masses.
    expected = 1 + sum(stats.binom.pmf(k, 1000, k / 1000) for k in range(50))
    assert math.exp(pac_bayes.log_moment(1000, 0.05)) == pytest.approx(expected, rel=0.01)
    assert math.exp(pac_bayes.log_moment(1000, 1.0)) == pytest.approx(40.3, abs=0.05)


def test_zero_one_losses_give_the_inverse_of_kl():
    found = pac_bayes_cvar([np.arange(1000) < 20], **UNIT, side="both")
    budget = (pac_bayes.log_moment(1000, 1.0) + math.log(20)) / 1000

    def spare(p):
        return rel_entr(0.02, p) + rel_entr(0.98, 1 - p) - budget

    roots = [optimize.brentq(spare, *ends) / 0.1 for ends in ((1e-9, 0.02), (0.02, 0.5))]
    assert [found.low, found.high] == pytest.approx(roots, abs=1e-6)
    assert found.low <= roots[0] and found.high >= roots[1]


@pytest.mark.parametrize(
    ("mixture", "side", "counts"), [(False, "upper", 0.1), (False, "both", 1), (True, "upper", 1)]
)
def test_a_posterior_pays_its_divergence_and_the_moment_of_its_kind(mixture, side, counts):
    losses = [np.arange(1000) < 20, np.ones(1000)]
    options = {"prior": [0.25, 0.75], "posterior": [1, 0], "mixture": mixture, "side": side}
    chance = 0.1 * pac_bayes_cvar(losses, **UNIT, **options).high
    budget = (math.log(4) + pac_bayes.log_moment(1000, counts) + math.log(20)) / 1000
    assert rel_entr(0.02, chance) + rel_entr(0.98, 1 - chance) == pytest.approx(budget, rel=1e-5)


@pytest.mark.parametrize("mixture", [False, True])
def test_the_posterior_found_beats_others(mixture):
    best = pac_bayes_cvar(LOSSES, **UNIT, mixture=mixture)
    rng = np.random.default_rng(1)
    rivals = [
        *np.eye(6),
        np.full(6, 1 / 6),
        *(0.9 * best.posterior + 0.1 * rng.dirichlet(np.ones(6), 20)),
    ]
    highs = [pac_bayes_cvar(LOSSES, **UNIT, posterior=p, mixture=mixture).high for p in rivals]
    assert best.high <= min(highs) + 1e-7 < max(highs) < 1
    each = [CVaR(0.9)(row) for row in LOSSES]
    pooled = CVaR(0.9)(LOSSES.ravel(), np.repeat(best.posterior, 400))
    assert best.estimate == pytest.approx(pooled if mixture else best.posterior @ each)


@pytest.mark.parametrize("policies", [1, 1000])
@pytest.mark.parametrize("mixture", [False, True])
def test_exact_miss_probability_when_picking_the_best_of_identical_policies(policies, mixture):
    n, prior = 200, [1 / policies, 1 - 1 / policies]
    rows = [[np.arange(n) < k, np.ones(n)] for k in range(21)]
    highs = np.array(
        [
            pac_bayes_cvar(r, **UNIT, prior=prior, posterior=[1, 0], mixture=mixture).high
            for r in rows
        ]
    )
    for p in np.linspace(0.005, 0.1, 40):
        missing = np.flatnonzero(highs < p / 0.1)
        assert 1 - stats.binom.sf(missing.max(initial=-1), n, p) ** policies <= 0.05
    assert highs[0] < 0.7


def test_the_example_that_refutes_the_printed_theorem():
    # Each of 20 policies loses on its own 5% of episodes: every CVaR is 1, while the printed bound
    # is 0.178 at this size.
    cells = np.random.default_rng(0).integers(20, size=10_000)
    found = pac_bayes_cvar(
        cells == np.arange(20)[:, None], level=0.95, total_range=(0, 1), posterior=np.full(20, 0.05)
    )
    assert found.high == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"losses": [0.5]}, "losses must have shape"),
        ({"losses": [[2.0]]}, "episode 0 has a total cost of 2"),
        ({"total_range": (0, math.inf)}, "total_range must be finite"),
        ({"prior": [1]}, "prior must have one weight for each of 6"),
        ({"level": 1}, "level must be in"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        pac_bayes_cvar(**{"losses": LOSSES, **UNIT, **options})


def test_the_evaluator_certifies_the_blend_and_the_best():
    evaluator = RiskEvaluator("MCP-Commute-v0")
    policies = {"fast": [0] * 7, "slow": [1] * 7, "mixed": [0] + [1] * 6}
    found = evaluator.pac_bayes(policies, 4000, seed=0)
    truths = [evaluator.exact(policy)[CVaR(0.95)].low for policy in policies.values()]
    assert found.best_name == "slow" and found.best.high == pytest.approx(truths[1])
    assert found.blend.posterior @ truths <= found.blend.high < 15
    assert found.best.error == pytest.approx(0.05 / 6) and found.blend.error == pytest.approx(0.025)
    assert "best single policy is slow" in str(found)
