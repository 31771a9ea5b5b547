"""Running an SB3 network on many episodes, each with its own noise and memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from evaluators.policies.base import Rows
from evaluators.policies.sb3.direct import DirectNetwork
from evaluators.policies.sb3.network import Sb3Model, network_of
from evaluators.policies.sb3.sampling import EpisodeSampler
from evaluators.policies.stages import PolicyInput, Stage, pipeline
from evaluators.seeding.noise import Noise
from mcp_gym.aliases import Array


class Actor:
    """One agent acting in ``width`` lanes. Call it inside `undisturbed`.

    ``direct``, if there is one, stands in for the model's ``predict`` where it can.
    """

    def __init__(
        self,
        model: Sb3Model,
        stages: Sequence[Stage],
        width: int,
        *,
        deterministic: bool,
        exploration_rate: float,
        sde_sample_freq: int,
        direct: DirectNetwork | None,
    ) -> None:
        self._model = model
        self._prepare = pipeline(stages, width)
        self._is_alone = width == 1
        self._deterministic = deterministic
        self._exploration_rate = exploration_rate
        self._direct = direct
        self._sampler = None if deterministic else EpisodeSampler(model, width, sde_sample_freq)
        self._lstm_states = None
        lstm_shape = getattr(network_of(model), "lstm_hidden_state_shape", None)
        if lstm_shape:
            layers, _, units = lstm_shape
            self._lstm_states = np.zeros((2, layers, width, units), np.float32)  # hidden, and cell

    def __call__(self, rows: Rows) -> Array:
        count = len(rows.lanes)
        if not self._is_alone:
            rows = rows.padded()
        batch = self._prepare(rows.observations, rows.lanes, rows.fresh)
        if self._direct is not None:
            assert isinstance(batch, np.ndarray)  # only a flat Box has a direct network
            actions = self._direct(batch, exact=self._is_alone)
            if actions is not None:
                return actions[:count]
        if batch is rows.observations:  # the user's code may scale it in place
            batch = rows.observations.copy()
        if self._sampler is None:
            return self._predict(batch, rows)[:count]

        noise = rows.noise()
        self._sampler.prepare(rows, noise)
        actions = self._predict(batch, rows)
        if self._exploration_rate:
            actions = self._epsilon_greedy(actions, noise)
        return actions[:count]

    def _predict(self, batch: PolicyInput, rows: Rows) -> Array:
        observation: Any = batch  # SB3 declares a narrower type, without tuples
        masks = {} if rows.masks is None else {"action_masks": rows.masks}
        state = None
        if self._lstm_states is not None:
            state = tuple(self._lstm_states[:, :, rows.lanes])
        actions, state = self._model.predict(
            observation, state, rows.fresh, self._deterministic, **masks
        )
        if self._lstm_states is not None:
            self._lstm_states[:, :, rows.lanes] = state
        return np.asarray(actions)

    def _epsilon_greedy(self, greedy: Array, noise: Noise) -> Array:
        """With a coin for each row, where DQN's own ``predict`` tosses one for the whole batch."""
        space = self._model.action_space
        assert isinstance(space, Discrete)
        coins, picks = noise.random((len(greedy), 2)).T
        at_random = (picks * space.n).astype(greedy.dtype)
        return np.where(coins < self._exploration_rate, at_random, greedy)
