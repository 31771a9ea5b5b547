"""Sampling torch's distributions with each row's noise taken from its episode's own seed."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy import special
from torch import Tensor, distributions

from evaluators.seeding.noise import Noise


def sample(law: Any, noise: Noise) -> Tensor:
    """A draw from a distribution whose first axis is the batch.

    One of another kind draws from torch's generator, and so runs one episode at a time.
    """
    for kind, sampler in _SAMPLERS.items():
        if samples_as(law, kind):
            return sampler(law, noise)
    drawn: Tensor = law.sample()
    return drawn


def samples_as(law: Any, kind: Any) -> bool:
    """Whether it is of this kind, or of a subclass that leaves the sampling alone."""
    own = type(law)
    return isinstance(law, kind) and own.sample is kind.sample and own.rsample is kind.rsample


def categorical(law: Any, noise: Noise) -> Tensor:
    """By the inverse of the distribution function, which never picks a masked action."""
    chances = _numbers(law.probs)
    cumulative = chances.cumsum(axis=-1)
    points = noise.random((*chances.shape[:-1], 1)) * cumulative[..., -1:]
    return torch.as_tensor((cumulative <= points).sum(axis=-1), device=law.probs.device)


def bernoulli(law: Any, noise: Noise) -> Tensor:
    chances = _numbers(law.probs)
    return torch.as_tensor(noise.random(chances.shape) < chances).to(law.probs)


def normal(law: Any, noise: Noise) -> Tensor:
    drawn: Tensor = law.loc + law.scale * _standard_normal(law.loc, noise)
    return drawn


def _multivariate_normal(law: Any, noise: Noise) -> Tensor:
    spread = law.scale_tril @ _standard_normal(law.loc, noise).unsqueeze(-1)
    drawn: Tensor = law.loc + spread.squeeze(-1)
    return drawn


def _beta(law: Any, noise: Noise) -> Tensor:
    alpha, beta = _numbers(law.concentration1), _numbers(law.concentration0)
    drawn = special.betaincinv(alpha, beta, noise.random(alpha.shape))
    return torch.as_tensor(drawn).to(law.concentration1)


def _independent(law: Any, noise: Noise) -> Tensor:
    return sample(law.base_dist, noise)


def _transformed(law: Any, noise: Noise) -> Tensor:
    drawn = sample(law.base_dist, noise)
    for transform in law.transforms:
        drawn = transform(drawn)
    return drawn


def _standard_normal(like: Tensor, noise: Noise) -> Tensor:
    return torch.as_tensor(noise.normal(0, 1, tuple(like.shape))).to(like)


def _numbers(tensor: Tensor) -> Any:
    return np.asarray(tensor.to("cpu", torch.float64).numpy(force=True))


_SAMPLERS: dict[type, Callable[[Any, Noise], Tensor]] = {
    distributions.Categorical: categorical,
    distributions.Normal: normal,
    distributions.Independent: _independent,
    distributions.TransformedDistribution: _transformed,
    distributions.Bernoulli: bernoulli,
    distributions.MultivariateNormal: _multivariate_normal,
    distributions.Beta: _beta,
}
