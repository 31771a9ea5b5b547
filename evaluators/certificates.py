"""From a sample to certificates: choosing each method and sharing out the error."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

from evaluators.bounds.evidence import Evidence
from evaluators.measures import CVaR, Exceedance, Mean, Measure, VaR
from evaluators.measures.base import parse
from evaluators.measures.law import Law
from evaluators.sample import CostSample
from evaluators.tails import ESCAPE
from mcp_gym import _checks as check

DEFAULT_MEASURES = (Mean(), VaR(0.95), CVaR(0.95))
SIDES = {"both": (False, True), "upper": (True,), "lower": (False,)}
_FOR_LIMITS = 0.9  # the share of the error for measures with a limit, when there are others
_FOR_PASSING = 0.75
_RANGE_OR_TAIL = ("gaffke", "order-statistics", "band")


class Verdict(str, Enum):
    """The answer to an audit."""

    PASS = "pass"
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"

    def __str__(self) -> str:
        return str(self.value)


class WidthParts(NamedTuple):
    """Why an interval is as wide as it is. The parts add up to its width.

    Attributes
    ----------
    sampling
        What would remain if every episode were complete and none could be worse than those seen.
    truncation
        What unfinished episodes add.
    unseen
        What the rest of the range adds: episodes so rare that none was seen.
    """

    sampling: float
    truncation: float
    unseen: float


@dataclass(frozen=True)
class Certificate:
    """A measure's estimate, and an interval that holds its true value.

    Attributes
    ----------
    low, high
        The interval. A side that was not asked for is the end of what is possible.
    method
        The name of the bound.
    error
        The chance allowed for a side to miss, averaged over the sides.
    approximate
        True only for the bootstrap, which guarantees nothing.
    """

    measure: Measure
    estimate: float
    low: float
    high: float
    method: str
    error: float = field(repr=False)
    approximate: bool = field(default=False, repr=False)

    def width(self, side: str = "both") -> float:
        """The distance between the bounds, or from the estimate to one of them."""
        top = self.estimate if side == "lower" else self.high
        return top - (self.estimate if side == "upper" else self.low)

    def verdict(self, limit: float) -> Verdict:
        """Whether the measure is certainly at most ``limit``, certainly above it, or neither."""
        if self.approximate or self.low <= limit < self.high:
            return Verdict.INCONCLUSIVE
        return Verdict.PASS if self.high <= limit else Verdict.FAIL


def overall(verdicts: Iterable[Verdict]) -> Verdict:
    """One failed limit fails an audit; it passes only if every limit does."""
    found = set(verdicts)
    if Verdict.FAIL in found:
        return Verdict.FAIL
    return Verdict.PASS if found == {Verdict.PASS} else Verdict.INCONCLUSIVE


def as_measure(value: Any) -> Measure:
    if isinstance(value, str):
        return parse(value)
    if not isinstance(value, Measure):
        raise TypeError(f"a measure must be like CVaR(0.95) or 'cvar:0.95', got {value!r}")
    return value


def checked_limits(limits: Any) -> dict[Measure, float]:
    if not isinstance(limits, Mapping) or not limits:
        raise TypeError(f"limits must be a dict like {{CVaR(0.95): 12.0}}, got {limits!r}")
    return {as_measure(m): check.number(f"the limit on {m}", value) for m, value in limits.items()}


def evidence_of(sample: CostSample) -> Evidence:
    arrays = sample.totals, sample.low, sample.high
    return Evidence(*arrays, *sample.total_range, sample.tail, sample.rounding)


@dataclass(frozen=True)
class Request:
    """What to certify, and how. Build one with `Request.of`."""

    measures: tuple[Measure, ...]
    confidence: float = 0.95
    side: str = "both"
    method: str = "auto"
    limits: Mapping[Measure, float] = field(default_factory=dict)

    @classmethod
    def of(
        cls, measures: Any, confidence: Any, side: Any, method: Any, limits: Any = None
    ) -> "Request":
        if measures is None:
            measures = DEFAULT_MEASURES
        elif isinstance(measures, str) or not isinstance(measures, Iterable):
            measures = [measures]
        limits = {} if limits is None else checked_limits(limits)
        unique = tuple(dict.fromkeys([*map(as_measure, measures), *limits]))
        if not unique:
            raise ValueError("measures is empty; give at least one, such as CVaR(0.95)")
        for measure in unique:
            check.choice(f"method for {measure}", method, ["auto", *measure.methods()])
        confidence = check.number("confidence", confidence, "(0, 1)")
        return cls(unique, confidence, check.choice("side", side, SIDES), method, limits)

    def errors(self, total: float) -> dict[Measure, float]:
        """The error for each side of each measure, adding up to ``total``."""
        limited, others = len(self.limits), len(self.measures) - len(self.limits)
        held = _FOR_LIMITS if limited and others else float(bool(limited))
        each = total / len(SIDES[self.side])
        return {
            measure: each * (held / limited if measure in self.limits else (1 - held) / others)
            for measure in self.measures
        }

    def on_side(self, measure: Measure, error: float, upper: bool) -> float:
        """One side's error. Against a limit the upper gets more, since passing takes longer."""
        if self.side != "both" or measure not in self.limits:
            return error
        return 2 * error * (_FOR_PASSING if upper else 1 - _FOR_PASSING)

    def refuse_beyond(self, cap: float | None) -> None:
        """Refuse questions that a cap would answer by itself, however bad the episodes."""
        if cap is None:
            return
        for measure in self.measures:
            threshold = measure.threshold if isinstance(measure, Exceedance) else -math.inf
            limit = self.limits.get(measure, -math.inf) if measure.in_cost_units else -math.inf
            if max(threshold, limit) >= cap:
                what = "threshold" if threshold >= cap else "limit"
                raise ValueError(
                    f"the {what} of {measure} is not below cap={cap:g}, which no capped cost can "
                    f"exceed; raise the cap above the {what}"
                )

    def certificates(self, sample: CostSample, total: float) -> tuple[Certificate, ...]:
        """Certificates that all hold together, but for a chance of ``total``."""
        for measure in self.measures:
            if measure.share > sample.sharp_share:
                raise ValueError(
                    f"{measure} reads more than the worst {sample.sharp_share:.3g} of episodes, "
                    "but the others were cut short; evaluate again with tail_resets=False"
                )
        self.refuse_beyond(sample.cap)
        if sample.tail is not None:
            sample.tail.refuse_spread(float(sample.low.max() - sample.high.min()), len(sample))
        evidence = evidence_of(sample)
        return tuple(
            self.certificate(measure, evidence, error)
            for measure, error in self.errors(total).items()
        )

    def certificate(self, measure: Measure, evidence: Evidence, error: float) -> Certificate:
        methods, sides = measure.methods(), SIDES[self.side]
        name = next(iter(methods)) if self.method == "auto" else self.method
        method, tail, used_tail = methods[name], evidence.tail, False
        if method.approximate and self.method == "auto":
            raise ValueError(f"{measure} has no certified method; pass method='bootstrap'")
        estimate = measure.of(Law.of_sample(evidence.ranked))
        least, most = ends = [measure.limit(evidence.a, evidence.b, up) for up in SIDES["both"]]
        for upper in sides if least < most else ():
            spent = error * len(sides) if method.joint else self.on_side(measure, error, upper)
            # The noise of an unfinished episode may leave its interval.
            spent, bound = min(spent, 0.5) - evidence.n * ESCAPE * (tail is not None), None
            if spent <= 0:
                continue
            if tail is not None and name in _RANGE_OR_TAIL and math.isinf(most if upper else least):
                bound = measure.under_tail(evidence, tail, spent, upper)
            used_tail |= bound is not None
            bound = method.bound(evidence, spent, upper) if bound is None else bound
            if math.isnan(bound):
                raise FloatingPointError(f"the {name} bound on {measure} is NaN")
            bound += evidence.rounding * (1 if upper else -1) * measure.in_cost_units
            ends[upper] = min(max(bound, least), most)
        low, high = min(ends[0], estimate) + 0.0, max(ends[1], estimate) + 0.0
        label = "declared-tail" if used_tail else name
        return Certificate(measure, estimate + 0.0, low, high, label, error, method.approximate)

    def width_parts(self, certificate: Certificate, evidence: Evidence) -> WidthParts:
        def width(view: Evidence) -> float:
            return self.certificate(certificate.measure, view, certificate.error).width(self.side)

        whole = certificate.width(self.side)
        sampling = seen = min(width(evidence.hull(points=True)), whole)
        if (evidence.low < evidence.high).any():
            seen = min(max(width(evidence.hull()), sampling), whole)
        return WidthParts(sampling, _gain(seen, sampling), _gain(whole, seen))


def _gain(wider: float, narrower: float) -> float:
    return 0.0 if wider == narrower else wider - narrower
