"""Finding how a module is meant to be called, by calling it on the first observation."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box
from torch.distributions import Distribution

from evaluators.data.batches import is_array
from evaluators.policies.outputs import Unreadable, as_array, is_tensor
from mcp_gym.aliases import Array

_ROUNDING = 0.02  # of half precision


class OfOneObservation:
    """A module as a function of one numpy observation, with gradients only if it needs them."""

    def __init__(self, module: torch.nn.Module, space: Space[Any]) -> None:
        self._module, self._space, self._needs_gradients = module, space, False

    def __call__(self, observation: Any, **options: Any) -> Any:
        action = self._output(observation, **options)
        if is_tensor(action) and is_array(self._space):
            array = as_array(action).reshape(self._space.shape or ())
            return array.copy() if array.ndim else array.item()
        return action

    def gives_an_action(self, output_of: Callable[[Callable[..., Any]], Any]) -> bool:
        """``output_of`` starts an episode, and shows its first observation to a function."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                output = output_of(self._output)
            except RuntimeError as error:
                if self._needs_gradients or "require grad" not in str(error):
                    raise
                self._needs_gradients = True
                return self.gives_an_action(output_of)
        return _is_one_action(output, self._space)

    def _output(self, observation: Any, **options: Any) -> Any:
        with torch.set_grad_enabled(self._needs_gradients):
            return self._module(observation, **options)


def _is_one_action(output: Any, space: Space[Any]) -> bool:
    if not is_array(space):
        return not isinstance(output, Distribution)
    is_listed = isinstance(output, tuple) and all(map(np.isscalar, output))
    try:
        array = as_array(list(output) if is_listed else output)
    except Unreadable:
        return False
    if array.size != math.prod(space.shape or ()):
        return False
    if isinstance(space, Box) or array.dtype.kind != "f":
        return True
    return not is_tensor(output) and not (array % 1).any()


def refuse_single_rows(forward: Callable[[Any], Any], batch: torch.Tensor) -> None:
    """Refuse a module that reads a batch of one otherwise than its row, as softmax(dim=0) does.

    Such a module would pass every check, on batches of one, and be another policy there.
    """
    first, again = (_numbers(forward(batch.clone())) for _ in range(2))
    if not first.size or not np.array_equal(first, again):  # it has memory or noise
        return
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            alone = _numbers(forward(batch[0].clone()))
    except Exception:  # it takes only batches
        return
    if alone.shape == first.shape and not np.allclose(alone, first, _ROUNDING, _ROUNDING):
        raise Unreadable(
            "gives one output for an observation alone and another for a batch of just that one, "
            "as happens with softmax(dim=0)",
            remedy="Make it work along the last axis, with dim=-1",
        )


def _numbers(output: Any) -> Array:
    """Numbers that stand for an output, or none if it has no plain ones."""
    if isinstance(output, Distribution):
        output = getattr(output, "probs", getattr(output, "loc", None))
    return as_array(output).ravel().copy() if is_tensor(output) else np.zeros(0)
