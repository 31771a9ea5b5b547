"""Tests on the totals themselves, for episodes that cannot be replayed one by one."""

from collections import deque

import numpy as np

from evaluators.collect.checks import chance
from mcp_gym.aliases import Floats, Ints

_OPENINGS = (8, 24)  # the first totals of each copy that are compared with other copies'
_REMEMBERED_ROWS = 2000
_LATEST = 2000  # totals that are searched for a cycle


def refuse_drift(totals: Floats) -> None:
    """``totals`` are of consecutive episodes that were all stopped by one rule."""
    if len(totals) < 2:
        return
    totals = _rounded(totals)
    if chance.drifts(totals) or chance.is_periodic(totals[-_LATEST:].tolist()):
        raise ValueError(
            "the episodes' totals drift, cycle or come in runs, so they are not independent "
            "draws from one law. Something in the env or the policy changes as it runs, or copies "
            "share their luck; make each reset() start from a fresh random draw"
        )


class CopyTests:
    """Compares the copies of a vector env that cannot be taken apart, a block at a time."""

    def __init__(self) -> None:
        self._rows: deque[Floats] = deque(maxlen=_REMEMBERED_ROWS)
        self._seen: set[object] = set()

    def refuse_repeats(self, block: object, totals: Floats, copies: Ints) -> None:
        if block in self._seen:  # it is being run again, to verify it
            return
        self._seen.add(block)
        self._rows.extend(totals[copies == copy][: max(_OPENINGS)] for copy in np.unique(copies))
        for length in _OPENINGS:
            if count := chance.repeated_rows(self._rows, length):
                raise ValueError(
                    f"copies of the env repeated the same episodes {count} times, so they share a "
                    "random stream that the seed does not reach; give each its own"
                )

    @staticmethod
    def refuse_odd_copy(totals: Floats, copies: Ints) -> None:
        odd = chance.odd_group(_rounded(totals), copies)
        if odd is not None:
            raise ValueError(
                f"copy {odd} of the env gives other totals than the rest, though all should be "
                "alike; build the pool again, or evaluate each kind of copy by itself"
            )


def _rounded(totals: Floats) -> Floats:
    """So that the last bits of equal totals cannot make a pattern."""
    return totals.astype(np.float32)
