"""Tests on the totals themselves, for episodes that cannot be replayed one by one.

These catch an env or a policy that changes as it runs, and copies of a native vector env that share
their luck or should be alike and are not. No slower way would help, so each refuses the run.
"""

from collections import deque
from collections.abc import Hashable

import numpy as np

from evaluators.collect.checks import independence
from mcp_gym.aliases import Floats, Ints

#: How many of each copy's first totals in a block are compared with other copies'. The shorter
#: serves small blocks, and the longer serves totals that take few values.
_OPENING_LENGTHS = (8, 24)
_MOST_OPENINGS_KEPT = 2000
#: The search for a cycle is quadratic, so it reads only this many of the latest totals.
_MOST_TOTALS_FOR_CYCLES = 2000


def refuse_drift(totals: Floats) -> None:
    """Refuse totals that drift or cycle. They must be consecutive, and stopped by one rule."""
    if len(totals) < 2:
        return
    totals = _rounded(totals)
    latest = totals[-_MOST_TOTALS_FOR_CYCLES:].tolist()
    if independence.drifts(totals) or independence.is_periodic(latest):
        raise ValueError(
            "the episodes' totals drift, cycle or come in runs, so they are not independent "
            "draws from one law. Something in the env or the policy changes as it runs, or copies "
            "share their luck; make each reset() start from a fresh random draw"
        )


class CopyTests:
    """Compares the copies of a native vector env, a block at a time.

    In each method, ``copies`` says which copy gave each of the ``totals``.
    """

    def __init__(self) -> None:
        self._openings: deque[Floats] = deque(maxlen=_MOST_OPENINGS_KEPT)
        self._blocks_seen: set[Hashable] = set()

    def refuse_repeats(self, block: Hashable, totals: Floats, copies: Ints) -> None:
        """Refuse copies that give the same totals in the same order, in this block or before."""
        if block in self._blocks_seen:  # it is being run again, to verify it
            return
        self._blocks_seen.add(block)
        for copy in np.unique(copies):
            self._openings.append(totals[copies == copy][: max(_OPENING_LENGTHS)])
        for length in _OPENING_LENGTHS:
            repeats = independence.repeated_rows(self._openings, length)
            if repeats:
                raise ValueError(
                    f"copies of the env repeated the same episodes {repeats} times, so they share "
                    "a random stream that the seed does not reach; give each its own"
                )

    @staticmethod
    def refuse_odd_copy(totals: Floats, copies: Ints) -> None:
        """Refuse a copy whose totals are unlike the rest, where any copy may take any episode."""
        odd = independence.odd_group(_rounded(totals), copies)
        if odd is not None:
            raise ValueError(
                f"copy {odd} of the env gives other totals than the rest, though all should be "
                "alike; build the pool again, or evaluate each kind of copy by itself"
            )


def _rounded(totals: Floats) -> Floats:
    """So that the last bits of equal totals cannot make a pattern."""
    return totals.astype(np.float32)
