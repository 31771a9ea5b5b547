"""Policies with memory, shared coins and generators of their own."""

import functools
import os
import types

import gymnasium as gym
import numpy as np
import pytest
import torch
from scipy import stats
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise

from evaluators import Mean, RiskEvaluator, batched, episode_seeds
from tests.collect.traits import (
    POLICIES,
    Filter,
    Leaky,
    Walk,
    evaluate,
    in_form,
    plain_totals,
    says,
    steer,
    steer_many,
)
from tests.support import Draw, Scripted

pytestmark = pytest.mark.usefixtures("brief_ageing")
LEAKS = r"carries something from one episode to the next.*reset\(\) method"
SIDE_BY_SIDE = {"predict", "batched", "batched rng"}


@pytest.mark.parametrize("form", ["factory", "env", "sync", "wrapped dummy"])
@pytest.mark.parametrize("name", POLICIES)
def test_each_form_of_policy_gives_the_plain_run(form, name):
    make_policy, start_policy = POLICIES[name]
    report = evaluate(in_form(form, Walk), make_policy())
    assert report.sample.totals == pytest.approx(plain_totals(form, Walk, start_policy, 60), 1e-12)
    assert (report.collection.width > 1) == (name in SIDE_BY_SIDE and form != "env")


@pytest.mark.parametrize("name", ["batched rng", "predict", "rng"])
def test_a_sample_does_not_depend_on_lanes_or_blocks(name):
    def totals(episodes, **options):
        return evaluate(Walk, POLICIES[name][0](), episodes, **options).sample.totals

    first = totals(300)
    for other in (totals(300, n_envs=1), totals(300, n_envs=7), totals(600)[:300]):
        assert np.array_equal(first, other)


def test_two_policies_meet_the_same_starts():
    def starts(policy):
        return evaluate(Walk, policy, horizon=1, cost=lambda before, *rest: before[0]).sample.totals

    assert np.array_equal(starts(steer), starts("random"))


class Rnn(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("level", torch.zeros(1, dtype=torch.float64))

    def forward(self, observation):
        self.level.copy_(0.8 * self.level + 0.2 * (-0.3 * observation[:1]))
        return self.level.clone()


def in_a_module():
    module = types.ModuleType("controller")
    module.act = Leaky()
    return lambda observation: module.act(observation)


def in_torchscript():
    network = torch.jit.script(Rnn())
    return lambda observation: network(torch.as_tensor(observation)).numpy()


def in_a_library():
    noise = OrnsteinUhlenbeckActionNoise(np.zeros(1), np.full(1, 0.1), dt=1.0)
    return lambda observation: noise()


def integrator():
    total = [0.0]

    def act(observation):
        total[0] += 0.001 * observation[:1]
        return -total[0]

    return act


def last_observation():
    last = [0.0]

    def act(observation):
        action, last[0] = np.array([0.1 * last[0]]), observation[0]
        return action

    return act


def noise_with_memory_from_the_system():
    level = [0.0]

    def act(observation):
        level[0] = 0.9 * level[0] + 0.1 * (os.urandom(1)[0] / 255 - 0.5)
        return np.array(level)

    return act


def predict_that_never_clears():
    leaky = Leaky()
    return types.SimpleNamespace(predict=lambda batch, **rest: (np.array([leaky(batch[0])]), None))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "make",
    [
        Leaky,
        in_a_module,
        in_torchscript,
        in_a_library,
        integrator,
        last_observation,
        noise_with_memory_from_the_system,
        predict_that_never_clears,
    ],
)
def test_memory_that_survives_an_episode_is_refused(make):
    with pytest.raises(ValueError, match=LEAKS):
        evaluate(Walk, make())


@pytest.mark.parametrize("make", [Leaky, noise_with_memory_from_the_system])
def test_memory_is_refused_on_a_built_env_too(make):
    with pytest.raises(ValueError, match=LEAKS):
        evaluate(Walk(), make())


def test_memory_is_refused_even_when_every_episode_is_the_same():
    class Env(Scripted):
        action_space = gym.spaces.Discrete(1000)

    last = [2]  # as a whole episode leaves it

    def policy(observation):
        action, last[0] = last[0], observation
        return action

    with pytest.raises(ValueError, match=LEAKS):
        evaluate(Env, policy)


def test_a_policy_that_changes_after_the_trials_is_refused():
    calls = [0]

    def decaying(observation):
        calls[0] += 1
        return steer(observation) * (calls[0] < 2000)

    with pytest.raises(ValueError, match=LEAKS):
        evaluate(Walk, decaying, 1000)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_same_memory_is_right_behind_a_reset_method():
    class Scripted:
        network = torch.jit.script(Rnn())

        def reset(self):
            self.network.level.zero_()

        def __call__(self, observation):
            return self.network(torch.as_tensor(observation)).numpy()

    expected = plain_totals("factory", Walk, lambda rng: Filter(), 60)
    assert evaluate(Walk, Scripted()).sample.totals == pytest.approx(expected, 1e-12)


class WarmingUp:
    """Waits for three steps after a reset. Once it has acted that often, no replay shows it."""

    steps = 3

    def reset(self):
        self.steps = 0

    def act(self, observation):
        self.steps += 1
        return steer(observation) * (self.steps > 3)


@pytest.mark.parametrize("wrap", [lambda method: method, functools.partial, batched])
def test_a_method_of_an_object_with_a_reset_is_refused(wrap):
    with pytest.raises(TypeError, match=r"act is a method of an object that has a reset\(\)"):
        evaluate(Walk, wrap(WarmingUp().act))


def test_a_method_may_be_given_its_objects_reset_or_belong_to_the_env():
    class Guided(Walk):
        def advice(self, observation):
            return steer(observation)

    def start_warming_up(rng):
        agent = WarmingUp()
        agent.reset()
        return agent.act

    agent = WarmingUp()
    policy = functools.partial(agent.act)
    policy.reset = agent.reset
    expected = plain_totals("factory", Walk, start_warming_up, 60)
    assert list(evaluate(Walk, policy).sample.totals) == expected
    env = Guided()
    expected = plain_totals("env", Walk, lambda rng: steer, 60)
    assert list(evaluate(env, env.advice).sample.totals) == expected


class Keyed:
    """Holds the state of a generator that we cannot find, as a JAX policy holds its key."""

    def __init__(self):
        self.key = 1

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        self.key += 1
        return np.random.default_rng(self.key).uniform(-1, 1, (len(observation), 1)), None


@pytest.mark.parametrize(
    "make", [Keyed, lambda: lambda observation: np.random.default_rng().uniform(-1, 1, 1)]
)
def test_a_generator_that_cannot_be_seeded_stays_in_this_process(make):
    with pytest.warns(UserWarning, match="they run in this process"):
        report = evaluate(Draw, make(), 600, workers=2, cost=lambda seen, action, *rest: action)
    totals = report.sample.totals
    assert len(set(totals)) == 600 and stats.kstest(totals, "uniform", (-1, 2)).pvalue > 1e-6
    assert "could not be reproduced" in says(report) and not report.used_workers


def test_a_coin_that_is_tossed_only_in_rare_states_is_not_shared():
    def one(observation):
        return steer(observation) + (np.random.normal() if observation[0] < 0.003 else 0)

    @batched
    def many(observations):
        rare = observations[:, :1] < 0.003
        return steer_many(observations) + (rare * np.random.normal() if rare.any() else 0)

    report = evaluate(Walk, many, 1500)
    assert list(report.sample.totals) == plain_totals("factory", Walk, lambda rng: one, 1500)
    assert "failed a later check" in says(report)


def test_a_batch_that_is_too_large_for_the_policy_runs_alone():
    @batched
    def small(observations):
        assert len(observations) <= 8
        return steer_many(observations)

    expected = plain_totals("factory", Walk, lambda rng: steer, 60)
    assert list(evaluate(Walk, small).sample.totals) == expected


@pytest.mark.parametrize("many", [False, True])
def test_the_cost_sees_what_the_policy_and_the_env_changed_in_place(many):
    class Clipping(Walk):
        def step(self, action):
            result = super().step(action)
            action[:] = 0
            return result

    def scaling(observation):
        observation *= -0.3
        return observation[..., :1].copy()

    def cost(before, action, *rest):
        return before[0] + action[0]

    totals = evaluate(Clipping, batched(scaling) if many else scaling, cost=cost).sample.totals
    assert np.array_equal(totals, evaluate(Walk, steer, cost=cost).sample.totals)


@pytest.mark.parametrize("many", [False, True])
def test_an_expert_that_reads_the_env_is_run_with_that_env(many):
    env = gym.make("CartPole-v1", max_episode_steps=80)

    def expert(observation):
        action = int(env.unwrapped.state[2] + 0.3 * env.unwrapped.state[3] > 0)
        return [action] * len(observation) if many else action

    assert set(evaluate(env, batched(expert) if many else expert).sample.totals) == {-80}


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, n: rng.random(n),
        lambda rng, n: rng.standard_normal((n, 2)).sum(axis=1),
        lambda rng, n: rng.normal(np.ones(n), 2.0),
        lambda rng, n: rng.integers(9, size=n) + rng.uniform(0, 1, n),
        lambda rng, n: rng.choice([0.1, 0.7], n, p=[0.5, 0.5]),
    ],
)
def test_a_batched_rng_draws_each_row_from_its_episodes_seed(draw):
    policy = batched(lambda observations, rng: draw(rng, len(observations))[:, None])
    report = evaluate(Draw, policy, cost=lambda seen, action, *rest: action)
    own = [draw(np.random.default_rng(episode_seeds(0, i).policy), 1)[0] for i in range(60)]
    assert list(report.sample.totals) == own and report.collection.width > 1


def test_a_function_keeps_a_generator_that_it_was_given_as_rng():
    def policy(observation, rng=np.random.RandomState(0)):  # noqa: B008
        return rng.rand(1)  # which a Generator lacks

    assert len(set(evaluate(Draw, policy).sample.totals)) == 60


def test_an_env_cannot_change_the_array_that_a_batched_policy_returns():
    class Clipping(Walk):
        def step(self, action):
            result = super().step(action)
            action[:] = 0
            return result

    actions = np.full((100, 1), 0.1)
    evaluate(Clipping, batched(lambda observations: actions[: len(observations)]))
    assert (actions == 0.1).all()


def test_batched_names_what_is_wrong():
    with pytest.raises(TypeError, match="function of a batch"):
        batched([0, 1])
    with pytest.raises(ValueError, match="one action for each of 1 observations"):
        evaluate("CartPole-v1", batched(lambda observations: 1))


def test_exact_takes_a_batched_function_and_refuses_one_that_draws():
    evaluator = RiskEvaluator("MCP-Commute-v0", Mean(), gamma=1, horizon=20)
    assert evaluator.exact(batched(np.ones_like))[Mean()].estimate == pytest.approx(6)
    for policy in (lambda state, rng: int(rng.random() < 1e-9), lambda s: np.random.rand() < 1e-9):
        with pytest.raises(ValueError, match="depends on the state alone"):
            evaluator.exact(policy)


def test_exact_refuses_a_policy_that_remembers_within_an_episode():
    def predict(states, state, episode_start, deterministic):
        return episode_start.astype(int), None

    evaluator = RiskEvaluator("MCP-Commute-v0", Mean(), gamma=1, horizon=20)
    with pytest.raises(ValueError, match="depends on the state alone"):
        evaluator.exact(types.SimpleNamespace(predict=predict))


def test_exact_shows_a_batched_function_one_state_at_a_time():
    # Alone, each state is the greatest in its batch.
    policy = batched(lambda states: (states == states.max()).astype(int))
    evaluator = RiskEvaluator("MCP-Commute-v0", Mean(), gamma=1, horizon=20)
    assert evaluator.exact(policy)[Mean()].estimate == pytest.approx(6)
