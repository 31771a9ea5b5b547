"""`ComparisonFindings`: the differences between policies, and their answer to any margins."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations

import numpy as np

from evaluators.inference import spending
from evaluators.inference.certificates import Verdict, at_most, overall
from evaluators.inference.differences import Contrast, Difference, Topic, difference
from evaluators.inference.margins import errors_by_topic
from evaluators.inference.request import evidence_of
from evaluators.results.grid import Grid
from mcp_gym.aliases import Ints

Pair = tuple[str, str]


@dataclass(frozen=True, eq=False, repr=False)
class ComparisonFindings(Grid):
    """`Comparison` describes each field."""

    paired: bool = True
    margins: Mapping[Topic, float] = field(default_factory=dict)
    more_episodes: int | None = None

    @property
    def pairs(self) -> list[Pair]:
        return list(combinations(self.reports, 2))

    @cached_property
    def found(self) -> dict[Topic, dict[Pair, Difference]]:
        """Each topic's differences, as costs, for each of `pairs`."""
        own = spending.for_own_reports(is_paired=self.paired, has_margins=bool(self.margins))
        error = (1 - self.confidence) * (1 - own) * self.first.sample.table.look_share
        requests = {topic.signal: self.signal(topic).request for topic in self.topics}
        errors = errors_by_topic(requests, self.margins, error)
        return {topic: self._differences(topic, errors[topic]) for topic in self.topics}

    def between(self, topic: Topic, first: str, second: str) -> Difference:
        """The difference as a cost, for two policies in either order."""
        for name in (first, second):
            if name not in self.reports:
                raise KeyError(f"there is no policy {name!r}; there are {', '.join(self.reports)}")
        if first == second:
            raise KeyError(f"a difference needs two policies, but both are {first!r}")
        found = self.found[topic]
        return found[first, second] if (first, second) in found else found[second, first].swapped()

    def best_difference(self, topic: Topic, first: str, second: str) -> Difference:
        """The clipped difference where the true one is infinite."""
        found = self.between(topic, first, second)
        return found.clipped or found

    def ranked(self, topic: Topic) -> list[str]:
        """The policies by their estimates, with the best first."""
        found = self.clipped(topic) or self.certificates(topic)
        is_wanted = topic.signal in self.wanted
        return sorted(found, key=lambda name: found[name].estimate, reverse=is_wanted)

    def worsening(self, topic: Topic) -> Difference:
        """How much worse the first policy is than the second."""
        found = self.found[topic][self.pairs[0]]
        return found.negated() if topic.signal in self.wanted else found

    @property
    def verdicts(self) -> dict[Topic, Verdict]:
        worsenings = {topic: self.worsening(topic) for topic in self.margins}
        return {
            topic: at_most(found.low, found.high, self.margins[topic])
            for topic, found in worsenings.items()
        }

    @property
    def verdict(self) -> Verdict | None:
        """The answer to the margins, if there are any."""
        return overall(self.verdicts.values()) if self.margins else None

    @property
    def main_signal(self) -> str:
        """That of the first margin which did not pass, or of the first margin, or the first."""
        unmet = [topic for topic, answer in self.verdicts.items() if answer is not Verdict.PASS]
        return [*unmet, *self.margins, *self.topics][0].signal

    def most_different(self, pair: Pair, signal: str, count: int) -> Ints:
        """The places of the episodes whose totals differ most. In a gate, the worsened ones."""
        one, other = (self.reports[name].signals[signal].sample for name in pair)
        # The least that the totals differ, so that an unfinished episode shows no false gap.
        above, below = one.low - other.high, other.low - one.high
        gaps = np.maximum(above, below)
        if self.margins and pair == self.pairs[0]:
            gaps = below if signal in self.wanted else above
        places = np.argsort(-gaps, kind="stable")[:count]
        return places[gaps[places] > 0]

    def _differences(self, topic: Topic, error: float) -> dict[Pair, Difference]:
        """Where the true difference is infinite by construction, the clipped one has the error."""
        own, clipped = self.certificates(topic), self.clipped(topic)
        is_wanted = topic.signal in self.wanted
        share = max(found.share for found in (clipped or own).values())
        contrast = self._contrast(topic, error, share) if error else None
        if clipped is None:
            return {pair: difference(contrast, own, *pair, is_wanted) for pair in self.pairs}
        return {
            pair: difference(None, own, *pair, is_wanted)._replace(
                clipped=difference(contrast, clipped, *pair, is_wanted)
            )
            for pair in self.pairs
        }

    def _contrast(self, topic: Topic, error: float, share: float) -> Contrast | None:
        request = self.signal(topic).request
        if request.method == "bootstrap":
            return None
        evidence = {
            name: evidence_of(report.signals[topic.signal].sample)
            for name, report in self.reports.items()
        }
        can_pass = topic.signal not in self.wanted if topic in self.margins else None
        return Contrast(request, topic.measure, evidence, error, self.paired, share, can_pass)
