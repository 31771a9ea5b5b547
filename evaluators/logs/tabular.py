"""What a table holds: Monitor rows, totals or steps."""

import numpy as np

from evaluators.data.sample import CostSample
from evaluators.data.target import describe
from evaluators.logs.columns import FLAGS
from evaluators.logs.episodes import group_steps
from evaluators.logs.options import Options
from evaluators.logs.steps import sample_of_steps
from evaluators.logs.table import Table
from evaluators.logs.totals import require_whole_episodes, sample_of_totals
from mcp_gym.aliases import Array, Ints

_MONITOR_ROUNDING = 5e-7  # it writes round(total, 6)
_MONITOR = (
    "The policy did not change while the Monitor file was written (declared), and the end of the "
    "run cut off no episode, which the file would not show (taken on trust)."
)
_SUMMARIES = {"total", "totals", "sum", "mean", "average", "grand total"}


def read_table(table: Table, options: Options) -> CostSample:
    if not len(table):
        raise ValueError(f"{table.source} has a header but no episodes; log at least one")
    table, trusted = _one_checkpoint(table, options)
    if table.columns.monitor:
        return _read_monitor(table, options)
    stepwise = [role for role in ("step", *FLAGS) if role in table]
    if "episode" in table:
        codes, labels = table.labels("episode")
        _refuse_summary(table, codes, labels)
        if stepwise or len(labels) < len(table):
            _check_not_totals(table, codes, options)
            noun = _noun(table)
            steps = group_steps(table, codes, labels)
            return sample_of_steps(steps, options, noun, table.columns.negated, trusted)
    elif stepwise:
        raise ValueError(
            f"{table.source} has the column {table.columns.name(stepwise[0])!r}, as a step table "
            "does, but no episode column; add one, or remove that column if each row is a total"
        )
    return _read_totals(table, options, f"the {_noun(table)} of an episode, as logged", trusted)


def _one_checkpoint(table: Table, options: Options) -> tuple[Table, tuple[str, ...]]:
    if "checkpoint" not in table:
        options.require_no_checkpoint(table.source)
        return table, ()
    codes, labels = table.labels("checkpoint")
    source = f"the column {table.columns.name('checkpoint')!r} of {table.source}"
    index, trusted = options.pick_checkpoint(source, [str(label) for label in labels])
    return table if len(labels) == 1 else table.take(np.flatnonzero(codes == index)), (trusted,)


def _read_monitor(table: Table, options: Options) -> CostSample:
    options.require_fixed_policy(
        f"{table.source} is a Monitor file, and one written during training comes from a changing "
        "policy and certifies nothing"
    )
    if table.columns.name("cost").lower() != "r":
        words = f"the {_noun(table)} at the last step of an episode"
        return _read_totals(table, options, words, (_MONITOR,))
    words = describe("negated reward", 1, "episode")
    return _read_totals(table, options, words, (_MONITOR,), _MONITOR_ROUNDING)


def _read_totals(
    table: Table, options: Options, words: str, trusted: tuple[str, ...], rounding: float = 0.0
) -> CostSample:
    require_whole_episodes(table.source, options)
    return sample_of_totals(
        table.numbers("cost"),
        table.counts("length") if "length" in table else None,
        options,
        negated=table.columns.negated,
        words=words,
        trusted=trusted,
        where=table.where,
        rounding=rounding,
    )


def _noun(table: Table) -> str:
    if "cost" not in table:
        return "termination"
    name, negated = table.columns.name("cost"), table.columns.negated
    noun = "reward" if negated else "cost"
    column = "" if name.lower() in (noun, "") else f" (column {name!r})"
    return f"{'negated ' * negated}{noun}{column}"


def _refuse_summary(table: Table, codes: Ints, labels: Array) -> None:
    """A spreadsheet's closing row of totals would otherwise count as one more episode."""
    label = labels[codes[-1]]
    if str(label).lower().rstrip(":") in _SUMMARIES:
        raise ValueError(
            f"{table.where(len(table) - 1)}: {label!r} looks like a summary, not an episode; "
            "remove the row"
        )


def _check_not_totals(table: Table, codes: Ints, options: Options) -> None:
    """A column named like a total must be neither summed nor discounted as if it held steps."""
    if not table.columns.summed:
        return
    repeats = np.flatnonzero(codes != np.arange(len(codes)))
    if repeats.size:
        name = table.columns.name("cost")
        raise ValueError(
            f"{table.where(repeats[0])}: the episode appears again, yet {name!r} is named like an "
            "episode's total; give each episode its own id, or pass "
            f"cost='{'reward:' * table.columns.negated}{name}' (--cost) if each row is one step"
        )
    require_whole_episodes(table.source, options)
