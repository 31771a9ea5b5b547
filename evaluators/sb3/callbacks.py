"""Callbacks that certify risk during training."""

import copy
import math
import warnings
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, EventCallback

from evaluators.evaluator import RiskEvaluator
from evaluators.inference.certificates import Verdict
from evaluators.inference.panel import Key, Limits
from evaluators.inference.spending import OpenEndedLooks
from evaluators.policies.sb3.agent import Agent
from evaluators.results.files import StrPath, check_writable
from evaluators.sb3 import history, output, training
from evaluators.sb3.best_model import MODEL_FILE, BestModelSaver
from evaluators.sb3.curves import Curve, draw
from evaluators.sb3.evaluation import Evaluation
from evaluators.sb3.mean_return import MeanReturn
from evaluators.sb3.objective import Objective, Rank, with_checked_limits
from evaluators.seeding.seeds import derive_seed, resolve_seed
from evaluators.simulators.source import EnvLike
from evaluators.studies.report import Report, refuse_doubtful_signs
from mcp_gym import checks as check

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: Run for a mean return that the risk evaluation does not give, and that is only logged.
_EPISODES_FOR_RETURN = 100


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
        For an event that is ``wanted``, it has the highest lower bound.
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
        eval_env: RiskEvaluator | EnvLike,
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
        self.n_eval_episodes = check.integer("n_eval_episodes", n_eval_episodes)
        self.eval_freq = check.integer("eval_freq", eval_freq, least=-1)
        self.log_path = None if log_path is None else Path(log_path)
        self.best_model_save_path = Path(best_model_save_path) if best_model_save_path else None
        self.deterministic = deterministic
        self.warn = warn
        self.seed = seed
        self.callback_on_new_best = callback_on_new_best
        self._adopt(callback_on_new_best)
        self._adopt(callback_after_eval)

        self.evaluator = _own_evaluator(eval_env)
        self._objective = Objective(
            self.evaluator.panel,
            self.evaluator.bench,
            measure=measure,
            limit=limit,
            maximize=maximize,
            limits=limits,
            at_least=at_least,
        )
        self.evaluator.panel = self._objective.panel
        self.measure = self._objective.deciding[0].measure

        self.reports: list[Report] = []
        self.best_report: Report | None = None
        self.best_certified = False
        self.best_mean_reward = -math.inf
        self.last_mean_reward = -math.inf
        self._best_rank: Rank | None = None
        self._has_started = False
        self._looks = OpenEndedLooks(1 - self.evaluator.panel.confidence)
        self._mean_return = MeanReturn(self.evaluator.bench, self._return_episodes(), deterministic)
        self._history = history.History()
        self._saver = BestModelSaver()

    @property
    def history(self) -> pd.DataFrame:
        """One row for each evaluation."""
        return self._history.frame()

    def plot(self, measure: Key | None = None) -> "Figure":
        """Draw a measure over training, with its certified band; by default, one of each signal."""
        if measure is None:
            return draw(self.history, self._default_curves())
        panel, name, asked = self.evaluator.panel.including(measure)
        return draw(self.history, [Curve.of(panel, name, asked)])

    def _default_curves(self) -> list[Curve]:
        """The watched measures, and the first measure of every other signal."""
        panel = self.evaluator.panel
        watched = self._objective.watched
        curves = [Curve.of(panel, item.signal, item.measure) for item in watched]
        logged_signals = self.reports[-1].signals if self.reports else {}
        for name in logged_signals:
            if not any(item.signal == name for item in watched):
                curves.append(Curve.of(panel, name, panel.requests[name].measures[0]))
        return curves

    def _adopt(self, child: BaseCallback | None) -> None:
        """A ``CallbackList`` passes its parent on only after it has set its members up."""
        if child is not None:
            child.parent = self
        if isinstance(child, CallbackList):
            for member in child.callbacks:
                self._adopt(member)

    def _return_episodes(self) -> int:
        """Choosing a model by its return takes as many episodes as choosing it by its risk."""
        if self._objective.goal is None:
            return self.n_eval_episodes
        return min(self.n_eval_episodes, _EPISODES_FOR_RETURN)

    def _init_callback(self) -> None:
        if self.log_path is not None:
            history.check_folder(self.log_path)
        if self.best_model_save_path is not None:
            check_writable(Path(self.best_model_save_path, MODEL_FILE))
        training.check_eval_env(self.evaluator.bench.source, self.training_env)
        if self.callback_on_new_best is not None:
            self.callback_on_new_best.init_callback(self.model)

    def _on_training_start(self) -> None:
        super()._on_training_start()
        if self.eval_freq > 0:
            last_call = self.n_calls + training.calls_left(self.model)
            self._looks.plan(last_call // self.eval_freq - self.n_calls // self.eval_freq)
        if not self._has_started:
            self._has_started = True
            self.seed = resolve_seed(self.model.seed if self.seed is None else self.seed)
            self._give_notices()

    def _give_notices(self) -> None:
        for notice in output.notices(self._objective, self._looks.next_error, self.n_eval_episodes):
            if self.warn and notice.prevents_bound:
                warnings.warn(f"{notice.text} The best model will be uncertified.", stacklevel=1)
            elif self.verbose:
                print(notice.text)

    def _on_step(self) -> bool:
        is_due = self.eval_freq > 0 and self.n_calls % self.eval_freq == 0
        if not is_due:
            return True
        evaluation = self._evaluate()
        self._record(evaluation)
        if evaluation.is_new_best:
            self._keep_as_best(evaluation)
        if self.verbose:
            print(output.summary(evaluation, self._objective))
        output.write_row(self.logger, evaluation)
        return self._call_children(evaluation)

    def _evaluate(self) -> Evaluation:
        agent = training.current_agent(self.model, self.evaluator.bench.source)
        report = self._certify(agent)
        mean_return = self._mean_return.estimate(agent, report)
        rank = self._objective.rank(report, mean_return)
        is_certified = self._objective.is_certified(report)
        facts = {
            "timesteps": self.num_timesteps,
            "certified": is_certified,
            "confidence": self.evaluator.panel.confidence,
        }
        return Evaluation(
            timesteps=self.num_timesteps,
            agent=agent,
            report=replace(report, run={**report.run, "training": facts}),
            mean_return=mean_return,
            is_certified=is_certified,
            rank=rank,
            is_new_best=self._best_rank is None or rank < self._best_rank,
        )

    def _certify(self, agent: Agent) -> Report:
        """A report on fresh episodes, with this evaluation's share of the error."""
        assert self.seed is not None  # since training has started
        # The weights count too, so that a reloaded best model never meets the seeds that chose it.
        seed_of_weights = derive_seed(self.seed, training.weights_checksum(self.model))
        seed = derive_seed(seed_of_weights, self._looks.taken)
        error = self._looks.take()
        return self.evaluator.evaluate(
            agent,
            self.n_eval_episodes,
            seed=seed,
            deterministic=self.deterministic,
            confidence=1 - error,
        )

    def _record(self, evaluation: Evaluation) -> None:
        self.reports.append(evaluation.report)
        self.last_mean_reward = evaluation.mean_return
        self._history.append(evaluation, self.log_path)

    def _keep_as_best(self, evaluation: Evaluation) -> None:
        if self.best_model_save_path is not None:
            self._saver.save(Path(self.best_model_save_path), self.model, evaluation)
        self.best_report = evaluation.report
        self.best_certified = evaluation.is_certified
        self.best_mean_reward = evaluation.mean_return
        self._best_rank = evaluation.rank

    def _call_children(self, evaluation: Evaluation) -> bool:
        """Whether training goes on."""
        goes_on = True
        if evaluation.is_new_best and self.callback_on_new_best is not None:
            goes_on = self.callback_on_new_best.on_step()
        return goes_on and self._on_event()  # which calls callback_after_eval


def _own_evaluator(eval_env: RiskEvaluator | EnvLike) -> RiskEvaluator:
    if isinstance(eval_env, RiskEvaluator):
        return copy.copy(eval_env)  # since the callback replaces its panel
    return RiskEvaluator(eval_env)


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
        self.limits = limits
        self.at_least = at_least

    @property
    def _risk_callback(self) -> RiskCallback:
        if not isinstance(self.parent, RiskCallback):
            raise TypeError(
                "give StopTrainingOnCertifiedRisk to RiskCallback as callback_after_eval"
            )
        return self.parent

    def _init_callback(self) -> None:
        evaluator = self._risk_callback.evaluator
        self._panel = with_checked_limits(
            evaluator.panel.without_limits(), evaluator.bench.targets, self.limits, self.at_least
        )
        for name, request in self._panel.limited.items():
            evaluated = evaluator.panel.asked.get(name)
            for measure in request.limits:
                if evaluated is None or measure not in evaluated.measures:
                    raise ValueError(
                        f"there is a limit on {measure} of {name!r}; add it to the evaluator's "
                        "measures or signals"
                    )
        if type(self.model).__name__ == "ARS":
            warnings.warn("ARS does not stop when a callback asks it to", stacklevel=1)

    def _on_step(self) -> bool:
        report = self._risk_callback.reports[-1]
        refuse_doubtful_signs(self._panel, report)
        meets_every_limit = all(
            request.verdict(report.signals[name].find(measure)) is Verdict.PASS
            for name, request in self._panel.limited.items()
            for measure in request.limits
        )
        if meets_every_limit and self.verbose:
            print(f"Stopping at {self.num_timesteps:,} timesteps: every limit is certified.")
        return not meets_every_limit
