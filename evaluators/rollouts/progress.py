"""A progress bar that appears only on long runs, and only for a person."""

import time
from typing import Any

_PATIENCE = 2.0  # seconds


class Progress:
    def __init__(self) -> None:
        self._due: float | None = time.monotonic() + _PATIENCE
        self._bar: Any = None
        self._done = self._total = 0

    def expect(self, episodes: int) -> None:
        self._total += episodes

    def advance(self, episodes: int) -> None:
        self._done += episodes
        if self._due is not None and time.monotonic() > self._due:
            self._due = None
            self._show()
        if self._bar is not None:
            self._bar.update(self._bar.task_ids[0], completed=self._done, total=self._total)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()

    def _show(self) -> None:
        from rich import progress
        from rich.console import Console

        console = Console(stderr=True)
        if console.is_terminal or console.is_jupyter:
            columns = (*progress.Progress.get_default_columns(), progress.MofNCompleteColumn())
            self._bar = progress.Progress(*columns, console=console, transient=True)
            self._bar.add_task("Episodes")
            self._bar.start()
