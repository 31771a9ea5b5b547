"""The record: a report as strict JSON, and back. The format is described in the manual."""

import contextlib
import json
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from evaluators.data.assumptions import Assumption, Claim, Origin
from evaluators.data.sample import CostSample
from evaluators.data.signals import checked_clip
from evaluators.data.tails import SubExponential
from evaluators.inference.certificates import SIDES, Certificate, WidthParts
from evaluators.inference.request import Request
from evaluators.inference.spending import Focus
from evaluators.measures import Measure
from evaluators.measures.base import Method, parse
from evaluators.measures.law import Law
from evaluators.results import weighted
from evaluators.results.files import StrPath
from evaluators.results.findings import Findings, SignalFindings
from evaluators.results.migration import from_version_1
from mcp_gym import checks as check
from mcp_gym.aliases import Floats, Ints, Range

FORMAT_VERSION = 2
#: The version of the JSON of a plan or an exact law.
OUTPUT_VERSION = 1
MAX_BYTES = 2**32
_DAMAGE = (ValueError, TypeError, LookupError, AttributeError, RecursionError, ArithmeticError)
_Kind = TypeVar("_Kind", bound=Findings)


@dataclass(frozen=True)
class Recorded(Measure):
    """A measure that was built from a function, of which a record keeps only the name."""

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
        raise ValueError(f"a record cannot hold the function in {self}; pass that measure again")

    def of(self, law: Law) -> float:
        raise NotImplementedError


def row(signal: SignalFindings, found: Certificate) -> dict[str, Any]:
    """A certificate as a row of a table."""
    return {
        "measure": found.measure.key,
        **{name: getattr(found, name) for name in ("estimate", "low", "high", "method")},
        **signal.widths[found.measure]._asdict(),
    }


def to_plain(report: Findings) -> dict[str, Any]:
    first, *others = map(_plain_signal, report.signals.values())
    sample = first.pop("sample")
    return {
        "format_version": FORMAT_VERSION,
        "verdict": report.verdict,
        "more_episodes": report.more_episodes,
        "confidence": report.confidence,
        "episodes": report.episodes,
        "transitions": report.transitions,
        "has_main": report.has_main,
        **({} if report.blind_share is None else {"blind_share": report.blind_share}),
        **first,
        "versions": report.versions,
        "run": dict(report.run),
        "sample": sample
        | {
            "first_id": report.sample.ids.start,
            "look_share": report.sample.table.look_share,
            "anytime_share": report.sample.table.anytime_share,
            "lengths": _column(report.sample.lengths),
            **weighted.plain_decisions(report.sample, _column),
        },
        "other_signals": others,
    }


def _plain_signal(signal: SignalFindings) -> dict[str, Any]:
    sample, request = signal.sample, signal.request
    certificates = [
        {
            **row(signal, found),
            "error": found.error,
            "approximate": found.approximate,
            "limit": request.limits.get(found.measure),
            "at_least": found.measure in request.at_least,
            "clipped": found.clipped and _plain_clipped(found.clipped),
        }
        for found in signal.certificates
    ]
    return {
        "signal": signal.name,
        "target": sample.target,
        "assumptions": list(sample.assumptions),
        **{name: getattr(request, name) for name in ("side", "method", "clip", "optional")},
        "error_share": request.share,
        "focus": request.focus and request.focus._asdict() | {"measure": request.focus.measure.key},
        "certificates": certificates,
        "sample": {
            "total_range": list(sample.total_range),
            "tail": sample.tail and asdict(sample.tail),
            "negated_reward": sample.negated_reward,
            "is_event": sample.is_event,
            "sharp_share": sample.sharp_share,
            "rounding": sample.rounding,
            "cap": sample.cap,
            "premises": [_plain_premise(premise) for premise in sample.premises],
            **{name: _column(getattr(sample, name)) for name in ("totals", "low", "high")},
            **weighted.plain_course(sample, _column),
        },
    }


def _plain_clipped(found: Certificate) -> dict[str, Any]:
    names = ("share", "estimate", "low", "high", "method", "error")
    return {name: getattr(found, name) for name in names}


def _plain_premise(premise: Assumption) -> dict[str, Any]:
    return {
        "claim": premise.claim.value,
        "origin": premise.origin and premise.origin.value,
        "bounds": premise.bounds and list(premise.bounds),
        "detail": premise.detail,
    }


class _Column(list[Any]):
    """Numbers that are ready for JSON, and go on one line."""


def _column(values: Floats | Ints) -> _Column:
    finite = np.isfinite(values)
    return _Column(
        values.tolist() if finite.all() else np.where(finite, values, np.array(None)).tolist()
    )


def strict_json(value: Any, indent: str = "") -> str:
    """JSON with ``null`` for infinities, indented except for lists of numbers."""
    inner = indent + "  "
    if isinstance(value, dict) and value:
        items = [
            f"{inner}{json.dumps(key)}: {strict_json(item, inner)}" for key, item in value.items()
        ]
        return "{\n" + ",\n".join(items) + f"\n{indent}}}"
    if isinstance(value, list) and value and not isinstance(value, _Column):
        if isinstance(value[0], dict | str):
            return (
                "[\n"
                + ",\n".join(inner + strict_json(item, inner) for item in value)
                + f"\n{indent}]"
            )
        return "[" + ", ".join(strict_json(item, inner) for item in value) + "]"
    return (
        "null"
        if isinstance(value, float) and math.isinf(value)
        else json.dumps(value, allow_nan=False)
    )


def dumps(report: Findings) -> str:
    return strict_json(to_plain(report)) + "\n"


def read(path: StrPath) -> dict[str, Any]:
    """The JSON of a record, if this release knows its version."""
    check.integer(f"the size of {path}", Path(path).stat().st_size, 0, MAX_BYTES)
    with refusing_damage(path):
        data: dict[str, Any] = json.loads(Path(path).read_bytes())
        version = check.integer("format_version", data["format_version"])
    if version not in (1, FORMAT_VERSION):
        raise ValueError(
            f"{path} has format_version {version!r}, not {FORMAT_VERSION}; upgrade mcp-gym"
        )
    return data


def load(path: StrPath, kind: type[_Kind]) -> _Kind:
    data = read(path)
    if "reports" in data:
        raise ValueError(
            f"{path} holds several reports; open it with Comparison.from_json, "
            "RunsComparison.from_json or Sweep.from_json"
        )
    with refusing_damage(path):
        return from_plain(from_version_1(data) if data["format_version"] == 1 else data, kind)


@contextlib.contextmanager
def refusing_damage(path: StrPath) -> Iterator[None]:
    """Turn whatever a malformed record raises into one error that names the file."""
    try:
        yield
    except _DAMAGE as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is not a valid mcp-gym record: {cause}") from None


def from_plain(data: dict[str, Any], kind: type[_Kind]) -> _Kind:
    signals = [_signal(entry, data) for entry in (data, *data["other_signals"])]
    if sum(signal.request.share for signal in signals) > 1 + 1e-9:
        raise ValueError("its signals' shares of the error add up to more than 1")
    more = data["more_episodes"]
    report = kind(
        {signal.name: signal for signal in signals},
        bool(data["has_main"]),
        check.integer("transitions", data["transitions"], 0),
        dict(data["run"]),
        None if more is None else check.integer("more_episodes", more),
    )
    found = report.episodes, report.verdict, len(report.signals)
    if found != (data["episodes"], data["verdict"], len(signals)):
        raise ValueError("its episodes, signals or verdict disagree with the rest of it")
    vars(report).update(versions={k: _text(v) for k, v in data["versions"].items()})
    return report


def _signal(data: dict[str, Any], record: dict[str, Any]) -> SignalFindings:
    entries, sample = data["certificates"], _sample(data, record["sample"])
    check.integer("the number of certificates", len(entries))
    clip = checked_clip(data["clip"])
    certificates = tuple(_certificate(entry, index) for index, entry in enumerate(entries))
    pairs = [(found.measure, entry) for found, entry in zip(certificates, entries, strict=True)]
    request = Request(
        tuple(measure for measure, _ in pairs),
        check.number("confidence", record["confidence"], "(0, 1)"),
        check.choice("side", data["side"], SIDES),
        _text(data["method"]),
        {m: check.number("limit", e["limit"]) for m, e in pairs if e["limit"] is not None},
        frozenset(measure for measure, entry in pairs if entry["at_least"]),
        sample.kind,
        clip,
        check.number("error_share", data["error_share"], "(0, 1]"),
        bool(data["optional"]),
        None if data["focus"] is None else _focus(data["focus"], certificates),
    )
    if clip is not None:  # then a clipped certificate is the measure's own
        certificates = tuple(
            replace(found, share=clip) if found.clipped else found for found in certificates
        )
    signal = SignalFindings(_text(data["signal"]), certificates, sample, request)
    vars(signal)["widths"] = {
        m: WidthParts(*(_or(e[part], math.inf) for part in WidthParts._fields)) for m, e in pairs
    }
    return signal


def _focus(entry: dict[str, Any], certificates: tuple[Certificate, ...]) -> Focus:
    measure = parse(_text(entry["measure"]))
    if all(found.measure != measure for found in certificates):
        raise ValueError(f"its focus is on {measure}, for which it has no certificate")
    share, safe = (check.number(name, entry[name], "(0, 1)") for name in ("share", "safe"))
    return Focus(measure, share, safe)


def _certificate(entry: dict[str, Any], index: int) -> Certificate:
    try:
        measure = parse(_text(entry["measure"]))
    except ValueError:
        measure = Recorded(entry["measure"], index)
    found = replace(_interval(measure, entry), approximate=bool(entry["approximate"]))
    if entry["clipped"] is None:
        return found
    share = check.number("share", entry["clipped"]["share"], "(0, 0.5)")
    return replace(found, clipped=replace(_interval(measure, entry["clipped"]), share=share))


def _interval(measure: Measure, entry: dict[str, Any]) -> Certificate:
    return Certificate(
        measure,
        check.number("estimate", entry["estimate"]),
        _or(entry["low"], -math.inf),
        _or(entry["high"], math.inf),
        _text(entry["method"]),
        check.number("error", entry["error"], "(0, 1)"),
    )


def _sample(data: dict[str, Any], shared: dict[str, Any]) -> CostSample:
    """``shared`` is the first signal's sample, which has what is common to all."""
    sample = data["sample"]
    lows, highs = (check.floats(name, sample[name]) for name in ("low", "high"))  # null is NaN
    loaded = CostSample.of(
        sample["totals"],
        np.where(np.isnan(lows), -math.inf, lows),
        np.where(np.isnan(highs), math.inf, highs),
        shared["lengths"],
        first=check.integer("first_id", shared["first_id"], 0, check.MAX_EPISODES),
        total_range=_range(sample["total_range"]),
        tail=None if sample["tail"] is None else SubExponential(**sample["tail"]),
        target=_text(data["target"]),
        assumptions=map(_premise, sample["premises"]),
        cap=None if sample["cap"] is None else check.number("cap", sample["cap"]),
        negated_reward=bool(sample["negated_reward"]),
        is_event=bool(sample["is_event"]),
        sharp_share=check.number("sharp_share", sample["sharp_share"], "(0, 1]"),
        rounding=check.number("rounding", sample["rounding"], "[0, inf)"),
    )
    if list(loaded.assumptions) != data["assumptions"]:
        raise ValueError("its assumptions disagree with its sample's premises")
    loaded = weighted.restored(loaded, sample, shared)
    share = check.number("look_share", shared["look_share"], "(0, 1]")
    anytime = check.number("anytime_share", shared["anytime_share"], "[0, 1)")
    return replace(loaded, table=replace(loaded.table, look_share=share, anytime_share=anytime))


def _premise(entry: dict[str, Any]) -> Assumption:
    origin, bounds = entry["origin"], entry["bounds"]
    return Assumption(
        Claim(entry["claim"]),
        None if origin is None else Origin(origin),
        None if bounds is None else _range(bounds),
        _text(entry["detail"]),
    )


def _range(ends: Any) -> Range:
    low, high = ends
    return _or(low, -math.inf), _or(high, math.inf)


def _or(value: Any, infinity: float) -> float:
    return infinity if value is None else check.number("a bound", value)


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"expected text, got {value!r}")
    return value
