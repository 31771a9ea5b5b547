"""A signal sees the info that the user's own loop would, whichever way the episodes run."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper
from gymnasium.wrappers import vector as vector_wrappers
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor

from evaluators import Event, RiskEvaluator, batched
from tests.collect.test_vectors import Native, NativeVecEnv
from tests.collect.traits import HOLDERS, evaluate, passing
from tests.support import Draw, Scripted

pytestmark = pytest.mark.usefixtures("brief_ageing")
idle_many = batched(lambda observations: np.zeros((len(observations), 1)))


def of_info(read):
    """A cost function that reads only the info."""
    return lambda *step: read(step[-1])


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_the_last_info_is_not_the_resets_when_infos_are_a_list(mode):
    class Whole(SyncVectorEnv):
        def step(self, actions):  # a step of its own keeps it from being taken apart
            return super().step(actions)

    env = Whole([Scripted] * 2, autoreset_mode=mode)
    env = VectorWrapper(vector_wrappers.DictInfoToList(env))
    assert set(evaluate(env, None, 10, cost="info:cost").sample.totals) == {3}


class Mixed(Draw):
    """Its excess is the int 0 or a float, which a vector env would give one type."""

    def step(self, action):
        observation, reward, *ends, _ = super().step(action)
        excess = max(0, -reward - 0.5)
        info = {"parts": {"excess": excess}, "row": np.array([excess]), "flag": True, "zone": 1}
        return observation, -float(excess), *ends, info


@pytest.mark.parametrize("form", ["wrapped sync", "wrapped dummy"])
def test_values_keep_their_types_under_vector_wrappers(form):
    def excess(info):
        assert info["flag"] is True and type(info["zone"]) is int
        return (info["parts"]["excess"] + info["row"][0]) / 2

    by_info = evaluate(HOLDERS[form]([Mixed] * 3), idle_many, cost=of_info(excess))
    by_reward = evaluate(HOLDERS[form]([Mixed] * 3), idle_many)
    assert by_info.collection.width == 3
    assert list(by_info.sample.totals) == list(by_reward.sample.totals)


def test_a_vector_wrapper_reads_nested_values_whole_and_its_changes_are_kept():
    class Doubling(VectorWrapper):
        def step(self, actions):
            *rest, infos = self.env.step(actions)
            return *rest, {**infos, "zone": 2 * infos["parts"]["excess"]}

    by_info = evaluate(Doubling(SyncVectorEnv([Mixed] * 3)), idle_many, cost="info:zone")
    by_reward = evaluate(SyncVectorEnv([Mixed] * 3), idle_many)
    assert by_info.collection.width == 3
    assert list(by_info.sample.totals) == list(2 * by_reward.sample.totals)


@pytest.mark.parametrize("form", ["dummy", "subproc", "wrapped dummy"])
def test_sb3s_keys_for_the_end_of_an_episode(form):
    def at_timeout(info):
        return info["terminal_observation"] if info["TimeLimit.truncated"] else 0

    env = HOLDERS[form]([lambda: gym.wrappers.TimeLimit(Scripted(), 2)] * 2)
    assert set(evaluate(env, None, 10, cost=of_info(at_timeout)).sample.totals) == {2}


def cartpoles():
    return [lambda: gym.make("CartPole-v1")] * 2


MONITORED = {
    "Monitor": lambda: make_vec_env("CartPole-v1"),
    "single": lambda: gym.wrappers.RecordEpisodeStatistics(gym.make("CartPole-v1")),
    "VecMonitor": lambda: VecMonitor(DummyVecEnv(cartpoles())),
    "VecMonitor outside": lambda: VecMonitor(passing(DummyVecEnv(cartpoles()))),
    "VecMonitor inside": lambda: passing(VecMonitor(DummyVecEnv(cartpoles()))),
    "native VecEnv": lambda: VecMonitor(NativeVecEnv()),
    "sync": lambda: vector_wrappers.RecordEpisodeStatistics(SyncVectorEnv(cartpoles())),
    "native": lambda: vector_wrappers.RecordEpisodeStatistics(Native()),
}


@pytest.mark.parametrize("form", MONITORED)
def test_a_monitors_statistics(form):
    def length_and_return(info):
        return 1000 * info["episode"]["l"] + info["episode"]["r"] if "episode" in info else 0

    report = evaluate(MONITORED[form](), "random", 20, cost=of_info(length_and_return))
    returns = -evaluate(MONITORED[form](), "random", 20).sample.totals
    assert report.sample.totals == pytest.approx(1000 * report.sample.lengths + returns)


def test_a_key_that_no_trial_meets_keeps_the_env_from_being_replaced():
    short = of_info(lambda info: "episode" in info and info["episode"]["l"] < 11)
    sample = evaluate(make_vec_env("CartPole-v1"), "random", 200, cost=short).sample
    assert sample.totals.any() and np.array_equal(sample.totals, sample.lengths < 11)


def test_an_event_of_a_reward_that_the_monitor_does_not_see_is_refused():
    def penalised(env):
        return gym.wrappers.TransformReward(env, lambda reward: -100.0)

    env = make_vec_env("CartPole-v1", wrapper_class=penalised)
    with pytest.raises(ValueError, match="put Monitor outermost"):
        RiskEvaluator(env, signals={"crash": Event("reward <= -100")}).evaluate("random", 10)
    signals = {"paid": Event(lambda *step: step[2] == 1), "fell": Event("termination")}
    report = RiskEvaluator(env, signals=signals).evaluate("random", 10)
    assert report["paid"].estimate == report["fell"].estimate == 1
