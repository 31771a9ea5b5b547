"""Telling a ``reset()`` that clears an episode's memory from one that clears what was learnt."""

from collections.abc import Callable
from dataclasses import replace

import cloudpickle

from evaluators.collect.checks.policy import PolicyChecks
from evaluators.collect.checks.trials import Trial
from evaluators.collect.task import Task
from evaluators.seeding.generators import DrawWatch
from evaluators.simulators.cloning import clone


def refuse_wiping(task: Task, record: Callable[[Task], Trial]) -> None:
    """Refuse a policy that has no memory to clear, and that acts differently after ``reset()``.

    Only copies are reset, so the user's object is left as it was.
    """
    wiped, kept = clone(task.policy), clone(task.policy)
    if wiped is None or kept is None or wiped.reset is None:
        return
    reset, wiped.reset, kept.reset = wiped.reset, None, None
    try:
        with DrawWatch(wiped.generators) as watch:
            reset()
        if watch.drew():  # it chooses something for each episode
            return
        wiped.generators = kept.generators = []
        before = cloudpickle.dumps(wiped.code)
        trial = record(replace(task, policy=wiped))
        has_memory = cloudpickle.dumps(wiped.code) != before
        is_changed = not has_memory and PolicyChecks(kept).difference(trial) is not None
    except Exception:  # it may not act before its first reset; a true fault recurs in the trials
        return
    if is_changed:
        raise ValueError(
            "the policy's reset() changes how it acts, though it keeps no memory of an episode, so "
            "it may erase what the policy has learnt; it has not been called. To leave it out, "
            "pass a function that calls the policy. If it is meant, call it once yourself first"
        )
