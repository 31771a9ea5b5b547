"""The time to bracket CVaR to the default tolerance, compilation excluded."""

import tracemalloc

import numpy as np
from scipy import sparse

from benchmarks.common import mean_optimal, show, timed
from evaluators import CVaR, RiskEvaluator


def main():
    RiskEvaluator("MCP-TwoState-v0", gamma=0.5).exact()
    for env_id in ("FrozenLake8x8-v1", "CliffWalkingSlippery-v1", "Taxi-v4"):
        policy = mean_optimal(RiskEvaluator(env_id).bench.process, 0.99)
        seconds, bracket = timed(
            lambda e=env_id, p=policy: RiskEvaluator(e, gamma=0.99).exact(p)[CVaR(0.95)]
        )
        show(
            f"{env_id}, γ = 0.99",
            seconds,
            at_most=5,
            unit=" s",
            note=f"{bracket.low:.5g} to {bracket.high:.5g}",
        )
    rng = np.random.default_rng(0)
    size = 2000
    where = np.repeat(np.arange(size), 5), rng.integers(size, size=5 * size)
    matrix = sparse.coo_array((rng.dirichlet(np.ones(5), size).ravel(), where), shape=(size, size))
    kwargs = {"transitions": matrix, "costs": rng.random(size)}
    tracemalloc.start()
    seconds, _ = timed(
        lambda: RiskEvaluator("MCP-Finite-v0", gamma=0.95, env_kwargs=kwargs).exact()[CVaR(0.95)]
    )
    show("2,000 states with five successors, γ = 0.95", seconds, at_most=60, unit=" s")
    show("its peak memory", tracemalloc.get_traced_memory()[1] / 1e9, at_most=4, unit=" GB")
    tracemalloc.stop()
