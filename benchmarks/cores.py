"""How much faster the default is than one process, on slow envs and from a cold start.

Each case is a whole program, imports and exit included, that takes about 20 s with ``workers=1``.
Beside them is the most that two cores can give here. The agent needs ZOO set to a folder of RL Zoo
agents. Name some cases after ``python -m benchmarks.cores`` to run only those.
"""

import os
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from benchmarks.common import show, timed

LANDER = Path(os.environ.get("ZOO", "zoo")) / "ppo/LunarLander-v2_1"


class Heavy(gym.Env):
    """A random walk whose step does ``work`` additions, for about ``steps`` steps."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = spaces.Box(-1, 1, (1,), np.float64)

    def __init__(self, work=20_000, steps=200):
        self.work = work
        self.steps = steps

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0.0
        self.left = round(self.steps * self.np_random.uniform(0.5, 1.5))
        return np.zeros(1), {}

    def step(self, action):
        sum(range(self.work))
        self.position += action[0] + self.np_random.normal()
        self.left -= 1
        return np.array([self.position]), -min(abs(self.position), 1), False, self.left <= 0, {}


def steer(observation):
    return -0.5 * np.tanh(observation)


def python(code):
    imports = "from evaluators import *; from benchmarks.cores import *"
    return lambda workers: ["-c", f"{imports}\nworkers = {workers}\n{code}"]


def command(*arguments):
    given = ["-m", "evaluators.cli", "audit", *map(str, arguments), "--seed", "0"]
    return lambda workers: given + (["--workers", str(workers)] if workers else [])


def heavy(call, horizon=None, **options):
    settings = f"env_kwargs={options}, horizon={horizon}, total_range=(0, 2000), workers=workers"
    return python(f"RiskEvaluator(Heavy, {settings}).{call}")


CALLBACK = """
from stable_baselines3 import PPO
from evaluators.sb3 import RiskCallback
evaluator = RiskEvaluator(Heavy, VaR(0.9), workers=workers)
callback = RiskCallback(evaluator, eval_freq=1, n_eval_episodes=100, verbose=0, warn=False)
PPO("MlpPolicy", Heavy(), n_steps=4, batch_size=4, seed=0).learn(4, callback)
"""
HEAVY = ("benchmarks.cores:Heavy", "--policy", "benchmarks.cores:steer", "--total-range", 0, 500)
#: What each case is, the arguments of its program, and its target.
CASES = {
    "evaluate": ("evaluate, 400 episodes", heavy("evaluate(steer, 400, seed=0)"), 1.7),
    "long": (
        "evaluate, 80 long episodes",
        heavy("evaluate(steer, 80, seed=0)", steps=1000),
        1.7,
    ),
    "slowest": (
        "evaluate, 250 short episodes of 5 ms steps",
        heavy("evaluate(steer, 250, seed=0)", work=400_000, steps=10),
        1.7,
    ),
    "audit": (
        "a sequential audit, a batched policy",
        heavy("audit(batched(steer), at_least={Mean(): -1500}, seed=0)", steps=300),
        1.7,
    ),
    "budget": (
        "a budget of transitions",
        heavy("evaluate(steer, transitions=120_000, seed=0)", horizon=300),
        1.7,
    ),
    "unlimited": (
        "a budget, with no time limit and 250 episodes",
        heavy("evaluate(steer, transitions=80_000, seed=0)"),
        1.7,
    ),
    "command": (
        "the command line, a sequential audit",
        command(*HEAVY, "--env-kwargs", "steps=300", "--limit", "mean=400"),
        1.7,
    ),
    "agent": (
        "the command line, PPO on LunarLander",
        command("LunarLander-v3", "--policy", LANDER, "--episodes", 1250),
        1.7,
    ),
    "callback": ("a callback's four evaluations", python(CALLBACK), None),
    "short": ("a run of one second", heavy("evaluate(steer, 10, seed=0)"), None),
    "medium": ("a run of four seconds", heavy("evaluate(steer, 65, seed=0)"), None),
}


def run(*programs):
    started = [
        subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
        for arguments in programs
    ]
    assert all(process.wait() == 0 for process in started)


def main(names=()):
    busy = ["-c", "sum(range(200_000_000))"]
    one = timed(lambda: run(busy))[0]
    two = timed(lambda: run(busy, busy))[0]
    show("two processes that share nothing", 2 * one / two)
    for name in names or CASES:
        words, program, target = CASES[name]
        if name != "agent" or LANDER.exists():
            one, default = (timed(lambda w=w, p=program: run(p(w)))[0] for w in (1, None))
            show(words, one / default, at_least=target, note=f"{default:.1f} s against {one:.1f} s")


if __name__ == "__main__":
    main(sys.argv[1:])
