"""Refusing rows that are no episodes: totals, means and the like, and a second header."""

import math

import numpy as np

from evaluators.logs.tables import names
from evaluators.logs.tables.column import Column
from evaluators.logs.tables.numerals import are_numbers, contain
from evaluators.logs.tables.table import Table
from mcp_gym.aliases import Floats

_STATISTICS = (
    "(?:sub)?totals?|sum|summary|overall|mean|avg|average|median|std|stdev|stddev|standard (?:dev|"
    "err)[a-z]*|variance|summe|gesamt|mittelwert|durchschnitt|somme|moyenne|suma|promedio"
)
#: A statistic and any more words, as in "Mean of 4" or "Std. dev.".
_SUMMARY = rf"(?i)^\W*(?:grand )?(?:{_STATISTICS})(?:$|[ .:(]|_(?:rew|ret|cost))"
#: These may be settings too, as in difficulty=max, so they count only on a single row.
_SUMMARY_IF_UNIQUE = (
    r"(?i)^\W*(?:min|minimum|max|maximum|all|count|best|worst|var|sd|sem)"
    r"(?:[ _](?:reward|return|cost|episodes))?\W*$"
)
_IS_SUMMARY = "looks like a summary, not an episode; remove the row, or relabel it"
_FEWEST_SUMMARISED = 4  # among fewer numbers, one is too often the sum or mean of the others
_CLOSING_ROWS = 3  # a sum or mean may be followed by a standard deviation and the like


def refuse_second_header(table: Table) -> None:
    named = [column for column in table.columns if column.name]
    # A second header would have made text of them all.
    if not named or any(column.is_numeric for column in named):
        return
    column = named[0]
    column.require_labels(
        (column.labels != column.name).to_numpy(bool),
        "repeats the header, as when logs are joined; keep one log, or remove the row and tell "
        "the logs apart with a 'run' column",
    )


def refuse_summary_ids(ids: Column) -> None:
    """Refuse the name of a statistic as an id, or any word among ids that are mostly numbers."""
    if ids.is_numeric:
        return
    is_number = are_numbers(ids.labels, ".") | are_numbers(ids.labels, ",")
    if is_number.mean() >= 0.5:
        is_summary = ~is_number
    else:
        is_summary = contain(ids.labels, _SUMMARY) | contain(ids.labels, _SUMMARY_IF_UNIQUE)
    ids.require_labels(~is_summary, _IS_SUMMARY)


def refuse_summary_labels(table: Table) -> None:
    """Refuse a row that any column calls a statistic."""
    first = table.columns[0]
    if len(table.columns) > 1 and names.is_index(first.name):
        refuse_summary_ids(first)
    for column in table.columns:
        if column.is_numeric or names.sign(column.name):
            continue
        rows_with_label = np.bincount(column.codes)
        is_unique = rows_with_label == 1
        # A label that half the rows have is a setting, such as reduction=mean.
        is_rare = is_unique | (2 * rows_with_label < len(table))
        is_summary = contain(column.labels, _SUMMARY) & is_rare
        is_summary |= contain(column.labels, _SUMMARY_IF_UNIQUE) & is_unique
        column.require_labels(~is_summary, _IS_SUMMARY)


def refuse_unlabelled_summary(column: Column, values: Floats) -> None:
    """Refuse a first row that is the sum or mean of the rest, or a closing row of those above."""
    if len(values) <= _FEWEST_SUMMARISED:
        return
    _refuse_sum_or_mean(column, 0, values[0], others=values[1:])
    first_closing = max(len(values) - _CLOSING_ROWS, _FEWEST_SUMMARISED)
    for row in range(first_closing, len(values)):
        _refuse_sum_or_mean(column, row, values[row], others=values[:row])


def _refuse_sum_or_mean(column: Column, row: int, value: float, others: Floats) -> None:
    with np.errstate(over="ignore", invalid="ignore"):
        total = float(others.sum())
    for word, statistic in (("sum", total), ("mean", total / len(others))):
        # A value that other episodes have too, such as 0, matches by chance.
        if math.isclose(value, statistic) and value not in others:
            column.refuse(
                row,
                f"is the {word} of {len(others):,} other rows, so it looks like a summary; "
                "remove the row, or pass rows='episodes' (--rows) if it is an episode",
            )


def refuse_averaged_runs(table: Table, column: Column) -> None:
    """A W&B chart of grouped runs exports their mean, which has lost their worst episodes."""
    by_name = {other.name: other for other in table.columns}
    least = by_name.get(column.name + names.WANDB_MIN)
    greatest = by_name.get(column.name + names.WANDB_MAX)
    if least is not None and greatest is not None:
        column.require(
            least.numbers() == greatest.numbers(),
            "is a mean of several values, as its __MIN and __MAX differ; export one run, with no "
            "grouping, sampling or smoothing",
        )
