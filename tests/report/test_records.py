"""A record holds a whole report, and one that is damaged is refused."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evaluators import (
    OCE,
    Comparison,
    CostSample,
    CVaR,
    Mean,
    Report,
    RiskEvaluator,
    RunsComparison,
    SubGaussian,
    Sweep,
    VaR,
    certify,
)
from evaluators.data.table import EpisodeTable, Intervals
from tests.support import ROOT, UNIFORM, Scripted

TOTALS = np.random.default_rng(0).random(300)
DATA = ROOT / "tests/data"
VERSION_1 = DATA / "record-v1.json"
VERSION_2 = DATA / "record-v2.json"
REPORTS = {
    "audit": lambda: (
        RiskEvaluator(**UNIFORM, measures=CVaR(0.9)).audit(limits={CVaR(0.9): 1.93}, seed=0).report
    ),
    "inconclusive": lambda: certify(TOTALS, total_range=(0, 1), limits={Mean(): 0.55}),
    "unbounded": lambda: RiskEvaluator(Scripted, truncation=2).evaluate(episodes=9),
    "tail": lambda: certify(TOTALS, tail=SubGaussian(1), side="upper"),
    "single": lambda: certify([3.0], total_range=(0, 5), method="band"),
    "cut": lambda: RiskEvaluator(**UNIFORM, measures=VaR(0.99)).evaluate(seed=0),
    "minimum": lambda: certify(CostSample.of(TOTALS > 0.5, is_event=True), at_least={"event": 0.3}),
    "clipped": lambda: certify(TOTALS, clip=0.001),
}


@pytest.mark.parametrize("kind", REPORTS)
def test_a_record_is_strict_loads_back_and_recomputes(kind, tmp_path):
    report = REPORTS[kind]()
    data = json.loads(report.to_json(tmp_path / "r.json"), parse_constant=pytest.fail)
    assert (data["format_version"], data["episodes"]) == (2, report.episodes)
    highs = [None if found.high == math.inf else found.high for found in report]
    assert [entry["high"] for entry in data["certificates"]] == highs

    loaded = Report.from_json(tmp_path / "r.json")
    assert loaded == report == loaded.recomputed()
    assert loaded.certificates == report.certificates
    assert str(loaded) == str(report)
    assert np.array_equal(loaded.sample.low, report.sample.low)
    assert np.array_equal(loaded.sample.high, report.sample.high)
    assert loaded.sample.premises == report.sample.premises
    assert loaded.sample.ids == report.sample.ids
    assert (loaded.sample.table.look_share < 1) == (kind == "audit")
    assert list(report.to_frame()["low"]) == [found.low for found in report]


def contains_all(whole, part):
    """Whether JSON data has everything that other data has."""
    if isinstance(part, dict):
        return all(key in whole and contains_all(whole[key], item) for key, item in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(contains_all, whole, part))
    return whole == part


@pytest.mark.parametrize("path", [VERSION_1, VERSION_2], ids=lambda path: path.stem)
def test_a_stored_audit_opens_whole_and_recomputes(path):
    report = Report.from_json(path)
    assert (report.verdict, report.episodes, report.seed) == ("pass", 250, 0)
    stored = json.loads(path.read_text()) | {"format_version": 2}
    assert contains_all(json.loads(report.to_json()), stored)
    assert report.sample.table.look_share < 0.01
    for fresh, old in zip(report.recomputed(), report, strict=True):
        assert (fresh.low, fresh.high) == pytest.approx((old.low, old.high), rel=1e-6)


def test_a_record_of_version_1_says_how_to_get_one_that_replays():
    evaluator = RiskEvaluator(**UNIFORM)
    with pytest.raises(ValueError, match="Run the same audit again"):
        evaluator.replay(Report.from_json(VERSION_1))
    assert [trace.matches for trace in evaluator.replay(Report.from_json(VERSION_2))] == [True] * 3


def edited(path, folder, **changes):
    """A copy of a stored file, with other values under some keys."""
    copy = folder / "edited.json"
    copy.write_text(json.dumps(json.loads(path.read_text()) | changes))
    return copy


def test_recomputing_exposes_an_edited_bound(tmp_path):
    certificates = json.loads(VERSION_1.read_text())["certificates"]
    certificates[0]["high"] -= 0.01
    report = Report.from_json(edited(VERSION_1, tmp_path, certificates=certificates))
    assert report.recomputed() != report


@pytest.mark.parametrize(
    ("kind", "name", "changes", "cause"),
    [
        (Report, "record-v2", {"verdict": "fail"}, "verdict disagree"),
        (Report, "record-v2", {"episodes": 10_000}, "its episodes"),
        (Report, "record-v2", {"assumptions": []}, "assumptions disagree"),
        (Report, "record-v2", {"format_version": 3}, "upgrade mcp-gym"),
        (Report, "gate-v2", {}, "several reports"),
        (Comparison, "gate-v2", {"verdict": "inconclusive"}, "verdict disagrees"),
        (Comparison, "sweep-v2", {}, "open it with Sweep.from_json"),
        (Sweep, "sweep-v2", {"verdict": "x"}, "verdict disagrees"),
        (RunsComparison, "runs-v2", {"algorithms": {}}, "each of its reports once"),
    ],
)
def test_a_record_that_contradicts_itself_or_is_of_another_kind_is_refused(
    kind, name, changes, cause, tmp_path
):
    with pytest.raises(ValueError, match=cause):
        kind.from_json(edited(DATA / f"{name}.json", tmp_path, **changes))


def test_a_measure_built_from_a_function_is_kept_by_name(tmp_path):
    measure = OCE(np.expm1)
    report = certify(TOTALS, [measure], total_range=(0, 1))
    report.to_json(tmp_path / "r.json")
    loaded = Report.from_json(tmp_path / "r.json")
    assert loaded == report == loaded.recomputed([measure])
    assert loaded[measure].high == report[measure].high
    assert "oce:expm1" in str(loaded)
    with pytest.raises(ValueError, match="pass that measure again"):
        loaded.recomputed()


def places_in(data):
    """The keys that lead to each value in JSON data, but only to the first two of a list."""
    children = []
    if isinstance(data, dict):
        children = data.items()
    elif isinstance(data, list):
        children = enumerate(data[:2])
    for key, child in children:
        yield (key,)
        for place in places_in(child):
            yield (key, *place)


TEXTS = {path: path.read_text() for path in (VERSION_1, VERSION_2)}
PLACES = [(path, place) for path, text in TEXTS.items() for place in places_in(json.loads(text))]
DELETED = "deleted"
DAMAGE = [None, "x", -1, 1e308, 10**400, math.nan, [], {}, [[1]], True, DELETED]


@settings(max_examples=400)
@given(st.sampled_from(PLACES), st.sampled_from(DAMAGE))
def test_a_damaged_record_loads_whole_or_is_refused(tmp_path_factory, where, damage):
    original, (*parents, last) = where
    record = holder = json.loads(TEXTS[original])
    for key in parents:
        holder = holder[key]
    if damage == DELETED:
        del holder[last]
    else:
        holder[last] = damage
    path = tmp_path_factory.getbasetemp() / "damaged.json"
    path.write_text(json.dumps(record))
    try:
        report = Report.from_json(path)
    except ValueError as error:
        assert "damaged.json" in str(error)
    else:
        assert "250 episodes" in str(report)


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    (tmp_path / "r.json").write_text("old")
    monkeypatch.setattr("os.fsync", lambda descriptor: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        certify(TOTALS).to_json(tmp_path / "r.json")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_bound_refuses_weights_that_come_with_no_decisions():
    sample = CostSample.of(TOTALS)
    weighted = replace(sample, table=replace(sample.table, weights=np.ones(300)))
    with pytest.raises(ValueError, match="not proved for weighted episodes"):
        certify(weighted)


def test_a_table_keeps_its_columns_together():
    def part(first):
        values = np.arange(first, first + 3.0)
        signals = {
            "a": Intervals(values, values, values),
            "b": Intervals(values, values, values + 1),
        }
        return EpisodeTable(range(first, first + 3), np.ones(3, int), signals, weights=values)

    table = EpisodeTable.joined([part(0), part(3)]).without_first(2)
    assert list(table.ids) == list(table.weights) == [2, 3, 4, 5]
    assert CostSample(table, "a").unfinished == 0
    assert list(CostSample(table, "b").high) == [3, 4, 5, 6]
    with pytest.raises(ValueError, match=r"weights must have shape \(4,\)"):
        replace(table, weights=np.ones(3))
