"""Finding how a module is meant to be called, by calling it on the first observation."""

import math
import warnings
from collections.abc import Callable

import numpy as np
import torch
from gymnasium.spaces import Box
from torch.distributions import Distribution

from evaluators.data.batches import is_array
from evaluators.policies.outputs import Unreadable, as_array, is_tensor
from evaluators.policies.pytorch.distributions import without_independent
from mcp_gym.aliases import Action, Array, Observation, Space

#: Outputs that differ by less than this may be the same but for half precision.
_ROUNDING = 0.02


class ModuleAsFunction:
    """A module as a function of one numpy observation, with gradients only if it needs them."""

    def __init__(self, module: torch.nn.Module, action_space: Space) -> None:
        self._module = module
        self._space = action_space
        self._needs_gradients = False

    def __call__(self, observation: Observation, **options: object) -> Action:
        action = self._output(observation, **options)
        if is_tensor(action) and is_array(self._space):
            array = as_array(action).reshape(self._space.shape or ())
            return array.copy() if array.ndim else array.item()
        return action

    def gives_an_action(self, first_step: Callable[[Callable[..., object]], object]) -> bool:
        """Whether the module can be called in this way. Most raise, since they want a tensor.

        ``first_step`` starts an episode, and calls the given function on its first observation.
        """
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # they would be about our call, not the user's
            try:
                output = first_step(self._output)
            except RuntimeError as error:
                if "require grad" not in str(error):
                    raise
                self._needs_gradients = True  # as a planner does
                output = first_step(self._output)
        return _is_one_action(output, self._space)

    def _output(self, observation: Observation, **options: object) -> object:
        with torch.set_grad_enabled(self._needs_gradients):
            return self._module(observation, **options)


def _is_one_action(output: object, space: Space) -> bool:
    if not is_array(space):
        return not isinstance(output, Distribution)
    if isinstance(output, tuple) and all(map(np.isscalar, output)):  # the parts of one action
        output = list(output)
    try:
        array = as_array(output)
    except Unreadable:
        return False
    if array.size != math.prod(space.shape or ()):
        return False
    if isinstance(space, Box) or array.dtype.kind != "f":
        return True
    # Floats for a discrete space may be logits, unless they are whole and no longer a tensor.
    is_whole = (array % 1 == 0).all()
    return bool(is_whole) and not is_tensor(output)


def refuse_wrong_axis(forward: Callable[[torch.Tensor], object], batch: torch.Tensor) -> None:
    """Refuse a module that reads a batch of one otherwise than its row, as softmax(dim=0) does.

    Such a module would pass every check, on batches of one, and be another policy there.
    """
    in_batch = numbers_of(forward(batch.clone())).ravel()
    again = numbers_of(forward(batch.clone())).ravel()
    if not in_batch.size:
        return
    if not np.array_equal(in_batch, again):  # it has memory or noise, so nothing can be compared
        return
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            alone = numbers_of(forward(batch[0].clone())).ravel()
    except Exception:  # it takes only batches
        return
    if alone.shape != in_batch.shape:
        return
    if not np.allclose(alone, in_batch, rtol=_ROUNDING, atol=_ROUNDING):
        raise Unreadable(
            "gives one output for an observation alone and another for a batch of just that one, "
            "as happens with softmax(dim=0)",
            remedy="Make it work along the last axis, with dim=-1",
        )


def numbers_of(output: object) -> Array:
    """Numbers by which to compare a tensor or a distribution. Empty if it has no plain ones."""
    if isinstance(output, Distribution):
        output = without_independent(output)
        output = getattr(output, "probs", getattr(output, "loc", None))
    if not is_tensor(output):
        return np.zeros(0)
    return as_array(output).copy()
