"""Which episode each row belongs to, and which ids the log skips."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import pandas as pd

from evaluators.logs.loops import factorize_pairs
from evaluators.logs.tables.column import Column
from mcp_gym.aliases import Ints

_NUMBERED = r"^(?P<stem>\D*)(?P<number>[0-9]{1,15})(?:[.,]0+)?$"  # such as 7, 7.0 or episode_7
_GAPS = (
    "The episode ids have gaps: {:,} missing, the first after {}. Those episodes were not left "
    "out for their outcome (taken on trust)."
)


def episode_of_each_row(ids: Column, pooled: Sequence[Column]) -> Ints:
    """Episodes numbered by first appearance. Runs that are ``pooled`` may use the same ids."""
    if not _are_integers(ids):
        ids.require_labels((ids.labels != "").to_numpy(bool), "is missing")
    return reduce(factorize_pairs, (column.codes for column in pooled), ids.codes)


def describe_gaps(ids: Column, pooled: Sequence[Column], episodes: Ints) -> list[str]:
    """An assumption about the ids that are skipped, or none if the log skips none."""
    numbers = _number_of_each_id(ids)
    if numbers is None:
        return []
    runs_share_ids = bool(pooled) and episodes.max() >= len(numbers)
    if runs_share_ids:  # one run's ids must not fill the gaps of another
        first_rows = ~pd.Index(episodes).duplicated()
        runs = reduce(factorize_pairs, (column.codes[first_rows] for column in pooled))
        numbers = numbers[ids.codes[first_rows]]
    elif int(numbers.max()) - int(numbers.min()) < len(numbers):  # spares most logs a sort
        return []
    else:
        runs = np.zeros(len(numbers), int)

    order = np.lexsort((numbers, runs))
    numbers = numbers[order]
    jumps = np.diff(numbers)
    is_same_run = np.diff(runs[order]) == 0
    before_gaps = np.flatnonzero(is_same_run & (jumps > 1))
    if not before_gaps.size:
        return []
    missing = (jumps[before_gaps] - 1).sum()
    return [_GAPS.format(missing, numbers[before_gaps[0]])]


def _number_of_each_id(ids: Column) -> Ints | None:
    """The number in each distinct id, or None unless the ids differ only in a number."""
    if _are_integers(ids):
        return ids.distinct.to_numpy()
    parts = ids.labels.str.extract(_NUMBERED)
    if parts["number"].hasnans or parts["stem"].nunique() > 1:
        return None
    return parts["number"].astype(np.int64).to_numpy()


def _are_integers(ids: Column) -> bool:
    return pd.api.types.is_integer_dtype(ids.distinct)
