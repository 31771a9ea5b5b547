"""The rising functions f of a total whose means are bounded, and forecasts of those means.

A forecast only sizes the hedge. However wrong it is, it costs width and never validity.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from evaluators.bounds.evidence import slack_of
from evaluators.bounds.off_policy.paths import Paths
from mcp_gym.aliases import Floats, Ints

_MOST_STAGES = 256  # longer episodes share each forecast among neighbouring steps
_BINS = 128
_LEAST_WEIGHT = 1e-12  # so that a pilot which the target would never run still gives a forecast


class Outlook:
    """The law of what an episode has still to pay at each age, as a pilot shows it."""

    def __init__(self, pilot: Paths) -> None:
        self._longest = int(pilot.counts.max())
        self._stages = min(self._longest, _MOST_STAGES)
        rests = np.repeat(final_highs(pilot), pilot.counts) - pilot.before(pilot.paid, 0.0)
        self._least = float(rests.min())
        self._spacing = (float(rests.max()) - self._least) / _BINS or 1.0
        cells = self._stage(pilot.ages) * (_BINS + 1) + np.minimum(self._bin(rests), _BINS - 1)
        weights = np.repeat(pilot_weights(pilot), pilot.counts)

        def from_each_bin_up(values: Floats) -> Floats:
            sums = np.bincount(cells, values, self._stages * (_BINS + 1)).reshape(self._stages, -1)
            return np.cumsum(sums[:, ::-1], axis=1, dtype=np.float64)[:, ::-1]

        masses, moments = from_each_bin_up(weights), from_each_bin_up(weights * rests)
        self._masses, self._moments = masses / masses[:, :1], moments / masses[:, :1]

    def mean(self, ages: Ints) -> Floats:
        return np.asarray(self._moments[self._stage(ages), 0])

    def beyond(self, ages: Ints, distances: Floats) -> tuple[Floats, Floats]:
        """About the chance that the rest passes each distance, and its mean excess over that."""
        # A rest that only equals the distance does not pass it.
        bins = np.where(distances < self._least, 0, np.minimum(self._bin(distances) + 1, _BINS))
        cells = self._stage(ages), bins
        chances = self._masses[cells]
        return chances, self._moments[cells] - chances * distances

    def _stage(self, ages: Ints) -> Ints:
        return np.minimum(ages * self._stages // self._longest, self._stages - 1)

    def _bin(self, rests: Floats) -> Ints:
        return np.clip((rests - self._least) / self._spacing, 0, _BINS).astype(np.intp)


def final_highs(pilot: Paths) -> Floats:
    """The most that each total can be, or the cost so far where nothing limits that."""
    highs = pilot.high[pilot.lasts]
    return np.where(np.isfinite(highs), highs, pilot.paid[pilot.lasts])


def pilot_weights(pilot: Paths) -> Floats:
    return pilot.weights + _LEAST_WEIGHT


class Payoff(Protocol):
    def __call__(self, totals: Floats) -> Floats: ...

    def forecast(self, outlook: Outlook, ages: Ints, paid: Floats) -> Floats:
        """About its mean, for episodes of these ages that have paid this much."""


class Total:
    """f(D) = D."""

    def __call__(self, totals: Floats) -> Floats:
        return totals

    def forecast(self, outlook: Outlook, ages: Ints, paid: Floats) -> Floats:
        return paid + outlook.mean(ages)


@dataclass(frozen=True)
class Excess:
    """f(D) = (D − threshold)₊."""

    threshold: float

    def __call__(self, totals: Floats) -> Floats:
        return np.asarray(np.maximum(totals - self.threshold, 0.0))

    def forecast(self, outlook: Outlook, ages: Ints, paid: Floats) -> Floats:
        return outlook.beyond(ages, self.threshold - paid)[1]


@dataclass(frozen=True)
class Above:
    """f(D) = 1 if D > threshold, for totals that may be too low by ``rounding``."""

    threshold: float
    rounding: float = 0.0

    def __call__(self, totals: Floats) -> Floats:
        slack = slack_of(totals, self.rounding)
        return np.asarray(totals + slack > self.threshold, np.float64)

    def forecast(self, outlook: Outlook, ages: Ints, paid: Floats) -> Floats:
        return outlook.beyond(ages, self.threshold - paid)[0]


def forecasts(payoff: Payoff, outlook: Outlook, paths: Paths) -> Floats:
    """The forecast h before each step, from nothing that the step itself reveals."""
    guesses = payoff.forecast(outlook, paths.ages, paths.before(paths.paid, 0.0))
    least = payoff(paths.before(paths.low, paths.a))
    return np.clip(guesses, least, payoff(paths.before(paths.high, paths.b)))
