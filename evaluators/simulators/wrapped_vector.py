"""The simulator of a vector env of separate envs, under wrappers that may change what they give.

The wrappers cannot be taken off, so episodes are stepped through copies of them. Those are put
around proxies of the user's envs, which let each episode keep its own seeds.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evaluators.seeding.generators import (
    DrawWatch,
    RandomGenerator,
    isolated,
    seed_each,
    seed_globals,
)
from evaluators.seeding.held import held_generators
from evaluators.seeding.seeds import Seeds
from evaluators.simulators.base import Actions, Copies, Lanes, Step
from evaluators.simulators.infos import RetypedInfo
from evaluators.simulators.instances import InstanceSimulator
from evaluators.simulators.local import GymCopy, Setup
from evaluators.simulators.proxies import Proxy, vector_env_of
from evaluators.simulators.stacks import Stack
from evaluators.simulators.vectors import Vector
from mcp_gym.aliases import Array, Ints


class WrappedVectorSimulator(InstanceSimulator):
    """Steps the user's envs through the wrappers of ``stack``."""

    def __init__(self, copies: Sequence[GymCopy], setup: Setup, stack: Stack) -> None:
        super().__init__(copies, setup, stack.stages)
        inner = self.profile
        proxies = [Proxy(copy, inner.spaces) for copy in copies]
        try:
            vector, outer = stack.around(vector_env_of(proxies, like=stack.core), inner, setup)
        except BaseException:
            self.close()
            raise
        # SB3 reports what its outermost monitor sees: a VecMonitor, or else each copy's Monitor.
        raw_rewards = inner.monitored and not outer.whole_games
        self.profile = replace(outer, whole_games=outer.whole_games or inner.monitored)
        self.originals = ()  # they say nothing of what comes out of the wrappers
        self.generators = held_generators(*stack.detached_wrappers())
        self._lanes = _WrappedLanes(vector, proxies, self.generators, raw_rewards=raw_rewards)
        self.wrappers_draw = self._lanes.wrappers_draw()

    def copies(self, *, reuse: bool) -> Copies:
        return self._lanes

    def lanes(self, size: int, *, reuse: bool) -> Lanes:
        return self._lanes


class _WrappedLanes(Lanes):
    """Runs episodes in rounds, since the wrappers can only reset every copy at once.

    With ``raw_rewards``, the rewards are the copies' own and not the wrappers'. ``generators`` are
    those that the wrappers keep.
    """

    in_rounds = True

    def __init__(
        self,
        vector: Vector,
        proxies: Sequence[Proxy],
        generators: Sequence[RandomGenerator],
        *,
        raw_rewards: bool,
    ) -> None:
        super().__init__(len(proxies), distinct=True)
        self.generators = list(generators)
        self._vector = vector
        self._proxies = proxies
        self._raw_rewards = raw_rewards

    def wrappers_draw(self) -> bool:
        """Whether a reset draws random numbers even when every proxy is idle."""
        with isolated(self.generators), DrawWatch(self.generators) as watch:
            self._vector.reset(seed=0)
            return watch.drew()

    def _reset(self, lanes: Ints, episodes: Sequence[Seeds]) -> Array:
        for lane, seeds in zip(lanes.tolist(), episodes, strict=True):
            self._proxies[lane].schedule(seeds, seeded=self.seeded)
        # Wrappers that draw are given one episode at a time, so these seeds are then its own.
        first = episodes[0]
        seed_globals(first.build)
        seed_each(self.generators, first.build, "wrappers")
        self._vector.reset(seed=first.env)
        return self._vector.observations[lanes]

    def step(self, lanes: Ints, actions: Actions) -> Step:
        step = self._vector.step(actions, self._row_of_each_lane(lanes))
        for lane in lanes.tolist():
            is_over = step.terminated[lane] or step.truncated[lane]
            if self._proxies[lane].running is None and not is_over:
                raise ValueError(
                    "a wrapper of the vector env restarts a copy and goes on with the same "
                    "episode, which cannot be followed from outside; put that wrapper around each "
                    "copy"
                )
        rewards = step.rewards
        if self._raw_rewards:
            rewards = np.array([proxy.take_reward() for proxy in self._proxies])
        return Step(
            observations=step.observations[lanes],
            rewards=rewards[lanes],
            terminated=step.terminated[lanes],
            truncated=step.truncated[lanes],
            infos=[RetypedInfo(step.infos[i], self._proxies[i].info) for i in lanes.tolist()],
            taken=len(lanes),
        )

    def release(self, lanes: Ints) -> None:
        super().release(lanes)
        for lane in lanes.tolist():
            self._proxies[lane].running = None

    def masks(self, lanes: Ints) -> Array:
        return np.stack([self._proxies[lane].copy.masks() for lane in lanes.tolist()])

    def picture(self, lane: int) -> Array | None:
        return self._proxies[lane].copy.picture()

    def counters(self, lane: int) -> dict[str, int]:
        return self._proxies[lane].copy.counters()
