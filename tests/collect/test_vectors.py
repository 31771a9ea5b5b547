"""Vector envs: those that cannot be taken apart, and leaving the user's unharmed."""

import os
import threading
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from sb3_contrib import MaskablePPO
from scipy import stats
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, VecMonitor

from evaluators import Mean, RiskEvaluator, batched
from evaluators.results.collection import Reason
from evaluators.simulators.cloning import clone
from tests.collect.traits import HOLDERS, Walk, evaluate, says, steer
from tests.support import Scripted, contains

VECTORS = [form for form in HOLDERS if form != "env"]


class Native(VectorEnv):
    """Episodes of up to three steps, of which the first costs the copy's ``price`` plus noise.

    The observation is the step number, and so is the only legal action.
    """

    single_observation_space = single_action_space = spaces.Discrete(4)

    def __init__(self, mode=AutoresetMode.NEXT_STEP, prices=(10, 10, 10), strict=False):
        self.mode = mode
        self.prices = np.array(prices)
        self.num_envs = len(prices)
        self.metadata = {} if mode is None else {"autoreset_mode": mode}
        self.strict = strict
        self.t = np.zeros(self.num_envs, int)
        self.over = np.zeros(self.num_envs, bool)

    def noise(self):
        return self.np_random.random(self.num_envs)

    def action_masks(self):
        return self.t[:, None] == np.arange(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        mask = (options or {}).get("reset_mask", np.ones(self.num_envs, bool))
        self.t[mask] = 0
        self.over[mask] = False
        return self.t.copy(), {}

    def step(self, actions):
        assert not self.strict or np.array_equal(actions, self.t)
        stepped = ~self.over
        costs = (self.t == 0) * (self.prices + self.noise()) * stepped
        self.t = np.where(stepped, self.t + 1, 0)
        done = stepped & ((self.t == 3) | (self.noise() < 0.3))
        infos = {"cost": costs, "_cost": stepped}
        if self.mode is AutoresetMode.SAME_STEP:
            infos = {**infos, "final_obs": self.t.copy(), "final_info": infos}
            self.t[done] = 0
        else:
            self.over = done
        return self.t.copy(), -costs, done, np.zeros_like(done), infos


class Pool(Native, gym.Env):
    """The shape of EnvPool: one copy's spaces, and a seed that is fixed when it is built."""

    __module__ = "envpool.python"
    observation_space = action_space = spaces.Discrete(4)
    config = {"max_episode_steps": 3}  # noqa: RUF012

    def reset(self):
        return super().reset()

    def noise(self):
        return np.frombuffer(os.urandom(4 * self.num_envs), np.uint32) / 2**32


class NativeVecEnv(VecEnv):
    def __init__(self):
        self.inner = Native(AutoresetMode.SAME_STEP)
        super().__init__(3, spaces.Discrete(4), spaces.Discrete(4))

    def reset(self):
        return self.inner.reset(seed=self._seeds[0])[0]

    def step_async(self, actions):
        self.actions = actions

    def step_wait(self):
        observations, rewards, done, _, infos = self.inner.step(self.actions)
        return observations, rewards, done, [{"cost": cost} for cost in infos["cost"]]

    def get_attr(self, name, indices=None):
        return [None] * 3

    def env_is_wrapped(self, wrapper, indices=None):
        return [False] * 3

    close = set_attr = env_method = lambda *arguments, **options: None


NATIVES = {
    **{mode.name: partial(Native, mode) for mode in AutoresetMode},
    "pool": Pool,
    "vec env": NativeVecEnv,
}


class Counter:
    """Has memory, so it must follow one episode at a time."""

    def reset(self):
        self.calls = 0

    def __call__(self, observation):
        self.calls += 1
        return self.calls - 1


def is_uniform(totals, low):
    return (
        len(set(totals)) == len(totals) and stats.kstest(totals, "uniform", (low, 1)).pvalue > 1e-6
    )


@pytest.mark.usefixtures("brief_ageing")
@pytest.mark.parametrize("kind", NATIVES)
@pytest.mark.parametrize("cost", ["reward", "info:cost"])
@pytest.mark.parametrize(
    ("policy", "engine"),
    [(batched(np.copy), "lockstep"), (lambda seen: seen, "lockstep"), (Counter(), "alone")],
    ids=["batched", "function", "memory"],
)
def test_no_first_step_is_lost_in_any_mode(kind, cost, policy, engine):
    report = evaluate(NATIVES[kind](), policy, 300, cost=cost)
    assert is_uniform(report.sample.totals, 10) and report.collection.engine == engine
    assert report.collection.reproducible == (kind != "pool")


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_an_undeclared_autoreset_mode_is_refused(mode):
    env = Native(mode)
    env.metadata = {}
    with pytest.raises(ValueError, match=r"metadata\['autoreset_mode'\]"):
        RiskEvaluator(env)


def test_copies_that_differ_give_the_even_mixture():
    class Uneven(Native):  # the free copy ends every episode at once
        def noise(self):
            return super().noise() * (self.prices > 0)

    report = evaluate(Uneven(prices=(0, 9.5)), "random", 1000, total_range=(0, 11))
    assert contains(report[Mean()], 5) and report[Mean()].width() < 1


def test_cartpoles_with_a_force_for_each_copy_are_a_mixture():
    env = gym.make_vec("CartPole-v1", 32, max_episode_steps=100)
    env.unwrapped.force_mag = np.repeat([10.0, 0.0], 16)
    lean = batched(lambda seen: (seen[:, 2] + 0.3 * seen[:, 3] > 0).astype(int))
    assert 0.4 < np.mean(evaluate(env, lean, 400).sample.totals == -100) < 0.62


def test_a_pool_whose_copies_differ_is_refused():
    with pytest.raises(ValueError, match="gives other totals than the rest"):
        evaluate(Pool(prices=(10, 10, 11, 10)), "random", 500)


def test_copies_that_share_their_luck_are_refused():
    class Lucky(Pool):
        def noise(self):
            return np.repeat(super().noise()[0], self.num_envs)

    with pytest.raises(ValueError, match=r"repeated the same episodes|come in runs"):
        evaluate(Lucky(prices=[10] * 8), "random", 500)


@pytest.mark.parametrize("kind", [Native, Pool])
def test_a_native_curriculum_is_refused(kind):
    class Rising(kind):
        def step(self, actions):
            self.prices = self.prices + 0.002
            return super().step(actions)

    with pytest.raises(ValueError, match=r"carries something|drift"):
        evaluate(Rising(), "random", 1000)


@pytest.mark.parametrize("is_batched", [False, True])
def test_a_cost_function_with_memory_follows_one_copy(is_batched):
    last = [0]

    def steps_since(before, *rest):
        last[0] = last[0] + 1 if before else 1
        return last[0]

    def of_each(befores, *rest):
        return [steps_since(before) for before in befores]

    report = evaluate(Native(), "random", 200, cost=batched(of_each) if is_batched else steps_since)
    assert Reason.COST_REMEMBERS in report.collection.reasons
    sample = report.sample
    assert np.array_equal(sample.totals, sample.lengths * (sample.lengths + 1) / 2)


@pytest.mark.parametrize("policy", [batched(np.copy), Counter()])
def test_idle_copies_of_a_native_env_get_legal_actions(policy):
    assert is_uniform(evaluate(Native(strict=True), policy, 100).sample.totals, 10)


def test_a_native_env_replays_and_keeps_to_a_budget():
    class Counting(Native):
        steps = 0

        def step(self, actions):
            self.steps += int((~self.over).sum())
            return super().step(actions)

    env = Counting()
    evaluator = RiskEvaluator(env, total_range=(0, 11))
    report = evaluator.evaluate("random", transitions=20_000, seed=0)
    assert 12_000 < env.steps <= report.transitions <= 20_000
    assert all(trace.matches for trace in evaluator.replay(report, "random"))


class Strict(gym.Env):
    observation_space = action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.move(), {}

    def move(self):
        self.legal = int(self.np_random.integers(3))
        return self.legal

    def action_masks(self):
        return np.arange(3) == self.legal

    def step(self, action):
        assert action == self.legal
        return self.move(), 1.0, self.np_random.random() < 0.2, False, {}


@pytest.mark.usefixtures("brief_ageing")
@pytest.mark.parametrize("form", VECTORS)
def test_no_copy_gets_an_action_that_its_mask_forbids(form):
    sample = evaluate(HOLDERS[form]([Strict] * 2), MaskablePPO("MlpPolicy", Strict()), 30).sample
    assert np.array_equal(sample.totals, -sample.lengths)


@pytest.mark.usefixtures("brief_ageing")
@pytest.mark.parametrize("form", VECTORS)
def test_the_users_vector_env_survives_a_look_and_an_error(form):
    class Fragile(gym.Wrapper):
        def __init__(self):
            super().__init__(gym.wrappers.TimeLimit(Walk(), 4))
            self.lock = threading.Lock()  # which cannot be pickled

        def step(self, action):
            if action[0] == 1:
                raise ZeroDivisionError("too hard")
            return super().step(action)

    env = HOLDERS[form]([Fragile] * 2)
    evaluator = RiskEvaluator(env)
    assert "of at most 4 steps" in says(evaluator.evaluate(steer, 20))
    with pytest.raises(ZeroDivisionError, match=r"too hard \(at step 0 of trial episode"):
        evaluator.evaluate(lambda observation: np.ones(1))
    env.reset()
    assert len(env.step(np.zeros((2, 1)))[1]) == 2
    core = env.unwrapped
    call = core.call if hasattr(core, "call") else core.env_method
    assert not any(call("has_wrapper_attr", "mcp_gym_server"))
    env.close()


@pytest.mark.parametrize("monitor", ["each copy", "VecMonitor", None])
def test_a_vector_wrapper_changes_the_rewards_unless_a_monitor_is_inside_it(monitor):
    class Doubling(VecEnvWrapper):
        def reset(self):
            return self.venv.reset()

        def step_wait(self):
            observations, rewards, *rest = self.venv.step_wait()
            return observations, 2 * rewards, *rest

    env = DummyVecEnv([lambda: Monitor(Scripted()) if monitor == "each copy" else Scripted()] * 2)
    report = evaluate(Doubling(VecMonitor(env) if monitor == "VecMonitor" else env), None)
    assert set(report.sample.totals) == {3 if monitor else 6}
    assert ("as SB3 reports them" in says(report)) == bool(monitor)


class SkipFrames(VecEnvWrapper):
    """Takes two steps for each of ours."""

    def reset(self):
        return self.venv.reset()

    def step_async(self, actions):
        self.actions = actions

    def step_wait(self):
        _, first_rewards, first_done, _ = self.venv.step(self.actions)
        observations, rewards, done, infos = self.venv.step(self.actions)
        return observations, np.sign(first_rewards + rewards), first_done | done, infos


class OwnMonitor(VecMonitor):
    """A subclass, which is not taken off."""


@pytest.mark.parametrize("monitor", ["each copy", "VecMonitor"])
def test_a_monitor_counts_every_step_that_a_wrapper_takes(monitor):
    costs = (1.0, 2.0, 4.0)
    if monitor == "each copy":
        env = DummyVecEnv([lambda: Monitor(Scripted(costs))] * 2)
    else:
        env = VecMonitor(DummyVecEnv([lambda: Scripted(costs)] * 2))
    assert set(evaluate(SkipFrames(env), None, 10).sample.totals) == {7}


def test_a_monitor_does_not_count_the_next_episode_of_a_native_env():
    totals = evaluate(SkipFrames(VecMonitor(NativeVecEnv())), "random", 100).sample.totals
    assert is_uniform(totals, 10)


def test_a_monitor_of_the_users_own_may_be_outermost():
    assert set(evaluate(OwnMonitor(DummyVecEnv([Scripted] * 2)), None, 10).sample.totals) == {3}


@pytest.mark.parametrize("habit", ["hides the end", "resets twice"])
def test_a_wrapper_that_goes_on_after_a_restart_is_refused(habit):
    class GoingOn(gym.vector.VectorWrapper):
        def reset(self, **options):
            if habit == "resets twice":
                self.env.reset(**options)
            return self.env.reset(**options)

        def step(self, actions):
            observations, rewards, terminated, truncated, infos = self.env.step(actions)
            if habit == "hides the end":
                terminated = np.zeros_like(terminated)
            return observations, rewards, terminated, truncated, infos

    with pytest.raises(ValueError, match="put that wrapper around each copy"):
        evaluate(GoingOn(gym.vector.SyncVectorEnv([Scripted] * 2)), None, horizon=10)


def test_a_subclass_with_a_step_of_its_own_is_not_taken_apart():
    class Taxed(gym.vector.SyncVectorEnv):
        def step(self, actions):
            observations, rewards, *rest = super().step(actions)
            return observations, rewards - 1, *rest

    assert set(evaluate(Taxed([Scripted] * 2), None).sample.totals) == {6}


def test_an_env_that_owns_a_resource_is_never_copied():
    closed = []

    class Handle:
        def __del__(self):
            closed.append(self)

    env = Walk()
    assert clone(env).own is not env.own
    env.handle = Handle()
    assert clone(env) is None and not closed
