"""Episodes spent by running until a verdict or a width, against the best fixed size."""

import numpy as np

from benchmarks.common import show
from evaluators import CVaR, Mean, RiskEvaluator

RUNS = 100
CASES = {
    "two-state CVaR": ({"env": "MCP-TwoState-v0", "gamma": 0.9}, None, CVaR(0.95)),
    "two-state mean": ({"env": "MCP-TwoState-v0", "gamma": 0.9}, None, Mean()),
    "commute CVaR": ({"env": "MCP-Commute-v0"}, [0] * 7, CVaR(0.95)),
    "two-state CVaR, γ = 0.99": ({"env": "MCP-TwoState-v0"}, None, CVaR(0.95)),
}


def main():
    worst = {"pass": 0, "fail": 0, "width": 0}
    for name, (options, policy, measure) in CASES.items():
        evaluator = RiskEvaluator(measures=measure, **options)
        for n in (2000, 20_000):
            fixed = [evaluator.evaluate(policy, n, seed=seed)[measure] for seed in range(3 * RUNS)]
            # With these limits, n is the smallest fixed size that decides 90% of the time.
            limits = {
                "pass": np.quantile([found.high for found in fixed], 0.9),
                "fail": np.quantile([found.low for found in fixed], 0.1),
            }
            seeds = range(1000, 1000 + RUNS)
            spent = {}
            for verdict, limit in limits.items():
                audits = [
                    evaluator.audit(
                        policy, {measure: limit}, max_episodes=max(100_000, 10 * n), seed=s
                    )
                    for s in seeds
                ]
                assert all(audit.verdict == verdict for audit in audits)
                spent[verdict] = [audit.report for audit in audits]
            width = np.mean([found.width() for found in fixed])
            spent["width"] = [evaluator.evaluate(policy, width=width, seed=seed) for seed in seeds]
            ratios = {k: np.mean([r.run["episodes_run"] for r in v]) / n for k, v in spent.items()}
            worst = {key: max(value, ratios[key]) for key, value in worst.items()}
            print(
                f"  {name}, n = {n:,}:", *(f"{k} {v:.2f}×" for k, v in ratios.items()), flush=True
            )
    for key, value in worst.items():
        show(f"episodes until a {key}, worst case", value, at_most=1.5)
