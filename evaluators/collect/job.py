"""`Job`: an engine that is checked after every block. It is what travels to a worker."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from evaluators.collect.blocks import Advance, Block, EpisodeRecord, Episodes
from evaluators.collect.checks import worst
from evaluators.collect.checks.rechecks import Caution, Disagreement, Rechecks
from evaluators.collect.checks.trials import Meter, Trial
from evaluators.collect.engines import BlockEngine
from evaluators.collect.task import Task
from evaluators.results.collection import Collection, Engine, Supply
from evaluators.seeding.generators import RandomGenerator, isolated
from evaluators.seeding.held import held_accelerator
from evaluators.simulators.base import Copies, Lanes

#: The most that cutting a block may add to a piece's time, in calls to the policy with few rows.
_WASTE = 0.1
_HIGHEST = 1
_LOWEST = -1


class Part(NamedTuple):
    """The results of a block, or of a piece of one, with the costliest episode for each signal."""

    block: Block
    episodes: Episodes
    worst: Sequence[EpisodeRecord]
    seconds: float


class Extreme(NamedTuple):
    """The episode of a part that has a signal's highest total, or its lowest.

    ``kind`` is the signal's index and a sign, and ``score`` is the total times that sign.
    """

    kind: tuple[int, int]
    score: float
    part: Part
    place: int


class _BlockChecks(NamedTuple):
    """The checks of one block that its budget allows, and the transitions that they take."""

    #: The number of the trial to replay, if any.
    trial: int | None
    reruns: list[EpisodeRecord]
    transitions: int
    limit: float


@dataclass
class Job:
    """One run's way of getting episodes.

    Attributes
    ----------
    collection
        The way that was chosen, as the report records it.
    rechecks
        The trial episodes that bore that choice out, and that are replayed as the run goes.
    env_generators
        The random generators that the env's builder holds.
    held_layers
        The user's env, if their policy or cost function holds it. In a worker it must hold it too.
    """

    task: Task
    seed: int
    collection: Collection
    engine: BlockEngine
    rechecks: Rechecks
    env_generators: Sequence[RandomGenerator] = ()
    held_layers: Sequence[object] = ()

    @contextmanager
    def running(self) -> Iterator[None]:
        """Inside this, the user's code may run without leaving a trace in their generators."""
        with isolated([*self.task.generators, *self.env_generators]), self.task.policy.acting():
            yield

    def close(self) -> None:
        """Close the envs that were built. The job builds others if it runs again."""
        if self.engine.copies is not None:
            with isolated(self.env_generators):
                self.engine.copies.close()

    # Running and checking a block.

    def run(self, block: Block) -> Episodes:
        """Run a whole block here, and check it."""
        parts = [self.play(block)]
        self.check(parts)
        return self.joined(parts)

    def play(self, block: Block, advance: Advance = lambda finished: None) -> Part:
        """Run a block or a piece of one. It counts only once `check` has passed it."""
        started = time.perf_counter()
        if self.engine.copies is None:
            episodes = self.engine.run(self.seed, block, advance)
        else:
            with self.running():
                episodes = self.engine.run(self.seed, self._leaving_room(block), advance)
        return Part(block, episodes, self.engine.worst, time.perf_counter() - started)

    def check(self, parts: Sequence[Part]) -> None:
        """Replay a trial and the worst of these parts, on the envs that have just run them.

        Raises `Disagreement` if one comes out differently.
        """
        copies = self.engine.copies
        if copies is None:
            return
        checks = self._checks_of(parts)
        meter = Meter(self.rechecks.step_cost, checks.limit)
        with self.running():
            agrees = checks.trial is None or self.rechecks.confirm(copies, checks.trial, meter)
            if agrees and self._worst_repeat(copies, checks.reruns, meter):
                return
        transitions = sum(part.episodes.transitions for part in parts) + meter.spent
        raise Disagreement(self._next_caution, transitions)

    def joined(self, parts: Sequence[Part]) -> Episodes:
        """A block from its checked parts. Its transitions are those that one process would take."""
        parts = sorted(parts, key=lambda part: part.block.first)
        episodes = Episodes.joined([part.episodes for part in parts])
        if self.engine.copies is None:
            return episodes
        for_checks = self._checks_of(parts).transitions
        return episodes._replace(transitions=episodes.transitions + for_checks)

    def most_for_checks(self, steps: int) -> int:
        """The most transitions that checking a block can take, if its episodes have these steps."""
        rechecks = self.rechecks
        numbers = range(len(rechecks.trials))
        for_trial = max(map(rechecks.steps_to_confirm, numbers), default=0)
        if not self._reruns_worst:
            return for_trial
        return for_trial + len(self.task.risky_signals) * steps * rechecks.step_cost

    @property
    def _reruns_worst(self) -> bool:
        """Whether the env and the policy are both known to repeat an episode."""
        return self.rechecks.of_env and self.rechecks.of_policy

    def _trial_number(self, block: Block) -> int:
        """The trials take turns to confirm the blocks."""
        return block.first // self.engine.schedule.smallest

    def _leaving_room(self, block: Block) -> Block:
        """The block, with the steps of its trial taken off its budget."""
        if block.budget is None:
            return block
        for_trial = self.rechecks.steps_to_confirm(self._trial_number(block))
        return block._replace(budget=max(block.budget - for_trial, 0))

    def _checks_of(self, parts: Sequence[Part]) -> _BlockChecks:
        first = parts[0]  # and the only one, if the block has a budget
        meter = Meter(self.rechecks.step_cost)
        if first.block.budget is not None:
            meter.limit = first.block.budget - first.episodes.transitions

        trial = None
        number = self._trial_number(first.block)
        for_trial = self.rechecks.steps_to_confirm(number)
        if for_trial <= meter.limit:
            trial = number
            meter.spent = for_trial

        reruns = []
        for played in self._costliest(parts):
            if played.length and meter.affords(played.length):
                meter.add(played.length)
                reruns.append(played)
        return _BlockChecks(trial, reruns, meter.spent, meter.limit)

    def _costliest(self, parts: Sequence[Part]) -> list[EpisodeRecord]:
        """The episodes to run again: the costliest for each signal, and the earliest of equals."""
        candidates = [played for part in parts for played in part.worst]
        if not (candidates and self._reruns_worst):
            return []
        candidates.sort(key=lambda played: played.seeds.episode)
        totals = np.array([played.totals for played in candidates])
        winners = totals[:, self.task.risky_signals].argmax(axis=0)
        return [candidates[index] for index in np.unique(winners)]

    def _worst_repeat(self, copies: Copies, reruns: Sequence[EpisodeRecord], meter: Meter) -> bool:
        for played in reruns:
            if worst.repeats(self.task, copies, played, meter):
                continue
            # New envs would cure memory in those that we reuse, and a solver may only be rounding.
            if self.collection.supply is not Supply.REUSED and not self.rechecks.has_solver:
                worst.refuse_memory(self.task, copies, played, meter)
            return False
        return True

    @property
    def _next_caution(self) -> Caution:
        """What to do without, once a check has failed."""
        is_alone = self.collection.engine is Engine.ALONE
        if is_alone and self.collection.supply in (Supply.NEW, Supply.GIVEN):
            return Caution.NOT_REPRODUCIBLE  # this was the plain run already
        return Caution.NO_REUSE

    # What sharing it with workers needs to know.

    @property
    def expected_pace(self) -> float:
        """The seconds of an episode as the trials suggest, erring on the low side."""
        timing = self.rechecks.timing
        if self.collection.engine is Engine.ALONE:
            return timing.env + timing.policy
        if self.collection.engine is Engine.SIDE_BY_SIDE:
            return timing.env
        return 0.0

    def smallest_piece(self, block: Block) -> int:
        """The fewest of a block's episodes that are worth running apart, and are the same if so."""
        engine = self.collection.engine
        timing = self.rechecks.timing
        if block.budget is not None or self.task.reset_policy is not None:
            return block.size  # each episode's end depends on those before it
        if engine is Engine.ALONE and not isinstance(self.engine.copies, Lanes):
            return 1
        is_built = self.collection.supply in (Supply.NEW, Supply.REUSED)
        if engine is Engine.SIDE_BY_SIDE and is_built and timing.env:
            return max(math.ceil(timing.policy / timing.env / _WASTE), 1)
        return block.size

    def accelerator(self) -> str | None:
        """The GPU or the like that holds part of the job, if one is seen to."""
        functions = (track.reader.spec for track in self.task.tracks)
        return held_accelerator(self.task.policy, self.engine.copies, *functions)

    def extremes(self, part: Part) -> list[Extreme]:
        """The part's episodes in which a difference between two processes would matter most.

        For each signal that is the costliest, and for an event also one in which it did not happen.
        """
        if self.engine.copies is None or not self.rechecks.of_env:
            return []
        episodes = part.episodes
        costliest = int(episodes.sums.argmax())
        found = []
        for signal in sorted({0, *self.task.risky_signals}):
            is_event = self.task.tracks[signal].when is not None
            signs = (_HIGHEST, _LOWEST) if is_event else (_HIGHEST,)
            for sign in signs:
                scores = sign * episodes.totals[signal]
                place = int(scores.argmax())
                if scores[costliest] == scores[place]:  # one episode serves all that it can
                    place = costliest
                if episodes.lengths[place]:  # or else the budget never started it
                    found.append(Extreme((signal, sign), float(scores[place]), part, place))
        return found

    def recorded(self, part: Part, place: int) -> Trial:
        """One of a part's episodes, step by step, for another process to repeat."""
        assert self.engine.copies is not None
        seeds = part.block.seeds_at(self.seed, place)
        steps = int(part.episodes.lengths[place])
        with self.running():
            return self.rechecks.recorded(self.engine.copies, seeds, steps)

    def repeats(self, *trials: Trial) -> bool:
        """Whether trials from another process come out the same in this one."""
        if self.engine.copies is None:
            return True
        if self.held_layers and not self.task.holds(self.held_layers):
            return False
        with self.running():
            return all(self.rechecks.agrees(self.engine.copies, trial) for trial in trials)
