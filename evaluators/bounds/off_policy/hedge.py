"""Scores whose mean is at least the target's, and the pilot's choice of how much to hedge them.

The hedge is a bet on each step's ratio. It averages 0, and offsets the noise of the weights. Its
*room* is the most that it may win: more room cancels more noise, but raises the top of the scores.

Proof: docs/off-policy.md, "The score".
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from evaluators.bounds import gaffke
from evaluators.bounds.evidence import downward
from evaluators.bounds.off_policy.paths import Paths
from mcp_gym.aliases import Floats

#: The least room that is tried, as a share of what one usual stake could win at a ratio of 2.
_LEAST_ROOM = 1 / 16
_ROOMS_IN_A_DOUBLING = 2


class Scores(NamedTuple):
    """A score for each episode, none of which could have been above ``top``."""

    values: Floats
    top: float

    def upper_bound(self, error: float) -> float:
        """Gaffke's bound on their mean."""
        return gaffke.mean(downward(self.values), self.top, error, upper=True)

    def likely_width(self, episodes: int, error: float) -> float:
        """About how far that bound would lie above the mean, with this many such scores.

        It is exact in the limit where the scores are constant, and where they are normal.
        """
        # The bound appends the top. That lifts the mean, and adds the noise of the top's weight.
        lift = (self.top - float(self.values.mean())) / episodes
        from_the_top = max(-math.log(error) - 1, 0) * lift
        from_the_scores = -ndtri(error) * float(self.values.std()) / math.sqrt(episodes)
        return lift + math.hypot(from_the_scores, from_the_top)


class Scoring(NamedTuple):
    """All that is needed to score some paths, except the hedge's room.

    Attributes
    ----------
    start, ceilings
        The most that the payoff can be: before any step (F₀), and after each (Fₜ).
    unit_stakes
        For each step, the stake that is wanted for each unit of weight. None if it cannot hedge.
    """

    paths: Paths
    start: float
    ceilings: Floats
    unit_stakes: Floats | None

    def scores(self, room: float) -> Scores:
        from evaluators.bounds.off_policy import loops  # numba is slow to import

        unit_stakes = self.unit_stakes
        if unit_stakes is None:
            assert room == 0
            unit_stakes = np.zeros(0)
        values = loops.scores(
            counts=self.paths.counts,
            ratios=self.paths.ratios,
            start=self.start,
            ceilings=self.ceilings,
            unit_stakes=unit_stakes,
            ratio_limit=self.paths.ratio_limit,
            room=room,
        )
        top = self.start + room
        if room > 0:  # the hedge of a broken episode might have gone on to win all that it can
            values[self.paths.broken] = top
        return Scores(values, top)


class Tuning(NamedTuple):
    """A room, and about how far above the target's mean the scores' bound will then lie."""

    width: float
    room: float


def tune(
    pilot: Scoring, episodes: int, error: float, finish: Callable[[Scores], Scores] | None = None
) -> Tuning:
    """The room that promises the least bound from this many episodes. 0 means no hedge.

    ``finish`` gives the scores that will be bounded, if they are not just the scoring's own.
    """

    def scores_at(room: float) -> Scores:
        scores = pilot.scores(room)
        return scores if finish is None else finish(scores)

    unhedged = scores_at(0.0)
    tunings = [Tuning(unhedged.likely_width(episodes, error), room=0.0)]
    for room in _rooms_to_try(pilot, episodes):
        hedged = scores_at(room)
        # The hedge averages 0, except on broken episodes.
        winnings = hedged.values - unhedged.values
        bias = float(winnings[pilot.paths.broken].sum()) / len(pilot.paths)
        tunings.append(Tuning(bias + hedged.likely_width(episodes, error), room))
    return min(tunings)


def _rooms_to_try(pilot: Scoring, episodes: int) -> list[float]:
    stakes = pilot.unit_stakes
    if stakes is None:
        return []
    usual_stake = max(float(stakes[pilot.paths.firsts].mean()), float(stakes.mean()))
    least = usual_stake * min(pilot.paths.ratio_limit - 1, 1) * _LEAST_ROOM
    most = usual_stake * episodes  # with more, the top alone would swamp the bound
    if least <= 0:
        return []
    count = math.ceil(_ROOMS_IN_A_DOUBLING * math.log2(most / least))
    return [float(room) for room in np.geomspace(least, most, count)]
