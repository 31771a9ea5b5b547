"""Supplies of copies, built by us or given by the user, and lanes over them."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from evaluators.data.batches import singles, stacked
from evaluators.seeding.generators import seed_each, seed_globals
from evaluators.seeding.held import held_generators
from evaluators.seeding.seeds import Seeds
from evaluators.simulators import known
from evaluators.simulators.base import Copies, Copy, Lanes, Step, Transition
from evaluators.simulators.blame import blame
from evaluators.simulators.local import LocalCopy, Setup
from evaluators.simulators.profile import Profile
from mcp_gym.aliases import Array, Ints
from mcp_gym.chain import layers

Maker = Callable[[], gym.Env[Any, Any]]


class BuiltCopies:
    """Copies from one of ``makers``: a new one for each episode, or with ``reuse`` for each lane.

    ``profile`` is what the certificates assume, and every new copy is held to its range.
    """

    def __init__(
        self, makers: Sequence[Maker], setup: Setup, profile: Profile, *, reuse: bool
    ) -> None:
        self._makers, self._setup, self._profile, self._reuse = makers, setup, profile, reuse
        self._built: dict[tuple[int, int], LocalCopy] = {}
        self._generators: list[Any] | None = None
        self._named: list[Any] | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A worker builds its own copies, and finds the generators of its own modules."""
        return {**vars(self), "_built": {}, "_generators": None, "_named": None}

    def copy_for(self, seeds: Seeds, lane: int = 0) -> Copy:
        maker = seeds.copy_among(len(self._makers))
        if not self._reuse and (lane, maker) in self._built:
            _close(self._built.pop((lane, maker)))
        if (lane, maker) not in self._built:
            self._built[lane, maker] = self._build(self._makers[maker], seeds)
        return self._built[lane, maker]

    def close(self) -> None:
        while self._built:  # newest first, since each puts back the generators as it found them
            _close(self._built.popitem()[1])

    def _build(self, make: Maker, seeds: Seeds) -> LocalCopy:
        if self._generators is None:
            self._generators = held_generators(*self._makers)
        seed_globals(seeds.build)
        seed_each(self._generators, seeds.build, "build")
        env = make()
        if self._named is None:
            self._named = held_generators(*map(type, layers(env)))
        copy = LocalCopy(env, self._setup, self._named)
        assumed = self._profile.step_range
        if assumed is not None and not self._reuse and known.step_range(copy.dressed) != assumed:
            raise ValueError(
                "the env's rewards have another range than in the copies built before; wrap it in "
                "gymnasium.Wrapper so that none is assumed, and declare one that always holds"
            )
        return copy


def _close(copy: LocalCopy) -> None:
    copy.release()
    copy.dressed.close()


class GivenCopies:
    """The user's own copies. Each episode draws one at random, so they need not be alike."""

    def __init__(self, copies: Sequence[Copy]) -> None:
        self._copies = copies

    def copy_for(self, seeds: Seeds, lane: int = 0) -> Copy:
        return self._copies[seeds.copy_among(len(self._copies))]

    def close(self) -> None:
        """They are not ours to close."""


class CopyLanes(Lanes):
    """Scalar envs, stepped one by one, so that infos and rewards arrive exactly as given."""

    def __init__(
        self, copies: Copies, space: gym.Space[Any], size: int, *, distinct: bool = False
    ) -> None:
        super().__init__(size, distinct=distinct)
        self._copies, self._space = copies, space
        self._running: dict[int, Copy] = {}
        self._seeds: dict[int, Seeds] = {}
        self._steps, self._began = 0, np.zeros(size, dtype=np.intp)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_running": {}}

    def _reset(self, lanes: Ints, episodes: Sequence[Seeds]) -> Array:
        self._began[lanes] = self._steps
        observations = []
        for lane, seeds in zip(lanes.tolist(), episodes, strict=True):
            try:
                copy = self._running[lane] = self._copies.copy_for(seeds, lane)
                observations.append(copy.start(seeds))
            except Exception as error:
                blame(error, seeds)
                raise
            self._seeds[lane] = seeds
        return stacked(self._space, observations)

    def step(self, lanes: Ints, actions: Any) -> Step:
        results: list[Transition] = []
        try:
            self._step_each([self._running[lane] for lane in lanes.tolist()], actions, results)
        except Exception as error:
            lane = int(lanes[len(results)])
            blame(error, self._seeds[lane], self._steps - int(self._began[lane]))
            raise
        self._steps += 1
        observations, rewards, terminated, truncated, infos = zip(*results, strict=True)
        return Step(
            stacked(self._space, observations),
            _numbers(rewards),
            np.array(terminated, dtype=bool).reshape(len(lanes)),
            np.array(truncated, dtype=bool).reshape(len(lanes)),
            infos,
            len(lanes),
        )

    def _step_each(self, copies: list[Any], actions: Any, results: list[Transition]) -> None:
        """Append each result, so that after an exception their number shows who raised it."""
        for copy, action in zip(copies, singles(actions), strict=True):
            results.append(copy.step(action))

    def masks(self, lanes: Ints) -> Array:
        return np.stack([self._running[lane].masks() for lane in lanes.tolist()])

    def picture(self, lane: int) -> Array | None:
        return self._running[lane].picture()

    def copy_for(self, seeds: Seeds, lane: int = 0) -> Copy:
        return self._copies.copy_for(seeds, lane)

    def close(self) -> None:
        self._running.clear()
        self._copies.close()


def _numbers(rewards: Sequence[Any]) -> Array:
    try:
        return np.array(rewards, dtype=np.float64).reshape(len(rewards))
    except ValueError:  # some are numbers and others arrays of one
        return np.array([np.asarray(reward, dtype=np.float64).item() for reward in rewards])
