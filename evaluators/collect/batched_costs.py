"""Calling a cost or event function that `batched` has marked as taking many steps at once."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from evaluators.data.batches import as_columns, snapshot
from evaluators.simulators.arrays import Arrays
from evaluators.simulators.base import Step
from evaluators.simulators.infos import InfoColumns, UnevenInfos
from mcp_gym.aliases import Action, Array, Floats, Info

_ROUNDING = 1e-5  # by which single precision may differ between a batch and one row


def of_one(function: Callable[..., object], arguments: Sequence[object], info: Info) -> float:
    """The function's number for one step, which it is shown as a batch of one.

    ``arguments`` are those that come before ``info``.
    """
    columns = [as_columns([argument]) for argument in arguments]
    return float(_call(function, columns, [info])[0])


def of_many(
    function: Callable[..., object], before: Array, actions: Array | Sequence[Action], step: Step
) -> Floats | None:
    """The function's number for each lane, or None if they must be found one at a time.

    A function that mixes its rows would tie episodes together. So each call's greatest number is
    found again from its own row.
    """
    batches = (before, actions, step.rewards, step.observations, step.terminated)
    try:
        values = _call(function, [_copied_columns(batch) for batch in batches], step.infos)
    except UnevenInfos:
        return None
    row = int(values.argmax())
    by_itself = of_one(function, [snapshot(batch[row]) for batch in batches], step.infos[row])
    if not math.isclose(values[row], by_itself, rel_tol=_ROUNDING):
        return None
    return values


def _copied_columns(batch: Array | Sequence[Action]) -> object:
    """A copy, since the function may change its arguments."""
    if isinstance(batch, np.ndarray) and batch.dtype != object:
        return batch.copy()
    return as_columns(batch)


def _call(function: Callable[..., object], columns: list[object], infos: Sequence[Info]) -> Floats:
    result = function(*columns, InfoColumns(infos))
    values = np.asarray(Arrays(result).from_env(result))
    if values.size != len(infos) or values.dtype.kind not in "fiub":
        raise TypeError(
            f"a batched signal must return one number for each of {len(infos)} steps, but it "
            f"returned {result!r}"
        )
    return values.reshape(len(infos)).astype(np.float64)
