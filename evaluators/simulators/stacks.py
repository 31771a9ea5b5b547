"""The wrappers around a vector env: taking them off, and putting them around another."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any, NamedTuple

from gymnasium.vector import VectorWrapper
from gymnasium.wrappers import vector as vector_wrappers

from evaluators.policies.stages import Stage
from evaluators.simulators.added_keys import AddedKeys
from evaluators.simulators.classes import VEC_MONITOR
from evaluators.simulators.local import Overrides, Setup
from evaluators.simulators.profile import Profile
from evaluators.simulators.vectors import AnyVectorEnv, RewardRecorder, Vector, is_vec_env
from mcp_gym.chain import VectorResettedChain
from mcp_gym.resets import ResetPolicy

#: Wrappers that change nothing in an episode.
_WATCHERS = (vector_wrappers.RecordEpisodeStatistics, vector_wrappers.DictInfoToList)


class Stack(NamedTuple):
    """A vector env, taken apart. Anything else is its own ``core``.

    Attributes
    ----------
    stages
        What its outer wrappers do to observations. The policy applies these itself.
    wrappers
        The other wrappers, from the outside in.
    core
        What they wrap.
    had_statistics
        Whether a wrapper that was taken off reports each episode's return and length in its info.
    """

    stages: tuple[Stage, ...]
    wrappers: list[Any]
    core: Any
    had_statistics: bool = False

    @classmethod
    def of(cls, env: object) -> "Stack":
        layer: Any = env
        stages: tuple[Stage, ...] = ()
        if is_vec_env(layer):
            from evaluators.policies.sb3.vec_wrappers import split_off_stages  # SB3 is optional

            layer, stages = split_off_stages(layer)
        while type(layer) in _WATCHERS:
            layer = layer.env
        taken_off = takewhile(lambda wrapper: wrapper is not layer, _vector_layers(env))
        had_statistics = any(map(_reports_statistics, taken_off))
        *wrappers, core = _vector_layers(layer)
        return cls(stages, wrappers, core, had_statistics)

    @property
    def is_separable(self) -> bool:
        """Whether the wrappers do nothing that each copy could not do for itself."""
        return all(type(wrapper) in (VectorResettedChain, *_WATCHERS) for wrapper in self.wrappers)

    @property
    def reset_policy(self) -> ResetPolicy | None:
        """That of the outermost `ResettedChain`, if there is one."""
        for wrapper in self.wrappers:
            if isinstance(wrapper, VectorResettedChain):
                return wrapper.reset_policy
        return None

    @property
    def added_keys(self) -> AddedKeys | None:
        """What the whole vector env adds to its copies' infos, if anything."""
        keys = AddedKeys(
            of_vec_env=is_vec_env(self.core),
            statistics=self.had_statistics or any(map(_reports_statistics, self.wrappers)),
        )
        return keys if any(keys) else None

    def detached_wrappers(self) -> list[object]:
        """Shallow copies of the wrappers around nothing, to be searched apart from the env."""
        return [_rewrapped([wrapper], None) for wrapper in self.wrappers]

    def around(self, core: AnyVectorEnv, inner: Profile, setup: Setup) -> tuple[Vector, Profile]:
        """Put copies of the wrappers around ``core``, whose profile is ``inner``.

        Returns the wrapped env and its profile. If there is a ``VecMonitor`` among the wrappers,
        the rewards are those that it would have seen.
        """
        recorder = None
        depth = self._monitor_depth()
        if depth is None:
            env = _rewrapped(self.wrappers, core)
        else:
            recorder = RewardRecorder(_rewrapped(self.wrappers[depth + 1 :], core))
            env = _rewrapped(self.wrappers[:depth], recorder)
        Overrides().prepare(env, setup)  # on our own copies of the wrappers, so never undone
        vector = Vector.of(env, recorder)
        vector.reports_statistics = self.had_statistics or recorder is not None
        outer = replace(
            inner, spaces=vector.spaces, step_range=None, whole_games=recorder is not None
        )
        return vector, outer.with_wrappers_of(env, copies=vector.size)

    def _monitor_depth(self) -> int | None:
        """The index of the outermost ``VecMonitor``, if there is one."""
        for depth, wrapper in enumerate(self.wrappers):
            if VEC_MONITOR.has_instance(wrapper):
                return depth
        return None


def _rewrapped(wrappers: Sequence[object], core: object) -> Any:
    """Shallow copies of the wrappers around another core, which leaves the user's as they are."""
    env = core
    for wrapper in reversed(wrappers):
        # Not copy.copy, which would go through any pickling hooks that the wrapper has.
        duplicate = object.__new__(type(wrapper))
        vars(duplicate).update(vars(wrapper))
        setattr(duplicate, _inner_attribute(wrapper), env)
        env = duplicate
    return env


def _vector_layers(env: object) -> list[object]:
    """A vector env's wrappers from the outside in, then its core."""
    found = [env]
    while _is_wrapper(found[-1]):
        found.append(getattr(found[-1], _inner_attribute(found[-1])))
    return found


def _reports_statistics(wrapper: object) -> bool:
    is_gymnasiums = isinstance(wrapper, vector_wrappers.RecordEpisodeStatistics)
    return is_gymnasiums or VEC_MONITOR.has_instance(wrapper)


def _is_wrapper(layer: object) -> bool:
    return isinstance(layer, VectorWrapper) or (is_vec_env(layer) and "venv" in vars(layer))


def _inner_attribute(wrapper: object) -> str:
    """The name under which a wrapper holds what it wraps, in Gymnasium or in SB3."""
    return "env" if isinstance(wrapper, VectorWrapper) else "venv"
