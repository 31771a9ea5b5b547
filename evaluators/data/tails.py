"""Declared tails: what a user can promise about costs that have no range."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mcp_gym import checks as check
from mcp_gym.aliases import Floats, Range
from mcp_gym.remainders import discount_sum

#: The chance allowed for the noise of one unfinished episode to leave its interval.
ESCAPE = 1e-18
#: A true tail is refused in at most one of this many samples.
_SAMPLES_PER_FALSE_ALARM = 1e12


@dataclass(frozen=True)
class SubExponential:
    """The promise that E exp(λ(Z − EZ)) ≤ exp(λ²σ²/2) whenever |λ| < 1/scale.

    An exponential variable of mean m has ``sigma = scale = 2 * m``.
    """

    sigma: float
    scale: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "sigma", check.number("sigma", self.sigma, "(0, inf)"))
        object.__setattr__(self, "scale", check.number("scale", self.scale, "[0, inf)"))

    def __str__(self) -> str:
        if self.scale:
            return f"sub-exponential with sigma {self.sigma:.4g} and scale {self.scale:.4g}"
        return f"sub-Gaussian with sigma {self.sigma:.4g}"

    def refuse_spread(self, spread: float, episodes: int) -> None:
        """Refuse totals so far apart that this tail would show them once in 10¹² samples."""
        # A union bound over the episodes, and over the two sides of the mean.
        surprise = math.log(2 * _SAMPLES_PER_FALSE_ALARM * episodes)
        if spread > 2 * self.deviation(surprise):
            raise ValueError(
                f"the totals lie {spread:.4g} apart, so they are not {self}; declare a wider tail"
            )

    def deviation(self, surprise: Any) -> Any:
        """How far Z exceeds its mean with probability at most exp(−surprise), by Chernoff."""
        gaussian = self.sigma * np.sqrt(2 * surprise)
        if not self.scale:
            return gaussian
        # Beyond the knee, the best λ would pass 1/scale, and the tail is exponential.
        knee = self.sigma**2 / (2 * self.scale**2)
        return np.where(surprise <= knee, gaussian, self.scale * (knee + surprise))


@dataclass(frozen=True, init=False)
class SubGaussian(SubExponential):
    """The promise that E exp(λ(Z − EZ)) ≤ exp(λ²σ²/2) for every λ, as for a normal law of sd σ."""

    def __init__(self, sigma: float, scale: float = 0.0) -> None:
        super().__init__(sigma, check.number("scale", scale, "[0, 0]"))


@dataclass(frozen=True)
class NoisyCosts:
    """The promise that each step costs a bounded amount plus centred noise.

    Parameters
    ----------
    means
        The range of a step's cost before noise.
    noise
        The tail of each step's noise, given everything before it.
    """

    means: Range
    noise: SubExponential

    def __post_init__(self) -> None:
        object.__setattr__(self, "means", check.interval("means", self.means))
        check.finite("means", self.means)
        if not isinstance(self.noise, SubExponential):
            raise TypeError(f"noise must be SubGaussian or SubExponential, got {self.noise!r}")

    def __str__(self) -> str:
        low, high = self.means
        return f"a mean from {low:.4g} to {high:.4g}, plus noise that is {self.noise}"

    def total(self, gamma: float, horizon: float, drift: Range) -> SubExponential:
        """The tail of the discounted total, when the sum of the means lies in ``drift``."""
        noise = self._summed(gamma, horizon)
        # A variable in a range is sub-Gaussian with half its width (Hoeffding's lemma). The sigmas
        # add by Hölder's inequality, since the means may depend on earlier noise.
        sigma = noise.sigma + (drift[1] - drift[0]) / 2
        return SubExponential(sigma, noise.scale * sigma / noise.sigma)

    def reach(self, gamma: float, horizon: float, ages: ArrayLike) -> Floats:
        """How far the noise after ``ages`` steps can go, but for a chance of `ESCAPE`."""
        distance = self._summed(gamma, horizon).deviation(math.log(2 / ESCAPE))
        return np.asarray(distance * gamma ** np.asarray(ages, dtype=np.float64))

    def _summed(self, gamma: float, horizon: float) -> SubExponential:
        """The tail of the discounted sum of the noise alone."""
        squares = float(discount_sum(gamma**2, horizon))
        if math.isinf(squares):
            raise ValueError("noise on each step needs gamma < 1 or a finite horizon; set one")
        return SubExponential(self.noise.sigma * math.sqrt(squares), self.noise.scale)
