"""Bounds on the target's mean, probabilities, VaR and CVaR. ``error`` is that of the one side."""

import heapq
import math
from bisect import bisect_left
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from evaluators.bounds import binomial, gaffke
from evaluators.bounds.evidence import downward
from evaluators.bounds.off_policy.hedge import Scores, Scoring, tuned
from evaluators.bounds.off_policy.paths import Paths
from evaluators.bounds.off_policy.payoffs import (
    Above,
    Excess,
    Outlook,
    Payoff,
    Total,
    final_highs,
    forecasts,
    pilot_weights,
)
from mcp_gym.aliases import Floats

_FOR_THE_LEFT_END = 0.1  # of a lower bound's error on CVaR, to confine VaR where no range does
_TAILS_TRIED = (1, 0.7, 0.5, 0.25)  # a threshold a little above VaR has less noise beyond it
_MOST_SPLITS = 48
_CLOSE_ENOUGH = 0.03  # of a standard error, between the least cell and the least point in any
_OUTWARD = 4 * float(np.finfo(float).eps)


def mean(paths: Paths, error: float, upper: bool) -> float:
    if not upper:
        return -mean(paths.mirrored, error, True)
    return _mean_of(Total(), paths, error) if paths.b < math.inf else math.inf


def chance(paths: Paths, threshold: float, rounding: float, error: float, upper: bool) -> float:
    """Bound the probability of a total above ``threshold``."""
    if upper:
        return _mean_of(Above(threshold, rounding), paths, error)
    at_or_below = Above(math.nextafter(-threshold, -math.inf), rounding)
    return 1 - _mean_of(at_or_below, paths.mirrored, error) - _OUTWARD


def var(paths: Paths, share: float, error: float, upper: bool) -> float:
    """Bound the quantile with ``share`` of the law above it."""
    if not upper:
        return -var(paths.mirrored, 1 - share, error, True)
    if _unseen(paths, error) >= share:
        return paths.b
    if not paths.can_hedge:
        return _quantile(paths, Scores(np.zeros(len(paths)), 0.0), share, error)
    pilot, rest = paths.split
    guess, outlook = _guess_quantile(pilot, share), Outlook(pilot)

    def scoring(part: Paths) -> Scoring:
        """The hedge alone, which serves every threshold."""
        gaps = 1 - forecasts(Above(guess), outlook, part)
        return Scoring(part, 0.0, np.zeros(len(gaps)), gaps)

    tuning = tuned(scoring(pilot), len(rest), error, lambda hedge: _above(pilot, hedge, guess))
    return _quantile(rest, scoring(rest).scores(tuning.room), share, error)


def cvar(paths: Paths, share: float, error: float, upper: bool) -> float:
    """Bound the mean of the worst ``share``."""
    return (_cvar_upper if upper else _cvar_lower)(paths, share, error)


def blind_share(paths: Paths, error: float) -> float:
    """The upper bound on the target's chance of something that no logged episode shows."""

    def scoring(part: Paths) -> Scoring:
        ceilings = np.ones(len(part.ratios))
        ceilings[part.lasts[~part.broken]] = 0.0
        return Scoring(part, 1.0, ceilings, np.ones(len(ceilings)) if part.can_hedge else None)

    return min(max(_upper_bound(scoring, paths, error), _unseen(paths, error)), 1.0)


def _mean_of(payoff: Payoff, paths: Paths, error: float) -> float:
    """An upper bound on the target's mean of a payoff."""
    bound = _upper_bound(partial(_scoring, payoff, _outlook(paths)), paths, error)
    least, most = payoff(np.array([paths.a, paths.b])).tolist()
    if least == -math.inf:
        return bound
    return max(bound, float(least + (most - least) * _unseen(paths, error)))


def _unseen(paths: Paths, error: float) -> float:
    """The share that even the target's own episodes could have missed.

    Weights that happen to run high can take a bound below what this allows, or to 0. That is within
    the bound's error, but no reader should be told it.
    """
    return binomial.probability(0, len(paths), error, True)


def _outlook(paths: Paths) -> Outlook | None:
    return Outlook(paths.split[0]) if paths.can_hedge else None


def _scoring(payoff: Payoff, outlook: Outlook | None, paths: Paths) -> Scoring:
    start, ceilings = float(payoff(np.array([paths.b]))[0]), payoff(paths.high)
    if outlook is None:
        return Scoring(paths, start, ceilings, None)
    gaps = paths.before(ceilings, start) - forecasts(payoff, outlook, paths)
    return Scoring(paths, start, ceilings, gaps)


def _upper_bound(scoring: Callable[[Paths], Scoring], paths: Paths, error: float) -> float:
    """If there can be a hedge, the pilot chooses it, and only the other episodes are bounded."""
    if not paths.can_hedge:
        return scoring(paths).scores(0.0).upper_bound(error)
    pilot, rest = paths.split
    room = tuned(scoring(pilot), len(rest), error).room
    return scoring(rest).scores(room).upper_bound(error)


def _guess_quantile(pilot: Paths, share: float) -> float:
    highs = final_highs(pilot)
    weights = pilot_weights(pilot)
    return float(np.quantile(highs, 1 - share, weights=weights, method="inverted_cdf"))


def _above(paths: Paths, hedge: Scores, threshold: float) -> Scores:
    """1 − w·1{high ≤ x} + M, whose mean is at least the target's chance of a total above x."""
    within = paths.weights * (paths.high[paths.lasts] <= threshold)
    top = 1 + hedge.top
    padding = _OUTWARD * (1 + within + np.abs(hedge.values))
    return Scores(np.minimum(1 - within + hedge.values + padding, top), top)


def _quantile(paths: Paths, hedge: Scores, share: float, error: float) -> float:
    """The least total above which the target is shown to have under ``share`` of its episodes."""
    totals = np.unique(paths.high[paths.lasts][paths.weights > 0])

    def is_shown(threshold: float) -> bool:
        return _above(paths, hedge, threshold).upper_bound(error) < share

    # Scores only fall as the threshold rises. The search ends on a total that was seen to pass.
    index = bisect_left(totals, True, key=is_shown)
    return float(totals[index]) if index < len(totals) else paths.b


def _cvar_upper(paths: Paths, share: float, error: float) -> float:
    """CVaR ≤ v + E(D − v)₊/β for every v, so the pilot may choose it."""
    if paths.b == math.inf or not paths.pilot.any():
        return paths.b
    pilot, rest = paths.split
    outlook, highs, weights = _outlook(paths), final_highs(pilot), pilot_weights(pilot)

    def promise(threshold: float) -> tuple[float, float, float]:
        """The likely bound at a threshold, the threshold, and its best room."""
        payoff = Excess(threshold)
        width, room = tuned(_scoring(payoff, outlook, pilot), len(rest), error)
        excess = float(np.average(payoff(highs), weights=weights))
        return threshold + (excess + width) / share, threshold, room

    thresholds = {_guess_quantile(pilot, share * part) for part in _TAILS_TRIED}
    _, threshold, room = min(map(promise, thresholds))
    scores = _scoring(Excess(threshold), outlook, rest).scores(room)
    excess = max(scores.upper_bound(error), (paths.b - threshold) * _unseen(paths, error))
    return threshold + excess / share + _OUTWARD * (abs(threshold) + excess / share)


def _cvar_lower(paths: Paths, share: float, error: float) -> float:
    """The least of v + L(v)/β over every v that VaR could be, where L bounds E(D − v)₊ below."""
    from evaluators.bounds.off_policy import loops  # numba is slow to import

    left = paths.a
    if left == -math.inf:
        left = var(paths, share, error * _FOR_THE_LEFT_END, False)
        error *= 1 - _FOR_THE_LEFT_END
    right = float(paths.low.max())
    if not -math.inf < left < right:
        return left

    def excesses(threshold: float) -> Floats:
        return loops.excesses(paths.counts, paths.ratios, threshold, paths.low)

    @cache
    def least_excess(threshold: float) -> float:
        return gaffke.mean(downward(excesses(threshold)), 0.0, error, False) / share

    def cell(start: float, end: float) -> tuple[float, float, float]:
        """L only falls, so no v in a cell gives less than its first number."""
        return start + least_excess(end), start, end

    # Any v beyond the right end gives at least that end, as the last cell's own end does.
    cells, least_point, tolerance = [cell(left, right)], right, 0.0
    for _ in range(_MOST_SPLITS):
        bound, start, end = cells[0]
        if least_point - bound <= tolerance:
            break
        middle = (start + end) / 2
        heapq.heapreplace(cells, cell(start, middle))
        heapq.heappush(cells, cell(middle, end))
        if middle + least_excess(middle) < least_point:
            least_point = middle + least_excess(middle)
            standard_error = float(excesses(middle).std()) / share / math.sqrt(len(paths))
            tolerance = _CLOSE_ENOUGH * standard_error
    bound, start, _ = cells[0]
    return bound - _OUTWARD * (abs(start) + abs(bound))
