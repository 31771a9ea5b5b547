"""An id or a factory means the env that the user would get from it."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Discrete
from gymnasium.wrappers import TimeAwareObservation

from evaluators import Mean, RiskEvaluator, episode_seeds
from evaluators.policies.base import Spaces
from evaluators.results.collection import Check
from evaluators.simulators import source
from evaluators.simulators.base import Copy
from evaluators.simulators.copies import GivenCopies
from evaluators.simulators.profile import Profile
from evaluators.simulators.simulator import Simulator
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


class Die:
    """An env of a form that the library has never heard of."""

    def roll(self, seed):
        return float(np.random.default_rng(seed).integers(6))


class DieCopy(Copy):
    def __init__(self, die):
        self.die = die

    def start(self, seeds, *, seeded=True):
        self.seed = seeds.env if seeded else seeds.shared
        return 0

    def step(self, action):
        return 0, -self.die.roll(self.seed), True, False, {}


class DieSimulator(Simulator):
    def __init__(self, die, setup):
        super().__init__(Profile("die", Spaces(Discrete(1), Discrete(1))), setup)
        self.copy = DieCopy(die)

    def copies(self, *, reuse):
        return GivenCopies([self.copy])


def test_a_new_form_of_env_is_one_subclass_and_one_case(monkeypatch):
    monkeypatch.setattr(source, "opener_for", lambda die: partial(DieSimulator, die))
    report = evaluate(Die(), "random", 20)
    expected = [Die().roll(episode_seeds(0, episode).env) for episode in range(20)]
    assert list(report.sample.totals) == expected
    assert Check.ENV_FORGETS in report.collection.checks
