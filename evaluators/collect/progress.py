"""A progress bar that appears only on long runs, and only for a person."""

import sys
import time
from typing import Any

_PATIENCE = 2.0  # seconds


class Progress:
    def __init__(self) -> None:
        watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self._due = time.monotonic() + _PATIENCE if watched else float("inf")
        self._bar: Any = None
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
            from tqdm import tqdm

            self._bar = tqdm(total=self._total, initial=self._done, unit=" episodes", leave=False)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
