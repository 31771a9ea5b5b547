"""One small world behind each interface, and the plain loop that defines its episodes.

A walker starts in [−1, 1] and is pushed by its action and by noise. It pays its distance at each
step, and terminates beyond ``edge``.

Compiling takes nearly all of these tests' time, and the loop is compiled once for each combination
of env, policy, signals and width. So prefer `walk()`, `steering` and `run` to new ones.
"""

from collections import namedtuple
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.experimental.functional import FuncEnv

from evaluators import RiskEvaluator, episode_seeds
from evaluators.jax import JaxEnv, JaxPolicy, step_key

LIMIT = 6
SEED = 3
#: Few lanes, so that each runs many episodes, and one number, so that tests share their programs.
LANES = {"n_envs": 16}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Params:
    edge: float = 1.5
    max_steps_in_episode: int = LIMIT


def moved(place, action, key):
    return place + action[0] + jax.random.uniform(key, minval=-1)


class Walk(FuncEnv):
    observation_space = gym.spaces.Box(-99, 99, (1,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def get_default_params(self):
        return Params()

    def initial(self, rng, params):
        return jax.random.uniform(rng, minval=-1)

    def transition(self, state, action, rng, params):
        return moved(state, action, rng)

    def observation(self, state, rng, params):
        return state[None]

    def reward(self, state, action, next_state, rng, params):
        return -abs(next_state)

    def terminal(self, state, rng, params):
        return abs(state) > params.edge

    def transition_info(self, state, action, next_state, params):
        return {"effort": abs(action[0]), "right": next_state > 0, "name": "walk"}


class OldBase:
    """As gymnax before 1.0: jitted with a static ``self``, restarting, and with only ``done``."""

    default_params = Params()

    def observation_space(self, params):
        return SimpleNamespace(low=-9, high=9, shape=(1,), dtype=jnp.float32)

    def action_space(self, params):
        return SimpleNamespace(low=-1, high=1, shape=(1,), dtype=jnp.float32)

    @partial(jax.jit, static_argnums=0)
    def reset(self, key, params):
        return self.reset_env(key, params)

    @partial(jax.jit, static_argnums=0)
    def step(self, key, state, action, params):
        stepping, restarting = jax.random.split(key)
        observation, state, reward, done, info = self.step_env(stepping, state, action, params)
        restarted = self.reset_env(restarting, params)
        observation, state = jax.tree.map(partial(jnp.where, done), restarted, (observation, state))
        return observation, state, reward, done, info

    def step_env(self, key, state, action, params):
        raise NotImplementedError


class OldWalk(OldBase):
    """Its observation shows the share of the time limit that is spent, so that cannot be lifted."""

    price = 1.0

    def observation_space(self, params):
        return SimpleNamespace(low=-9, high=9, shape=(2,), dtype=jnp.float32)

    def reset_env(self, key, params):
        place = jax.random.uniform(key, minval=-1)
        return jnp.array([place, 0]), (place, 0)

    def step_env(self, key, state, action, params):
        place = moved(state[0], action, key)
        time = state[1] + 1
        done = (abs(place) > params.edge) | (time >= params.max_steps_in_episode)
        observation = jnp.array([place, time / params.max_steps_in_episode])
        return observation, (place, time), -self.price * abs(place), done, {"place": place}


class NewWalk(OldWalk):
    """As gymnax from 1.0, with both flags and the last observation."""

    @partial(jax.jit, static_argnums=0)
    def step(self, key, state, action, params):
        observation, following, reward, _, info = OldBase.step(self, key, state, action, params)
        final, (place, time), *_ = self.step_env(jax.random.split(key)[0], state, action, params)
        ends = abs(place) > params.edge, time >= params.max_steps_in_episode
        return observation, following, reward, *ends, {**info, "final_observation": final}


class Wrapper:
    """As gymnax's, which pass on every attribute. It doubles rewards, and scales observations."""

    def __init__(self, env, scale=1.0):
        self._env = env
        self._scale = scale

    def __getattr__(self, name):
        return getattr(self._env, name)

    def step(self, key, state, action, params):
        observation, state, reward, *rest = self._env.step(key, state, action, params)
        return self._scale * observation, state, 2 * reward, *rest


def steering(gain=-0.25, noise=0.25, bias=0.0):
    """A linear policy. Its weights are arrays, so that all such policies share one program."""
    gain, noise, bias = (np.full(1, weight, np.float32) for weight in (gain, noise, bias))

    def steer(observation, key):
        return gain * observation[:1] + noise * jax.random.uniform(key, minval=-1) + bias

    return JaxPolicy(steer)


STEER = steering()


def walk(limit=LIMIT, params=None):
    return JaxEnv(Walk(), params, max_episode_steps=limit)


def run(env, policy=STEER, episodes=70, **options):
    return RiskEvaluator(env, **{**LANES, **options}).evaluate(policy, episodes, seed=SEED)


_Arguments = namedtuple("Arguments", "observation action reward next_observation terminated info")


def of_step(function):
    """A signal's function, from one that takes the six arguments as a named tuple."""
    return lambda *arguments: function(_Arguments(*arguments))


PlainStep = namedtuple("PlainStep", "place action next_place terminated")


def plain_steps(episode, *, gymnax=False):
    """The steps of an episode of `STEER` in `walk()`, with none of the library's loops."""
    seeds = episode_seeds(SEED, episode)
    place = np.float32(jax.random.uniform(step_key(seeds.env, 0), minval=-1))
    steps = []
    for age in range(LIMIT):
        keys = step_key(seeds.policy, age), step_key(seeds.env, age + 1)
        action, next_place = map(np.float32, _plain_step(place, *keys, gymnax))
        terminated = abs(next_place) > Params.edge
        steps.append(PlainStep(place, action, next_place, terminated))
        if terminated:
            break
        place = next_place
    return steps


@partial(jax.jit, static_argnums=3)
def _plain_step(place, policy_key, env_key, gymnax):
    if gymnax:  # which keeps half of the key for a restart
        env_key = jax.random.split(env_key)[0]
    action = STEER(place[None], policy_key)
    return action[0], moved(place, action, env_key)


def cost_of(steps, gamma=1.0):
    return sum(gamma**age * abs(float(step.next_place)) for age, step in enumerate(steps))
