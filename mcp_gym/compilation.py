"""The one way in which loops are compiled. Importing this loads numba."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

import numba

_F = TypeVar("_F", bound=Callable[..., Any])
_T = TypeVar("_T")


def compiled(function: _F) -> _F:
    """Compile on first use, cache on disk if that can be written, and run without the GIL."""
    dispatcher = numba.njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # numba found no folder that it can write
        dispatcher.enable_caching()
        cache = dispatcher._cache
        cache.save_overload = _unless_disk_fails(cache.save_overload)
    result: _F = dispatcher
    return result


def _unless_disk_fails(save: Callable[..., None]) -> Callable[..., None]:
    def attempt(*arguments: Any) -> None:
        with suppress(OSError):
            save(*arguments)

    return attempt


def in_threads(work: Callable[[int, int], _T], size: int, pieces: int) -> list[_T]:
    """Call ``work(begin, end)`` on about ``pieces`` parts of a range, on all cores."""
    if pieces < 2:
        return [work(0, size)]
    edges = [size * i // pieces for i in range(pieces + 1)]
    with ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS) as threads:
        return list(threads.map(work, edges[:-1], edges[1:]))
