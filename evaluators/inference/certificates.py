"""`Certificate`: an interval that holds a measure's true value, and its answer to a limit."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import NamedTuple

from evaluators.measures import Measure

#: For each ``side=``, whether each of its bounds is an upper one.
SIDES = {"both": (False, True), "upper": (True,), "lower": (False,)}


def side_name(upper: bool) -> str:
    return "upper" if upper else "lower"


class Verdict(str, Enum):
    """The answer to an audit. It equals its name as text, and is true only if it is a pass."""

    PASS = "pass"
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"

    def __str__(self) -> str:
        return str(self.value)

    def __bool__(self) -> bool:
        return self is Verdict.PASS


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
    share
        If it is not 0, the interval is for a clipped cost, in which this share of the totals at
        each end is replaced by the most extreme of the rest.
    clipped
        The certificate for such a cost, where a side of this one is infinite for want of a range.
    signal
        The signal's name, if the numbers are in that signal's own units.
    """

    measure: Measure
    estimate: float
    low: float
    high: float
    method: str
    error: float = field(repr=False)
    approximate: bool = field(default=False, repr=False)
    share: float = field(default=0.0, kw_only=True)
    clipped: "Certificate | None" = field(default=None, repr=False, kw_only=True)
    signal: str = field(default="", repr=False, kw_only=True)

    def negated(self) -> "Certificate":
        """The same for the negated cost, which is the return."""
        if not self.measure.in_cost_units:
            return self
        # Subtracting from zero never gives −0.0.
        return replace(
            self,
            estimate=0.0 - self.estimate,
            low=0.0 - self.high,
            high=0.0 - self.low,
            clipped=self.clipped and self.clipped.negated(),
        )

    def width(self, side: str = "both") -> float:
        """The distance between the bounds, or from the estimate to one of them."""
        if side == "upper":
            return self.high - self.estimate
        if side == "lower":
            return self.estimate - self.low
        return self.high - self.low

    def verdict(self, limit: float, *, at_least: bool = False) -> Verdict:
        """Whether the measure is certainly at most ``limit``, certainly is not, or neither.

        With ``at_least``, the question is whether it is at least ``limit``.
        """
        if self.approximate:
            return Verdict.INCONCLUSIVE
        if at_least:
            return at_most(-self.high, -self.low, -limit)
        return at_most(self.low, self.high, limit)


def at_most(low: float, high: float, limit: float) -> Verdict:
    """Whether a value in [low, high] is certainly at most ``limit``, is not, or may be."""
    if high <= limit:
        return Verdict.PASS
    if low <= limit:
        return Verdict.INCONCLUSIVE
    return Verdict.FAIL


def overall(verdicts: Iterable[Verdict]) -> Verdict:
    """One failed limit fails an audit; it passes only if every limit does."""
    found = set(verdicts)
    if Verdict.FAIL in found:
        return Verdict.FAIL
    return Verdict.PASS if found == {Verdict.PASS} else Verdict.INCONCLUSIVE
