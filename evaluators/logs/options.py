"""The options of `read_log`, validated before any file is opened, and the limits on a log."""

import reprlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from evaluators.data.declarations import Declarations, checked_horizon
from mcp_gym import checks as check

MAX_ROWS = check.MAX_EPISODES
MAX_TEXT_BYTES = 8 << 30
MAX_NPZ_BYTES = 1 << 30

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

    @classmethod
    def of(
        cls,
        *,
        gamma: Any,
        horizon: Any,
        cost: Any,
        declared: tuple[Any, Any, Any, Any],
        fixed_policy: Any,
        checkpoint: Any,
        decimal: Any,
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
        return cls(
            gamma,
            checked_horizon(horizon, gamma),
            cost,
            Declarations.of(*declared),
            bool(fixed_policy),
            checkpoint,
            None if decimal is None else check.choice("decimal", decimal, [".", ","]),
        )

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

    def pick_checkpoint(self, source: str, labels: Sequence[str]) -> tuple[int, str]:
        """The index of the checkpoint to read, and a sentence for what choosing it assumes."""
        listed = ", ".join(labels if len(labels) <= 6 else [*labels[:3], "...", *labels[-2:]])
        if self.checkpoint is None and len(labels) > 1:
            raise ValueError(
                f"{source} holds {len(labels):,} checkpoints ({listed}), which are different "
                "policies and cannot be pooled; choose one with checkpoint= (--checkpoint), or "
                "pass 'last'"
            )
        found = _matching(self.checkpoint or "last", labels)
        if len(found) != 1:
            raise ValueError(
                f"checkpoint={self.checkpoint} (--checkpoint) matches {len(found)} of the "
                f"checkpoints in {source} ({listed}); name exactly one"
            )
        return found[0], (
            f"Checkpoint {labels[found[0]]} was chosen without looking at the logged results "
            "(taken on trust)."
        )


def _matching(wanted: str, labels: Sequence[str]) -> list[int]:
    if wanted in labels:
        return [index for index, label in enumerate(labels) if label == wanted]
    try:
        steps = np.array(labels, dtype=float)
        return np.flatnonzero(
            steps == (steps.max() if wanted == "last" else float(wanted))
        ).tolist()
    except ValueError:  # labels that are not numbers have no order but the log's
        return [len(labels) - 1] if wanted == "last" else []


def check_size(source: str, size: int, most: int, unit: str) -> None:
    if size > most:
        raise ValueError(
            f"{source} has more than the limit of {most:,} {unit}; sum it into one total per "
            "episode, or keep only its first episodes"
        )
