"""Samples whose size is fixed before any of their episodes is seen."""

from evaluators.collect.budget import spend
from evaluators.collect.runner import Runner
from evaluators.inference.request import Request
from evaluators.inference.spending import Look


def of_size(runner: Runner, request: Request, episodes: int) -> Look:
    runner.extend(episodes)
    return Look(episodes, 1 - request.confidence)


def within_budget(runner: Runner, request: Request, budget: int) -> Look:
    spend(runner, budget)
    return Look(runner.done(), 1 - request.confidence)
