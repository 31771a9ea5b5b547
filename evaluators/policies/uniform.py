"""Uniformly random actions, or the only action."""

import copy
import itertools
from collections.abc import Iterator

import numpy as np
from gymnasium.spaces import Box, Discrete

from evaluators.data.batches import singles
from evaluators.policies.base import ActAlone, ActTogether, Policy, Spaces, row_by_row
from evaluators.seeding.noise import Noise
from evaluators.seeding.seeds import Seeds
from mcp_gym.aliases import Action, Array, Floats, Ints, Keys

#: An episode that runs alone draws this many actions ahead, since each numpy call is slow.
_STEPS_AT_ONCE = 64


class UniformPolicy(Policy):
    """Draws from `Noise` in a Discrete space or a bounded Box, and by ``sample()`` in any other."""

    standard = True
    rounds_alike = True

    def __init__(self, spaces: Spaces, facts: dict[str, object]) -> None:
        super().__init__(spaces, facts)
        space = spaces.action
        is_interval = isinstance(space, Box) and space.is_bounded() and space.dtype.kind == "f"
        self._uses_noise = is_interval or isinstance(space, Discrete)

    def for_lanes(self, width: int) -> ActTogether:
        if self._uses_noise:
            return lambda rows: self._draw(rows.seeds, rows.ages)
        return row_by_row(self)

    def for_episode(self, seeds: Seeds) -> ActAlone:
        if self._uses_noise:
            actions = self._drawn_ahead(seeds.policy)
            return lambda observation, fresh, mask: next(actions)
        space = copy.deepcopy(self.spaces.action)
        space.seed(seeds.policy)
        return lambda observation, fresh, mask: space.sample()

    def table(self, n_states: int, n_actions: int) -> Floats:
        return np.full((n_states, n_actions), 1 / n_actions)

    def _drawn_ahead(self, seed: int) -> Iterator[Action]:
        """One episode's actions, without end."""
        seeds = np.full(_STEPS_AT_ONCE, seed, np.uint64)
        for first_age in itertools.count(step=_STEPS_AT_ONCE):
            ages = first_age + np.arange(_STEPS_AT_ONCE)
            yield from singles(self._draw(seeds, ages))

    def _draw(self, seeds: Keys, ages: Ints) -> Array:
        """The action of each episode at each age."""
        space = self.spaces.action
        noise = Noise(seeds, ages)
        if isinstance(space, Discrete):
            indices = (noise.random((len(seeds),)) * space.n).astype(np.int64)
            return np.asarray(space.start + indices)
        assert isinstance(space, Box)
        low = space.low.astype(np.float64)
        high = space.high.astype(np.float64)
        shares = noise.random((len(seeds), *space.shape))
        return np.asarray(low + shares * (high - low), dtype=space.dtype)
