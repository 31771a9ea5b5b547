"""`Request`: what to certify of one signal, and how its measures share the error."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from evaluators.bounds.evidence import Evidence
from evaluators.bounds.off_policy.paths import WeightedEvidence
from evaluators.bounds.rounding import agree_up_to_rounding
from evaluators.data.sample import CostSample, Kind
from evaluators.data.signals import checked_clip
from evaluators.data.target import Target
from evaluators.inference import off_policy, spending
from evaluators.inference.certificates import SIDES, Certificate, Verdict, WidthParts
from evaluators.inference.certifier import CLIPPING_METHODS, Certifier, is_clippable
from evaluators.measures import Below, CVaR, Mean, Measure, Probability, VaR
from evaluators.measures.base import parse
from evaluators.measures.quantiles import Chance
from mcp_gym import checks as check

#: Of the default measures, the one that gets most of the error.
_DEFAULT_FOCUS = CVaR(0.95)
_DEFAULT_MEASURES = (Mean(), VaR(0.95), _DEFAULT_FOCUS)
#: The relative precision of an estimate that is found by a search, as PhiEntropic's is.
_SEARCH_PRECISION = 1e-7


def as_measure(value: object) -> Measure:
    """A measure, or the one that a string spells."""
    if isinstance(value, str):
        return parse(value)
    if not isinstance(value, Measure):
        raise TypeError(f"a measure must be like CVaR(0.95) or 'cvar:0.95', got {value!r}")
    return value


def evidence_of(sample: CostSample) -> Evidence:
    """What the bounds read of a sample."""
    if sample.course is not None:
        return off_policy.evidence_of(sample)
    if sample.weights is not None:
        raise ValueError(
            "the bounds are not proved for weighted episodes without their steps; read the log "
            "with read_log(behaviour=..., target=...)"
        )
    a, b = sample.total_range
    return Evidence(
        totals=sample.totals,
        low=sample.low,
        high=sample.high,
        a=a,
        b=b,
        tail=sample.tail,
        rounding=sample.rounding,
        anytime=sample.table.anytime_share / sample.table.look_share,
    )


@dataclass(frozen=True)
class Request:
    """What to certify of one signal, and how. Build one with `Request.of`.

    Attributes
    ----------
    confidence
        That of the whole report.
    limits, at_least
        In costs. Each is the most that its measure may be, unless that is in ``at_least``.
    clip
        The share that is clipped at each end, if the clipped cost is the target.
    share
        This signal's share of the report's error.
    optional
        Whether nobody asked for it, so that it is left out if the env lacks it.
    focus
        The measure that gets most of the error, unless there are limits.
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

    # Building and checking a request.

    @classmethod
    def of(
        cls,
        measures: object,
        confidence: float,
        side: str,
        method: str,
        *,
        kind: Kind = Kind.COST,
        clip: float | None = None,
    ) -> "Request":
        """Check a user's arguments. ``measures`` is one, several, or None for the default ones."""
        confidence = check.number("confidence", confidence, "(0, 1)")
        side = check.choice("side", side, SIDES)
        if kind is Kind.EVENT:
            return cls((Probability(),), confidence, side, kind=kind)
        if clip is not None:
            check.choice("with clip, method", method, CLIPPING_METHODS)
        request = cls((), confidence, side, method, kind=kind, clip=checked_clip(clip))
        for measure in _listed(measures):
            request = request.including(as_measure(measure))
        if not request.measures:
            raise ValueError("measures is empty; give at least one, such as CVaR(0.95)")
        if measures is None and side != "lower":
            return replace(request, focus=spending.Focus(_DEFAULT_FOCUS))
        return request

    def including(self, measure: Measure) -> "Request":
        """With this measure too, if it makes sense for the signal. That ends any other focus."""
        request = self
        if self.focus is not None and measure != self.focus.measure:
            request = replace(self, focus=None)
        if measure in self.measures:
            return request
        self._refuse_unsuited(measure)
        return replace(request, measures=(*self.measures, measure))

    def _refuse_unsuited(self, measure: Measure) -> None:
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

    def refuse_beyond_cap(self, cap: float | None) -> None:
        """Refuse questions that a cap would answer by itself, however bad the episodes."""
        if cap is None:
            return
        for measure in self.measures:
            if isinstance(measure, Chance) and measure.cut >= cap:
                what = "threshold"
            elif measure.in_cost_units and self.limits.get(measure, -math.inf) >= cap:
                what = "limit"
            else:
                continue
            message = (
                f"the {what} of {measure} is not below cap={cap:g}, which no capped cost can "
                f"exceed; raise the cap above the {what}"
            )
            if self.kind is Kind.RETURN:
                message += f". In returns: lower floor={0.0 - cap:g} until it is under the {what}"
            raise ValueError(message)

    def clips(self, measure: Measure) -> bool:
        """Whether the target of this measure is the clipped cost."""
        return self.clip is not None and is_clippable(measure)

    def can_bound(self, measure: Measure, target: Target, side: str = "upper") -> bool:
        """Whether enough finished episodes would give a finite bound."""
        if self.clips(measure):
            return True
        return self._certifier(measure).can_bound(target.capped_range, target.total_tail, side)

    @property
    def anytime_measures(self) -> list[Chance]:
        """The limited measures that an audit can look at as often as it likes."""
        if self.method != "auto":
            return []
        return [measure for measure in self.limits if isinstance(measure, Chance)]

    # Sharing out the error.

    def errors(self, report_error: float) -> dict[Measure, float]:
        """Each measure's error, as the average over its sides."""
        error = report_error * self.share / len(SIDES[self.side])
        if self.focus is not None and not self.limits:
            return spending.over_measures(
                error, self.measures, favoured=[self.focus.measure], share=self.focus.share
            )
        return spending.over_measures(error, self.measures, favoured=self.limits)

    def side_error(
        self, measure: Measure, error: float, upper: bool, anytime: bool = False
    ) -> float:
        """One side's error, given its average over the sides."""
        return self._certifier(measure).side_error(error, upper, anytime)

    def _side_split(self, measure: Measure) -> spending.SideSplit:
        if measure in self.limits:
            return spending.sides_of_a_limit(upper_can_pass=measure not in self.at_least)
        if self.focus is not None and measure == self.focus.measure and not self.limits:
            return self.focus.sides
        return spending.EVEN_SIDES

    # Certifying.

    def certificates(self, sample: CostSample, report_error: float) -> tuple[Certificate, ...]:
        """Certificates that hold together, but for this signal's share of the report's error."""
        for measure in self.measures:
            if measure.share > sample.sharp_share:
                raise ValueError(
                    f"{measure} reads more than the worst {sample.sharp_share:.3g} of episodes, "
                    "but the others were cut short; evaluate again with tail_resets=False"
                )
        self.refuse_beyond_cap(sample.cap)
        if sample.tail is not None:
            sample.tail.refuse_spread(float(sample.low.max() - sample.high.min()), len(sample))
        evidence = evidence_of(sample)
        certificates = []
        for measure, error in self.errors(report_error).items():
            found = self.certificate(measure, evidence, error)
            certificates.append(self._certifier(measure).with_clipped(found, evidence))
        return tuple(certificates)

    def certificate(self, measure: Measure, evidence: Evidence, error: float) -> Certificate:
        """One measure's certificate. ``error`` is the average over its sides."""
        self._refuse_unproved(evidence)
        return self._certifier(measure).certificate(evidence, error)

    def recomputed(
        self, old: Certificate, measure: Measure, evidence: Evidence, error: float
    ) -> Certificate:
        """A stored certificate computed afresh, by the method that it names.

        ``measure`` is the old one's, with any function that the record could not keep.
        """
        # The stored numbers stand if they differ only in their last digits, as they may from
        # another order of operations.
        if math.isclose(old.error, error):
            error = old.error
        self._refuse_unproved(evidence)
        certifier = self._certifier(measure)
        new = replace(certifier, recorded_method=old.method).certificate(evidence, error)
        if old.clipped is not None:  # a record of version 1 has none
            new = certifier.with_clipped(new, evidence)
        if math.isclose(old.estimate, new.estimate, rel_tol=_SEARCH_PRECISION):
            new = replace(new, estimate=old.estimate)
        if agree_up_to_rounding((old.low, old.high), (new.low, new.high)):
            new = replace(new, low=old.low, high=old.high)
        return replace(new, measure=old.measure)

    def verdict(self, certificate: Certificate) -> Verdict:
        """A certificate's answer to the limit on its measure."""
        measure = certificate.measure
        return certificate.verdict(self.limits[measure], at_least=measure in self.at_least)

    def width_parts(self, certificate: Certificate, evidence: Evidence) -> WidthParts:
        """Explain a width, by computing it again with each cause taken away."""
        if evidence.anytime:  # a martingale's certificate states the error of all its looks
            evidence = replace(evidence, anytime=1.0)

        def width(view: Evidence) -> float:
            return self.certificate(certificate.measure, view, certificate.error).width(self.side)

        whole = certificate.width(self.side)
        sampling = min(width(evidence.as_finished().without_unseen()), whole)
        with_truncation = sampling
        if (evidence.low < evidence.high).any():
            with_truncation = min(max(width(evidence.without_unseen()), sampling), whole)
        return WidthParts(
            sampling,
            truncation=_increase(sampling, with_truncation),
            unseen=_increase(with_truncation, whole),
        )

    def _refuse_unproved(self, evidence: Evidence) -> None:
        if isinstance(evidence, WeightedEvidence):
            off_policy.refuse_options(evidence, self.method, self.clip)

    def _certifier(self, measure: Measure) -> Certifier:
        clip = self.clip if self.clips(measure) else None
        return Certifier(measure, self.side, self.method, self._side_split(measure), clip)


def _listed(measures: object) -> Iterable[object]:
    if measures is None:
        return _DEFAULT_MEASURES
    if isinstance(measures, Iterable) and not isinstance(measures, str):
        return measures
    return [measures]


def _increase(before: float, after: float) -> float:
    """``after`` less ``before``, which is 0 if both are infinite."""
    return 0.0 if after == before else after - before
