"""Gaffke's bound for a mean, and the bounds for CVaR that are built on it.

Put the end of the range beside the sample, weight those n + 1 values by Dirichlet(1, …, 1), and
take a quantile of the weighted mean. Vlassis and Thomas (arXiv:2607.08415) proved that it holds
for every law within the range.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from evaluators.bounds import binomial
from evaluators.bounds.dirichlet import Prefixes
from evaluators.bounds.evidence import with_end
from evaluators.bounds.search import last_safe
from mcp_gym.aliases import Floats

_OMITTED = 1e-6  # the share of the error given to ranks too unlikely to be worth reading


def excess(chance: Any, error: Any) -> float:
    """The most by which chances exceed their errors, on a scale that makes roots easy to find."""
    return float(np.max(ndtri(np.clip(chance, 1e-300, 1 - 1e-16)) - ndtri(error * binomial.THRIFT)))


def mean(values: Floats, end: float, error: float, upper: bool) -> float:
    """Bound a mean.

    Examples
    --------
    >>> round(mean(np.array([0.7, 0.2, 0.1]), 1.0, 0.05, upper=True), 6)
    0.778958
    """
    if math.isinf(end):
        return end
    means = Prefixes(with_end(values, end, upper), len(values) + 1)
    other = float(values[-1 if upper else 0])
    return last_safe(lambda c: excess(means.beyond(c, upper), error), end, other)


def cvar(values: Floats, end: float, share: float, error: float, upper: bool) -> float:
    """Bound the mean of the worst ``share``. The lower bound needs no finite ``end``."""
    return (_cvar_upper if upper else _cvar_lower)(values, end, share, error)


def _cvar_upper(values: Floats, end: float, share: float, error: float) -> float:
    """The largest of Gaffke's bounds on the k worst values, over the k that might be the tail."""
    if math.isinf(end) or len(values) < binomial.episodes_to_see(share, error):
        return end
    first, errors = errors_by_count(len(values), share, error)
    top = with_end(values[: first + len(errors) - 1], end, True)
    means = Prefixes(top, first + 1)
    return last_safe(lambda c: excess(means.beyond(c, True), errors), end, float(top[-1]))


@lru_cache(maxsize=256)
def errors_by_count(n: int, share: float, error: float) -> tuple[int, Floats]:
    """Errors δₖ for k = first, first + 1, …, with Σ Binomial(k; n, share)·δₖ ≤ error.

    δₖ is 1 before ``first``, and keeps its last value afterwards.
    """
    last = min(math.ceil(n * share), n)
    counts = np.arange(max(binomial.fewest(n, share, error * _OMITTED), 1), last + 1)
    counts = counts if counts.size else np.array([last])
    below = binomial.at_most(counts - 1, n, share)
    masses = np.diff(below, append=1.0)
    shortfall = np.maximum(n * share - counts, 0) / math.sqrt(n * share * max(1 - share, 1e-300))
    shortfall[-1] = 0.0

    def errors(radius: float) -> Floats:
        inside = ndtr(-np.sqrt(np.maximum(radius**2 - shortfall**2, 0)))
        return np.where(shortfall > radius, 1.0, inside)

    def overspent(radius: float) -> float:
        return float(below[0] + masses @ errors(radius)) - error * binomial.THRIFT

    widest = 37.0  # beyond which ndtr underflows
    if overspent(widest) > 0:
        return int(counts[0]), np.zeros(len(counts))
    chosen = errors(last_safe(overspent, widest, 0.0))
    return int(counts[chosen < 1][0]), chosen[chosen < 1]


def _cvar_lower(values: Floats, end: float, share: float, error: float) -> float:
    """A quantile of the weighted sample's CVaR, which is a binomial mixture of prefix means."""
    first, masses = _mixture(len(values), share, error)
    top = np.append(values[: first + len(masses)], end)[: first + len(masses)]
    top = top[np.isfinite(top)]
    masses = masses[: max(len(top) - first, 0)]
    allowed = error - float(binomial.above(len(top) - 1, len(values), share))
    if not masses.size or allowed <= 0:
        return end
    if masses[top[first:] < top[0]].sum() <= allowed * binomial.THRIFT:
        return float(top[0])
    means = Prefixes(top, first + 1)
    return last_safe(
        lambda c: excess(masses @ means.beyond(c, False), allowed), float(top[-1]), float(top[0])
    )


@lru_cache(maxsize=256)
def _mixture(n: int, share: float, error: float) -> tuple[int, Floats]:
    """The likely tail counts from ``first`` on; the first also carries every smaller count."""
    first = binomial.fewest(n, share, _OMITTED)
    counts = np.arange(first, max(binomial.most(n, share, error * _OMITTED), first) + 1)
    return first, -np.diff(binomial.above(counts, n, share), prepend=1.0)
