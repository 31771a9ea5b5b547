"""Running a block's costliest episode again, on the env that ran it.

Trials are ordinary episodes. They miss what only a rare failure leaves behind, such as a flag that
``reset`` forgets to clear, after which the env never charges for that failure again. If the episode
does not repeat, a reused env gives way to new ones. Any other is refused, unless it is noisy.
"""

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evaluators.collect.alone import run_episode
from evaluators.collect.blocks import EpisodeRecord
from evaluators.collect.checks.trials import Meter
from evaluators.collect.task import Task
from evaluators.data.batches import snapshot
from evaluators.policies.base import ActAlone, ActTogether, Policy, row_by_row
from evaluators.seeding.generators import DrawWatch
from evaluators.seeding.seeds import Seeds
from evaluators.simulators.base import Copies
from mcp_gym.aliases import Action

#: The engines may add up an episode's costs with other rounding, in double precision.
_ROUNDING = 1e-9

# Noise that showed once in n episodes is all but sure to show again in 20·n reruns.
_RERUNS_FOR_EACH_EPISODE = 20
_FEWEST_RERUNS = 2000
_MOST_SECONDS = 5.0


def repeats(task: Task, copies: Copies, worst: EpisodeRecord, meter: Meter) -> bool:
    """Whether the episode gives the same totals when it is run again."""
    return np.allclose(_rerun(task, copies, worst, meter), worst.totals, rtol=_ROUNDING, atol=0)


def refuse_memory(task: Task, copies: Copies, worst: EpisodeRecord, meter: Meter) -> None:
    """Given that it did not repeat, raise unless reruns vary or take the system's entropy."""
    deadline = time.perf_counter() + _MOST_SECONDS
    with DrawWatch() as watch:
        first = _rerun(task, copies, worst, meter)
    if watch.used_entropy():
        return
    for _ in range(max(_RERUNS_FOR_EACH_EPISODE * worst.seeds.episode, _FEWEST_RERUNS)):
        if time.perf_counter() > deadline or not meter.affords(worst.length):
            break
        if _rerun(task, copies, worst, meter) != first:
            return
    raise ValueError(
        f"{worst.seeds}, comes out another way whenever it is run again. So the env, the policy or "
        "the cost function keeps something from it, such as a flag that reset() does not clear. "
        "Clear it, or pass a function that builds the env; if the cause is rare noise, draw that "
        "from a seeded generator"
    )


def _rerun(task: Task, copies: Copies, worst: EpisodeRecord, meter: Meter) -> list[float]:
    """Each signal's total."""
    if worst.actions is not None:  # they were chosen in a batch, whose rounding we cannot repeat
        task = replace(task, policy=_Playback(task.policy, worst.actions))
    outcome = run_episode(task, copies, worst.seeds, worst.length, lane=worst.lane)
    meter.add(outcome.length)
    return outcome.totals


class _Playback(Policy):
    """Takes the actions that another policy took."""

    def __init__(self, policy: Policy, actions: Sequence[Action]) -> None:
        super().__init__(policy.spaces, policy.facts)
        self._actions = actions

    def for_lanes(self, width: int) -> ActTogether:
        return row_by_row(self)

    def for_episode(self, seeds: Seeds) -> ActAlone:
        actions = map(snapshot, self._actions)
        return lambda observation, fresh, mask: next(actions)
