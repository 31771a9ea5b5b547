"""The episodes of a table, as a sample for each quantity that is asked for."""

import math
from dataclasses import replace

import numpy as np

from evaluators.data.sample import CostSample
from evaluators.data.target import describe
from evaluators.logs.episodes import summaries
from evaluators.logs.episodes.find import Episodes
from evaluators.logs.episodes.rows import DECLARE_EPISODES
from evaluators.logs.episodes.steps import Steps
from evaluators.logs.options import Options, Quantity
from evaluators.logs.samples.cost_column import find_cost_column
from evaluators.logs.samples.fields import TableFields
from evaluators.logs.samples.steps import StepSampler, StepValues
from evaluators.logs.samples.totals import sample_of_totals
from evaluators.logs.samples.weighing import weigh
from evaluators.logs.tables import names
from evaluators.logs.tables.column import Column
from evaluators.logs.tables.header import Header
from evaluators.logs.tables.table import Table

_MONITOR_ROUNDING = 5e-7  # it writes round(total, 6)
_RUNNING_TOTAL = (
    "At each step, the column {!r} holds the episode's undiscounted total so far, that step "
    "included (declared)."
)


def check_columns(header: Header, options: Options) -> None:
    """Refuse a table that lacks what the options ask of it."""
    for quantity in options.quantities:
        find_cost_column(header, quantity)
    if header.is_monitor and options.off_policy is not None:
        raise ValueError(
            f"the Monitor file {header.source} has at most the last step of each episode, and a "
            "target needs every step's probability; log a step table"
        )


def samples_of(episodes: Episodes, options: Options) -> list[CostSample]:
    """A sample of the same episodes for each of the options' quantities."""
    if episodes.steps is None:
        return _samples_of_rows(episodes, options)
    table = episodes.table
    weighing = weigh(episodes.steps, TableFields(table), options)
    sampler = StepSampler(episodes.steps, options, episodes.assumptions, weighing)
    return [
        sampler.sample(quantity, _step_values(table, episodes.steps, quantity, options))
        for quantity in options.quantities
    ]


def _step_values(table: Table, steps: Steps, quantity: Quantity, options: Options) -> StepValues:
    found = find_cost_column(table.header, quantity)
    column = table.columns[found.position]
    if quantity.criterion is not None:
        values = column.flags().astype(float) if quantity.criterion.is_bare else column.numbers()
        return StepValues(values, noun=f"the column {column.name!r}")
    if quantity.cost == "termination":
        return StepValues(column.flags().astype(float), noun="termination")
    noun = _noun(column, found.negated)
    if found.aggregate == "last":
        increments = steps.increments(column.numbers())
        return StepValues(increments, noun, found.negated, (_RUNNING_TOTAL.format(column.name),))
    sum_is_last = options.rows == "steps" and steps.lengths.max() == 1
    if found.aggregate is None and names.is_total(column.name) and not sum_is_last:
        raise ValueError(
            f"{table.source} is read as a step table, yet {column.name!r} is named like an "
            f"episode's total; pass cost={found.spelled_with('last', table.header)!r} (--cost) if "
            f"it is the total so far, cost={found.spelled_with('sum', table.header)!r} if it is "
            f"each step's share, or {DECLARE_EPISODES}"
        )
    return StepValues(column.numbers(), noun, found.negated)


def _samples_of_rows(episodes: Episodes, options: Options) -> list[CostSample]:
    """For a table with one row for each episode."""
    options.require_whole_episodes(episodes.table.source)
    samples = []
    for quantity in options.quantities:
        if quantity.criterion is not None or quantity.cost == "termination":
            samples.append(_sample_of_outcomes(episodes, quantity, options))
        else:
            samples.append(_sample_of_totals(episodes, quantity, options))
    if options.off_policy is None:
        return samples
    if options.off_policy.max_ratio < math.inf:
        _require_one_decision_a_row(episodes.table)
    weighing = weigh(_as_single_steps(episodes), TableFields(episodes.table), options)
    assert weighing is not None
    return [weighing.of_totals(sample) for sample in samples]


def _require_one_decision_a_row(table: Table) -> None:
    if "length" in table and table["length"].counts().max() > 1:
        raise ValueError(
            "max_ratio (--max-ratio) is for one decision, but each row is an episode of several "
            "steps, whose ratios multiply; leave it out, or give a row for each step"
        )


def _sample_of_outcomes(episodes: Episodes, quantity: Quantity, options: Options) -> CostSample:
    """An event or a termination, which is read as for a step table of one-step episodes."""
    if names.normalized(quantity.cost or "") == "reward":
        raise ValueError(
            f"an event on 'reward' is about single steps, but {episodes.table.source} has one "
            "total an episode; give a step table, or certify the measure Below(x) of the return"
        )
    steps = _as_single_steps(episodes)
    values = _step_values(episodes.table, steps, quantity, options)
    sample = StepSampler(steps, options, episodes.assumptions).sample(quantity, values)
    if quantity.criterion is None:
        return sample
    return replace(sample, target=f"{quantity.criterion.words(values.noun)} for an episode")


def _as_single_steps(episodes: Episodes) -> Steps:
    """Each row as an episode that pays all of its cost at once."""
    count = len(episodes.table)
    steps = Steps.in_order(np.arange(count, dtype=np.int32), episodes.table.where)
    ended = np.ones(count, bool) if episodes.ended is None else episodes.ended
    return replace(steps, ended=ended)


def _sample_of_totals(episodes: Episodes, quantity: Quantity, options: Options) -> CostSample:
    table = episodes.table
    found = find_cost_column(table.header, quantity)
    column = table.columns[found.position]
    values = column.numbers()
    summaries.refuse_averaged_runs(table, column)
    rows_are_vouched_for = "episode" in table or table.header.is_monitor or options.rows is not None
    if not rows_are_vouched_for:
        summaries.refuse_unlabelled_summary(column, values)

    noun = _noun(column, found.negated)
    rounding = 0.0
    if not table.header.is_monitor or column is table["length"]:
        words = f"the {noun} of an episode, as logged"
    elif column.name.lower() == "r":
        words = describe("negated reward", 1, "episode")
        rounding = _MONITOR_ROUNDING
    elif found.aggregate == "last":
        words = f"the {noun} at the last step of an episode"
    else:
        raise ValueError(
            f"the Monitor file {table.source} has {column.name!r} only for each episode's last "
            f"step, and not its sum; pass cost={found.spelled_with('last', table.header)!r} "
            "(--cost) if that value is what you mean, as a running total is, or log a step table"
        )

    return sample_of_totals(
        values,
        quantity.declared,
        negated=found.negated,
        lengths=table["length"].counts() if "length" in table else None,
        words=words,
        assumptions=episodes.assumptions,
        where=table.where,
        rounding=rounding,
        ended=episodes.ended,
    )


def _noun(column: Column, negated: bool) -> str:
    """What a report calls the costs. It names their column, unless that would add nothing."""
    noun = "negated reward" if negated else "cost"
    usual_name = "reward" if negated else "cost"
    if column.name.lower() in (usual_name, "", "0"):
        return noun
    return f"{noun} (column {column.name!r})"
