"""Where blocks run: in this process, in worker processes, or on any ``Executor``.

By default this process is one of the cores. It starts on the first episodes at once, and hands the
last ones to workers as they become ready, so that all finish together.

A worker may see another env or policy than this process does: a patched module, an edited file, or
an object that pickles only its constructor's arguments. So each first repeats the trials, each
signal's worst episode of all that it sends is repeated here, and those that ran here are repeated
there.
"""

import math
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import cloudpickle

from evaluators.collect import errands, pool
from evaluators.collect.backlog import Backlog, Piece, Unfit
from evaluators.collect.backlog import WorkersOption as WorkersOption
from evaluators.collect.checks.trials import Trial
from evaluators.collect.checks.witness import Disagreement
from evaluators.collect.errands import Reply
from evaluators.collect.pool import POOL
from evaluators.policies.base import Policy
from mcp_gym import checks as check

# In seconds of work.
_WORTH_STARTING = 3.0  # lately done and still ahead, since short runs may come in a long series
_WORTH_USING = 0.4  # ahead, for a job that no worker has taken on
_WORTH_SENDING = 0.03  # in one piece
_WORTH_TIMING = 0.2  # expected, before a first piece is cut short to find the pace
_SLICE = 0.2  # between two looks at the workers
_SLOW_CHECKS = 0.3
_FEWEST_LEFT = 3  # episodes to keep here, since sharing a block adds about as many to its checks
_LEAST_PACE = 1e-9
_TRIES = 4


def checked_workers(workers: Any) -> WorkersOption:
    if hasattr(workers, "get_executor"):  # a Dask client; identical blocks must not be merged
        workers = workers.get_executor(pure=False)
    if workers is None or isinstance(workers, Executor):
        return workers
    return check.integer("workers (unless an Executor)", workers, most=4096)


@contextmanager
def started_if_slow(policy: Policy) -> Iterator[None]:
    """Start the default's workers if the checks inside take long, as the run then will."""
    size = pool.spare_cores()

    def start() -> None:
        if size and not POOL.is_up(size):
            with suppress(OSError, BrokenExecutor):  # it recurs once they are needed
                POOL.warm_up(size, cloudpickle.dumps((Reply, type(policy))), is_job=False)

    timer = threading.Timer(_SLOW_CHECKS, start)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()


def work_through(backlogs: Sequence[Backlog]) -> None:
    """Run all their rounds. Those that may move share the workers of the first that may.

    A `Disagreement` gets the place of the backlog that it came from.
    """
    foreman = _Foreman(backlogs)
    try:
        foreman.work()
    finally:
        foreman.recall()


class _Errand(NamedTuple):
    """A piece that a worker is to run, or an episode that it is to repeat."""

    backlog: Backlog
    work: Piece | Trial


class _Foreman:
    """Keeps the cores busy. Only one job has envs open in a process, since jobs may share state."""

    def __init__(self, backlogs: Sequence[Backlog]) -> None:
        self._backlogs, self._current = backlogs, backlogs[0]
        for backlog in backlogs if len(backlogs) > 1 else ():
            backlog.job.close()
        workers = next((item.workers for item in backlogs if item.workers != 1), 1)
        self._executor = workers if isinstance(workers, Executor) else None
        self._helps = workers is None
        self._size = workers if isinstance(workers, int) else pool.spare_cores()
        self._errands: dict[Future[Reply], _Errand] = {}
        self._engaged = {backlog for backlog in backlogs if backlog.used}
        self._busy_until = self._usual_pace = 0.0
        self._deaths = 0

    def work(self) -> None:
        while self._refill() or self._errands or self._challenged or self._most_pressing():
            try:
                self._hand_out()
                if not self._do_a_chore():
                    wait(self._errands, return_when=FIRST_COMPLETED)
                self._collect()
            except BrokenExecutor as error:
                self._after_a_death(error)

    def recall(self, *, kill: bool = False) -> None:
        """Take back all unfinished work. Our own workers are killed, since one may be stuck."""
        if self._executor is None and (kill or not all(item.done() for item in self._errands)):
            POOL.kill()
        for future, errand in self._errands.items():
            if self._executor is not None:
                future.cancel()
            self._put_back(errand)
        self._errands, self._busy_until = {}, 0.0

    def _put_back(self, errand: _Errand) -> None:
        if isinstance(errand.work, Piece):
            errand.backlog.put_back(errand.work)
        else:
            errand.backlog.challenges.append(errand.work)

    @property
    def _challenged(self) -> list[Backlog]:
        return [item for item in self._backlogs if item.challenges and item.workers != 1]

    def _refill(self) -> bool:
        has_work = False
        for backlog in self._backlogs:
            with self._on_behalf_of(backlog):
                has_work |= backlog.refill()
        self._usual_pace = min((item.pace for item in self._backlogs if item.is_timed), default=0)
        return has_work

    @contextmanager
    def _on_behalf_of(self, backlog: Backlog) -> Iterator[None]:
        try:
            try:
                yield
            except Unfit as reason:
                self._after_a_misfit(backlog, str(reason))
        except Disagreement as disagreement:
            disagreement.place = self._backlogs.index(backlog)
            raise

    # In this process.

    def _must_challenge(self, backlog: Backlog) -> bool:
        return backlog in self._engaged and backlog.has_challenge

    def _do_a_chore(self) -> bool:
        """Do the most pressing thing that this process can. Return whether there was any."""
        backlog = self._most_pressing()
        if backlog is None:
            return False
        if backlog is not self._current:
            self._current.job.close()
            self._current = backlog
        with self._on_behalf_of(backlog):
            if backlog.can_settle:
                backlog.settle()
            elif backlog.is_mid_block:
                backlog.run_here(self._episodes_to_run_here(backlog))
            elif self._must_challenge(backlog):
                backlog.record_challenges()
            elif backlog.replies:
                backlog.accept_reply()
                self._deaths = 0
            else:
                backlog.run_here(self._episodes_to_run_here(backlog))
        return True

    def _most_pressing(self) -> Backlog | None:
        if self._current.is_mid_block:
            return self._current
        in_turn = [self._current, *self._backlogs]
        to_check = (item for item in in_turn if item.replies or self._must_challenge(item))
        to_run = (item for item in in_turn if item.waiting and not item.asked)
        return next(to_check, None) or next(to_run, None)

    def _episodes_to_run_here(self, backlog: Backlog) -> float:
        """As many as leave this process free again before a worker wants more."""
        if not self._movable:
            return math.inf
        if not backlog.is_timed and self._seconds_ahead > _WORTH_TIMING:
            return 0
        is_in_play = POOL.is_up(self._size) and self._seconds_ahead > _WORTH_USING
        if not (is_in_play or self._errands):
            return math.inf
        # Half, since a worker may be quicker than was expected.
        seconds = max(_SLICE, (self._busy_until - time.monotonic()) / 2)
        return seconds / self._pace(backlog)

    # Sharing out.

    @property
    def _movable(self) -> list[Backlog]:
        return [item for item in self._backlogs if item.workers != 1 and item.waiting]

    def _pace(self, backlog: Backlog) -> float:
        """A job that has not run yet is taken to be no quicker than all the others."""
        return max(backlog.pace, self._usual_pace, _LEAST_PACE)

    @property
    def _seconds_ahead(self) -> float:
        return sum(self._pace(item) * item.episodes_ahead for item in self._backlogs)

    def _hand_out(self) -> None:
        while challenged := self._challenged:
            self._send(_Errand(challenged[0], challenged[0].challenges.pop()))
        while (movable := self._movable) and self._is_ready(backlog := movable[-1]):
            count = self._episodes_to_send(backlog)
            if not count:
                break
            self._send(_Errand(backlog, backlog.take_last(count)))

    def _is_ready(self, backlog: Backlog) -> bool:
        """Whether to give workers this job now. If they are cold, they are started in time."""
        if not self._helps:
            return True
        is_up, ahead = POOL.is_up(self._size), self._seconds_ahead
        is_worth_using = backlog in self._engaged or ahead > _WORTH_USING
        if is_up and POOL.has_loaded:
            return is_worth_using and POOL.is_ready(self._size)
        if (is_up and is_worth_using) or POOL.recent_work + ahead > _WORTH_STARTING:
            with self._on_behalf_of(backlog), _as_unfit():
                POOL.warm_up(self._size, backlog.payload())
        return False

    def _episodes_to_send(self, backlog: Backlog) -> int:
        """How many of its last waiting episodes a worker should be given now, if any."""
        last, pace = backlog.waiting[-1], self._pace(backlog)
        if self._executor is not None:  # whose size is unknown
            return last.episodes.size
        waiting = sum(self._pace(item) * item.episodes_waiting for item in self._backlogs)
        underway = self._size * max(self._busy_until - time.monotonic(), 0)
        cores = self._size + self._helps
        idle = self._size - sum(isinstance(item.work, Piece) for item in self._errands.values())
        if idle <= 0:
            # A spare block keeps a worker busy while this process is, as long as plenty is left.
            after = underway + pace * last.episodes.size
            has_room = -idle < self._size and after / self._size < (waiting + underway) / cores
            return last.episodes.size if has_room else 0
        share = min((waiting + underway) / cores, waiting / (idle + self._helps)) / pace
        count = backlog.size_of_cut(last, share)
        if not self._helps:
            return count
        finishes_sooner = (count + _FEWEST_LEFT) * pace < waiting
        return count if finishes_sooner and count * pace >= _WORTH_SENDING else 0

    def _send(self, errand: _Errand) -> None:
        backlog, work = errand
        submit = (
            partial(POOL.submit, self._size) if self._executor is None else self._executor.submit
        )
        with self._on_behalf_of(backlog), _as_unfit():
            try:
                task = work.episodes if isinstance(work, Piece) else work
                self._errands[submit(errands.run, backlog.payload(), task)] = errand
            except Exception:
                self._put_back(errand)
                raise
            self._engaged.add(backlog)
            if isinstance(work, Piece) and self._executor is None:
                seconds = work.episodes.size * self._pace(backlog) / self._size
                self._busy_until = max(self._busy_until, time.monotonic()) + seconds

    # What comes back.

    def _collect(self) -> None:
        while future := next((item for item in self._errands if item.done()), None):
            reply, (backlog, work) = future.result(), self._errands[future]
            with self._on_behalf_of(backlog):
                if reply.unfit:
                    raise Unfit(reply.unfit)
                del self._errands[future]
                if isinstance(work, Piece):
                    backlog.replies.append((work, reply))
            if self._executor is None:
                POOL.keep_warm()
        if not self._errands:
            self._busy_until = 0.0

    def _after_a_misfit(self, backlog: Backlog, reason: str) -> None:
        may_be_stale = self._executor is None and POOL.started < backlog.began
        if backlog in self._engaged:
            self.recall(kill=True)
            while backlog.replies:
                backlog.put_back(backlog.replies.pop()[0])
            if may_be_stale and not backlog.used:  # new workers load the code as it is now
                return
        backlog.do_without_workers(reason)

    def _after_a_death(self, error: BrokenExecutor) -> None:
        self.recall(kill=True)
        self._deaths += 1
        if self._deaths == _TRIES and self._helps:  # nobody asked for them
            for backlog in self._backlogs:
                with self._on_behalf_of(backlog):
                    backlog.do_without_workers("workers keep dying")
        elif self._deaths == _TRIES:
            raise RuntimeError(
                f"workers keep dying ({type(error).__name__}); try workers=1 to see why"
            ) from error
        if self._deaths > 1 and self._executor is not None:
            warnings.warn(
                "a worker died and its executor cannot restart, so the run goes on in new "
                "processes on this machine",
                stacklevel=7,
            )
            self._executor, self._size = None, pool.spare_cores() + 1
            for backlog in self._backlogs:
                if backlog.asked:
                    backlog.workers, backlog.asked = self._size, self._size > 1


@contextmanager
def _as_unfit() -> Iterator[None]:
    try:
        yield
    except OSError as error:  # they need shared memory, which may be read-only or full
        raise Unfit(f"workers cannot be started ({error})") from error
