"""Replaying the trials' observations on the policy.

This catches a policy whose memory outlasts an episode, or whose rows affect each other in a batch.
The same seeds and observations must give the same actions, in any order and beside any others.
Memory is refused. Anything else only makes the episodes run one at a time.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import count

import numpy as np

from evaluators.collect.checks import independence
from evaluators.collect.checks.comparing import Difference, close, numbers
from evaluators.collect.checks.noise_or_memory import Round, play_rounds, shows_memory
from evaluators.collect.checks.trials import Trial, in_another_order
from evaluators.data.batches import singles, stacked
from evaluators.policies.base import ActAlone, ActTogether, Policy, Rows, round_size, row_by_row
from evaluators.seeding.generators import DrawWatch, Saved, seed_each, seed_globals
from evaluators.seeding.seeds import Seeds
from evaluators.simulators.blame import blame
from mcp_gym.aliases import Action, Array, Observation

#: In a batch, a network's sums are taken in another order, in single precision.
_BATCH_ROUNDING = 1e-3
#: The steps of each trial that are replayed, if all the policy's code is known.
_STEPS_IF_STANDARD = 8

# Telling noise from memory.
_FEWEST_ROUNDS = 32
_MOST_ROUNDS = 64
_ONE_STEP_EPISODES = 256

POLICY_MEMORY = (
    "the policy carries something from one episode to the next: the same observations "
    "and seeds give other actions after other episodes. Pass an object with a reset() "
    "method that clears its memory, which is called before each episode (the object "
    "itself, with a __call__, and not one of its methods). If it learns as it acts, "
    "freeze it; if it only draws noise, take that from a parameter rng"
)


class PolicyReplay:
    """Replays trials on a policy.

    Attributes
    ----------
    drew
        Whether any replay has drawn from the global generators, or from one that the policy holds.
    used_entropy
        Whether any has taken random numbers from the system, which no seed reaches.
    """

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self.drew = False
        self.used_entropy = False

    def difference(self, trial: Trial) -> Difference | None:
        """Show the policy a trial's observations, and return the first other action if any."""
        difference = None
        step = None
        try:
            seed_globals(trial.seeds.shared)
            # Starting seeds the policy's own generators, so those are watched only afterwards.
            with DrawWatch() as starting:
                act = self._policy.for_episode(trial.seeds)
            with DrawWatch(self._policy.generators) as acting:
                for step, moment in enumerate(self._shortened(trial).moments):
                    action = act(moment.observation, moment.fresh, moment.mask)
                    if not close(action, moment.action):
                        difference = Difference.at(step, action)
                        break
        except Exception as error:
            blame(error, trial.seeds, step)
            raise
        self.drew |= starting.seeded_draws() or acting.seeded_draws()
        self.used_entropy |= starting.used_entropy() or acting.used_entropy()
        return difference

    def agrees_in_another_order(self, trials: Sequence[Trial]) -> bool:
        """Whether it takes the same actions in each trial after other episodes than before."""
        return all(difference is None for difference in self._round(trials))

    def agrees_side_by_side(self, trials: Sequence[Trial], *, batched: bool) -> bool:
        """Whether it takes the same actions when it follows all the trials at once.

        Trial ``i`` runs in lane ``i`` from tick ``i``, so each begins while others are under way.
        Unless ``batched``, the policy is shown one row at a time.
        """
        trials = [self._shortened(trial) for trial in trials]
        ticks = max(lane + len(trial) for lane, trial in enumerate(trials))
        try:
            if batched:
                act = self._policy.for_lanes(round_size(len(trials)))
            else:
                act = row_by_row(self._policy)
            for tick in range(ticks):
                rows, recorded = self._rows_at(tick, trials)
                for action, expected in zip(singles(act(rows)), recorded, strict=True):
                    if not close(action, expected, _BATCH_ROUNDING):
                        return False
        except Exception:  # each of these episodes ran without error when it was alone
            return False
        return True

    def refuse_memory(self, trials: Sequence[Trial]) -> None:
        """Given that a replay has differed, raise unless the cause is noise."""
        rounds = play_rounds(lambda: self._round(trials), fewest=_FEWEST_ROUNDS, most=_MOST_ROUNDS)
        if shows_memory(rounds) or self._first_actions_drift(trials[0]):
            raise ValueError(POLICY_MEMORY)

    def _round(self, trials: Sequence[Trial]) -> Round:
        return tuple(map(self.difference, in_another_order(trials)))

    def _first_actions_drift(self, trial: Trial) -> bool:
        """Noise with memory, such as Ornstein–Uhlenbeck's, shows in one-step episodes."""
        moment = trial.moments[0]
        totals = []
        for _ in range(_ONE_STEP_EPISODES):
            seed_globals(trial.seeds.shared)
            act = self._policy.for_episode(trial.seeds)
            action = act(moment.observation, True, moment.mask)
            totals.append(numbers(action).sum())
        return independence.drifts(np.array(totals))

    def _rows_at(self, tick: int, trials: Sequence[Trial]) -> tuple[Rows, list[Action]]:
        """What the policy is shown at one tick, and the actions that were recorded for it."""
        lanes = [lane for lane, trial in enumerate(trials) if 0 <= tick - lane < len(trial)]
        moments = [trials[lane].moments[tick - lane] for lane in lanes]
        masks = None
        if self._policy.needs_masks:
            masks = np.array([moment.mask for moment in moments])
        observations = [moment.observation for moment in moments]
        rows = Rows(
            observations=stacked(self._policy.spaces.observation, observations),
            lanes=np.array(lanes),
            seeds=np.array([trials[lane].seeds.policy for lane in lanes], dtype=np.uint64),
            ages=tick - np.array(lanes),
            fresh=np.array([moment.fresh for moment in moments]),
            masks=masks,
        )
        return rows, [moment.action for moment in moments]

    def _shortened(self, trial: Trial) -> Trial:
        return trial.first(_STEPS_IF_STANDARD) if self._policy.standard else trial


class IsolatedPolicy(Policy):
    """A policy whose draws from shared generators leave those as they were, for the env.

    Each call has seeds of its own, so its actions and the env's steps can be replayed apart. Only
    the checks use it: certified episodes get the policy itself.
    """

    batches = False

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy.spaces, policy.facts)
        self._policy = policy
        self.needs_masks = policy.needs_masks

    def for_lanes(self, width: int) -> ActTogether:
        return row_by_row(self)

    def for_episode(self, seeds: Seeds) -> ActAlone:
        call_seeds = count(seeds.policy)
        with self._own_draws(next(call_seeds)):
            act = self._policy.for_episode(seeds)

        def act_in_isolation(observation: Observation, fresh: bool, mask: Array | None) -> Action:
            with self._own_draws(next(call_seeds)):
                return act(observation, fresh, mask)

        return act_in_isolation

    def acting(self) -> AbstractContextManager[None]:
        return self._policy.acting()

    @contextmanager
    def _own_draws(self, seed: int) -> Iterator[None]:
        saved = Saved.with_globals(self._policy.generators)
        seed %= 2**64
        # numpy takes the low half of a seed and torch the high half, and both must change.
        seed_globals(seed * (2**32 + 1) % 2**64)
        seed_each(self._policy.generators, seed, "policy")
        try:
            yield
        finally:
            saved.restore()
