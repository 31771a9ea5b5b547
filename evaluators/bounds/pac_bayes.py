"""A PAC-Bayes bound for CVaR that holds for every posterior at once, for losses in [0, 1].

CVaR is an integral of the survival function clipped at the tail's share. The posterior pays its
divergence from the prior once, for all thresholds together. Any multiplier λ > 0 gives a valid
bound, so no search here needs to be exact.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, rel_entr, softmax, xlogy

from evaluators.bounds.search import minimum
from mcp_gym.aliases import Floats

_LOG_MULTIPLIERS = (-12.0, 14.0)
_ROUNDING = 1e-9


class Levels(NamedTuple):
    """Empirical survival probabilities, clipped at the share, and the length each one covers."""

    heights: Floats
    lengths: Floats


def log_moment(n: int, share: float) -> float:
    """ln ξ, where ξ bounds E exp(n·kl) for survival probabilities clipped at ``share``."""
    k = np.arange(min(math.ceil(n * share * (1 + 1e-12)), n))
    log_masses = gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
    return math.log1p(np.exp(log_masses + xlogy(k, k / n) + xlogy(n - k, 1 - k / n)).sum())


def own_levels(ranked: Floats, share: float) -> Levels:
    """Each policy's levels; ``lengths`` has a row for each. ``ranked`` rows go downward."""
    depth = min(math.ceil(ranked.shape[1] * share * (1 + 1e-12)), ranked.shape[1])
    lengths = -np.diff(ranked[:, :depth], prepend=1.0, append=0.0)
    return Levels(np.minimum(np.arange(depth + 1) / ranked.shape[1], share), lengths)


def mixed_levels(ranked: Floats, posterior: Floats, share: float) -> Levels:
    """The levels of the mixture: draw a policy, then an episode."""
    order = np.argsort(-ranked.ravel(), kind="stable")
    heights = np.cumsum(posterior[order // ranked.shape[1]]) / ranked.shape[1]
    depth = int(np.searchsorted(heights, share)) + 1
    lengths = -np.diff(ranked.ravel()[order[:depth]], prepend=1.0, append=0.0)
    return Levels(np.minimum(np.append(0.0, heights[:depth]), share), lengths)


def bound(levels: Levels, budget: float, share: float, upper: bool) -> float:
    """The most, or least, CVaR whose levels are within divergence ``budget`` of those seen."""
    value = _dual(levels, budget, share, upper)[0] / share + _ROUNDING
    return min(value, 1.0) if upper else max(-value, 0.0)


def best_for_average(levels: Levels, prior: Floats, n: int, fee: float, share: float) -> Floats:
    """The posterior with the least bound on the average CVaR. For each λ it is a Gibbs law."""

    def trial(log_multiplier: float) -> tuple[float, Floats]:
        multiplier = math.exp(log_multiplier)
        scores = levels.lengths @ _gains(levels.heights, multiplier, share, True)[0]
        posterior = _gibbs(prior, scores * n / multiplier)
        value = multiplier * (divergence(posterior, prior) + fee) / n + float(posterior @ scores)
        return value, posterior

    grid = np.linspace(*_LOG_MULTIPLIERS, 105)  # the least over posteriors need not be unimodal
    start = float(min(grid, key=lambda x: trial(x)[0]))
    return trial(minimum(lambda x: trial(x)[0], start - 0.25, start + 0.25, steps=30)[1])[1]


def best_for_mixture(
    ranked: Floats, start: Floats, prior: Floats, fee: float, share: float
) -> Floats:
    """Descend from ``start`` to a posterior with a locally least bound on the mixture's CVaR.

    For a fixed λ the bound is the divergence plus a concave function. Replacing that by its
    tangent gives a Gibbs law that is no worse.
    """
    n, posterior = ranked.shape[1], start
    for _ in range(30):
        levels = mixed_levels(ranked, posterior, share)
        budget = (divergence(posterior, prior) + fee) / n
        multiplier = math.exp(_dual(levels, budget, share, True)[1])
        slopes = _gains(levels.heights, multiplier, share, True)[1]
        # An episode raises the survival function at every threshold below its loss.
        knots = np.append(0.0, np.cumsum(levels.lengths[::-1]))
        raised = np.append(0.0, np.cumsum((slopes * levels.lengths)[::-1]))
        following = _gibbs(prior, np.interp(ranked, knots, raised).sum(axis=1) / multiplier)
        if np.abs(following - posterior).max() < 1e-6:
            break
        posterior = following
    return posterior


def divergence(posterior: Floats, prior: Floats) -> float:
    return max(float(rel_entr(posterior, prior).sum()), 0.0)


def _dual(levels: Levels, budget: float, share: float, upper: bool) -> tuple[float, float]:
    """The least value of the Lagrangian, and the logarithm of the λ that gives it."""

    def value(log_multiplier: float) -> float:
        gains = _gains(levels.heights, math.exp(log_multiplier), share, upper)[0]
        return math.exp(log_multiplier) * budget + float(levels.lengths @ gains)

    return minimum(value, *_LOG_MULTIPLIERS, steps=40)


def _gibbs(prior: Floats, energies: Floats) -> Floats:
    return np.asarray(softmax(xlogy(1, prior) - energies))


def _gains(seen: Floats, multiplier: float, share: float, upper: bool) -> tuple[Floats, Floats]:
    """For each level q, the largest ±s − λ·kl(q ‖ s) over s ≤ share, and its slope in q."""
    # Both roots of s² ± (λ ∓ 1)s ∓ λq = 0 are written so that nothing cancels.
    if upper:
        root = np.sqrt((1 - multiplier) ** 2 + 4 * multiplier * seen)
        free = (1 - multiplier + root) / 2
        if multiplier > 1:
            free = 2 * multiplier * seen / (multiplier - 1 + root)
    else:
        root = np.sqrt((1 - multiplier) ** 2 + 4 * multiplier * (1 - seen))
        free = 2 * multiplier * seen / (1 + multiplier + root)
    true = np.minimum(free, share)
    kl = rel_entr(seen, true) + (1 - seen) * (np.log1p(-seen) - np.log1p(-true))
    odds = np.log(np.maximum(true, 1e-300) / np.maximum(seen, 1e-300))
    slopes = multiplier * (odds + np.log1p(-seen) - np.log1p(-true))
    return (true if upper else -true) - multiplier * kl, slopes
