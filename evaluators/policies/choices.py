"""Logged choices, and how likely some policy would have been to make them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from evaluators.data.decisions import first_steps
from evaluators.policies.stages import Stage, pipeline
from mcp_gym.aliases import Array, Bools, Floats, Ints

_MOST_ROWS, _MOST_BYTES = 2**14, 2**26  # of observations in one call of a network


class Chances(NamedTuple):
    """A policy's log-probability, or log-density, of each logged action.

    Attributes
    ----------
    name
        The policy in words.
    clipped
        For a policy that clips its draws, the actions that lie on the edge of its range. There the
        number is that of a probability, and not of a density.
    unmet_edges
        For such a policy, how many of its draws should reach an edge at these steps, if no logged
        action does.
    """

    logs: Floats
    name: str
    clipped: Bools | None = None
    unmet_edges: float = 0.0


@dataclass(frozen=True)
class Choices:
    """What was seen and done at each step, one episode after another.

    Attributes
    ----------
    counts
        The number of steps in each episode.
    where
        Names a step in an error.
    fresh
        The steps that begin an episode or a new life, if any but the first of an episode do.
    """

    observations: Array
    actions: Array
    counts: Ints
    where: Callable[[int], str]
    fresh: Bools | None = None

    def __len__(self) -> int:
        return len(self.actions)

    def batches(self, stages: Sequence[Stage] = ()) -> Iterator[tuple[Ints, Any]]:
        """Steps, and their observations as a network takes them. Each episode's come in order."""
        firsts = first_steps(self.counts)
        steps: Ints
        width = max(min(_MOST_ROWS, _MOST_BYTES // self.observations[:1].nbytes), 1)
        if not stages:  # so nothing remembers, and any steps can go together
            for start in range(0, len(self), width):
                steps = np.arange(start, min(start + width, len(self)))
                yield steps, pipeline((), 0)(self.observations[steps], steps, steps == 0)
            return
        for start in range(0, len(firsts), width):
            counts = self.counts[start : start + width]
            prepare = pipeline(stages, len(counts))
            for age in range(counts.max()):
                lanes = np.flatnonzero(counts > age)
                steps = firsts[start + lanes] + age
                fresh = np.full(len(lanes), age == 0) if self.fresh is None else self.fresh[steps]
                yield steps, prepare(self.observations[steps], lanes, fresh)

    def refuse(self, step: int, problem: str) -> NoReturn:
        raise ValueError(f"{self.where(step)}: {problem}")

    def require_whole_actions(self, reason: str) -> None:
        if self.actions.dtype.kind not in "fiub":
            self.refuse(0, f"the action {self.actions[0]!r} is not a number, but {reason}")
        is_whole = (self.actions % 1 == 0).reshape(len(self), -1).all(axis=1)
        if not is_whole.all():
            step = int(is_whole.argmin())
            self.refuse(step, f"the action {self.actions[step]} is not whole, but {reason}")

    def require_actions_under(self, counts: ArrayLike, reason: str) -> None:
        """An action that does not exist shows that the log numbers them in another way."""
        actions = self.actions.reshape(len(self), -1)
        exists = ((actions >= 0) & (actions < np.ravel(counts))).all(axis=1)
        if not exists.all():
            step = int(exists.argmin())
            self.refuse(step, f"there is no action {self.actions[step]}: {reason}; count from 0")


def logarithms(chances: Floats) -> Floats:
    """With minus infinity for a chance of 0."""
    with np.errstate(divide="ignore"):
        return np.log(chances)


def agree(ours: Array, logged: Array) -> Bools:
    """For each row, whether two batches of discrete actions are the same."""
    if ours.size != logged.size:
        raise ValueError(
            f"the policy's actions have shape {ours.shape[1:]}, but the logged ones "
            f"{logged.shape[1:]}; name their columns with action= (--action)"
        )
    return np.asarray((ours.reshape(len(logged), -1) == logged.reshape(len(logged), -1)).all(1))


NO_DENSITY = (
    "takes one sure continuous action, which no log ever matches exactly; judge a version of it "
    "that adds noise, given as a torch distribution"
)
