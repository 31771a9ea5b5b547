"""The record: a report as strict JSON, and back. docs/formats.md describes the format."""

import contextlib
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from evaluators.data.signals import checked_clip
from evaluators.inference.certificates import SIDES, Certificate, WidthParts
from evaluators.inference.request import Request
from evaluators.inference.spending import Focus
from evaluators.measures import Measure
from evaluators.measures.base import Method, parse
from evaluators.measures.law import Law
from evaluators.results.files import StrPath
from evaluators.results.findings import Findings, SignalFindings
from evaluators.results.json_values import Plain, read_bound, read_text, with_nulls
from evaluators.results.migration import from_version_1
from evaluators.results.sample_record import plain_sample, plain_shared, read_sample
from mcp_gym import checks as check

FORMAT_VERSION = 2
#: The version of the JSON of a plan or an exact law.
OUTPUT_VERSION = 1
MAX_BYTES = 2**32
#: What reading a malformed record may raise.
_DAMAGE = (ValueError, TypeError, LookupError, AttributeError, RecursionError, ArithmeticError)
#: By which shares that add up to 1 may exceed it in floating point.
_SUM_ROUNDING = 1e-9
_Report = TypeVar("_Report", bound=Findings)


@dataclass(frozen=True)
class RecordedMeasure(Measure):
    """A measure that was built from a function, of which a record keeps only the name.

    ``position`` is that of its certificate, which tells apart two functions with one name.
    """

    spelling: str
    position: int

    @property
    def key(self) -> str:
        return self.spelling

    def __str__(self) -> str:
        return self.spelling

    def stands_for(self, other: Measure) -> bool:
        return other.key == self.spelling

    def methods(self) -> dict[str, Method]:
        raise self._missing_function()

    def of(self, law: Law) -> float:
        raise self._missing_function()

    def _missing_function(self) -> ValueError:
        return ValueError(f"a record cannot hold the function in {self}; pass that measure again")


def strict_json(value: object) -> str:
    """Plain data as JSON, with ``null`` for infinities."""
    # With an indent, json would give each episode a line, and take several times as long.
    return json.dumps(with_nulls(value), allow_nan=False)


def dumps(report: Findings) -> str:
    """The text of a report's record."""
    return strict_json(to_plain(report)) + "\n"


def to_plain(report: Findings) -> Plain:
    """A report's record as plain data. The keys of its first signal stand at the top level."""
    first, *others = [_plain_signal(signal) for signal in report.signals.values()]
    first_sample = first.pop("sample")
    heading: Plain = {
        "format_version": FORMAT_VERSION,
        "verdict": report.verdict,
        "more_episodes": report.more_episodes,
        "confidence": report.confidence,
        "episodes": report.episodes,
        "transitions": report.transitions,
        "has_main": report.has_main,
    }
    if report.blind_share is not None:
        heading["blind_share"] = report.blind_share
    return {
        **heading,
        **first,
        "versions": report.versions,
        "run": dict(report.run),
        "sample": first_sample | plain_shared(report.sample),
        "other_signals": others,
    }


def certificate_row(signal: SignalFindings, certificate: Certificate) -> Plain:
    """A certificate as a row of a table, with the parts of its width."""
    return {
        "measure": certificate.measure.key,
        "estimate": certificate.estimate,
        "low": certificate.low,
        "high": certificate.high,
        "method": certificate.method,
        **signal.widths[certificate.measure]._asdict(),
    }


def _plain_signal(signal: SignalFindings) -> Plain:
    request = signal.request
    focus = None
    if request.focus is not None:
        focus = request.focus._asdict() | {"measure": request.focus.measure.key}
    return {
        "signal": signal.name,
        "target": signal.sample.target,
        "assumptions": list(signal.sample.assumptions),
        "side": request.side,
        "method": request.method,
        "clip": request.clip,
        "optional": request.optional,
        "error_share": request.share,
        "focus": focus,
        "certificates": [_plain_certificate(signal, item) for item in signal.certificates],
        "sample": plain_sample(signal.sample),
    }


def _plain_certificate(signal: SignalFindings, certificate: Certificate) -> Plain:
    clipped = None
    if certificate.clipped is not None:
        names = ("share", "estimate", "low", "high", "method", "error")
        clipped = {name: getattr(certificate.clipped, name) for name in names}
    return {
        **certificate_row(signal, certificate),
        "error": certificate.error,
        "approximate": certificate.approximate,
        "limit": signal.request.limits.get(certificate.measure),
        "at_least": certificate.measure in signal.request.at_least,
        "clipped": clipped,
    }


@contextlib.contextmanager
def refusing_damage(path: StrPath) -> Iterator[None]:
    """Turn whatever a malformed record raises into one error that names the file."""
    try:
        yield
    except _DAMAGE as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is not a valid mcp-gym record: {cause}") from None


def read(path: StrPath) -> Plain:
    """The JSON of a record of any kind, if this release knows its version."""
    check.integer(f"the size of {path}", Path(path).stat().st_size, 0, MAX_BYTES)
    with refusing_damage(path):
        data: Plain = json.loads(Path(path).read_bytes())
        version = check.integer("format_version", data["format_version"])
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format_version {version!r}, not {FORMAT_VERSION}; upgrade mcp-gym"
        )
    return data


def load(path: StrPath, report_class: type[_Report]) -> _Report:
    """The report in a record of any released version."""
    data = read(path)
    if "reports" in data:
        raise ValueError(
            f"{path} holds several reports; open it with Comparison.from_json, "
            "RunsComparison.from_json or Sweep.from_json"
        )
    with refusing_damage(path):
        if data["format_version"] == 1:
            data = from_version_1(data)
        return from_plain(data, report_class)


def from_plain(data: Plain, report_class: type[_Report]) -> _Report:
    """The report that `to_plain` describes. Call it under `refusing_damage`."""
    signals = [_read_signal(entry, data) for entry in (data, *data["other_signals"])]
    if sum(signal.request.share for signal in signals) > 1 + _SUM_ROUNDING:
        raise ValueError("its signals' shares of the error add up to more than 1")
    report = report_class(
        signals={signal.name: signal for signal in signals},
        has_main=bool(data["has_main"]),
        transitions=check.integer("transitions", data["transitions"], 0),
        run=dict(data["run"]),
        more_episodes=read_more_episodes(data),
    )
    if len(report.signals) != len(signals):
        raise ValueError("two of its signals have one name")
    if report.episodes != data["episodes"] or report.verdict != data["verdict"]:
        raise ValueError("its episodes or its verdict disagree with the rest of it")
    # This fills a cached property, which would otherwise give the versions that are here now.
    vars(report)["versions"] = {name: read_text(text) for name, text in data["versions"].items()}
    return report


def read_more_episodes(data: Plain) -> int | None:
    if data["more_episodes"] is None:
        return None
    return check.integer("more_episodes", data["more_episodes"])


def _read_signal(data: Plain, whole_record: Plain) -> SignalFindings:
    sample = read_sample(data["sample"], whole_record["sample"], read_text(data["target"]))
    if list(sample.assumptions) != data["assumptions"]:
        raise ValueError("its assumptions disagree with its sample's premises")
    clip = checked_clip(data["clip"])
    check.integer("the number of certificates", len(data["certificates"]))
    certificates = []
    limits = {}
    at_least = set()
    widths = {}
    for position, entry in enumerate(data["certificates"]):
        certificate = _read_certificate(entry, position, clip)
        certificates.append(certificate)
        measure = certificate.measure
        if entry["limit"] is not None:
            limits[measure] = check.number("limit", entry["limit"])
        if entry["at_least"]:
            at_least.add(measure)
        parts = [read_bound(entry[part], math.inf) for part in WidthParts._fields]
        widths[measure] = WidthParts(*parts)
    measures = tuple(certificate.measure for certificate in certificates)
    request = Request(
        measures=measures,
        confidence=check.number("confidence", whole_record["confidence"], "(0, 1)"),
        side=check.choice("side", data["side"], SIDES),
        method=read_text(data["method"]),
        limits=limits,
        at_least=frozenset(at_least),
        kind=sample.kind,
        clip=clip,
        share=check.number("error_share", data["error_share"], "(0, 1]"),
        optional=bool(data["optional"]),
        focus=_read_focus(data["focus"], measures),
    )
    signal = SignalFindings(read_text(data["signal"]), tuple(certificates), sample, request)
    vars(signal)["widths"] = widths  # a cached property, as the report's versions are
    return signal


def _read_focus(entry: Plain | None, measures: tuple[Measure, ...]) -> Focus | None:
    if entry is None:
        return None
    measure = parse(read_text(entry["measure"]))
    if measure not in measures:
        raise ValueError(f"its focus is on {measure}, for which it has no certificate")
    share = check.number("share", entry["share"], "(0, 1)")
    safe = check.number("safe", entry["safe"], "(0, 1)")
    return Focus(measure, share, safe)


def _read_certificate(entry: Plain, position: int, clip: float | None) -> Certificate:
    spelling = read_text(entry["measure"])
    try:
        measure = parse(spelling)
    except ValueError:
        measure = RecordedMeasure(spelling, position)
    certificate = replace(_read_interval(measure, entry), approximate=bool(entry["approximate"]))
    if entry["clipped"] is None:
        return certificate
    share = check.number("share", entry["clipped"]["share"], "(0, 0.5)")
    clipped = replace(_read_interval(measure, entry["clipped"]), share=share)
    # Where a clip was asked for, the certificate itself is for the cost with that clip.
    return replace(certificate, clipped=clipped, share=clip or 0.0)


def _read_interval(measure: Measure, entry: Plain) -> Certificate:
    return Certificate(
        measure,
        estimate=check.number("estimate", entry["estimate"]),
        low=read_bound(entry["low"], -math.inf),
        high=read_bound(entry["high"], math.inf),
        method=read_text(entry["method"]),
        error=check.number("error", entry["error"], "(0, 1)"),
    )
