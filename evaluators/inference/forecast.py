"""Forecasts of the episodes that a bound will need. They guide effort and certify nothing."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from evaluators.bounds import martingale
from evaluators.bounds.evidence import Evidence
from evaluators.bounds.search import last_safe
from evaluators.inference.request import Request
from evaluators.measures import Measure
from evaluators.measures.quantiles import Chance

_LARGEST_TRIED = 100_000
_HOPELESS = 10**15  # episodes, as for an estimate that is exactly at its limit
_RESAMPLES = 20
_MOST_DOUBT = 0.35
_SLOWEST_DECAY = 0.2  # a width that falls more slowly than n^−0.2 has met a floor
_LUCK = 1.5  # standard deviations by which a count is taken to stray towards a verdict


def episodes_for(ratio: Callable[[int], float], start: int = 16) -> int | None:
    """About the least n at which a falling ``ratio`` reaches 1, or None if it never seems to."""
    low, high, before = 1, min(start, _LARGEST_TRIED // 4), math.inf
    while (current := ratio(high)) > 1:
        if high >= _LARGEST_TRIED:
            decay = math.log(before / current, 4) if 0 < current < before < math.inf else 0.0
            if decay < _SLOWEST_DECAY:
                return None
            needed = high * math.pow(min(current, 1e100), 1 / min(max(decay, 0.5), 1))
            return math.ceil(needed) if needed < _HOPELESS else None
        low, high, before = high, 4 * high, current

    def excess(log_n: float) -> float:
        return math.log(min(max(ratio(round(math.exp(log_n))), 1e-3), 1e3))

    return round(math.exp(last_safe(excess, math.log(high), math.log(low), precision=0.003)))


def _widest(request: Request, pilot: Evidence, error: float, n: int) -> float:
    evidence, errors = pilot.resized(n), request.errors(error).items()
    return max(request.certificate(m, evidence, e).width(request.side) for m, e in errors)


def episodes_for_width(request: Request, pilot: Evidence, error: float, width: float) -> int | None:
    """The episodes, like the pilot's, that bring every interval down to ``width``."""
    return episodes_for(lambda n: _widest(request, pilot, error, n) / width, pilot.n)


def doubt_of_width(request: Request, pilot: Evidence, error: float, n: int) -> float:
    """The standard error of the logarithm of that forecast ``n``, by resampling the pilot."""
    rng, n = np.random.default_rng(0), min(n, _LARGEST_TRIED // 2)
    resampled = (pilot.at(rng.integers(pilot.n, size=pilot.n)) for _ in range(_RESAMPLES))
    widths = np.array([_widest(request, evidence, error, n) for evidence in resampled])
    here, doubled = (_widest(request, pilot, error, size) for size in (n, 2 * n))
    if not (widths.min() > 0 and widths.max() < math.inf and 0 < doubled <= here < math.inf):
        return _MOST_DOUBT
    return min(float(np.log(widths).std()) / max(math.log2(here / doubled), 0.5), _MOST_DOUBT)


class Reach(NamedTuple):
    """How far the bound that could settle a limit lies from the estimate, and how far the limit."""

    estimate_breaks_it: bool
    distance: float
    room: float


def episodes_to_decide(reaches: Callable[[int], list[Reach]], start: int) -> int | None:
    """About the least n at which one broken limit is shown to be, or else all are shown to hold."""

    def ratio(n: int) -> float:
        failing: list[float] = []
        passing: list[float] = []
        for reach in reaches(n):
            overshoot = reach.distance / max(abs(reach.room), 1e-300)
            (failing if reach.estimate_breaks_it else passing).append(overshoot)
        return min(failing) if failing else max(passing)

    return episodes_for(ratio, start)


def more_episodes(needed: int | None, done: int) -> int | None:
    """What to tell a run that was inconclusive: never less than a tenth more."""
    return None if needed is None else max(needed - done, done // 10, 1)


def episodes_for_verdict(pilots: Sequence[tuple[Request, Evidence]], error: float) -> int | None:
    """The episodes, like each signal's pilot, that settle the limits."""

    def reach(request: Request, measure: Measure, evidence: Evidence) -> Reach:
        found = request.certificate(measure, evidence, request.errors(error)[measure])
        room = request.limits[measure] - found.estimate
        distance = found.width("lower" if room < 0 else "upper")
        breaks = room > 0 if measure in request.at_least else room < 0
        return Reach(breaks, distance, room)

    def reaches(n: int) -> list[Reach]:
        found = []
        for request, pilot in pilots:
            evidence = pilot.resized(n)
            found += [reach(request, measure, evidence) for measure in request.limits]
        return found

    if any(request.method == "bootstrap" for request, _ in pilots):
        return None
    return episodes_to_decide(reaches, pilots[0][1].n)


class Tally:
    """The count so far of a probability that has a limit, and what a martingale may soon say of it.

    ``anytime`` is the report's error for such bounds.
    """

    def __init__(self, request: Request, measure: Chance, seen: Evidence, anytime: float) -> None:
        error, sides = request.errors(anytime)[measure], (False, True)
        self._errors = [request.on_side(measure, error, upper, anytime=True) for upper in sides]
        self._counts = [int(measure.counted(seen, upper).sum()) for upper in sides]
        self._seen = seen.n
        self._log_odds = float(logit(np.clip(request.limits[measure], 0, 1)))
        self._passes_by_upper = measure not in request.at_least

    def may_pass(self, n: int) -> bool:
        return self._may_clear(n, upper=self._passes_by_upper)

    def may_fail(self, n: int) -> bool:
        return self._may_clear(n, upper=not self._passes_by_upper)

    def _may_clear(self, n: int, upper: bool) -> bool:
        """Whether, with some luck, this side's bound is clear of the limit at ``n`` episodes."""
        count, more = self._counts[upper], n - self._seen
        rate = (count + 0.5) / (self._seen + 1)
        luck = _LUCK * math.sqrt(more * rate * (1 - rate) * n / self._seen)
        added = min(max(more * rate + (-luck if upper else luck), 0), more)
        hoped = count + round(added)
        return martingale.shortfall(hoped, n, self._log_odds, self._errors[upper], upper) <= 0
