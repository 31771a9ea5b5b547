"""The rising functions f of a total whose means are bounded, and forecasts of those means.

A forecast only sizes the hedge. However wrong it is, it costs width and never validity.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from evaluators.bounds.evidence import rounding_of
from evaluators.bounds.off_policy.paths import Paths
from mcp_gym.aliases import Floats, Ints

#: Longer episodes share each forecast among the neighbouring steps of a stage.
_MOST_STAGES = 256
_BINS = 128
#: Added to each weight, so that a pilot which the target would never run still gives a forecast.
_LEAST_WEIGHT = 1e-12


class CostToGo:
    """What an episode has still to pay at each age, as a weighted histogram of the pilot."""

    def __init__(self, pilot: Paths) -> None:
        self._longest = int(pilot.counts.max())
        self._stages = min(self._longest, _MOST_STAGES)
        to_go = np.repeat(final_highs(pilot), pilot.counts) - pilot.before(pilot.paid, 0.0)
        self._least = float(to_go.min())
        self._bin_width = (float(to_go.max()) - self._least) / _BINS or 1.0

        # Each table has a row for each stage and a column for each bin, and then an empty column.
        columns = _BINS + 1
        cells = self._stage(pilot.ages) * columns + np.minimum(self._bin(to_go), _BINS - 1)

        def from_each_bin_up(values: Floats) -> Floats:
            sums = np.bincount(cells, values, self._stages * columns).reshape(-1, columns)
            return np.cumsum(sums[:, ::-1], axis=1, dtype=np.float64)[:, ::-1]

        weights = np.repeat(pilot_weights(pilot), pilot.counts)
        masses = from_each_bin_up(weights)
        stage_masses = masses[:, :1]
        self._chances = masses / stage_masses
        self._partial_means = from_each_bin_up(weights * to_go) / stage_masses

    def mean(self, ages: Ints) -> Floats:
        return np.asarray(self._partial_means[self._stage(ages), 0])

    def chance_above(self, ages: Ints, amounts: Floats) -> Floats:
        """About the chance that more than each amount is still to pay."""
        return self._chances[self._cells_above(ages, amounts)]

    def mean_excess(self, ages: Ints, amounts: Floats) -> Floats:
        """About the mean of (what is still to pay − amount)₊."""
        cells = self._cells_above(ages, amounts)
        return self._partial_means[cells] - self._chances[cells] * amounts

    def _cells_above(self, ages: Ints, amounts: Floats) -> tuple[Ints, Ints]:
        """The row of each age, and the column of the first bin that is wholly above its amount."""
        next_bins = np.minimum(self._bin(amounts) + 1, _BINS)
        return self._stage(ages), np.where(amounts < self._least, 0, next_bins)

    def _stage(self, ages: Ints) -> Ints:
        return np.minimum(ages * self._stages // self._longest, self._stages - 1)

    def _bin(self, amounts: Floats) -> Ints:
        return np.clip((amounts - self._least) / self._bin_width, 0, _BINS).astype(np.intp)


def final_highs(pilot: Paths) -> Floats:
    """The most that each total can be, or the cost so far where nothing limits that."""
    highs = pilot.high[pilot.lasts]
    return np.where(np.isfinite(highs), highs, pilot.paid[pilot.lasts])


def pilot_weights(pilot: Paths) -> Floats:
    return pilot.weights + _LEAST_WEIGHT


class Payoff(Protocol):
    """A function f that rises with the total."""

    def __call__(self, totals: Floats) -> Floats: ...

    def forecast(self, cost_to_go: CostToGo, ages: Ints, paid: Floats) -> Floats:
        """About its mean, for episodes of these ages that have paid this much."""


class Total:
    """f(D) = D."""

    def __call__(self, totals: Floats) -> Floats:
        return totals

    def forecast(self, cost_to_go: CostToGo, ages: Ints, paid: Floats) -> Floats:
        return paid + cost_to_go.mean(ages)


@dataclass(frozen=True)
class Excess:
    """f(D) = (D − threshold)₊."""

    threshold: float

    def __call__(self, totals: Floats) -> Floats:
        return np.asarray(np.maximum(totals - self.threshold, 0.0))

    def forecast(self, cost_to_go: CostToGo, ages: Ints, paid: Floats) -> Floats:
        return cost_to_go.mean_excess(ages, self.threshold - paid)


@dataclass(frozen=True)
class Above:
    """f(D) = 1 if D > threshold, for totals that may be too low by ``rounding``."""

    threshold: float
    rounding: float = 0.0

    def __call__(self, totals: Floats) -> Floats:
        highest = totals + rounding_of(totals, self.rounding)
        return np.asarray(highest > self.threshold, np.float64)

    def forecast(self, cost_to_go: CostToGo, ages: Ints, paid: Floats) -> Floats:
        return cost_to_go.chance_above(ages, self.threshold - paid)


def forecasts(payoff: Payoff, cost_to_go: CostToGo, paths: Paths) -> Floats:
    """The forecast h before each step, from nothing that the step itself reveals."""
    guesses = payoff.forecast(cost_to_go, paths.ages, paths.before(paths.paid, 0.0))
    least = payoff(paths.before(paths.low, paths.a))
    most = payoff(paths.before(paths.high, paths.b))
    return np.clip(guesses, least, most)
