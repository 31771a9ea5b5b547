"""Stop rules: how far each episode goes.

Where an episode stops may depend on earlier episodes, because it stays an interval that holds its
full cost. Which episodes count never does.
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
_DEEPER = 0.03  # the chance that the tail holds more episodes than are run to the end


def truncation_steps(task: Task, episodes: int, sd: float, floor: float = 0.0) -> int:
    """The steps after which the unseen rest of every signal hardly matters.

    ``sd`` is the lead's, and ``floor`` is a part of its width that is known in advance.
    """
    steps = [_steps_for(track, episodes, 0.0, 0.0) for track in task.others]
    if task.lead.name:
        steps.append(_steps_for(task.lead, episodes, sd, floor))
    return max(steps)


def _steps_for(track: Track, episodes: int, sd: float, floor: float) -> int:
    """The steps after which the unseen rest is a small share of the width that is within reach."""
    remainder = track.target.remainder
    if math.isfinite(remainder.horizon) or remainder.gamma == 1:
        return track.longest
    states = np.arange(remainder.table.shape[2])
    unseen = float(np.diff(track.target.unseen(np.zeros_like(states), states), axis=0).max())
    if math.isinf(unseen):
        return track.longest
    low, high = track.target.total_range
    sd = max(sd, floor * math.sqrt(episodes)) if math.isfinite(floor) else sd
    return min(fading_steps(remainder.gamma, unseen, high - low, episodes, sd), track.longest)


def fading_steps(gamma: float, unseen: float, width: float, episodes: int, sd: float) -> int:
    """The same, for a future that spans ``unseen`` at the start and totals that span ``width``."""
    scale = min(unseen, width) if width > 0 else unseen
    tolerance = _SHARE_OF_WIDTH * max(scale / episodes, sd / math.sqrt(episodes))
    if gamma == 0 or tolerance >= unseen:
        return 1
    return math.ceil(math.log(tolerance / unseen) / math.log(gamma))


@dataclass(frozen=True)
class Tail:
    """The worst ``share`` of episodes is all that matters.

    If every measure is ``averaged`` over it, as CVaR is, the top of the range widens each bound.
    """

    share: float
    averaged: bool

    def threshold(self, lows: Floats, episodes: int, counted: int) -> float | None:
        """A forecast, on the low side, of the least cost that a bound will read.

        ``counted`` of the ``episodes`` to be certified are among the ``lows`` already.
        """
        read = min((binomial.most(episodes, self.share, _DEEPER) + 1) / episodes, 1.0)
        seen = len(lows)
        spread = math.sqrt(seen * read * (1 - read) * (1 - counted / episodes))
        rank = math.ceil(seen * read + _FORECAST_MARGIN * spread)
        threshold = (
            float(np.partition(lows, seen - rank)[seen - rank]) if rank < seen else -math.inf
        )
        return threshold if math.isfinite(threshold) else None
