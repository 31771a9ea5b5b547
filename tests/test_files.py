"""Nothing is lost, no stranger's code runs, and an exit status is always the verdict."""

import errno
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numba.core.caching
import numpy as np
import pytest

from evaluators import Mean, Report, RiskEvaluator
from evaluators.cli import main, output
from evaluators.collect import journal
from mcp_gym.compilation import compiled
from tests.support import Draw, idle

PASSING = ["audit", "MCP-Commute-v0", "--policy", "random", "--limit", "mean=20", "--seed", "0"]
COMMAND = Path(sys.executable).with_name("mcp-gym")
TRAP = "open('sprung', 'w').close()\n"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def disk_is_full(*arguments, **options):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_files_in_the_current_folder_do_not_stand_in_for_libraries(tmp_path):
    assert main(["audit", "mcp_gym:MCP-TwoState-v0", "--horizon", "5", "--json", "r.json"]) == 0
    for name in ("numba", "mcp_gym", "PIL", "cloudpickle", "loky"):
        (tmp_path / f"{name}.py").write_text(TRAP)
    (tmp_path / "helper.py").write_text("ACTION = 1\n")
    (tmp_path / "mine.py").write_text(
        "def act(state):\n    import helper\n    return helper.ACTION\n"
    )
    # Only a new process has its libraries still to import.
    for line in ("replay r.json --worst 1", "audit MCP-Commute-v0 --policy mine:act --workers 2"):
        subprocess.run([COMMAND, *line.split()], capture_output=True, check=True)
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("name", ["run.json", "record.json"])
def test_only_what_the_audit_made_is_deleted(name, tmp_path):
    (tmp_path / "out").mkdir()
    mine = {"block-diagram.npz", ".draft-notes.txt"}
    for file in mine:
        (tmp_path / "out" / file).write_text("mine")
    assert main([*PASSING, "--resume", "out", "--json", f"out/{name}"]) == 0
    assert {path.name for path in (tmp_path / "out").iterdir()} == {*mine, name}
    assert Report.from_json(f"out/{name}").verdict == "pass"


def test_a_folder_that_was_there_before_stays(tmp_path):
    (tmp_path / "old").mkdir()
    assert main([*PASSING, "--resume", "old"]) == main([*PASSING, "--resume", "new"]) == 0
    assert [path.name for path in tmp_path.rglob("*")] == ["old"]


def test_a_second_run_cannot_enter_a_resume_folder_that_is_in_use(capsys):
    statuses = []

    def policy(observation):
        if not statuses:
            statuses.append(main([*PASSING, "--resume", "saved"]))
        return idle(observation)

    RiskEvaluator(Draw).evaluate(policy, 20, resume="saved")
    assert statuses == [2]
    assert "in use by another run" in capsys.readouterr().err


@pytest.mark.parametrize(
    "size", [{"episodes": np.int64(20)}, {"transitions": np.int32(20)}, {"width": np.float32(0.5)}]
)
def test_resume_takes_numpy_numbers(size):
    evaluator = RiskEvaluator(Draw, Mean(), total_range=(0, 1), n_envs=np.int64(2))
    first = evaluator.evaluate(idle, seed=np.int64(1), resume="saved", **size)
    assert first == evaluator.evaluate(idle, seed=np.int64(1), resume="saved", **size)


@pytest.mark.parametrize("trouble", ["no cache folder", "full disk"])
def test_an_audit_that_asked_for_no_file_needs_no_disk(trouble, tmp_path, monkeypatch):
    monkeypatch.setattr(output, "_PATIENCE", 0.0)
    if trouble == "full disk":
        monkeypatch.setattr(journal.np, "savez", disk_is_full)
    else:
        (tmp_path / "file").touch()
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert main(PASSING) == 0


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (numba.core.caching._CacheLocator, "ensure_cache_path"),
        (numba.core.caching.IndexDataCacheFile, "save"),
    ],
    ids=["read-only", "full"],
)
def test_compiling_needs_no_disk(owner, name, tmp_path, monkeypatch):
    monkeypatch.setattr(owner, name, disk_is_full)
    (tmp_path / "kernel.py").write_text("def double(x):\n    return 2 * x\n")
    found = {}
    exec(compile((tmp_path / "kernel.py").read_text(), tmp_path / "kernel.py", "exec"), found)
    found["double"].__module__ = __name__
    assert compiled(found["double"])(3) == 6


@pytest.mark.parametrize("option", ["--json", "--html", "--resume"])
def test_a_path_that_cannot_be_written_fails_before_any_episode(option, tmp_path, capsys):
    (tmp_path / "file").touch()
    (tmp_path / "tripwire.py").write_text(f"def act(state):\n    {TRAP}    return 0\n")
    assert main(["audit", "MCP-Commute-v0", "--policy", "tripwire.py:act", option, "file/out"]) == 2
    assert "cannot write file/out" in capsys.readouterr().err and not (tmp_path / "sprung").exists()


def test_a_name_that_the_terminal_cannot_show_does_not_cost_a_pass(tmp_path, monkeypatch):
    (tmp_path / "風.csv").write_text("cost\n" + "0\n" * 100)
    printed = io.BytesIO()
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(printed, encoding="ascii"))
    assert main(["certify", "風.csv", "--total-range", "0", "1", "--limit", "mean=0.5"]) == 0
    assert rb"\u98a8.csv" in printed.getvalue()


def test_a_reader_that_stops_does_not_cost_the_verdict_or_the_record(tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    arguments = [COMMAND, *PASSING, "--json", "r.json"]
    done = subprocess.run(arguments, stdout=writing, stderr=subprocess.PIPE, check=False)
    os.close(writing)
    assert (done.returncode, done.stderr) == (0, b"")
    assert json.loads((tmp_path / "r.json").read_text())["verdict"] == "pass"


@pytest.mark.parametrize("error", ["EOFError()", "TimeoutError()", "BrokenPipeError(32, 'gone')"])
def test_an_envs_own_error_is_named_with_its_place(error, tmp_path, capsys):
    name = error.partition("(")[0]
    (tmp_path / f"raises_{name}.py").write_text(f"def act(state):\n    raise {error}\n")
    assert main(["audit", "MCP-Commute-v0", "--policy", f"raises_{name}:act"]) == 2
    said = capsys.readouterr().err
    assert f"error: {name}:" in said and f"raises_{name}.py, line 2" in said and "episode 0" in said
