"""The records of comparisons and sweeps, which hold each cell's own. See docs/formats.md."""

import math
from typing import TypeVar

from evaluators.inference.differences import Difference, Topic
from evaluators.results import record
from evaluators.results.comparison import ComparisonFindings, Pair
from evaluators.results.files import StrPath
from evaluators.results.findings import Findings
from evaluators.results.grid import Grid
from evaluators.results.json_values import Plain, read_bound
from evaluators.results.runs import RunsFindings
from evaluators.results.sweep import SweepFindings
from mcp_gym import checks as check

#: The public class that opens each kind of record.
_CLASS_NAMES = {"comparison": "Comparison", "runs": "RunsComparison", "sweep": "Sweep"}
_Comparison = TypeVar("_Comparison", bound=ComparisonFindings)
_Runs = TypeVar("_Runs", bound=RunsFindings)
_Sweep = TypeVar("_Sweep", bound=SweepFindings)


def plain_comparison(comparison: ComparisonFindings) -> Plain:
    margins = [
        _plain_topic(topic) | {"margin": margin} for topic, margin in comparison.margins.items()
    ]
    differences = [
        {"signal": topic.signal} | plain_difference(comparison.between(topic, *pair))
        for pair in comparison.pairs
        for topic in comparison.topics
    ]
    results = {
        "verdict": comparison.verdict,
        "more_episodes": comparison.more_episodes,
        "paired": comparison.paired,
        "margins": margins,
        "differences": differences,
    }
    return _plain_grid("comparison", comparison, results)


def plain_difference(difference: Difference) -> Plain:
    plain = difference._asdict() | {"measure": difference.measure.key}
    if difference.clipped is not None:
        plain["clipped"] = plain_difference(difference.clipped)
    return plain


def plain_runs(runs: RunsFindings) -> Plain:
    across_runs = []
    for topic in runs.topics:
        for name in runs.algorithms:
            row = runs.across(topic, name)._asdict() | _plain_topic(topic)
            if runs.is_single(name):
                row["chance"] = None  # in place of NaN
            across_runs.append(row)
    results = {
        "algorithms": {name: list(cells) for name, cells in runs.algorithms.items()},
        "across_runs": across_runs,
        "contests": plain_contests(runs),
    }
    return _plain_grid("runs", runs, results)


def plain_contests(runs: RunsFindings) -> list[Plain]:
    rows = []
    for pair in runs.pairs:
        for topic in runs.topics:
            contest = runs.against(topic, *pair)
            rows.append({"signal": topic.signal, **contest._asdict(), "measure": topic.measure.key})
    return rows


def plain_sweep(sweep: SweepFindings) -> Plain:
    rows = []
    for topic in sweep.topics:
        worst = sweep.at_its_worst(topic)
        rows.append(worst._asdict() | _plain_topic(topic) | {"candidates": list(worst.candidates)})
    results = {
        "verdict": sweep.verdict,
        "more_episodes": sweep.more_episodes,
        "scenarios": sweep.scenarios,
        "worst": rows,
    }
    return _plain_grid("sweep", sweep, results)


def _plain_topic(topic: Topic) -> Plain:
    return {"signal": topic.signal, "measure": topic.measure.key}


def _plain_grid(kind: str, grid: Grid, results: Plain) -> Plain:
    return {
        "format_version": record.FORMAT_VERSION,
        "kind": kind,
        "confidence": grid.confidence,
        "seed": grid.seed,
        "wanted": sorted(grid.wanted),
        **results,
        "reports": {name: record.to_plain(report) for name, report in grid.reports.items()},
    }


def load_comparison(
    path: StrPath, result_class: type[_Comparison], report_class: type[Findings]
) -> _Comparison:
    data = _read_kind(path, "comparison")
    with record.refusing_damage(path):
        grid = _read_grid(data, report_class)
        margins = {
            _read_topic(grid, entry): check.number("a margin", entry["margin"])
            for entry in data["margins"]
        }
        comparison = result_class(
            **vars(grid),
            paired=bool(data["paired"]),
            margins=margins,
            more_episodes=record.read_more_episodes(data),
        )
        differences: dict[Topic, dict[Pair, Difference]] = {topic: {} for topic in grid.topics}
        for entry in data["differences"]:
            topic = _read_topic(grid, entry)
            differences[topic][entry["first"], entry["second"]] = _read_difference(topic, entry)
        # This fills a cached property, which would otherwise compute them by today's bounds.
        vars(comparison)["differences_by_topic"] = differences
        _check_against(data, rewritten=plain_comparison(comparison))
    return comparison


def load_runs(path: StrPath, result_class: type[_Runs], report_class: type[Findings]) -> _Runs:
    data = _read_kind(path, "runs")
    with record.refusing_damage(path):
        grid = _read_grid(data, report_class)
        algorithms = {name: tuple(cells) for name, cells in data["algorithms"].items()}
        listed = [cell for cells in algorithms.values() for cell in cells]
        if listed != list(grid.reports):
            raise ValueError("its algorithms do not list each of its reports once")
        runs = result_class(**vars(grid), algorithms=algorithms)
        _check_against(data, rewritten=plain_runs(runs))
    return runs


def load_sweep(path: StrPath, result_class: type[_Sweep], report_class: type[Findings]) -> _Sweep:
    data = _read_kind(path, "sweep")
    with record.refusing_damage(path):
        grid = _read_grid(data, report_class)
        scenarios = {name: dict(data["scenarios"][name]) for name in grid.reports}
        sweep = result_class(**vars(grid), scenarios=scenarios)
        _check_against(data, rewritten=plain_sweep(sweep))
    return sweep


def _read_kind(path: StrPath, kind: str) -> Plain:
    """The JSON of a record, if it is of this kind."""
    data = record.read(path)
    if "reports" in data and data["format_version"] == 1:
        raise ValueError(f"{path} is an output of 0.1.0's compare, and no record; read it as JSON")
    if data.get("kind") != kind:
        name = _CLASS_NAMES.get(str(data.get("kind")), "Report")
        raise ValueError(f"{path} is another kind of record; open it with {name}.from_json")
    return data


def _read_grid(data: Plain, report_class: type[Findings]) -> Grid:
    reports = {
        name: record.from_plain(entry, report_class) for name, entry in data["reports"].items()
    }
    if len({report.episodes for report in reports.values()}) != 1:
        raise ValueError("its reports must all have one number of episodes")
    return Grid(
        reports,
        confidence=check.number("confidence", data["confidence"], "(0, 1)"),
        seed=check.integer("seed", data["seed"], 0),
        wanted=frozenset(str(name) for name in data["wanted"]),
    )


def _check_against(stored: Plain, rewritten: Plain) -> None:
    """Compare a record with what its result writes, which also shows that no part is missing."""
    if rewritten.get("verdict") != stored.get("verdict"):
        raise ValueError("its verdict disagrees with the rest of it")


def _read_topic(grid: Grid, entry: Plain) -> Topic:
    signal = grid.first.signals[entry["signal"]]
    return Topic(signal.name, signal.find(entry["measure"]).measure)


def _read_difference(topic: Topic, entry: Plain) -> Difference:
    if entry["safer"] not in (None, entry["first"], entry["second"]):
        raise ValueError(f"a difference names {entry['safer']!r} as safer, which is not in it")
    clipped = None
    if entry["clipped"] is not None:
        clipped = _read_difference(topic, entry["clipped"])
    return Difference(
        measure=topic.measure,
        first=entry["first"],
        second=entry["second"],
        estimate=check.number("estimate", entry["estimate"]),
        low=read_bound(entry["low"], -math.inf),
        high=read_bound(entry["high"], math.inf),
        safer=entry["safer"],
        method=str(entry["method"]),
        share=check.number("share", entry["share"], "[0, 0.5)"),
        clipped=clipped,
    )
