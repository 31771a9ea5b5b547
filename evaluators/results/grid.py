"""`Grid`: the findings of several cells, each one policy in one env, that hold together."""

import copy
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar

from evaluators.inference.certificates import Certificate
from evaluators.inference.differences import Topic
from evaluators.inference.panel import Key
from evaluators.results.findings import Findings, SignalFindings

_Self = TypeVar("_Self", bound="Grid")


@dataclass(frozen=True, eq=False, repr=False)
class Grid:
    """What comparisons of policies, of training runs and of scenarios have in common.

    A `Topic` is one measure of one signal. Its numbers are costs, unless they are said to be in
    the signal's own units, in which a return is not negated.

    Attributes
    ----------
    reports
        Each cell's report, by name, at its share of the error.
    seed
        The seed that fixes every cell's episodes.
    wanted
        The events of which more is better.
    """

    reports: Mapping[str, Findings]
    confidence: float
    seed: int
    wanted: frozenset[str]

    @property
    def first(self) -> Findings:
        """The first cell's report. All have its number of episodes, and its requests."""
        return next(iter(self.reports.values()))

    @property
    def episodes(self) -> int:
        """The number in each cell."""
        return self.first.episodes

    @property
    def topics(self) -> list[Topic]:
        """Every measure of every signal that all the cells have."""
        return [
            Topic(name, certificate.measure)
            for name, signal in self.first.signals.items()
            if all(name in report.signals for report in self.reports.values())
            for certificate in signal.certificates
        ]

    def with_reports(self: _Self, reports: Mapping[str, Findings]) -> _Self:
        """A copy whose reports differ only in their ``run``."""
        changed = copy.copy(self)  # unlike replace(), this keeps what is cached
        vars(changed).update(reports=reports)
        return changed

    def asked(self) -> Iterator[tuple[Topic, bool]]:
        """The topics that were asked for, and whether each is given in its signal's own units."""
        for topic in self.topics:
            signal = self.signal(topic)
            if not signal.request.optional:
                yield topic, not self.first.is_main(signal)

    def signal(self, topic: Topic) -> SignalFindings:
        """The topic's signal in the first cell, which says what kind it is."""
        return self.first.signals[topic.signal]

    def topic(self, key: Key) -> tuple[Topic, bool]:
        """What a report's key stands for, and whether it asks for the signal's own units."""
        certificate = self.first[key]
        if certificate.signal:
            return Topic(certificate.signal, certificate.measure), True
        return Topic(self.first.first.name, certificate.measure), False

    def is_negated(self, topic: Topic) -> bool:
        """Whether the topic's own units are those of the cost with the sign changed."""
        return self.signal(topic).is_return and topic.measure.in_cost_units

    def more_is_better(self, topic: Topic) -> bool:
        """Whether a higher value is better, in the topic's own units."""
        return self.is_negated(topic) or topic.signal in self.wanted

    def certificates(self, topic: Topic) -> dict[str, Certificate]:
        """Each cell's certificate, as a cost."""
        return {
            name: report.signals[topic.signal].find(topic.measure)
            for name, report in self.reports.items()
        }

    def clipped(self, topic: Topic) -> dict[str, Certificate] | None:
        """Each cell's clipped certificate, if every cell has one in place of an infinite side."""
        clipped = {}
        for name, certificate in self.certificates(topic).items():
            was_asked_to_clip = certificate.share > 0
            if certificate.clipped is None or was_asked_to_clip:
                return None
            clipped[name] = certificate.clipped
        return clipped

    def best_known(self, topic: Topic) -> dict[str, Certificate]:
        """Each cell's certificate, or its clipped one if none has a finite upper bound."""
        certificates = self.certificates(topic)
        if all(certificate.high == math.inf for certificate in certificates.values()):
            return self.clipped(topic) or certificates
        return certificates
