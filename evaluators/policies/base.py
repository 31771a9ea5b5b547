"""`Policy`: what the episode loops ask of any policy.

Episodes run one at a time, or side by side in *lanes*. A lane is a slot that holds one episode from
its start to its end, and then the next. At each step, the running episodes are the *rows* of one
batch.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from evaluators.data.batches import singles, stacked
from evaluators.policies.modes import TorchModule, in_eval_mode, is_torch_module
from evaluators.seeding.generators import seed_each
from evaluators.seeding.held import held_generators
from evaluators.seeding.noise import Noise
from evaluators.seeding.seeds import Seeds
from mcp_gym.aliases import Action, Array, Bools, Floats, Ints, Keys, Observation, Space

#: Torch rounds a row in the same way in any batch whose size is a multiple of this.
ROWS_AT_ONCE = 8


class Spaces(NamedTuple):
    """The spaces of one copy of an env."""

    observation: Space
    action: Space


class Rows(NamedTuple):
    """The running episodes at one step, a row each.

    Attributes
    ----------
    lanes
        The lane that each runs in.
    seeds
        Each episode's policy seed.
    ages
        The steps that each has taken.
    fresh
        Whether it has just begun, or has just begun a new life of a game.
    masks
        The legal actions, if the policy asks for them.
    """

    observations: Array
    lanes: Ints
    seeds: Keys
    ages: Ints
    fresh: Bools
    masks: Array | None = None

    def noise(self) -> Noise:
        """Random numbers that follow from each episode's seed and age alone."""
        return Noise(self.seeds, self.ages)

    def padded(self) -> "Rows":
        """With the last row repeated up to a round size, so that an episode replays to the bit."""
        count = len(self.lanes)
        if count % ROWS_AT_ONCE == 0:
            return self
        return self.take(padded_indices(count, round_size(count)))

    def take(self, indices: Ints) -> "Rows":
        """The rows at these indices."""
        return Rows(
            observations=self.observations[indices],
            lanes=self.lanes[indices],
            seeds=self.seeds[indices],
            ages=self.ages[indices],
            fresh=self.fresh[indices],
            masks=None if self.masks is None else self.masks[indices],
        )


def round_size(count: int, multiple: int = ROWS_AT_ONCE) -> int:
    """The smallest multiple that is at least ``count``."""
    return math.ceil(count / multiple) * multiple


def padded_indices(count: int, size: int) -> Ints:
    """The indices of ``count`` rows, with the last repeated until there are ``size``."""
    return np.minimum(np.arange(size), count - 1)


#: An action for each row.
Actions = Array | list[Action]
#: Maps (observation, whether it is fresh, the legal actions or None) to an action.
ActAlone = Callable[[Observation, bool, Array | None], Action]
#: Maps the running episodes to an action for each.
ActTogether = Callable[[Rows], Actions]


class Policy(ABC):
    """A policy in an env with known spaces.

    A subclass must call ``__init__`` and define `for_lanes`. If it draws from `Rows.noise`, it must
    also define `table` or `for_states`. All else has a safe default.

    Two kinds need less. If the policy maps a batch to action values or actions, subclass
    `NetworkPolicy`. If it is a function of one observation, subclass `FunctionPolicy`. Both call
    the user's ``reset()``, apply the env's vector wrappers and copy the observations, which any
    other subclass must do itself.

    Parameters
    ----------
    facts
        What a record says of the policy, as JSON data: at least its ``kind`` and ``name``.
    code
        The user's function or object. The random generators that it holds are seeded for each
        episode, and a torch module is put in eval mode.

    Attributes
    ----------
    batches
        Whether `for_lanes` acts on all its rows in one call. The checks still test whether it
        treats each row by itself.
    standard
        Whether all its code is ours or a known library's, so that a short check will do.
    rounds_alike
        Whether a row's action is the same to the bit at any place in any batch of a round size.
    needs_masks
        Whether it must be given the legal actions.
    follows_deterministic
        Whether ``deterministic=False`` reaches the user's code, or is refused.
    wants_rng
        Whether the user's function takes a generator.
    reset
        The user's ``reset()``, if there is one. It means that the policy has memory, so it follows
        one episode at a time.
    """

    batches = True
    standard = False
    rounds_alike = False
    needs_masks = False
    follows_deterministic = True
    wants_rng = False
    reset: Callable[[], object] | None = None

    def __init__(self, spaces: Spaces, facts: dict[str, object], code: object = None) -> None:
        self.spaces = spaces
        self.facts = facts
        self.code = code

    def __getstate__(self) -> dict[str, object]:
        # A worker must look for the generators again, since some belong to its own modules.
        return {name: value for name, value in vars(self).items() if name != "generators"}

    @cached_property
    def generators(self) -> list[Any]:
        """The random generators that the user's code holds."""
        return held_generators(self.code)

    @abstractmethod
    def for_lanes(self, width: int) -> ActTogether:
        """Forget all earlier episodes, and return a function that acts in ``width`` lanes.

        The function must leave its `Rows` unchanged, and return actions that it no longer holds.
        It keeps any memory by lane, and takes any noise from `Rows.noise` or ``Rows.seeds``.
        """

    def for_episode(self, seeds: Seeds) -> ActAlone:
        """Forget all earlier episodes, and return a function that acts in one new episode."""
        seed_each(self.generators, seeds.policy, "policy")
        act_together = self.for_lanes(1)
        space = self.spaces.observation
        only_lane = np.zeros(1, np.intp)
        only_seed = np.array([seeds.policy], np.uint64)
        age = 0

        def act(observation: Observation, fresh: bool, mask: Array | None) -> Action:
            nonlocal age
            batch = stacked(space, [observation])
            masks = None if mask is None else np.array([mask])
            rows = Rows(batch, only_lane, only_seed, np.array([age]), np.array([fresh]), masks)
            age += 1
            return singles(act_together(rows))[0]

        return act

    def acting(self) -> AbstractContextManager[None]:
        """The context to be in while it acts."""
        if is_torch_module(self.code):
            return in_eval_mode(cast(TorchModule, self.code))
        return nullcontext()

    def table(self, n_states: int, n_actions: int) -> Floats | None:
        """Action probabilities by state, if they are known to be the whole policy."""
        return None

    def for_states(self, count: int) -> ActTogether | None:
        """Like `for_lanes`, to fill in a table that is not known, with a row for each state.

        The function gives each state's action, or the probability of each action there. Return
        None for a policy that draws noise which no generator shows: a few calls would miss a rare
        action.
        """
        if self.needs_masks or self.wants_rng:
            return None
        return row_by_row(self)  # since no check has shown that it treats each row by itself


def policy_seeds(seed: int) -> Seeds:
    """Seeds to start a policy with, which reads only its own."""
    return Seeds(run=0, stream=0, episode=0, env=0, policy=seed, build=0, shared=0)


def row_by_row(policy: Policy) -> ActTogether:
    """Follow several episodes with a policy that is shown one row at a time."""
    actors: dict[int, ActAlone] = {}

    def act(rows: Rows) -> list[Action]:
        actions = []
        for row, observation in enumerate(singles(rows.observations)):
            lane = int(rows.lanes[row])
            if rows.ages[row] == 0:
                actors[lane] = policy.for_episode(policy_seeds(int(rows.seeds[row])))
            mask = None if rows.masks is None else rows.masks[row]
            actions.append(actors[lane](observation, bool(rows.fresh[row]), mask))
        return actions

    return act


def in_fixed_rows(act: ActTogether, width: int) -> ActTogether:
    """Show a policy each lane in its own row of a full batch, where its rounding never changes."""
    every_lane = np.arange(width)

    def act_on_all(rows: Rows) -> Actions:
        row_of_lane = np.zeros(width, np.intp)  # an idle lane borrows the first row
        row_of_lane[rows.lanes] = np.arange(len(rows.lanes))
        full_batch = rows.take(row_of_lane)._replace(lanes=every_lane)
        actions = act(full_batch)
        if isinstance(actions, np.ndarray):
            return actions[rows.lanes]
        return [actions[lane] for lane in rows.lanes]

    return act_on_all
