"""Arithmetic that rounds outward, and leaves an exact result as it is."""

import math

import numpy as np

from mcp_gym.aliases import Floats, Range

_LAST_DIGITS = 1e-12  # of the size of an interval's ends


def differences_up(first: Floats, second: Floats) -> Floats:
    """The least floats that are at least ``first − second``."""
    nearest = first - second
    # Knuth's two-sum gives exactly what rounding took away. It is NaN for an infinite term.
    with np.errstate(invalid="ignore"):
        second_part = first - nearest
        first_part = nearest + second_part
        lost = (first - first_part) + (second_part - second)
    return np.where(lost > 0, np.nextafter(nearest, math.inf), nearest)


def difference_up(first: float, second: float) -> float:
    """The least float that is at least ``first − second``."""
    return float(differences_up(np.asarray(first, float), np.asarray(second, float)))


def difference_down(first: float, second: float) -> float:
    """The greatest float that is at most ``first − second``."""
    return -difference_up(second, first)


def agree_up_to_rounding(one: Range, other: Range) -> bool:
    """Whether two intervals differ only in last digits, which releases and machines round apart."""
    size = max((abs(end) for end in one if math.isfinite(end)), default=0.0)
    return all(
        math.isclose(mine, theirs, rel_tol=0, abs_tol=_LAST_DIGITS * size)
        for mine, theirs in zip(one, other, strict=True)
    )
