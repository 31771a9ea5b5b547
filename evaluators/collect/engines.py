"""Engines: each runs any block of one task, in any process, in the way that was chosen."""

from collections.abc import Collection as Places
from collections.abc import Sequence
from typing import Protocol

from evaluators.collect import alone
from evaluators.collect.blocks import Advance, Block, EpisodeRecord, Episodes, Schedule, Watcher
from evaluators.collect.checks.rechecks import Caution, Disagreement
from evaluators.collect.checks.totals import CopyTests
from evaluators.collect.problem import Problem
from evaluators.collect.task import Task
from evaluators.collect.together import Rollout, SharedDraw
from evaluators.results.collection import Collection, Engine, Supply
from evaluators.seeding.generators import DrawWatch
from evaluators.simulators.base import Copies, Lanes
from evaluators.simulators.errors import name_episode, names_episode
from evaluators.simulators.kernels import ProcessLanes

# The quicker an engine, the larger its blocks must be to outweigh their checks and their saving.
_FOR_COMPILED = Schedule(smallest=64, growth=1, largest=2**18)
_FOR_ARRAYS = Schedule(smallest=250, growth=3, largest=4000)
_FOR_COPIES = Schedule(smallest=250, growth=1 / 16, largest=2000)
_EPISODES_PER_LOCKSTEP_COPY = 32  # in the largest block, since most copies idle at its end


class BlockEngine(Protocol):
    """What the rest of collection asks of an engine."""

    schedule: Schedule
    #: Where its envs come from, if it steps any.
    copies: Copies | None
    #: The latest block's costliest episode for each signal, if envs of their own ran them.
    worst: Sequence[EpisodeRecord]

    def run(
        self,
        seed: int,
        block: Block,
        advance: Advance,
        watcher: Watcher | None = None,
        watched: Places[int] = (),
    ) -> Episodes:
        """Run a block. ``watcher`` is shown each step of the episodes at the ``watched`` places."""


def engine_for(problem: Problem, task: Task, collection: Collection) -> BlockEngine:
    """Build the engine that ``collection`` describes."""
    if collection.engine is Engine.COMPILED:
        return CompiledEngine(task)
    if collection.engine is Engine.JAX:
        from evaluators.collect.jax.choice import device_engine  # JAX is optional

        return device_engine(problem, task, collection)
    if collection.engine is Engine.ALONE:
        copies = problem.simulator.copies(reuse=collection.supply is not Supply.NEW)
        return AloneEngine(task, copies)
    if collection.engine is Engine.MODEL:
        process, task = problem.on_model(task)
        model_lanes = ProcessLanes(process, collection.width, problem.time_limit)
        return TogetherEngine(task, model_lanes, collection)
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
    """Runs a tabular policy on a tabular model. It has no steps to show a watcher."""

    schedule = _FOR_COMPILED
    copies: Copies | None = None
    worst: Sequence[EpisodeRecord] = ()

    def __init__(self, task: Task) -> None:
        self._task = task

    def run(self, seed: int, block: Block, advance: Advance, *unused: object) -> Episodes:
        from evaluators.collect import compiled  # numba is slow to load

        episodes = compiled.run_block(self._task, seed, block)
        advance(block.size)
        return episodes


class AloneEngine:
    """The plain run. A watcher is shown every episode."""

    schedule = _FOR_COPIES

    def __init__(self, task: Task, copies: Copies) -> None:
        self._task = task
        self.copies: Copies | None = copies
        self.worst: Sequence[EpisodeRecord] = ()

    def run(
        self,
        seed: int,
        block: Block,
        advance: Advance,
        watcher: Watcher | None = None,
        watched: Places[int] = (),
    ) -> Episodes:
        assert self.copies is not None
        task = self._task
        episodes = alone.run_block(task, self.copies, seed, block, advance=advance, watcher=watcher)
        costliest = {int(episodes.totals[signal].argmax()) for signal in task.risky_signals}
        self.worst = [
            EpisodeRecord(
                seeds=block.seeds_at(seed, place),
                totals=episodes.totals_at(place),
                length=int(episodes.lengths[place]),
            )
            for place in sorted(costliest)
        ]
        return episodes


class TogetherEngine:
    """Runs episodes side by side, in any kind of `Lanes`."""

    def __init__(self, task: Task, lanes: Lanes, collection: Collection) -> None:
        self._task = task
        self._lanes = lanes
        self._collection = collection
        self._copy_tests = CopyTests()
        self.schedule = _schedule_for(lanes, collection.engine)
        self.copies: Copies | None = lanes
        self.worst: Sequence[EpisodeRecord] = ()

    def run(
        self,
        seed: int,
        block: Block,
        advance: Advance,
        watcher: Watcher | None = None,
        watched: Places[int] = (),
    ) -> Episodes:
        lanes = self._lanes
        rollout = Rollout(self._task, lanes, seed, block, collection=self._collection)
        try:
            # A native vector env may draw as it likes, since its episodes have no seeds of their
            # own. So may whatever draws a picture for a watcher.
            if lanes.lockstep or watcher is not None:
                episodes = rollout.run(advance, watcher=watcher, watched=watched)
            else:
                with DrawWatch([*self._task.generators, *lanes.generators]) as draws:
                    episodes = rollout.run(advance, draws=draws)
        except SharedDraw:
            raise Disagreement(Caution.ONE_AT_A_TIME, rollout.transitions) from None
        except Exception as error:
            if not names_episode(error):
                self._find_culprit(rollout, error)
            raise
        self.worst = rollout.worst
        if lanes.lockstep:
            self._compare_copies(block, episodes, rollout)
        return episodes

    def _find_culprit(self, rollout: Rollout, error: Exception) -> None:
        """One call served many episodes and failed. Run each alone, to raise in the guilty one."""
        running = rollout.running
        can_run_alone = not self._lanes.lockstep and rollout.block.budget is None
        if can_run_alone:
            for seeds, age in running:
                alone.run_episode(self._task, self._lanes, seeds, age + 1)
            # None fails by itself, so the fault lies in running them together.
            raise Disagreement(Caution.ONE_AT_A_TIME, rollout.transitions) from error
        if running:
            example, _ = running[0]
            name_episode(error, f"one of {len(running)} running episodes, such as {example}")

    def _compare_copies(self, block: Block, episodes: Episodes, rollout: Rollout) -> None:
        ran = episodes.lengths > 0
        totals = episodes.sums[ran]
        copies = rollout.lane_of[ran]
        self._copy_tests.refuse_repeats(block, totals, copies)
        if not self._lanes.distinct and ran.any():
            self._copy_tests.refuse_odd_copy(totals, copies)


def _schedule_for(lanes: Lanes, engine: Engine) -> Schedule:
    if lanes.lockstep:
        return _FOR_ARRAYS._replace(
            smallest=max(_FOR_ARRAYS.smallest, lanes.size),
            largest=max(_FOR_ARRAYS.largest, _EPISODES_PER_LOCKSTEP_COPY * lanes.size),
        )
    return _FOR_COPIES if engine is Engine.SIDE_BY_SIDE else _FOR_ARRAYS
