"""Callbacks that certify risk during training."""

import copy
import math
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, EventCallback

from evaluators.bounds.binomial import episodes_to_see
from evaluators.evaluator import RiskEvaluator
from evaluators.inference.certificates import Verdict
from evaluators.inference.limits import refuse_unfailing
from evaluators.inference.request import as_measure, checked_limits
from evaluators.inference.spending import OpenEndedLooks
from evaluators.measures import CVaR, Mean, Measure
from evaluators.render import wording
from evaluators.results.files import StrPath, check_writable
from evaluators.sb3 import best, history, training
from evaluators.sb3.returns import Returns
from evaluators.seeding.seeds import derived, resolved
from evaluators.studies.report import Report
from mcp_gym import checks as check

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FOR_RETURNS = 100  # episodes, when the risk evaluation does not give the return


class RiskCallback(EventCallback):
    """SB3's ``EvalCallback``, with certified risk in place of a mean reward.

    All the certificates that one callback logs hold together with the evaluator's confidence,
    across evaluations and ``learn`` calls. So the best model's certificate is valid as logged.

    Parameters
    ----------
    eval_env
        A `RiskEvaluator`, or anything that one takes as an env. Never the training env.
    callback_on_new_best, callback_after_eval, n_eval_episodes, eval_freq, deterministic, verbose
        As for ``EvalCallback``. ``eval_freq`` counts steps of the vector env.
    log_path
        A folder for ``risk_history.csv``.
    best_model_save_path
        A folder for ``best_model.zip``, ``vecnormalize.pkl`` and ``best_report.json``.
    render, warn
        ``render`` must be false. ``warn=False`` silences the warning that no bound is possible.
    measure
        The best model has the lowest upper bound on this; by default the evaluator's first CVaR.
    limit
        With it, the best model has the best mean return among those certified under ``limit``.
    seed
        Fixes the evaluations. By default it follows from the model's seed.

    Attributes
    ----------
    reports
        One `Report` for each evaluation, in order.
    best_report, best_certified
        The best model's report, and whether a bound chose it or only an estimate.
    best_mean_reward, last_mean_reward
        The undiscounted mean return of the best model, and of the latest, whatever the cost.
    """

    def __init__(
        self,
        eval_env: Any,
        callback_on_new_best: BaseCallback | None = None,
        callback_after_eval: BaseCallback | None = None,
        n_eval_episodes: int = 1000,
        eval_freq: int = 10_000,
        log_path: StrPath | None = None,
        best_model_save_path: StrPath | None = None,
        deterministic: bool = True,
        render: bool = False,
        verbose: int = 1,
        warn: bool = True,
        *,
        measure: Measure | str | None = None,
        limit: float | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(callback_after_eval, verbose)
        if render:
            raise ValueError("render must be False; watch the worst episodes with mcp-gym replay")
        given = isinstance(eval_env, RiskEvaluator)
        self.evaluator: RiskEvaluator = copy.copy(eval_env) if given else RiskEvaluator(eval_env)
        request = self.evaluator.request
        if request.side == "lower":
            raise ValueError(
                "the evaluator has side='lower', but the best model needs upper bounds"
            )
        usual = min(request.measures, key=lambda candidate: not isinstance(candidate, CVaR))
        self.measure = usual if measure is None else as_measure(measure)
        self.limit = None if limit is None else self.checked({self.measure: limit})[self.measure]
        needed = [*request.measures, self.measure, *[Mean()] * (limit is not None)]
        self.evaluator.request = request.of(
            needed, request.confidence, request.side, request.method
        )
        self.n_eval_episodes = check.integer("n_eval_episodes", n_eval_episodes)
        self.eval_freq = check.integer("eval_freq", eval_freq, least=-1)
        self.log_path = None if log_path is None else Path(log_path)
        self.best_model_save_path = best_model_save_path and Path(best_model_save_path)
        self.deterministic, self.warn, self.seed = deterministic, warn, seed
        self.callback_on_new_best = callback_on_new_best
        for child in (callback_on_new_best, callback_after_eval):
            self._adopt(child)
        self.reports: list[Report] = []
        self.best_report: Report | None = None
        self.best_certified = False
        self.best_mean_reward = self.last_mean_reward = -math.inf
        self._looks = OpenEndedLooks(1 - request.confidence)
        self._rows: list[dict[str, Any]] = []
        self._run: int | None = None
        self._best_rank: tuple[float, float] | None = None
        self._best_hash: str | None = None
        # Choosing a model by its return takes as many episodes as choosing it by its risk.
        episodes = (
            self.n_eval_episodes if limit is not None else min(self.n_eval_episodes, _FOR_RETURNS)
        )
        self._returns = Returns(self.evaluator.bench, episodes, deterministic)
        self._started = False

    @property
    def history(self) -> pd.DataFrame:
        """One row for each evaluation."""
        return pd.DataFrame(self._rows)

    def plot(self, measure: Measure | str | None = None) -> "Figure":
        """Draw a measure over training, with its certified band."""
        return history.plot_history(self.history, measure or self.measure)

    def checked(self, limits: Mapping[Any, float]) -> dict[Measure, float]:
        """Limits on this callback's cost, unless one could never fail."""
        found, target = checked_limits(limits), self.evaluator.bench.target
        refuse_unfailing(found, target.capped_range, target.negated_reward)
        return found

    def _adopt(self, child: BaseCallback | None) -> None:
        """A ``CallbackList`` passes its parent on only after it has set its members up."""
        if child is not None:
            child.parent = self
        for member in child.callbacks if isinstance(child, CallbackList) else ():
            self._adopt(member)

    def _init_callback(self) -> None:
        if self.log_path:
            check_writable(self.log_path / history.FILE_NAME)
            history.load_earlier(self.log_path)  # so that a damaged one is refused now
        if self.best_model_save_path:
            check_writable(Path(self.best_model_save_path) / best.MODEL)
        training.check_env(self.training_env, self.evaluator.bench.source)
        if self.callback_on_new_best is not None:
            self.callback_on_new_best.init_callback(self.model)

    def _on_training_start(self) -> None:
        super()._on_training_start()
        if self.eval_freq > 0:
            calls = self.n_calls + training.calls_ahead(self.model)
            self._looks.plan(calls // self.eval_freq - self.n_calls // self.eval_freq)
        if not self._started:
            self._started = True
            self.seed = resolved(self.model.seed if self.seed is None else self.seed)
            self._announce()

    def _announce(self) -> None:
        error = self.evaluator.request.errors(self._looks.next_error)[self.measure]
        needed = episodes_to_see(self.measure.share, error)
        message = (
            f"RiskCallback: an upper bound on {self.measure} needs at least {needed:,} episodes in "
            f"each evaluation, and n_eval_episodes is {self.n_eval_episodes:,}."
        )
        target = self.evaluator.bench.target
        if unbounded := not self.evaluator.request.can_bound(self.measure, target):
            message = (
                f"RiskCallback: no range is known for the cost, so {self.measure} has no upper "
                "bound. Pass a RiskEvaluator with cost_range, total_range, tail or cap, or choose "
                "by measure=VaR(0.95), which needs none."
            )
        if self.warn and (unbounded or self.n_eval_episodes < needed):
            warnings.warn(f"{message} The best model will be uncertified.", stacklevel=1)
        elif self.verbose:
            print(message)

    def _on_step(self) -> bool:
        if self.eval_freq <= 0 or self.n_calls % self.eval_freq:
            return True
        agent = training.current_agent(self.model, self.evaluator.bench.source)
        report = self._evaluate(agent)
        self.last_mean_reward = self._returns.mean(agent, report)
        rank = self._rank(report)
        improved = self._best_rank is None or rank < self._best_rank
        self._keep(report, improved)
        if improved:
            if self.best_model_save_path:
                folder = Path(self.best_model_save_path)
                self._best_hash = best.replace_in(
                    folder, self.model, agent, report, self._best_hash
                )
            self.best_report, self.best_certified = report, self._certified(report)
            self.best_mean_reward, self._best_rank = self.last_mean_reward, rank
        self._log(report, improved)
        going = not improved or not self.callback_on_new_best or self.callback_on_new_best.on_step()
        return going and self._on_event()

    def _evaluate(self, agent: Any) -> Report:
        assert self.seed is not None
        # The weights count too, so that a reloaded best model never meets the seeds that chose it.
        own = derived(self.seed, training.fingerprint(self.model))
        seed, error = derived(own, self._looks.taken), self._looks.take()
        report = self.evaluator.evaluate(
            agent,
            self.n_eval_episodes,
            seed=seed,
            deterministic=self.deterministic,
            confidence=1 - error,
        )
        facts = {
            "timesteps": self.num_timesteps,
            "certified": self._certified(report),
            "confidence": self.evaluator.request.confidence,
        }
        return replace(report, run={**report.run, "training": facts})

    def _certified(self, report: Report) -> bool:
        found = report[self.measure]
        if self.limit is not None:
            return found.verdict(self.limit) is Verdict.PASS
        worst = self.measure.limit(*self.evaluator.bench.target.capped_range, True)
        return not found.approximate and found.high < worst and not math.isclose(found.high, worst)

    def _rank(self, report: Report) -> tuple[float, float]:
        """Of the latest evaluation. Lower is better."""
        found, certified = report[self.measure], self._certified(report)
        if certified and self.limit is not None:
            return -math.inf, -self.last_mean_reward
        # Rounding, so that floating-point padding does not break a tie.
        return math.inf if found.approximate else float(f"{found.high:.9g}"), found.estimate

    def _keep(self, report: Report, improved: bool) -> None:
        self.reports.append(report)
        row = {
            "timesteps": self.num_timesteps,
            **history.values(report),
            "mean_return": self.last_mean_reward,
            "new_best": improved,
            "certified": self._certified(report),
            **{name: getattr(report, name) for name in ("episodes", "transitions", "seed")},
        }
        if self.log_path:
            self._run = history.append(self.log_path, self._run, row)
        self._rows.append({"run": self._run or 0, **row})

    def _log(self, report: Report, improved: bool) -> None:
        if self.verbose:
            found = report[self.measure]
            estimate, _, high = wording.interval(found.estimate, found.low, found.high)
            note = f" New best{'' if self.best_certified else ' (uncertified)'}." * improved
            bound = "approximately at most" if found.approximate else "at most"
            print(
                f"Risk at {self.num_timesteps:,} timesteps: "
                f"{self.measure} is {estimate}, {bound} {high}.{note}"
            )
        values = history.values(report) | {
            "mean_return": self.last_mean_reward,
            "certified": int(self._certified(report)),
        }
        training.dump(
            self.logger,
            {f"risk/{name}": value for name, value in values.items()},
            self.num_timesteps,
        )


class StopTrainingOnCertifiedRisk(BaseCallback):
    """Stop once every limit is certified. Give it to `RiskCallback` as ``callback_after_eval``.

    Parameters
    ----------
    limits
        The most that each measure may be, such as ``{CVaR(0.95): 12.0}``.
    """

    def __init__(self, limits: Mapping[Any, float], verbose: int = 0) -> None:
        super().__init__(verbose)
        self.limits = checked_limits(limits)

    def _init_callback(self) -> None:
        if not isinstance(self.parent, RiskCallback):
            raise TypeError(
                "give StopTrainingOnCertifiedRisk to RiskCallback as callback_after_eval"
            )
        for measure in self.parent.checked(self.limits):
            if measure not in self.parent.evaluator.measures:
                raise ValueError(
                    f"there is a limit on {measure}; add it to the evaluator's measures"
                )
        if type(self.model).__name__ == "ARS":
            warnings.warn("ARS does not stop when a callback asks it to", stacklevel=1)

    def _on_step(self) -> bool:
        assert isinstance(self.parent, RiskCallback)
        report = self.parent.reports[-1]
        met = all(report[m].verdict(limit) is Verdict.PASS for m, limit in self.limits.items())
        if met and self.verbose:
            print(f"Stopping at {self.num_timesteps:,} timesteps: every limit is certified.")
        return not met
