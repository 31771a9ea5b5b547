"""One run from start to end: choose a way, let a study draw on it, and start again if it fails."""

from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass
from typing import TypeVar

from evaluators.collect.blocks import Block
from evaluators.collect.checks.witness import Caution, Disagreement
from evaluators.collect.choice import choose
from evaluators.collect.engines import engine_for
from evaluators.collect.job import Job
from evaluators.collect.journal import Journal
from evaluators.collect.problem import Problem
from evaluators.collect.progress import Progress
from evaluators.collect.runner import Runner, extend_together
from evaluators.collect.stopping import Tail
from evaluators.collect.task import Task
from evaluators.collect.workers import WorkersOption, started_if_slow
from evaluators.results.collection import Engine
from evaluators.seeding.seeds import Stream

_Result = TypeVar("_Result")


class EndlessEpisodes(ValueError):
    """Whole episodes were asked for, and the env does not end them."""


@dataclass(frozen=True)
class Run:
    """``budget`` is the most transitions that may be taken, checks included."""

    problem: Problem
    task: Task
    seed: int
    workers: WorkersOption
    tail: Tail | None = None
    journal: Journal | None = None
    budget: int | None = None

    def serve(self, study: Callable[[Runner], _Result]) -> tuple[Runner, _Result]:
        """Give the study a runner, and return both it and the study's result.

        When a shortcut fails a check, all that it gave is dropped unseen, and the study starts
        again on a slower way with the same seeds.
        """
        with closing(Progress()) as progress, closing(Attempt(self, progress)) as attempt:
            while True:
                try:
                    return attempt.runner, study(attempt.runner)
                except Disagreement as disagreement:
                    attempt.retry(disagreement)

    def runner(self, caution: Caution, spent: int, progress: Progress) -> Runner:
        """A new runner. ``spent`` are the transitions of those that failed before it."""
        problem = self.problem
        left = None if self.budget is None else self.budget - spent
        may_move = self.workers is None and problem.simulator.builds and not problem.profile.is_jax
        with started_if_slow(self.task.policy) if may_move else nullcontext():
            choice = choose(problem, self.task, self.seed, caution, left)
        task, collection, witness, for_checks = choice
        engine = engine_for(problem, task, collection)
        job = Job(task, self.seed, collection, engine, witness, list(problem.simulator.generators))
        if task.holds(problem.simulator.users_layers):
            job.held_layers = problem.simulator.users_layers
        is_on_device = collection.engine is Engine.JAX  # which has its own threads
        runner = Runner(
            job,
            1 if is_on_device or (caution and self.workers is None) else self.workers,
            truncation=problem.settings.truncation,
            tail=self.tail,
            journal=self.journal,
            progress=progress,
        )
        runner.transitions = spent + for_checks
        return runner

    def refuse_endless(self, runner: Runner) -> None:
        """Find out after one episode, not after all, that whole episodes do not exist."""
        problem, job = self.problem, runner.job
        if not problem.settings.must_end or problem.time_limit or self.budget is not None:
            return
        if any(trial.ended for trial in job.witness.trials):
            return
        episode = job.play(Block(Stream.TRIAL, 0, 1, self.task.longest)).episodes
        runner.transitions += episode.transitions
        if not episode.ended[0] and episode.lengths[0] == self.task.longest:
            raise EndlessEpisodes(
                f"an episode of {problem.profile.name} had not ended after {self.task.longest:,} "
                "steps, and the default cost is a whole episode's. Give a discount (gamma=0.99, "
                "--gamma) or a number of steps (horizon=, --horizon); if episodes do end later, "
                "raise max_steps (--max-steps)"
            )


class Attempt:
    """A run's ``runner``, which a more cautious one replaces whenever a shortcut fails a check."""

    def __init__(self, run: Run, progress: Progress) -> None:
        self._run, self._progress, self._caution = run, progress, Caution.NONE
        self._start(spent=0)

    def retry(self, disagreement: Disagreement) -> None:
        self.close()
        self._caution = max(disagreement.caution, Caution(self._caution + 1))
        if self._run.journal is not None:
            self._run.journal.forget()
        self._progress.advance(-self.runner.started)
        self._start(self.runner.transitions + disagreement.transitions)

    def close(self) -> None:
        self.runner.close()

    def _start(self, spent: int) -> None:
        self.runner = self._run.runner(self._caution, spent, self._progress)
        try:
            self._run.refuse_endless(self.runner)
        except Disagreement as disagreement:
            self.retry(disagreement)
        except BaseException:
            self.close()
            raise


def extend_all(attempts: Sequence[Attempt], episodes: int, planned: int = 0) -> None:
    """Bring several runs up to a size. One whose shortcut fails starts again, and alone."""
    while True:
        try:
            extend_together([attempt.runner for attempt in attempts], episodes, planned=planned)
        except Disagreement as disagreement:
            attempts[disagreement.place].retry(disagreement)
        else:
            return
