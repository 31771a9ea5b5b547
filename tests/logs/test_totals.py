"""Tables of totals, the choice of column, and the options."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from evaluators import Event, read_log


def table(*names):
    return pd.DataFrame({name: [1 + 10 * i, 2 + 10 * i] for i, name in enumerate(names)})


@pytest.mark.parametrize(
    ("names", "cost", "expected"),
    [
        (["cost"], None, [1, 2]),
        (["total"], "cost", [1, 2]),
        ([0], "cost", [1, 2]),
        (["Unnamed: 0", "total"], "cost", [11, 12]),
        (["episode", "Total Cost (USD)", "wind", "speed"], None, [11, 12]),
        (["return"], None, [-1, -2]),
        (["EpisodeReward"], None, [-1, -2]),
        (["reward", "cumulative_reward"], None, [-1, -2]),
        (["reward", "loss"], None, [-1, -2]),
        (["score", "loss"], "loss", [11, 12]),
        (["cost", "reward"], "cost", [1, 2]),
        (["cost", "return"], "reward", [-11, -12]),
        (["total"], "reward", [-1, -2]),
        (["score", "Damage"], "damage", [11, 12]),
        (["score", "damage"], "reward:score", [-1, -2]),
        (["length", "speed"], "length", [1, 2]),
    ],
)
def test_the_name_of_a_column_gives_its_sign(names, cost, expected):
    sample = read_log(table(*names), cost=cost)
    assert sample.totals.tolist() == expected
    assert sample.negated_reward == (expected[0] < 0)


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        (["cost", "reward"], {}, "both a cost and a reward"),
        (["safety_cost", "reward"], {}, "both a cost and a reward"),
        (["score"], {}, "none of them clearly"),
        (["episode", "score", "loss"], {}, "none of them clearly"),
        (["loss"], {}, "none of them clearly"),
        (["-reward"], {}, "none of them clearly"),
        (["reward (negated)"], {}, "none of them clearly"),
        (["total"], {}, "whether it holds costs or rewards"),
        ([0], {}, "whether it holds costs or rewards"),
        (["cost"], {"sheet": "a"}, "for an .xlsx file"),
        (["cost"], {"rows": "runs"}, "rows must be one of"),
        (["negated_reward"], {}, "none of them clearly"),
        (["mean_reward"], {}, "none of them clearly"),
        ([], {}, "none of them clearly"),
        (["cost"], {"cost": "reward"}, "clearly a reward"),
        (["cost", "Cost "], {}, "for the same thing"),
        (["return"], {"cost": "return"}, "cost='reward:return'"),
        (["cost"], {"cost": "fuel"}, "names no column"),
        (["cost"], {"cost": "termination"}, "needs a terminated column"),
        (["cost"], {"gamma": 0.9}, "cannot discount"),
        (["episode", "cost"], {"gamma": 0.9}, "cannot discount"),
        (["cost"], {"horizon": 5}, "cannot cut short"),
        (["cost"], {"cost_range": (0, 5)}, "describes single steps"),
        (["cost"], {"total_range": (0, 1)}, "row 1 .* outside total_range"),
        (["return"], {"total_range": (0, 9)}, r"return_range=\(-9.0, 0.0\)"),
        (["reward"], {"signals": {"crash": Event("reward <= -100")}}, "about single steps"),
        (["cost"], {"checkpoint": 5}, "names no checkpoints"),
        (["cost"], {"gamma": 2}, "gamma must be in"),
        (["cost"], {"decimal": ";"}, "decimal must be one of"),
    ],
)
def test_what_a_table_cannot_support_is_refused(names, options, message):
    with pytest.raises(ValueError, match=message):
        read_log(table(*names), **options)


@pytest.mark.parametrize("comment", ["episode returns, higher is better", "returns of PPO", "ppo"])
def test_a_comment_gives_no_sign(saved, comment):
    path = saved(f"# {comment}\n-1.5\n-2\n")
    with pytest.raises(ValueError, match="whether it holds costs or rewards"):
        read_log(path)
    assert read_log(path, cost="reward").totals.tolist() == [1.5, 2]


def test_totals_beside_flags_are_still_not_discounted():
    totals = table("episode", "return").assign(terminated=True)
    assert read_log(totals).totals.tolist() == [-11, -12]
    with pytest.raises(ValueError, match="cannot discount"):
        read_log(totals, gamma=0.9)


def test_an_event_compares_a_return_as_it_was_logged():
    samples = read_log(table("return"), signals={"low": Event("return < 1.5")})
    assert samples["low"].totals.tolist() == [1, 0]


def test_declarations_reach_the_sample():
    sample = read_log(table("cost", "length"), total_range=(0, 9), cap=1.5)
    assert (sample.totals.tolist(), sample.lengths.tolist()) == ([1, 1.5], [11, 12])
    assert sample.total_range == (0, 1.5)
    assert "one fixed policy" in sample.assumptions[0]


def test_the_sample_shares_no_memory_with_the_frame():
    costs = pd.Series([1.0, 2.0], name="cost")
    sample = read_log(costs)
    costs[0] = 9.0
    assert sample.totals.tolist() == [1, 2]


def test_checkpoints_are_chosen_and_never_pooled():
    log = pd.DataFrame({"checkpoint": [20, 20, 3], "episode": [0, 1, 0], "cost": [1, 2, 5]})
    assert read_log(log, checkpoint="last").totals.tolist() == [5]
    assert read_log(log, checkpoint=20).totals.tolist() == [1, 2]
    with pytest.raises(ValueError, match="choose one with checkpoint="):
        read_log(log, fixed_policy=True)
    with pytest.raises(ValueError, match=r"row 2 .* outside"):
        read_log(log, checkpoint="3", total_range=(0, 4))


@pytest.mark.parametrize("bad", [None, np.nan, np.inf, "many", [1, 2], 1j, pd.NaT])
def test_a_bad_cell_in_a_frame_is_named(bad):
    with pytest.raises(ValueError, match=r"row 1 \(counting from 0\): cost"):
        read_log(pd.DataFrame({"cost": [1.0, bad, 3.0]}, dtype=object))


@pytest.mark.parametrize(
    "options",
    [{"cost": len}, {"select": "a=b"}, {"pool": 3}, {"fixed_policy": "no"}, {"checkpoint": 0.5}],
)
def test_options_of_the_wrong_type(options):
    with pytest.raises(TypeError, match=next(iter(options))):
        read_log(table("cost"), **options)


def test_sources_that_are_no_log(saved, tmp_path):
    with pytest.raises(TypeError, match="source must be"):
        read_log([1.0, 2.0])
    with pytest.raises(FileNotFoundError):
        read_log(tmp_path / "absent.csv")
    with pytest.raises(ValueError, match="cannot be read as Parquet"):
        read_log(saved("cost\n1\n", "log.parquet"))
    with pytest.raises(ValueError, match="not a Minari dataset"):
        read_log(tmp_path)


@pytest.mark.parametrize(
    ("limit", "form"),
    [("MAX_ROWS", "csv"), ("MAX_TEXT_BYTES", "csv"), ("MAX_ROWS", "parquet")],
)
def test_limits(limit, form, monkeypatch, tmp_path):
    getattr(table("cost"), f"to_{form}")(tmp_path / f"log.{form}")
    monkeypatch.setattr(f"evaluators.logs.limits.{limit}", 1)
    with pytest.raises(ValueError, match="more than the limit of 1 "):
        read_log(tmp_path / f"log.{form}")


def test_importing_loads_no_reader():
    code = (
        "import sys, evaluators.logs; assert not {'pandas', 'pyarrow', 'minari'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
