"""A ``torch.nn.Module`` as a `Policy`."""

import copy
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch.distributions import Distribution

from evaluators.data.batches import singles, stacked
from evaluators.policies.base import (
    ActAlone,
    ActTogether,
    Rows,
    Spaces,
    asks_for_rng,
    function_name,
    has_parameter,
    row_by_row,
)
from evaluators.policies.function import start_episode
from evaluators.policies.network import NetworkPolicy
from evaluators.policies.outputs import Unreadable
from evaluators.policies.pytorch.code import is_stock, refuse_fixed_training
from evaluators.policies.pytorch.laws import law_actions, law_chances
from evaluators.policies.pytorch.probing import OfOneObservation, refuse_single_rows
from evaluators.policies.pytorch.tensors import Placement
from evaluators.policies.stages import Stage, pipeline
from evaluators.seeding.generators import DrawWatch, isolated
from evaluators.seeding.seeds import Seeds
from mcp_gym.aliases import Array

_ANY_SEEDS = Seeds(0, 0, 0, 0, 0, 0, 0)


class ModulePolicy(NetworkPolicy):
    """It is given batches of tensors, unless it turns one numpy observation into an action.

    Which of the two is found at its first step, since a made-up observation may be one that it
    cannot act on, and since it may read an env that has yet to be reset.
    """

    rounds_alike = True
    noun = "the module"
    call = "module.eval().requires_grad_(False)(torch.as_tensor(x, dtype=torch.float32))"

    def __init__(
        self, module: torch.nn.Module, spaces: Spaces, stages: Sequence[Stage], deterministic: bool
    ) -> None:
        refuse_fixed_training(module)
        facts = {"kind": "function", "name": function_name(module)}
        super().__init__(module, facts, spaces, stages, deterministic)
        self._module, self._placement = module, Placement.of(module)
        self._of_one = OfOneObservation(module, spaces.action)
        self.standard = is_stock(module, ("torch.nn.",))
        self.wants_rng = asks_for_rng(module)
        self.samples_itself = has_parameter(getattr(module, "forward", module), "deterministic")
        self._options = {"deterministic": deterministic} if self.samples_itself else {}
        self._is_probed = self._gives_chances = False

    def for_episode(self, seeds: Seeds) -> ActAlone:
        if not self._is_probed:
            start = cache(lambda: self.for_episode(seeds))

            def act(observation: Any, fresh: bool, mask: Any) -> Any:
                self._probe(observation)
                return start()(observation, fresh, mask)

            return act
        if self.batches:
            return super().for_episode(seeds)
        return start_episode(self, self._of_one, self._stages, seeds)

    def for_lanes(self, width: int) -> ActTogether:
        if not self._is_probed:
            start = cache(lambda: self.for_lanes(width))

            def act(rows: Rows) -> Any:
                self._probe(singles(rows.observations)[0])
                return start()(rows)

            return act
        return super().for_lanes(width) if self.batches else row_by_row(self)

    def for_states(self, count: int) -> ActTogether:
        twin = copy.copy(self)
        twin._gives_chances = not self._deterministic
        return row_by_row(twin)

    def _output(self, batch: Any) -> Any:
        return self._forward(self._placement.tensors(batch, self.spaces.observation))

    def _forward(self, tensors: Any) -> Any:
        with torch.no_grad():  # only here, since the env or the cost may need gradients
            return self._module(tensors, **self._options)

    def _actions(self, output: Any, rows: Rows) -> Array:
        if not isinstance(output, Distribution):
            return super()._actions(output, rows)
        actions = law_actions(output, self.spaces.action, rows, self._deterministic)
        return law_chances(output, self.spaces.action) if self._gives_chances else actions

    def _by_row(self, array: Array, count: int) -> Array:
        was_squeezed = count == 1 and array.shape[:1] != (1,)
        return super()._by_row(array[None] if was_squeezed else array, count)

    def _probe(self, observation: Any) -> None:
        if self._is_probed:
            return

        def output_of(function: Callable[..., Any]) -> Any:
            return start_episode(self, function, self._stages, _ANY_SEEDS)(observation, True, None)

        with isolated(self.generators):
            try:
                self.batches = not self._of_one.gives_an_action(output_of)
                on_numpy = "it gives no action"
            except Exception as error:  # as most modules do, when they are given no tensor
                on_numpy = f"it raises {_summary(error)}"
            if self.batches:
                self._probe_tensors(observation, on_numpy)
        self._is_probed = True

    def _probe_tensors(self, observation: Any, on_numpy: str) -> None:
        if self.reset is not None:
            self.reset()
        space, prepare = self.spaces.observation, pipeline(self._stages, 1)
        try:
            batch = prepare(stacked(space, [observation]), np.zeros(1, np.intp), np.ones(1, bool))
            tensors = self._placement.tensors(batch, space)
            with DrawWatch(self.generators) as watch:
                self._forward(copy.deepcopy(tensors))
            self.samples_itself |= watch.drew()
            if isinstance(tensors, torch.Tensor) and tensors.ndim <= 2:
                refuse_single_rows(self._forward, tensors)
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
