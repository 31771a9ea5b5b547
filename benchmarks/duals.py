"""Episodes that the band needs to match our upper bounds on EVaR, spectral risk and OCE.

The other peer is a bare pilot: the first tenth of the episodes, then Gaffke's bound on the rest at
the whole error. It is tighter, and is not valid for a sorted input.
"""

import numpy as np

from benchmarks.common import geometric_mean, show
from benchmarks.peers import size_for
from evaluators import OCE, EVaR, Spectral, certify
from evaluators.bounds import gaffke
from evaluators.bounds.evidence import downward
from evaluators.bounds.pilot import Pilot

ERROR = 0.05
DRAWS = 60
POOL = 400_000
MEASURES = {
    "EVaR 0.9": EVaR(0.9),
    "exponential spectrum": Spectral.exponential(10),
    "OCE, piecewise linear": OCE(lambda x: 3 * np.maximum(x, 0) + np.minimum(x, 0) / 2),
    "OCE, exponential": OCE(lambda x: np.expm1(5 * x) / 5),
}
LAWS = {
    "Beta(2, 5)": lambda rng, n: rng.beta(2, 5, n),
    "uniform": lambda rng, n: rng.random(n),
    "rare catastrophe": lambda rng, n: np.where(
        rng.random(n) < 0.01, rng.uniform(0.8, 1, n), rng.beta(2, 20, n)
    ),
}


def certified(measure, totals, method="auto"):
    return certify(totals, measure, total_range=(0, 1), side="upper", method=method)[measure].high


def bare(measure, totals):
    size = len(totals) // 10
    unseen = -1.5 * np.log(ERROR) / len(totals)
    seen = np.append(1.0, downward(totals[:size]))
    dual = measure.dual(Pilot(seen, seen, np.append(unseen, np.full(size, (1 - unseen) / size))))
    others = downward(dual.transform(np.append(1.0, totals[size:])))
    return dual.finish(gaffke.mean(others[1:], others[0], ERROR, upper=True))


def ratios(measure, draw, n):
    """The episodes that the band, our bound on a sorted input, and a bare pilot need, over ours."""

    def width(bound, size):
        samples = (draw(np.random.default_rng(seed), size) for seed in range(DRAWS))
        return np.mean([bound(totals) - measure(totals) for totals in samples])

    def needs(bound, guess):
        return size_for(lambda size: width(bound, size), ours, round(guess * n), within=0.02) / n

    ours = width(lambda totals: certified(measure, totals), n)
    return (
        needs(lambda totals: certified(measure, totals, "band"), 3),
        needs(lambda totals: certified(measure, np.sort(totals)), 1),
        needs(lambda totals: bare(measure, totals), 0.9),
    )


def main(measures=MEASURES):
    for name, measure in measures.items():
        found = [ratios(measure, draw, n) for draw in LAWS.values() for n in (1000, 10_000)]
        peers = ("the band", "ours, sorted", "a bare pilot")
        for peer, values in zip(peers, np.transpose(found), strict=True):
            show(
                f"{name}: {peer}",
                geometric_mean(values),
                note=" ".join(map("{:.2f}".format, values)),
            )
