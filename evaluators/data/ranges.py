"""Ranges of cost: comparing with them up to rounding, and naming them."""

import math

from mcp_gym.aliases import Bools, Floats, Range

WHOLE_LINE = (-math.inf, math.inf)
# Many envs compute rewards in float32, which may round a value to just outside its true range.
_SINGLE_PRECISION = 2.0**-22
# An end at 0 has no relative error, so it gets this share of the other end's size.
_DOUBLE_PRECISION = 1e-15


def loosened(bounds: Range) -> Range:
    """A range widened by what single-precision rounding can add to a value inside it."""
    size = max((abs(end) for end in bounds if math.isfinite(end)), default=0.0)
    margin = _DOUBLE_PRECISION * size
    low, high = bounds
    least = low - abs(low) * _SINGLE_PRECISION - margin
    most = high + abs(high) * _SINGLE_PRECISION + margin
    return least, most


def outside(high: Floats, low: Floats, bounds: Range) -> Bools:
    """Which intervals miss a range by more than rounding."""
    least, most = loosened(bounds)
    return (high < least) | (low > most)


def span(bounds: Range) -> str:
    """A range in words, such as "within [0, 1]" or "exactly 1"."""
    low, high = (f"{end + 0.0:.6g}" for end in bounds)  # adding 0.0 turns -0.0 into 0.0
    if bounds[0] == bounds[1]:
        return f"exactly {low}"
    return f"within [{low}, {high}]"


def negated(bounds: Range) -> Range:
    """A range of costs as one of rewards, or the other way."""
    low, high = bounds
    return 0.0 - high, 0.0 - low  # unlike -x, this never gives -0.0


def remedy_for_range(name_in_rewards: str, broken: Range, is_reward: bool) -> str:
    """The end of a message about a range of costs, which the user may have given in rewards."""
    if not is_reward:
        return "; widen the range"
    return (
        f", which is {name_in_rewards}={negated(broken)}, since a cost is a negated reward; "
        "widen the range"
    )
