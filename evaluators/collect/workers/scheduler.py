"""The loop that keeps every core busy, and what it does when a worker fails."""

import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager

from evaluators.collect.checks.rechecks import Disagreement
from evaluators.collect.workers.backlog import Backlog, WorkersUnfit
from evaluators.collect.workers.balance import Balancer
from evaluators.collect.workers.dispatch import Dispatcher, Request
from evaluators.collect.workers.pool import POOL

_MOST_DEATHS = 4  # in a row


def work_through(backlogs: Sequence[Backlog]) -> None:
    """Run all their rounds. Those that may use workers share those of the first that may.

    A `Disagreement` gets the place of the backlog that it came from.
    """
    workers = next((backlog.workers for backlog in backlogs if backlog.may_use_workers), 1)
    dispatcher = Dispatcher(workers)
    try:
        _Scheduler(backlogs, dispatcher).run()
    finally:
        dispatcher.recall()


class _Scheduler:
    """Each turn of `run` sends what workers can take, does one thing here, and takes in replies."""

    def __init__(self, backlogs: Sequence[Backlog], dispatcher: Dispatcher) -> None:
        self._backlogs = backlogs
        self._dispatcher = dispatcher
        self._balancer = Balancer(backlogs, dispatcher)
        self._deaths = 0
        # The jobs that a worker has been sent.
        self._shared = {backlog for backlog in backlogs if backlog.used_workers}
        # Only one job has envs open in this process, since those of two may share state.
        self._open = backlogs[0]
        if len(backlogs) > 1:
            for backlog in backlogs:
                backlog.job.close()

    def run(self) -> None:
        while self._refill() or self._has_checks_left():
            self._balancer.update()
            try:
                self._send_challenges()
                self._send_pieces()
                backlog = self._next_here()
                if backlog is None:
                    self._dispatcher.wait_for_one()
                else:
                    self._work_here(backlog)
                self._receive()
            except BrokenExecutor as error:
                self._recover_from_death(error)

    def _refill(self) -> bool:
        """Begin each job's next round if it is due. Return whether any block is unfinished."""
        has_work = False
        for backlog in self._backlogs:
            with self._on_behalf_of(backlog):
                has_work |= backlog.refill()
        return has_work

    def _has_checks_left(self) -> bool:
        """After the last block, challenges may still have to be recorded, sent or answered."""
        return bool(self._next_here() or self._with_challenges() or self._dispatcher.pending)

    # In this process.

    def _next_here(self) -> Backlog | None:
        """The job that most needs this process. Checks come first, and so does the open job."""
        if self._open.has_unchecked:
            return self._open
        in_turn = [self._open, *self._backlogs]
        for backlog in in_turn:
            if backlog.replies or self._owes_challenges(backlog):
                return backlog
        for backlog in in_turn:
            if backlog.waiting and not backlog.must_use_workers:
                return backlog
        return None

    def _owes_challenges(self, backlog: Backlog) -> bool:
        return backlog in self._shared and backlog.may_use_workers and backlog.has_new_extremes

    def _work_here(self, backlog: Backlog) -> None:
        if backlog is not self._open:
            self._open.job.close()
            self._open = backlog
        with self._on_behalf_of(backlog):
            if backlog.is_due_for_check:
                backlog.check_here()
            elif backlog.has_unchecked:  # nothing may come between a block and its check
                backlog.run_here(self._balancer.episodes_to_run_here(backlog))
            elif self._owes_challenges(backlog):
                backlog.record_challenges()
            elif backlog.replies:
                backlog.check_reply()
                self._deaths = 0
            else:
                backlog.run_here(self._balancer.episodes_to_run_here(backlog))

    # In the workers.

    def _with_challenges(self) -> list[Backlog]:
        return [item for item in self._backlogs if item.challenges and item.may_use_workers]

    def _send_challenges(self) -> None:
        while backlogs := self._with_challenges():
            backlog = backlogs[0]
            self._send(Request(backlog, backlog.challenges.pop()))

    def _send_pieces(self) -> None:
        while backlog := self._balancer.next_to_share():
            if self._dispatcher.is_default and not self._pool_wants(backlog):
                return
            count = self._balancer.episodes_to_send(backlog)
            if not count:
                return
            seconds = count * self._balancer.pace(backlog)
            self._send(Request(backlog, backlog.take_last(count)), seconds)

    def _pool_wants(self, backlog: Backlog) -> bool:
        """Whether to give the default's workers this job now. Cold ones are started if it pays."""
        size = self._dispatcher.size
        is_worth_using = backlog in self._shared or self._balancer.is_worth_using()
        if POOL.is_up(size) and POOL.has_loaded:
            return is_worth_using and POOL.is_ready(size)
        if (POOL.is_up(size) and is_worth_using) or self._balancer.is_worth_starting():
            with self._on_behalf_of(backlog):
                self._dispatcher.warm_up(backlog)
        return False

    def _send(self, request: Request, seconds: float = 0.0) -> None:
        with self._on_behalf_of(request.backlog):
            self._dispatcher.send(request, seconds)
            self._shared.add(request.backlog)

    def _receive(self) -> None:
        while future := self._dispatcher.next_done():
            with self._on_behalf_of(self._dispatcher.pending[future].backlog):
                self._dispatcher.receive(future)

    # When something fails.

    @contextmanager
    def _on_behalf_of(self, backlog: Backlog) -> Iterator[None]:
        """Handle workers that are unfit for this job, and mark a `Disagreement` as its own."""
        try:
            try:
                yield
            except WorkersUnfit as reason:
                self._recover_from_mismatch(backlog, str(reason))
        except Disagreement as disagreement:  # which the recovery may raise too
            disagreement.place = self._backlogs.index(backlog)
            raise

    def _recover_from_mismatch(self, backlog: Backlog, reason: str) -> None:
        if backlog in self._shared:
            # Workers that are older than the job may have loaded a file that was edited since.
            may_be_stale = self._dispatcher.executor is None and POOL.started < backlog.created_at
            self._dispatcher.recall(kill=True)
            backlog.drop_replies()
            if may_be_stale and not backlog.used_workers:
                return  # to try new ones
        backlog.do_without_workers(reason)

    def _recover_from_death(self, error: BrokenExecutor) -> None:
        dispatcher = self._dispatcher
        dispatcher.recall(kill=True)
        self._deaths += 1
        if self._deaths == _MOST_DEATHS:
            if not dispatcher.is_default:
                raise RuntimeError(
                    f"workers keep dying ({type(error).__name__}); try workers=1 to see why"
                ) from error
            for backlog in self._backlogs:
                with self._on_behalf_of(backlog):
                    backlog.do_without_workers("workers keep dying")
        elif self._deaths > 1 and dispatcher.executor is not None:  # it had its chance to restart
            warnings.warn(
                "a worker died and its executor cannot restart, so the run goes on in new "
                "processes on this machine",
                stacklevel=7,
            )
            dispatcher.replace_executor()
            for backlog in self._backlogs:
                if backlog.must_use_workers:
                    backlog.workers = dispatcher.size
