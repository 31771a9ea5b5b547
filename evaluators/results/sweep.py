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
    """`Sweep` describes each field."""

    scenarios: Mapping[str, Mapping[str, Any]]

    @property
    def parameters(self) -> list[str]:
        return list(next(iter(self.scenarios.values())))

    @property
    def verdict(self) -> Verdict | None:
        """The answer to the limits in all the scenarios, if there are limits."""
        verdicts = [report.verdict for report in self.reports.values() if report.verdict]
        return overall(verdicts) if verdicts else None

    @property
    def more_episodes(self) -> int | None:
        """About how many more episodes each scenario needs, to settle an inconclusive sweep."""
        reports = self.reports.values()
        needed = [item.more_episodes for item in reports if item.verdict is Verdict.INCONCLUSIVE]
        if self.verdict is not Verdict.INCONCLUSIVE or None in needed:
            return None
        return max(filter(None, needed))

    def at_its_worst(self, topic: Topic) -> WorstScenario:
        """As a cost."""
        found = self.best_known(topic)
        worst = min if topic.signal in self.wanted else max
        name = worst(found, key=lambda name: found[name].estimate)
        low, high = worst(c.low for c in found.values()), worst(c.high for c in found.values())
        candidates = tuple(other for other, c in found.items() if c.low <= high and low <= c.high)
        estimate, share = found[name].estimate, found[name].share
        return WorstScenario(topic.measure, name, estimate, low, high, candidates, share)

    def lines(self) -> dict[str, list[str]]:
        """The scenarios that differ only in the first parameter, by their other arguments."""
        found: dict[str, list[str]] = {}
        for name in self.scenarios:
            found.setdefault(self._split(name)[1], []).append(name)
        return found

    def first_value(self, name: str) -> str:
        """The first parameter's value, as a scenario's name has it."""
        return self._split(name)[0].removeprefix(f"{self.parameters[0]}=")

    def _split(self, name: str) -> tuple[str, str]:
        """A scenario's name, as the part for the first parameter and that for the rest."""
        if len(self.parameters) == 1:
            return name, ""
        place = name.index(f", {self.parameters[1]}=")
        return name[:place], name[place:].removeprefix(", ")

    def idle_parameters(self) -> list[str]:
        """Those whose values changed no episode's totals or length."""
        return [name for name in self.parameters if self._is_idle(name)]

    @property
    def episodes_vary(self) -> bool:
        """If all are alike, a perfect policy would leave a parameter looking idle."""
        columns = [signal.sample.totals for signal in self.first.signals.values()]
        return any(np.ptp(column) for column in (*columns, self.first.sample.lengths))

    def _is_idle(self, parameter: str) -> bool:
        by_other_values: dict[str, list[Findings]] = {}
        for name, values in self.scenarios.items():
            others = repr([value for key, value in values.items() if key != parameter])
            by_other_values.setdefault(others, []).append(self.reports[name])
        return all(
            others and all(_have_same_episodes(first, other) for other in others)
            for first, *others in by_other_values.values()
        )


def _have_same_episodes(one: Findings, other: Findings) -> bool:
    return np.array_equal(one.sample.lengths, other.sample.lengths) and all(
        np.array_equal(one.signals[name].sample.totals, other.signals[name].sample.totals)
        for name in one.signals.keys() & other.signals.keys()
    )
