"""Step tables. Expected values are short discounted sums, worked out beside them."""

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evaluators import NoisyCosts, Return, SubGaussian, read_log

# Episode b terminates, a is truncated, c has both flags, and the log of d just stops.
STEPS = pd.DataFrame(
    [
        ("b", 0, 1.0, False, False),
        ("b", 1, 2.0, True, False),
        ("a", 0, 4.0, False, False),
        ("a", 1, 0.0, False, False),
        ("a", 2, 4.0, False, True),
        ("c", 0, 3.0, True, True),
        ("d", 0, 2.0, False, False),
    ],
    columns=["episode", "step", "cost", "terminated", "truncated"],
)


def intervals(sample):
    return np.stack([sample.low, sample.high], axis=1).round(9).tolist()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [[3, 3], [8, 8], [3, 3], [2, math.inf]]),
        ({"total_range": (0, 20)}, [[3, 3], [8, 8], [3, 3], [2, 20]]),
        # After t steps, at most 4 · 0.5^t / (1 − 0.5) remains.
        ({"gamma": 0.5}, [[2, 2], [5, 6], [3, 3], [2, 6]]),
        ({"gamma": 0.5, "horizon": "episode"}, [[2, 2], [5, 5], [3, 3], [2, 6]]),
        ({"gamma": 0}, [[1, 1], [4, 4], [3, 3], [2, 2]]),
        ({"horizon": 2}, [[3, 3], [4, 4], [3, 3], [2, 6]]),
        ({"horizon": 4}, [[3, 3], [8, 12], [3, 3], [2, 14]]),
        ({"cap": 5}, [[3, 3], [5, 5], [3, 3], [2, 5]]),
        ({"cost": "termination"}, [[1, 1], [0, 0], [1, 1], [0, 1]]),
        ({"cost": "termination", "gamma": 0.5}, [[0.5, 0.5], [0, 0.125], [1, 1], [0, 0.5]]),
    ],
)
@pytest.mark.parametrize("form", ["frame", "csv", "parquet"])
def test_an_episode_is_an_interval_unless_seen_to_its_end(options, expected, form, tmp_path):
    source = STEPS if form == "frame" else tmp_path / f"steps.{form}"
    if form != "frame":
        getattr(STEPS, f"to_{form}")(source)
    assert intervals(read_log(source, cost_range=(0, 4), **options)) == expected


@pytest.mark.parametrize("options", [{}, {"gamma": 0.5}, {"horizon": 2}], ids=str)
def test_a_running_total_reads_as_its_steps_do(options):
    shuffled = STEPS.assign(total_reward=-STEPS.groupby("episode").cost.cumsum()).iloc[::-1]
    signals = {"return": Return(column="last:total_reward", reward_range=(-4, 0))}
    running = read_log(shuffled, signals=signals, **options)["return"]
    plain = read_log(shuffled, cost="cost", cost_range=(0, 4), **options)
    assert intervals(running) == intervals(plain)


def test_lengths_stop_at_the_horizon():
    assert read_log(STEPS, horizon=2).lengths.tolist() == [2, 2, 1, 1]


def test_without_flags_an_episode_is_whole_only_as_an_episode():
    bare = STEPS[["episode", "cost"]]
    whole = read_log(bare, rows="steps")
    assert whole.unfinished == 0
    assert any("taken to be whole" in sentence for sentence in whole.assumptions)
    assert read_log(bare, rows="steps", gamma=0.5, cost_range=(0, 4)).unfinished == 4
    assert read_log(bare, rows="steps", horizon=3).unfinished == 3


def test_done_alone_may_be_a_time_limit():
    done = STEPS.assign(done=STEPS.terminated | STEPS.truncated).drop(columns="terminated")
    assert read_log(done.drop(columns="truncated")).unfinished == 1
    assert read_log(done.drop(columns="truncated"), gamma=0.5).unfinished == 4
    assert read_log(done, gamma=0.5).unfinished == 3


def test_noisy_costs_give_a_tail_and_finite_intervals():
    sample = read_log(STEPS, gamma=0.5, tail=NoisyCosts((0, 1), SubGaussian(2.0)))
    assert sample.tail is not None
    assert np.isfinite(sample.high).all()


def test_single_precision_is_clipped_into_the_range():
    steps = pd.DataFrame({"episode": [0, 0], "cost": np.float32([0.1, 0.1])})
    assert read_log(steps, rows="steps", cost_range=(0, 0.1)).totals.tolist() == [0.2]


def test_a_reward_is_clipped_and_checked_after_it_is_negated():
    steps = pd.DataFrame({"episode": [9e9, 9e9], "reward": np.float32([-0.1, -0.1])})
    assert read_log(steps, rows="steps", cost_range=(0, 0.1)).totals.tolist() == [0.2]
    with pytest.raises(ValueError, match=r"outside cost_range.* reward_range=\(0.0, 1.0\)"):
        read_log(steps, rows="steps", cost_range=(-1, 0))


def test_flags_of_a_sliced_arrow_frame():
    frame = STEPS.convert_dtypes(dtype_backend="pyarrow").iloc[2:]
    assert intervals(read_log(frame)) == [[8, 8], [3, 3], [-math.inf, math.inf]]


def test_an_index_can_hold_the_episode_and_step():
    assert read_log(STEPS.set_index(["episode", "step"])).totals.tolist() == [3, 8, 3, 2]


def test_categories_are_ordered_by_first_appearance():
    assert read_log(STEPS.astype({"episode": "category"})).totals.tolist() == [3, 8, 3, 2]


def test_a_cost_outside_its_range_is_named():
    steps = pd.DataFrame({"episode": np.arange(100_000) // 1000, "cost": 1.0})
    assert set(read_log(steps, rows="steps").totals) == {1000}
    steps.loc[99_001, "cost"] = 2.0
    with pytest.raises(ValueError) as caught:
        read_log(steps, rows="steps", cost_range=(0, 1))
    assert str(caught.value) == (
        "the DataFrame, row 99001 (counting from 0), episode 99, step 1: the cost 2 is outside "
        "cost_range=(0.0, 1.0); widen the range"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("episode,step,cost\n0,0,1\n0,2,1\n", "row 3, .* step 1 is missing"),
        ("episode,step,cost\n0,0,1\n1,1,1\n", "row 3, .* step 0 is missing"),
        ("episode,step,cost\n0,5,1\n0,6,1\n", "row 2, .* is missing"),
        ("episode,step,cost\n0,0,1\n1,0,1\n0,0,1\n", "row 4, .* appears twice"),
        ("episode,step,cost\n0,0.5,1\n", "row 2: step .* not a whole number"),
        ("episode,step,cost\n0,-1,1\n", "row 2: step .* not a whole number"),
        ("episode,cost,terminated\n0,1,1\n1,1,1\n0,1,0\n", "row 4, .* after it was terminated"),
        ("episode,cost,truncated\n0,1,1\n0,1,1\n", "row 3, .* after it was truncated"),
        ("episode,cost,terminated\n0,1,2\n", "row 2: terminated '2' is not a flag"),
        ("episode,cost,terminated\n0,1,\n", "row 2: terminated is empty"),
        ("episode,cost\n0,1\n ,1\n", "row 3: episode is empty"),
        ("step,cost\n0,1\n1,1\n", "no episode column"),
        ("episode,step,cost\n0,0,1e308\n0,1,1e308\n", "must be finite"),
    ],
)
def test_a_broken_episode_is_refused_with_its_row(saved, text, message):
    with pytest.raises(ValueError, match=message):
        read_log(saved(text))


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    episodes=st.lists(
        st.lists(st.integers(-9, 9), min_size=1, max_size=12), min_size=1, max_size=6
    ),
    first=st.sampled_from([0, 1, None]),
    rng=st.randoms(),
)
def test_any_order_of_rows_gives_the_sums_of_a_plain_loop(episodes, first, rng):
    turns = [index for index, rewards in enumerate(episodes) for _ in rewards]
    rng.shuffle(turns)
    rows = [(index, turns[:at].count(index)) for at, index in enumerate(turns)]
    if first is not None:
        rng.shuffle(rows)
    table = pd.DataFrame(
        [(7 - i, t + (first or 0), episodes[i][t], t == len(episodes[i]) - 1) for i, t in rows],
        columns=["episode", "step", "reward", "terminated"],
    )
    sample = read_log(table.drop(columns="step") if first is None else table, gamma=0.5)
    order = dict.fromkeys(index for index, _ in rows)
    expected = [-sum(reward / 2**t for t, reward in enumerate(episodes[i])) for i in order]
    assert sample.low.tolist() == sample.high.tolist() == expected
    assert sample.negated_reward
