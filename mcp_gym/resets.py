"""Reset policies: when to abandon a chain and restart it from its initial law.

A reset policy is any function ``(history, state) -> probability``. It is asked before each step;
if it fires, that step is the episode's last.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mcp_gym import checks as check
from mcp_gym.aliases import Array, Bools, Floats, Ints


@dataclass
class History:
    """What one copy of a chain has seen, across episodes. Read it; do not change it.

    Attributes
    ----------
    states
        Every state left so far, oldest first.
    resets
        For each of those states, whether the chain restarted after it.
    age
        The number of steps since the last restart.
    """

    states: list[Any] = field(default_factory=list)
    resets: list[bool] = field(default_factory=list)
    age: int = 0

    def __len__(self) -> int:
        return len(self.states)


ResetPolicy = Callable[[History, Any], float]


class AgeResets(ABC):
    """A reset policy that reads only the episode's age, so no history is kept for it."""

    @abstractmethod
    def probability(self, ages: Ints) -> Floats:
        """The chance of a reset after the coming step, for episodes of these ages."""

    def __call__(self, history: History, state: Any) -> float:
        return float(self.probability(np.array([history.age]))[0])


@dataclass(frozen=True)
class FixedHorizon(AgeResets):
    """Reset after exactly ``horizon`` steps."""

    horizon: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "horizon", check.integer("horizon", self.horizon))

    def probability(self, ages: Ints) -> Floats:
        return (ages >= self.horizon - 1).astype(np.float64)


@dataclass(frozen=True)
class Geometric(AgeResets):
    """Reset with probability ``p`` at each step, so episodes last 1/p steps on average."""

    p: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "p", check.number("p", self.p, "(0, 1]"))

    def probability(self, ages: Ints) -> Floats:
        return np.full(len(ages), self.p)


@dataclass(frozen=True)
class DefaultHorizon(FixedHorizon):
    """The limit that a registered env has unless told otherwise. Evaluators lift it."""

    horizon: int = 1000

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FixedHorizon) and other.horizon == self.horizon

    __hash__ = FixedHorizon.__hash__


def checked_reset_policy(policy: Any) -> ResetPolicy:
    if not callable(policy) or isinstance(policy, type):
        raise TypeError(
            "reset_policy must be FixedHorizon(steps), Geometric(p) or a function "
            f"(history, state) -> probability, got {policy!r}"
        )
    result: ResetPolicy = policy
    return result


class Resetter:
    """Draws one policy's decisions for several copies of a chain, each with its own history."""

    def __init__(self, policy: ResetPolicy, copies: int, seed: Any = None) -> None:
        self._policy = checked_reset_policy(policy)
        # The spawn key keeps this stream apart from the one that an env takes from the same seed.
        self._rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(0x5E7,)))
        self._ages = np.zeros(copies, dtype=np.int64)
        self.histories = [] if isinstance(policy, AgeResets) else [History() for _ in range(copies)]

    def decide(self, copies: Ints, states: Sequence[Any] | Array) -> Bools:
        """Whether the coming step, from ``states``, is the last of each copy's episode."""
        draws = self._rng.random(len(copies))
        if isinstance(self._policy, AgeResets):
            ages = self._ages[copies]
            self._ages[copies] = ages + 1
            return draws < self._policy.probability(ages)
        decisions = np.zeros(len(copies), dtype=bool)
        for i, state in enumerate(states):
            history = self.histories[copies[i]]
            chance = self._policy(history, state)
            chance = float(chance) if isinstance(chance, bool | np.bool_) else chance
            decisions[i] = draws[i] < check.number("reset_policy's result", chance, "[0, 1]")
            history.states.append(copy.deepcopy(state))
            history.resets.append(bool(decisions[i]))
            history.age += 1
        return decisions

    def restarted(self, copies: Ints) -> None:
        """Note that these copies began a new episode, for whatever reason."""
        self._ages[copies] = 0
        for index in copies if self.histories else ():
            history = self.histories[index]
            if history.age:
                history.resets[-1], history.age = True, 0
