"""Running some of a report's episodes again, to see where their cost came from."""

import math
import warnings
from collections.abc import Callable, Sequence, Set
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from evaluators.collect.blocks import Block, Episodes, Moment
from evaluators.collect.checks.witness import Witness
from evaluators.collect.engines import engine_for
from evaluators.collect.job import Job
from evaluators.collect.problem import Problem
from evaluators.collect.task import Task
from evaluators.render import wording
from evaluators.results.collection import Collection, Engine, Supply
from evaluators.results.findings import SignalFindings
from evaluators.simulators import known
from evaluators.studies.report import Report
from evaluators.studies.trace import Trace
from mcp_gym import checks as check
from mcp_gym.aliases import Array
from mcp_gym.processes import DecisionProcess

_MOST_FRAMES = 200
_RUN_AGAIN = "Run the same audit again with this release, and replay its record"


def collection_of(report: Report) -> Collection:
    """How the report's episodes ran, if they can be run again."""
    if "env" not in report.run:
        raise ValueError("the report was not made by rollouts, so it has no episodes to replay")
    if report.collection is None:
        raise ValueError(
            "the record is of version 1, whose episodes had no seeds of their own, so they cannot "
            f"be replayed. {_RUN_AGAIN}; its certificates still open and recompute as they are"
        )
    if not report.collection.reproducible:
        raise ValueError("the report's episodes could not be reproduced, so none can be replayed")
    return report.collection


def chosen_places(
    report: Report, worst: int, episodes: Sequence[int] | None, signal: str | None, wanted: Set[str]
) -> list[int]:
    """The places in the sample of the episodes that were asked for, or else of the worst."""
    if episodes is None:
        chosen = report.signals[check.choice("signal", signal or report.first.name, report.signals)]
        places = _worst(chosen, check.integer("worst", worst), chosen.name in wanted)
    else:
        places = [check.integer("an episode", place, 0, report.episodes - 1) for place in episodes]
    kept = [
        place for place in places if not _block_of(report, report.sample.ids[place])["carried_over"]
    ]
    if len(kept) < len(places):
        warnings.warn(
            f"episodes {sorted({*places} - {*kept})} came from a resume folder of version 1, so "
            f"they cannot be replayed. {_RUN_AGAIN}",
            stacklevel=3,
        )
    return kept


def _worst(signal: SignalFindings, count: int, is_success: bool) -> list[int]:
    sample = signal.sample
    if not sample.is_event:
        return list(wording.worst(sample, count).tolist())
    is_wanted = bool(signal.request.at_least) or is_success
    places = np.flatnonzero(sample.high == 0 if is_wanted else sample.low == 1)
    if not places.size:
        how_often = "every" if is_wanted else "no"
        raise ValueError(
            f"{signal.name} happened in {how_often} episode, so none is worth replaying"
        )
    return list(places[:count].tolist())


def replayed(problem: Problem, task: Task, report: Report, place: int, frames: bool) -> Trace:
    collection, sample = collection_of(report), report.sample
    trace = Trace(place, float(sample.totals[place]), problem.settings.gamma)
    trace.is_return = report.first.is_return
    length, episode = int(sample.lengths[place]), sample.ids[place]
    check.integer("the episode's length", length, 0, task.longest)
    block = Block(0, episode, 1, length)
    if collection.engine is Engine.LOCKSTEP:  # its copies go on from one seed for a whole block
        block = _recorded_block(report, episode, task)
    else:
        task = replace(task, reset_policy=None)
    row, episodes = episode - block.first, Episodes.blank(1, len(task.others))
    if length:
        recorder = _Recorder(problem, trace, length if frames else None)
        with closing(_job(problem, task, report, collection)) as job, job.running():
            episodes = recorder.run(job, block, row)
    again = task.samples(episodes, 0)[next(iter(problem.tracks))]
    trace.total = float(again.totals[row if length else 0])
    return trace


def _job(problem: Problem, task: Task, report: Report, collection: Collection) -> Job:
    if collection.engine is Engine.KERNEL:  # the same episode, on an env that can draw itself
        collection = replace(collection, engine=Engine.SIDE_BY_SIDE)
    needs_model = collection.engine is Engine.MODEL and problem.process is None
    needs_table = collection.engine is Engine.COMPILED and task.chain is None
    if (
        needs_model
        or needs_table
        or (collection.supply is Supply.TWINS and not problem.simulator.is_bare)
    ):
        raise ValueError("the report is of another kind of env or policy than this one")
    seed = check.integer("the seed", report.seed, 0)
    engine = engine_for(problem, task, collection)
    return Job(task, seed, collection, engine, Witness(task), list(problem.simulator.generators))


def _block_of(report: Report, episode: int) -> dict[str, Any]:
    try:
        for block in report.run["blocks"]:
            if block["first"] <= episode < block["first"] + block["size"]:
                return {"carried_over": False, **block}
    except (TypeError, KeyError):
        pass
    raise ValueError(f"the record's blocks are damaged: none holds episode {episode}")


def _recorded_block(report: Report, episode: int, task: Task) -> Block:
    found = _block_of(report, episode)
    size = check.integer("a block's size", found["size"], most=report.episodes)
    steps = check.integer("a block's steps", found.get("steps"), most=task.longest)
    return Block(0, found["first"], size, steps, None, found.get("budget"))


class _Recorder:
    """Fills a trace. With the episode's ``length``, it also takes evenly spaced pictures."""

    def __init__(self, problem: Problem, trace: Trace, length: int | None) -> None:
        self._problem, self._trace, self._length = problem, trace, length
        self._twin: Any = None

    def run(self, job: Job, block: Block, row: int) -> Episodes:
        if job.collection.engine is Engine.COMPILED:
            return self._run_compiled(job, block)
        on_model = job.collection.engine is Engine.MODEL

        def watch(moment: Moment, draw: Callable[[], Array | None]) -> None:
            picture = (lambda: self._picture_of(moment.following)) if on_model else draw
            self._add(moment.observation, moment.action, moment.values[0], picture)

        return job.engine.run(job.seed, block, lambda finished: None, watch, [row])

    def _run_compiled(self, job: Job, block: Block) -> Episodes:
        from evaluators.collect import compiled  # numba is slow to load

        process, path = self._problem.process, np.zeros(block.steps, dtype=np.int64)
        assert isinstance(process, DecisionProcess)
        episodes = compiled.run_block(job.task, job.seed, block, path)
        table = process.outcomes
        chances = job.task.policy.table(process.n_states, process.n_actions)
        assert chances is not None
        # The chain keeps, in order, the outcomes of the actions that the policy can take.
        possible = np.flatnonzero(chances[table.state, table.action])
        taken = table.take(possible[path[: episodes.lengths[0]]])
        for state, action, cost, following in zip(
            *(
                column.tolist()
                for column in (taken.state, taken.action, taken.cost, taken.next_state)
            ),
            strict=True,
        ):
            self._add(state, action, cost, lambda state=following: self._picture_of(state))  # type: ignore[misc]
        return episodes

    def _add(self, seen: Any, action: Any, cost: float, draw: Callable[[], Array | None]) -> None:
        trace = self._trace
        trace.observations.append(seen)
        trace.actions.append(action)
        trace.costs.append(cost)
        if self._length is None:
            return
        spacing = math.ceil(self._length / _MOST_FRAMES)
        if (self._length - len(trace.costs)) % spacing == 0 and (picture := draw()) is not None:
            trace.frames.append(picture)

    def _picture_of(self, state: int) -> Array | None:
        """A model has no env to draw, so one is put in its state."""
        if not self._problem.simulator.is_bare:
            return None
        if self._twin is None:
            self._twin = known.twin(self._problem.simulator.originals[0]).unwrapped
            self._twin.reset(seed=0)  # some attributes that drawing needs are first set here
            self._twin.render_mode = "rgb_array"
        self._twin.s = self._twin.state = state  # Gymnasium's envs call it one, and ours the other
        return np.array(self._twin.render())
