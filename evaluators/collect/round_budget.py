"""Dividing what is left of a budget among a round's blocks, so that they can run side by side."""

from typing import NamedTuple

from evaluators.collect.job import Job
from evaluators.results.collection import Engine

# Each block pays for checks of its own, so a round must not be too small.
_FEWEST_IN_A_ROUND = 16
_LEAST_SHARE = 1 / 8  # of the episodes to go


class RoundBudget(NamedTuple):
    """A round of so many ``episodes``, which may take so many ``transitions``.

    Those are None if the episodes fit however long they run.
    """

    episodes: int
    transitions: int | None

    def for_block(self, size: int) -> int | None:
        """The share of a block of ``size`` episodes."""
        if self.transitions is None:
            return None
        return self.transitions * size // self.episodes


def next_round_budget(job: Job, *, done: int, to_go: int, steps: int, left: int) -> RoundBudget:
    """The round after ``done`` episodes, with ``left`` transitions for the episodes ``to_go``."""
    schedule = job.engine.schedule
    count = min(schedule.size(done), to_go)
    is_stepped = job.collection.engine in (Engine.ALONE, Engine.SIDE_BY_SIDE)
    if not (is_stepped and job.collection.reproducible):  # no use for workers: a block at a time
        return RoundBudget(count, left)

    sure = sure_to_fit(job, done=done, most=to_go, steps=steps, left=left)
    worth_a_round = max(_FEWEST_IN_A_ROUND, _LEAST_SHARE * to_go)
    if sure >= min(worth_a_round, to_go):
        return RoundBudget(sure, None)

    # With all that is left for half of the episodes, each block has twice what it should need.
    while count + schedule.size(done + count) <= to_go / 2:
        count += schedule.size(done + count)
    return RoundBudget(count, left)


def sure_to_fit(job: Job, *, done: int, most: int, steps: int, left: int) -> int:
    """How many more episodes fit in ``left``, with their checks, if each takes all its steps."""
    for_checks = job.most_for_checks(steps)
    for_episode = steps * job.rechecks.step_cost
    count = 0
    while count < most:
        block_size = job.engine.schedule.size(done + count)
        room = (left - for_checks) // for_episode
        if room <= block_size:
            return min(count + max(room, 0), most)
        count += block_size
        left -= for_checks + block_size * for_episode
    return most
