"""The steps of a log, and how likely some policy would have been to take their actions."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from evaluators.data.decisions import first_steps
from evaluators.policies.stages import PolicyInput, Stage, pipeline
from mcp_gym.aliases import Array, Bools, Floats, Ints

# The most observations in one call of a network, so that its memory stays modest.
_MOST_ROWS = 2**14
_MOST_BYTES = 2**26

#: The rest of an error about a policy.
NO_DENSITY = (
    "takes one sure continuous action, which no log ever matches exactly; judge a version of it "
    "that adds noise, given as a torch distribution"
)


class Likelihoods(NamedTuple):
    """How likely a policy is to take each logged action.

    Attributes
    ----------
    log_probs
        The log-probability, or log-density, of each.
    name
        The policy in words.
    clipped
        For a policy that clips its draws, the actions that lie on the edge of its range. There the
        number is that of a probability, and not of a density.
    unmet_edges
        For such a policy, how many of its draws should reach an edge at these steps, if no logged
        action does.
    """

    log_probs: Floats
    name: str
    clipped: Bools | None = None
    unmet_edges: float = 0.0


@dataclass(frozen=True)
class LoggedSteps:
    """What was observed and done at each step, one episode after another.

    Attributes
    ----------
    counts
        The number of steps in each episode.
    where
        Names a step in an error.
    fresh
        Whether each step begins an episode or a new life. By default, only an episode's first does.
    """

    observations: Array
    actions: Array
    counts: Ints
    where: Callable[[int], str]
    fresh: Bools | None = None

    def __len__(self) -> int:
        return len(self.actions)

    def batches(self, stages: Sequence[Stage] = ()) -> Iterator[tuple[Ints, PolicyInput]]:
        """Cut the log into batches: some steps, and their observations as a policy takes them."""
        bytes_each = self.observations[:1].nbytes
        size = max(min(_MOST_ROWS, _MOST_BYTES // bytes_each), 1)
        if stages:
            return self._batches_by_age(stages, size)
        return self._consecutive_batches(size)

    def _consecutive_batches(self, size: int) -> Iterator[tuple[Ints, PolicyInput]]:
        prepare = pipeline((), size)  # with no stages, it ignores the lanes and what is fresh
        for start in range(0, len(self), size):
            steps = np.arange(start, min(start + size, len(self)))
            yield steps, prepare(self.observations[steps], steps - start, steps == 0)

    def _batches_by_age(
        self, stages: Sequence[Stage], size: int
    ) -> Iterator[tuple[Ints, PolicyInput]]:
        """A frame stack remembers, so each episode has a lane and its steps come in order."""
        firsts = first_steps(self.counts)
        for first_episode in range(0, len(firsts), size):
            counts = self.counts[first_episode : first_episode + size]
            prepare = pipeline(stages, len(counts))
            for age in range(counts.max()):
                lanes = np.flatnonzero(counts > age)
                steps = firsts[first_episode + lanes] + age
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
        """Refuse an action that does not exist, which shows that the log numbers them otherwise."""
        actions = self.actions.reshape(len(self), -1)
        exists = ((actions >= 0) & (actions < np.ravel(counts))).all(axis=1)
        if not exists.all():
            step = int(exists.argmin())
            self.refuse(step, f"there is no action {self.actions[step]}: {reason}; count from 0")


def logarithms(probabilities: Floats) -> Floats:
    """With minus infinity for a probability of 0, and no warning."""
    with np.errstate(divide="ignore"):
        return np.log(probabilities)


def matches(chosen: Array, logged: Array) -> Floats:
    """The probability of each logged action, 1 or 0, for a policy that is sure of its own."""
    if chosen.size != logged.size:
        raise ValueError(
            f"the policy's actions have shape {chosen.shape[1:]}, but the logged ones "
            f"{logged.shape[1:]}; name their columns with action= (--action)"
        )
    count = len(logged)
    is_same = chosen.reshape(count, -1) == logged.reshape(count, -1)
    return np.asarray(is_same.all(axis=1), np.float64)


def manner(deterministic: bool) -> str:
    """How a policy that has a distribution acts, in words."""
    return "taking its likeliest action" if deterministic else "sampling its actions"
