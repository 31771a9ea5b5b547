"""A report of one policy, in words and tables."""

from collections.abc import Iterator

import numpy as np

from evaluators.inference.certificates import Certificate
from evaluators.render import answers, notes, off_policy, wording
from evaluators.render.content import Content, Table, without_repeats
from evaluators.results.findings import Findings, SignalFindings

_EPISODES_SHOWN = 5


def content(report: Findings) -> Content:
    return Content(
        alert=off_policy.alert(report),
        verdict=report.verdict,
        answer=answers.verdict(report),
        summary=answers.summary(report),
        subject=wording.subject(report),
        effort=wording.effort(report),
        promise=wording.promise(report),
        tables=[_certificates(report)],
        definitions=notes.definitions(report),
        remarks=notes.remarks(report),
        kind="Risk report",
    )


def _certificates(report: Findings) -> Table:
    header = ["signal", "measure", "estimate", "low", "high"]
    has_limits = report.verdict is not None
    if has_limits:
        header.append("limit")
    rows = []
    for signal in report.signals.values():
        for certificate, limit in _with_limits(signal):
            name = answers.label(signal, certificate.measure, certificate.share)
            if certificate.approximate:
                name += " (approximate)"
            own = signal.in_own_units(certificate)
            row = [signal.name, name, *wording.interval(own.estimate, own.low, own.high)]
            if has_limits:
                row.append(limit)
            rows.append(row)
    return Table(header, without_repeats(rows, 1), labels=2)


def _with_limits(signal: SignalFindings) -> Iterator[tuple[Certificate, str]]:
    """The certificates that get a row, clipped ones included, each with its limit in words."""
    for certificate in signal.certificates:
        clipped = certificate.clipped
        if clipped is not None and clipped.share != certificate.share:
            yield clipped, ""  # a limit never applies to a clip that the user did not choose
        if not notes.is_replaced(signal, certificate):
            yield certificate, answers.limit(signal, certificate.measure)


def worst_episodes(report: Findings) -> Table:
    """The episodes that are worst in the first signal."""
    sample = report.sample
    weights = sample.weights
    if weights is None:
        episodes = wording.worst(sample, _EPISODES_SHOWN)
    else:
        order = np.lexsort((-weights, -sample.totals))
        target_could_run = order[weights[order] > 0]
        episodes = target_could_run[:_EPISODES_SHOWN]
    has_lengths = sample.lengths.any()
    header = ["episode", *report.signals]
    if has_lengths:
        header.append("steps")
    if weights is not None:
        header.append("weight")
    rows = []
    for episode in episodes.tolist():
        row = [str(episode)]
        row += [answers.outcome(signal, episode) for signal in report.signals.values()]
        if has_lengths:
            row.append(f"{sample.lengths[episode]:,}")
        if weights is not None:
            row.append(wording.number(weights[episode], digits=2))
        rows.append(row)
    return Table(header, rows, labels=1)


def methods(report: Findings) -> Table:
    """Each certificate's method, and the parts of its width."""
    rows = []
    for signal in report.signals.values():
        for certificate in signal.certificates:
            label = answers.label(signal, certificate.measure, certificate.share)
            row = [signal.name, label, certificate.method]
            padding = wording.PADDING * abs(certificate.estimate)
            for part in signal.widths[certificate.measure]:
                row.append(wording.number(part, digits=2) if part > padding else "0")
            rows.append(row)
    header = ["signal", "measure", "method", "sampling", "truncation", "unseen"]
    return Table(header, without_repeats(rows, 1), labels=3)
