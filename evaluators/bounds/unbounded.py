"""Bounds for a total with a declared tail in place of a range.

Below, g is ``tail.deviation``: the total exceeds its mean by g(y) with a chance of at most exp(−y).

Proofs: docs/methods.md, "Declared tails".
"""

import math

import numpy as np

from evaluators.bounds import band
from evaluators.bounds.evidence import Evidence
from evaluators.data.tails import SubExponential

# How the upper bound on CVaR shares its error.
_FOR_THE_MEAN = 0.1
_FOR_THE_BAND = 0.9


def mean(evidence: Evidence, tail: SubExponential, error: float, upper: bool) -> float:
    """Bound the mean, by Chernoff's inequality. Returns the sample's mean ± g(ln(1/δ)/n)."""
    values, _ = evidence.side(upper)
    radius = float(tail.deviation(-math.log(error) / evidence.n))
    return float(values.mean()) + (radius if upper else -radius)


def envelope(
    evidence: Evidence, tail: SubExponential, share: float, error: float, upper: bool
) -> float:
    """Bound the mean of the worst ``share`` from above, or of the best ``share`` from below.

    Returns the bound on the mean ± g(ln(1/share)).
    """
    distance = float(tail.deviation(-math.log(share)))
    return mean(evidence, tail, error, upper) + (distance if upper else -distance)


def cvar_upper(evidence: Evidence, tail: SubExponential, share: float, error: float) -> float:
    """Bound CVaR from above: by the envelope for the very worst episodes, and the band after them.

    Returns
    -------
    float
        The least over ranks j of [pⱼ·(m + g(ln(1/pⱼ))) + Σ zₖ·(pₖ₊₁ − pₖ) over k ≥ j]/β. Here m is
        the bound on the mean, and pₖ is the band's bound on the share above zₖ, cut off at β.
    """
    mean_bound = mean(evidence, tail, _FOR_THE_MEAN * error, upper=True)
    if math.isinf(mean_bound):
        return mean_bound
    ranks, bounds = band.shares(evidence.n, share, _FOR_THE_BAND * error, upper=True)
    shares_above = np.append(np.minimum(bounds, share), share)
    by_envelope = shares_above * (mean_bound + tail.deviation(-np.log(shares_above)))
    slices = np.append(evidence.highs[ranks - 1] * np.diff(shares_above), 0.0)
    by_band = np.cumsum(slices[::-1])[::-1]  # from each rank on
    return float(np.min(by_envelope + by_band)) / share
