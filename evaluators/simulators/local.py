"""`LocalCopy`: a Gymnasium env in this process, ready to run seeded episodes."""

import inspect
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from evaluators.policies.wrappers import Wrapper, wrapped
from evaluators.seeding.generators import (
    DrawWatch,
    RandomGenerator,
    SavedStates,
    seed_each,
    seed_globals,
)
from evaluators.seeding.held import held_generators
from evaluators.seeding.seeds import Seeds
from evaluators.simulators import games, known
from evaluators.simulators.added_keys import AddedKeys, CopyKeys
from evaluators.simulators.base import NO_MASKS, Copy, Transition
from evaluators.simulators.classes import MONITOR
from evaluators.simulators.profile import OBSERVATION_NORMALISERS, Profile, chain_to_take_over
from mcp_gym.aliases import Action, Array, Env, Info, Observation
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
        The env wrappers that a saved agent brings with it.
    added_keys
        What to add to each step's info, in place of the vector env that it was taken from.
    """

    episodic: bool = True
    replaces_resets: bool = False
    chain: ResetPolicy | None = None
    wrappers: tuple[Wrapper, ...] = ()
    added_keys: AddedKeys | None = None

    def wrap(self, env: Env) -> Env:
        """The env under the chain and the agent's wrappers."""
        if self.chain is not None:
            env = ResettedChain(env, self.chain)
        return wrapped(env, self.wrappers)

    def lifts(self, reset_policy: ResetPolicy) -> bool:
        """Whether this reset policy of the env's is set aside."""
        if self.episodic:
            return False
        return self.replaces_resets or isinstance(reset_policy, DefaultHorizon)


class Overrides:
    """Changes to the attributes of an env's wrappers, which can be undone."""

    def __init__(self) -> None:
        self._earlier: list[tuple[object, str, object]] = []

    def set(self, holder: object, name: str, value: object) -> None:
        self._earlier.append((holder, name, getattr(holder, name)))
        setattr(holder, name, value)

    def prepare(self, env: object, setup: Setup) -> None:
        """Allow early resets, freeze running statistics, and suspend the lifted reset policies."""
        for layer in layers(env):
            if MONITOR.has_instance(layer):
                self.set(layer, "allow_early_resets", True)
            if isinstance(layer, OBSERVATION_NORMALISERS):
                self.set(layer, "update_running_mean", False)
        for chain in chains_in(env):
            if setup.lifts(chain.reset_policy):
                self.set(chain, "resets_suspended", True)

    def undo(self) -> None:
        while self._earlier:
            holder, name, value = self._earlier.pop()
            setattr(holder, name, value)


class GymCopy(Copy):
    """A copy that is a Gymnasium env, in this process or another. Call `release` afterwards."""

    @abstractmethod
    def profile(self) -> Profile: ...

    @abstractmethod
    def reset(
        self, seeds: Seeds, seeded: bool, options: dict[str, Any] | None
    ) -> tuple[Observation, Info]:
        """As `start`, with the ``options`` and the info of Gymnasium's ``reset``."""

    @abstractmethod
    def attribute(self, name: str) -> Any:
        """An attribute of the outermost layer that has it."""

    @abstractmethod
    def release(self) -> None:
        """Leave the env as it was given, but for the episodes that it has run."""

    def start(self, seeds: Seeds, *, seeded: bool = True) -> Observation:
        observation, _ = self.reset(seeds, seeded, None)
        return observation


class LocalCopy(GymCopy):
    """A Gymnasium env in this process.

    ``class_generators`` are those that the code of its classes names. They are searched for if they
    are not given.

    Attributes
    ----------
    dressed
        The env under the wrappers that ``setup`` adds.
    """

    def __init__(
        self, env: Env, setup: Setup, class_generators: Sequence[RandomGenerator] | None = None
    ) -> None:
        self.wrapped_env = setup.wrap(env)
        *wrappers, self._core = layers(self.wrapped_env)

        self._env = self.wrapped_env
        monitor = games.hidden_monitor(wrappers)
        if monitor is not None:
            self._env = games.WholeGames(self.wrapped_env, monitor)

        self._keys = None if setup.added_keys is None else CopyKeys(setup.added_keys)

        self._overrides = Overrides()
        self._overrides.prepare(self.wrapped_env, setup)
        chain = chain_to_take_over(self.wrapped_env)
        if chain is not None:
            self._overrides.set(chain, "resets_suspended", True)

        # Becomes the env's np_random before each reset, in case reset() ignores its seed.
        self._fallback_generator = np.random.default_rng(0)
        self._generators: list[RandomGenerator] = []
        own_generators: list[RandomGenerator] = []
        if not known.is_bare(self.wrapped_env):  # a bare env draws from nothing but its seed
            in_attributes = held_generators(*wrappers, self._core, in_code=False, lazy=False)
            own_generators = [
                item for item in in_attributes if item not in (class_generators or ())
            ]
            held = held_generators(*wrappers, self._core, in_code=class_generators is None)
            self._generators = [self._fallback_generator, *(class_generators or ()), *held]
        self._states_as_given = SavedStates(self._generators)
        self._own_states_as_given = SavedStates(own_generators)
        self._needs_first_reset = bool(own_generators)

    def profile(self) -> Profile:
        return Profile.of(self.wrapped_env)

    def reset(
        self, seeds: Seeds, seeded: bool, options: dict[str, Any] | None
    ) -> tuple[Observation, Info]:
        if self._needs_first_reset:
            self._reset_as_given(seeds, options)
        if self._keys is not None:
            self._keys.restart()
        self._seed_generators(seeds, seeded)
        return self._reset_env(seeds.env if seeded else None, options)

    def step(self, action: Action) -> Transition:
        result: Any = self._env.step(action)
        transition: Transition = result if len(result) == 5 else _from_safety_gymnasium(result)
        if self._keys is None:
            return transition
        return self._keys.added_to(transition)

    def attribute(self, name: str) -> Any:
        return self.wrapped_env.get_wrapper_attr(name)

    def masks(self) -> Array:
        if not self._env.has_wrapper_attr("action_masks"):
            raise ValueError(NO_MASKS)
        return np.array(self._env.get_wrapper_attr("action_masks")())

    def picture(self) -> Array | None:
        core = self._core
        if "rgb_array" not in core.metadata.get("render_modes", ()):
            return None
        users_mode = core.render_mode
        core.render_mode = "rgb_array"
        try:
            return np.array(core.render())
        finally:
            core.render_mode = users_mode

    def counters(self) -> dict[str, int]:
        return {
            f"{depth}.{name}": int(value)
            for depth, layer in enumerate(layers(self.wrapped_env))
            for name, value in vars(layer).items()
            if isinstance(value, int | np.integer)
        }

    def release(self) -> None:
        self._overrides.undo()
        self._states_as_given.restore()

    def draws_at_first_reset(self, seeds: Seeds) -> bool:
        """Whether this new env's first reset draws numbers that its second does not."""
        after_first, first_took_entropy = self._reset_watching_draws(seeds)
        after_second, second_took_entropy = self._reset_watching_draws(seeds)
        if first_took_entropy and not second_took_entropy:
            return True
        return not after_first.same_as(after_second)

    def _reset_as_given(self, seeds: Seeds, options: dict[str, Any] | None = None) -> None:
        """Reset with the env's own generators as the user left them.

        An env may draw something once and keep it, such as a map from a ``map_seed``. Had we
        seeded that generator first, another map would be certified.
        """
        self._needs_first_reset = False
        self._seed_generators(seeds, seeded=True)
        self._own_states_as_given.restore()
        self._reset_env(seeds.env, options)

    def _seed_generators(self, seeds: Seeds, seeded: bool) -> None:
        if isinstance(self._env, games.WholeGames):
            self._env.abandon_game()  # first, since it may draw from them
        seed_globals(seeds.shared)
        if not seeded:  # an earlier, seeded reset may have made new generators
            seed_each(held_generators(*layers(self.wrapped_env)), seeds.shared, "unseeded")
        if self._generators:
            seed_each(self._generators, seeds.shared, "env")
            self._core._np_random = self._fallback_generator

    def _reset_env(
        self, seed: int | None, options: dict[str, Any] | None
    ) -> tuple[Observation, Info]:
        try:
            if options is None:  # some envs have no such parameter
                result = self._env.reset(seed=seed)
            else:
                result = self._env.reset(seed=seed, options=options)
        except TypeError:
            if not _takes_a_seed(self._core):
                raise TypeError(f"the env's reset() must take a seed; {OLD_API}") from None
            raise
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise TypeError(f"the env's reset() must return (observation, info); {OLD_API}")
        return result

    def _reset_watching_draws(self, seeds: Seeds) -> tuple[SavedStates, bool]:
        """The states of all generators after a reset, and whether it took the system's entropy."""
        with DrawWatch() as watch:
            self._reset_as_given(seeds)
        generators = list(self._generators)
        np_random = vars(self._core).get("_np_random")
        if np_random is not None:
            generators.append(np_random)
        generators += held_generators(*layers(self.wrapped_env))  # the reset may have made new ones
        return SavedStates.with_globals(generators), watch.used_entropy(generators)


def _takes_a_seed(core: Env) -> bool:
    parameters = inspect.signature(core.reset).parameters.values()
    return any(item.name == "seed" or item.kind is item.VAR_KEYWORD for item in parameters)


def _from_safety_gymnasium(result: Sequence[Any]) -> Transition:
    """A step of six values as one of five, with the cost in its info."""
    if len(result) != 6:
        raise TypeError(
            "the env's step() must return (observation, reward, terminated, truncated, info), but "
            f"it returned {len(result)} values; {OLD_API}"
        )
    observation, reward, cost, terminated, truncated, info = result
    return observation, reward, terminated, truncated, {**info, "cost": cost}
