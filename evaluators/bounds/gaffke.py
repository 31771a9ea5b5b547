"""Gaffke's bound for a mean, and the bounds for CVaR that are built on it.

Put the end of the range beside the sample, weight those n + 1 values by Dirichlet(1, …, 1), and
take a quantile of the weighted mean. Vlassis and Thomas (arXiv:2607.08415) proved that it holds
for every law within the range.
"""

import math
from functools import lru_cache

import numpy as np
from scipy.special import ndtr, ndtri

from evaluators.bounds import binomial
from evaluators.bounds.dirichlet import PrefixMeans
from evaluators.bounds.evidence import with_end
from evaluators.bounds.search import last_safe
from mcp_gym.aliases import Floats

#: The share of the error that is given up on counts too unlikely to be worth reading.
_OMITTED = 1e-6
#: The normal distribution function underflows beyond this many standard deviations.
_WIDEST_RADIUS = 37.0


def overspend(chance: float | Floats, error: float | Floats) -> float:
    """The most by which any chance exceeds its error. It is at most 0 if none does.

    It is on the scale of normal quantiles, where it is nearly linear and its root is quick to find.
    """
    # Every search calls this at each step, and np.clip and np.max have slow wrappers.
    inside = np.minimum(np.maximum(chance, 1e-300), 1 - 1e-16)
    return float((ndtri(inside) - ndtri(error * binomial.ERROR_MARGIN)).max())


def mean(values: Floats, end: float, error: float, upper: bool) -> float:
    """Bound a mean. Proof: docs/methods.md, "A mean".

    Returns
    -------
    float
        The 1 − δ quantile of Σ wᵢzᵢ, or its δ quantile if not ``upper``. The zᵢ are the values and
        ``end``, and the weights are Dirichlet(1, …, 1). It is infinite if ``end`` is.

    Examples
    --------
    >>> round(mean(np.array([0.7, 0.2, 0.1]), 1.0, 0.05, upper=True), 6)
    0.778958
    """
    if math.isinf(end):
        return end
    means = PrefixMeans(with_end(values, end, upper), shortest=len(values) + 1)
    farthest_from_end = float(values[-1] if upper else values[0])
    return last_safe(
        lambda bound: overspend(means.beyond(bound, upper), error),
        safe=end,
        unsafe=farthest_from_end,
    )


def cvar(values: Floats, end: float, share: float, error: float, upper: bool) -> float:
    """Bound the mean of the worst ``share``. Proofs: docs/methods.md, "CVaR".

    Returns
    -------
    float
        The upper bound is the largest, over k, of Gaffke's bound on the k worst values at the
        error δₖ of `errors_by_count`. The lower is the δ quantile of the CVaR of the values and
        ``end`` under Dirichlet weights, which can be finite even if ``end`` is not.
    """
    if upper:
        return _cvar_upper(values, end, share, error)
    return _cvar_lower(values, end, share, error)


def _cvar_upper(values: Floats, end: float, share: float, error: float) -> float:
    if math.isinf(end) or len(values) < binomial.episodes_to_see(share, error):
        return end
    first_count, errors = errors_by_count(len(values), share, error)
    last_count = first_count + len(errors) - 1
    worst = with_end(values[:last_count], end, upper=True)
    means = PrefixMeans(worst, shortest=first_count + 1)
    return last_safe(
        lambda bound: overspend(means.beyond(bound, upward=True), errors),
        safe=end,
        unsafe=float(worst[-1]),
    )


@lru_cache(maxsize=256)
def errors_by_count(n: int, share: float, error: float) -> tuple[int, Floats]:
    """An error δₖ for each number k of episodes that might be in the worst ``share``.

    With tₖ the standardised shortfall of k below nβ, δₖ = 1 − Φ(√(r² − tₖ²)), and 1 where tₖ > r.
    The radius r is the least with Σ Binomial(k; n, β)·δₖ ≤ δ.

    Returns
    -------
    first_count, errors
        The δₖ from k = ``first_count`` on. Earlier ones are 1, and later ones equal the last.
    """
    last_count = min(math.ceil(n * share), n)
    least_likely = max(binomial.fewest(n, share, error * _OMITTED), 1)
    counts = np.arange(min(least_likely, last_count), last_count + 1)
    below = binomial.at_most(counts - 1, n, share)
    masses = np.diff(below, append=1.0)  # the last carries every larger count too
    deviation = math.sqrt(n * share * max(1 - share, 1e-300))
    shortfalls = np.maximum(n * share - counts, 0) / deviation
    shortfalls[-1] = 0.0

    def errors_at(radius: float) -> Floats:
        inside = ndtr(-np.sqrt(np.maximum(radius**2 - shortfalls**2, 0)))
        return np.where(shortfalls > radius, 1.0, inside)

    def overspent(radius: float) -> float:
        return float(below[0] + masses @ errors_at(radius)) - error * binomial.ERROR_MARGIN

    if overspent(_WIDEST_RADIUS) > 0:
        return int(counts[0]), np.zeros(len(counts))
    errors = errors_at(last_safe(overspent, safe=_WIDEST_RADIUS, unsafe=0.0))
    is_used = errors < 1
    return int(counts[is_used][0]), errors[is_used]


def _cvar_lower(values: Floats, end: float, share: float, error: float) -> float:
    """The worst β of the weight covers k + 1 values, for a binomial k: a mixture of prefixes."""
    n = len(values)
    first_count, masses = _likely_counts(n, share, error)
    longest = first_count + len(masses)
    worst = values[:longest] if longest <= n else with_end(values, end, upper=False)

    # A prefix that is left out, or that reaches −∞, counts as a certain miss.
    worst = worst[np.isfinite(worst)]
    masses = masses[: max(len(worst) - first_count, 0)]
    allowed = error - float(binomial.above(len(worst) - 1, n, share))
    if not masses.size or allowed <= 0:
        return end

    # If nearly every prefix holds only copies of the worst value, that value is the quantile.
    is_mixed = worst[first_count:] < worst[0]
    if masses[is_mixed].sum() <= allowed * binomial.ERROR_MARGIN:
        return float(worst[0])
    means = PrefixMeans(worst, shortest=first_count + 1)
    return last_safe(
        lambda bound: overspend(masses @ means.beyond(bound, upward=False), allowed),
        safe=float(worst[-1]),
        unsafe=float(worst[0]),
    )


@lru_cache(maxsize=256)
def _likely_counts(n: int, share: float, error: float) -> tuple[int, Floats]:
    """The first likely count of Binomial(n, share), and the masses from there to the last.

    The first mass also carries every smaller count.
    """
    first_count = binomial.fewest(n, share, _OMITTED)
    last_count = max(binomial.most(n, share, error * _OMITTED), first_count)
    chances_above = binomial.above(np.arange(first_count, last_count + 1), n, share)
    return first_count, -np.diff(chances_above, prepend=1.0)
