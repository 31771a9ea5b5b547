"""Replaying recorded observations on the policy."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from itertools import count
from typing import Any

import numpy as np

from evaluators.collect.checks import chance
from evaluators.collect.checks.repeats import Round, repeated, shows_memory
from evaluators.collect.checks.trials import Difference, Trial, close, numbers
from evaluators.data.batches import singles, stacked
from evaluators.policies.base import ActAlone, ActTogether, Policy, Rows, round_size, row_by_row
from evaluators.seeding.generators import DrawWatch, Saved, seed_each, seed_globals
from evaluators.seeding.seeds import Seeds
from evaluators.simulators.blame import blame

_ALONE_ROUNDING = 1e-6
_BATCH_ROUNDING = 1e-3  # a network's sums are taken in another order, in single precision
_STEPS_IF_STANDARD = 8
_FEWEST_ROUNDS, _MOST_ROUNDS = 32, 64
_ONE_STEP_EPISODES = 256


class Insulated(Policy):
    """A policy whose draws from shared generators leave those as they were, for the env.

    Each call has seeds of its own, so its actions and the env's steps can be replayed apart.
    """

    batches = False

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy.spaces, policy.facts)
        self._policy, self.needs_masks = policy, policy.needs_masks

    def for_lanes(self, width: int) -> ActTogether:
        return row_by_row(self)

    def for_episode(self, seeds: Seeds) -> ActAlone:
        calls = count(seeds.policy)

        def insulated(function: Callable[..., Any], *arguments: Any) -> Any:
            saved, seed = Saved.with_globals(self._policy.generators), next(calls) % 2**64
            seed_globals(seed * (2**32 + 1) % 2**64)  # so that both halves change
            seed_each(self._policy.generators, seed, "policy")
            try:
                return function(*arguments)
            finally:
                saved.restore()

        act = insulated(self._policy.for_episode, seeds)
        return lambda *arguments: insulated(act, *arguments)

    def acting(self) -> AbstractContextManager[None]:
        return self._policy.acting()


class PolicyChecks:
    """After any replay, ``drew`` and ``used_entropy`` say where the policy got random numbers."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.drew = self.used_entropy = False

    def difference(self, trial: Trial) -> Difference | None:
        """Show the policy a trial's observations, and stop at the first action that differs."""
        age = None
        try:
            seed_globals(trial.seeds.shared)
            with DrawWatch() as starting:
                act = self.policy.for_episode(trial.seeds)
            with DrawWatch(self.policy.generators) as acting:
                found = None
                for age, moment in enumerate(self._shortened(trial).moments):
                    action = act(moment.observation, moment.fresh, moment.mask)
                    if not close(action, moment.action, _ALONE_ROUNDING):
                        found = Difference.at(age, action)
                        break
        except Exception as error:
            blame(error, trial.seeds, age)
            raise
        self.drew |= starting.seeded_draws() or acting.seeded_draws()
        self.used_entropy |= starting.used_entropy() or acting.used_entropy()
        return found

    def in_another_order(self, trials: Sequence[Trial]) -> Round:
        """Replay every trial after a history other than its own, half an episode among them."""
        half = trials[0].first(max(len(trials[0]) // 2, 1))
        return tuple(map(self.difference, [half, *reversed(trials)]))

    def refuse_memory(self, trials: Sequence[Trial]) -> None:
        """Given replays that differ, raise unless the cause is noise."""
        rounds = repeated(lambda: self.in_another_order(trials), _FEWEST_ROUNDS, _MOST_ROUNDS)
        if shows_memory(rounds) or self._first_actions_drift(trials[0]):
            raise ValueError(
                "the policy carries something from one episode to the next: the same observations "
                "and seeds give other actions after other episodes. Pass an object with a reset() "
                "method that clears its memory, which is called before each episode (the object "
                "itself, with a __call__, and not one of its methods). If it learns as it acts, "
                "freeze it; if it only draws noise, take that from a parameter rng"
            )

    def _first_actions_drift(self, trial: Trial) -> bool:
        """Noise with memory, such as Ornstein–Uhlenbeck's, shows in one-step episodes."""
        moment, values = trial.moments[0], []
        for _ in range(_ONE_STEP_EPISODES):
            seed_globals(trial.seeds.shared)
            action = self.policy.for_episode(trial.seeds)(moment.observation, True, moment.mask)
            values.append(numbers(action).sum())
        return chance.drifts(np.array(values))

    def agrees_together(self, trials: Sequence[Trial], *, batched: bool) -> bool:
        """Whether it takes the same actions when it follows all the trials at once.

        They start one step apart, so that each begins beside others that are under way.
        """
        trials = [self._shortened(trial) for trial in trials]
        space = self.policy.spaces.observation
        try:
            width = round_size(len(trials))
            act = self.policy.for_lanes(width) if batched else row_by_row(self.policy)
            for tick in range(max(lane + len(trial) for lane, trial in enumerate(trials))):
                lanes = [i for i, trial in enumerate(trials) if 0 <= tick - i < len(trial)]
                moments = [trials[lane].moments[tick - lane] for lane in lanes]
                rows = Rows(
                    stacked(space, [moment.observation for moment in moments]),
                    np.array(lanes),
                    np.array([trials[lane].seeds.policy for lane in lanes], dtype=np.uint64),
                    tick - np.array(lanes),
                    np.array([moment.fresh for moment in moments]),
                    np.array([m.mask for m in moments]) if self.policy.needs_masks else None,
                )
                pairs = zip(singles(act(rows)), moments, strict=True)
                if not all(close(action, m.action, _BATCH_ROUNDING) for action, m in pairs):
                    return False
        except Exception:  # each of these episodes ran without error when it was alone
            return False
        return True

    def _shortened(self, trial: Trial) -> Trial:
        return trial.first(_STEPS_IF_STANDARD) if self.policy.standard else trial
