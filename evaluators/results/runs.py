"""`RunsFindings`: what the certificates of some training runs show of their algorithms."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

from evaluators.inference import runs, spending
from evaluators.inference.certificates import Certificate
from evaluators.inference.differences import Topic
from evaluators.measures import Measure
from evaluators.results.grid import Grid


class AcrossRuns(NamedTuple):
    """One algorithm's measure, over its training runs.

    Attributes
    ----------
    median, low, high
        The median run's estimate, and an interval that holds the median over all possible runs.
        It has the comparison's confidence by itself. For a single policy, its certificate.
    worst, worst_bound, chance
        The worst run's estimate, and a value that a new run is no worse than, with at least this
        chance.
    share
        If it is not 0, each run's cost is clipped by this share.
    """

    algorithm: str
    measure: Measure
    runs: int
    median: float
    low: float
    high: float
    worst: float
    worst_bound: float
    chance: float
    share: float

    def negated(self) -> "AcrossRuns":
        """The same for the negated cost, which is the return."""
        return self._replace(
            median=0.0 - self.median,
            low=0.0 - self.high,
            high=0.0 - self.low,
            worst=0.0 - self.worst,
            worst_bound=0.0 - self.worst_bound,
        )


class Contest(NamedTuple):
    """Two algorithms in one measure.

    Attributes
    ----------
    first_wins
        The share of pairs of runs, one of each, in which that of ``first`` has the better estimate.
    first_surely, second_surely
        The shares of those pairs in which each is certainly better. More episodes raise them.
    p_value
        Of an exact test on the certain wins: a permutation test, or against a single policy a sign
        test. Estimates would not do, since they miss rare catastrophes.
    better
        The better one, if the test passes after allowing for the number of pairs, or else None.
    """

    measure: Measure
    first: str
    second: str
    first_wins: float
    first_surely: float
    second_surely: float
    p_value: float
    better: str | None


@dataclass(frozen=True, eq=False, repr=False)
class RunsFindings(Grid):
    """`RunsComparison` describes each field."""

    algorithms: Mapping[str, tuple[str, ...]]

    @property
    def cells_error(self) -> float:
        """The chance that any run's certificate misses."""
        return spending.for_runs_certificates(1 - self.confidence)

    @property
    def runs_error(self) -> float:
        """What is left for a claim about the runs that were not made."""
        return 1 - self.confidence - self.cells_error

    @property
    def pairs(self) -> list[tuple[str, str]]:
        return list(combinations(self.algorithms, 2))

    @property
    def test_error(self) -> float:
        """The p-value that each contest must reach, for those in one measure to hold together."""
        return self.runs_error / max(len(self.pairs), 1)

    def is_single(self, name: str) -> bool:
        """Whether this is one fixed policy, and no sample of runs."""
        return self.algorithms[name] == (name,)

    def of_runs(self, topic: Topic, name: str) -> list[Certificate]:
        """The certificates of an algorithm's runs, as costs."""
        if name not in self.algorithms:
            raise KeyError(f"there is no {name!r}; there are {', '.join(self.algorithms)}")
        found = self.best_known(topic)
        return [found[cell] for cell in self.algorithms[name]]

    def across(self, topic: Topic, name: str) -> AcrossRuns:
        """As a cost."""
        found, is_wanted = self.of_runs(topic, name), topic.signal in self.wanted
        median = runs.median(found, self.runs_error, worse_is_higher=not is_wanted)
        chance = runs.chance_within_worst(len(found), self.cells_error)
        if self.is_single(name):
            median = runs.Interval(found[0].estimate, found[0].low, found[0].high)
            chance = math.nan
        worst = max(c.estimate for c in found), max(c.high for c in found)
        if is_wanted:
            worst = min(c.estimate for c in found), min(c.low for c in found)
        return AcrossRuns(name, topic.measure, len(found), *median, *worst, chance, found[0].share)

    def against(self, topic: Topic, first: str, second: str) -> Contest:
        one, other = self.of_runs(topic, first), self.of_runs(topic, second)
        share = runs.share_lower([c.estimate for c in one], [c.estimate for c in other])
        wins, losses = runs.sure_wins(one, other), runs.sure_wins(other, one)
        if topic.signal in self.wanted:
            share, wins, losses = 1 - share, losses, wins
        most, pairs = max(wins, losses), len(one) * len(other)
        if self.is_single(first) and self.is_single(second):
            p_value = 0.0 if most else 1.0  # their certificates settle it, or nothing does
        elif self.is_single(first) or self.is_single(second):
            p_value = runs.sign_test(most, pairs)
        else:
            p_value = runs.rank_test(most, len(one), len(other))
        better = None
        if p_value <= self.test_error:
            better = first if wins > losses else second
        surely = wins / pairs, losses / pairs
        return Contest(topic.measure, first, second, share, *surely, p_value, better)
