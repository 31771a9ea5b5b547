"""`Subject`: one policy in one open env, on which studies are run."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass

from evaluators.collect import provenance
from evaluators.collect.journal import Journal
from evaluators.collect.problem import Problem
from evaluators.collect.run import RunPlan
from evaluators.collect.runner import Runner
from evaluators.collect.stopping import TailRule
from evaluators.collect.task import Task
from evaluators.collect.tracks import Track
from evaluators.collect.workers import WorkersOption
from evaluators.inference.limits import refuse_hopeless, refuse_unfailing
from evaluators.inference.panel import Panel
from evaluators.inference.request import Request
from evaluators.inference.spending import Look
from evaluators.measures import VaR
from evaluators.policies.base import Policy
from evaluators.policies.stages import Normalize
from evaluators.results.files import StrPath
from evaluators.seeding.seeds import resolve_seed
from evaluators.simulators.source import Source
from evaluators.studies.outcome import PreparedRun, panel_as_run
from evaluators.studies.report import Report
from mcp_gym.aliases import Range

#: Draws episodes from a runner, and returns the look that is to be reported.
Study = Callable[[Runner, Panel], Look]
#: The arguments that say how far a study runs. A resumed study must repeat them.
Size = Mapping[str, object]

#: The methods whose bounds on a tail measure do not read the episodes outside that tail.
_METHODS_THAT_READ_ONLY_THE_TAIL = ("auto", "band")


@dataclass(frozen=True, eq=False)
class Subject:
    """`Bench.set_up` makes one. ``workers`` and ``tail_resets`` are as for `RiskEvaluator`."""

    policy: Policy
    problem: Problem
    source: Source
    workers: WorkersOption
    tail_resets: bool

    def task(self, panel: Panel, *, with_optional: bool = True) -> Task:
        """What each episode must measure.

        The problem has the user's own signals. A default signal is required if the user asked
        something of it. Otherwise it is optional, and is kept only if trial episodes show it.
        """
        defaults = [name for name in panel.requests if name not in self.problem.tracks]
        required = [name for name in defaults if name in panel.asked]
        optional = [name for name in defaults if name not in panel.asked]
        return self.problem.task(self.policy, required, optional if with_optional else [])

    def report(
        self,
        panel: Panel,
        study: Study,
        seed: int | None,
        *,
        resume: StrPath | Journal | None = None,
        size: Size | None = None,
        budget: int | None = None,
    ) -> Report:
        """Run a study, and certify its last look.

        ``budget`` is the most transitions that it may take.
        """
        self.refuse_senseless(panel)
        journal = resume if isinstance(resume, Journal | None) else Journal(resume)
        if seed is None and journal is not None:
            seed = journal.saved_seed()
        prepared = self.prepared(panel, resolve_seed(seed), journal, size, budget)

        with nullcontext() if journal is None else journal.opened(prepared.header):
            runner, look = prepared.run.serve(
                lambda runner: study(runner, panel_as_run(panel, runner))
            )
        runner.refuse_missing_keys()
        report = prepared.outcome(runner, look).report()

        # A caller who gives a journal, and not a folder, finishes it once the results are out.
        if journal is not None and not isinstance(resume, Journal):
            journal.finish()
        return report

    def prepared(
        self,
        panel: Panel,
        seed: int,
        journal: Journal | None,
        size: Size | None,
        budget: int | None = None,
    ) -> PreparedRun:
        """A run that is ready to start."""
        # The episodes in a resume folder of version 1 have no default signals.
        is_of_version_1 = journal is not None and journal.began_in_version_1()
        task = self.task(panel, with_optional=not is_of_version_1)
        tail = self._tail(panel, task)
        run = RunPlan(
            self.problem,
            task,
            seed,
            workers=self.workers,
            tail=tail,
            journal=journal,
            budget=budget,
        )
        facts = provenance.of_problem(self.source, self.problem, has_main=panel.has_main)
        facts |= {"policy": self.policy.facts, "seed": seed}
        asked = provenance.of_panel(panel) | {"tail_resets": tail is not None, "size": size}
        header = facts | asked
        facts["policy"] = self.policy.facts | self._remarks_on_policy()
        return PreparedRun(run, panel, facts, header)

    def _remarks_on_policy(self) -> dict[str, object]:
        """What a reviewer should know of how the policy ran. Resuming does not compare it."""
        remarks: dict[str, object] = {}
        facts = self.policy.facts
        # Such a policy is another one when it is deployed alone. An agent's facts say so already.
        is_normalized = any(isinstance(item, Normalize) for item in self.problem.simulator.stages)
        if is_normalized and facts["kind"] in ("function", "onnx"):
            remarks["normalized_by_env"] = True
        if not (facts["deterministic"] or self.policy.follows_deterministic):
            remarks["ignores_deterministic"] = True
        return remarks

    def refuse_senseless(self, panel: Panel) -> None:
        """Refuse a measure that the cap would hide, or a limit that could never fail."""
        for track, request in self._asked(panel):
            request.refuse_beyond_cap(track.target.cap)
            refuse_unfailing(request, self.range_for_any_policy(track))

    def refuse_hopeless(self, panel: Panel, width: float | None = None) -> None:
        """Refuse a limit, or a ``width``, that needs a finite bound where there is none."""
        for track, request in self._asked(panel):
            if request.limits or width:
                refuse_hopeless(request, track.target, width)

    def range_for_any_policy(self, track: Track) -> Range:
        """A limit that this policy cannot break is a fair question, if another policy could."""
        return self.problem.tracks.get(track.name, track).target.capped_range

    def _asked(self, panel: Panel) -> list[tuple[Track, Request]]:
        tracks = self.task(panel, with_optional=False).tracks
        return [(track, panel.asked[track.name]) for track in tracks if track.name in panel.asked]

    def _tail(self, panel: Panel, task: Task) -> TailRule | None:
        """The worst share of episodes, if the bounds read only those. The rest may be cut short."""
        # Each signal has other worst episodes, so with several, none can be spared.
        if not self.tail_resets or len(panel.requests) > 1:
            return None
        request = panel.first
        if request.method not in _METHODS_THAT_READ_ONLY_THE_TAIL or task.target.tail is not None:
            return None
        share = max(measure.share for measure in request.measures)
        if share >= 1:
            return None
        has_var = any(isinstance(measure, VaR) for measure in request.measures)
        return TailRule(share, averaged=not has_var)
