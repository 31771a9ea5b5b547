"""`Profile`: what can be known of an env without stepping it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile
from typing import Any, TypeVar

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import vector as vector_wrappers

from evaluators.policies.base import Spaces
from evaluators.policies.stages import is_blank
from evaluators.simulators import games, known
from evaluators.simulators.classes import JAX_ENV, MONITOR
from mcp_gym.aliases import Env
from mcp_gym.chain import ResettedChain, chains_in, layers
from mcp_gym.envs.base import ProcessEnv
from mcp_gym.remainders import StepRange
from mcp_gym.resets import FixedHorizon, ResetPolicy

OBSERVATION_NORMALISERS = (gym.wrappers.NormalizeObservation, vector_wrappers.NormalizeObservation)
_REWARD_NORMALISERS = (gym.wrappers.NormalizeReward, vector_wrappers.NormalizeReward)
_T = TypeVar("_T")


@dataclass(frozen=True)
class Profile:
    """Facts that hold for every copy of an env. The defaults claim nothing.

    Attributes
    ----------
    time_limit
        The most steps that a ``TimeLimit`` allows.
    limit_may_be_hidden
        Whether a wrapper outside that ``TimeLimit`` could go on after it.
    chain_horizon
        The fixed horizon of its `ResettedChain`, if it has one.
    reset_policy
        Any other reset policy of that chain, if the episode loop can apply it in the chain's place.
    step_range
        The proved range of the negated reward.
    ours
        Whether it is a `ProcessEnv`, whose reward is a negated cost.
    monitored
        Whether it has SB3's ``Monitor``.
    whole_games
        Whether that is inside wrappers that change episodes, so that its view is the one to report.
    normalises_rewards
        Whether it has a ``NormalizeReward``.
    has_solver
        Whether it keeps a Box2D world, which remembers the order of its contacts across a reset.
    arguments
        The names of the arguments that ``gymnasium.make`` was given, if that built it.
    is_jax
        Whether its core is a `JaxEnv`.
    hides_last_observation
        Whether that `JaxEnv` ends each episode with the next one's first observation.
    """

    name: str
    spaces: Spaces
    time_limit: int | None = None
    limit_may_be_hidden: bool = False
    chain_horizon: FixedHorizon | None = None
    reset_policy: ResetPolicy | None = None
    step_range: StepRange | None = None
    ours: bool = False
    monitored: bool = False
    whole_games: bool = False
    normalises_rewards: bool = False
    has_solver: bool = False
    arguments: frozenset[str] | None = None
    is_jax: bool = False
    hides_last_observation: bool = False

    @classmethod
    def of(cls, env: Env) -> "Profile":
        """The profile of a single env. Refuses one whose episodes could not be certified."""
        *wrappers, core = layers(env)
        whole_games = games.hidden_monitor(wrappers) is not None
        if not whole_games and any(map(games.splits_lives, wrappers)):
            raise ValueError(
                "env ends an episode at each lost life, and the lives of one game are not "
                "independent; put SB3's Monitor inside that wrapper, as make_atari_env does"
            )
        time_limits = [
            wrapper._max_episode_steps
            for wrapper in wrappers
            if isinstance(wrapper, gym.wrappers.TimeLimit)
        ]
        chain = chain_to_take_over(env)
        profile = cls(
            name=getattr(core.spec, "id", None) or type(core).__name__,
            spaces=Spaces(env.observation_space, env.action_space),
            time_limit=min(time_limits, default=None),
            limit_may_be_hidden=_may_hide_a_limit(wrappers),
            reset_policy=None if chain is None else chain.reset_policy,
            step_range=known.step_range(env),
            ours=isinstance(core, ProcessEnv),
            monitored=any(map(MONITOR.has_instance, wrappers)),
            whole_games=whole_games,
            arguments=_argument_names(core, has_time_limit=bool(time_limits)),
            has_solver=_keeps_box2d_world(core),
        )
        if JAX_ENV.has_instance(core):
            profile = profile._with_jax_core(core)
        return profile.with_wrappers_of(env, copies=1)

    @classmethod
    def common_to(cls, profiles: Sequence["Profile"]) -> "Profile":
        """What a few builds of an env agree on. A hazard counts if any one of them has it."""
        return cls(
            name=profiles[0].name,
            spaces=profiles[0].spaces,
            time_limit=_unanimous([profile.time_limit for profile in profiles]),
            chain_horizon=_unanimous([profile.chain_horizon for profile in profiles]),
            reset_policy=_unanimous([profile.reset_policy for profile in profiles]),
            step_range=_unanimous([profile.step_range for profile in profiles]),
            arguments=_unanimous([profile.arguments for profile in profiles]),
            ours=all(profile.ours for profile in profiles),
            monitored=all(profile.monitored for profile in profiles),
            limit_may_be_hidden=any(profile.limit_may_be_hidden for profile in profiles),
            whole_games=any(profile.whole_games for profile in profiles),
            normalises_rewards=any(profile.normalises_rewards for profile in profiles),
            has_solver=any(profile.has_solver for profile in profiles),
            is_jax=any(profile.is_jax for profile in profiles),
            hides_last_observation=any(profile.hides_last_observation for profile in profiles),
        )

    @classmethod
    def covering(cls, profiles: Sequence["Profile"]) -> "Profile":
        """As `common_to`, when there are no other copies: the widest limit and range then hold."""
        profile = cls.common_to(profiles)
        limits = [each.time_limit for each in profiles if each.time_limit]
        if len(limits) == len(profiles):
            profile = replace(profile, time_limit=max(limits))
        ranges = [each.step_range for each in profiles if each.step_range]
        if len(ranges) == len(profiles):
            profile = replace(profile, step_range=StepRange.covering(ranges))
        return profile

    def with_wrappers_of(self, env: object, copies: int) -> "Profile":
        """With what the normalisers and the chain around a single or vector env add."""
        *wrappers, _ = layers(env)
        for wrapper in wrappers:
            if isinstance(wrapper, OBSERVATION_NORMALISERS) and is_blank(wrapper.obs_rms, copies):
                raise ValueError(
                    "env is wrapped in a NormalizeObservation that has seen no data, so the policy "
                    "would not get the observations that it was trained on; give it the training "
                    "statistics (obs_rms), or warm it up by stepping it, and pass that env built"
                )
        profile = self
        if any(isinstance(wrapper, _REWARD_NORMALISERS) for wrapper in wrappers):
            profile = replace(profile, normalises_rewards=True)
        chains = chains_in(env)
        if chains:
            outermost = chains[0].reset_policy  # which replaces any others
            horizon = outermost if isinstance(outermost, FixedHorizon) else None
            profile = replace(profile, chain_horizon=horizon)
        return profile

    def _with_jax_core(self, core: Any) -> "Profile":
        limits = [limit for limit in (self.time_limit, core.time_limit) if limit]
        return replace(
            self,
            name=core.name,
            time_limit=min(limits, default=None),
            is_jax=True,
            hides_last_observation=core.hides_last_observation,
        )


def chain_to_take_over(env: Env) -> ResettedChain | None:
    """The env's `ResettedChain`, if the episode loop should apply its reset policy for it.

    A seeded reset clears the chain's history, whereas the loop keeps it from one episode to the
    next. A fixed horizon needs no history.
    """
    *wrappers, _ = layers(env)
    for wrapper in wrappers:
        if isinstance(wrapper, ResettedChain):
            return None if isinstance(wrapper.reset_policy, FixedHorizon) else wrapper
        if not known.only_watches(wrapper):
            return None  # the loop would not see the observations that the chain does
    return None


def _may_hide_a_limit(wrappers: Sequence[Env]) -> bool:
    under_unknown_step = dropwhile(known.keeps_rewards, wrappers)
    return any(isinstance(wrapper, gym.wrappers.TimeLimit) for wrapper in under_unknown_step)


def _unanimous(values: Sequence[_T | None]) -> _T | None:
    first, *others = values
    return first if all(other == first for other in others) else None


def _argument_names(core: Env, *, has_time_limit: bool) -> frozenset[str] | None:
    if not isinstance(core.spec, EnvSpec):
        return None
    names = set(core.spec.kwargs)
    if has_time_limit:
        names.add("max_episode_steps")
    return frozenset(names)


def _keeps_box2d_world(core: Env) -> bool:
    if any(cls.__name__ == "LunarLander" for cls in type(core).__mro__):
        return False  # its reset() makes a new world
    return any(type(value).__name__ == "b2World" for value in vars(core).values())
