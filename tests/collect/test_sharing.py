"""This process and its workers share the episodes, and no result shows how."""

import os
import pickle
import time
from collections import Counter
from concurrent.futures import BrokenExecutor, Executor, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from functools import partial

import numpy as np
import pytest

from evaluators import Cost, CVaR, Event, Mean, Return, RiskEvaluator, batched, episode_seeds
from evaluators.collect.blocks import Block
from evaluators.collect.checks.rechecks import Caution, Disagreement
from evaluators.collect.job import Job
from evaluators.collect.progress import Progress
from evaluators.collect.run import RunPlan
from evaluators.collect.runner import extend_together
from evaluators.collect.workers import balance, pool
from tests.collect.traits import Walk, many_with_rng, plain_totals, steer, steer_many
from tests.support import Draw, idle

WEIGHTS = [np.random.default_rng(0).normal(size=shape).astype("f") for shape in ((2, 64), (64, 64))]


@batched
def single_precision(observations):
    """OpenBLAS rounds a row of these products by its place in the batch."""
    hidden = np.tanh(observations.astype("f") @ WEIGHTS[0]) @ WEIGHTS[1]
    return 0.1 * np.tanh(hidden[:, :1])


@batched
def rounds_by_place(observations):
    place = np.arange(len(observations)) / len(observations)
    return steer_many(observations) + 1e-9 * place[:, None]


COUNTED = {episode_seeds(0, episode).env for episode in range(250)}


class Slow(Walk):
    """The episodes that count take long, without using a core, and mark where they ran."""

    def __init__(self, marks=None, seconds=0.01):
        super().__init__()
        self.marks = marks
        self.seconds = seconds

    def reset(self, *, seed=None, options=None):
        if seed in COUNTED:
            time.sleep(self.seconds)
            if self.marks:
                (self.marks / f"{os.getpid()} {seed}").touch()
        return super().reset(seed=seed)


@pytest.fixture
def one_worker(monkeypatch):
    monkeypatch.setattr(pool, "spare_cores", lambda: 1)
    monkeypatch.setattr(balance, "_WORTH_TIMING", 0)  # `Slow` is quick in the trials
    monkeypatch.setattr("evaluators.collect.job._WASTE", 1e6)
    pool.POOL.warm_up(1, pickle.dumps(Slow))
    wait(pool.POOL.warming)


def runner_of(stack, env, policy, count, **options):
    evaluator = RiskEvaluator(env, workers=count, **options)
    sitting = stack.enter_context(evaluator.bench.set_up(policy, True))
    run = RunPlan(sitting.problem, sitting.task(evaluator.panel), 0, count)
    return stack.enter_context(closing(run.runner(Caution.NONE, 0, Progress())))


def totals(runner):
    return list(runner.samples()[runner.job.task.lead.name].totals)


@pytest.mark.parametrize(
    "policy", [steer, steer_many, many_with_rng, single_precision, rounds_by_place, "random"]
)
def test_a_block_is_the_same_wherever_it_is_cut(policy):
    # An event has many worst episodes.
    signals = {"cost": Cost("reward"), "far": Event("reward < -1")}
    with ExitStack() as stack:
        job = runner_of(stack, Walk, policy, 1, signals=signals).job
        block = Block(stream=0, first=250, size=100, steps=20)
        whole = job.run(block)
        for count in (1, 13, 50, 97):
            pieces = job.joined([job.play(piece) for piece in reversed(block.cut(count))])
            assert pieces.same_as(whole) and pieces.transitions == whole.transitions


@pytest.mark.parametrize("policy", [steer, steer_many])
def test_a_few_slow_episodes_are_shared_with_this_process(policy, one_worker, tmp_path):
    env = partial(Slow, tmp_path, 0.02)
    report = RiskEvaluator(env, Mean()).evaluate(policy, 40, seed=0)
    shares = Counter(int(mark.name.split()[0]) for mark in tmp_path.iterdir())
    assert report.used_workers and len(shares) == 2 and shares[os.getpid()] < 40
    assert list(report.sample.totals) == plain_totals("factory", Walk, lambda rng: steer, 40)
    assert report == RiskEvaluator(env, Mean(), workers=1).evaluate(policy, 40, seed=0)


def test_the_first_look_of_an_audit_is_shared(one_worker):
    def audit(count):
        evaluator = RiskEvaluator(partial(Slow, None, 0.004), total_range=(0, 99), workers=count)
        return evaluator.audit(steer, limits={CVaR(0.5): 50}, seed=0).report

    shared = audit(None)
    assert shared.used_workers and shared.episodes == 250 and shared == audit(1)


@pytest.mark.parametrize("limit", [8, 10_000])  # near the episodes' lengths, and far beyond them
def test_a_budget_is_shared(limit, one_worker, monkeypatch):
    monkeypatch.setattr(balance, "_WORTH_USING", 0)  # however quick this machine is

    def spend(count):
        evaluator = RiskEvaluator(partial(Slow, None, 0.003), horizon=limit, workers=count)
        return evaluator.evaluate(steer, transitions=8000, seed=0)

    shared = spend(None)
    with ThreadPoolExecutor(1) as executor:
        assert shared.used_workers and shared == spend(1) == spend(executor)
    assert 6000 < shared.transitions <= 8000 and shared.sample.lengths.all()


def test_a_budget_leaves_room_for_every_blocks_checks():
    class Endless(Walk):
        def step(self, action):
            return *super().step(action)[:2], False, False, {}

    evaluator = RiskEvaluator(Endless, horizon=10, truncation=10, workers=1)
    report = evaluator.evaluate(steer, transitions=20_000, seed=0)
    assert set(report.sample.lengths) == {10} and report.transitions <= 20_000


def test_a_series_of_short_runs_starts_the_workers(monkeypatch):
    monkeypatch.setattr(pool, "spare_cores", lambda: 1)
    monkeypatch.setattr(balance, "_WORTH_STARTING", 1.0)
    monkeypatch.setattr(balance, "_SLOW_TRIALS", 60)
    pool.POOL.kill()
    evaluator = RiskEvaluator(Slow)
    evaluator.evaluate(steer, 10, seed=0)
    assert not pool.POOL.is_up(1)
    for _ in range(10):
        evaluator.evaluate(steer, 10, seed=0)
    assert pool.POOL.is_up(1)


def test_a_worker_must_repeat_the_worst_episode_that_ran_here(one_worker):
    parent, rare = os.getpid(), episode_seeds(0, 0).env

    class Patched(Slow):  # only this process knows of the crash, and the worker meets none
        def reset(self, *, seed=None, options=None):
            self.crashes = seed == rare and os.getpid() == parent
            return super().reset(seed=seed)

        def difficulty(self):
            return 100 * self.crashes

    report = RiskEvaluator(Patched).evaluate(steer, 100, seed=0)
    assert not report.used_workers and report.sample.totals[0] > 300


@pytest.mark.parametrize("usual", [False, True])
@pytest.mark.parametrize("episode", [0, 99], ids=["here", "in the worker"])
def test_a_rare_event_that_one_process_lacks_is_noticed(usual, episode, one_worker):
    parent, rare = os.getpid(), episode_seeds(0, episode).env
    knows = (lambda: os.getpid() == parent) if episode == 0 else (lambda: os.getpid() != parent)

    class Patched(Slow):
        def reset(self, *, seed=None, options=None):
            self.happens = usual != (seed == rare and knows())
            return super().reset(seed=seed)

        def step(self, action):
            *rest, info = super().step(action)
            return *rest, {**info, "happens": self.happens}

    signals = {"return": Return(), "happens": Event()}
    shared, alone = (
        RiskEvaluator(Patched, signals=signals, workers=count).evaluate(steer, 100, seed=0)
        for count in (None, 1)
    )
    assert not shared.used_workers and shared["happens"] == alone["happens"]


def test_the_default_does_without_workers_that_keep_dying(one_worker):
    parent = os.getpid()

    def policy(seen):
        if os.getpid() != parent:
            os._exit(1)
        return steer(seen)

    assert RiskEvaluator(Slow).evaluate(policy, 100, seed=0).episodes == 100


def test_a_broken_executor_on_one_core_leaves_the_work_here(monkeypatch):
    class Broken(Executor):
        def submit(self, *arguments):
            raise BrokenExecutor("a worker died")

    monkeypatch.setattr(pool, "spare_cores", lambda: 0)
    with pytest.warns(UserWarning, match="cannot restart"):
        assert RiskEvaluator(Walk, workers=Broken()).evaluate(steer, 20, seed=0).episodes == 20


@pytest.mark.parametrize("count", [None, 1, 2])
def test_several_runs_share_the_cores(count, one_worker):
    policies = [steer, lambda seen: np.zeros(1), steer_many] * 2
    with ExitStack() as stack:
        runners = [runner_of(stack, Slow, policy, count) for policy in policies]
        extend_together(runners, 10)
        extend_together(runners, 30)  # each is too short to be worth a worker by itself
    assert any(runner.used_workers for runner in runners) == (count != 1)
    for runner, policy in zip(runners, [steer, policies[1], steer] * 2, strict=True):
        assert totals(runner) == plain_totals("factory", Walk, lambda rng, f=policy: f, 30)


GRAVITY = [0.0]


class SetsAGlobal(Draw):
    def __init__(self, gravity):
        GRAVITY[0] = gravity

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, -GRAVITY[0], *rest


def test_runs_whose_envs_share_a_global_are_kept_apart():
    with ExitStack() as stack:
        runners = [runner_of(stack, partial(SetsAGlobal, g), idle, 1) for g in (1.0, 2.0)]
        for size in (5, 10):
            extend_together(runners, size)
    assert [totals(runner) for runner in runners] == [[1.0] * 10, [2.0] * 10]


def test_a_disagreement_names_its_run_and_the_others_go_on(monkeypatch):
    with ExitStack() as stack:
        good, bad, alone = (runner_of(stack, Walk, steer, 1) for _ in range(3))
        check = Job.check

        def failing(job, parts):
            if job is bad.job:
                raise Disagreement(Caution.NO_REUSE)
            check(job, parts)

        monkeypatch.setattr(Job, "check", failing)
        with pytest.raises(Disagreement) as raised:
            extend_together([good, bad], 300)
        assert raised.value.place == 1
        extend_together([good, alone], 300)
    assert totals(good) == totals(alone) and good.transitions == alone.transitions


def test_a_model_on_an_accelerator_stays_in_this_process(one_worker):
    import torch

    network = torch.nn.Linear(2, 1, device="meta")

    def policy(observation):
        return steer(observation) * network.out_features

    assert RiskEvaluator(Slow).evaluate(steer, 100, seed=0).used_workers
    assert not RiskEvaluator(Slow).evaluate(policy, 100, seed=0).used_workers
    with pytest.warns(UserWarning, match="is on meta, and each worker would put a copy there"):
        assert not RiskEvaluator(Walk, workers=2).evaluate(policy, 20).used_workers
