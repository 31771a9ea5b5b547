"""Reset policies: when to abandon a chain and restart it from its initial law.

A discounted cost is a sum over an endless future, and one run of the chain is only one draw of it.
To get many, an observer must stop the chain and start again. Stopping after t steps leaves a part
of the total unseen, which shrinks as γᵗ, but stopping later leaves fewer episodes for the same
number of steps. A reset policy makes that choice. It is any function

    (history, state) -> probability.

It is asked before each step. If it fires, that step is the episode's last.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from mcp_gym import checks as check
from mcp_gym.aliases import Array, Bools, Floats, Ints, Observation

# Keeps the resets' random stream apart from the one that an env takes from the same seed.
_SPAWN_KEY = (0x5E7,)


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

    states: list[Observation] = field(default_factory=list)
    resets: list[bool] = field(default_factory=list)
    age: int = 0

    def __len__(self) -> int:
        return len(self.states)


ResetPolicy = Callable[[History, Observation], float]


class AgeResets(ABC):
    """A reset policy that reads only the episode's age, so no history is kept for it."""

    @abstractmethod
    def probability(self, ages: Ints) -> Floats:
        """The chance of a reset after the coming step, for episodes of these ages."""

    def __call__(self, history: History, state: Observation) -> float:
        return float(self.probability(np.array([history.age]))[0])


@dataclass(frozen=True)
class FixedHorizon(AgeResets):
    """Reset after exactly ``horizon`` steps."""

    horizon: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "horizon", check.integer("horizon", self.horizon))

    def probability(self, ages: Ints) -> Floats:
        is_last_step = ages >= self.horizon - 1
        return is_last_step.astype(np.float64)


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
    """The limit that a registered env has unless told otherwise.

    It equals the same `FixedHorizon`. Its class tells an evaluator that nobody asked for it, so
    that it may be lifted.
    """

    horizon: int = 1000

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FixedHorizon) and other.horizon == self.horizon

    __hash__ = FixedHorizon.__hash__


def checked_reset_policy(policy: object) -> ResetPolicy:
    """Return ``policy``, if it can be one. A class is refused, as its brackets were forgotten."""
    if not callable(policy) or isinstance(policy, type):
        raise TypeError(
            "reset_policy must be FixedHorizon(steps), Geometric(p) or a function "
            f"(history, state) -> probability, got {policy!r}"
        )
    return policy


class Resetter:
    """Draws one policy's decisions for several copies of a chain, each with its own history."""

    def __init__(
        self, policy: ResetPolicy, copies: int, seed: int | Sequence[int] | None = None
    ) -> None:
        self._policy = checked_reset_policy(policy)
        self._rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=_SPAWN_KEY))
        #: Whether `decide` has any use for the states. If not, only the ages are kept.
        self.reads_states = not isinstance(policy, AgeResets)
        self._ages = np.zeros(copies, dtype=np.int64)
        self._histories = [History() for _ in range(copies)] if self.reads_states else []

    def decide(self, copies: Ints, states: Sequence[Observation] | Array) -> Bools:
        """Whether the coming step, from ``states``, is the last of each copy's episode."""
        draws = self._rng.random(len(copies))
        if isinstance(self._policy, AgeResets):
            ages = self._ages[copies]
            self._ages[copies] = ages + 1
            return draws < self._policy.probability(ages)
        decisions = [
            self._decide_one(self._histories[index], state, draw)
            for index, state, draw in zip(copies, states, draws, strict=True)
        ]
        return np.array(decisions, dtype=bool)

    def _decide_one(self, history: History, state: Observation, draw: float) -> bool:
        probability = self._policy(history, state)
        if isinstance(probability, bool | np.bool_):
            probability = float(probability)
        fires = bool(draw < check.number("reset_policy's result", probability, "[0, 1]"))
        history.states.append(copy.deepcopy(state))  # the env may write to it again
        history.resets.append(fires)
        history.age += 1
        return fires

    def restarted(self, copies: Ints) -> None:
        """Note that these copies began a new episode, for whatever reason."""
        self._ages[copies] = 0
        if not self.reads_states:
            return
        for index in copies:
            history = self._histories[index]
            if history.age > 0:
                history.resets[-1] = True
                history.age = 0
