"""Small envs with known costs, and exact miss probabilities."""

import itertools
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from scipy import stats

ROOT = Path(__file__).parents[1]
ZOO = ROOT.parent / "shared/data/zoo"
#: With γ = 0.5 the total is uniform on [0, 2].
UNIFORM = {"env": "MCP-TwoState-v0", "gamma": 0.5, "env_kwargs": {"p": 0.5, "q": 0.5}}


class Scripted(gym.Env):
    """Pays ``costs`` in turn, then terminates. The observation is the step number."""

    observation_space = spaces.Discrete(1000)
    action_space = spaces.Discrete(1)

    def __init__(self, costs=(1.0, 1.0, 1.0), truncates=False):
        self.costs, self.truncates, self.steps = costs, truncates, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return 0, {"cost": 99.0}

    def step(self, action):
        cost = self.costs[self.t]
        self.t, self.steps = self.t + 1, self.steps + 1
        last = self.t == len(self.costs)
        return self.t, -cost, last, last and self.truncates, {"cost": cost}


class ShortOrLong(Scripted):
    """Half the episodes are free and take one step; the others cost 1 at their twentieth."""

    def reset(self, *, seed=None, options=None):
        result = super().reset(seed=seed)
        self.costs = [0.0] if self.np_random.random() < 0.5 else [0.0] * 19 + [1.0]
        return result


class Draw(gym.Env):
    """One step, which costs a uniform draw plus the action."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), -self.np_random.random() - float(action[0]), True, False, {}


def idle(observation):
    return np.zeros(1)


def contains(interval, value):
    return interval.low <= value <= interval.high


def samples_of(atoms, n):
    """Every sample of ``n`` draws from some atoms, and its counts."""
    heads = itertools.product(range(n + 1), repeat=len(atoms) - 1)
    counts = np.array([(*head, n - sum(head)) for head in heads if sum(head) <= n])
    return [np.repeat(atoms, row).astype(float) for row in counts], counts


def miss_rates(measure, atoms, laws, counts, certificates):
    """The worst exact chance that the lower bound misses, and that the upper does."""
    ends, worst = np.array([(c.low, c.high) for c in certificates]), np.zeros(2)
    for law in laws:
        chances, truth = stats.multinomial.pmf(counts, counts[0].sum(), law), measure(atoms, law)
        missed = np.stack([ends[:, 0] > truth + 1e-9, ends[:, 1] < truth - 1e-9])
        worst = np.maximum(worst, missed @ chances)
    return worst
