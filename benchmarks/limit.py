"""One process's speed, checks and certificate included, as a share of the simulator's own.

For a network, the limit is the same episodes replayed from recorded actions on the bare env. For a
function, it is a plain Python loop. The networks need ZOO set to a folder of RL Zoo agents, and
Hopper needs ``mujoco``.
"""

import importlib.util
import os
import warnings
from functools import partial
from pathlib import Path
from unittest import mock

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from benchmarks.common import show, timed
from evaluators import RiskEvaluator, episode_seeds
from evaluators.collect.progress import Progress
from evaluators.sb3 import load_agent

#: The agent's folder, its episodes, and the targets by id and on one built env.
AGENTS = {
    "Pendulum-v1": ("ppo/Pendulum-v1_1", 1000, 80, None),
    "LunarLander-v3": ("ppo/LunarLander-v2_1", 1000, 88, 45),
    "Hopper-v4": ("trpo/Hopper-v3_1", 250, 88, 55),
}
TURNS = 40


class Recorder(gym.Wrapper):
    """Keeps the actions of each seed's first episode."""

    def __init__(self, env, actions):
        super().__init__(env)
        self.keep = actions.setdefault

    def reset(self, *, seed=None, options=None):
        self.taken = []
        self.keep(seed, self.taken)
        return self.env.reset(seed=seed, options=options)

    def step(self, action):
        self.taken.append(action.copy() if isinstance(action, np.ndarray) else action)
        return self.env.step(action)


def evaluate(env, policy, episodes):
    return RiskEvaluator(env, workers=1).evaluate(policy, episodes, seed=0)


def env_seeds(episodes):
    return [episode_seeds(0, episode).env for episode in range(episodes)]


def recorded(env_id, agent, episodes, built):
    """The seed and the actions of each episode, and their costs."""
    actions = {}

    def make():
        return Recorder(gym.make(env_id), actions)

    totals = evaluate(make() if built else make, agent, episodes).sample.totals
    return [(seed, actions[seed]) for seed in env_seeds(episodes)], totals


def replay(env, episodes):
    for seed, actions in episodes:
        env.reset(seed=seed)
        for action in actions:
            env.step(action)


def in_turns(name, ours, limit, episodes, target):
    """Show the share of the limit, and return our report.

    ``limit`` runs some of the ``episodes``. It is given a turn whenever ours has finished a few
    more, and its time is taken off ours, so that a change in the machine's speed falls on both.
    """
    finished = replayed = theirs = 0

    def take_a_turn(progress, count):
        nonlocal finished, replayed, theirs
        finished += count
        if finished - replayed >= len(episodes) / TURNS or finished == len(episodes):
            theirs += timed(partial(limit, episodes[replayed:finished]))[0]
            replayed = finished

    with mock.patch.object(Progress, "advance", take_a_turn):
        both, report = timed(ours)
    assert replayed == len(episodes)
    steps = report.sample.lengths.sum()
    note = f"{1e6 * (both - theirs) / steps:.1f} µs a step against {1e6 * theirs / steps:.1f}"
    show(name, 100 * theirs / (both - theirs), at_least=target, unit="%", note=note)
    return report


def network(env_id, built):
    folder, episodes, by_id, on_built = AGENTS[env_id]
    agent = load_agent(Path(os.environ.get("ZOO", "zoo")) / folder)
    episodes = episodes // 2 if built else episodes
    played, totals = recorded(env_id, agent, episodes, built)
    report = in_turns(
        f"{env_id}, {'one built env' if built else 'by id'}",
        partial(evaluate, gym.make(env_id) if built else env_id, agent, episodes),
        partial(replay, gym.make(env_id).unwrapped),
        played,
        on_built if built else by_id,
    )
    assert np.array_equal(report.sample.totals, totals)


class Cart(gym.Env):
    """A cheap env, as users write them: a noisy cart that is to be kept at the origin."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-1, 1)
        self.speed = 0.0
        self.steps = 0
        return self.observation(), {}

    def observation(self):
        return np.array([self.position, self.speed], dtype=np.float32)

    def step(self, action):
        force = float(np.clip(action[0], -1, 1))
        self.speed += 0.1 * force + self.np_random.normal(0, 0.02)
        self.position += 0.1 * self.speed
        self.steps += 1
        reward = -(self.position**2) - 0.01 * force**2
        return self.observation(), reward, False, self.steps >= 200, {}


class Corridor(gym.Env):
    """About the cheapest there can be: one draw and a few sums in a step, and short episodes."""

    observation_space = spaces.Box(0, 30, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        slips = self.np_random.random() < 0.2
        self.cell = max(self.cell + (1 if action != slips else -1), 0)
        return np.array([self.cell], np.float32), -1.0, self.cell == 30, False, {}


def damped(observation):
    return np.array([-observation[0] - 1.5 * observation[1]], dtype=np.float32)


def onwards(observation):
    return int(observation[0] < 30)


def plain_loop(env, policy, seeds):
    totals = []
    for seed in seeds:
        observation, _ = env.reset(seed=seed)
        total = 0.0
        over = False
        while not over:
            observation, reward, terminated, truncated, _ = env.step(policy(observation))
            total -= reward
            over = terminated or truncated
        totals.append(total)
    return totals


def function(kind, policy, episodes, target):
    loop = partial(plain_loop, kind(), policy)
    seeds = env_seeds(episodes)
    evaluate(kind, policy, 10)  # so that everything is imported
    for form, env in (("a factory", kind), ("one built env", kind())):
        name = f"a function on {kind.__name__}, {form}"
        report = in_turns(name, partial(evaluate, env, policy, episodes), loop, seeds, target)
        assert np.array_equal(report.sample.totals, loop(seeds))


def functions():
    function(Cart, damped, 5000, 75)
    function(Corridor, onwards, 5000, None)


def main():
    warnings.simplefilter("ignore")
    functions()
    for env_id, (folder, *_, on_built) in AGENTS.items():
        lacks_mujoco = env_id.startswith("Hopper") and not importlib.util.find_spec("mujoco")
        if lacks_mujoco or not (Path(os.environ.get("ZOO", "zoo")) / folder).exists():
            print(f"  {env_id}: left out, for want of its agent or its simulator")
            continue
        for built in (False, True) if on_built else (False,):
            network(env_id, built)
