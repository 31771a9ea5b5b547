"""One-dimensional searches that err on the safe side."""

import math
from collections.abc import Callable

from scipy.optimize import brentq

_GOLDEN = (math.sqrt(5) - 1) / 2


def last_safe(
    excess: Callable[[float], float], safe: float, unsafe: float, precision: float = 1e-18
) -> float:
    """The point nearest ``unsafe`` at which a monotone ``excess`` was seen to be at most 0.

    ``safe`` is returned if there is none. ``precision`` is relative to the distance between them.
    """
    if safe == unsafe:
        return safe
    seen: dict[float, float] = {}
    pending = [excess]

    def recorded(x: float) -> float:
        if x not in seen:
            # A zero counts as below, so that the search goes on to the end of a flat stretch.
            seen[x] = min(max(pending[0](x), -1e300), 1e300) or -1e-300
        return seen[x]

    if recorded(safe) <= 0 < recorded(unsafe):
        tolerance = max(precision * abs(safe - unsafe), 1e-300)
        brentq(recorded, safe, unsafe, xtol=tolerance, rtol=1e-15, maxiter=200, disp=False)
    pending.clear()  # brentq leaves a reference cycle, which would keep a large sample alive
    passed = [x for x, value in seen.items() if value <= 0]
    return (max if unsafe > safe else min)(passed, default=safe)


def first_safe(excess: Callable[[float], float], start: float, step: float) -> float:
    """Walk from ``start`` in growing steps to where ``excess`` is at most 0; infinite if never."""
    for _ in range(40):
        if excess(start + step) <= 0:
            return start + step
        step *= 8
    return math.copysign(math.inf, step)


def minimum(
    function: Callable[[float], float], low: float, high: float, steps: int = 80
) -> tuple[float, float]:
    """The least value of a unimodal function and where it lies, by golden section.

    Unlike a parabolic search, this reaches full precision at a kink.
    """
    left, right = high - _GOLDEN * (high - low), low + _GOLDEN * (high - low)
    at_left, at_right = function(left), function(right)
    for _ in range(steps):
        if at_left < at_right:
            high, right, at_right = right, left, at_left
            left = high - _GOLDEN * (high - low)
            at_left = function(left)
        else:
            low, left, at_left = left, right, at_right
            right = low + _GOLDEN * (high - low)
            at_right = function(right)
    return min((at_left, left), (at_right, right))
