"""`Objective`: which of a run's checkpoints is the best."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from evaluators.data.sample import Kind
from evaluators.data.target import Target
from evaluators.inference.certificates import Certificate, Verdict
from evaluators.inference.limits import refuse_unfailing
from evaluators.inference.panel import Key, Limits, Panel
from evaluators.measures import CVaR, Mean, Measure
from evaluators.studies.report import Report

#: Lower is better.
Rank = tuple[float, ...]


class Watched(NamedTuple):
    """A measure of a signal. If ``rises``, its cost is better when higher: a wanted event."""

    signal: str
    measure: Measure
    rises: bool = False

    def of(self, report: Report) -> Certificate:
        return report.signals[self.signal].find(self.measure)

    def badness(self, report: Report) -> tuple[float, float]:
        """The safe bound, and then the estimate."""
        found = self.of(report)
        bound, estimate = (
            (-found.low, -found.estimate) if self.rises else (found.high, found.estimate)
        )
        # Rounding, so that floating-point padding does not break a tie.
        return math.inf if found.approximate else float(f"{bound:.9g}"), estimate


class Objective:
    """The arguments are those of `RiskCallback`.

    Attributes
    ----------
    panel
        The evaluator's, with the limits and everything else that is watched.
    goal
        What is optimised. None stands for the undiscounted mean return.
    limited
        What must be certified.
    """

    def __init__(
        self,
        panel: Panel,
        targets: Mapping[str, Target],
        *,
        measure: Key | None,
        limit: float | None,
        maximize: Key | None,
        limits: Limits | None,
        at_least: Limits | None,
    ) -> None:
        self._targets = targets
        if panel.first.side == "lower":
            raise ValueError(
                "the evaluator has side='lower', but the best model needs upper bounds"
            )
        if measure is not None and limit is None and (maximize or limits or at_least):
            raise ValueError("measure needs a limit, since maximize or limits chooses the best")
        if measure is None:
            measure = _usual_measure(panel)
        panel = panel.with_limits(None if limit is None else {measure: limit}, None)
        self.panel = checked_limits(panel, targets, limits, at_least)
        self.limited = [
            Watched(name, limited, limited in request.at_least)
            for name, request in self.panel.limited.items()
            for limited in request.limits
        ]
        self.goal: Watched | None = None
        if maximize is not None:
            self.goal = self._maximised(maximize)
        elif not self.limited:
            self.panel, name, found = self.panel.including(measure)
            self.goal = Watched(name, found)
        elif self.panel.has_main:
            self.panel, _, _ = self.panel.including(Mean())

    @property
    def deciding(self) -> list[Watched]:
        """Those whose bounds certify a model."""
        return self.limited or self.watched

    @property
    def watched(self) -> list[Watched]:
        return list(dict.fromkeys([*filter(None, [self.goal]), *self.limited]))

    def is_certified(self, report: Report) -> bool:
        """Whether it meets the limits, or with none, whether the goal's bound says anything."""
        if self.goal is None or self.limited:
            return not self._unmet(report)
        bound, _ = self.goal.badness(report)
        target = self._targets.get(self.goal.signal)
        ends = report.signals[self.goal.signal].sample.total_range
        worst = self.goal.measure.limit(*(target.capped_range if target else ends), True)
        worst = 0.0 if self.goal.rises else worst
        return bound < worst and not math.isclose(bound, worst)

    def rank(self, report: Report, mean_return: float) -> Rank:
        """Models that meet more limits come first, and then those nearer to the first unmet."""
        if unmet := self._unmet(report):
            return len(unmet), -self.limited.index(unmet[0]), *unmet[0].badness(report)
        if self.goal is None:
            return 0, -mean_return
        bound, estimate = self.goal.badness(report)
        return (0, estimate) if self.limited else (0, bound, estimate)

    def _unmet(self, report: Report) -> list[Watched]:
        requests = self.panel.requests
        return [
            item
            for item in self.limited
            if requests[item.signal].verdict(item.of(report)) is not Verdict.PASS
        ]

    def _maximised(self, key: Key) -> Watched:
        self.panel, name, measure = self.panel.including(key)
        kind = self.panel.requests[name].kind
        if kind is Kind.EVENT:
            request = replace(self.panel.requests[name], side="both")
            self.panel = replace(self.panel, requests={**self.panel.requests, name: request})
        elif kind is not Kind.RETURN or not measure.in_cost_units:
            raise ValueError(
                f"maximize is for a return or an event, but more is worse for {measure} of "
                f"{name!r}; pass it as measure"
            )
        return Watched(name, measure, rises=kind is Kind.EVENT)


def checked_limits(
    panel: Panel, targets: Mapping[str, Target], limits: Limits | None, at_least: Limits | None
) -> Panel:
    """With these limits too, unless one could never fail."""
    panel = panel.with_limits(limits, at_least)
    for name in panel.limited.keys() & targets.keys():
        refuse_unfailing(panel.requests[name], targets[name].capped_range)
    return panel


def _usual_measure(panel: Panel) -> Key:
    measure = min(panel.first.measures, key=lambda candidate: not isinstance(candidate, CVaR))
    return measure if panel.has_main else (next(iter(panel.requests)), measure)
