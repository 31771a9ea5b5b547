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

ROUNDS = 5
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


#: The env, its episodes, the network's head, and the code that takes actions from its output.
CASES = {
    "action values": ("CartPole-v1", 50_000, nn.Identity(), lambda values: values.argmax(1)),
    "actions": ("Pendulum-v1", 512, nn.Tanh(), lambda actions: actions),
    "a distribution": ("MountainCar-v0", 512, categorical, lambda law: law.sample()),
}


def by_hand(network, choose):
    def act(observations):
        with torch.no_grad():
            return choose(network(torch.as_tensor(observations, dtype=torch.float32))).numpy()

    return act


def loop(env_id, act, steps):
    """Step a vector env, natively vectorised if there is one, and return the steps taken."""
    env = gym.make_vec(env_id, COPIES)
    observations, _ = env.reset(seed=0)
    totals, ticks = np.zeros(COPIES), math.ceil(steps / COPIES)
    for _ in range(ticks):
        observations, rewards, *_ = env.step(act(observations))
        totals += rewards
    return ticks * COPIES


def compare(name, env_id, episodes, head, choose):
    env = gym.make(env_id)
    outputs = getattr(env.action_space, "n", 1)
    torch.manual_seed(0)
    network = Network(env.observation_space.shape[0], outputs, head)
    act, evaluator = by_hand(network, choose), RiskEvaluator(env_id, workers=1)
    is_sampled = head is categorical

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
        show(f"{env_id}, {name}: time / that of {peer}", ours / theirs, at_most=1.1, note=note)


def main():
    torch.set_num_threads(1)
    for name, case in CASES.items():
        compare(name, *case)
