"""An `Agent` as a `Policy`."""

from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

import numpy as np
from stable_baselines3.common.distributions import StateDependentNoiseDistribution
from stable_baselines3.common.policies import ActorCriticPolicy

from evaluators.policies.base import ActTogether, Policy, Spaces
from evaluators.policies.pytorch.code import is_stock
from evaluators.policies.sb3.agent import Agent
from evaluators.policies.sb3.direct import Direct
from evaluators.policies.sb3.network import is_maskable, network_of, undisturbed
from evaluators.policies.sb3.sampling import action_law_owner
from evaluators.policies.sb3.spaces import check_spaces
from mcp_gym.aliases import Floats, Ints
from mcp_gym.processes import policy_table

_LIBRARIES = ("stable_baselines3.", "sb3_contrib.", "torch.nn.")
_STATES_AT_ONCE = 1024


class AgentPolicy(Policy):
    rounds_alike = True

    def __init__(self, agent: Agent, spaces: Spaces, deterministic: bool) -> None:
        check_spaces(agent, spaces)
        facts = {"kind": "agent", "name": agent.algorithm, "normalized": agent.normalized}
        law = getattr(action_law_owner(network_of(agent.policy)), "action_dist", None)
        if not deterministic and isinstance(law, StateDependentNoiseDistribution):
            facts["noise_period"] = agent.sde_sample_freq
        self.standard = _is_standard(agent.policy)
        super().__init__(spaces, facts | agent.source, None if self.standard else agent.policy)
        self._agent, self._deterministic = agent, deterministic
        self.needs_masks = is_maskable(agent.policy)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_direct"}

    def for_lanes(self, width: int) -> ActTogether:
        return self._agent.actor(width, self._deterministic, self._direct)

    @cached_property
    def _direct(self) -> Direct | None:
        if not (self.standard and self._deterministic):
            return None
        with self.acting():
            return Direct.of(self._agent.policy)

    def acting(self) -> AbstractContextManager[None]:
        return undisturbed(self._agent.policy)

    def table(self, n_states: int, n_actions: int) -> Floats | None:
        agent, network = self._agent, self._agent.policy
        if not self.standard or agent.stages or self.needs_masks or hasattr(network, "lstm_actor"):
            return None
        parts = np.array_split(np.arange(n_states), -(-n_states // _STATES_AT_ONCE))
        with self.acting():
            if isinstance(network, ActorCriticPolicy) and not self._deterministic:
                chances = np.concatenate([_chances(network, states) for states in parts])
                return policy_table(chances, n_states, n_actions)
            greedy = np.concatenate([network.predict(p, deterministic=True)[0] for p in parts])
        at_random = 0.0 if self._deterministic else agent.exploration_rate
        return policy_table(greedy, n_states, n_actions) * (1 - at_random) + at_random / n_actions


def _chances(network: Any, states: Ints) -> Floats:
    law = network.get_distribution(network.obs_to_tensor(states)[0])
    chances = law.distribution.probs.cpu().numpy().astype(np.float64)
    return np.asarray(chances / chances.sum(axis=1, keepdims=True))


def _is_standard(model: Any) -> bool:
    """Whether every part of a network is the libraries' own, with no method replaced or hooked."""
    if model is not network_of(model):
        return False
    owner = action_law_owner(model)
    laws = [] if owner is None else [owner.action_dist]
    return is_stock(model, _LIBRARIES, *laws)
