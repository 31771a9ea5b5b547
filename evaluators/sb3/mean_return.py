"""A model's mean return, as SB3's own callbacks mean it: whole episodes, undiscounted."""

from functools import partial

from evaluators.collect.run import EndlessEpisodes
from evaluators.data.sample import CostSample, Kind
from evaluators.inference.panel import Panel
from evaluators.inference.request import Request
from evaluators.measures import Mean
from evaluators.policies.sb3.agent import Agent
from evaluators.studies import fixed
from evaluators.studies.bench import Bench
from evaluators.studies.report import Report


class MeanReturn:
    """Reads the return from a risk report if that has it, or else runs ``episodes`` for it."""

    def __init__(self, bench: Bench, episodes: int, deterministic: bool) -> None:
        self._bench = bench
        self._episodes = episodes
        self._deterministic = deterministic
        self._horizon: int | None = None  # set once the env turns out never to end

    def estimate(self, agent: Agent, report: Report) -> float:
        returns = (signal.sample for signal in report.signals.values() if signal.is_return)
        sample = next(returns, report.sample)
        if not self._holds_plain_returns(sample):
            try:
                sample = self._run(agent, report.seed)
            except EndlessEpisodes:  # so it is the return over as many steps as the risk reads
                self._horizon = int(sample.lengths.max())
                sample = self._run(agent, report.seed)
        return 0.0 - float(sample.totals.mean())  # never a negative zero

    def _holds_plain_returns(self, sample: CostSample) -> bool:
        settings = self._bench.settings
        is_undiscounted = settings.gamma == 1 and settings.episodic
        is_whole = sample.cap is None and not sample.unfinished
        return sample.negated_reward and is_undiscounted and is_whole

    def _run(self, agent: Agent, seed: int | None) -> CostSample:
        panel = Panel({"return": Request((Mean(),), kind=Kind.RETURN)})
        study = partial(fixed.of_size, episodes=self._episodes)
        bench = self._bench.for_returns(self._horizon)
        with bench.set_up(agent, self._deterministic) as sitting:
            return sitting.report(panel, study, seed).sample
