"""Compressed text, JSON Lines, arrays, workbooks and W&B exports of the same four returns."""

import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from evaluators.logs import read_log

RETURNS = [-10.5, -20.25, -30.0, -45.5]
COSTS = [10.5, 20.25, 30.0, 45.5]
TABLE = pd.DataFrame({"episode": range(4), "return": RETURNS})


@pytest.fixture
def workbook(tmp_path):
    def save(**sheets):
        book = openpyxl.Workbook()
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "log.xlsx")
        return tmp_path / "log.xlsx"

    return save


@pytest.mark.parametrize("packing", ["", ".gz", ".bz2", ".xz", ".zip", ".tar", ".GZ"])
def test_compressed_text(tmp_path, packing):
    text, lines = tmp_path / f"log.csv{packing}", tmp_path / f"log.jsonl{packing}"
    TABLE.to_csv(text)
    TABLE.to_json(lines, orient="records", lines=True)
    assert read_log(text).totals.tolist() == COSTS
    assert read_log(lines).totals.tolist() == COSTS


def test_zstandard_and_a_compressed_tar(tmp_path):
    with pa.output_stream(tmp_path / "log.csv.zst") as stream:
        stream.write(TABLE.to_csv().encode())
    TABLE.to_csv(tmp_path / "log.csv.tar.gz")
    for name in ("log.csv.zst", "log.csv.tar.gz"):
        assert read_log(tmp_path / name).totals.tolist() == COSTS


def test_a_compressed_file_that_is_cut_short_or_too_large(tmp_path, saved, monkeypatch):
    path = tmp_path / "log.csv.gz"
    pd.DataFrame({"cost": [1] * 1000}).to_csv(path, index=False)
    with pytest.raises(ValueError, match=r"cut\.csv\.gz cannot be read"):
        read_log(saved(path.read_bytes()[:-10], "cut.csv.gz"))
    monkeypatch.setattr("evaluators.logs.limits.MAX_UNPACKED_BYTES", 500)
    with pytest.raises(ValueError, match="limit of 500 bytes unpacked"):
        read_log(path)


def test_an_archive_of_several_logs_is_not_read_in_part(tmp_path):
    with zipfile.ZipFile(tmp_path / "logs.zip", "w") as archive:
        archive.writestr("a.csv", "cost\n1\n")
        archive.writestr("b.csv", "cost\n2\n")
    with pytest.raises(ValueError, match="it holds 2 files"):
        read_log(tmp_path / "logs.zip")


def test_json_lines_may_nest_and_hold_arrays(saved):
    line = '{"episode": %d, "obs": [1, 2], "loss": NaN, "info": {"damage": %s}}\n'
    path = saved(line % (0, 3) + line % (1, 4.5), "log.jsonl")
    assert read_log(path, cost="info.damage").totals.tolist() == [3, 4.5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"cost": 1}\n{"other": 2}\n', "row 1 .* cost is empty"),
        ('{"cost": 1}\n{"cost": NaN}\n', "row 1 .* empty or NaN"),
        ('{"cost": 1}\n{"cost": 2', "cannot be read as JSON Lines"),
        ('[{"cost": 1}]', "one object a line"),
    ],
)
def test_broken_json_lines(saved, text, message):
    with pytest.raises(ValueError, match=message):
        read_log(saved(text, "log.jsonl"))


@pytest.mark.parametrize("shape", [(4,), (4, 1), (1, 4)])
@pytest.mark.parametrize("dtype", ["<f8", ">f4"])
def test_a_bare_array_needs_its_sign(tmp_path, shape, dtype):
    path = tmp_path / "returns.npy"
    np.save(path, np.array(RETURNS, dtype).reshape(shape))
    with pytest.raises(ValueError, match="whether it holds costs or rewards"):
        read_log(path)
    assert read_log(path, cost="reward").totals.tolist() == COSTS
    assert read_log(path, cost="cost").totals.tolist() == RETURNS


@pytest.mark.parametrize(
    ("array", "message"),
    [(np.ones((2, 2)), r"shape \(2, 2\)"), (np.array([1, None]), "pickles are never loaded")],
)
def test_an_array_that_is_no_list_of_totals(tmp_path, array, message):
    np.save(tmp_path / "log.npy", array)
    with pytest.raises(ValueError, match=message):
        read_log(tmp_path / "log.npy", cost="cost")


@pytest.mark.parametrize(
    "rows",
    [
        [["episode", "return"], *enumerate(RETURNS)],
        [["Returns"], [], [None, "episode", "return"], *([None, *r] for r in enumerate(RETURNS))],
        [["episode", "return"], [0, -10.5], [], [1, "-20,25"], ["2", -30], [3, " -45,5"]],
        [[value] for value in RETURNS],
    ],
)
def test_a_workbook(workbook, rows):
    path = workbook(notes=[["Evaluated on Monday"]], results=rows)
    assert read_log(path, cost="reward").totals.tolist() == COSTS


def test_a_decimal_mark_does_not_change_the_numbers_of_a_sheet(workbook):
    path = workbook(log=[["cost"], [1.234], ["1.234"]])
    assert read_log(path, decimal=",").totals.tolist() == [1.234, 1234]


def test_one_of_several_sheets_is_chosen(workbook):
    path = workbook(ppo=[["cost"], [1]], dqn=[["cost"], [2]])
    assert read_log(path, sheet="dqn").totals.tolist() == [2]
    with pytest.raises(ValueError, match=r"\['ppo', 'dqn'\]; choose one with sheet="):
        read_log(path)
    with pytest.raises(ValueError, match=r"'sac' .* is not among"):
        read_log(path, sheet="sac")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([["cost"], [1], ["#DIV/0!"]], "sheet 'log', row 3: cost '#N/A' is not a number"),
        ([["cost"], [1], [], [2]], "row 3 is empty"),
        ([["episode", "cost"], [0, 1], [1, None]], "row 3: cost is empty"),
        ([["episode", "cost"], [0, 1], ["Total", "=SUM(B2:B2)"]], "row 3: .* summary"),
        ([[0, 1], [1, 2]], "several columns with no header"),
    ],
)
def test_a_doubtful_sheet(workbook, rows, message):
    with pytest.raises(ValueError, match=message):
        read_log(workbook(log=rows))


def wandb_chart(tmp_path, runs, spread=0):
    columns = {"Step": range(4)}
    for run, returns in runs.items():
        name, values = f"{run} - eval/return", np.array(returns)
        columns |= {name: values, f"{name}__MIN": values - spread, f"{name}__MAX": values + spread}
    pd.DataFrame(columns).to_csv(tmp_path / "wandb.csv", index=False, quoting=1)
    return tmp_path / "wandb.csv"


def test_a_wandb_chart_of_one_run(tmp_path):
    path = wandb_chart(tmp_path, {"run-1": RETURNS})
    with pytest.raises(ValueError, match="rows='episodes'"):
        read_log(path)
    assert read_log(path, rows="episodes").totals.tolist() == COSTS


def test_a_wandb_chart_of_two_runs(tmp_path):
    path = wandb_chart(tmp_path, {"a": [0] * 4, "b": RETURNS})
    with pytest.raises(ValueError, match="choose with cost="):
        read_log(path, rows="episodes")
    assert read_log(path, rows="episodes", cost="reward:b - eval/return").totals.tolist() == COSTS


def test_a_wandb_chart_of_averaged_runs(tmp_path):
    with pytest.raises(ValueError, match="is a mean of several values"):
        read_log(wandb_chart(tmp_path, {"group": RETURNS}, spread=1), rows="episodes")
