"""What training runs show about their algorithm: exact chances of a miss, and scipy's p-values."""

import itertools
import math

import numpy as np
import pytest
from scipy import stats

from evaluators import Mean
from evaluators.inference import runs
from evaluators.inference.certificates import Certificate


def median(values, error=0.04, worse_is_higher=True):
    found = [Certificate(Mean(), v, v - 0.25, v + 0.25, "", 0.01) for v in values]
    return runs.median(found, error, worse_is_higher=worse_is_higher)


def test_five_runs_bound_the_bad_side_and_six_bound_both():
    assert median(range(4)) == (1.5, -math.inf, math.inf)
    assert median(range(5)) == (2, -math.inf, 4.25)
    assert median(range(5), worse_is_higher=False) == (2, -0.25, math.inf)
    assert median(range(6)) == (2.5, -0.25, 5.25)


@pytest.mark.parametrize("count", range(1, 30))
def test_the_exact_chance_that_a_median_is_missed(count):
    # Each run is above the median, or below it, as a coin falls.
    missed = 0.0
    for above in range(count + 1):
        found = median([1] * above + [-1] * (count - above))
        missed += stats.binom.pmf(above, count, 0.5) * (not found.low <= 0 <= found.high)
    assert missed <= 0.04
    if count >= 5:  # then there is a bound, and it uses some of the error
        assert missed > 0.004


@pytest.mark.parametrize("values", [range(9), [0, 0, 0, 1, 1, 2, 2, 2, 5], [0] * 8 + [1]])
def test_the_rank_test_has_its_level_over_every_deal(values):
    found, exact = [], [Certificate(Mean(), v, v, v, "", 0.01) for v in values]
    for chosen in itertools.combinations(range(9), 4):
        first = [exact[place] for place in chosen]
        second = [exact[place] for place in range(9) if place not in chosen]
        wins = max(runs.sure_wins(first, second), runs.sure_wins(second, first))
        found.append(runs.rank_test(wins, 4, 5))
    assert all(np.mean(np.array(found) <= level + 1e-12) <= level + 1e-12 for level in found)


def test_the_rank_test_is_scipys_where_nothing_is_tied():
    first, second = np.random.default_rng(0).normal(size=(2, 12)) + np.array([[1], [0]])
    exact = stats.mannwhitneyu(first, second[:9], method="exact")
    assert runs.rank_test(int(exact.statistic), 12, 9) == pytest.approx(exact.pvalue)
    assert runs.share_lower(second[:9], first) == pytest.approx(exact.statistic / 108)


def test_the_sign_test_is_scipys():
    assert runs.sign_test(9, 11) == pytest.approx(stats.binomtest(9, 11).pvalue)


def test_only_certificates_that_are_wholly_apart_count_as_wins():
    low, middle, high = (Certificate(Mean(), v, v - 1, v + 1, "", 0.01) for v in (0, 2, 4))
    assert runs.sure_wins([low, middle], [middle, high]) == 1
