"""The options of `read_log`, validated before any file is opened."""

import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import UnionType

import numpy as np

from evaluators.data.declarations import Declarations, checked_horizon
from evaluators.data.events import Criterion
from evaluators.data.sample import Kind
from evaluators.data.signals import Signal, When
from evaluators.logs.off_policy import OffPolicy
from mcp_gym import checks as check

#: The files that have sheets.
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_FORMS_OF_COST = "a column's name, 'reward', 'reward:COLUMN', 'termination' or 'info:KEY'"


@dataclass(frozen=True)
class Quantity:
    """What to read of each episode: `read_log`'s ``cost``, or one of its ``signals``.

    Attributes
    ----------
    cost
        Where the values are, spelled as for ``cost=``. None leaves it to the names of the columns.
    declared
        The ranges, tail and cap that the user gave for it.
    criterion, when
        For an event: what the values must satisfy, and at which steps.
    """

    cost: str | None
    declared: Declarations
    criterion: Criterion | None = None
    when: When = When.EVER

    def __post_init__(self) -> None:
        _check_type("cost", self.cost, str | None, f"be {_FORMS_OF_COST}")

    @classmethod
    def of_signal(cls, name: str, signal: Signal) -> "Quantity":
        source = f"info:{name}" if signal.source is None else signal.source
        if not isinstance(source, str):
            raise TypeError(f"the signal {name!r} is a function, but a log needs a column's name")
        if signal.when is not None:  # which only an event has
            criterion = Criterion.of(source)
            return cls(criterion.subject, signal.declared, criterion, signal.when)
        if signal.kind is not Kind.RETURN:
            return cls(source, signal.declared)
        if signal.source is None:
            return cls("reward", signal.declared)
        return cls(f"reward:{source}", signal.declared)


@dataclass(frozen=True)
class Options:
    """What the user asked of a log. Build one with `Options.of`.

    Attributes
    ----------
    quantities
        One for each sample to return.
    off_policy
        The two policies, if the one that is judged is not the one that ran.

    The others are the arguments of `read_log`.
    """

    quantities: Sequence[Quantity]
    off_policy: OffPolicy | None
    gamma: float
    horizon: int | str | None
    fixed_policy: bool
    checkpoint: str | None
    decimal: str | None
    rows: str | None
    select: dict[str, str]
    pool: tuple[str, ...]
    sheet: str | None

    @classmethod
    def of(
        cls,
        quantities: Sequence[Quantity],
        off_policy: OffPolicy | None,
        *,
        gamma: float | None,
        horizon: int | str | None,
        fixed_policy: bool,
        checkpoint: int | str | None,
        decimal: str | None,
        rows: str | None,
        select: Mapping[str, object] | None,
        pool: str | Sequence[str] | None,
        sheet: str | None,
    ) -> "Options":
        gamma = 1.0 if gamma is None else check.number("gamma", gamma, "[0, 1]")
        _check_type("fixed_policy", fixed_policy, bool | np.bool_, "be True or False")
        _check_type("select", select, Mapping | None, "map columns to values")
        _check_type("pool", pool, Sequence | None, "be one or more columns' names")
        _check_type("sheet", sheet, str | None, "be a sheet's name")
        if not isinstance(checkpoint, str | None):
            checkpoint = str(check.integer("checkpoint", checkpoint, least=0))
        if decimal is not None:
            check.choice("decimal", decimal, [".", ","])
        if rows is not None:
            check.choice("rows", rows, ["episodes", "steps"])
        if isinstance(pool, str):
            pool = [pool]
        has_tail = any(quantity.declared.tail is not None for quantity in quantities)
        if has_tail and off_policy is not None:
            raise ValueError(
                "a declared tail is not proved for weighted episodes; declare a range, or set a cap"
            )
        return cls(
            quantities=quantities,
            off_policy=off_policy,
            gamma=gamma,
            horizon=checked_horizon(horizon, gamma),
            fixed_policy=bool(fixed_policy),
            checkpoint=checkpoint,
            decimal=decimal,
            rows=rows,
            select={str(name): str(value) for name, value in (select or {}).items()},
            pool=tuple(str(name) for name in pool or ()),
            sheet=sheet,
        )

    @property
    def first_cost(self) -> str | None:
        """The column that was asked for first, whose name helps to find a file's header."""
        return self.quantities[0].cost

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

    def require_whole_episodes(self, source: str) -> None:
        """Refuse any option that needs the steps, for a source that holds only totals."""
        if self.gamma != 1:
            raise ValueError(
                f"gamma={self.gamma:g} (--gamma) cannot discount {source}, which holds one total "
                "an episode and not when each cost was paid; leave gamma out to certify the totals "
                "as logged, or give a step table"
            )
        if self.horizon != "episode":
            raise ValueError(
                f"horizon={self.horizon} (--horizon) cannot cut short {source}, which holds one "
                "total an episode; leave horizon out, or give a step table"
            )


def _check_type(name: str, value: object, types: type | UnionType, must: str) -> None:
    if not isinstance(value, types):
        raise TypeError(f"{name} must {must}, got {reprlib.repr(value)}")
