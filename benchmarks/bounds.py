"""The time and memory of certificates on large samples."""

import subprocess
import sys

import numpy as np

from benchmarks.common import show, timed
from evaluators import certify

PEAK = """
from evaluators import RiskEvaluator
print(RiskEvaluator("MCP-TwoState-v0", gamma=0.5).evaluate(episodes=10**7, seed=0))
print(next(line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line))
"""


def main():
    rng = np.random.default_rng(0)
    laws = {
        "Beta(2, 5)": lambda n: rng.beta(2, 5, n),
        "rare catastrophes": lambda n: np.where(rng.random(n) < 5 / n, 1, 1e-4 * rng.random(n)),
    }
    for n in (10**6, 10**7):
        for name, draw in laws.items():
            totals = draw(n)
            ours, _ = timed(lambda x=totals: certify(x, total_range=(0, 1)), repeats=2)
            sort, _ = timed(lambda x=totals: np.sort(x), repeats=3)
            show(
                f"{n:,} totals, {name}, over numpy.sort",
                ours / sort,
                at_most=100,
                note=f"{ours:.2f} s",
            )
    done = subprocess.run([sys.executable, "-c", PEAK], capture_output=True, text=True, check=True)
    show(
        "peak memory for ten million episodes, printed",
        int(done.stdout.split()[-1]) * 1024e-9,
        at_most=1,
        unit=" GB",
    )
