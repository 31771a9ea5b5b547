"""Lanes over a vector env that cannot be taken apart.

Such an env steps every copy, and restarts them by itself. But its ``reset`` may draw what a restart
keeps, such as each copy's physics, so only the first episode after a reset is used. EnvPool's
restarts are resets, so there a lane is used whenever it has just been restarted. Either way, which
episodes count never depends on how they end.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from evaluators.seeding.generators import seed_each, seed_globals
from evaluators.seeding.held import held_generators
from evaluators.seeding.seeds import Seeds
from evaluators.simulators.base import NO_MASKS, Lanes, Step
from evaluators.simulators.infos import infos_of_rows
from evaluators.simulators.vectors import Vector, pool_config
from mcp_gym.aliases import Array, Ints


class LockstepLanes(Lanes):
    """A full reset takes the seeds of its first episode."""

    lockstep = True

    def __init__(self, vector: Vector) -> None:
        # EnvPool builds every copy from one configuration, so any will do.
        super().__init__(vector.size, distinct=not pool_config(vector.env))
        self._vector, self.in_rounds = vector, self.distinct
        self._fresh = np.zeros(self.size, dtype=bool)
        self._needs_reset = True
        self.generators = held_generators(vector.env)
        own = getattr(vector.env, "np_random", None)
        if isinstance(own, np.random.Generator):  # in case its reset() ignores the seed
            self.generators.append(own)

    def load(self, episodes: Sequence[Seeds], width: int | None = None) -> None:
        super().load(episodes)
        self._fresh = np.zeros(self.size, dtype=bool)

    def _available(self) -> Ints:
        ready = np.flatnonzero(self._idle & self._fresh)
        awaited = [lane for lane in ready if not self.distinct or self._queues[lane]]
        self._needs_reset = bool(self._idle.all()) and not awaited
        return np.arange(self.size) if self._needs_reset else ready

    def _reset(self, lanes: Ints, episodes: Sequence[Seeds]) -> Array:
        if self._needs_reset:
            seed_globals(episodes[0].shared)
            seed_each(self.generators, episodes[0].shared, "env")
            self._vector.reset(episodes[0].env)
            self._fresh = np.ones(self.size, dtype=bool)
        return self._vector.latest[lanes]

    def step(self, lanes: Ints, actions: Any) -> Step:
        step = self._vector.step(*self._for_every_copy(lanes, actions))
        self._fresh = np.zeros(self.size, dtype=bool) if self.in_rounds else step.fresh
        return Step(
            step.observations[lanes],
            step.rewards[lanes],
            step.terminated[lanes],
            step.truncated[lanes],
            infos_of_rows(step.infos, lanes),
            step.taken,
        )

    def masks(self, lanes: Ints) -> Array:
        masks = self._vector.masks()
        if masks is None:
            raise ValueError(NO_MASKS)
        return masks[lanes]

    def _for_every_copy(self, lanes: Ints, actions: Any) -> tuple[Any, Ints]:
        """Actions, and each copy's row in them. An idle copy takes a legal one, or the first."""
        space = self._vector.spaces.action
        rows = np.zeros(self.size, dtype=np.intp)
        rows[lanes] = np.arange(len(lanes))
        masks = self._vector.masks() if len(lanes) < self.size else None
        if masks is None or not (isinstance(space, Discrete) or hasattr(space, "nvec")):
            return actions, rows
        legal = _first_legal(space, masks)
        legal[lanes] = np.reshape(actions, legal[lanes].shape)
        return legal, np.arange(self.size)


def _first_legal(space: Any, masks: Array) -> Array:
    if isinstance(space, Discrete):
        return np.asarray(space.start + masks.argmax(axis=1))
    parts = np.split(masks, np.cumsum(space.nvec)[:-1], axis=1)
    return np.asarray(space.start + np.stack([part.argmax(axis=1) for part in parts], axis=1))
