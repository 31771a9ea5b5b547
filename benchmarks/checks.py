"""The share of an audit's time that goes to checking its shortcuts.

Set ZOO to a folder of RL Zoo agents to use the published LunarLander agent; otherwise a small one
is trained first.
"""

import os
import time
import warnings
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

from stable_baselines3 import PPO

from benchmarks.common import show, timed
from evaluators import RiskEvaluator, batched
from evaluators.collect import run, together
from evaluators.collect.job import Job
from evaluators.sb3 import load_agent
from evaluators.seeding.generators import DrawWatch
from evaluators.simulators.factory import FactorySimulator

#: Everything that a run would not do if it trusted its shortcuts.
CHECKS = [
    (FactorySimulator, "__init__"),
    (run, "choose"),
    (Job, "check"),
    (together, "_refuse_draws"),
    (DrawWatch, "restart"),
]


class Stopwatch:
    """Adds up the time spent in some functions, counting nested calls once."""

    def __init__(self):
        self.seconds = 0.0
        self.depth = 0

    def around(self, function):
        def timing(*arguments, **options):
            started, self.depth = time.perf_counter(), self.depth + 1
            try:
                return function(*arguments, **options)
            finally:
                self.depth -= 1
                if not self.depth:
                    self.seconds += time.perf_counter() - started

        return timing


def checks_and_total(env_id, policy, seed):
    evaluator = RiskEvaluator(env_id, workers=1)
    stopwatch = Stopwatch()
    with ExitStack() as patches:
        for owner, name in CHECKS:
            timing = stopwatch.around(getattr(owner, name))
            patches.enter_context(mock.patch.object(owner, name, timing))
        seconds, _ = timed(lambda: evaluator.evaluate(policy, 1000, seed=seed))
    return stopwatch.seconds, seconds


@batched
def hover(observations):
    return 2 * (observations[:, 3] < -0.3)


def main():
    warnings.simplefilter("ignore")
    published = Path(os.environ.get("ZOO", "zoo")) / "ppo/LunarLander-v2_1"
    if published.exists():
        agent = load_agent(published)
    else:
        agent = PPO("MlpPolicy", "LunarLander-v3", seed=0).learn(50_000)
    for name, policy, target in (
        ("PPO", agent, 3),
        ("a batched controller", hover, None),
        ("random actions", "random", None),
    ):
        runs = [checks_and_total("LunarLander-v3", policy, seed) for seed in range(3)]
        checking, total = (sum(column) / len(runs) for column in zip(*runs, strict=True))
        note = f"{checking:.2f} s of {total:.1f} s"
        show(f"LunarLander, {name}", 100 * checking / total, at_most=target, unit="%", note=note)
