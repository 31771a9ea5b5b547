"""Episodes that other bounds need to match our 95% width on CVaR at 0.95."""

import numpy as np

from benchmarks.common import geometric_mean, show
from benchmarks.peers import mean_width, size_for
from evaluators import CostSample, RiskEvaluator

POOL = 400_000


def two_state(gamma, p):
    evaluator = RiskEvaluator("MCP-TwoState-v0", "mean", gamma=gamma, env_kwargs={"p": p, "q": p})
    return evaluator.evaluate(episodes=POOL, seed=0).sample.totals * (1 - gamma)


def laws(rng):
    catastrophe = np.where(
        rng.random(POOL) < 0.01, rng.uniform(0.8, 1, POOL), rng.beta(2, 20, POOL)
    )
    return {
        "two-state (0.9, 0.3)": two_state(0.9, 0.3),
        "two-state (0.99, 0.1)": two_state(0.99, 0.1),
        "Beta(2, 5)": rng.beta(2, 5, POOL),
        "uniform": rng.random(POOL),
        "rare catastrophe": catastrophe,
        "Bernoulli(0.02)": 1.0 * (rng.random(POOL) < 0.02),
        "exponential": np.minimum(rng.exponential(0.1, POOL), 1),
        "normal": np.clip(rng.normal(0.5, 0.1, POOL), 0, 1),
        "log-normal": np.minimum(rng.lognormal(-3, 0.9, POOL), 1),
        "Binomial(10, 0.3)": rng.binomial(10, 0.3, POOL) / 10,
        "triangular": rng.triangular(0, 0.3, 1, POOL),
        "two humps": np.where(rng.random(POOL) < 0.1, rng.beta(20, 6, POOL), rng.beta(3, 12, POOL)),
    }


def ratio(pool, n, method, guess):
    width = mean_width(pool, n, "auto", (0, 1), draws=200)
    return size_for(lambda size: mean_width(pool, size, method, (0, 1), 200), width, guess * n) / n


def main():
    band, dkw = [], []
    for name, totals in laws(np.random.default_rng(0)).items():
        pool = CostSample.of(totals)
        for n in (1000, 3000, 10_000):
            band.append(ratio(pool, n, "band", 2))
            dkw.append(ratio(pool, n, "dkw", 30))
        figures = [" / ".join(f"{x:.3g}" for x in ratios[-3:]) for ratios in (band, dkw)]
        print(f"  {name:<24} Berk–Jones {figures[0]:<20} DKW {figures[1]}", flush=True)
    show("Berk–Jones band, geometric mean", geometric_mean(band), at_least=2)
    show("DKW band, least", min(dkw), at_least=15)
