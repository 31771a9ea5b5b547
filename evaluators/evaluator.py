"""`RiskEvaluator`: from an environment and a policy to certificates."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from evaluators.collect.journal import Journal
from evaluators.collect.workers import checked_workers
from evaluators.data.declarations import Declarations
from evaluators.data.sample import Kind
from evaluators.data.signals import Signal, arranged, checked_clip, checked_signals, with_main
from evaluators.data.tails import NoisyCosts, SubExponential
from evaluators.inference.limits import refuse_hopeless
from evaluators.inference.margins import with_margins
from evaluators.inference.panel import Limits, Panel
from evaluators.inference.request import Request
from evaluators.inference.spending import confidence_of_each
from evaluators.measures import CVaR, Measure
from evaluators.results.files import StrPath
from evaluators.simulators.source import Source
from evaluators.studies import fixed, replay
from evaluators.studies.audit import until_verdict
from evaluators.studies.bench import Bench
from evaluators.studies.compare import Comparison, cells_for, compare
from evaluators.studies.exact import ExactLaw
from evaluators.studies.gate import gate
from evaluators.studies.grid import Cells, Resume, Sampling, by_name
from evaluators.studies.logged import logged
from evaluators.studies.report import Audit, Report
from evaluators.studies.runs import Runs, RunsComparison, compare_runs
from evaluators.studies.selection import Selection, select
from evaluators.studies.sweep import Sweep, sweep
from evaluators.studies.trace import Trace
from evaluators.studies.width import until_width
from mcp_gym import checks as check
from mcp_gym.aliases import Range
from mcp_gym.resets import ResetPolicy

if TYPE_CHECKING:
    import pandas as pd

_Audit = TypeVar("_Audit", bound=Audit[Any])


class RiskEvaluator:
    """Certify the risk of policies in one environment.

    Parameters
    ----------
    env
        An id, an env, a function that builds one, a Gymnasium vector env or an SB3 ``VecEnv``.
    measures
        What to certify of the cost. The default is the mean, and VaR and CVaR at 0.95, with the
        share of episodes that terminate, and the env's ``is_success`` and ``cost`` if it has them.
    signals
        A `Return`, `Cost` or `Event` for each name, all certified from the same episodes. They
        replace the cost, unless ``measures`` or another argument about the cost is given too.
    gamma
        The discount. The default is 1, or 0.99 for the envs of `mcp_gym`.
    horizon
        A number of steps, ``"episode"``, or None: infinite if ``gamma < 1``, else the episode.
    cost
        ``"reward"`` (negated, the default), ``"termination"``, ``"info:KEY"``, or a function of
        ``(observation, action, reward, next_observation, terminated, info)``.
    cost_range, total_range
        Promises about one step's cost, and about an episode's discounted total.
    tail
        In place of a range: `SubGaussian` or `SubExponential` for the total, or `NoisyCosts`.
    cap, floor
        Certify min(total, cap) in place of the total, or max(return, floor) in place of the return.
    clip
        Certify each total clipped to its own ``clip`` and 1 − ``clip`` quantiles, which needs no
        range. VaR and probabilities need none anyway, and are not clipped.
    confidence
        The probability that all the certificates of one report hold together.
    side
        ``"both"``, or only the ``"upper"`` bound on a cost, which is the safe one, or the
        ``"lower"``.
    method
        ``"auto"``, ``"band"``, ``"dkw"``, ``"truncation"``, ``"reduction"`` or ``"bootstrap"``.
    env_kwargs
        Arguments for an id or a factory.
    reset_policy
        When to abandon episodes. It changes the widths, never the target.
    truncation
        The steps after which to stop an episode. By default, when the rest hardly matters.
    max_steps
        A limit on any episode, which is then left as an interval.
    tail_resets
        Stop episodes that are sure to miss the tail, when every measure reads only the tail.
    model
        True vouches that the env's table ``P`` is the whole truth; False always steps the env.
    n_envs
        The most copies of the env to run at once in one process.
    workers
        A number of processes, an ``Executor`` or a Dask client. By default, long runs use every
        core.

    Examples
    --------
    >>> evaluator = RiskEvaluator("MCP-TwoState-v0", gamma=0.5, env_kwargs={"p": 0.5, "q": 0.5})
    >>> certificate = evaluator.evaluate(episodes=10_000, seed=0)[CVaR(0.95)]
    >>> certificate.low < 1.95 < certificate.high
    True
    """

    def __init__(
        self,
        env: Any,
        measures: Iterable[Measure | str] | Measure | str | None = None,
        *,
        signals: Mapping[str, Signal] | None = None,
        gamma: float | None = None,
        horizon: int | str | None = None,
        cost: Any = None,
        cost_range: Range | None = None,
        total_range: Range | None = None,
        tail: SubExponential | NoisyCosts | None = None,
        cap: float | None = None,
        floor: float | None = None,
        clip: float | None = None,
        confidence: float = 0.95,
        side: str = "both",
        method: str = "auto",
        env_kwargs: dict[str, Any] | None = None,
        reset_policy: ResetPolicy | None = None,
        truncation: int | None = None,
        max_steps: int = 100_000,
        tail_resets: bool = True,
        model: bool | None = None,
        n_envs: int | None = None,
        workers: int | Executor | None = None,
    ) -> None:
        about_cost = (measures, cost, cost_range, total_range, tail, cap, floor)
        has_main = signals is None or any(argument is not None for argument in about_cost)
        named = {} if signals is None else checked_signals(signals)
        source = Source(env, env_kwargs)
        ours = source.is_ours()
        if has_main:
            declared = Declarations.of(cost_range, total_range, tail, cap)
            named = with_main(named, cost, measures, declared, floor, is_a_cost_process=ours)
        named = arranged(named, checked_clip(clip), has_main=has_main)
        self.panel = Panel.of(named, confidence, side, method, has_main=has_main)
        if measures is None and signals is None and self.panel.first.kind is Kind.RETURN:
            self.panel = self.panel.with_defaults()
        self.bench = Bench(
            source,
            named,
            ours=ours,
            workers=checked_workers(workers),
            tail_resets=tail_resets,
            gamma=gamma,
            horizon=horizon,
            reset_policy=reset_policy,
            truncation=truncation,
            max_steps=max_steps,
            n_envs=n_envs,
            model=model,
        )

    @property
    def measures(self) -> tuple[Measure, ...]:
        """Those of the first signal."""
        return self.panel.first.measures

    @property
    def gamma(self) -> float:
        return self.bench.settings.gamma

    def evaluate(
        self,
        policy: Any = None,
        episodes: int | None = None,
        *,
        transitions: int | None = None,
        width: float | None = None,
        seed: int | None = None,
        deterministic: bool = True,
        confidence: float | None = None,
        max_episodes: int = 10_000_000,
        resume: StrPath | Journal | None = None,
    ) -> Report:
        """Roll a policy out and certify its risk.

        Parameters
        ----------
        policy
            An object with ``predict``, a torch module, an ONNX file, a function of one observation,
            a `batched` function, a table of actions or probabilities, ``"random"``, or None when
            there is one action.
        episodes, transitions, width
            At most one of: a number of episodes (1,000 by default), a budget of steps that is
            never exceeded but for workers' proofs, or the width that every interval must reach.
        seed
            Fixes the sample. By default one is drawn, and recorded in the report.
        deterministic
            Passed to ``predict``.
        confidence
            Replaces the evaluator's, for this report.
        max_episodes
            Where a run to a ``width`` gives up.
        resume
            A folder that keeps finished blocks, so that the same call can continue after a crash.
        """
        sizes: dict[str, Any] = {
            "episodes": None if episodes is None else _episodes("episodes", episodes),
            "transitions": None
            if transitions is None
            else check.integer("transitions", transitions),
            "width": None if width is None else check.number("width", width, "(0, inf)"),
        }
        if len(given := [name for name, value in sizes.items() if value is not None]) > 1:
            raise ValueError(
                f"give one of episodes, transitions and width, not {' and '.join(given)}"
            )
        panel = self.panel
        if confidence is not None:
            panel = panel.changed(confidence=check.number("confidence", confidence, "(0, 1)"))
        width, budget = sizes["width"], sizes["transitions"]
        if width is not None:
            study = partial(until_width, width=width, most=_episodes("max_episodes", max_episodes))
        elif budget is not None:
            study = partial(fixed.within_budget, budget=budget)
        else:
            study = partial(fixed.of_size, episodes=sizes["episodes"] or 1000)
        with self.bench.set_up(policy, deterministic) as sitting:
            options = {"resume": resume, "size": sizes, "budget": budget}
            return sitting.report(panel, study, seed, must_bound=width is not None, **options)

    def audit(
        self,
        policy: Any = None,
        limits: Limits | None = None,
        *,
        at_least: Limits | None = None,
        max_episodes: int = 100_000,
        seed: int | None = None,
        deterministic: bool = True,
        resume: StrPath | Journal | None = None,
    ) -> Audit[Report]:
        """Run until each measure is shown to be within its limit, or one is shown not to be.

        A wrong pass or a wrong fail has probability at most 1 − confidence, early stopping
        included. Both sides are bounded, whatever the evaluator's ``side``.

        Parameters
        ----------
        limits
            The most that each measure may be, such as ``{CVaR(0.95): 12.0}`` for the cost,
            ``{"crash": 0.01}`` or ``{("hazard", Mean()): 25}``.
        at_least
            The least that a measure of a return, or an event's probability, may be.
        max_episodes
            The budget, after which the verdict is inconclusive.
        """
        panel = self.panel.changed(side="both").with_limits(limits, at_least)
        if not panel.limited:
            raise TypeError("an audit needs limits, such as {CVaR(0.95): 12.0}, or at_least")
        most = _episodes("max_episodes", max_episodes)
        with self.bench.set_up(policy, deterministic) as sitting:
            study, size = partial(until_verdict, most=most), {"max_episodes": most}
            return Audit(
                sitting.report(panel, study, seed, resume=resume, size=size, must_bound=True)
            )

    def assert_within(
        self, policy: Any, limits: Limits | None = None, **options: Any
    ) -> Audit[Report]:
        """`audit` for a test suite: raise ``AssertionError``, with the report, unless it passes.

        The seed is 0 unless given, so that a test does not change from run to run.
        """
        __tracebackhide__ = True
        return _asserted(self.audit(policy, limits, **{"seed": 0, **options}))

    def compare(
        self,
        policies: Mapping[str, Any] | Sequence[Any],
        episodes: int = 1000,
        *,
        paired: bool = True,
        seed: int | None = None,
        deterministic: bool = True,
        resume: Resume = None,
    ) -> Comparison | RunsComparison:
        """Certify the difference in each measure between every two policies, all together.

        Parameters
        ----------
        policies
            By name, or in a list. If any is a `Runs`, the result is a `RunsComparison`, which is
            about the algorithms that made them.
        episodes
            For each policy.
        paired
            Run every policy on the same episode seeds, and bound differences episode by episode.
            It is valid however little the policies' episodes have in common.
        seed, deterministic, resume
            As for `evaluate`.
        """
        panel = self.panel.changed(side="both", focus=None)  # a difference needs both sides
        episodes = _episodes("episodes", episodes)
        sampling = Sampling(seed, deterministic, resume)
        named = by_name({"runs": policies} if isinstance(policies, Runs) else policies, least=1)
        if any(isinstance(policy, Runs) for policy in named.values()):
            return compare_runs(self.bench, panel, named, episodes, sampling)
        return compare(self.bench, panel, by_name(policies, least=2), episodes, paired, sampling)

    def no_worse(
        self,
        new: Any,
        old: Any,
        margins: Limits,
        *,
        max_episodes: int = 100_000,
        seed: int | None = None,
        deterministic: bool = True,
        resume: Resume = None,
    ) -> Audit[Comparison]:
        """Run two policies on the same seeds, until it is clear whether the new one is no worse.

        A wrong pass or a wrong fail has probability at most 1 − confidence, early stopping
        included.

        Parameters
        ----------
        margins
            How much worse each measure may be, such as ``{Mean(): 2.0}`` or ``{"crash": 0.01}``.
            Worse is a lower return, a higher cost, a likelier failure or a rarer success. A
            negative margin asks for an improvement of that much.
        max_episodes
            The budget for each policy, after which the verdict is inconclusive.
        seed, deterministic, resume
            As for `evaluate`.
        """
        panel, by_topic = with_margins(self.panel.changed(side="both", focus=None), margins)
        most = _episodes("max_episodes", max_episodes)
        sampling = Sampling(seed, deterministic, resume)
        return Audit(gate(self.bench, panel, by_topic, new, old, most, sampling))

    def assert_no_worse(
        self, new: Any, old: Any, margins: Limits, **options: Any
    ) -> Audit[Comparison]:
        """`no_worse` for a test suite, as `assert_within` is for `audit`."""
        __tracebackhide__ = True
        return _asserted(self.no_worse(new, old, margins, **{"seed": 0, **options}))

    def sweep(
        self,
        policy: Any,
        over: Mapping[str, Any],
        episodes: int = 1000,
        *,
        limits: Limits | None = None,
        at_least: Limits | None = None,
        seed: int | None = None,
        deterministic: bool = True,
        resume: Resume = None,
    ) -> Sweep:
        """Certify one policy in several scenarios, all together.

        Parameters
        ----------
        over
            The values of each of the env's arguments, such as ``{"wind_power": [0, 10, 20]}``.
            Every combination is a scenario. They add to ``env_kwargs``, or replace one of them.
        episodes
            For each scenario. All meet the same seeds.
        limits, at_least
            As for `audit`. The sweep passes only if they are certified in every scenario.
        seed, deterministic, resume
            As for `evaluate`.
        """
        panel = self.panel.with_limits(limits, at_least)
        if panel.limited:
            panel = panel.changed(side="both")
        sampling = Sampling(seed, deterministic, resume)
        return sweep(self.bench, panel, policy, over, _episodes("episodes", episodes), sampling)

    def pac_bayes(
        self,
        policies: Mapping[str, Any] | Sequence[Any],
        episodes: int = 1000,
        *,
        level: float = 0.95,
        prior: Any = None,
        mixture: bool = True,
        seed: int | None = None,
        deterministic: bool = True,
    ) -> Selection:
        """Certify the CVaR of the best blend of some policies, and of the best one alone.

        Both certificates allow for having been chosen on these episodes, and hold together.
        ``prior`` and ``mixture`` are as for `pac_bayes_cvar`.
        """
        named, confidence = by_name(policies, least=1), self.panel.confidence
        first, *others = self.panel.asked
        if others or not self.panel.has_main or self.panel.first.clip:
            raise ValueError("pac_bayes is for one cost with a range; leave out signals and clip")
        each = confidence_of_each(confidence, 2 * len(named))
        method, kind = self.panel.first.method, self.panel.first.kind
        request = Request.of(CVaR(level), each, "upper", method, kind=kind)
        refuse_hopeless(request, self.bench.targets[first])
        episodes = _episodes("episodes", episodes)
        cells = Cells(
            cells_for(self.bench, named),
            Panel({first: request}),
            Sampling(seed, deterministic),
            same_seeds=False,
            size={"episodes": episodes},
        )
        reports = {name: outcome.report() for name, outcome in cells.run(episodes).items()}
        return select(reports, level, prior, mixture, confidence)

    def exact(
        self,
        policy: Any = None,
        *,
        tolerance: float | None = None,
        deterministic: bool = True,
        memory: float = 4e9,
    ) -> ExactLaw:
        """Bracket the law of the cost with certainty, from a tabular model.

        A policy or cost given as a function must be deterministic, since it is tabulated.

        Parameters
        ----------
        tolerance
            The most by which the two laws may differ; by default 0.1% of the total's range.
        memory
            The bytes that may be used. A request that needs more is refused at once.
        """
        with self.bench.set_up(policy, deterministic) as sitting:
            task = sitting.task(self.panel)
            return ExactLaw.of(sitting.problem, task, self.panel, tolerance, memory)

    def replay(
        self,
        report: Report,
        policy: Any = None,
        *,
        worst: int = 3,
        episodes: Sequence[int] | None = None,
        signal: str | None = None,
        frames: bool = False,
    ) -> list[Trace]:
        """Run some of a report's episodes again, step by step.

        Parameters
        ----------
        worst
            How many of the costliest episodes.
        episodes
            In place of those, these places in the report's sample.
        signal
            The signal in which they are the worst; by default the first. For an event, those in
            which it happened, unless it is a success or had a limit from below.
        frames
            Whether to take pictures, if the env draws.
        """
        replay.collection_of(report)
        places = replay.chosen_places(report, worst, episodes, signal, self.bench.wanted)
        with self.bench.set_up(policy, report.run["policy"]["deterministic"]) as sitting:
            task = sitting.task(self.panel, with_optional=False)
            return [
                replay.replayed(sitting.problem, task, report, place, frames) for place in places
            ]

    def log(self, policy: Any, episodes: int = 1000, *, seed: int | None = None) -> "pd.DataFrame":
        """Run a random policy, and return a row for each step, from which to judge other policies.

        The columns are ``episode``, ``step``, the observation, the action, its ``probability`` or
        density, ``reward`` or each signal by its name, ``terminated`` and ``truncated``. Pass the
        table to `read_log` with ``behaviour="probability"``; for a policy that clips its draws,
        as PPO does, pass that policy as ``behaviour``.

        Parameters
        ----------
        policy
            A table, ``"random"``, an SB3 model, or a torch module that returns a distribution. It
            samples its actions.
        """
        episodes = _episodes("episodes", episodes)
        with self.bench.set_up(policy, deterministic=False) as sitting:
            return logged(sitting, self.panel, policy, episodes, seed)

    def close(self) -> None:
        """Close a vector env that a factory built. Other copies are closed after each call."""
        self.bench.source.close()


def _episodes(name: str, value: Any) -> int:
    return check.integer(name, value, most=check.MAX_EPISODES)


def _asserted(audit: _Audit) -> _Audit:
    __tracebackhide__ = True
    if not audit:
        raise AssertionError(str(audit))
    return audit
