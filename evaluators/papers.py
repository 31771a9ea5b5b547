"""The theorems of the two papers as functions, in corrected form.

Paper A is *Risk Estimation in a Markov Cost Process: Lower and Upper Bounds*, and paper B is
*PAC-Bayesian Bound for the Conditional Value at Risk*. ``level`` is always 0.95 for the worst 5%.
The manual's page on the papers says where and why each differs from the print.
"""

import math
from dataclasses import dataclass

from scipy.special import ndtr

from evaluators.bounds import concentration
from evaluators.data.tails import SubExponential
from evaluators.measures import CVaR
from mcp_gym import checks as check


@dataclass(frozen=True)
class Truncation:
    """Paper A's scheme: ``episodes`` runs of ``steps`` steps, with |cost| ≤ ``bound``.

    An *error* bounds the expected distance from estimate to truth. A *radius* bounds that distance
    with probability ``confidence``.

    Examples
    --------
    >>> round(Truncation(bound=1, gamma=0.9, steps=100, episodes=10**6).cvar_radius(0.95), 3)
    0.274
    """

    bound: float
    gamma: float
    steps: int
    episodes: int

    def __post_init__(self) -> None:
        check.number("bound", self.bound, "[0, inf)")
        check.number("gamma", self.gamma, "[0, 1)")
        check.integer("steps", self.steps)
        check.integer("episodes", self.episodes)

    @property
    def reach(self) -> float:
        """B, the largest size of a truncated total."""
        return self.bound * (1 - self.gamma**self.steps) / (1 - self.gamma)

    @property
    def rest(self) -> float:
        """τ, the largest size of what truncation leaves out."""
        return self.bound * self.gamma**self.steps / (1 - self.gamma)

    def cvar_error(self, level: float) -> float:
        """Theorem 4.1."""
        share = CVaR(level).tail
        nearest = min(share, 0.5)
        return (
            2 * self.reach * math.sqrt(nearest * (1 - nearest) / self.episodes) / share + self.rest
        )

    def cvar_radius(self, level: float, confidence: float = 0.95) -> float:
        """Theorem 4.4."""
        share, error = CVaR(level).tail, _error(confidence)
        return concentration.cvar_radius(2 * self.reach, self.episodes, share, error) + self.rest

    def var_radius(self, density: float, window: float, confidence: float = 0.95) -> float:
        """Theorem 4.8, when the truncated total has this ``density`` over a ``window`` about VaR.

        It is infinite if the window is too narrow for this many episodes.
        """
        density = check.number("density", density, "(0, inf)")
        radius = concentration.wasserstein_radius(1 / density, self.episodes, _error(confidence))
        return radius + self.rest if radius <= check.number("window", window) / 2 else math.inf

    def lipschitz_error(self, constant: float) -> float:
        """Theorem 4.10, for a monotone measure that moves with a shift of the cost."""
        return _constant(constant) * self.reach / math.sqrt(self.episodes) + self.rest

    def lipschitz_radius(self, constant: float, confidence: float = 0.95) -> float:
        """Theorem 4.11, for the same measures."""
        radius = concentration.wasserstein_radius(2 * self.reach, self.episodes, _error(confidence))
        return _constant(constant) * radius + self.rest

    def variance_error(self) -> float:
        """Theorem 4.12, in expectation."""
        sampling = self.reach**2 * math.sqrt(2 / self.episodes) if self.episodes > 1 else math.inf
        return sampling + self.rest * (2 * self.reach + self.rest)

    def variance_radius(self, confidence: float = 0.95) -> float:
        """Theorem 4.12, with high probability."""
        radius = concentration.variance_radius(2 * self.reach, self.episodes, _error(confidence))
        return radius + self.rest * (2 * self.reach + self.rest)


def rare_state_miss(transitions: int, epsilon: float, level: float, gamma: float) -> float:
    """Theorem 3.1: some process makes any estimate of VaR or CVaR miss by ε at least this often."""
    n, epsilon = _sizes(transitions, epsilon)
    return 0.5 * math.exp(-n * epsilon * epsilon * rare_state_rate(level, gamma))


def rare_state_error(transitions: int, level: float, gamma: float) -> float:
    """Theorem 3.1: the least worst-case expected error."""
    epsilon = check.integer("transitions", transitions) ** -0.5
    return float(epsilon * rare_state_miss(transitions, epsilon, level, gamma))


def rare_state_rate(level: float, gamma: float) -> float:
    """ln(1/level)·ln(1/γ), the exponent of Theorem 3.1 for each unit of nε²."""
    return math.log(CVaR(level).level) * math.log(check.number("gamma", gamma, "(0, 1)"))


def gaussian_miss(transitions: int, epsilon: float, variance: bool = False) -> float:
    """Theorem 3.4: the same for the mean, VaR and CVaR, or the variance, with Gaussian costs.

    It is 0 where the theorem says nothing.
    """
    n, epsilon = _sizes(transitions, epsilon)
    exponent = 2 * epsilon * math.sqrt((6 if variance else 2) * n)
    return 0.5 * math.exp(-exponent) if exponent <= 1 + 1e-12 else 0.0


def gaussian_error(transitions: int, variance: bool = False) -> float:
    """Theorem 3.4: the least worst-case expected error."""
    return 1 / (8 * math.sqrt((6 if variance else 2) * check.integer("transitions", transitions)))


def gaussian_pair_miss(transitions: int, epsilon: float, gamma: float, sigma: float = 1.0) -> float:
    """The exact value for Theorem 3.4's pair of means, from the likelihood-ratio test."""
    (n, epsilon), gamma = _sizes(transitions, epsilon), check.number("gamma", gamma, "[0, 1)")
    gap = epsilon / check.number("sigma", sigma, "(0, inf)")
    return float(ndtr(-gap * math.sqrt(n * (1 - gamma) / (1 + gamma))))


def weight_slack(episodes: int, level: float, confidence: float = 0.95) -> float:
    """Paper B's Lemma 4: how far the mean of the tail's weights can be from 1."""
    share = CVaR(level).tail
    rate = math.log(2 / _error(confidence)) / (share * check.integer("episodes", episodes))
    return math.sqrt(2 * (1 - share) * rate) + rate / 3


def pac_bayes_closed_form(
    average_cvar: float, divergence: float, episodes: int, level: float, confidence: float = 0.95
) -> float:
    """Paper B's Theorem 1: a bound on the posterior's average CVaR, for losses in [0, 1].

    ``average_cvar`` is the posterior's average of each policy's own empirical CVaR.
    """
    estimate = check.number("average_cvar", average_cvar, "[0, 1]")
    fee = check.number("divergence", divergence, "[0, inf]") + math.log(2 / _error(confidence))
    rate = 4 * fee / (CVaR(level).tail * check.integer("episodes", episodes))
    return estimate + math.sqrt(estimate * rate) + rate if math.isfinite(rate) else rate


def unbounded_cvar_radii(
    tail: SubExponential, episodes: int, level: float, confidence: float = 0.95
) -> tuple[float, float]:
    """Paper B's Theorem 10: how far CVaR can lie below, and above, its estimate.

    Each side holds with probability ``confidence``.
    """
    share, n = CVaR(level).tail, check.integer("episodes", episodes)
    radius = float(tail.deviation(-math.log(_error(confidence)) / n)) / share
    beyond_mean = min(
        tail.sigma * math.sqrt(level / share), float(tail.deviation(-math.log(share)))
    )
    return radius, radius + beyond_mean / (2 * math.sqrt(n * share * level))


def _error(confidence: float) -> float:
    return 1 - check.number("confidence", confidence, "(0, 1)")


def _constant(value: float) -> float:
    return check.number("constant", value, "(0, inf]")


def _sizes(transitions: int, epsilon: float) -> tuple[int, float]:
    return check.integer("transitions", transitions), check.number("epsilon", epsilon, "(0, inf)")
