"""Arithmetic that rounds outward, and leaves an exact result as it is."""

import math

import numpy as np

from mcp_gym.aliases import Floats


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
