"""Which rows of a table make each episode. Nothing here depends on which column is the value."""

from dataclasses import dataclass

import numpy as np

from evaluators.logs import limits
from evaluators.logs.episodes import summaries
from evaluators.logs.episodes.groups import keep_one_policy
from evaluators.logs.episodes.ids import describe_gaps, episode_of_each_row
from evaluators.logs.episodes.rows import ending_flags, rows_are_steps
from evaluators.logs.episodes.steps import Steps, steps_of_table
from evaluators.logs.options import Options
from evaluators.logs.tables import names
from evaluators.logs.tables.column import Column
from evaluators.logs.tables.table import Table
from mcp_gym.aliases import Bools

_MONITOR = (
    "The policy did not change while the Monitor file was written (declared), and the end of the "
    "run cut off no episode, which the file would not show (taken on trust)."
)
_NOT_TRAINING = "The policy did not change while the log was written, though {!r} did (declared)."
_DECLARED_ROWS = {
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
    assumptions
        What reading them so assumes, as sentences for the report.
    steps
        How the rows make episodes, or None if each row is one.
    ended
        If each row is an episode, which were seen to their end. None if all were.
    """

    table: Table
    assumptions: list[str]
    steps: Steps | None = None
    ended: Bools | None = None


def find_episodes(table: Table, options: Options) -> Episodes:
    """The episodes in a table. Whatever might be no episode of the one policy is refused."""
    if not len(table):
        raise ValueError(f"{table.source} has a header but no episodes; log at least one")
    limits.check_size(table.source, len(table), limits.MAX_ROWS, "rows")
    summaries.refuse_second_header(table)
    if "episode" in table:
        summaries.refuse_summary_ids(table["episode"])

    table, assumptions = keep_one_policy(table, options)
    pooled = [table.named(name, "pool") for name in options.pool]
    assumptions += _require_no_training(table, pooled, options)
    if options.rows is not None:
        assumptions.append(_DECLARED_ROWS[options.rows])

    episode_of_row = None
    if "episode" in table:
        episode_of_row = episode_of_each_row(table["episode"], pooled)
        assumptions += describe_gaps(table["episode"], pooled, episode_of_row)

    if not rows_are_steps(table, episode_of_row, options.rows):
        summaries.refuse_summary_labels(table)
        return Episodes(table, assumptions, ended=_ended_rows(table, options))
    assert episode_of_row is not None  # steps with no ids were refused
    if "step" not in table:  # where steps are numbered, a summary would break the numbering
        summaries.refuse_summary_labels(table)
    return Episodes(table, assumptions, steps=steps_of_table(table, episode_of_row))


def _require_no_training(table: Table, pooled: list[Column], options: Options) -> list[str]:
    """Refuse what looks like a log of training, or else return what the user declared of it."""
    if table.header.is_monitor:
        options.require_fixed_policy(
            f"{table.source} is a Monitor log, and one written during training comes from a "
            "changing policy and certifies nothing"
        )
        return [_MONITOR]
    for column in table.columns:
        is_suspect = names.is_training_state(column.name) and column not in pooled
        if is_suspect and len(column.distinct) > 1:
            options.require_fixed_policy(
                f"{column.name!r} changes in {table.source}, as in a log of training, which comes "
                "from a changing policy and certifies nothing"
            )
            return [_NOT_TRAINING.format(column.name)]
    return []


def _ended_rows(table: Table, options: Options) -> Bools | None:
    """For a row an episode: which were seen to their end, or None if the table does not say."""
    flags = ending_flags(table)
    if not flags:
        return None
    # A lone terminated or truncated column may only say how a whole episode ended.
    covers_every_ending = "done" in flags or len(flags) > 1
    if options.rows == "episodes" and not covers_every_ending:
        return None
    ended: Bools = np.logical_or.reduce(list(flags.values()))
    return ended
