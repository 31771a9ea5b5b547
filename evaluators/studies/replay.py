"""Running some of a report's episodes again, to see where their cost came from."""

import warnings
from collections.abc import Sequence, Set
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from evaluators.collect.blocks import Block, Episodes
from evaluators.collect.checks.rechecks import Rechecks
from evaluators.collect.engines import engine_for
from evaluators.collect.job import Job
from evaluators.collect.problem import Problem
from evaluators.collect.task import Task
from evaluators.render import wording
from evaluators.results.collection import Collection, Engine, Supply
from evaluators.results.findings import SignalFindings
from evaluators.seeding.seeds import Stream
from evaluators.studies.recorder import Recorder
from evaluators.studies.report import Report
from evaluators.studies.trace import Trace
from mcp_gym import checks as check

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
        name = check.choice("signal", signal or report.first.name, report.signals)
        count = check.integer("worst", worst)
        places = _worst(report.signals[name], count, is_success=name in wanted)
    else:
        places = [check.integer("an episode", place, 0, report.episodes - 1) for place in episodes]

    ids = report.sample.ids
    carried_over = {place for place in places if _block_of(report, ids[place]).get("carried_over")}
    if carried_over:
        warnings.warn(
            f"episodes {sorted(carried_over)} came from a resume folder of version 1, so they "
            f"cannot be replayed. {_RUN_AGAIN}",
            stacklevel=3,
        )
    return [place for place in places if place not in carried_over]


def _worst(signal: SignalFindings, count: int, *, is_success: bool) -> list[int]:
    """The costliest episodes. For an event, the first ones in which it went the bad way."""
    sample = signal.sample
    if not sample.is_event:
        return list(wording.worst(sample, count).tolist())
    if is_success or signal.request.at_least:
        places = np.flatnonzero(sample.high == 0)
        how_often = "every"
    else:
        places = np.flatnonzero(sample.low == 1)
        how_often = "no"
    if not places.size:
        raise ValueError(
            f"{signal.name} happened in {how_often} episode, so none is worth replaying"
        )
    return list(places[:count].tolist())


def replayed(problem: Problem, task: Task, report: Report, place: int, frames: bool) -> Trace:
    """Run the episode at one place of the report's sample again, for as many steps as it had."""
    collection = collection_of(report)
    sample = report.sample
    episode = sample.ids[place]
    length = check.integer("the episode's length", int(sample.lengths[place]), 0, task.longest)
    trace = Trace(
        episode=place,
        recorded=float(sample.totals[place]),
        gamma=problem.settings.gamma,
        is_return=report.first.is_return,
    )

    if collection.engine is Engine.LOCKSTEP:  # its copies go on from one seed for a whole block
        block = _recorded_block(report, episode, task)
    else:
        block = Block(Stream.MAIN, episode, 1, length)
        task = replace(task, reset_policy=None)  # the length already says where it was cut

    if length:
        row = episode - block.first
        recorder = Recorder(problem, trace, length if frames else None)
        with closing(_job(problem, task, report, collection)) as job, job.running():
            episodes = recorder.run(job, block, row)
    else:  # a budget ran out before its first step
        row = 0
        episodes = Episodes.blank(1, len(task.others))

    first_signal = next(iter(problem.tracks))
    trace.total = float(task.samples(episodes, 0)[first_signal].totals[row])
    return trace


def _job(problem: Problem, task: Task, report: Report, collection: Collection) -> Job:
    """A job that runs episodes as the report's did."""
    if collection.engine is Engine.KERNEL:  # the same episode, on an env that can draw itself
        collection = replace(collection, engine=Engine.SIDE_BY_SIDE)
    lacks_model = collection.engine is Engine.MODEL and problem.process is None
    lacks_table = collection.engine is Engine.COMPILED and task.chain is None
    lacks_twins = collection.supply is Supply.TWINS and not problem.simulator.is_bare
    if lacks_model or lacks_table or lacks_twins:
        raise ValueError("the report is of another kind of env or policy than this one")
    seed = check.integer("the seed", report.seed, 0)
    engine = engine_for(problem, task, collection)
    return Job(task, seed, collection, engine, Rechecks(task), list(problem.simulator.generators))


def _block_of(report: Report, episode: int) -> dict[str, Any]:
    """The record's entry for the block in which an episode ran."""
    try:
        for block in report.run["blocks"]:
            if block["first"] <= episode < block["first"] + block["size"]:
                return dict(block)
    except (TypeError, KeyError):
        pass
    raise ValueError(f"the record's blocks are damaged: none holds episode {episode}")


def _recorded_block(report: Report, episode: int, task: Task) -> Block:
    found = _block_of(report, episode)
    size = check.integer("a block's size", found["size"], most=report.episodes)
    steps = check.integer("a block's steps", found.get("steps"), most=task.longest)
    return Block(Stream.MAIN, found["first"], size, steps, budget=found.get("budget"))
