"""The concentration inequalities of the two papers, corrected, for totals of a given range.

``width`` is the length of the range, and ``n`` the number of episodes. A radius is a distance from
the estimate that the truth is within, on both sides at once, but for a chance of ``error``.

Proofs: docs/papers.md, "Proofs of the corrections".
"""

import math

from evaluators.bounds.search import last_safe

#: The largest δ at which Theorem 11 has a proof.
_LARGEST_PROVED_DELTA = 0.215


def cvar_radius(width: float, n: int, share: float, error: float) -> float:
    """Paper A's Theorem 4.4: width·√(2·ln(2e/δ)/(nβ))."""
    return width * math.sqrt(2 * math.log(2 * math.e / error) / (n * share))


def wasserstein_radius(width: float, n: int, error: float) -> float:
    """Paper A's Theorem 4.11, for a Lipschitz constant of 1: width·√(ln(2/δ)/2n)."""
    return width * math.sqrt(math.log(2 / error) / (2 * n))


def variance_radius(width: float, n: int, error: float) -> float:
    """Paper A's Theorem 4.12: width²·√(ln(2/δ)/(8⌊n/2⌋)), which is infinite for one episode."""
    pairs = n // 2
    if not pairs:
        return math.inf
    return width * width * math.sqrt(math.log(2 / error) / (8 * pairs))


def reduction(estimate: float, n: int, share: float, error: float, upper: bool) -> float:
    """Bound the CVaR of a cost in [0, 1] from its estimate Ĉ, by paper B's Theorem 11.

    Returns
    -------
    float
        The upper bound is the largest C with C ≤ Ĉ + max(√(2.4·C·r), 3r) + C·(√(r/2) + r/3), where
        r = ln(2/δ)/(nβ). The paper has no lower bound. Ours is Ĉ − √(2Ĉ·ln(e/δ)/(nβ)).
    """
    if not upper:
        return estimate - math.sqrt(2 * max(estimate, 0) * math.log(math.e / error) / (share * n))
    papers_delta = min(error / 2, _LARGEST_PROVED_DELTA)  # the theorem fails with twice its δ
    rate = -math.log(papers_delta) / (share * n)
    slack = math.sqrt(rate / 2) + rate / 3

    def room(cvar: float) -> float:
        """At most 0 where the inequality rules this CVaR out."""
        return estimate + max(math.sqrt(2.4 * cvar * rate), 3 * rate) + cvar * slack - cvar

    return last_safe(room, safe=1.0, unsafe=min(max(estimate, 0.0), 1.0))
