"""A report's results, in each signal's own units: as sentences, and as the rows of a table."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from evaluators.data.sample import Kind
from evaluators.inference.certificates import Certificate, Verdict
from evaluators.measures import Below, CVaR, Exceedance, Mean, Measure, Probability, VaR
from evaluators.render import wording
from evaluators.results.findings import Findings, SignalFindings

_HOW_EPISODES_END = {
    "terminated": "terminate, in success or in failure",
    "success": "end in success",
}


class Row(NamedTuple):
    signal: str
    measure: str
    estimate: str
    low: str
    high: str
    limit: str = ""


def label(signal: SignalFindings, found: Certificate) -> str:
    """The name of what a certificate bounds. A clipped one always says so."""
    measure = found.measure
    if signal.is_return and isinstance(measure, Exceedance):
        measure = Below(0.0 - measure.threshold)
    return f"{measure}, clipped {wording.percent(found.share)}" if found.share else str(measure)


def noun(signal: SignalFindings) -> str:
    """What the signal is called in a sentence."""
    kind = signal.request.kind.value
    return kind if signal.name == kind else f"{signal.name} {kind}"


def best_known(found: Certificate) -> Certificate:
    """The clipped certificate where the true one is infinite on the side that matters."""
    return found.clipped if found.clipped and math.isinf(found.high) else found


def rows(report: Findings) -> list[Row]:
    found_rows = []
    for signal in report.signals.values():
        for found in signal.certificates:
            has_stand_in = found.clipped is not None and found.clipped.share != found.share
            if found.clipped and has_stand_in:
                found_rows.append(_row(signal, found.clipped))
            # A clip that was too fine for these episodes is worth a row only if it has a limit.
            if not (has_stand_in and found.share) or found.measure in signal.request.limits:
                found_rows.append(_row(signal, found)._replace(limit=limit(signal, found.measure)))
    return found_rows


def _row(signal: SignalFindings, found: Certificate) -> Row:
    own = signal.in_own_units(found)
    name = label(signal, found) + (" (approximate)" if found.approximate else "")
    return Row(signal.name, name, *wording.interval(own.estimate, own.low, own.high))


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
    value, at_least = own_limit(signal, measure)
    return f"at {'least' if at_least else 'most'} {value:.10g}"


def summary(report: Findings) -> list[str]:
    """The main results, a sentence each."""
    return [sentence for signal in report.signals.values() for sentence in _sentences(signal)]


def _sentences(signal: SignalFindings) -> Iterator[str]:
    by_kind = {type(found.measure): found for found in reversed(signal.certificates)}
    main = [by_kind.get(Mean), by_kind.get(CVaR) or by_kind.get(VaR)]
    for found in [item for item in main if item] or signal.certificates[:1]:
        shown = best_known(found)
        if shown.estimate < found.low:  # the clipped episodes are known to matter, so they lead
            yield sentence(signal, found)
        yield sentence(signal, shown)


def sentence(signal: SignalFindings, found: Certificate) -> str:
    measure, own = found.measure, signal.in_own_units(found)
    if isinstance(measure, Probability):
        shares = wording.interval(100 * own.estimate, 100 * own.low, 100 * own.high, digits=3)
        estimate, low, high = (f"{share}%" for share in shares)
        if signal.request.optional and signal.name in _HOW_EPISODES_END:
            return f"{estimate} of episodes {_HOW_EPISODES_END[signal.name]} ({low} to {high})."
        return f"The probability of {signal.name} is {estimate} ({low} to {high})."
    what, tail = noun(signal), wording.percent(measure.share)
    opening = f"{label(signal, replace(found, share=0.0))} of the {what} is"
    if isinstance(measure, Mean):
        opening = f"The mean {what} is"
    elif isinstance(measure, CVaR):
        opening = f"In the worst {tail} of episodes, the mean {what} is"
    elif isinstance(measure, VaR):
        side = "reaches" if signal.is_return else "stays within"
        opening = f"In all but {tail} of episodes, the {what} {side}"
    size = with_bounds(own.estimate, own.low, own.high, approximate=own.approximate)
    return f"{opening} {size}{caveats(signal, found)}."


def with_bounds(value: float, least: float, most: float, *, approximate: bool = False) -> str:
    estimate, low, high = wording.interval(value, least, most)
    bounds = {
        (True, True): f"{low} to {high}",
        (True, False): f"at least {low}",
        (False, True): f"at most {high}",
        (False, False): "an estimate, with no bound",
    }[math.isfinite(least), math.isfinite(most)]
    return f"{estimate} ({'approximately ' if approximate else ''}{bounds})"


def caveats(signal: SignalFindings, found: Certificate) -> str:
    """The ways in which the certified cost is not the plain one."""
    said, cap = [], signal.sample.cap
    if found.share:
        ends = "worst" if found.measure.share <= 0.5 else "best and worst"
        said.append(f"the {ends} {wording.percent(found.share)} of episodes clipped")
    if cap is not None and found.measure.in_cost_units:
        said.append(f"a floor of {0.0 - cap:g}" if signal.is_return else f"a cap of {cap:g}")
    return f", with {' and '.join(said)}" if said else ""


def verdict(report: Findings) -> str:
    """The answer to the limits, or nothing if there are none."""
    if report.verdict is None:
        return ""
    sentences = [
        _against_limit(signal, signal.find(measure), answer)
        for signal in report.signals.values()
        for measure, answer in signal.verdicts.items()
        if answer is report.verdict
    ]
    # For a weighted sample, having no forecast does not mean that more episodes would not help.
    has_outlook = report.more_episodes is not None or report.sample.course is None
    if report.verdict is Verdict.INCONCLUSIVE and has_outlook:
        sentences.append(outlook(report.episodes, report.more_episodes))
    return " ".join(sentences)


def outlook(episodes: int, more: int | None) -> str:
    """What it would take to settle a question that these episodes left open."""
    if not more:
        return "More episodes alone are unlikely to settle it."
    return f"About {more:,} more episodes ({episodes + more:,} in all) should settle it."


def _against_limit(signal: SignalFindings, found: Certificate, answer: Verdict) -> str:
    own = signal.in_own_units(found)
    limit, at_least = own_limit(signal, found.measure)
    _, low, high = wording.interval(own.estimate, own.low, own.high)
    subject = f"{label(signal, replace(found, share=0.0))} of the {noun(signal)}"
    if signal.request.kind is Kind.EVENT:
        subject = f"The probability of {signal.name}"
    if answer is Verdict.INCONCLUSIVE:
        finding = f"between {low} and {high}, and its limit is"
    elif at_least:
        passes = answer is Verdict.PASS
        finding = f"at least {low}, above" if passes else f"at most {high}, below"
        finding += " its minimum of"
    else:
        passes = answer is Verdict.PASS
        finding = f"at most {high}, within" if passes else f"at least {low}, above"
        finding += " its limit of"
    return f"{subject} is {finding} {limit:.10g}{caveats(signal, found)}."
