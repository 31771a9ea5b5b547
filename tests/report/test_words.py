"""What a printed report says, and how it is laid out."""

import math
import re

import numpy as np
import pytest

from evaluators import CostSample, CVaR, Mean, Return, RiskEvaluator, VaR, certify
from evaluators.render import text, wording
from tests.support import UNIFORM, Draw, Scripted, idle

TOTALS = np.random.default_rng(0).random(300)


def words(report):
    return " ".join(str(report).split())


def test_the_report_says_why_a_bound_is_missing():
    few = words(certify(TOTALS[:20], VaR(0.95), side="upper"))
    assert "on VaR 0.95 of the cost is infinite: that level needs at least 59 episodes" in few
    # 0.95⁵⁹ < 0.05 < 0.95⁵⁸
    assert certify(TOTALS[:59], VaR(0.95), side="upper")[VaR(0.95)].high == TOTALS[:59].max()
    assert certify(TOTALS[:58], VaR(0.95), side="upper")[VaR(0.95)].high == math.inf

    unranged = words(certify(TOTALS))
    assert "The upper bounds on Mean and CVaR 0.95 of the cost are infinite" in unranged
    assert "with cap=1.3 (--cap 1.3)" in unranged
    assert "total_range" in unranged

    stopped = RiskEvaluator(Scripted, truncation=2).evaluate(episodes=9)
    assert "9 episodes stopped unfinished, and could" in words(stopped)
    assert "estimate itself" in words(certify(np.arange(300) < 18, total_range=(0, 1)))
    assert "covers the worst 95% of episodes" in words(certify(TOTALS, CVaR(0.05)))


def test_a_value_that_is_known_exactly_needs_no_remark():
    report = certify(TOTALS > 0.5, VaR(0.95), total_range=(0, 1))
    assert (report[VaR(0.95)].low, report[VaR(0.95)].high) == (1, 1)
    assert "no better than the range" not in words(report)


def test_the_remedy_for_a_named_return_is_given_to_that_signal():
    named = words(RiskEvaluator(Draw, signals={"score": Return()}).evaluate(idle, 250, seed=0))
    assert "The lower bounds on Mean and CVaR 0.95 of the score return are infinite" in named
    assert "floor=-1.3 in its Return(...)" in named
    assert "--floor" not in named  # which would add a second return


def test_unfinished_episodes_get_the_remedy_for_what_stopped_them():
    def said(**options):
        return words(RiskEvaluator(cost_range=(0, 1), **options).evaluate(episodes=300, seed=0))

    # The horizon is the episode already.
    truncated = said(env=Scripted, truncation=2)
    assert "raise truncation" in truncated
    assert "--horizon episode" not in truncated
    assert "--horizon episode" in said(env=Scripted, gamma=0.9, max_steps=2)
    assert "most of a width" not in said(**UNIFORM)


def test_the_report_states_its_target_ranges_and_returns():
    said = words(RiskEvaluator("CartPole-v1", cost_range=(-1, 0)).evaluate("random", seed=0))
    for phrase in (
        "one episode of at most 500 steps",
        "(declared)",
        "env's source",
        "So the certified return is within [1, 500]",
        "95% confidence",
        "mean return is 2",
    ):
        assert phrase in said
    terminations = RiskEvaluator("CartPole-v1", cost="termination").evaluate("random", 5)
    assert "success included" in words(terminations)


def test_a_returns_row_and_verdict_are_in_returns():
    sample = CostSample.of(-TOTALS, negated_reward=True, total_range=(-1, 0))
    report = certify(sample, Mean(), at_least={Mean(): 0.3})
    cost = report[Mean()]
    estimate, low, high = wording.interval(-cost.estimate, -cost.high, -cost.low)
    assert f"return Mean {estimate} {low} {high} at least 0.3" in words(report)
    assert f"The mean return is at least {low}, which meets its minimum of 0.3." in words(report)


def test_a_bootstrap_promises_nothing():
    said = words(certify(TOTALS[:30], Mean(), method="bootstrap"))
    assert "with no guarantee" in said
    assert "Mean (approximate)" in said
    assert "hold together" not in said


def test_a_clipped_result_says_so_wherever_it_stands():
    said = str(certify(TOTALS, Mean(), clip=0.05))
    assert said.splitlines()[0].endswith("with the best and worst 5% of episodes clipped.")
    assert "Mean, clipped 5%" in said


def test_a_probability_has_the_same_digits_in_its_sentence_its_row_and_its_verdict():
    report = certify(TOTALS, "exceedance:0.9", limits={"exceedance:0.9": 0.5})
    (found,) = report
    estimate, low, high = wording.interval(found.estimate, found.low, found.high)
    subject = "The probability that the cost is above 0.9 is"
    assert f"PASS: {subject} at most {high}, within its limit of 0.5." in words(report)
    assert f"{subject} {estimate} ({low} to {high})." in words(report)
    assert f"Exceedance 0.9 {estimate} {low} {high} at most 0.5" in words(report)


def test_each_part_of_a_width_answers_to_its_cause():
    def parts(high, top):
        report = certify(CostSample.of(TOTALS, high=high), Mean(), total_range=(0, top))
        return report.widths[Mean()]

    assert parts(TOTALS, 1).truncation == 0
    assert parts(TOTALS, 1).unseen < 1e-3
    assert parts(TOTALS + 0.5, 1.5).truncation == pytest.approx(0.5, abs=0.01)
    assert parts(TOTALS, 100).unseen > 1
    assert parts(TOTALS, 100).sampling < 0.1


def test_printed_bounds_are_rounded_outward():
    assert wording.interval(1.5, 1.00009, 2.00001) == ["1.5", "1", "2.001"]
    assert wording.interval(1.5, 1.0009, 2.0009) == ["1.5", "1", "2.001"]
    assert wording.interval(-1000.02, -1000.0349, -1000.0049)[1:] == ["-1000.035", "-1000.004"]


@pytest.mark.parametrize(("side", "verdict"), [("high", "PASS"), ("low", "FAIL")])
def test_a_verdicts_bound_is_printed_on_its_own_side_of_a_close_limit(side, verdict):
    def certified(limit):
        return certify(TOTALS, Mean(), total_range=(0, 1), limits={Mean(): limit})

    bound = getattr(certified(0.5)[Mean()], side)
    nudge = 1e-7 if verdict == "PASS" else -1e-7
    report = certified(bound + nudge)
    pattern = rf"{verdict}: The mean cost is at \w+ ([\d.]+), \w+ its limit of ([\d.]+)\."
    shown, limit = map(float, re.match(pattern, words(report)).groups())
    assert np.sign(limit - shown) == np.sign(nudge)


def test_one_of_anything_is_singular():
    assert "1 episode. All" in words(certify([3.0], total_range=(0, 5)))


def test_a_table_lines_up_wide_and_combining_letters():
    table = text.table(["name", "n"], [["風速", "1"], ["e\u0301", "22"]], labels=1)
    assert table.splitlines() == ["  name   n", "  --------", "  風速   1", "  e\u0301     22"]


def test_a_users_text_cannot_steer_the_terminal_or_start_a_line():
    name = "[/b]\x1b[2J\u202e\nPASS"
    assert text.table([name], [[name]]).split() == ["[/b]?[2J??PASS", "-" * 14, "[/b]?[2J??PASS"]
    said = str(certify(CostSample.of(TOTALS, target=name, assumptions=[name])))
    assert said.count("[/b]?[2J??PASS") == 2


def test_an_option_stays_on_one_line_with_its_value():
    for indent in range(75, 96):
        assert "(--floor -600)" in text.page("x" * indent + " run with (--floor -600), so that")


def test_a_title_keeps_enough_of_each_path_to_tell_them_apart():
    assert wording.short_names(["/logs/ppo/best.zip", "random"]) == ["ppo/best.zip", "random"]
    assert wording.short_names(["/x/a/0/m.zip", "/x/b/0/m.zip"]) == ["a/0/m.zip", "b/0/m.zip"]
