"""The records of comparisons and sweeps, which hold each cell's own. See the manual's formats."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from evaluators.inference.differences import Difference, Topic
from evaluators.results import record
from evaluators.results.comparison import ComparisonFindings, Pair
from evaluators.results.files import StrPath
from evaluators.results.findings import Findings
from evaluators.results.grid import Grid
from evaluators.results.runs import RunsFindings
from evaluators.results.sweep import SweepFindings
from mcp_gym import checks as check

Plain = dict[str, Any]
#: What each kind of record is loaded by.
LOADERS = {"comparison": "Comparison", "runs": "RunsComparison", "sweep": "Sweep"}
_Comparison = TypeVar("_Comparison", bound=ComparisonFindings)
_Result = TypeVar("_Result", bound=Grid)
_Runs = TypeVar("_Runs", bound=RunsFindings)
_Sweep = TypeVar("_Sweep", bound=SweepFindings)


def plain_comparison(found: ComparisonFindings) -> Plain:
    margins = [_plain_topic(topic) | {"margin": margin} for topic, margin in found.margins.items()]
    differences = [
        {"signal": topic.signal} | plain_difference(found.found[topic][pair])
        for pair in found.pairs
        for topic in found.topics
    ]
    answers = {"verdict": found.verdict, "more_episodes": found.more_episodes}
    details = {"paired": found.paired, "margins": margins, "differences": differences}
    return _plain_grid("comparison", found, answers | details)


def plain_difference(found: Difference) -> Plain:
    clipped = found.clipped and plain_difference(found.clipped)
    return found._asdict() | {"measure": found.measure.key, "clipped": clipped}


def plain_runs(found: RunsFindings) -> Plain:
    across = []
    for topic in found.topics:
        for name in found.algorithms:
            row = found.across(topic, name)._asdict() | _plain_topic(topic)
            across.append(row | {"chance": None} if found.is_single(name) else row)
    algorithms = {name: list(cells) for name, cells in found.algorithms.items()}
    results = {"algorithms": algorithms, "across_runs": across, "contests": plain_contests(found)}
    return _plain_grid("runs", found, results)


def plain_contests(found: RunsFindings) -> list[Plain]:
    return [
        _plain_topic(topic) | found.against(topic, *pair)._asdict() | _plain_topic(topic)
        for pair in found.pairs
        for topic in found.topics
    ]


def plain_sweep(found: SweepFindings) -> Plain:
    worst = []
    for topic in found.topics:
        row = found.at_its_worst(topic)
        worst.append(row._asdict() | _plain_topic(topic) | {"candidates": list(row.candidates)})
    answers = {"verdict": found.verdict, "more_episodes": found.more_episodes}
    return _plain_grid("sweep", found, answers | {"scenarios": found.scenarios, "worst": worst})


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


def load_comparison(path: StrPath, kind: type[_Comparison], cell: type[Findings]) -> _Comparison:
    with _loading(path, "comparison", cell) as (data, grid):
        margins = {
            _topic(grid, entry): check.number("a margin", entry["margin"])
            for entry in data["margins"]
        }
        more = data["more_episodes"] and check.integer("more_episodes", data["more_episodes"])
        result = kind(
            **vars(grid), paired=bool(data["paired"]), margins=margins, more_episodes=more
        )
        found: dict[Topic, dict[Pair, Difference]] = {topic: {} for topic in grid.topics}
        for entry in data["differences"]:
            topic = _topic(grid, entry)
            found[topic][entry["first"], entry["second"]] = _difference(topic, entry)
        vars(result).update(found=found)
        return _agreeing(result, plain_comparison(result), data)


def load_runs(path: StrPath, kind: type[_Runs], cell: type[Findings]) -> _Runs:
    with _loading(path, "runs", cell) as (data, grid):
        algorithms = {name: tuple(cells) for name, cells in data["algorithms"].items()}
        if [name for cells in algorithms.values() for name in cells] != list(grid.reports):
            raise ValueError("its algorithms do not list each of its reports once")
        result = kind(**vars(grid), algorithms=algorithms)
        return _agreeing(result, plain_runs(result), data)


def load_sweep(path: StrPath, kind: type[_Sweep], cell: type[Findings]) -> _Sweep:
    with _loading(path, "sweep", cell) as (data, grid):
        scenarios = {name: dict(data["scenarios"][name]) for name in grid.reports}
        result = kind(**vars(grid), scenarios=scenarios)
        return _agreeing(result, plain_sweep(result), data)


@contextmanager
def _loading(path: StrPath, kind: str, cell: type[Findings]) -> Iterator[tuple[Plain, Grid]]:
    """The file's data and its cells. Any damage that is met in the block names the file."""
    data = record.read(path)
    if "reports" in data and data["format_version"] == 1:
        raise ValueError(f"{path} is an output of 0.1.0's compare, and no record; read it as JSON")
    if data.get("kind") != kind:
        loader = LOADERS.get(str(data.get("kind")), "Report")
        raise ValueError(f"{path} is another kind of record; open it with {loader}.from_json")
    with record.refusing_damage(path):
        reports = {name: record.from_plain(item, cell) for name, item in data["reports"].items()}
        if len({report.episodes for report in reports.values()}) != 1:
            raise ValueError("its reports must all have one number of episodes")
        confidence = check.number("confidence", data["confidence"], "(0, 1)")
        seed = check.integer("seed", data["seed"], 0)
        yield data, Grid(reports, confidence, seed, frozenset(map(str, data["wanted"])))


def _agreeing(result: _Result, plain: Plain, data: Plain) -> _Result:
    """``plain`` was written from the result, which shows that all its parts can be read."""
    if plain.get("verdict") != data.get("verdict"):
        raise ValueError("its verdict disagrees with the rest of it")
    return result


def _topic(grid: Grid, entry: Plain) -> Topic:
    signal = grid.first.signals[entry["signal"]]
    return Topic(signal.name, signal.find(entry["measure"]).measure)


def _difference(topic: Topic, entry: Plain) -> Difference:
    if entry["safer"] not in (None, entry["first"], entry["second"]):
        raise ValueError(f"a difference names {entry['safer']!r} as safer, which is not in it")
    return Difference(
        topic.measure,
        entry["first"],
        entry["second"],
        check.number("estimate", entry["estimate"]),
        -math.inf if entry["low"] is None else check.number("low", entry["low"]),
        math.inf if entry["high"] is None else check.number("high", entry["high"]),
        entry["safer"],
        str(entry["method"]),
        check.number("share", entry["share"], "[0, 0.5)"),
        entry["clipped"] and _difference(topic, entry["clipped"]),
    )
