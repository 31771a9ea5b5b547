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
        return next(iter(self.reports.values()))

    @property
    def episodes(self) -> int:
        """Those of each cell."""
        return self.first.episodes

    @property
    def topics(self) -> list[Topic]:
        """Every measure of every signal that all the cells have."""
        return [
            Topic(name, found.measure)
            for name, signal in self.first.signals.items()
            if all(name in report.signals for report in self.reports.values())
            for found in signal.certificates
        ]

    def with_reports(self: _Self, reports: Mapping[str, Findings]) -> _Self:
        """With the same findings under other descriptions, so that nothing is computed again."""
        changed = copy.copy(self)
        vars(changed).update(reports=reports)
        return changed

    def asked(self) -> Iterator[tuple[Topic, bool]]:
        """The topics that were asked for, and whether each is given in its signal's own units."""
        for topic in self.topics:
            signal = self.signal(topic)
            if not signal.request.optional:
                yield topic, not (self.first.has_main and signal is self.first.first)

    def signal(self, topic: Topic) -> SignalFindings:
        """The topic's signal in the first cell, which says what kind it is."""
        return self.first.signals[topic.signal]

    def topic(self, key: Key) -> tuple[Topic, bool]:
        """What a report's key stands for, and whether it asks for the signal's own units."""
        found = self.first[key]
        return Topic(found.signal or self.first.first.name, found.measure), bool(found.signal)

    def is_negated(self, topic: Topic) -> bool:
        """Whether the topic's own units are those of the cost with the sign changed."""
        return self.signal(topic).is_return and topic.measure.in_cost_units

    def more_is_better(self, topic: Topic) -> bool:
        """In the topic's own units."""
        return self.is_negated(topic) or topic.signal in self.wanted

    def certificates(self, topic: Topic) -> dict[str, Certificate]:
        """Each cell's certificate, as a cost."""
        return {
            name: report.signals[topic.signal].find(topic.measure)
            for name, report in self.reports.items()
        }

    def clipped(self, topic: Topic) -> dict[str, Certificate] | None:
        """Each cell's clipped certificate, if all stand in for ones with an infinite side."""
        found = {
            name: item.clipped
            for name, item in self.certificates(topic).items()
            if item.clipped is not None and not item.share
        }
        return found if len(found) == len(self.reports) else None

    def best_known(self, topic: Topic) -> dict[str, Certificate]:
        """The clipped certificates if the true ones are all infinite on the side that matters."""
        found = self.certificates(topic)
        are_open = all(item.high == math.inf for item in found.values())
        return (self.clipped(topic) if are_open else None) or found
