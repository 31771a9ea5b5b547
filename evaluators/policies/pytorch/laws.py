"""Reading a torch distribution as actions: its mode, a draw, or the chance of each."""

from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from torch import distributions

from evaluators.policies.base import Rows
from evaluators.policies.outputs import Unreadable, as_array, choices, given_actions
from evaluators.policies.pytorch.sampling import sample, samples_as
from mcp_gym.aliases import Array, Floats


def law_actions(law: Any, space: Space[Any], rows: Rows, deterministic: bool) -> Array:
    law = _plainest(law, space, len(rows.lanes))
    picked = as_array(_mode(law) if deterministic else sample(law, rows.noise()))
    count = _categories(law)
    if count is None or isinstance(space, Box):
        return given_actions(picked, space)
    indices = picked.astype(np.int64)
    if not isinstance(space, Discrete | MultiDiscrete):
        return given_actions(indices, space)
    if np.any(choices(space) != count):
        raise Unreadable(
            f"returns a distribution over {count} choices, but the env takes {space}",
            "output.mode",
        )
    return given_actions(indices + space.start, space)


def law_chances(law: Any, space: Space[Any]) -> Floats:
    """The chance of each discrete action, as a batch of one."""
    law = _plainest(law, space, 1)
    if samples_as(law, distributions.Categorical):
        chances = as_array(law.probs).astype(np.float64).reshape(1, -1)
        return np.asarray(chances / chances.sum())
    if samples_as(law, distributions.Bernoulli):
        chance = float(law.probs)
        return np.array([[1 - chance, chance]])
    raise ValueError(
        f"an exact law needs the chance of each action, which a {type(law).__name__} does not "
        "give; return a Categorical, or pass a table of probabilities"
    )


def _plainest(law: Any, space: Space[Any], count: int) -> Any:
    """The same law, with a row for each observation and no needless wrapping."""
    while type(law) is distributions.Independent:
        law = law.base_dist
    if type(law) is distributions.OneHotCategorical and isinstance(space, Discrete | MultiDiscrete):
        law = distributions.Categorical(law.probs)
    if law.batch_shape[:1] == (count,):
        return law
    if count == 1:  # as after a squeeze
        return law.expand((1, *law.batch_shape))
    raise Unreadable(f"returns a distribution of batch shape {law.batch_shape} for {count} rows")


def _categories(law: Any) -> int | None:
    """How many it chooses among, if its draws are indices."""
    if isinstance(law, distributions.Categorical):
        return int(law.param_shape[-1])
    return 2 if isinstance(law, distributions.Bernoulli) else None


def _mode(law: Any) -> Any:
    if type(law) is distributions.Bernoulli:  # whose mode is NaN at a tie
        return law.probs > 0.5
    try:
        mode = law.mode
    except NotImplementedError:
        is_transformed = isinstance(law, distributions.TransformedDistribution)
        through = "torch.distributions.ComposeTransform(output.transforms)(output.base_dist.mode)"
        raise Unreadable(
            f"returns a {type(law).__name__}, which has no mode to take as its action",
            through if is_transformed else "output.mean",
            "To sample it, pass deterministic=False (--stochastic)",
        ) from None
    return mode() if callable(mode) else mode  # a method, in subclasses older than the property
