"""Published off-policy bounds, written from their descriptions. Each gives a two-sided interval.

- HCOPE: Thomas, Theocharous and Ghavamzadeh, "High Confidence Off-Policy Evaluation", AAAI 2015.
- UnO: Chandak, Niekum, da Silva, Learned-Miller, Brunskill and Thomas, "Universal Off-Policy
  Evaluation", NeurIPS 2021.
- Betting: a wealth that grows by 1 + λ₁(X − m) + λ₂(w − 1), with both stakes tuned for the size.
"""

import math
from bisect import bisect_left
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from evaluators import CVaR, VaR

_SET_ASIDE = 0.05  # the share on which HCOPE and UnO tune
_CLIPS = 32
_HEDGES = np.append(0.0, np.geomspace(1e-4, 1, 25))
_MOST_RISKED = 0.95


class Episodes(NamedTuple):
    """Totals are scaled to [0, 1].

    ``costs`` and ``savings`` are the per-decision estimates of a total and of 1 less it.
    """

    totals: np.ndarray
    weights: np.ndarray
    costs: np.ndarray
    savings: np.ndarray

    def part(self, start, stop):
        return Episodes(*(column[start:stop] for column in self))


def clipped_bernstein(values, error):
    """HCOPE's lower bound on a mean of values from 0 up: clip them, then Maurer and Pontil."""
    aside = int(_SET_ASIDE * len(values))
    tuning = values[:aside]
    rest = values[aside:]
    log = math.log(2 / error)

    def bound(sample, clip):
        kept = np.minimum(sample, clip)
        spread = math.sqrt(2 * log * kept.var(ddof=1) / len(rest))
        return kept.mean() - spread - 7 * clip * log / (3 * (len(rest) - 1))

    positive = tuning[tuning > 0]
    if not positive.size:
        return 0.0
    clips = np.geomspace(np.median(positive), positive.max(), _CLIPS)
    return max(bound(rest, max(clips, key=lambda clip: bound(tuning, clip))), 0.0)


def hcope(episodes, error):
    low = clipped_bernstein(episodes.costs, error / 2)
    return low, 1 - clipped_bernstein(episodes.savings, error / 2)


def uno(episodes, error, level, *, aimed):
    """Intervals on VaR and CVaR from one band, with HCOPE at each of ln n key points.

    The points are evenly spaced over the range, or if ``aimed``, over the shares of the tail that
    these two measures read, as the episodes that were set aside show it.
    """
    totals = episodes.totals
    weights = episodes.weights
    count = math.ceil(math.log(len(totals)))
    aside = episodes.part(0, int(_SET_ASIDE * len(totals)))
    keys = np.linspace(0, 1, count + 2)[1:-1]
    if aimed:
        levels = 1 - (1 - level) * np.linspace(1.5, 0, count)
        keys = np.quantile(aside.totals, levels, weights=aside.weights, method="inverted_cdf")
    each = error / (2 * count)
    least = [clipped_bernstein(weights * (totals <= key), each) for key in keys]
    most = [1 - clipped_bernstein(weights * (totals > key), each) for key in keys]
    least = np.clip(np.maximum.accumulate(least), 0, 1)
    most = np.clip(np.minimum.accumulate(most[::-1])[::-1], 0, 1)
    worst = np.append(keys, 1.0), np.diff(least, prepend=0, append=1)
    best = np.append(0.0, keys), np.diff(most, prepend=0, append=1)
    return [(measure(*best), measure(*worst)) for measure in (VaR(level), CVaR(level))]


class Betting:
    """It is given the exact largest weight, and a pilot of its own at no charge."""

    def __init__(self, episodes, pilot, largest_weight, error):
        self._episodes = episodes
        self._pilot = pilot
        self._largest = largest_weight
        self._log = math.log(2 / error)

    def mean(self):
        """The better of per-decision and whole-episode weights, with nothing paid for choosing."""
        costs = self._lower(lambda e: e.costs), self._lower(lambda e: e.weights * e.totals)
        savings = (
            self._lower(lambda e: e.savings),
            self._lower(lambda e: e.weights * (1 - e.totals)),
        )
        return max(costs), 1 - max(savings)

    def var(self, level):
        totals = np.unique(self._episodes.totals)

        def is_above(x):
            return self._lower(lambda e: e.weights * (e.totals <= x)) > level

        def is_not_below(x):
            return self._lower(lambda e: e.weights * (e.totals >= x)) <= 1 - level

        low, high = (bisect_left(totals, True, key=test) for test in (is_not_below, is_above))
        return totals[low - 1] if low else 0.0, totals[high] if high < len(totals) else 1.0

    def cvar(self, level):
        """By the same reduction as ours. The lower bound tries only a grid, which flatters it."""
        pilot = self._pilot
        share = 1 - level
        v = min(VaR(level)(pilot.totals, pilot.weights), 1 - 1e-9)
        spared = self._lower(lambda e: e.weights * (1 - np.maximum(e.totals, v)) / (1 - v))
        levels = 1 - share * np.geomspace(0.25, 4, 9)
        lows = [
            x + self._lower(lambda e, x=x: e.weights * np.maximum(e.totals - x, 0)) / share
            for x in {VaR(item)(pilot.totals, pilot.weights) for item in levels}
        ]
        return min(lows), min(v + (1 - v) * (1 - spared) / share, 1.0)

    def _lower(self, values_of):
        """A lower bound on a mean, of values from 0 up whose mean is at most 1."""
        episodes = self._episodes
        pilot = self._pilot
        n = len(self._episodes.totals)
        tuning = values_of(pilot)

        def stake(hedge, variance, mean):
            worst_loss = max(mean + hedge * (self._largest - 1), 1e-12)
            return min(math.sqrt(2 * self._log / (n * variance)), _MOST_RISKED / worst_loss)

        def variance_under(hedge):
            return max((tuning - hedge * pilot.weights).var(), 1e-24)

        def likely_width(hedge):
            variance = variance_under(hedge)
            bet = stake(hedge, variance, tuning.mean())
            return self._log / (n * bet) + bet * variance / 2

        hedge = min(_HEDGES, key=likely_width)
        variance = variance_under(hedge)
        values = values_of(episodes) - hedge * (episodes.weights - 1)

        def evidence(mean):
            return np.log1p(stake(hedge, variance, mean) * (values - mean)).sum() - self._log

        top = max(values.mean(), 0.0)
        return brentq(evidence, 0.0, top, xtol=1e-9) if evidence(0.0) > 0 > evidence(top) else 0.0
