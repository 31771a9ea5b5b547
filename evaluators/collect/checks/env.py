"""Replaying recorded actions on the env."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from evaluators.collect.blocks import Moment
from evaluators.collect.checks.repeats import Round, repeated, shows_memory
from evaluators.collect.checks.trials import Difference, Meter, Trial, close, same
from evaluators.collect.task import Task
from evaluators.data.batches import singles, snapshot, stacked
from evaluators.simulators.base import Copy, Lanes
from evaluators.simulators.blame import blame

_ROUNDING = 1e-6
_OLDEST, _EVERY_AGE = 1024, 256
_FEWEST_REPLAYS, _MOST_REPLAYS = 3, 320
_FEWEST_ROUNDS, _MOST_ROUNDS, _STEPS_FOR_ROUNDS = 8, 256, 20_000


class EnvChecks:
    """``has_solver`` says that the env keeps a physics world, whose rounding outlasts a reset.

    ``with_policy`` says that the policy acts in each replay, and must choose the same actions.
    """

    def __init__(
        self, task: Task, meter: Meter, *, has_solver: bool = False, with_policy: bool = False
    ) -> None:
        self.task, self.meter = task, meter
        self._has_solver, self._with_policy = has_solver, with_policy

    def difference(self, trial: Trial, env: Copy, steps: int | None = None) -> Difference | None:
        """Replay a trial's actions, and stop at the first step that differs."""
        age = None
        try:
            observation = env.start(trial.seeds)
            if not same(observation, trial.moments[0].observation):
                slight = close(observation, trial.moments[0].observation, _ROUNDING)
                return Difference.at(0, observation, slight)
            choose = self.task.policy.for_episode(trial.seeds) if self._with_policy else None
            self.task.begin(trial.seeds)
            for age, moment in enumerate(trial.moments[:steps]):
                if choose:
                    action = choose(observation, moment.fresh, moment.mask)
                    if not close(action, moment.action, _ROUNDING):
                        return Difference.at(age + 1, action)
                observation, *rest = env.step(snapshot(moment.action))
                self.meter.add(1)
                if found := self._compared(trial, age, observation, *rest):
                    return found
        except Exception as error:
            blame(error, trial.seeds, age)
            raise
        return None

    def _compared(self, trial: Trial, age: int, observation: Any, *rest: Any) -> Difference | None:
        reward, terminated, truncated, info = rest
        moment = trial.moments[age]
        values = self._read(moment, reward, observation, terminated, info)
        ends_alike = (terminated, truncated) == (moment.terminated, moment.truncated)
        observes_alike = same(observation, moment.following)
        if ends_alike and observes_alike and values == moment.values:
            return None
        is_rounding = ends_alike and close(
            [observation, values], [moment.following, moment.values], _ROUNDING
        )
        # A contact that is solved in another order can move a body far in one step.
        slight = is_rounding or (self._has_solver and not observes_alike)
        return Difference.at(age + 1, [observation, values, terminated, truncated], slight)

    def _read(self, moment: Moment, *result: Any) -> list[float]:
        """Each signal's value for a step, read in the order of the episode loops."""
        task = self.task
        *others, lead = task.read(
            (*task.others, task.lead), moment.observation, moment.action, *result
        )
        return [lead, *others]

    def while_ageing(
        self, trials: Sequence[Trial], env: Copy, steps: int, patience: float
    ) -> tuple[int, Difference] | None:
        """Replay trials on the env that ran them, at ever greater ages, for about ``steps``.

        Between replays it is aged by resets alone, for ``patience`` seconds in all. Return the
        trial that differed and how: the first plain difference, or else a slight one.
        """
        length = sum(map(len, trials)) / len(trials)
        replays = int(min(max(steps / length, _FEWEST_REPLAYS), _MOST_REPLAYS))
        slight, age = None, 0
        for turn, wanted_age in enumerate(_ages(replays)):
            index = turn % len(trials)
            found, started = None, time.perf_counter()
            while age < wanted_age and time.perf_counter() - started < patience:
                found, age = self.difference(trials[index], env, steps=0), age + 1
                if found and not found.slight:
                    return index, found
            patience -= time.perf_counter() - started
            found, age = self.difference(trials[index], env), age + 1
            if found and not found.slight:
                return index, found
            slight = slight or (found and (index, found))
        return slight

    def refuse_memory(
        self, trials: Sequence[Trial], env: Copy, pairs: Callable[[], Iterable[Sequence[Copy]]]
    ) -> None:
        """Given replays that differ, raise unless the cause is noise.

        ``pairs`` gives envs in one and the same state. If both of a pair differ from the record in
        the very same ways, nothing in that was chance.
        """
        length = sum(map(len, trials))
        if not self.meter.affords(3 * _FEWEST_ROUNDS * length):
            raise ValueError(
                "the env did not repeat an episode from its seed, and the budget leaves too few "
                "steps to find out why; give more transitions, or a number of episodes"
            )
        most = self.meter.spent + min(_STEPS_FOR_ROUNDS, (self.meter.limit - self.meter.spent) / 5)

        def play(copy: Copy) -> Round:
            return tuple(self.difference(trial, copy) for trial in trials)

        rounds = repeated(
            lambda: play(env), _FEWEST_ROUNDS, _MOST_ROUNDS, lambda: self.meter.spent < most
        )
        if shows_memory(rounds):
            raise ValueError(self._memory_message)
        for one, other in pairs():
            outcomes = set()
            for _ in rounds:
                if not self.meter.affords(2 * length) or (outcome := play(one)) != play(other):
                    break
                outcomes.add(outcome)
            else:
                if len(outcomes) > 1:
                    raise ValueError(self._memory_message)

    @property
    def _memory_message(self) -> str:
        message = (
            "the env carries something from one episode to the next: the same seed and actions "
            "give another episode after more resets. If reset() walks through scenarios or follows "
            "a curriculum, draw the scenario from self.np_random instead, or fix the level; "
            "otherwise make reset() clear what it keeps, and seed any generator of its own"
        )
        if self.task.calls_functions:
            message += ". If the memory is in the cost function, give that a reset() method"
        return message

    def agree_side_by_side(self, trials: Sequence[Trial], lanes: Lanes) -> bool:
        """Whether the trials come out the same when each starts while others are running."""
        lanes.load([trial.seeds for trial in trials])
        running: dict[int, tuple[Trial, int]] = {}
        at_once = len(trials) if lanes.in_rounds else 1
        try:
            while lanes.can_start() or running:
                if lanes.can_start():
                    places, started, observations = lanes.start(at_once)
                    for place, lane, seen in zip(places, started, observations, strict=True):
                        if not same(seen, trials[place].moments[0].observation):
                            return False
                        running[int(lane)] = trials[place], 0
                if not self._step_together(running, lanes):
                    return False
        except Exception:  # each of these episodes ran without error when it was alone
            return False
        return True

    def _step_together(self, running: dict[int, tuple[Trial, int]], lanes: Lanes) -> bool:
        actions = [trial.moments[age].action for trial, age in running.values()]
        step = lanes.step(np.array(list(running)), stacked(self.task.policy.spaces.action, actions))
        self.meter.add(len(running))
        rows = zip(list(running.items()), *map(singles, step[:5]), strict=True)
        for (lane, (trial, age)), *transition in rows:
            if self._compared(trial, age, *transition):
                return False
            running[lane] = trial, age + 1
            if age + 1 == len(trial):
                del running[lane]
                lanes.release(np.array([lane]))
        return True

    def cost_remembers(self, trials: Sequence[Trial]) -> bool:
        """Whether a cost function gives other costs for the recorded steps in another order."""
        moments = [moment for trial in trials for moment in trial.moments]
        for index in np.random.default_rng(0).permutation(len(moments)):
            moment = moments[index]
            after = moment.reward, moment.following, moment.terminated, moment.info
            if not close(self._read(moment, *after), moment.values, _ROUNDING):
                return True
        return False


def _ages(replays: int) -> list[int]:
    """The age of the env at each replay: every age at first if there are enough, then sparser."""
    dense = _EVERY_AGE if replays > _EVERY_AGE else 0
    spread = np.linspace(0, 1, replays - dense) ** 2
    return [*range(dense), *(dense + spread * (_OLDEST - dense)).astype(int).tolist()]
