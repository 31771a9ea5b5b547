"""`Agent`: an SB3 policy together with everything it needs to act as deployed."""

import hashlib
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike

from evaluators.data.batches import as_rows
from evaluators.policies.base import Rows
from evaluators.policies.sb3.actor import Actor
from evaluators.policies.sb3.direct import DirectNetwork
from evaluators.policies.sb3.network import Sb3Model, network_of, undisturbed
from evaluators.policies.stages import WHOLE, Normalize, Stage, by_key
from evaluators.policies.wrappers import Wrapper
from mcp_gym.aliases import Action, Ints, Observation


class _PredictState(NamedTuple):
    """What `Agent.predict` carries from one step to the next."""

    actor: Actor
    ages: Ints


@dataclass(frozen=True, eq=False)
class Agent:
    """A Stable-Baselines3 policy and the steps that prepare its observations.

    Attributes
    ----------
    policy
        The network, an SB3 ``BasePolicy``; or a whole model, if that has a ``predict`` of its own.
    algorithm
        The algorithm's name, such as ``"PPO"``.
    stages
        The normaliser, frame stack and transposition, in the order they apply.
    gamma
        The discount that it was trained with, if the algorithm has one.
    exploration_rate
        The probability of a random action when a DQN agent acts stochastically.
    sde_sample_freq
        The steps between draws of gSDE noise, as in training; −1 draws once per episode.
    env_kwargs
        The arguments of the env that it was trained on, where its files give them.
    origin
        Plain data for the record: the ``path`` and ``sha256`` of its file, and loading options.
    wrappers
        The env wrappers that it was trained under. An evaluator adds those that the env lacks.
    saved_weights
        The `weights_digest` of the network when it was read from its file.
    env_id
        The id of the env that it was trained on, where its files give it.
    trained_on_raw_observations
        Whether its zip shows that it was trained with no normaliser.
    """

    policy: Sb3Model = field(repr=False)
    algorithm: str
    stages: tuple[Stage, ...] = field(default=(), repr=False)
    gamma: float | None = None
    exploration_rate: float = 0.0
    sde_sample_freq: int = -1
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    origin: dict[str, Any] = field(default_factory=dict, repr=False)
    wrappers: tuple[Wrapper, ...] = ()
    saved_weights: str = field(default="", repr=False)
    env_id: str | None = field(default=None, repr=False)
    trained_on_raw_observations: bool = field(default=False, repr=False)

    @property
    def source(self) -> dict[str, Any]:
        """Its ``origin``, or nothing if its weights have changed since it was read from there."""
        if self.saved_weights and self.saved_weights != weights_digest(network_of(self.policy)):
            return {}
        return self.origin

    @property
    def normalized(self) -> bool:
        """Whether observations are normalised."""
        return any(isinstance(stage, Normalize) for stage in self.stages)

    def predict(
        self,
        observation: Observation,
        state: Any = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool = False,
        action_masks: ArrayLike | None = None,
    ) -> tuple[Action, Any]:
        """Act on one raw observation or a batch, like an SB3 model. Pass the state back in."""
        parts = {key: np.asarray(value) for key, value in by_key(observation).items()}
        key = next(iter(parts))
        is_single = parts[key].ndim == len(by_key(self.policy.observation_space)[key].shape)
        if is_single:
            parts = {key: value[np.newaxis] for key, value in parts.items()}
        observations = as_rows(parts.get(WHOLE, parts))
        count = len(observations)

        if state is None:
            state = _PredictState(self.actor(count, deterministic), np.zeros(count, np.intp))
        actor, ages = state
        if episode_start is not None:
            ages[np.asarray(episode_start, bool).reshape(count)] = 0
        rows = Rows(
            observations=observations,
            lanes=np.arange(count),
            # From the global generator, so that seeding numpy repeats its actions.
            seeds=np.random.randint(2**63, size=count, dtype=np.uint64),
            ages=ages.copy(),
            fresh=ages == 0,
            masks=None if action_masks is None else np.reshape(action_masks, (count, -1)),
        )
        with undisturbed(self.policy):
            actions = actor(rows)
        ages += 1
        if is_single:
            return actions[0], state
        return actions, state

    def actor(self, width: int, deterministic: bool, direct: DirectNetwork | None = None) -> Actor:
        """The agent, started afresh in this many lanes."""
        return Actor(
            self.policy,
            self.stages,
            width,
            deterministic=deterministic,
            exploration_rate=self.exploration_rate,
            sde_sample_freq=self.sde_sample_freq,
            direct=direct,
        )


def weights_digest(network: torch.nn.Module) -> str:
    """A hash of a network's parameters and buffers, by their names, types and values."""
    digest = hashlib.sha256()
    for name, value in network.state_dict().items():
        digest.update(f"{name} {getattr(value, 'dtype', None)}".encode())
        if isinstance(value, torch.Tensor) and value.layout is torch.strided:
            digest.update(value.dequantize().cpu().numpy().tobytes())
    return digest.hexdigest()
