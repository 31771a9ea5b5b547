"""Spending a budget of transitions. The number of episodes is fixed before any that counts runs."""

import math

from evaluators.collect.rations import sure_to_fit
from evaluators.collect.runner import Runner
from evaluators.results.collection import Engine
from evaluators.seeding.seeds import Stream
from mcp_gym.checks import MAX_EPISODES

_ROUNDS = 8  # the steps of an episode depend a little on the number of episodes, and so in turn
_FEW = 32
_PILOT_SHARE = 0.3  # of a budget, at the very most
_SMALLEST_PILOT, _LARGEST_PILOT = 4, 2**17
_STANDARD_ERRORS = 3  # by which the mean length is overestimated
_SAVING = 0.3  # the share of the safety margin that doubling the pilot saves: 1 − 1/√2
_ALWAYS_WORTH = 0.02  # of a budget, for the pilot


def spend(runner: Runner, budget: int) -> None:
    """Fix a number of episodes that the budget should cover, then run them."""
    task, left = runner.job.task, max(budget - runner.transitions, 1)
    episodes = left
    for _ in range(_ROUNDS):
        steps = runner.steps_for(max(episodes, 1))
        episodes = left // steps
    steps = runner.truncation = min(steps, left)
    episodes = max((left - runner.job.witness.steps_to_confirm(0)) // steps, 1)
    if episodes > _FEW:  # of fewer, one more is worth more than running the worst again
        episodes = max(sure_to_fit(runner.job, 0, steps, left, MAX_EPISODES), 1)
    if task.target.remainder.steps.ending or task.reset_policy or runner.tail:
        runner.least_size = episodes
        likely = _affordable(runner, budget, steps)
        sure = sure_to_fit(runner.job, 0, steps, budget - runner.transitions, MAX_EPISODES)
        episodes = max(likely, sure)
    runner.extend(min(episodes, MAX_EPISODES), budget=budget)


def _affordable(runner: Runner, budget: int, steps: int) -> int:
    """Judge from a pilot, whose episodes do not count. One never started is costly.

    The pilot doubles while that costs less than the safety margin that it would save.
    """
    collection, for_checks = runner.job.collection, runner.transitions
    width = collection.given if collection.engine is Engine.LOCKSTEP else 1
    size, allowed = max(_SMALLEST_PILOT, width), for_checks + int(_PILOT_SHARE * budget)
    steps_each = float(steps * runner.job.witness.step_cost)
    while size <= _LARGEST_PILOT:
        before, done = runner.transitions, runner.done(Stream.PILOT)
        runner.extend(size, Stream.PILOT, allowed)
        if runner.transitions + size - done > allowed:  # it may have been cut short
            break
        lengths = runner.lengths(Stream.PILOT)
        if not lengths.all():
            break
        # The latest half is cut for the tail most like the episodes to come.
        judged = lengths[done:] if runner.tail else lengths
        standard_error = judged.std() / judged.mean() / math.sqrt(len(judged))
        margin = _STANDARD_ERRORS * (standard_error + 1 / len(judged))
        idle_steps = (runner.transitions - before) / lengths[done:].sum()
        steps_each = min(judged.mean() * (1 + margin), steps) * idle_steps
        has_margin = steps_each < steps or runner.tail
        worth = _SAVING * margin / (1 + margin) if has_margin else 0.0
        if runner.transitions - for_checks > budget * max(worth, _ALWAYS_WORTH):
            break
        size *= 2
    return max(int((budget - runner.transitions) / steps_each) // width * width, 1)
