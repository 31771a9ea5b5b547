"""Compiling loops with numba, and running them on all cores. Importing this loads numba."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

import numba

_F = TypeVar("_F", bound=Callable[..., object])
_T = TypeVar("_T")


def compiled(function: _F) -> _F:
    """Compile on first use, cache on disk if that can be written, and run without the GIL."""
    dispatcher = numba.njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # numba found no folder that it can write
        dispatcher.enable_caching()
        # A full disk must not fail a call that has already been compiled.
        cache = dispatcher._cache
        cache.save_overload = _ignoring_disk_errors(cache.save_overload)
    result: _F = dispatcher
    return result


def _ignoring_disk_errors(save: Callable[..., None]) -> Callable[..., None]:
    def try_to_save(*arguments: object) -> None:
        with suppress(OSError):
            save(*arguments)

    return try_to_save


def in_threads(work: Callable[[int, int], _T], size: int, pieces: int) -> list[_T]:
    """Cut ``range(size)`` into even pieces, and return ``work(begin, end)`` for each in order."""
    if pieces < 2:
        return [work(0, size)]
    edges = [size * piece // pieces for piece in range(pieces + 1)]
    with ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS) as threads:
        return list(threads.map(work, edges[:-1], edges[1:]))
