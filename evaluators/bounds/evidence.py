"""`Evidence`: the numbers that a bound reads."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from evaluators.data.table import Design
from evaluators.data.tails import SubExponential
from mcp_gym.aliases import Floats, Ints


def downward(values: Floats) -> Floats:
    ordered = np.negative(values)
    ordered.sort()
    return np.negative(ordered, out=ordered)


def slack_of(totals: Floats, rounding: float) -> Floats:
    """How far each total may be off, when it is compared with a threshold."""
    return np.asarray(rounding * (totals != np.rint(totals)))  # whole numbers are exact


def with_end(values: Floats, end: float, upper: bool) -> Floats:
    """A sorted sample with the end of its range in its place."""
    return np.concatenate([[end], values] if upper else [values, [end]])


@dataclass(frozen=True, eq=False)
class Evidence:
    """Per-episode estimates and intervals, the range [a, b] of a total, and its declared tail.

    Attributes
    ----------
    anytime
        If the run paid for bounds that hold at every size, their error over that of this look.
    is_clipped
        Whether the range is a bracket on the cost's own quantiles.
    is_forecast
        Whether it stands for a typical sample, and is not one.
    """

    totals: Floats
    low: Floats
    high: Floats
    a: float
    b: float
    tail: SubExponential | None = None
    rounding: float = 0.0
    designs: frozenset[Design] = frozenset({Design.INDEPENDENT})
    anytime: float = 0.0
    is_clipped: bool = False
    is_forecast: bool = False
    memo: dict[Any, Any] = field(default_factory=dict, init=False)

    @property
    def n(self) -> int:
        return len(self.totals)

    @cached_property
    def ranked(self) -> Floats:
        return downward(self.totals)

    @cached_property
    def highs(self) -> Floats:
        return self.ranked if self.high is self.totals else downward(self.high)

    @cached_property
    def lows(self) -> Floats:
        return self.ranked if self.low is self.totals else downward(self.low)

    def side(self, upper: bool) -> tuple[Floats, float]:
        """The sorted values and the end of the range that one side's bound reads."""
        return (self.highs, self.b) if upper else (self.lows, self.a)

    def hull(self, points: bool = False) -> "Evidence":
        """As if the range reached no further than the intervals, or than the estimates alone."""
        low, high = (self.totals, self.totals) if points else (self.low, self.high)
        a, b = float(low.min()), float(high.max())
        result = replace(self, low=low, high=high, a=a, b=b)
        shared = ["ranked"] if points else ["ranked", "lows", "highs"]
        vars(result).update({name: getattr(self, name) for name in shared})
        return result

    def at(self, index: Ints) -> "Evidence":
        return replace(self, totals=self.totals[index], low=self.low[index], high=self.high[index])

    def resized(self, n: int) -> "Evidence":
        """A sample of ``n`` episodes with the same shape, for forecasts."""
        rank = ((np.arange(n) + 0.5) * (self.n / n)).astype(np.intp)
        totals, low, high = self.ranked[rank], self.lows[rank], self.highs[rank]
        return replace(self, totals=totals, low=low, high=high, is_forecast=True)


#: Maps (evidence, error, whether the upper side is wanted) to a bound.
Bound = Callable[[Evidence, float, bool], float]
