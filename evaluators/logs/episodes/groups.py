"""Columns that tell policies, runs or seeds apart: each is selected from, pooled or refused."""

from typing import NoReturn

import numpy as np

from evaluators.logs.labels import CHECKPOINT_CHOSEN, find_checkpoint, listed, matching
from evaluators.logs.loops import factorize_pairs
from evaluators.logs.options import Options
from evaluators.logs.tables import names
from evaluators.logs.tables.column import Column
from evaluators.logs.tables.table import Table
from mcp_gym.aliases import Bools

_SELECTED = (
    "The rows with {} = {} were chosen without looking at the logged results (taken on trust)."
)
_POOLED = (
    "The {:,} values of {!r} were pooled, each with episodes of its own (declared). If they are "
    "different policies or settings, the certificate is for none of them alone."
)
_RESET_SEEDS = (
    "Each episode has its own {!r}, which seeded that episode and not the training of a policy "
    "(taken on trust)."
)


def keep_one_policy(table: Table, options: Options) -> tuple[Table, list[str]]:
    """The rows that the user asked for, and what reading them as one policy's assumes."""
    assumptions = []
    for name, value in options.select.items():
        column = table.named(name, "select")
        table = table.keep(_rows_with(column, value, table.source))
        assumptions.append(_SELECTED.format(column.name, value))

    if "checkpoint" not in table:
        options.require_no_checkpoint(table.source)
    elif options.checkpoint is not None:
        rows, label = _rows_of_checkpoint(table, options.checkpoint)
        table = table.keep(rows)
        assumptions.append(CHECKPOINT_CHOSEN.format(label))

    return table, assumptions + _account_for_groups(table, options)


def _rows_with(column: Column, value: str, source: str) -> Bools:
    labels = column.labels.tolist()
    codes = matching(value, labels)
    if not codes:
        raise ValueError(
            f"select= (--select) asks for {column.name} = {value}, but the column in {source} "
            f"has only ({listed(labels)})"
        )
    return np.isin(column.codes, codes)


def _rows_of_checkpoint(table: Table, wanted: str) -> tuple[Bools, str]:
    """The rows of a checkpoint, and its label."""
    column = table["checkpoint"]
    labels = column.labels.tolist()
    source = f"the column {column.name!r} of {table.source}"
    code = find_checkpoint(wanted, labels, last=int(column.codes[-1]), source=source)
    rows: Bools = column.codes == code
    if wanted == "last" and "last" not in labels:
        has_started = np.maximum.accumulate(rows)
        has_stopped = np.maximum.accumulate(has_started & ~rows)
        column.require(
            ~(rows & has_stopped),
            "comes back after other checkpoints, so checkpoint='last' (--checkpoint) may mean some "
            "of its rows or all; remove the earlier ones, or name the checkpoint to read them all",
        )
    return rows, labels[code]


def _account_for_groups(table: Table, options: Options) -> list[str]:
    """What is assumed of the group columns that still vary. One with no excuse is refused."""
    pooled = [table.named(name, "pool") for name in options.pool]
    probabilities = _probability_columns(table, options)
    assumptions = []
    for column in table.columns:
        if column in pooled:
            assumptions.append(_POOLED.format(len(column.distinct), column.name))
            continue
        if column in probabilities or not _has_several_groups(column):
            continue
        if _numbers_workers(table, column):
            continue
        if not _seeds_episodes(table, column):
            _refuse_groups(table, column)
        assumptions.append(_RESET_SEEDS.format(column.name))
    return assumptions


def _probability_columns(table: Table, options: Options) -> list[Column]:
    """Whatever these are called, such as "policy", they do not tell runs apart."""
    if options.off_policy is None:
        return []
    return [
        table.named(table.header.without_info_prefix(name), option)
        for option, name in options.off_policy.columns.items()
    ]


def _has_several_groups(column: Column) -> bool:
    if names.is_group(column.name):
        return len(column.distinct) > 1
    if column.is_numeric or names.role(column.name):
        return False
    # Whatever a column is called, the name of an algorithm in it gives it away.
    first_and_last = f"{column.cells.iloc[0]} {column.cells.iloc[-1]}"
    return names.mentions_algorithm(first_and_last) and len(column.distinct) > 1


def _numbers_workers(table: Table, column: Column) -> bool:
    """Whether a column numbers parallel environments, no two of which share an episode's id."""
    if not names.is_worker(column.name) or not column.labels.str.isdecimal().all():
        return False
    return "episode" not in table or _is_constant_within_episodes(table, column)


def _seeds_episodes(table: Table, column: Column) -> bool:
    """Whether a column gives each episode a seed of its own."""
    if not names.is_reset_seed(column.name) or "episode" not in table:
        return False
    has_one_for_each = len(column.distinct) == len(table["episode"].distinct)
    return has_one_for_each and _is_constant_within_episodes(table, column)


def _is_constant_within_episodes(table: Table, column: Column) -> bool:
    pairs = factorize_pairs(table["episode"].codes, column.codes)
    distinct_pairs = int(pairs.max()) + 1
    return distinct_pairs == len(table["episode"].distinct)


def _refuse_groups(table: Table, column: Column) -> NoReturn:
    labels = column.labels.tolist()
    if "checkpoint" in table and column is table["checkpoint"]:
        choice = "checkpoint= (--checkpoint), which may be 'last'"
    else:
        choice = f"select={{{column.name!r}: {labels[0]!r}}} (--select)"
    first_change = int(np.argmax(column.codes > 0))
    raise ValueError(
        f"{column.where(first_change)}: {column.name or 'an unnamed column'} changes, and its "
        f"{len(labels):,} values ({listed(labels)}) may be different policies or runs; choose one "
        f"with {choice}, or pass pool={column.name!r} (--pool) to read the episodes of all as one "
        "policy's, or remove the column if it means something else"
    )
