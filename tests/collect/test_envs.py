"""Envs whose habits once gave false certificates. The right totals are the plain loop's."""

import itertools
import os
import random
import secrets
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.envs.classic_control import cartpole
from scipy import stats

from evaluators import CVaR, Mean, RiskEvaluator, batched
from mcp_gym import CostProcess, ProcessEnv
from tests.collect.spread import in_each_family
from tests.collect.traits import (
    BUILDERS,
    FORMS,
    HOLDERS,
    Walk,
    evaluate,
    in_form,
    plain_totals,
    says,
    steer,
    steer_many,
)
from tests.support import Draw, Scripted, contains, idle

#: Its version differs between releases of Gymnasium.
TAXI = next(env_id for env_id in gym.registry if env_id.startswith("Taxi-"))
WALKS = "draw the scenario from self.np_random"


def assert_plain(form, make, policy=steer_many, plain=steer, episodes=60, **options):
    report = evaluate(in_form(form, make), policy, episodes, **options)
    assert list(report.sample.totals) == plain_totals(form, make, lambda rng: plain, episodes)
    return report


def lean(observation):
    return int(observation[2] + 0.3 * observation[3] > 0)


@batched
def lean_many(observations):
    return (observations[:, 2] + 0.3 * observations[:, 3] > 0).astype(int)


def pole(force, steps=60):
    env = gym.make("CartPole-v1", max_episode_steps=steps)
    env.unwrapped.force_mag = force
    return env


@pytest.mark.parametrize("form", FORMS)
def test_a_clean_env_takes_every_shortcut(form):
    collection = assert_plain(form, Walk).collection
    assert collection.engine == ("alone" if form == "env" else "side by side")
    assert collection.supply == ("reused" if form in BUILDERS else "given")
    assert collection.reproducible and not collection.reasons


class TestConstructorsThatDraw:
    @pytest.mark.parametrize("form", BUILDERS)
    @pytest.mark.parametrize("built", ["numpy", "python"])
    def test_each_episode_gets_its_own_draw(self, form, built):
        report = assert_plain(form, partial(Walk, built=built))
        assert "24 at a time, each on a new env, since the env differs each time" in says(report)

    def test_randomised_physics_do_not_reach_the_kernel(self):
        assert_plain("factory", lambda: pole(np.random.uniform(0, 3)), lean_many, lean)

    @pytest.mark.parametrize(
        "draw",
        [
            np.random.random,
            np.random.default_rng(0).random,
            lambda: torch.rand(()).item(),
            lambda: np.random.default_rng().random(),
            secrets.SystemRandom().random,
        ],
        ids=["global", "held", "torch", "unseeded", "system"],
    )
    def test_a_draw_that_rarely_matters_is_seen(self, draw):
        report = evaluate(lambda: Scripted([float(draw() < 0.01)]), None, 3000)
        assert stats.binomtest(int(report.sample.totals.sum()), 3000, 0.01).pvalue > 1e-7

    def test_a_random_map_is_not_taken_for_the_model(self):
        options = {"env_kwargs": {"map_name": None, "is_slippery": False}, "cost": "termination"}
        report = RiskEvaluator("FrozenLake-v1", Mean(), horizon=1, **options).evaluate(
            [2] * 64, 300
        )
        # A step right falls into a hole on about a tenth of the maps that have a path.
        assert 0.02 < report[Mean()].estimate < 0.3 and report.collection.supply == "new"
        with pytest.raises(ValueError, match="draws at random when it is built"):
            RiskEvaluator("FrozenLake-v1", **options).exact("random")

    def test_ranges_and_limits_that_vary_are_not_assumed(self):
        def make():
            env = gym.make("Pendulum-v1", max_episode_steps=random.randint(2, 9))
            env.unwrapped.max_torque = random.uniform(1, 50)
            return env

        report = evaluate(make, idle, 100)
        assert set(report.sample.lengths) == set(range(2, 10))
        assert report.sample.total_range[1] == np.inf

    def test_a_factory_that_counts_is_not_taken_for_one_model(self):
        costs = itertools.cycle([1.0, 3.0])

        def make():
            return ProcessEnv(CostProcess([[1.0]], [next(costs)]))

        with pytest.raises(ValueError, match="drift, cycle or come in runs"):
            evaluate(make, None, 200, horizon=1)

    def test_a_generator_that_is_only_made_costs_no_rebuilding(self):
        class Legacy(Draw):
            def __init__(self):
                self.np_random = np.random.default_rng()

        assert evaluate(Legacy, idle).collection.supply == "reused"

    def test_a_constructor_that_seeds_numpy_does_not_repeat_one_episode(self):
        def make():
            np.random.seed(42)
            return Walk(habit="numpy")

        assert len(set(assert_plain("factory", make).sample.totals)) == 60


@pytest.mark.usefixtures("brief_ageing")
class TestSharedState:
    @in_each_family("state", ["module", "class", "argument"])
    def test_copies_that_share_a_simulator(self, form, state):
        assert_plain(form, partial(Walk, state=state, simulator={}))

    def test_the_report_says_why_it_was_slow(self):
        said = says(evaluate(partial(Walk, state="module"), steer_many))
        assert "one at a time on a reused env, since copies of the env" in said

    @pytest.mark.parametrize("form", ["factory", "sync", "wrapped sync"])
    @pytest.mark.parametrize("with_reset", [False, True])
    def test_a_cost_function_with_memory(self, form, with_reset):
        class Jerk:
            last = 0.0

            def __call__(self, before, action, *rest):
                last = 0.0 if before[1] == 0 and not with_reset else self.last
                self.last = action[0]
                return abs(action[0] - last)

        if with_reset:
            Jerk.reset = lambda self: setattr(self, "last", 0.0)

        class Jerky(gym.Wrapper):
            def reset(self, **options):
                self.last = 0.0
                return super().reset(**options)

            def step(self, action):
                observation, _, *rest = super().step(action)
                cost = abs(action[0] - self.last)
                self.last = action[0]
                return observation, -cost, *rest

        report = evaluate(in_form(form, Walk), steer_many, cost=Jerk())
        expected = plain_totals(form, lambda: Jerky(Walk()), lambda rng: steer, 60)
        assert list(report.sample.totals) == expected


class TestSeedHabits:
    @in_each_family("habit", ["keeps", "adds 1", "numpy", "python"])
    def test_every_episode_is_new(self, form, habit):
        assert len(set(assert_plain(form, partial(Walk, habit=habit)).sample.totals)) == 60

    @pytest.mark.parametrize(
        ("form", "name"),
        [
            *itertools.product(["factory", "env", "wrapped sync"], ["np_random", "rng"]),
            ("async", "rng"),
        ],
    )
    def test_a_generator_with_a_fixed_seed_is_seeded_for_each_episode(self, form, name):
        class Stubborn(Draw):
            def __init__(self):
                setattr(self, name, np.random.default_rng(0))

            def reset(self, *, seed=None, options=None):
                return np.zeros(1, np.float32), {}

            def step(self, action):
                return np.zeros(1, np.float32), -getattr(self, name).random(), True, False, {}

        report = evaluate(in_form(form, Stubborn), idle, 300)
        assert stats.kstest(report.sample.totals, "uniform").pvalue > 1e-3
        assert len(set(report.sample.totals)) == 300 and report.collection.reproducible

    def test_neighbouring_episodes_share_no_stream_with_an_env_that_adds_to_its_seed(self):
        class TwoStreams(Draw):
            def reset(self, *, seed=None, options=None):
                self.cost = sum(np.random.default_rng(seed + k).random() for k in (0, 1))
                return super().reset(seed=seed)

            def step(self, action):
                return np.zeros(1, np.float32), -self.cost, True, False, {}

        totals = evaluate(TwoStreams, idle, 500).sample.totals
        assert abs(np.corrcoef(totals[1:], totals[:-1])[0, 1]) < 0.2  # consecutive seeds give 0.5

    @pytest.mark.parametrize("form", ["factory", "env", "subproc"])
    def test_an_env_that_replaces_its_seed_is_refused(self, form):
        class Restarting(Draw):
            def reset(self, *, seed=None, options=None):
                return super().reset(seed=None if seed is None else 7)

        with pytest.raises(ValueError, match="one and the same episode for every seed"):
            evaluate(in_form(form, Restarting), idle)


class TestAnEnvAsItIsNow:
    @pytest.mark.parametrize(
        "force", [0.1, 0, np.float32(0.1), np.array(0.1), torch.tensor(0.1, dtype=torch.float64)]
    )
    @pytest.mark.parametrize("vector", [False, True])
    def test_a_constant_of_any_type(self, force, vector):
        env = pole(10.0)
        evaluator = RiskEvaluator(HOLDERS["sync"]([lambda: env]) if vector else env, Mean())
        assert set(evaluator.evaluate(lean_many, 30, seed=0).sample.totals) == {-60}
        env.unwrapped.force_mag = force
        totals = evaluator.evaluate(lean_many, 30, seed=0).sample.totals
        assert list(totals) == plain_totals("env", lambda: pole(force), lambda rng: lean, 30)
        assert totals.max() > -60

    def test_a_table_and_a_time_limit(self):
        env = gym.make("FrozenLake-v1", is_slippery=False)
        evaluator = RiskEvaluator(env, Mean())
        assert evaluator.evaluate([0] * 16, 5)[Mean()].estimate == 0
        env.unwrapped.P[0][0] = [(1.0, 0, -2.0, False)]
        env._max_episode_steps = 7
        assert evaluator.evaluate([0] * 16, 5)[Mean()].estimate == 14

    def test_a_factory_that_reads_a_variable(self):
        settings = {"costs": [1.0]}
        evaluator = RiskEvaluator(lambda: Scripted(**settings), Mean())
        assert evaluator.evaluate(episodes=5)[Mean()].estimate == 1
        settings["costs"] = [4.0]
        assert evaluator.evaluate(episodes=5)[Mean()].estimate == 4

    def test_a_patched_class_has_no_kernel_and_no_proved_range(self, monkeypatch):
        evaluator = RiskEvaluator("CartPole-v1", Mean())
        step = cartpole.CartPoleEnv.step

        def costly(self, action):
            observation, _, *rest = step(self, action)
            return observation, -3.0, *rest

        monkeypatch.setattr(cartpole.CartPoleEnv, "step", costly)
        sample = evaluator.evaluate("random", 30).sample
        assert np.array_equal(sample.totals, 3 * sample.lengths) and sample.total_range[1] == np.inf


@pytest.mark.usefixtures("brief_ageing")
class TestCopiesThatDiffer:
    @pytest.mark.parametrize("form", [form for form in HOLDERS if form != "env"])
    def test_short_episodes_do_not_outweigh_long_ones(self, form):
        makers = [partial(Scripted, [0.0]), partial(Scripted, [0.0] * 19 + [1.0])]
        report = evaluate(HOLDERS[form](makers), None, 300, total_range=(0, 1))
        assert contains(report[Mean()], 0.5) and "even mixture of the 2 copies" in says(report)
        runs = 1 + np.count_nonzero(np.diff(report.sample.totals))
        assert 120 < runs < 180  # drawn at random, and not in turn

    @pytest.mark.parametrize("kind", [int, float, np.float64])
    def test_known_envs_with_other_constants(self, kind):
        forces = iter([10, 5, 0] * 2)
        assert_plain("sync", lambda: pole(kind(next(forces))), lean_many, lean)

    def test_other_time_limits_and_other_maps(self):
        limits = iter([3, 5, 8] * 2)
        report = assert_plain("dummy", lambda: pole(10.0, next(limits)), lean_many, lean)
        assert report.sample.total_range == (-8, -1)
        lakes = [
            partial(gym.make, "FrozenLake-v1", desc=[row], is_slippery=False)
            for row in ("SG", "SH")
        ]
        assert contains(evaluate(HOLDERS["sync"](lakes), [2, 2], 300)[Mean()], -0.5)


class TestEnvsThatRemember:
    @in_each_family(
        "carries",
        [
            "windows",
            "late windows",
            "shared windows",
            "episode curriculum",
            "step curriculum",
            "warmth",
        ],
    )
    def test_are_refused(self, form, carries):
        with pytest.raises(ValueError, match=WALKS):
            evaluate(in_form(form, partial(Walk, carries=carries)), steer_many)

    @pytest.mark.parametrize("form", ["factory", "env", "dummy"])
    def test_one_bad_window_in_two_hundred_never_passes(self, form):
        class Market(Scripted):
            def reset(self, *, seed=None, options=None):
                self.window = (getattr(self, "window", -1) + 1) % 200
                self.costs = [9.0 * (self.window == 150)]
                return super().reset(seed=seed)

        evaluator = RiskEvaluator(in_form(form, Market), total_range=(0, 10))
        with pytest.raises(ValueError, match=WALKS):
            evaluator.audit(limits={CVaR(0.95): 5}, seed=0)

    @pytest.mark.parametrize("form", ["factory", "env"])
    def test_a_curriculum_that_starts_after_the_trials(self, form):
        class Late(Walk):
            def difficulty(self):
                return self.steps > 4000

        with pytest.raises(ValueError, match=WALKS):
            evaluate(in_form(form, Late), steer, 1500)

    def test_scenarios_from_an_iterator_that_cannot_be_copied(self):
        class Reader(Scripted):
            def __init__(self):
                super().__init__()
                self.rows = (np.sin(row**2.0) for row in itertools.count())

            def reset(self, *, seed=None, options=None):
                self.costs = [next(self.rows)]
                return super().reset(seed=seed)

        with pytest.raises(ValueError, match=WALKS):
            evaluate(Reader, None)

    def test_a_budget_does_not_switch_the_check_off(self):
        with pytest.raises(ValueError, match=WALKS):
            RiskEvaluator(partial(Walk, carries="windows")).evaluate(steer, transitions=20_000)

    def test_a_parameter_that_is_drawn_at_the_first_reset_is_drawn_for_each_episode(self):
        class Lazy(Walk):
            def reset(self, *, seed=None, options=None):
                if not self.resets:
                    self.wind = np.random.default_rng(seed + 1).random()
                return super().reset(seed=seed)

        assert assert_plain("factory", Lazy).collection.supply == "new"

    def test_a_lander_whose_wind_rises_is_no_matter_of_rounding(self):
        class Rising(gym.Wrapper):
            def reset(self, **options):
                self.unwrapped.turbulence_power += 0.01
                result = super().reset(**options)
                self.unwrapped.wind_idx = self.unwrapped.torque_idx = 1
                return result

            def step(self, action):
                self.unwrapped.enable_wind = True
                result = super().step(action)
                self.unwrapped.enable_wind = False
                return result

        with pytest.raises(ValueError, match=WALKS):
            evaluate(lambda: Rising(gym.make("LunarLander-v3")), "random")

    @pytest.mark.parametrize("seed", range(3))
    def test_a_walker_that_falls_at_random_is_not_refused(self, seed):
        assert evaluate("BipedalWalker-v3", "random", 2, seed, horizon=200).collection.reproducible

    @pytest.mark.parametrize("form", ["id", "env"])
    def test_a_physics_world_that_is_reused_is_not_refused(self, form):
        def push(observation):
            return np.sin(20 * observation[4:8])

        make = partial(gym.make, "BipedalWalker-v3", max_episode_steps=120)
        if form == "id":
            assert_plain("factory", make, push, push, episodes=12)
        else:
            assert evaluate(make(), push, 12).episodes == 12


class Hardware(Draw):
    """Its noise comes from outside. Each episode adds ``sag`` to the cost of later ones."""

    episodes = 0

    def __init__(self, sag=0.0, coin=False):
        self.sag = sag
        self.coin = coin

    def step(self, action):
        Hardware.episodes += 1
        noise = int.from_bytes(os.urandom(4), "little") / 2**32
        cost = float(noise < 0.5) if self.coin else noise
        return np.zeros(1, np.float32), -cost - self.sag * Hardware.episodes, True, False, {}


class TestEnvsThatIgnoreSeeds:
    @in_each_family("coin", [False, True])
    def test_run_and_say_so(self, form, coin):
        report = evaluate(in_form(form, partial(Hardware, coin=coin)), idle, 400)
        assert abs(report[Mean()].estimate - 0.5) < 0.15  # six standard errors
        assert "could not be reproduced" in says(report) and "no drift" in says(report)

    def test_cannot_be_replayed_or_sent_to_workers(self):
        evaluator = RiskEvaluator(Hardware, workers=2)
        with pytest.warns(UserWarning, match="they run in this process"):
            report = evaluator.evaluate(idle, 300)
        assert not report.used_workers
        with pytest.raises(ValueError, match="none can be replayed"):
            evaluator.replay(report, idle)

    @pytest.mark.parametrize("form", ["factory", "env"])
    def test_drift_too_slow_for_the_trials_is_found_in_the_totals(self, form):
        with pytest.raises(ValueError, match="drift, cycle or come in runs"):
            evaluate(in_form(form, partial(Hardware, sag=1e-4)), idle, 6000)


class TestNormalisers:
    @pytest.mark.parametrize("form", FORMS)
    @pytest.mark.parametrize(
        ("wrapper", "message"),
        [
            (gym.wrappers.NormalizeReward, "NormalizeReward"),
            (gym.wrappers.NormalizeObservation, "has seen no data.*warm it up.*built"),
        ],
    )
    def test_at_any_depth_in_any_form(self, form, wrapper, message):
        with pytest.raises(ValueError, match=message):
            evaluate(in_form(form, lambda: gym.Wrapper(wrapper(Walk()))), steer)

    @pytest.mark.parametrize("name", ["NormalizeReward", "NormalizeObservation"])
    @pytest.mark.parametrize("mode", ["sync", "vector_entry_point"])
    def test_around_a_vector_env(self, name, mode):
        env = getattr(gym.wrappers.vector, name)(gym.make_vec("CartPole-v1", 2, mode))
        with pytest.raises(ValueError, match=name):
            evaluate(gym.wrappers.vector.RecordEpisodeStatistics(env), "random")

    def test_one_of_the_users_own_is_found_by_its_behaviour(self):
        class Scaling(gym.RewardWrapper):
            scale = 1.0

            def reward(self, reward):
                self.scale = 0.99 * self.scale + 0.01 * abs(reward)
                return reward / self.scale

        with pytest.raises(ValueError, match="carries something from one episode to the next"):
            evaluate(lambda: Scaling(Walk()), steer)

    @pytest.mark.parametrize("vector", [False, True])
    def test_a_warm_one_is_frozen_and_left_as_it_was(self, vector):
        if vector:
            env = gym.wrappers.vector.NormalizeObservation(HOLDERS["sync"]([Walk] * 3))
        else:
            env = gym.wrappers.NormalizeObservation(Walk())
        for seed in range(20):
            env.reset(seed=seed)
        mean, scale = env.obs_rms.mean.copy(), np.sqrt(env.obs_rms.var + env.epsilon)
        report = RiskEvaluator(env).evaluate(steer, 30, seed=0)
        form = "sync" if vector else "env"
        expected = plain_totals(form, Walk, lambda rng: lambda o: steer((o - mean) / scale), 30)
        assert report.sample.totals == pytest.approx(expected, rel=1e-4)
        assert np.array_equal(env.obs_rms.mean, mean) and env.update_running_mean


class TestTheOldApi:
    class OnlyObservation(Draw):
        def reset(self, *, seed=None, options=None):
            return np.zeros(2, np.float32)

    class NoSeed(Draw):
        def reset(self):
            return np.zeros(1, np.float32), {}

    class FourValues(Draw):
        def step(self, action):
            return np.zeros(1, np.float32), 0.0, True, {}

    @pytest.mark.parametrize("form", ["factory", "env", "sync", "async"])
    @pytest.mark.parametrize("kind", [OnlyObservation, NoSeed, FourValues])
    def test_is_named(self, form, kind):
        with pytest.raises(TypeError, match="API of the old gym package"):
            evaluate(in_form(form, kind), idle)

    @pytest.mark.parametrize("built", [False, True])
    def test_an_env_of_the_old_package(self, built):
        kind = type("Old", (), {"reset": lambda self: 0, "step": lambda self, action: ()})
        with pytest.raises(TypeError, match=r"not a gymnasium\.Env.*old gym package"):
            RiskEvaluator(kind() if built else kind)


class TestWholeEpisodesAreTheDefault:
    def test_an_env_with_no_time_limit_is_not_discounted(self):
        crashes_late = partial(Scripted, [0.0] * 79 + [1.0])
        audit = RiskEvaluator(crashes_late, total_range=(0, 1)).audit(limits={Mean(): 0.5}, seed=0)
        assert audit.verdict == "fail" and audit.report[Mean()].estimate == 1

    @pytest.mark.parametrize("policy", [[0] * 48, lambda state: 0])
    def test_episodes_that_do_not_end_are_named_after_one(self, policy):
        with pytest.raises(ValueError, match=r"had not ended after 2,000 steps.*gamma.*horizon"):
            RiskEvaluator("CliffWalking-v1", max_steps=2000).evaluate(policy, 10**6)


@pytest.mark.parametrize(
    "env_id",
    [
        *("Acrobot-v1", "CartPole-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1"),
        *("Blackjack-v1", "CliffWalking-v1", "FrozenLake-v1", TAXI),
        *("LunarLander-v3", "LunarLanderContinuous-v3", "BipedalWalker-v3"),
    ],
)
def test_gymnasiums_envs_run_by_default_and_replay(env_id):
    evaluator = RiskEvaluator(env_id, horizon=40, model=False)
    report = evaluator.evaluate("random", 20, seed=0)
    assert report.collection.width > 1 and evaluator.replay(report, "random", worst=1)[0].matches
