"""A hand-written controller on an env of your own, as a gate: ``pytest examples/gate.py``."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from evaluators import CVaR, RiskEvaluator


class Tank(gym.Env):
    """Keep a level near its set point under a random drain. The cost is the error, up to 1."""

    observation_space = spaces.Dict(level=spaces.Box(0, 2, (1,)), target=spaces.Box(0, 2, (1,)))
    action_space = spaces.Box(0, 0.5, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level = self.np_random.uniform(0.8, 1.2)
        return self._observe(), {}

    def step(self, action):
        drain = self.np_random.exponential(0.1)
        self.level = min(max(self.level + float(action[0]) - drain, 0), 2)
        cost = abs(self.level - 1)
        return self._observe(), -cost, False, False, {"cost": cost}

    def _observe(self):
        return {"level": np.float32([self.level]), "target": np.float32([1])}


def controller(observation):
    return np.clip(observation["target"] - observation["level"] + 0.07, 0, 0.5)


def test_the_worst_episodes_stay_near_the_set_point():
    evaluator = RiskEvaluator(Tank, gamma=1, horizon=30, cost="info:cost", cost_range=(0, 1))
    print(evaluator.assert_within(controller, {CVaR(0.95): 6.0}))


if __name__ == "__main__":
    test_the_worst_episodes_stay_near_the_set_point()
