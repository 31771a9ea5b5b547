"""`LocalCopy`: a Gymnasium env in this process, ready to run seeded episodes."""

import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from evaluators.policies.wrappers import Wrapper, wrapped
from evaluators.seeding.generators import DrawWatch, Saved, seed_each, seed_globals
from evaluators.seeding.held import held_generators
from evaluators.seeding.seeds import Seeds
from evaluators.simulators import games, known
from evaluators.simulators.base import NO_MASKS, Info, Transition
from evaluators.simulators.cloning import clone
from evaluators.simulators.profile import OBSERVATION_NORMALISERS, Profile, chain_to_take_over
from mcp_gym.aliases import Array
from mcp_gym.chain import ResettedChain, chains_in, layers
from mcp_gym.resets import DefaultHorizon, ResetPolicy

OLD_API = (
    "this is the API of the old gym package; port the env to Gymnasium, or wrap it with shimmy's "
    "GymV21CompatibilityV0"
)


class Setup(NamedTuple):
    """How every copy is to be run.

    Attributes
    ----------
    episodic
        Whether the env's own limits end an episode. If not, those that can be lifted are.
    replaces_resets
        Whether the evaluator has a reset policy of its own.
    chain
        The reset policy of a vector env, which each of its copies is given.
    wrappers
        Those that the agent brings.
    """

    episodic: bool = True
    replaces_resets: bool = False
    chain: ResetPolicy | None = None
    wrappers: tuple[Wrapper, ...] = ()

    def dressed(self, env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
        if self.chain is not None:
            env = ResettedChain(env, self.chain)
        return wrapped(env, self.wrappers)

    def lifts(self, reset_policy: ResetPolicy) -> bool:
        """Whether this reset policy of the env's is set aside."""
        if self.episodic:
            return False
        return self.replaces_resets or isinstance(reset_policy, DefaultHorizon)


class Overrides:
    """Attributes of other people's objects that are changed for a while."""

    def __init__(self) -> None:
        self._earlier: list[tuple[object, str, Any]] = []

    def set(self, holder: object, name: str, value: Any) -> None:
        self._earlier.append((holder, name, getattr(holder, name)))
        setattr(holder, name, value)

    def prepare(self, env: Any, setup: Setup) -> None:
        """Freeze running statistics, allow early resets, and suspend those that are set aside."""
        for layer in layers(env):
            if known.is_monitor(layer):
                self.set(layer, "allow_early_resets", True)
            if isinstance(layer, OBSERVATION_NORMALISERS):
                self.set(layer, "update_running_mean", False)
        for chain in chains_in(env):
            if setup.lifts(chain.reset_policy):
                self.set(chain, "resets_suspended", True)

    def undo(self) -> None:
        while self._earlier:
            setattr(*self._earlier.pop())


class LocalCopy:
    """An env until `release`. ``shared`` are the generators that its code names, if known."""

    def __init__(
        self, env: gym.Env[Any, Any], setup: Setup, shared: Sequence[Any] | None = None
    ) -> None:
        self.dressed = setup.dressed(env)
        *wrappers, self._core = layers(self.dressed)
        monitor = games.hidden_monitor(wrappers)
        self._env = self.dressed if monitor is None else games.WholeGames(self.dressed, monitor)
        self._overrides = Overrides()
        self._overrides.prepare(self.dressed, setup)
        if (chain := chain_to_take_over(self.dressed)) is not None:
            self._overrides.set(chain, "resets_suspended", True)
        self._own_generator = np.random.default_rng(0)
        self._generators: list[Any] = []
        if not known.is_bare(self.dressed):  # those draw from nothing but their seed
            held = held_generators(*wrappers, self._core, in_code=shared is None)
            self._generators = [self._own_generator, *(shared or ()), *held]
        self._saved = Saved(self._generators)

    def profile(self) -> Profile:
        return Profile.of(self.dressed)

    def start(self, seeds: Seeds, *, seeded: bool = True) -> Any:
        return self.reset(seeds, seeded, None)[0]

    def reset(self, seeds: Seeds, seeded: bool, options: dict[str, Any] | None) -> tuple[Any, Info]:
        if isinstance(self._env, games.WholeGames):
            self._env.abandon_game()
        seed_globals(seeds.shared)
        if not seeded:  # a seeded reset may have made new generators
            seed_each(held_generators(*layers(self.dressed)), seeds.shared, "unseeded")
        if self._generators:
            seed_each(self._generators, seeds.shared, "env")
            self._core._np_random = self._own_generator  # in case reset() ignores its seed
        extra = {} if options is None else {"options": options}
        try:
            result = self._env.reset(seed=seeds.env if seeded else None, **extra)
        except TypeError:
            if not _takes_a_seed(self._core):
                raise TypeError(f"the env's reset() must take a seed; {OLD_API}") from None
            raise
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise TypeError(f"the env's reset() must return (observation, info); {OLD_API}")
        return result

    def draws_at_first_reset(self, seeds: Seeds) -> bool:
        """Whether this new env's first reset draws numbers that its second does not."""

        def after_a_reset() -> tuple[Saved, bool]:
            with DrawWatch() as watch:
                self.start(seeds)
            held = [vars(self._core).get("_np_random"), *held_generators(*layers(self.dressed))]
            generators = [*self._generators, *filter(None, held)]
            return Saved.with_globals(generators), watch.used_entropy(generators)

        (first, first_is_unseeded), (second, second_is_unseeded) = after_a_reset(), after_a_reset()
        return not first.same_as(second) or (first_is_unseeded and not second_is_unseeded)

    def attribute(self, name: str) -> Any:
        """An attribute of the outermost layer that has it."""
        return self.dressed.get_wrapper_attr(name)

    def step(self, action: Any) -> Transition:
        result: Any = self._env.step(action)
        return result if len(result) == 5 else _as_five(result)

    def masks(self) -> Array:
        if not self._env.has_wrapper_attr("action_masks"):
            raise ValueError(NO_MASKS)
        return np.array(self._env.get_wrapper_attr("action_masks")())

    def picture(self) -> Array | None:
        core = self._core
        if "rgb_array" not in core.metadata.get("render_modes", ()):
            return None
        mode, core.render_mode = core.render_mode, "rgb_array"
        try:
            return np.array(core.render())
        finally:
            core.render_mode = mode

    def double(self) -> "LocalCopy | None":
        return clone(self)

    def release(self) -> None:
        """Leave the env as it was given, but for the episodes that it has run."""
        self._overrides.undo()
        self._saved.restore()


def _takes_a_seed(core: gym.Env[Any, Any]) -> bool:
    parameters = inspect.signature(core.reset).parameters.values()
    return any(item.name == "seed" or item.kind is item.VAR_KEYWORD for item in parameters)


def _as_five(result: Sequence[Any]) -> Transition:
    if len(result) != 6:
        raise TypeError(
            "the env's step() must return (observation, reward, terminated, truncated, info), but "
            f"it returned {len(result)} values; {OLD_API}"
        )
    observation, reward, cost, terminated, truncated, info = result  # as in Safety-Gymnasium
    return observation, reward, terminated, truncated, {**info, "cost": cost}
