"""`Preflight`: the checks that come before a run, and what they find."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

from evaluators.collect.checks import seed_use
from evaluators.collect.checks.env_replay import (
    CONSECUTIVE_REPLAYS,
    EnvReplay,
    FailedReplay,
    Pair,
    duplicates_of,
)
from evaluators.collect.checks.policy_replay import POLICY_MEMORY, IsolatedPolicy, PolicyReplay
from evaluators.collect.checks.policy_reset import refuse_erasing_reset
from evaluators.collect.checks.rechecks import Rechecks, Timing
from evaluators.collect.checks.recorder import FEWEST_TRIALS, TrialRecorder
from evaluators.collect.checks.trials import Meter, Trial, in_another_order
from evaluators.collect.task import Task
from evaluators.results.collection import Check, Reason
from evaluators.simulators.base import Copies, Copy, Lanes
from evaluators.simulators.local import LocalCopy
from evaluators.simulators.simulator import Simulator

#: A budget is cut into this many parts. The trials get one, and all checks together at most half.
_PARTS_OF_A_BUDGET = 100
#: The steps for ageing one copy, and the most parts of a budget that they may take.
_STEPS_FOR_AGEING = 1000
_PARTS_FOR_AGEING = 4
#: An env that counts its resets gets this many times the steps, within as many parts again.
_EFFORT_FOR_COUNTERS = 10
#: Ageing by resets alone gets this long, or the time of one trial if that is longer.
_SECONDS_FOR_AGEING = 0.03


class Preflight:
    """Records trials, refuses an env or a policy with memory, and says which shortcuts are safe.

    Call `run` first. Until then it claims nothing, which leaves only the plain run.

    Attributes
    ----------
    task
        As the trials ran it, with any candidate signals that they met.
    passed, reasons
        The checks that have passed, and the reasons found not to take a shortcut.
    env_repeats, policy_repeats
        Whether each follows from its seeds alone.
    reusable
        Whether one env can stand for every new one.
    policy_draws
        Whether the policy draws from generators that episodes side by side would share.
    policy_reads_env
        Whether it shares state with the env or the cost, so that they replay only together.
    """

    def __init__(self, task: Task, simulator: Simulator, seed: int, budget: int | None) -> None:
        self.task = task
        self.passed: list[Check] = []
        self.reasons: list[Reason] = []
        self.env_repeats = False
        self.policy_repeats = False
        self.reusable = False
        self.policy_draws = False
        self.policy_reads_env = False

        step_cost = simulator.given if simulator.lockstep else 1
        self.meter = Meter(step_cost)
        self._steps_in_a_part = math.inf
        if budget is not None:
            self.meter.limit = budget // 2
            self._steps_in_a_part = budget // (_PARTS_OF_A_BUDGET * step_cost)

        self._simulator = simulator
        self._recorder = TrialRecorder(simulator, seed, self.meter, self._steps_in_a_part)
        self._trials: list[Trial] = []
        self._seconds_per_replayed_step = math.inf

    @property
    def is_affordable(self) -> bool:
        """Whether the budget leaves a step for each trial."""
        return self._steps_in_a_part >= FEWEST_TRIALS

    def run(self, *, may_reuse: bool) -> None:
        """Find whether the env and the policy repeat themselves, and refuse any with memory."""
        with closing(self._simulator.copies(reuse=True)) as used:
            refuse_erasing_reset(self.task, lambda task: self._recorder.short_trial(task, used))
            self._check_for_memory(used)
        if self._simulator.builds:
            self._check_new_envs(may_reuse)
        self._refuse_random_vector_env()

    def copies_stay_apart(self, lanes: Lanes) -> bool:
        """Whether these lanes give the trials as they were when alone. Closes the lanes."""
        with closing(lanes):
            return self._env_replay().agrees_side_by_side(self._trials, lanes)

    def policy_interleaves(self) -> bool:
        """Whether the policy can follow several episodes at once, if shown one row at a time."""
        policy = self.task.policy
        if not self.policy_repeats or self.policy_reads_env:
            return False
        if policy.reset is not None:  # it says itself that it has memory
            return False
        if policy.standard:
            return True
        return PolicyReplay(policy).agrees_side_by_side(self._trials, batched=False)

    def policy_batches(self) -> bool:
        """Whether it can also be shown all their rows in one call."""
        # Only if it interleaves, since a batch could leave other memory in a strange shape.
        if not self.policy_interleaves():
            return False
        replay = PolicyReplay(self.task.policy)
        if not replay.agrees_side_by_side(self._trials, batched=True):
            return False
        return replay.agrees_on_unusual_rows(self._trials)

    def cost_remembers(self) -> bool:
        """Whether a signal's function has the means to remember a step, or is seen to."""
        if any(track.reader.may_remember for track in self.task.tracks):
            return True
        return self._must_replay_costs and self._env_replay().cost_remembers(self._trials)

    def rechecks(self) -> Rechecks:
        """What the checks during the run need."""
        return Rechecks(
            self.task,
            self._trials,
            of_env=self.env_repeats,
            of_policy=self.policy_repeats,
            policy_reads_env=self.policy_reads_env,
            rebuilds=self._simulator.builds and not self.reusable,
            has_solver=self._simulator.profile.has_solver,
            step_cost=self.meter.each,
            timing=self._timing(),
        )

    def _check_for_memory(self, used: Copies) -> None:
        """Record the trials on these copies, and replay them on the same copies and the policy."""
        self._record(used)
        first_task = self.task
        first_trial = self._trials[0]
        self._adopt_candidates(used)

        policy = PolicyReplay(self.task.policy)
        policy_agrees = policy.agrees_in_another_order(self._trials)
        first_trial_repeats = True
        if policy.drew:
            # Its draws moved the env's, so neither can be replayed alone until they are isolated.
            # That takes new trials, which would not show what the very first one used up.
            if not policy_agrees:
                first_trial_repeats = self._repeats_together(first_task, first_trial, used)
            self.policy_draws = True
            self.task = replace(self.task, policy=IsolatedPolicy(self.task.policy))
            self._record(used)
            policy = PolicyReplay(self.task.policy)
            policy_agrees = policy.agrees_in_another_order(self._trials)

        self._check_env_forgets(used)
        self._check_policy_forgets(policy, policy_agrees, used)
        has_no_noise = self.env_repeats and self.policy_repeats
        if has_no_noise and not first_trial_repeats:
            raise ValueError(POLICY_MEMORY)

    # The trials

    @property
    def _must_replay_costs(self) -> bool:
        """A batched cost's memory shows in a replay side by side, which a native env never gets."""
        return self._simulator.lockstep and self.task.calls_functions

    def _record(self, copies: Copies) -> None:
        self._trials = self._recorder.trials(self.task, copies, keep_infos=self._must_replay_costs)

    def _adopt_candidates(self, used: Copies) -> None:
        """Add the signals that the trials met, unless that changes whether the trials repeat.

        Nobody asked for them, so a count that the env keeps across episodes is left out. And if
        only the new trials repeat, the first used something up, and must be kept to show it.
        """
        met = {name for trial in self._trials for name in trial.candidates_met}
        if not met:
            return
        earlier_task = self.task
        earlier_trials = self._trials
        did_repeat = self._what_repeats(used)
        self.task = self.task.adopting(met)
        self._record(used)
        if self._what_repeats(used) != did_repeat:
            self.task = earlier_task
            self._trials = earlier_trials

    def _what_repeats(self, used: Copies) -> tuple[bool, bool]:
        """Whether the env repeats the trials once, and whether the policy does."""
        of_env = not self._simulator.ignores_seeds and self._repeat_on(used)
        return of_env, PolicyReplay(self.task.policy).agrees_in_another_order(self._trials)

    def _env_replay(self) -> EnvReplay:
        return EnvReplay(
            self.task,
            self.meter,
            has_solver=self._simulator.profile.has_solver,
            with_policy=self.policy_reads_env,
        )

    def _repeat_on(self, copies: Copies) -> bool:
        """Whether every trial comes out as it did, on these copies and in reverse order."""
        replay = self._env_replay()
        for trial in reversed(self._trials):
            copy = copies.copy_for(trial.seeds)
            started = time.perf_counter()
            if replay.difference(trial, copy) is not None:
                return False
            per_step = (time.perf_counter() - started) / len(trial)
            self._seconds_per_replayed_step = min(self._seconds_per_replayed_step, per_step)
        return True

    def _timing(self) -> Timing:
        if not self._trials:
            return Timing()
        whole = [len(trial) for trial in self._trials if trial.ended]
        length = sum(whole) / len(whole) if whole else max(map(len, self._trials))
        # A replay leaves out the policy, whose time is therefore the rest.
        both = self._recorder.seconds_per_step
        env = min(self._seconds_per_replayed_step, both)
        return Timing(env=length * env, policy=length * (both - env))

    # Memory in the env

    def _check_env_forgets(self, used: Copies) -> None:
        """Find whether each copy does what it did before, however many episodes it runs."""
        simulator = self._simulator
        if simulator.ignores_seeds:
            self.reasons.append(Reason.ENV_NOT_REPRODUCED)
            return
        if simulator.is_bare and not self.task.calls_functions:  # its code is known to forget
            self.env_repeats = True
            return
        by_copy = defaultdict(list)
        for trial in self._trials:
            by_copy[trial.seeds.copy_among(simulator.given)].append(trial)
        groups = list(by_copy.values())
        if simulator.lockstep:  # its copies age together
            groups = groups[:1]
        for index, trials in enumerate(groups):
            # Copies are usually alike, so only the first gets the full effort.
            effort = 1 if index == 0 else 1 / len(groups)
            reason = self._check_copy(used.copy_for(trials[0].seeds), trials, effort)
            if reason is not None:
                self.reasons.append(reason)
                return
        self.env_repeats = True
        self.passed.append(Check.ENV_FORGETS)

    def _check_copy(self, copy: Copy, trials: list[Trial], effort: float) -> Reason | None:
        """Why a copy does not repeat its own trials, if it does not. Refuses one with memory."""
        steps = int(effort * min(_STEPS_FOR_AGEING, _PARTS_FOR_AGEING * self._steps_in_a_part))
        seconds = effort * max(_SECONDS_FOR_AGEING, self._recorder.seconds_per_trial)
        failed = self._age(copy, trials, steps, seconds)
        # Short trials have been replayed at that many ages already.
        has_long_trials = max(map(len, trials)) * CONSECUTIVE_REPLAYS > steps
        if failed is None and has_long_trials and effort == 1 and not self._simulator.lockstep:
            most = int(min(_EFFORT_FOR_COUNTERS * steps, _PARTS_FOR_AGEING * self._steps_in_a_part))
            failed = self._env_replay().at_consecutive_ages(trials, copy, steps=most)
        if failed is None:
            if not self._simulator.lockstep:  # whose copies have no seeds of their own
                seed_use.refuse_fixed_seed(self._trials, copy, self.meter)
                seed_use.refuse_rewinding(trials, copy, self.meter, steps // _PARTS_FOR_AGEING)
            return None
        if failed.difference.slight:
            return Reason.ROUNDING_CARRIES_OVER
        # What it remembers may have been left by the trial before the one that differed.
        suspects = [trials[failed.position - 1], trials[failed.position]]
        self._env_replay().refuse_memory(suspects, copy, self._pairs_like(copy))
        return Reason.ENV_NOT_REPRODUCED

    def _age(
        self, copy: Copy, trials: list[Trial], steps: int, seconds: float
    ) -> FailedReplay | None:
        """As `EnvReplay.while_ageing`, with a second try in which the policy acts too."""
        failed = self._env_replay().while_ageing(trials, copy, steps=steps, seconds=seconds)
        if failed is None or self.task.policy.standard or self.policy_reads_env:
            return failed
        # The cost may read the policy's state, or the policy draw from the env's generator.
        has_solver = self._simulator.profile.has_solver
        together = EnvReplay(self.task, self.meter, has_solver=has_solver, with_policy=True)
        if together.while_ageing(trials, copy, steps=steps, seconds=seconds) is not None:
            return failed
        self.policy_reads_env = True
        return None

    def _pairs_like(self, copy: Copy) -> Iterator[Pair]:
        """Pairs of envs in one state: two duplicates of this copy, and two new envs."""
        yield from duplicates_of(copy)
        if self._simulator.builds:
            seeds = self._trials[0].seeds
            with closing(self._simulator.copies(reuse=True)) as new:
                yield new.copy_for(seeds, lane=0), new.copy_for(seeds, lane=1)

    # Memory in the policy

    def _check_policy_forgets(self, policy: PolicyReplay, agrees: bool, used: Copies) -> None:
        """Find whether the policy repeats itself. ``agrees`` says if it did without the env."""
        may_need_env = not agrees or self.policy_reads_env
        if may_need_env and self.env_repeats and self._policy_agrees_with_env(used):
            agrees = True
            self.policy_reads_env = True
        if not agrees:
            policy.refuse_memory(self._trials)
        self.policy_repeats = agrees and not policy.used_entropy
        if self.policy_repeats:
            self.passed.append(Check.POLICY_FORGETS)
        else:
            self.reasons.append(Reason.POLICY_NOT_REPRODUCED)

    def _repeats_together(self, task: Task, trial: Trial, used: Copies) -> bool:
        """Whether a trial comes out as it did, but for rounding, with the policy acting in it."""
        has_solver = self._simulator.profile.has_solver
        together = EnvReplay(task, self.meter, has_solver=has_solver, with_policy=True)
        difference = together.difference(trial, used.copy_for(trial.seeds))
        return difference is None or difference.slight

    def _policy_agrees_with_env(self, used: Copies) -> bool:
        """A scripted expert may read the env's state, and so can only be replayed with it."""
        together = EnvReplay(self.task, self.meter, with_policy=True)
        return all(
            together.difference(trial, used.copy_for(trial.seeds)) is None
            for trial in in_another_order(self._trials)
        )

    # Envs that differ from build to build

    def _check_new_envs(self, may_reuse: bool) -> None:
        """Find whether a new env does what the used one did; if not, whether new ones agree."""
        if Reason.ENV_NOT_REPRODUCED in self.reasons:
            return
        with closing(self._simulator.copies(reuse=False)) as new:
            if self.env_repeats and self._repeat_on(new):
                self.passed.append(Check.BUILDS_AGREE)
                # A draw that the env keeps may matter too rarely for the trials to show it.
                if self._simulator.draws_when_built or self._draws_at_first_reset(new):
                    self.reasons.append(Reason.DRAWS_WHEN_BUILT)
                else:
                    self.reusable = may_reuse
                return
            if self.env_repeats:
                self.reasons.append(Reason.BUILDS_DIFFER)
            self._record(new)
            self.env_repeats = self._repeat_on(new)
        if self.env_repeats:
            self.passed.append(Check.BUILDS_AGREE)

    def _draws_at_first_reset(self, new: Copies) -> bool:
        seeds = self._trials[0].seeds
        copy = new.copy_for(seeds)
        assert isinstance(copy, LocalCopy)  # as `Simulator.builds` requires
        return copy.draws_at_first_reset(seeds)

    def _refuse_random_vector_env(self) -> None:
        """A factory's vector env is built once, so if it is random a few draws stand for all."""
        open_another = self._simulator.open_another
        if open_another is None or not self.env_repeats or self.policy_reads_env:
            return
        with open_another() as other:
            if self._repeat_on(other.copies(reuse=True)):
                return
        raise ValueError(
            "the factory returns a vector env whose copies differ each time it is called, and a "
            "few of them cannot stand for all. Return a single env, so that each episode gets its "
            "own; or pass the vector env built, to certify just those copies"
        )
