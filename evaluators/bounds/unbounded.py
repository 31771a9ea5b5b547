"""Bounds for a total with a declared tail in place of a range."""

import math

import numpy as np

from evaluators.bounds import band
from evaluators.bounds.evidence import Evidence
from evaluators.data.tails import SubExponential


def mean(evidence: Evidence, tail: SubExponential, error: float, upper: bool) -> float:
    """Chernoff's bound on the sample mean."""
    radius = float(tail.deviation(-math.log(error) / evidence.n))
    return float(evidence.side(upper)[0].mean()) + (radius if upper else -radius)


def envelope(
    evidence: Evidence, tail: SubExponential, share: float, error: float, upper: bool
) -> float:
    """Bound the mean of the worst ``share`` from above, or of the best ``share`` from below."""
    distance = float(tail.deviation(-math.log(share)))
    return mean(evidence, tail, error, upper) + (distance if upper else -distance)


def cvar_upper(evidence: Evidence, tail: SubExponential, share: float, error: float) -> float:
    """Use the envelope for the very worst episodes and the band for the rest of the tail."""
    centre = mean(evidence, tail, 0.1 * error, True)
    if math.isinf(centre):
        return centre
    ranks, bounds = band.shares(evidence.n, share, 0.9 * error, True)
    edges = np.append(np.minimum(bounds, share), share)
    pieces = np.append(evidence.highs[ranks - 1] * np.diff(edges), 0.0)
    banded = np.cumsum(pieces[::-1])[::-1]
    return float(np.min(edges * (centre + tail.deviation(-np.log(edges))) + banded)) / share
