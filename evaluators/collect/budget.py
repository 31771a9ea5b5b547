"""Spending a budget of transitions.

The number of episodes is fixed before any that counts is run. Stopping when the budget ends would
favour short episodes. One that the budget then fails to start still counts, as the widest interval.
"""

import math

from evaluators.collect.round_budget import sure_to_fit
from evaluators.collect.runner import Runner
from evaluators.results.collection import Engine
from evaluators.seeding.seeds import Stream
from mcp_gym.aliases import Ints
from mcp_gym.checks import MAX_EPISODES

_ITERATIONS = 8
_FEW_EPISODES = 32  # of so few, one more is worth more than running the worst again
_SMALLEST_PILOT = 4
_LARGEST_PILOT = 2**17
_MOST_FOR_PILOT = 0.3  # of a budget
_ALWAYS_WORTH_A_PILOT = 0.02  # of a budget
_STANDARD_ERRORS = 3  # by which the mean length is overestimated
_SAVED_BY_DOUBLING = 0.3  # the share of the safety margin: 1 − 1/√2


def spend(runner: Runner, budget: int) -> None:
    """Fix a number of episodes that the budget should cover, then run them."""
    job = runner.job
    left = max(budget - runner.transitions, 1)
    steps = _steps_of_an_episode(runner, left)
    runner.truncation = steps

    episodes = max((left - job.rechecks.steps_to_confirm(0)) // steps, 1)
    if episodes > _FEW_EPISODES:
        episodes = max(sure_to_fit(job, done=0, most=MAX_EPISODES, steps=steps, left=left), 1)

    can_terminate = job.task.target.remainder.steps.ending is not None
    if can_terminate or job.task.reset_policy or runner.tail:  # so more episodes may fit
        runner.least_size = episodes
        likely = _likely_to_fit(runner, budget, steps)
        left = budget - runner.transitions
        sure = sure_to_fit(job, done=0, most=MAX_EPISODES, steps=steps, left=left)
        episodes = max(likely, sure)
    runner.extend(min(episodes, MAX_EPISODES), budget=budget)


def _steps_of_an_episode(runner: Runner, left: int) -> int:
    """A fixed point, since the steps depend a little on the number of episodes, and it on them."""
    episodes = left
    for _ in range(_ITERATIONS):
        steps = runner.steps_for(max(episodes, 1))
        episodes = left // steps
    return min(steps, left)


def _likely_to_fit(runner: Runner, budget: int, steps: int) -> int:
    """The episodes that the budget covers, judged cautiously from a pilot that does not count.

    The pilot doubles while that costs less than the safety margin that it would save.
    """
    collection = runner.job.collection
    at_once = collection.given if collection.engine is Engine.LOCKSTEP else 1
    before_pilot = runner.transitions
    allowed = before_pilot + int(_MOST_FOR_PILOT * budget)
    transitions_each = float(steps * runner.job.rechecks.step_cost)
    size = max(_SMALLEST_PILOT, at_once)
    while size <= _LARGEST_PILOT:
        spent = runner.transitions
        done = runner.done(Stream.PILOT)
        runner.extend(size, Stream.PILOT, budget=allowed)
        lengths = runner.lengths(Stream.PILOT)
        may_be_cut_short = runner.transitions + size - done > allowed
        if may_be_cut_short or not lengths.all():
            break

        latest = lengths[done:]
        # Under a tail rule, the latest are cut most like the episodes to come.
        typical = latest if runner.tail else lengths
        margin = _safety_margin(typical)
        overhead = (runner.transitions - spent) / latest.sum()  # for checks and idle copies
        transitions_each = min(typical.mean() * (1 + margin), steps) * overhead

        worth = _ALWAYS_WORTH_A_PILOT
        if transitions_each < steps or runner.tail:
            worth = max(worth, _SAVED_BY_DOUBLING * margin / (1 + margin))
        if runner.transitions - before_pilot > budget * worth:
            break
        size *= 2
    episodes = int((budget - runner.transitions) / transitions_each)
    return max(episodes // at_once * at_once, 1)


def _safety_margin(lengths: Ints) -> float:
    """The share by which to overestimate the mean length. The 1/n allows for lengths not seen."""
    relative_error = lengths.std() / lengths.mean() / math.sqrt(len(lengths))
    return float(_STANDARD_ERRORS * (relative_error + 1 / len(lengths)))
