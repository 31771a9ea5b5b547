"""`Source`: whatever the user passed as an env."""

import copy
import importlib
import importlib.util
import inspect
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator

from evaluators.seeding.generators import isolated
from evaluators.seeding.held import held_generators
from evaluators.simulators.built import BuiltSimulator
from evaluators.simulators.given import given_simulator, is_scalar
from evaluators.simulators.known import is_jax
from evaluators.simulators.local import OLD_API, Setup
from evaluators.simulators.profile import Profile
from evaluators.simulators.simulator import Simulator
from evaluators.simulators.vectors import is_vec_env


class Source:
    """An id, a factory or a built env. Each evaluation opens it afresh, so sees it as it is then.

    Attributes
    ----------
    built
        The env that episodes run on, unless we build new ones.
    reference
        The ``MODULE:NAME`` by which a command line can find it again, if it came from one.
    """

    def __init__(self, env: Any, kwargs: dict[str, Any] | None = None) -> None:
        self.env_id = env if isinstance(env, str) else None
        self.kwargs = dict(kwargs or {})
        self.built: Any = None
        self.reference: str | None = None
        self._factory, self._owns_built = env, False
        if self.env_id is not None:
            self._registered_id = _registered_id(self.env_id, self.kwargs)
        elif _is_built(env):
            if kwargs:
                raise ValueError("env_kwargs applies to an id or a factory, but env is built")
            self.built = env
        elif callable(env):
            self._try_factory()
        else:
            raise TypeError(_not_an_env("env is", env))

    @contextmanager
    def opened(self, setup: Setup) -> Iterator[Simulator]:
        with closing(self._simulator(setup)) as simulator:
            yield simulator

    def is_ours(self) -> bool:
        """Whether it is a cost process of `mcp_gym`."""
        with self.opened(Setup()) as simulator:
            return simulator.profile.ours

    def with_defaults(self, defaults: Mapping[str, Any]) -> "Source":
        """With these arguments too, where the user gave no other and the env can take them."""
        if self.built is not None or not defaults:
            return self
        if self.env_id is None:
            parameters = inspect.signature(self._factory).parameters
            if all(item.kind is not item.VAR_KEYWORD for item in parameters.values()):
                defaults = {name: value for name, value in defaults.items() if name in parameters}
        source = copy.copy(self)
        source.kwargs = {**defaults, **self.kwargs}
        return source

    def with_arguments(self, arguments: Mapping[str, Any]) -> "Source":
        """A new source, with these arguments in place of the user's."""
        if _is_built(self._factory):
            raise ValueError(
                "a sweep builds the env for each scenario, but env is built; pass an id, or a "
                "function that takes the arguments"
            )
        return Source(self._factory, {**self.kwargs, **arguments})

    def refuse_lacking(self, trained: Mapping[str, Any], profile: Profile) -> None:
        """Refuse an env that is seen to lack an argument that an agent was trained with."""
        if profile.arguments is None:
            return
        if lacking := sorted(trained.keys() - self.kwargs.keys() - profile.arguments):
            name = lacking[0]
            raise ValueError(
                f"the agent was trained with {name}={trained[name]!r}, but the env was built "
                f"without {name}; pass the env's id, or build it with the value that you mean"
            )

    def close(self) -> None:
        """Close a vector env that the factory built for us."""
        if self._owns_built:
            self.built.close()

    def _try_factory(self) -> None:
        """A factory that gives a vector env, or one object each time, stands for what it gave."""
        make = partial(self._factory, **self.kwargs)
        with isolated(held_generators(make)):
            first = make()
            if not _is_built(first):
                raise TypeError(_not_an_env("env returned", first))
            if not is_scalar(first):
                self.built, self._owns_built = first, True
                return
            second = make()
        if second.unwrapped is first.unwrapped:
            self.built = second
        else:
            first.close()
            second.close()

    @contextmanager
    def _built_again(self, setup: Setup) -> Iterator[Simulator]:
        with (
            closing(self._factory(**self.kwargs)) as env,
            closing(given_simulator(env, setup)) as simulator,
        ):
            yield simulator

    def _simulator(self, setup: Setup) -> Simulator:
        if self.built is not None:
            if is_scalar(self.built) and is_jax(self.built.unwrapped):
                self.built.unwrapped.refresh()
            simulator = given_simulator(self.built, setup)
            if self._owns_built:
                simulator.built_again = partial(self._built_again, setup)
            return simulator
        if self.env_id is None:
            return BuiltSimulator(
                partial(self._factory, **self.kwargs), setup, None, is_factory=True
            )
        # A spec travels to workers, where an id that the user registered would be unknown.
        spec, options = gym.spec(self._registered_id), {"disable_env_checker": True, **self.kwargs}
        limit = options.get("max_episode_steps") or spec.max_episode_steps
        # An agent's wrappers may read the time limit, as TimeFeatureWrapper does.
        lifts = not setup.episodic and not setup.wrappers
        if lifts:
            options["max_episode_steps"] = -1
        is_factory = not str(spec.entry_point).startswith(("mcp_gym.", "gymnasium."))
        if isinstance(spec.entry_point, str):  # so that the generators that it names are found
            creator: Any = load_env_creator(spec.entry_point)
            spec = replace(spec, entry_point=creator)
        # Every episode here begins with a reset, and that wrapper would slow each step.
        make = partial(gym.make, replace(spec, order_enforce=False), **options)
        simulator = BuiltSimulator(make, setup, self.env_id, is_factory=is_factory)
        if lifts and limit != -1:
            simulator.lifted_limit = limit
        return simulator


def _registered_id(env_id: str, kwargs: dict[str, Any]) -> str:
    """The full id, once any module that it names has been imported."""
    is_atari = env_id.startswith("ALE/") or "NoFrameskip" in env_id
    if is_atari and importlib.util.find_spec("ale_py"):
        importlib.import_module("ale_py")  # which registers its games
    try:
        with isolated(held_generators(kwargs)):
            env = gym.make(env_id, **kwargs)
    except gym.error.Error as error:
        raise ValueError(f"cannot make the env {env_id!r}: {error}") from None
    env.close()
    assert env.spec is not None
    return env.spec.id


def _is_built(env: object) -> bool:
    return isinstance(env, gym.Env | gym.vector.VectorEnv) or is_vec_env(env)


def _not_an_env(opening: str, value: object) -> str:
    if hasattr(value, "step_env") or (hasattr(value, "initial") and hasattr(value, "transition")):
        return (
            f"{opening} a {type(value).__name__}, which is a functional env; pass "
            "evaluators.jax.JaxEnv(env, params)"
        )
    if hasattr(value, "reset") and hasattr(value, "step"):
        return (
            f"{opening} a {type(value).__name__}, which has reset() and step() but is not a "
            f"gymnasium.Env; if {OLD_API}"
        )
    return (
        "env must be an id, a Gymnasium env or vector env, an SB3 VecEnv, or a function that "
        f"builds one, but {opening} {value!r}"
    )
