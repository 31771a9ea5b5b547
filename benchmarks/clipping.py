"""Clipped intervals under default settings, against the normal approximation's.

Set ZOO to a folder of RL Zoo runs to include real agents.
"""

import os
from pathlib import Path

import numpy as np
from scipy.special import ndtri

from benchmarks.common import show
from evaluators import CVaR, Mean, RiskEvaluator, certify
from evaluators.sb3 import load_agent

AGENTS = {
    "LunarLander-v3": "ppo/LunarLander-v2_1",
    "Pendulum-v1": "ppo/Pendulum-v1_1",
    "Hopper-v4": "trpo/Hopper-v3_1",
}
LAWS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "lognormal": lambda rng, n: rng.lognormal(size=n),
    "Pareto 2.5": lambda rng, n: rng.pareto(2.5, n),
    "Student 3": lambda rng, n: rng.standard_t(3, n),
    "2% catastrophes": lambda rng, n: rng.normal(size=n) + 30 * (rng.random(n) < 0.02),
}
TAIL = CVaR(0.95)
POOL = 10_000
REPEATS = 40


def normal_width(measure, totals):
    """Of the usual 95% interval, from the standard error of the unclipped estimate."""
    if measure == TAIL:
        totals = np.maximum(totals - np.quantile(totals, TAIL.level), 0) / TAIL.tail
    return 2 * ndtri(0.975) * totals.std(ddof=1) / np.sqrt(len(totals))


def resampler(env_id, run):
    agent = load_agent(Path(os.environ["ZOO"]) / run)
    pool = RiskEvaluator(env_id, Mean()).evaluate(agent, POOL, seed=0).sample.totals
    return lambda rng, n: rng.choice(pool, n)


def main():
    laws = dict(LAWS)
    if "ZOO" in os.environ:
        laws |= {env_id: resampler(env_id, run) for env_id, run in AGENTS.items()}
    for measure, target in ((Mean(), 1.6), (TAIL, 2)):
        for name, draw in laws.items():
            for size in (1000, 10_000):
                rng = np.random.default_rng(0)
                samples = [draw(rng, size) for _ in range(REPEATS)]
                ours = np.mean([certify(x, measure)[measure].clipped.width() for x in samples])
                theirs = np.mean([normal_width(measure, x) for x in samples])
                show(f"{measure}, {name}, {size:,} episodes", ours / theirs, at_most=target)
