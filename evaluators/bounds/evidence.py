"""`Evidence`: the numbers that a bound reads."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from evaluators.bounds import binomial
from evaluators.data.tails import SubExponential
from mcp_gym.aliases import Floats, Ints, Range


def downward(values: Floats) -> Floats:
    """A copy, sorted from the worst cost to the best. It makes one array, since n may be 10⁸."""
    ordered = np.negative(values)
    ordered.sort()
    return np.negative(ordered, out=ordered)


def with_end(values: Floats, end: float, upper: bool) -> Floats:
    """A sample that is sorted downward, with one end of its range in its place."""
    return np.concatenate([[end], values] if upper else [values, [end]])


def rounding_of(totals: Floats, rounding: float) -> Floats:
    """How far each total may be off, when it is compared with a threshold."""
    is_whole = totals == np.rint(totals)  # a whole number is taken to be exact
    return np.where(is_whole, 0.0, rounding)


@dataclass(frozen=True, eq=False)
class Evidence:
    """A sample of independent episodes, and what is known of their law.

    Attributes
    ----------
    totals, low, high
        For each episode, its total as seen and an interval that holds its full total. When every
        episode is finished, the three may be one array.
    a, b
        The range of a total. Either end may be infinite.
    tail
        The declared tail of a total, if there is one.
    rounding
        The most by which floating point can have moved any total.
    anytime
        The error of a bound that holds at every sample size, as a multiple of the error of one for
        this size alone. It is 0 if the run kept no error for such bounds.
    is_clipped
        Whether the range is a bracket on the cost's own quantiles.
    is_forecast
        Whether it stands for a typical sample, and is not one.
    resampled
        Each measure's values on the bootstrap's resamples, kept for the second side.
    """

    totals: Floats
    low: Floats
    high: Floats
    a: float
    b: float
    tail: SubExponential | None = None
    rounding: float = 0.0
    anytime: float = 0.0
    is_clipped: bool = False
    is_forecast: bool = False
    resampled: dict[Hashable, list[float]] = field(default_factory=dict, init=False)

    @property
    def n(self) -> int:
        return len(self.totals)

    @cached_property
    def ranked(self) -> Floats:
        """``totals``, sorted downward."""
        return downward(self.totals)

    @cached_property
    def highs(self) -> Floats:
        """``high``, sorted downward."""
        return self.ranked if self.high is self.totals else downward(self.high)

    @cached_property
    def lows(self) -> Floats:
        """``low``, sorted downward."""
        return self.ranked if self.low is self.totals else downward(self.low)

    def side(self, upper: bool) -> tuple[Floats, float]:
        """The sorted values and the end of the range that one side's bound reads."""
        if upper:
            return self.highs, self.b
        return self.lows, self.a

    def quantile_bracket(self, share: float, error: float) -> Range:
        """Bounds on the quantile with ``share`` of the law above it. ``error`` is for each."""
        low = binomial.quantile(self.lows, self.a, share, error, upper=False)
        high = binomial.quantile(self.highs, self.b, share, error, upper=True)
        return low, high

    def without_unseen(self) -> "Evidence":
        """As if the range reached no further than the episodes' intervals."""
        result = replace(self, a=float(self.low.min()), b=float(self.high.max()))
        result._reuse_sorted(self.ranked, lows=self.lows, highs=self.highs)
        return result

    def as_finished(self) -> "Evidence":
        """As if each total as seen were the episode's full total."""
        result = replace(self, low=self.totals, high=self.totals)
        result._reuse_sorted(self.ranked, lows=self.ranked, highs=self.ranked)
        return result

    def at(self, rows: Ints) -> "Evidence":
        """The episodes in these rows."""
        return replace(self, totals=self.totals[rows], low=self.low[rows], high=self.high[rows])

    def resized(self, n: int) -> "Evidence":
        """A sample of ``n`` episodes at evenly spaced quantiles of this one, for forecasts."""
        ranks = ((np.arange(n) + 0.5) * (self.n / n)).astype(np.intp)
        return replace(
            self,
            totals=self.ranked[ranks],
            low=self.lows[ranks],
            high=self.highs[ranks],
            is_forecast=True,
        )

    def _reuse_sorted(self, ranked: Floats, *, lows: Floats, highs: Floats) -> None:
        """Fill the cached properties, so that a large sample is sorted only once."""
        vars(self).update(ranked=ranked, lows=lows, highs=highs)


#: Maps (evidence, error, upper) to a bound.
Bound = Callable[[Evidence, float, bool], float]
