"""`Trace`: one replayed episode, step by step."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from evaluators.render import text, wording
from evaluators.results.files import StrPath, atomic
from mcp_gym.aliases import Action, Array, Floats, Observation

if TYPE_CHECKING:
    import pandas as pd

_WORST_STEPS_SHOWN = 6
_LAST_STEPS_SHOWN = 3  # where a fall or a crash shows, even if it is not charged for
_LONGEST_CELL = 60  # characters
_MILLISECONDS_A_FRAME = 80


@dataclass(repr=False)
class Trace:
    """One episode, step by step.

    Attributes
    ----------
    episode
        Its place in the report's sample.
    recorded, total
        Its total cost in the report, and in the replay. They are printed as returns if
        ``is_return``.
    observations, actions, costs
        For each step: what the policy saw and did, and the undiscounted cost.
    frames
        Pictures of at most about 200 evenly spaced steps, if they were asked for and the env draws.
    """

    episode: int
    recorded: float
    gamma: float
    total: float = math.nan
    observations: list[Observation] = field(default_factory=list)
    actions: list[Action] = field(default_factory=list)
    costs: list[float] = field(default_factory=list)
    frames: list[Array] = field(default_factory=list)
    is_return: bool = False

    @property
    def matches(self) -> bool:
        """Whether the replay reproduced the recorded total."""
        return math.isclose(self.total, self.recorded, rel_tol=1e-6, abs_tol=1e-9)

    @property
    def discounted(self) -> Floats:
        """Each step's part of the total."""
        return np.asarray(self.costs * self.gamma ** np.arange(len(self.costs)))

    def to_frame(self) -> "pd.DataFrame":
        """One row for each step."""
        import pandas as pd

        columns = {"observation": self.observations, "action": self.actions, "cost": self.costs}
        frame = pd.DataFrame({**columns, "discounted": self.discounted})
        return frame.assign(so_far=self.discounted.cumsum()).rename_axis("step")

    def save_animation(self, path: StrPath) -> None:
        """Write the frames as a GIF."""
        from PIL import Image

        if not self.frames:
            raise ValueError("there are no frames; replay with frames=True, on an env that draws")
        first, *rest = (Image.fromarray(frame) for frame in self.frames)
        with atomic(path) as draft:
            first.save(
                draft,
                "GIF",
                save_all=True,
                append_images=rest,
                duration=_MILLISECONDS_A_FRAME,
                loop=0,
            )

    def __repr__(self) -> str:
        total_name, step_name = ("return", "reward") if self.is_return else ("total", "cost")
        if self.matches:
            agreement = "matches the record"
        else:
            agreement = f"DIFFERS from the record's {self._shown(self.recorded):.6g}"
        steps = "1 step" if len(self.costs) == 1 else f"{len(self.costs):,} steps"
        header = ["step", "observation", "action", step_name, "discounted", "so far"]
        return text.page(
            f"Episode {self.episode}: {total_name} {self._shown(self.total):.6g} in {steps}, "
            f"which {agreement}. Its worst steps, and its last:",
            text.table(header, [self._row(step) for step in self._telling_steps()], labels=3),
        )

    def _telling_steps(self) -> list[int]:
        costliest = np.argsort(-self.discounted, kind="stable")[:_WORST_STEPS_SHOWN]
        last = range(len(self.costs))[-_LAST_STEPS_SHOWN:]
        return sorted({*costliest.tolist(), *last})

    def _row(self, step: int) -> list[str]:
        paid = self.discounted
        costs = self.costs[step], paid[step], paid[: step + 1].sum()
        numbers = [wording.number(self._shown(cost)) for cost in costs]
        return [str(step), _brief(self.observations[step]), _brief(self.actions[step]), *numbers]

    def _shown(self, cost: float) -> float:
        """A cost in the units that are printed."""
        return 0.0 - cost if self.is_return else cost + 0.0


def _brief(value: object) -> str:
    """A value on one short line."""
    with np.printoptions(precision=2, suppress=True, threshold=6, legacy="1.25"):
        if isinstance(value, dict):
            value = " ".join(f"{key}={item}" for key, item in value.items())
        line = " ".join(str(value).split())
    if len(line) <= _LONGEST_CELL:
        return line
    return line[: _LONGEST_CELL - len("...")] + "..."
