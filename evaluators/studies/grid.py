"""Running cells, each one policy in one env. Comparisons, gates and sweeps all come here."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from typing import NamedTuple, TypeVar

from evaluators.collect.journal import Journal
from evaluators.collect.progress import Progress
from evaluators.collect.run import RestartableRun, extend_all
from evaluators.collect.runner import Runner
from evaluators.collect.study_journal import STUDY_SEED, StudyJournal
from evaluators.inference.panel import Panel
from evaluators.inference.spending import Look
from evaluators.policies.forms import PolicyLike
from evaluators.results.files import StrPath
from evaluators.seeding.seeds import derive_seed, resolve_seed
from evaluators.studies.bench import Bench
from evaluators.studies.outcome import Outcome, PreparedRun
from evaluators.studies.subject import Size, Subject

Resume = StrPath | StudyJournal | None
_AT_ONCE = 32  # cells that are open together, so that a large grid holds few envs and samples
_Policy = TypeVar("_Policy")


class Sampling(NamedTuple):
    """The arguments that every study shares with `RiskEvaluator.evaluate`."""

    seed: int | None
    deterministic: bool
    resume: Resume = None


class Cell(NamedTuple):
    """``env_kwargs`` replaces those that the policy brings, if it is not None."""

    bench: Bench
    policy: PolicyLike
    env_kwargs: Mapping[str, object] | None = None

    def set_up(self, deterministic: bool) -> AbstractContextManager[Subject]:
        return self.bench.set_up(self.policy, deterministic, self.env_kwargs)


class OpenCells:
    """Cells that are open, and whose samples grow together."""

    def __init__(
        self, runs: Mapping[str, PreparedRun], attempts: Mapping[str, RestartableRun]
    ) -> None:
        self._runs = runs
        self._attempts = attempts

    @property
    def runners(self) -> dict[str, Runner]:
        """Each cell's runner of the moment. A shortcut that fails a check replaces it."""
        return {name: attempt.runner for name, attempt in self._attempts.items()}

    def extend(self, episodes: int, planned: int = 0) -> None:
        """Bring every cell up to this many episodes. ``planned`` is as for `Runner.extend`."""
        extend_all(list(self._attempts.values()), episodes, planned)

    def outcomes(self, look: Look) -> dict[str, Outcome]:
        runners = self.runners
        return {name: run.outcome(runners[name], look) for name, run in self._runs.items()}


class Cells:
    """The cells of one study.

    Parameters
    ----------
    same_seeds
        Whether every cell meets the same episode seeds. If not, their episodes are independent.
    size
        What a resumed study must repeat, besides each cell's own settings.
    """

    def __init__(
        self,
        cells: Mapping[str, Cell],
        panel: Panel,
        sampling: Sampling,
        *,
        same_seeds: bool,
        size: Size,
    ) -> None:
        self._cells = cells
        self._panel = panel
        self._sampling = sampling
        self._same_seeds = same_seeds
        self._size = {**size, "cells": list(cells)}

        seed = sampling.seed
        resume = sampling.resume
        self._journals: dict[str, Journal] = {}
        if resume is not None:
            journals = resume if isinstance(resume, StudyJournal) else StudyJournal(resume)
            self._journals = dict(zip(cells, journals.for_cells(len(cells)), strict=True))
            if seed is None:
                seed = journals.saved_seed()
        self.seed = resolve_seed(seed)

    def subjects(self) -> Iterator[Subject]:
        """Each cell set up in turn, so that a bad one is refused before any other is run."""
        for cell in self._cells.values():
            with cell.set_up(self._sampling.deterministic) as subject:
                yield subject

    def run(self, episodes: int) -> dict[str, Outcome]:
        """The whole study, with the same number of episodes in each cell."""
        for subject in self.subjects():
            subject.refuse_hopeless(self._panel)
            subject.refuse_senseless(self._panel)
        names = list(self._cells)
        only_look = Look(episodes, 1 - self._panel.confidence)
        outcomes: dict[str, Outcome] = {}
        with closing(Progress()) as progress:
            progress.expect(episodes * len(names))
            for start in range(0, len(names), _AT_ONCE):
                with self.opened(names[start : start + _AT_ONCE], progress) as running:
                    running.extend(episodes)
                    outcomes |= running.outcomes(only_look)
        self.finish(outcomes)
        return outcomes

    def finish(self, outcomes: Mapping[str, Outcome]) -> None:
        """End the study. An event's key is misspelt only if no cell had it."""
        first, *others = outcomes.values()
        for signal, complaint in first.missing_keys.items():
            if all(signal in outcome.missing_keys for outcome in others):
                raise ValueError(complaint)
        # A caller who gives journals, and not a folder, finishes them once the results are out.
        if not isinstance(self._sampling.resume, StudyJournal):
            for journal in self._journals.values():
                journal.finish()

    @contextmanager
    def opened(self, names: Sequence[str], progress: Progress) -> Iterator[OpenCells]:
        """These cells, with their envs and journals open and their checks made."""
        with ExitStack() as stack:
            runs = {name: self._prepared(name, stack) for name in names}
            attempts = {
                name: stack.enter_context(closing(RestartableRun(prepared.run, progress)))
                for name, prepared in runs.items()
            }
            yield OpenCells(runs, attempts)

    def _prepared(self, name: str, stack: ExitStack) -> PreparedRun:
        subject = stack.enter_context(self._cells[name].set_up(self._sampling.deterministic))
        journal = self._journals.get(name)
        prepared = subject.prepared(self._panel, self._seed_of(name), journal, self._size)
        if journal is not None:
            stack.enter_context(journal.opened(prepared.header | {STUDY_SEED: self.seed}))
        return prepared

    def _seed_of(self, name: str) -> int:
        if self._same_seeds:
            return self.seed
        return derive_seed(self.seed, list(self._cells).index(name))


def by_name(policies: Mapping[str, _Policy] | Sequence[_Policy], least: int) -> dict[str, _Policy]:
    """At least ``least`` policies, by name. Those in a list are named by position."""
    if isinstance(policies, Sequence) and not isinstance(policies, str):
        policies = {f"policy {index}": policy for index, policy in enumerate(policies)}
    if not isinstance(policies, Mapping) or len(policies) < least:
        raise ValueError(f"policies must be a list or dict of at least {least}, got {policies!r}")
    named = {str(name): policy for name, policy in policies.items()}
    if len(named) < len(policies):
        raise ValueError(f"two policies have one name, among {list(policies)}; rename one")
    return named
