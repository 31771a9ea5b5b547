"""An id or a factory means the env that the user would get from it."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import TimeAwareObservation

from evaluators import Mean, RiskEvaluator
from tests.collect.traits import evaluate, registered
from tests.support import Scripted


def test_an_id_that_wraps_another_is_not_run_as_that_other():
    class Taxed(gym.RewardWrapper):
        def __init__(self, env):
            super().__init__(env)
            assert self.spec.id == "CartPole-v1"  # a wrapper keeps the spec that it first reads

        def reward(self, reward):
            return -2.0

    sample = evaluate(registered(lambda: Taxed(gym.make("CartPole-v1"))), "random", 10).sample
    assert np.array_equal(sample.totals, 2 * sample.lengths)


def test_an_ids_own_wrappers_keep_the_time_limit_that_they_read(monkeypatch):
    spec = EnvSpec(
        "Aware-v0",
        "gymnasium.envs.classic_control:MountainCarEnv",
        max_episode_steps=50,
        additional_wrappers=(TimeAwareObservation.wrapper_spec(),),
    )
    monkeypatch.setitem(gym.registry, spec.id, spec)
    assert set(evaluate(spec.id, "random", 5, horizon=20).sample.totals) == {20}


class TestAFactoryThatSetsUpOneEnv:
    @pytest.fixture
    def make(self):
        env = Scripted()

        def make(cost=0.0):
            env.costs = [cost]
            return env

        return make

    def test_is_called_again_for_each_evaluation(self, make):
        costly = RiskEvaluator(make, Mean(), env_kwargs={"cost": 5.0})
        RiskEvaluator(make, Mean(), env_kwargs={"cost": 1.0})
        assert costly.evaluate(episodes=5)[Mean()].estimate == 5

    def test_cannot_be_swept(self, make):
        with pytest.raises(ValueError, match="returns the same one"):
            RiskEvaluator(make, Mean()).sweep(None, {"cost": [5.0, 1.0]}, 5)


def test_a_horizon_outlasts_a_time_limit_that_a_wrapper_hides():
    class Respawning(gym.Wrapper):
        def step(self, action):
            observation, reward, terminated, truncated, info = self.env.step(action)
            if terminated or truncated:
                observation, info = self.env.reset()
            return observation, reward, False, False, info

    def make():
        return Respawning(gym.make("MountainCar-v0", max_episode_steps=4))

    with pytest.raises(ValueError, match="pass horizon= with the true length"):
        evaluate(make, "random", 5)
    assert set(evaluate(make, "random", 5, horizon=6).sample.totals) == {6}
