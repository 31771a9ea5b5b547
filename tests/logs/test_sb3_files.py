"""Monitor files and evaluations.npz, both made here and as published by the RL Zoo."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from evaluators import Cost, Event, read_log

REAL = Path(__file__).resolve().parents[3] / "shared" / "data" / "logs"
real = pytest.mark.skipif(not REAL.is_dir(), reason="the RL Zoo's logs are not beside the checkout")

HEADER = '#{"t_start": 1.5, "env_id": "Pendulum-v1"}\nr,l,t,damage\r\n'
MONITOR = HEADER + "-0.666667,20,0.1,1\r\n0.25,30,0.2,0\r\n"


@pytest.fixture
def evaluations(tmp_path):
    def save(**changes):
        arrays = {
            "timesteps": [100, 200],
            "results": [[1.0, 2.0], [3.0, 4.0]],
            "ep_lengths": [[5, 6], [7, 8]],
        }
        arrays = {name: array for name, array in (arrays | changes).items() if array is not None}
        np.savez(tmp_path / "evaluations.npz", **arrays)
        return tmp_path / "evaluations.npz"

    return save


def test_monitor_rounding_is_recorded_and_no_range_error(saved):
    sample = read_log(saved(MONITOR), fixed_policy=True, total_range=(-1, 2 / 3))
    assert (sample.totals.tolist(), sample.lengths.tolist()) == ([2 / 3, -0.25], [20, 30])
    assert sample.rounding == 5e-7  # half of the sixth decimal
    assert sample.negated_reward


def test_only_rounding_may_take_a_monitors_total_out_of_range(saved):
    with pytest.raises(ValueError, match="outside total_range"):
        read_log(saved(MONITOR), fixed_policy=True, total_range=(-0.249999, 1))


def test_a_monitor_keyword_is_said_to_be_of_the_last_step(saved):
    sample = read_log(saved(MONITOR), fixed_policy=True, cost="last:damage")
    assert sample.totals.tolist() == [1, 0]
    assert "last step" in sample.target


def test_a_monitor_file_gives_lengths_and_final_events(saved):
    signals = {"steps": Cost("l"), "damage": Event(when="end")}
    samples = read_log(saved(MONITOR), fixed_policy=True, signals=signals)
    assert samples["steps"].totals.tolist() == [20, 30]
    assert samples["damage"].totals.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (MONITOR, {"fixed_policy": False}, r"fixed_policy=True \(--fixed-policy\)"),
        (MONITOR.partition("\n")[2], {"fixed_policy": False}, "fixed_policy=True"),
        (MONITOR, {"gamma": 0.99}, "cannot discount"),
        (MONITOR, {"cost": "info:damage"}, "last step's info"),
        (MONITOR, {"cost": "damage"}, "only for each episode's last step.* cost='last:damage'"),
        (MONITOR, {"cost": "reward:sum:damage"}, "cost='reward:last:damage'"),
        (MONITOR, {"signals": {"damage": Event()}}, "needs when='end'"),
        (MONITOR, {"total_range": (-1, 0.666666)}, "row 3: .* outside total_range"),
        (MONITOR + "-3.2", {}, "row 5: .* has 1 cells"),
        (HEADER, {}, "no episodes"),
    ],
)
def test_what_a_monitor_file_cannot_support(saved, text, options, message):
    with pytest.raises(ValueError, match=message):
        read_log(saved(text), **{"fixed_policy": True, **options})


def test_a_folder_of_monitor_files(saved, tmp_path):
    saved(MONITOR, "0.monitor.csv")
    saved(HEADER, "1.monitor.csv")
    saved(HEADER + "-7,40,0.1,0\n", "2.monitor.csv")
    saved("time/fps\n900\n", "progress.csv")
    sample = read_log(tmp_path, fixed_policy=True)
    assert sample.totals.tolist() == [0.666667, -0.25, 7]
    assert sample.lengths.tolist() == [20, 30, 40]
    with pytest.raises(ValueError, match="fixed_policy=True"):
        read_log(tmp_path)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (HEADER + "nan,40,0.1,0\n", r"1\.monitor\.csv, row 3: r "),
        (MONITOR.replace("Pendulum", "Acrobot"), "Acrobot-v1.* cannot be pooled"),
        (HEADER.replace("r,l,t,", "r;l;t;") + "1.234;40;1;0\n", "is ambiguous"),
        (MONITOR.replace("damage", "fuel"), "must all have the same"),
    ],
)
def test_a_monitor_file_that_does_not_fit_its_folder(saved, tmp_path, second, message):
    saved(HEADER + "-7,20,1,0\n", "0.monitor.csv")
    saved(second, "1.monitor.csv")
    with pytest.raises(ValueError, match=message):
        read_log(tmp_path, fixed_policy=True)


@pytest.mark.parametrize("checkpoint", [200, "200", 2e2, "last"])
def test_a_checkpoint_is_chosen_by_timestep(evaluations, checkpoint):
    sample = read_log(evaluations(), checkpoint=checkpoint)
    assert (sample.totals.tolist(), sample.lengths.tolist()) == ([-3, -4], [7, 8])
    assert "Checkpoint 200 was chosen without looking" in sample.assumptions[1]


@pytest.mark.parametrize("timesteps", [[200, 100], [100, 100]])
def test_the_last_checkpoint_is_the_last_written(evaluations, timesteps):
    sample = read_log(evaluations(timesteps=timesteps), checkpoint="last")
    assert sample.totals.tolist() == [-3, -4]


def test_a_lone_checkpoint_needs_no_choice(evaluations):
    path = evaluations(timesteps=[100], results=np.float32([[[1], [2]]]), ep_lengths=None)
    assert read_log(path).totals.tolist() == [-1, -2]


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"checkpoint": None}, r"2 checkpoints \(100, 200\).* cannot be pooled"),
        ({}, {"checkpoint": 150}, "matches 0"),
        ({}, {"checkpoint": "best"}, "matches 0"),
        ({}, {"gamma": 0.9}, "cannot discount"),
        ({}, {"cost": "termination"}, "only returns"),
        ({"timesteps": [100, 100]}, {"checkpoint": 100}, "matches 2"),
        ({"timesteps": None}, {}, "lacks the array"),
        ({"results": [1.0, 2.0]}, {}, "one row of numeric results"),
        ({"results": [[1, 2], [3, np.nan]]}, {}, "checkpoint 200, episode 1"),
        ({"results": np.array([[1], [2, 3]], dtype=object)}, {}, "never loaded"),
        ({"ep_lengths": [1]}, {}, "ep_lengths of shape"),
    ],
)
def test_what_evaluations_cannot_support(evaluations, changes, options, message):
    with pytest.raises(ValueError, match=message):
        read_log(evaluations(**changes), **{"checkpoint": "last", **options})


def test_a_broken_or_huge_archive(evaluations, saved, monkeypatch):
    with pytest.raises(ValueError, match="cannot be read as an archive"):
        read_log(saved(evaluations().read_bytes()[:-40], "cut.npz"))
    monkeypatch.setattr("evaluators.logs.limits.MAX_UNPACKED_BYTES", 100)
    with pytest.raises(ValueError, match="limit of 100 bytes unpacked"):
        read_log(evaluations())


@real
@pytest.mark.parametrize("path", sorted(REAL.glob("*.monitor.csv")), ids=lambda path: path.name)
def test_real_monitor_files_agree_with_pandas(path):
    rows = pd.read_csv(path, skiprows=1)
    if rows.empty:
        with pytest.raises(ValueError, match="no episodes"):
            read_log(path, fixed_policy=True)
    else:
        np.testing.assert_allclose(read_log(path, fixed_policy=True).totals, -rows.r, rtol=1e-14)


@real
@pytest.mark.parametrize("path", sorted(REAL.glob("*.npz")), ids=lambda path: path.name)
def test_real_evaluations_agree_with_numpy(path):
    with np.load(path) as arrays:
        expected = (-arrays["results"][-1].ravel()).tolist()
    assert read_log(path, checkpoint="last").totals.tolist() == expected
