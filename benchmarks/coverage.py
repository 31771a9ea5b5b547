"""Miss rates and widths of every measure on every tabular env, against the exact answer."""

import gymnasium as gym
import numpy as np
import pandas as pd
from loky import get_reusable_executor
from scipy import stats

import evaluators as ev
from benchmarks.common import mean_optimal

ENVS = [
    "MCP-TwoState-v0",
    "MCP-Finite-v0",
    "MCP-HardTwoState-v0",
    "MCP-MachineReplacement-v0",
    "MCP-Inventory-v0",
    "MCP-Commute-v0",
    "FrozenLake-v1",
    "FrozenLake8x8-v1",
    "CliffWalking-v1",
    "CliffWalkingSlippery-v1",
    "Taxi-v4",
]
#: Each is built from a high cost and the width of the total's range, to suit the env's scale.
MEASURES = [
    lambda high, width: ev.Mean(),
    lambda high, width: ev.VaR(0.95),
    lambda high, width: ev.CVaR(0.95),
    lambda high, width: ev.Exceedance(high),
    lambda high, width: ev.Expectile(0.9),
    lambda high, width: ev.Entropic(5 / width),
    lambda high, width: ev.Variance(),
    lambda high, width: ev.Std(),
    lambda high, width: ev.EVaR(0.9),
    lambda high, width: ev.Spectral.exponential(10),
    lambda high, width: ev.OCE(lambda x: np.maximum(x, 0) * 3 + np.minimum(x, 0) / 2),
    lambda high, width: ev.Shortfall(lambda x: np.maximum(x / width + 1, 0) ** 2, 1),
    lambda high, width: ev.PhiEntropic(lambda q: (q - 1) ** 2, 0.5),
    lambda high, width: ev.Lipschitz(ev.CVaR(0.5), 2),
]
#: A thousand resamples of these take too long to repeat.
NOT_RESAMPLED = (ev.PhiEntropic, ev.EVaR, ev.OCE, ev.Shortfall, ev.Expectile)


def study(envs, measures, sizes, runs, resampled):
    """Rows of runs, misses and mean widths. The bootstrap is tried on ``resampled`` of the runs."""
    rows = []
    for env_id in envs:
        evaluator = ev.RiskEvaluator(env_id, ev.Mean(), gamma=0.95, horizon=None)
        process = evaluator.bench.process
        # A little exploration, so that no env is deterministic.
        greedy = np.eye(process.n_actions)[mean_optimal(process, 0.95)]
        policy = 0.95 * greedy + 0.05 / process.n_actions
        width = np.ptp(evaluator.evaluate(policy, 1).sample.total_range)
        law = evaluator.exact(policy, tolerance=1e-4 * width)
        truths = {(m := build(law[ev.CVaR(0.8)].high, width)): law[m] for build in measures}
        for size, seed in ((size, seed) for size in sizes for seed in range(runs)):
            sample = evaluator.evaluate(policy, size, seed=seed).sample
            for measure, truth in truths.items():
                rough = seed < resampled and not isinstance(measure, NOT_RESAMPLED)
                for method in ["auto", *["bootstrap"] * rough]:
                    found = ev.certify(sample, measure, method=method)[measure]
                    missed = found.low > truth.high or found.high < truth.low
                    unit = {ev.Variance: width**2, ev.Exceedance: 1}.get(type(measure), width)
                    name = type(measure).__name__
                    rows.append((env_id, name, size, method, missed, found.width() / unit))
    frame = pd.DataFrame(rows, columns=["env", "measure", "episodes", "method", "missed", "width"])
    groups = frame.groupby(["env", "measure", "episodes", "method"], sort=False)
    return groups.agg(runs=("missed", "size"), misses=("missed", "sum"), width=("width", "mean"))


def one_env(env_id):
    sizes = ((100, 100, 60), (1000, 50, 20), (10_000, 12, 4))
    return pd.concat(study([env_id], MEASURES, [n], runs, rough) for n, runs, rough in sizes)


def main():
    assert set(ENVS) >= {name for name in gym.registry if "MCP" in name and "Gauss" not in name}
    cells = pd.concat(get_reusable_executor().map(one_env, ENVS))
    groups = cells.groupby(["measure", "episodes", "method"], sort=False)
    summary = groups.agg({"runs": "sum", "misses": "sum", "width": "median"})
    print("| measure | episodes | missed, % (95% interval) | width | bootstrap missed | width |")
    print("|---|---:|---|---:|---|---:|")
    for name in summary.index.unique("measure"):
        for size, methods in summary.loc[name].groupby("episodes"):
            columns = []
            for runs, misses, width in methods.itertuples(index=False):
                low, high = stats.binomtest(misses, runs).proportion_ci()
                columns += [
                    f"{100 * misses / runs:.1f} ({100 * low:.1f}–{100 * high:.1f})",
                    f"{width:.2g}",
                ]
            print(f"| {name} | {size:,} | {' | '.join([*columns, '', ''][:4])} |")
    ours = cells.xs("auto", level="method")
    least = stats.binom.sf(ours["misses"] - 1, ours["runs"], 0.05).min()
    print(f"\n{ours['misses'].sum():,} misses in {ours['runs'].sum():,} certificates.")
    print(f"Least p-value of a miss rate above 5%, over {len(ours)} cells: {least:.2g}")
