"""`Inquiry`: running the trials, and putting each question about a shortcut to them."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import count

from evaluators.collect.checks import unseeded
from evaluators.collect.checks.env import EnvChecks
from evaluators.collect.checks.policy import Insulated, PolicyChecks
from evaluators.collect.checks.trials import Difference, Meter, Trial, record
from evaluators.collect.checks.wiping import refuse_wiping
from evaluators.collect.checks.witness import Timing, Witness, doubles
from evaluators.collect.task import Task
from evaluators.results.collection import Check, Reason
from evaluators.seeding.seeds import Seeds, Stream, seeds_of
from evaluators.simulators.base import Copies, Copy, Lanes
from evaluators.simulators.local import LocalCopy
from evaluators.simulators.simulator import Simulator

_FEWEST_TRIALS, _MOST_TRIALS = 3, 8
_ENOUGH_STEPS = 300  # of trials, after which only the fewest are run, and only their beginnings
_LONGEST_TRIAL, _SHORT_TRIAL, _BRIEF_TRIAL = 1000, 100, 32
_STEPS_FOR_AGEING = 1000
_AGEING_SECONDS, _AGEING_EPISODES = 0.03, 1  # resets get the time of whichever is longer
_PARTS_OF_A_BUDGET = 100  # trials get one part, ageing four, and finding a cause up to forty


class Inquiry:
    """What the trials show. Call `examine` first.

    Attributes
    ----------
    passed, reasons
        The checks that passed, and what the others found.
    reusable
        Whether one env can stand for every new one.
    """

    def __init__(self, task: Task, simulator: Simulator, seed: int, budget: int | None) -> None:
        self.task, self.simulator, self._seed = task, simulator, seed
        each = simulator.given if simulator.lockstep else 1
        self._part = math.inf if budget is None else budget // (_PARTS_OF_A_BUDGET * each)
        self.meter = Meter(each, math.inf if budget is None else budget // 2)
        self.trials: list[Trial] = []
        self.passed: list[Check] = []
        self.reasons: list[Reason] = []
        self.env_repeats = self.policy_repeats = self.reusable = False
        self.policy_draws = self.policy_reads_env = False
        self._seconds = 0.0
        # The least seconds for a step: of a trial, and of a replay of its actions.
        self._trial_step = self._replayed_step = math.inf

    @property
    def is_affordable(self) -> bool:
        return self._part >= _FEWEST_TRIALS

    @property
    def witness(self) -> Witness:
        return Witness(
            self.task,
            self.trials,
            of_env=self.env_repeats,
            of_policy=self.policy_repeats,
            together=self.policy_reads_env,
            rebuilds=self.simulator.builds and not self.reusable,
            has_solver=self.simulator.profile.has_solver,
            step_cost=self.meter.each,
            timing=self._timing,
        )

    def examine(self, *, may_reuse: bool) -> None:
        """Find whether the env and the policy repeat themselves, and refuse any that remembers."""
        with closing(self.simulator.copies(reuse=True)) as used:
            if self.task.policy.reset is not None:
                refuse_wiping(self.task, lambda task: self._first_trial(task, used))
            self.trials = self._recorded(used)
            self._adopt_candidates(used)
            policy = PolicyChecks(self.task.policy)
            policy_agrees = not any(policy.in_another_order(self.trials))
            if policy.drew:
                self.policy_draws = True
                self.task = replace(self.task, policy=Insulated(self.task.policy))
                self.trials = self._recorded(used)
                policy = PolicyChecks(self.task.policy)
                policy_agrees = not any(policy.in_another_order(self.trials))
            self._examine_used_env(used)
            self._examine_policy(policy, policy_agrees, used)
        if self.simulator.builds:
            self._examine_builds(may_reuse)
        self._refuse_random_vector()

    def copies_stay_apart(self, lanes: Lanes) -> bool:
        with closing(lanes):
            return self._env.agree_side_by_side(self.trials, lanes)

    def policy_interleaves(self) -> bool:
        """Whether the policy can follow several episodes at once, if shown one row at a time."""
        if not self.policy_repeats or self.policy_reads_env:
            return False
        if self.task.policy.reset is not None:  # it says itself that it has memory
            return False
        if self.task.policy.standard:
            return True
        return PolicyChecks(self.task.policy).agrees_together(self.trials, batched=False)

    def policy_batches(self) -> bool:
        """Ask only if it interleaves, since a batch could leave other memory in a strange shape."""
        return PolicyChecks(self.task.policy).agrees_together(self.trials, batched=True)

    def cost_remembers(self) -> bool:
        if any(track.reader.reset is not None for track in self.task.tracks):
            return True
        # Elsewhere, memory shows when the env is replayed side by side.
        return self._keeps_infos and self._env.cost_remembers(self.trials)

    @property
    def _env(self) -> EnvChecks:
        has_solver = self.simulator.profile.has_solver
        return EnvChecks(
            self.task, self.meter, has_solver=has_solver, with_policy=self.policy_reads_env
        )

    @property
    def _timing(self) -> Timing:
        if not self.trials:
            return Timing()
        lengths = [len(trial) for trial in self.trials]
        whole = [len(trial) for trial in self.trials if trial.ended]
        length = sum(whole) / len(whole) if whole else max(lengths)
        env = min(self._replayed_step, self._trial_step)
        return Timing(length * env, length * (self._trial_step - env))

    @property
    def _keeps_infos(self) -> bool:
        return self.simulator.lockstep and self.task.calls_functions

    def _recorded(self, copies: Copies) -> list[Trial]:
        simulator = self.simulator
        is_known = simulator.is_bare or simulator.ignores_seeds
        brief = is_known and self.task.policy.standard and not self.task.calls_functions
        steps = min(_BRIEF_TRIAL if brief else _LONGEST_TRIAL, self._part // _FEWEST_TRIALS)
        enough = 0 if brief else min(_ENOUGH_STEPS, self._part)
        each_copy = 0 if is_known or simulator.lockstep else simulator.given
        trials: list[Trial] = []
        started = time.perf_counter()
        for seeds in self._trial_seeds():
            began = time.perf_counter()
            trial = record(self.task, copies, seeds, int(steps), keep_infos=self._keeps_infos)
            self._trial_step = min(self._trial_step, (time.perf_counter() - began) / len(trial))
            trials.append(trial)
            self.meter.add(len(trial))
            is_enough = sum(map(len, trials)) >= enough
            every_copy_ran = len(trials) >= each_copy or self.meter.spent >= 2 * self._part
            if len(trials) >= (_FEWEST_TRIALS if is_enough else _MOST_TRIALS) and every_copy_ran:
                break
            if is_enough:
                steps = min(steps, _SHORT_TRIAL)
        self._seconds = (time.perf_counter() - started) / len(trials)
        return trials

    def _adopt_candidates(self, used: Copies) -> None:
        """Add the signals that the trials met, unless they alone would keep a trial from repeating.

        Nobody asked for them, so a count that the env keeps across episodes is left out.
        """
        given = {name for trial in self.trials for name in trial.given}
        if not given:
            return
        plain = self.task, self.trials
        did_repeat = not self.simulator.ignores_seeds and self._replay_on(used)
        self.task = self.task.adopting(given)
        self.trials = self._recorded(used)
        if did_repeat and not self._replay_on(used):
            self.task, self.trials = plain

    def _first_trial(self, task: Task, copies: Copies) -> Trial:
        trial = record(task, copies, next(self._trial_seeds()), int(min(_SHORT_TRIAL, self._part)))
        self.meter.add(len(trial))
        return trial

    def _trial_seeds(self) -> Iterator[Seeds]:
        """Seeds that draw the user's copies in turn, so that trials can run side by side."""
        given, turn, at_once = self.simulator.given, 0, max(self.simulator.given, _MOST_TRIALS)
        for first in count(0, at_once):
            for seeds in seeds_of(self._seed, Stream.TRIAL, first, at_once):
                if self.simulator.ignores_seeds or seeds.copy_among(given) == turn % given:
                    turn += 1
                    yield seeds

    def _examine_used_env(self, used: Copies) -> None:
        """Whether an env does what it did before, however many episodes it has run since."""
        simulator = self.simulator
        if simulator.ignores_seeds:
            self.reasons.append(Reason.ENV_NOT_REPRODUCED)
            return
        if simulator.is_bare and not self.task.calls_functions:  # its code is known to forget
            self.env_repeats = True
            return
        by_copy: dict[int, list[Trial]] = {}
        for trial in self.trials:
            by_copy.setdefault(trial.seeds.copy_among(simulator.given), []).append(trial)
        # The copies of a native env age together.
        groups = list(by_copy.values())[: 1 if simulator.lockstep else None]
        for index, own in enumerate(groups):
            share = 1 / len(groups) if index else 1
            if reason := self._examine_copy(own, used.copy_for(own[0].seeds), share):
                self.reasons.append(reason)
                return
        self.env_repeats = True
        self.passed.append(Check.ENV_FORGETS)

    def _examine_copy(self, own: list[Trial], copy: Copy, share: float) -> Reason | None:
        """Why a copy does not repeat its own trials, if it does not. ``share`` is of the effort."""
        steps = int(share * min(_STEPS_FOR_AGEING, 4 * self._part))
        patience = share * max(_AGEING_SECONDS, _AGEING_EPISODES * self._seconds)

        def aged() -> tuple[int, Difference] | None:
            return self._env.while_ageing(own, copy, steps, patience)

        differed = aged()
        if differed and not self.task.policy.standard and not self.policy_reads_env:
            # The cost may read the policy's state, or the policy draw from the env's generator.
            self.policy_reads_env = True
            if aged():
                self.policy_reads_env = False
            else:
                differed = None
        if differed is None:
            if not self.simulator.lockstep:
                unseeded.refuse_fixed_seed(self.trials, copy, self.meter)
                unseeded.refuse_rewinding(own, copy, self.meter, steps // 4)
            return None
        index, difference = differed
        if difference.slight:
            return Reason.ROUNDING_CARRIES_OVER
        self._env.refuse_memory([own[index - 1], own[index]], copy, lambda: self._pairs(copy))
        return Reason.ENV_NOT_REPRODUCED

    def _pairs(self, copy: Copy) -> Iterator[Sequence[Copy]]:
        yield from doubles(copy)
        if self.simulator.builds:
            seeds = self.trials[0].seeds
            with closing(self.simulator.copies(reuse=True)) as new:
                yield new.copy_for(seeds, lane=0), new.copy_for(seeds, lane=1)

    def _examine_policy(self, checks: PolicyChecks, agrees: bool, used: Copies) -> None:
        if (not agrees or self.policy_reads_env) and self.env_repeats and self._with_env(used):
            agrees = self.policy_reads_env = True
        if not agrees:
            checks.refuse_memory(self.trials)
        self.policy_repeats = agrees and not checks.used_entropy
        if self.policy_repeats:
            self.passed.append(Check.POLICY_FORGETS)
        else:
            self.reasons.append(Reason.POLICY_NOT_REPRODUCED)

    def _with_env(self, used: Copies) -> bool:
        """A scripted expert may read the env's state, and so can only be replayed with it."""
        env = EnvChecks(self.task, self.meter, with_policy=True)
        half = self.trials[0].first(max(len(self.trials[0]) // 2, 1))
        return not any(
            env.difference(trial, used.copy_for(trial.seeds))
            for trial in (half, *reversed(self.trials))
        )

    def _examine_builds(self, may_reuse: bool) -> None:
        """Whether a new env does what the used one did; if not, whether new ones agree."""
        if Reason.ENV_NOT_REPRODUCED in self.reasons:
            return
        with closing(self.simulator.copies(reuse=False)) as new:
            if self.env_repeats and self._replay_on(new):
                self.passed.append(Check.BUILDS_AGREE)
                draws = self.simulator.draws_when_built or self._draws_at_first_reset(new)
                self.reusable = may_reuse and not draws
                if draws:
                    self.reasons.append(Reason.DRAWS_WHEN_BUILT)
                return
            if self.env_repeats:
                self.reasons.append(Reason.BUILDS_DIFFER)
            self.trials = self._recorded(new)
            self.env_repeats = self._replay_on(new)
        if self.env_repeats:
            self.passed.append(Check.BUILDS_AGREE)

    def _draws_at_first_reset(self, new: Copies) -> bool:
        seeds = self.trials[0].seeds
        copy = new.copy_for(seeds)
        return isinstance(copy, LocalCopy) and copy.draws_at_first_reset(seeds)

    def _refuse_random_vector(self) -> None:
        """A factory's vector env is built once, so a few draws would stand for all."""
        if self.simulator.built_again is None or not self.env_repeats or self.policy_reads_env:
            return
        with self.simulator.built_again() as other:
            if self._replay_on(other.copies(reuse=True)):
                return
        raise ValueError(
            "the factory returns a vector env whose copies differ each time it is called, and a "
            "few of them cannot stand for all. Return a single env, so that each episode gets its "
            "own; or pass the vector env built, to certify just those copies"
        )

    def _replay_on(self, copies: Copies) -> bool:
        for trial in reversed(self.trials):
            copy, began = copies.copy_for(trial.seeds), time.perf_counter()
            if self._env.difference(trial, copy):
                return False
            seconds = time.perf_counter() - began
            self._replayed_step = min(self._replayed_step, seconds / len(trial))
        return True
