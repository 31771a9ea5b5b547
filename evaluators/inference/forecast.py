"""Forecasts of the episodes that a bound will need. They guide effort and certify nothing."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from evaluators.bounds import martingale
from evaluators.bounds.evidence import Evidence
from evaluators.bounds.search import last_safe
from evaluators.inference.certificates import SIDES
from evaluators.inference.request import Request
from evaluators.measures import Measure
from evaluators.measures.quantiles import Chance

# Sizes grow by this factor until one is enough. Beyond the largest, the forecast extrapolates.
_GROWTH = 4
_LARGEST_TRIED = 100_000
#: A width that falls more slowly than n to the minus this has met a floor.
_SLOWEST_DECAY = 0.2
#: So many episodes count as never, as for an estimate that is exactly at its limit.
_HOPELESS = 10**15
_RESAMPLES = 20
#: The most that `forecast_log_error` returns.
_MOST_DOUBT = 0.35
#: The standard deviations by which a count is taken to stray towards a verdict.
_LUCK = 1.5


def episodes_for(ratio: Callable[[int], float], start: int = 16) -> int | None:
    """About the least n at which a falling ``ratio`` reaches 1, or None if it never seems to."""
    too_few = 1
    size = min(start, _LARGEST_TRIED // _GROWTH)
    previous = math.inf
    current = ratio(size)
    while current > 1:
        if size >= _LARGEST_TRIED:
            return _extrapolated(size, current, previous)
        too_few = size
        size *= _GROWTH
        previous = current
        current = ratio(size)

    def log_ratio(log_n: float) -> float:
        found = ratio(round(math.exp(log_n)))
        return math.log(min(max(found, 1e-3), 1e3))

    log_n = last_safe(log_ratio, safe=math.log(size), unsafe=math.log(too_few), precision=0.003)
    return round(math.exp(log_n))


def _extrapolated(size: int, current: float, previous: float) -> int | None:
    """Where the ratio reaches 1, if it goes on falling as a power of n between −½ and −1."""
    if not current < previous < math.inf:
        return None
    decay = math.log(previous / current, _GROWTH)
    if decay < _SLOWEST_DECAY:
        return None
    decay = min(max(decay, 0.5), 1)
    needed = size * math.pow(min(current, 1e100), 1 / decay)
    return math.ceil(needed) if needed < _HOPELESS else None


def episodes_for_width(request: Request, pilot: Evidence, error: float, width: float) -> int | None:
    """The episodes, like the pilot's, that bring every interval down to ``width``."""
    return episodes_for(lambda n: _widest(request, pilot, error, n) / width, start=pilot.n)


def forecast_log_error(request: Request, pilot: Evidence, error: float, n: int) -> float:
    """The standard error of the logarithm of that forecast ``n``, by resampling the pilot."""
    rng = np.random.default_rng(0)
    n = min(n, _LARGEST_TRIED // 2)
    resamples = (pilot.at(rng.integers(pilot.n, size=pilot.n)) for _ in range(_RESAMPLES))
    widths = np.array([_widest(request, resample, error, n) for resample in resamples])
    at_n = _widest(request, pilot, error, n)
    at_twice_n = _widest(request, pilot, error, 2 * n)
    have_logarithms = widths.min() > 0 and widths.max() < math.inf
    if not (have_logarithms and 0 < at_twice_n <= at_n < math.inf):
        return _MOST_DOUBT
    # The width falls as n to the minus ``decay``, which turns doubt about it into doubt about n.
    decay = max(math.log2(at_n / at_twice_n), 0.5)
    return min(float(np.log(widths).std()) / decay, _MOST_DOUBT)


def _widest(request: Request, pilot: Evidence, error: float, n: int) -> float:
    """The width of the widest interval, from ``n`` episodes like the pilot's."""
    evidence = pilot.resized(n)
    return max(
        request.certificate(measure, evidence, measure_error).width(request.side)
        for measure, measure_error in request.errors(error).items()
    )


class Reach(NamedTuple):
    """How near a limit is to being settled, which it is once ``distance`` is within ``room``.

    Attributes
    ----------
    estimate_breaks_it
        Whether the estimate is on the failing side of the limit.
    distance
        From the estimate to the bound that lies towards the limit.
    room
        The limit less the estimate.
    """

    estimate_breaks_it: bool
    distance: float
    room: float

    @property
    def overshoot(self) -> float:
        return self.distance / max(abs(self.room), 1e-300)


def episodes_to_decide(reaches: Callable[[int], list[Reach]], start: int) -> int | None:
    """About the least n at which one broken limit is shown to be, or else all are shown to hold."""

    def deciding_overshoot(n: int) -> float:
        found = reaches(n)
        broken = [reach for reach in found if reach.estimate_breaks_it]
        if broken:
            return min(reach.overshoot for reach in broken)
        return max(reach.overshoot for reach in found)

    return episodes_for(deciding_overshoot, start)


def more_episodes(needed: int | None, done: int) -> int | None:
    """What to tell a run that was inconclusive: never less than a tenth more."""
    if needed is None:
        return None
    return max(needed - done, done // 10, 1)


def episodes_for_verdict(pilots: Sequence[tuple[Request, Evidence]], error: float) -> int | None:
    """The episodes, like each signal's pilot, that settle the limits."""
    if any(request.method == "bootstrap" for request, _ in pilots):
        return None

    def reaches(n: int) -> list[Reach]:
        found = []
        for request, pilot in pilots:
            evidence = pilot.resized(n)
            found += [_reach(request, measure, evidence, error) for measure in request.limits]
        return found

    _, first_pilot = pilots[0]
    return episodes_to_decide(reaches, start=first_pilot.n)


def _reach(request: Request, measure: Measure, evidence: Evidence, error: float) -> Reach:
    found = request.certificate(measure, evidence, request.errors(error)[measure])
    room = request.limits[measure] - found.estimate
    distance = found.width("lower" if room < 0 else "upper")
    estimate_breaks_it = room > 0 if measure in request.at_least else room < 0
    return Reach(estimate_breaks_it, distance, room)


class EventForecast:
    """The count so far of a probability that has a limit, and what a martingale may soon say of it.

    ``anytime`` is the report's error for such bounds.
    """

    def __init__(self, request: Request, measure: Chance, seen: Evidence, anytime: float) -> None:
        error = request.errors(anytime)[measure]
        self._errors = {
            upper: request.side_error(measure, error, upper, anytime=True)
            for upper in SIDES["both"]
        }
        self._counts = {upper: measure.count(seen, upper) for upper in SIDES["both"]}
        self._seen = seen.n
        self._limit_log_odds = float(logit(np.clip(request.limits[measure], 0, 1)))
        self._upper_can_pass = measure not in request.at_least

    def may_pass(self, n: int) -> bool:
        return self._may_clear(n, upper=self._upper_can_pass)

    def may_fail(self, n: int) -> bool:
        return self._may_clear(n, upper=not self._upper_can_pass)

    def _may_clear(self, n: int, upper: bool) -> bool:
        """Whether, with some luck, this side's bound is clear of the limit at ``n`` episodes."""
        count = self._counts[upper]
        more = n - self._seen
        rate = (count + 0.5) / (self._seen + 1)  # never 0 or 1
        # The variance of the events to come includes the doubt about their rate.
        luck = _LUCK * math.sqrt(more * rate * (1 - rate) * n / self._seen)
        to_come = more * rate - luck if upper else more * rate + luck
        hoped = count + round(min(max(to_come, 0), more))
        return martingale.shortfall(hoped, n, self._limit_log_odds, self._errors[upper], upper) <= 0
