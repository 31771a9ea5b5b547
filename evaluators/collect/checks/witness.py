"""`Witness`: the trials, kept to check a run as it goes and wherever it goes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import NamedTuple

from evaluators.collect.checks.env import EnvChecks
from evaluators.collect.checks.policy import PolicyChecks
from evaluators.collect.checks.trials import Meter, Trial, record
from evaluators.collect.task import Task
from evaluators.seeding.seeds import Seeds
from evaluators.simulators.base import Copies, Copy


class Caution(IntEnum):
    """What a run does without, once a late check has failed. Each level includes those before."""

    NONE = 0
    NO_WORKERS = 1
    ONE_AT_A_TIME = 2
    NO_REUSE = 3
    NOT_REPRODUCIBLE = 4


class Disagreement(Exception):
    """A shortcut was seen to fail. The run must start again with at least this ``caution``.

    Of several runners that were extended together, ``place`` says which it was.
    """

    place = 0

    def __init__(self, caution: Caution, transitions: int = 0) -> None:
        super().__init__(caution, transitions)
        self.caution, self.transitions = caution, transitions


class Timing(NamedTuple):
    """The seconds that the env and the policy took for a trial. No result depends on them."""

    env: float = 0.0
    policy: float = 0.0


@dataclass(frozen=True)
class Witness:
    """Trials that were seen to replay.

    Attributes
    ----------
    task
        As the trials ran it.
    of_env, of_policy
        Which of the two replayed them.
    together
        Whether the policy shares something with the env or the cost, so that they replay only
        together.
    rebuilds
        Whether each episode gets a new env, which can have nothing to remember.
    step_cost
        The transitions that one step of one copy takes.
    """

    task: Task
    trials: Sequence[Trial] = ()
    of_env: bool = False
    of_policy: bool = False
    together: bool = False
    rebuilds: bool = False
    has_solver: bool = False
    step_cost: int = 1
    timing: Timing = field(default_factory=Timing)

    def trial_for(self, number: int) -> Trial:
        return self.trials[number % len(self.trials)]

    def steps_to_confirm(self, number: int) -> int:
        return len(self.trial_for(number)) * self.step_cost if self.of_env and self.trials else 0

    def confirm(self, copies: Copies, number: int, meter: Meter) -> bool:
        """Replay one trial on the used env and policy. Memory in either is an error."""
        if not self.trials:
            return True
        trial = self.trial_for(number)
        env, policy = self._checks(meter)
        if self.of_policy and not self.together and policy.difference(trial):
            policy.refuse_memory(self.trials)
            return False
        if not self.of_env:
            return True
        copy = copies.copy_for(trial.seeds)
        found = env.difference(trial, copy)
        if found and not found.slight and not self.rebuilds:
            env.refuse_memory([trial], copy, lambda: doubles(copy))
        return found is None

    def agrees(self, copies: Copies, trial: Trial) -> bool:
        """Whether a trial, perhaps from another process, comes out the same in this one."""
        env, policy = self._checks(Meter())
        if self.of_policy and not self.together and policy.difference(trial):
            return False
        return not (self.of_env and env.difference(trial, copies.copy_for(trial.seeds)))

    def recorded(self, copies: Copies, seeds: Seeds, steps: int) -> Trial:
        return record(self.task, copies, seeds, steps)

    def without_env(self) -> "Witness":
        return replace(self, of_env=False)

    def _checks(self, meter: Meter) -> tuple[EnvChecks, PolicyChecks]:
        env = EnvChecks(self.task, meter, has_solver=self.has_solver, with_policy=self.together)
        return env, PolicyChecks(self.task.policy)


def doubles(copy: Copy) -> Iterator[Sequence[Copy]]:
    """A pair of envs in the state of this one, if it can be copied."""
    one, other = copy.double(), copy.double()
    if one is not None and other is not None:
        yield one, other
