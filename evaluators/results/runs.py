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
    worst
        The worst run's estimate.
    worst_bound, chance
        A new run is no worse than ``worst_bound``, with a probability of at least ``chance``.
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
    """The contents of a `RunsComparison`, which describes the fields."""

    algorithms: Mapping[str, tuple[str, ...]]

    @property
    def cells_error(self) -> float:
        """The chance that any run's certificate misses."""
        return spending.for_runs_certificates(1 - self.confidence)

    @property
    def runs_error(self) -> float:
        """The error that is left for a claim about all the runs that an algorithm could make."""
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
        certificates = self.best_known(topic)
        return [certificates[cell] for cell in self.algorithms[name]]

    def across(self, topic: Topic, name: str) -> AcrossRuns:
        """An algorithm's median and worst run, as costs."""
        certificates = self.of_runs(topic, name)
        first = certificates[0]
        is_wanted = topic.signal in self.wanted
        if self.is_single(name):
            median = runs.Interval(first.estimate, first.low, first.high)
            chance = math.nan
        else:
            median = runs.median(certificates, self.runs_error, worse_is_higher=not is_wanted)
            chance = runs.chance_within_worst(len(certificates), self.cells_error)
        if is_wanted:
            worst = min(certificate.estimate for certificate in certificates)
            worst_bound = min(certificate.low for certificate in certificates)
        else:
            worst = max(certificate.estimate for certificate in certificates)
            worst_bound = max(certificate.high for certificate in certificates)
        return AcrossRuns(
            algorithm=name,
            measure=topic.measure,
            runs=len(certificates),
            median=median.estimate,
            low=median.low,
            high=median.high,
            worst=worst,
            worst_bound=worst_bound,
            chance=chance,
            share=first.share,
        )

    def against(self, topic: Topic, first: str, second: str) -> Contest:
        """Every run of one algorithm against every run of another."""
        of_first = self.of_runs(topic, first)
        of_second = self.of_runs(topic, second)
        first_wins = runs.share_lower(
            [certificate.estimate for certificate in of_first],
            [certificate.estimate for certificate in of_second],
        )
        sure_wins = runs.sure_wins(of_first, of_second)
        sure_losses = runs.sure_wins(of_second, of_first)
        if topic.signal in self.wanted:  # then the higher one wins
            first_wins = 1 - first_wins
            sure_wins, sure_losses = sure_losses, sure_wins
        p_value = self._p_value(max(sure_wins, sure_losses), first, second)
        better = None
        if p_value <= self.test_error:
            better = first if sure_wins > sure_losses else second
        pairs = len(of_first) * len(of_second)
        return Contest(
            measure=topic.measure,
            first=first,
            second=second,
            first_wins=first_wins,
            first_surely=sure_wins / pairs,
            second_surely=sure_losses / pairs,
            p_value=p_value,
            better=better,
        )

    def _p_value(self, sure_wins: int, first: str, second: str) -> float:
        """That of so many certain wins for either algorithm, if neither is better."""
        first_runs = len(self.algorithms[first])
        second_runs = len(self.algorithms[second])
        if self.is_single(first) and self.is_single(second):
            return 0.0 if sure_wins else 1.0  # their certificates settle it, or nothing does
        if self.is_single(first) or self.is_single(second):
            return runs.sign_test(sure_wins, first_runs * second_runs)
        return runs.rank_test(sure_wins, first_runs, second_runs)
