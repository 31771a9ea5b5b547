"""Which rows of a table make each episode. Nothing here depends on which column is the value.

Rows are never moved. Each gets its episode's number and its age within it, which serves for
interleaved and shuffled tables too, and needs no sort unless something is wrong.
"""

from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from evaluators.logs import summaries
from evaluators.logs.groups import one_policy
from evaluators.logs.ids import episode_of_each_row, gaps
from evaluators.logs.loops import tally
from evaluators.logs.names import FLAGS
from evaluators.logs.options import MAX_ROWS, Options, check_size
from evaluators.logs.rows import IF_EPISODES, holds_steps
from evaluators.logs.steps import Steps
from evaluators.logs.table import Table
from mcp_gym.aliases import Bools, Ints

_OWN_ID = "give each episode its own id"
_MONITOR = (
    "The policy did not change while the Monitor file was written (declared), and the end of the "
    "run cut off no episode, which the file would not show (taken on trust)."
)
_ROWS = {
    "episodes": "Each row is one episode, and not a step, a mean or a copy of another (declared).",
    "steps": "Rows that share an id are the steps of one episode (declared).",
}


@dataclass(frozen=True)
class Episodes:
    """The episodes of one policy. Every column of ``table`` gives them in the same order.

    Attributes
    ----------
    table
        The rows that were selected.
    trusted
        What reading them so assumes.
    steps
        How the rows make episodes, or None if each row is one.
    ended
        If each row is an episode, which were seen to their end. None if all were.
    """

    table: Table
    trusted: list[str]
    steps: Steps | None = None
    ended: Bools | None = None


def find_episodes(table: Table, options: Options) -> Episodes:
    if not len(table):
        raise ValueError(f"{table.source} has a header but no episodes; log at least one")
    check_size(table.source, len(table), MAX_ROWS, "rows")
    summaries.refuse_second_header(table)
    if "episode" in table:
        summaries.refuse_summary_ids(table["episode"])
    table, trusted = one_policy(table, options)
    if table.header.is_monitor:
        options.require_fixed_policy(
            f"{table.source} is a Monitor log, and one written during training comes from a "
            "changing policy and certifies nothing"
        )
        trusted.append(_MONITOR)
    if options.rows:
        trusted.append(_ROWS[options.rows])
    codes = None
    if "episode" in table:
        pooled = [table.named(name, "pool") for name in options.pool]
        codes = episode_of_each_row(table["episode"], pooled)
        trusted += gaps(table["episode"], pooled, codes)
    if holds_steps(table, codes, options.rows) and codes is not None:
        if "step" not in table:  # where steps are counted, a summary breaks the count
            summaries.refuse_summary_labels(table)
        return Episodes(table, trusted, steps=_group_steps(table, codes))
    summaries.refuse_summary_labels(table)
    return Episodes(table, trusted, ended=_ended_rows(table, options))


def _flags(table: Table) -> dict[str, Bools]:
    return {role: table[role].flags() for role in FLAGS if role in table}


def _ended_rows(table: Table, options: Options) -> Bools | None:
    flags = _flags(table)
    covers_every_ending = "done" in flags or len(flags) > 1
    if not flags or (options.rows == "episodes" and not covers_every_ending):
        return None
    ended: Bools = np.logical_or.reduce([*flags.values()])
    return ended


def _group_steps(table: Table, codes: Ints) -> Steps:
    """``codes`` numbers each row's episode."""
    in_order, lengths = tally(codes, int(codes.max()) + 1)
    first, ages = _stated_ages(table) if "step" in table else (0, in_order)

    def where(row: int) -> str:
        episode = table["episode"].cells.iloc[row]
        return f"{table.where(row)} (episode {episode}, step {ages[row] + first})"

    steps = Steps(codes, ages, lengths, where)
    if not np.array_equal(ages, in_order) and not _is_complete(steps):
        _refuse_numbering(steps, first)
    return steps.flagged(**{role: _ends(steps, flag, role) for role, flag in _flags(table).items()})


def _stated_ages(table: Table) -> tuple[int, Ints]:
    """Whether steps count from 0 or from 1, and the steps counted from 0."""
    numbers = table["step"].counts()
    if numbers[0] == 0 or numbers.min() == 0:
        return 0, numbers
    return 1, numbers - 1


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
        f"from 0 in all episodes or from 1 in all, or {IF_EPISODES}"
    )


def _ends(steps: Steps, flag: Bools, role: str) -> Bools:
    """Which episodes have a flag set, which it may be only on the last step."""
    rows = np.flatnonzero(flag)
    episodes = steps.codes[rows]
    early = steps.ages[rows] != steps.lengths[episodes] - 1
    if early.any():
        row = rows[early.argmax()]
        after = (steps.codes == steps.codes[row]) & (steps.ages == steps.ages[row] + 1)
        raise ValueError(
            f"{steps.where(int(after.argmax()))}: the episode goes on after it was {role}; remove "
            f"the rows after its end, or {_OWN_ID}"
        )
    ended = np.zeros(len(steps.lengths), bool)
    ended[episodes] = True
    return ended
