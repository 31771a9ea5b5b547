"""Sampling an SB3 policy's actions from each episode's own seed.

SB3 draws a whole batch from torch's global generator, and shares one gSDE matrix between its rows.
Here the policy's distribution is given another ``sample``, with the same law. A distribution of the
user's own is left alone; it then draws from torch, and so runs one episode at a time.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from stable_baselines3.common.distributions import StateDependentNoiseDistribution

from evaluators.policies.base import Rows
from evaluators.policies.pytorch import sampling
from evaluators.seeding.noise import Noise


def action_law_owner(network: Any) -> Any:
    """The part of a network that has an ``action_dist``, if any does."""
    owner = getattr(network, "actor", network)
    return owner if hasattr(owner, "action_dist") else None


class EpisodeSampler:
    """Sets up a network's distribution before each ``predict``. Use it inside `undisturbed`."""

    def __init__(self, network: Any, width: int, sde_sample_freq: int) -> None:
        owner = action_law_owner(network)
        self._law: Any = getattr(owner, "action_dist", None)
        self._every = sde_sample_freq
        self._has_matrices = isinstance(self._law, StateDependentNoiseDistribution)
        if self._has_matrices:
            self._spread = owner.action_dist.get_std(owner.log_std).detach()
            self._matrices = self._spread.new_zeros((width, *self._spread.shape))
        kind = type(self._law)
        is_standard = kind.__module__.startswith(("stable_baselines3.", "sb3_contrib."))
        self._sample = _SAMPLERS.get(kind.__name__) if is_standard else None

    def prepare(self, rows: Rows, noise: Noise) -> None:
        if self._has_matrices:
            self._redraw_matrices(rows)
        elif self._sample is not None:
            self._law.sample = partial(self._sample, self._law, noise)

    def _redraw_matrices(self, rows: Rows) -> None:
        due = rows.ages % self._every == 0 if self._every > 0 else rows.ages == 0
        if due.any():
            noise = Noise(rows.seeds[due], rows.ages[due])
            draws = noise.normal(0, 1, (int(due.sum()), *self._spread.shape))
            self._matrices[rows.lanes[due]] = torch.as_tensor(draws).to(self._spread) * self._spread
        self._law.exploration_matrices = self._matrices[rows.lanes]
        self._law.exploration_mat = self._law.exploration_matrices[0]


def _categorical(law: Any, noise: Noise) -> torch.Tensor:
    return sampling.categorical(law.distribution, noise)


def _multi_categorical(law: Any, noise: Noise) -> torch.Tensor:
    parts = law.distributions if hasattr(law, "distributions") else law.distribution
    return torch.stack([sampling.categorical(part, noise) for part in parts], dim=1)


def _bernoulli(law: Any, noise: Noise) -> torch.Tensor:
    return sampling.bernoulli(law.distribution, noise)


def _gaussian(law: Any, noise: Noise) -> torch.Tensor:
    return sampling.normal(law.distribution, noise)


def _squashed_gaussian(law: Any, noise: Noise) -> torch.Tensor:
    return torch.tanh(_gaussian(law, noise))


_SAMPLERS: dict[str, Callable[[Any, Noise], torch.Tensor]] = {
    "CategoricalDistribution": _categorical,
    "MultiCategoricalDistribution": _multi_categorical,
    "BernoulliDistribution": _bernoulli,
    "DiagGaussianDistribution": _gaussian,
    "SquashedDiagGaussianDistribution": _squashed_gaussian,
    "MaskableCategoricalDistribution": _categorical,
    "MaskableMultiCategoricalDistribution": _multi_categorical,
    "MaskableBernoulliDistribution": _multi_categorical,
}
