"""`Simulator`: an env as it is during one evaluation, and the ways in which it can be run."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import gymnasium as gym

from evaluators.policies.stages import Stage
from evaluators.simulators import known
from evaluators.simulators.base import Copies, Lanes
from evaluators.simulators.copies import BuiltCopies, CopyLanes
from evaluators.simulators.kernels import CartPoleLanes, cartpole_constants
from evaluators.simulators.local import Setup
from evaluators.simulators.profile import Profile
from mcp_gym.chain import layers


class Simulator(ABC):
    """The base of the forms of env.

    Attributes
    ----------
    originals
        Envs to read a model or constants from: every copy, or a few builds. Empty if they are out
        of reach, or if building one draws at random.
    stages
        What the env's vector wrappers do to observations.
    generators
        Those that its builder, or a native vector env, keeps.
    """

    #: Whether it can build a new env.
    builds = False
    #: Whether building one draws random numbers.
    draws_when_built = False
    #: The number of copies that the user gave.
    given = 1
    #: Whether all copies step and restart together, so that no episode has seeds of its own.
    lockstep = False
    #: Whether it is known to take no seed.
    ignores_seeds = False
    #: The time limit of an id, if that was lifted.
    lifted_limit: int | None = None
    #: Opens another like it, if it is a vector env that came from a factory.
    built_again: Callable[[], AbstractContextManager["Simulator"]] | None = None
    #: Whether wrappers around all the copies draw random numbers, which the copies would share.
    wrappers_draw = False

    def __init__(
        self,
        profile: Profile,
        setup: Setup,
        originals: Sequence[gym.Env[Any, Any]] = (),
        stages: tuple[Stage, ...] = (),
    ) -> None:
        self.profile, self.setup, self.originals, self.stages = profile, setup, originals, stages
        self.generators: Sequence[Any] = ()

    @abstractmethod
    def copies(self, *, reuse: bool) -> Copies:
        """Copies to run one episode at a time. Without ``reuse``, new ones if it `builds`."""

    @abstractmethod
    def lanes(self, size: int, *, reuse: bool) -> Lanes:
        """The same side by side: ``size`` of them, or as many as the user gave."""

    def close(self) -> None:  # noqa: B027
        """Leave the user's objects as they were."""

    @property
    def users_layers(self) -> list[Any]:
        """The envs and wrappers that the user built, which their other code may read."""
        return [] if self.builds else [layer for env in self.originals for layer in layers(env)]

    @property
    def is_bare(self) -> bool:
        """Whether every copy is an env whose code we know, under no wrapper that changes it."""
        return bool(self.originals) and all(map(known.is_bare, self.originals))

    @property
    def ends_alike(self) -> bool:
        """Whether every copy has the same limits and reset policy."""
        first, *others = map(known.endings, self.originals)
        return all(other == first for other in others)

    def twins(self, size: int) -> Lanes:
        """Any number of lanes, over light copies of a bare env."""
        originals = self.originals[:1] if self.builds else self.originals
        makers = [partial(known.twin, known.twin(env)) for env in originals]
        setup = self.setup._replace(chain=None)  # the originals have it already
        copies = BuiltCopies(makers, setup, self.profile, reuse=True)
        return CopyLanes(copies, self.profile.spaces.observation, size)

    def kernel(self, size: int, time_limit: int | None) -> Lanes | None:
        """Gymnasium's vectorised CartPole, if it can stand for every copy."""
        if not (self.is_bare and self.ends_alike):
            return None
        first, *others = (cartpole_constants(env.unwrapped) for env in self.originals)
        if first is None or any(other != first for other in others):
            return None
        return CartPoleLanes(known.twin(self.originals[0]).unwrapped, size, time_limit)
