"""Habits that ordinary trial episodes never meet. The right totals are the plain loop's."""

import itertools
import os
import random
import sys
import types
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv, VectorWrapper
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnvWrapper

from evaluators import RiskEvaluator, VaR, batched, episode_seeds
from tests.collect.spread import FAMILIES
from tests.collect.test_vectors import Native
from tests.collect.traits import (
    BUILDERS,
    HOLDERS,
    Walk,
    evaluate,
    in_form,
    plain_totals,
    says,
    steer,
    steer_many,
    with_numpy,
)
from tests.support import Draw, Scripted, idle

idle_many = batched(lambda observations: np.zeros((len(observations), 1)))


class TestCodeThatHoldsTheEnv:
    def test_a_cost_that_reads_a_built_cartpole(self):
        env = gym.make("CartPole-v1")
        by_env = evaluate(env, "random", 500, cost=lambda *step: env.unwrapped.state[3] > 2.9)
        by_step = evaluate("CartPole-v1", "random", 500, cost=lambda *step: step[3][3] > 2.9)
        assert 0 < by_step.sample.totals.sum() < 25
        assert np.array_equal(by_env.sample.totals, by_step.sample.totals)
        assert "holds the env" in says(by_env)

    def test_a_cost_that_reads_a_built_lake_through_a_module(self):
        module = types.ModuleType("lakes")
        module.env = gym.make("FrozenLake-v1")
        report = evaluate(module.env, "random", 1000, cost=lambda *_: module.env.unwrapped.s == 15)
        assert 4 <= report.sample.totals.sum() <= 30  # a random walk gets there in 1.4% of episodes

    def test_a_batched_policy_that_reads_it_in_rare_states(self):
        env = gym.make("CartPole-v1")

        def push(seen, state):
            return np.where(np.abs(seen[:, 0]) > 0.09, state > 0, seen[:, 2] > 0).astype(int)

        by_env = batched(lambda seen: push(seen, env.unwrapped.state[2] * (seen[0, 0] > 0)))
        by_seen = batched(lambda seen: push(seen, seen[:, 2] * (seen[:, 0] > 0)))
        totals = evaluate(env, by_env).sample.totals
        assert np.array_equal(totals, evaluate("CartPole-v1", by_seen).sample.totals)

    def test_a_cost_that_reads_the_policy(self):
        class Shield:
            def __call__(self, observation):
                self.intervened = observation[0] > 0.5
                return steer(observation)

        shield = Shield()
        by_policy = evaluate(Walk, shield, cost=lambda *step: shield.intervened)
        by_step = evaluate(Walk, steer, cost=lambda before, *rest: before[0] > 0.5)
        assert np.array_equal(by_policy.sample.totals, by_step.sample.totals)

    def test_a_policy_that_draws_from_the_envs_generator(self):
        env = Walk()

        def policy(observation):
            return env.np_random.normal(size=1)

        expected = plain_totals("env", lambda: env, lambda rng: policy, 60)
        assert list(evaluate(env, policy).sample.totals) == expected


@pytest.mark.parametrize("overrides_reset", [False, True])
def test_a_wrapper_that_ends_a_monitored_episode_keeps_its_last_cost(overrides_reset):
    class Stop(gym.Wrapper):
        def step(self, action):
            observation, *rest, info = self.env.step(action)
            return observation, rest[0], observation == 2, False, info

        if overrides_reset:

            def reset(self, **options):
                return self.env.reset(**options)

    env = Stop(Monitor(Scripted(), allow_early_resets=False))
    assert set(evaluate(env, None, cost=lambda *step: env.unwrapped.t).sample.totals) == {1 + 2}


class Windy(Draw):
    wind = 0.0

    def reset(self, *, seed=None, options=None):
        self.wind = (options or {}).get("wind", self.wind)
        return super().reset(seed=seed)[0], {"ready": 1.0}

    def step(self, action):
        return np.zeros(1, np.float32), -self.wind, True, False, {"cost": self.wind}

    def blow(self, wind):
        self.wind = wind


@pytest.mark.usefixtures("brief_ageing")
class TestVectorWrappersOfTheUsersOwn:
    @pytest.mark.parametrize("form", ["sync", "async"])
    @pytest.mark.parametrize("way", ["options", "set_attr", "call"])
    def test_that_set_up_each_episode(self, form, way):
        class Storm(VectorWrapper):
            def reset(self, *, seed=None, options=None):
                if way == "set_attr":
                    self.env.set_attr("wind", 7.0)
                elif way == "call":
                    self.env.call("blow", 7.0)
                seen, infos = self.env.reset(
                    seed=seed, options={"wind": 7.0} if way == "options" else None
                )
                assert len(self.env.get_attr("wind")) == 3
                return seen, infos

        env = Storm(HOLDERS[form]([Windy] * 3))
        assert set(evaluate(env, idle_many, 12).sample.totals) == {7}

    @pytest.mark.parametrize("kind", [DummyVecEnv, partial(SubprocVecEnv, start_method="fork")])
    def test_that_read_every_info_and_draw_one_scenario_for_all(self, kind):
        class Penalised(VecEnvWrapper):
            rng = np.random.default_rng(0)

            def reset(self):
                self.venv.env_method("blow", self.rng.random())
                return self.venv.reset()

            def step_wait(self):
                seen, rewards, done, infos = self.venv.step_wait()
                return seen, rewards - [10 * info["cost"] for info in infos], done, infos

        report = evaluate(Penalised(kind([Windy] * 3)), idle_many, 200)
        assert len(set(report.sample.totals)) == 200 and 4.5 < report.sample.totals.mean() < 6.5
        assert report.collection.reproducible


class Rewinding(Draw):
    """Walks through its scenarios in training, but starts again when it is seeded."""

    def __init__(self, prices=(0, 5, 9), own_generator=False):
        self.prices = prices
        self.own_generator = own_generator

    def reset(self, *, seed=None, options=None):
        result = super().reset(seed=seed)
        self.index = 0 if seed is not None else self.index + 1
        if seed is not None:
            self.rng = np.random.RandomState(seed) if self.own_generator else self.np_random
        return result

    def step(self, action):
        cost = self.prices[self.index % len(self.prices)] + self.rng.random()
        return np.zeros(1, np.float32), -cost, True, False, {}


class TestAListThatRewindsWhenSeeded:
    @pytest.mark.parametrize("form", [family[-1] for family in FAMILIES])
    def test_is_refused(self, form):
        with pytest.raises(ValueError, match="goes back to the first"):
            evaluate(in_form(form, Rewinding), idle_many)

    def test_with_a_generator_of_its_own_and_a_late_scenario(self):
        with pytest.raises(ValueError, match="goes back to the first"):
            evaluate(Rewinding((0, 0, 0, 9), own_generator=True), idle)


@pytest.mark.parametrize("odd", [1, 11])
def test_every_copy_is_tested_for_memory(odd):
    makers = [partial(Walk, carries="windows" if index == odd else None) for index in range(12)]
    with pytest.raises(ValueError, match="carries something"):
        evaluate(SyncVectorEnv(makers), steer_many, 20)


class Fragile(Draw):
    """One build in a hundred is faulty."""

    faulty = None

    def __init__(self, draw=None, at_first_reset=None):
        self.at_first_reset = at_first_reset
        if draw is not None:
            self.faulty = draw() < 0.01

    def reset(self, *, seed=None, options=None):
        result = super().reset(seed=seed)
        if self.faulty is None:
            self.faulty = self.at_first_reset(self) < 0.01
        return result

    def step(self, action):
        return np.zeros(1, np.float32), -float(self.faulty), True, False, {}


class TestRareDrawsThatAnEnvKeeps:
    @pytest.mark.parametrize(
        "make",
        [
            lambda: Fragile(lambda: random.Random().random()),
            lambda: Fragile(at_first_reset=lambda env: env.np_random.random()),
            lambda: Fragile(at_first_reset=lambda env: np.random.random()),
            lambda: Fragile(at_first_reset=lambda env: np.random.default_rng().random()),
        ],
    )
    def test_are_drawn_for_each_episode(self, make):
        assert 2 <= evaluate(make, idle_many, 2000).sample.totals.sum() <= 50

    def test_from_the_module_of_an_entry_point(self, tmp_path, monkeypatch):
        (tmp_path / "fragile_envs.py").write_text(
            "import numpy\nfrom tests.collect.test_rare import Fragile\n"
            "RNG = numpy.random.default_rng(0)\n"
            "def make():\n    return Fragile(RNG.random)\n"
        )
        monkeypatch.syspath_prepend(tmp_path)
        gym.register("Fragile-v0", "fragile_envs:make")
        assert 2 <= evaluate("Fragile-v0", idle_many, 2000).sample.totals.sum() <= 50
        del sys.modules["fragile_envs"], gym.registry["Fragile-v0"]

    def test_a_factorys_vector_env_may_not_draw_its_copies(self):
        with pytest.raises(ValueError, match="Return a single env"):
            evaluate(lambda: make_vec_env(partial(Walk, built="numpy"), 3), steer_many)
        assert evaluate(lambda: make_vec_env(Walk, 3), steer_many).collection.reproducible

    def test_what_a_native_env_draws_at_a_reset_serves_one_episode(self):
        class Randomised(Native):
            def reset(self, *, seed=None, options=None):
                result = super().reset(seed=seed, options=options)
                self.prices = self.np_random.integers(10**6, size=self.num_envs)
                return result

        totals = evaluate(Randomised(), "random", 100).sample.totals
        assert len(set(totals.astype(int))) == 100


class Maze(Draw):
    """Lays out its map at the first reset. Every episode costs the map's number."""

    layout = None

    def __init__(self, map_seed=0):
        self.map_rng = np.random.default_rng(map_seed)

    def reset(self, *, seed=None, options=None):
        if self.layout is None:
            self.layout = self.map_rng.random()
        return super().reset(seed=seed)

    def step(self, action):
        return np.zeros(1, np.float32), -self.layout, True, False, {}


@pytest.mark.usefixtures("brief_ageing")
class TestAMapThatIsDrawnAtTheFirstReset:
    @pytest.mark.parametrize("form", ["factory", "env", "wrapped sync"])
    def test_follows_the_envs_own_seed(self, form):
        totals = evaluate(in_form(form, Maze), idle_many, 20).sample.totals
        assert set(totals) == {np.random.default_rng(0).random()}

    @pytest.mark.parametrize("map_seed", [None, np.random.default_rng(0)], ids=["none", "shared"])
    def test_is_new_for_each_episode_if_it_has_no_seed_of_its_own(self, map_seed):
        assert len(set(evaluate(partial(Maze, map_seed), idle_many, 20).sample.totals)) == 20


class OnceOnly(Draw):
    """Charges for a rare failure, but never clears the flag that stops it charging twice."""

    charged = False

    def step(self, action):
        charge = self.np_random.random() < 0.02 and not self.charged
        self.charged |= charge
        return np.zeros(1, np.float32), -100.0 * charge, True, False, {}


class TestAFlagThatARareFailureLeaves:
    @pytest.mark.parametrize("form", BUILDERS)
    @pytest.mark.parametrize("policy", [idle, idle_many])
    def test_gets_a_new_env_for_each_episode(self, form, policy):
        seeds = [episode_seeds(0, episode).env for episode in range(500)]
        expected = [100.0 * (np.random.default_rng(seed).random() < 0.02) for seed in seeds]
        assert list(evaluate(in_form(form, OnceOnly), policy, 500).sample.totals) == expected

    @pytest.mark.parametrize("form", ["env", "sync", "subproc", "wrapped dummy"])
    def test_is_refused_in_a_built_env(self, form):
        with pytest.raises(ValueError, match=r"such as a flag|carries something"):
            evaluate(in_form(form, OnceOnly), idle_many, 500)

    def test_rare_noise_is_not_taken_for_one(self):
        class Glitchy(Draw):
            def step(self, action):
                glitch = int.from_bytes(os.urandom(2), "big") % 1000 == 0
                return np.zeros(1, np.float32), -float(glitch), True, False, {}

        report = evaluate(Glitchy(), idle, 20_000)
        assert 2 <= report.sample.totals.sum() <= 50 and not report.collection.reproducible


def test_an_env_may_hold_many_generators():
    class Crowd(Draw):
        def __init__(self):
            self.people = [np.random.default_rng(seed) for seed in range(100)]

        def step(self, action):
            return np.zeros(1, np.float32), -self.people[-1].random(), True, False, {}

    report = evaluate(Crowd(), idle)
    assert len(set(report.sample.totals)) == 60 and report.collection.reproducible


def test_a_reset_that_would_erase_training_is_never_called():
    class Learner:
        def __init__(self):
            self.reset()

        def reset(self):
            self.gain = 0.0

        def __call__(self, observation):
            return self.gain * observation[:1]

    learner = Learner()
    learner.gain = -0.3
    with pytest.raises(ValueError, match="may erase what the policy has learnt"):
        evaluate(Walk, learner)
    totals = evaluate(Walk, lambda observation: learner(observation)).sample.totals
    assert list(totals) == plain_totals("factory", Walk, lambda rng: steer, 60)


class Succeeding(gym.Wrapper):
    """Gives a key that becomes a signal unasked, so that the trials are recorded again."""

    def step(self, action):
        *rest, info = self.env.step(action)
        return *rest, {**info, "is_success": True}


class TestMemoryThatTheFirstTrialUsesUp:
    @pytest.mark.parametrize(
        ("make", "policy"),
        [(lambda: Succeeding(Walk()), steer), (partial(Walk, habit="numpy"), with_numpy)],
        ids=["a signal is added", "the policy draws"],
    )
    def test_in_the_policy(self, make, policy):
        calls = itertools.count()

        def starting_up(observation):
            return policy(observation) * (next(calls) >= 2)

        with pytest.raises(ValueError, match="the policy carries something"):
            RiskEvaluator(make).audit(starting_up, {VaR(0.5): 100}, seed=0)

    def test_in_the_env(self):
        class ColdStart(Walk):
            def difficulty(self):
                return self.steps <= 2

        with pytest.raises(ValueError, match="the env carries something"):
            RiskEvaluator(Succeeding(ColdStart())).audit(steer, {VaR(0.5): 100}, seed=0)


@pytest.mark.usefixtures("brief_ageing")
class TestAShieldThatNoTrialReaches:
    """The observation is a standard normal draw, and the action is the cost."""

    class Gusty(Draw):
        observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return self.np_random.normal(size=1), {}

        def step(self, action):
            return np.zeros(1), -float(action[0]), True, False, {}

    @pytest.mark.parametrize(
        "fires",
        [lambda seen: seen[0, 0] > 2.5, lambda seen: (seen > 2.5).any()],
        ids=["reads the first row", "acts on every row"],
    )
    def test_is_shown_one_row_at_a_time(self, fires):
        shielded = batched(lambda seen: np.full((len(seen), 1), float(fires(seen))))
        report = evaluate(self.Gusty, shielded, 400)
        by_row = evaluate(self.Gusty, batched(lambda seen: 1.0 * (seen > 2.5)), 400)
        assert by_row.collection.batched and by_row.sample.totals.any()
        assert list(report.sample.totals) == list(by_row.sample.totals)
        assert not report.collection.batched

    def test_a_policy_may_reject_a_made_up_observation(self):
        @batched
        def picky(seen):
            assert np.abs(seen).max() < 6
            return np.zeros_like(seen)

        assert evaluate(self.Gusty, picky).collection.batched


@pytest.mark.parametrize("form", ["factory", "wrapped sync"])
def test_a_fault_late_in_every_kth_episode_is_refused(form):
    class Sticking(Scripted):
        episodes = 0

        def reset(self, *, seed=None, options=None):
            self.episodes += 1
            self.costs = [0.0] * 299 + [float(self.episodes % 29 == 0)]
            return super().reset(seed=seed)

    with pytest.raises(ValueError, match="the env carries something"):
        evaluate(in_form(form, Sticking), None, 2)


def test_a_count_of_steps_in_a_row_is_not_shared_between_episodes():
    streak = 0

    def tilted_for_long(before, action, reward, after, *rest):
        nonlocal streak
        streak = streak + 1 if abs(after[2]) > 0.1 else 0  # no episode begins tilted
        return streak >= 25

    options = {"cost": tilted_for_long, "horizon": 60}
    report = evaluate("CartPole-v1", "random", 600, **options)
    alone = evaluate("CartPole-v1", "random", 600, n_envs=1, **options)
    assert alone.sample.totals.any() and list(report.sample.totals) == list(alone.sample.totals)
