"""Paired differences: exact miss probabilities on hostile joint laws, and the search over cells."""

import itertools
import math

import numpy as np
import pytest
from scipy import stats

from evaluators import CVaR, Exceedance, Mean, VaR
from evaluators.bounds import binomial, gaffke, paired
from evaluators.bounds.evidence import Evidence, downward
from evaluators.inference.differences import Contrast
from evaluators.inference.request import Request
from tests.support import samples_of

ERROR = 0.2  # for each side
TAIL = CVaR(0.6)
#: Each is a list of pairs (x, y).
JOINT = {
    "opposed": [(0, 1), (1, 0)],
    "opposed, inside the range": [(0.2, 0.9), (0.7, 0.1)],
    "alike but for a rare catastrophe": [(0, 0), (0.4, 0.4), (1, 0)],
    "opposed, with a middle": [(0, 0.8), (0.5, 0.5), (0.9, 0.1)],
    "shifted": [(0.1, 0), (0.6, 0.3), (1, 0.5)],
}
# At 0.4 and just beside it, a VaR sits at the edge of an atom.
CHANCES = [0, 0.02, 0.06, 0.12, 0.2, 0.3, 0.4 - 1e-6, 0.4, 0.4 + 1e-6, 0.5, 0.6, 0.75, 0.9, 1]


def evidence(values, a=0.0, b=1.0, low=None, high=None):
    values = np.asarray(values, dtype=float)
    return Evidence(values, values if low is None else low, values if high is None else high, a, b)


def contrast(measure, x, y, error=2 * ERROR, **options):
    request = Request.of(measure, 0.95, "both", "auto")
    return Contrast(request, measure, {"x": x, "y": y}, error, **{"is_paired": True, **options})


def laws_over(atoms):
    heads = itertools.product(CHANCES, repeat=atoms - 1)
    return [(*head, max(1 - sum(head), 0)) for head in heads if sum(head) <= 1]


def worst_misses(pairs, n, bounds, truth):
    """The largest exact chance that the lower bound misses, and that the upper does."""
    samples, counts = samples_of(range(len(pairs)), n)
    x, y = np.array(pairs, dtype=float).T
    ends = np.array([bounds(x[rows.astype(int)], y[rows.astype(int)]) for rows in samples])
    worst = np.zeros(2)
    for law in laws_over(len(pairs)):
        value = truth(x, law) - truth(y, law)
        missed = np.stack([ends[:, 0] > value + 1e-9, ends[:, 1] < value - 1e-9])
        worst = np.maximum(worst, missed @ stats.multinomial.pmf(counts, n, law))
    return worst


def both_sides(found):
    return found.bound("x", "y", upper=False), found.bound("x", "y", upper=True)


@pytest.mark.parametrize("name", JOINT)
@pytest.mark.parametrize("measure", [Mean(), TAIL, Exceedance(0.45), VaR(0.6)], ids=str)
def test_exact_miss_probabilities(measure, name):
    def bounds(x, y):
        return both_sides(contrast(measure, evidence(x), evidence(y)))

    pairs = JOINT[name]
    n = 60 if len(pairs) == 2 else 18
    missed = worst_misses(pairs, n, bounds, measure)
    assert missed.max() <= ERROR
    if name == "opposed" and measure != VaR(0.6):  # so the error is used, and the test could fail
        assert missed.min() > (0.3 if measure == TAIL else 0.8) * ERROR


@pytest.mark.parametrize("measure", [Mean(), TAIL], ids=str)
def test_unfinished_episodes_count_against_each_side(measure):
    def bounds(x, y):
        """The costly episodes of each are stopped at 0, and could have come to anything."""
        one, other = (
            evidence(np.where(z > 0.6, 0, z), high=np.where(z > 0.6, 1, z)) for z in (x, y)
        )
        return both_sides(contrast(measure, one, other))

    assert worst_misses(JOINT["opposed, inside the range"], 40, bounds, measure).max() <= ERROR


@pytest.mark.parametrize("measure", [Mean(), TAIL], ids=str)
@pytest.mark.parametrize("pairs", [[(0, 50), (1000, 0)], [(-90, 0), (1, 1), (70, -20)]], ids=str)
def test_clipped_differences(measure, pairs):
    share = 0.2
    n = 60 if len(pairs) == 2 else 20

    def bounds(x, y):
        one, other = (evidence(z, -math.inf, math.inf) for z in (x, y))
        return both_sides(contrast(measure, one, other, share=share))

    def truth(values, law):
        top, floor = VaR(1 - share)(values, law), -VaR(1 - share)(-values, law)
        return measure(np.clip(values, floor, top), law)

    assert np.isfinite(bounds(*np.resize(pairs, (n, 2)).T.astype(float))).all()
    assert worst_misses(pairs, n, bounds, truth).max() <= ERROR


@pytest.mark.parametrize("seed", range(6))
def test_the_cells_cover_every_threshold_and_add_little(seed):
    rng, n, share, error = np.random.default_rng(seed), 400, 0.1, 0.05
    x = rng.beta(2, 6, n)
    y = [x, np.clip(x + rng.normal(0, 0.02, n), 0, 1), 1 - x][seed % 3]
    if seed > 2:
        x, y = x.round(1), y.round(1)

    def thresholds(values, spent):
        low = binomial.quantile(downward(values), 0, share, spent * error, upper=False)
        high = binomial.quantile(downward(values), 1, share, spent * error, upper=True)
        return np.linspace(low, high, 13)

    def at(u, v):
        def f(z, t):
            return t + np.maximum(z - t, 0) / share

        # What the brackets leave of the error, by the manual.
        return gaffke.mean(downward(f(x, u) - f(y, v)), f(1, u) - f(0, v), 0.898 * error, True)

    largest = max(at(u, v) for u in thresholds(x, 0.05) for v in thresholds(y, 0.001))
    estimate = CVaR(1 - share)(x) - CVaR(1 - share)(y)
    bound = paired.cvar(evidence(x), evidence(y), share, error)
    assert largest <= bound <= largest + 0.06 * (largest - estimate)


def test_a_search_that_is_cut_short_only_widens(monkeypatch):
    x = np.random.default_rng(0).beta(2, 6, 2000)
    full = paired.cvar(evidence(x), evidence(0.99 * x), 0.05, 0.05)
    for splits in (0, 3):
        monkeypatch.setattr(paired, "_MOST_SPLITS", splits)
        assert full < paired.cvar(evidence(x), evidence(0.99 * x), 0.05, 0.05) < 1


def test_a_difference_of_cvars_converges_when_the_vars_differ():
    x = np.linspace(0, 1, 200_000)
    low, high = both_sides(contrast(CVaR(0.95), evidence(x), evidence(x / 2), 0.05))
    assert low < 0.975 / 2 < high < low + 0.005


def test_events_that_never_differ_give_the_rule_of_three():
    same = evidence(np.arange(1000) % 2)
    bound = contrast(Exceedance(0.5), same, same, 0.1).bound("x", "y", upper=True)
    assert bound == pytest.approx(1 - 0.05 ** (1 / 1000))


def test_the_error_is_shared_among_all_pairs_and_leans_to_passing():
    same, request = evidence(np.zeros(100)), Request.of(Mean(), 0.95, "both", "auto")
    three = Contrast(request, Mean(), dict.fromkeys("xyz", same), 0.06, True)
    assert three.bound("x", "z", upper=True) == pytest.approx(1 - 0.01**0.01)
    low, high = both_sides(contrast(Mean(), same, same, 0.04, can_pass=True))
    assert (low, high) == pytest.approx((0.01**0.01 - 1, 1 - 0.03**0.01))
    apart = contrast(Mean(), same, same, 0.04, is_paired=False)
    assert apart.bound("x", "y", upper=True) == pytest.approx(1 - 0.01**0.01)


@pytest.mark.parametrize("measure", [Mean(), TAIL], ids=str)
def test_clipping_keeps_the_episodes_in_their_pairs(measure):
    # Sorted apart, these would seem to differ by nothing in any pair.
    x = np.random.default_rng(0).random(1000)
    found = {}
    for name, y in {"alike": x, "opposed": np.sort(x)[::-1][x.argsort().argsort()]}.items():
        one, other = (evidence(z, -math.inf, math.inf) for z in (x, y))
        found[name] = contrast(measure, one, other, 0.01, share=0.01).bound("x", "y", upper=True)
    assert found["opposed"] > 1.5 * found["alike"] > 0


def test_a_subclass_that_computes_something_else_is_not_paired():
    class DoubledMean(Mean):
        def of(self, law):
            return 2 * super().of(law)

        def methods(self):
            return {"band": super().methods()["band"]}

    found = contrast(DoubledMean(), evidence(np.ones(100)), evidence(np.zeros(100)))
    assert found.method == "unpaired"
    assert found.bound("x", "y", upper=True) == 2
