import copy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from scipy import stats

from mcp_gym import FixedHorizon, Geometric, ResettedChain
from tests.support import Scripted


def lengths(env, count):
    """The steps until each of some episodes is truncated. Only the first is seeded."""
    env.reset(seed=0)
    found = []
    for _ in range(count):
        found.append(next(t for t in range(1, 10_000) if env.step(0)[3]))
        env.reset()
    return found


def in_a_vector(env, policy):
    return ResettedChain(SyncVectorEnv([lambda: env]), policy)


def one_longer_each_time(history, state):
    return history.age >= sum(history.resets)


def test_a_second_chain_replaces_the_first_and_leaves_it_usable():
    inner = gym.make("MCP-TwoState-v0", reset_policy=FixedHorizon(3))
    assert lengths(ResettedChain(inner, FixedHorizon(1200)), 2) == [1200, 1200]
    assert lengths(inner, 2) == [3, 3]
    assert lengths(copy.deepcopy(inner), 1) == [3]


def test_geometric_lengths():
    found = np.array(lengths(gym.make("MCP-TwoState-v0", reset_policy=Geometric(0.25)), 2000))
    assert stats.binomtest(2000, int(found.sum()), 0.25).pvalue > 1e-3
    assert stats.binomtest(int((found == 1).sum()), 2000, 0.25).pvalue > 1e-3


def test_history_survives_reset_and_a_seed_clears_it():
    env = gym.make("MCP-TwoState-v0", reset_policy=one_longer_each_time)
    assert lengths(env, 4) == lengths(env, 4) == [1, 2, 3, 4]


def test_the_policy_sees_the_past_and_the_state_about_to_be_paid():
    seen = []

    def policy(history, state):
        seen.append((list(history.states), list(history.resets), state))
        return float(state == 1)

    assert lengths(ResettedChain(Scripted([1] * 9), policy), 2) == [2, 2]
    assert seen[:3] == [([], [], 0), ([0], [False], 1), ([0, 1], [False, True], 0)]


def test_the_history_keeps_each_state_as_it_was_and_counts_the_envs_own_endings():
    buffer = np.zeros(1)

    def in_place(step):
        buffer[0] = step
        return buffer

    histories = []
    reusing = gym.wrappers.TransformObservation(Scripted([1, 1]), in_place, None)
    env = ResettedChain(reusing, lambda history, state: histories.append(history) or 0)
    for _ in range(2):
        env.reset()
        env.step(0)
        env.step(0)
    assert np.ravel(histories[-1].states).tolist() == [0, 1, 0, 1]
    assert histories[-1].resets == [False, True, False, False]


@pytest.mark.parametrize(
    ("env", "policy", "is_cut_short"),
    [
        (Scripted([1, 1]), Geometric(1), True),
        (Scripted([1, 1]), FixedHorizon(1), False),
        (Scripted([1]), Geometric(1), False),
        (gym.wrappers.TimeLimit(Scripted([1, 1]), 1), Geometric(1), False),
    ],
    ids=["cut", "fixed horizon", "terminates anyway", "truncated anyway"],
)
def test_only_an_episode_that_would_have_gone_on_is_cut_short(env, policy, is_cut_short):
    for chain, action in [(ResettedChain(env, policy), 0), (in_a_vector(env, policy), [0])]:
        chain.reset(seed=0)
        *_, truncated, info = chain.step(action)
        assert truncated and bool(info.get("cut_short")) == is_cut_short


def test_resets_have_their_own_stream():
    def states(policy):
        env = gym.make("MCP-TwoState-v0", p=0.5, q=0.5, reset_policy=policy)
        env.reset(seed=1)
        return [env.step(0) for _ in range(2000)]

    fixed = states(FixedHorizon(10**6))
    random = states(Geometric(0.5))
    assert [step[0] for step in fixed] == [step[0] for step in random]
    # A shared stream would tie each reset to the draw of that step or of a neighbour.
    rewards = np.array([reward for _, reward, *_ in random])
    fired = np.array([truncated for *_, truncated, _ in random], float)
    for lag in range(-2, 3):
        assert abs(np.corrcoef(np.roll(rewards, lag), fired)[0, 1]) < 0.08


def test_a_vector_chain_repeats_its_resets_only_if_it_is_seeded():
    env = ResettedChain(gym.make_vec("MCP-TwoState-v0", 2, "sync"), Geometric(0.5))

    def resets(seed):
        env.reset(seed=seed)
        return [env.step([0, 0])[3].tolist() for _ in range(60)]

    assert resets(1) == resets(1) != resets(2)
    assert resets([1, None]) == resets([1, None])
    assert resets([None, None]) != resets([None, None])


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(
    ("policy", "expected"),
    [(FixedHorizon(2), [2, 2, 2, 2]), (one_longer_each_time, [1, 2, 3, 3])],
)
def test_vector_chains_keep_the_autoreset_mode(mode, policy, expected):
    env = ResettedChain(SyncVectorEnv([Scripted] * 2, autoreset_mode=mode), policy)
    env.reset(seed=0)
    totals = []
    running = 0.0
    while len(totals) < 4:
        observations, rewards, terminated, truncated, infos = env.step([0, 0])
        running -= rewards[1]
        done = terminated | truncated
        if done[1]:
            same_step = mode is AutoresetMode.SAME_STEP
            assert (infos["final_obs"] if same_step else observations)[1] == running
            assert (infos["final_info"] if same_step else infos)["cost"][1] == 1
            totals.append(running)
            running = 0.0
            if mode is AutoresetMode.DISABLED:
                env.reset(options={"reset_mask": done})
    assert totals == expected


@pytest.mark.parametrize(
    ("env_id", "mode"),
    [("CartPole-v1", None), ("MCP-TwoState-v0", None), ("MCP-TwoState-v0", "sync")],
)
def test_native_and_sync_vector_envs(env_id, mode):
    inner = {"reset_policy": FixedHorizon(2)} if "MCP" in env_id else {}
    env = ResettedChain(gym.make_vec(env_id, 3, mode, **inner), FixedHorizon(3))
    env.reset(seed=0)
    steps = [env.step(np.zeros(3, int)) for _ in range(8)]
    assert [t for t, step in enumerate(steps) if step[3].any()] == [2, 6]
    assert not steps[3][1].any()  # the dummy step


@pytest.mark.parametrize(
    "build",
    [
        lambda: FixedHorizon(0),
        lambda: Geometric(0),
        lambda: Geometric(1.5),
        lambda: ResettedChain(Scripted(), 5),
        lambda: lengths(ResettedChain(Scripted(), lambda history, state: 2), 1),
    ],
)
def test_bad_reset_policies(build):
    with pytest.raises((ValueError, TypeError), match="must be"):
        build()
