"""What a report's page and its figures show."""

from dataclasses import replace

import numpy as np
import pytest
from bs4 import BeautifulSoup
from matplotlib import pyplot

from evaluators import CostSample, CVaR, Mean, Report, RiskEvaluator, SubGaussian, VaR, certify
from tests.support import ROOT, UNIFORM, Scripted

TOTALS = np.random.default_rng(0).random(300)


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    pyplot.close("all")


def test_the_page_is_self_contained_and_users_text_stays_text():
    markup = '<script src="x">{{ 7*7 }} (--floor <script>)'
    report = certify(CostSample.of(TOTALS, target=markup, assumptions=[markup]))
    report = replace(report, run={"file": {"path": markup}})
    page = BeautifulSoup(report.to_html() + report._repr_html_(), "html.parser")
    assert not page.find_all(["script", "link"])
    assert [tag["src"][:14] for tag in page.find_all(src=True)] == ["data:image/png"] * 2
    # The title, the heading, the target and the assumption; the fragment has no title.
    assert page.get_text().count(markup) == 4 + 3


def test_a_pages_title_names_the_policy_and_leaves_its_path_to_the_details():
    report = Report.from_json(ROOT / "tests/data/record-v1.json")
    path = "/home/someone/logs/ppo/best_model.zip"
    facts = {"kind": "agent", "name": "PPO", "path": path, "sha256": "0123"}
    facts |= {"deterministic": True, "normalized": False}
    page = BeautifulSoup(
        replace(report, run=report.run | {"policy": facts}).to_html(), "html.parser"
    )
    assert page.title.text.endswith(" under PPO")
    assert page.h1.text.endswith(" under PPO")
    assert f"Policy: {path}, deterministic" in page.header.text
    assert f"SHA-256 of {path}: 0123" in page.text
    assert page.find(class_="verdict pass") is not None


def test_the_page_lists_the_lowest_returns_first():
    report = certify(CostSample.of([-5.0, -1.0, -3.0], negated_reward=True), total_range=(-5, 0))
    rows = BeautifulSoup(report.to_html(), "html.parser").section.find_all("tr")
    cells = [[cell.text for cell in row] for row in rows]
    assert cells == [["episode", "return"], ["1", "1"], ["2", "3"], ["0", "5"]]


@pytest.mark.parametrize(
    ("report", "signals"),
    [
        (lambda: certify(TOTALS, Mean(), total_range=(0, 1), limits={Mean(): 0.55}), 1),
        (lambda: RiskEvaluator(Scripted, truncation=2).evaluate(episodes=9), 2),
        (lambda: certify(TOTALS, tail=SubGaussian(1), side="upper"), 1),
        (lambda: certify([3.0], total_range=(0, 5), method="band"), 1),
    ],
    ids=["no CVaR", "unbounded", "one side", "one episode"],
)
def test_an_odd_report_has_two_figures_for_each_signal_with_finite_axes(report, signals):
    panels = report().plot().axes
    assert len(panels) == 2 * signals
    for axes in panels:
        assert np.isfinite([*axes.get_xlim(), *axes.get_ylim()]).all()


def test_a_returns_figures_are_in_returns():
    sample = CostSample.of(-TOTALS, negated_reward=True)  # returns that are uniform on [0, 1]
    left, right = certify(sample, total_range=(-1, 0), limits={CVaR(): -0.01}).plot().axes
    returns, shares_lower = left.lines[0].get_data()
    assert np.interp(0.2, returns[::-1], shares_lower[::-1]) == pytest.approx(0.2, abs=0.05)
    curve, estimate, limit = right.lines
    tails, means = curve.get_data()
    assert means == pytest.approx(tails / 2, abs=0.04)
    assert estimate.get_ydata() == pytest.approx([np.sort(TOTALS)[:15].mean()])
    assert list(limit.get_ydata()) == [0.01]


def test_a_cut_sample_gives_no_mean_and_plots_only_its_tail():
    report = RiskEvaluator(**UNIFORM, measures=VaR(0.99)).evaluate(seed=0)
    with pytest.raises(ValueError, match="cut short"):
        certify(report.sample, Mean())
    left, right = report.plot().axes
    assert left.get_xlim()[0] > 1.9
    assert right.get_xlim()[0] < 0.012
