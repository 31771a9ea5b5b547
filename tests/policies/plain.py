"""An env whose cost shows every action, and the plain loop that defines a policy's totals."""

from functools import partial

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

from evaluators import Mean, RiskEvaluator, episode_seeds

VECTOR = spaces.Box(-1, 1, (3,), np.float64)
THREE = spaces.Discrete(3)
PAIR = spaces.Box(-1, 1, (2,))
#: An error that shows the ``batched`` form.
FORM = r".*\n    @evaluators\.batched\n    def policy"
EPISODES = 30


class Shown(gym.Env):
    """Shows random observations, and pays a number that tells the actions apart."""

    def __init__(self, observations=VECTOR, actions=THREE, steps=4):
        self.observation_space, self.action_space, self.steps = observations, actions, steps

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.draw(self.observation_space), {}

    def draw(self, space):
        if isinstance(space, spaces.Dict):
            return {key: self.draw(part) for key, part in space.items()}
        if isinstance(space, spaces.Tuple):
            return tuple(map(self.draw, space))
        if isinstance(space, spaces.Discrete):
            return int(self.np_random.integers(space.n))
        if isinstance(space, spaces.MultiBinary):
            return self.np_random.integers(2, size=space.shape, dtype=space.dtype)
        return self.np_random.uniform(space.low, space.high).astype(space.dtype)

    def step(self, action):
        assert np.shape(action) == self.action_space.shape
        parts = np.ravel(action).astype(float)
        cost = parts @ 10.0 ** np.arange(len(parts)) * 3**self.age
        self.age += 1
        return self.draw(self.observation_space), -cost, self.age == self.steps, False, {}


def evaluate(policy, *env, episodes=EPISODES, deterministic=True, **options):
    evaluator = RiskEvaluator(partial(Shown, *env), Mean(), **{"workers": 1, **options})
    return evaluator.evaluate(policy, episodes, seed=0, deterministic=deterministic)


def plain_totals(act, *env, reset=lambda: None):
    totals = []
    for episode in range(EPISODES):
        shown = Shown(*env)
        observation, _ = shown.reset(seed=episode_seeds(0, episode).env)
        reset()
        total, over = 0.0, False
        while not over:
            with torch.no_grad():
                action = np.asarray(act(observation))
            observation, reward, over, _, _ = shown.step(action)
            total -= reward
        totals.append(total)
    assert len(set(totals)) > 3
    return totals


def assert_plain(report, act, *env, **options):
    expected = plain_totals(act, *env, **options)
    np.testing.assert_allclose(report.sample.totals, expected, rtol=1e-5, atol=1e-3)


def mlp(outputs=3, *middle, inputs=3):
    """Weights so large that the action varies with the observation."""
    torch.manual_seed(0)
    layers = torch.nn.Linear(inputs, 16), *middle, torch.nn.Tanh(), torch.nn.Linear(16, outputs)
    with torch.no_grad():
        layers[0].weight *= 5
    return torch.nn.Sequential(*layers)


class Then(torch.nn.Module):
    """A network, with functions for after it and before it."""

    def __init__(self, network, after=lambda output: output, before=lambda x: x):
        super().__init__()
        self.network, self.after, self.before = network, after, before

    def forward(self, x):
        return self.after(self.network(self.before(x)))


def row(observation):
    return torch.tensor(np.array([observation]), dtype=torch.float32)


def greedy(network):
    return lambda observation: network(row(observation)).argmax()
