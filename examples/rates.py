"""The papers' story: the error of CVaR falls as one over the root of the transitions."""

import matplotlib.pyplot as plt
import numpy as np

from evaluators import CVaR, RiskEvaluator, certify, papers

TAIL = CVaR(0.95)
GAMMA = 0.9
STEPS = 110
evaluator = RiskEvaluator("MCP-TwoState-v0", TAIL, gamma=GAMMA, truncation=STEPS, tail_resets=False)
truth = evaluator.exact(tolerance=2e-4)[TAIL].estimate
sizes = np.geomspace(200, 200_000, 7).astype(int)
transitions = sizes * STEPS

errors = []
widths = {name: [] for name in ("truncation", "dkw", "reduction", "band", "auto")}
for size in sizes:
    reports = [evaluator.evaluate(episodes=size, seed=seed) for seed in range(60)]
    errors.append(np.mean([abs(report[TAIL].estimate - truth) for report in reports]))
    for method, found in widths.items():
        found.append(
            np.mean([certify(r.sample, TAIL, method=method)[TAIL].width() for r in reports[:5]])
        )
slope = np.polyfit(np.log(transitions), np.log(errors), 1)[0]

figure, axes = plt.subplots(figsize=(8.5, 4.6), layout="constrained")
for method, found in widths.items():
    axes.loglog(transitions, found, ".-", label=f'95% width, method="{method}"')
axes.loglog(transitions, errors, "ko-", label=f"mean error, slope {slope:.2f}")
floor = [papers.rare_state_error(n, TAIL.level, GAMMA) for n in transitions]
axes.loglog(transitions, floor, "k--", label="lower bound on the worst-case\nerror (Theorem 3.1)")
axes.set(
    xlabel="transitions", ylabel="cost", title="CVaR at 0.95 of the two-state process, γ = 0.9"
)
axes.grid(alpha=0.2)
figure.legend(loc="outside right center", frameon=False)
figure.savefig("rates.png", dpi=130)
print(f"The fitted slope is {slope:.2f}.")
