import os
import shutil
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from distributed import Client, LocalCluster
from stable_baselines3 import PPO

from evaluators import CVaR, Report, RiskEvaluator
from evaluators.cli import main
from evaluators.rollouts import workers
from tests.support import ROOT, Draw, idle

MODULE_RNG = np.random.default_rng(0)


def noisy(observation):
    return [MODULE_RNG.random()]


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 2}
    with (
        LocalCluster(n_workers=2, **options) as local,
        Client(local, set_as_default=False) as client,
    ):
        yield client


def dying_once(marker, parent):
    def policy(observation):
        if os.getpid() != parent and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return np.zeros(1)

    return policy


def test_one_sample_for_one_process_two_or_a_cluster(cluster):
    class Local(Draw):  # as if defined in a notebook
        pass

    rng = np.random.default_rng(0)
    cases = [
        (Local, lambda observation: [rng.random()], {}),
        (Draw, noisy, {}),
        ("Pendulum-v1", PPO("MlpPolicy", "Pendulum-v1", seed=0), {"horizon": 5}),
        ("MCP-TwoState-v0", None, {"gamma": 0.9}),
    ]
    for env, policy, options in cases:
        evaluators = [RiskEvaluator(env, CVaR(0.9), workers=w, **options) for w in (1, 2, cluster)]
        first, *others = (e.evaluate(policy, 1100, seed=3, deterministic=False) for e in evaluators)
        assert others == [first, first]


@pytest.mark.parametrize("kind", ["processes", "cluster"])
def test_a_killed_worker_costs_only_a_rerun(kind, cluster, tmp_path):
    policy = dying_once(tmp_path / "died", os.getpid())
    pools = (1, 2 if kind == "processes" else cluster)
    alone, spread = (
        RiskEvaluator(Draw, gamma=1, workers=w).evaluate(policy, seed=0) for w in pools
    )
    assert (tmp_path / "died").exists() and spread == alone


def test_the_command_line_reaches_a_scheduler(cluster, tmp_path):
    def record(*extra):
        command = ["audit", "Blackjack-v1", "--policy", "random", "--seed", "0"]
        assert main([*command, "--json", str(tmp_path / "r.json"), *extra]) == 0
        return Report.from_json(tmp_path / "r.json")

    def finished():
        return cluster.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)

    before = finished()
    assert record("--scheduler", cluster.scheduler.address) == record()
    assert finished() > before


def test_workers_have_one_thread_and_pass_errors_on():
    threads = RiskEvaluator(
        Draw, gamma=1, workers=2, cost=lambda *step: int(os.environ["OPENBLAS_NUM_THREADS"])
    )
    assert set(threads.evaluate(idle, 500).sample.totals) == {1}
    with pytest.raises(ValueError, match="outside cost_range"):
        RiskEvaluator(Draw, cost_range=(5, 6), workers=2).evaluate(idle)


def test_the_default_uses_workers_only_when_it_pays_and_can(monkeypatch):
    def processes(extra=None):
        evaluator = RiskEvaluator(Draw, gamma=1, cost=lambda *step: os.getpid() + 0 * id(extra))
        return set(evaluator.evaluate(idle).sample.totals)

    assert processes() == {os.getpid()}
    monkeypatch.setattr(workers.loky, "cpu_count", lambda: 2)
    for name in ("_WORTH_STARTING", "_WORTH_USING"):
        monkeypatch.setattr(workers, name, 0)
    assert len(processes()) > 1
    assert processes(threading.Lock()) == {os.getpid()}


SCRIPT = """
import os, signal
calls = 0

def policy(observation):
    global calls
    calls += 1
    if calls == int(os.environ.get("STOP_AT", 0)):
        os.kill(os.getpid(), signal.SIGKILL)
    open("calls", "w").write(str(calls)) if calls % 50 == 0 else None
    return [0.0]
"""


def test_a_killed_audit_resumes_to_the_identical_record(tmp_path):
    (tmp_path / "agent.py").write_text(SCRIPT)

    def run(name, *extra, stop_at=0):
        command = [sys.executable, "-m", "evaluators.cli", "audit", "tests.support:Draw"]
        command += ["--policy", "agent:policy", "--total-range", "0", "1", "--limit", "mean=0.508"]
        env = {**os.environ, "STOP_AT": str(stop_at), "PYTHONPATH": str(ROOT)}
        done = subprocess.run(
            [*command, "--json", name, *extra], cwd=tmp_path, env=env, check=False
        )
        return done.returncode, int((tmp_path / "calls").read_text())

    status, all_calls = run("whole.json", "--seed", "1")
    assert run("cut.json", "--seed", "1", "--resume", "saved", stop_at=1500)[0] == -signal.SIGKILL
    assert not (tmp_path / "cut.json").exists()
    resumed, calls = run("cut.json", "--resume", "saved")  # the seed comes from the folder
    assert resumed == status == 0 and calls < all_calls - 800
    assert (tmp_path / "cut.json").read_bytes() == (tmp_path / "whole.json").read_bytes()
    assert not (tmp_path / "saved").exists()


@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError])
def test_resuming_after_an_interruption_and_refusing_another_run(error, tmp_path):
    state = {"left": 600, "push": 0.0}

    def policy(observation):
        state["left"] -= 1
        if not state["left"]:
            raise error
        return [state["push"]]

    evaluator = RiskEvaluator(Draw, gamma=1)
    with pytest.raises(error):
        evaluator.evaluate(policy, seed=0, resume=tmp_path)
    assert len(list(tmp_path.glob("block-*"))) == 2
    (tmp_path / "block-0-250-250.npz").write_bytes(b"torn")
    assert evaluator.evaluate(policy, seed=0, resume=tmp_path) == evaluator.evaluate(policy, seed=0)
    with pytest.raises(ValueError, match="another seed"):
        evaluator.evaluate(policy, seed=1, resume=tmp_path)
    state["push"] = 0.5
    with pytest.raises(ValueError, match="cannot be reproduced"):
        evaluator.evaluate(policy, seed=0, resume=tmp_path)


def test_a_released_resume_folder_is_still_used(tmp_path):
    folder = shutil.copytree(ROOT / "tests/data/resume-v1", tmp_path / "saved")
    before = {path: path.stat().st_ino for path in folder.iterdir()}
    evaluator = RiskEvaluator("MCP-TwoState-v0", gamma=0.5)
    assert evaluator.evaluate(episodes=128, resume=folder) == evaluator.evaluate(
        episodes=128, seed=0
    )
    assert {path: path.stat().st_ino for path in folder.iterdir()} == before  # nothing was redone
