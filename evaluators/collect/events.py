"""Whether an event happens at a step: by an info key, termination, a comparison or a function."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import SupportsFloat

import numpy as np

from evaluators.collect.costs import CostReader, as_number, info_key
from evaluators.data.events import NO, UNSAID, YES, Criterion
from evaluators.simulators.base import Step
from evaluators.simulators.infos import numbers_under
from mcp_gym.aliases import Action, Array, Bools, Floats, Info, Observation


@dataclass(frozen=True)
class EventReader(CostReader):
    """Reads an `Event` from each step: `YES`, `NO`, or `UNSAID` if info lacks its key."""

    def __post_init__(self) -> None:
        if self.is_function:
            return
        if isinstance(self.spec, str):
            compares_reward = self.criterion.subject == "reward" and self.spec != "reward"
            if compares_reward or self.key or self.spec == "termination":
                return
        self._refuse_spec(
            "an event must be 'info:KEY', 'termination', a comparison such as 'reward <= -100' "
            "or 'info:speed > 3', or a function as for a cost"
        )

    @cached_property
    def criterion(self) -> Criterion:
        """The number that is read, and the comparison that it must meet."""
        if self.is_function:
            return Criterion("")
        return Criterion.of(self.spec)

    @cached_property
    def key(self) -> str:
        return info_key(self.criterion.subject)

    @property
    def words(self) -> str:
        if self.is_function:
            return self.criterion.words(f"{self.function_name}()")
        if self.spec == "termination":
            return "the env terminates"
        if self.key:
            return self.criterion.words(f"info[{self.key!r}]")
        return self.criterion.words("the reward")

    def of_one(
        self,
        before: Observation,
        action: Action,
        reward: SupportsFloat,
        after: Observation,
        terminated: bool,
        info: Info,
    ) -> float:
        if self.is_function:
            value = self.call(before, action, reward, after, terminated, info)
        elif self.key:
            value = info.get(self.key)
            if value is None:
                return UNSAID
        elif self.spec == "termination":
            value = terminated
        else:
            value = reward
        number = as_number(value, "value of an event")
        if math.isnan(number):
            raise ValueError(f"cannot tell whether {self.words}, since the value is NaN")
        return YES if self.criterion.holds(number) else NO

    def of_many(self, before: Array, actions: Array | Sequence[Action], step: Step) -> Floats:
        if self.spec == "termination":
            return np.where(step.terminated, YES, NO)
        found = self._numbers(before, actions, step)
        if found is None:
            return self._row_by_row(before, actions, step)
        numbers, given = found
        if (np.isnan(numbers) & given).any():
            return self._row_by_row(before, actions, step)  # which refuses the NaN
        answers = np.where(self.criterion.holds(numbers), YES, NO)
        return np.where(given, answers, UNSAID)

    def _numbers(
        self, before: Array, actions: Array | Sequence[Action], step: Step
    ) -> tuple[Floats, Bools | bool] | None:
        """The number that each lane compares and whether it has one, if they come as an array."""
        if self.key:
            return numbers_under(self.key, step.infos)
        if not self.is_function:
            return step.rewards, True
        numbers = self._at_once(before, actions, step)
        return None if numbers is None else (numbers, True)
