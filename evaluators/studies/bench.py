"""`Bench`: an env and its signals, on which any policy can be set up and studied."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

from evaluators.collect import provenance
from evaluators.collect.journal import Journal
from evaluators.collect.problem import Problem, Solved
from evaluators.collect.run import Run
from evaluators.collect.runner import Runner
from evaluators.collect.settings import Settings
from evaluators.collect.stopping import Tail
from evaluators.collect.task import Task
from evaluators.collect.workers import WorkersOption
from evaluators.data.sample import CostSample
from evaluators.data.signals import Return, Signal, wanted_events
from evaluators.inference.limits import refuse_hopeless, refuse_unfailing
from evaluators.inference.panel import Panel
from evaluators.inference.spending import Look
from evaluators.measures import VaR
from evaluators.policies.forms import adapt, env_kwargs_of, wrappers_of
from evaluators.results.collection import Collection
from evaluators.results.files import StrPath
from evaluators.seeding.seeds import resolved
from evaluators.simulators.source import Source
from evaluators.studies.report import Report, reported

#: Draws episodes from a runner, and returns the look that is to be reported.
Study = Callable[[Runner, Panel], Look]


class Bench:
    """``arguments`` are the rest of `Settings`.

    Attributes
    ----------
    targets, process
        Each signal's target for any policy, and the model if there is one, as the env was at first.
    wanted
        The events of which more is better.
    """

    def __init__(
        self,
        source: Source,
        signals: Mapping[str, Signal],
        *,
        ours: bool,
        workers: WorkersOption,
        tail_resets: bool,
        **arguments: Any,
    ) -> None:
        self.source, self.workers, self.tail_resets = source, workers, tail_resets
        self._solved = Solved()
        self.settings = Settings.of(signals, ours=ours, **arguments)
        # Now, so that contradictory arguments are refused at once.
        with source.opened(self.settings.setup) as simulator:
            problem = Problem(self.settings, simulator, self._solved)
        self.targets = {name: track.target for name, track in problem.tracks.items()}
        self.process = problem.process
        self.wanted = wanted_events(signals)

    @contextmanager
    def set_up(
        self, policy: Any, deterministic: bool, env_kwargs: Mapping[str, Any] | None = None
    ) -> Iterator["Sitting"]:
        """The policy in the env as it is now, with the wrappers and arguments that it brings.

        ``env_kwargs`` replaces the policy's own.
        """
        trained = env_kwargs_of(policy) if env_kwargs is None else env_kwargs
        source = self.source.with_defaults(trained)
        with source.opened(self.settings.setup._replace(wrappers=wrappers_of(policy))) as simulator:
            source.refuse_lacking(trained, simulator.profile)
            problem = Problem(self.settings, simulator, self._solved)
            yield Sitting(self, source, problem, policy, deterministic)

    def with_whole_episodes(self) -> "Bench":
        """The same, but no episode is cut short for missing the tail."""
        bench = copy.copy(self)
        bench.tail_resets = False
        return bench

    def in_scenario(self, arguments: Mapping[str, Any]) -> "Bench":
        """The same, with these arguments for the env. Close its ``source`` afterwards."""
        bench = copy.copy(self)
        bench.source = self.source.with_arguments(arguments)
        return bench

    def for_returns(self, steps: int | None) -> "Bench":
        """The same env, with the undiscounted reward of whole episodes, or of at most ``steps``."""
        bench = copy.copy(self)
        bench.settings = replace(
            self.settings,
            signals={"return": Return()},
            gamma=1.0,
            horizon=steps or "episode",
            reset_policy=None,
            truncation=None,
            must_end=steps is None,
        )
        return bench


class Sitting:
    """One policy on the bench."""

    def __init__(
        self, bench: Bench, source: Source, problem: Problem, policy: Any, deterministic: bool
    ) -> None:
        self._bench, self._source, self.problem = bench, source, problem
        self.policy = adapt(policy, problem.profile.spaces, problem.simulator.stages, deterministic)

    def task(self, panel: Panel, *, with_optional: bool = True) -> Task:
        defaults = [name for name in panel.requests if name not in self.problem.tracks]
        required = [name for name in defaults if name in panel.asked]
        optional = [name for name in defaults if name not in panel.asked and with_optional]
        return self.problem.task(self.policy, required, optional)

    def report(
        self,
        panel: Panel,
        study: Study,
        seed: int | None,
        *,
        resume: StrPath | Journal | None = None,
        size: dict[str, Any] | None = None,
        budget: int | None = None,
        must_bound: bool = False,
    ) -> Report:
        """Run a study and certify its last look.

        ``size`` is what a resumed run must repeat. If the study ``must_bound`` its limits or a
        width in order to stop, one that it never could is refused.
        """
        journal = resume if resume is None or isinstance(resume, Journal) else Journal(resume)
        self.refuse_senseless(panel, must_bound=must_bound, width=(size or {}).get("width"))
        seed = resolved(journal.saved_seed() if journal and seed is None else seed)
        prepared = self.prepared(panel, seed, journal, size, budget)
        with nullcontext() if journal is None else journal.opened(prepared.header):
            runner, look = prepared.run.serve(lambda runner: study(runner, _as_run(panel, runner)))
        runner.refuse_unsaid()
        report = prepared.outcome(runner, look).report()
        if journal is not None and journal is not resume:  # whoever gives a journal ends it
            journal.finish()
        return report

    def prepared(
        self,
        panel: Panel,
        seed: int,
        journal: Journal | None,
        size: dict[str, Any] | None,
        budget: int | None = None,
    ) -> "Prepared":
        task = self.task(panel, with_optional=not (journal and journal.began_in_version_1()))
        facts = provenance.of_problem(self._source, self.problem, has_main=panel.has_main)
        facts |= {"policy": self.policy.facts, "seed": seed}
        tail = self._tail(panel, task)
        asked = provenance.of_panel(panel) | {"tail_resets": tail is not None, "size": size}
        run = Run(self.problem, task, seed, self._bench.workers, tail, journal, budget)
        return Prepared(run, panel, facts, header=facts | asked)

    def refuse_senseless(
        self, panel: Panel, *, must_bound: bool = False, width: float | None = None
    ) -> None:
        """Refuse, before any episode, a question that has no answer or only one."""
        task = self.task(panel, with_optional=False)
        for track in task.tracks:
            if request := panel.asked.get(track.name):
                if must_bound and (request.limits or width):
                    refuse_hopeless(request, track.target, width)
                request.refuse_beyond(track.target.cap)
                any_policy = self.problem.tracks.get(track.name, track).target
                refuse_unfailing(request, any_policy.capped_range)

    def _tail(self, panel: Panel, task: Task) -> Tail | None:
        """The part of the law that is read, if the other episodes may be cut short.

        No episode is cut short when there are several signals, since each has other worst ones.
        """
        request = panel.first
        share = max(measure.share for measure in request.measures)
        reads_only_tail = request.method in ("auto", "band") and task.target.tail is None
        if len(panel.requests) > 1 or not (
            self._bench.tail_resets and share < 1 and reads_only_tail
        ):
            return None
        return Tail(share, averaged=not any(isinstance(m, VaR) for m in request.measures))


def _as_run(panel: Panel, runner: Runner) -> Panel:
    """Without the default signals that the env lacks. The trials decided, not these episodes."""
    return panel.only([track.name for track in runner.job.task.tracks])


class Outcome(NamedTuple):
    """The episodes of a run's last look, and where they came from. ``unsaid`` is the runner's."""

    panel: Panel
    samples: dict[str, CostSample]
    collection: Collection
    transitions: int
    run: dict[str, Any]
    used_workers: bool
    unsaid: dict[str, str]

    def report(self, confidence: float | None = None) -> Report:
        """``confidence`` replaces the panel's, when this report is one of several."""
        panel = self.panel if confidence is None else self.panel.changed(confidence=confidence)
        return reported(
            panel, self.samples, self.transitions, run=self.run, used_workers=self.used_workers
        )


class Prepared(NamedTuple):
    """A run that is ready to start. ``facts`` are for its record, and ``header`` its journal."""

    run: Run
    panel: Panel
    facts: dict[str, Any]
    header: dict[str, Any]

    def outcome(self, runner: Runner, look: Look) -> Outcome:
        error, samples = 1 - self.panel.confidence, {}
        for name, sample in runner.samples(look.skip).items():
            table = replace(
                sample.table, look_share=look.error / error, anytime_share=look.anytime / error
            )
            samples[name] = replace(sample, table=table)
        blocks, carried_over = [], 0
        for block in runner.blocks(look.skip):
            blocks.append(block._asdict())
            if block in runner.carried_over:
                blocks[-1]["carried_over"] = True
                carried_over += block.size
        collection = replace(runner.job.collection, carried_over=carried_over)
        run = self.facts | {
            "collection": collection.to_plain(),
            "episodes_run": runner.started,
            "blocks": blocks,
        }
        panel = _as_run(self.panel, runner)
        steps, unsaid = runner.transitions, runner.unsaid()
        return Outcome(panel, samples, collection, steps, run, runner.used_workers, unsaid)
