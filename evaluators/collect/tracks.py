"""`Track`: one signal, as the episode loops follow it."""

import sys
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from evaluators.collect.costs import StepCost
from evaluators.data.declarations import first_bad_cost
from evaluators.data.ranges import WHOLE_LINE
from evaluators.data.signals import When
from evaluators.data.target import Target
from mcp_gym.aliases import Range


@dataclass(frozen=True, eq=False)
class Track:
    """How to read a signal from each step, and what its total is.

    Attributes
    ----------
    longest
        The most steps that it can have a use for.
    cost_range
        What the user declared of one step's cost.
    when
        For an event, the steps at which it counts. None for a sum.
    fits_model
        Whether the env's tabular model, if it has one, determines it.
    """

    name: str
    reader: StepCost
    target: Target
    longest: int
    cost_range: Range = WHOLE_LINE
    when: When | None = None
    fits_model: bool = False

    @cached_property
    def finite_cost_range(self) -> Range:
        least, most = self.cost_range
        return max(least, -sys.float_info.max), min(most, sys.float_info.max)

    @cached_property
    def is_termination(self) -> bool:
        """Whether it is the event that the episode terminates, which any engine can tell."""
        return self.when is not None and self.reader.spec == "termination"

    @cached_property
    def reads_every_step(self) -> bool:
        """A function is always called, since it may count on seeing every step."""
        return self.reader.is_function or not (self.when is When.END or self.is_termination)

    def into_range(self, cost: float) -> float:
        """A cost that only rounding took out of its range, put back. Any other is an error."""
        if bad := first_bad_cost(np.array([cost]), self.cost_range, self.reader.spec == "reward"):
            raise ValueError(f"in the signal {self.name!r}, {bad[1]}")
        return min(max(cost, self.cost_range[0]), self.cost_range[1])

    def added(self, total: Any, value: Any, discount: Any) -> Any:
        """The total after one more step. Serves one episode, and arrays of them."""
        if self.when is None:
            return total + discount * value
        return value if self.when is When.END else np.maximum(total, value)
