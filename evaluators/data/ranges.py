"""Ranges of cost: comparing with them up to rounding, and naming them."""

import math

from mcp_gym.aliases import Bools, Floats, Range

WHOLE_LINE = (-math.inf, math.inf)
_SINGLE_PRECISION = 2.0**-22


def loosened(bounds: Range) -> Range:
    """A range widened by what single-precision rounding can add to a value inside it."""
    floor = 1e-15 * max((abs(end) for end in bounds if math.isfinite(end)), default=0.0)
    low, high = bounds
    return low - abs(low) * _SINGLE_PRECISION - floor, high + abs(high) * _SINGLE_PRECISION + floor


def outside(high: Floats, low: Floats, bounds: Range) -> Bools:
    """Which intervals miss a range by more than rounding."""
    least, most = loosened(bounds)
    return (high < least) | (low > most)


def span(bounds: Range) -> str:
    """A range in words, such as "within [0, 1]" or "exactly 1"."""
    low, high = (f"{end + 0.0:.6g}" for end in bounds)
    return f"exactly {low}" if bounds[0] == bounds[1] else f"within [{low}, {high}]"


def negated(bounds: Range) -> Range:
    """A range of costs as one of rewards, or the other way."""
    return 0.0 - bounds[1], 0.0 - bounds[0]


def as_rewards(name: str, broken: Range, is_reward: bool) -> str:
    """The end of a message about a range of costs, which the user may have given in rewards."""
    if not is_reward:
        return "; widen the range"
    return f", which is {name}={negated(broken)}, since a cost is a negated reward; widen the range"
