import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env
from scipy import sparse, stats
from stable_baselines3.common.env_checker import check_env as check_for_sb3
from stable_baselines3.common.env_util import make_vec_env

import mcp_gym
from benchmarks.common import mean_optimal
from evaluators import CVaR, Mean, RiskEvaluator
from mcp_gym.envs import PROCESSES


@pytest.mark.parametrize("env_id", PROCESSES)
def test_every_env_conforms(env_id):
    env = gym.make(env_id, render_mode="ansi")
    assert isinstance(env, mcp_gym.ResettedChain)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", ".*different from the unwrapped")
        check_env(env)
        check_for_sb3(env)
    env.reset(seed=0)
    _, reward, _, _, info = env.step(0)
    assert type(info["cost"]) is float and info["cost"] == -reward
    assert "state" in env.render()
    rebuilt = gym.make(EnvSpec.from_json(gym.spec(env_id).to_json()))
    assert rebuilt.reset(seed=1) == env.reset(seed=1)


@pytest.mark.parametrize("env_id", PROCESSES)
def test_the_scalar_and_vector_envs_draw_alike(env_id):
    scalar = gym.make(env_id)
    vector = gym.make_vec(env_id, 1)
    assert isinstance(vector.unwrapped, mcp_gym.ProcessVectorEnv)
    assert scalar.reset(seed=3)[0] == vector.reset(seed=3)[0][0]
    for _ in range(50):
        *rows, _ = vector.step([0])
        observation, reward, terminated, truncated, _ = scalar.step(0)
        assert [observation, reward, terminated, truncated] == [row[0] for row in rows]
        if terminated:
            break


def test_a_vector_env_restarts_a_terminated_copy_on_a_free_step():
    one_step = mcp_gym.CostProcess([[0, 1], [0, 1]], costs=[1, 5], terminal=[False, True])
    env = mcp_gym.ProcessVectorEnv(one_step, 2)
    env.reset(seed=0)
    for _ in range(2):
        observations, rewards, terminated, _, _ = env.step([0, 0])
        assert observations.tolist() == [1, 1] and rewards.tolist() == [-1, -1] and terminated.all()
        observations, rewards, terminated, _, infos = env.step([0, 0])
        assert observations.tolist() == [0, 0]
        assert not (rewards.any() or terminated.any() or infos["_cost"].any())


def test_sb3_can_vectorise_and_draw_an_env():
    env = make_vec_env("MCP-Commute-v0", 1, seed=0)
    env.reset()
    before = env.render()
    env.step(np.array([1]))
    assert before.shape == (48, 320, 3) and not np.array_equal(before, env.render())


def test_two_state_pays_the_state_it_leaves():
    env = gym.make_vec("MCP-TwoState-v0", 20_000, p=0.2, q=0.7, cost=3.0)
    first, _ = env.reset(seed=0)
    second, rewards, *_ = env.step(np.zeros(20_000, int))
    assert np.array_equal(rewards, -3.0 * (first == 0))
    for states, chance in ((first, 0.7), (second, 0.2)):
        assert stats.binomtest(int((states == 0).sum()), 20_000, chance).pvalue > 1e-3


@pytest.mark.parametrize(
    ("env_id", "parameters", "message"),
    [
        ("MCP-Gaussian-v0", {"gamma": 1}, r"gamma must be in \[0, 1\), got 1"),
        ("MCP-TwoState-v0", {"p": np.nan}, r"p must be in \[0, 1\], got nan"),
        ("MCP-Commute-v0", {"legs": 0}, "legs must be at least 1"),
    ],
)
def test_a_bad_parameter_is_named(env_id, parameters, message):
    with pytest.raises(ValueError, match=message):
        gym.make(env_id, **parameters)


def test_the_default_limit_and_max_episode_steps_hold_in_the_vector_env():
    for options, length in (({}, 1000), ({"max_episode_steps": 7}, 7)):
        env = gym.make_vec("MCP-TwoState-v0", 2, **options)
        env.reset(seed=0)
        assert [t for t in range(1, length + 1) if env.step([0, 0])[3].all()] == [length]


@pytest.mark.parametrize("transitions", [np.ones((1, 2, 1)), [sparse.eye_array(1)] * 2])
def test_finite_takes_actions(transitions):
    env = gym.make("MCP-Finite-v0", transitions=transitions, costs=[[1, 5]])
    env.reset()
    assert env.step(1)[1] == -5
    for action in (2, -1, 0.5):
        with pytest.raises(ValueError, match="from 0 to 1"):
            env.step(action)


@pytest.mark.parametrize(
    ("env_id", "bold", "safe"),
    [
        ("MCP-MachineReplacement-v0", [0, 0, 0, 1, 1], [0, 1, 1, 1, 1]),
        ("MCP-Inventory-v0", [2] * 7, [6] * 7),
        ("MCP-Commute-v0", [0] * 7, [1] * 7),
    ],
)
def test_the_best_mean_is_not_the_safest_policy(env_id, bold, safe):
    evaluator = RiskEvaluator(env_id)
    risky = evaluator.exact(bold)
    careful = evaluator.exact(safe)
    # The mean is solved for, so it needs no grid.
    best = evaluator.exact(mean_optimal(PROCESSES[env_id](), 0.99), tolerance=1e9)
    assert risky[Mean()].estimate == pytest.approx(best[Mean()].estimate)
    assert risky[Mean()].high < 0.95 * careful[Mean()].low
    assert risky[CVaR(0.95)].low > 1.25 * careful[CVaR(0.95)].high
