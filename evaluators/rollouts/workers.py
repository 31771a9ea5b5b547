"""Where blocks run: in this process, in worker processes, or on any ``Executor``."""

import hashlib
import pickle
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, as_completed
from typing import Any

import cloudpickle
import loky

from evaluators.rollouts.job import Block, Episodes, Job
from evaluators.rollouts.loop import run_block
from mcp_gym import _checks as check

_WORTH_STARTING, _WORTH_USING = 12.0, 1.0  # seconds of work left, with workers cold and warm
_IDLE_SECONDS = 120
_TRIES = 4
_ONE_THREAD = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL", "NUMBA")}
_current = threading.local()
_warm_until = 0.0


def checked_workers(workers: Any) -> int | Executor | None:
    if hasattr(workers, "get_executor"):  # a Dask client; identical blocks must not be merged
        workers = workers.get_executor(pure=False)
    if workers is None or isinstance(workers, Executor):
        return workers
    return check.integer("workers (unless an Executor)", workers, most=4096)


class Workers:
    """Runs the blocks of one job. Timing decides only where a block runs, never what it holds."""

    def __init__(
        self, job: Job, seed: int, workers: int | Executor | None, advance: Callable[[int], None]
    ) -> None:
        self._job, self._seed, self._advance = job, seed, advance
        self._workers = workers
        if workers is None and not (job.portable and loky.cpu_count() > 1):
            self._workers = 1
        self._payload: bytes | None = None
        self._seconds = self._episodes = 0.0

    def run(self, blocks: Sequence[Block], ahead: int) -> Iterator[tuple[Block, Episodes]]:
        """Yield each block as it finishes. ``ahead`` more episodes are expected to follow."""
        for i, block in enumerate(blocks):
            if self._elsewhere(blocks[i:], ahead):
                yield from self._remotely(blocks[i:])
                return
            started = time.perf_counter()
            episodes = run_block(self._job, self._seed, block, self._advance)
            self._seconds, self._episodes = time.perf_counter() - started, block.size
            yield block, episodes

    def _elsewhere(self, blocks: Sequence[Block], ahead: int) -> bool:
        # The compiled path has its own threads, and a budget is spent one block after another.
        threaded = self._job.chain is not None and not isinstance(self._workers, Executor)
        if self._workers == 1 or threaded or blocks[0].budget is not None:
            return False
        if self._workers is None:
            left = sum(block.size for block in blocks) + ahead
            worth = _WORTH_USING if time.monotonic() < _warm_until else _WORTH_STARTING
            if len(blocks) < 2 or self._seconds * left <= worth * self._episodes:
                return False
        try:
            self._payload = self._payload or cloudpickle.dumps(self._job)
        except (pickle.PicklingError, TypeError, AttributeError, RuntimeError) as error:
            if self._workers is not None:
                raise ValueError(
                    f"the env or policy cannot be sent to workers ({error}); pass an id or a "
                    "function that builds the env, or workers=1"
                ) from error
            self._workers = 1
        return self._workers != 1

    def _remotely(self, blocks: Sequence[Block]) -> Iterator[tuple[Block, Episodes]]:
        left = list(blocks)
        failures = 0
        while left:
            futures: dict[Future[Episodes], Block] = {}
            try:
                for block, episodes in self._attempt(list(left), futures):
                    left.remove(block)
                    failures = 0
                    self._advance(block.size)
                    yield block, episodes
            except BrokenExecutor as error:  # a worker died; its block is run again
                failures += 1
                if failures == _TRIES or isinstance(self._workers, Executor):
                    raise RuntimeError(
                        f"workers keep dying ({type(error).__name__}); try workers=1 to see why"
                    ) from error
            finally:
                for future in futures:
                    future.cancel()

    def _attempt(
        self, blocks: list[Block], futures: dict[Future[Episodes], Block]
    ) -> Iterator[tuple[Block, Episodes]]:
        global _warm_until
        executor = self._workers
        if not isinstance(executor, Executor):
            executor = loky.get_reusable_executor(executor, timeout=_IDLE_SECONDS, env=_ONE_THREAD)
        assert isinstance(executor, Executor) and self._payload is not None
        for block in blocks:
            futures[executor.submit(_run_remotely, self._payload, self._seed, block)] = block
        for future in as_completed(futures):
            if executor is not self._workers:
                _warm_until = time.monotonic() + _IDLE_SECONDS
            yield futures[future], future.result()


def _run_remotely(payload: bytes, seed: int, block: Block) -> Episodes:
    """Run a block in a worker, which keeps the envs of its latest job."""
    digest = hashlib.sha256(payload).digest()
    if getattr(_current, "digest", None) != digest:
        if hasattr(_current, "job"):
            _current.job.lanes.close()
        _current.job, _current.digest = cloudpickle.loads(payload), digest
    return run_block(_current.job, seed, Block(*block))
