"""One-dimensional searches that err on the safe side.

A point is *safe* where a function called ``excess`` is at most 0. A root finder may stop on either
side of the root, so these return only a point that was seen to be safe.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from scipy.optimize import brentq

_GOLDEN = (math.sqrt(5) - 1) / 2
# Brent's method needs values that are finite, and takes 0 for the root.
_HUGE = 1e300
_TINY = 1e-300
# `first_safe` gives up at 8⁴⁰, about 10³⁶, times its first step.
_STEP_GROWTH = 8
_MOST_STEPS = 40


class Minimum(NamedTuple):
    value: float
    at: float


def last_safe(
    excess: Callable[[float], float], safe: float, unsafe: float, precision: float = 1e-18
) -> float:
    """The point nearest ``unsafe`` at which a monotone ``excess`` was seen to be at most 0.

    ``safe`` is returned if there is none. ``precision`` is relative to the distance between them.
    """
    if safe == unsafe:
        return safe
    seen: dict[float, float] = {}

    # `excess` is an argument and not part of the closure. brentq leaves its function in a reference
    # cycle, which would keep a large sample alive until the next garbage collection.
    def recorded(x: float, function: Callable[[float], float]) -> float:
        if x not in seen:
            value = min(max(function(x), -_HUGE), _HUGE)
            # A zero counts as below, so that the search goes on to the end of a flat stretch.
            seen[x] = -_TINY if value == 0 else value
        return seen[x]

    if recorded(safe, excess) <= 0 < recorded(unsafe, excess):
        tolerance = max(precision * abs(safe - unsafe), _TINY)
        brentq(
            recorded, safe, unsafe, (excess,), xtol=tolerance, rtol=1e-15, maxiter=200, disp=False
        )
    passed = [x for x, value in seen.items() if value <= 0]
    nearest = max if unsafe > safe else min
    return nearest(passed, default=safe)


def first_safe(excess: Callable[[float], float], start: float, step: float) -> float:
    """Walk from ``start`` in growing steps to where ``excess`` is at most 0; infinite if never."""
    for _ in range(_MOST_STEPS):
        if excess(start + step) <= 0:
            return start + step
        step *= _STEP_GROWTH
    return math.copysign(math.inf, step)


def minimum(
    function: Callable[[float], float], low: float, high: float, steps: int = 80
) -> Minimum:
    """The least value of a unimodal function and where it lies, by golden section.

    Unlike a parabolic search, this reaches full precision at a kink.
    """

    def probe(x: float) -> Minimum:
        return Minimum(function(x), x)

    left = probe(high - _GOLDEN * (high - low))
    right = probe(low + _GOLDEN * (high - low))
    for _ in range(steps):
        if left.value < right.value:
            high = right.at
            right = left
            left = probe(high - _GOLDEN * (high - low))
        else:
            low = left.at
            left = right
            right = probe(low + _GOLDEN * (high - low))
    return min(left, right)
