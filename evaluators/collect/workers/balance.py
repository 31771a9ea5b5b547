"""Whether workers are worth it, and how many episodes to give them. No result depends on this."""

import math
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager, suppress

import cloudpickle

from evaluators.collect.workers import pool
from evaluators.collect.workers.backlog import Backlog
from evaluators.collect.workers.dispatch import Dispatcher
from evaluators.collect.workers.pool import POOL
from evaluators.collect.workers.remote import Reply
from evaluators.policies.base import Policy

# In seconds of work.
_WORTH_STARTING = 3.0  # lately done and still ahead, since short runs may come in a long series
_WORTH_USING = 0.4  # ahead, for a job that no worker has loaded
_WORTH_SENDING = 0.03  # in one piece
_WORTH_TIMING = 0.2  # expected, before a first piece is cut short to find the pace
_BETWEEN_LOOKS = 0.2  # at the workers
_SLOW_TRIALS = 0.3
_LEAST_PACE = 1e-9  # so that it can be divided by

_FEWEST_KEPT = 3  # episodes, since sharing a block adds about as many to its checks


@contextmanager
def start_workers_if_slow(policy: Policy) -> Iterator[None]:
    """Start the default's workers if the trials inside take long, as the run then will."""
    size = pool.spare_cores()

    def start() -> None:
        if size and not POOL.is_up(size):
            # There is no job yet. These two make a worker import our code and the policy's.
            imports = cloudpickle.dumps((Reply, type(policy)))
            with suppress(OSError, BrokenExecutor):  # it recurs once they are needed
                POOL.warm_up(size, imports, is_job=False)

    timer = threading.Timer(_SLOW_TRIALS, start)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()


class Balancer:
    """Divides the backlogs' episodes, so that the workers and this process finish together."""

    def __init__(self, backlogs: Sequence[Backlog], dispatcher: Dispatcher) -> None:
        self._backlogs = backlogs
        self._dispatcher = dispatcher
        self._quickest_pace = 0.0

    def update(self) -> None:
        """Take in the latest timings."""
        paces = [backlog.pace for backlog in self._backlogs if backlog.is_timed]
        self._quickest_pace = min(paces, default=0.0)

    def pace(self, backlog: Backlog) -> float:
        """The seconds of an episode. A job that has not run is taken to be no quicker than any."""
        return max(backlog.pace, self._quickest_pace, _LEAST_PACE)

    def next_to_share(self) -> Backlog | None:
        """The last job with episodes that may go to workers. This process starts on the first."""
        for backlog in reversed(self._backlogs):
            if backlog.may_use_workers and backlog.waiting:
                return backlog
        return None

    def is_worth_starting(self) -> bool:
        """Whether there is enough work to pay for starting processes."""
        return POOL.recent_work + self._seconds_ahead > _WORTH_STARTING

    def is_worth_using(self) -> bool:
        """Whether there is enough work to pay for loading a job into running processes."""
        return self._seconds_ahead > _WORTH_USING

    def episodes_to_run_here(self, backlog: Backlog) -> float:
        """As many as leave this process free again before a worker wants more."""
        dispatcher = self._dispatcher
        if self.next_to_share() is None:
            return math.inf
        if not backlog.is_timed and self._seconds_ahead > _WORTH_TIMING:
            return 0  # the fewest that can run by themselves, to learn the pace
        may_send_soon = POOL.is_up(dispatcher.size) and self.is_worth_using()
        if not (may_send_soon or dispatcher.pending):
            return math.inf
        # Half, since a worker may be quicker than was expected.
        seconds = max(_BETWEEN_LOOKS, dispatcher.seconds_busy / 2)
        return seconds / self.pace(backlog)

    def episodes_to_send(self, backlog: Backlog) -> int:
        """How many of its last waiting episodes a worker should be given now, if any."""
        dispatcher = self._dispatcher
        last = backlog.waiting[-1]
        if dispatcher.executor is not None:  # whose size is unknown, so it queues whole blocks
            return last.episodes.size

        pace = self.pace(backlog)
        cores_here = 1 if dispatcher.is_default else 0
        # In seconds of one core.
        waiting = sum(self.pace(item) * item.episodes_waiting for item in self._backlogs)
        underway = dispatcher.size * dispatcher.seconds_busy
        fair_share = (waiting + underway) / (dispatcher.size + cores_here)

        if dispatcher.idle <= 0:
            # A spare block keeps a worker busy while this process is, as long as plenty is left.
            spare_blocks = -dispatcher.idle
            load = (underway + pace * last.episodes.size) / dispatcher.size
            has_room = spare_blocks < dispatcher.size and load < fair_share
            return last.episodes.size if has_room else 0

        seconds = min(fair_share, waiting / (dispatcher.idle + cores_here))
        count = backlog.size_of_cut(last, seconds / pace)
        if not dispatcher.is_default:
            return count
        finishes_sooner = (count + _FEWEST_KEPT) * pace < waiting
        return count if finishes_sooner and count * pace >= _WORTH_SENDING else 0

    @property
    def _seconds_ahead(self) -> float:
        return sum(self.pace(backlog) * backlog.episodes_ahead for backlog in self._backlogs)
