"""A cost clipped to its own quantiles, which has finite bounds under no assumption.

With q₋ and q₊ the quantiles that have a share ε of the law beyond them, the clipped cost is
min(max(X, q₋), q₊). The quantiles are unknown, so each is bracketed by order statistics. When the
brackets hold, each clipped total lies in a known interval, and their outer ends are a range. The
proof is in the manual, under "Clipped costs".
"""

import math
from dataclasses import replace
from decimal import ROUND_CEILING, Context
from typing import NamedTuple

import numpy as np

from evaluators.bounds import binomial
from evaluators.bounds.evidence import Evidence
from mcp_gym.aliases import Floats


class _Bracket(NamedTuple):
    low: float
    estimate: float
    high: float


_NO_FLOOR = _Bracket(-math.inf, -math.inf, -math.inf)


def least_share(episodes: int, error: float) -> float:
    """The least ε whose quantile the sample's extreme exceeds: (1 − ε)ⁿ = error.

    It is rounded up to two digits, so that a report can state it exactly.
    """
    share = -math.expm1(math.log(error * binomial.THRIFT**2) / episodes)
    return float(Context(2, ROUND_CEILING).create_decimal(share))


def clipped(evidence: Evidence, share: float, error: float, *, both_ends: bool) -> Evidence:
    """Evidence about the clipped cost. ``error`` is for each end of each bracket.

    Without ``both_ends`` only the top is clipped, which is the same to a measure of the tail.
    """
    ranked, lows, highs = evidence.ranked, evidence.lows, evidence.highs
    top = _top_quantile(ranked, lows, highs, evidence.a, evidence.b, share, error)
    floor = _NO_FLOOR
    if both_ends:
        mirrored = (-ranked[::-1], -highs[::-1], -lows[::-1], -evidence.b, -evidence.a)
        found = _top_quantile(*mirrored, share, error)
        floor = _Bracket(-found.high, -found.estimate, -found.low)
    low = np.minimum(np.maximum(lows, floor.low), top.low)
    high = np.minimum(np.maximum(highs, floor.high), top.high)
    totals = np.minimum(np.maximum(ranked, floor.estimate), top.estimate)
    least = max(evidence.a, min(floor.low, top.low))
    return replace(
        evidence, totals=totals, low=low, high=high, a=least, b=top.high, tail=None, is_clipped=True
    )


def _top_quantile(
    ranked: Floats, lows: Floats, highs: Floats, a: float, b: float, share: float, error: float
) -> _Bracket:
    """The quantile with ``share`` of the law above it, from values that are sorted downward."""
    low = binomial.quantile(lows, a, share, error, upper=False)
    high = binomial.quantile(highs, b, share, error, upper=True)
    estimate = float(ranked[int(share * len(ranked))])
    return _Bracket(low, min(max(estimate, low), high), high)
