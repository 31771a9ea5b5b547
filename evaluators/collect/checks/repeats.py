"""Telling noise from memory, once a replay has differed from its record.

Noise that no seed reaches leaves episodes independent, and memory does not. So the same replays are
repeated many times: under noise, their outcomes are independent draws.
"""

import time
from collections.abc import Callable, Sequence

import numpy as np

from evaluators.collect.checks import chance
from evaluators.collect.checks.trials import Difference

#: How each of a few replays in a row came out.
Round = tuple[Difference | None, ...]
_PATIENCE = 2.0  # seconds


def repeated(
    play: Callable[[], Round], fewest: int, most: int, affordable: Callable[[], bool] = lambda: True
) -> list[Round]:
    """At least ``fewest`` rounds, and up to ``most`` while they are quick."""
    deadline = time.perf_counter() + _PATIENCE
    rounds = [play() for _ in range(fewest)]
    while len(rounds) < most and affordable() and time.perf_counter() < deadline:
        rounds.append(play())
    return rounds


def shows_memory(rounds: Sequence[Round]) -> bool:
    """Whether the outcomes settle away from the record, cycle, or drift."""
    later = set(rounds[len(rounds) // 2 :])
    if len(later) == 1 and any(later.pop()):
        return True
    values = np.array([sum(found.value for found in outcome if found) for outcome in rounds])
    return chance.is_periodic(rounds) or chance.drifts(values)
