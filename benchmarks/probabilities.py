"""Episodes that an audit of a probability runs, against a beta-mixture martingale.

The peer stops once the mixture's likelihood ratio against the limit reaches 1/δ, so its interval
has the audit's confidence. It sees the same episodes, looks after every one, and is given the best
of three priors for each case.
"""

import numpy as np
from scipy.special import betaln

from benchmarks.common import geometric_mean, show
from evaluators import Exceedance, RiskEvaluator

RUNS = 200
ERROR = 0.05
MOST = 100_000
NEVER = 1e-12
#: Each limit, and the true chances that are audited against it.
CASES = {
    0.001: (NEVER, 0.005),
    0.01: (NEVER, 0.002, 0.005, 0.02, 0.05),
    0.05: (0.01, 0.035, 0.07, 0.1),
    0.2: (0.1, 0.3),
    0.5: (0.4, 0.6),
}
EVENT = Exceedance(0.5)


def coin(chance, **options):
    """Episodes of one step, which costs 1 with this chance."""
    return RiskEvaluator("MCP-TwoState-v0", EVENT, horizon=1, env_kwargs={"q": chance}, **options)


def peer_stops(totals, limit):
    """Under the uniform prior, Jeffreys's, and one whose mean is the limit."""
    sizes = np.arange(1, len(totals) + 1)
    counts = np.cumsum(totals)
    at_limit = counts * np.log(limit) + (sizes - counts) * np.log1p(-limit)
    stops = []
    for a, b in ((1, 1), (0.5, 0.5), (1, 1 / limit - 1)):
        crossed = betaln(a + counts, b + sizes - counts) - betaln(a, b) - at_limit >= -np.log(ERROR)
        stops.append(sizes[crossed.argmax()] if crossed.any() else len(totals))
    return stops


def spent(evaluator, limit):
    audits = (evaluator.audit(limits={EVENT: limit}, seed=seed) for seed in range(RUNS))
    return np.mean([audit.report.run["episodes_run"] for audit in audits])


def main(cases=CASES):
    ratios, fixed_ratios = [], []
    for limit, chances in cases.items():
        for chance in chances:
            ours = spent(coin(chance), limit)
            fixed = spent(coin(chance, method="clopper-pearson"), limit)
            size = min(round(10 * ours), MOST)
            evaluator = coin(chance)
            samples = (evaluator.evaluate(episodes=size, seed=seed).sample for seed in range(RUNS))
            peer = np.mean([peer_stops(sample.totals, limit) for sample in samples], axis=0).min()
            ratios.append(ours / peer)
            fixed_ratios.append(fixed / peer)
            note = f"the peer runs {peer:,.0f}; fixed looks alone need {fixed / peer:.2f}×"
            show(f"limit {limit:g}, true chance {chance:.3f}", ours / peer, at_most=1.15, note=note)
    note = f"fixed looks alone need {geometric_mean(fixed_ratios):.2f}×"
    show("geometric mean", geometric_mean(ratios), at_most=1.15, note=note)
