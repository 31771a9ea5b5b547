"""Worker processes and clusters give the same sample, or are not used."""

import importlib
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait

import gymnasium as gym
import numpy as np
import pytest

from evaluators import CVaR, Report, RiskEvaluator, episode_seeds
from evaluators.collect.workers import balance, pool
from evaluators.seeding.generators import SavedStates, isolated
from tests.collect.traits import says
from tests.support import ROOT, Draw, idle

# Every new worker imports this file, so the large libraries are imported where they are used.

MODULE_RNG = np.random.default_rng(0)


def noisy(observation):
    return [MODULE_RNG.random()]


@pytest.fixture(scope="module")
def cluster():
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 2}
    with (
        LocalCluster(n_workers=1, **options) as local,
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
    from stable_baselines3 import PPO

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
        first, *others = (e.evaluate(policy, 600, seed=3, deterministic=False) for e in evaluators)
        assert others == [first, first] and others[1].used_workers


def test_a_clusters_messages_do_not_draw_from_the_global_generator(cluster):
    with isolated():
        before = SavedStates.with_globals()
        # Dask sizes up a long list by sampling it, and picks at random where to fetch it from.
        assert cluster.submit(list, range(100), pure=False).result() == list(range(100))
        assert not before.moved()


@pytest.mark.filterwarnings("ignore:a worker died")
@pytest.mark.parametrize("kind", ["processes", "cluster", "pool that cannot restart"])
def test_a_killed_worker_costs_only_a_rerun(kind, cluster, tmp_path):
    policy = dying_once(tmp_path / "died", os.getpid())
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as own:
        others = {"processes": 2, "cluster": cluster}.get(kind, own)
        alone, spread = (
            RiskEvaluator(Draw, workers=w).evaluate(policy, seed=0) for w in (1, others)
        )
    assert (tmp_path / "died").exists() and spread == alone


def test_the_command_line_reaches_a_scheduler(cluster, tmp_path):
    from evaluators.cli import main

    def record(*extra):
        command = ["audit", "Blackjack-v1", "--policy", "random", "--seed", "0"]
        assert main([*command, "--json", str(tmp_path / "r.json"), *extra]) == 0
        return Report.from_json(tmp_path / "r.json")

    def finished():
        return cluster.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)

    before = finished()
    assert record("--scheduler", cluster.scheduler.address) == record()
    assert finished() > before


def test_workers_have_one_thread(tmp_path):
    def policy(observation):
        (tmp_path / os.environ.get("OPENBLAS_NUM_THREADS", "unset")).touch()
        return np.zeros(1)

    assert RiskEvaluator(Draw, workers=2).evaluate(policy, 20).used_workers
    assert (tmp_path / "1").exists()


@pytest.fixture
def eager(monkeypatch):
    """A worker is ready, and the default takes any run to be worth it."""
    monkeypatch.setattr(pool, "spare_cores", lambda: 1)
    for name in ("_WORTH_STARTING", "_WORTH_USING", "_WORTH_SENDING", "_WORTH_TIMING"):
        monkeypatch.setattr(balance, name, 0)
    pool.POOL.warm_up(1, b"")
    wait(pool.POOL.warming)


def test_the_default_uses_workers_only_when_it_pays():
    assert not RiskEvaluator(Draw).evaluate(idle).used_workers


def test_the_default_uses_workers_only_when_it_can(eager):
    lock = threading.Lock()
    report = RiskEvaluator(Draw).evaluate(idle, seed=0)
    assert report.used_workers and "workers repeat episodes" in says(report)
    for env, policy in ((Draw, lambda observation: lock and idle(observation)), (Draw(), idle)):
        here = RiskEvaluator(env).evaluate(policy, seed=0)
        assert not here.used_workers and np.array_equal(here.sample.totals, report.sample.totals)


def fire(observation):
    return 2


def patched_module(monkeypatch):
    monkeypatch.setattr("gymnasium.envs.box2d.lunar_lander.MAIN_ENGINE_POWER", 3.0)
    return "LunarLander-v3", fire, 300, {"horizon": 5}


def patched_policy(monkeypatch):
    monkeypatch.setattr(sys.modules[__name__], "GAIN", 0.5)
    return Draw, amplified, 300, {}


def patched_in_the_tail(monkeypatch):
    monkeypatch.setattr(sys.modules[__name__], "GAIN", 100.0)
    return RareCrash, idle, 1500, {}


GAIN = 1.0


def amplified(observation):
    return np.array([GAIN])


class RareCrash(Draw):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward * (GAIN if reward < -0.998 else 1), *rest


class Easy(Draw, gym.utils.EzPickle):
    """Pickles only its constructor's arguments, as MuJoCo's and Box2D's envs do."""

    def __init__(self):
        gym.utils.EzPickle.__init__(self)
        self.scale = 1

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, self.scale * reward, *rest


@pytest.mark.filterwarnings("ignore:builtin type .* has no __module__")  # Box2D's
@pytest.mark.parametrize("patch", [patched_module, patched_policy, patched_in_the_tail])
def test_workers_that_would_see_other_code_are_not_used(patch, monkeypatch, eager):
    env, policy, episodes, options = patch(monkeypatch)
    alone, by_default = (
        RiskEvaluator(env, workers=count, **options).evaluate(policy, episodes, seed=0)
        for count in (1, None)
    )
    assert not by_default.used_workers
    assert np.array_equal(by_default.sample.totals, alone.sample.totals)
    with pytest.raises(ValueError, match="a worker sees another env or policy"):
        RiskEvaluator(env, workers=2, **options).evaluate(policy, episodes, seed=0)


def test_a_changed_env_that_pickles_its_arguments_is_refused():
    env = Easy()
    assert RiskEvaluator(env, workers=2).evaluate(idle, 20).used_workers
    env.scale = 3
    with pytest.raises(ValueError, match="a worker sees another env or policy"):
        RiskEvaluator(env, workers=2).evaluate(idle, 20)


def test_warm_workers_are_replaced_after_an_edit(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    evaluator = RiskEvaluator(Draw, workers=2, cost=lambda seen, action, *rest: action)
    for push in (1, 10):
        (tmp_path / "edited.py").write_text(f"def act(observation):\n    return [{push}]\n")
        module = importlib.reload(importlib.import_module("edited"))
        report = evaluator.evaluate(module.act, 20)
        assert report.used_workers and set(report.sample.totals) == {push}


def test_a_worker_checks_the_envs_that_it_reuses():
    crashes = {episode_seeds(0, episode).env for episode in (37, 50)}

    class ChargesOnce(Draw):
        has_crashed = False

        def step(self, action):
            observation, reward, *rest = super().step(action)
            if self.np_random_seed in crashes and not self.has_crashed:
                self.has_crashed = True
                reward -= 100
            return observation, reward, *rest

    with ThreadPoolExecutor(1) as executor:
        report = RiskEvaluator(ChargesOnce, workers=executor).evaluate(idle, 60, seed=0)
    assert list(np.flatnonzero(report.sample.totals > 100)) == [37, 50]


def test_an_error_that_only_workers_raise_names_its_episode():
    parent, guilty = os.getpid(), episode_seeds(0, 37).env

    class Homesick(Draw):
        def reset(self, *, seed=None, options=None):
            assert seed != guilty or os.getpid() == parent, "far from home"
            return super().reset(seed=seed)

    with pytest.raises(ValueError, match=r"a worker failed.*far from home.*episode 37 of seed 0"):
        RiskEvaluator(Homesick, workers=2).evaluate(idle, 60, seed=0)


STUCK = """
import os, pathlib, time
from evaluators import RiskEvaluator
from tests.support import Draw

parent = os.getpid()

def policy(observation):
    if os.getpid() != parent:
        pathlib.Path(f"worker-{os.getpid()}").touch()
        time.sleep(600)
    return [0.0]

RiskEvaluator(Draw, workers=2).evaluate(policy)
"""


def test_an_interrupt_ends_workers_that_are_stuck(tmp_path):
    process = subprocess.Popen(
        [sys.executable, "-c", STUCK],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(ROOT)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    while not list(tmp_path.glob("worker-*")) and process.poll() is None:
        time.sleep(0.1)
    process.send_signal(signal.SIGINT)  # to it alone, as a notebook's stop button does
    assert process.wait(60) == -signal.SIGINT
    markers = list(tmp_path.glob("worker-*"))
    assert markers
    for marker in markers:
        with pytest.raises(ProcessLookupError):
            os.kill(int(marker.name.removeprefix("worker-")), 0)
