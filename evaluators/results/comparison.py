"""`ComparisonFindings`: the differences between policies, and their answer to any margins."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations

import numpy as np

from evaluators.inference.certificates import Verdict, at_most, overall
from evaluators.inference.differences import Contrast, Difference, Topic, difference
from evaluators.inference.margins import errors_of_differences
from evaluators.inference.request import evidence_of
from evaluators.results.grid import Grid
from mcp_gym.aliases import Ints

Pair = tuple[str, str]


@dataclass(frozen=True, eq=False, repr=False)
class ComparisonFindings(Grid):
    """The contents of a `Comparison`, which describes the fields."""

    paired: bool = True
    margins: Mapping[Topic, float] = field(default_factory=dict)
    more_episodes: int | None = None

    @property
    def pairs(self) -> list[Pair]:
        """Every two policies. In a gate, the one pair is the new policy and the old."""
        return list(combinations(self.reports, 2))

    @cached_property
    def differences_by_topic(self) -> dict[Topic, dict[Pair, Difference]]:
        """Each topic's differences, as costs, for each of `pairs`."""
        requests = {topic.signal: self.signal(topic).request for topic in self.topics}
        errors = errors_of_differences(
            requests,
            self.margins,
            confidence=self.confidence,
            look_share=self.first.sample.table.look_share,
            is_paired=self.paired,
        )
        return {topic: self._differences(topic, errors[topic]) for topic in self.topics}

    def between(self, topic: Topic, first: str, second: str) -> Difference:
        """The difference as a cost, for two policies in either order."""
        for name in (first, second):
            if name not in self.reports:
                raise KeyError(f"there is no policy {name!r}; there are {', '.join(self.reports)}")
        if first == second:
            raise KeyError(f"a difference needs two policies, but both are {first!r}")
        differences = self.differences_by_topic[topic]
        if (first, second) in differences:
            return differences[first, second]
        return differences[second, first].swapped()

    def best_difference(self, topic: Topic, first: str, second: str) -> Difference:
        """As `between`, but the clipped difference where the true one is infinite."""
        true_difference = self.between(topic, first, second)
        return true_difference.clipped or true_difference

    def ranked(self, topic: Topic) -> list[str]:
        """The policies by their estimates, with the best first."""
        certificates = self.clipped(topic) or self.certificates(topic)
        is_wanted = topic.signal in self.wanted
        return sorted(certificates, key=lambda name: certificates[name].estimate, reverse=is_wanted)

    def worsening(self, topic: Topic) -> Difference:
        """How much worse the first policy is than the second."""
        as_cost = self.between(topic, *self.pairs[0])
        if topic.signal in self.wanted:
            return as_cost.negated()
        return as_cost

    @property
    def verdicts(self) -> dict[Topic, Verdict]:
        """The answer to each margin."""
        verdicts = {}
        for topic, margin in self.margins.items():
            worsening = self.worsening(topic)
            verdicts[topic] = at_most(worsening.low, worsening.high, margin)
        return verdicts

    @property
    def verdict(self) -> Verdict | None:
        """The answer to all the margins, if there are any."""
        if not self.margins:
            return None
        return overall(self.verdicts.values())

    @property
    def main_signal(self) -> str:
        """The signal of the first margin that did not pass, or of the first margin or topic."""
        for topic, verdict in self.verdicts.items():
            if verdict is not Verdict.PASS:
                return topic.signal
        return next(iter(self.margins or self.topics)).signal

    def most_different(self, pair: Pair, signal: str, count: int) -> Ints:
        """The indices of the episodes whose totals differ most. In a gate, the worsened ones."""
        first, second = (self.reports[name].signals[signal].sample for name in pair)
        # The least by which the totals differ, so that an unfinished episode shows no false gap.
        first_above = first.low - second.high
        first_below = second.low - first.high
        if not self.margins or pair != self.pairs[0]:
            gaps = np.maximum(first_above, first_below)
        elif signal in self.wanted:
            gaps = first_below
        else:
            gaps = first_above
        widest = np.argsort(-gaps, kind="stable")[:count]
        return widest[gaps[widest] > 0]

    def _differences(self, topic: Topic, error: float) -> dict[Pair, Difference]:
        certificates = self.certificates(topic)
        clipped = self.clipped(topic)
        is_wanted = topic.signal in self.wanted
        share = max(certificate.share for certificate in (clipped or certificates).values())
        contrast = self._contrast(topic, error, share)
        differences = {}
        for pair in self.pairs:
            if clipped is None:
                differences[pair] = difference(contrast, certificates, *pair, is_wanted)
            else:
                # The true difference is infinite whatever it is given, so the clipped one gets
                # the error.
                infinite = difference(None, certificates, *pair, is_wanted)
                finite = difference(contrast, clipped, *pair, is_wanted)
                differences[pair] = infinite._replace(clipped=finite)
        return differences

    def _contrast(self, topic: Topic, error: float, share: float) -> Contrast | None:
        """What bounds a topic's differences, or None if they only subtract the certificates."""
        request = self.signal(topic).request
        if error == 0 or request.method == "bootstrap":
            return None
        evidence = {
            name: evidence_of(report.signals[topic.signal].sample)
            for name, report in self.reports.items()
        }
        can_pass = None
        if topic in self.margins:
            can_pass = topic.signal not in self.wanted
        return Contrast(
            request,
            topic.measure,
            evidence,
            error,
            is_paired=self.paired,
            share=share,
            can_pass=can_pass,
        )
