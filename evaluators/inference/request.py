"""`Request`: what to certify, and the choice of a bound for each measure."""

import math
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from evaluators.bounds.evidence import Evidence
from evaluators.data.sample import CostSample
from evaluators.data.tails import ESCAPE
from evaluators.data.target import Target
from evaluators.inference import spending
from evaluators.inference.certificates import SIDES, Certificate, WidthParts
from evaluators.inference.limits import refuse_low_level
from evaluators.measures import CVaR, Exceedance, Mean, Measure, VaR
from evaluators.measures.base import Method, parse
from evaluators.measures.law import Law
from mcp_gym import checks as check

DEFAULT_MEASURES = (Mean(), VaR(0.95), CVaR(0.95))
_RANGE_OR_TAIL = ("gaffke", "order-statistics", "band")


def as_measure(value: Any) -> Measure:
    if isinstance(value, str):
        return parse(value)
    if not isinstance(value, Measure):
        raise TypeError(f"a measure must be like CVaR(0.95) or 'cvar:0.95', got {value!r}")
    return value


def checked_limits(limits: Any) -> dict[Measure, float]:
    if not isinstance(limits, Mapping) or not limits:
        raise TypeError(f"limits must be a dict like {{CVaR(0.95): 12.0}}, got {limits!r}")
    found = {as_measure(m): check.number(f"the limit on {m}", value) for m, value in limits.items()}
    for measure in found:
        refuse_low_level(measure)
    return found


def evidence_of(sample: CostSample) -> Evidence:
    arrays = sample.totals, sample.low, sample.high
    return Evidence(
        *arrays, *sample.total_range, sample.tail, sample.rounding, sample.table.designs
    )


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
        return spending.over_measures(total / len(SIDES[self.side]), self.measures, self.limits)

    def on_side(self, measure: Measure, error: float, upper: bool) -> float:
        """One side's error, given its average over the sides."""
        if self.side != "both" or measure not in self.limits:
            return error
        return spending.against_a_limit(error, upper)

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
        """One measure's certificate. ``error`` is for each side, on average."""
        name, method = self._method(measure, evidence)
        estimate = measure.of(Law.of_sample(evidence.ranked))
        least, most = ends = [measure.limit(evidence.a, evidence.b, up) for up in SIDES["both"]]
        label = name
        for upper in SIDES[self.side] if least < most else ():
            spent = self._spent(measure, method, evidence, error, upper)
            if spent <= 0:
                continue
            bound = None
            if evidence.tail is not None and name in _RANGE_OR_TAIL and math.isinf(ends[upper]):
                bound = measure.under_tail(evidence, evidence.tail, spent, upper)
            if bound is None:
                bound = method.bound(evidence, spent, upper)
            else:
                label = "declared-tail"
            if math.isnan(bound):
                raise FloatingPointError(f"the {name} bound on {measure} is NaN")
            if measure.in_cost_units:
                bound += evidence.rounding if upper else -evidence.rounding
            ends[upper] = min(max(bound, least), most)
        # Adding zero turns a negative zero into a plain one.
        low, high = min(ends[0], estimate) + 0.0, max(ends[1], estimate) + 0.0
        return Certificate(measure, estimate + 0.0, low, high, label, error, method.approximate)

    def _method(self, measure: Measure, evidence: Evidence) -> tuple[str, Method]:
        methods = measure.methods()
        name = next(iter(methods)) if self.method == "auto" else self.method
        method = methods[name]
        if method.approximate and self.method == "auto":
            raise ValueError(f"{measure} has no certified method; pass method='bootstrap'")
        if unproved := evidence.designs - method.designs:
            raise ValueError(
                f"the {name} bound on {measure} is not proved for {min(unproved).value} episodes"
            )
        return name, method

    def _spent(
        self, measure: Measure, method: Method, evidence: Evidence, error: float, upper: bool
    ) -> float:
        """The error that is left for one side's bound."""
        if method.joint:
            spent = min(error * len(SIDES[self.side]), 0.5)
        else:
            spent = min(self.on_side(measure, error, upper), 0.5)
        if evidence.tail is not None:  # the noise of an unfinished episode may leave its interval
            spent -= evidence.n * ESCAPE
        return spent

    def can_bound(self, measure: Measure, target: Target, side: str = "upper") -> bool:
        """Whether enough finished episodes would give a finite bound."""
        point = np.clip([0.0], *target.capped_range)
        ideal = Evidence(point, point, point, *target.capped_range, target.total_tail)
        size = min(math.ceil(5 / measure.share**2) + 100, 10**6)
        return math.isfinite(self.certificate(measure, ideal.resized(size), 0.05).width(side))

    def refuse_hopeless(self, target: Target, width: float | None = None) -> None:
        """Say, before any rollout, that a limit can never pass or a width never be reached."""
        if self.limits and self.method == "bootstrap":
            raise ValueError(
                "method='bootstrap' is approximate, so an audit with it can never pass"
            )
        for measure in self.limits or self.measures:
            if not self.can_bound(measure, target, self.side if width else "upper"):
                goal = (
                    f"width={width} can never be reached" if width else "its limit can never pass"
                )
                raise ValueError(
                    f"{measure} has no finite bound, so {goal}; declare total_range, cost_range "
                    "(with a horizon, if gamma is 1) or a tail, or set a cap (--total-range, "
                    "--cost-range, --sub-gaussian, --cap)"
                )
            least = measure.limit(*target.capped_range, False)
            if self.limits.get(measure, math.inf) < least:
                warnings.warn(
                    f"the limit on {measure} can never pass, since it is always at least "
                    f"{least:.6g}; remember that a cost is a negated reward",
                    stacklevel=3,
                )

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
