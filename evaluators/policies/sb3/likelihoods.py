"""How likely an SB3 agent is to take each logged action, as the env receives it."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from scipy import stats
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from torch.distributions import Distribution, Normal

from evaluators.policies.logged_steps import (
    NO_DENSITY,
    Likelihoods,
    LoggedSteps,
    logarithms,
    manner,
    matches,
)
from evaluators.policies.outputs import action_counts, as_array
from evaluators.policies.pytorch.likelihoods import log_probs_under
from evaluators.policies.sb3.agent import Agent
from evaluators.policies.sb3.models import as_agent
from evaluators.policies.sb3.network import (
    SB3_LIBRARIES,
    Sb3Model,
    acting_part,
    action_distribution,
    has_sb3_predict,
    is_maskable,
    is_recurrent,
    is_sb3_method,
    network_of,
    undisturbed,
    uses_sde,
)
from evaluators.policies.stages import PolicyInput, Stage
from mcp_gym.aliases import Array, Bools, Floats, Space

_AS_A_COLUMN = "give its probabilities as a column"

_Batch = Array | dict[str, Array]


class _Gaussian(NamedTuple):
    """The mean and standard deviation of each part of each row's draw, in double precision."""

    mean: Floats
    std: Floats


def agent_likelihoods(
    policy: Agent | Sb3Model, choices: LoggedSteps, deterministic: bool, stages: Sequence[Stage]
) -> Likelihoods:
    """`likelihoods_of`, for an agent, a model or a network."""
    agent = as_agent(policy, stages)
    name = agent.algorithm
    if "path" in agent.origin:
        name += f" from {agent.origin['path']}"
    _refuse_unknowable(agent.policy, name, deterministic)

    network = network_of(agent.policy)
    space = network.action_space
    actions = _fitted_actions(space, choices, name)
    batches = (
        (steps, _fitted_observations(network.observation_space, batch, name))
        for steps, batch in choices.batches(agent.stages)
    )
    described = f"{name}, {manner(deterministic)}"
    log_probs = np.empty(len(choices))
    with undisturbed(network):
        if not isinstance(space, Box):
            for steps, batch in batches:
                log_probs[steps] = _discrete(agent, batch, actions[steps], deterministic)
            return Likelihoods(log_probs, described)

        if not isinstance(network, ActorCriticPolicy):  # as in SAC
            for steps, batch in batches:
                log_probs[steps] = _squashed(_before_tanh(network, batch), actions[steps], space)
            return Likelihoods(log_probs, described)

        log_has_edges = _reaches_an_edge(actions, space)
        unmet_edges = 0.0
        for steps, batch in batches:
            gaussian = _before_clipping(network, batch)
            log_probs[steps] = _clipped(gaussian, actions[steps], space)
            if not log_has_edges:
                unmet_edges += float(_edge_probabilities(gaussian, space).sum())
    at_low, at_high = _on_edges(actions, space)
    is_clipped = np.asarray((at_low | at_high).any(axis=1))
    return Likelihoods(log_probs, described, is_clipped, unmet_edges)


def _refuse_unknowable(model: Sb3Model, name: str, deterministic: bool) -> None:
    """Refuse an agent whose probabilities do not follow from the observation and its network."""
    if is_recurrent(model):
        raise ValueError(f"{name} has memory; {_AS_A_COLUMN}")
    if is_maskable(model):
        raise ValueError(f"{name} needs each step's legal actions; {_AS_A_COLUMN}")
    if not _chooses_by_library_code(model):
        raise ValueError(f"{name} chooses its actions by code of its own; {_AS_A_COLUMN}")
    if isinstance(model.action_space, Box):
        if deterministic:
            raise ValueError(f"{name} with deterministic=True {NO_DENSITY}")
        if action_distribution(model) is None:
            raise ValueError(f"{name} {NO_DENSITY}")
    if uses_sde(model):
        raise ValueError(
            f"{name} keeps its gSDE noise from step to step, so its probability of an action "
            "depends on its earlier ones; judge an agent with use_sde=False"
        )


def _chooses_by_library_code(model: Sb3Model) -> bool:
    """Its layers may be the user's, but not the code that turns their output into an action."""
    if not has_sb3_predict(model):
        return False
    distribution = action_distribution(model)
    if distribution is None:
        return True
    is_known = type(distribution).__module__.startswith(SB3_LIBRARIES)
    return is_known and is_sb3_method(acting_part(model), "forward")


def _fitted_actions(space: Space, choices: LoggedSteps, name: str) -> Floats:
    """The logged actions, with a row for each step and a column for each part."""
    acts_in = f"{name} acts in {space}"
    if choices.actions.size != len(choices) * math.prod(space.shape or ()):
        raise ValueError(
            f"{acts_in}, but each logged action has shape {choices.actions.shape[1:]}; name their "
            "columns with action= (--action)"
        )
    if not isinstance(space, Box):
        choices.require_whole_actions(acts_in)
        if isinstance(space, Discrete | MultiDiscrete):
            choices.require_actions_under(action_counts(space), acts_in)
        else:  # MultiBinary
            choices.require_actions_under(2, acts_in)
    return choices.actions.reshape(len(choices), -1).astype(np.float64)


def _fitted_observations(space: Space, batch: PolicyInput, name: str) -> _Batch:
    """A log's columns flatten each observation, so give it back its shape."""
    if isinstance(batch, dict):
        return batch
    batch = np.asarray(batch)
    if batch.ndim > 2:
        return batch
    if space.shape is None or batch[0].size != math.prod(space.shape) or batch.dtype.kind == "U":
        raise ValueError(
            f"{name} observes {space}, but a logged observation is {batch[0]!r}; name their "
            "columns with observation= (--observation)"
        )
    return batch.reshape(len(batch), *space.shape).astype(space.dtype)


def _discrete(agent: Agent, batch: _Batch, actions: Floats, deterministic: bool) -> Floats:
    """The log-probability of each row's discrete action."""
    network = network_of(agent.policy)
    if deterministic or action_distribution(network) is None:  # a Q-network has none
        greedy, _ = network.predict(batch, deterministic=True)
        probabilities = matches(greedy, actions)
        epsilon = 0.0 if deterministic else agent.exploration_rate
        if epsilon:
            assert isinstance(network.action_space, Discrete)
            probabilities = (1 - epsilon) * probabilities + epsilon / network.action_space.n
        return logarithms(probabilities)
    distribution = _torch_distribution(network, batch)
    if not isinstance(distribution, list):
        return log_probs_under(distribution, actions, deterministic=False)
    parts = [
        log_probs_under(part, column, deterministic=False)
        for part, column in zip(distribution, actions.T, strict=True)
    ]
    return np.asarray(np.sum(parts, axis=0))


def _torch_distribution(network: Any, batch: _Batch) -> Distribution | list[Distribution]:
    """That of an actor-critic network. A MultiDiscrete action has one for each part."""
    observations, _ = network.obs_to_tensor(batch)
    found: Distribution | list[Distribution] = network.get_distribution(observations).distribution
    return found


def _before_clipping(network: ActorCriticPolicy, batch: _Batch) -> _Gaussian:
    normal = _torch_distribution(network, batch)
    assert isinstance(normal, Normal)
    return _in_doubles(normal.loc, normal.scale)


def _before_tanh(network: BasePolicy, batch: _Batch) -> _Gaussian:
    actor: Any = acting_part(network)  # SAC, TQC and CrossQ each have a class of their own
    observations, _ = network.obs_to_tensor(batch)
    mean, log_std, _ = actor.get_action_dist_params(observations)
    return _in_doubles(mean, log_std.exp())


def _in_doubles(mean: object, std: object) -> _Gaussian:
    return _Gaussian(as_array(mean).astype(np.float64), as_array(std).astype(np.float64))


def _on_edges(actions: Floats, space: Box) -> tuple[Bools, Bools]:
    """Which parts of the actions are at their least, and which at their greatest."""
    rounded = actions.astype(space.dtype)  # a text file need not keep every digit of an edge
    return rounded == space.low.ravel(), rounded == space.high.ravel()


def _reaches_an_edge(actions: Floats, space: Box) -> bool:
    rounded = actions.astype(space.dtype)
    return bool(((rounded <= space.low.ravel()) | (rounded >= space.high.ravel())).any())


def _edge_probabilities(gaussian: _Gaussian, space: Box) -> Floats:
    """For each row, the probability that some part of its draw is clipped."""
    below_high = stats.norm.cdf(space.high.ravel(), *gaussian)
    below_low = stats.norm.cdf(space.low.ravel(), *gaussian)
    return np.asarray(1 - (below_high - below_low).prod(axis=1))


def _clipped(gaussian: _Gaussian, actions: Floats, space: Box) -> Floats:
    """The log-likelihood of each row's action, for a draw that is clipped to the space.

    An edge has the probability of all that lies beyond it, and any other point has its density.
    """
    at_low, at_high = _on_edges(actions, space)
    parts = stats.norm.logpdf(actions, *gaussian)
    parts = np.where(at_low, stats.norm.logcdf(actions, *gaussian), parts)
    parts = np.where(at_high, stats.norm.logsf(actions, *gaussian), parts)
    return np.asarray(parts.sum(axis=1))


def _squashed(gaussian: _Gaussian, actions: Floats, space: Box) -> Floats:
    """The log-density of each row's action, for a draw x that is squashed into the space.

    The action is low + h (1 + u), where u = tanh x and h is half the width of the space. So its
    density is that of x = artanh u, over h (1 − u²). That vanishes at the edges.
    """
    low = space.low.ravel().astype(np.float64)
    high = space.high.ravel().astype(np.float64)
    half_width = (high - low) / 2
    unit = (actions - low) / half_width - 1
    at_low, at_high = _on_edges(actions, space)
    is_inside = (np.abs(unit) < 1) & ~at_low & ~at_high
    unit = np.where(is_inside, unit, 0.0)  # any value for which artanh is finite
    of_draws = stats.norm.logpdf(np.arctanh(unit), *gaussian)
    parts = of_draws - np.log1p(-unit * unit) - np.log(half_width)
    return np.asarray(np.where(is_inside, parts, -np.inf).sum(axis=1))
