"""`TrialRecorder`: how many trials to run before an evaluation, on which copies, and how far."""

import math
import time
from collections.abc import Iterator
from itertools import count

from evaluators.collect.checks.trials import Meter, Trial, record
from evaluators.collect.task import Task
from evaluators.seeding.seeds import Seeds, Stream, seeds_of
from evaluators.simulators.base import Copies
from evaluators.simulators.simulator import Simulator

FEWEST_TRIALS = 3
_MOST_TRIALS = 8
#: Once the trials have this many steps in all, only the fewest are run, and only their beginnings.
_ENOUGH_STEPS = 300
#: The most steps of one trial: at first, once there are enough, and when all the code is known.
_LONG_TRIAL = 1000
_SHORT_TRIAL = 100
_BRIEF_TRIAL = 32


class TrialRecorder:
    """Records trials of about ``allowance`` steps in all, and counts them on the ``meter``.

    Attributes
    ----------
    seconds_per_trial
        The mean over the latest set of trials.
    seconds_per_step
        The least that any trial took.
    """

    def __init__(self, simulator: Simulator, seed: int, meter: Meter, allowance: float) -> None:
        self._simulator = simulator
        self._seed = seed
        self._meter = meter
        self._allowance = allowance
        self.seconds_per_trial = 0.0
        self.seconds_per_step = math.inf

    def trials(self, task: Task, copies: Copies, *, keep_infos: bool) -> list[Trial]:
        """A set of trials. Their seeds are the same each time."""
        simulator = self._simulator
        # A bare env's code is known to forget, and one that takes no seed cannot be replayed.
        skips_env_checks = simulator.is_bare or simulator.ignores_seeds
        if skips_env_checks and task.policy.standard and not task.calls_functions:
            longest = _BRIEF_TRIAL
            enough_steps = 0.0
        else:
            longest = _LONG_TRIAL
            enough_steps = min(_ENOUGH_STEPS, self._allowance)
        longest = int(min(longest, self._allowance // FEWEST_TRIALS))
        # The copies of a native vector env age together, so one can stand for all.
        copies_to_visit = 0 if skips_env_checks or simulator.lockstep else simulator.given

        trials: list[Trial] = []
        started = time.perf_counter()
        for seeds in self._seeds():
            trials.append(self._timed_trial(task, copies, seeds, longest, keep_infos))
            has_enough_steps = sum(map(len, trials)) >= enough_steps
            if has_enough_steps:
                longest = min(longest, _SHORT_TRIAL)
            wanted = FEWEST_TRIALS if has_enough_steps else _MOST_TRIALS
            if self._meter.spent < 2 * self._allowance:
                wanted = max(wanted, copies_to_visit)
            if len(trials) >= wanted:
                break
        self.seconds_per_trial = (time.perf_counter() - started) / len(trials)
        return trials

    def short_trial(self, task: Task, copies: Copies) -> Trial:
        """The beginning of the first trial."""
        steps = int(min(_SHORT_TRIAL, self._allowance))
        trial = record(task, copies, next(self._seeds()), steps)
        self._meter.add(len(trial))
        return trial

    def _timed_trial(
        self, task: Task, copies: Copies, seeds: Seeds, steps: int, keep_infos: bool
    ) -> Trial:
        started = time.perf_counter()
        trial = record(task, copies, seeds, steps, keep_infos=keep_infos)
        seconds = time.perf_counter() - started
        self.seconds_per_step = min(self.seconds_per_step, seconds / len(trial))
        self._meter.add(len(trial))
        return trial

    def _seeds(self) -> Iterator[Seeds]:
        """Seeds that draw the user's copies in turn, so that trials can run side by side."""
        copies = self._simulator.given
        batch = max(copies, _MOST_TRIALS)
        next_copy = 0
        for first in count(0, batch):
            for seeds in seeds_of(self._seed, Stream.TRIAL, first, batch):
                if self._simulator.ignores_seeds or seeds.copy_among(copies) == next_copy:
                    next_copy = (next_copy + 1) % copies
                    yield seeds
