"""`Dispatcher`: the workers of one run, and the requests that are out with them."""

import time
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import contextmanager
from typing import NamedTuple

from evaluators.collect.checks.trials import Trial
from evaluators.collect.workers import pool, remote
from evaluators.collect.workers.backlog import Backlog, Piece, WorkersUnfit
from evaluators.collect.workers.option import WorkersOption
from evaluators.collect.workers.pool import POOL


class Request(NamedTuple):
    """A piece that a worker is to run, or a challenge that it is to repeat."""

    backlog: Backlog
    work: Piece | Trial


class Dispatcher:
    """Sends requests to our own `POOL`, or to the user's executor.

    Attributes
    ----------
    is_default
        Whether the user named no workers, so that this process runs episodes too.
    executor
        The user's, or None for our own pool.
    size
        The number of processes in our own pool.
    pending
        The requests that are out.
    """

    def __init__(self, workers: WorkersOption) -> None:
        self.is_default = workers is None
        self.executor = workers if isinstance(workers, Executor) else None
        self.size = workers if isinstance(workers, int) else pool.spare_cores()
        self.pending: dict[Future[remote.Reply], Request] = {}
        self._busy_until = 0.0

    @property
    def idle(self) -> int:
        """Our workers less the pieces that are out. It is negative if some pieces are queued."""
        pieces = [request for request in self.pending.values() if isinstance(request.work, Piece)]
        return self.size - len(pieces)

    @property
    def seconds_busy(self) -> float:
        """How long our workers are expected to need for what they have."""
        if not self.pending:
            return 0.0
        return max(self._busy_until - time.monotonic(), 0.0)

    def warm_up(self, backlog: Backlog) -> None:
        """Start our workers, and have them import what a job needs. This does not wait."""
        with _starting_workers():
            POOL.warm_up(self.size, backlog.pickled_job())

    def send(self, request: Request, seconds: float = 0.0) -> None:
        """Send work that should take one worker so many ``seconds``. On an error it is put back."""
        backlog, work = request
        busy_until = time.monotonic() + self.seconds_busy + seconds / max(self.size, 1)
        try:
            with _starting_workers():
                future = self._submit(backlog.pickled_job(), work)
        except Exception:
            backlog.put_back(work)
            raise
        self.pending[future] = request
        self._busy_until = busy_until

    def wait_for_one(self) -> None:
        wait(self.pending, return_when=FIRST_COMPLETED)

    def next_done(self) -> Future[remote.Reply] | None:
        return next((future for future in self.pending if future.done()), None)

    def receive(self, future: Future[remote.Reply]) -> None:
        """Pass a finished request's reply to its backlog. If this raises, it stays pending."""
        reply = future.result()
        if reply.mismatch:
            raise WorkersUnfit(reply.mismatch)
        backlog, work = self.pending.pop(future)
        if isinstance(work, Piece):
            backlog.replies.append((work, reply))
        if self.executor is None:
            POOL.keep_warm()

    def recall(self, *, kill: bool = False) -> None:
        """Take back all pending work. Our own workers are killed if busy, as one may be stuck."""
        if self.executor is not None:
            for future in self.pending:
                future.cancel()
        elif kill or not all(future.done() for future in self.pending):
            POOL.kill()
        for backlog, work in self.pending.values():
            backlog.put_back(work)
        self.pending = {}

    def replace_executor(self) -> None:
        """Use our own pool from now on, with a process for each core."""
        self.executor = None
        self.size = pool.spare_cores() + 1

    def _submit(self, pickled_job: bytes, work: Piece | Trial) -> Future[remote.Reply]:
        episodes = work.episodes if isinstance(work, Piece) else work
        if self.executor is None:
            return POOL.submit(self.size, remote.serve, pickled_job, episodes)
        return self.executor.submit(remote.serve, pickled_job, episodes)


@contextmanager
def _starting_workers() -> Iterator[None]:
    try:
        yield
    except OSError as error:  # they need shared memory, which may be read-only or full
        raise WorkersUnfit(f"workers cannot be started ({error})") from error
