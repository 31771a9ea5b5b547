"""Dividing what is left of a budget among a round's blocks, so that they can run side by side."""

from typing import NamedTuple

from evaluators.collect.job import Job
from evaluators.results.collection import Engine

_FEWEST_IN_A_ROUND = 16  # since each block pays for checks of its own
_LEAST_SHARE = 1 / 8  # of the episodes to go, for the same reason


class Ration(NamedTuple):
    """A round of so many ``episodes``, which may take so many ``transitions``.

    With no transitions, its episodes fit however long they run.
    """

    episodes: int
    transitions: int | None

    def for_block(self, size: int) -> int | None:
        return None if self.transitions is None else self.transitions * size // self.episodes


def next_ration(job: Job, done: int, episodes: int, steps: int, left: int) -> Ration:
    """The next round, on the way from ``done`` episodes to ``episodes``."""
    to_go, schedule = episodes - done, job.engine.schedule
    count = min(schedule.size(done), to_go)
    is_stepped = job.collection.engine in (Engine.ALONE, Engine.SIDE_BY_SIDE)
    if not (is_stepped and job.collection.reproducible):
        return Ration(count, left)
    sure = sure_to_fit(job, done, steps, left, to_go)
    if sure >= min(max(_FEWEST_IN_A_ROUND, _LEAST_SHARE * to_go), to_go):
        return Ration(sure, None)
    # With all that is left for half of the episodes, each block has twice what it should need.
    while 2 * (count + schedule.size(done + count)) <= to_go:
        count += schedule.size(done + count)
    return Ration(count, left)


def sure_to_fit(job: Job, done: int, steps: int, left: int, most: int) -> int:
    """How many of ``most`` more episodes fit, with their checks, if each takes all its steps."""
    for_checks, each, count = job.most_for_checks(steps), steps * job.witness.step_cost, 0
    while count < most:
        size, room = job.engine.schedule.size(done + count), (left - for_checks) // each
        if room <= size:
            return min(count + max(room, 0), most)
        count, left = count + size, left - for_checks - size * each
    return most
