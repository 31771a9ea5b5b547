"""`Evaluation`: what a `RiskCallback` found out about one checkpoint."""

from dataclasses import dataclass

from evaluators.policies.sb3.agent import Agent
from evaluators.sb3.objective import Rank
from evaluators.studies.report import Report


@dataclass(frozen=True)
class Evaluation:
    """One checkpoint's results.

    Attributes
    ----------
    agent
        The model, with its normaliser as it stood.
    mean_return
        An estimate of the undiscounted return, whatever the report's cost.
    is_certified, rank
        As the callback's `Objective` judges the report.
    is_new_best
        Whether it ranks above every earlier checkpoint.
    """

    timesteps: int
    agent: Agent
    report: Report
    mean_return: float
    is_certified: bool
    rank: Rank
    is_new_best: bool
