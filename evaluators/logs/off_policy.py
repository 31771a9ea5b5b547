"""The options of `read_log` that judge one policy from another's log."""

import math
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from evaluators.data.declarations import Declarations
from evaluators.seeding.seeds import resolved
from mcp_gym import checks as check

#: Marks a column as holding logarithms, as in ``"log:old_logp"``.
LOGARITHM = "log:"
Columns = str | Sequence[str] | None


@dataclass(frozen=True, eq=False)
class OffPolicy:
    """Build one with `OffPolicy.of`. The attributes are the arguments of `read_log`."""

    behaviour: Any
    target: Any
    max_ratio: float
    observation: Columns
    action: Columns
    deterministic: bool
    seed: int

    @classmethod
    def of(
        cls,
        *,
        behaviour: Any,
        target: Any,
        max_ratio: float | None,
        observation: Columns,
        action: Columns,
        deterministic: bool,
        seed: int | None,
    ) -> "OffPolicy | None":
        """None for a log that is to be read as its own policy's."""
        for_a_policy = {"observation": observation, "action": action}
        if behaviour is None and target is None:
            others = {"max_ratio": max_ratio, "seed": seed, "deterministic": deterministic or None}
            _refuse_unused({**others, **for_a_policy}, "is for a log with behaviour= and target=")
            return None
        if behaviour is None or target is None:
            raise ValueError(
                "to judge one policy from another's log, give both behaviour= (--behaviour), for "
                "the one that ran, and target= (--target), for the one that is judged"
            )
        if not isinstance(deterministic, bool):
            raise TypeError(f"deterministic must be True or False, got {deterministic!r}")
        if isinstance(target, str):
            _refuse_unused({"deterministic": deterministic or None}, "is not for a target column")
            if isinstance(behaviour, str):
                _refuse_unused(for_a_policy, "is not read when both policies are columns")
        for name, columns in for_a_policy.items():
            _check_columns(name, columns)
        limit = math.inf if max_ratio is None else check.number("max_ratio", max_ratio, "[1, inf]")
        return cls(behaviour, target, limit, observation, action, deterministic, resolved(seed))

    @property
    def asks_a_policy(self) -> bool:
        """Whether the log's observations and actions are needed."""
        return not (isinstance(self.behaviour, str) and isinstance(self.target, str))


def refuse_tail(declared: Declarations) -> None:
    if declared.tail is not None:
        raise ValueError(
            "a declared tail is not proved for weighted episodes; declare a range, or set a cap"
        )


def _refuse_unused(options: Mapping[str, object], reason: str) -> None:
    for name, value in options.items():
        if value is not None:
            raise ValueError(f"{name} (--{name.replace('_', '-')}) {reason}; leave it out")


def _check_columns(option: str, columns: Columns) -> None:
    is_list = isinstance(columns, Sequence) and all(isinstance(name, str) for name in columns)
    if columns is not None and not (is_list and len(columns)):
        raise TypeError(f"{option} must be one or more columns' names, got {reprlib.repr(columns)}")
