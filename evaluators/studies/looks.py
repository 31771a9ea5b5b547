"""`Looks`: the sizes at which an audit or a gate may stop."""

from collections.abc import Callable

from evaluators.inference import spending
from evaluators.inference.spending import Look

#: The runner is told to expect this many times the next look, so that it starts workers in time.
EXPECTED_GROWTH = 4


class Looks:
    """The looks that are still to come, in order of size.

    Each has an error of its own, and a size that does not depend on the episodes that it reads. All
    but one are fixed in advance. That one is aimed at the size that the first look's episodes
    forecast, and leaves those episodes out.
    """

    def __init__(self, fixed: list[Look], error_for_aimed: float, most: int) -> None:
        self._ahead = list(fixed)
        self._error_for_aimed = error_for_aimed
        self._most = most

    @property
    def are_over(self) -> bool:
        return not self._ahead

    @property
    def next_size(self) -> int:
        return self._ahead[0].episodes

    def take(self) -> Look:
        return self._ahead.pop(0)

    def aim(self, seen: int, forecast: Callable[[float], int | None]) -> None:
        """Add the aimed look, unless that has been done or no error was kept for one.

        ``forecast`` maps its error to the episodes that would settle the question, judging by the
        ``seen`` ones, or to None if no number would.
        """
        error = self._error_for_aimed
        if not error:
            return
        needed = forecast(error) or self._most
        self._ahead = spending.with_aimed(self._ahead, seen, needed, error, self._most)
        self._error_for_aimed = 0.0
