"""Sampling torch's distributions with each row's noise taken from its episode's own seed."""

from collections.abc import Callable
from typing import Any, TypeGuard, TypeVar

import numpy as np
import torch
from scipy import special
from torch import Tensor
from torch.distributions import (
    Bernoulli,
    Beta,
    Categorical,
    Distribution,
    Independent,
    MultivariateNormal,
    Normal,
    TransformedDistribution,
)

from evaluators.seeding.noise import Noise
from mcp_gym.aliases import Floats

_Kind = TypeVar("_Kind", bound=Distribution)


def sample(distribution: Distribution, noise: Noise) -> Tensor:
    """A draw from a distribution whose first axis is the batch.

    A kind that has no sampler here draws from torch's generator. The checks notice that, and run
    one episode at a time.
    """
    for kind, sampler in _SAMPLERS.items():
        if samples_as(distribution, kind):
            return sampler(distribution, noise)
    return distribution.sample()


def samples_as(distribution: Distribution, kind: type[_Kind]) -> TypeGuard[_Kind]:
    """Whether it is of this kind, or of a subclass that leaves the sampling alone."""
    if not isinstance(distribution, kind):
        return False
    subclass = type(distribution)
    return subclass.sample is kind.sample and subclass.rsample is kind.rsample


def categorical(distribution: Categorical, noise: Noise) -> Tensor:
    """By inverting the CDF, which never picks an action of probability 0."""
    cumulative = _doubles(distribution.probs).cumsum(axis=-1)
    totals = cumulative[..., -1:]  # which are 1 only up to rounding
    points = noise.random(totals.shape) * totals
    indices = (cumulative <= points).sum(axis=-1)
    return torch.as_tensor(indices, device=distribution.probs.device)


def bernoulli(distribution: Bernoulli, noise: Noise) -> Tensor:
    probabilities = _doubles(distribution.probs)
    is_one = noise.random(probabilities.shape) < probabilities
    return torch.as_tensor(is_one).to(distribution.probs)


def normal(distribution: Normal, noise: Noise) -> Tensor:
    return distribution.loc + distribution.scale * _standard_normal(distribution.loc, noise)


def _multivariate_normal(distribution: MultivariateNormal, noise: Noise) -> Tensor:
    columns = _standard_normal(distribution.loc, noise).unsqueeze(-1)
    return distribution.loc + (distribution.scale_tril @ columns).squeeze(-1)


def _beta(distribution: Beta, noise: Noise) -> Tensor:
    alpha = _doubles(distribution.concentration1)
    beta = _doubles(distribution.concentration0)
    draws = special.betaincinv(alpha, beta, noise.random(alpha.shape))  # the inverse of the CDF
    return torch.as_tensor(draws).to(distribution.concentration1)


def _independent(distribution: "Independent[Distribution]", noise: Noise) -> Tensor:
    return sample(distribution.base_dist, noise)


def _transformed(distribution: TransformedDistribution, noise: Noise) -> Tensor:
    draws = sample(distribution.base_dist, noise)
    for transform in distribution.transforms:
        draws = transform(draws)
    return draws


def _standard_normal(like: Tensor, noise: Noise) -> Tensor:
    return torch.as_tensor(noise.normal(0, 1, tuple(like.shape))).to(like)


def _doubles(tensor: Tensor) -> Floats:
    return np.asarray(tensor.to("cpu", torch.float64).numpy(force=True))


_SAMPLERS: dict[type[Distribution], Callable[[Any, Noise], Tensor]] = {
    Categorical: categorical,
    Normal: normal,
    Independent: _independent,
    TransformedDistribution: _transformed,
    Bernoulli: bernoulli,
    MultivariateNormal: _multivariate_normal,
    Beta: _beta,
}
