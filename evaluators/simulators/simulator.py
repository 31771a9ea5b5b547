"""`Simulator`: the base class of the forms of env."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial

from evaluators.policies.stages import Stage
from evaluators.seeding.generators import RandomGenerator
from evaluators.simulators import known
from evaluators.simulators.base import Copies, Lanes
from evaluators.simulators.copies import BuiltCopies, CopyLanes
from evaluators.simulators.kernels import CartPoleLanes, cartpole_constants
from evaluators.simulators.local import Setup
from evaluators.simulators.profile import Profile
from mcp_gym.aliases import Env
from mcp_gym.chain import layers


class Simulator(ABC):
    """An env as it is during one evaluation, and the ways in which it can be run.

    A subclass must pass a `Profile` and the `Setup` to ``__init__``, and implement `copies`. Of the
    profile, only the name and the spaces are required. The defaults describe one env that the user
    built, which follows its seed; the checks then test that. Beyond these, a subclass should

    - set the class attributes below wherever the default is not true of it,
    - override `close` if it changes the user's objects,
    - override `lanes` if it can step many episodes faster than one copy after another.

    Attributes
    ----------
    originals
        Gymnasium envs to read a model or constants from: every copy, or a few builds. Empty if
        they are out of reach, or if building one draws at random.
    stages
        What the env's vector wrappers do to observations. The policy applies these itself.
    generators
        Random generators that no single copy owns: its factory's, or its vector env's.
    """

    #: Whether it builds new envs. If so, each of its copies must be a `LocalCopy`.
    builds = False
    #: Whether building one draws random numbers.
    draws_when_built = False
    #: The number of copies that the user gave.
    given = 1
    #: Whether all copies step and restart together, so that no episode has seeds of its own.
    lockstep = False
    #: Whether it is known to take no seed.
    ignores_seeds = False
    #: Whether wrappers around all the copies draw random numbers, which the copies would share.
    wrappers_draw = False
    #: The env's usual time limit, if that was lifted or cannot be relied on.
    lifted_limit: int | None = None
    #: Calls the factory again and opens the result, if it is a vector env that came from one.
    open_another: Callable[[], AbstractContextManager["Simulator"]] | None = None

    def __init__(
        self,
        profile: Profile,
        setup: Setup,
        originals: Sequence[Env] = (),
        stages: tuple[Stage, ...] = (),
    ) -> None:
        if profile.limit_may_be_hidden and not setup.episodic:
            # A whole episode that outlasts the limit is an error, but a horizon would just be cut.
            self.lifted_limit = profile.time_limit
            profile = replace(profile, time_limit=None)
        self.profile = profile
        self.setup = setup
        self.originals = originals
        self.stages = stages
        self.generators: Sequence[RandomGenerator] = ()

    @abstractmethod
    def copies(self, *, reuse: bool) -> Copies:
        """Copies that run one episode at a time.

        If it `builds`, then without ``reuse`` each episode must get a new env. Otherwise an episode
        must get the copy that its seed draws, as `GivenCopies` arranges.
        """

    def lanes(self, size: int, *, reuse: bool) -> Lanes:
        """Its copies side by side: ``size`` of them if it `builds`, or else those it was given."""
        copies = self.copies(reuse=reuse)
        space = self.profile.spaces.observation
        if self.builds:
            return CopyLanes(copies, space, size)
        return CopyLanes(copies, space, self.given, distinct=True)

    def close(self) -> None:  # noqa: B027
        """Leave the user's objects as they were."""

    @property
    def users_layers(self) -> list[Env]:
        """The envs and wrappers that the user built, which their other code may read."""
        if self.builds:
            return []
        return [layer for env in self.originals for layer in layers(env)]

    @property
    def is_bare(self) -> bool:
        """Whether every copy is an env whose code we know, under no wrapper that changes it."""
        return bool(self.originals) and all(map(known.is_bare, self.originals))

    @property
    def has_added_keys(self) -> bool:
        """Whether its infos may hold more than its cores give, which a stand-in would lack."""
        wrappers = [layer for env in self.originals for layer in layers(env)[:-1]]
        return self.setup.added_keys is not None or any(map(known.adds_statistics, wrappers))

    @property
    def ends_alike(self) -> bool:
        """Whether every copy has the same time limits and reset policies."""
        first, *others = map(known.endings, self.originals)
        return all(other == first for other in others)

    def twins(self, size: int) -> Lanes:
        """Any number of lanes over shallow copies of the originals, which must be bare."""
        # Our own builds are all alike, but each of the user's copies has its share of episodes.
        originals = self.originals[:1] if self.builds else self.originals
        # The inner twin keeps the env as it is now, and holds no window that could not be pickled.
        makers = [partial(known.twin, known.twin(env)) for env in originals]
        setup = self.setup._replace(chain=None, added_keys=None)  # the originals have the chain
        copies = BuiltCopies(makers, setup, self.profile, reuse=True)
        return CopyLanes(copies, self.profile.spaces.observation, size)

    def kernel(self, size: int, time_limit: int | None) -> Lanes | None:
        """Lanes over Gymnasium's vectorised CartPole, if that can stand for every copy."""
        if not (self.is_bare and self.ends_alike):
            return None
        first, *others = (cartpole_constants(env.unwrapped) for env in self.originals)
        if first is None or any(other != first for other in others):
            return None
        return CartPoleLanes(known.twin(self.originals[0]).unwrapped, size, time_limit)
