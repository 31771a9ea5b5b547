"""The options of `read_log` that judge one policy from another's log."""

import math
import reprlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from evaluators.seeding.seeds import resolve_seed
from mcp_gym import checks as check

if TYPE_CHECKING:
    from evaluators.policies.likelihoods import LoggedPolicyLike

#: Marks a column as holding logarithms, as in ``"log:old_logp"``.
LOGARITHM = "log:"
#: The name of one column or of several. None stands for the usual names.
ColumnNames = str | Sequence[str] | None


@dataclass(frozen=True, eq=False)
class OffPolicy:
    """Build one with `OffPolicy.of`. The attributes are the arguments of `read_log`."""

    behaviour: "LoggedPolicyLike"
    target: "LoggedPolicyLike"
    max_ratio: float
    observation: ColumnNames
    action: ColumnNames
    deterministic: bool
    seed: int

    @classmethod
    def of(
        cls,
        *,
        behaviour: "LoggedPolicyLike",
        target: "LoggedPolicyLike",
        max_ratio: float | None,
        observation: ColumnNames,
        action: ColumnNames,
        deterministic: bool,
        seed: int | None,
    ) -> "OffPolicy | None":
        """The checked options, or None for a log that is read as its own policy's."""
        if behaviour is None and target is None:
            _refuse_unused(
                "is for a log with behaviour= and target=",
                max_ratio=max_ratio,
                seed=seed,
                deterministic=deterministic or None,
                observation=observation,
                action=action,
            )
            return None
        if behaviour is None or target is None:
            raise ValueError(
                "to judge one policy from another's log, give both behaviour= (--behaviour), for "
                "the one that ran, and target= (--target), for the one that is judged"
            )
        if not isinstance(deterministic, bool):
            raise TypeError(f"deterministic must be True or False, got {deterministic!r}")
        if isinstance(target, str) and deterministic:
            _refuse_unused("is not for a target column", deterministic=deterministic)
        if isinstance(target, str) and isinstance(behaviour, str):
            reason = "is not read when both policies are columns"
            _refuse_unused(reason, observation=observation, action=action)
        _check_column_names("observation", observation)
        _check_column_names("action", action)
        if max_ratio is None:
            max_ratio = math.inf
        return cls(
            behaviour=behaviour,
            target=target,
            max_ratio=check.number("max_ratio", max_ratio, "[1, inf]"),
            observation=observation,
            action=action,
            deterministic=deterministic,
            seed=resolve_seed(seed),
        )

    @property
    def columns(self) -> dict[str, str]:
        """The name of the column under ``"behaviour"`` and ``"target"``, for each that is one."""
        policies = {"behaviour": self.behaviour, "target": self.target}
        return {
            option: policy.removeprefix(LOGARITHM)
            for option, policy in policies.items()
            if isinstance(policy, str)
        }

    @property
    def needs_observations(self) -> bool:
        """Whether a policy must be asked about the log's observations and actions."""
        return not (isinstance(self.behaviour, str) and isinstance(self.target, str))


def _refuse_unused(reason: str, **options: object) -> None:
    for name, value in options.items():
        if value is not None:
            flag = name.replace("_", "-")
            raise ValueError(f"{name} (--{flag}) {reason}; leave it out")


def _check_column_names(option: str, names: ColumnNames) -> None:
    if names is None:
        return
    is_text = isinstance(names, Sequence) and all(isinstance(name, str) for name in names)
    if not is_text or not names:
        raise TypeError(f"{option} must be one or more columns' names, got {reprlib.repr(names)}")
