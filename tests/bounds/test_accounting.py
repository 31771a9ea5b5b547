"""Each part of a bound gets the share of the error that docs/methods.md gives it.

Overspending by a few percent hardly shows in a chance of missing. So these use samples for which
the bound has a closed form.
"""

import math

import numpy as np
import pytest

from evaluators import OCE, CVaR, Mean, Probability, SubGaussian, certify
from evaluators.bounds import gaffke, variance
from evaluators.bounds.evidence import Evidence, downward
from evaluators.inference.differences import Contrast
from evaluators.inference.request import Request
from tests.off_policy.tables import bandit


def evidence(totals, a=-math.inf, b=math.inf, **options):
    return Evidence(totals, totals, totals, a, b, **options)


def test_a_lower_bound_on_cvar_counts_reaching_minus_infinity_as_a_miss():
    # The worst 30% of the weight covers {1}, {1, 0} or {1, 0, −∞}, with chances 0.49, 0.42 and
    # 0.09. The weighted mean of the second is uniform.
    bound = gaffke.cvar(np.array([1.0, 0.0]), -math.inf, share=0.3, error=0.2, upper=False)
    assert bound == pytest.approx((0.2 - 0.09) / 0.42)


@pytest.mark.parametrize("totals", [np.zeros(200), np.linspace(0.6, 0.2, 200)], ids=["0", "even"])
@pytest.mark.parametrize(("most_for_cells", "widest"), [(math.inf, 1.02), (0, 1.2)])
def test_the_upper_bound_on_a_variance_covers_every_likely_mean(
    totals, most_for_cells, widest, monkeypatch
):
    monkeypatch.setattr(variance, "_MOST_FOR_UPPER_CELLS", most_for_cells)
    error = 0.05
    least = gaffke.mean(totals, 0.0, 0.04 * error, upper=False)
    most = gaffke.mean(totals, 1.0, 0.04 * error, upper=True)
    needed = max(
        gaffke.mean(downward((totals - m) ** 2), max(m, 1 - m) ** 2, 0.92 * error, upper=True)
        for m in np.linspace(least, most, 7)
    )
    bound = variance.variance(evidence(totals, 0.0, 1.0), error, upper=True)
    assert needed <= bound < widest * needed


def test_a_piloted_bound_leaves_out_the_pilot_and_the_bands_error():
    mean = OCE(lambda x: x)
    (found,) = certify(np.zeros(100), mean, total_range=(0, 1), side="upper")
    assert found.method == "pilot"
    assert found.high == pytest.approx(1 - (0.95 * 0.05) ** (1 / 90))


def test_cvar_under_a_declared_tail_pays_for_both_the_mean_and_the_band():
    # Of 70 episodes, only the worst is shown to be in the worst 5%.
    (found,) = certify(np.zeros(70), CVaR(0.95), tail=SubGaussian(1), side="upper")
    mean = math.sqrt(2 * math.log(1 / 0.005) / 70)
    unseen = 1 - 0.045 ** (1 / 70)
    assert found.high == pytest.approx(unseen * (mean + math.sqrt(-2 * math.log(unseen))) / 0.05)


def test_a_declared_tail_pays_for_each_episodes_chance_of_leaving_its_interval():
    sample = evidence(np.zeros(20), tail=SubGaussian(1))
    found = Request((Mean(),), side="upper").certificate(Mean(), sample, error=30e-18)
    assert found.high == pytest.approx(math.sqrt(2 * math.log(1 / 10e-18) / 20))


@pytest.mark.parametrize(("anytime", "for_passing"), [(False, 0.75), (True, 0.54)])
@pytest.mark.parametrize("at_least", [False, True])
def test_the_side_that_can_pass_a_limit_gets_more(at_least, anytime, for_passing):
    chance = Probability()
    request = Request((chance,), limits={chance: 0.5}, at_least={chance} if at_least else set())
    passing = request.side_error(chance, 0.01, upper=not at_least, anytime=anytime)
    failing = request.side_error(chance, 0.01, upper=at_least, anytime=anytime)
    assert (passing, failing) == pytest.approx((0.02 * for_passing, 0.02 * (1 - for_passing)))


def test_a_clipped_difference_pays_for_the_brackets_of_both_policies():
    def bound(episodes):
        both = dict.fromkeys("xy", evidence(np.zeros(episodes)))
        contrast = Contrast(Request((Mean(),)), Mean(), both, 0.4, is_paired=True, share=0.2)
        return contrast.bound("x", "y", upper=True)

    # Eight ends share 30% of the error, and 0.8¹⁹ < 0.3 × 0.4 / 8 < 0.8¹⁸.
    assert (bound(18), bound(19)) == (math.inf, 0)


def test_a_weighted_lower_bound_on_cvar_pays_a_tenth_to_find_its_left_end():
    def bound(a, error):
        sample = bandit(np.ones(200), 1.0 * (np.arange(200) < 10), total_range=(a, 1))
        (found,) = certify(sample, CVaR(0.8), side="lower", confidence=1 - error)
        return found.low

    assert 0.1 < bound(-math.inf, 0.05) == pytest.approx(bound(0, 0.045))
