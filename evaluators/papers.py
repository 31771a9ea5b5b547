"""The theorems of the two papers as functions, in corrected form.

Paper A is *Risk Estimation in a Markov Cost Process: Lower and Upper Bounds*, and paper B is
*PAC-Bayesian Bound for the Conditional Value at Risk*. ``level`` is always 0.95 for the worst 5%.
In the formulas, β = 1 − level, δ = 1 − confidence, n counts episodes and N transitions.

The manual's page on the papers (docs/papers.md) says where and why each differs from the print, and
has the proofs.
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
    with probability ``confidence``. In the formulas, B is `reach` and τ is `rest`.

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
        """Theorem 4.1: 2B·√(β′(1 − β′)/n)/β + τ, where β′ = min(β, ½)."""
        share = _worst_share(level)
        noisiest = min(share, 0.5)  # of the shares up to β, the one with the largest variance
        deviation = math.sqrt(noisiest * (1 - noisiest) / self.episodes)
        return self._width * deviation / share + self.rest

    def cvar_radius(self, level: float, confidence: float = 0.95) -> float:
        """Theorem 4.4: B·√(8·ln(2e/δ)/(nβ)) + τ."""
        share = _worst_share(level)
        radius = concentration.cvar_radius(self._width, self.episodes, share, _delta(confidence))
        return radius + self.rest

    def var_radius(self, density: float, window: float, confidence: float = 0.95) -> float:
        """Theorem 4.8: √(ln(2/δ)/2n)/density + τ.

        The truncated total must have at least this ``density`` over a ``window`` that is centred on
        its VaR. The radius is infinite if the first term is more than half the window.
        """
        density = check.number("density", density, "(0, inf)")
        window = check.number("window", window)
        radius = concentration.wasserstein_radius(1 / density, self.episodes, _delta(confidence))
        if radius > window / 2:
            return math.inf
        return radius + self.rest

    def lipschitz_error(self, constant: float) -> float:
        """Theorem 4.10: constant·B/√n + τ, for a monotone measure that moves with a shift."""
        constant = check.number("constant", constant, "(0, inf]")
        return constant * self.reach / math.sqrt(self.episodes) + self.rest

    def lipschitz_radius(self, constant: float, confidence: float = 0.95) -> float:
        """Theorem 4.11: constant·B·√(2·ln(2/δ)/n) + τ, for the same measures."""
        constant = check.number("constant", constant, "(0, inf]")
        radius = concentration.wasserstein_radius(self._width, self.episodes, _delta(confidence))
        return constant * radius + self.rest

    def variance_error(self) -> float:
        """Theorem 4.12, in expectation: B²·√(2/n) + τ(2B + τ)."""
        if self.episodes == 1:
            return math.inf
        return self.reach**2 * math.sqrt(2 / self.episodes) + self._variance_left_out

    def variance_radius(self, confidence: float = 0.95) -> float:
        """Theorem 4.12, with high probability: B²·√(2·ln(2/δ)/⌊n/2⌋) + τ(2B + τ)."""
        radius = concentration.variance_radius(self._width, self.episodes, _delta(confidence))
        return radius + self._variance_left_out

    @property
    def _width(self) -> float:
        """The length of a truncated total's range."""
        return 2 * self.reach

    @property
    def _variance_left_out(self) -> float:
        """The most by which truncation can move the variance."""
        return self.rest * (self._width + self.rest)


def rare_state_miss(transitions: int, epsilon: float, level: float, gamma: float) -> float:
    """Theorem 3.1: some process makes any estimate of VaR or CVaR miss by ε at least this often.

    It is ½·exp(−Nε²·ln(1/level)·ln(1/γ)).
    """
    transitions = check.integer("transitions", transitions)
    epsilon = check.number("epsilon", epsilon, "(0, inf)")
    return 0.5 * math.exp(-transitions * epsilon * epsilon * rare_state_rate(level, gamma))


def rare_state_error(transitions: int, level: float, gamma: float) -> float:
    """Theorem 3.1: some process gives any such estimate at least this expected error.

    It is ε times `rare_state_miss`, at ε = 1/√N.
    """
    epsilon = check.integer("transitions", transitions) ** -0.5
    return float(epsilon * rare_state_miss(transitions, epsilon, level, gamma))


def rare_state_rate(level: float, gamma: float) -> float:
    """ln(1/level)·ln(1/γ), the exponent of Theorem 3.1 for each unit of Nε²."""
    level = check.number("level", level, "(0, 1)")
    gamma = check.number("gamma", gamma, "(0, 1)")
    return math.log(level) * math.log(gamma)


def gaussian_miss(transitions: int, epsilon: float, variance: bool = False) -> float:
    """Theorem 3.4: with Gaussian costs, any estimate can be made to miss by ε at least this often.

    It is ½·exp(−2ε·√(kN)), where k is 2 for the mean, VaR and CVaR, and 6 for the ``variance``. It
    is 0 where that exponent is below −1, since the theorem then says nothing.
    """
    transitions = check.integer("transitions", transitions)
    epsilon = check.number("epsilon", epsilon, "(0, inf)")
    exponent = 2 * epsilon * math.sqrt(_gaussian_constant(variance) * transitions)
    if exponent > 1 + 1e-12:
        return 0.0
    return 0.5 * math.exp(-exponent)


def gaussian_error(transitions: int, variance: bool = False) -> float:
    """Theorem 3.4: any estimate can be given an expected error of at least 1/(8·√(kN))."""
    transitions = check.integer("transitions", transitions)
    return 1 / (8 * math.sqrt(_gaussian_constant(variance) * transitions))


def gaussian_pair_miss(transitions: int, epsilon: float, gamma: float, sigma: float = 1.0) -> float:
    """How often the best test confuses Theorem 3.4's two processes, whose totals are N(±ε, σ²).

    It is Φ(−(ε/σ)·√(N(1 − γ)/(1 + γ))), from the likelihood ratio.
    """
    transitions = check.integer("transitions", transitions)
    epsilon = check.number("epsilon", epsilon, "(0, inf)")
    gamma = check.number("gamma", gamma, "[0, 1)")
    sigma = check.number("sigma", sigma, "(0, inf)")
    return float(ndtr(-epsilon / sigma * math.sqrt(transitions * (1 - gamma) / (1 + gamma))))


def weight_slack(episodes: int, level: float, confidence: float = 0.95) -> float:
    """Paper B's Lemma 4: how far Binomial(n, β)/(nβ) can be from 1.

    That is the mean of CVaR's weights, which are 1/β on the worst share and 0 elsewhere. The slack
    is √(2(1 − β)·r) + r/3, where r = ln(2/δ)/(nβ).
    """
    share = _worst_share(level)
    episodes = check.integer("episodes", episodes)
    rate = math.log(2 / _delta(confidence)) / (share * episodes)
    return math.sqrt(2 * (1 - share) * rate) + rate / 3


def pac_bayes_closed_form(
    average_cvar: float, divergence: float, episodes: int, level: float, confidence: float = 0.95
) -> float:
    """Paper B's Theorem 1: a bound on the posterior's average CVaR, for losses in [0, 1].

    It is Ĉ + √(Ĉ·r) + r, where r = 4(divergence + ln(2/δ))/(nβ). Ĉ is ``average_cvar``, the
    posterior's average of each policy's own empirical CVaR.
    """
    estimate = check.number("average_cvar", average_cvar, "[0, 1]")
    divergence = check.number("divergence", divergence, "[0, inf]")
    episodes = check.integer("episodes", episodes)
    rate = 4 * (divergence + math.log(2 / _delta(confidence))) / (_worst_share(level) * episodes)
    if math.isinf(rate):
        return math.inf
    return estimate + math.sqrt(estimate * rate) + rate


def unbounded_cvar_radii(
    tail: SubExponential, episodes: int, level: float, confidence: float = 0.95
) -> tuple[float, float]:
    """Paper B's Theorem 10: how far CVaR can lie below, and above, its estimate.

    Each side holds with probability ``confidence``. With g as ``tail.deviation``, the first is
    g(ln(1/δ)/n)/β. The second adds the estimate's bias, which is at most
    (CVaR − mean)/(2·√(nβ(1 − β))).
    """
    share = _worst_share(level)
    episodes = check.integer("episodes", episodes)
    radius = float(tail.deviation(-math.log(_delta(confidence)) / episodes)) / share
    # Two bounds on CVaR − mean.
    by_variance = tail.sigma * math.sqrt(level / share)
    by_chernoff = float(tail.deviation(-math.log(share)))
    bias = min(by_variance, by_chernoff) / (2 * math.sqrt(episodes * share * level))
    return radius, radius + bias


def _delta(confidence: float) -> float:
    return 1 - check.number("confidence", confidence, "(0, 1)")


def _worst_share(level: float) -> float:
    return CVaR(level).worst_share


def _gaussian_constant(variance: bool) -> int:
    return 6 if variance else 2
