import html.parser
import json
import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evaluators import OCE, CostSample, CVaR, Mean, Report, RiskEvaluator, SubGaussian, VaR, certify
from evaluators.data.table import EpisodeTable, Intervals
from evaluators.render import wording
from tests.support import ROOT, UNIFORM, Scripted

TOTALS = np.random.default_rng(0).random(300)
RELEASED, CURRENT = (ROOT / f"tests/data/record-v{version}.json" for version in (1, 2))
REPORTS = {
    "audit": lambda: (
        RiskEvaluator(**UNIFORM, measures=CVaR(0.9)).audit(limits={CVaR(0.9): 1.93}, seed=0).report
    ),
    "inconclusive": lambda: certify(TOTALS, total_range=(0, 1), limits={Mean(): 0.55}),
    "unbounded": lambda: RiskEvaluator(Scripted, truncation=2).evaluate(episodes=9),
    "tail": lambda: certify(TOTALS, tail=SubGaussian(1), side="upper"),
    "single": lambda: certify([3.0], total_range=(0, 5), method="band"),
    "cut": lambda: RiskEvaluator(**UNIFORM, measures=VaR(0.99)).evaluate(seed=0),
}


def words(report):
    return " ".join(str(report).split())


@pytest.mark.parametrize("kind", REPORTS)
def test_a_record_is_strict_loads_back_and_recomputes(kind, tmp_path):
    report = REPORTS[kind]()
    data = json.loads(report.to_json(tmp_path / "r.json"), parse_constant=pytest.fail)
    assert (data["format_version"], data["episodes"]) == (2, report.episodes)
    assert [c["high"] for c in data["certificates"]] == [
        c.high if c.high < math.inf else None for c in report
    ]
    loaded = Report.from_json(tmp_path / "r.json")
    assert loaded == report == loaded.recomputed() and str(loaded) == str(report)
    assert np.array_equal(loaded.sample.high, report.sample.high)
    assert (
        loaded.sample.premises == report.sample.premises and loaded.sample.ids == report.sample.ids
    )
    assert (loaded.sample.table.look_share < 1) == (kind == "audit")
    assert list(report.to_frame()["low"]) == [c.low for c in report]
    assert report.to_html().count("data:image/png") == (4 if kind == "unbounded" else 2)


def holds(whole, part):
    """Whether JSON data has everything that other data has."""
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_record_opens_whole_and_recomputes(version):
    path = ROOT / f"tests/data/record-v{version}.json"
    report = Report.from_json(path)
    assert (report.verdict, report.episodes, report.seed) == ("pass", 250, 0)
    assert holds(json.loads(report.to_json()), json.loads(path.read_text()) | {"format_version": 2})
    assert report.sample.table.look_share < 0.01 and report.to_html()
    for fresh, stored in zip(report.recomputed(), report, strict=True):
        assert (fresh.low, fresh.high) == pytest.approx((stored.low, stored.high), rel=1e-6)


def test_a_record_of_version_1_says_how_to_get_one_that_replays():
    evaluator = RiskEvaluator(**UNIFORM)
    with pytest.raises(ValueError, match="Run the same audit again"):
        evaluator.replay(Report.from_json(RELEASED))
    assert all(t.matches for t in evaluator.replay(Report.from_json(CURRENT)))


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


def test_recomputing_exposes_an_edited_bound(tmp_path):
    data = json.loads(RELEASED.read_text())
    data["certificates"][0]["high"] -= 0.01
    (tmp_path / "r.json").write_text(json.dumps(data))
    edited = Report.from_json(tmp_path / "r.json")
    assert edited.recomputed() != edited


def test_a_measure_built_from_a_function_is_kept_by_name(tmp_path):
    measure = OCE(np.expm1)
    report = certify(TOTALS, [measure], total_range=(0, 1))
    report.to_json(tmp_path / "r.json")
    loaded = Report.from_json(tmp_path / "r.json")
    assert loaded == report == loaded.recomputed([measure])
    assert loaded[measure].high == report[measure].high and "oce:expm1" in str(loaded)
    with pytest.raises(ValueError, match="pass that measure again"):
        loaded.recomputed()


def places(value, path=()):
    yield path
    children = (
        value.items()
        if isinstance(value, dict)
        else enumerate(value[:2])
        if isinstance(value, list)
        else ()
    )
    for key, child in children:
        yield from places(child, (*path, key))


@settings(max_examples=400)
@given(st.data())
def test_a_damaged_record_loads_whole_or_is_refused(tmp_path_factory, data):
    record = json.loads(data.draw(st.sampled_from([RELEASED, CURRENT])).read_text())
    *parents, last = data.draw(st.sampled_from(list(places(record))[1:]))
    holder = record
    for key in parents:
        holder = holder[key]
    holder[last] = data.draw(
        st.sampled_from([None, "x", -1, 1e308, 10**400, math.nan, [], {}, [[1]], True])
    )
    if data.draw(st.booleans()):
        del holder[last]
    path = tmp_path_factory.getbasetemp() / "damaged.json"
    path.write_text(json.dumps(record))
    try:
        report = Report.from_json(path)
    except ValueError as error:
        assert "damaged.json" in str(error)
    else:
        assert report.episodes == 250 and str(report)


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    (tmp_path / "r.json").write_text("old")
    monkeypatch.setattr("os.fsync", lambda descriptor: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        certify(TOTALS).to_json(tmp_path / "r.json")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_the_report_says_why_a_bound_is_missing():
    few = words(certify(TOTALS[:20], VaR(0.95), side="upper"))
    assert "VaR at 0.95 needs at least 59 episodes" in few  # 0.95⁵⁹ < 0.05
    assert certify(TOTALS[:59], VaR(0.95), side="upper")[VaR(0.95)].high == TOTALS[:59].max()
    assert certify(TOTALS[:58], VaR(0.95), side="upper")[VaR(0.95)].high == math.inf
    unranged = words(certify(TOTALS))
    assert "with cap=1.3 (--cap 1.3)" in unranged and "total_range" in unranged
    assert "stopped unfinished, and could" in words(REPORTS["unbounded"]())
    assert "estimate itself" in words(certify(TOTALS > 0.5, total_range=(0, 1)))
    assert "covers the worst 95% of episodes" in words(certify(TOTALS, CVaR(0.05)))


def test_the_report_states_its_target_ranges_and_returns():
    said = words(RiskEvaluator("CartPole-v1", cost_range=(-1, 0)).evaluate("random", seed=0))
    for phrase in (
        "one episode of at most 500 steps",
        "(declared)",
        "env's source",
        "95% confidence",
        "mean return is 2",
    ):
        assert phrase in said
    assert "success included" in words(
        RiskEvaluator("CartPole-v1", cost="termination").evaluate("random", 5)
    )


def test_each_part_of_a_width_answers_to_its_cause():
    def parts(high, top):
        return certify(CostSample.of(TOTALS, high=high), Mean(), total_range=(0, top)).widths[
            Mean()
        ]

    assert parts(TOTALS, 1).truncation == 0 and parts(TOTALS, 1).unseen < 1e-3
    assert parts(TOTALS + 0.5, 1.5).truncation == pytest.approx(0.5, abs=0.01)
    assert parts(TOTALS, 100).unseen > 1 > 0.1 > parts(TOTALS, 100).sampling


def test_printed_bounds_are_rounded_outward():
    assert wording.interval(1.5, 1.00009, 2.00001) == ["1.5", "1", "2.001"]
    assert wording.interval(-1000.02, -1000.0349, -1000.0049)[1:] == ["-1000.035", "-1000.004"]


def test_a_cut_sample_gives_no_mean_and_plots_only_its_tail():
    report = REPORTS["cut"]()
    with pytest.raises(ValueError, match="cut short"):
        certify(report.sample, Mean())
    left, right = report.plot().axes
    assert left.get_xlim()[0] > 1.9 and right.get_xlim()[0] < 0.012


def test_the_page_is_self_contained_and_users_text_stays_text():
    attack = '<script src="x">{{ 7*7 }}\x1b[2J[bold]'
    report = certify(CostSample.of(TOTALS, target=attack, assumptions=(attack,)))
    tags = []
    parser = html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(report.to_html() + report._repr_html_())
    assert not {"script", "link"} & {tag for tag, _ in tags}
    assert all(found["src"].startswith("data:") for _, found in tags if "src" in found)
    assert (
        "&lt;script" in report.to_html() and "\x1b" not in str(report) and "[bold]" in str(report)
    )


def test_a_width_that_is_mostly_truncation_suggests_the_episode_as_horizon():
    report = RiskEvaluator(Scripted, cost_range=(0, 1), truncation=2).evaluate()
    assert "--horizon episode" in words(report)
    assert "--horizon episode" not in words(RiskEvaluator(**UNIFORM).evaluate(seed=0))
