"""One column of a table's episodes, as a sample."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evaluators.data.sample import CostSample
from evaluators.data.signals import When
from evaluators.data.target import describe
from evaluators.logs import names, summaries
from evaluators.logs.column import Column
from evaluators.logs.episodes import Episodes, find_episodes
from evaluators.logs.fields import TableFields
from evaluators.logs.loops import tally
from evaluators.logs.options import Options
from evaluators.logs.rows import IF_EPISODES
from evaluators.logs.signals import Signal, choose_signal
from evaluators.logs.steps import Steps, sample_of_steps
from evaluators.logs.table import Table
from evaluators.logs.totals import require_whole_episodes, sample_of_totals

_MONITOR_ROUNDING = 5e-7  # it writes round(total, 6)


def read_table(table: Table, wanted: Sequence[Options]) -> list[CostSample]:
    """A sample of the same episodes for each of some options, which differ only in their signal."""
    for options in wanted:
        _signal(table, options)  # a table that is no log fails best here
    if table.header.is_monitor and wanted[0].off_policy is not None:
        raise ValueError(
            f"the Monitor file {table.source} has at most the last step of each episode, and a "
            "target needs every step's probability; log a step table"
        )
    episodes = find_episodes(table, wanted[0])
    fields = TableFields(episodes.table)
    if episodes.steps is not None:
        episodes = replace(episodes, steps=episodes.steps.weighed(fields, wanted[0]))
    samples = [sample_of(episodes, options) for options in wanted]
    if episodes.steps is not None or wanted[0].off_policy is None:
        return samples
    weighing = _single_steps(episodes).weighed(fields, wanted[0]).weighing
    assert weighing is not None
    return [weighing.of_totals(sample) for sample in samples]


def sample_of(episodes: Episodes, options: Options) -> CostSample:
    """The totals that ``options.cost`` asks for, one for each of the episodes."""
    signal = _signal(episodes.table, options)
    column = episodes.table.columns[signal.index]
    if episodes.steps is None:
        require_whole_episodes(episodes.table.source, options)
    if options.criterion is not None:
        values = column.flags() if options.criterion.is_bare else column.numbers()
        steps, noun = episodes.steps or _single_steps(episodes), f"the column {column.name!r}"
        sample = sample_of_steps(steps, values + 0.0, options, noun, False, episodes.trusted)
        if episodes.steps is None:
            return replace(sample, target=f"{options.criterion.words(noun)} for an episode")
        return sample
    if options.cost == "termination":
        steps = episodes.steps or _single_steps(episodes)
        paid = column.flags().astype(np.float64)
        return sample_of_steps(steps, paid, options, "termination", False, episodes.trusted)
    if episodes.steps is None:
        return _sample_of_rows(episodes, column, signal.negated, options)
    if options.rows is None and names.is_summed(column.name):
        raise ValueError(
            f"{episodes.table.source} looks like a step table, yet {column.name!r} is named like "
            f"an episode's total; pass rows='steps' (--rows) to add it up, or {IF_EPISODES}"
        )
    noun = _noun(column, signal.negated)
    values = column.numbers()
    return sample_of_steps(episodes.steps, values, options, noun, signal.negated, episodes.trusted)


def _signal(table: Table, options: Options) -> Signal:
    if not (table.header.is_monitor and options.criterion and options.cost):
        return choose_signal(table.header, options.cost)
    if options.when is not When.END:
        raise ValueError(
            f"the Monitor file {table.source} has only the last step's info, so an event in it "
            "needs when='end' (--final-event)"
        )
    return choose_signal(table.header, options.cost.removeprefix("info:"))


def _single_steps(episodes: Episodes) -> Steps:
    """Each row as an episode that pays all of its cost at once."""
    codes = np.arange(len(episodes.table), dtype=np.int32)
    ages, lengths = tally(codes, len(codes))
    over = np.ones(len(codes), bool) if episodes.ended is None else episodes.ended
    return Steps(codes, ages, lengths, episodes.table.where, over=over)


def _sample_of_rows(
    episodes: Episodes, column: Column, negated: bool, options: Options
) -> CostSample:
    table, values = episodes.table, column.numbers()
    summaries.refuse_averaged_runs(table, column)
    if "episode" not in table and not table.header.is_monitor and options.rows is None:
        summaries.refuse_unlabelled_summary(column, values)
    words, rounding = f"the {_noun(column, negated)} of an episode, as logged", 0.0
    if table.header.is_monitor and column.name.lower() == "r":
        words, rounding = describe("negated reward", 1, "episode"), _MONITOR_ROUNDING
    elif table.header.is_monitor:
        words = f"the {_noun(column, negated)} at the last step of an episode"
    return sample_of_totals(
        values,
        table["length"].counts() if "length" in table else None,
        options,
        negated=negated,
        words=words,
        trusted=episodes.trusted,
        where=table.where,
        rounding=rounding,
        ended=episodes.ended,
    )


def _noun(column: Column, negated: bool) -> str:
    noun = "negated reward" if negated else "cost"
    if column.name.lower() in (noun.removeprefix("negated "), "", "0"):
        return noun
    return f"{noun} (column {column.name!r})"
