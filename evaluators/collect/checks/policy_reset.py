"""Telling a policy's ``reset()`` that clears its memory from one that erases what it has learnt.

The second kind would have us certify an untrained policy, and would destroy the user's work. So it
is tried on clones first. If acting leaves a clone as it was, it has no memory to clear; and if it
then acts differently for having been reset, the policy is refused.
"""

from collections.abc import Callable
from dataclasses import replace

import cloudpickle

from evaluators.collect.checks.policy_replay import PolicyReplay
from evaluators.collect.checks.trials import Trial
from evaluators.collect.task import Task
from evaluators.seeding.generators import DrawWatch
from evaluators.simulators.cloning import clone


def refuse_erasing_reset(task: Task, record: Callable[[Task], Trial]) -> None:
    """Refuse a policy that has no memory to clear, and that acts differently after ``reset()``."""
    if task.policy.reset is None:
        return
    try:
        erases = _reset_erases(task, record)
    except Exception:  # it may not act before its first reset; a true fault recurs in the trials
        return
    if erases:
        raise ValueError(
            "the policy's reset() changes how it acts, though it keeps no memory of an episode, so "
            "it may erase what the policy has learnt; it has not been called. To leave it out, "
            "pass a function that calls the policy. If it is meant, call it once yourself first"
        )


def _reset_erases(task: Task, record: Callable[[Task], Trial]) -> bool:
    once_reset = clone(task.policy)
    never_reset = clone(task.policy)
    if once_reset is None or never_reset is None or once_reset.reset is None:
        return False
    with DrawWatch(once_reset.generators) as watch:
        once_reset.reset()
    if watch.drew():  # it chooses something for each episode
        return False
    for policy in (once_reset, never_reset):
        # Starting an episode must change neither: not by a reset, and not by seeding.
        policy.reset = None
        policy.generators = []

    state_before = cloudpickle.dumps(once_reset.code)
    trial = record(replace(task, policy=once_reset))
    has_memory = cloudpickle.dumps(once_reset.code) != state_before
    return not has_memory and PolicyReplay(never_reset).difference(trial) is not None
