"""A ``torch.nn.Module`` as a `Policy`."""

import copy
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch.distributions import Distribution

from evaluators.data.batches import singles, stacked
from evaluators.policies.base import (
    ActAlone,
    Actions,
    ActTogether,
    Rows,
    Spaces,
    policy_seeds,
    row_by_row,
)
from evaluators.policies.function import function_facts, start_episode
from evaluators.policies.introspection import asks_for_rng
from evaluators.policies.network import NetworkPolicy
from evaluators.policies.outputs import Unreadable
from evaluators.policies.pytorch.distributions import action_probabilities, actions_from
from evaluators.policies.pytorch.inspection import (
    is_stock,
    refuse_fixed_training,
    takes_deterministic,
)
from evaluators.policies.pytorch.probing import ModuleAsFunction, numbers_of, refuse_wrong_axis
from evaluators.policies.pytorch.tensors import Placement, Tensors
from evaluators.policies.stages import PolicyInput, Stage, pipeline
from evaluators.seeding.generators import DrawWatch, isolated
from evaluators.seeding.seeds import Seeds
from mcp_gym.aliases import Action, Array, Observation


class ModulePolicy(NetworkPolicy):
    """A module of a batch of tensors, or else one that maps a numpy observation to an action.

    A probe finds out which, and sets ``batches``. It waits for the first real step, since the
    module may fail on a made-up observation, or read an env that has yet to be reset.
    """

    rounds_alike = True
    subject = "the module"
    example_call = "module.eval().requires_grad_(False)(torch.as_tensor(x, dtype=torch.float32))"

    def __init__(
        self, module: torch.nn.Module, spaces: Spaces, stages: Sequence[Stage], deterministic: bool
    ) -> None:
        refuse_fixed_training(module)
        super().__init__(
            spaces, function_facts(module), code=module, stages=stages, deterministic=deterministic
        )
        self.standard = is_stock(module, ("torch.nn.",))
        self.wants_rng = asks_for_rng(module)
        self.samples_itself = takes_deterministic(module)
        self._module = module
        self._options = {"deterministic": deterministic} if self.samples_itself else {}
        self._placement = Placement.of(module)
        self._as_function = ModuleAsFunction(module, spaces.action)
        self._is_probed = False
        self._gives_probabilities = False

    def for_episode(self, seeds: Seeds) -> ActAlone:
        if not self._is_probed:
            return self._probe_then_act_alone(seeds)
        if self.batches:
            return super().for_episode(seeds)
        return start_episode(self, self._as_function, self._stages, seeds)

    def for_lanes(self, width: int) -> ActTogether:
        if not self._is_probed:
            return self._probe_then_act_together(width)
        if self.batches:
            return super().for_lanes(width)
        return row_by_row(self)

    def for_states(self, count: int) -> ActTogether | None:
        if self.wants_rng:
            return None
        twin = copy.copy(self)
        twin._gives_probabilities = not self._deterministic
        return row_by_row(twin)

    def _output(self, batch: PolicyInput) -> object:
        return self._forward(self._placement.tensors(batch, self.spaces.observation))

    def _forward(self, tensors: Tensors) -> object:
        with torch.no_grad():  # only here, since the env or the cost may need gradients
            return self._module(tensors, **self._options)

    def _actions(self, output: object, rows: Rows) -> Array:
        if not isinstance(output, Distribution):
            return super()._actions(output, rows)
        # Even for a table, this refuses a distribution that does not fit the space.
        actions = actions_from(output, self.spaces.action, rows, self._deterministic)
        if self._gives_probabilities:
            return action_probabilities(output, self.spaces.action)
        return actions

    def _numbers(self, output: object) -> Array:
        if isinstance(output, Distribution):
            return numbers_of(output)
        return super()._numbers(output)

    def _checked_rows(self, array: Array, count: int) -> Array:
        was_squeezed = count == 1 and (array.ndim == 0 or len(array) != 1)
        if was_squeezed:
            return array[np.newaxis]
        return super()._checked_rows(array, count)

    def _probe_then_act_alone(self, seeds: Seeds) -> ActAlone:
        started: ActAlone | None = None

        def act(observation: Observation, fresh: bool, mask: Array | None) -> Action:
            nonlocal started
            if started is None:
                self._probe(observation)
                started = self.for_episode(seeds)
            return started(observation, fresh, mask)

        return act

    def _probe_then_act_together(self, width: int) -> ActTogether:
        started: ActTogether | None = None

        def act(rows: Rows) -> Actions:
            nonlocal started
            if started is None:
                self._probe(singles(rows.observations)[0])
                started = self.for_lanes(width)
            return started(rows)

        return act

    def _probe(self, observation: Observation) -> None:
        """Try the module on the numpy observation, and then on a batch of tensors."""
        if self._is_probed:  # by another lane, since this one was started
            return

        def first_step(function: Callable[..., object]) -> object:
            act = start_episode(self, function, self._stages, policy_seeds(0))
            return act(observation, True, None)

        with isolated(self.generators):
            try:
                self.batches = not self._as_function.gives_an_action(first_step)
                on_numpy = "it gives no action"
            except Exception as error:  # as most modules do, when they are given no tensor
                on_numpy = f"it raises {_summary(error)}"
            if self.batches:
                self._probe_tensors(observation, on_numpy)
        self._is_probed = True

    def _probe_tensors(self, observation: Observation, on_numpy: str) -> None:
        """Refuse a module that takes no batch either. ``on_numpy`` says what it did before."""
        if self.reset is not None:
            self.reset()
        space = self.spaces.observation
        prepare = pipeline(self._stages, 1)
        try:
            batch = prepare(stacked(space, [observation]), np.zeros(1, np.intp), np.ones(1, bool))
            tensors = self._placement.tensors(batch, space)
            with DrawWatch(self.generators) as watch:
                self._forward(copy.deepcopy(tensors))
            if watch.drew():
                self.samples_itself = True
            if isinstance(tensors, torch.Tensor) and tensors.ndim <= 2:
                refuse_wrong_axis(self._forward, tensors)
        except Unreadable as problem:
            raise self._refusal(problem) from None
        except Exception as error:
            failure = Unreadable(
                f"raises {_summary(error)} on a batch of tensors from {space}; on one numpy "
                f"observation {on_numpy}"
            )
            raise self._refusal(failure) from error


def _summary(error: Exception) -> str:
    last_line = str(error).strip().rpartition("\n")[2]  # TorchScript puts its traceback first
    return f"{type(error).__name__} ({last_line})"
