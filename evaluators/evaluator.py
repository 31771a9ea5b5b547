"""`RiskEvaluator`: from an environment and a policy to certificates."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

from evaluators import comparison, provenance, replay, sequential
from evaluators.certificates import Request
from evaluators.declarations import Declarations
from evaluators.exact import ExactLaw
from evaluators.files import StrPath
from evaluators.measures import CVaR, Measure, VaR
from evaluators.pac_bayes import Selection, select
from evaluators.problem import Problem
from evaluators.report.report import Audit, Report, advised
from evaluators.rollouts.costs import Cost
from evaluators.rollouts.job import Job
from evaluators.rollouts.journal import Journal
from evaluators.rollouts.policies import Policy, adapt
from evaluators.rollouts.randomness import derived, resolved
from evaluators.rollouts.runner import Runner, Tail
from evaluators.rollouts.source import Source
from evaluators.rollouts.workers import checked_workers
from evaluators.sequential import Look
from evaluators.tails import NoisyCosts, SubExponential
from mcp_gym import _checks as check
from mcp_gym._types import Range
from mcp_gym.resets import ResetPolicy


class RiskEvaluator:
    """Certify the risk of policies in one environment.

    Parameters
    ----------
    env
        An id, an env, a function that builds one, a Gymnasium vector env or an SB3 ``VecEnv``.
    measures
        What to certify. The default is the mean, and VaR and CVaR at 0.95.
    gamma
        The discount. The default is 1 for an env with a time limit, and 0.99 for one without and
        for the envs of `mcp_gym`.
    horizon
        A number of steps, ``"episode"``, or None: infinite if ``gamma < 1``, else the episode.
    cost
        ``"reward"`` (negated), ``"termination"``, ``"info:KEY"``, or a function of
        ``(observation, action, reward, next_observation, terminated, info)``.
    cost_range, total_range
        Promises about one step's cost, and about an episode's discounted total.
    tail
        In place of a range: `SubGaussian` or `SubExponential` for the total, or `NoisyCosts`.
    cap
        Certify min(total, cap) in place of the total.
    confidence
        The probability that all the certificates of one report hold together.
    side
        ``"both"``, ``"upper"`` or ``"lower"``.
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
        gamma: float | None = None,
        horizon: int | str | None = None,
        cost: Any = "reward",
        cost_range: Range | None = None,
        total_range: Range | None = None,
        tail: SubExponential | NoisyCosts | None = None,
        cap: float | None = None,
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
        self.request = Request.of(measures, confidence, side, method)
        self._workers, self._tail_resets = checked_workers(workers), tail_resets
        self.problem = Problem(
            Source.of(env, env_kwargs),
            Cost(cost),
            Declarations.of(cost_range, total_range, tail, cap),
            gamma=gamma,
            horizon=horizon,
            reset_policy=reset_policy,
            truncation=truncation,
            max_steps=max_steps,
            n_envs=n_envs,
            model=model,
        )
        self._facts = provenance.of_problem(self.problem)

    @property
    def measures(self) -> tuple[Measure, ...]:
        return self.request.measures

    @property
    def gamma(self) -> float:
        return self.problem.gamma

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
            An object with SB3's ``predict``, a function of one observation, a table of actions or
            probabilities, ``"random"``, or None when there is one action.
        episodes, transitions, width
            At most one of: a number of episodes (1,000 by default), a budget of steps that is
            never exceeded, or the width that every interval must come down to.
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
        sizes = {"episodes": episodes, "transitions": transitions, "width": width}
        if len(given := [name for name, value in sizes.items() if value is not None]) > 1:
            raise ValueError(
                f"give one of episodes, transitions and width, not {' and '.join(given)}"
            )
        request = self.request
        if confidence is not None:
            request = replace(request, confidence=check.number("confidence", confidence, "(0, 1)"))
        job, look = self._job(policy, deterministic), Look(0, 1 - request.confidence)
        if width is not None:
            sequential.refuse_hopeless(
                request, job.target, check.number("width", width, "(0, inf)")
            )
        with self._runner(job, request, seed, resume, sizes) as runner:
            if width is not None:
                most = _episodes("max_episodes", max_episodes)
                look = sequential.until_width(runner, request, width, most)
            elif transitions is not None:
                runner.spend(check.integer("transitions", transitions))
            else:
                runner.extend(_episodes("episodes", 1000 if episodes is None else episodes))
        return self._report(runner, request, look)

    def audit(
        self,
        policy: Any = None,
        limits: Mapping[Any, float] | None = None,
        *,
        max_episodes: int = 100_000,
        seed: int | None = None,
        deterministic: bool = True,
        resume: StrPath | Journal | None = None,
    ) -> Audit:
        """Run until each measure is shown to be within its limit, or one is shown not to be.

        A wrong pass or a wrong fail has probability at most 1 − confidence, early stopping
        included. Both sides are bounded, whatever the evaluator's ``side``.

        Parameters
        ----------
        limits
            The most that each measure may be, such as ``{CVaR(0.95): 12.0}``.
        max_episodes
            The budget, after which the verdict is inconclusive.
        """
        base = self.request
        request = Request.of(base.measures, base.confidence, "both", base.method, limits or {})
        most, job = _episodes("max_episodes", max_episodes), self._job(policy, deterministic)
        sequential.refuse_hopeless(request, job.target)
        with self._runner(job, request, seed, resume, {"max_episodes": most}) as runner:
            look = sequential.until_verdict(runner, request, most)
        return Audit(advised(self._report(runner, request, look), look.error))

    def assert_within(self, policy: Any, limits: Mapping[Any, float], **options: Any) -> Audit:
        """`audit` for a test suite: raise ``AssertionError``, with the report, unless it passes.

        The seed is 0 unless given, so that a test does not change from run to run.
        """
        __tracebackhide__ = True
        audit = self.audit(policy, limits, **{"seed": 0, **options})
        if not audit:
            raise AssertionError(str(audit))
        return audit

    def compare(
        self,
        policies: Mapping[str, Any] | Sequence[Any],
        episodes: int = 1000,
        *,
        seed: int | None = None,
        deterministic: bool = True,
    ) -> comparison.Comparison:
        """Certify the difference in each measure between every two policies, all together."""
        named, request = comparison.named(policies, least=2), replace(self.request, side="both")
        each = replace(request, confidence=1 - (1 - request.confidence) / len(named))
        reports = self._each(named, each, episodes, seed, deterministic)
        return comparison.Comparison(reports, request.confidence)

    def pac_bayes(
        self,
        policies: Mapping[str, Any] | Sequence[Any],
        episodes: int = 1000,
        *,
        level: float = 0.95,
        prior: Any = None,
        mixture: bool = False,
        seed: int | None = None,
        deterministic: bool = True,
    ) -> Selection:
        """Certify the CVaR of the best blend of some policies, and of the best one alone.

        Both certificates allow for having been chosen on these episodes, and hold together.
        ``prior`` and ``mixture`` are as for `pac_bayes_cvar`.
        """
        named, confidence = comparison.named(policies, least=1), self.request.confidence
        each = 1 - (1 - confidence) / 2 / len(named)
        request = Request.of(CVaR(level), each, "upper", self.request.method)
        sequential.refuse_hopeless(request, self.problem.target)
        reports = self._each(named, request, episodes, seed, deterministic)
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
        return ExactLaw.of(
            self.problem.with_pure_cost(),
            self._policy(policy, deterministic),
            self.measures,
            tolerance,
            memory,
        )

    def replay(
        self, report: Report, policy: Any = None, *, worst: int = 3, frames: bool = False
    ) -> list[replay.Trace]:
        """Run a report's worst episodes again, step by step, with pictures if ``frames``."""
        job = self._job(policy, report.run.get("policy", {}).get("deterministic", True))
        return replay.worst_episodes(
            self.problem, job, report, check.integer("worst", worst), frames
        )

    def close(self) -> None:
        """Close the copies of the env that the evaluator built."""
        self.problem.close()

    def _policy(self, policy: Any, deterministic: bool) -> Policy:
        source = self.problem.source
        adapted = adapt(policy, source.spaces, source.stages, deterministic)
        adapted.facts["deterministic"] = bool(deterministic)
        return adapted

    def _job(self, policy: Any, deterministic: bool) -> Job:
        return self.problem.job(self._policy(policy, deterministic))

    def _runner(
        self, job: Job, request: Request, seed: Any, resume: Any = None, sizes: Any = None
    ) -> Runner:
        request.refuse_beyond(job.target.cap)
        journal = resume if resume is None or isinstance(resume, Journal) else Journal(resume)
        seed = resolved(journal.saved_seed() if journal and seed is None else seed)
        share, tail = max(measure.share for measure in request.measures), None
        sharp_enough = request.method in ("auto", "band") and job.target.tail is None
        if self._tail_resets and share < 1 and sharp_enough:
            tail = Tail(share, not any(isinstance(m, VaR) for m in request.measures))
        if journal:
            asked = provenance.of_request(request) | {"tail_resets": bool(tail), "size": sizes}
            journal.open({**self._facts, "policy": job.policy.facts, "seed": seed, **asked})
        return Runner(job, seed, self._workers, self.problem.truncation, tail, journal)

    def _report(self, runner: Runner, request: Request, look: Look) -> Report:
        sample = runner.sample(look.skip)
        run = {
            **self._facts,
            "policy": runner.job.policy.facts,
            "seed": runner.seed,
            "episodes_run": runner.started,
            "blocks": [block._asdict() for block in runner.blocks(look.skip)],
        }
        return Report(
            request.certificates(sample, look.error), sample, request, runner.transitions, run
        )

    def _each(
        self, named: dict[str, Any], request: Request, episodes: int, seed: Any, deterministic: bool
    ) -> dict[str, Report]:
        jobs = {name: self._job(policy, deterministic) for name, policy in named.items()}
        seed, reports = resolved(seed), {}
        for index, (name, job) in enumerate(jobs.items()):
            with self._runner(job, request, derived(seed, index)) as runner:
                runner.extend(_episodes("episodes", episodes))
            reports[name] = self._report(runner, request, Look(0, 1 - request.confidence))
        return reports


def _episodes(name: str, value: Any) -> int:
    return check.integer(name, value, most=check.MAX_EPISODES)
