"""The ways in which collecting episodes can silently go wrong."""

import argparse
import itertools
import random
from collections import deque
from dataclasses import dataclass
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.envs.toy_text import FrozenLakeEnv
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from scipy import stats
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnvWrapper, VecNormalize

from evaluators import CVaR, Event, Mean, RiskEvaluator, batched, episode_seeds
from evaluators.collect.costs import CostReader
from evaluators.results.collection import Reason
from evaluators.seeding.seeds import Stream, seeds_of
from mcp_gym import FixedHorizon, Geometric, ResettedChain
from mcp_gym.chain import CUT_SHORT
from tests.support import UNIFORM, Draw, Scripted, ShortOrLong, contains, idle


class Opaque(VecEnvWrapper):
    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        return self.venv.step_wait()


def opaque(make, mode=AutoresetMode.NEXT_STEP, copies=3):
    return VectorWrapper(SyncVectorEnv([make] * copies, autoreset_mode=mode))


FORMS = {
    "env": lambda make: make(),
    "factory": lambda make: make,
    "sync": lambda make: SyncVectorEnv([make] * 3),
    "async": lambda make: AsyncVectorEnv([make] * 2, context="spawn"),
    "dummy": lambda make: DummyVecEnv([make] * 3),
    "normalised": lambda make: VecNormalize(DummyVecEnv([make] * 3), norm_obs=False),
    "vec env": lambda make: Opaque(DummyVecEnv([make] * 3)),
    **{mode.name: partial(opaque, mode=mode) for mode in AutoresetMode},
}
QUICK_FORMS = [form for form in FORMS if form != "async"]


def sample(env, policy=None, episodes=10, **options):
    evaluator = RiskEvaluator(env, Mean(), workers=1, **options)
    return evaluator.evaluate(policy, episodes, seed=0).sample


def by_function(observation, action, reward, following, terminated, info):
    assert following == observation + 1 and terminated == (following == 3)
    return info["cost"]


@pytest.mark.parametrize("form", FORMS)
def test_three_unit_costs_total_1_75_in_every_form(form):
    env = FORMS[form](Scripted)
    for cost in ("reward", "info:cost", by_function):
        found = sample(env, gamma=0.5, cost=cost)
        assert {*found.totals, *found.low, *found.high} == {1.75}
        assert set(found.lengths) == {3}


@pytest.mark.parametrize("form", QUICK_FORMS)
def test_episodes_count_in_start_order_not_as_they_finish(form):
    if form == "NEXT_STEP":  # with a copy for each episode, nearly all the first to end are short
        totals = sample(opaque(ShortOrLong, copies=48), episodes=48, gamma=1).totals
    else:
        totals = sample(FORMS[form](ShortOrLong), episodes=240, gamma=1).totals
    assert stats.binomtest(int(totals.sum()), len(totals)).pvalue > 1e-3


@pytest.mark.parametrize("form", QUICK_FORMS)
def test_our_own_cuts_start_fresh_episodes(form):
    found = sample(
        FORMS[form](partial(Scripted, [1, 2, 4, 8])),
        episodes=40,
        gamma=1,
        reset_policy=Geometric(0.4),
    )
    assert np.array_equal(found.totals, 2.0**found.lengths - 1) and len(set(found.lengths)) == 4
    assert np.array_equal(np.isfinite(found.high), found.lengths == 4)


@pytest.mark.parametrize("form", QUICK_FORMS)
def test_termination_wins_and_truncation_is_not_termination(form):
    options = {"gamma": 0.5, "cost_range": (0, 1)}
    assert sample(FORMS[form](partial(Scripted, truncates=True)), **options).unfinished == 0
    cut = sample(FORMS[form](lambda: gym.wrappers.TimeLimit(Scripted(), 2)), **options)
    assert (cut.low, cut.high) == (pytest.approx([1.5] * 10), pytest.approx([2.0] * 10))


@pytest.mark.parametrize("form", QUICK_FORMS)
def test_transitions_are_every_step_taken_and_stay_in_budget(form):
    built = []

    def make():
        built.append(ShortOrLong())
        return built[-1]

    evaluator = RiskEvaluator(FORMS[form](make), Mean(), gamma=1, total_range=(0, 1), workers=1)
    report = evaluator.evaluate(transitions=6000, seed=0)
    assert 3000 < report.transitions == sum(env.steps for env in built) <= 6000
    assert report.sample.unfinished == 0 and contains(report[Mean()], 0.5)


@pytest.mark.parametrize("wrap", [lambda env: env, VectorWrapper])
def test_an_integer_info_does_not_round_another_copys(wrap):
    env = wrap(SyncVectorEnv([partial(Scripted, [0]), partial(Scripted, [0.9])]))
    assert set(sample(env, episodes=40, cost="info:cost").totals) == {0, 0.9}


class Forgetful(ShortOrLong):
    def step(self, action):
        *result, info = super().step(action)
        return *result, info if len(self.costs) == 1 else {}


@pytest.mark.parametrize("form", QUICK_FORMS)
def test_a_missing_info_key_is_never_a_zero(form):
    with pytest.raises(ValueError, match=r"needs info\['cost'\] at every step"):
        sample(FORMS[form](Forgetful), cost="info:cost")


def test_an_idle_policy_on_the_cliff():
    def up(observation):
        return 0

    assert sample("CliffWalking-v1", up, gamma=0.99, horizon=100).totals == pytest.approx(
        [63.397] * 10, abs=1e-3
    )
    for policy, options in ((up, {}), ([0] * 48, {}), (up, {"model": False, "truncation": 100})):
        found = sample("CliffWalking-v1", policy, gamma=0.99, **options)
        assert (found.low <= 100).all() and (found.high >= 100).all()
    assert set(sample("CliffWalking-v1", up, gamma=1, max_steps=50).high) == {np.inf}


@pytest.mark.parametrize("model", [None, False])
def test_a_time_limit_is_lifted_only_from_an_id(model):
    options = {"policy": [3] * 16, "gamma": 0.99, "model": model, "truncation": 150}
    assert set(sample("FrozenLake-v1", **options).lengths) == {150}
    assert set(sample(gym.make("FrozenLake-v1"), **options).lengths) == {100}
    assert set(sample("FrozenLake-v1", [3] * 16, model=model).lengths) == {100}


def test_a_users_time_limit_is_lifted_and_kept_when_there_is_no_range():
    gym.register("Long-v0", partial(Scripted, [1] * 999), max_episode_steps=20)
    assert set(sample("Long-v0", gamma=0.9, horizon=30).lengths) == {30}
    assert set(sample("Long-v0", gamma=0.9).lengths) == {20}
    assert sample("Long-v0", gamma=0.9, cost_range=(0, 1)).lengths.min() > 40
    assert sample("Long-v0", cost_range=(0, 1)).total_range == (0, 20)
    assert set(sample(Scripted([1] * 999), gamma=0.9).lengths) == {88}  # 0.9⁸⁸ < 10⁻⁴


def test_a_wrapper_that_hides_the_time_limit_is_caught():
    class Hiding(gym.Wrapper):
        def step(self, action):
            observation, reward, terminated, _, info = self.env.step(action)
            return observation, reward, terminated, False, info

    with pytest.raises(ValueError, match="past the env's time limit"):
        sample(Hiding(gym.wrappers.TimeLimit(Scripted(), 2)))


@pytest.mark.parametrize("form", QUICK_FORMS)
def test_seeds_share_nothing_and_repeat_exactly(form):
    evaluator = RiskEvaluator(FORMS[form](Draw), Mean(), workers=1)
    first, again, second = (
        evaluator.evaluate(idle, 520, seed=s).sample.totals for s in (1, np.int64(1), 2)
    )
    assert np.array_equal(first, again) and len({*first, *second}) >= 1039  # float32 may tie once


def test_a_block_does_not_depend_on_what_its_lanes_ran_before():
    evaluator = RiskEvaluator("CartPole-v1", workers=1)
    assert evaluator.evaluate("random", 300, seed=0) == evaluator.evaluate("random", 300, seed=0)


class OwnGenerator(Draw):
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def step(self, action):
        return np.zeros(1, np.float32), self.rng.random() + float(action[0]), True, False, {}


def test_private_and_global_generators_are_seeded_and_restored():
    private = np.random.default_rng(0)

    def policy(observation):
        return [private.random() + np.random.random() + random.random() + torch.rand(()).item()]

    def states():
        return repr(
            (
                private.bit_generator.state,
                np.random.get_state(legacy=False)["state"]["pos"],
                random.getstate(),
                torch.get_rng_state().tolist(),
            )
        )

    before = states()
    assert np.array_equal(sample(Draw, policy).totals, sample(Draw, policy).totals)
    assert states() == before
    assert len(set(sample(OwnGenerator, idle, 300).totals)) == 300


@pytest.mark.parametrize(
    ("env_id", "scalar"),
    [("CartPole-v1", {}), ("FrozenLake8x8-v1", {}), ("MCP-Inventory-v0", {"horizon": 20})],
)
def test_the_fast_paths_and_the_scalar_env_have_one_law(env_id, scalar):
    stepped = sample(lambda: gym.Wrapper(gym.make(env_id)), "random", 1500, **scalar)
    rng = np.random.default_rng(0)
    actions = gym.make(env_id).action_space.n
    for policy in ("random", lambda observation: rng.integers(actions)):
        fast = sample(env_id, policy, 4000, **scalar)
        for name in ("totals", "lengths"):
            test = stats.ks_2samp(getattr(fast, name), getattr(stepped, name), method="asymp")
            assert test.pvalue > 1e-3


def test_changed_physics_and_a_vector_time_limit_reach_the_fast_path():
    env = gym.make("CartPole-v1")
    env.unwrapped.theta_threshold_radians = 1e-9
    assert set(sample(env, "random").lengths) == {1}
    assert set(sample(gym.make_vec("CartPole-v1", 4, max_episode_steps=3), "random").lengths) == {3}


def test_float32_rounding_is_no_range_error_but_more_is():
    env = FORMS["vec env"](partial(Scripted, [0.1] * 3))
    assert sample(env, gamma=1, cost_range=(0, 0.1)).high == pytest.approx([0.3] * 10, abs=1e-15)
    assert sample(env, gamma=1, total_range=(0, 0.3)).high.max() == 0.3
    with pytest.raises(ValueError, match=r"the cost 0\.1001 is outside.*at step 1 of"):
        sample(Scripted([0.1, 0.1001]), cost_range=(0, 0.1))


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (Scripted([0, np.nan]), {}, "the cost is nan.*at step 1 of"),
        (Scripted([np.inf]), {}, "the cost is inf"),
        (Scripted(), {"gamma": 1, "total_range": (0, 2)}, "episode 0 has a total cost of 3"),
        ("MCP-TwoState-v0", {"cost_range": (0, 0.5)}, r"the cost 1 is.*at step \d+ of .*episode"),
        ("MCP-TwoState-v0", {"total_range": (-100, -1)}, "episode 0 has a total cost in"),
        (Scripted(), {"cost": lambda *step: None}, "one number per step"),
    ],
)
def test_bad_costs(env, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sample(env, **options)


class SixValues(Scripted):
    def step(self, action):
        observation, reward, terminated, truncated, _ = super().step(action)
        return observation, 5.0, -reward, terminated, truncated, {}


def test_safety_gymnasium_steps():
    for env in (SixValues, ResettedChain(SixValues(), FixedHorizon(9))):
        assert set(sample(env, gamma=0.5, cost="info:cost").totals) == {1.75}


def about_to_turn_bad(history, state):
    return float(state == 0 and history.age < 3)


@pytest.mark.parametrize("policy", [about_to_turn_bad, Geometric(0.3), FixedHorizon(2)])
@pytest.mark.parametrize("place", ["evaluator", "env", "wrapped env"])
def test_certificates_hold_under_any_reset_policy(policy, place):
    def make():
        env = gym.make(UNIFORM["env"], **UNIFORM["env_kwargs"], reset_policy=policy)
        return gym.Wrapper(env) if place == "wrapped env" else env

    options = {"env": make, "gamma": 0.5}
    if place == "evaluator":
        options = {**UNIFORM, "reset_policy": policy}
    report = RiskEvaluator(**options, measures=[Mean(), CVaR(0.5)], workers=1).evaluate(seed=0)
    assert contains(report[Mean()], 1) and contains(report[CVaR(0.5)], 1.5)
    assert report.sample.lengths.mean() < 5 and report.widths[Mean()].truncation > 0.2


def test_a_random_reset_is_not_the_end_of_an_episode():
    found = sample(ResettedChain(Scripted(), Geometric(0.5)), episodes=50, gamma=1)
    assert np.array_equal(np.isfinite(found.high), found.lengths == 3)


def test_generators_are_found_in_classes_and_helpers():
    class Noisy:
        shared = np.random.default_rng(0)

        def __init__(self):
            self.own = torch.Generator()

        def __call__(self, observation):
            return [self.shared.random() + torch.rand((), generator=self.own).item()]

    assert np.array_equal(sample(Draw, Noisy()).totals, sample(Draw, Noisy()).totals)


def test_a_policy_with_memory_sees_one_episode_at_a_time():
    class Controller:
        def __call__(self, observation):
            self.calls = self.calls + 1 if observation else 0
            return self.calls

    class Env(Scripted):
        action_space = spaces.Discrete(1000)

    found = sample(Env, Controller(), gamma=1, cost=lambda observation, action, *rest: action)
    assert set(found.totals) == {0 + 1 + 2}


def test_a_cost_is_tabulated_only_if_the_transition_is_seen_to_fix_it():
    def model_used(cost, env="FrozenLake-v1"):
        return "tabular" in str(RiskEvaluator(env, cost=cost).evaluate("random", 5, seed=0))

    lake, calls = gym.make("FrozenLake-v1"), itertools.count()
    assert model_used(lambda o, a, r, following, t, i: np.float64(following in {5, 7, 11, 12}))
    tiles = lake.unwrapped.desc
    assert model_used(lambda *step: tiles.flat[step[3]] == b"H")
    assert not model_used(lambda *step: np.random.default_rng().random() < 1e-9)
    assert not model_used(lambda *step: torch.rand(()).item() < 1e-9)
    assert not model_used(lambda *step: step[5]["prob"])
    with pytest.raises(ValueError, match="If the memory is in the cost function"):
        model_used(lambda *step: next(calls) % 7)
    lake.reset()
    assert not model_used(lambda *step: lake.unwrapped.s, lake)


def test_a_vouched_table_that_is_not_the_envs_is_refused():
    class Taxed(FrozenLakeEnv):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, reward - 1, *rest

    with pytest.raises(ValueError, match="that its table does not have"):
        RiskEvaluator(Taxed, model=True)


def test_rounding_does_not_decide_an_exceedance():
    report = RiskEvaluator(Scripted([0.1] * 15), "exceedance:1.5", gamma=1).evaluate(episodes=50)
    assert (report["exceedance:1.5"].low, report["exceedance:1.5"].high) == (0, 1)


def test_an_envs_own_random_reset_does_not_complete_an_episode():
    class CutShort(Scripted):
        def step(self, action):
            observation, reward, *_ = super().step(action)
            return observation, reward, False, True, {CUT_SHORT: True}

    found = sample(CutShort, gamma=1)
    assert set(found.lengths) == {1} and found.unfinished == 10


class Coins(Scripted):
    """Ten steps, which each cost 0 or 1."""

    def reset(self, *, seed=None, options=None):
        result = super().reset(seed=seed)
        self.costs = self.np_random.integers(2, size=10).astype(float)
        return result


ALONE_AND_TOGETHER = pytest.mark.parametrize(
    "policy", [lambda seen: 0, batched(np.zeros_like)], ids=["alone", "together"]
)


@ALONE_AND_TOGETHER
def test_only_episodes_that_miss_the_tail_are_cut_short(policy):
    def run(tail_resets):
        options = {"horizon": 10, "cost_range": (0, 1), "tail_resets": tail_resets, "workers": 1}
        return RiskEvaluator(Coins, CVaR(0.9), **options).evaluate(policy, 600, seed=0).sample

    whole, cut = run(False), run(True)
    is_cut = cut.lengths < 10
    assert is_cut.sum() > 100
    assert cut.high[is_cut].max() < np.quantile(whole.totals, 0.9)
    assert (cut.low <= whole.totals).all() and (whole.totals <= cut.high).all()


@ALONE_AND_TOGETHER
def test_an_episode_that_the_budget_cuts_stays_open(policy):
    class LongOnceItCounts(Scripted):
        def reset(self, *, seed=None, options=None):
            self.costs = [1.0] * (40 if seed in counted else 4)
            return super().reset(seed=seed)

    counted = {seeds.env for seeds in seeds_of(0, Stream.MAIN, 0, 2000)}
    evaluator = RiskEvaluator(LongOnceItCounts, Mean(), horizon=50, cost_range=(0, 1), workers=1)
    report = evaluator.evaluate(policy, transitions=4000, seed=0)
    found = report.sample
    assert report.transitions <= 4000 and ((found.lengths > 0) & (found.lengths < 40)).any()
    assert (found.low <= 40).all() and (found.high >= 40).all()


def test_a_rare_draw_from_a_global_generator_ends_the_running_side_by_side():
    class RareDraw(Draw):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            if self.np_random_seed == episode_seeds(0, 37).env:
                reward = np.random.random()  # the least cost, so it is not run again as the worst
            return observation, reward, *rest

    together = sample(RareDraw, batched(np.zeros_like), 60)
    assert np.array_equal(together.totals, sample(RareDraw, idle, 60).totals)


def test_the_trials_and_the_pilot_share_no_seed_with_the_episodes_that_count():
    seeds = [episode.env for stream in Stream for episode in seeds_of(0, stream, 0, 1000)]
    assert len(set(seeds)) == 3000


POLE = gym.make("CartPole-v1")


def in_nested_code(*step):
    return any(abs(POLE.unwrapped.state[index]) > 0.1 for index in [2])


@dataclass(slots=True)
class InASlot:
    env: gym.Env

    def __call__(self, *step):
        return abs(self.env.unwrapped.state[2]) > 0.1


@pytest.mark.parametrize("tilted", [in_nested_code, InASlot(POLE)])
def test_a_function_that_reads_the_env_is_seen_to_hold_it(tilted):
    report = RiskEvaluator(POLE, signals={"tilted": Event(tilted)}).evaluate("random", 20, seed=0)
    assert Reason.HOLDS_ENV in report.collection.reasons
    assert report.sample.totals.all()  # every pole falls


def stuck_by_a_variable():
    streak = 0

    def stuck(before, action, reward, after, terminated, info):
        nonlocal streak
        streak = streak + 1 if after == before else 0
        return float(streak >= 6)

    return stuck


def stuck_by_a_window():
    latest = deque(maxlen=6)

    def stuck(before, action, reward, after, terminated, info):
        latest.append(after == before)
        return float(sum(latest) == 6)

    return stuck


class StuckByAnAttribute:
    streak = 0

    def __call__(self, before, action, reward, after, terminated, info):
        return float(self.counted(after == before) >= 6)

    def counted(self, stayed):
        self.streak = self.streak + 1 if stayed else 0
        return self.streak


@pytest.mark.parametrize("make", [stuck_by_a_variable, stuck_by_a_window, StuckByAnAttribute])
def test_a_cost_that_counts_steps_in_a_row_is_not_tabulated(make):
    with pytest.raises(ValueError, match="can keep something from one step to the next"):
        RiskEvaluator("FrozenLake-v1", cost=make(), model=True)


PRICES = {"hole": np.ones(16), "holes": [5, 7]}


@dataclass(frozen=True, slots=True)
class Scaled:
    scale: float

    def __call__(self, *step):
        return self.scale * priced(*step)


def priced(before, action, reward, after, terminated, info):
    return np.sum([PRICES["hole"][hole] for hole in PRICES["holes"] if hole == after])


def tallied(*step, tally=np.zeros(1)):  # noqa: B008
    tally += 1


@pytest.mark.parametrize("function", [priced, partial(priced), Scaled(2.0), batched(tallied)])
def test_a_function_that_only_reads_has_no_memory(function):
    assert not CostReader(function).may_remember


@pytest.mark.parametrize(
    "function",
    [
        tallied,
        partial(tallied),
        lambda *step, calls=itertools.count(): next(calls),  # noqa: B008
        lambda *step, note=[].append: note(step),
        lambda *step: np.add(1, 1, out=PRICES["hole"]),
        lambda *step: PRICES.__setitem__("last", step),
        torch.nn.Identity(),
    ],
)
def test_a_function_that_can_write_may_have_memory(function):
    assert CostReader(function).may_remember


def test_a_scripts_options_are_neither_an_env_nor_a_memory():
    options = argparse.Namespace(num_envs=8, price=2.0)
    evaluator = RiskEvaluator("FrozenLake-v1", cost=lambda *step: options.price, model=True)
    found = evaluator.evaluate("random", 5, seed=0).sample
    assert np.array_equal(found.totals, 2.0 * found.lengths)


def test_a_method_of_a_cost_that_has_a_reset_is_refused():
    class Tracker(StuckByAnAttribute):
        def reset(self):
            self.streak = 0

    with pytest.raises(TypeError, match=r"has a reset\(\)"):
        sample(Scripted, cost=Tracker().__call__)


@pytest.mark.parametrize("tilted", [in_nested_code, InASlot(POLE)])
@pytest.mark.parametrize("env", ["CartPole-v1", gym.make("CartPole-v1")])
def test_a_function_that_reads_another_env_is_refused(env, tilted):
    with pytest.raises(ValueError, match="reads an env other than the one that is evaluated"):
        RiskEvaluator(env, signals={"tilted": Event(tilted)})


def test_a_function_may_belong_to_an_object_with_an_env_that_it_never_reads():
    class Experiment:
        def __init__(self, env):
            self.env = env

        def cost(self, *step):
            return 1.0

    assert set(sample(Scripted, cost=Experiment(POLE).cost).totals) == {3}


def test_a_report_of_events_alone_says_that_its_episodes_are_the_monitors():
    env = gym.wrappers.TransformReward(Monitor(Scripted()), abs)
    report = RiskEvaluator(env, signals={"late": Event("info:cost > 0")}).evaluate(episodes=5)
    assert "Monitor sees" in " ".join(str(report).split())
