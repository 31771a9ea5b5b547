"""Seconds for signals, comparisons, gates, runs and sweeps, printed results included.

The envs are the quickest that we have, so that the time is our own.
"""

import tempfile
from pathlib import Path

import numpy as np

import evaluators as ev
from benchmarks.common import timed

SMALL = 1000
LARGE = 100_000
INVENTORY = "MCP-Inventory-v0"


def tables(count):
    """Random policies for the inventory env."""
    process = ev.RiskEvaluator(INVENTORY).bench.process
    shape = count, process.n_states
    return list(np.random.default_rng(0).dirichlet(np.ones(process.n_actions), shape))


def lean(damping):
    return ev.batched(lambda seen: (seen[:, 2] + damping * seen[:, 3] > 0).astype(int))


def works(folder):
    """Each takes a number of episodes."""
    inventory = ev.RiskEvaluator(INVENTORY, gamma=0.9)
    pole = ev.RiskEvaluator("CartPole-v1")
    signals = {"return": ev.Return(), "hazard": ev.Cost(), "crash": ev.Event()}

    def columns(n):
        rng = np.random.default_rng(n)
        return {
            "return": rng.normal(size=n),
            "hazard": rng.pareto(3, n),
            "crash": rng.random(n) < 0.1,
        }

    def two(n):
        return pole.compare([lean(0), lean(0.002)], n, seed=0)

    def gate(n):
        """At the true difference, so that it takes every look."""
        policy = tables(1)[0]
        margins = {ev.Mean(): 0, ev.CVaR(0.95): 0}
        return inventory.no_worse(policy, policy, margins, max_episodes=n, seed=0)

    def runs(n):
        agents = tables(20)
        return inventory.compare({"a": ev.Runs(agents[:10]), "b": ev.Runs(agents[10:])}, n, seed=0)

    def sweep(n):
        evaluator = ev.RiskEvaluator("MCP-TwoState-v0", gamma=0.9)
        return evaluator.sweep(None, {"p": np.linspace(0.05, 0.95, 50)}, n, seed=0)

    def inventory_log(n):
        return ev.RiskEvaluator(INVENTORY, gamma=1, horizon=10).log("random", n, seed=0)

    def reopened(n):
        inventory.compare(tables(2), n, seed=0).to_json(folder / "comparison.json")
        return ev.Comparison.from_json(folder / "comparison.json").recomputed()

    yield "three signals, clipped, from columns", lambda n: ev.certify(columns(n), signals=signals)
    yield "compare two controllers on CartPole", two
    yield "the same, as a page", lambda n: two(n).to_html()
    yield "compare ten tables", lambda n: inventory.compare(tables(10), n, seed=0)
    yield "compare two tables; save, load and recompute", reopened
    yield "a gate on the mean and CVaR that never ends early", gate
    yield "two algorithms of ten runs", runs
    yield "write a step log", lambda n: inventory_log(n).shape
    yield "a sweep of fifty scenarios", sweep


def main():
    with tempfile.TemporaryDirectory() as name:
        print("| work | 10³ episodes each | 10⁵ |\n|---|---:|---:|")
        for label, work in works(Path(name)):
            str(work(300))
            seconds = [timed(lambda n=n, work=work: str(work(n)))[0] for n in (SMALL, LARGE)]
            print(f"| {label} | {' | '.join(f'{s:.2g}' for s in seconds)} |", flush=True)
