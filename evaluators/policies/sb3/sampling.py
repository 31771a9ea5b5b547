"""Sampling an SB3 policy's actions from each episode's own seed.

SB3 draws a whole batch from torch's global generator, and shares one gSDE matrix between its rows.
Here the policy's distribution is given another ``sample``, with the same probabilities. A
distribution of the user's own is left alone; it then draws from torch, and so runs one episode at
a time.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from stable_baselines3.common.distributions import (
    BernoulliDistribution,
    CategoricalDistribution,
    DiagGaussianDistribution,
    MultiCategoricalDistribution,
    StateDependentNoiseDistribution,
)
from torch import Tensor

from evaluators.policies.base import Rows
from evaluators.policies.pytorch import sampling
from evaluators.policies.sb3.network import (
    SB3_LIBRARIES,
    Sb3Model,
    acting_part,
    action_distribution,
)
from evaluators.seeding.noise import Noise


class EpisodeSampler:
    """Sets up a network's distribution before each ``predict``. Use it inside `undisturbed`."""

    def __init__(self, model: Sb3Model, width: int, sde_sample_freq: int) -> None:
        self._distribution = action_distribution(model)
        self._sde = None
        self._sample = None
        kind = type(self._distribution)
        if isinstance(self._distribution, StateDependentNoiseDistribution):
            log_std = acting_part(model).log_std
            assert isinstance(log_std, Tensor)
            self._sde = _SdeMatrices(self._distribution, log_std, width, sde_sample_freq)
        elif kind.__module__.startswith(SB3_LIBRARIES):
            self._sample = _SAMPLERS.get(kind.__name__)

    def prepare(self, rows: Rows, noise: Noise) -> None:
        if self._sde is not None:
            self._sde.install(rows)
        elif self._sample is not None:
            # An attribute hides the method, until `undisturbed` takes it away again.
            vars(self._distribution)["sample"] = partial(self._sample, self._distribution, noise)


class _SdeMatrices:
    """Each lane's gSDE exploration matrix, drawn every ``period`` steps, or once if that is −1."""

    def __init__(
        self,
        distribution: StateDependentNoiseDistribution,
        log_std: Tensor,
        width: int,
        period: int,
    ) -> None:
        self._distribution = distribution
        self._period = period
        self._std = distribution.get_std(log_std).detach()
        self._matrices = self._std.new_zeros((width, *self._std.shape))

    def install(self, rows: Rows) -> None:
        """Redraw those that are due, and give the distribution a matrix for each row."""
        phases = rows.ages % self._period if self._period > 0 else rows.ages
        is_due = phases == 0
        if is_due.any():
            lanes = rows.lanes[is_due]
            noise = Noise(rows.seeds[is_due], rows.ages[is_due])
            draws = noise.normal(0, 1, (len(lanes), *self._std.shape))
            self._matrices[lanes] = torch.as_tensor(draws).to(self._std) * self._std
        matrices = self._matrices[rows.lanes]
        self._distribution.exploration_matrices = matrices
        self._distribution.exploration_mat = matrices[0]  # which SB3 uses for a batch of one


def _categorical(wrapper: CategoricalDistribution, noise: Noise) -> Tensor:
    return sampling.categorical(wrapper.distribution, noise)


def _multi_categorical(wrapper: MultiCategoricalDistribution, noise: Noise) -> Tensor:
    # sb3-contrib and SB3 name the list of parts differently.
    parts = wrapper.distributions if hasattr(wrapper, "distributions") else wrapper.distribution
    return torch.stack([sampling.categorical(part, noise) for part in parts], dim=1)


def _bernoulli(wrapper: BernoulliDistribution, noise: Noise) -> Tensor:
    return sampling.bernoulli(wrapper.distribution, noise)


def _gaussian(wrapper: DiagGaussianDistribution, noise: Noise) -> Tensor:
    return sampling.normal(wrapper.distribution, noise)


def _squashed_gaussian(wrapper: DiagGaussianDistribution, noise: Noise) -> Tensor:
    return torch.tanh(_gaussian(wrapper, noise))


#: By the name of SB3's wrapper of a torch distribution, so that sb3-contrib need not be imported.
_SAMPLERS: dict[str, Callable[[Any, Noise], Tensor]] = {
    "CategoricalDistribution": _categorical,
    "MultiCategoricalDistribution": _multi_categorical,
    "BernoulliDistribution": _bernoulli,
    "DiagGaussianDistribution": _gaussian,
    "SquashedDiagGaussianDistribution": _squashed_gaussian,
    "MaskableCategoricalDistribution": _categorical,
    "MaskableMultiCategoricalDistribution": _multi_categorical,
    "MaskableBernoulliDistribution": _multi_categorical,
}
