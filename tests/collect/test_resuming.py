"""An interrupted run goes on from its saved blocks, but only with the same policy and env."""

import os
import shutil
import signal
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium.envs.toy_text import BlackjackEnv
from gymnasium.utils import seeding

from evaluators import RiskEvaluator, batched, episode_seeds
from evaluators.collect.checks.rechecks import Caution, Disagreement
from evaluators.collect.fingerprint import fingerprint
from evaluators.collect.job import Job
from tests.collect.traits import says
from tests.support import ROOT, Draw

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


def files_in(folder):
    """A file that is written again has another inode, even with the same bytes."""
    return {path: (path.stat().st_ino, path.read_bytes()) for path in folder.glob("[!.]*")}


def test_a_killed_audit_resumes_to_the_identical_record(tmp_path):
    (tmp_path / "agent.py").write_text(SCRIPT)

    def run(name, *extra, stop_at=0):
        command = [sys.executable, "-m", "evaluators.cli", "audit", "tests.support:Draw"]
        command += ["--policy", "agent:policy", "--total-range", "0", "1", "--limit", "mean=0.508"]
        env = {**os.environ, "STOP_AT": str(stop_at), "PYTHONPATH": str(ROOT)}
        command += ["--workers", "1", "--json", name, *extra]
        done = subprocess.run(command, cwd=tmp_path, env=env, check=False)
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
    state = {"left": 650, "push": 0.0}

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
    before = files_in(folder)
    evaluator = RiskEvaluator("MCP-TwoState-v0", gamma=0.5)
    resumed = evaluator.evaluate(episodes=128, resume=folder)
    assert resumed == evaluator.evaluate(episodes=128, seed=0)
    assert files_in(folder) == before


def test_a_folder_of_version_1_keeps_its_stepped_episodes(tmp_path):
    folder = shutil.copytree(ROOT / "tests/data/resume-v1-stepped", tmp_path / "saved")
    kept = {first: np.load(folder / f"block-0-{first}-250.npz")["sums"] for first in (0, 500)}
    evaluator = RiskEvaluator("Blackjack-v1", gamma=1)
    report = evaluator.evaluate("random", 750, resume=folder)
    new = evaluator.evaluate("random", 750, seed=0).sample.totals[250:500]
    assert np.array_equal(report.sample.totals, np.concatenate([kept[0], new, kept[500]]))
    assert "500 were kept from a resume folder of version 1" in says(report)
    assert evaluator.evaluate("random", 750, resume=folder) == report  # now of both versions
    with pytest.warns(UserWarning, match=r"episodes \[3\] came from a resume folder"):
        (trace,) = evaluator.replay(report, "random", episodes=[3, 300])
    assert trace.episode == 300 and trace.matches


def test_a_folder_of_version_1_is_not_continued_on_another_env(tmp_path, monkeypatch):
    folder = shutil.copytree(ROOT / "tests/data/resume-v1-stepped", tmp_path / "saved")
    before = files_in(folder)
    monkeypatch.setattr(BlackjackEnv, "step", lambda self, action: ((4, 1, 0), 1, True, False, {}))
    with pytest.raises(ValueError, match="do not follow the law of new ones"):
        RiskEvaluator("Blackjack-v1", gamma=1).evaluate("random", 750, resume=folder)
    assert files_in(folder) == before


def test_a_folder_of_version_2_is_used(tmp_path):
    folder = shutil.copytree(ROOT / "tests/data/resume-v2", tmp_path / "saved")
    before = files_in(folder)
    evaluator = RiskEvaluator("Blackjack-v1")
    resumed = evaluator.evaluate("random", 60, resume=folder)
    assert resumed == evaluator.evaluate("random", 60, seed=0)
    assert files_in(folder) == before


class Interrupted(Draw):
    """Is interrupted in the fourth block while there is a ``FUSE``, and notes the rare episode.

    Both are environment variables, which the fingerprint does not see.
    """

    def reset(self, *, seed=None, options=None):
        if seed == episode_seeds(0, 800).env and os.environ.get("FUSE"):
            raise KeyboardInterrupt
        if seed == RARE_SEED:
            os.environ["RAN_RARE"] = "yes"
        super().reset(seed=seed)
        return np.array([seed == RARE_SEED], np.float32), {}


RARE_SEED = episode_seeds(0, 600).env  # in the third block


class Linear:
    """Its weight shows only in the rare episode."""

    def __init__(self, weight):
        self.weights = np.array([weight])

    def __call__(self, observation):
        return self.weights * observation


@pytest.fixture
def interrupted(tmp_path, monkeypatch):
    """A function that resumes a run of ``Linear(0)``, of which three blocks are saved."""

    def resume(policy):
        monkeypatch.setenv("RAN_RARE", "no")
        return RiskEvaluator(Interrupted, workers=1).evaluate(policy, seed=0, resume=tmp_path)

    monkeypatch.setenv("FUSE", "lit")
    with pytest.raises(KeyboardInterrupt):
        resume(Linear(0.0))
    monkeypatch.delenv("FUSE")
    return resume


def test_the_same_policy_runs_only_the_first_saved_block_again(interrupted):
    interrupted(Linear(0.0))
    assert os.environ["RAN_RARE"] == "no"
    interrupted(Linear(0.0))  # now that the run has finished, all are checked
    assert os.environ["RAN_RARE"] == "yes"


def test_a_policy_that_changed_after_the_first_block_is_refused(interrupted, tmp_path):
    before = files_in(tmp_path)
    with pytest.raises(ValueError, match="cannot be reproduced"):
        interrupted(Linear(1.0))
    assert files_in(tmp_path) == before


def test_an_env_that_changed_after_the_first_block_is_refused(interrupted, monkeypatch):
    def step(self, action):
        observation, reward, *rest = Draw.step(self, action)
        return observation, reward - (self.np_random_seed == RARE_SEED), *rest

    monkeypatch.setattr(Interrupted, "step", step)
    with pytest.raises(ValueError, match="cannot be reproduced"):
        interrupted(Linear(0.0))


def test_a_change_that_no_episode_shows_is_accepted(interrupted):
    policy = Linear(0.0)
    policy.note = "the same actions"
    assert interrupted(policy) == RiskEvaluator(Interrupted).evaluate(policy, seed=0)


def test_the_first_block_is_checked_whatever_the_fingerprint(interrupted, monkeypatch):
    real = seeding.np_random  # a change inside a library
    monkeypatch.setattr(seeding, "np_random", lambda seed=None: real((seed or 0) + 1))
    with pytest.raises(ValueError, match="cannot be reproduced"):
        interrupted(Linear(0.0))


def test_a_block_that_lacks_episodes_is_run_again(interrupted, tmp_path):
    path = tmp_path / "block-0-250-250.npz"
    with np.load(path) as file:
        arrays = dict(file)
    np.savez(path, **arrays | {"sums": arrays["sums"][:-1]})
    assert interrupted(Linear(0.0)) == RiskEvaluator(Interrupted).evaluate(Linear(0.0), seed=0)


def test_the_blocks_of_a_shortcut_that_failed_are_not_kept(tmp_path, monkeypatch):
    play, check = Job.play, Job.check

    def wrong_side_by_side(job, *arguments):
        part = play(job, *arguments)
        if job.collection.batched and part.block.first == 250:
            part.episodes.sums[:] = 0
        return part

    def noticed_in_the_third_block(job, parts):
        if job.collection.batched and parts[0].block.first == 500:
            raise Disagreement(Caution.ONE_AT_A_TIME)
        check(job, parts)

    monkeypatch.setattr(Job, "play", wrong_side_by_side)
    monkeypatch.setattr(Job, "check", noticed_in_the_third_block)
    evaluator = RiskEvaluator(Draw, workers=1)
    report = evaluator.evaluate(batched(np.zeros_like), 750, seed=0, resume=tmp_path)
    assert not report.collection.batched and report.sample.totals.all()


def test_a_fingerprint_that_could_not_take_in_everything_matches_no_other():
    table = [float(state) for state in range(300_000)]
    assert fingerprint(table[:100]) == fingerprint(table[:100])
    assert fingerprint(table) != fingerprint([*table[:-1], -1.0])


def test_a_fingerprint_follows_a_networks_weights_and_not_its_clock():
    import torch
    from stable_baselines3 import PPO

    one, other = (PPO("MlpPolicy", "CartPole-v1", seed=0) for _ in range(2))
    other.start_time = 1
    other.env.reset()
    assert fingerprint(one) == fingerprint(other)
    with torch.no_grad():
        other.policy.action_net.bias[0] += 1e-6
    assert fingerprint(one) != fingerprint(other)


LIMIT = 1.0


def test_a_fingerprint_follows_code_and_the_variables_that_it_names(monkeypatch):
    def policy_with(gain):
        return lambda observation: [gain * min(x, LIMIT) for x in observation]

    first = fingerprint(policy_with(1))
    assert first == fingerprint(policy_with(1)) != fingerprint(policy_with(2))
    assert fingerprint(lambda x: x + 1) != fingerprint(lambda x: x - 1)
    assert fingerprint(SimpleNamespace(num_envs=1)) != fingerprint(SimpleNamespace(num_envs=2))
    assert fingerprint(partial(max, 1)) != fingerprint(partial(max, 2))
    monkeypatch.setattr(sys.modules[__name__], "LIMIT", 2.0)
    assert fingerprint(policy_with(1)) != first
