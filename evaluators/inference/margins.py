"""Margins: how much worse a new policy may be, and when enough episodes have shown it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from evaluators.data.sample import Kind
from evaluators.data.target import Target
from evaluators.inference import spending
from evaluators.inference.certificates import Verdict, at_most
from evaluators.inference.certifier import is_clippable
from evaluators.inference.differences import Contrast, Topic
from evaluators.inference.forecast import Reach, episodes_to_decide
from evaluators.inference.limits import clip_remedy, possible_values, refuse_low_level
from evaluators.inference.panel import Panel
from evaluators.inference.request import Request
from mcp_gym import checks as check
from mcp_gym.aliases import Range

#: For each measure of a signal, how much worse the new policy may be than the old.
Margins = Mapping[Topic, float]


def with_margins(panel: Panel, given: object) -> tuple[Panel, dict[Topic, float]]:
    """The panel with each margin's measure in it, and the margins by topic."""
    if not isinstance(given, Mapping) or not given:
        raise TypeError(f"margins must be a dict like {{Mean(): 2.0}}, got {given!r}")
    if panel.first.method == "bootstrap":
        raise ValueError("method='bootstrap' is approximate, so a gate with it can never pass")
    margins = {}
    for key, value in given.items():
        panel, name, measure = panel.including(key)
        refuse_low_level(measure)
        topic = Topic(name, measure)
        if topic in margins:
            raise ValueError(f"there are two margins on {measure} of {name!r}; keep one")
        margins[topic] = check.number(f"the margin on {measure}", value)
    return panel, margins


def refuse_unbounded(request: Request, topic: Topic, target: Target, *, is_main: bool) -> None:
    """A difference needs one policy's upper bound and the other's lower."""
    if request.can_bound(topic.measure, target, "both"):
        return
    if request.kind is Kind.RETURN:
        remedy = "declare both ends of the return (--return-range; --floor can stand for the lower)"
    elif is_main:
        remedy = "declare both ends of total_range (--total-range)"
    else:
        remedy = (
            "declare both ends of total_range in its Cost(...) (--signal NAME=WHAT with "
            "--signal-range)"
        )
    if is_clippable(topic.measure):
        remedy = f"{clip_remedy(topic.measure)}, or {remedy}"
    raise ValueError(
        f"the difference in {topic.measure} of {topic.signal!r} has no finite bound, so its margin "
        f"can never pass; {remedy}"
    )


def refuse_unfailing_margin(topic: Topic, margin: float, total_range: Range) -> None:
    """Refuse a margin that any two policies would meet, so that a pass would say nothing."""
    least, most = possible_values(topic.measure, total_range)
    if margin < most - least:
        return
    remedy = "give a smaller one"
    if not topic.measure.in_cost_units and most == 1:
        remedy = f"it is a probability, so {margin:g} percentage points is {margin / 100:g}"
    raise ValueError(
        f"the margin of {margin:g} on {topic.measure} of {topic.signal!r} can never fail, since "
        f"two policies differ by at most {most - least:.6g}; {remedy}"
    )


def errors_of_differences(
    requests: Mapping[str, Request],
    margins: Margins,
    *,
    confidence: float,
    look_share: float,
    is_paired: bool,
) -> dict[Topic, float]:
    """The error for each topic's differences at one look. Those with a margin get most.

    They share what is left once each policy's own report has its part.
    """
    own = spending.for_own_reports(is_paired=is_paired, has_margins=bool(margins))
    error = (1 - confidence) * (1 - own) * look_share
    asked: dict[Topic, int] = {}
    unasked: dict[Topic, int] = {}
    for name, request in requests.items():
        for measure in request.measures:
            topic = Topic(name, measure)
            if topic in margins:
                continue
            group = unasked if request.optional else asked
            group[topic] = 1  # each topic is one measure
    shares = spending.over_signals(dict.fromkeys(margins, 1), asked, unasked)
    return {topic: error * share for topic, share in shares.items()}


class Question(NamedTuple):
    """Is the new policy worse than the old by at most ``margin``?

    ``contrast`` has the new policy's episodes, and then the old one's.
    """

    contrast: Contrast
    margin: float

    @property
    def worsening(self) -> float:
        """The estimate of how much worse the new policy is."""
        return self._sign * self.contrast.estimate(*self.contrast.evidence)

    @property
    def deciding_bound(self) -> float:
        """The one bound on the worsening that could settle the question.

        An estimate within the margin can only pass, and one beyond it can only fail.
        """
        bounds_from_above = self.worsening <= self.margin
        # For a wanted event, a bound from above on the worsening is one from below on the gap.
        upper = bounds_from_above if self._more_is_worse else not bounds_from_above
        new, old = self.contrast.evidence
        return self._sign * self.contrast.bound(new, old, upper)

    @property
    def verdict(self) -> Verdict:
        low, high = sorted([self.worsening, self.deciding_bound])
        return at_most(low, high, self.margin)

    @property
    def reach(self) -> Reach:
        room = self.margin - self.worsening
        return Reach(room < 0, abs(self.deciding_bound - self.worsening), room)

    def resized(self, n: int, error: float) -> "Question":
        """As if there were ``n`` such pairs, for forecasts."""
        new, old = self.contrast.evidence.values()
        # Evenly through the pairs in order of their difference, so that the spread is kept.
        in_order = np.argsort(new.totals - old.totals, kind="stable")
        ranks = (np.arange(n) + 0.5) * (new.n / n)
        rows = in_order[ranks.astype(np.intp)]
        evidence = {name: item.at(rows) for name, item in self.contrast.evidence.items()}
        return self._replace(contrast=replace(self.contrast, evidence=evidence, error=error))

    @property
    def _more_is_worse(self) -> bool:
        return bool(self.contrast.can_pass)

    @property
    def _sign(self) -> int:
        return 1 if self._more_is_worse else -1


def episodes_to_settle(questions: Sequence[Question], scale: float = 1.0) -> int | None:
    """About the pairs that settle a gate, when each error is multiplied by ``scale``."""

    def reaches(n: int) -> list[Reach]:
        return [item.resized(n, item.contrast.error * scale).reach for item in questions]

    pilot, _ = questions[0].contrast.evidence.values()
    return episodes_to_decide(reaches, pilot.n)
