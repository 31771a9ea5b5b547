"""Our own worker processes, which stay warm from one run to the next."""

import gc
import math
import multiprocessing
import os
import pickle
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import TypeVar

import loky

_IDLE_SECONDS = 120
_ONE_THREAD = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL", "NUMBA")}
# loky would take a later job's import of torch for a leak, and restart the worker.
_ENVIRONMENT = {**_ONE_THREAD, "LOKY_MAX_MEMORY_LEAK_SIZE": "4e9"}
_SAFE_PATH = "PYTHONSAFEPATH"
_SET_BY_US = "mcp-gym"  # its value, by which a worker tells our setting from the user's

_T = TypeVar("_T")


def spare_cores() -> int:
    """The number of cores that this process leaves for workers."""
    if multiprocessing.current_process().daemon:  # which may not have children
        return 0
    return int(loky.cpu_count()) - 1


class Pool:
    """The worker processes. `POOL` is the only instance.

    Attributes
    ----------
    started
        When they were started, by ``time.monotonic``.
    has_loaded
        Whether they have been given a job's modules to load.
    warming
        The tasks in which they load their modules.
    """

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """Have no processes, and leave any that there were alone."""
        self._executor: loky.ProcessPoolExecutor | None = None
        self._size = 0
        self._warm_until = 0.0
        self._work: list[tuple[float, float]] = []  # when each piece ended, and its seconds
        self._lock = threading.Lock()
        self.has_loaded = False
        self.started = math.inf
        self.warming: list[Future[None]] = []

    def is_up(self, size: int) -> bool:
        """Whether so many processes were started, and have not yet timed out."""
        return size == self._size and time.monotonic() < self._warm_until

    def is_ready(self, size: int) -> bool:
        """Whether they have also finished importing a job's modules."""
        return self.is_up(size) and self.has_loaded and all(task.done() for task in self.warming)

    def submit(self, size: int, function: Callable[..., _T], *arguments: object) -> Future[_T]:
        """Give a task to a pool of this size, which is started if need be."""
        with self._lock, _safe_path():
            if self._executor is None or size != self._size:
                self._executor = self._start(size)
            if not self.is_up(size):  # loky replaces those that have timed out
                self.started = time.monotonic()
                self.has_loaded = False
            future: Future[_T] = self._executor.submit(function, *arguments)
        self.keep_warm()
        return future

    def warm_up(self, size: int, payload: bytes, *, is_job: bool = True) -> None:
        """Start the processes, and have them import what a pickle needs. This does not wait."""
        self.warming = [self.submit(size, _load, payload) for _ in range(size)]
        self.has_loaded = is_job

    def keep_warm(self) -> None:
        self._warm_until = time.monotonic() + _IDLE_SECONDS

    def note_work(self, seconds: float) -> None:
        """Remember work that was done here, and that workers could have shared."""
        self._drop_old_work()
        self._work.append((time.monotonic(), seconds))

    @property
    def recent_work(self) -> float:
        """The seconds of such work, over as long as a worker would have stayed warm."""
        self._drop_old_work()
        return sum(seconds for _, seconds in self._work)

    def kill(self) -> None:
        """End the processes, even in the middle of a step."""
        if self._executor is not None:
            self._executor.shutdown(wait=True, kill_workers=True)
        self.forget()

    def _drop_old_work(self) -> None:
        since = time.monotonic() - _IDLE_SECONDS
        self._work = [(ended, seconds) for ended, seconds in self._work if ended > since]

    def _start(self, size: int) -> loky.ProcessPoolExecutor:
        if self._executor is not None:
            self._executor.shutdown(wait=False)
        executor = loky.ProcessPoolExecutor(
            size, timeout=_IDLE_SECONDS, env=_ENVIRONMENT, initializer=_restore_path
        )
        self._size = size
        self._warm_until = 0.0
        # A first task makes loky register its own wait at exit. Ours comes later, so it runs first.
        executor.submit(int)
        threading._register_atexit(self._abandon_warming)  # type: ignore[attr-defined]
        return executor

    def _abandon_warming(self) -> None:
        """At exit, before loky waits for its tasks. `atexit` would come too late."""
        if not all(task.done() for task in self.warming):
            self.kill()


POOL = Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=POOL.forget)  # they are its parent's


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


def _restore_path() -> None:
    if os.environ.get(_SAFE_PATH) == _SET_BY_US:  # the env's own subprocesses may need their folder
        del os.environ[_SAFE_PATH]


def _load(payload: bytes) -> None:
    with suppress(Exception):  # it recurs when the job is loaded to be run, and is reported then
        pickle.loads(payload)
    gc.collect()
    gc.freeze()  # modules stay to the end, and searching them for garbage would delay the exit
