"""Episodes that the default report needs to match the upper bound on CVaR, asked for alone.

Naming the same three measures splits the error evenly, which is the other peer.
"""

import numpy as np

from benchmarks.common import geometric_mean, show
from benchmarks.duals import LAWS
from benchmarks.peers import TAIL, size_for
from evaluators import Mean, VaR, certify

DRAWS = 100
EVEN = [Mean(), VaR(0.95), TAIL]


def width(draw, size, measure, of_side, **options):
    samples = (draw(np.random.default_rng(seed), size) for seed in range(DRAWS))
    reports = (certify(totals, total_range=(0, 1), **options) for totals in samples)
    return np.mean([report[measure].width(of_side) for report in reports])


def needs(measure, side, peer, **options):
    """Over each law and size, the episodes that match the width under the options ``peer``."""
    found = []
    for draw in LAWS.values():
        for n in (1000, 10_000):
            goal = width(draw, n, measure, side, **peer)
            size = size_for(lambda m, d=draw: width(d, m, measure, side, **options), goal, n, 0.01)
            found.append(size / n)
    return {"value": geometric_mean(found), "note": f"{min(found):.2f} to {max(found):.2f}"}


def main():
    alone = {"measures": TAIL, "side": "upper"}
    even = {"measures": EVEN}
    show("the default report", **needs(TAIL, "upper", alone))
    show("an even split", **needs(TAIL, "upper", alone, **even))
    show("what that costs the mean's interval, over an even split", **needs(Mean(), "both", even))
