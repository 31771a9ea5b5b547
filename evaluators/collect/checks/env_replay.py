"""Replaying the trials' actions on the env.

This catches an env or a cost function that has memory, and copies that affect each other. The same
seed and actions must give the same observations, costs and endings, to the bit. Memory is refused.
Noise, or interference between copies, only rules out the shortcuts that it would spoil.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from evaluators.collect.blocks import StepRecord
from evaluators.collect.checks.comparing import Difference, close, same
from evaluators.collect.checks.noise_or_memory import Round, play_rounds, shows_memory
from evaluators.collect.checks.trials import Meter, Trial
from evaluators.collect.task import Task
from evaluators.data.batches import singles, snapshot, stacked
from evaluators.simulators.base import Copy, Lanes, Transition
from evaluators.simulators.errors import name_episode
from mcp_gym.aliases import Info, Observation

# Ageing an env. Its age is the number of times that it has been reset.
_FEWEST_REPLAYS = 3
_MOST_REPLAYS = 320
_OLDEST_AGE = 1024
#: With more replays than this, there is one at every age below it, so no scenario is missed.
_EVERY_AGE_BELOW = 256
#: The most replays in a row, for an env that counts its resets.
CONSECUTIVE_REPLAYS = 100

# Telling noise from memory.
_FEWEST_ROUNDS = 8
_MOST_ROUNDS = 256
_MOST_STEPS_FOR_ROUNDS = 20_000
#: Each round is played on the env, on two duplicates and on two new envs.
_PLAYS_OF_A_ROUND = 5
#: It does not begin without the steps for the env and one pair.
_FEWEST_PLAYS = 3

#: Two envs in one and the same state.
Pair = tuple[Copy, Copy]


class FailedReplay(NamedTuple):
    """Which of several trials differed, and how."""

    position: int
    difference: Difference


class EnvReplay:
    """Replays trials on an env, and counts the steps on the ``meter``.

    Parameters
    ----------
    has_solver
        Whether the env keeps a physics world, whose rounding outlasts a reset.
    with_policy
        Whether the policy acts in each replay too, and must choose the recorded actions.
    """

    def __init__(
        self, task: Task, meter: Meter, *, has_solver: bool = False, with_policy: bool = False
    ) -> None:
        self._task = task
        self._meter = meter
        self._has_solver = has_solver
        self._with_policy = with_policy

    def difference(self, trial: Trial, env: Copy, steps: int | None = None) -> Difference | None:
        """Replay a trial, or its first ``steps``, and return the first difference if any."""
        step = None
        try:
            observation = env.start(trial.seeds)
            recorded = trial.step_records[0].observation
            if not same(observation, recorded):
                return Difference.at(0, observation, slight=close(observation, recorded))
            act = self._task.policy.for_episode(trial.seeds) if self._with_policy else None
            self._task.begin(trial.seeds)
            for step, step_record in enumerate(trial.step_records[:steps]):
                if act is not None:
                    action = act(observation, step_record.fresh, step_record.mask)
                    if not close(action, step_record.action):
                        return Difference.at(step + 1, action)
                transition = env.step(snapshot(step_record.action))
                self._meter.add(1)
                difference = self._step_difference(step_record, step, transition)
                if difference is not None:
                    return difference
                observation = transition[0]
        except Exception as error:
            name_episode(error, trial.seeds, step)
            raise
        return None

    def while_ageing(
        self, trials: Sequence[Trial], env: Copy, *, steps: int, seconds: float
    ) -> FailedReplay | None:
        """Replay trials in turn on the env that ran them, as it grows older, for about ``steps``.

        Between replays it is aged by resets alone, which may take ``seconds`` in all. Returns the
        first difference that is not slight, or else the first that is, or else None.
        """
        mean_length = sum(map(len, trials)) / len(trials)
        replays = int(min(max(steps / mean_length, _FEWEST_REPLAYS), _MOST_REPLAYS))
        first_slight = None
        age = 0
        for turn, wanted_age in enumerate(_ages(replays)):
            position = turn % len(trials)
            started = time.perf_counter()
            while age < wanted_age and time.perf_counter() - started < seconds:
                difference = self.difference(trials[position], env, steps=0)
                age += 1
                if difference is not None and not difference.slight:
                    return FailedReplay(position, difference)
            seconds -= time.perf_counter() - started

            difference = self.difference(trials[position], env)
            age += 1
            if difference is None:
                continue
            if not difference.slight:
                return FailedReplay(position, difference)
            if first_slight is None:
                first_slight = FailedReplay(position, difference)
        return first_slight

    def at_consecutive_ages(
        self, trials: Sequence[Trial], env: Copy, *, steps: int
    ) -> FailedReplay | None:
        """If the env counts its resets, replay the longest trial many times in a row.

        It may do something in every k-th episode, late in that episode. Ageing would miss that,
        since it replays long trials at only a few ages. Returns the first plain difference.
        """
        position = max(range(len(trials)), key=lambda index: len(trials[index]))
        trial = trials[position]
        env.start(trial.seeds)
        before = env.counters()
        env.start(trial.seeds)
        if env.counters() == before:
            return None
        for _ in range(min(steps // len(trial), CONSECUTIVE_REPLAYS)):
            difference = self.difference(trial, env)
            if difference is not None and not difference.slight:
                return FailedReplay(position, difference)
        return None

    def refuse_memory(self, trials: Sequence[Trial], env: Copy, pairs: Iterable[Pair]) -> None:
        """Given that a replay has differed, raise unless the cause is noise.

        Memory shows as a pattern in many replays. If it has none, as with a list of random prices,
        it shows when both envs of a pair differ from the record in the very same ways. Pass
        ``pairs`` as a generator, so that they are made only if they are needed.
        """
        meter = self._meter
        round_length = sum(map(len, trials))
        if not meter.affords(_FEWEST_PLAYS * _FEWEST_ROUNDS * round_length):
            raise ValueError(
                "the env did not repeat an episode from its seed, and the budget leaves too few "
                "steps to find out why; give more transitions, or a number of episodes"
            )
        share = (meter.limit - meter.spent) / _PLAYS_OF_A_ROUND
        stop_at = meter.spent + min(_MOST_STEPS_FOR_ROUNDS, share)
        rounds = play_rounds(
            lambda: self._round(trials, env),
            fewest=_FEWEST_ROUNDS,
            most=_MOST_ROUNDS,
            is_affordable=lambda: meter.spent < stop_at,
        )
        if shows_memory(rounds) or any(
            self._vary_in_step(trials, pair, len(rounds)) for pair in pairs
        ):
            raise ValueError(self._memory_message())

    def agrees_side_by_side(self, trials: Sequence[Trial], lanes: Lanes) -> bool:
        """Whether the trials come out the same when each starts while others are running."""
        lanes.load([trial.seeds for trial in trials])
        # Each busy lane's trial, and the steps that it has taken.
        running: dict[int, tuple[Trial, int]] = {}
        starts_at_once = len(trials) if lanes.in_rounds else 1
        try:
            while lanes.can_start() or running:
                if lanes.can_start():
                    for place, lane, observation in zip(*lanes.start(starts_at_once), strict=True):
                        if not same(observation, trials[place].step_records[0].observation):
                            return False
                        running[int(lane)] = (trials[place], 0)
                if not self._step_agrees(running, lanes):
                    return False
        except Exception:  # each of these episodes ran without error when it was alone
            return False
        return True

    def cost_remembers(self, trials: Sequence[Trial]) -> bool:
        """Whether a cost function gives other costs for the recorded steps in another order.

        The trials must have kept their infos.
        """
        step_records = [step_record for trial in trials for step_record in trial.step_records]
        for index in np.random.default_rng(0).permutation(len(step_records)):
            step_record = step_records[index]
            values = self._signal_values(
                step_record,
                step_record.reward,
                step_record.following,
                step_record.terminated,
                step_record.info,
            )
            if not close(values, step_record.values):
                return True
        return False

    def _step_difference(
        self, step_record: StepRecord, step: int, transition: Transition
    ) -> Difference | None:
        """How a transition differs from the ``moment`` that was recorded at that step."""
        observation, reward, terminated, truncated, info = transition
        values = self._signal_values(step_record, reward, observation, terminated, info)
        ends_alike = (terminated, truncated) == (step_record.terminated, step_record.truncated)
        observes_alike = same(observation, step_record.following)
        if ends_alike and observes_alike and values == step_record.values:
            return None
        is_rounding = ends_alike and close(
            [observation, values], [step_record.following, step_record.values]
        )
        # A contact that is solved in another order can move a body far in one step.
        may_be_solver = self._has_solver and not observes_alike
        given = [observation, values, terminated, truncated]
        return Difference.at(step + 1, given, slight=is_rounding or may_be_solver)

    def _signal_values(
        self,
        step_record: StepRecord,
        reward: float,
        following: Observation,
        terminated: bool,
        info: Info,
    ) -> list[float]:
        """Each signal's value, had the moment's action had this result. The lead's comes first."""
        task = self._task
        # The episode loops read the lead last, and functions that share state would notice.
        tracks = (*task.others, task.lead)
        *others, lead = task.read(
            tracks, step_record.observation, step_record.action, reward, following, terminated, info
        )
        return [lead, *others]

    def _round(self, trials: Sequence[Trial], env: Copy) -> Round:
        return tuple(self.difference(trial, env) for trial in trials)

    def _vary_in_step(self, trials: Sequence[Trial], pair: Pair, rounds: int) -> bool:
        """Whether the two agree in every round, though the rounds differ. Noise would not."""
        one, other = pair
        round_length = sum(map(len, trials))
        outcomes = set()
        for _ in range(rounds):
            if not self._meter.affords(2 * round_length):
                return False
            outcome = self._round(trials, one)
            if outcome != self._round(trials, other):
                return False
            outcomes.add(outcome)
        return len(outcomes) > 1

    def _step_agrees(self, running: dict[int, tuple[Trial, int]], lanes: Lanes) -> bool:
        """Step every running trial and compare it. Move each on, and drop those that are over."""
        busy = list(running)
        actions = [trial.step_records[step].action for trial, step in running.values()]
        result = lanes.step(np.array(busy), stacked(self._task.policy.spaces.action, actions))
        self._meter.add(len(busy))
        transitions = zip(
            singles(result.observations),
            result.rewards.tolist(),
            result.terminated.tolist(),
            result.truncated.tolist(),
            result.infos,
            strict=True,
        )
        for lane, transition in zip(busy, transitions, strict=True):
            trial, step = running[lane]
            if self._step_difference(trial.step_records[step], step, transition) is not None:
                return False
            if step + 1 < len(trial):
                running[lane] = (trial, step + 1)
            else:
                del running[lane]
                lanes.release(np.array([lane]))
        return True

    def _memory_message(self) -> str:
        message = (
            "the env carries something from one episode to the next: the same seed and actions "
            "give another episode after more resets. If reset() walks through scenarios or follows "
            "a curriculum, draw the scenario from self.np_random instead, or fix the level; "
            "otherwise make reset() clear what it keeps, and seed any generator of its own"
        )
        if self._task.calls_functions:
            message += ". If the memory is in the cost function, give that a reset() method"
        return message


def duplicates_of(env: Copy) -> Iterator[Pair]:
    """A pair of envs in the state of this one, if it can be copied."""
    one = env.duplicate()
    other = env.duplicate()
    if one is not None and other is not None:
        yield one, other


def _ages(replays: int) -> list[int]:
    """The age of the env at each replay: every age at first if there are enough, then sparser."""
    consecutive = _EVERY_AGE_BELOW if replays > _EVERY_AGE_BELOW else 0
    fractions = np.linspace(0, 1, replays - consecutive) ** 2
    later = consecutive + fractions * (_OLDEST_AGE - consecutive)
    return [*range(consecutive), *later.astype(int).tolist()]
