"""`Request`: what to certify of one signal, and the choice of a bound for each measure."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from evaluators.bounds import clipping
from evaluators.bounds.binomial import episodes_to_see
from evaluators.bounds.evidence import Evidence
from evaluators.bounds.off_policy.paths import WeightedEvidence
from evaluators.data.sample import CostSample, Kind
from evaluators.data.signals import checked_clip
from evaluators.data.tails import ESCAPE, SubExponential
from evaluators.data.target import Target
from evaluators.inference import off_policy, spending
from evaluators.inference.certificates import SIDES, Certificate, Verdict, WidthParts
from evaluators.measures import Below, CVaR, Mean, Measure, Probability, VaR
from evaluators.measures.base import Method, MonotoneMeasure, parse
from evaluators.measures.law import Law
from evaluators.measures.quantiles import Chance
from mcp_gym import checks as check
from mcp_gym.aliases import Range

DEFAULT_TAIL = CVaR(0.95)
DEFAULT_MEASURES = (Mean(), VaR(0.95), DEFAULT_TAIL)
_RANGE_OR_TAIL = ("gaffke", "order-statistics", "band")
#: The methods whose bounds are proved to rise with the values and with the range.
_MONOTONE_METHODS = ("auto", "gaffke", "band", "dkw")
_SEARCH_PRECISION = 1e-7  # of an estimate that is found by a search, as PhiEntropic's is


def as_measure(value: Any) -> Measure:
    if isinstance(value, str):
        return parse(value)
    if not isinstance(value, Measure):
        raise TypeError(f"a measure must be like CVaR(0.95) or 'cvar:0.95', got {value!r}")
    return value


def is_clippable(measure: Measure) -> bool:
    """Whether clipping makes a bound on it finite. VaR and probabilities have one already."""
    is_monotone = isinstance(measure, MonotoneMeasure) and measure.in_cost_units
    return is_monotone and not isinstance(measure, VaR)


def evidence_of(sample: CostSample) -> Evidence:
    if sample.course is not None:
        return off_policy.evidence_of(sample)
    arrays, table = (sample.totals, sample.low, sample.high), sample.table
    anytime = table.anytime_share / table.look_share
    return Evidence(
        *arrays, *sample.total_range, sample.tail, sample.rounding, table.designs, anytime=anytime
    )


@dataclass(frozen=True)
class Request:
    """What to certify of one signal, and how. Build one with `Request.of`.

    Attributes
    ----------
    confidence, share
        That of the whole report, and this signal's share of its error.
    limits, at_least
        In costs. Each is the most that its measure may be, unless that is in ``at_least``.
    clip
        The share that is clipped at each end, if the clipped cost is the target.
    optional
        Whether nobody asked for it, so that it is left out if the env lacks it.
    focus
        The tail measure that gets most of the error, unless there are limits.
    recorded
        When a certificate is computed again, the bound that it used. Defaults change over releases.
    """

    measures: tuple[Measure, ...]
    confidence: float = 0.95
    side: str = "both"
    method: str = "auto"
    limits: Mapping[Measure, float] = field(default_factory=dict)
    at_least: frozenset[Measure] = frozenset()
    kind: Kind = Kind.COST
    clip: float | None = None
    share: float = 1.0
    optional: bool = False
    focus: spending.Focus | None = None
    recorded: str = ""

    @classmethod
    def of(
        cls,
        measures: Any,
        confidence: Any,
        side: Any,
        method: Any,
        *,
        kind: Kind = Kind.COST,
        clip: Any = None,
    ) -> "Request":
        confidence = check.number("confidence", confidence, "(0, 1)")
        side = check.choice("side", side, SIDES)
        if kind is Kind.EVENT:
            return cls((Probability(),), confidence, side, kind=kind)
        focus = None
        if measures is None:
            measures = DEFAULT_MEASURES
            focus = None if side == "lower" else spending.Focus(DEFAULT_TAIL)
        elif isinstance(measures, str) or not isinstance(measures, Iterable):
            measures = [measures]
        if clip is not None:
            check.choice("with clip, method", method, _MONOTONE_METHODS)
        request = cls((), confidence, side, method, kind=kind, clip=checked_clip(clip))
        for measure in measures:
            request = request.including(as_measure(measure))
        if not request.measures:
            raise ValueError("measures is empty; give at least one, such as CVaR(0.95)")
        return replace(request, focus=focus)

    def including(self, measure: Measure) -> "Request":
        """With this measure too, if it makes sense for the signal. That ends any other focus."""
        if self.focus is not None and measure != self.focus.measure:
            return replace(self, focus=None).including(measure)
        if measure in self.measures:
            return self
        if self.kind is Kind.EVENT or isinstance(measure, Probability):
            raise ValueError(f"an event has a probability, and nothing else does; got {measure}")
        if isinstance(measure, Below) and self.kind is not Kind.RETURN:
            raise ValueError(f"{measure} is for a return; for a cost, use Exceedance")
        named = [name for name, method in measure.methods().items() if method.when is None]
        check.choice(f"method for {measure}", self.method, ["auto", *named])
        if self.clip is not None and self.clips(measure) and self.clip >= measure.share:
            raise ValueError(
                f"clip={self.clip:g} would clip all of the tail that {measure} reads; keep it "
                f"well under {measure.share:g}"
            )
        return replace(self, measures=(*self.measures, measure))

    def clips(self, measure: Measure) -> bool:
        """Whether the target of this measure is the clipped cost."""
        return self.clip is not None and is_clippable(measure)

    def errors(self, total: float) -> dict[Measure, float]:
        """The error for each side of each measure, when the report's is ``total``."""
        for_a_side = total * self.share / len(SIDES[self.side])
        if self.limits or self.focus is None:
            return spending.over_measures(for_a_side, self.measures, self.limits)
        tail, share, _ = self.focus
        return spending.over_measures(for_a_side, self.measures, [tail], share)

    def on_side(self, measure: Measure, error: float, upper: bool, anytime: bool = False) -> float:
        """One side's error, given its average over the sides."""
        if self.side != "both":
            return error
        if measure in self.limits:
            can_pass = upper != (measure in self.at_least)
            return spending.against_a_limit(error, can_pass, anytime)
        if not self.limits and self.focus is not None and measure == self.focus.measure:
            return spending.over_sides(error, self.focus.safe, is_favoured=upper)
        return error

    @property
    def watched(self) -> list[Chance]:
        """The limited measures that an audit can look at as often as it likes."""
        chances = [measure for measure in self.limits if isinstance(measure, Chance)]
        return chances if self.method == "auto" else []

    def verdict(self, certificate: Certificate) -> Verdict:
        """A certificate's answer to the limit on its measure."""
        measure = certificate.measure
        return certificate.verdict(self.limits[measure], at_least=measure in self.at_least)

    def refuse_beyond(self, cap: float | None) -> None:
        """Refuse questions that a cap would answer by itself, however bad the episodes."""
        if cap is None:
            return
        for measure in self.measures:
            threshold = measure.cut if isinstance(measure, Chance) else -math.inf
            limit = self.limits.get(measure, -math.inf) if measure.in_cost_units else -math.inf
            if max(threshold, limit) < cap:
                continue
            what = "threshold" if threshold >= cap else "limit"
            message = (
                f"the {what} of {measure} is not below cap={cap:g}, which no capped cost can "
                f"exceed; raise the cap above the {what}"
            )
            if self.kind is Kind.RETURN:
                message += f". In returns: lower floor={0.0 - cap:g} until it is under the {what}"
            raise ValueError(message)

    def certificates(self, sample: CostSample, total: float) -> tuple[Certificate, ...]:
        """Certificates that hold together, but for this signal's share of ``total``."""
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
            self.with_clipped(self.certificate(measure, evidence, error), evidence)
            for measure, error in self.errors(total).items()
        )

    def certificate(self, measure: Measure, evidence: Evidence, error: float) -> Certificate:
        """One measure's certificate. ``error`` is for each side, on average."""
        if isinstance(evidence, WeightedEvidence):
            off_policy.refuse_options(evidence, self.method, self.clip)
            errors = {upper: self.on_side(measure, error, upper) for upper in SIDES[self.side]}
            return off_policy.certificate(measure, evidence, error, errors)
        if not self.clips(measure):
            return self._bounded(measure, evidence, error)
        found = self._clipped(measure, evidence, error * len(SIDES[self.side]), self.clip)
        assert found is not None
        return replace(found, error=error)

    def again(
        self, old: Certificate, measure: Measure, evidence: Evidence, error: float
    ) -> Certificate:
        """A certificate computed afresh, by the bound that it names."""
        # Numbers may differ in their last digits, from another order of operations.
        error = old.error if math.isclose(old.error, error) else error
        new = replace(self, recorded=old.method).certificate(measure, evidence, error)
        if old.clipped is not None:  # a record of version 1 has none
            new = self.with_clipped(new, evidence)
        if math.isclose(old.estimate, new.estimate, rel_tol=_SEARCH_PRECISION):
            new = replace(new, estimate=old.estimate)
        return replace(new, measure=old.measure)

    def with_clipped(self, found: Certificate, evidence: Evidence) -> Certificate:
        """Add the clipped certificate, where a side is infinite for want of a range.

        Such a side cannot miss, whatever the episodes. So its error is free to be spent on this.
        """
        measure = found.measure
        if self.clips(measure):
            return replace(found, clipped=self._clipped_enough(found, evidence))
        can_clip = is_clippable(measure) and self.method in _MONOTONE_METHODS
        if not can_clip or evidence.tail is not None or isinstance(evidence, WeightedEvidence):
            return found
        sides = [upper for upper in SIDES[self.side] if self._is_open(found, evidence, upper)]
        if not sides:
            return found
        free = sum(self.on_side(measure, found.error, upper) for upper in sides)
        return replace(found, clipped=self._clipped(measure, evidence, free, None))

    def _is_open(self, found: Certificate, evidence: Evidence, upper: bool) -> bool:
        """Whether a side is infinite for want of a range, and so would be for any episodes."""
        bound, end = (found.high, evidence.b) if upper else (found.low, evidence.a)
        if not (math.isinf(bound) and math.isinf(end)):
            return False
        side = "upper" if upper else "lower"
        return not self._ever_bounds(found.measure, (evidence.a, evidence.b), None, side)

    def _clipped_enough(self, found: Certificate, evidence: Evidence) -> Certificate:
        """A wider clip, if these few episodes could bound neither side at the one asked for."""
        measure, total = found.measure, found.error * len(SIDES[self.side])
        for_bracket, _ = spending.over_clipping(total, brackets(measure))
        if evidence.n >= episodes_to_see(found.share, for_bracket):
            return found
        # The brackets then reach to the ends of the range, so it is as if nothing were clipped.
        unclipped = replace(self, clip=None)
        if evidence.tail is None and all(
            unclipped._is_open(found, evidence, upper) for upper in SIDES["both"]
        ):
            return self._clipped(measure, evidence, total, None) or found
        return found

    def _clipped(
        self, measure: Measure, evidence: Evidence, total: float, share: float | None
    ) -> Certificate | None:
        """``total`` is all its error, and ``share`` is by default the least that can be clipped.

        None if the episodes are so few that all which the measure reads would be clipped.
        """
        both_ends = brackets(measure) == 4
        for_bracket, for_bounds = spending.over_clipping(total, brackets(measure))
        share = share or clipping.least_share(evidence.n, for_bracket)
        if share >= min(measure.share, 0.5):
            return None
        clipped = clipping.clipped(evidence, share, for_bracket, both_ends=both_ends)
        found = self._bounded(measure, clipped, for_bounds / len(SIDES[self.side]))
        return replace(found, share=share)

    def _bounded(self, measure: Measure, evidence: Evidence, error: float) -> Certificate:
        name, method = self._method(measure, evidence)
        if method.anytime:
            error *= evidence.anytime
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
        name = self.method
        if name in ("auto", "bootstrap"):
            suited = [key for key, method in methods.items() if method.suits(evidence)]
            if name == "bootstrap":
                suited = [key for key in suited if methods[key].approximate]
            name = self.recorded if self.recorded in suited else suited[0]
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
            spent = min(self.on_side(measure, error, upper, method.anytime), 0.5)
        if evidence.tail is not None:  # the noise of an unfinished episode may leave its interval
            spent -= evidence.n * ESCAPE
        return spent

    def can_bound(self, measure: Measure, target: Target, side: str = "upper") -> bool:
        """Whether enough finished episodes would give a finite bound."""
        if self.clips(measure):
            return True
        return self._ever_bounds(measure, target.capped_range, target.total_tail, side)

    def _ever_bounds(
        self, measure: Measure, ends: Range, tail: SubExponential | None, side: str
    ) -> bool:
        point = np.clip([0.0], *ends)
        size = min(math.ceil(5 / measure.share**2) + 100, 10**6)
        ideal = Evidence(point, point, point, *ends, tail).resized(size)
        request = self if side == "both" else replace(self, side=side)
        return math.isfinite(request._bounded(measure, ideal, 0.05).width(side))

    def width_parts(self, certificate: Certificate, evidence: Evidence) -> WidthParts:
        if evidence.anytime:  # a martingale's certificate states the error of all its looks
            evidence = replace(evidence, anytime=1.0)

        def width(view: Evidence) -> float:
            return self.certificate(certificate.measure, view, certificate.error).width(self.side)

        whole = certificate.width(self.side)
        sampling = seen = min(width(evidence.hull(points=True)), whole)
        if (evidence.low < evidence.high).any():
            seen = min(max(width(evidence.hull()), sampling), whole)
        return WidthParts(sampling, _gain(seen, sampling), _gain(whole, seen))


def brackets(measure: Measure) -> int:
    """The ends of quantiles' brackets that clipping needs. A tail does not feel the best end."""
    assert isinstance(measure, MonotoneMeasure)
    return 2 if measure.share <= 0.5 and measure.takes_unbounded_gains else 4


def _gain(wider: float, narrower: float) -> float:
    return 0.0 if wider == narrower else wider - narrower
