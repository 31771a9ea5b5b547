"""A model's mean return, as SB3's own callbacks mean it: whole episodes, undiscounted."""

from functools import partial
from typing import Any

from evaluators.collect.run import EndlessEpisodes
from evaluators.data.sample import Kind
from evaluators.inference.panel import Panel
from evaluators.inference.request import Request
from evaluators.measures import Mean
from evaluators.studies import fixed
from evaluators.studies.bench import Bench
from evaluators.studies.report import Report


class Returns:
    """Reads the return from a risk report if that has it, or else runs ``episodes`` for it."""

    def __init__(self, bench: Bench, episodes: int, deterministic: bool) -> None:
        self._bench, self._episodes, self._deterministic = bench, episodes, deterministic
        self._steps: int | None = None

    def mean(self, agent: Any, report: Report) -> float:
        settings = self._bench.settings
        returns = (signal.sample for signal in report.signals.values() if signal.is_return)
        sample = next(returns, report.sample)
        is_return = sample.negated_reward and settings.gamma == 1 and settings.episodic
        if not is_return or sample.cap is not None or sample.unfinished:
            try:
                sample = self._run(agent, report).sample
            except EndlessEpisodes:  # so it is the return over as many steps as the risk reads
                self._steps = int(sample.lengths.max())
                sample = self._run(agent, report).sample
        return 0.0 - float(sample.totals.mean())

    def _run(self, agent: Any, report: Report) -> Report:
        with self._bench.for_returns(self._steps).set_up(agent, self._deterministic) as sitting:
            return sitting.report(
                Panel({"return": Request((Mean(),), kind=Kind.RETURN)}),
                partial(fixed.of_size, episodes=self._episodes),
                report.seed,
            )
