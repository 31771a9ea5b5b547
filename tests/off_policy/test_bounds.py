"""The weighted bounds against known values, exact answers, and the shortcuts that fail."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from benchmarks.off_policy_coverage import cases
from evaluators import Below, CVaR, Event, Exceedance, Mean, Return, VaR, certify, read_log
from evaluators.bounds.off_policy import calibration, loops
from evaluators.bounds.off_policy.hedge import Scoring
from evaluators.inference.request import evidence_of
from tests.off_policy.tables import COLUMNS, bandit, coins, read_coins, step_table
from tests.support import contains

RARE = 1e-3  # a count of misses less likely than this is significant
CASES = cases()


def upper(sample, measure="mean", error=0.05):
    return certify(sample, measure, side="upper", confidence=1 - error)[measure].high


def lower(sample, measure="mean", error=0.05):
    return certify(sample, measure, side="lower", confidence=1 - error)[measure].low


def assert_rare(misses, error):
    misses = list(misses)
    assert misses
    assert stats.binom.sf(sum(misses) - 1, len(misses), error) > RARE


def test_equal_weights_give_gaffkes_own_example():
    assert upper(bandit([1, 1, 1], [0.7, 0.2, 0.1])) == pytest.approx(0.778958, abs=1e-6)


def test_weights_of_two_or_nothing_give_a_beta_quantile():
    # Scores are −1 or 1, so their weighted mean is 1 − 2·Beta(40, 61).
    found = upper(bandit([2] * 40 + [0] * 60, [0.0] * 100))
    assert found == pytest.approx(1 - 2 * stats.beta.ppf(0.05, 40, 61), abs=1e-7)
    assert found == pytest.approx(0.364948, abs=1e-6)


def test_alternating_weights_give_the_quantiles_of_dirichlet_draws():
    weights, costs = np.tile([0.5, 1.5], 50), np.arange(100) / 100
    sample = bandit(weights, costs)
    assert (lower(sample), upper(sample)) == pytest.approx((0.427860, 0.566719), abs=1e-6)
    assert (lower(sample, VaR(0.5)), upper(sample, VaR(0.5))) == (0.39, 0.61)
    draws = np.random.default_rng(0).dirichlet(np.ones(101), 20_000)[:, :100]
    assert np.quantile(draws @ (weights * costs), 0.05) == pytest.approx(0.42786, abs=2e-3)


def test_the_hedge_stakes_what_it_can_afford():
    # F = (2, 1, 0), F − h = (1.5, 0.75), R = 2 and T = 3. The first stake is cut to 1 each time.
    ratios, ceilings, gaps = np.array([2, 2, 2, 0.5, 0, 1]), [1.0, 0.0] * 3, [1.5, 0.75] * 3
    found = loops.scores(np.full(3, 2), ratios, 2.0, np.array(ceilings), np.array(gaps), 2.0, 1.0)
    assert found == pytest.approx([-1.5, -0.75, 1])


@pytest.mark.parametrize("room", [0.0, 0.3, 5.0])
def test_over_every_path_the_scores_average_the_targets_mean(room):
    heads = np.array(list(itertools.product([0, 1], repeat=5)))
    ratios, chances = np.where(heads, 3, 0.5), np.where(heads, 0.2, 0.8).prod(axis=1)
    ceilings = 5.0 - np.cumsum(1 - heads, axis=1)
    gaps = 1.0 + np.cumsum(heads, axis=1) - heads  # any function of the past will do
    found = loops.scores(
        np.full(32, 5), ratios.ravel(), 5.0, ceilings.ravel(), gaps.ravel(), 3, room
    )
    assert chances @ found == pytest.approx(5 * 0.6, abs=1e-12)


@pytest.mark.parametrize("max_ratio", [None, 1])
@pytest.mark.parametrize("options", [{"horizon": 6}, {"gamma": 0.5}, {"horizon": 4, "cap": 2.5}])
def test_a_policys_own_log_gives_the_on_policy_bounds(max_ratio, options):
    log = step_table(0.3, 0.3, np.random.default_rng(0).random((300, 6)))
    plain = read_log(log, cost_range=(0, 1), **options)
    weighted = read_log(log, **COLUMNS, max_ratio=max_ratio, cost_range=(0, 1), **options)
    measures = [Mean(), VaR(0.8), Exceedance(1.2)]
    for ours, theirs in zip(certify(weighted, measures), certify(plain, measures), strict=True):
        assert (ours.estimate, ours.low, ours.high) == pytest.approx(
            (theirs.estimate, theirs.low, theirs.high), rel=1e-7
        )


@pytest.mark.parametrize("name", CASES)
def test_bounds_miss_the_exact_answer_no_more_than_they_may(name):
    problem, cut = CASES[name]
    mean, var, cvar, chance = problem.measures
    error = 0.12  # for each side of each measure
    rng = np.random.default_rng(0)
    misses = []
    for seed in range(30):
        log = problem.log(300, rng, cut)
        hedged = problem.sample(log, seed, hedged=True)
        plain = problem.sample(log, seed, hedged=False)
        found = [
            *certify(hedged, [mean, var, cvar, chance], confidence=1 - 8 * error),
            *certify(plain, [mean, var, chance], confidence=1 - 6 * error),
            # The lower bound on CVaR is slow, and has no hedge, so it would be the same again.
            *certify(plain, cvar, side="upper", confidence=1 - error),
        ]
        misses.append(np.ravel(problem.misses(found)))
    for of_one_bound in np.transpose(misses):
        assert_rare(of_one_bound, error)


@pytest.mark.parametrize("max_ratio", [1.5, None])
def test_a_large_log_pins_the_target_down_and_rules_out_the_behaviour_policy(max_ratio):
    law = np.arange(5), stats.binom.pmf(np.arange(5), 4, 0.25)
    measures = [Mean(), VaR(0.8), CVaR(0.8), Exceedance(1)]
    report = certify(read_coins(coins(60_000, 4), max_ratio=max_ratio), measures)
    for found in report:
        assert contains(found, found.measure(*law))
        assert found.width() < (0.08 if max_ratio else 0.2) * found.measure(*law)
        assert found.estimate == pytest.approx(found.measure(*law), rel=0.02)


def test_returns_and_events_are_the_targets():
    log = coins(40_000, 4).rename(columns={"cost": "heads"})
    log["reward"] = 1 - log["heads"]
    signals = {
        "return": Return([Mean(), CVaR(0.8), Below(3)], reward_range=(0, 1)),
        "ever": Event("heads"),
        "last": Event("heads", when="end"),
    }
    report = certify(read_coins(log, signals=signals, cost_range=None))
    heads = stats.binom(4, 0.25)
    truths = {
        ("return", Mean()): 3,
        ("return", CVaR(0.8)): 4 - CVaR(0.8)(range(5), heads.pmf(range(5))),
        ("return", Below(3)): heads.sf(1),
        "ever": heads.sf(0),
        "last": 0.25,
    }
    for key, truth in truths.items():
        assert contains(report[key], truth)
        assert report[key].width() < 0.1 * truth


def test_with_no_range_the_quantile_and_the_hopeful_side_of_cvar_are_still_bounded():
    rng = np.random.default_rng(0)
    shifted = rng.random(20_000) < 0.5  # the target never shifts, so its cost is standard normal
    sample = bandit(2.0 * ~shifted, rng.normal(3 * shifted), total_range=None, max_ratio=2)
    report, quantile = certify(sample), stats.norm.ppf(0.95)
    assert (report[Mean()].low, report[Mean()].high) == (-np.inf, np.inf)
    assert contains(report[VaR()], quantile) and report[VaR()].width() < 0.2
    assert 1.9 < report[CVaR()].low < stats.norm.pdf(quantile) / 0.05
    assert report[CVaR()].high == np.inf and report[CVaR()].clipped is None


@pytest.mark.parametrize("episodes", [1, 2, 9, 10, 11])
def test_a_tiny_log_gives_a_wide_answer(episodes):
    report = certify(read_coins(coins(episodes, 3)))
    assert report[CVaR()].high == report[VaR()].high == 3
    assert contains(report[Mean()], 0.75)


def test_lucky_weights_claim_no_more_than_the_targets_own_episodes_could():
    sample = bandit([1.5] * 70 + [0.5] * 30, np.zeros(100))
    unseen = 1 - 0.05 ** (1 / 100)
    assert upper(sample) == upper(sample, Exceedance(0.5)) == pytest.approx(unseen)
    assert upper(sample, CVaR(0.5)) == pytest.approx(2 * unseen)
    assert upper(sample, VaR(0.99)) == 1


# Each test from here on fails if one tempting shortcut is taken.


@pytest.mark.parametrize("max_ratio", [None, 200])
def test_an_action_that_the_log_may_lack_is_allowed_for(max_ratio):
    # In 61% of logs it never appears. Then the largest ratio or weight that was seen is 1.2, and
    # either taking that for the largest there is or rescaling the weights would certify nearly 0.
    rng = np.random.default_rng(0)
    costly = rng.random((60, 500)) < 0.001
    ratios = np.where(costly, 200, rng.choice([0.4, 1.2], costly.shape) / 0.999)
    samples = (bandit(row, (row == 200) * 1.0, max_ratio=max_ratio) for row in ratios)
    assert_rare((upper(sample) < 0.2 for sample in samples), 0.05)


def test_without_max_ratio_missing_support_counts_as_the_worst():
    # A fifth of the target's choices are never logged, and cost 1. A hedge would hide them.
    ratios = np.random.default_rng(0).choice([0.4, 1.2], 5000)
    sample = bandit(ratios, np.zeros(5000))
    assert 0.2 < upper(sample) < 0.22
    assert upper(sample, VaR(0.9)) == upper(sample, CVaR(0.9)) == 1
    with pytest.raises(ValueError, match="average less than 1"):
        bandit(ratios, np.zeros(5000), max_ratio=1.2)


def test_large_weights_are_not_clipped():
    # Ratios are 2 or 0.75, and weights reach 1,024. Clipped at 5 they would lose a fifth of the
    # target's episodes, all of them among its cheapest or else its costliest.
    for old, new, truth in ((0.2, 0.4, 4), (0.8, 0.6, 6)):
        logs = (coins(2000, 10, seed, old, new) for seed in range(15))
        found = [certify(read_coins(log, max_ratio=2), "mean")["mean"] for log in logs]
        assert_rare((not contains(item, truth) for item in found), 0.05)
        assert max(item.width() for item in found) < 1.2


def test_the_lower_cvar_bound_does_not_trust_the_pilots_quantile():
    # Any other threshold than the true VaR overstates CVaR, and ten episodes guess it badly.
    costs = np.random.default_rng(0).random((150, 100))
    bounds = [lower(bandit(np.ones(100), row, max_ratio=2), CVaR(0.8), 0.1) for row in costs]
    assert_rare((bound > 0.9 for bound in bounds), 0.1)
    assert np.mean(bounds) > 0.84


def test_the_pilot_is_random_even_if_the_log_is_sorted():
    # A pilot of the first episodes would take away the whole tail.
    costs = -np.sort(-np.random.default_rng(0).random((40, 400)))
    samples = [bandit(np.ones(400), row, max_ratio=2, seed=None) for row in costs]
    assert len({tuple(sample.course.decisions.pilot) for sample in samples}) == 40
    seeded = (bandit(np.ones(400), row, max_ratio=2, seed=i) for i, row in enumerate(costs))
    bounds = np.array([upper(sample) for sample in seeded])
    assert_rare(bounds < 0.5, 0.05)
    assert bounds.mean() < 0.55


def test_no_episode_that_tunes_a_bound_is_also_counted_in_it():
    sample = bandit(np.ones(1000), np.zeros(1000), max_ratio=2)
    assert upper(sample) == pytest.approx(stats.beta.ppf(0.95, 1, 900), rel=1e-6)


@pytest.fixture
def unchecked(monkeypatch):
    """A slighter fault than these would pass the check on the ratios' average."""
    monkeypatch.setattr(calibration, "_wins", lambda gains, ages: False)


def as_if_truncated(sample):
    decisions = replace(sample.course.decisions, broken=np.zeros(len(sample), bool))
    return sample.weighted(replace(sample.course, decisions=decisions))


def test_a_cut_that_foresees_the_next_action_cannot_fool_the_hedge(unchecked):
    # The logger drops the second step whenever the hedge would have won it.
    log = coins(40_000, 2, old=0.5, new=0.9)
    sample = read_coins(log[(log["step"] == 0) | (log["action"] == 0)], max_ratio=1.8)

    def mean_score(sample):
        paths = evidence_of(sample).paths
        return Scoring(paths, 2.0, paths.high, np.ones(len(paths.high))).scores(5.0).values.mean()

    assert mean_score(as_if_truncated(sample)) < 1.5
    assert mean_score(sample) > 1.8 and upper(sample) > 1.8


@pytest.mark.parametrize("max_ratio", [None, 2])
def test_a_cut_that_foresees_the_next_action_cannot_fool_the_quantile(unchecked, max_ratio):
    # One episode in five costs 100. The logger drops a second step whose ratio is 0, so keeping
    # the weight so far would count the cheap episodes one and a half times.
    rng = np.random.default_rng(0)
    costs = np.column_stack([100.0 * (rng.random(4000) < 0.2), np.zeros(4000)])
    new = np.column_stack([np.full(4000, 0.5), rng.random(4000) < 0.5])
    log = step_table(0.5, new, costs, terminated=[False, True])
    options = {"gamma": 0.01, "cost_range": (0, 100), "max_ratio": max_ratio, "seed": 0}
    sample = read_log(log[log["new"] > 0], **COLUMNS, **options)
    assert upper(sample, VaR(0.9)) >= 100
    if max_ratio is None:
        assert upper(as_if_truncated(sample), VaR(0.9)) < 2
