"""`Trace`: one replayed episode, step by step."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from evaluators.render import text, wording
from evaluators.results.files import StrPath, atomic
from mcp_gym.aliases import Array, Floats

if TYPE_CHECKING:
    import pandas as pd

_STEPS_SHOWN = 8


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
    observations: list[Any] = field(default_factory=list)
    actions: list[Any] = field(default_factory=list)
    costs: list[float] = field(default_factory=list)
    frames: list[Array] = field(default_factory=list)
    is_return: bool = False

    @property
    def matches(self) -> bool:
        """Whether the replay reproduced the recorded total."""
        return math.isclose(self.total, self.recorded, rel_tol=1e-6, abs_tol=1e-9)

    @property
    def discounted(self) -> Floats:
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
            first.save(draft, "GIF", save_all=True, append_images=rest, duration=80, loop=0)

    def __repr__(self) -> str:
        sign, total, step = (-1, "return", "reward") if self.is_return else (1, "total", "cost")
        check_words = "matches the record"
        if not self.matches:
            check_words = f"DIFFERS from the record's {sign * self.recorded:.6g}"
        paid, last = self.discounted, len(self.costs) - 1
        costliest = np.argsort(-paid, kind="stable")[:_STEPS_SHOWN]
        rows = []
        for index in sorted({*costliest.tolist(), last} - {-1}):
            values = self.costs[index], paid[index], paid[: index + 1].sum()
            situation = _brief(self.observations[index]), _brief(self.actions[index])
            rows.append([str(index), *situation, *(wording.number(sign * v) for v in values)])
        return text.page(
            f"Episode {self.episode}: {total} {sign * self.total + 0.0:.6g} in {last + 1:,} steps, "
            f"which {check_words}. Its worst steps, and its last:",
            text.table(["step", "observation", "action", step, "discounted", "so far"], rows, 3),
        )


def _brief(value: Any) -> str:
    with np.printoptions(precision=2, suppress=True, threshold=6, legacy="1.25"):
        if isinstance(value, dict):
            value = " ".join(f"{key}={item}" for key, item in value.items())
        line = " ".join(str(value).split())
    return line if len(line) <= 60 else line[:57] + "..."
