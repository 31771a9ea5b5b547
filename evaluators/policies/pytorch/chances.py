"""How likely a torch distribution is to give each logged action."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from evaluators.policies.base import function_name, reset_method
from evaluators.policies.choices import NO_DENSITY, Choices, agree, logarithms
from evaluators.policies.modes import in_eval_mode
from evaluators.policies.outputs import as_array
from evaluators.policies.pytorch.code import refuse_fixed_training
from evaluators.policies.pytorch.tensors import Placement
from mcp_gym.aliases import Array, Floats

#: Rounding lets a few continuous actions tie for the greatest. More than both of these are a pile.
_FEW_TIES, _SHARE_OF_TIES = 4, 1e-5


@contextmanager
def on_tensors(module: torch.nn.Module) -> Iterator[Callable[[Any], Any]]:
    """The module in eval mode, as a function of a numpy batch."""
    refuse_fixed_training(module)
    if reset_method(module) is not None:
        raise ValueError(
            f"{function_name(module)} has a reset(), and so may have memory; give its "
            "probabilities as a column"
        )
    placement = Placement.of(module)
    with in_eval_mode(module), torch.no_grad():
        yield lambda batch: module(placement.tensors(batch, None))


def fixed_law(law: Any) -> Callable[[Any], Any]:
    """A distribution that is the same at every step, as a function of a batch."""
    return lambda batch: law.expand((len(batch), *law.batch_shape))


def check_actions(law: Any, name: str, choices: Choices, deterministic: bool) -> None:
    """Refuse logged actions of another kind than the law's: a mass over a density is no ratio."""
    if law.support.is_discrete:
        choices.require_whole_actions(f"{name} takes discrete ones")
        if count := _number_of_actions(law):
            choices.require_actions_under(count, f"{name} chooses among {count}")
        return
    if deterministic:
        raise ValueError(f"with deterministic=True (--deterministic), {name} {NO_DENSITY}")
    if choices.actions.dtype.kind not in "fiu":
        choices.refuse(0, f"the action is not a number, but {name} takes continuous ones")
    actions = choices.actions.reshape(len(choices), -1)
    for end in (actions.min(axis=0), actions.max(axis=0)):
        ties = np.count_nonzero(actions == end, axis=0)
        part = int(ties.argmax())
        if ties[part] > max(_FEW_TIES, _SHARE_OF_TIES * len(actions)):
            choices.refuse(
                int((actions[:, part] == end[part]).argmax()),
                f"{ties[part]:,} logged actions are exactly {end[part]:g}, as clipped or discrete "
                f"ones are, but {name} gives a density; log each action as it was drawn, before "
                "any clipping or rounding",
            )


def _number_of_actions(law: Any) -> int | None:
    while type(law) is torch.distributions.Independent:
        law = law.base_dist
    if isinstance(law, torch.distributions.Categorical | torch.distributions.OneHotCategorical):
        return int(law.param_shape[-1])
    return 2 if isinstance(law, torch.distributions.Bernoulli) else None


def law_logs(law: Any, actions: Array, deterministic: bool) -> Floats:
    """The log-probability of each row's action, summed over the action's parts."""
    while type(law) is torch.distributions.Independent:
        law = law.base_dist
    if (
        type(law) is torch.distributions.OneHotCategorical
        and actions.size == law.probs[..., 0].numel()
    ):
        law = torch.distributions.Categorical(law.probs)
    count, shape = len(actions), (*law.batch_shape, *law.event_shape)
    if math.prod(shape) != actions.size or (count > 1 and shape[0] != count):
        raise ValueError(
            f"the policy's distribution draws shape {shape} for {count} observations, but each "
            f"logged action has shape {actions.shape[1:]}; name their columns with action= "
            "(--action)"
        )
    if deterministic:
        mode = law.probs > 0.5 if type(law) is torch.distributions.Bernoulli else law.mode
        return logarithms(agree(as_array(mode), actions).astype(np.float64))
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        possible = law.sample()
        values = torch.as_tensor(actions.reshape(shape)).to(possible)
        # torch raises for a value outside the support, so a possible one stands in for it.
        inside = law.support.check(values)
        spread = inside.reshape(*inside.shape, *(1,) * (values.ndim - inside.ndim))
        logs = as_array(law.log_prob(torch.where(spread, values, possible)))
    is_inside = as_array(inside).reshape(count, -1).all(axis=1)
    return np.where(is_inside, logs.astype(np.float64).reshape(count, -1).sum(axis=1), -np.inf)
