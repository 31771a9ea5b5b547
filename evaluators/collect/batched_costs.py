"""Calling a signal's function that `batched` has marked."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from evaluators.data.batches import as_columns, snapshot
from evaluators.simulators.arrays import Arrays
from evaluators.simulators.base import Info, Step
from evaluators.simulators.infos import InfoColumns, UnevenInfos
from mcp_gym.aliases import Array, Floats

_ROUNDING = 1e-5


def of_one(function: Callable[..., Any], *step: Any) -> float:
    """Its number for one step, which it is shown as a batch of one."""
    *arguments, info = step
    return float(_numbers(function, [as_columns([item]) for item in arguments], [info])[0])


def of_many(function: Callable[..., Any], before: Array, actions: Any, step: Step) -> Floats | None:
    """Its number for each lane, or None if they must be found one at a time.

    A function that mixes its rows would tie episodes together. So each call's greatest number is
    found again from its own row.
    """
    batches = before, actions, step.rewards, step.observations, step.terminated
    try:
        values = _numbers(function, list(map(_columns, batches)), step.infos)
    except UnevenInfos:
        return None
    row = int(values.argmax())
    alone = of_one(function, *(snapshot(batch[row]) for batch in batches), step.infos[row])
    return values if math.isclose(values[row], alone, rel_tol=_ROUNDING) else None


def _columns(batch: Any) -> Any:
    """A copy, since the function may do as it likes with its arguments."""
    is_plain = isinstance(batch, np.ndarray) and batch.dtype != object
    return batch.copy() if is_plain else as_columns(batch)


def _numbers(function: Callable[..., Any], columns: list[Any], infos: Sequence[Info]) -> Floats:
    result = function(*columns, InfoColumns(infos))
    values = np.asarray(Arrays(result).from_env(result))
    if values.size != len(infos) or values.dtype.kind not in "fiub":
        raise TypeError(
            f"a batched signal must return one number for each of {len(infos)} steps, but it "
            f"returned {result!r}"
        )
    return values.reshape(len(infos)).astype(np.float64)
