"""Callbacks that certify risk during training."""

import copy
import math
import warnings
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, EventCallback

from evaluators.bounds.binomial import episodes_to_see
from evaluators.evaluator import RiskEvaluator
from evaluators.inference.certificates import Verdict
from evaluators.inference.panel import Key, Limits
from evaluators.inference.spending import OpenEndedLooks
from evaluators.render import answers
from evaluators.results.files import StrPath, check_writable
from evaluators.sb3 import best, curves, history, training
from evaluators.sb3.objective import Objective, Rank, checked_limits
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
        The most that ``measure`` may be: short for ``limits={measure: limit}``.
    limits, at_least
        As for `RiskEvaluator.audit`. The best model is then one that is certified to meet them all.
    maximize
        What makes one of those better, such as ``("return", Mean())`` or ``"success"``. The default
        is the mean return. With no limits, the best model has the highest lower bound on it.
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
        measure: Key | None = None,
        limit: float | None = None,
        maximize: Key | None = None,
        limits: Limits | None = None,
        at_least: Limits | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(callback_after_eval, verbose)
        if render:
            raise ValueError("render must be False; watch the worst episodes with mcp-gym replay")
        given = isinstance(eval_env, RiskEvaluator)
        self.evaluator: RiskEvaluator = copy.copy(eval_env) if given else RiskEvaluator(eval_env)
        self._objective = Objective(
            self.evaluator.panel,
            self.evaluator.bench.targets,
            measure=measure,
            limit=limit,
            maximize=maximize,
            limits=limits,
            at_least=at_least,
        )
        self.evaluator.panel = self._objective.panel
        self.measure = self._objective.deciding[0].measure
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
        self._looks = OpenEndedLooks(1 - self.evaluator.panel.confidence)
        self._rows: list[dict[str, Any]] = []
        self._run: int | None = None
        self._best_rank: Rank | None = None
        self._best_hash: str | None = None
        # Choosing a model by its return takes as many episodes as choosing it by its risk.
        episodes = self.n_eval_episodes
        if self._objective.goal is not None:
            episodes = min(episodes, _FOR_RETURNS)
        self._returns = Returns(self.evaluator.bench, episodes, deterministic)
        self._started = False

    @property
    def history(self) -> pd.DataFrame:
        """One row for each evaluation."""
        return pd.DataFrame(self._rows)

    def plot(self, measure: Key | None = None) -> "Figure":
        """Draw a measure over training, with its certified band; by default, one of each signal."""
        panel = self.evaluator.panel
        if measure is not None:
            panel, name, found = panel.including(measure)
            shown = [(name, found)]
        else:
            shown = [(item.signal, item.measure) for item in self._objective.watched]
            watched = {name for name, _ in shown}
            logged = self.reports[-1].signals if self.reports else {}
            shown += [
                (name, panel.requests[name].measures[0]) for name in logged if name not in watched
            ]
        return curves.draw(self.history, [curves.Curve.of(panel, *item) for item in shown])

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
        for name, measure, _ in self._objective.deciding:
            request = self.evaluator.panel.requests[name]
            error = request.errors(self._looks.next_error)[measure]
            needed = episodes_to_see(measure.share, request.on_side(measure, error, upper=True))
            message = (
                f"RiskCallback: a bound on {measure} of {name!r} needs at least {needed:,} "
                f"episodes in each evaluation, and n_eval_episodes is {self.n_eval_episodes:,}."
            )
            target = self.evaluator.bench.targets.get(name)
            is_unbounded = target is not None and not request.can_bound(measure, target)
            if is_unbounded:
                message = (
                    f"RiskCallback: no range is known for {name!r}, so its {measure} has no safe "
                    "bound, and a clipped one is logged. Pass a RiskEvaluator with clip, floor, "
                    "cap or a range, or choose by measure=VaR(0.95), which needs none."
                )
            if self.warn and (is_unbounded or self.n_eval_episodes < needed):
                warnings.warn(f"{message} The best model will be uncertified.", stacklevel=1)
            elif self.verbose and (is_unbounded or needed > 1):
                print(message)

    def _on_step(self) -> bool:
        if self.eval_freq <= 0 or self.n_calls % self.eval_freq:
            return True
        agent = training.current_agent(self.model, self.evaluator.bench.source)
        report = self._evaluate(agent)
        self.last_mean_reward = self._returns.mean(agent, report)
        rank = self._objective.rank(report, self.last_mean_reward)
        improved = self._best_rank is None or rank < self._best_rank
        self._keep(report, improved)
        if improved:
            if self.best_model_save_path:
                folder = Path(self.best_model_save_path)
                self._best_hash = best.replace_in(
                    folder, self.model, agent, report, self._best_hash
                )
            self.best_report, self.best_certified = report, self._objective.is_certified(report)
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
            "certified": self._objective.is_certified(report),
            "confidence": self.evaluator.panel.confidence,
        }
        return replace(report, run={**report.run, "training": facts})

    def _keep(self, report: Report, improved: bool) -> None:
        self.reports.append(report)
        row = {
            "timesteps": self.num_timesteps,
            **history.values(report),
            **{f"clipped_{name}": value for name, value in history.clipped_values(report).items()},
            "negated_reward": report.has_main and report.first.is_return,
            "mean_return": self.last_mean_reward,
            "new_best": improved,
            "certified": self._objective.is_certified(report),
            **{name: getattr(report, name) for name in ("episodes", "transitions", "seed")},
        }
        if self.log_path:
            self._run = history.append(self.log_path, self._run, row)
        self._rows.append({"run": self._run or 0, **row})

    def _log(self, report: Report, improved: bool) -> None:
        if self.verbose:
            results = [
                answers.sentence(report.signals[item.signal], answers.best_known(item.of(report)))
                for item in self._objective.watched
            ]
            if improved:
                results.append("New best." if self.best_certified else "New best (uncertified).")
            print(f"Risk at {self.num_timesteps:,} timesteps: {' '.join(results)}")
        values = history.values(report) | {
            "mean_return": self.last_mean_reward,
            "certified": int(self._objective.is_certified(report)),
        }
        logged = {f"risk/{name}": value for name, value in values.items()}
        for name, value in history.clipped_values(report).items():
            logged[f"risk_clipped/{name}"] = value
        training.dump(self.logger, logged, self.num_timesteps)


class StopTrainingOnCertifiedRisk(BaseCallback):
    """Stop once every limit is certified. Give it to `RiskCallback` as ``callback_after_eval``.

    Parameters
    ----------
    limits, at_least
        As for `RiskEvaluator.audit`.
    """

    def __init__(
        self, limits: Limits | None = None, verbose: int = 0, *, at_least: Limits | None = None
    ) -> None:
        super().__init__(verbose)
        if not (limits or at_least):
            raise TypeError("give limits, such as {CVaR(0.95): 12.0}, or at_least")
        self.limits, self.at_least = limits, at_least

    def _init_callback(self) -> None:
        if not isinstance(self.parent, RiskCallback):
            raise TypeError(
                "give StopTrainingOnCertifiedRisk to RiskCallback as callback_after_eval"
            )
        evaluator = self.parent.evaluator
        unlimited = evaluator.panel.changed(limits={}, at_least=frozenset())
        panel = checked_limits(unlimited, evaluator.bench.targets, self.limits, self.at_least)
        self._requests = panel.limited
        for name, request in self._requests.items():
            logged = evaluator.panel.asked.get(name)
            if missing := [m for m in request.limits if not logged or m not in logged.measures]:
                raise ValueError(
                    f"there is a limit on {missing[0]} of {name!r}; add it to the evaluator's "
                    "measures or signals"
                )
        if type(self.model).__name__ == "ARS":
            warnings.warn("ARS does not stop when a callback asks it to", stacklevel=1)

    def _on_step(self) -> bool:
        assert isinstance(self.parent, RiskCallback)
        signals = self.parent.reports[-1].signals
        met = all(
            request.verdict(signals[name].find(measure)) is Verdict.PASS
            for name, request in self._requests.items()
            for measure in request.limits
        )
        if met and self.verbose:
            print(f"Stopping at {self.num_timesteps:,} timesteps: every limit is certified.")
        return not met
