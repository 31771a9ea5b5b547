"""Small models of each kind, behind the vector wrappers that they are trained with."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

ON = {"n_steps": 32, "batch_size": 32, "n_epochs": 1}
OFF = {"learning_starts": 16, "buffer_size": 200, "batch_size": 8}


class Toy(gym.Env):
    """Five steps of random observations. Action 1 costs 1, and action 2 is illegal."""

    action_space = spaces.Discrete(3)

    def __init__(self, space=None, strict=False):
        self.observation_space = space or spaces.Box(2, 9, (3,))
        self.strict = strict

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {}

    def action_masks(self):
        return np.array([True, True, False])

    def step(self, action):
        assert action != 2 or not self.strict
        self.t += 1
        return self.observation_space.sample(), -float(action == 1), self.t == 5, False, {}


def images():
    return Toy(spaces.Box(0, 255, (36, 36, 1), np.uint8))


def dicts():
    return Toy(spaces.Dict(x=spaces.Box(2, 9, (2,)), n=spaces.Discrete(3)))


def pendulum():
    return gym.make("Pendulum-v1", max_episode_steps=8)


SETUPS = {
    "ppo, normalised, gsde": (pendulum, VecNormalize, PPO, "MlpPolicy", {**ON, "use_sde": True}),
    "dqn, dict": (
        dicts,
        lambda env: VecNormalize(env, norm_obs_keys=["x"]),
        DQN,
        "MultiInputPolicy",
        OFF,
    ),
    "sac, gsde": (
        pendulum,
        lambda env: env,
        SAC,
        "MlpPolicy",
        {**OFF, "use_sde": True, "train_freq": 8, "policy_kwargs": {"net_arch": [32]}},
    ),
    "recurrent": (
        Toy,
        VecNormalize,
        RecurrentPPO,
        "MlpLstmPolicy",
        {**ON, "policy_kwargs": {"lstm_hidden_size": 8}},
    ),
    "maskable": (lambda: Toy(strict=True), lambda env: env, MaskablePPO, "MlpPolicy", ON),
    "stacked images": (images, lambda env: VecFrameStack(env, 3), PPO, "CnnPolicy", ON),
}


def build(name):
    """A model on two copies of its env, and the function that makes one."""
    make, wrap, algorithm, policy, options = SETUPS[name]
    return algorithm(policy, wrap(DummyVecEnv([make] * 2)), seed=0, **options), make
