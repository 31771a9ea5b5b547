"""An `Agent` as a `Policy`."""

import math
from contextlib import AbstractContextManager
from functools import cached_property

import numpy as np
from stable_baselines3.common.policies import ActorCriticPolicy
from torch.distributions import Categorical

from evaluators.policies.base import ActTogether, Policy, Spaces
from evaluators.policies.outputs import as_array
from evaluators.policies.pytorch.inspection import is_stock
from evaluators.policies.sb3.agent import Agent
from evaluators.policies.sb3.direct import DirectNetwork
from evaluators.policies.sb3.network import (
    SB3_LIBRARIES,
    Sb3Model,
    action_distribution,
    has_sb3_predict,
    is_maskable,
    is_recurrent,
    network_of,
    undisturbed,
    uses_sde,
)
from evaluators.policies.sb3.spaces import check_spaces
from mcp_gym.aliases import Floats, Ints
from mcp_gym.processes import policy_table

#: SB3 turns each state into a one-hot row, so a batch of all would take their number squared.
_STATES_AT_ONCE = 1024


class AgentPolicy(Policy):
    """An SB3 agent, with each episode's noise taken from that episode's seed."""

    rounds_alike = True

    def __init__(self, agent: Agent, spaces: Spaces, deterministic: bool) -> None:
        check_spaces(agent, spaces)
        facts: dict[str, object] = {
            "kind": "agent",
            "name": agent.algorithm,
            "normalized": agent.normalized,
        }
        if uses_sde(agent.policy) and not deterministic:
            facts["noise_period"] = agent.sde_sample_freq
        self.standard = _is_standard(agent.policy)
        users_code = None if self.standard else agent.policy
        super().__init__(spaces, facts | agent.source, code=users_code)
        self.needs_masks = is_maskable(agent.policy)
        self._agent = agent
        self._deterministic = deterministic

    def __getstate__(self) -> dict[str, object]:
        # A worker must check the shortcut against its own copy of SB3.
        return {name: value for name, value in super().__getstate__().items() if name != "_direct"}

    def for_lanes(self, width: int) -> ActTogether:
        return self._agent.actor(width, self._deterministic, self._direct)

    @cached_property
    def _direct(self) -> DirectNetwork | None:
        if not (self.standard and self._deterministic):
            return None
        with self.acting():
            return DirectNetwork.of(network_of(self._agent.policy))

    def acting(self) -> AbstractContextManager[None]:
        return undisturbed(self._agent.policy)

    def table(self, n_states: int, n_actions: int) -> Floats | None:
        agent = self._agent
        network = agent.policy
        if not self.standard or agent.stages or self.needs_masks or is_recurrent(network):
            return None
        batches = np.array_split(np.arange(n_states), math.ceil(n_states / _STATES_AT_ONCE))
        with self.acting():
            if isinstance(network, ActorCriticPolicy) and not self._deterministic:
                rows = [_action_probabilities(network, states) for states in batches]
                return policy_table(np.concatenate(rows), n_states, n_actions)
            actions = [network.predict(states, deterministic=True)[0] for states in batches]
        greedy = policy_table(np.concatenate(actions), n_states, n_actions)
        epsilon = 0.0 if self._deterministic else agent.exploration_rate
        return greedy * (1 - epsilon) + epsilon / n_actions

    def for_states(self, count: int) -> ActTogether | None:
        agent = self._agent
        can_sample = action_distribution(agent.policy) is not None or agent.exploration_rate > 0
        if can_sample and not self._deterministic:
            return None
        return super().for_states(count)


def _action_probabilities(network: ActorCriticPolicy, states: Ints) -> Floats:
    observations, _ = network.obs_to_tensor(states)
    distribution = network.get_distribution(observations).distribution
    assert isinstance(distribution, Categorical)
    probabilities = as_array(distribution.probs).astype(np.float64)
    return np.asarray(probabilities / probabilities.sum(axis=1, keepdims=True))


def _is_standard(model: Sb3Model) -> bool:
    """Whether every part of a network is the libraries' own, with no method replaced or hooked."""
    if not has_sb3_predict(model):
        return False
    network = network_of(model)
    distribution = action_distribution(network)
    others = [] if distribution is None else [distribution]
    return is_stock(network, (*SB3_LIBRARIES, "torch.nn."), *others)
