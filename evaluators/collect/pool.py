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
from typing import Any, TypeVar

import loky

_IDLE_SECONDS = 120
_ONE_THREAD = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL", "NUMBA")}
# loky would take a later job's import of torch for a leak, and restart the worker.
_SETTINGS = {**_ONE_THREAD, "LOKY_MAX_MEMORY_LEAK_SIZE": "4e9"}
_SAFE_PATH, _SET_BY_US = "PYTHONSAFEPATH", "mcp-gym"

_T = TypeVar("_T")


def spare_cores() -> int:
    """Those that this process leaves for workers."""
    if multiprocessing.current_process().daemon:  # which may not have children
        return 0
    return int(loky.cpu_count()) - 1


class Pool:
    """The processes, of which there is one set.

    Attributes
    ----------
    started
        When they were started.
    has_loaded
        Whether they have been given a job's modules to load.
    warming
        The tasks in which they load their modules.
    """

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """Have no processes, and leave any that there were alone."""
        self._executor: Any = None
        self._size = 0
        self._warm_until = 0.0
        self._work: list[tuple[float, float]] = []
        self._lock = threading.Lock()
        self.has_loaded = False
        self.started = math.inf
        self.warming: list[Future[None]] = []

    def is_up(self, size: int) -> bool:
        return size == self._size and time.monotonic() < self._warm_until

    def is_ready(self, size: int) -> bool:
        return self.is_up(size) and self.has_loaded and all(task.done() for task in self.warming)

    def submit(self, size: int, function: Callable[..., _T], *arguments: Any) -> Future[_T]:
        """Give a task to a pool of this size, which is started if need be."""
        with self._lock, _safe_path():
            if size != self._size:
                self._start(size)
            if not self.is_up(size):  # loky replaces those that have timed out
                self.started, self.has_loaded = time.monotonic(), False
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
        now = time.monotonic()
        self._work = [item for item in self._work if item[0] > now - _IDLE_SECONDS]
        self._work.append((now, seconds))

    @property
    def recent_work(self) -> float:
        """The seconds of such work, over as long as a worker would have stayed warm."""
        since = time.monotonic() - _IDLE_SECONDS
        return sum(seconds for ended, seconds in self._work if ended > since)

    def kill(self) -> None:
        """End the processes, even in the middle of a step."""
        if self._executor is not None:
            self._executor.shutdown(wait=True, kill_workers=True)
        self.forget()

    def _start(self, size: int) -> None:
        if self._executor is not None:
            self._executor.shutdown(wait=False)
        self._executor = loky.ProcessPoolExecutor(
            size, timeout=_IDLE_SECONDS, env=_SETTINGS, initializer=_restore_path
        )
        self._size, self._warm_until = size, 0.0
        self._executor.submit(int)  # so that loky has registered its own wait, and ours runs first
        threading._register_atexit(self._abandon_warming)  # type: ignore[attr-defined]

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
    with suppress(Exception):  # it recurs when the job is taken on, and is reported then
        pickle.loads(payload)
    gc.collect()
    gc.freeze()  # modules stay to the end, and searching them for garbage would delay the exit
