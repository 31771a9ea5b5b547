"""`Bench`: an env and a cost, on which any policy can be set up and studied."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any

from evaluators.collect import provenance
from evaluators.collect.costs import Cost
from evaluators.collect.journal import Journal
from evaluators.collect.problem import Problem, Solved
from evaluators.collect.run import Run
from evaluators.collect.runner import Runner
from evaluators.collect.settings import Settings
from evaluators.collect.stopping import Tail
from evaluators.collect.task import Task
from evaluators.collect.workers import WorkersOption
from evaluators.data.declarations import Declarations
from evaluators.inference.limits import refuse_unfailing
from evaluators.inference.request import Request
from evaluators.inference.spending import Look
from evaluators.measures import VaR
from evaluators.policies.forms import adapt, env_kwargs_of, wrappers_of
from evaluators.results.files import StrPath
from evaluators.seeding.seeds import resolved
from evaluators.simulators.local import Setup
from evaluators.simulators.source import Source
from evaluators.studies.report import Report, advised

#: Draws episodes from a runner, and returns the look that is to be reported.
Study = Callable[[Runner, Request], Look]


class Bench:
    """``arguments`` are the rest of `Settings`.

    Attributes
    ----------
    target, process
        The target for any policy, and the env's model if it has one, as the env was at first.
    """

    def __init__(
        self,
        source: Source,
        cost: Cost,
        declared: Declarations,
        *,
        workers: WorkersOption,
        tail_resets: bool,
        **arguments: Any,
    ) -> None:
        self.source, self.workers, self.tail_resets = source, workers, tail_resets
        self._solved = Solved()
        ours = False
        if arguments["gamma"] is None:
            with source.opened(Setup()) as simulator:
                ours = simulator.profile.ours
        self.settings = Settings.of(cost, declared, ours=ours, **arguments)
        # Now, so that contradictory arguments are refused at once.
        with source.opened(self.settings.setup) as simulator:
            problem = Problem(self.settings, simulator, self._solved)
        self.target, self.process = problem.target, problem.process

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

    def for_returns(self, steps: int | None) -> "Bench":
        """The same env, with the undiscounted reward of whole episodes, or of at most ``steps``."""
        bench = copy.copy(self)
        bench.settings = replace(
            self.settings,
            cost=Cost(),
            declared=Declarations(),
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

    @cached_property
    def task(self) -> Task:
        return self.problem.task(self.policy)

    def report(
        self,
        request: Request,
        study: Study,
        seed: int | None,
        *,
        resume: StrPath | Journal | None = None,
        size: dict[str, Any] | None = None,
        budget: int | None = None,
    ) -> Report:
        """Run a study and certify its last look. ``size`` is what a resumed run must repeat."""
        request.refuse_beyond(self.task.target.cap)
        any_policy = self.problem.target
        refuse_unfailing(request.limits, any_policy.capped_range, any_policy.negated_reward)
        journal = resume if resume is None or isinstance(resume, Journal) else Journal(resume)
        seed = resolved(journal.saved_seed() if journal and seed is None else seed)
        facts = provenance.of_problem(self._source, self.problem)
        facts |= {"policy": self.policy.facts, "seed": seed}
        tail = self._tail(request)
        asked = provenance.of_request(request) | {"tail_resets": tail is not None, "size": size}
        run = Run(self.problem, self.task, seed, self._bench.workers, tail, journal, budget)
        with nullcontext() if journal is None else journal.opened(facts | asked):
            runner, look = run.serve(lambda runner: study(runner, request))
        return _reported(runner, request, look, facts)

    def _tail(self, request: Request) -> Tail | None:
        """The part of the law that the request reads, if the other episodes may be cut short."""
        share = max(measure.share for measure in request.measures)
        reads_only_tail = request.method in ("auto", "band") and self.task.target.tail is None
        if not (self._bench.tail_resets and share < 1 and reads_only_tail):
            return None
        return Tail(share, averaged=not any(isinstance(m, VaR) for m in request.measures))


def _reported(runner: Runner, request: Request, look: Look, facts: dict[str, Any]) -> Report:
    sample = runner.sample(look.skip)
    share = look.error / (1 - request.confidence)
    sample = replace(sample, table=replace(sample.table, look_share=share))
    blocks, carried_over = [], 0
    for block in runner.blocks(look.skip):
        blocks.append(block._asdict())
        if block in runner.carried_over:
            blocks[-1]["carried_over"] = True
            carried_over += block.size
    collection = replace(runner.job.collection, carried_over=carried_over)
    run = facts | {
        "collection": collection.to_plain(),
        "episodes_run": runner.started,
        "blocks": blocks,
    }
    certificates = request.certificates(sample, look.error)
    report = Report(
        certificates, sample, request, runner.transitions, run, used_workers=runner.used_workers
    )
    return advised(report)
