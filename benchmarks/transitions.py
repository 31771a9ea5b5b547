"""Transitions that other methods need to match our width on CVaR at 0.95, at 4,000 episodes."""

import math

import numpy as np

from benchmarks.common import geometric_mean, show
from benchmarks.peers import TAIL, mean_width, size_for
from evaluators import RiskEvaluator, plan


def band_at_its_best_horizon(options, width):
    gamma = options["gamma"]
    spent = []
    for share in (0.03, 0.05, 0.08, 0.12, 0.18):  # of the width, left to truncation
        steps = round(math.log(share * width * (1 - gamma)) / math.log(gamma))
        evaluator = RiskEvaluator(measures="mean", truncation=steps, **options)
        pool = evaluator.evaluate(episodes=300_000, seed=1).sample
        episodes = size_for(
            lambda n, p=pool: mean_width(p, n, "band", p.total_range, 200), width, 9000
        )
        spent.append(steps * episodes)
    return min(spent)


def main():
    band, paper = [], []
    for gamma, p in ((0.9, 0.3), (0.99, 0.5), (0.99, 0.1)):
        options = {"env": "MCP-TwoState-v0", "gamma": gamma, "env_kwargs": {"p": p, "q": p}}
        evaluator = RiskEvaluator(measures=TAIL, **options)
        reports = [evaluator.evaluate(episodes=4000, seed=seed) for seed in range(200)]
        width = np.mean([report[TAIL].width() for report in reports])
        ours = np.mean([report.transitions for report in reports])
        band.append(band_at_its_best_horizon(options, width) / ours)
        # Centring the costs is in the paper's favour.
        recipe = plan(TAIL, accuracy=width / 2, gamma=gamma, cost_range=(-0.5, 0.5)).paper
        paper.append(recipe.transitions / ours)
        print(f"  ({gamma}, {p}): ours {ours:,.0f}, band {band[-1]:.2f}×, paper {paper[-1]:,.0f}×")
    show("Berk–Jones band at its best horizon, geometric mean", geometric_mean(band), at_least=6)
    show("the first paper's corrected recipe, geometric mean", geometric_mean(paper), at_least=1000)
