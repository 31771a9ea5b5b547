"""Whether each row of a table is a step or a whole episode.

Adding up totals as if they were steps can turn a fail into a pass, and so can taking steps for
episodes. Where the table does not say which it holds, the user must.
"""

import numpy as np

from evaluators.logs.tables import names
from evaluators.logs.tables.table import Table
from mcp_gym.aliases import Bools, Ints

#: The remedy that several errors end with.
DECLARE_EPISODES = "pass rows='episodes' (--rows) if each row is one episode"


def rows_are_steps(table: Table, episodes: Ints | None, declared: str | None) -> bool:
    """Whether the rows are steps. A table that could be read either way is refused.

    ``episodes`` numbers each row's episode, if it has an id. ``declared`` is the user's ``rows=``.
    """
    if declared == "steps" and episodes is None:
        raise ValueError(
            f"rows='steps' (--rows) needs a column of episode ids, and {table.source} has no "
            "episode column; add one"
        )
    if declared is not None:
        return declared == "steps"
    if episodes is None:
        _refuse_steps_without_ids(table)
        _refuse_training_curve(table)
        return False
    ids_repeat = episodes.max() + 1 < len(episodes)
    if ids_repeat:
        _require_signs_of_steps(table, episodes)
        return True
    if "step" in table:  # so these are episodes of one step, numbered 0 or 1
        table["step"].require(
            table["step"].counts() <= 1,
            f"is on the episode's only row, so steps are missing; log them, or {DECLARE_EPISODES}",
        )
        return True
    _refuse_training_curve(table)
    return False


def ending_flags(table: Table) -> dict[str, Bools]:
    """Each row's ``terminated``, ``truncated`` and ``done``, as far as the table has them."""
    return {role: table[role].flags() for role in names.FLAGS if role in table}


def _refuse_steps_without_ids(table: Table) -> None:
    for role in ("step", *names.FLAGS):
        if role in table:
            raise ValueError(
                f"{table.source} has the column {table[role].name!r}, as a step table does, but "
                f"no episode column; add one, or {DECLARE_EPISODES}"
            )


def _require_signs_of_steps(table: Table, episodes: Ints) -> None:
    """Rows that share an id may as well be the totals of runs that were appended."""
    if "step" in table:
        return
    if "length" in table:
        doubt = f"each row has a {table['length'].name!r}, as an episode's total does"
    elif any(flag.any() for flag in ending_flags(table).values()):
        return
    else:
        doubt = "no column counts steps or marks the last one"
    # Episodes are numbered by first appearance, so this is the first row to repeat one.
    row = int(np.argmax(episodes != np.arange(len(episodes))))
    raise ValueError(
        f"{table.where(row)}: the episode appears again, yet {doubt}; pass rows='steps' (--rows) "
        f"to add up the rows that share an id, or {DECLARE_EPISODES}, as when runs of one policy "
        "were appended"
    )


def _refuse_training_curve(table: Table) -> None:
    for column in table.columns:
        if names.is_training_clock(column.name) and len(column.distinct) > 1:
            raise ValueError(
                f"{table.source} has the column {column.name!r}, as the log of a changing policy "
                f"does; choose one value with select= (--select), or {DECLARE_EPISODES} of one "
                "policy"
            )
