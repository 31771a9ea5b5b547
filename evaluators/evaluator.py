"""`RiskEvaluator`: from an environment and a policy to certificates."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from numpy.typing import ArrayLike

from evaluators.collect.journal import Journal
from evaluators.collect.settings import Settings
from evaluators.collect.workers import checked_workers
from evaluators.data.declarations import Declarations
from evaluators.data.sample import Kind
from evaluators.data.signals import (
    Measures,
    Signal,
    SignalSource,
    arranged,
    checked_clip,
    checked_signals,
    with_main,
)
from evaluators.data.tails import NoisyCosts, SubExponential
from evaluators.inference.margins import with_margins
from evaluators.inference.panel import Limits, MethodName, Panel, Side
from evaluators.measures import Measure
from evaluators.policies.forms import PolicyLike
from evaluators.results.files import StrPath
from evaluators.simulators.source import EnvLike, Source
from evaluators.studies import fixed, replay
from evaluators.studies.audit import until_verdict
from evaluators.studies.bench import Bench
from evaluators.studies.compare import Comparison, compare
from evaluators.studies.exact import ExactLaw
from evaluators.studies.gate import gate
from evaluators.studies.grid import Resume, Sampling, by_name
from evaluators.studies.logged import logged
from evaluators.studies.report import Audit, Report
from evaluators.studies.runs import Runs, RunsComparison, compare_runs
from evaluators.studies.selection import Selection, select
from evaluators.studies.subject import Study
from evaluators.studies.sweep import Sweep, sweep
from evaluators.studies.trace import Trace
from evaluators.studies.width import until_width
from mcp_gym import checks as check
from mcp_gym.aliases import Array, Range
from mcp_gym.resets import ResetPolicy

if TYPE_CHECKING:
    import pandas as pd

_DEFAULT_EPISODES = 1000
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
    >>> from evaluators import CVaR
    >>> evaluator = RiskEvaluator("MCP-TwoState-v0", gamma=0.5, env_kwargs={"p": 0.5, "q": 0.5})
    >>> certificate = evaluator.evaluate(episodes=10_000, seed=0)[CVaR(0.95)]
    >>> certificate.low < 1.95 < certificate.high
    True
    """

    def __init__(
        self,
        env: EnvLike,
        measures: Measures = None,
        *,
        signals: Mapping[str, Signal] | None = None,
        gamma: float | None = None,
        horizon: int | str | None = None,
        cost: SignalSource | None = None,
        cost_range: Range | None = None,
        total_range: Range | None = None,
        tail: SubExponential | NoisyCosts | None = None,
        cap: float | None = None,
        floor: float | None = None,
        clip: float | None = None,
        confidence: float = 0.95,
        side: Side = "both",
        method: MethodName = "auto",
        env_kwargs: dict[str, Any] | None = None,
        reset_policy: ResetPolicy | None = None,
        truncation: int | None = None,
        max_steps: int = 100_000,
        tail_resets: bool = True,
        model: bool | None = None,
        n_envs: int | None = None,
        workers: int | Executor | None = None,
    ) -> None:
        source = Source(env, env_kwargs)
        is_cost_process = source.is_ours()

        # The arguments about "the cost" describe the main signal, which `signals` may replace.
        about_cost = (measures, cost, cost_range, total_range, tail, cap, floor)
        has_main = signals is None or any(argument is not None for argument in about_cost)
        named = {} if signals is None else checked_signals(signals)
        if has_main:
            declared = Declarations.of(cost_range, total_range, tail, cap)
            named = with_main(
                named, cost, measures, declared, floor, is_a_cost_process=is_cost_process
            )
        named = arranged(named, checked_clip(clip), has_main=has_main)

        self.panel = Panel.of(named, confidence, side, method, has_main=has_main)
        wants_default_report = measures is None and signals is None
        if wants_default_report and self.panel.first.kind is Kind.RETURN:
            self.panel = self.panel.with_defaults()

        settings = Settings.of(
            named,
            ours=is_cost_process,
            gamma=gamma,
            horizon=horizon,
            reset_policy=reset_policy,
            truncation=truncation,
            max_steps=max_steps,
            n_envs=n_envs,
            model=model,
        )
        self.bench = Bench(
            source, settings, workers=checked_workers(workers), tail_resets=tail_resets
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
        policy: PolicyLike = None,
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
            False makes an agent sample its actions, and is passed to a function that names it.
        confidence
            Replaces the evaluator's, for this report.
        max_episodes
            Where a run to a ``width`` gives up.
        resume
            A folder that keeps finished blocks, so that the same call can continue after a crash.
        """
        if episodes is not None:
            episodes = _checked_episodes("episodes", episodes)
        if transitions is not None:
            transitions = check.integer("transitions", transitions)
        if width is not None:
            width = check.number("width", width, "(0, inf)")
        size = {"episodes": episodes, "transitions": transitions, "width": width}
        given = [name for name, value in size.items() if value is not None]
        if len(given) > 1:
            raise ValueError(
                f"give one of episodes, transitions and width, not {' and '.join(given)}"
            )

        panel = self.panel
        if confidence is not None:
            panel = panel.changed(confidence=check.number("confidence", confidence, "(0, 1)"))

        study: Study
        if width is not None:
            most = _checked_episodes("max_episodes", max_episodes)
            study = partial(until_width, width=width, most=most)
        elif transitions is not None:
            study = partial(fixed.within_budget, budget=transitions)
        else:
            study = partial(fixed.of_size, episodes=episodes or _DEFAULT_EPISODES)

        with self.bench.set_up(policy, deterministic) as subject:
            if width is not None:
                subject.refuse_hopeless(panel, width)
            return subject.report(panel, study, seed, resume=resume, size=size, budget=transitions)

    def audit(
        self,
        policy: PolicyLike = None,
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
        most = _checked_episodes("max_episodes", max_episodes)
        study = partial(until_verdict, most=most)
        with self.bench.set_up(policy, deterministic) as subject:
            subject.refuse_hopeless(panel)
            report = subject.report(panel, study, seed, resume=resume, size={"max_episodes": most})
        return Audit(report)

    def assert_within(
        self, policy: PolicyLike, limits: Limits | None = None, **options: Any
    ) -> Audit[Report]:
        """`audit` for a test suite: raise ``AssertionError``, with the report, unless it passes.

        The seed is 0 unless given, so that a test does not change from run to run.
        """
        __tracebackhide__ = True
        options.setdefault("seed", 0)
        return _asserted(self.audit(policy, limits, **options))

    def compare(
        self,
        policies: Mapping[str, PolicyLike | Runs] | Sequence[PolicyLike | Runs] | Runs,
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
        panel = self._panel_for_differences
        episodes = _checked_episodes("episodes", episodes)
        sampling = Sampling(seed, deterministic, resume)
        if isinstance(policies, Runs):
            policies = {"runs": policies}
        named = by_name(policies, least=1)
        singles = {name: item for name, item in named.items() if not isinstance(item, Runs)}
        if len(singles) < len(named):
            return compare_runs(self.bench, panel, named, episodes=episodes, sampling=sampling)
        singles = by_name(singles, least=2)
        return compare(
            self.bench, panel, singles, episodes=episodes, paired=paired, sampling=sampling
        )

    def no_worse(
        self,
        new: PolicyLike,
        old: PolicyLike,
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
        panel, by_topic = with_margins(self._panel_for_differences, margins)
        most = _checked_episodes("max_episodes", max_episodes)
        sampling = Sampling(seed, deterministic, resume)
        comparison = gate(
            self.bench, panel, by_topic, new=new, old=old, most=most, sampling=sampling
        )
        return Audit(comparison)

    def assert_no_worse(
        self, new: PolicyLike, old: PolicyLike, margins: Limits, **options: Any
    ) -> Audit[Comparison]:
        """`no_worse` for a test suite, as `assert_within` is for `audit`."""
        __tracebackhide__ = True
        options.setdefault("seed", 0)
        return _asserted(self.no_worse(new, old, margins, **options))

    def sweep(
        self,
        policy: PolicyLike,
        over: Mapping[str, Sequence[object] | Array],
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
        episodes = _checked_episodes("episodes", episodes)
        return sweep(self.bench, panel, policy, over, episodes=episodes, sampling=sampling)

    def pac_bayes(
        self,
        policies: Mapping[str, PolicyLike] | Sequence[PolicyLike],
        episodes: int = 1000,
        *,
        level: float = 0.95,
        prior: ArrayLike | None = None,
        mixture: bool = True,
        seed: int | None = None,
        deterministic: bool = True,
    ) -> Selection:
        """Certify the CVaR of the best blend of some policies, and of the best one alone.

        Both certificates allow for having been chosen on these episodes, and hold together.
        ``prior`` and ``mixture`` are as for `pac_bayes_cvar`.
        """
        return select(
            self.bench,
            self.panel,
            by_name(policies, least=1),
            episodes=_checked_episodes("episodes", episodes),
            level=level,
            prior=prior,
            mixture=mixture,
            sampling=Sampling(seed, deterministic),
        )

    def exact(
        self,
        policy: PolicyLike = None,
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
        with self.bench.set_up(policy, deterministic) as subject:
            return ExactLaw.of(subject, self.panel, tolerance, memory)

    def replay(
        self,
        report: Report,
        policy: PolicyLike = None,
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
        replay.collection_of(report)  # refuses a report whose episodes cannot be run again
        places = replay.chosen_places(report, worst, episodes, signal, self.bench.wanted)
        deterministic = report.run["policy"]["deterministic"]
        with self.bench.set_up(policy, deterministic) as subject:
            task = subject.task(self.panel, with_optional=False)
            return [
                replay.replayed(subject.problem, task, report, place, frames) for place in places
            ]

    def log(
        self, policy: PolicyLike, episodes: int = 1000, *, seed: int | None = None
    ) -> "pd.DataFrame":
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
        episodes = _checked_episodes("episodes", episodes)
        with self.bench.set_up(policy, deterministic=False) as subject:
            return logged(subject, self.panel, policy, episodes, seed)

    def close(self) -> None:
        """Close a vector env that a factory built. Other copies are closed after each call."""
        self.bench.source.close()

    @property
    def _panel_for_differences(self) -> Panel:
        """A difference needs both sides of every measure, so none is favoured."""
        return self.panel.changed(side="both", focus=None)


def _checked_episodes(name: str, value: object) -> int:
    return check.integer(name, value, most=check.MAX_EPISODES)


def _asserted(audit: _Audit) -> _Audit:
    __tracebackhide__ = True
    if not audit:
        raise AssertionError(str(audit))
    return audit
