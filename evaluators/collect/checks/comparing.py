"""Comparing what a replay gave with the record, whatever the types of observations and actions."""

import zlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mcp_gym.aliases import Floats

#: The difference, relative or absolute, that is put down to rounding in single precision.
ROUNDING = 1e-6


class Difference(NamedTuple):
    """Where a replay first left its record, and what it gave there.

    Attributes
    ----------
    checksum, total
        Of the numbers that it gave: one to tell two outcomes apart, and one to put them in order.
    slight
        Whether it is no more than a physics engine's rounding.
    """

    step: int
    checksum: int
    total: float
    slight: bool = False

    @classmethod
    def at(cls, step: int, given: object, *, slight: bool = False) -> "Difference":
        values = numbers(given)
        return cls(step, zlib.crc32(values.tobytes()), float(np.nansum(values)), slight)


def same(one: object, other: object) -> bool:
    """Whether two observations or actions hold exactly the same numbers."""
    # The first two cases only save time, in what is asked at every step.
    if isinstance(one, np.ndarray) and isinstance(other, np.ndarray) and one.dtype == other.dtype:
        if one.dtype.kind in "fiub" and one.tobytes() == other.tobytes():
            return True
    elif type(one) is int and type(other) is int:
        return one == other
    return np.array_equal(numbers(one), numbers(other), equal_nan=True)


def close(one: object, other: object, tolerance: float = ROUNDING) -> bool:
    """Whether they are the same but for rounding, which a set of whole numbers cannot have."""
    if same(one, other):
        return True
    ours = numbers(one)
    theirs = numbers(other)
    if ours.shape != theirs.shape or (ours == np.floor(ours)).all():
        return False
    return bool(np.allclose(ours, theirs, rtol=tolerance, atol=tolerance, equal_nan=True))


def numbers(value: object) -> Floats:
    """Any observation or action as a flat array. Text stands as its checksum."""
    if isinstance(value, Mapping):
        return numbers([value[key] for key in sorted(value, key=str)])
    if isinstance(value, str):
        return numbers(value.encode())
    if isinstance(value, bytes):
        return np.array([zlib.crc32(value)], dtype=np.float64)
    if isinstance(value, np.ndarray) and value.dtype == object:
        return numbers(value.tolist())
    if isinstance(value, Sequence):
        return np.concatenate([np.zeros(0), *map(numbers, value)])
    try:
        return np.asarray(value, dtype=np.float64).ravel()
    except (TypeError, ValueError):
        if isinstance(value, np.ndarray):  # of text
            return numbers(value.tolist())
        return numbers(_plain_fields(value))


def _plain_fields(value: object) -> list[object]:
    """The numbers and text in an object of the env's own class."""
    plain = (int, float, str, np.ndarray, np.generic)
    return [item for item in getattr(value, "__dict__", {}).values() if isinstance(item, plain)]
