"""A PAC-Bayes bound for CVaR that holds for every posterior at once, for losses in [0, 1].

With S the survival function, β·CVaR = ∫ min(S, β) dx. The posterior pays its divergence from the
prior once, for all thresholds x together. Any multiplier λ > 0 gives a valid bound, so no search
here needs to be exact.

``losses`` has a row for each policy, sorted downward. ``confidence_term`` is ln(ξ/δ).

Proof: docs/methods.md, "PAC-Bayes".
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, rel_entr, softmax, xlogy

from evaluators.bounds.search import Minimum, minimum
from mcp_gym.aliases import Floats

#: The range of ln λ that is searched.
_LOG_MULTIPLIERS = (-12.0, 14.0)
_GRID_STEP = 0.25
# The descent for a mixture ends after this many steps, or when no weight moves this far.
_MOST_DESCENTS = 30
_SETTLED = 1e-6
#: Added to a bound, to cover rounding.
_ROUNDING = 1e-9


class Survival(NamedTuple):
    """An empirical survival function cut off at β, as steps from the worst loss down to 0.

    Attributes
    ----------
    heights
        Its value on each step.
    lengths
        The length of the thresholds that each step covers. There may be a row for each policy.
    """

    heights: Floats
    lengths: Floats


def log_moment(n: int, share: float) -> float:
    """ln ξ, where ξ = 1 + Σ Binomial(k; n, k/n) over k < nβ bounds the mean of exp(n·kl)."""
    k = np.arange(_depth(n, share))
    log_choices = gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
    masses = np.exp(log_choices + xlogy(k, k / n) + xlogy(n - k, 1 - k / n))
    return math.log1p(masses.sum())


def divergence(posterior: Floats, prior: Floats) -> float:
    """The Kullback–Leibler divergence KL(posterior ‖ prior)."""
    return max(float(rel_entr(posterior, prior).sum()), 0.0)


def survival_of_each(losses: Floats, share: float) -> Survival:
    """Each policy's own survival function."""
    n = losses.shape[1]
    depth = _depth(n, share)
    heights = np.minimum(np.arange(depth + 1) / n, share)
    return Survival(heights, lengths=-np.diff(losses[:, :depth], prepend=1.0, append=0.0))


def survival_of_mixture(losses: Floats, posterior: Floats, share: float) -> Survival:
    """The survival function of the mixture: draw a policy, then an episode."""
    n = losses.shape[1]
    pooled = losses.ravel()
    order = np.argsort(-pooled, kind="stable")
    policies = order // n
    weight_so_far = np.cumsum(posterior[policies]) / n
    depth = int(np.searchsorted(weight_so_far, share)) + 1
    heights = np.minimum(np.append(0.0, weight_so_far[:depth]), share)
    return Survival(heights, lengths=-np.diff(pooled[order[:depth]], prepend=1.0, append=0.0))


def bound(seen: Survival, budget: float, share: float, upper: bool) -> float:
    """Bound CVaR, given the ``budget`` c = (KL + ln(ξ/δ))/n.

    Returns
    -------
    float
        The least over λ of [λc + ∫ max(s − λ·kl(Ŝ‖s)) dx]/β, where Ŝ is ``seen`` and the maximum
        is over s ≤ β. The lower bound has −s for the first s, and is negated.
    """
    value = _best_multiplier(seen, budget, share, upper).value / share + _ROUNDING
    return min(value, 1.0) if upper else max(-value, 0.0)


def best_for_average(
    each: Survival, prior: Floats, n: int, confidence_term: float, share: float
) -> Floats:
    """The posterior with the least bound on the average CVaR. For each λ it is a Gibbs law."""

    def best_at(log_multiplier: float) -> tuple[float, Floats]:
        """β times the least bound at this λ, and the posterior that gives it."""
        multiplier = math.exp(log_multiplier)
        scores = each.lengths @ _gains(each.heights, multiplier, share, upper=True)
        posterior = _gibbs(prior, scores * n / multiplier)
        penalty = multiplier * (divergence(posterior, prior) + confidence_term) / n
        return penalty + float(posterior @ scores), posterior

    def value_at(log_multiplier: float) -> float:
        value, _ = best_at(log_multiplier)
        return value

    # The least over posteriors need not be unimodal in λ, so start from a grid.
    least, most = _LOG_MULTIPLIERS
    grid = np.arange(least, most + _GRID_STEP, _GRID_STEP)
    start = float(min(grid, key=value_at))
    refined = minimum(value_at, start - _GRID_STEP, start + _GRID_STEP, steps=30)
    _, posterior = best_at(refined.at)
    return posterior


def best_for_mixture(
    losses: Floats, start: Floats, prior: Floats, confidence_term: float, share: float
) -> Floats:
    """Descend from ``start`` to a posterior with a locally least bound on the mixture's CVaR.

    For a fixed λ the bound is the divergence plus a concave function. Replacing that by its
    tangent gives a Gibbs law that is no worse.
    """
    n = losses.shape[1]
    posterior = start
    for _ in range(_MOST_DESCENTS):
        seen = survival_of_mixture(losses, posterior, share)
        budget = (divergence(posterior, prior) + confidence_term) / n
        multiplier = math.exp(_best_multiplier(seen, budget, share, upper=True).at)
        slopes = _gain_slopes(seen.heights, multiplier, share)
        # An episode raises the survival function at every threshold below its loss.
        thresholds = np.append(0.0, np.cumsum(seen.lengths[::-1]))
        slope_integrals = np.append(0.0, np.cumsum((slopes * seen.lengths)[::-1]))
        scores = np.interp(losses, thresholds, slope_integrals).sum(axis=1)
        improved = _gibbs(prior, scores / multiplier)
        if np.abs(improved - posterior).max() < _SETTLED:
            break
        posterior = improved
    return posterior


def _depth(n: int, share: float) -> int:
    """⌈nβ⌉, or one more where rounding leaves that in doubt."""
    return min(math.ceil(n * share * (1 + 1e-12)), n)


def _best_multiplier(seen: Survival, budget: float, share: float, upper: bool) -> Minimum:
    """The least value of λc + ∫ gain dx, and the ln λ that gives it."""

    def value_at(log_multiplier: float) -> float:
        multiplier = math.exp(log_multiplier)
        gains = _gains(seen.heights, multiplier, share, upper)
        return multiplier * budget + float(seen.lengths @ gains)

    return minimum(value_at, *_LOG_MULTIPLIERS, steps=40)


def _gibbs(prior: Floats, energies: Floats) -> Floats:
    """The law that is proportional to prior·exp(−energy)."""
    log_prior = xlogy(1, prior)  # −∞ at 0, with no warning
    return np.asarray(softmax(log_prior - energies))


def _gains(seen: Floats, multiplier: float, share: float, upper: bool) -> Floats:
    """For each height q that was seen, the largest ±s − λ·kl(q ‖ s) over s ≤ β."""
    true = _extreme_heights(seen, multiplier, share, upper)
    kl = rel_entr(seen, true) + (1 - seen) * (np.log1p(-seen) - np.log1p(-true))
    return np.asarray((true if upper else -true) - multiplier * kl)


def _gain_slopes(seen: Floats, multiplier: float, share: float) -> Floats:
    """The slope in q of each of the upper bound's gains."""
    true = _extreme_heights(seen, multiplier, share, upper=True)
    log_ratios = np.log(np.maximum(true, 1e-300) / np.maximum(seen, 1e-300))
    return np.asarray(multiplier * (log_ratios + np.log1p(-seen) - np.log1p(-true)))


def _extreme_heights(seen: Floats, multiplier: float, share: float, upper: bool) -> Floats:
    """The s that gives each gain: a root of s² ± (λ ∓ 1)s ∓ λq = 0, or β if that is less."""
    # Each root is written so that nothing cancels.
    if upper:
        radical = np.sqrt((1 - multiplier) ** 2 + 4 * multiplier * seen)
        if multiplier > 1:
            root = 2 * multiplier * seen / (multiplier - 1 + radical)
        else:
            root = (1 - multiplier + radical) / 2
    else:
        radical = np.sqrt((1 - multiplier) ** 2 + 4 * multiplier * (1 - seen))
        root = 2 * multiplier * seen / (1 + multiplier + radical)
    return np.asarray(np.minimum(root, share))
