"""Rows that are no episodes: totals, means and the like, and a second copy of the header."""

import math

import numpy as np

from evaluators.logs import names
from evaluators.logs.column import Column
from evaluators.logs.numerals import fits, has
from evaluators.logs.table import Table
from mcp_gym.aliases import Floats

_STATISTICS = (
    "(?:sub)?totals?|sum|summary|overall|mean|avg|average|median|std|stdev|stddev|standard (?:dev|"
    "err)[a-z]*|variance|summe|gesamt|mittelwert|durchschnitt|somme|moyenne|suma|promedio"
)
# A statistic and any more words, as in "Mean of 4" or "Std. dev.".
_SUMMARY = rf"(?i)^\W*(?:grand )?(?:{_STATISTICS})(?:$|[ .:(]|_(?:rew|ret|cost))"
# These may be settings too, as in difficulty=max.
_SUMMARY_IF_RARE = (
    r"(?i)^\W*(?:min|minimum|max|maximum|all|count|best|worst|var|sd|sem)"
    r"(?:[ _](?:reward|return|cost|episodes))?\W*$"
)
_IS_SUMMARY = "looks like a summary, not an episode; remove the row, or relabel it"
_FEWEST_SUMMARISED = 4  # among fewer numbers, one is too often the sum or mean of the others
_CLOSING_ROWS = 3


def refuse_second_header(table: Table) -> None:
    named = [column for column in table.columns if column.name]
    # A second header would have made text of them all.
    if named and not any(column.is_numeric for column in named):
        column = named[0]
        is_name = (column.labels == column.name).to_numpy(bool)
        column.require_labels(
            ~is_name,
            "repeats the header, as when logs are joined; keep one log, or remove the row and "
            "tell the logs apart with a 'run' column",
        )


def refuse_summary_ids(ids: Column) -> None:
    """Refuse the name of a statistic, or any word among ids that are numbers."""
    if ids.is_numeric:
        return
    odd = has(ids.labels, _SUMMARY) | has(ids.labels, _SUMMARY_IF_RARE)
    is_number = fits(ids.labels, ".") | fits(ids.labels, ",")
    if is_number.mean() >= 0.5:
        odd = ~is_number
    ids.require_labels(~odd, _IS_SUMMARY)


def refuse_summary_labels(table: Table) -> None:
    """Refuse a row that any column calls a statistic."""
    for column in table.columns:
        if column.is_numeric or names.kind(column.name):
            continue
        if column is table.columns[0] and len(table.columns) > 1 and names.is_index(column.name):
            refuse_summary_ids(column)
        rows = np.bincount(column.codes)
        # A label that half the rows have is a setting, such as reduction=mean.
        odd = has(column.labels, _SUMMARY) & ((rows == 1) | (2 * rows < len(table)))
        odd |= has(column.labels, _SUMMARY_IF_RARE) & (rows == 1)
        column.require_labels(~odd, _IS_SUMMARY)


def refuse_unlabelled_summary(column: Column, values: Floats) -> None:
    """With no ids to go by, refuse a first or closing row that is the sum or mean of the rest."""
    if len(values) <= _FEWEST_SUMMARISED:
        return
    closing = range(max(len(values) - _CLOSING_ROWS, _FEWEST_SUMMARISED), len(values))
    for row in (0, *closing):
        others = values[:row] if row else values[1:]
        with np.errstate(over="ignore", invalid="ignore"):
            total = float(others.sum())
        for word, statistic in (("sum", total), ("mean", total / len(others))):
            # A value that other episodes have too, such as 0, matches by chance.
            if math.isclose(values[row], statistic) and values[row] not in others:
                column.refuse(
                    row,
                    f"is the {word} of {len(others):,} other rows, so it looks like a summary; "
                    "remove the row, or pass rows='episodes' (--rows) if it is an episode",
                )


def refuse_averaged_runs(table: Table, column: Column) -> None:
    """A W&B chart of grouped runs exports their mean, which has lost their worst episodes."""
    by_name = {other.name: other for other in table.columns}
    least, most = (by_name.get(column.name + suffix) for suffix in names.WANDB_EXTREMES)
    if least and most:
        column.require(
            least.numbers() == most.numbers(),
            "is a mean of several values, as its __MIN and __MAX differ; export one run, with no "
            "grouping, sampling or smoothing",
        )
