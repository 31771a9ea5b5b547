"""Running cells, each one policy in one env. Comparisons, gates and sweeps all come here."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any, NamedTuple

from evaluators.collect.journal import Journal
from evaluators.collect.journals import STUDY_SEED, Journals
from evaluators.collect.progress import Progress
from evaluators.collect.run import Attempt, extend_all
from evaluators.collect.runner import Runner
from evaluators.inference.panel import Panel
from evaluators.inference.spending import Look
from evaluators.results.files import StrPath
from evaluators.seeding.seeds import derived, resolved
from evaluators.studies.bench import Bench, Outcome, Prepared, Sitting

Resume = StrPath | Journals | None
_AT_ONCE = 32  # cells that are open together, so that a large grid holds few envs and samples


class Sampling(NamedTuple):
    """The arguments that every study shares with `RiskEvaluator.evaluate`."""

    seed: int | None
    deterministic: bool
    resume: Resume = None


class Cell(NamedTuple):
    """``env_kwargs`` replaces those that the policy brings, if it is not None."""

    bench: Bench
    policy: Any
    env_kwargs: Mapping[str, Any] | None = None


class OpenCells:
    """Cells that are open, and whose samples grow together."""

    def __init__(self, prepared: Mapping[str, Prepared], attempts: Sequence[Attempt]) -> None:
        self._prepared, self._attempts = prepared, attempts

    @property
    def runners(self) -> dict[str, Runner]:
        runners = (attempt.runner for attempt in self._attempts)
        return dict(zip(self._prepared, runners, strict=True))

    def extend(self, episodes: int, planned: int = 0) -> None:
        extend_all(self._attempts, episodes, planned)

    def outcomes(self, look: Look) -> dict[str, Outcome]:
        runners = self.runners
        return {name: item.outcome(runners[name], look) for name, item in self._prepared.items()}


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
        size: Mapping[str, Any],
    ) -> None:
        seed, self._deterministic, resume = sampling
        self._cells, self._panel = cells, panel
        self._same_seeds, self._size = same_seeds, {**size, "cells": list(cells)}
        self._journals: dict[str, Journal] = {}
        if resume is not None:
            journals = resume if isinstance(resume, Journals) else Journals(resume)
            self._journals = dict(zip(cells, journals.for_cells(len(cells)), strict=True))
            seed = journals.saved_seed() if seed is None else seed
        self._ends_journals = not isinstance(resume, Journals)
        self.seed = resolved(seed)

    def sittings(self) -> Iterator[Sitting]:
        """Each cell set up in turn, so that a bad one is refused before any other is run."""
        for cell in self._cells.values():
            with cell.bench.set_up(cell.policy, self._deterministic, cell.env_kwargs) as sitting:
                yield sitting

    def run(self, episodes: int) -> dict[str, Outcome]:
        """The same number of episodes in each cell."""
        for sitting in self.sittings():
            sitting.refuse_senseless(self._panel, must_bound=bool(self._panel.limited))
        names = list(self._cells)
        outcomes: dict[str, Outcome] = {}
        with closing(Progress()) as progress:
            progress.expect(episodes * len(names))
            for start in range(0, len(names), _AT_ONCE):
                with self.opened(names[start : start + _AT_ONCE], progress) as opened:
                    opened.extend(episodes)
                    outcomes |= opened.outcomes(Look(episodes, 1 - self._panel.confidence))
        return self.finished(outcomes)

    def finished(self, outcomes: dict[str, Outcome]) -> dict[str, Outcome]:
        """End the study. An event's key is misspelt only if no cell had it."""
        first, *others = outcomes.values()
        for signal, complaint in first.unsaid.items():
            if all(signal in outcome.unsaid for outcome in others):
                raise ValueError(complaint)
        if self._ends_journals:
            for journal in self._journals.values():
                journal.finish()
        return outcomes

    @contextmanager
    def opened(self, names: Sequence[str], progress: Progress) -> Iterator[OpenCells]:
        with ExitStack() as stack:
            prepared = {name: self._prepared(name, stack) for name in names}
            attempts = [
                stack.enter_context(closing(Attempt(item.run, progress)))
                for item in prepared.values()
            ]
            yield OpenCells(prepared, attempts)

    def _prepared(self, name: str, stack: ExitStack) -> Prepared:
        cell, journal = self._cells[name], self._journals.get(name)
        sitting = stack.enter_context(
            cell.bench.set_up(cell.policy, self._deterministic, cell.env_kwargs)
        )
        seed = self.seed if self._same_seeds else derived(self.seed, list(self._cells).index(name))
        prepared = sitting.prepared(self._panel, seed, journal, self._size)
        if journal is not None:
            stack.enter_context(journal.opened(prepared.header | {STUDY_SEED: self.seed}))
        return prepared


def by_name(policies: Any, least: int) -> dict[str, Any]:
    """Policies by name. Those in a list are named by position."""
    if isinstance(policies, Sequence) and not isinstance(policies, str):
        policies = {f"policy {index}": policy for index, policy in enumerate(policies)}
    if not isinstance(policies, Mapping) or len(policies) < least:
        raise ValueError(f"policies must be a list or dict of at least {least}, got {policies!r}")
    named = {str(name): policy for name, policy in policies.items()}
    if len(named) < len(policies):
        raise ValueError(f"two policies have one name, among {list(policies)}; rename one")
    return named
