"""A signal's results as sentences, in its own units."""

import math
from collections.abc import Iterator

from evaluators.inference.certificates import Certificate, Verdict
from evaluators.measures import (
    Below,
    CVaR,
    Exceedance,
    Mean,
    Measure,
    Probability,
    Std,
    VaR,
    Variance,
)
from evaluators.render import wording
from evaluators.results.findings import Findings, SignalFindings

#: The events that a default report adds, whose names the user did not choose.
_DEFAULT_EVENTS = {
    "terminated": "the share of episodes that terminate, in success or in failure,",
    "success": "the share of episodes that end in success",
}
_MOMENTS: dict[type[Measure], str] = {Std: "standard deviation", Variance: "variance"}


def noun(signal: SignalFindings) -> str:
    """What a signal is called in a sentence, such as "return" or "hazard cost"."""
    kind = signal.request.kind.value
    return kind if signal.name == kind else f"{signal.name} {kind}"


def label(signal: SignalFindings, measure: Measure, share: float = 0.0) -> str:
    """A measure's name in a table. ``share`` is what was clipped."""
    if signal.is_return and isinstance(measure, Exceedance):
        measure = Below(0.0 - measure.threshold)
    if share:
        return f"{measure}, clipped {wording.percent(share)}"
    return str(measure)


def phrase(signal: SignalFindings, measure: Measure) -> str:
    """A measure of a signal in a sentence, such as "the mean return of the worst 5%"."""
    what = noun(signal)
    if isinstance(measure, Probability):
        return f"the probability of {signal.name}"
    if isinstance(measure, Mean):
        return f"the mean {what}"
    if isinstance(measure, CVaR):
        return f"the mean {what} of the worst {wording.percent(measure.share)}"
    if isinstance(measure, Exceedance | Below) and signal.is_return:
        return f"the probability that the {what} is below {0.0 - measure.cut:.10g}"
    if isinstance(measure, Exceedance):
        return f"the probability that the {what} is above {measure.threshold:.10g}"
    if type(measure) in _MOMENTS:
        return f"the {_MOMENTS[type(measure)]} of the {what}"
    return f"{measure} of the {what}"


def caveats(signal: SignalFindings, measure: Measure, share: float) -> str:
    """The end of a sentence that says how the certified cost differs from the plain one."""
    changes = []
    if share:
        reads_only_the_tail = measure.share <= 0.5
        ends = "worst" if reads_only_the_tail else "best and worst"
        changes.append(f"the {ends} {wording.percent(share)} of episodes clipped")
    cap = signal.sample.cap
    if cap is not None and measure.in_cost_units:
        changes.append(f"a floor of {0.0 - cap:g}" if signal.is_return else f"a cap of {cap:g}")
    if not changes:
        return ""
    return f", with {' and '.join(changes)}"


def with_bounds(estimate: float, low: float, high: float, *, approximate: bool = False) -> str:
    """An estimate with its finite bounds, such as "2.5 (at most 3.1)"."""
    shown, shown_low, shown_high = wording.interval(estimate, low, high)
    if math.isfinite(low) and math.isfinite(high):
        bounds = f"{shown_low} to {shown_high}"
    elif math.isfinite(low):
        bounds = f"at least {shown_low}"
    elif math.isfinite(high):
        bounds = f"at most {shown_high}"
    else:
        bounds = "an estimate, with no bound"
    if approximate:
        return f"{shown} (approximately {bounds})"
    return f"{shown} ({bounds})"


def best_known(certificate: Certificate) -> Certificate:
    """The clipped certificate where the true one has no finite upper bound on the cost."""
    if certificate.clipped is not None and math.isinf(certificate.high):
        return certificate.clipped
    return certificate


def summary(report: Findings) -> list[str]:
    """The main results, a sentence each."""
    sentences = []
    for signal in report.signals.values():
        for certificate in _headlines(signal):
            shown = best_known(certificate)
            # If the clipped episodes are known to matter, the true certificate comes first.
            if shown.estimate < certificate.low:
                sentences.append(sentence(signal, certificate))
            sentences.append(sentence(signal, shown))
    return sentences


def _headlines(signal: SignalFindings) -> list[Certificate]:
    """The mean, and the first CVaR or else the first VaR. Failing those, the first certificate."""
    first_of_type: dict[type[Measure], Certificate] = {}
    for certificate in signal.certificates:
        first_of_type.setdefault(type(certificate.measure), certificate)
    mean = first_of_type.get(Mean)
    tail = first_of_type.get(CVaR) or first_of_type.get(VaR)
    return [item for item in (mean, tail) if item is not None] or [signal.certificates[0]]


def sentence(signal: SignalFindings, certificate: Certificate) -> str:
    """One certificate, given as a cost, as a sentence in the signal's own units."""
    measure = certificate.measure
    tail = wording.percent(measure.share)
    if isinstance(measure, CVaR):
        opening = f"in the worst {tail} of episodes, the mean {noun(signal)} is"
    elif isinstance(measure, VaR):
        verb = "reaches" if signal.is_return else "stays within"
        opening = f"in all but {tail} of episodes, the {noun(signal)} {verb}"
    elif signal.request.optional and signal.name in _DEFAULT_EVENTS:
        opening = f"{_DEFAULT_EVENTS[signal.name]} is"
    else:
        opening = f"{phrase(signal, measure)} is"
    own = signal.in_own_units(certificate)
    value = with_bounds(own.estimate, own.low, own.high, approximate=own.approximate)
    return wording.capitalised(f"{opening} {value}{caveats(signal, measure, certificate.share)}.")


def own_limit(signal: SignalFindings, measure: Measure) -> tuple[float, bool]:
    """A limit in the signal's own units, and whether it is the least that is allowed."""
    limit = signal.request.limits[measure]
    if signal.is_return and measure.in_cost_units:
        return 0.0 - limit, True
    return limit, measure in signal.request.at_least


def limit(signal: SignalFindings, measure: Measure) -> str:
    """A measure's limit in words, or nothing if it has none."""
    if measure not in signal.request.limits:
        return ""
    value, is_minimum = own_limit(signal, measure)
    return f"at least {value:.10g}" if is_minimum else f"at most {value:.10g}"


def verdict(report: Findings) -> str:
    """The reason for a report's verdict, or nothing if it has no limits."""
    sentences = list(_deciding_limits(report))
    # For a weighted sample, having no forecast does not mean that more episodes would not help.
    has_outlook = report.more_episodes is not None or report.sample.course is None
    if report.verdict is Verdict.INCONCLUSIVE and has_outlook:
        sentences.append(outlook(report.episodes, report.more_episodes))
    return " ".join(sentences)


def outlook(episodes: int, more: int | None) -> str:
    """What it would take to settle a question that these episodes left open."""
    if not more:
        return "More episodes alone are unlikely to settle it."
    extra = wording.counted(more, "more episode")
    return f"About {extra} ({episodes + more:,} in all) should settle it."


def _deciding_limits(report: Findings) -> Iterator[str]:
    """A sentence for each limit whose answer is the report's."""
    overall = report.verdict
    for signal in report.signals.values():
        for measure, answer in signal.verdicts.items():
            if answer is overall:
                yield _against_limit(signal, signal.find(measure), answer)


def _against_limit(signal: SignalFindings, certificate: Certificate, answer: Verdict) -> str:
    measure = certificate.measure
    own = signal.in_own_units(certificate)
    limit, is_minimum = own_limit(signal, measure)
    low, high = wording.bounds_beside(limit, own.estimate, own.low, own.high)
    if answer is Verdict.INCONCLUSIVE and is_minimum:
        finding = f"between {low} and {high}, and its minimum is"
    elif answer is Verdict.INCONCLUSIVE:
        finding = f"between {low} and {high}, and its limit is"
    elif answer is Verdict.PASS and is_minimum:
        finding = f"at least {low}, which meets its minimum of"
    elif answer is Verdict.PASS:
        finding = f"at most {high}, within its limit of"
    elif is_minimum:
        finding = f"at most {high}, below its minimum of"
    else:
        finding = f"at least {low}, above its limit of"
    subject = wording.capitalised(phrase(signal, measure))
    return f"{subject} is {finding} {limit:.10g}{caveats(signal, measure, certificate.share)}."


def outcome(signal: SignalFindings, episode: int) -> str:
    """One episode's total in the signal's own units, or whether its event happened."""
    sample = signal.sample
    total = sample.totals[episode]
    low = sample.low[episode]
    high = sample.high[episode]
    if sample.is_event:
        if low < high:
            return "not known"
        return "yes" if total else "no"
    if signal.is_return:
        shown, least, most = wording.interval(-total, -high, -low)
    else:
        shown, least, most = wording.interval(total, low, high)
    if low < high and least != most:
        return f"{least} to {most} (unfinished)"
    return shown
