"""`Track`: one signal, as the episode loops follow it."""

import sys
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from evaluators.collect.costs import CostReader
from evaluators.data.declarations import first_bad_cost
from evaluators.data.ranges import WHOLE_LINE
from evaluators.data.signals import When
from evaluators.data.target import Target
from mcp_gym.aliases import Floats, Range

_Values = TypeVar("_Values", float, Floats)


@dataclass(frozen=True, eq=False)
class Track:
    """How to read a signal from each step, and how its steps add up.

    Attributes
    ----------
    target
        What an episode's total means, and the range that it lies in.
    longest
        The most steps of an episode that are worth running for it.
    cost_range
        What the user declared of one step's cost.
    when
        For an event, the steps at which it counts. None for a sum.
    fits_model
        Whether the env has a model that determines it.
    """

    name: str
    reader: CostReader
    target: Target
    longest: int
    cost_range: Range = WHOLE_LINE
    when: When | None = None
    fits_model: bool = False

    @cached_property
    def finite_cost_range(self) -> Range:
        """So that one comparison with it also catches an infinite cost."""
        least, most = self.cost_range
        return max(least, -sys.float_info.max), min(most, sys.float_info.max)

    @cached_property
    def is_termination(self) -> bool:
        """Whether it is the event that the episode terminates, which any engine can tell."""
        return self.when is not None and self.reader.spec == "termination"

    @cached_property
    def reads_every_step(self) -> bool:
        """Whether it needs more than an episode's last step."""
        if self.reader.is_function:  # which may count on being called at every step
            return True
        return not (self.when is When.END or self.is_termination)

    def into_range(self, cost: float) -> float:
        """A cost that only rounding took out of its range, put back. Any other is an error."""
        bad = first_bad_cost(np.array([cost]), self.cost_range, self.reader.spec == "reward")
        if bad is not None:
            _, complaint = bad
            raise ValueError(f"in the signal {self.name!r}, {complaint}")
        least, most = self.cost_range
        return min(max(cost, least), most)

    def added(self, total: _Values, value: _Values, discount: _Values) -> _Values:
        """The total after one more step, for one episode or an array of them."""
        if self.when is None:
            return total + discount * value
        if self.when is When.END:
            return value
        so_far: _Values = np.maximum(total, value)  # UNSAID < NO < YES
        return so_far
