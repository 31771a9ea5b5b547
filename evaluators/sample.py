"""`CostSample`: what is known of each episode's discounted cost."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evaluators.tails import SubExponential
from mcp_gym import _checks as check
from mcp_gym._types import Bools, Floats, Ints, Range

WHOLE_LINE = (-math.inf, math.inf)
_LARGEST = 1e150  # so that squares stay finite


@dataclass(frozen=True, eq=False)
class CostSample:
    """Independent episodes of one policy, in the order they started.

    Build one with `CostSample.of`.

    Attributes
    ----------
    totals
        Each episode's observed discounted cost, clipped into its interval.
    low, high
        An interval that holds each episode's full cost: a point if the episode was seen to its end.
    lengths
        The steps taken in each episode, or zeros where they are unknown.
    total_range
        The range of an episode's cost, declared or proved.
    tail
        The declared tail of an episode's cost, if any.
    target
        The cost in words.
    assumptions
        Sentences that give each range or tail, and where it came from.
    negated_reward
        Whether the cost is the return with its sign changed.
    sharp_share
        Below 1, only about this worst share of the episodes ran their course.
    rounding
        A bound on the floating-point error of the sums.
    cap
        The cost at which totals were capped, if they were.
    """

    totals: Floats
    low: Floats
    high: Floats
    lengths: Ints
    total_range: Range = WHOLE_LINE
    tail: SubExponential | None = None
    target: str = "the given totals"
    assumptions: tuple[str, ...] = ()
    negated_reward: bool = False
    sharp_share: float = 1.0
    rounding: float = 0.0
    cap: float | None = None

    @classmethod
    def of(
        cls, totals: Any, low: Any = None, high: Any = None, lengths: Any = None, **facts: Any
    ) -> "CostSample":
        """Validate totals and their intervals. ``facts`` are any of the other attributes.

        Examples
        --------
        >>> CostSample.of([1.0, 2.0], high=[1.0, 5.0]).unfinished
        1
        """
        check.integer("the number of episodes", np.size(totals), 0, check.MAX_EPISODES)
        totals = check.vector("totals", totals)
        if max(totals.max(), -totals.min()) > _LARGEST:
            raise ValueError(f"totals must be smaller than {_LARGEST:g} in size; rescale the costs")
        low = totals if low is None else check.floats("low", low)
        high = totals if high is None else check.floats("high", high)
        lengths = np.zeros(len(totals), np.int32) if lengths is None else np.asarray(lengths)
        for name, array in (("low", low), ("high", high), ("lengths", lengths)):
            if array.shape != totals.shape:
                raise ValueError(f"{name} must have shape {totals.shape}, got {array.shape}")
        if lengths.dtype.kind not in "iu" or lengths.min() < 0:
            raise ValueError("lengths must be whole numbers of steps, none negative")
        for i in np.flatnonzero(~((low <= high) & (low < math.inf) & (high > -math.inf)))[:1]:
            raise ValueError(f"episode {i} has the interval [{low[i]}, {high[i]}], which is empty")
        total_range = check.interval("total_range", facts.pop("total_range", None))
        if low is not totals or high is not totals:
            totals = np.clip(totals, low, high)
        return cls(totals, low, high, lengths, **facts).within(total_range)

    def __len__(self) -> int:
        return len(self.totals)

    def __repr__(self) -> str:
        return f"CostSample({len(self):,} episodes, {self.unfinished:,} unfinished)"

    @property
    def unfinished(self) -> int:
        """The number of episodes whose cost is known only to lie in an interval."""
        return int(np.count_nonzero(self.low < self.high))

    def within(self, total_range: Range, first: int = 0) -> "CostSample":
        """The sample under a further range. Episodes are numbered from ``first`` in errors."""
        if total_range == WHOLE_LINE:
            return self
        for i in np.flatnonzero(outside(self.high, self.low, total_range))[:1]:
            point = self.low[i] == self.high[i]
            cost = f"of {self.low[i]:.10g}" if point else f"in [{self.low[i]:g}, {self.high[i]:g}]"
            step = f" at step {self.lengths[i] - 1}" if self.lengths[i] else ""
            raise ValueError(
                f"episode {first + i} has a total cost {cost}{step}, outside total_range="
                f"{total_range}; widen the range, and remember that a cost is a negated reward"
            )
        low, high = (
            max(self.total_range[0], total_range[0]),
            min(self.total_range[1], total_range[1]),
        )
        return self._clipped(low, high, total_range=(min(low, high), high))

    def capped(self, cap: float) -> "CostSample":
        """The sample of min(total, cap)."""
        low, high = self.total_range
        return self._clipped(
            -math.inf,
            cap,
            total_range=(min(low, cap), min(high, cap)),
            cap=cap if self.cap is None else min(cap, self.cap),
            target=f"{self.target}, capped at {cap:g} (a worse episode counts as {cap:g})",
        )

    def _clipped(self, least: float, most: float, **changes: Any) -> "CostSample":
        def clip(values: Floats) -> Floats:
            inside = least <= values.min() and values.max() <= most
            return values if inside else np.clip(values, least, most)

        totals = clip(self.totals)
        low, high = (totals if end is self.totals else clip(end) for end in (self.low, self.high))
        return replace(self, totals=totals, low=low, high=high, **changes)


class GrowingSample:
    """Collects parts of one sample in place, so that no episode is ever held twice."""

    def __init__(self) -> None:
        self._columns: list[Any] = [np.empty(0), np.empty(0), np.empty(0), np.empty(0, np.int32)]
        self._facts: CostSample | None = None
        self._points = True
        self.size = 0

    def reserve(self, episodes: int) -> None:
        if episodes > len(self._columns[0]):
            for index, old in enumerate(self._columns):
                self._columns[index] = np.empty(episodes, old.dtype)
                self._columns[index][: self.size] = old[: self.size]

    def put(self, first: int, part: CostSample) -> None:
        """Place a part. Parts may come in any order, but must leave no gap by the next `view`."""
        arrays = (part.totals, part.low, part.high, part.lengths)
        for column, array in zip(self._columns, arrays, strict=True):
            column[first : first + len(part)] = array
        self._points &= not part.unfinished
        self.size += len(part)
        earlier = self._facts or part
        share = min(part.sharp_share, earlier.sharp_share)
        rounding = max(part.rounding, earlier.rounding)
        self._facts = replace(part, sharp_share=share, rounding=rounding)

    def view(self, skip: int = 0) -> CostSample:
        """The episodes so far, less the first ``skip``."""
        totals, low, high, lengths = (column[skip : self.size] for column in self._columns)
        low, high = (totals, totals) if self._points else (low, high)
        assert self._facts is not None
        return replace(self._facts, totals=totals, low=low, high=high, lengths=lengths)


def loosened(bounds: Range) -> Range:
    """A range widened by what single-precision rounding can add to a value inside it."""
    floor = 1e-15 * max((abs(end) for end in bounds if math.isfinite(end)), default=0.0)
    low, high = bounds
    return low - abs(low) * 2.0**-22 - floor, high + abs(high) * 2.0**-22 + floor


def outside(high: Floats, low: Floats, bounds: Range) -> Bools:
    """Which intervals miss a range by more than rounding."""
    least, most = loosened(bounds)
    return (high < least) | (low > most)


def span(bounds: Range) -> str:
    """A range in words, such as "within [0, 1]" or "exactly 1"."""
    low, high = (f"{end + 0.0:.6g}" for end in bounds)
    return f"exactly {low}" if bounds[0] == bounds[1] else f"within [{low}, {high}]"
