"""How likely an SB3 agent is to take each logged action, as the env receives it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, MultiBinary
from scipy import stats
from stable_baselines3.common import distributions
from stable_baselines3.common.policies import ActorCriticPolicy

from evaluators.policies.choices import NO_DENSITY, Chances, Choices, agree, logarithms
from evaluators.policies.outputs import as_array
from evaluators.policies.pytorch.chances import law_logs
from evaluators.policies.sb3.agent import Agent
from evaluators.policies.sb3.models import as_agent
from evaluators.policies.sb3.network import is_maskable, network_of, undisturbed
from evaluators.policies.sb3.sampling import action_law_owner
from evaluators.policies.stages import Stage
from mcp_gym.aliases import Array, Bools, Floats

_LIBRARIES = ("stable_baselines3.", "sb3_contrib.")
_AS_A_COLUMN = "give its probabilities as a column"


def agent_chances(
    policy: Any, choices: Choices, deterministic: bool, stages: Sequence[Stage]
) -> Chances:
    agent = as_agent(policy, stages)
    network, name = agent.policy, agent.algorithm
    if "path" in agent.origin:
        name += f" from {agent.origin['path']}"
    _refuse_unknowable(network, name, deterministic)
    actions = _fitted_actions(network.action_space, choices, name)
    space = network.action_space
    clips = isinstance(space, Box) and isinstance(network, ActorCriticPolicy)
    may_miss_edges = clips and not _reaches_an_edge(actions, space)
    logs, unmet_edges = np.empty(len(choices)), 0.0
    with undisturbed(network):
        for steps, batch in choices.batches(agent.stages):
            batch = _fitted_observations(network.observation_space, batch, name)
            logs[steps] = _logs(agent, batch, actions[steps], deterministic)
            if may_miss_edges:
                unmet_edges += float(_chances_of_an_edge(network, batch).sum())
    clipped = np.asarray(np.any(_on_edges(actions, space), axis=(0, 2))) if clips else None
    manner = "taking its likeliest action" if deterministic else "sampling its actions"
    return Chances(logs, f"{name}, {manner}", clipped, unmet_edges)


def _refuse_unknowable(network: Any, name: str, deterministic: bool) -> None:
    """Refuse an agent whose chances do not follow from the observation and its own network."""
    owner = action_law_owner(network_of(network))
    law = getattr(owner, "action_dist", None)
    methods = [getattr(network, method, None) for method in ("predict", "_predict")]
    code = [*methods, *([] if law is None else [type(law), owner.forward])]
    if hasattr(network, "lstm_actor"):
        raise ValueError(f"{name} has memory; {_AS_A_COLUMN}")
    if is_maskable(network):
        raise ValueError(f"{name} needs each step's legal actions; {_AS_A_COLUMN}")
    if not all(getattr(item, "__module__", "").startswith(_LIBRARIES) for item in code):
        raise ValueError(f"{name} chooses its actions by code of its own; {_AS_A_COLUMN}")
    if isinstance(network.action_space, Box) and (deterministic or law is None):
        raise ValueError(f"{name}{' with deterministic=True' * deterministic} {NO_DENSITY}")
    if isinstance(law, distributions.StateDependentNoiseDistribution):
        raise ValueError(
            f"{name} keeps its gSDE noise from step to step, so its chance of an action depends on "
            "its earlier ones; judge an agent with use_sde=False"
        )


def _fitted_actions(space: Any, choices: Choices, name: str) -> Array:
    """The logged actions, with a row for each step and a column for each part."""
    if choices.actions.size != len(choices) * math.prod(space.shape):
        raise ValueError(
            f"{name} acts in {space}, but each logged action has shape "
            f"{choices.actions.shape[1:]}; name their columns with action= (--action)"
        )
    if not isinstance(space, Box):
        choices.require_whole_actions(f"{name} acts in {space}")
        counts = 2 if isinstance(space, MultiBinary) else getattr(space, "nvec", None)
        choices.require_actions_under(
            space.n if counts is None else counts, f"{name} acts in {space}"
        )
    return choices.actions.reshape(len(choices), -1).astype(np.float64)


def _fitted_observations(space: Any, batch: Any, name: str) -> Any:
    """A table flattens each observation, so give it back its shape."""
    if isinstance(batch, dict) or batch.ndim > 2:
        return batch
    if space.shape is None or batch[0].size != math.prod(space.shape) or batch.dtype.kind == "U":
        raise ValueError(
            f"{name} observes {space}, but a logged observation is {batch[0]!r}; name their "
            "columns with observation= (--observation)"
        )
    return batch.reshape(len(batch), *space.shape).astype(space.dtype)


def _logs(agent: Agent, batch: Any, actions: Floats, deterministic: bool) -> Floats:
    network = agent.policy
    if deterministic or action_law_owner(network) is None:  # the second is a Q-network
        chances = agree(network.predict(batch, deterministic=True)[0], actions).astype(np.float64)
        at_random = 0.0 if deterministic else agent.exploration_rate
        if at_random:
            chances = (1 - at_random) * chances + at_random / network.action_space.n
        return logarithms(chances)
    observations = network.obs_to_tensor(batch)[0]
    if not isinstance(network, ActorCriticPolicy):  # as in SAC
        mean, log_sd, _ = network.actor.get_action_dist_params(observations)
        return _squashed(_normal(mean, log_sd.exp()), actions, network.action_space)
    law: Any = network.get_distribution(observations).distribution
    if isinstance(network.action_space, Box):
        return _clipped(_normal(law.loc, law.scale), actions, network.action_space)
    if isinstance(law, list):  # one for each part of a MultiDiscrete action
        parts = [law_logs(part, actions[:, index], False) for index, part in enumerate(law)]
        return np.asarray(np.sum(parts, axis=0))
    return law_logs(law, actions, False)


def _normal(mean: Any, sd: Any) -> Any:
    return stats.norm(as_array(mean).astype(np.float64), as_array(sd).astype(np.float64))


def _on_edges(actions: Floats, space: Box) -> tuple[Bools, Bools]:
    """In the space's own precision, since a text file need not keep every digit of an edge."""
    rounded = actions.astype(space.dtype)
    return rounded == space.low.ravel(), rounded == space.high.ravel()


def _reaches_an_edge(actions: Floats, space: Box) -> bool:
    rounded = actions.astype(space.dtype)
    return bool(((rounded <= space.low.ravel()) | (rounded >= space.high.ravel())).any())


def _chances_of_an_edge(network: Any, batch: Any) -> Floats:
    law = network.get_distribution(network.obs_to_tensor(batch)[0]).distribution
    normal, space = _normal(law.loc, law.scale), network.action_space
    inside = normal.cdf(space.high.ravel()) - normal.cdf(space.low.ravel())
    return np.asarray(1 - inside.prod(axis=1))


def _clipped(normal: Any, actions: Floats, space: Box) -> Floats:
    """An edge has the probability of all that lies beyond it, and any other point its density."""
    at_low, at_high = _on_edges(actions, space)
    logs = np.where(at_low, normal.logcdf(actions), normal.logpdf(actions))
    return np.asarray(np.where(at_high, normal.logsf(actions), logs).sum(axis=1))


def _squashed(normal: Any, actions: Floats, space: Box) -> Floats:
    """The density of tanh of a draw, stretched over the space. It vanishes at the edges."""
    low, high = (end.ravel().astype(np.float64) for end in (space.low, space.high))
    half = (high - low) / 2
    scaled = (actions - low) / half - 1
    inside = (np.abs(scaled) < 1) & ~np.logical_or(*_on_edges(actions, space))
    scaled = np.where(inside, scaled, 0.0)
    logs = normal.logpdf(np.arctanh(scaled)) - np.log1p(-scaled * scaled) - np.log(half)
    return np.asarray(np.where(inside, logs, -np.inf).sum(axis=1))
