"""A cost clipped to its own quantiles, which has finite bounds under no assumption.

With q₋ and q₊ the quantiles that have a share ε of the law beyond them, the clipped cost is
min(max(D, q₋), q₊). The quantiles are unknown, so each is bracketed by order statistics. When the
brackets hold, each clipped total lies in a known interval, and their outer ends are a range.

Proof: docs/methods.md, "Clipped costs".
"""

import math
from dataclasses import replace
from decimal import ROUND_CEILING, Context
from typing import NamedTuple

import numpy as np

from evaluators.bounds import binomial
from evaluators.bounds.evidence import Evidence
from mcp_gym.aliases import Floats


class _Quantile(NamedTuple):
    """An estimate of a quantile, and a bracket on it."""

    low: float
    estimate: float
    high: float


_NO_FLOOR = _Quantile(-math.inf, -math.inf, -math.inf)


def least_share(episodes: int, error: float) -> float:
    """The least ε whose quantile the sample's extreme can bound: (1 − ε)ⁿ = error.

    It is rounded up to two digits, so that a report can state it exactly.
    """
    # `binomial.quantile` applies the margin once, so twice is sure to be inside that.
    share = -math.expm1(math.log(error * binomial.ERROR_MARGIN**2) / episodes)
    return float(Context(2, ROUND_CEILING).create_decimal(share))


def clipped(evidence: Evidence, clip_share: float, error: float, *, both_ends: bool) -> Evidence:
    """Evidence about the clipped cost, with the episodes in the same order.

    Parameters
    ----------
    clip_share
        ε, the share that is clipped at each end.
    error
        The chance allowed for each end of each bracket to miss.
    both_ends
        If False, only the top is clipped, which is the same to a measure of the worst episodes.
    """
    ceiling = _top_quantile(evidence, clip_share, error)
    floor = _bottom_quantile(evidence, clip_share, error) if both_ends else _NO_FLOOR
    return replace(
        evidence,
        totals=_clip(evidence.totals, floor.estimate, ceiling.estimate),
        low=_clip(evidence.low, floor.low, ceiling.low),
        high=_clip(evidence.high, floor.high, ceiling.high),
        a=max(evidence.a, min(floor.low, ceiling.low)),
        b=ceiling.high,
        tail=None,
        is_clipped=True,
    )


def _clip(values: Floats, floor: float, ceiling: float) -> Floats:
    """min(max(values, floor), ceiling), even where the floor is the higher."""
    return np.asarray(np.minimum(np.maximum(values, floor), ceiling))


def _top_quantile(evidence: Evidence, share: float, error: float) -> _Quantile:
    """The quantile with ``share`` of the law above it."""
    low, high = evidence.quantile_bracket(share, error)
    estimate = float(evidence.ranked[int(share * evidence.n)])
    return _Quantile(low, min(max(estimate, low), high), high)


def _bottom_quantile(evidence: Evidence, share: float, error: float) -> _Quantile:
    """The quantile with ``share`` of the law below it."""
    # Read from the best episode up, the two sides change places.
    low = binomial.quantile(evidence.lows[::-1], evidence.a, share, error, upper=True)
    high = binomial.quantile(evidence.highs[::-1], evidence.b, share, error, upper=False)
    estimate = float(evidence.ranked[-1 - int(share * evidence.n)])
    return _Quantile(low, min(max(estimate, low), high), high)
