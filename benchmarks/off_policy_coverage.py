"""How often each off-policy bound misses the exact answer, when it may do so 5% of the time.

Run it with ``python -m benchmarks off_policy_coverage``.
"""

import numpy as np
from scipy import stats

from benchmarks.logged_problems import problems, unfinished_problems
from evaluators import certify

EPISODES = 1000
RUNS = 200
ERROR = 0.05


def miss_counts(problem, cut, *, hedged, episodes=EPISODES, runs=RUNS, error=ERROR):
    """The misses of each measure's lower and upper bound."""
    rng = np.random.default_rng(0)
    confidence = 1 - 2 * error * len(problem.measures)
    counts = np.zeros((len(problem.measures), 2), int)
    for seed in range(runs):
        sample = problem.sample(problem.log(episodes, rng, cut), seed, hedged=hedged)
        counts += problem.misses(certify(sample, problem.measures, confidence=confidence))
    return counts


def cases():
    return {name: (problem, None) for name, problem in problems().items()} | unfinished_problems()


def report(name, problem, cut):
    for hedged in (True, False):
        counts = miss_counts(problem, cut, hedged=hedged)
        cells = "  ".join(f"{low / RUNS:5.1%} {high / RUNS:5.1%}" for low, high in counts)
        chance = stats.binomtest(int(counts.max()), RUNS, ERROR, alternative="greater").pvalue
        label = name + ("" if hedged else ", no max_ratio")
        print(f"  {label:<48}{cells}  worst p = {chance:.2f}", flush=True)


def main():
    print("  the lower and the upper bound of the mean, VaR, CVaR and a probability")
    for name, case in cases().items():
        report(name, *case)
