"""The concentration inequalities of the two papers, corrected, for totals of a given range.

``width`` is the length of the range, ``m`` the number of episodes and ``share`` the tail's mass.
A radius covers both sides at once.
"""

import math

from evaluators.bounds.search import last_safe

_LARGEST_PROVED = 0.215  # the δ up to which Theorem 11 has a proof


def cvar_radius(width: float, m: float, share: float, error: float) -> float:
    """Theorem 4.4."""
    return width * math.sqrt(2 * math.log(2 * math.e / error) / (m * share))


def wasserstein_radius(width: float, m: float, error: float) -> float:
    """Theorem 4.11 for a Lipschitz constant of 1, by way of the DKW inequality."""
    return width * math.sqrt(math.log(2 / error) / (2 * m))


def variance_radius(width: float, m: int, error: float) -> float:
    """Theorem 4.12, by Hoeffding's inequality for U-statistics."""
    return width * width * math.sqrt(math.log(2 / error) / (8 * (m // 2))) if m > 1 else math.inf


def reduction(estimate: float, m: int, share: float, error: float, upper: bool) -> float:
    """Theorem 11 solved for a CVaR in [0, 1]. The paper has no lower side; this is its mirror."""
    if not upper:
        return estimate - math.sqrt(2 * max(estimate, 0) * math.log(math.e / error) / (share * m))
    rate = -math.log(min(error / 2, _LARGEST_PROVED)) / (share * m)
    slack = math.sqrt(rate / 2) + rate / 3

    def allowed(cvar: float) -> float:
        return estimate + max(math.sqrt(2.4 * cvar * rate), 3 * rate) + cvar * slack - cvar

    return last_safe(allowed, 1.0, min(max(estimate, 0.0), 1.0))
