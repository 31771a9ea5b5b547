"""An id or a factory means the env that the user would get from it."""

import gymnasium as gym
import numpy as np

from tests.collect.traits import evaluate, registered


def test_an_id_that_wraps_another_is_not_run_as_that_other():
    class Taxed(gym.RewardWrapper):
        def __init__(self, env):
            super().__init__(env)
            assert self.spec.id == "CartPole-v1"  # a wrapper keeps the spec that it first reads

        def reward(self, reward):
            return -2.0

    sample = evaluate(registered(lambda: Taxed(gym.make("CartPole-v1"))), "random", 10).sample
    assert np.array_equal(sample.totals, 2 * sample.lengths)
