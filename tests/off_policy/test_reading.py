"""Ratios from a log's columns, and the logs that are refused."""

import gymnasium as gym
import minari
import numpy as np
import pandas as pd
import pytest

from evaluators import Cost, Event, SubGaussian, certify, read_log
from evaluators.bounds.off_policy import calibration
from tests.off_policy.tables import COLUMNS, bandit, coins, read_coins, step_table

LOG = coins(400, 3)
RATIOS = (LOG["new"] / LOG["old"]).to_numpy()


def ratios(sample):
    return sample.course.decisions.ratios


def test_each_episode_has_the_product_of_its_ratios():
    sample = read_coins(LOG)
    assert sample.weights == pytest.approx(RATIOS.reshape(400, 3).prod(axis=1))
    assert repr(sample) == "CostSample(400 weighted episodes, 0 unfinished)"
    assert read_log(LOG).weights is None


def test_interleaved_and_reversed_rows_give_the_same_report():
    mixed = LOG.sort_values(["step", "episode"], ascending=[False, True])
    assert certify(read_coins(mixed)) == certify(read_coins(LOG))


def test_each_step_knows_what_was_paid_and_what_may_come():
    log = step_table(0.5, 0.5, [[1.0, 0.0, 1.0]])
    course = read_coins(log, gamma=0.5).course
    assert course.paid.tolist() == [1, 1, 1 + 0.25]
    least, most = course.ahead  # of later costs in [0, 1], discounted by 0.5 and 0.25
    assert least == pytest.approx([0, 0, 0], abs=1e-9)
    assert most == pytest.approx([0.5 + 0.25, 0.25, 0], abs=1e-9)


def test_a_final_event_is_not_settled_by_an_earlier_step():
    log = step_table(0.5, 0.5, [[0.0, 1.0, 0.0]])
    signals = {"ever": Event("cost"), "final": Event("cost", when="end")}
    samples = read_log(log, **COLUMNS, signals=signals)
    assert samples["ever"].course.paid.tolist() == [0, 1, 1]
    assert samples["final"].course.paid.tolist() == [0, 0, 0]


def test_the_pilot_is_a_tenth_that_its_seed_draws():
    first, again, other = (read_coins(LOG, seed=s).course.decisions.pilot for s in (0, 0, 1))
    assert first.sum() == other.sum() == 40
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_max_ratio_allows_for_single_precision_and_no_more():
    assert len(read_coins(LOG, max_ratio=1.5 * (1 - 1e-6))) == 400
    with pytest.raises(ValueError, match="above max_ratio"):
        read_coins(LOG, max_ratio=1.5 * (1 - 1e-4))


def test_steps_beyond_the_horizon_carry_no_weight():
    log = LOG.assign(old=LOG["old"].where(LOG["step"] < 2, 0.0))
    assert ratios(read_coins(log, horizon=2)) == pytest.approx(RATIOS[LOG["step"] < 2])


@pytest.mark.parametrize("form", ["frame", "csv", "semicolons", "parquet"])
def test_logarithms_give_the_same_ratios_and_may_be_of_zero(form, tmp_path):
    log = coins(400, 3, new=0.0)
    with np.errstate(divide="ignore"):
        source = log.assign(old=np.log(log["old"]).astype(np.float32), new=np.log(log["new"]))
    path = tmp_path / f"steps.{'parquet' if form == 'parquet' else 'csv'}"
    if form == "parquet":
        source.to_parquet(path)
    elif form != "frame":
        source.to_csv(path, index=False, **({"sep": ";", "decimal": ","} if form != "csv" else {}))
    options = {"behaviour": "log:old", "target": "log:new", "max_ratio": 2}
    sample = read_log(source if form == "frame" else path, **options)
    assert ratios(sample) == pytest.approx(2.0 * (log["action"] == 0), rel=1e-6)


def test_a_column_of_probabilities_may_be_named_like_a_policy():
    log = LOG.rename(columns={"old": "Baseline", "new": "policy"})
    sample = read_coins(log, behaviour="baseline", target="policy")
    assert ratios(sample) == pytest.approx(RATIOS)


def test_only_an_unmarked_episode_that_stops_early_is_broken():
    log = step_table(0.5, 0.5, np.zeros((4, 3)), truncated=False, terminated=False)
    log = log[(log["step"] < 2) | (log["episode"] == 3)].copy()
    log.loc[[1], "truncated"] = log.loc[[4], "terminated"] = True
    sample = read_log(log, **COLUMNS, gamma=0.5, cost_range=(0, 1))
    assert sample.course.decisions.broken.tolist() == [False, False, True, False]
    assert any("only its own past" in sentence for sentence in sample.assumptions)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("old", 0.0, "behaviour policy's probability is 0"),
        ("old", 0.1, r"(2\.5|7\.5) times as likely .* above max_ratio=1\.5"),
        ("new", -0.3, "new is negative.*target='log:new'"),
        ("new", np.nan, "new is empty or NaN"),
        ("old", np.inf, "is not a finite number"),
    ],
)
def test_a_bad_probability_names_its_row(column, value, message, tmp_path):
    log = LOG.copy()
    log.loc[7, column] = value
    log.to_csv(tmp_path / "steps.csv", index=False)
    with pytest.raises(ValueError, match=rf"steps\.csv, row 9\b.*{message}"):
        read_log(tmp_path / "steps.csv", **COLUMNS, max_ratio=1.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"behaviour": "new", "target": "old", "max_ratio": None}, "average more than 1"),
        ({"behaviour": "log:old", "target": "log:new"}, "all lie from 0 to 1"),
        ({"target": "action", "max_ratio": 1.9}, "above max_ratio"),
        ({"target": "cost", "behaviour": "new", "max_ratio": 4}, "average more than 1"),
        ({"target": "state"}, "average less than 1"),
        ({"target": "nwe"}, "'nwe' in target= .* names no column"),
        ({"target": None}, "give both behaviour="),
        ({"behaviour": None, "target": None}, r"max_ratio \(--max-ratio\) is for a log with"),
        ({"max_ratio": 0.5}, r"max_ratio must be in \[1, inf\]"),
        ({"deterministic": True}, "not for a target column"),
        ({"observation": "state"}, "not read when both policies are columns"),
        ({"tail": SubGaussian(1)}, "tail is not proved for weighted"),
        ({"signals": {"c": Cost("cost", tail=SubGaussian(1))}, "cost_range": None}, "tail is not"),
    ],
)
def test_mistaken_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        read_coins(LOG, **options)


def test_a_monitor_file_cannot_judge_a_target():
    monitor = pd.DataFrame({"r": [1.0, 2], "l": [5, 6], "t": [0.1, 0.2], "old": 0.5, "new": 0.5})
    with pytest.raises(ValueError, match="needs every step's probability"):
        read_log(monitor, **COLUMNS, fixed_policy=True)


def test_support_that_is_missing_at_one_step_is_found_among_many_noisy_ones():
    log = coins(1000, 100, old=0.5, new=0.4)
    log.loc[log["step"] == 2, "new"] *= 0.8
    with pytest.raises(ValueError, match="average less than 1"):
        read_coins(log, max_ratio=1.2)


def test_weights_that_would_overflow_are_refused():
    log = step_table(1e-200, 1.0, np.zeros((2, 5)))
    with pytest.raises(ValueError, match=r"row 0 .*weight passes 1e\+09"):
        read_coins(log, max_ratio=None)


def test_true_ratios_raise_no_more_false_alarms_than_they_may(monkeypatch):
    monkeypatch.setattr(calibration, "FALSE_ALARM", 0.2)
    draws, ages = np.random.default_rng(0).random((300, 200)), np.arange(200) % 4
    true = np.where(draws < 0.1, 5.5, 0.5)
    assert np.mean([calibration.average_too_high(row, ages) for row in true]) < 0.2
    assert np.mean([calibration.average_too_low(row, ages, 5.5) for row in true]) < 0.2


def test_signals_that_were_weighted_differently_are_refused():
    signals = {"a": Cost("cost"), "b": Cost("cost")}
    for other in (read_log(LOG), read_coins(LOG, target="old")):
        with pytest.raises(ValueError, match="not weighted alike"):
            certify({"a": read_coins(LOG), "b": other}, signals=signals)


def test_a_row_for_each_episode_may_hold_an_event():
    rng = np.random.default_rng(0)
    treated = rng.random(20_000) < 0.5
    harmed = rng.random(20_000) < np.where(treated, 0.1, 0.3)
    log = pd.DataFrame({"harmed": harmed, "old": 0.5, "new": treated * 1.0})
    samples = read_log(log, **COLUMNS, max_ratio=2, signals={"harmed": Event()}, seed=0)
    found = certify(samples)["harmed"]
    assert 0.085 < found.low < 0.1 < found.high < 0.115


@pytest.mark.parametrize("signal", [Cost("harmed"), Event("harmed")])
def test_max_ratio_is_refused_where_a_row_holds_several_decisions(signal):
    log = pd.DataFrame({"harmed": [0, 1], "length": [1, 2], "old": 0.5, "new": 0.5})
    with pytest.raises(ValueError, match="is for one decision"):
        read_log(log, **COLUMNS, max_ratio=2, signals={"harmed": signal})
    assert len(read_log(log, **COLUMNS, signals={"harmed": signal})["harmed"]) == 2


def test_a_later_range_or_cap_applies_to_every_step():
    at_once = certify(read_coins(LOG, cap=2))
    later = certify(read_coins(LOG), cap=2)
    assert later.certificates == at_once.certificates
    assert (
        certify(bandit([1] * 9, [0.5] * 9, total_range=None), total_range=(0, 1))["mean"].high < 1
    )


def test_a_minari_dataset_gives_its_observations_and_actions(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))

    class Noted(gym.Wrapper):
        def reset(self, **options):
            return super().reset(**options)[0], {"chance": 0.0}

        def step(self, action):
            return *super().step(action)[:4], {"chance": 0.25}

    env = minari.DataCollector(Noted(gym.make("FrozenLake-v1")), record_infos=True)
    rng, expected = np.random.default_rng(0), []
    table = rng.dirichlet(np.full(4, 20), 16)
    for seed in range(20):
        state, done = env.reset(seed=seed)[0], False
        while not done:
            action = int(rng.integers(4))
            expected.append(4 * table[state, action])
            state, _, done, _, _ = env.step(action)
    with pytest.warns(UserWarning):
        dataset = env.create_dataset("lake/random-v0")
    for behaviour in ("info:chance", np.full((16, 4), 0.25)):
        sample = read_log(dataset, behaviour=behaviour, target=table)
        assert ratios(sample) == pytest.approx(expected)
