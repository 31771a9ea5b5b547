"""Running an SB3 network on many episodes, each with its own noise and memory."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from evaluators.policies.base import Rows
from evaluators.policies.modes import modes_kept
from evaluators.policies.sb3.direct import Direct
from evaluators.policies.sb3.sampling import EpisodeSampler, action_law_owner
from evaluators.policies.stages import Stage, pipeline
from mcp_gym.aliases import Array


class Actor:
    """One agent acting in ``width`` lanes.

    ``model`` is a policy network, or a whole model if that has a ``predict`` of its own. ``direct``
    stands in for ``predict`` where it can.
    """

    def __init__(
        self,
        model: Any,
        stages: Sequence[Stage],
        width: int,
        *,
        deterministic: bool,
        exploration_rate: float,
        sde_sample_freq: int,
        direct: Direct | None,
    ) -> None:
        network = network_of(model)
        self._model, self._deterministic = model, deterministic
        self._prepare = pipeline(stages, width)
        self._padded = width > 1
        self._exploration_rate = 0.0 if deterministic else exploration_rate
        self._sampler = None if deterministic else EpisodeSampler(network, width, sde_sample_freq)
        self._memory = None
        if shape := getattr(network, "lstm_hidden_state_shape", None):
            layers, _, units = shape
            self._memory = np.zeros((2, layers, width, units), dtype=np.float32)
        self._direct = direct

    def __call__(self, rows: Rows) -> Array:
        count = len(rows.lanes)
        if self._padded:
            rows = rows.padded()
        batch = self._prepare(rows.observations, rows.lanes, rows.fresh)
        actions = None if self._direct is None else self._direct(batch, exact=not self._padded)
        if actions is None:
            actions = self._predicted(batch, rows)
        return actions[:count]

    def _predicted(self, batch: Any, rows: Rows) -> Array:
        noise = None if self._sampler is None else rows.noise()
        if self._sampler is not None and noise is not None:
            self._sampler.prepare(rows, noise)
        if batch is rows.observations:  # the user's code may scale it in place
            batch = batch.copy()
        masks = {} if rows.masks is None else {"action_masks": rows.masks}
        memory = None if self._memory is None else tuple(self._memory[:, :, rows.lanes])
        actions, memory = self._model.predict(
            batch, memory, rows.fresh, self._deterministic, **masks
        )
        if self._memory is not None:
            self._memory[:, :, rows.lanes] = memory
        if noise is not None and self._exploration_rate:
            coins, picks = noise.random((len(actions), 2)).T
            at_random = (picks * self._model.action_space.n).astype(actions.dtype)
            actions = np.where(coins < self._exploration_rate, at_random, actions)
        return np.asarray(actions)


def network_of(model: Any) -> Any:
    return getattr(model, "policy", model)


def is_maskable(model: Any) -> bool:
    return "action_masks" in inspect.signature(model.predict).parameters


@contextmanager
def undisturbed(model: Any) -> Iterator[None]:
    """Act in eval mode, then put back each layer's mode and the action distribution."""
    network = network_of(model)
    owner = action_law_owner(network)
    law = vars(owner.action_dist) if owner is not None else {}
    before = dict(law)
    try:
        with modes_kept(network), torch.no_grad():
            network.set_training_mode(False)
            yield
    finally:
        law.clear()
        law.update(before)
