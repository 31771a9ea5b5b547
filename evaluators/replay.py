"""Running a report's worst episodes again, to see where their cost came from."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from evaluators.files import StrPath, atomic
from evaluators.problem import Problem
from evaluators.report import Report, text, wording
from evaluators.rollouts.job import Block, Episodes, Job
from evaluators.rollouts.lanes import Step, singles
from evaluators.rollouts.loop import run_block
from mcp_gym import _checks as check
from mcp_gym._types import Array, Floats, Ints
from mcp_gym.processes import DecisionProcess

if TYPE_CHECKING:
    import pandas as pd

_MOST_FRAMES = 200
_STEPS_SHOWN = 8


@dataclass(repr=False)
class Trace:
    """One episode, step by step.

    Attributes
    ----------
    episode
        Its place in the report's sample.
    recorded, total
        Its total in the report, and in the replay.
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
        check_words = (
            "matches the record"
            if self.matches
            else f"DIFFERS from the record's {self.recorded:.6g}"
        )
        paid, last = self.discounted, len(self.costs) - 1
        costliest = np.argsort(-paid, kind="stable")[:_STEPS_SHOWN]
        rows = [
            [str(i), _brief(self.observations[i]), _brief(self.actions[i])]
            + [wording.number(value) for value in (self.costs[i], paid[i], paid[: i + 1].sum())]
            for i in sorted({*costliest.tolist(), last} - {-1})
        ]
        return text.page(
            f"Episode {self.episode}: total {self.total:.6g} in {last + 1:,} steps, which "
            f"{check_words}. Its costliest steps, and its last:",
            text.table(["step", "observation", "action", "cost", "discounted", "so far"], rows, 3),
        )


def _brief(value: Any) -> str:
    with np.printoptions(precision=2, suppress=True, threshold=6, legacy="1.25"):
        if isinstance(value, dict):
            value = " ".join(f"{key}={item}" for key, item in value.items())
        line = " ".join(str(value).split())
    return line if len(line) <= 60 else line[:57] + "..."


def worst_episodes(
    problem: Problem, job: Job, report: Report, count: int, frames: bool
) -> list[Trace]:
    if not report.run.get("blocks"):
        raise ValueError("the report was not made by rollouts, so it has no episodes to replay")
    blocks, sample = _blocks(report, job), report.sample
    traces = [
        Trace(int(i), float(sample.totals[i]), problem.gamma) for i in wording.worst(sample, count)
    ]
    start = 0
    for block in blocks:
        mine = {t.episode - start: t for t in traces if 0 <= t.episode - start < block.size}
        start += block.size
        if mine:
            lengths = sample.lengths[start - block.size : start]
            recorder = _Recorder(problem, job, mine, lengths if frames else None)
            episodes = recorder.run(check.integer("the seed", report.seed, 0), block)
            totals = job.target.sample(*episodes[:4]).totals
            for index, trace in mine.items():
                trace.total = float(totals[index])
    return traces


def _blocks(report: Report, job: Job) -> list[Block]:
    try:
        blocks = [Block(**block) for block in report.run["blocks"]]
    except TypeError as error:
        raise ValueError(f"the record's blocks are damaged: {error}") from None
    for block in blocks:
        check.integer("a block's size", block.size, most=job.schedule.largest)
        check.integer("a block's steps", block.steps, most=job.longest)
    if sum(block.size for block in blocks) != report.episodes:
        raise ValueError("the record's blocks are damaged: they do not add up to its episodes")
    return blocks


class _Recorder:
    """Fills the traces of some episodes of one block."""

    def __init__(
        self, problem: Problem, job: Job, traces: dict[int, Trace], lengths: Ints | None
    ) -> None:
        self._problem, self._job, self._traces, self._lengths = problem, job, traces, lengths
        self._twin = problem.source.twin() if problem.source.bare else None
        if self._twin is not None:
            self._twin.reset(seed=0)  # some attributes that drawing needs are first set here

    def run(self, seed: int, block: Block) -> Episodes:
        episodes = run_block(self._job, seed, block, watcher=self._watch)
        for index in self._traces if self._job.chain else ():
            self._follow(seed, block, index, int(episodes.lengths[index]))
        return episodes

    def _watch(
        self, episodes: Ints, lanes: Ints, before: Array, actions: Any, costs: Floats, step: Step
    ) -> None:
        for index in self._traces:
            for i in np.flatnonzero(episodes == index):
                seen, after = (
                    singles(batch[i : i + 1])[0] for batch in (before, step.observations)
                )
                env = self._job.lanes.get().env_showing(lanes[i])
                self._add(index, seen, actions[i], float(costs[i]), after, env)

    def _follow(self, seed: int, block: Block, index: int, length: int) -> None:
        """Trace one episode of the compiled path."""
        from evaluators.rollouts import compiled

        process, path = self._problem.process, np.zeros(length, dtype=np.int64)
        assert isinstance(process, DecisionProcess)
        alone = block._replace(first=block.first + index, size=1, steps=length, budget=None)
        compiled.run_block(self._job, seed, alone, path)
        table, chances = (
            process.outcomes,
            self._job.policy.table(process.n_states, process.n_actions),
        )
        assert chances is not None
        taken = table.take(np.flatnonzero(chances[table.state, table.action])[path])
        for state, action, _, after, cost, _ in zip(
            *(column.tolist() for column in taken), strict=True
        ):
            self._add(index, state, action, cost, after, None)

    def _add(self, index: int, seen: Any, action: Any, cost: float, after: Any, env: Any) -> None:
        trace = self._traces[index]
        trace.observations.append(seen)
        trace.actions.append(action)
        trace.costs.append(cost)
        if self._lengths is not None:
            length = int(self._lengths[index])
            if (length - len(trace.costs)) % max(math.ceil(length / _MOST_FRAMES), 1) == 0:
                trace.frames += self._drawn(env, after)

    def _drawn(self, env: Any, observation: Any) -> list[Array]:
        if env is None and self._twin is not None:
            env = self._twin
            # It was stepped as arrays. Toy-text envs draw ``s``, and CartPole draws ``state``.
            env.s = env.state = observation
        if env is None or "rgb_array" not in env.metadata.get("render_modes", ()):
            return []
        mode, env.render_mode = env.render_mode, "rgb_array"
        try:
            return [np.array(env.render())]
        finally:
            env.render_mode = mode
