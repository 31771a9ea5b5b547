"""Envs and policies with real ones' habits, and the plain loop that defines their result."""

import random
import warnings
from functools import partial
from itertools import count
from unittest import mock

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper

from evaluators import Mean, RiskEvaluator, batched, episode_seeds
from evaluators.collect.checks import preflight

SIMULATOR = {}


class Walk(gym.Env):
    """A point that is pushed by noise and by the action, and pays its squared distance.

    ``state`` says where it keeps its position, ``habit`` how it treats its seed, ``built`` how the
    constructor chooses the wind, and ``carries`` what it brings from earlier episodes.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = spaces.Box(-1, 1, (1,), np.float64)
    on_class = {}  # noqa: RUF012
    resets_of_all = 0

    def __init__(self, state="own", habit="gymnasium", built="fixed", carries=None, simulator=None):
        self.where = state
        self.habit = habit
        self.carries = carries
        self.own = {}
        self.argument = simulator
        winds = {"fixed": lambda: 0.1, "numpy": np.random.random, "python": random.random}
        self.wind = winds[built]()
        self.last_seed = self.resets = self.steps = 0
        self.warmth = 0.0

    @property
    def state(self):
        places = {"own": self.own, "module": SIMULATOR, "class": Walk.on_class}
        return places.get(self.where, self.argument)

    def noise(self):
        if self.habit == "numpy":
            return np.random.random()
        return random.random() if self.habit == "python" else self.rng.random()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.last_seed = seed
        elif self.habit == "adds 1":
            self.last_seed += 1
        own = self.habit in ("keeps", "adds 1")
        self.rng = np.random.RandomState(self.last_seed) if own else self.np_random
        self.resets += 1
        Walk.resets_of_all += 1
        self.state.update(x=self.noise(), t=0, end=3 + int(5 * self.noise()))
        return self.observation(), {"resets": self.resets}

    def observation(self):
        return np.array([self.state["x"], self.state["t"]])

    def difficulty(self):
        return {
            None: 0,
            "windows": self.resets % 5000,
            "late windows": self.resets % 200 >= 180,
            "shared windows": Walk.resets_of_all % 7,
            "episode curriculum": self.resets // 100,
            "step curriculum": self.steps // 600,
            "warmth": self.warmth,
        }[self.carries]

    def step(self, action):
        state = self.state
        state["x"] += float(action[0]) + self.wind * self.noise()
        state["t"] += 1
        self.steps += 1
        self.warmth = 0.9 * self.warmth + abs(state["x"])
        cost = state["x"] ** 2 + self.difficulty()
        return self.observation(), -cost, state["t"] >= state["end"], False, {"steps": self.steps}


def steer(observation):
    return -0.3 * observation[:1]


def in_place(observation):
    observation *= -0.3
    return observation[:1]


def with_rng(observation, rng):
    return steer(observation) + rng.normal(0, 0.1, 1)


def with_numpy(observation):
    return steer(observation) + np.random.normal(0, 0.1)


class Leaky:
    """A low-pass filter, which nothing clears."""

    level = 0.0

    def __call__(self, observation):
        self.level = 0.8 * self.level + 0.2 * steer(observation)
        return self.level


class Filter(Leaky):
    def reset(self):
        self.level = 0.0


class Recurrent:
    """The same filter, with its level in ``state``."""

    def predict(self, observation, state, episode_start, deterministic):
        state = np.where(episode_start[:, None], 0.0, 0.0 if state is None else state)
        state = 0.8 * state + 0.2 * (-0.3 * observation[:, :1])
        return state, state


class OwnState:
    """The same, with its level in the object."""

    level = 0.0

    def predict(self, observation, state, episode_start, deterministic):
        level = 0.0 if episode_start.any() else self.level
        self.level = 0.8 * level + 0.2 * (-0.3 * observation[:, :1])
        return self.level, None


class OneCoin:
    def predict(self, observation, state, episode_start, deterministic):
        return -0.3 * observation[:, :1] + np.random.normal(0, 0.1), None


@batched
def steer_many(observations):
    return -0.3 * observations[:, :1]


@batched
def many_with_rng(observations, rng):
    return steer_many(observations) + rng.normal(0, 0.1, (len(observations), 1))


@batched
def one_draw_for_many(observations, rng):
    return steer_many(observations) + rng.normal(0, 0.1)


@batched
def mixes_rows(observations):
    return -0.3 * np.full((len(observations), 1), observations[:, 0].mean())


#: How to make each policy, and the same policy as the plain loop starts it for one episode.
POLICIES = {
    "function": (lambda: steer, lambda rng: steer),
    "in place": (lambda: in_place, lambda rng: steer),
    "rng": (lambda: with_rng, lambda rng: partial(with_rng, rng=rng)),
    "global noise": (lambda: with_numpy, lambda rng: with_numpy),
    "reset()": (Filter, lambda rng: Filter()),
    "predict": (Recurrent, lambda rng: Filter()),
    "own state": (OwnState, lambda rng: Filter()),
    "one coin": (OneCoin, lambda rng: with_numpy),
    "batched": (lambda: steer_many, lambda rng: steer),
    "batched rng": (lambda: many_with_rng, lambda rng: partial(with_rng, rng=rng)),
    "one draw": (lambda: one_draw_for_many, lambda rng: partial(with_rng, rng=rng)),
    "mixes rows": (lambda: mixes_rows, lambda rng: steer),
}


def sb3(name):
    from stable_baselines3.common import vec_env  # not at the top, since workers import this file

    return getattr(vec_env, name)


def passing(venv):
    """A wrapper of the user's own, which the evaluator cannot take off."""

    class Passing(sb3("VecEnvWrapper")):
        def reset(self):
            return self.venv.reset()

        def step_wait(self):
            return self.venv.step_wait()

    return Passing(venv)


def registered(make, numbers=count()):  # noqa: B008
    env_id = f"Traits{next(numbers)}-v0"
    gym.register(env_id, lambda: make())
    return env_id


#: Forms in which the evaluator builds the env, from one function that makes it.
BUILDERS = {"id": registered, "factory": lambda make: make}
#: Forms that hold copies, from a function for each.
HOLDERS = {
    "env": lambda makers: makers[0](),
    "sync": SyncVectorEnv,
    "async": partial(AsyncVectorEnv, context="fork"),
    "dummy": lambda makers: sb3("DummyVecEnv")(makers),
    "subproc": lambda makers: sb3("SubprocVecEnv")(makers, "fork"),
    "wrapped sync": lambda makers: VectorWrapper(SyncVectorEnv(makers)),
    "wrapped async": lambda makers: VectorWrapper(
        AsyncVectorEnv(makers, context="fork", autoreset_mode=AutoresetMode.SAME_STEP)
    ),
    "wrapped dummy": lambda makers: passing(sb3("DummyVecEnv")(makers)),
}
FORMS = [*BUILDERS, *HOLDERS]
IN_OTHER_PROCESSES = ("async", "subproc", "wrapped async")


def seed_globals(seed):
    random.seed(seed)
    np.random.seed(seed % 2**32)


def copy_makers(form, make):
    """Each copy is built under a seed of its own, so that the plain loop can build it too."""

    def build(index):
        seed_globals(index)
        return make()

    return [partial(build, index) for index in range(1 if form == "env" else 3)]


def in_form(form, make):
    if form in BUILDERS:
        return BUILDERS[form](make)
    with warnings.catch_warnings():
        # JAX warns of any fork once another test has loaded it. These children never use it.
        warnings.filterwarnings("ignore", r"os\.fork\(\) was called", RuntimeWarning)
        return HOLDERS[form](copy_makers(form, make))


def plain_totals(form, make, start_policy, episodes, seed=0):
    """The definition: each episode alone, on a new env or on the copy that it draws."""
    given = [] if form in BUILDERS else [build() for build in copy_makers(form, make)]
    totals = []
    for episode in range(episodes):
        seeds = episode_seeds(seed, episode)
        seed_globals(seeds.build)
        env = given[seeds.copy_among(len(given))] if given else make()
        seed_globals(seeds.shared)
        observation, _ = env.reset(seed=seeds.env)
        policy = start_policy(np.random.default_rng(seeds.policy))
        total = 0.0
        over = False
        while not over:
            observation, reward, terminated, truncated, _ = env.step(policy(observation))
            total -= float(reward)
            over = terminated or truncated
        totals.append(total)
    return totals


def evaluate(env, policy, episodes=60, seed=0, **options):
    try:
        return RiskEvaluator(env, Mean(), **{"workers": 1, **options}).evaluate(
            policy, episodes, seed=seed
        )
    finally:
        if hasattr(env, "num_envs"):
            env.close()


def says(report):
    return " ".join(str(report).split())


def briefly_aged():
    """Shortens the search for an env's memory, which is most of a small run on one with none."""
    return mock.patch.multiple(preflight, _STEPS_FOR_AGEING=150, _SECONDS_FOR_AGEING=0.003)
