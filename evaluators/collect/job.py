"""`Job`: an engine that is checked after every block. It is what travels to a worker."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from evaluators.collect.blocks import Advance, Block, Episodes
from evaluators.collect.checks import worst
from evaluators.collect.checks.trials import Meter, Trial
from evaluators.collect.checks.witness import Caution, Disagreement, Witness
from evaluators.collect.engines import BlockRunner
from evaluators.collect.task import Task
from evaluators.results.collection import Collection, Engine, Supply
from evaluators.seeding.generators import isolated
from evaluators.seeding.seeds import seeds_of
from evaluators.simulators.base import Copies


@dataclass
class Job:
    """One run's way of getting episodes.

    Attributes
    ----------
    env_generators
        Those that the env's builder keeps.
    proofs
        Episodes that a worker must repeat, besides the witness's trials.
    held_layers
        The user's env, if their policy or cost function holds it. In a worker it must hold it too.
    """

    task: Task
    seed: int
    collection: Collection
    engine: BlockRunner
    witness: Witness
    env_generators: list[Any] = field(default_factory=list)
    proofs: tuple[Trial, ...] = ()
    held_layers: list[Any] = field(default_factory=list)

    @contextmanager
    def running(self) -> Iterator[None]:
        with isolated([*self.task.generators, *self.env_generators]), self.task.policy.acting():
            yield

    def run(self, block: Block, advance: Advance = lambda finished: None) -> Episodes:
        """Run a block, then replay a trial and its worst episode on what ran it."""
        if self.engine.copies is None:
            return self.engine.run(self.seed, block, advance)
        turn, meter = block.first // self.engine.schedule.smallest, Meter(self.witness.step_cost)
        reserved = self.witness.steps_to_confirm(turn)
        with self.running():
            if block.budget is None:
                episodes = self.engine.run(self.seed, block, advance)
            else:
                within = block._replace(budget=max(block.budget - reserved, 0))
                episodes = self.engine.run(self.seed, within, advance)
                meter.limit = block.budget - episodes.transitions
            agrees = meter.limit < reserved or self.witness.confirm(self.engine.copies, turn, meter)
            agrees = agrees and self._worst_repeats(self.engine.copies, meter)
        transitions = episodes.transitions + meter.spent
        if not agrees:
            raise Disagreement(self._next_caution, transitions)
        return episodes._replace(transitions=transitions)

    def worst_of(self, block: Block, episodes: Episodes) -> Trial | None:
        """The block's costliest episode, recorded. There a difference matters most."""
        if self.engine.copies is None or not self.witness.of_env:
            return None
        place = int(np.argmax(episodes.sums))
        (seeds,) = seeds_of(self.seed, block.stream, block.first + place, 1)
        with self.running():
            return self.witness.recorded(self.engine.copies, seeds, int(episodes.lengths[place]))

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

    def _worst_repeats(self, copies: Copies, meter: Meter) -> bool:
        witness = self.witness
        for played in self.engine.worst if witness.of_env and witness.of_policy else ():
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
