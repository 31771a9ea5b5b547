"""Stop rules: how far each episode goes.

Where an episode stops may depend on earlier episodes, because it stays an interval that holds its
full cost. Which episodes count never does. So these rules decide a bound's width and its price in
steps, and never its truth.
"""

import math
from dataclasses import dataclass

import numpy as np

from evaluators.bounds import binomial
from evaluators.collect.task import Task
from evaluators.collect.tracks import Track
from mcp_gym.aliases import Floats

_SHARE_OF_WIDTH = 0.1  # truncation, relative to range/n or sd/√n: a few percent of any interval
_FORECAST_MARGIN = 1.5  # standard deviations by which the tail's threshold is set low
_OVERFLOW_CHANCE = 0.03  # that the tail holds more episodes than are run to the end


def truncation_steps(task: Task, episodes: int, *, sd: float = 0.0, floor: float = 0.0) -> int:
    """The steps after which the unseen rest of every signal hardly matters.

    ``sd`` is that of the lead's totals, and ``floor`` is a width that the lead's interval is known
    to have in any case.
    """
    if math.isfinite(floor):
        sd = max(sd, floor * math.sqrt(episodes))
    steps = [_steps_for(track, episodes, sd=0.0) for track in task.others]
    if task.lead.name:
        steps.append(_steps_for(task.lead, episodes, sd))
    return max(steps)


def _steps_for(track: Track, episodes: int, sd: float) -> int:
    remainder = track.target.remainder
    if math.isfinite(remainder.horizon) or remainder.gamma == 1:
        return track.longest
    states = np.arange(remainder.table.shape[2])
    least, most = track.target.unseen(np.zeros_like(states), states)  # at age 0, in each state
    unseen = float((most - least).max())
    if math.isinf(unseen):
        return track.longest
    low, high = track.target.total_range
    return min(fading_steps(remainder.gamma, unseen, high - low, episodes, sd), track.longest)


def fading_steps(gamma: float, unseen: float, width: float, episodes: int, sd: float) -> int:
    """The least t at which γᵗ·unseen is a small share of the interval that the sample can give.

    The future of an episode spans ``unseen`` at its start. Totals span ``width``, and have the
    standard deviation ``sd``.
    """
    span = min(unseen, width) if width > 0 else unseen
    tolerance = _SHARE_OF_WIDTH * max(span / episodes, sd / math.sqrt(episodes))
    if gamma == 0 or tolerance >= unseen:
        return 1
    return math.ceil(math.log(tolerance / unseen) / math.log(gamma))


@dataclass(frozen=True)
class TailRule:
    """The worst ``share`` of episodes is all that matters, so the others may be cut short.

    If every measure is ``averaged`` over it, as CVaR is, the top of the range widens each bound.
    """

    share: float
    averaged: bool

    def threshold(self, lows: Floats, episodes: int, counted: int) -> float | None:
        """A forecast, on the low side, of the least cost that a bound will read.

        ``lows`` are lower bounds on the totals so far. ``counted`` of them are among the
        ``episodes`` to be certified. Returns None if they are too few to tell.
        """
        most_in_tail = binomial.most(episodes, self.share, _OVERFLOW_CHANCE)
        share_read = min((most_in_tail + 1) / episodes, 1.0)
        # The number of the lows that are in that share is about hypergeometric.
        seen = len(lows)
        variance = seen * share_read * (1 - share_read) * (1 - counted / episodes)
        rank = math.ceil(seen * share_read + _FORECAST_MARGIN * math.sqrt(variance))
        if rank >= seen:
            return None
        threshold = float(np.partition(lows, seen - rank)[seen - rank])
        return threshold if math.isfinite(threshold) else None
