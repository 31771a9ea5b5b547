"""What a certificate rests on, and where each part of that came from."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum

from evaluators.data.ranges import negated, span
from mcp_gym.aliases import Range


class Origin(str, Enum):
    """Why something is believed. The value is how a report says so."""

    DECLARED = "declared"
    DEFINITION = "by definition"
    ENV = "from the env"
    SOURCE = "from the env's source"
    MODEL = "from the env's tabular model"


class Claim(str, Enum):
    """What an assumption is about."""

    STEP_RANGE = "step range"
    STEP_TAIL = "step tail"
    TOTAL_RANGE = "total range"
    TOTAL_TAIL = "total tail"
    #: Anything else, such as what a log is trusted to hold.
    OTHER = "other"


@dataclass(frozen=True)
class Assumption:
    """One premise of a certificate.

    A range has ``bounds``, and ``detail`` then names the policies that it holds for, if not all.
    For any other claim, ``detail`` is its content.
    """

    claim: Claim
    origin: Origin | None = None
    bounds: Range | None = None
    detail: str = ""

    @classmethod
    def stated(cls, sentence: str) -> "Assumption":
        """A premise that is given as a whole sentence."""
        return cls(Claim.OTHER, detail=sentence)

    def __str__(self) -> str:
        if self.origin is None:
            return self.detail
        content = self.detail if self.bounds is None else span(self.bounds)
        return f"{self._subject} {content} ({self.origin.value})."

    def in_rewards(self) -> str:
        """The sentence, for a cost that is a negated reward."""
        if self.origin is None or self.bounds is None:
            return str(self)
        subject = self._subject.replace("costs", "earns").replace("total", "return")
        return f"{subject} {span(negated(self.bounds))} ({self.origin.value})."

    @property
    def _subject(self) -> str:
        if self.claim is Claim.STEP_RANGE:
            return "A step costs"
        if self.claim is Claim.STEP_TAIL:
            return "Each step pays"
        if self.claim is Claim.TOTAL_RANGE and self.detail:
            return f"Under {self.detail}, the total is"
        return "An episode's total is"


def limit_each_step(premises: Iterable[Assumption]) -> bool:
    """Whether a step's cost has a top. The total then lacks one only for want of a horizon."""
    ranges = [premise.bounds for premise in premises if premise.claim is Claim.STEP_RANGE]
    return any(bounds is not None and math.isfinite(bounds[1]) for bounds in ranges)
