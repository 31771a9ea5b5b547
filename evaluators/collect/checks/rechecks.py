"""Checks during a run: the trials are replayed after each block, and in each worker.

This catches memory that sets in late, and a worker that sees another env or policy. Memory is
refused. Any other difference leads to a `Disagreement`, and the run starts again with more caution.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import NamedTuple

from evaluators.collect.checks.env_replay import EnvReplay, duplicates_of
from evaluators.collect.checks.policy_replay import PolicyReplay
from evaluators.collect.checks.trials import Meter, Trial, record
from evaluators.collect.task import Task
from evaluators.seeding.seeds import Seeds
from evaluators.simulators.base import Copies


class Caution(IntEnum):
    """What a run does without, once a late check has failed. Each level includes those before."""

    NONE = 0
    NO_WORKERS = 1
    ONE_AT_A_TIME = 2
    #: Each episode gets a new env, if we can build one.
    NO_REUSE = 3
    #: Nothing is replayed, and the totals are tested for drift.
    NOT_REPRODUCIBLE = 4


class Disagreement(Exception):
    """A shortcut was seen to fail. The run must start again with at least this ``caution``.

    ``transitions`` were taken and not yet counted. Of several runners that were extended together,
    ``place`` says which it was.
    """

    place = 0

    def __init__(self, caution: Caution, transitions: int = 0) -> None:
        super().__init__(caution, transitions)
        self.caution = caution
        self.transitions = transitions


class Timing(NamedTuple):
    """The seconds that the env and the policy took for a trial. No result depends on them."""

    env: float = 0.0
    policy: float = 0.0


@dataclass(frozen=True)
class Rechecks:
    """Trials that were seen to replay before the run, and that must go on doing so.

    Attributes
    ----------
    task
        As the trials ran it.
    of_env, of_policy
        Which of the two repeated them. One that did not is not asked again.
    policy_reads_env
        Whether the policy shares state with the env or the cost, so that they replay only together.
    rebuilds
        Whether each episode gets a new env, which can have nothing to remember.
    has_solver
        Whether the env keeps a physics world, whose rounding outlasts a reset.
    step_cost
        The transitions that one step of one copy takes.
    """

    task: Task
    trials: Sequence[Trial] = ()
    of_env: bool = False
    of_policy: bool = False
    policy_reads_env: bool = False
    rebuilds: bool = False
    has_solver: bool = False
    step_cost: int = 1
    timing: Timing = field(default_factory=Timing)

    def steps_to_confirm(self, turn: int) -> int:
        """The transitions that `confirm` takes, if it finds no difference."""
        if not (self.trials and self.of_env):
            return 0
        return len(self._trial_for(turn)) * self.step_cost

    def confirm(self, copies: Copies, turn: int, meter: Meter) -> bool:
        """Whether this turn's trial repeats on the used env and policy. Refuses any memory."""
        if not self.trials:
            return True
        trial = self._trial_for(turn)
        if self._policy_differs(trial):
            PolicyReplay(self.task.policy).refuse_memory(self.trials)
            return False
        if not self.of_env:
            return True
        replay = self._env_replay(meter)
        copy = copies.copy_for(trial.seeds)
        difference = replay.difference(trial, copy)
        if difference is None:
            return True
        if not difference.slight and not self.rebuilds:
            replay.refuse_memory([trial], copy, duplicates_of(copy))
        return False

    def agrees(self, copies: Copies, trial: Trial) -> bool:
        """Whether a trial, perhaps from another process, comes out the same in this one."""
        if self._policy_differs(trial):
            return False
        if not self.of_env:
            return True
        return self._env_replay(Meter()).difference(trial, copies.copy_for(trial.seeds)) is None

    def recorded(self, copies: Copies, seeds: Seeds, steps: int) -> Trial:
        """Any episode as a trial, for another process to replay."""
        return record(self.task, copies, seeds, steps)

    def without_env(self) -> "Rechecks":
        """For a run on the env's model, which has no env to replay on."""
        return replace(self, of_env=False)

    def _trial_for(self, turn: int) -> Trial:
        return self.trials[turn % len(self.trials)]

    def _policy_differs(self, trial: Trial) -> bool:
        if not self.of_policy or self.policy_reads_env:  # the latter is replayed with the env
            return False
        return PolicyReplay(self.task.policy).difference(trial) is not None

    def _env_replay(self, meter: Meter) -> EnvReplay:
        return EnvReplay(
            self.task, meter, has_solver=self.has_solver, with_policy=self.policy_reads_env
        )
