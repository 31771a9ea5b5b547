"""Columns that tell policies, runs or seeds apart: each is selected from, pooled or refused."""

from typing import NoReturn

import numpy as np

from evaluators.logs import names
from evaluators.logs.column import Column
from evaluators.logs.fields import probability_columns
from evaluators.logs.loops import paired
from evaluators.logs.options import Options, listed, matching
from evaluators.logs.table import Table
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


def one_policy(table: Table, options: Options) -> tuple[Table, list[str]]:
    """The rows that the user asked for, and what asking for them assumes."""
    trusted = []
    for name, value in options.select.items():
        column = table.named(name, "select")
        table = table.keep(_selected_rows(table.source, column, value))
        trusted.append(_SELECTED.format(column.name, value))
    if "checkpoint" not in table:
        options.require_no_checkpoint(table.source)
    elif options.checkpoint is not None:
        rows, sentence = _checkpoint_rows(table, options)
        table = table.keep(rows)
        trusted.append(sentence)
    pooled = [table.named(name, "pool") for name in options.pool]
    probabilities = probability_columns(table, options.off_policy)
    for column in table.columns:
        if column in pooled:
            trusted.append(_POOLED.format(len(column.distinct), column.name))
        elif column in probabilities or not _tells_apart(column) or _numbers_workers(table, column):
            continue
        elif _seeds_episodes(table, column):
            trusted.append(_RESET_SEEDS.format(column.name))
        else:
            _refuse(table, column)
    return table, trusted


def _selected_rows(source: str, column: Column, value: str) -> Bools:
    labels = column.labels.tolist()
    found = matching(value, labels)
    if not found:
        raise ValueError(
            f"select= (--select) asks for {column.name} = {value}, but the column in {source} "
            f"has only ({listed(labels)})"
        )
    return np.isin(column.codes, found)


def _checkpoint_rows(table: Table, options: Options) -> tuple[Bools, str]:
    column = table["checkpoint"]
    labels = column.labels.tolist()
    source = f"the column {column.name!r} of {table.source}"
    index, sentence = options.pick_checkpoint(source, labels, last=int(column.codes[-1]))
    rows: Bools = column.codes == index
    if options.checkpoint == "last" and "last" not in labels:
        has_stopped = np.maximum.accumulate(rows) & ~rows
        column.require(
            ~(rows & np.maximum.accumulate(has_stopped)),
            "comes back after other checkpoints, so checkpoint='last' (--checkpoint) may mean some "
            "of its rows or all; remove the earlier ones, or name the checkpoint to read them all",
        )
    return rows, sentence


def _tells_apart(column: Column) -> bool:
    if names.is_group(column.name):
        return len(column.distinct) > 1
    if column.is_numeric or names.role(column.name):
        return False
    # Whatever a column is called, the name of an algorithm in it gives it away.
    ends = f"{column.cells.iloc[0]} {column.cells.iloc[-1]}"
    return names.has_algorithm(ends) and len(column.distinct) > 1


def _numbers_workers(table: Table, column: Column) -> bool:
    """Whether a column numbers parallel environments, no two of which share an episode's id."""
    if not names.is_worker(column.name) or not column.labels.str.isdecimal().all():
        return False
    return "episode" not in table or _is_fixed_by_episode(table, column)


def _seeds_episodes(table: Table, column: Column) -> bool:
    """Whether a column gives each episode a seed of its own."""
    if not names.is_reset_seed(column.name) or "episode" not in table:
        return False
    as_many = len(column.distinct) == len(table["episode"].distinct)
    return as_many and _is_fixed_by_episode(table, column)


def _is_fixed_by_episode(table: Table, column: Column) -> bool:
    pairs = paired(table["episode"].codes, column.codes)
    return int(pairs.max()) + 1 == len(table["episode"].distinct)


def _refuse(table: Table, column: Column) -> NoReturn:
    labels = column.labels.tolist()
    choice = f"select={{{column.name!r}: {labels[0]!r}}} (--select)"
    if "checkpoint" in table and column is table["checkpoint"]:
        choice = "checkpoint= (--checkpoint), which may be 'last'"
    change = int(np.argmax(column.codes > 0))
    raise ValueError(
        f"{column.where(change)}: {column.name or 'an unnamed column'} changes, and its "
        f"{len(labels):,} values ({listed(labels)}) may be different policies or runs; choose one "
        f"with {choice}, or pass pool={column.name!r} (--pool) to read the episodes of all as one "
        "policy's, or remove the column if it means something else"
    )
