"""Engines: each runs any block of one task, in any process, in the way that was chosen."""

from collections.abc import Collection as Places
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, Protocol

from evaluators.collect import alone
from evaluators.collect.blocks import Advance, Block, Episodes, Played, Schedule, Watcher
from evaluators.collect.checks.totals import CopyTests
from evaluators.collect.checks.witness import Caution, Disagreement
from evaluators.collect.problem import Problem
from evaluators.collect.task import Task
from evaluators.collect.together import Rollout, SharedDraw
from evaluators.results.collection import Collection, Engine, Supply
from evaluators.seeding.generators import DrawWatch
from evaluators.seeding.seeds import seeds_of
from evaluators.simulators.base import Copies, Lanes
from evaluators.simulators.blame import blame, is_blamed
from evaluators.simulators.kernels import ProcessLanes

_COMPILED = Schedule(64, 1, 2**18)
_ARRAYS = Schedule(250, 3, 4000)
_COPIES = Schedule(250, 1 / 16, 2000)
_ROUNDS_A_BLOCK = 32


class BlockRunner(Protocol):
    """What the rest of collection asks of an engine."""

    schedule: Schedule
    #: Where its envs come from, if it steps any.
    copies: Copies | None
    #: The latest block's costliest episode for each signal, if envs of their own ran them.
    worst: Sequence[Played]

    def run(
        self,
        seed: int,
        block: Block,
        advance: Advance,
        watcher: Watcher | None = None,
        watched: Places[int] = (),
    ) -> Episodes:
        """Run a block. ``watcher`` hears of each step of the episodes at the ``watched`` places."""


def engine_for(problem: Problem, task: Task, collection: Collection) -> BlockRunner:
    if collection.engine is Engine.COMPILED:
        return CompiledEngine(task)
    if collection.engine is Engine.JAX:
        from evaluators.collect.jax.choice import device_engine  # JAX is optional

        return device_engine(problem, task, collection)
    if collection.engine is Engine.ALONE:
        return AloneEngine(
            task, problem.simulator.copies(reuse=collection.supply is not Supply.NEW)
        )
    if collection.engine is Engine.MODEL:
        process, task = problem.on_model(task)
        return TogetherEngine(
            task, ProcessLanes(process, collection.width, problem.time_limit), collection
        )
    lanes = lanes_for(problem, collection.engine, collection.supply, collection.width)
    if lanes is None:  # only a replay can ask for a way that was not chosen for this env
        raise ValueError("the report is of another kind of env or policy than this one")
    return TogetherEngine(task, lanes, collection)


def lanes_for(problem: Problem, engine: Engine, supply: Supply, width: int) -> Lanes | None:
    """The lanes of a way to run, or None if the env has no such way."""
    simulator = problem.simulator
    if engine is Engine.KERNEL:
        return simulator.kernel(width, problem.time_limit)
    if engine is Engine.VMAP:
        from evaluators.simulators.jax.lanes import lanes_of  # JAX is optional

        return lanes_of(simulator, width, problem.time_limit)
    if supply is Supply.TWINS:
        return simulator.twins(width) if simulator.is_bare else None
    return simulator.lanes(width, reuse=supply is not Supply.NEW)


class CompiledEngine:
    schedule = _COMPILED
    copies: Copies | None = None
    worst: Sequence[Played] = ()

    def __init__(self, task: Task) -> None:
        self._task = task

    def run(self, seed: int, block: Block, advance: Advance, *unused: Any) -> Episodes:
        from evaluators.collect import compiled  # numba is slow to load

        episodes = compiled.run_block(self._task, seed, block)
        advance(block.size)
        return episodes


class AloneEngine:
    schedule = _COPIES

    def __init__(self, task: Task, copies: Copies) -> None:
        self._task = task
        self.copies: Copies | None = copies
        self.worst: Sequence[Played] = ()

    def run(
        self,
        seed: int,
        block: Block,
        advance: Advance,
        watcher: Watcher | None = None,
        watched: Places[int] = (),
    ) -> Episodes:
        assert self.copies is not None
        episodes = alone.run_block(self._task, self.copies, seed, block, advance, watcher)
        places = {int(episodes.totals[signal].argmax()) for signal in self._task.risky_signals}
        self.worst = [
            Played(
                seeds_of(seed, block.stream, block.first + place, 1)[0],
                [float(column[place]) for column in episodes.totals],
                int(episodes.lengths[place]),
            )
            for place in sorted(places)
        ]
        return episodes


class TogetherEngine:
    def __init__(self, task: Task, lanes: Lanes, collection: Collection) -> None:
        self._task, self._lanes, self._collection = task, lanes, collection
        self.copies: Copies | None = lanes
        self.schedule = _COPIES if collection.engine is Engine.SIDE_BY_SIDE else _ARRAYS
        if lanes.lockstep:  # a block ends with a few busy copies, so it should have many rounds
            largest = max(_ARRAYS.largest, _ROUNDS_A_BLOCK * lanes.size)
            self.schedule = Schedule(max(_ARRAYS.smallest, lanes.size), _ARRAYS.growth, largest)
        self.worst: Sequence[Played] = ()
        self._copy_tests = CopyTests()

    def run(
        self,
        seed: int,
        block: Block,
        advance: Advance,
        watcher: Watcher | None = None,
        watched: Places[int] = (),
    ) -> Episodes:
        task, lanes, way = self._task, self._lanes, self._collection
        may_remember = way.engine is Engine.SIDE_BY_SIDE and way.supply is not Supply.TWINS
        rollout = Rollout(
            task, lanes, seed, block, most=way.width, batched=way.batched, keeps_worst=may_remember
        )
        # A native vector env may draw as it likes, since its episodes have no seeds of their own.
        is_watched = not lanes.lockstep and watcher is None
        shared = [*task.generators, *lanes.generators]
        try:
            with DrawWatch(shared) if is_watched else nullcontext() as watch:
                episodes = rollout.run(advance, watch, watcher, watched)
        except SharedDraw:
            raise Disagreement(Caution.ONE_AT_A_TIME, rollout.taken) from None
        except Exception as error:
            if not is_blamed(error):
                self._find_culprit(rollout, error)
            raise
        self.worst = list({played.seeds: played for played in rollout.worst.values()}.values())
        if lanes.lockstep:
            self._compare_copies(block, episodes, rollout)
        return episodes

    def _find_culprit(self, rollout: Rollout, error: Exception) -> None:
        """One call served many episodes and failed. Run each alone, to raise in the guilty one."""
        if self._lanes.lockstep or rollout.block.budget is not None:
            if running := rollout.running:
                blame(error, f"one of {len(running)} running episodes, such as {running[0][0]}")
            return
        for seeds, age in rollout.running:
            alone.run_episode(self._task, self._lanes, seeds, age + 1)
        raise Disagreement(Caution.ONE_AT_A_TIME, rollout.taken) from error

    def _compare_copies(self, block: Block, episodes: Episodes, rollout: Rollout) -> None:
        ran = episodes.lengths > 0
        totals, copies = episodes.sums[ran], rollout.lane_of[ran]
        self._copy_tests.refuse_repeats(block, totals, copies)
        if not self._lanes.distinct and ran.any():
            self._copy_tests.refuse_odd_copy(totals, copies)
