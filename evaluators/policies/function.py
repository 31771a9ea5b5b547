"""A function of one observation."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from evaluators.data.batches import as_rows, single_for, singles, stacked
from evaluators.policies.base import (
    ActAlone,
    ActTogether,
    Policy,
    Spaces,
    asks_for_rng,
    function_name,
    reset_method,
    row_by_row,
)
from evaluators.policies.stages import Stage, pipeline
from evaluators.seeding.generators import seed_each
from evaluators.seeding.seeds import Seeds

_ONLY_LANE = np.zeros(1, np.intp)


class FunctionPolicy(Policy):
    """It may have any memory within an episode, since it follows one episode at a time."""

    batches = False

    def __init__(self, function: Callable[..., Any], spaces: Spaces, stages: Sequence[Stage]):
        super().__init__(spaces, {"kind": "function", "name": function_name(function)}, function)
        self._function, self._stages = function, stages
        self.reset, self.wants_rng = reset_method(function), asks_for_rng(function)

    def for_lanes(self, width: int) -> ActTogether:
        return row_by_row(self)

    def for_episode(self, seeds: Seeds) -> ActAlone:
        return start_episode(self, self._function, self._stages, seeds)


def start_episode(
    policy: Policy, function: Callable[..., Any], stages: Sequence[Stage], seeds: Seeds
) -> ActAlone:
    """Start a policy afresh, to act by a function of one observation."""
    seed_each(policy.generators, seeds.policy, "policy")
    if policy.reset is not None:
        policy.reset()
    space = policy.spaces.observation
    if policy.wants_rng:
        function = partial(function, rng=np.random.default_rng(seeds.policy))
    if not stages:
        own_copy = single_for(space)
        return lambda observation, fresh, mask: function(own_copy(observation))
    prepare = pipeline(stages, 1)

    def act(observation: Any, fresh: bool, mask: Any) -> Any:
        batch = prepare(stacked(space, [observation]), _ONLY_LANE, np.array([fresh]))
        return function(singles(as_rows(batch))[0])

    return act
