"""Grouping the rows of a step table into episodes, and checking that each is complete.

Rows are never moved. Each gets its episode's number and its age within it, which serves for
interleaved and shuffled tables too, and needs no sort unless something is wrong.
"""

from typing import NoReturn

import numpy as np

from evaluators.logs.columns import FLAGS
from evaluators.logs.loops import tally
from evaluators.logs.steps import Steps
from evaluators.logs.table import Table
from mcp_gym.aliases import Array, Bools, Ints

_OWN_ID = "give each episode its own id"


def group_steps(table: Table, codes: Ints, labels: Array) -> Steps:
    """``codes`` numbers each row's episode, and ``labels`` are the episodes' ids in the table."""
    in_order, lengths = tally(codes, len(labels))
    first, ages = _stated_ages(table) if "step" in table else (0, in_order)

    def where(row: int) -> str:
        return f"{table.where(row)} (episode {labels[codes[row]]}, step {ages[row] + first})"

    flags = {role: table.flags(role) for role in FLAGS if role in table}
    values = table.numbers("cost") if "cost" in table else flags["terminated"] * 1.0
    steps = Steps(values, codes, ages, lengths, where)
    if not np.array_equal(ages, in_order) and not _is_complete(steps):
        _refuse_numbering(steps, first)
    if "worker" in table and "step" not in table and not flags:
        _check_one_worker(table, steps)
    return steps.flagged(**{role: _ends(steps, flag, role) for role, flag in flags.items()})


def _stated_ages(table: Table) -> tuple[int, Ints]:
    """Whether steps count from 0 or from 1, and the steps counted from 0."""
    numbers = table.counts("step")
    return (0, numbers) if numbers[0] == 0 or numbers.min() == 0 else (1, numbers - 1)


def _is_complete(steps: Steps) -> bool:
    """Whether every episode has each age below its length exactly once."""
    if (steps.ages >= steps.lengths[steps.codes]).any():
        return False
    starts = np.cumsum(steps.lengths) - steps.lengths
    seen = np.zeros(len(steps.codes), bool)
    seen[starts[steps.codes] + steps.ages] = True
    return bool(seen.all())


def _refuse_numbering(steps: Steps, first: int) -> NoReturn:
    order = np.lexsort((steps.ages, steps.codes))
    expected, _ = tally(steps.codes[order], len(steps.lengths))
    at = int((steps.ages[order] != expected).argmax())
    row = int(order[at])
    if steps.ages[row] < expected[at]:
        raise ValueError(f"{steps.where(row)}: the step appears twice; remove one, or {_OWN_ID}")
    raise ValueError(
        f"{steps.where(row)}: step {expected[at] + first} is missing; log every step, counting "
        "from 0 in all episodes or from 1 in all"
    )


def _ends(steps: Steps, flag: Bools, role: str) -> Bools:
    """Which episodes have a flag set, which it may be only on the last step."""
    rows = np.flatnonzero(flag)
    episodes = steps.codes[rows]
    for row in rows[steps.ages[rows] != steps.lengths[episodes] - 1][:1]:
        after = (steps.codes == steps.codes[row]) & (steps.ages == steps.ages[row] + 1)
        raise ValueError(
            f"{steps.where(int(after.argmax()))}: the episode goes on after it was {role}; remove "
            f"the rows after its end, or {_OWN_ID}"
        )
    ended = np.zeros(len(steps.lengths), bool)
    ended[episodes] = True
    return ended


def _check_one_worker(table: Table, steps: Steps) -> None:
    """With no steps or flags, only this shows that parallel runs count episodes separately."""
    workers, _ = table.labels("worker")
    opening = steps.ages == 0
    for row in np.flatnonzero(workers != workers[opening][steps.codes])[:1]:
        raise ValueError(
            f"{steps.where(row)}: {table.columns.name('worker')} changes within the episode; "
            f"{_OWN_ID}"
        )
