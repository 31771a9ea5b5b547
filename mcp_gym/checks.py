"""Argument checks whose errors name the argument, the value and the remedy.

Each takes the argument's name and whatever the user passed, and returns it in a definite type.
"""

import math
import reprlib
from collections.abc import Collection
from numbers import Real
from typing import Any

import numpy as np

from mcp_gym.aliases import Bools, Floats, Range

# Anything larger is taken for a slip, and refused before it exhausts the memory.
MAX_EPISODES = 100_000_000
MAX_COPIES = 100_000
MAX_STEPS = 10_000_000
MAX_STATES = 10_000_000
MAX_OUTCOMES = 100_000_000

_SUM_TOLERANCE = 1e-6  # probabilities are often computed in single precision


def number(name: str, value: object, within: str = "(-inf, inf)") -> float:
    """Return ``value`` as a float, if it lies in an interval written like ``"[0, 1)"``."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number in {within}, got {reprlib.repr(value)}")
    if not _lies_within(float(value), within):
        raise ValueError(f"{name} must be in {within}, got {value}")
    return float(value)


def _lies_within(value: float, within: str) -> bool:
    low, high = map(float, within[1:-1].split(","))
    if value == low and within.startswith("("):
        return False
    if value == high and within.endswith(")"):
        return False
    return low <= value <= high


def integer(name: str, value: object, least: int = 1, most: float = math.inf) -> int:
    """Return ``value`` as an int. A whole float, such as ``1e6``, is accepted."""
    if isinstance(value, bool) or not isinstance(value, Real) or value % 1 != 0:
        raise TypeError(f"{name} must be a whole number, got {reprlib.repr(value)}")
    result: int = int(value)  # type: ignore[call-overload]
    if result < least:
        raise ValueError(f"{name} must be at least {least}, got {value}")
    if result > most:
        raise ValueError(f"{name} must be at most {most:,}, got {result:,}")
    return result


def choice(name: str, value: object, options: Collection[str]) -> str:
    """Return ``value``, if it is one of ``options``."""
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, got {value!r}")
    return value


def interval(name: str, value: Any) -> Range:
    """Return ``value`` as (low, high). ``None`` is the whole line."""
    if value is None:
        return -math.inf, math.inf
    try:
        low, high = value
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be a pair (low, high), got {reprlib.repr(value)}") from None
    low = number(f"the low end of {name}", low, "[-inf, inf)")
    high = number(f"the high end of {name}", high, "(-inf, inf]")
    if low > high:
        raise ValueError(f"{name} must be (low, high) with low <= high, got {value}; swap the ends")
    return low, high


def floats(name: str, value: Any) -> Floats:
    """Return ``value`` as a float64 array, without a copy where possible."""
    try:
        # numpy would convert these by dropping the mask or the imaginary part.
        if np.ma.is_masked(value) or np.iscomplexobj(value):
            raise TypeError("masked and complex values have no place in it")
        return np.asarray(value, dtype=np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise TypeError(
            f"{name} must be an array of numbers, got {reprlib.repr(value)} ({error})"
        ) from None


def finite(name: str, value: object) -> Floats:
    """Return ``value`` as a float64 array with no NaN or infinity."""
    array = floats(name, value)
    if not np.isfinite(array).all():
        entries = np.atleast_1d(array)
        index = _first_index(~np.isfinite(entries))
        raise ValueError(f"{name}{list(index)} is {entries[index]}; every entry must be finite")
    return array


def vector(name: str, value: object) -> Floats:
    """Return ``value`` as a finite, flat, non-empty array."""
    array = finite(name, value)
    if array.ndim != 1:
        raise ValueError(f"{name} must be one-dimensional, got shape {array.shape}")
    if array.size == 0:
        raise ValueError(f"{name} is empty; give at least one value")
    return array


def distribution(name: str, value: object) -> Floats:
    """Return probabilities along the last axis, rescaled to sum to 1 if they nearly do."""
    array = finite(name, value)
    if array.ndim == 0:
        raise ValueError(f"{name} must be an array of probabilities, got {value}")
    sums = array.sum(axis=-1)
    is_bad = (array < 0).any(axis=-1) | ~sums_to_one(sums)
    if is_bad.any():
        index = _first_index(is_bad)
        if index:
            name = f"row {', '.join(map(str, index))} of {name}"
        raise ValueError(
            f"{name} must be non-negative and sum to 1, got {reprlib.repr(array[index].tolist())} "
            f"with sum {sums[index]:.10g}"
        )
    rescaled: Floats = array / sums[..., np.newaxis]
    return rescaled


def sums_to_one(sums: Floats) -> Bools:
    """Whether each sum of probabilities is 1, up to rounding."""
    return np.abs(sums - 1) <= _SUM_TOLERANCE


def _first_index(mask: Bools) -> tuple[int, ...]:
    return tuple(np.argwhere(mask)[0].tolist())
