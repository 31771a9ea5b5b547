"""Reading a torch distribution as actions: its mode, a draw, or the probability of each."""

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from torch import Tensor
from torch.distributions import (
    Bernoulli,
    Categorical,
    Distribution,
    Independent,
    OneHotCategorical,
    TransformedDistribution,
)

from evaluators.policies.base import Rows
from evaluators.policies.outputs import Unreadable, action_counts, as_array, given_actions
from evaluators.policies.pytorch.sampling import sample, samples_as
from mcp_gym.aliases import Array, Floats, Space


def actions_from(
    distribution: Distribution, space: Space, rows: Rows, deterministic: bool
) -> Array:
    """An action for each row: the mode if ``deterministic``, and otherwise a draw."""
    distribution = _simplified(distribution, space, len(rows.lanes))
    if deterministic:
        values = as_array(mode_of(distribution))
    else:
        values = as_array(sample(distribution, rows.noise()))

    count = category_count(distribution)
    if count is None or isinstance(space, Box):
        return given_actions(values, space)
    indices = values.astype(np.int64)
    if not isinstance(space, Discrete | MultiDiscrete):
        return given_actions(indices, space)
    if np.any(action_counts(space) != count):
        raise Unreadable(
            f"returns a distribution over {count} choices, but the env takes {space}",
            example="output.mode",
        )
    return given_actions(indices + space.start, space)


def action_probabilities(distribution: Distribution, space: Space) -> Floats:
    """The probability of each discrete action for one observation, as a batch of one."""
    distribution = _simplified(distribution, space, 1)
    if samples_as(distribution, Categorical):
        probabilities = as_array(distribution.probs).astype(np.float64).reshape(1, -1)
        return np.asarray(probabilities / probabilities.sum())
    if samples_as(distribution, Bernoulli):
        probability = float(distribution.probs)
        return np.array([[1 - probability, probability]])
    raise ValueError(
        "an exact law needs the probability of each action, which a "
        f"{type(distribution).__name__} does not give; return a Categorical, or pass a table of "
        "probabilities"
    )


def mode_of(distribution: Distribution) -> Tensor:
    if type(distribution) is Bernoulli:  # whose own mode is NaN at a tie
        return distribution.probs > 0.5
    try:
        mode = distribution.mode
    except NotImplementedError:
        example = "output.mean"
        if isinstance(distribution, TransformedDistribution):
            example = (
                "torch.distributions.ComposeTransform(output.transforms)(output.base_dist.mode)"
            )
        raise Unreadable(
            f"returns a {type(distribution).__name__}, which has no mode to take as its action",
            example=example,
            remedy="To sample it, pass deterministic=False (--stochastic)",
        ) from None
    return mode() if callable(mode) else mode  # a method, in subclasses older than the property


def category_count(distribution: Distribution) -> int | None:
    """How many categories it chooses among, if its draws are their indices."""
    if isinstance(distribution, Categorical):
        return int(distribution.param_shape[-1])
    if isinstance(distribution, Bernoulli):
        return 2
    return None


def without_independent(distribution: Distribution) -> Distribution:
    """``Independent`` only says which axes are summed in a log-probability."""
    while type(distribution) is Independent:
        distribution = distribution.base_dist
    return distribution


def _simplified(distribution: Distribution, space: Space, count: int) -> Distribution:
    """The same distribution in its plainest form, with ``count`` rows."""
    distribution = without_independent(distribution)
    if type(distribution) is OneHotCategorical and isinstance(space, Discrete | MultiDiscrete):
        distribution = Categorical(distribution.probs)
    shape = distribution.batch_shape
    if shape and shape[0] == count:
        return distribution
    if count == 1:  # the module has squeezed the batch axis away
        return with_rows(distribution, 1)
    raise Unreadable(f"returns a distribution of batch shape {shape} for {count} rows")


def with_rows(distribution: Distribution, count: int) -> Distribution:
    """One observation's distribution, repeated along a new batch axis."""
    expanded: Distribution = distribution.expand((count, *distribution.batch_shape))
    return expanded
