"""How likely a torch distribution is to give each logged action."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch.distributions import Categorical, Distribution, OneHotCategorical
from torch.distributions.constraints import Constraint

from evaluators.policies.logged_steps import NO_DENSITY, LoggedSteps, logarithms, matches
from evaluators.policies.modes import in_eval_mode
from evaluators.policies.outputs import as_array
from evaluators.policies.pytorch.distributions import category_count, mode_of, without_independent
from evaluators.policies.pytorch.inspection import refuse_fixed_training, takes_deterministic
from evaluators.policies.pytorch.tensors import Placement
from evaluators.policies.stages import PolicyInput
from mcp_gym.aliases import Array, Floats

# Rounding lets a few continuous actions tie for the least or the greatest. More ties than both of
# these show a point mass there.
_FEW_TIES = 4
_SHARE_OF_TIES = 1e-5


@contextmanager
def as_batch_function(
    module: torch.nn.Module, deterministic: bool
) -> Iterator[Callable[[PolicyInput], object]]:
    """The module in eval mode, as a function of a numpy batch."""
    refuse_fixed_training(module)
    options = {"deterministic": deterministic} if takes_deterministic(module) else {}
    placement = Placement.of(module)
    with in_eval_mode(module), torch.no_grad():
        yield lambda batch: module(placement.tensors(batch, None), **options)


def check_actions(
    distribution: Distribution, name: str, choices: LoggedSteps, deterministic: bool
) -> None:
    """Refuse logged actions of another kind than the distribution's.

    A probability over a density, or the reverse, is no likelihood ratio.
    """
    if _support(distribution).is_discrete:
        choices.require_whole_actions(f"{name} takes discrete ones")
        count = _action_count(distribution)
        if count is not None:
            choices.require_actions_under(count, f"{name} chooses among {count}")
        return
    if deterministic:
        raise ValueError(f"with deterministic=True (--deterministic), {name} {NO_DENSITY}")
    if choices.actions.dtype.kind not in "fiu":
        choices.refuse(0, f"the action is not a number, but {name} takes continuous ones")
    _refuse_point_masses(choices, name)


def _support(distribution: Distribution) -> Constraint:
    if distribution.support is None:
        raise ValueError(
            f"the policy's {type(distribution).__name__} declares no support, so it may give "
            "probabilities or densities; set its support, or give its probabilities as a column"
        )
    return distribution.support


def _action_count(distribution: Distribution) -> int | None:
    distribution = without_independent(distribution)
    if isinstance(distribution, OneHotCategorical):
        return int(distribution.param_shape[-1])
    return category_count(distribution)


def _refuse_point_masses(choices: LoggedSteps, name: str) -> None:
    actions = choices.actions.reshape(len(choices), -1)
    most_ties = max(_FEW_TIES, _SHARE_OF_TIES * len(actions))
    for extremes in (actions.min(axis=0), actions.max(axis=0)):
        is_extreme = actions == extremes
        ties = np.count_nonzero(is_extreme, axis=0)
        part = int(ties.argmax())
        if ties[part] > most_ties:
            choices.refuse(
                int(is_extreme[:, part].argmax()),
                f"{ties[part]:,} logged actions are exactly {extremes[part]:g}, as clipped or "
                f"discrete ones are, but {name} gives a density; log each action as it was drawn, "
                "before any clipping or rounding",
            )


def log_probs_under(distribution: Distribution, actions: Array, *, deterministic: bool) -> Floats:
    """The log-probability of each row's action, summed over the action's parts.

    If ``deterministic``, the mode has all the probability.
    """
    distribution = without_independent(distribution)
    if type(distribution) is OneHotCategorical:
        are_indices = actions.size == math.prod(distribution.batch_shape)
        if are_indices:
            distribution = Categorical(distribution.probs)

    count = len(actions)
    shape = (*distribution.batch_shape, *distribution.event_shape)
    if math.prod(shape) != actions.size or (count > 1 and shape[0] != count):
        raise ValueError(
            f"the policy's distribution draws shape {shape} for {count} observations, but each "
            f"logged action has shape {actions.shape[1:]}; name their columns with action= "
            "(--action)"
        )
    if deterministic:
        return logarithms(matches(as_array(mode_of(distribution)), actions))

    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        # Torch raises for a value outside the support, so a draw stands in for any such value.
        stand_ins = distribution.sample()
        values = torch.as_tensor(actions.reshape(shape)).to(stand_ins)
        in_support = _support(distribution).check(values)  # type: ignore[no-untyped-call]
        event_axes = (1,) * (values.ndim - in_support.ndim)
        values = torch.where(in_support.reshape(*in_support.shape, *event_axes), values, stand_ins)
        parts = as_array(distribution.log_prob(values))
    log_probs = parts.astype(np.float64).reshape(count, -1).sum(axis=1)
    is_possible = as_array(in_support).reshape(count, -1).all(axis=1)
    return np.where(is_possible, log_probs, -np.inf)
