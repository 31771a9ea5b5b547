"""The options of `read_log`, validated before any file is opened, and the limits on a log."""

import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from evaluators.data.declarations import Declarations, checked_horizon
from evaluators.data.events import Criterion
from evaluators.data.sample import Kind
from evaluators.data.signals import Signal, When
from evaluators.logs.off_policy import OffPolicy, refuse_tail
from mcp_gym import checks as check

MAX_ROWS = check.MAX_EPISODES
MAX_TEXT_BYTES = 8 << 30
MAX_UNPACKED_BYTES = 1 << 30
MAX_WORKBOOK_BYTES = 1 << 28
_MOST_LISTED = 6

ONE_POLICY = (
    "The logged episodes are independent runs of one fixed policy, and none was left out or "
    "chosen for its outcome (taken on trust)."
)


@dataclass(frozen=True)
class Options:
    """What the user asked of a log. Build one with `Options.of`."""

    gamma: float
    horizon: int | str | None
    cost: str | None
    declared: Declarations
    fixed_policy: bool
    checkpoint: str | None
    decimal: str | None
    rows: str | None
    select: dict[str, str]
    pool: tuple[str, ...]
    sheet: str | None
    #: The two policies, if the one that ran is not the one that is judged.
    off_policy: OffPolicy | None = None
    #: For an event: what ``cost`` must satisfy, and at which steps.
    criterion: Criterion | None = None
    when: When = When.EVER

    def __post_init__(self) -> None:
        if self.off_policy is not None:
            refuse_tail(self.declared)

    @classmethod
    def of(
        cls,
        *,
        gamma: float | None = None,
        horizon: int | str | None = None,
        cost: str | None = None,
        declared: Declarations | None = None,
        fixed_policy: bool = False,
        checkpoint: int | str | None = None,
        decimal: str | None = None,
        rows: str | None = None,
        select: Mapping[str, object] | None = None,
        pool: str | Sequence[str] | None = None,
        sheet: str | None = None,
        off_policy: OffPolicy | None = None,
    ) -> "Options":
        gamma = 1.0 if gamma is None else check.number("gamma", gamma, "[0, 1]")
        if not isinstance(cost, str | None):
            raise TypeError(
                "cost must be a column's name, 'reward', 'reward:COLUMN', 'termination' or "
                f"'info:KEY', got {reprlib.repr(cost)}"
            )
        if not isinstance(fixed_policy, bool | np.bool_):
            raise TypeError(f"fixed_policy must be True or False, got {reprlib.repr(fixed_policy)}")
        if not isinstance(checkpoint, str | None):
            checkpoint = str(check.integer("checkpoint", checkpoint, least=0))
        if not isinstance(select, Mapping | None):
            raise TypeError(f"select must map columns to values, got {reprlib.repr(select)}")
        if not isinstance(sheet, str | None):
            raise TypeError(f"sheet must be a sheet's name, got {reprlib.repr(sheet)}")
        if not isinstance(pool, Sequence | None):
            raise TypeError(f"pool must be one or more columns' names, got {reprlib.repr(pool)}")
        if isinstance(pool, str):
            pool = [pool]
        return cls(
            gamma,
            checked_horizon(horizon, gamma),
            cost,
            declared or Declarations(),
            bool(fixed_policy),
            checkpoint,
            None if decimal is None else check.choice("decimal", decimal, [".", ","]),
            None if rows is None else check.choice("rows", rows, ["episodes", "steps"]),
            {str(name): str(value) for name, value in (select or {}).items()},
            tuple(map(str, pool or ())),
            sheet,
            off_policy,
        )

    def for_signal(self, name: str, signal: Signal) -> "Options":
        """The same, to read one of several signals."""
        source = f"info:{name}" if signal.source is None else signal.source
        if not isinstance(source, str):
            raise TypeError(f"the signal {name!r} is a function, but a log needs a column's name")
        if signal.when is not None:
            criterion = Criterion.of(source)
            return replace(self, cost=criterion.subject, criterion=criterion, when=signal.when)
        if signal.kind is Kind.RETURN:
            source = "reward" if signal.source is None else f"reward:{source}"
        return replace(self, cost=source, declared=signal.declared)

    def require_fixed_policy(self, reason: str) -> None:
        if not self.fixed_policy:
            raise ValueError(
                f"{reason}; if one fixed policy ran every episode, say so with fixed_policy=True "
                "(--fixed-policy)"
            )

    def require_no_checkpoint(self, source: str) -> None:
        if self.checkpoint is not None:
            raise ValueError(
                f"checkpoint={self.checkpoint} (--checkpoint) was given, but {source} names no "
                "checkpoints; leave it out"
            )

    def require_no_table_options(self, source: str, rows: str) -> None:
        """Refuse what applies only to a table, for a source that is known to hold ``rows``."""
        given = {"select": self.select, "pool": self.pool, "rows": self.rows not in (None, rows)}
        for name, is_given in given.items():
            if is_given:
                raise ValueError(
                    f"{name}= (--{name}) is for tables, and {source} is not one; leave it out"
                )

    def pick_checkpoint(self, source: str, labels: Sequence[str], last: int) -> tuple[int, str]:
        """The index of the checkpoint to read, and a sentence for what choosing it assumes.

        ``last`` is the index of the one that was written last.
        """
        if self.checkpoint is None and len(labels) > 1:
            raise ValueError(
                f"{source} holds {len(labels):,} checkpoints ({listed(labels)}), which are "
                "different policies and cannot be pooled; choose one with checkpoint= "
                "(--checkpoint), or pass 'last'"
            )
        wanted = self.checkpoint or "last"
        found = matching(wanted, labels)
        if wanted == "last" and not found:
            found = [last]
        if len(found) != 1:
            raise ValueError(
                f"checkpoint={self.checkpoint} (--checkpoint) matches {len(found)} of the "
                f"checkpoints in {source} ({listed(labels)}); name exactly one"
            )
        return found[0], (
            f"Checkpoint {labels[found[0]]} was chosen without looking at the logged results "
            "(taken on trust)."
        )


def matching(wanted: str, labels: Sequence[str]) -> list[int]:
    """The labels that are spelled as ``wanted`` is, or else that are the same number."""
    if wanted in labels:
        return [index for index, label in enumerate(labels) if label == wanted]
    try:
        return [index for index, label in enumerate(labels) if float(label) == float(wanted)]
    except ValueError:  # a flag may be written True or true
        return [index for index, label in enumerate(labels) if label.lower() == wanted.lower()]


def listed(labels: Sequence[str]) -> str:
    if len(labels) > _MOST_LISTED:
        labels = [*labels[:3], "...", *labels[-2:]]
    return ", ".join(" ".join(label[:40].split()) for label in labels)


def check_size(source: str, size: int, most: int, unit: str) -> None:
    if size > most:
        raise ValueError(
            f"{source} has more than the limit of {most:,} {unit}; sum it into one total per "
            "episode, or keep only its first episodes"
        )
