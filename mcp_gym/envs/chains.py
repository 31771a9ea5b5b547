"""Cost processes with known answers, and the hard pairs behind the lower bounds.

A *hard pair* is two processes whose risks differ by 2ε, but whose steps look alike for a long time.
No method can estimate the risk to within ε until it has seen enough steps to tell them apart. The
theorems are those of *Risk Estimation in a Markov Cost Process: Lower and Upper Bounds*.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from mcp_gym import checks as check
from mcp_gym.outcomes import CostLaw, Matrices
from mcp_gym.processes import CostProcess, DecisionProcess, GaussianProcess

_LARGEST_COST = 1e30  # sums of it still fit the single precision of SB3's buffers
_MARGIN = 1 + 1e-9  # so that an inequality survives rounding


def two_state(p: float = 0.3, q: float = 0.3, cost: float = 1.0) -> CostProcess:
    """``MCP-TwoState-v0``: state A (0) costs ``cost``, and state B (1) nothing.

    With p = q = γ = 0.5 the discounted cost is uniform on [0, 2].

    Parameters
    ----------
    p
        The chance of moving to A, from either state.
    q
        The chance of starting in A.
    cost
        What a step from A pays.
    """
    p = check.number("p", p, "[0, 1]")
    q = check.number("q", q, "[0, 1]")
    cost = check.number("cost", cost)
    return CostProcess(transitions=[[p, 1 - p], [p, 1 - p]], costs=[cost, 0.0], initial=[q, 1 - q])


def finite(
    transitions: "Matrices | None" = None,
    costs: "Matrices | CostLaw | None" = None,
    initial: ArrayLike = 0,
    terminal: ArrayLike | None = None,
) -> DecisionProcess:
    """``MCP-Finite-v0``: your own `CostProcess`, or `DecisionProcess` if it has an action axis.

    The arguments are those of the two classes. With none, it is a ring of three states that cost
    0, 1 and 2, in which each step moves on with probability 1/2.
    """
    if transitions is None and costs is None:
        transitions = [[0.5, 0.5, 0.0], [0.0, 0.5, 0.5], [0.5, 0.0, 0.5]]
        costs = [0, 1, 2]
    if transitions is None or costs is None:
        raise TypeError("MCP-Finite-v0 needs both transitions= and costs=")
    if _has_action_axis(transitions):
        return DecisionProcess(transitions, costs, initial, terminal)
    return CostProcess(transitions, costs, initial, terminal)


def _has_action_axis(transitions: Matrices) -> bool:
    # numpy cannot see into a list of sparse matrices, so a list goes by its first item.
    if isinstance(transitions, list | tuple) and transitions:
        return np.ndim(transitions[0]) == 2
    return np.ndim(transitions) == 3


def gaussian(mu: float = 0.0, sigma: float = 1.0, gamma: float = 0.99) -> GaussianProcess:
    """``MCP-Gaussian-v0``: one state, with costs drawn from N((1 − γ)μ, (1 − γ²)σ²).

    Discounted by the same ``gamma``, the total is N(μ, σ²).
    """
    mu = check.number("mu", mu)
    sigma = check.number("sigma", sigma, "(0, inf)")
    gamma = check.number("gamma", gamma, "[0, 1)")
    return GaussianProcess(mean=(1 - gamma) * mu, sd=math.sqrt(1 - gamma**2) * sigma)


def hard_two_state(
    epsilon: float = 0.5, level: float = 0.95, gamma: float = 0.99, costly: bool = True
) -> CostProcess:
    """``MCP-HardTwoState-v0``: the pair behind Theorem 3.1.

    The two members move alike, and look alike until the rare state A is seen. With
    ``costly=False`` nothing costs anything; with ``costly=True`` VaR and CVaR at ``level`` are at
    least ``2 * epsilon``.

    Notes
    -----
    A visit to A within j = ⌊1/(ε² ln(1/γ))⌋ + 1 steps must cost 2ε, so A costs 2ε/γ^(j−1). Where
    that would pass 10³⁰, j is reduced: the gap stays 2ε, but A is less rare than in the theorem.
    """
    epsilon = check.number("epsilon", epsilon, "(0, 1e29]")
    level = check.number("level", level, "(0, 1)")
    gamma = check.number("gamma", gamma, "(0, 1)")
    log_gap = math.log(2 * epsilon)
    # The logarithm of A's cost over the gap, which is 1/ε² in the theorem.
    log_growth = min(1 / epsilon / epsilon, math.log(_LARGEST_COST) - log_gap)
    steps = math.floor(log_growth / -math.log(gamma)) + 1
    # A is visited within those steps with probability 1 − (1 − p)^steps ≥ 1 − level.
    p = min(-math.expm1(math.log(level) / steps) * _MARGIN, 1.0)
    cost = math.exp(log_gap - (steps - 1) * math.log(gamma)) * _MARGIN
    return two_state(p=p, q=p, cost=cost if costly else 0.0)


def hard_gaussian(
    epsilon: float = 0.1, gamma: float = 0.99, costly: bool = True, variance: bool = False
) -> GaussianProcess:
    """``MCP-HardGaussian-v0``: the pairs behind Theorem 3.4.

    The total is N(ε, 1) if ``costly`` and N(−ε, 1) if not, so the means, VaRs and CVaRs differ by
    2ε. With ``variance=True`` it is N(0, 1 + 2ε) or N(0, 1).
    """
    epsilon = check.number("epsilon", epsilon, "(0, inf)")
    if variance:
        sigma = math.sqrt(1 + 2 * epsilon) if costly else 1.0
        return gaussian(mu=0.0, sigma=sigma, gamma=gamma)
    mu = epsilon if costly else -epsilon
    return gaussian(mu=mu, sigma=1.0, gamma=gamma)
