"""`Inquiry`: running the trials, and putting each question about a shortcut to them."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import count

from evaluators.collect.checks.env import EnvChecks
from evaluators.collect.checks.policy import Insulated, PolicyChecks
from evaluators.collect.checks.trials import Meter, Trial, record
from evaluators.collect.checks.witness import Witness, doubles
from evaluators.collect.task import Task
from evaluators.results.collection import Check, Reason
from evaluators.seeding.seeds import Seeds, Stream, seeds_of
from evaluators.simulators.base import Copies, Copy, Lanes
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
        )

    def examine(self, *, may_reuse: bool) -> None:
        """Find whether the env and the policy repeat themselves, and refuse any that remembers."""
        with closing(self.simulator.copies(reuse=True)) as used:
            self.trials = self._recorded(used)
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

    def copies_stay_apart(self, lanes: Lanes) -> bool:
        with closing(lanes):
            return self._env.agree_side_by_side(self.trials, lanes)

    def policy_interleaves(self) -> bool:
        """Whether the policy can follow several episodes at once, if shown one row at a time."""
        if not self.policy_repeats or self.policy_reads_env:
            return False
        if self.task.policy.standard:
            return True
        return PolicyChecks(self.task.policy).agrees_together(self.trials, batched=False)

    def policy_batches(self) -> bool:
        """Ask only if it interleaves, since a batch could leave other memory in a strange shape."""
        return PolicyChecks(self.task.policy).agrees_together(self.trials, batched=True)

    def cost_remembers(self) -> bool:
        cost = self.task.cost
        if cost.reset is not None:
            return True
        # Elsewhere, memory shows when the env is replayed side by side.
        return self._keeps_infos and self._env.cost_remembers(self.trials)

    @property
    def _env(self) -> EnvChecks:
        return EnvChecks(self.task, self.meter, has_solver=self.simulator.profile.has_solver)

    @property
    def _keeps_infos(self) -> bool:
        return self.simulator.lockstep and self.task.cost.is_function

    def _recorded(self, copies: Copies) -> list[Trial]:
        simulator = self.simulator
        is_known = simulator.is_bare or simulator.ignores_seeds
        brief = is_known and self.task.policy.standard and not self.task.cost.is_function
        steps = min(_BRIEF_TRIAL if brief else _LONGEST_TRIAL, self._part // _FEWEST_TRIALS)
        enough = 0 if brief else min(_ENOUGH_STEPS, self._part)
        trials: list[Trial] = []
        started = time.perf_counter()
        for seeds in self._trial_seeds():
            trial = record(self.task, copies, seeds, int(steps), keep_infos=self._keeps_infos)
            trials.append(trial)
            self.meter.add(len(trial))
            is_enough = sum(map(len, trials)) >= enough
            if len(trials) >= (_FEWEST_TRIALS if is_enough else _MOST_TRIALS):
                break
            if is_enough:
                steps = min(steps, _SHORT_TRIAL)
        self._seconds = (time.perf_counter() - started) / len(trials)
        return trials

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
        if simulator.is_bare and not self.task.cost.is_function:  # its code is known to forget
            self.env_repeats = True
            return
        own = [trial for trial in self.trials if trial.seeds.copy_among(simulator.given) == 0]
        copy = used.copy_for(own[0].seeds)
        steps = int(min(_STEPS_FOR_AGEING, 4 * self._part))
        patience = max(_AGEING_SECONDS, _AGEING_EPISODES * self._seconds)
        differed = self._env.while_ageing(own, copy, steps, patience)
        if differed is None:
            self._env.refuse_fixed_seed(self.trials, copy)
            self.env_repeats = True
            self.passed.append(Check.ENV_FORGETS)
            return
        index, difference = differed
        if difference.slight:
            self.reasons.append(Reason.ROUNDING_CARRIES_OVER)
            return
        self._env.refuse_memory([own[index - 1], own[index]], copy, lambda: self._pairs(copy))
        self.reasons.append(Reason.ENV_NOT_REPRODUCED)

    def _pairs(self, copy: Copy) -> Iterator[Sequence[Copy]]:
        yield from doubles(copy)
        if self.simulator.builds:
            seeds = self.trials[0].seeds
            with closing(self.simulator.copies(reuse=True)) as new:
                yield new.copy_for(seeds, lane=0), new.copy_for(seeds, lane=1)

    def _examine_policy(self, checks: PolicyChecks, agrees: bool, used: Copies) -> None:
        if not agrees and self.env_repeats and self._agrees_with_env(used):
            agrees = self.policy_reads_env = True
        if not agrees:
            checks.refuse_memory(self.trials)
        self.policy_repeats = agrees and not checks.used_entropy
        if self.policy_repeats:
            self.passed.append(Check.POLICY_FORGETS)
        else:
            self.reasons.append(Reason.POLICY_NOT_REPRODUCED)

    def _agrees_with_env(self, used: Copies) -> bool:
        """A scripted expert may read the env's state, and so can only be replayed with it."""
        act = self.task.policy.for_episode
        half = self.trials[0].first(max(len(self.trials[0]) // 2, 1))
        return not any(
            self._env.difference(trial, used.copy_for(trial.seeds), act=act)
            for trial in (half, *reversed(self.trials))
        )

    def _examine_builds(self, may_reuse: bool) -> None:
        """Whether a new env does what the used one did; if not, whether new ones agree."""
        if Reason.ENV_NOT_REPRODUCED in self.reasons:
            return
        with closing(self.simulator.copies(reuse=False)) as new:
            if self.env_repeats and self._replay_on(new):
                self.passed.append(Check.BUILDS_AGREE)
                self.reusable = may_reuse and not self.simulator.draws_when_built
                if self.simulator.draws_when_built:
                    self.reasons.append(Reason.DRAWS_WHEN_BUILT)
                return
            if self.env_repeats:
                self.reasons.append(Reason.BUILDS_DIFFER)
            self.trials = self._recorded(new)
            self.env_repeats = self._replay_on(new)
        if self.env_repeats:
            self.passed.append(Check.BUILDS_AGREE)

    def _replay_on(self, copies: Copies) -> bool:
        return not any(
            self._env.difference(trial, copies.copy_for(trial.seeds))
            for trial in reversed(self.trials)
        )
