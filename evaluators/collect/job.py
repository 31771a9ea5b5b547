"""`Job`: an engine that is checked after every block. It is what travels to a worker."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from evaluators.collect.blocks import Advance, Block, Episodes, Played
from evaluators.collect.checks import worst
from evaluators.collect.checks.trials import Meter, Trial
from evaluators.collect.checks.witness import Caution, Disagreement, Witness
from evaluators.collect.engines import BlockRunner
from evaluators.collect.task import Task
from evaluators.results.collection import Collection, Engine, Supply
from evaluators.seeding.generators import isolated
from evaluators.seeding.held import held_accelerator
from evaluators.seeding.seeds import seeds_of
from evaluators.simulators.base import Copies, Lanes

#: The most that cutting a block may add to a piece's time, in calls to the policy with few rows.
_WASTE = 0.1


class Part(NamedTuple):
    """The episodes of a block, or of a piece of one, with the costliest for each signal."""

    block: Block
    episodes: Episodes
    worst: Sequence[Played]
    seconds: float


class Telling(NamedTuple):
    """An episode of a part. Of two of one ``kind``, the more ``extreme`` tells more."""

    kind: tuple[int, int]
    extreme: float
    part: Part
    place: int


@dataclass
class Job:
    """One run's way of getting episodes.

    Attributes
    ----------
    env_generators
        Those that the env's builder keeps.
    held_layers
        The user's env, if their policy or cost function holds it. In a worker it must hold it too.
    """

    task: Task
    seed: int
    collection: Collection
    engine: BlockRunner
    witness: Witness
    env_generators: list[Any] = field(default_factory=list)
    held_layers: list[Any] = field(default_factory=list)

    @contextmanager
    def running(self) -> Iterator[None]:
        with isolated([*self.task.generators, *self.env_generators]), self.task.policy.acting():
            yield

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
            within = block
            if block.budget is not None:
                reserved = self.witness.steps_to_confirm(self._turn(block))
                within = block._replace(budget=max(block.budget - reserved, 0))
            with self.running():
                episodes = self.engine.run(self.seed, within, advance)
        return Part(block, episodes, self.engine.worst, time.perf_counter() - started)

    def check(self, parts: Sequence[Part]) -> None:
        """Replay a trial and the worst of these parts, on the envs that have just run them."""
        copies, turn = self.engine.copies, self._turn(parts[0].block)
        if copies is None:
            return
        confirms, reruns, planned = self._checks(parts, turn)
        meter = Meter(planned.each, planned.limit)
        with self.running():
            agrees = not confirms or self.witness.confirm(copies, turn, meter)
            agrees = agrees and self._worst_repeats(copies, reruns, meter)
        if not agrees:
            taken = sum(part.episodes.transitions for part in parts)
            raise Disagreement(self._next_caution, taken + meter.spent)

    def joined(self, parts: Sequence[Part]) -> Episodes:
        """A block from its checked parts. Its transitions are those that one process would take."""
        parts = sorted(parts, key=lambda part: part.block.first)
        episodes = Episodes.joined([part.episodes for part in parts])
        if self.engine.copies is None:
            return episodes
        *_, meter = self._checks(parts, self._turn(parts[0].block))
        return episodes._replace(transitions=episodes.transitions + meter.spent)

    def most_for_checks(self, steps: int) -> int:
        """The most transitions that checking a block can take, if its episodes have these steps."""
        witness = self.witness
        turns = range(len(witness.trials))
        reruns = len(self.task.risky_signals) if witness.of_env and witness.of_policy else 0
        for_trial = max(map(witness.steps_to_confirm, turns), default=0)
        return for_trial + reruns * steps * witness.step_cost

    @property
    def expected_pace(self) -> float:
        """The seconds of an episode as the trials suggest, erring on the low side."""
        collection, timing = self.collection, self.witness.timing
        if collection.engine is Engine.ALONE:
            return timing.env + timing.policy
        return timing.env if collection.engine is Engine.SIDE_BY_SIDE else 0.0

    def smallest_piece(self, block: Block) -> int:
        """The fewest of a block's episodes that are worth running apart, and are the same if so."""
        collection, timing = self.collection, self.witness.timing
        if block.budget is not None or self.task.reset_policy is not None:
            return block.size  # each episode's end depends on those before it
        if collection.engine is Engine.ALONE and not isinstance(self.engine.copies, Lanes):
            return 1
        is_built = collection.supply in (Supply.NEW, Supply.REUSED)
        if collection.engine is Engine.SIDE_BY_SIDE and is_built and timing.env:
            return max(math.ceil(timing.policy / timing.env / _WASTE), 1)
        return block.size

    def accelerator(self) -> str | None:
        """The GPU or the like that holds part of the job, if one is seen to."""
        functions = (track.reader.spec for track in self.task.tracks)
        return held_accelerator(self.task.policy, self.engine.copies, *functions)

    def telling(self, part: Part) -> list[Telling]:
        """For each signal, the part's episode in which a difference would matter most.

        That is the costliest, and for an event also one in which it did not happen.
        """
        if self.engine.copies is None or not self.witness.of_env:
            return []
        found, costliest = [], int(np.argmax(part.episodes.sums))
        for signal in {0, *self.task.risky_signals}:
            for sign in (1,) if self.task.tracks[signal].when is None else (1, -1):
                totals = sign * part.episodes.totals[signal]
                # One episode serves as many signals as it can.
                place = costliest if totals[costliest] == totals.max() else int(totals.argmax())
                if part.episodes.lengths[place]:  # or else the budget never started it
                    found.append(Telling((signal, sign), float(totals[place]), part, place))
        return found

    def recorded(self, part: Part, place: int) -> Trial:
        """One of a part's episodes, for another process to repeat."""
        assert self.engine.copies is not None
        (seeds,) = seeds_of(self.seed, part.block.stream, part.block.first + place, 1)
        steps = int(part.episodes.lengths[place])
        with self.running():
            return self.witness.recorded(self.engine.copies, seeds, steps)

    def repeats(self, *trials: Trial) -> bool:
        """Whether trials come out the same in this process."""
        if self.engine.copies is None:
            return True
        if self.held_layers and not self.task.holds(self.held_layers):
            return False
        with self.running():
            return all(self.witness.agrees(self.engine.copies, trial) for trial in trials)

    def close(self) -> None:
        if self.engine.copies is not None:
            with isolated(self.env_generators):
                self.engine.copies.close()

    def _turn(self, block: Block) -> int:
        """Which trial confirms a block."""
        return block.first // self.engine.schedule.smallest

    def _to_rerun(self, parts: Sequence[Part], meter: Meter) -> list[Played]:
        """The costliest episode for each signal, the earliest of equals, if it is affordable."""
        played = [episode for part in parts for episode in part.worst]
        if not (played and self.witness.of_env and self.witness.of_policy):
            return []
        played.sort(key=lambda episode: episode.seeds.episode)
        totals = np.array([episode.totals for episode in played])
        affordable = []
        for index in np.unique(totals[:, self.task.risky_signals].argmax(axis=0)):
            if played[index].length and meter.affords(played[index].length):
                meter.add(played[index].length)
                affordable.append(played[index])
        return affordable

    def _checks(self, parts: Sequence[Part], turn: int) -> tuple[bool, list[Played], Meter]:
        """Whether to replay a trial, the episodes to run again, and the steps of both."""
        meter, budget = Meter(self.witness.step_cost), parts[0].block.budget
        if budget is not None:
            meter.limit = budget - parts[0].episodes.transitions
        steps = self.witness.steps_to_confirm(turn)
        confirms = steps <= meter.limit
        meter.spent = steps if confirms else 0
        return confirms, self._to_rerun(parts, meter), meter

    def _worst_repeats(self, copies: Copies, reruns: Sequence[Played], meter: Meter) -> bool:
        witness = self.witness
        for played in reruns:
            if not worst.repeats(self.task, copies, played, meter):
                if self.collection.supply is not Supply.REUSED and not witness.has_solver:
                    worst.refuse_memory(self.task, copies, played, meter)
                return False
        return True

    @property
    def _next_caution(self) -> Caution:
        is_plain = self.collection.engine is Engine.ALONE and self.collection.supply in (
            Supply.NEW,
            Supply.GIVEN,
        )
        return Caution.NOT_REPRODUCIBLE if is_plain else Caution.NO_REUSE
