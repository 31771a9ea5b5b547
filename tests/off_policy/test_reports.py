"""What is said, drawn, stored and refused of a weighted sample."""

import json
from dataclasses import replace

import numpy as np
import pytest
from bs4 import BeautifulSoup
from scipy import stats

from evaluators import (
    Cost,
    CostSample,
    CVaR,
    Event,
    Mean,
    Report,
    SubGaussian,
    Verdict,
    certify,
    pac_bayes_cvar,
    plan,
)
from evaluators.cli import main
from tests.off_policy.tables import bandit, coins, read_coins

LOG = coins(3000, 4)
SAMPLE = read_coins(LOG)


def words(report):
    return " ".join(str(report).split())


def avoided(episodes=2000, **options):
    """Half of the logged episodes cost over 0.5, and the target would run none of those."""
    costs = np.random.default_rng(0).random(episodes)
    return bandit(2.0 * (costs < 0.5), costs, **{"max_ratio": 2, **options})


class Doubled(CVaR):
    def of(self, law):
        return 2 * super().of(law)


@pytest.mark.parametrize(
    "options",
    [
        *({"measures": name} for name in ("variance", "std", "evar:0.9", "entropic:1")),
        *({"measures": name} for name in ("expectile:0.9", "spectral-power:2", Doubled())),
        *({"method": name} for name in ("band", "dkw", "bootstrap")),
        {"measures": "cvar:0.9", "method": "gaffke"},
        {"clip": 0.01},
        {"tail": SubGaussian(5)},
    ],
    ids=str,
)
def test_what_is_not_proved_for_weights_is_refused(options):
    with pytest.raises(ValueError, match="proved for weighted episodes"):
        certify(SAMPLE, **options)


def test_a_range_that_would_overflow_is_refused():
    with pytest.raises(ValueError, match="rescale the costs"):
        certify(bandit([1, 1], [0, 1], total_range=(0, 1e300)))


def test_nothing_else_reads_a_weighted_sample_as_a_plain_one():
    for pilot in (SAMPLE, certify(SAMPLE)):
        with pytest.raises(ValueError, match="without their weights"):
            plan("cvar:0.95", accuracy=0.1, pilot=pilot)
    with pytest.raises(TypeError):
        Mean()(SAMPLE)
    with pytest.raises(TypeError):
        pac_bayes_cvar([SAMPLE], level=0.9, total_range=(0, 4))
    following = replace(SAMPLE, table=replace(SAMPLE.table, ids=range(3000, 6000)))
    joined = CostSample.joined([SAMPLE, following])
    cut = replace(SAMPLE, table=SAMPLE.table.without_first(5))
    for other in (joined, cut):
        with pytest.raises(ValueError, match="cannot be cut or joined"):
            certify(other)


def test_limits_are_judged_for_the_target():
    # The target's mean is 1, and the behaviour policy's is 2.
    assert certify(SAMPLE, limits={Mean(): 1.2}).verdict is Verdict.PASS
    assert certify(SAMPLE, limits={Mean(): 0.8}).verdict is Verdict.FAIL
    found = certify(SAMPLE, "mean")["mean"]
    close = certify(SAMPLE, "mean", limits={Mean(): (found.estimate + found.high) / 2})
    assert close.verdict is Verdict.INCONCLUSIVE
    assert close.more_episodes == pytest.approx(3 * 3000, rel=0.4)
    unhedged = certify(read_coins(LOG, max_ratio=None), "mean", limits={Mean(): 1.05})
    assert unhedged.more_episodes is None and "unlikely to settle" not in words(unhedged)


def test_the_blind_share_is_the_bound_on_an_event_that_was_never_logged():
    report = certify(bandit([2] * 40 + [0] * 60, np.linspace(0, 1, 100)))
    assert report.blind_share == pytest.approx(1 - 2 * stats.beta.ppf(0.05, 40, 61), abs=1e-7)
    assert certify([1.0, 2.0]).blind_share is None


def test_a_useless_bound_is_announced_first_with_its_remedies():
    report = certify(read_coins(coins(300, 40), max_ratio=None), limits={CVaR(): 20})
    assert words(report).startswith("The log cannot see up to")
    for remedy in ("episodes, and perhaps far more", "a shorter horizon", "--max-ratio"):
        assert remedy in words(report).partition("INCONCLUSIVE")[0]
    for page in (report.to_html(), report._repr_html_()):
        text = BeautifulSoup(page, "html.parser").get_text()
        assert text.index("The log cannot see") < text.lower().index("inconclusive")
    well_seen = words(certify(SAMPLE))
    assert well_seen.startswith("The mean cost is")
    assert "The log cannot see up to 0." in well_seen


def test_a_discount_that_makes_late_steps_harmless_raises_no_alarm():
    sample = read_coins(coins(2000, 60), gamma=0.5, horizon=None)
    report = certify(sample, "mean")
    assert report.blind_share > 0.5 and report["mean"].width() < 0.1
    assert words(report).startswith("The mean cost is")
    assert report["mean"].estimate == pytest.approx(0.5, abs=0.03)


def test_a_log_that_the_target_would_never_have_written_says_so():
    report = certify(bandit(np.zeros(50), np.linspace(0, 0.5, 50)))
    assert [(found.low, found.high) for found in report] == [(0, 1)] * 3
    assert words(report).startswith("The log cannot see up to 100%")
    assert "<img" not in report.to_html()
    with pytest.raises(ValueError, match="none of the logged episodes"):
        report.plot()


def test_the_page_the_plots_and_the_frame_show_the_targets_episodes():
    report = certify(avoided())
    worst = BeautifulSoup(report.to_html(), "html.parser").find("section").find_all("tr")[1:]
    rows = [[float(cell.text) for cell in row.find_all("td")] for row in worst]
    assert len(rows) == 5 and all(0.49 < cost <= 0.5 and weight == 2 for _, cost, weight in rows)
    left, right = report.plot().axes
    costs, shares = left.lines[0].get_data()
    assert np.interp(0.25, costs, shares) == pytest.approx(0.5, abs=0.05)
    assert max(right.lines[0].get_ydata()) < 0.5
    frame = report.episode_frame()
    assert frame["importance_weight"].tolist() == pytest.approx(2.0 * (frame["cost"] < 0.5))


@pytest.mark.parametrize("options", [{}, {"max_ratio": None}, {"horizon": 6}])
def test_a_record_holds_all_that_recomputing_needs(options, tmp_path):
    signals = {"cost": Cost(cost_range=(0, 1)), "open": Cost("cost"), "head": Event("action")}
    log = LOG[(LOG["episode"] > 3) | (LOG["step"] < 2)]  # the first four stop unfinished
    samples = read_coins(log, signals=signals, cost_range=None, seed=None, **options)
    report = certify(samples, limits={("cost", Mean()): 3.5})
    report.to_json(tmp_path / "record.json")
    loaded = Report.from_json(tmp_path / "record.json")
    assert loaded == report == loaded.recomputed() and str(loaded) == str(report)


@pytest.fixture(scope="module")
def record():
    return certify(SAMPLE, "mean").to_json()


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("max_ratio", 1.2),
        ("ratios", [1.0]),
        ("counts", [6000, 6000]),
        ("pilot", [-1]),
        ("pilot", list(range(3000))),
        ("seed", "x"),
    ],
)
def test_a_damaged_record_is_refused(key, value, record, tmp_path):
    data = json.loads(record)
    data["sample"]["decisions"][key] = value
    (tmp_path / "record.json").write_text(json.dumps(data))
    with pytest.raises(ValueError, match="not a valid mcp-gym record"):
        Report.from_json(tmp_path / "record.json")


@pytest.mark.parametrize("key", ["decisions", "course"])
def test_a_record_that_lost_half_of_its_weights_is_refused(key, record, tmp_path):
    data = json.loads(record)
    del data["sample"][key]
    (tmp_path / "record.json").write_text(json.dumps(data))
    with pytest.raises(ValueError, match=f"'{key}' is missing"):
        Report.from_json(tmp_path / "record.json")


@pytest.mark.parametrize("target", ["new", "table.json", "logged_target.py:target"])
def test_the_command_line_gives_the_same_certificates(target, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    LOG.to_csv("steps.csv", index=False)
    (tmp_path / "new").mkdir()  # a folder does not hide the column
    (tmp_path / "table.json").write_text("[[0.75, 0.25]]")
    (tmp_path / "logged_target.py").write_text("target = {0: [0.75, 0.25]}")
    command = f"certify steps.csv --behaviour old --target {target} --max-ratio 1.5 --horizon 4"
    command += " --cost-range 0 1 --limit mean=1.2 --json record.json"
    assert main([*command.split(), "--seed", "0"]) == 0
    assert "judged from steps.csv" in capsys.readouterr().out
    expected = certify(SAMPLE, limits={Mean(): 1.2}).certificates
    assert Report.from_json("record.json").certificates == expected


def test_the_command_line_judges_an_event_and_takes_no_weighted_pilot(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    LOG.to_csv("steps.csv", index=False)
    command = "certify steps.csv --behaviour old --target new --max-ratio 1.5 --horizon 4"
    command += " --cost-range 0 1 --event head=action --limit head=0.5 --json record.json"
    assert main(command.split()) == 1  # with no seed, though the log is read for each signal
    assert main(["plan", "--accuracy", "0.1", "--pilot", "record.json"]) == 2
