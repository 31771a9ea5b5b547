"""Argument checks whose errors name the argument, the value and the remedy."""

import math
import reprlib
from collections.abc import Collection
from numbers import Real
from typing import Any

import numpy as np

from mcp_gym.aliases import Floats, Range

MAX_EPISODES = 100_000_000
MAX_COPIES = 100_000
MAX_STEPS = 10_000_000
MAX_STATES = 10_000_000
MAX_OUTCOMES = 100_000_000


def number(name: str, value: Any, within: str = "(-inf, inf)") -> float:
    """Return ``value`` as a float, if it lies in an interval written like ``"[0, 1)"``."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number in {within}, got {reprlib.repr(value)}")
    low, high = (float(end) for end in within[1:-1].split(","))
    result = float(value)
    above = result >= low if within[0] == "[" else result > low
    below = result <= high if within[-1] == "]" else result < high
    if not (above and below):
        raise ValueError(f"{name} must be in {within}, got {value}")
    return result


def integer(name: str, value: Any, least: int = 1, most: float = math.inf) -> int:
    """Return ``value`` as an int. A whole float, such as ``1e6``, is accepted."""
    if isinstance(value, bool) or not isinstance(value, Real) or value % 1 != 0:
        raise TypeError(f"{name} must be a whole number, got {reprlib.repr(value)}")
    result = int(value)  # type: ignore[call-overload]
    if result < least:
        raise ValueError(f"{name} must be at least {least}, got {value}")
    if result > most:
        raise ValueError(f"{name} must be at most {most:,}, got {result:,}")
    return int(result)


def choice(name: str, value: Any, options: Collection[str]) -> str:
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
        if np.ma.is_masked(value) or np.iscomplexobj(value):
            raise TypeError("masked and complex values have no place in it")
        return np.asarray(value, dtype=np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise TypeError(
            f"{name} must be an array of numbers, got {reprlib.repr(value)} ({error})"
        ) from None


def finite(name: str, value: Any) -> Floats:
    """Return ``value`` as a float64 array with no NaN or infinity."""
    array = floats(name, value)
    if not np.isfinite(array).all():
        where = tuple(np.argwhere(~np.isfinite(np.atleast_1d(array)))[0].tolist())
        raise ValueError(
            f"{name}{list(where)} is {np.atleast_1d(array)[where]}; every entry must be finite"
        )
    return array


def vector(name: str, value: Any) -> Floats:
    """Return ``value`` as a finite, flat, non-empty array."""
    array = finite(name, value)
    if array.ndim != 1:
        raise ValueError(f"{name} must be one-dimensional, got shape {array.shape}")
    if not array.size:
        raise ValueError(f"{name} is empty; give at least one value")
    return array


def distribution(name: str, value: Any) -> Floats:
    """Return probabilities along the last axis, rescaled to sum to 1 if they nearly do."""
    array = finite(name, value)
    if not array.ndim:
        raise ValueError(f"{name} must be an array of probabilities, got {value}")
    sums = array.sum(axis=-1, keepdims=True)
    bad = (array < 0).any(axis=-1) | ~sums_to_one(sums[..., 0])
    if bad.any():
        where = tuple(np.argwhere(bad)[0].tolist())
        row = f"row {', '.join(map(str, where))} of {name}" if where else name
        raise ValueError(
            f"{row} must be non-negative and sum to 1, got {reprlib.repr(array[where].tolist())} "
            f"with sum {sums[where][0]:.10g}"
        )
    result: Floats = array / sums
    return result


def sums_to_one(sums: Any) -> Any:
    """Whether sums are 1 up to the rounding of single precision."""
    return np.abs(sums - 1) <= 1e-6
