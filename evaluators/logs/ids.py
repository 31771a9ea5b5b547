"""Which episode each row belongs to, and which ids the log skips."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import pandas as pd

from evaluators.logs.column import Column
from evaluators.logs.loops import paired
from mcp_gym.aliases import Ints

_NUMBERED = r"^(?P<stem>\D*)(?P<number>[0-9]{1,15})(?:[.,]0+)?$"  # such as 7, 7.0 or episode_7
_GAPS = (
    "The episode ids have gaps: {:,} missing, the first after {}. Those episodes were not left "
    "out for their outcome (taken on trust)."
)


def episode_of_each_row(ids: Column, pooled: Sequence[Column]) -> Ints:
    """Episodes numbered by first appearance. Pooled runs may each count their own."""
    if ids.distinct.dtype.kind not in "iu":
        ids.require_labels((ids.labels != "").to_numpy(bool), "is missing")
    return reduce(paired, (column.codes for column in pooled), ids.codes)


def gaps(ids: Column, pooled: Sequence[Column], episodes: Ints) -> list[str]:
    """A sentence on the ids that are skipped, if any are."""
    numbers = _numbers(ids)
    if numbers is None:
        return []
    runs = np.zeros(len(numbers), int)
    if pooled and episodes.max() >= len(numbers):  # the runs share ids, so each may skip its own
        first_rows = ~pd.Index(episodes).duplicated()
        runs = reduce(paired, (column.codes[first_rows] for column in pooled))
        numbers = numbers[ids.codes[first_rows]]
    elif int(numbers.max()) - int(numbers.min()) < len(numbers):  # spares most logs a sort
        return []
    order = np.lexsort((numbers, runs))
    runs, numbers = runs[order], numbers[order]
    steps = np.diff(numbers)
    before_gap = np.flatnonzero((np.diff(runs) == 0) & (steps > 1))
    if not before_gap.size:
        return []
    return [_GAPS.format((steps[before_gap] - 1).sum(), numbers[before_gap[0]])]


def _numbers(ids: Column) -> Ints | None:
    """The number in each id, if the ids count."""
    if ids.distinct.dtype.kind in "iu":
        return ids.distinct.to_numpy()
    parts = ids.labels.str.extract(_NUMBERED)
    if parts["number"].hasnans or parts["stem"].nunique() > 1:
        return None
    return parts["number"].astype(np.int64).to_numpy()
