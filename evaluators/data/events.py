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

#: What a step says of an event. In this order, so that the greatest sums up an episode.
UNSAID, NO, YES = 0.0, 1.0, 2.0
_PAID_ONCE = StepRange((0.0, 0.0), (0.0, 1.0))


_SIGNS: dict[str, Callable[[Any, Any], Any]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
}
_COMPARISON = re.compile(rf"(.+?)\s*({'|'.join(_SIGNS)})\s*([-+]?[\d.]+(?:e[-+]?\d+)?)", re.I)


class Criterion(NamedTuple):
    """A comparison of ``subject`` with a number. A bare subject is compared with 0."""

    subject: str
    sign: str = "!="
    number: float = 0.0

    @classmethod
    def of(cls, text: str) -> "Criterion":
        if match := _COMPARISON.fullmatch(text.strip()):
            return cls(match[1], match[2], float(match[3]))
        return cls(text.strip())

    def holds(self, value: Any) -> Any:
        return _SIGNS[self.sign](value, self.number)

    @property
    def is_bare(self) -> bool:
        return (self.sign, self.number) == ("!=", 0)

    def words(self, subject: str) -> str:
        if self.is_bare:
            return f"{subject} is true"
        return f"{subject} {self.sign} {self.number:.10g}"


def describe_event(what: str, when: When, steps: str) -> str:
    """``what`` is a clause, such as "the reward <= -100", and ``steps`` is a `period`."""
    return f"{what} at {'the last' if when is When.END else 'any'} step of {steps}"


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
            ended = ended | happened
        else:
            happened &= ended | (lengths >= self.remainder.horizon)
        sample = super().sample(happened.astype(np.float64), lengths, ended, None, first)
        return replace(sample, is_event=True)
