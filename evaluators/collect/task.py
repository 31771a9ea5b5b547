"""`Task`: what an episode is to be, whichever way it is run."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from evaluators.collect.costs import Cost
from evaluators.data.declarations import first_bad_cost
from evaluators.data.target import Target
from evaluators.policies.base import Policy
from evaluators.seeding.held import holds_any
from evaluators.simulators.base import Info
from mcp_gym.aliases import Range
from mcp_gym.chain import CUT_SHORT
from mcp_gym.processes import DecisionProcess
from mcp_gym.resets import ResetPolicy


class Outlook:
    """By an episode's age: its discount, and the most that it can still pay."""

    def __init__(self, target: Target, steps: int) -> None:
        self.discount, self.rows, rest = target.remainder.by_age(np.arange(steps + 1))
        self.rest = np.ascontiguousarray(rest[1])
        self.ahead = np.ascontiguousarray(target.remainder.table[1])

    @cached_property
    def discounts(self) -> list[float]:
        """As Python numbers, which are quicker to use one at a time."""
        return list(self.discount.tolist())

    def ceiling(self, total: Any, age: Any, state: Any) -> Any:
        """The most that an episode can come to. Serves one episode, and arrays of them."""
        return total + self.discount[age] * self.ahead[self.rows[age], state] + self.rest[age]


@dataclass(frozen=True, eq=False)
class Task:
    """One policy, one cost and the rules for ending an episode.

    Attributes
    ----------
    cost_range
        What the user declared of one step's cost.
    longest
        The most steps that any episode may take.
    episodic
        Whether the env's own truncation completes an episode.
    whole_games
        Whether an episode may hold several lives.
    chain
        The cost process of the env under the policy, if both are tables.
    """

    target: Target
    policy: Policy
    cost: Cost
    cost_range: Range
    longest: int
    episodic: bool
    whole_games: bool = False
    reset_policy: ResetPolicy | None = None
    chain: DecisionProcess | None = None
    _outlooks: dict[int, Outlook] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_outlooks": {}}

    @cached_property
    def by_state(self) -> bool:
        """Whether observations are the states that the remainder goes by."""
        return bool(self.target.remainder.table.shape[2] > 1)

    @cached_property
    def finite_cost_range(self) -> Range:
        return max(self.cost_range[0], -sys.float_info.max), min(
            self.cost_range[1], sys.float_info.max
        )

    @property
    def generators(self) -> list[Any]:
        return [*self.policy.generators, *self.cost.generators]

    def holds(self, layers: Iterable[object]) -> bool:
        """Whether the user's policy or cost function can reach any of an env's layers."""
        policy = None if self.policy.standard else self.policy.code
        return holds_any([policy, self.cost.spec], layers)

    def outlook(self, steps: int) -> Outlook:
        if steps not in self._outlooks:
            self._outlooks[steps] = Outlook(self.target, steps)
        return self._outlooks[steps]

    def into_range(self, cost: float) -> float:
        """A cost that only rounding took out of its range, put back. Any other is an error."""
        if bad := first_bad_cost(np.array([cost]), self.cost_range):
            raise ValueError(bad[1])
        return min(max(cost, self.cost_range[0]), self.cost_range[1])

    def is_complete(self, terminated: bool, truncated: bool, info: Info, age: int) -> bool:
        """Whether an episode that stops here has nothing more to pay."""
        if terminated or not self.episodic:
            return bool(terminated)
        if not truncated and age >= self.target.remainder.horizon:
            raise ValueError(
                f"an episode went on past the env's time limit of {age} steps, so a wrapper must "
                "hide it; pass horizon= with the true length"
            )
        return bool(truncated) and not info.get(CUT_SHORT, False)
