"""Where blocks run: in this process, in worker processes, or on any ``Executor``.

A worker may see another env or policy than this process does: a patched module, an edited file, or
an object that pickles only its constructor's arguments. So each first repeats the trials, and the
worst episode of each block that it runs is repeated here.
"""

import hashlib
import os
import threading
import time
import traceback
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, as_completed
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import cloudpickle
import loky

from evaluators.collect.blocks import Advance, Block, Episodes
from evaluators.collect.checks.trials import Trial
from evaluators.collect.checks.witness import Caution, Disagreement
from evaluators.collect.job import Job
from evaluators.results.collection import Engine, Supply
from mcp_gym import checks as check

_WORTH_STARTING, _WORTH_USING = 12.0, 1.0  # seconds of work left, with workers cold and warm
_IDLE_SECONDS = 120
_TRIES = 4
_ONE_THREAD = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL", "NUMBA")}
_DIFFERENT = (
    "a worker sees another env or policy than this process does, as happens after a module is "
    "patched or edited, or when a built env pickles only its constructor's arguments"
)
_SAFE_PATH, _SET_BY_US = "PYTHONSAFEPATH", "mcp-gym"
_in_worker = threading.local()
_warm_until = 0.0

WorkersOption = int | Executor | None


def checked_workers(workers: Any) -> WorkersOption:
    if hasattr(workers, "get_executor"):  # a Dask client; identical blocks must not be merged
        workers = workers.get_executor(pure=False)
    if workers is None or isinstance(workers, Executor):
        return workers
    return check.integer("workers (unless an Executor)", workers, most=4096)


class _Reply(NamedTuple):
    """A worker's block and its worst episode, or why there are none."""

    episodes: Episodes | None = None
    worst: Trial | None = None
    unfit: str = ""
    raised: str = ""


class _Unfit(Exception):
    """Workers cannot run this job as this process does."""


class Workers:
    """Runs the blocks of one job. Timing decides only where a block runs, never what it holds."""

    def __init__(self, job: Job, workers: WorkersOption, advance: Advance) -> None:
        self._job, self._advance = job, advance
        self._asked, self._workers = workers not in (None, 1), workers
        self.used = False
        self._payload: bytes | None = None
        self._pool: Any = None
        self._futures: dict[Future[_Reply], Block] = {}
        self._latest: tuple[Block, Episodes, float] | None = None
        if self._asked and not job.collection.reproducible:
            warnings.warn(
                "the episodes cannot be reproduced, so no worker could show that it runs the same "
                "ones; they run in this process",
                stacklevel=5,
            )
        movable = self._asked or (
            job.collection.supply is not Supply.GIVEN and loky.cpu_count() > 1
        )
        if not (movable and job.collection.reproducible):
            self._workers = 1

    def run(self, blocks: Sequence[Block], ahead: int) -> Iterator[tuple[Block, Episodes]]:
        """Yield each block as it finishes. ``ahead`` more episodes are expected to follow."""
        left = list(blocks)
        while left:
            if self._should_move(left, ahead):
                yield from self._elsewhere(left)
            else:
                block = left.pop(0)
                yield block, self._here(block)

    def close(self) -> None:
        """Abandon unfinished blocks. Our own workers are killed, since one may be stuck."""
        unfinished = [future for future in self._futures if not future.done()]
        self._futures = {}
        if unfinished and self._pool is not None:
            self._kill_pool()
        else:
            for future in unfinished:
                future.cancel()

    def _here(self, block: Block) -> Episodes:
        started = time.perf_counter()
        episodes = self._job.run(block, self._advance)
        self._latest = block, episodes, time.perf_counter() - started
        return episodes

    def _should_move(self, blocks: Sequence[Block], ahead: int) -> bool:
        # The compiled path has its own threads, and a budget is spent one block after another.
        is_compiled = self._job.collection.engine is Engine.COMPILED
        threaded = is_compiled and not isinstance(self._workers, Executor)
        if self._workers == 1 or threaded or blocks[0].budget is not None:
            return False
        if self._asked:
            return True
        if self._latest is None or len(blocks) < 2:
            return False
        block, _, seconds = self._latest
        seconds_left = seconds / block.size * (sum(item.size for item in blocks) + ahead)
        return seconds_left > (_WORTH_USING if time.monotonic() < _warm_until else _WORTH_STARTING)

    def _elsewhere(self, left: list[Block]) -> Iterator[tuple[Block, Episodes]]:
        """Run blocks on workers, and take each off ``left``. Any that remain are to run here."""
        deaths, may_be_stale = 0, time.monotonic() < _warm_until
        while left and self._workers != 1:
            try:
                for block, episodes in self._attempt(list(left)):
                    left.remove(block)
                    deaths = 0
                    yield block, episodes
            except BrokenExecutor as error:
                deaths += 1
                self._after_a_death(deaths, error)
            except _Unfit as reason:
                self._kill_pool()
                if may_be_stale and not self.used:  # new workers load the code as it is now
                    may_be_stale = False
                else:
                    self._do_without(str(reason))
            finally:
                self.close()

    def _attempt(self, blocks: list[Block]) -> Iterator[tuple[Block, Episodes]]:
        global _warm_until
        payload, executor = self._pickled_job(), self._workers
        try:
            with _safe_path():
                if not isinstance(executor, Executor):
                    executor = self._pool = loky.get_reusable_executor(
                        executor, timeout=_IDLE_SECONDS, env=_ONE_THREAD
                    )
                for block in blocks:
                    self._futures[executor.submit(_run_in_worker, payload, block)] = block
        except OSError as error:  # they need shared memory, which may be read-only or full
            raise _Unfit(f"workers cannot be started ({error})") from error
        for future in as_completed(self._futures):
            if self._pool is not None:
                _warm_until = time.monotonic() + _IDLE_SECONDS
            block = self._futures[future]
            yield block, self._accepted(block, future.result())

    def _pickled_job(self) -> bytes:
        if self._payload is None:
            job = self._job
            if self._latest is not None and (worst := job.worst_of(*self._latest[:2])):
                job = replace(job, proofs=(worst,))
            try:
                self._payload = cloudpickle.dumps(job)
            except Exception as error:  # an object's own pickling may raise anything
                raise _Unfit(f"the env or policy cannot be sent to workers ({error})") from error
        return self._payload

    def _accepted(self, block: Block, reply: _Reply) -> Episodes:
        if reply.unfit:
            raise _Unfit(reply.unfit)
        if reply.episodes is None:
            episodes = self._here(block)  # so that the error is raised here, with its traceback
            if reply.raised:
                raise _Unfit(f"a worker failed where this process did not, with {reply.raised}")
            return episodes
        if reply.worst is not None and not self._job.repeats(reply.worst):
            raise _Unfit(_DIFFERENT)
        self.used = True
        self._advance(block.size)
        return reply.episodes

    def _after_a_death(self, deaths: int, error: BrokenExecutor) -> None:
        if deaths == _TRIES:
            raise RuntimeError(
                f"workers keep dying ({type(error).__name__}); try workers=1 to see why"
            ) from error
        if deaths > 1 and isinstance(self._workers, Executor):
            warnings.warn(
                "a worker died and its executor cannot restart, so the run goes on in new "
                "processes on this machine",
                stacklevel=7,
            )
            self._workers = None

    def _do_without(self, reason: str) -> None:
        if self._asked:
            raise ValueError(
                f"{reason}; pass workers=1, or a function that builds the env as you mean it"
            )
        if self.used:  # what they ran so far cannot be trusted either
            raise Disagreement(Caution.NO_WORKERS)
        self._workers = 1

    def _kill_pool(self) -> None:
        global _warm_until
        if self._pool is not None:
            self._pool.shutdown(wait=True, kill_workers=True)
            self._pool, _warm_until = None, 0.0


@contextmanager
def _safe_path() -> Iterator[None]:
    """Keep the current folder off the path of processes that start now, until they take ours."""
    was_set = _SAFE_PATH in os.environ
    os.environ.setdefault(_SAFE_PATH, _SET_BY_US)
    try:
        yield
    finally:
        if not was_set:
            os.environ.pop(_SAFE_PATH, None)


def _run_in_worker(payload: bytes, block: Block) -> _Reply:
    """A worker keeps the envs of its latest job, and proves itself once for each job."""
    digest = hashlib.sha256(payload).digest()
    if getattr(_in_worker, "digest", None) != digest:
        if unfit := _take_on(payload):
            return _Reply(unfit=unfit)
        _in_worker.digest = digest
    job: Job = _in_worker.job
    try:
        episodes = job.run(block)
        return _Reply(episodes, job.worst_of(block, episodes))
    except Disagreement:
        return _Reply()
    except Exception as error:
        return _Reply(raised=_summary(error))


def _take_on(payload: bytes) -> str:
    """Load a job and repeat its trials. Return what is wrong, if anything is."""
    _in_worker.digest = None
    if os.environ.get(_SAFE_PATH) == _SET_BY_US:  # the env's own subprocesses may need their folder
        os.environ.pop(_SAFE_PATH, None)
    try:
        if earlier := vars(_in_worker).pop("job", None):
            earlier.close()
        job = _in_worker.job = cloudpickle.loads(payload)
        return "" if job.repeats(*job.witness.trials, *job.proofs) else _DIFFERENT
    except Exception as error:
        return f"a worker failed where this process did not, with {_summary(error)}"


def _summary(error: Exception) -> str:
    return " ".join("".join(traceback.format_exception_only(error)).split())
