"""Supplies of copies, built by us or given by the user, and lanes over them."""

from collections.abc import Callable, Sequence

import numpy as np

from evaluators.data.batches import singles, stacked
from evaluators.seeding.generators import RandomGenerator, seed_each, seed_globals
from evaluators.seeding.held import held_generators
from evaluators.seeding.seeds import Seeds
from evaluators.simulators import known
from evaluators.simulators.base import Actions, Copies, Copy, Lanes, Step, Transition
from evaluators.simulators.errors import name_episode
from evaluators.simulators.local import LocalCopy, Setup
from evaluators.simulators.profile import Profile
from mcp_gym.aliases import Array, Env, Floats, Ints, Space
from mcp_gym.chain import layers

Factory = Callable[[], Env]


class BuiltCopies:
    """Builds a new copy for each episode, or with ``reuse`` one for each lane.

    Each episode draws one of the ``factories`` at random. ``profile`` is what the certificates
    assume, and a copy that is built for one episode must have its range of rewards.
    """

    def __init__(
        self, factories: Sequence[Factory], setup: Setup, profile: Profile, *, reuse: bool
    ) -> None:
        self._factories = factories
        self._setup = setup
        self._profile = profile
        self._reuse = reuse
        # By lane and factory, in the order of building.
        self._built: dict[tuple[int, int], LocalCopy] = {}
        # Searching for generators is slow, so these two are found at the first build and kept.
        self._factory_generators: list[RandomGenerator] | None = None
        self._class_generators: list[RandomGenerator] | None = None

    def __getstate__(self) -> dict[str, object]:
        """A worker builds its own copies, and finds the generators of its own modules."""
        return {**vars(self), "_built": {}, "_factory_generators": None, "_class_generators": None}

    def copy_for(self, seeds: Seeds, lane: int = 0) -> Copy:
        index = seeds.copy_among(len(self._factories))
        key = (lane, index)
        if key in self._built and not self._reuse:
            _close(self._built.pop(key))
        if key not in self._built:
            self._built[key] = self._build(self._factories[index], seeds)
        return self._built[key]

    def close(self) -> None:
        # Newest first, since each puts back the generators as it found them.
        while self._built:
            _, newest = self._built.popitem()
            _close(newest)

    def _build(self, make: Factory, seeds: Seeds) -> LocalCopy:
        if self._factory_generators is None:
            self._factory_generators = held_generators(*self._factories)
        seed_globals(seeds.build)
        seed_each(self._factory_generators, seeds.build, "build")
        env = make()
        if self._class_generators is None:
            self._class_generators = held_generators(*map(type, layers(env)))
        copy = LocalCopy(env, self._setup, self._class_generators)
        assumed = self._profile.step_range
        if (
            assumed is not None
            and not self._reuse
            and known.step_range(copy.wrapped_env) != assumed
        ):
            raise ValueError(
                "the env's rewards have another range than in the copies built before; wrap it in "
                "gymnasium.Wrapper so that none is assumed, and declare one that always holds"
            )
        return copy


def _close(copy: LocalCopy) -> None:
    copy.release()
    copy.wrapped_env.close()


class GivenCopies:
    """The user's own copies. Each episode draws one at random, so they need not be alike."""

    def __init__(self, copies: Sequence[Copy]) -> None:
        self._copies = copies

    def copy_for(self, seeds: Seeds, lane: int = 0) -> Copy:
        return self._copies[seeds.copy_among(len(self._copies))]

    def close(self) -> None:
        """They are not ours to close."""


class CopyLanes(Lanes):
    """Lanes that step one copy after another, so that infos and rewards arrive exactly as given."""

    def __init__(self, copies: Copies, space: Space, size: int, *, distinct: bool = False) -> None:
        super().__init__(size, distinct=distinct)
        self._copies = copies
        self._space = space
        self._running: dict[int, Copy] = {}
        # These serve only to name the episode and its step in an error.
        self._seeds: dict[int, Seeds] = {}
        self._clock = 0
        self._started_at = np.zeros(size, dtype=np.intp)

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_running": {}}

    def _reset(self, lanes: Ints, episodes: Sequence[Seeds]) -> Array:
        self._started_at[lanes] = self._clock
        observations = []
        for lane, seeds in zip(lanes.tolist(), episodes, strict=True):
            self._seeds[lane] = seeds
            try:
                self._running[lane] = self._copies.copy_for(seeds, lane)
                observations.append(self._running[lane].start(seeds))
            except Exception as error:
                name_episode(error, seeds)
                raise
        return stacked(self._space, observations)

    def step(self, lanes: Ints, actions: Actions) -> Step:
        results: list[Transition] = []
        try:
            self._step_each(lanes.tolist(), singles(actions), results)
        except Exception as error:
            lane = int(lanes[len(results)])
            name_episode(error, self._seeds[lane], self._clock - int(self._started_at[lane]))
            raise
        self._clock += 1
        observations, rewards, terminated, truncated, infos = zip(*results, strict=True)
        return Step(
            observations=stacked(self._space, observations),
            rewards=_reward_array(rewards),
            terminated=np.array(terminated, dtype=bool).reshape(len(lanes)),
            truncated=np.array(truncated, dtype=bool).reshape(len(lanes)),
            infos=infos,
            taken=len(lanes),
        )

    def _step_each(self, lanes: list[int], actions: Actions, results: list[Transition]) -> None:
        """Append each result in turn, so that after an exception their number shows the lane."""
        running = self._running  # looked up once, since a step may take only a microsecond
        for lane, action in zip(lanes, actions, strict=True):
            results.append(running[lane].step(action))

    def masks(self, lanes: Ints) -> Array:
        return np.stack([self._running[lane].masks() for lane in lanes.tolist()])

    def picture(self, lane: int) -> Array | None:
        return self._running[lane].picture()

    def copy_for(self, seeds: Seeds, lane: int = 0) -> Copy:
        return self._copies.copy_for(seeds, lane)

    def close(self) -> None:
        self._running.clear()
        self._copies.close()


def _reward_array(rewards: Sequence[float | Array]) -> Floats:
    try:
        return np.array(rewards, dtype=np.float64).reshape(len(rewards))
    except ValueError:  # some are numbers and others arrays of one
        return np.array([np.asarray(reward, dtype=np.float64).item() for reward in rewards])
