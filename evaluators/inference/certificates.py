"""`Certificate`: an interval that holds a measure's true value, and its answer to a limit."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from evaluators.measures import Measure

#: For each ``side=``, whether each of its bounds is an upper one.
SIDES = {"both": (False, True), "upper": (True,), "lower": (False,)}


class Verdict(str, Enum):
    """The answer to an audit."""

    PASS = "pass"
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"

    def __str__(self) -> str:
        return str(self.value)


class WidthParts(NamedTuple):
    """Why an interval is as wide as it is. The parts add up to its width.

    Attributes
    ----------
    sampling
        What would remain if every episode were complete and none could be worse than those seen.
    truncation
        What unfinished episodes add.
    unseen
        What the rest of the range adds: episodes so rare that none was seen.
    """

    sampling: float
    truncation: float
    unseen: float


@dataclass(frozen=True)
class Certificate:
    """A measure's estimate, and an interval that holds its true value.

    Attributes
    ----------
    low, high
        The interval. A side that was not asked for is the end of what is possible.
    method
        The name of the bound.
    error
        The chance allowed for a side to miss, averaged over the sides.
    approximate
        True only for the bootstrap, which guarantees nothing.
    """

    measure: Measure
    estimate: float
    low: float
    high: float
    method: str
    error: float = field(repr=False)
    approximate: bool = field(default=False, repr=False)

    def width(self, side: str = "both") -> float:
        """The distance between the bounds, or from the estimate to one of them."""
        top = self.estimate if side == "lower" else self.high
        return top - (self.estimate if side == "upper" else self.low)

    def verdict(self, limit: float) -> Verdict:
        """Whether the measure is certainly at most ``limit``, certainly above it, or neither."""
        if self.approximate or self.low <= limit < self.high:
            return Verdict.INCONCLUSIVE
        return Verdict.PASS if self.high <= limit else Verdict.FAIL


def overall(verdicts: Iterable[Verdict]) -> Verdict:
    """One failed limit fails an audit; it passes only if every limit does."""
    found = set(verdicts)
    if Verdict.FAIL in found:
        return Verdict.FAIL
    return Verdict.PASS if found == {Verdict.PASS} else Verdict.INCONCLUSIVE
