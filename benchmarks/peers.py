"""The peers' intervals for CVaR at 0.95, and the episodes that they need to match a width.

The tail-truncated Berk–Jones band is the one of Snell et al., Quantile Risk Control (2023): equal
Beta levels over the tail's ranks, calibrated exactly. That is ``method="band"``.
"""

import numpy as np

from evaluators import CostSample, CVaR, certify

TAIL = CVaR(0.95)


def mean_width(pool, n, method, total_range, draws=40):
    """The mean two-sided 95% width over samples of ``n`` from a pool of intervals."""
    rng = np.random.default_rng(n)
    widths = []
    for _ in range(max(min(draws, 2_000_000 // n), 4)):
        chosen = rng.integers(len(pool), size=n)
        sample = CostSample.of(pool.totals[chosen], pool.low[chosen], pool.high[chosen])
        widths.append(certify(sample, TAIL, total_range=total_range, method=method)[TAIL].width())
    return float(np.mean(widths))


def size_for(width_at, width, start, within=0.004):
    """The n at which a falling ``width_at(n)`` equals ``width``, by secant steps on log scales."""
    n = start
    current = width_at(start)
    power = 0.7
    for _ in range(12):
        if abs(current / width - 1) < within:
            break
        following = max(round(n * np.clip((current / width) ** (1 / power), 0.2, 5)), 2)
        reached = width_at(following)
        if abs(np.log(following / n)) > 0.2:
            power = np.clip(np.log(current / reached) / np.log(following / n), 0.3, 1.0)
        n = following
        current = reached
    return n * (current / width) ** (1 / power)
