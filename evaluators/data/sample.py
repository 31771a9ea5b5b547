"""`CostSample`: one signal of an episode table, with what is known of its law."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from evaluators.data.assumptions import Assumption
from evaluators.data.decisions import Course
from evaluators.data.ranges import WHOLE_LINE, outside, remedy_for_range
from evaluators.data.table import COST, EpisodeTable, Intervals
from evaluators.data.tails import SubExponential
from mcp_gym import checks as check
from mcp_gym.aliases import Floats, Ints, Range

_LARGEST = 1e150  # so that squares stay finite


class Kind(str, Enum):
    """What a signal is to the user."""

    RETURN = "return"
    COST = "cost"
    EVENT = "event"


@dataclass(frozen=True, eq=False)
class CostSample:
    """Independent episodes of one policy, in the order of their ids.

    Build one with `CostSample.of`.

    Attributes
    ----------
    table, signal
        The episodes, and the name of the column that holds this cost.
    total_range
        The range of an episode's cost, declared or proved.
    tail
        The declared tail of an episode's cost, if any.
    target
        The cost in words.
    premises
        Each range, tail or other thing assumed, and where it came from.
    negated_reward, is_event
        Whether the cost is the return with its sign changed, or is 1 if an event happened.
    sharp_share
        Below 1, only about this worst share of the episodes ran their course.
    rounding
        A bound on the floating-point error of the sums.
    cap
        The cost at which totals were capped, if they were.
    course
        If another policy ran the episodes: each step's ratio, and the cost so far.
    """

    table: EpisodeTable
    signal: str = COST
    total_range: Range = WHOLE_LINE
    tail: SubExponential | None = None
    target: str = "the given totals"
    premises: tuple[Assumption, ...] = ()
    negated_reward: bool = False
    is_event: bool = False
    sharp_share: float = 1.0
    rounding: float = 0.0
    cap: float | None = None
    course: Course | None = None

    @classmethod
    def of(
        cls,
        totals: ArrayLike,
        low: ArrayLike | None = None,
        high: ArrayLike | None = None,
        lengths: ArrayLike | None = None,
        *,
        first: int = 0,
        total_range: Range | None = None,
        assumptions: Iterable[Assumption | str] = (),
        **facts: Any,
    ) -> "CostSample":
        """Validate totals and their intervals.

        ``first`` is the id of the first episode, and ``facts`` are any of the other attributes.

        Examples
        --------
        >>> CostSample.of([1.0, 2.0], high=[1.0, 5.0]).unfinished
        1
        """
        column = _checked_intervals(totals, low, high)
        count = len(column.totals)
        steps = np.zeros(count, np.int32) if lengths is None else np.asarray(lengths)
        table = EpisodeTable(range(first, first + count), steps, {COST: column})
        if steps.dtype.kind not in "iu" or steps.min() < 0:
            raise ValueError("lengths must be whole numbers of steps, none negative")
        premises = tuple(
            Assumption.stated(item) if isinstance(item, str) else item for item in assumptions
        )
        sample = cls(table, premises=premises, **facts)
        return sample.within(check.interval("total_range", total_range))

    @classmethod
    def joined(cls, parts: Sequence["CostSample"]) -> "CostSample":
        """One sample from consecutive parts of it."""
        if len(parts) == 1:
            return parts[0]
        return replace(
            parts[0],
            table=EpisodeTable.joined([part.table for part in parts]),
            sharp_share=min(part.sharp_share for part in parts),
            rounding=max(part.rounding for part in parts),
        )

    def __len__(self) -> int:
        return len(self.table)

    def __repr__(self) -> str:
        kind = "episodes" if self.weights is None else "weighted episodes"
        return f"CostSample({len(self):,} {kind}, {self.unfinished:,} unfinished)"

    @property
    def kind(self) -> Kind:
        if self.is_event:
            return Kind.EVENT
        return Kind.RETURN if self.negated_reward else Kind.COST

    @property
    def ids(self) -> range:
        """Each episode's number in its run."""
        return self.table.ids

    @property
    def totals(self) -> Floats:
        """Each episode's observed discounted cost, clipped into its interval."""
        return self.table.signals[self.signal].totals

    @property
    def low(self) -> Floats:
        """The least that each episode's full cost can be."""
        return self.table.signals[self.signal].low

    @property
    def high(self) -> Floats:
        """The most that each episode's full cost can be."""
        return self.table.signals[self.signal].high

    @property
    def lengths(self) -> Ints:
        """The steps taken in each episode, or zeros where they are unknown."""
        return self.table.lengths

    @property
    def weights(self) -> Floats | None:
        """Each episode's importance weight, if another policy ran the episodes."""
        return self.table.weights

    @property
    def assumptions(self) -> tuple[str, ...]:
        """The premises, as sentences."""
        return tuple(map(str, self.premises))

    @property
    def unfinished(self) -> int:
        """The number of episodes whose cost is known only to lie in an interval."""
        return int(np.count_nonzero(self.low < self.high))

    def within(self, total_range: Range) -> "CostSample":
        """The sample under a further range."""
        if total_range == WHOLE_LINE:
            return self
        beyond = outside(self.high, self.low, total_range)
        if beyond.any():
            episode = self._described(int(beyond.argmax()))
            remedy = remedy_for_range("return_range", total_range, self.negated_reward)
            raise ValueError(f"{episode}, outside total_range={total_range}{remedy}")
        low = max(self.total_range[0], total_range[0])
        high = min(self.total_range[1], total_range[1])
        # Two ranges that meet only up to rounding may leave ``low`` just above ``high``.
        return replace(self._clipped(low, high), total_range=(min(low, high), high))

    def capped(self, cap: float) -> "CostSample":
        """The sample of min(total, cap)."""
        low, high = self.total_range
        return replace(
            self._clipped(-math.inf, cap),
            total_range=(min(low, cap), min(high, cap)),
            cap=cap if self.cap is None else min(cap, self.cap),
            target=f"{self.target}, capped at {cap:g} (a worse episode counts as {cap:g})",
        )

    def weighted(self, course: Course) -> "CostSample":
        """The same episodes, as evidence on another policy."""
        table = replace(self.table, weights=course.decisions.weights)
        return replace(self, table=table, course=course)

    def _described(self, row: int) -> str:
        low, high = self.low[row], self.high[row]
        length = self.lengths[row]
        cost = f"of {low:.10g}" if low == high else f"in [{low:g}, {high:g}]"
        step = f" at step {length - 1}" if length else ""
        return f"episode {self.ids[row]} has a total cost {cost}{step}"

    def _clipped(self, least: float, most: float) -> "CostSample":
        def clip(values: Floats) -> Floats:
            inside = least <= values.min() and values.max() <= most
            return values if inside else np.clip(values, least, most)

        totals = clip(self.totals)
        # Complete episodes share one array for all three, which saves memory and later work.
        low = totals if self.low is self.totals else clip(self.low)
        high = totals if self.high is self.totals else clip(self.high)
        signals = {**self.table.signals, self.signal: Intervals(totals, low, high)}
        return replace(self, table=replace(self.table, signals=signals))


def _checked_intervals(
    values: ArrayLike, lows: ArrayLike | None, highs: ArrayLike | None
) -> Intervals:
    check.integer("the number of episodes", np.size(values), 0, check.MAX_EPISODES)
    totals = check.vector("totals", values)
    if max(totals.max(), -totals.min()) > _LARGEST:
        raise ValueError(f"totals must be smaller than {_LARGEST:g} in size; rescale the costs")
    low = totals if lows is None else check.floats("low", lows)
    high = totals if highs is None else check.floats("high", highs)
    if low is totals and high is totals:
        return Intervals(totals, totals, totals)
    for name, array in (("low", low), ("high", high)):
        if array.shape != totals.shape:
            raise ValueError(f"{name} must have shape {totals.shape}, got {array.shape}")
    empty = ~((low <= high) & (low < math.inf) & (high > -math.inf))
    if empty.any():
        row = int(empty.argmax())
        raise ValueError(
            f"episode {row} has the interval [{low[row]}, {high[row]}], which is empty"
        )
    return Intervals(np.clip(totals, low, high), low, high)
