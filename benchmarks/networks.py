"""The time of a torch module passed as it is, against hand-written batched code.

The first peer is the function that a user would mark with ``batched``. The second is a whole loop
over a Gymnasium vector env, which makes no checks and no certificate. All run on one thread.
"""

import math

import gymnasium as gym
import numpy as np
import torch
from torch import nn

from benchmarks.common import show, timed
from evaluators import RiskEvaluator, batched

ROUNDS = 3
COPIES = 256


class Network(nn.Module):
    """A class of the user's own, so that it gets the full checks."""

    def __init__(self, inputs, outputs, head):
        super().__init__()
        self.head = head
        self.layers = nn.Sequential(
            nn.Linear(inputs, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs)
        )

    def forward(self, x):
        return self.head(self.layers(x))


def categorical(logits):
    return torch.distributions.Categorical(logits=logits)


def highest(values):
    return values.argmax(1)


def balancing():
    """A network that has learnt to lean with CartPole's pole, so that its episodes are long."""
    network = Network(4, 2, nn.Identity())
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(300):
        x = 0.3 * torch.randn(256, 4)
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(x), (x[:, 2] + 0.5 * x[:, 3] > 0).long()).backward()
        optimizer.step()
    return network


def by_hand(network, choose):
    def act(observations):
        with torch.no_grad():
            return choose(network(torch.as_tensor(observations, dtype=torch.float32))).numpy()

    return act


def loop(env_id, act, steps):
    """Step a vector env, natively vectorised if there is one, and return the steps taken."""
    env = gym.make_vec(env_id, COPIES)
    observations, _ = env.reset(seed=0)
    totals = np.zeros(COPIES)
    ticks = math.ceil(steps / COPIES)
    for _ in range(ticks):
        observations, rewards, *_ = env.step(act(observations))
        totals += rewards
    return ticks * COPIES


def compare(name, env_id, episodes, network, choose):
    act = by_hand(network, choose)
    evaluator = RiskEvaluator(env_id, workers=1)
    is_sampled = network.head is categorical

    def audit(policy):
        return evaluator.evaluate(
            policy, episodes, seed=0, deterministic=not is_sampled
        ).transitions

    steps = audit(network)
    runs = {"ours": lambda: audit(network), "a loop": lambda: loop(env_id, act, steps)}
    if not is_sampled:  # torch's own sample() would be run one episode at a time
        runs["batched"] = lambda: audit(batched(act))
    best = dict.fromkeys(runs, math.inf)
    for _ in range(ROUNDS):  # in turn, so that a busy moment falls on all alike
        for key, run in runs.items():
            seconds, taken = timed(run)
            best[key] = min(best[key], seconds / taken)
    ours = best.pop("ours")
    for peer, theirs in best.items():
        note = f"{1 / ours:,.0f} against {1 / theirs:,.0f} steps a second"
        show(f"{env_id}, {name} / {peer}", ours / theirs, at_most=1.1, note=note)


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    compare("action values", "CartPole-v1", 4000, balancing(), highest)
    compare("short episodes", "CartPole-v1", 50_000, Network(4, 2, nn.Identity()), highest)
    compare("actions", "Pendulum-v1", 2048, Network(3, 1, nn.Tanh()), lambda actions: actions)
    compare("sampled", "MountainCar-v0", 2048, Network(2, 3, categorical), lambda law: law.sample())
