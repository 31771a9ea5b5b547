"""Replaying the trials' observations on the policy.

This catches a policy whose memory outlasts an episode, or whose rows affect each other in a batch.
The same seeds and observations must give the same actions, in any order and beside any others.
Memory is refused. Anything else only makes the episodes run one at a time.
"""

import copy
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import count

import numpy as np
from gymnasium.spaces import Box

from evaluators.collect.checks import independence
from evaluators.collect.checks.comparing import Difference, close, numbers
from evaluators.collect.checks.noise_or_memory import Round, play_rounds, shows_memory
from evaluators.collect.checks.trials import Trial, in_another_order
from evaluators.data.batches import single, singles, snapshot, stacked
from evaluators.policies.base import ActAlone, ActTogether, Policy, Rows, round_size, row_by_row
from evaluators.seeding.generators import DrawWatch, SavedStates, seed_each, seed_globals
from evaluators.seeding.seeds import Seeds
from evaluators.simulators.errors import name_episode
from mcp_gym.aliases import Action, Array, Observation, Space

#: In a batch, a network's sums are taken in another order, in single precision.
_BATCH_ROUNDING = 1e-3
#: The steps of each trial that are replayed, if all the policy's code is known.
_STEPS_IF_STANDARD = 8

# Made-up observations, for the branches of a policy that no trial reaches.
_PROBE_SCALES = (2, -2, 4, -4, 16, -16, 256, -256)
_PROBES_OF_EACH_KIND = 24
_PROBES_AT_ONCE = 8

# Telling noise from memory.
_FEWEST_ROUNDS = 32
_MOST_ROUNDS = 64
_ONE_STEP_EPISODES = 256

POLICY_MEMORY = (
    "the policy carries something from one episode to the next: the same observations and seeds "
    "give other actions after other episodes. Pass an object with __call__ and a reset() method "
    "that clears its memory, which is called before each episode. If it learns as it acts, freeze "
    "it; if it only draws noise, take that from a parameter rng"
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
                for step, step_record in enumerate(self._shortened(trial).step_records):
                    action = act(step_record.observation, step_record.fresh, step_record.mask)
                    if not close(action, step_record.action):
                        difference = Difference.at(step, action)
                        break
        except Exception as error:
            name_episode(error, trial.seeds, step)
            raise
        self.drew |= starting.seeded_draws() or acting.seeded_draws()
        self.used_entropy |= starting.used_entropy() or acting.used_entropy()
        return difference

    def agrees_in_another_order(self, trials: Sequence[Trial]) -> bool:
        """Whether it takes the same actions in each trial after other episodes than before."""
        return all(difference is None for difference in self._round(trials))

    def agrees_side_by_side(self, trials: Sequence[Trial], *, batched: bool) -> bool:
        """Whether it takes the same actions when it follows all the trials at once.

        They start a step apart, so each begins while others are under way. Unless ``batched``, the
        policy is shown one row at a time.
        """
        trials = [self._shortened(trial) for trial in trials]
        return self._agrees_in_lanes(trials, starts=range(len(trials)), batched=batched)

    def agrees_on_unusual_rows(self, trials: Sequence[Trial]) -> bool:
        """Whether a batch leaves each row's action as it is, with rows that no trial has met.

        A branch for rare states, such as a shield, may be written for one row and read only the
        first, or act on all when any is in danger. So made-up observations are put beside real
        ones, each as the start of an episode.
        """
        if self._policy.standard:
            return True
        with np.errstate(all="ignore"):
            answered = map(self._answered, _probes(trials, self._policy.spaces.observation))
            probes = [probe for probe in answered if probe is not None]
            for first in range(0, len(probes), _PROBES_AT_ONCE):
                batch = probes[first : first + _PROBES_AT_ONCE]
                if not self._agrees_in_lanes(batch, starts=[0] * len(batch), batched=True):
                    return False
        return True

    def refuse_memory(self, trials: Sequence[Trial]) -> None:
        """Given that a replay has differed, raise unless the cause is noise."""
        rounds = play_rounds(lambda: self._round(trials), fewest=_FEWEST_ROUNDS, most=_MOST_ROUNDS)
        if shows_memory(rounds) or self._first_actions_drift(trials[0]):
            raise ValueError(POLICY_MEMORY)

    def _answered(self, probe: Trial) -> Trial | None:
        """The probe with the action that the policy takes when alone, if it has a definite one."""
        (step_record,) = probe.step_records
        try:
            act = self._policy.for_episode(probe.seeds)
            with DrawWatch(self._policy.generators) as watch:
                action = act(snapshot(step_record.observation), True, step_record.mask)
        except Exception:  # it need not accept an observation that the env may never give
            return None
        if watch.drew():  # the run itself sees any such draw, if the env does lead there
            return None
        return Trial(probe.seeds, [step_record._replace(action=snapshot(action))])

    def _agrees_in_lanes(
        self, trials: Sequence[Trial], *, starts: Sequence[int], batched: bool
    ) -> bool:
        """Replay trial ``i`` in lane ``i``, beginning at tick ``starts[i]``."""
        ticks = max(start + len(trial) for start, trial in zip(starts, trials, strict=True))
        try:
            if batched:
                act = self._policy.for_lanes(round_size(len(trials)))
            else:
                act = row_by_row(self._policy)
            for tick in range(ticks):
                rows, recorded = self._rows_at([tick - start for start in starts], trials)
                for action, expected in zip(singles(act(rows)), recorded, strict=True):
                    if not close(action, expected, _BATCH_ROUNDING):
                        return False
        except Exception:  # each of these episodes ran without error when it was alone
            return False
        return True

    def _round(self, trials: Sequence[Trial]) -> Round:
        return tuple(map(self.difference, in_another_order(trials)))

    def _first_actions_drift(self, trial: Trial) -> bool:
        """Noise with memory, such as Ornstein–Uhlenbeck's, shows in one-step episodes."""
        step_record = trial.step_records[0]
        totals = []
        for _ in range(_ONE_STEP_EPISODES):
            seed_globals(trial.seeds.shared)
            act = self._policy.for_episode(trial.seeds)
            action = act(step_record.observation, True, step_record.mask)
            totals.append(numbers(action).sum())
        return independence.drifts(np.array(totals))

    def _rows_at(self, ages: list[int], trials: Sequence[Trial]) -> tuple[Rows, list[Action]]:
        """A row for each trial that is running at its age, and the actions recorded for them."""
        lanes = [lane for lane, trial in enumerate(trials) if 0 <= ages[lane] < len(trial)]
        step_records = [trials[lane].step_records[ages[lane]] for lane in lanes]
        masks = None
        if self._policy.needs_masks:
            masks = np.array([step_record.mask for step_record in step_records])
        observations = [step_record.observation for step_record in step_records]
        rows = Rows(
            observations=stacked(self._policy.spaces.observation, observations),
            lanes=np.array(lanes),
            seeds=np.array([trials[lane].seeds.policy for lane in lanes], dtype=np.uint64),
            ages=np.array([ages[lane] for lane in lanes]),
            fresh=np.array([step_record.fresh for step_record in step_records]),
            masks=masks,
        )
        return rows, [step_record.action for step_record in step_records]

    def _shortened(self, trial: Trial) -> Trial:
        return trial.first(_STEPS_IF_STANDARD) if self._policy.standard else trial


def _probes(trials: Sequence[Trial], space: Space) -> Iterator[Trial]:
    """Trials of one step, whose observations are in turn real, random, and real but magnified."""
    space = copy.deepcopy(space)  # so that the generator of the user's does not move
    space.seed(0)
    rng = np.random.default_rng(0)
    for turn in range(_PROBES_OF_EACH_KIND):
        trial = trials[turn % len(trials)]
        step_record = trial.step_records[rng.integers(len(trial))]
        observations = [step_record.observation]
        with suppress(NotImplementedError):  # a space of the user's own need not sample
            observations.append(single(space, space.sample()))
        if isinstance(space, Box) and np.shape(step_record.observation) == space.shape != ():
            scale = _PROBE_SCALES[turn % len(_PROBE_SCALES)]
            magnified = np.clip(float(scale) * step_record.observation, space.low, space.high)
            observations.append(magnified.astype(step_record.observation.dtype))
        for observation in observations:
            yield Trial(trial.seeds, [step_record._replace(observation=observation, fresh=True)])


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
        saved = SavedStates.with_globals(self._policy.generators)
        seed %= 2**64
        # numpy takes the low half of a seed and torch the high half, and both must change.
        seed_globals(seed * (2**32 + 1) % 2**64)
        seed_each(self._policy.generators, seed, "policy")
        try:
            yield
        finally:
            saved.restore()
