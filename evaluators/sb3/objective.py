"""`Objective`: which of a run's checkpoints is the best."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from evaluators.data.sample import Kind
from evaluators.data.signals import DEFAULT_SIGNALS, refuse_undirected
from evaluators.data.target import Target
from evaluators.inference.certificates import Certificate, Verdict
from evaluators.inference.limits import refuse_unfailing
from evaluators.inference.panel import Key, Limits, Panel
from evaluators.measures import CVaR, Mean, Measure
from evaluators.studies.bench import Bench
from evaluators.studies.report import Report

#: Compared item by item. Lower is better.
Rank = tuple[float, ...]
_DIGITS_COMPARED = 9  # of a bound, so that its floating-point padding does not break a tie


class Watched(NamedTuple):
    """A measure of a signal that has a say in which checkpoint is best.

    Every signal is a cost, a return having been negated, so only an event can be
    ``higher_is_better``. Its values are negated here, so that lower is better throughout.
    """

    signal: str
    measure: Measure
    higher_is_better: bool = False

    def certificate(self, report: Report) -> Certificate:
        return report.signals[self.signal].find(self.measure)

    def safe_bound(self, report: Report) -> float:
        """The worst that it can be. An approximate bound guarantees nothing."""
        certificate = self.certificate(report)
        if certificate.approximate:
            return math.inf
        bound = -certificate.low if self.higher_is_better else certificate.high
        return float(f"{bound:.{_DIGITS_COMPARED}g}")

    def estimate(self, report: Report) -> float:
        estimate = self.certificate(report).estimate
        return -estimate if self.higher_is_better else estimate


class Objective:
    """Ranks reports. ``panel`` and ``bench`` are the evaluator's, and the rest `RiskCallback`'s.

    Attributes
    ----------
    panel
        The evaluator's, with the limits and everything else that is watched.
    limited
        What must be certified to meet a limit.
    goal
        What is optimised. None stands for the undiscounted mean return.
    """

    def __init__(
        self,
        panel: Panel,
        bench: Bench,
        *,
        measure: Key | None,
        limit: float | None,
        maximize: Key | None,
        limits: Limits | None,
        at_least: Limits | None,
    ) -> None:
        if panel.first.side == "lower":
            raise ValueError(
                "the evaluator has side='lower', but the best model needs upper bounds"
            )
        if measure is not None and limit is None and (maximize or limits or at_least):
            raise ValueError("measure needs a limit, since maximize or limits chooses the best")
        if measure is None:
            measure = _default_measure(panel)
        self.targets = bench.targets
        self._signals = {**DEFAULT_SIGNALS, **bench.settings.signals}
        self._wanted_events = bench.wanted
        if limit is not None:
            self._refuse_limit_on_success(panel, measure)
            panel = panel.with_limits({measure: limit}, None)

        self.panel = with_checked_limits(panel, bench.targets, limits, at_least)
        self.limited = [
            Watched(name, limited, higher_is_better=limited in request.at_least)
            for name, request in self.panel.limited.items()
            for limited in request.limits
        ]
        self.goal: Watched | None = None
        if maximize is not None:
            self.goal = self._watch_to_maximize(maximize)
        elif not self.limited:
            self.goal = self._watch_as_declared(measure)
        elif self.panel.has_main:  # the mean return decides, so the reports show the mean too
            self._watch(Mean())

    @property
    def watched(self) -> list[Watched]:
        """The goal and the limited measures, each once."""
        if self.goal is None:
            return self.limited
        return [self.goal, *(item for item in self.limited if item != self.goal)]

    @property
    def deciding(self) -> list[Watched]:
        """Those whose bounds certify a model."""
        return self.limited or self.watched

    def is_certified(self, report: Report) -> bool:
        """Whether it meets the limits, or with none, whether the goal's bound says anything."""
        if self.limited or self.goal is None:
            return not self._unmet(report)
        bound = self.goal.safe_bound(report)
        worst = self._worst_possible(self.goal, report)
        return bound < worst and not math.isclose(bound, worst)

    def rank(self, report: Report, mean_return: float) -> Rank:
        """Models with fewer unmet limits come first, so those that meet them all lead."""
        unmet = self._unmet(report)
        if unmet:
            # Then come those that fail later among the limits, and then those nearer to passing.
            first = unmet[0]
            limits_met_before = self.limited.index(first)
            return len(unmet), -limits_met_before, first.safe_bound(report), first.estimate(report)
        if self.goal is None:
            return 0, -mean_return
        if self.limited:
            return 0, self.goal.estimate(report)
        return 0, self.goal.safe_bound(report), self.goal.estimate(report)

    def _unmet(self, report: Report) -> list[Watched]:
        requests = self.panel.requests
        return [
            item
            for item in self.limited
            if requests[item.signal].verdict(item.certificate(report)) is not Verdict.PASS
        ]

    def _worst_possible(self, goal: Watched, report: Report) -> float:
        """The safe bound that holds with no episodes at all."""
        if goal.higher_is_better:
            return 0.0  # a probability
        if goal.signal in self.targets:
            low, high = self.targets[goal.signal].capped_range
        else:
            low, high = report.signals[goal.signal].sample.total_range
        return goal.measure.limit(low, high, True)

    def _watch(self, key: Key) -> Watched:
        """Add a measure to the panel, if it lacks it."""
        self.panel, name, measure = self.panel.including(key)
        return Watched(name, measure)

    def _watch_as_declared(self, key: Key) -> Watched:
        """Lower is better, except for an event, whose direction must have been declared."""
        watched = self._watch(key)
        refuse_undirected({watched.signal: self._signals[watched.signal]})
        if watched.signal in self._wanted_events:
            return self._watch_to_maximize(key)
        return watched

    def _watch_to_maximize(self, key: Key) -> Watched:
        name, measure, _ = self._watch(key)
        request = self.panel.requests[name]
        if request.kind is Kind.EVENT and self._signals[name].wanted is not False:
            both_sides = replace(request, side="both")  # since its safe bound is the lower one
            self.panel = replace(self.panel, requests={**self.panel.requests, name: both_sides})
            return Watched(name, measure, higher_is_better=True)
        if request.kind is not Kind.RETURN or not measure.in_cost_units:
            raise ValueError(
                f"maximize is for a return or an event, but more is worse for {measure} of "
                f"{name!r}; pass it as measure"
            )
        return Watched(name, measure)

    def _refuse_limit_on_success(self, panel: Panel, key: Key) -> None:
        _, name, _ = panel.including(key)
        if name in self._wanted_events:
            raise ValueError(
                f"limit is the most that a measure may be, but more is better for {name!r}; pass "
                f"at_least={{{name!r}: ...}}"
            )


def with_checked_limits(
    panel: Panel, targets: Mapping[str, Target], limits: Limits | None, at_least: Limits | None
) -> Panel:
    """The panel with these limits too. One that could never fail is refused."""
    panel = panel.with_limits(limits, at_least)
    for name, request in panel.limited.items():
        if name in targets:
            refuse_unfailing(request, targets[name].capped_range)
    return panel


def _default_measure(panel: Panel) -> Key:
    """The first signal's first CVaR, or else its first measure."""
    name, request = next(iter(panel.requests.items()))
    cvars = [measure for measure in request.measures if isinstance(measure, CVaR)]
    measure = cvars[0] if cvars else request.measures[0]
    return measure if panel.has_main else (name, measure)
