"""What the episode loops ask of any env: one copy at a time, or many lanes side by side."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from evaluators.data.batches import singles
from evaluators.seeding.seeds import Seeds
from evaluators.simulators.cloning import clone
from mcp_gym.aliases import Array, Bools, Floats, Ints

Info = Mapping[str, Any]
#: Observation, reward, terminated, truncated and info.
Transition = tuple[Any, float, bool, bool, Info]
NO_MASKS = (
    "the policy is maskable, but the env has no action_masks() method; add one, or wrap the env in "
    "sb3_contrib's ActionMasker"
)


class Copy(Protocol):
    """One env, which runs one episode at a time."""

    def start(self, seeds: Seeds, *, seeded: bool = True) -> Any:
        """Seed everything that the env may draw from, reset it, and return the observation."""

    def step(self, action: Any) -> Transition: ...

    def masks(self) -> Array:
        """The legal actions."""

    def picture(self) -> Array | None:
        """A drawing of the env, if it can draw."""

    def double(self) -> "Copy | None":
        """Another env in the very same state, if one can be made without harm."""


class Copies(Protocol):
    """A supply of copies."""

    def copy_for(self, seeds: Seeds, lane: int = 0) -> Copy:
        """The copy to run this episode on. The lane's earlier copy is no longer needed."""

    def close(self) -> None:
        """Close what was built. The supply can be used again afterwards."""


class Step(NamedTuple):
    """One step of the running lanes. ``taken`` also counts idle lanes that had to step along."""

    observations: Array
    rewards: Floats
    terminated: Bools
    truncated: Bools
    infos: Sequence[Info]
    taken: int

    def of_rows(self, rows: Ints) -> "Step":
        infos = [self.infos[row] for row in rows.tolist()]
        ends = self.terminated[rows], self.truncated[rows]
        return Step(self.observations[rows], self.rewards[rows], *ends, infos, len(rows))


class Started(NamedTuple):
    """Episodes that have just begun, by their places among those that were loaded."""

    places: Ints
    lanes: Ints
    observations: Array


class Lanes(ABC):
    """Copies of an env that are stepped side by side, each running one episode at a time.

    If the lanes are ``distinct``, each episode waits for the one that its seed draws. Otherwise it
    takes the first that is free.
    """

    #: Whether every lane steps, busy or not.
    lockstep = False
    #: Whether episodes can start only when none is running.
    in_rounds = False

    def __init__(self, size: int, *, distinct: bool = False) -> None:
        self.size, self.distinct = size, distinct
        #: Whether ``reset`` is given the seed. Only a check does without.
        self.seeded = True
        #: Whether each episode waits for the lane that its number gives.
        self.pinned = False
        #: The generators that all the lanes share.
        self.generators: list[Any] = []
        self._episodes: Sequence[Seeds] = ()
        self._queues: list[deque[int]] = []
        self._idle = np.ones(size, dtype=bool)

    def load(self, episodes: Sequence[Seeds], width: int | None = None) -> None:
        """Abandon any running episodes, and queue these for the first ``width`` lanes."""
        self.release(np.flatnonzero(~self._idle))
        self._episodes, self._width = episodes, width or self.size
        if not (self.distinct or self.pinned):
            self._queues = [deque(range(len(episodes)))]
            return
        self._queues = [deque() for _ in range(self.size)]
        for place, seeds in enumerate(episodes):
            lane = seeds.copy_among(self.size) if self.distinct else seeds.episode % self._width
            self._queues[lane].append(place)

    def can_start(self) -> bool:
        """Whether some waiting episode has a lane."""
        lanes = self._available().tolist()
        if self.distinct or self.pinned:
            return any(self._queues[lane] for lane in lanes)
        return bool(lanes and self._queues[0])

    def start(self, most: int) -> Started:
        """Begin up to ``most`` of the waiting episodes, the earliest first."""
        lanes = self._available()
        if self.distinct or self.pinned:
            wanted = [lane for lane in lanes.tolist() if self._queues[lane]]
            wanted.sort(key=lambda lane: self._queues[lane][0])
            lanes = np.array(wanted[:most], dtype=np.intp)
            places = [self._queues[lane].popleft() for lane in lanes]
        else:
            lanes = lanes[: min(most, len(self._queues[0]))]
            places = [self._queues[0].popleft() for _ in lanes]
        self._idle[lanes] = False
        observations = self._reset(lanes, [self._episodes[place] for place in places])
        return Started(np.array(places), lanes, observations)

    def release(self, lanes: Ints) -> None:
        self._idle[lanes] = True

    def masks(self, lanes: Ints) -> Array:
        """The legal actions of each lane."""
        raise ValueError(NO_MASKS)

    def picture(self, lane: int) -> Array | None:
        return None

    def copy_for(self, seeds: Seeds, lane: int = 0) -> Copy:
        """The lanes as a `Copies`, running one episode at a time."""
        return _OneLane(self)

    def close(self) -> None:  # noqa: B027
        """Close the envs that were built for these lanes."""

    def _available(self) -> Ints:
        if self.in_rounds and not self._idle.all():
            return np.arange(0)
        return np.flatnonzero(self._idle[: self._width])

    @abstractmethod
    def _reset(self, lanes: Ints, episodes: Sequence[Seeds]) -> Array:
        """Begin these episodes, and return their first observations."""

    @abstractmethod
    def step(self, lanes: Ints, actions: Any) -> Step: ...


class _OneLane:
    """Lanes that serve as a `Copy`."""

    def __init__(self, lanes: Lanes) -> None:
        self._lanes = lanes

    def start(self, seeds: Seeds, *, seeded: bool = True) -> Any:
        self._lanes.load([seeds])
        self._lanes.seeded = seeded
        try:
            started = self._lanes.start(1)
        finally:
            self._lanes.seeded = True
        self._lane = started.lanes
        return singles(started.observations)[0]

    def step(self, action: Any) -> Transition:
        step = self._lanes.step(self._lane, [action])
        ends = bool(step.terminated[0]), bool(step.truncated[0])
        return singles(step.observations)[0], float(step.rewards[0]), *ends, step.infos[0]

    def masks(self) -> Array:
        return np.asarray(self._lanes.masks(self._lane)[0])

    def picture(self) -> Array | None:
        return self._lanes.picture(int(self._lane[0]))

    def double(self) -> Copy | None:
        lanes = clone(self._lanes)
        return None if lanes is None else _OneLane(lanes)
