"""The simulator of an id or a factory, from which we build envs as we need them."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from evaluators.seeding.generators import DrawWatch, RandomGenerator, isolated, seed_globals
from evaluators.seeding.held import held_generators
from evaluators.simulators import known
from evaluators.simulators.base import Copies
from evaluators.simulators.copies import BuiltCopies, Factory
from evaluators.simulators.local import Setup
from evaluators.simulators.profile import Profile
from evaluators.simulators.simulator import Simulator
from mcp_gym.aliases import Env
from mcp_gym.chain import layers

# The builds that must agree before a time limit, a range or a model is taken to hold for all.
#: When building draws random numbers.
_BUILDS_IF_RANDOM = 8
#: When the user's code builds an env that we know, and might change its constants.
_BUILDS_IF_KNOWN = 3


class FactorySimulator(Simulator):
    """Builds envs with ``make``.

    ``name`` replaces the one that the env gives itself. ``runs_user_code`` is False only for an id
    of Gymnasium's or ours.
    """

    builds = True

    def __init__(
        self, make: Factory, setup: Setup, *, name: str | None, runs_user_code: bool
    ) -> None:
        self._make = make
        generators = held_generators(make)
        with isolated(generators):
            seed_globals(0)
            first, self.draws_when_built = _build_watching_draws(make, generators)
            if self.draws_when_built:
                count = _BUILDS_IF_RANDOM
            elif runs_user_code and known.step_range(first) is not None:
                count = _BUILDS_IF_KNOWN
            else:
                count = 1
            builds = [_inspect_and_close(first, setup)]
            builds += [_inspect_and_close(make(), setup) for _ in range(count - 1)]
        envs, profiles = zip(*builds, strict=True)
        profile = Profile.common_to(profiles)
        if name is not None:
            profile = replace(profile, name=name)
        super().__init__(profile, setup, originals=() if self.draws_when_built else envs)
        self.generators = generators

    def copies(self, *, reuse: bool) -> Copies:
        return BuiltCopies([self._make], self.setup, self.profile, reuse=reuse)


def _build_watching_draws(make: Factory, generators: Sequence[RandomGenerator]) -> tuple[Env, bool]:
    """A new env, and whether building it drew any random number."""
    with DrawWatch(generators) as watch:
        env = make()
    if watch.seeded_draws():
        return env, True
    # Many constructors make an unseeded generator and leave it for later, which draws nothing.
    gymnasiums = [vars(layer).get("_np_random") for layer in layers(env)]
    others = held_generators(*layers(env), lazy=False)
    return env, watch.used_entropy([*gymnasiums, *others])


def _inspect_and_close(env: Env, setup: Setup) -> tuple[Env, Profile]:
    """The env under the setup's wrappers, to be read but never stepped, and its profile."""
    with closing(env):
        wrapped = setup.wrap(env)
        return wrapped, Profile.of(wrapped)
