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
from evaluators.data.tails import SubExponential
from evaluators.inference.certificates import SIDES, Certificate, WidthParts
from evaluators.inference.request import Request
from evaluators.measures import Measure
from evaluators.measures.base import Method, parse
from evaluators.measures.law import Law
from evaluators.results.files import StrPath
from evaluators.results.findings import Findings
from evaluators.results.migration import from_version_1
from mcp_gym import checks as check
from mcp_gym.aliases import Floats, Range

FORMAT_VERSION = 2
#: The version of the JSON of a comparison, a plan or an exact law.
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


def rows(report: Findings) -> list[dict[str, Any]]:
    return [
        {
            **{
                name: getattr(found, name)
                for name in ("measure", "estimate", "low", "high", "method")
            },
            "measure": found.measure.key,
            **report.widths[found.measure]._asdict(),
        }
        for found in report
    ]


def to_plain(report: Findings) -> dict[str, Any]:
    sample, request = report.sample, report.request
    certificates = [
        {
            **row,
            "error": c.error,
            "approximate": c.approximate,
            "limit": request.limits.get(c.measure),
        }
        for row, c in zip(rows(report), report, strict=True)
    ]
    return {
        "format_version": FORMAT_VERSION,
        "verdict": report.verdict,
        "more_episodes": report.more_episodes,
        "target": sample.target,
        "assumptions": list(sample.assumptions),
        "confidence": request.confidence,
        "side": request.side,
        "method": request.method,
        "episodes": report.episodes,
        "transitions": report.transitions,
        "certificates": certificates,
        "versions": report.versions,
        "run": dict(report.run),
        "sample": {
            "total_range": list(sample.total_range),
            "tail": sample.tail and asdict(sample.tail),
            "negated_reward": sample.negated_reward,
            "sharp_share": sample.sharp_share,
            "rounding": sample.rounding,
            "cap": sample.cap,
            "premises": [_plain_premise(premise) for premise in sample.premises],
            "first_id": sample.ids.start,
            "look_share": sample.table.look_share,
            **{
                name: _column(getattr(sample, name))
                for name in ("totals", "low", "high", "lengths")
            },
        },
    }


def _plain_premise(premise: Assumption) -> dict[str, Any]:
    return {
        "claim": premise.claim.value,
        "origin": premise.origin and premise.origin.value,
        "bounds": premise.bounds and list(premise.bounds),
        "detail": premise.detail,
    }


class _Column(list[Any]):
    """Numbers that are ready for JSON, and go on one line."""


def _column(values: Floats) -> _Column:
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


def load(path: StrPath, kind: type[_Kind]) -> _Kind:
    check.integer(f"the size of {path}", Path(path).stat().st_size, 0, MAX_BYTES)
    with refusing_damage(path):
        data = json.loads(Path(path).read_bytes())
        version = data["format_version"]
        if version == 1:
            return _from_plain(from_version_1(data), kind)
        if version == FORMAT_VERSION:
            return _from_plain(data, kind)
    raise ValueError(
        f"{path} has format_version {version!r}, not {FORMAT_VERSION}; upgrade mcp-gym"
    )


@contextlib.contextmanager
def refusing_damage(path: StrPath) -> Iterator[None]:
    """Turn whatever a malformed record raises into one error that names the file."""
    try:
        yield
    except _DAMAGE as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is not a valid mcp-gym record: {cause}") from None


def _from_plain(data: dict[str, Any], kind: type[_Kind]) -> _Kind:
    entries = data["certificates"]
    certificates = tuple(_certificate(entry, index) for index, entry in enumerate(entries))
    pairs = [(found.measure, entry) for found, entry in zip(certificates, entries, strict=True)]
    check.integer("the number of certificates", len(pairs))
    request = Request(
        tuple(measure for measure, _ in pairs),
        check.number("confidence", data["confidence"], "(0, 1)"),
        check.choice("side", data["side"], SIDES),
        _text(data["method"]),
        {m: check.number("limit", e["limit"]) for m, e in pairs if e["limit"] is not None},
    )
    more = data["more_episodes"]
    report = kind(
        certificates,
        _sample(data),
        request,
        check.integer("transitions", data["transitions"], 0),
        dict(data["run"]),
        None if more is None else check.integer("more_episodes", more),
    )
    if (report.episodes, report.verdict) != (data["episodes"], data["verdict"]):
        raise ValueError("its episodes or its verdict disagree with the rest of it")
    widths = {
        m: WidthParts(*(_or(e[part], math.inf) for part in WidthParts._fields)) for m, e in pairs
    }
    vars(report).update(widths=widths, versions={k: _text(v) for k, v in data["versions"].items()})
    return report


def _certificate(entry: dict[str, Any], index: int) -> Certificate:
    try:
        measure = parse(_text(entry["measure"]))
    except ValueError:
        measure = Recorded(entry["measure"], index)
    return Certificate(
        measure,
        check.number("estimate", entry["estimate"]),
        _or(entry["low"], -math.inf),
        _or(entry["high"], math.inf),
        _text(entry["method"]),
        check.number("error", entry["error"], "(0, 1)"),
        bool(entry["approximate"]),
    )


def _sample(data: dict[str, Any]) -> CostSample:
    sample = data["sample"]
    lows, highs = (check.floats(name, sample[name]) for name in ("low", "high"))  # null is NaN
    loaded = CostSample.of(
        sample["totals"],
        np.where(np.isnan(lows), -math.inf, lows),
        np.where(np.isnan(highs), math.inf, highs),
        sample["lengths"],
        first=check.integer("first_id", sample["first_id"], 0, check.MAX_EPISODES),
        total_range=_range(sample["total_range"]),
        tail=None if sample["tail"] is None else SubExponential(**sample["tail"]),
        target=_text(data["target"]),
        assumptions=map(_premise, sample["premises"]),
        cap=None if sample["cap"] is None else check.number("cap", sample["cap"]),
        negated_reward=bool(sample["negated_reward"]),
        sharp_share=check.number("sharp_share", sample["sharp_share"], "(0, 1]"),
        rounding=check.number("rounding", sample["rounding"], "[0, inf)"),
    )
    if list(loaded.assumptions) != data["assumptions"]:
        raise ValueError("its assumptions disagree with its sample's premises")
    share = check.number("look_share", sample["look_share"], "(0, 1]")
    return replace(loaded, table=replace(loaded.table, look_share=share))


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
