"""One run from start to end: choose a way, let a study draw on it, and start again if it fails."""

from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from evaluators.collect.blocks import Block
from evaluators.collect.checks.rechecks import Caution, Disagreement
from evaluators.collect.choice import choose
from evaluators.collect.engines import engine_for
from evaluators.collect.fingerprint import fingerprint
from evaluators.collect.job import Job
from evaluators.collect.journal import Journal
from evaluators.collect.problem import Problem
from evaluators.collect.progress import Progress
from evaluators.collect.resuming import SavedBlocks
from evaluators.collect.runner import Runner, extend_together
from evaluators.collect.stopping import TailRule
from evaluators.collect.task import Task
from evaluators.collect.workers import WorkersOption, start_workers_if_slow
from evaluators.results.collection import Engine
from evaluators.seeding.seeds import Stream

_Result = TypeVar("_Result")


class EndlessEpisodes(ValueError):
    """Whole episodes were asked for, and the env does not end them."""


@dataclass(frozen=True)
class RunPlan:
    """All that is fixed of a run before it starts.

    ``budget`` is the most transitions that it may take, checks included.
    """

    problem: Problem
    task: Task
    seed: int
    workers: WorkersOption
    tail: TailRule | None = None
    journal: Journal | None = None
    budget: int | None = None

    def serve(self, study: Callable[[Runner], _Result]) -> tuple[Runner, _Result]:
        """Give the study a runner, and return both it and the study's result.

        When a shortcut fails a check, all that it gave is dropped unseen, and the study starts
        again on a slower way with the same seeds.
        """
        with closing(Progress()) as progress, closing(RestartableRun(self, progress)) as attempt:
            while True:
                try:
                    return attempt.runner, study(attempt.runner)
                except Disagreement as disagreement:
                    attempt.retry(disagreement)

    def runner(self, caution: Caution, spent: int, progress: Progress) -> Runner:
        """A new runner. ``spent`` are the transitions of those that failed before it."""
        # Taken before any trial, since a policy may change as it acts.
        its_fingerprint = "" if self.journal is None else self._fingerprint
        job, for_trials = self._job(caution, spent)
        saved = None if self.journal is None else SavedBlocks(self.journal, job, its_fingerprint)
        runner = Runner(
            job,
            self._workers_for(job, caution),
            truncation=self.problem.settings.truncation,
            tail=self.tail,
            saved=saved,
            progress=progress,
        )
        runner.transitions = spent + for_trials
        return runner

    def refuse_endless(self, runner: Runner) -> None:
        """Find out after one episode, not after all, that whole episodes do not exist."""
        problem = self.problem
        if not problem.settings.must_end or problem.time_limit or self.budget is not None:
            return
        if any(trial.ended for trial in runner.job.rechecks.trials):
            return
        longest = self.task.longest
        episode = runner.job.play(Block(Stream.TRIAL, first=0, size=1, steps=longest)).episodes
        runner.transitions += episode.transitions
        if not episode.ended[0] and episode.lengths[0] == longest:
            raise EndlessEpisodes(
                f"an episode of {problem.profile.name} had not ended after {longest:,} "
                "steps, and the default cost is a whole episode's. Give a discount (gamma=0.99, "
                "--gamma) or a number of steps (horizon=, --horizon); if episodes do end later, "
                "raise max_steps (--max-steps)"
            )

    @cached_property
    def _fingerprint(self) -> str:
        functions = [track.reader.spec for track in self.task.tracks]
        return fingerprint(self.task.policy, self.problem.simulator, *functions)

    def _job(self, caution: Caution, spent: int) -> tuple[Job, int]:
        """Run the trials and build the engine that they allow. Also returns their transitions."""
        problem = self.problem
        simulator = problem.simulator
        left = None if self.budget is None else self.budget - spent
        may_use_pool = self.workers is None and simulator.builds and not problem.profile.is_jax
        with start_workers_if_slow(self.task.policy) if may_use_pool else nullcontext():
            choice = choose(problem, self.task, self.seed, caution, left)
        layers = simulator.users_layers
        job = Job(
            task=choice.task,
            seed=self.seed,
            collection=choice.collection,
            engine=engine_for(problem, choice.task, choice.collection),
            rechecks=choice.rechecks,
            env_generators=list(simulator.generators),
            held_layers=layers if choice.task.holds(layers) else (),
        )
        return job, choice.transitions

    def _workers_for(self, job: Job, caution: Caution) -> WorkersOption:
        if job.collection.engine is Engine.JAX:  # which has its own threads
            return 1
        if self.workers is None and caution >= Caution.NO_WORKERS:
            return 1
        return self.workers


class RestartableRun:
    """A run's ``runner``, which a more cautious one replaces whenever a shortcut fails a check."""

    def __init__(self, run: RunPlan, progress: Progress) -> None:
        self._run = run
        self._progress = progress
        self._caution = Caution.NONE
        self._start(spent=0)

    def retry(self, disagreement: Disagreement) -> None:
        """Drop every episode so far, and start again with more caution than before."""
        self.close()
        self._caution = max(disagreement.caution, Caution(self._caution + 1))
        if self._run.journal is not None:
            self._run.journal.forget()
        self._progress.advance(-self.runner.started)
        self._start(spent=self.runner.transitions + disagreement.transitions)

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


def extend_all(attempts: Sequence[RestartableRun], episodes: int, planned: int = 0) -> None:
    """Bring several runs up to a size. If one's shortcut fails, only that one starts again."""
    while True:
        try:
            extend_together([attempt.runner for attempt in attempts], episodes, planned=planned)
        except Disagreement as disagreement:
            attempts[disagreement.place].retry(disagreement)
        else:
            return
