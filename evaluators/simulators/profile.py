"""`Profile`: what can be known of an env without stepping it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
from gymnasium import wrappers as scalar_wrappers
from gymnasium.wrappers import vector as vector_wrappers

from evaluators.policies.base import Spaces
from evaluators.policies.stages import is_blank
from evaluators.simulators import games, known
from mcp_gym.chain import chains_in, layers
from mcp_gym.envs.base import ProcessEnv
from mcp_gym.remainders import StepRange
from mcp_gym.resets import FixedHorizon, ResetPolicy

OBSERVATION_NORMALISERS = (
    scalar_wrappers.NormalizeObservation,
    vector_wrappers.NormalizeObservation,
)
_REWARD_NORMALISERS = (scalar_wrappers.NormalizeReward, vector_wrappers.NormalizeReward)


@dataclass(frozen=True)
class Profile:
    """Facts that hold for every copy of an env.

    Attributes
    ----------
    time_limit
        The most steps that a ``TimeLimit`` allows.
    chain_horizon
        The fixed horizon of its `ResettedChain`, if it has one.
    reset_policy
        Any other reset policy that the episode loop can apply in the chain's place.
    step_range
        The proved range of the negated reward.
    ours
        Whether it is a `ProcessEnv`.
    monitored, whole_games
        Whether it has a ``Monitor``, and whether that is inside wrappers that change episodes.
    has_solver
        Whether it keeps a Box2D world, which remembers the order of its contacts across a reset.
    arguments
        The names of those that ``gymnasium.make`` was given, if that built it.
    is_jax, hides_last_observation
        Whether it is a `JaxEnv`, under any wrappers, and whether that ends each episode with the
        next one's first observation.
    """

    name: str
    spaces: Spaces
    time_limit: int | None = None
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
    def of(cls, env: gym.Env[Any, Any]) -> "Profile":
        *wrappers, core = layers(env)
        whole_games = games.hidden_monitor(wrappers) is not None
        if not whole_games and any(map(games.splits_lives, wrappers)):
            raise ValueError(
                "env ends an episode at each lost life, and the lives of one game are not "
                "independent; put SB3's Monitor inside that wrapper, as make_atari_env does"
            )
        timers = [w._max_episode_steps for w in wrappers if isinstance(w, gym.wrappers.TimeLimit)]
        chain = chain_to_take_over(env)
        bare = cls(
            name=getattr(core.spec, "id", None) or type(core).__name__,
            spaces=Spaces(env.observation_space, env.action_space),
            time_limit=min(timers, default=None),
            reset_policy=None if chain is None else chain.reset_policy,
            step_range=known.step_range(env),
            ours=isinstance(core, ProcessEnv),
            monitored=any(map(known.is_monitor, wrappers)),
            whole_games=whole_games,
            arguments=_arguments(core, timers),
            has_solver=_keeps_box2d_world(core),
        )
        if known.is_jax(core):
            limit = min(filter(None, [*timers, core.time_limit]), default=None)
            bare = replace(
                bare,
                name=core.name,
                time_limit=limit,
                is_jax=True,
                hides_last_observation=core.hides_last_observation,
            )
        return bare.under(env, copies=1)

    def under(self, env: Any, copies: int) -> "Profile":
        """With what the normalisers and the chain among this env's wrappers add."""
        wrappers = layers(env)[:-1]
        for wrapper in wrappers:
            if isinstance(wrapper, OBSERVATION_NORMALISERS) and is_blank(wrapper.obs_rms, copies):
                raise ValueError(
                    "env is wrapped in a NormalizeObservation that has seen no data, so the policy "
                    "would not get the observations that it was trained on; give it the training "
                    "statistics (obs_rms), or warm it up by stepping it, and pass that env built"
                )
        horizon = self.chain_horizon
        for chain in chains_in(env)[:1]:
            horizon = chain.reset_policy if isinstance(chain.reset_policy, FixedHorizon) else None
        normalises = any(isinstance(wrapper, _REWARD_NORMALISERS) for wrapper in wrappers)
        return replace(
            self, chain_horizon=horizon, normalises_rewards=self.normalises_rewards or normalises
        )

    @classmethod
    def shared(cls, profiles: Sequence["Profile"]) -> "Profile":
        """What all of several copies have in common."""

        def common(name: str) -> Any:
            first, *others = (getattr(profile, name) for profile in profiles)
            return first if all(other == first for other in others) else None

        return cls(
            name=profiles[0].name,
            spaces=profiles[0].spaces,
            time_limit=common("time_limit"),
            chain_horizon=common("chain_horizon"),
            reset_policy=common("reset_policy"),
            step_range=common("step_range"),
            ours=bool(common("ours")),
            arguments=common("arguments"),
            monitored=bool(common("monitored")),
            whole_games=any(profile.whole_games for profile in profiles),
            normalises_rewards=any(profile.normalises_rewards for profile in profiles),
            has_solver=any(profile.has_solver for profile in profiles),
            is_jax=any(profile.is_jax for profile in profiles),
            hides_last_observation=any(profile.hides_last_observation for profile in profiles),
        )

    @classmethod
    def covering(cls, profiles: Sequence["Profile"]) -> "Profile":
        """The same for all the copies that there are, with the widest limit and range."""
        limits = [profile.time_limit for profile in profiles if profile.time_limit]
        ranges = [profile.step_range for profile in profiles if profile.step_range]
        return replace(
            cls.shared(profiles),
            time_limit=max(limits) if len(limits) == len(profiles) else None,
            step_range=StepRange.covering(ranges) if len(ranges) == len(profiles) else None,
        )


def chain_to_take_over(env: Any) -> Any:
    """The env's `ResettedChain`, if the episode loop can apply its policy for it.

    A seeded reset clears the chain's history, and the loop keeps it from one episode to the next.
    """
    for layer in layers(env)[:-1]:
        if layer in chains_in(env):
            return None if isinstance(layer.reset_policy, FixedHorizon) else layer
        if not known.only_watches(layer):
            break
    return None


def _arguments(core: gym.Env[Any, Any], time_limits: list[int]) -> frozenset[str] | None:
    if not isinstance(core.spec, gym.envs.registration.EnvSpec):
        return None
    return frozenset([*core.spec.kwargs, *(["max_episode_steps"] if time_limits else [])])


def _keeps_box2d_world(core: gym.Env[Any, Any]) -> bool:
    renews_it = any(kind.__name__ == "LunarLander" for kind in type(core).__mro__)
    return not renews_it and any(type(value).__name__ == "b2World" for value in vars(core).values())
