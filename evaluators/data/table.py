"""The episode table: a row for each episode, and a column of intervals for each signal."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mcp_gym.aliases import Floats, Ints

#: The name of the signal when there is only one.
COST = "cost"


class Intervals(NamedTuple):
    """One signal's observed totals, and for each an interval that holds the full total.

    When every episode is complete, the three are one array.
    """

    totals: Floats
    low: Floats
    high: Floats

    @property
    def are_points(self) -> bool:
        return self.low is self.totals and self.high is self.totals

    @classmethod
    def joined(cls, parts: Sequence["Intervals"]) -> "Intervals":
        totals = np.concatenate([part.totals for part in parts])
        if all(part.are_points for part in parts):
            return cls(totals, totals, totals)
        low = np.concatenate([part.low for part in parts])
        high = np.concatenate([part.high for part in parts])
        return cls(totals, low, high)

    def without_first(self, count: int) -> "Intervals":
        totals = self.totals[count:]
        if self.are_points:
            return Intervals(totals, totals, totals)
        return Intervals(totals, self.low[count:], self.high[count:])


@dataclass(frozen=True, eq=False)
class EpisodeTable:
    """Episodes in the order of their ids.

    Attributes
    ----------
    ids
        Each episode's number in its run. With the run's seed, it fixes the episode.
    lengths
        The steps taken in each episode, or zeros where they are unknown.
    signals
        Each signal's intervals, by name.
    weights
        Each episode's importance weight, if another policy ran the episodes.
    look_share
        How it was stopped: the share of the error that a look at just these episodes may spend. It
        is 1 if their number was fixed in advance, and less if the run could have stopped elsewhere.
    anytime_share
        The share that the run kept for bounds that hold at every number of episodes, if any.
    """

    ids: range
    lengths: Ints
    signals: Mapping[str, Intervals]
    weights: Floats | None = None
    look_share: float = 1.0
    anytime_share: float = 0.0

    def __post_init__(self) -> None:
        for intervals in self.signals.values():
            columns = {**intervals._asdict(), "lengths": self.lengths, "weights": self.weights}
            for name, column in columns.items():
                if column is not None and column.shape != (len(self),):
                    raise ValueError(f"{name} must have shape ({len(self)},), got {column.shape}")

    def __len__(self) -> int:
        return len(self.ids)

    @classmethod
    def joined(cls, parts: Sequence["EpisodeTable"]) -> "EpisodeTable":
        """One table from consecutive parts of it."""
        first = parts[0]
        weights = [part.weights for part in parts if part.weights is not None]
        return replace(
            first,
            ids=range(first.ids.start, parts[-1].ids.stop),
            lengths=np.concatenate([part.lengths for part in parts]),
            signals={
                name: Intervals.joined([part.signals[name] for part in parts])
                for name in first.signals
            },
            weights=np.concatenate(weights) if weights else None,
        )

    def without_first(self, count: int) -> "EpisodeTable":
        return replace(
            self,
            ids=self.ids[count:],
            lengths=self.lengths[count:],
            signals={name: column.without_first(count) for name, column in self.signals.items()},
            weights=None if self.weights is None else self.weights[count:],
        )
