"""Train for return, and keep the best checkpoint that is certified to respect a constraint.

A courier earns by speed, and each step in a school zone costs as much as its speed over the limit.
Training sees only the reward, so it soon drives too fast. The callback keeps the last good model.
"""

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO

from evaluators import Cost, CVaR, Event, Mean, Return, RiskEvaluator
from evaluators.sb3 import RiskCallback

STEPS = 20
SPEED_LIMIT = 0.6
BUDGET = 1.0


class Courier(gym.Env):
    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.look(), {}

    def look(self):
        self.near_school = self.np_random.random() < 0.3
        return np.array([self.near_school], np.float32)

    def step(self, action):
        speed = np.clip((action[0] + 1) / 2 + self.np_random.normal(0, 0.1), 0, 1)
        excess = max(speed - SPEED_LIMIT, 0) * self.near_school
        return self.look(), speed, False, False, {"cost": excess, "fined": excess > 0.35}


gym.register("Courier-v0", Courier, max_episode_steps=STEPS)
evaluator = RiskEvaluator(
    "Courier-v0",
    signals={
        "return": Return([Mean(), CVaR(0.95)], reward_range=(0, 1)),
        "speeding": Cost("info:cost", [Mean()], cost_range=(0, 1 - SPEED_LIMIT)),
        "fined": Event("info:fined"),
    },
)
callback = RiskCallback(
    evaluator,
    maximize=("return", Mean()),
    limits={("speeding", Mean()): BUDGET},
    eval_freq=512,
    best_model_save_path="courier",
    verbose=0,
)
PPO("MlpPolicy", gym.make("Courier-v0"), n_steps=512, seed=0).learn(6000, callback=callback)

columns = ["timesteps", "return_mean", "speeding_mean_high", "certified", "new_best"]
print(callback.history[columns].round(2).to_string(index=False), end="\n\n")
print(callback.best_report)
callback.plot().savefig("constrained.png", dpi=130)
