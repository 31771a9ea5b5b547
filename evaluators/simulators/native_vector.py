"""The simulator of a vector env that has no separate envs inside, such as EnvPool or a GPU's.

Such an env steps every copy, in lockstep, and restarts them by itself. But its ``reset`` may draw
what a restart keeps, such as each copy's physics, so only the first episode after a reset is used.
EnvPool's restarts are resets, so there a lane is used whenever it has just been restarted. Either
way, which episodes count never depends on how they end.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete

from evaluators.seeding.generators import seed_each, seed_globals
from evaluators.seeding.held import held_generators
from evaluators.seeding.seeds import Seeds
from evaluators.simulators.base import NO_MASKS, Actions, Copies, Lanes, Step
from evaluators.simulators.classes import CARTPOLE_VECTOR_ENV
from evaluators.simulators.infos import infos_of_rows
from evaluators.simulators.local import Setup
from evaluators.simulators.profile import Profile
from evaluators.simulators.simulator import Simulator
from evaluators.simulators.stacks import Stack
from evaluators.simulators.vectors import AnyVectorEnv, Vector, envpool_config
from mcp_gym.aliases import Array, Ints
from mcp_gym.envs.base import ProcessVectorEnv

#: The ``max_episode_steps`` by which EnvPool means that there is no limit.
_ENVPOOL_NO_LIMIT = 2**31 - 1


class NativeVectorSimulator(Simulator):
    """Steps the vector env as a whole, through the wrappers of ``stack``."""

    lockstep = True

    def __init__(self, setup: Setup, stack: Stack) -> None:
        core = stack.core
        inner = Profile(
            name=getattr(vars(core).get("spec"), "id", None) or type(core).__name__,
            spaces=Vector.of(core).spaces,
            time_limit=_time_limit(core),
            ours=isinstance(core, ProcessVectorEnv),
        )
        vector, profile = stack.around(core, inner, setup)
        super().__init__(profile, setup, stages=stack.stages)
        self._lanes = _LockstepLanes(vector)
        self.given = vector.size
        self.ignores_seeds = bool(envpool_config(core))
        self.generators = self._lanes.generators

    def copies(self, *, reuse: bool) -> Copies:
        return self._lanes

    def lanes(self, size: int, *, reuse: bool) -> Lanes:
        return self._lanes


def _time_limit(core: AnyVectorEnv) -> int | None:
    if CARTPOLE_VECTOR_ENV.is_type_of(core):
        limit = vars(core)["max_episode_steps"]
    else:
        registered = getattr(vars(core).get("spec"), "max_episode_steps", None)
        limit = envpool_config(core).get("max_episode_steps") or registered
    return limit if limit and limit < _ENVPOOL_NO_LIMIT else None


class _LockstepLanes(Lanes):
    """A lane for each copy. A reset of them all takes the seeds of the first episode to start."""

    lockstep = True

    def __init__(self, vector: Vector) -> None:
        # EnvPool builds every copy from one configuration, so any will do.
        is_envpool = bool(envpool_config(vector.env))
        super().__init__(vector.size, distinct=not is_envpool)
        self.in_rounds = not is_envpool
        self._vector = vector
        # The copies that are at the start of an episode that may be used.
        self._fresh = np.zeros(self.size, dtype=bool)
        self.generators = held_generators(vector.env)
        own = getattr(vector.env, "np_random", None)
        if isinstance(own, np.random.Generator):  # in case its reset() ignores the seed
            self.generators.append(own)
        # Set by `_available`, which is always asked just before `_reset`.
        self._needs_reset = True

    def load(self, episodes: Sequence[Seeds], width: int | None = None) -> None:
        super().load(episodes)  # every lane steps, so none is left out
        self._fresh = np.zeros(self.size, dtype=bool)

    def _available(self) -> Ints:
        """The idle lanes that are fresh. If nothing can run without a reset, then all the lanes."""
        ready = np.flatnonzero(self._idle & self._fresh)
        if self.distinct:
            is_any_awaited = any(self._queues[lane] for lane in ready)
        else:
            is_any_awaited = len(ready) > 0
        self._needs_reset = bool(self._idle.all()) and not is_any_awaited
        return np.arange(self.size) if self._needs_reset else ready

    def _reset(self, lanes: Ints, episodes: Sequence[Seeds]) -> Array:
        if self._needs_reset:
            first = episodes[0]
            seed_globals(first.shared)
            seed_each(self.generators, first.shared, "env")
            self._vector.reset(seed=first.env)
            self._fresh = np.ones(self.size, dtype=bool)
        return self._vector.observations[lanes]

    def step(self, lanes: Ints, actions: Actions) -> Step:
        step = self._vector.step(*self._for_every_copy(lanes, actions))
        if self.in_rounds:
            self._fresh = np.zeros(self.size, dtype=bool)
        else:
            self._fresh = step.restarted
        return Step(
            observations=step.observations[lanes],
            rewards=step.rewards[lanes],
            terminated=step.terminated[lanes],
            truncated=step.truncated[lanes],
            infos=infos_of_rows(step.infos, lanes),
            taken=step.taken,
        )

    def masks(self, lanes: Ints) -> Array:
        masks = self._vector.masks()
        if masks is None:
            raise ValueError(NO_MASKS)
        return masks[lanes]

    def _for_every_copy(self, lanes: Ints, actions: Actions) -> tuple[Actions, Ints]:
        """Actions, and each copy's row among them.

        An idle copy takes its first legal action if the env has masks, or else borrows a row.
        """
        space = self._vector.spaces.action
        some_are_idle = len(lanes) < self.size
        masks = self._vector.masks() if some_are_idle else None
        if masks is None or not isinstance(space, Discrete | MultiDiscrete):
            return actions, self._row_of_each_lane(lanes)
        for_all = _first_legal_actions(space, masks)
        for_all[lanes] = np.reshape(actions, for_all[lanes].shape)
        return for_all, np.arange(self.size)


def _first_legal_actions(space: "Discrete[Any] | MultiDiscrete", masks: Array) -> Array:
    if isinstance(space, Discrete):
        return np.asarray(space.start + masks.argmax(axis=1))
    # The masks of a MultiDiscrete's parts lie end to end.
    parts = np.split(masks, np.cumsum(space.nvec)[:-1], axis=1)
    firsts = np.stack([part.argmax(axis=1) for part in parts], axis=1)
    return np.asarray(space.start + firsts)
