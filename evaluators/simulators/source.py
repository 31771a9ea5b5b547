"""`Source`: whatever the user passed as an env."""

import copy
import importlib
import importlib.util
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator

from evaluators.seeding.generators import isolated
from evaluators.seeding.held import held_generators
from evaluators.simulators.factory import FactorySimulator
from evaluators.simulators.forms import opener_for
from evaluators.simulators.local import OLD_API, Setup
from evaluators.simulators.profile import Profile
from evaluators.simulators.simulator import Simulator
from evaluators.simulators.vectors import AnyVectorEnv
from mcp_gym.aliases import Env

#: The ``max_episode_steps`` that makes ``gymnasium.make`` leave out its ``TimeLimit``.
_NO_TIME_LIMIT = -1
_VERSION = re.compile(r"-v\d+$")

#: An env, such as a `JaxEnv`, or a vector env of Gymnasium's or SB3's.
BuiltEnv = Env | AnyVectorEnv
#: What a user may pass as an env: an id, a built env, or a function that builds one.
EnvLike = str | BuiltEnv | Callable[..., BuiltEnv]


class Source:
    """An id, a factory or a built env. Each evaluation opens it afresh, so sees it as it is then.

    Attributes
    ----------
    env_id, kwargs
        The id, if it is one, and the arguments of the id or the factory.
    built
        The env that episodes run on, or None if we build new ones.
    reference
        The ``MODULE:NAME`` by which a command line can find it again, if it came from one.
    """

    def __init__(self, env: EnvLike, kwargs: dict[str, Any] | None = None) -> None:
        self.env_id: str | None = None
        self.kwargs = dict(kwargs or {})
        self.built: Any = None
        self.reference: str | None = None
        self._passed: Any = env
        self._owns_built = False
        self._factory_shares_env = False
        if isinstance(env, str):
            self.env_id = env
            self._registered_id = _registered_id(env, self.kwargs)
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
        """The simulator for one evaluation."""
        if self._factory_shares_env and self.kwargs:
            # Since we last called it, it may have been called with other arguments.
            make = partial(self._passed, **self.kwargs)
            with isolated(held_generators(make)):
                self.built = make()
        if self.built is not None:
            simulator = _open_built(self.built, setup)
            if self._owns_built:
                simulator.open_another = partial(self._open_another, setup)
        elif self.env_id is not None:
            simulator = self._open_id(setup)
        else:
            make = partial(self._passed, **self.kwargs)
            simulator = FactorySimulator(make, setup, name=None, runs_user_code=True)
        with closing(simulator):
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
            parameters = inspect.signature(self._passed).parameters
            takes_any = any(item.kind is item.VAR_KEYWORD for item in parameters.values())
            if not takes_any:
                defaults = {name: value for name, value in defaults.items() if name in parameters}
        source = copy.copy(self)
        source.kwargs = {**defaults, **self.kwargs}
        return source

    def refuse_conflicts(self, trained: Mapping[str, Any], trained_id: str | None) -> None:
        """Refuse to put an agent's arguments over others that the user's id or function has.

        Either could be meant. The id that it was trained on is no such choice of the user's.
        """
        for name, own in self._own_arguments(trained_id).items():
            differs = name in trained and repr(own) != repr(trained[name])  # they may be arrays
            if differs and name not in self.kwargs:
                raise ValueError(
                    f"the agent was trained with {name}={trained[name]!r}, but the env has "
                    f"{name}={own!r}; say which you mean in env_kwargs (--env-kwargs)"
                )

    def _own_arguments(self, trained_id: str | None) -> dict[str, Any]:
        if self.env_id is not None:
            spec = gym.spec(self._registered_id)
            trained_name = _VERSION.sub("", trained_id or "")
            return {} if _VERSION.sub("", spec.id) == trained_name else dict(spec.kwargs)
        if self.built is not None or isinstance(self._passed, type):  # whose defaults are the env's
            return {}
        if isinstance(self._passed, partial):
            return dict(self._passed.keywords)
        parameters = inspect.signature(self._passed).parameters.values()
        return {item.name: item.default for item in parameters if item.default is not item.empty}

    def with_arguments(self, arguments: Mapping[str, Any]) -> "Source":
        """A new source, with these arguments in place of the user's."""
        if _is_built(self._passed):
            raise ValueError(
                "a sweep builds the env for each scenario, but env is built; pass an id, or a "
                "function that takes the arguments"
            )
        source = Source(self._passed, {**self.kwargs, **arguments})
        is_shared = self.built is not None and _core(source.built) is _core(self.built)
        # A function that keeps one env for each set of arguments may do so. They may be arrays.
        if is_shared and repr(source.kwargs) != repr(self.kwargs):
            raise ValueError(
                "a sweep needs an env for each scenario, but the function returns the same one "
                "whatever its arguments; make it build a new env"
            )
        return source

    def refuse_lacking(self, trained: Mapping[str, Any], profile: Profile) -> None:
        """Refuse an env that is seen to lack an argument that an agent was trained with."""
        if profile.arguments is None:
            return
        lacking = trained.keys() - self.kwargs.keys() - profile.arguments
        if lacking:
            name = min(lacking)
            raise ValueError(
                f"the agent was trained with {name}={trained[name]!r}, but the env was built "
                f"without {name}; pass the env's id, or build it with the value that you mean"
            )

    def close(self) -> None:
        """Close a vector env that the factory built for us."""
        if self._owns_built:
            self.built.close()

    def _try_factory(self) -> None:
        """Keep what the factory returns, if that is a vector env or the same env each time."""
        make = partial(self._passed, **self.kwargs)
        with isolated(held_generators(make)):
            first = make()
            if not _is_built(first):
                raise TypeError(_not_an_env("env returned", first))
            if not _is_single_env(first):
                self.built = first
                self._owns_built = True
                return
            second = make()
        if second.unwrapped is first.unwrapped:
            self.built = second
            self._factory_shares_env = True
        else:
            first.close()
            second.close()

    @contextmanager
    def _open_another(self, setup: Setup) -> Iterator[Simulator]:
        with (
            closing(self._passed(**self.kwargs)) as env,
            closing(_open_built(env, setup)) as simulator,
        ):
            yield simulator

    def _open_id(self, setup: Setup) -> Simulator:
        # A spec travels to workers, where an id that the user registered would be unknown.
        spec = gym.spec(self._registered_id)
        runs_user_code = not str(spec.entry_point).startswith(("mcp_gym.", "gymnasium."))
        if isinstance(spec.entry_point, str):
            # Loaded now, so that the generators that its code names are found.
            creator: Any = load_env_creator(spec.entry_point)
            spec = replace(spec, entry_point=creator)
        # Every episode here begins with a reset, and the wrapper that enforces it slows each step.
        spec = replace(spec, order_enforce=False)

        options = {"disable_env_checker": True, **self.kwargs}
        time_limit = options.get("max_episode_steps") or spec.max_episode_steps
        # The agent's wrappers or the id's own may read the time limit, as TimeFeatureWrapper does.
        lifts_limit = not (setup.episodic or setup.wrappers or spec.additional_wrappers)
        if lifts_limit:
            options["max_episode_steps"] = _NO_TIME_LIMIT

        make = partial(gym.make, spec, **options)
        simulator = FactorySimulator(make, setup, name=self.env_id, runs_user_code=runs_user_code)
        if lifts_limit and time_limit != _NO_TIME_LIMIT:
            simulator.lifted_limit = time_limit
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
    # A wrapper's spec may still name the env that the entry point itself began from.
    spec = env.unwrapped.spec
    assert spec is not None
    return spec.id


def _open_built(env: object, setup: Setup) -> Simulator:
    opener = opener_for(env)
    assert opener is not None
    return opener(setup)


def _core(env: object) -> object:
    return getattr(env, "unwrapped", env)


def _is_built(env: object) -> bool:
    return opener_for(env) is not None


def _is_single_env(env: object) -> bool:
    return isinstance(env, gym.Env) and not isinstance(env, gym.vector.VectorEnv)  # EnvPool is both


def _not_an_env(opening: str, value: object) -> str:
    """The message for a value that is no form of env, with the remedy if it looks like one."""
    is_gymnax = hasattr(value, "step_env")
    is_func_env = hasattr(value, "initial") and hasattr(value, "transition")
    if is_gymnax or is_func_env:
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
