"""Scores whose mean is at least the target's, and the pilot's choice of how much to hedge them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from evaluators.bounds import gaffke
from evaluators.bounds.evidence import downward
from evaluators.bounds.off_policy.paths import Paths
from mcp_gym.aliases import Floats

_LEAST_ROOM = 1 / 16  # of what one stake of the usual size could win, if ratios can reach 2
_ROOMS_IN_A_DOUBLING = 2


class Scores(NamedTuple):
    """A score for each episode, none of which could have been above ``top``."""

    values: Floats
    top: float

    def upper_bound(self, error: float) -> float:
        return gaffke.mean(downward(self.values), self.top, error, True)

    def likely_width(self, episodes: int, error: float) -> float:
        """About how far that bound would lie above the mean, with this many such scores.

        It is exact in the limit where the scores are constant, and where they are normal.
        """
        lift = (self.top - float(self.values.mean())) / episodes  # from appending the top
        spread = -ndtri(error) * float(self.values.std()) / math.sqrt(episodes)
        return lift + math.hypot(spread, max(-math.log(error) - 1, 0) * lift)


class Scoring(NamedTuple):
    """A way to score some paths, but for the room that the hedge has above ``start``.

    Attributes
    ----------
    start, ceilings
        F₀, and Fₜ for each step.
    gaps
        For each step, the stake that is wanted for each unit of weight. None if it cannot hedge.
    """

    paths: Paths
    start: float
    ceilings: Floats
    gaps: Floats | None

    def scores(self, room: float) -> Scores:
        from evaluators.bounds.off_policy import loops  # numba is slow to import

        paths, top = self.paths, self.start + room
        gaps = np.zeros(0) if self.gaps is None else self.gaps
        assert len(gaps) or not room
        values = loops.scores(
            paths.counts, paths.ratios, self.start, self.ceilings, gaps, paths.ratio_limit, room
        )
        if room:  # the hedge of a broken episode might have gone on to win all that it can
            values[paths.broken] = top
        return Scores(values, top)


class Tuning(NamedTuple):
    """A room, and about how far above their mean the scores' bound will then lie."""

    width: float
    room: float


def tuned(
    pilot: Scoring, episodes: int, error: float, finish: Callable[[Scores], Scores] | None = None
) -> Tuning:
    """The room that promises the least bound from this many episodes. 0 means no hedge.

    ``finish`` gives the scores that will be bounded, if they are not just the scoring's own.
    """

    def scores(room: float) -> Scores:
        return pilot.scores(room) if finish is None else finish(pilot.scores(room))

    broken, unhedged = pilot.paths.broken, scores(0.0)

    def tuning(room: float) -> Tuning:
        """The hedge averages 0, except on broken episodes."""
        hedged = scores(room)
        bias = float((hedged.values - unhedged.values)[broken].sum()) / len(broken)
        return Tuning(bias + hedged.likely_width(episodes, error), room)

    return min(map(tuning, [0.0, *_rooms(pilot, episodes)]))


def _rooms(pilot: Scoring, episodes: int) -> list[float]:
    """The rooms for a hedge that are worth trying."""
    if pilot.gaps is None:
        return []
    usual = max(float(pilot.gaps[pilot.paths.firsts].mean()), float(pilot.gaps.mean()))
    least = usual * min(pilot.paths.ratio_limit - 1, 1) * _LEAST_ROOM
    most = usual * episodes  # with more, the top alone would swamp the bound
    if least <= 0:
        return []
    count = math.ceil(_ROOMS_IN_A_DOUBLING * math.log2(most / least))
    return list(np.geomspace(least, most, count).tolist())
