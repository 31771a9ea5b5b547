"""A function of one observation."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from evaluators.data.batches import as_rows, single_for, singles, stacked
from evaluators.policies.base import ActAlone, ActTogether, Policy, Spaces, row_by_row
from evaluators.policies.introspection import (
    asks_for_rng,
    function_name,
    has_parameter,
    refuse_hidden_reset,
    reset_method,
    told_to_sample,
)
from evaluators.policies.stages import Stage, pipeline
from evaluators.seeding.generators import seed_each
from evaluators.seeding.seeds import Seeds
from mcp_gym.aliases import Action, Array, Observation

_ONLY_LANE = np.zeros(1, np.intp)


class FunctionPolicy(Policy):
    """A function of one observation. It follows one episode at a time, so it may have memory."""

    batches = False

    def __init__(
        self,
        function: Callable[..., Action],
        spaces: Spaces,
        stages: Sequence[Stage],
        deterministic: bool = True,
    ) -> None:
        refuse_hidden_reset(function)
        super().__init__(spaces, function_facts(function), code=function)
        self.reset = reset_method(function)
        self.wants_rng = asks_for_rng(function)
        self.follows_deterministic = has_parameter(function, "deterministic")
        self._function = function if deterministic else told_to_sample(function)
        self._stages = stages

    def for_lanes(self, width: int) -> ActTogether:
        return row_by_row(self)

    def for_episode(self, seeds: Seeds) -> ActAlone:
        return start_episode(self, self._function, self._stages, seeds)


def function_facts(code: object) -> dict[str, object]:
    """What a record says of a policy that is known only by the name of its code."""
    return {"kind": "function", "name": function_name(code)}


def start_episode(
    policy: Policy, function: Callable[..., Action], stages: Sequence[Stage], seeds: Seeds
) -> ActAlone:
    """`Policy.for_episode`, for a policy that acts by a function of one observation."""
    seed_each(policy.generators, seeds.policy, "policy")
    if policy.reset is not None:
        policy.reset()
    if policy.wants_rng:
        function = partial(function, rng=np.random.default_rng(seeds.policy))
    space = policy.spaces.observation
    if not stages:  # the usual case, which needs no batch
        copy_of = single_for(space)
        return lambda observation, fresh, mask: function(copy_of(observation))
    prepare = pipeline(stages, 1)

    def act(observation: Observation, fresh: bool, mask: Array | None) -> Action:
        batch = prepare(stacked(space, [observation]), _ONLY_LANE, np.array([fresh]))
        (prepared,) = singles(as_rows(batch))
        return function(prepared)

    return act
