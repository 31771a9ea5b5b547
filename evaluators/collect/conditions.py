"""What a step says of an event: by an info key, termination, a comparison or a user's function."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from evaluators.collect.costs import StepCost, as_number
from evaluators.data.events import NO, UNSAID, YES, Criterion
from evaluators.simulators.base import Info, Step
from evaluators.simulators.infos import numbers_under
from mcp_gym.aliases import Array, Floats


@dataclass(frozen=True)
class Condition(StepCost):
    """The source of an `Event`. Its value at a step is `UNSAID`, `NO` or `YES`."""

    def __post_init__(self) -> None:
        if self.is_function:
            return
        is_text = isinstance(self.spec, str)
        compares_reward = is_text and self.criterion.subject == "reward" and self.spec != "reward"
        if not (is_text and (compares_reward or self.key or self.spec == "termination")):
            raise (ValueError if is_text else TypeError)(
                "an event must be 'info:KEY', 'termination', a comparison such as 'reward <= -100' "
                f"or 'info:speed > 3', or a function as for a cost, got {self.spec!r}"
            )

    @cached_property
    def criterion(self) -> Criterion:
        return Criterion("") if self.is_function else Criterion.of(self.spec)

    @cached_property
    def key(self) -> str:
        subject = self.criterion.subject
        return subject.removeprefix("info:") if subject.startswith("info:") else ""

    @property
    def words(self) -> str:
        if self.is_function:
            return self.criterion.words(f"{self.function_name}()")
        if self.spec == "termination":
            return "the env terminates"
        return self.criterion.words(f"info[{self.key!r}]" if self.key else "the reward")

    def of_one(
        self, before: Any, action: Any, reward: Any, after: Any, terminated: bool, info: Info
    ) -> float:
        if self.is_function:
            value = self.call(before, action, reward, after, terminated, info)
        elif self.key:
            value = info.get(self.key)
            if value is None:
                return UNSAID
        else:
            value = terminated if self.spec == "termination" else reward
        value = as_number(value, "value of an event")
        if math.isnan(value):
            raise ValueError(f"cannot tell whether {self.words}, since the value is NaN")
        return YES if self.criterion.holds(value) else NO

    def of_many(self, before: Array, actions: Any, step: Step) -> Floats:
        if self.spec == "termination":
            return np.where(step.terminated, YES, NO)
        values: Floats | None = step.rewards
        given: Any = True
        if self.is_function:
            values = self._at_once(before, actions, step)
        elif self.key:
            values, given = numbers_under(self.key, step.infos) or (None, None)
        if values is None or (np.isnan(values) & given).any():  # a NaN is refused there
            return self._row_by_row(before, actions, step)
        return np.where(given, np.where(self.criterion.holds(values), YES, NO), UNSAID)
