"""Random numbers that are a hash of (an episode's seed, its step), for many episodes at once.

An episode then gets the same draws alone as beside any others. The hash is SplitMix64's.
"""

import math
from typing import TypeVar

import numpy as np

from mcp_gym.aliases import Floats, Ints, Keys
from mcp_gym.sampling import BITS

#: SplitMix64's step between counters: 2⁶⁴ over the golden ratio, which is odd.
GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_MIX_1 = np.uint64(0xBF58476D1CE4E5B9)
_MIX_2 = np.uint64(0x94D049BB133111EB)

_Counter = TypeVar("_Counter", np.uint64, Keys)


def mixed(counter: _Counter) -> _Counter:
    """Hash each counter to 64 random bits. numba also compiles this, for one counter."""
    counter = (counter ^ (counter >> np.uint64(30))) * _MIX_1
    counter = (counter ^ (counter >> np.uint64(27))) * _MIX_2
    return counter ^ (counter >> np.uint64(31))


class Noise:
    """One step's draws for some episodes. The first axis of every ``size`` is the episode."""

    def __init__(self, seeds: Keys, steps: Ints) -> None:
        self._keys = mixed(seeds + steps.astype(np.uint64) * GOLDEN)
        self._used = 0

    def random(self, size: tuple[int, ...]) -> Floats:
        """Uniform draws from [0, 1)."""
        count = math.prod(size[1:])
        draw_numbers = np.arange(self._used + 1, self._used + 1 + count, dtype=np.uint64)
        self._used += count
        bits = mixed(self._keys[:, None] + draw_numbers * GOLDEN) >> np.uint64(64 - BITS)
        draws: Floats = bits.reshape(size) * 2.0**-BITS
        return draws

    def normal(self, loc: float, scale: float, size: tuple[int, ...]) -> Floats:
        """Normal draws, by the Box–Muller transform."""
        radius = np.sqrt(-2 * np.log1p(-self.random(size)))
        draws: Floats = loc + scale * radius * np.cos(2 * np.pi * self.random(size))
        return draws
