"""Audits of probabilities: exact chances of ever missing, and the looks that pay for the rest."""

import itertools
import json
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from benchmarks.probabilities import EVENT, NEVER, coin, peer_stops
from evaluators import CostSample, CVaR, Event, Exceedance, Mean, Report, RiskEvaluator, certify
from evaluators.bounds import martingale
from evaluators.bounds.evidence import Evidence
from evaluators.inference import spending
from evaluators.results.collection import Check
from evaluators.studies.audit import until_verdict
from tests.support import UNIFORM, Draw, contains, idle


def ever_misses(chance, bounds, upper):
    """The exact chance of a miss at any size. ``bounds[n - 1][k]`` is for k events in n trials."""
    law = np.ones(1)
    for row in bounds:
        law = np.convolve(law, [1 - chance, chance]) * (row >= chance if upper else row <= chance)
    return 1 - law.sum()


def table(bound, sizes, error, upper):
    return [np.array([bound(k, n, error, upper) for k in range(n + 1)]) for n in sizes]


@pytest.mark.parametrize("upper", [True, False])
def test_it_holds_at_every_size_at_once_and_uses_its_error(upper):
    bounds = table(martingale.probability, range(1, 61), 0.2, upper)
    # The worst chances lie just beyond a bound.
    edges = np.concatenate(bounds[::6]) + (1e-9 if upper else -1e-9)
    misses = [ever_misses(chance, bounds, upper) for chance in edges[(edges > 0) & (edges < 1)]]
    assert 0.1 < max(misses) <= 0.2
    assert all((np.diff(row) >= 0).all() for row in bounds)  # so unfinished episodes are safe


@pytest.mark.parametrize("upper", [True, False])
@pytest.mark.parametrize("chance", [0.003, 0.3, 0.99])
def test_over_thousands_of_episodes(chance, upper):
    law, least, log_odds = np.ones(1), 0, np.log(chance / (1 - chance))
    for n in range(1, 4001):
        law = np.convolve(law, [1 - chance, chance])
        while upper and martingale.shortfall(least, n, log_odds, 0.05, upper) <= 0:
            law, least = law[1:], least + 1
        while not upper and martingale.shortfall(len(law) - 1, n, log_odds, 0.05, upper) <= 0:
            law = law[:-1]
    assert 0.01 < 1 - law.sum() <= 0.05


def test_the_ends():
    assert martingale.probability(7, 7, 0.05, True) == 1
    assert martingale.probability(0, 7, 0.05, False) == 0
    assert martingale.probability(1, 10**5, 1e-4, False) > 0
    # At a large size it is a few standard errors wide: one is 5e-5.
    assert 1.5e-4 < martingale.probability(5 * 10**7, 10**8, 0.025, True) - 0.5 < 3e-4


class Replayed:
    """A runner that hands out given totals."""

    def __init__(self, sample, checks=()):
        self.sample, self.sizes = sample, []
        self.job = SimpleNamespace(collection=SimpleNamespace(checks=checks))

    def missing_keys(self):
        return []

    def done(self):
        return self.sizes[-1]

    def extend(self, episodes, planned):
        self.sizes.append(episodes)

    def samples(self, skip=0):
        parts = (self.sample.totals, self.sample.low, self.sample.high)
        cut = (part[skip : self.done()] for part in parts)
        return {"cost": CostSample.of(*cut, total_range=(0, 1))}


def test_looks_are_few_and_come_close_to_a_martingale_that_looks_at_every_episode():
    panel = coin(0.5).panel.with_limits({EVENT: 0.05}, None)
    for chance in (0.02, 0.12):
        samples = 1.0 * (np.random.default_rng(0).random((40, 4000)) < chance)
        runners = [Replayed(CostSample.of(totals)) for totals in samples]
        ours = np.mean([until_verdict(runner, panel, 100_000).episodes for runner in runners])
        peer = np.mean([peer_stops(totals, 0.05) for totals in samples], axis=0).min()
        assert ours < 1.15 * peer and np.mean([len(runner.sizes) for runner in runners]) < 15


@pytest.mark.parametrize("most", [5, 250, 300, 1000, 100_000, 10**8])
@pytest.mark.parametrize("has_others", [False, True])
def test_both_ways_of_paying_add_up(most, has_others):
    looks, aimed, glances = spending.over_an_audit_with_glances(0.05, most, has_others=has_others)
    assert looks[-1].episodes == most and all(glance.episodes < most for glance in glances)
    assert aimed + sum(look.error for look in looks + glances) == pytest.approx(0.05)
    shared = {look.anytime for look in looks + glances}
    alone = sum(look.error for look in looks + glances if not look.anytime)
    assert len(shared - {0}) <= 1 and aimed + alone + sum(shared) == pytest.approx(0.05)


@pytest.mark.parametrize("chance", [0.02, 0.3])
def test_the_exact_chance_of_a_wrong_verdict_at_the_limit(chance):
    """It counts a verdict at any look, so it holds whichever are passed over."""
    request = coin(0.5, confidence=0.7).panel.with_limits({EVENT: chance}, None).first
    looks, _, glances = spending.over_an_audit_with_glances(0.3, 1000, has_others=False)

    def verdict(look, count):
        totals = 1.0 * (np.arange(look.episodes) < count)
        evidence = Evidence(totals, totals, totals, 0, 1, anytime=look.anytime / look.error)
        error = request.errors(look.error)[EVENT]
        return request.verdict(request.certificate(EVENT, evidence, error))

    law, wrong = np.ones(1), {"pass": 0.0, "fail": 0.0}
    for look in glances + looks:
        more = look.episodes + 1 - len(law)
        law = np.convolve(law, stats.binom.pmf(np.arange(more + 1), more, chance))
        for name, counts in (("pass", np.flatnonzero(law)), ("fail", np.flatnonzero(law)[::-1])):
            for count in itertools.takewhile(
                lambda k, at=look: verdict(at, k) != "inconclusive", counts
            ):
                wrong[name] += law[count]
                law[count] = 0
    assert min(wrong.values()) > 0.03 and 0.15 < sum(wrong.values()) <= 0.3


def test_clear_answers_come_at_once_and_a_tight_budget_loses_nothing():
    assert coin(0.9).audit(limits={EVENT: 0.1}, seed=0).report.episodes == 10
    assert 473 <= coin(NEVER).audit(limits={EVENT: 0.01}, seed=0).report.episodes <= 1.15 * 473
    tight = coin(NEVER).audit(limits={EVENT: 0.01}, max_episodes=400, seed=0)
    assert tight and tight.report[EVENT].method == "clopper-pearson"
    failed = coin(0.02).audit(limits={EVENT: 0.0}, seed=0)
    assert failed.verdict == "fail" and failed.report.sample.totals.sum() <= 2


def test_a_run_that_leans_on_the_test_for_drift_gives_it_episodes():
    panel, sample = coin(0.5).panel.with_limits({EVENT: 0.05}, None), CostSample.of(np.ones(300))
    assert until_verdict(Replayed(sample), panel, 10_000).episodes == 10
    assert 250 <= until_verdict(Replayed(sample, [Check.NO_DRIFT]), panel, 10_000).episodes < 260


class RareFall(Draw):
    def step(self, action):
        *result, info = super().step(action)
        return *result, {"fell": True} if result[1] < -0.98 else info


def test_a_key_that_is_given_only_when_it_happens_is_waited_for():
    evaluator = RiskEvaluator(RareFall, signals={"fall": Event("info:fell")})
    audits = [evaluator.audit(idle, {"fall": 0.4}, seed=seed) for seed in range(5)]
    assert all(audits) and all(audit.report["fall"].estimate > 0 for audit in audits)
    assert 30 < max(audit.report.episodes for audit in audits) < 500


def won(observation, action, reward, *rest):
    return reward > -0.97


@pytest.mark.parametrize(("least", "verdict"), [(0.9, "pass"), (0.995, "fail")])
def test_at_least(least, verdict):
    evaluator = RiskEvaluator(Draw, signals={"won": Event(won)})
    audit = evaluator.audit(idle, at_least={"won": least}, seed=0)
    assert audit.verdict == verdict and audit.report["won"].method == "martingale"
    assert contains(audit.report["won"], 0.97) and audit.report.episodes < 500


def test_unfinished_episodes_count_against_either_verdict():
    # After two steps the total is known to within a quarter of its range.
    evaluator = RiskEvaluator(**UNIFORM, measures=Exceedance(1.75), truncation=2)
    for limit, verdict in ((0.05, "inconclusive"), (0.2, "inconclusive"), (0.4, "pass")):
        audit = evaluator.audit(limits={Exceedance(1.75): limit}, max_episodes=3000, seed=0)
        assert audit.verdict == verdict and audit.report[Exceedance(1.75)].low == 0


RARE, TAIL = Exceedance(1.9), CVaR(0.9)  # 0.05 and 1.9
MIXED = {
    "the probability is the last to pass": ({RARE: 0.07, Mean(): 1.5}, "pass"),
    "the other is": ({RARE: 0.5, TAIL: 1.915}, "pass"),
    "the probability fails": ({RARE: 0.005, TAIL: 1.9}, "fail"),
    "the other fails": ({RARE: 0.05, Mean(): 0.8}, "fail"),
    "neither is settled": ({RARE: 0.05, TAIL: 1.9}, "inconclusive"),
}


@pytest.mark.parametrize("case", MIXED)
def test_mixed_limits_keep_their_promise_when_saved_and_certified_again(case, tmp_path):
    limits, verdict = MIXED[case]
    evaluator = RiskEvaluator(**UNIFORM, measures=Mean())
    report = evaluator.audit(limits=limits, max_episodes=10_000, seed=0).report
    assert report.verdict == verdict and contains(report[RARE], 0.05)
    assert sum(2 * found.error for found in report) < 0.05
    assert sum(report.widths[RARE]) == pytest.approx(report[RARE].width())
    assert report.widths[RARE].sampling > 0.9 * report[RARE].width()
    report.to_json(tmp_path / "r.json")
    loaded = Report.from_json(tmp_path / "r.json")
    assert loaded.recomputed() == report
    again = certify(loaded.sample, report.request.measures, limits=limits)
    assert again.certificates == report.certificates


def test_a_stopped_sample_is_valid_for_a_measure_that_has_no_martingale():
    """The mean of these totals is the probability by which they were stopped."""
    evaluator, runs = coin(0.2, confidence=0.6), range(40)
    audits = [evaluator.audit(limits={EVENT: 0.2}, max_episodes=2000, seed=seed) for seed in runs]
    stopped = [audit.report.sample for audit in audits if audit.verdict != "inconclusive"]

    def misses(totals):
        return not contains(
            certify(totals, Mean(), total_range=(0, 1), confidence=0.6)["mean"], 0.2
        )

    assert len(stopped) > 5 and all(misses(sample.totals) for sample in stopped)
    assert sum(map(misses, stopped)) < len(stopped) / 2


def test_a_record_cannot_claim_a_martingale_that_its_run_did_not_pay_for(tmp_path):
    data = json.loads(coin(0.2).audit(limits={EVENT: 0.3}, seed=0).report.to_json())
    data["sample"]["anytime_share"] = 0.0
    (tmp_path / "r.json").write_text(json.dumps(data))
    assert Report.from_json(tmp_path / "r.json").recomputed().verdict == "inconclusive"


def test_resuming_and_workers_change_nothing(tmp_path):
    calls = SimpleNamespace(left=np.inf)

    def policy(observation):
        calls.left -= 1
        if not calls.left:
            raise KeyboardInterrupt
        return idle(observation)

    options = {"measures": Exceedance(0.9), "total_range": (0, 1)}
    evaluator, limits = RiskEvaluator(Draw, **options), {Exceedance(0.9): 0.13}
    whole = evaluator.audit(policy, limits, seed=0).report
    calls.left = whole.transitions // 2
    with pytest.raises(KeyboardInterrupt):
        evaluator.audit(policy, limits, seed=0, resume=tmp_path)
    assert list(tmp_path.glob("block-*")) and whole[Exceedance(0.9)].method == "martingale"
    assert evaluator.audit(policy, limits, resume=tmp_path).report == whole
    apart = RiskEvaluator(Draw, **options, workers=2).audit(idle, limits, seed=0).report
    assert apart.certificates == whole.certificates
