"""An env that we build ourselves, from an id or a factory."""

from dataclasses import replace
from typing import Any

import gymnasium as gym

from evaluators.seeding.generators import DrawWatch, isolated, seed_globals
from evaluators.seeding.held import held_generators
from evaluators.simulators import known
from evaluators.simulators.base import Copies, Lanes
from evaluators.simulators.copies import BuiltCopies, CopyLanes, Maker
from evaluators.simulators.local import Setup
from evaluators.simulators.profile import Profile
from evaluators.simulators.simulator import Simulator
from mcp_gym.chain import layers

#: The builds that are compared before a limit, a range or a model is taken to hold for all.
_BUILDS_IF_RANDOM, _BUILDS_IF_KNOWN = 8, 3


class BuiltSimulator(Simulator):
    """``is_factory`` says that ``make`` is the user's code, and not only ``gymnasium.make``."""

    builds = True

    def __init__(self, make: Maker, setup: Setup, name: str | None, *, is_factory: bool) -> None:
        self._make = make
        generators = held_generators(make)
        with isolated(generators):
            seed_globals(0)
            first, self.draws_when_built = _watched_build(make, generators)
            count = 1
            if self.draws_when_built:
                count = _BUILDS_IF_RANDOM
            elif is_factory and known.step_range(first) is not None:
                count = _BUILDS_IF_KNOWN
            envs, profiles = [], []
            for index in range(count):
                env = make() if index else first
                try:
                    envs.append(setup.dressed(env))
                    profiles.append(Profile.of(envs[-1]))
                finally:
                    env.close()  # it is only read from now on
        profile = Profile.shared(profiles)
        originals = () if self.draws_when_built else envs
        super().__init__(replace(profile, name=name or profile.name), setup, originals)
        self.generators = generators

    def copies(self, *, reuse: bool) -> Copies:
        return BuiltCopies([self._make], self.setup, self.profile, reuse=reuse)

    def lanes(self, size: int, *, reuse: bool) -> Lanes:
        return CopyLanes(self.copies(reuse=reuse), self.profile.spaces.observation, size)


def _watched_build(make: Maker, generators: list[Any]) -> tuple[gym.Env[Any, Any], bool]:
    """A new env, and whether building it drew any random number."""
    with DrawWatch(generators) as watch:
        env = make()
    if watch.seeded_draws():
        return env, True
    # Many constructors make an unseeded generator and leave it for later, which draws nothing.
    own = [vars(layer).get("_np_random") for layer in layers(env)]
    return env, watch.used_entropy([*own, *held_generators(*layers(env), lazy=False)])
