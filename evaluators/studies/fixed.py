"""Samples whose size is fixed before any of their episodes is seen."""

from evaluators.collect.budget import spend
from evaluators.collect.runner import Runner
from evaluators.inference.panel import Panel
from evaluators.inference.spending import Look


def of_size(runner: Runner, panel: Panel, episodes: int) -> Look:
    """Run this many episodes."""
    runner.progress.expect(episodes)
    runner.extend(episodes)
    return Look(episodes, 1 - panel.confidence)


def within_budget(runner: Runner, panel: Panel, budget: int) -> Look:
    """Run as many episodes as ``budget`` transitions pay for."""
    spend(runner, budget)
    return Look(runner.done(), 1 - panel.confidence)
