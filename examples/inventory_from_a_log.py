"""Judge a cautious inventory policy that never ran, from the log of a noisy one that did."""

import numpy as np

from evaluators import CVaR, RiskEvaluator, certify, read_log

DAYS = 8
LEVELS = 7
# Each row is a stock, and each column the chance of filling up to that level.
noisy = np.tile([0.02, 0.02, 0.02, 0.02, 0.02, 0.02, 0.88], (LEVELS, 1))
cautious = np.tile([0, 0, 0, 0, 0, 0.02, 0.98], (LEVELS, 1))

shop = RiskEvaluator("MCP-Inventory-v0", gamma=1, horizon=DAYS)
log = shop.log(noisy, episodes=20_000, seed=0)

sample = read_log(
    log,
    behaviour="probability",
    target=cautious,
    max_ratio=(cautious / noisy).max(),  # from the two policies, and not from the log
    horizon=DAYS,
    cost_range=(0, 60),  # a rush on an empty shelf loses six sales at 10 each
    seed=0,
)
report = certify(sample, limits={CVaR(0.95): 8})
print(report)

exact, before = (shop.exact(policy, tolerance=0.005) for policy in (cautious, noisy))
print(f"\n{'':<10}{'certified':>16}{'exact':>8}{'the noisy policy':>18}")
held = 0
for found in report:
    truth = exact[found.measure]
    interval = f"{found.low:.2f} to {found.high:.2f}"
    old = before[found.measure].estimate
    print(f"{found.measure!s:<10}{interval:>16}{truth.estimate:>8.2f}{old:>18.2f}")
    held += found.low <= truth.high and truth.low <= found.high
print(f"All {held} intervals hold the exact answer." if held == 3 else "An interval missed.")
