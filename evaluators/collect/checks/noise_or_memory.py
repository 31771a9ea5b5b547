"""Telling noise from memory, once a replay has differed from its record.

Noise that no seed reaches leaves episodes independent, and memory does not. So the same replays are
repeated many times: under noise, their outcomes are independent draws.
"""

import time
from collections.abc import Callable, Sequence

import numpy as np

from evaluators.collect.checks import independence
from evaluators.collect.checks.comparing import Difference

#: How each of a few replays in a row came out. None is a replay that agreed with its record.
Round = tuple[Difference | None, ...]
#: After this long, no more than the fewest rounds are played.
_MOST_SECONDS = 2.0


def play_rounds(
    play: Callable[[], Round],
    *,
    fewest: int,
    most: int,
    is_affordable: Callable[[], bool] = lambda: True,
) -> list[Round]:
    """At least ``fewest`` rounds, and up to ``most`` while they are quick and affordable."""
    deadline = time.perf_counter() + _MOST_SECONDS
    rounds = [play() for _ in range(fewest)]
    while len(rounds) < most and is_affordable() and time.perf_counter() < deadline:
        rounds.append(play())
    return rounds


def shows_memory(rounds: Sequence[Round]) -> bool:
    """Whether the outcomes settle away from the record, cycle, or drift."""
    later_half = rounds[len(rounds) // 2 :]
    has_settled = len(set(later_half)) == 1
    if has_settled and _differences(rounds[-1]):
        return True
    totals = [sum(difference.total for difference in _differences(each)) for each in rounds]
    return independence.is_periodic(rounds) or independence.drifts(np.array(totals))


def _differences(outcomes: Round) -> list[Difference]:
    return [difference for difference in outcomes if difference is not None]
