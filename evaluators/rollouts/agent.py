"""`Agent`: an SB3 policy together with everything it needs to act as deployed."""

from dataclasses import dataclass, field
from typing import Any

from evaluators.rollouts.stages import Normalize, Stage


@dataclass(frozen=True, eq=False)
class Agent:
    """A Stable-Baselines3 policy and the steps that prepare its observations.

    Attributes
    ----------
    policy
        The network, an SB3 ``BasePolicy``.
    algorithm
        The algorithm's name, such as ``"PPO"``.
    stages
        The normaliser, frame stack and transposition, in the order they apply.
    gamma
        The discount that it was trained with, if the algorithm has one.
    exploration_rate
        The chance of a random action when a DQN agent acts stochastically.
    sde_sample_freq
        The steps between draws of gSDE noise; −1 draws once per episode.
    env_kwargs
        The arguments of the env that it was trained on, where its files give them.
    origin
        Plain data for the record: the ``path`` and ``sha256`` of its file, and loading options.
    """

    policy: Any = field(repr=False)
    algorithm: str
    stages: tuple[Stage, ...] = field(default=(), repr=False)
    gamma: float | None = None
    exploration_rate: float = 0.0
    sde_sample_freq: int = -1
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    origin: dict[str, Any] = field(default_factory=dict, repr=False)

    @property
    def normalized(self) -> bool:
        """Whether observations are normalised."""
        return any(isinstance(stage, Normalize) for stage in self.stages)

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[Any, Any]:
        """Act on one raw observation or a batch, like an SB3 model. Pass the state back in."""
        from evaluators.rollouts.sb3 import predict

        return predict(self, observation, state, episode_start, deterministic, action_masks)
