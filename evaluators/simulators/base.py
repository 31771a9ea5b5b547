"""What the episode loops ask of any env: a `Copy` for one episode, or `Lanes` for many at once."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from evaluators.data.batches import singles
from evaluators.seeding.generators import RandomGenerator
from evaluators.seeding.seeds import Seeds
from evaluators.simulators.cloning import clone
from mcp_gym.aliases import Action, Array, Bools, Floats, Info, Ints, Observation

#: Observation, reward, terminated, truncated and info.
Transition = tuple[Observation, float, bool, bool, Info]
#: An action for each of several episodes.
Actions = Sequence[Action] | Array
NO_MASKS = (
    "the policy is maskable, but the env has no action_masks() method; add one, or wrap the env in "
    "sb3_contrib's ActionMasker"
)


class Copy(ABC):
    """One env, which runs one episode at a time. A subclass provides `start` and `step`."""

    @abstractmethod
    def start(self, seeds: Seeds, *, seeded: bool = True) -> Observation:
        """Begin an episode, abandoning any other, and return its first observation.

        Seed the global generators from ``seeds.shared``, and reset the env with ``seeds.env``. A
        check passes ``seeded=False`` to see what the env does when its reset is given no seed.
        """

    @abstractmethod
    def step(self, action: Action) -> Transition:
        """Take one step. Do not restart the episode if it ends."""

    def masks(self) -> Array:
        """Which actions are legal now."""
        raise ValueError(NO_MASKS)

    def picture(self) -> Array | None:
        """An RGB image of the env, if it can draw itself."""
        return None

    def counters(self) -> dict[str, int]:
        """The env's attributes that are whole numbers, among which may be a count of episodes."""
        return {}

    def duplicate(self) -> "Copy | None":
        """Another env in the very same state, if one can be made without harm."""
        return clone(self)


class Copies(Protocol):
    """A supply of copies."""

    def copy_for(self, seeds: Seeds, lane: int = 0) -> Copy:
        """The copy to run this episode on. The lane's earlier copy is no longer needed."""

    def close(self) -> None:
        """Close what was built. The supply can be used again afterwards."""


class Step(NamedTuple):
    """One step of the running lanes, with a row for each.

    ``taken`` is the number of transitions, which includes idle lanes that had to step along.
    """

    observations: Array
    rewards: Floats
    terminated: Bools
    truncated: Bools
    infos: Sequence[Info]
    taken: int

    def of_rows(self, rows: Ints) -> "Step":
        return Step(
            observations=self.observations[rows],
            rewards=self.rewards[rows],
            terminated=self.terminated[rows],
            truncated=self.truncated[rows],
            infos=[self.infos[row] for row in rows.tolist()],
            taken=len(rows),
        )


class Started(NamedTuple):
    """Episodes that have just begun. ``places`` are their indices among those that were loaded."""

    places: Ints
    lanes: Ints
    observations: Array


class Lanes(ABC):
    """Copies of an env that are stepped side by side, each running one episode at a time.

    The caller `load`s some episodes, `start`s them as lanes fall free, `step`s the running lanes,
    and `release`s each lane when its episode is over. A subclass provides `_reset` and `step`.

    Attributes
    ----------
    distinct
        Whether the lanes may differ, so that each episode waits for the one that its seed draws.
    pinned
        Whether each episode waits for the lane that its number gives. If the lanes are neither
        distinct nor pinned, an episode takes the first that is free.
    seeded
        Whether ``reset`` is given the episode's seed. Only a check does without.
    generators
        The random generators that all the lanes share.
    """

    #: Whether every lane steps, busy or not.
    lockstep = False
    #: Whether episodes can start only when none is running.
    in_rounds = False

    def __init__(self, size: int, *, distinct: bool = False) -> None:
        self.size = size
        self.distinct = distinct
        self.pinned = False
        self.seeded = True
        self.generators: list[RandomGenerator] = []
        self._width = size
        self._episodes: Sequence[Seeds] = ()
        self._idle = np.ones(size, dtype=bool)
        # The places of the waiting episodes: a queue for each lane, or one for all.
        self._queues: list[deque[int]] = []

    @abstractmethod
    def _reset(self, lanes: Ints, episodes: Sequence[Seeds]) -> Array:
        """Begin an episode in each of these lanes, and return their first observations."""

    @abstractmethod
    def step(self, lanes: Ints, actions: Actions) -> Step:
        """Take one step in each of these running lanes."""

    def load(self, episodes: Sequence[Seeds], width: int | None = None) -> None:
        """Abandon any running episodes, and queue these for the first ``width`` lanes."""
        self.release(np.flatnonzero(~self._idle))
        self._episodes = episodes
        self._width = width or self.size
        if self._has_queue_per_lane:
            self._queues = [deque() for _ in range(self.size)]
            for place, seeds in enumerate(episodes):
                self._queues[self._lane_for(seeds)].append(place)
        else:
            self._queues = [deque(range(len(episodes)))]

    def can_start(self) -> bool:
        """Whether a lane is free for some waiting episode."""
        free = self._available().tolist()
        if self._has_queue_per_lane:
            return any(self._queues[lane] for lane in free)
        return bool(free and self._queues[0])

    def start(self, most: int) -> Started:
        """Begin up to ``most`` of the waiting episodes, the earliest first."""
        free = self._available()
        if self._has_queue_per_lane:
            awaited = [lane for lane in free.tolist() if self._queues[lane]]
            awaited.sort(key=lambda lane: self._queues[lane][0])
            lanes: Ints = np.array(awaited[:most], dtype=np.intp)
            places = [self._queues[lane].popleft() for lane in lanes]
        else:
            (queue,) = self._queues
            lanes = free[: min(most, len(queue))]
            places = [queue.popleft() for _ in lanes]
        self._idle[lanes] = False
        observations = self._reset(lanes, [self._episodes[place] for place in places])
        return Started(np.array(places), lanes, observations)

    def release(self, lanes: Ints) -> None:
        """Mark these lanes as idle."""
        self._idle[lanes] = True

    def masks(self, lanes: Ints) -> Array:
        """Which actions are legal in each lane."""
        raise ValueError(NO_MASKS)

    def picture(self, lane: int) -> Array | None:
        """An RGB image of one lane's env, if it can draw itself."""
        return None

    def counters(self, lane: int) -> dict[str, int]:
        """As `Copy.counters`, for one lane's env."""
        return {}

    def copy_for(self, seeds: Seeds, lane: int = 0) -> Copy:
        """Serve as `Copies`, by running one episode at a time."""
        return _LanesAsCopy(self)

    def close(self) -> None:  # noqa: B027
        """Close the envs that were built for these lanes."""

    @property
    def _has_queue_per_lane(self) -> bool:
        return self.distinct or self.pinned

    def _lane_for(self, seeds: Seeds) -> int:
        if self.distinct:
            return seeds.copy_among(self.size)
        return seeds.episode % self._width

    def _available(self) -> Ints:
        """The lanes in which an episode could start now."""
        if self.in_rounds and not self._idle.all():
            return np.arange(0)
        return np.flatnonzero(self._idle[: self._width])

    def _row_of_each_lane(self, lanes: Ints) -> Ints:
        """Every lane's index among ``lanes``. Any other lane borrows the first row."""
        rows = np.zeros(self.size, dtype=np.intp)
        rows[lanes] = np.arange(len(lanes))
        return rows


class _LanesAsCopy(Copy):
    """Runs one episode in its lane, and leaves the others idle."""

    def __init__(self, lanes: Lanes) -> None:
        self._lanes = lanes
        self._running: Ints = np.arange(0)

    def start(self, seeds: Seeds, *, seeded: bool = True) -> Observation:
        self._lanes.load([seeds])
        self._lanes.seeded = seeded
        try:
            started = self._lanes.start(1)
        finally:
            self._lanes.seeded = True
        self._running = started.lanes
        return singles(started.observations)[0]

    def step(self, action: Action) -> Transition:
        step = self._lanes.step(self._running, [action])
        return (
            singles(step.observations)[0],
            float(step.rewards[0]),
            bool(step.terminated[0]),
            bool(step.truncated[0]),
            step.infos[0],
        )

    def masks(self) -> Array:
        return np.asarray(self._lanes.masks(self._running)[0])

    def picture(self) -> Array | None:
        return self._lanes.picture(int(self._running[0]))

    def counters(self) -> dict[str, int]:
        return self._lanes.counters(int(self._running[0]))
