"""Events as costs: 1 if the event happens in an episode, and 0 if it does not."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from evaluators.data.assumptions import Assumption
from evaluators.data.sample import CostSample
from evaluators.data.signals import When
from evaluators.data.target import Target
from mcp_gym.aliases import Bools, Floats, Ints
from mcp_gym.remainders import Remainder, StepRange

# What a step says of an event. They rise in this order, so that the greatest sums up an episode.
UNSAID = 0.0  # the step's info lacks the event's key
NO = 1.0
YES = 2.0

# As a cost, an event pays nothing until the episode ends, and then 0 or 1.
_PAID_ONCE = StepRange((0.0, 0.0), (0.0, 1.0))

_SIGNS: dict[str, Callable[[Any, Any], Any]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
}
_SIGNS_THAT_ALLOW_EQUALITY = ("<=", ">=", "==")
_SIGN = "|".join(_SIGNS)
_NUMBER = r"[-+]?[\d.]+(?:e[-+]?\d+)?"
_COMPARISON = re.compile(rf"(.+?)\s*({_SIGN})\s*({_NUMBER})", re.IGNORECASE)


class Criterion(NamedTuple):
    """A comparison of ``subject`` with a number. A bare subject is compared with 0."""

    subject: str
    sign: str = "!="
    number: float = 0.0

    @classmethod
    def of(cls, text: str) -> "Criterion":
        """Read a text such as ``"reward <= -100"`` or ``"info:crashed"``."""
        match = _COMPARISON.fullmatch(text.strip())
        if match is None:
            return cls(text.strip())
        subject, sign, number = match.groups()
        return cls(subject, sign, float(number))

    def holds(self, value: Any) -> Any:
        """The comparison, for a number or for an array of any library."""
        holds = _SIGNS[self.sign](value, self.number)
        if self.number.is_integer():
            return holds
        # An env that pays −0.7 in float32 pays −0.699999988, which must count as equal to −0.7.
        in_single_precision = float(np.float32(self.number)) or self.number  # unless it underflows
        if self.sign in _SIGNS_THAT_ALLOW_EQUALITY:
            return holds | (value == in_single_precision)
        return holds & (value != in_single_precision)

    @property
    def is_bare(self) -> bool:
        return self.sign == "!=" and self.number == 0

    def words(self, subject: str) -> str:
        if self.is_bare:
            return f"{subject} is true"
        return f"{subject} {self.sign} {self.number:.10g}"


def describe_event(what: str, when: When, steps: str) -> str:
    """``what`` is a clause, such as "the reward <= -100", and ``steps`` is a `period`."""
    which = "the last" if when is When.END else "any"
    return f"{what} at {which} step of {steps}"


@dataclass(frozen=True, eq=False)
class EventTarget(Target):
    """An event is never discounted, and an unfinished episode leaves it open."""

    when: When = When.EVER

    @classmethod
    def of(
        cls, when: When, steps: float, words: str, premises: tuple[Assumption, ...] = ()
    ) -> "EventTarget":
        return cls(Remainder(1.0, steps, _PAID_ONCE), words, premises, when=when)

    def sample(
        self, sums: Floats, lengths: Ints, ended: Bools, states: Ints | None = None, first: int = 0
    ) -> CostSample:
        """``sums`` are the greatest or the last of what each episode's steps said."""
        happened = sums == YES
        if self.when is When.EVER:
            ended = ended | happened  # once it has happened, no later step matters
        else:
            # The last step that was run counts only if it is the episode's last.
            happened &= ended | (lengths >= self.remainder.horizon)
        sample = super().sample(happened.astype(np.float64), lengths, ended, None, first)
        return replace(sample, is_event=True)
