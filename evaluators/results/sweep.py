"""`SweepFindings`: one policy's certificates in each of several scenarios."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from evaluators.inference.certificates import Verdict, overall
from evaluators.inference.differences import Topic
from evaluators.measures import Measure
from evaluators.results.findings import Findings
from evaluators.results.grid import Grid


class WorstScenario(NamedTuple):
    """A measure at its worst over the scenarios.

    Attributes
    ----------
    scenario
        The name of the scenario with the worst estimate.
    low, high
        An interval that holds the worst of the scenarios' true values.
    candidates
        Every scenario that may truly be the worst.
    share
        If it is not 0, each scenario's cost is clipped by this share.
    """

    measure: Measure
    scenario: str
    estimate: float
    low: float
    high: float
    candidates: tuple[str, ...]
    share: float

    def negated(self) -> "WorstScenario":
        """The same for the negated cost, which is the return."""
        return self._replace(estimate=0.0 - self.estimate, low=0.0 - self.high, high=0.0 - self.low)


@dataclass(frozen=True, eq=False, repr=False)
class SweepFindings(Grid):
    """The contents of a `Sweep`, which describes the fields."""

    scenarios: Mapping[str, Mapping[str, Any]]

    @property
    def parameters(self) -> list[str]:
        """The names of the env's arguments that were swept."""
        return list(next(iter(self.scenarios.values())))

    @property
    def verdict(self) -> Verdict | None:
        """The answer to the limits in all the scenarios, if there are limits."""
        answers = [report.verdict for report in self.reports.values()]
        verdicts = [answer for answer in answers if answer is not None]
        return overall(verdicts) if verdicts else None

    @property
    def more_episodes(self) -> int | None:
        """About how many more episodes each scenario needs, to settle an inconclusive sweep."""
        if self.verdict is not Verdict.INCONCLUSIVE:
            return None
        most = 0
        for report in self.reports.values():
            if report.verdict is Verdict.INCONCLUSIVE:
                if report.more_episodes is None:  # no number would settle this scenario
                    return None
                most = max(most, report.more_episodes)
        return most

    def at_its_worst(self, topic: Topic) -> WorstScenario:
        """A topic at its worst over the scenarios, as a cost."""
        certificates = self.best_known(topic)
        worst_of = min if topic.signal in self.wanted else max
        scenario = worst_of(certificates, key=lambda name: certificates[name].estimate)
        # Each true value is in its interval, so the worst lies between the worst of their ends.
        low = worst_of(certificate.low for certificate in certificates.values())
        high = worst_of(certificate.high for certificate in certificates.values())
        candidates = [
            name
            for name, certificate in certificates.items()
            if certificate.low <= high and low <= certificate.high
        ]
        return WorstScenario(
            measure=topic.measure,
            scenario=scenario,
            estimate=certificates[scenario].estimate,
            low=low,
            high=high,
            candidates=tuple(candidates),
            share=certificates[scenario].share,
        )

    def idle_parameters(self) -> list[str]:
        """The parameters whose values changed no episode's totals or length."""
        return [name for name in self.parameters if self._is_idle(name)]

    @property
    def episodes_vary(self) -> bool:
        """Whether the first scenario's episodes differ from each other at all.

        If they do not, as under a perfect policy, a parameter may look idle although it is not.
        """
        columns = [signal.sample.totals for signal in self.first.signals.values()]
        columns_vary = any(np.ptp(column) > 0 for column in columns)
        return columns_vary or bool(np.ptp(self.first.sample.lengths) > 0)

    def _is_idle(self, parameter: str) -> bool:
        groups: dict[str, list[Findings]] = {}  # of the scenarios that differ only in it
        for name, arguments in self.scenarios.items():
            other_values = [value for key, value in arguments.items() if key != parameter]
            groups.setdefault(repr(other_values), []).append(self.reports[name])
        for first, *others in groups.values():
            if not others:  # it has only one value
                return False
            if not all(_have_same_episodes(first, other) for other in others):
                return False
        return True


def _have_same_episodes(first: Findings, second: Findings) -> bool:
    if not np.array_equal(first.sample.lengths, second.sample.lengths):
        return False
    return all(
        np.array_equal(first.signals[name].sample.totals, second.signals[name].sample.totals)
        for name in first.signals.keys() & second.signals.keys()
    )
