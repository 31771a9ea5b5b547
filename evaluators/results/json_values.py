"""Numbers and text as a record holds them. Strict JSON has no infinity, so that is ``null``."""

import math
from typing import Any

import numpy as np

from mcp_gym import checks as check
from mcp_gym.aliases import Floats, Ints

#: A JSON object. One that comes from a file may hold anything, until its values are checked.
Plain = dict[str, Any]


class Column(list[float | None]):
    """An array's numbers, with None for its infinities, which `with_nulls` need not look at."""

    @classmethod
    def of(cls, values: Floats | Ints) -> "Column":
        is_finite = np.isfinite(values)
        if is_finite.all():
            return cls(values.tolist())
        return cls(np.where(is_finite, values, np.array(None)).tolist())


def with_nulls(value: object) -> object:
    """Plain data, with None in place of each infinity."""
    if isinstance(value, Column):
        return value
    if isinstance(value, dict):
        return {key: with_nulls(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [with_nulls(item) for item in value]
    if isinstance(value, float) and math.isinf(value):
        return None
    return value


def read_bound(value: object, if_null: float) -> float:
    """A number that may be infinite. ``if_null`` is the infinity that ``null`` stands for."""
    if value is None:
        return if_null
    return check.number("a bound", value)


def read_bounds(name: str, values: object, if_null: float) -> Floats:
    """`read_bound` for a column."""
    numbers = check.floats(name, values)  # which makes null a NaN
    return np.where(np.isnan(numbers), if_null, numbers)


def read_text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"expected text, got {value!r}")
    return value
