"""An env whose differences between policies and scenarios are known."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from evaluators import batched


class Bet(gym.Env):
    """One step, which costs a uniform draw times ``scale``, plus the action. Over 1 is a crash."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Box(-1, 1, (1,), np.float64)

    def __init__(self, scale=1.0, windy=False, wind=0.0, label=""):
        self.scale, self.wind = scale, wind * windy

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        cost = self.scale * self.np_random.random() + float(action[0]) + self.wind
        info = {"crashed": cost > 1, "landed": cost <= 0.5}
        return np.zeros(1, np.float32), -cost, True, False, info


class Unseeded(Bet):
    def reset(self, *, seed=None, options=None):
        self.np_random = np.random.default_rng()
        return super().reset()


def pays(extra):
    return batched(lambda observations: np.full((len(observations), 1), float(extra)))
