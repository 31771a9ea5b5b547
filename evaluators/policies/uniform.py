"""Uniformly random actions, or the only action."""

import copy
from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from evaluators.data.batches import singles
from evaluators.policies.base import ActAlone, ActTogether, Policy, Spaces, row_by_row
from evaluators.seeding.noise import Noise
from evaluators.seeding.seeds import Seeds
from mcp_gym.aliases import Array, Floats, Ints, Keys

_STEPS_AT_ONCE = 64


class UniformPolicy(Policy):
    standard = rounds_alike = True

    def __init__(self, spaces: Spaces, facts: dict[str, Any]) -> None:
        super().__init__(spaces, facts)
        space = spaces.action
        is_interval = isinstance(space, Box) and space.is_bounded() and space.dtype.kind == "f"
        self._hashed = is_interval or isinstance(space, Discrete)

    def for_lanes(self, width: int) -> ActTogether:
        if self._hashed:
            return lambda rows: self._actions(rows.seeds, rows.ages)
        return row_by_row(self)

    def for_episode(self, seeds: Seeds) -> ActAlone:
        actions = self._sequence(seeds.policy)
        return lambda observation, fresh, mask: next(actions)

    def table(self, n_states: int, n_actions: int) -> Floats:
        return np.full((n_states, n_actions), 1 / n_actions)

    def _sequence(self, seed: int) -> Iterator[Any]:
        """One episode's actions."""
        if self._hashed:
            seeds = np.full(_STEPS_AT_ONCE, seed, np.uint64)
            for first in count(0, _STEPS_AT_ONCE):
                yield from singles(self._actions(seeds, first + np.arange(_STEPS_AT_ONCE)))
        space = copy.deepcopy(self.spaces.action)
        space.seed(seed)
        while True:
            yield space.sample()

    def _actions(self, seeds: Keys, ages: Ints) -> Array:
        space: Any = self.spaces.action
        draws = Noise(seeds, ages).random((len(seeds), *space.shape))
        if isinstance(space, Discrete):
            return np.asarray(space.start + (draws * space.n).astype(np.int64))
        low, high = space.low.astype(np.float64), space.high.astype(np.float64)
        return np.asarray(low + draws * (high - low), dtype=space.dtype)
