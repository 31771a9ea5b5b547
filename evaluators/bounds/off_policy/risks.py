"""Bounds on the target's mean, probabilities, VaR and CVaR. ``error`` is that of the one side.

Most lower bounds are upper bounds on the negated cost. The proofs are in docs/off-policy.md, under
the heading that each function names.
"""

import heapq
import math
from bisect import bisect_left
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from evaluators.bounds import binomial, gaffke
from evaluators.bounds.evidence import downward
from evaluators.bounds.off_policy.hedge import Scores, Scoring, tune
from evaluators.bounds.off_policy.paths import Paths
from evaluators.bounds.off_policy.payoffs import (
    Above,
    CostToGo,
    Excess,
    Payoff,
    Total,
    final_highs,
    forecasts,
    pilot_weights,
)
from mcp_gym.aliases import Floats

#: The share of a lower bound's error on CVaR that confines VaR, where no range does.
_FOR_THE_LEFT_END = 0.1
#: The thresholds that are tried for CVaR, by the part of β that is above each. One a little above
#: VaR has less noise beyond it.
_PARTS_TRIED = (1, 0.7, 0.5, 0.25)
_MOST_SPLITS = 48
#: The search for CVaR's lower bound ends within this many standard errors of the best it could do.
_CLOSE_ENOUGH = 0.03
#: Covers the rounding of a few sums, relative to their size.
_ROUNDING = 4 * float(np.finfo(float).eps)


def mean(paths: Paths, error: float, upper: bool) -> float:
    """Bound the mean, by scoring f(D) = D. Proof: "The mean and probabilities"."""
    if not upper:
        return -mean(paths.negated, error, upper=True)
    if paths.b == math.inf:
        return math.inf
    return _payoff_upper(Total(), paths, error)


def chance(paths: Paths, threshold: float, rounding: float, error: float, upper: bool) -> float:
    """Bound P(D > threshold), by scoring its indicator. Proof: "The mean and probabilities"."""
    if upper:
        return _payoff_upper(Above(threshold, rounding), paths, error)
    # D ≤ threshold just when −D is above the float that comes before −threshold.
    at_or_below = Above(math.nextafter(-threshold, -math.inf), rounding)
    return 1 - _payoff_upper(at_or_below, paths.negated, error) - _ROUNDING


def var(paths: Paths, share: float, error: float, upper: bool) -> float:
    """Bound the quantile with ``share`` of the law above it. Proof: "VaR".

    Returns
    -------
    float
        The least logged total x at which Gaffke's bound on the mean of 1 − w·1{D ≤ x} + M is under
        β, or b if there is none. M is the hedge.
    """
    if not upper:
        return -var(paths.negated, 1 - share, error, upper=True)
    if _unseen_share(paths, error) >= share:
        return paths.b
    if not paths.can_hedge:
        no_hedge = Scores(np.zeros(len(paths)), top=0.0)
        return _var_upper(paths, no_hedge, share, error)

    pilot, others = paths.split
    guess = _guess_quantile(pilot, share)
    cost_to_go = CostToGo(pilot)

    def hedge_alone(part: Paths) -> Scoring:
        """One hedge serves every threshold, so it is sized for the pilot's guess."""
        stakes = 1 - forecasts(Above(guess), cost_to_go, part)
        return Scoring(part, start=0.0, ceilings=np.zeros(len(stakes)), unit_stakes=stakes)

    scores_at_guess = partial(_exceedance_scores, pilot, threshold=guess)
    room = tune(hedge_alone(pilot), len(others), error, finish=scores_at_guess).room
    return _var_upper(others, hedge_alone(others).scores(room), share, error)


def cvar(paths: Paths, share: float, error: float, upper: bool) -> float:
    """Bound the mean of the worst ``share``. Proofs: "CVaR".

    Returns
    -------
    float
        v + (a bound on the mean of (D − v)₊)/β. For the upper bound, the pilot chooses v. The lower
        is the least over every v that VaR could be.
    """
    if upper:
        return _cvar_upper(paths, share, error)
    return _cvar_lower(paths, share, error)


def blind_share(paths: Paths, error: float) -> float:
    """The upper bound on the target's chance of something that no logged episode shows."""

    def scoring(part: Paths) -> Scoring:
        # The payoff could be 1 until an episode ends, and then it is 0.
        steps = len(part.ratios)
        ceilings = np.ones(steps)
        ceilings[part.lasts[~part.broken]] = 0.0
        stakes = np.ones(steps) if part.can_hedge else None
        return Scoring(part, start=1.0, ceilings=ceilings, unit_stakes=stakes)

    bound = max(_scores_upper(scoring, paths, error), _unseen_share(paths, error))
    return min(bound, 1.0)


def _unseen_share(paths: Paths, error: float) -> float:
    """1 − δ^(1/n), the share that even n of the target's own episodes could have missed.

    Weights that happen to run high can take a bound below what this allows, or to 0. That is within
    the bound's error, but would let a small log pass any limit. So each bound leaves at least this
    share at the worst cost.
    """
    return binomial.probability(0, len(paths), error, upper=True)


def _payoff_upper(payoff: Payoff, paths: Paths, error: float) -> float:
    """An upper bound on the target's mean of a payoff."""
    scoring = partial(_payoff_scoring, payoff, _cost_to_go(paths))
    bound = _scores_upper(scoring, paths, error)
    least, most = payoff(np.array([paths.a, paths.b])).tolist()
    if least == -math.inf:
        return bound
    return max(bound, float(least + (most - least) * _unseen_share(paths, error)))


def _cost_to_go(paths: Paths) -> CostToGo | None:
    """The pilot's forecast, which only a hedge needs."""
    if not paths.can_hedge:
        return None
    pilot, _ = paths.split
    return CostToGo(pilot)


def _payoff_scoring(payoff: Payoff, cost_to_go: CostToGo | None, paths: Paths) -> Scoring:
    """Each step stakes the fall of the ceiling that is still to be expected: Fₜ₋₁ − hₜ₋₁."""
    start = float(payoff(np.array([paths.b]))[0])
    ceilings = payoff(paths.high)
    if cost_to_go is None:
        return Scoring(paths, start, ceilings, unit_stakes=None)
    stakes = paths.before(ceilings, start) - forecasts(payoff, cost_to_go, paths)
    return Scoring(paths, start, ceilings, unit_stakes=stakes)


def _scores_upper(scoring: Callable[[Paths], Scoring], paths: Paths, error: float) -> float:
    """An upper bound on the mean score. A pilot that tunes a hedge is left out of it."""
    if not paths.can_hedge:
        return scoring(paths).scores(room=0.0).upper_bound(error)
    pilot, others = paths.split
    room = tune(scoring(pilot), len(others), error).room
    return scoring(others).scores(room).upper_bound(error)


def _guess_quantile(pilot: Paths, share: float) -> float:
    weights = pilot_weights(pilot)
    return float(np.quantile(final_highs(pilot), 1 - share, weights=weights, method="inverted_cdf"))


def _exceedance_scores(paths: Paths, hedge: Scores, threshold: float) -> Scores:
    """1 − w·1{high ≤ x} + M, whose mean is at least the target's chance of a total above x."""
    weight_within = np.where(paths.high[paths.lasts] <= threshold, paths.weights, 0.0)
    rounding = _ROUNDING * (1 + weight_within + np.abs(hedge.values))
    top = 1 + hedge.top
    return Scores(np.minimum(1 - weight_within + hedge.values + rounding, top), top)


def _var_upper(paths: Paths, hedge: Scores, share: float, error: float) -> float:
    """The least total above which the target is shown to have under ``share`` of its episodes."""
    totals = np.unique(paths.high[paths.lasts][paths.weights > 0])

    def is_shown(threshold: float) -> bool:
        return _exceedance_scores(paths, hedge, threshold).upper_bound(error) < share

    # Scores only fall as the threshold rises. The search ends on a total that was seen to pass.
    index = bisect_left(totals, True, key=is_shown)
    return float(totals[index]) if index < len(totals) else paths.b


class _Choice(NamedTuple):
    """A threshold and a room for CVaR's upper bound. The least of these is the most promising."""

    likely_bound: float
    threshold: float
    room: float


def _cvar_upper(paths: Paths, share: float, error: float) -> float:
    """CVaR ≤ v + E(D − v)₊/β for every v, so the pilot may choose it."""
    if paths.b == math.inf or not paths.pilot.any():
        return paths.b
    pilot, others = paths.split
    cost_to_go = _cost_to_go(paths)

    def choice_at(threshold: float) -> _Choice:
        payoff = Excess(threshold)
        tuning = tune(_payoff_scoring(payoff, cost_to_go, pilot), len(others), error)
        estimate = float(np.average(payoff(final_highs(pilot)), weights=pilot_weights(pilot)))
        return _Choice(threshold + (estimate + tuning.width) / share, threshold, tuning.room)

    thresholds = {_guess_quantile(pilot, share * part) for part in _PARTS_TRIED}
    _, threshold, room = min(map(choice_at, thresholds))
    scores = _payoff_scoring(Excess(threshold), cost_to_go, others).scores(room)
    from_the_unseen = (paths.b - threshold) * _unseen_share(paths, error)
    excess = max(scores.upper_bound(error), from_the_unseen) / share
    return threshold + excess + _ROUNDING * (abs(threshold) + excess)


class _Cell(NamedTuple):
    """Thresholds from ``start`` to ``end``, none of which gives less than ``bound``."""

    bound: float
    start: float
    end: float


def _cvar_lower(paths: Paths, share: float, error: float) -> float:
    """The least of v + L(v)/β over every v that VaR could be, where L bounds E(D − v)₊ below."""
    from evaluators.bounds.off_policy import loops  # numba is slow to import

    left = paths.a
    if left == -math.inf:
        left = var(paths, share, error * _FOR_THE_LEFT_END, upper=False)
        error *= 1 - _FOR_THE_LEFT_END
    # Any v beyond the right end gives at least that end, as the last cell's own end does.
    right = float(paths.low.max())
    if not -math.inf < left < right:
        return left

    def excesses(threshold: float) -> Floats:
        return loops.excesses(paths.counts, paths.ratios, threshold, paths.low)

    @cache
    def least_excess(threshold: float) -> float:
        """L(v)/β, which only falls as v rises."""
        return gaffke.mean(downward(excesses(threshold)), 0.0, error, upper=False) / share

    def cell(start: float, end: float) -> _Cell:
        return _Cell(start + least_excess(end), start, end)

    cells = [cell(left, right)]  # a heap, with the least bound first
    least_at_a_point = right  # no amount of splitting can raise the result above this
    tolerance = 0.0
    for _ in range(_MOST_SPLITS):
        least = cells[0]
        if least_at_a_point - least.bound <= tolerance:
            break
        middle = (least.start + least.end) / 2
        heapq.heapreplace(cells, cell(least.start, middle))
        heapq.heappush(cells, cell(middle, least.end))
        at_middle = middle + least_excess(middle)
        if at_middle < least_at_a_point:
            least_at_a_point = at_middle
            standard_error = float(excesses(middle).std()) / share / math.sqrt(len(paths))
            tolerance = _CLOSE_ENOUGH * standard_error
    least = cells[0]
    return least.bound - _ROUNDING * (abs(least.start) + abs(least.bound))
