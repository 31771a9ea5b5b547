"""A progress bar that appears only on long runs, and only in a terminal or a notebook."""

import math
import sys
import time
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from tqdm import tqdm

_PATIENCE = 2.0  # seconds


class Progress:
    """Counts finished episodes. Close it afterwards.

    The bar is built only when it is due, rather than with tqdm's ``delay`` and ``disable``. Even a
    disabled bar starts a thread and fixes multiprocessing's start method, after which the user's
    own ``set_start_method`` raises.
    """

    def __init__(self) -> None:
        self._due = time.monotonic() + _PATIENCE if _is_watched() else math.inf
        self._bar: tqdm[NoReturn] | None = None
        self._done = 0
        self._total: int | None = None

    def expect(self, episodes: int) -> None:
        """Say how many there will be in all. A run that does not know shows only a count."""
        self._total = episodes

    def advance(self, episodes: int) -> None:
        self._done += episodes
        if self._bar is not None:
            self._bar.update(episodes)
        elif time.monotonic() > self._due:
            from tqdm import tqdm  # here, so that workers and short runs do not load it

            self._bar = tqdm(total=self._total, initial=self._done, unit=" episodes", leave=False)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def _is_watched() -> bool:
    in_notebook = "ipykernel" in sys.modules
    in_terminal = sys.stderr is not None and sys.stderr.isatty()
    return in_notebook or in_terminal
