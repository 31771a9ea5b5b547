"""Every form of policy, space and default."""

import math
import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv, VectorWrapper

from evaluators import CVaR, Mean, RiskEvaluator, VaR, episode_seeds
from evaluators.collect import progress
from evaluators.simulators import known
from tests.support import UNIFORM, Scripted, ShortOrLong, contains


class Structured(Scripted):
    """Reuses its observation's buffer, as some simulators do."""

    observation_space = spaces.Dict(
        a=spaces.Box(0, 9, (1,)), b=spaces.Tuple([spaces.Discrete(9)] * 2)
    )
    action_space = spaces.Dict(push=spaces.Discrete(9))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.buffer = np.zeros(1, np.float32)
        return {"a": self.buffer, "b": (0, 1)}, {}

    def step(self, action):
        t, _, *rest = super().step(0)
        self.buffer += 1
        return {"a": self.buffer, "b": (t, 1)}, -float(action["push"]), *rest


class Batched:
    def predict(self, observation, state, episode_start, deterministic):
        return {"push": observation["b"][0] + observation["b"][1]}, None


@pytest.mark.parametrize("policy", [lambda seen: {"push": sum(seen["b"])}, Batched()])
@pytest.mark.parametrize("vector", [False, True])
@pytest.mark.usefixtures("brief_ageing")
def test_dict_and_tuple_spaces(policy, vector):
    def cost(observation, action, reward, following, terminated, info):
        return -reward * (following["a"][0] - observation["a"][0])

    env = VectorWrapper(SyncVectorEnv([Structured] * 2)) if vector else Structured
    evaluator = RiskEvaluator(env, gamma=1, cost=cost)
    assert set(evaluator.evaluate(policy, 5).sample.totals) == {1 + 2 + 3}
    assert len(set(evaluator.evaluate("random", 20, seed=0).sample.totals)) > 3


@pytest.mark.usefixtures("brief_ageing")
def test_predict_keeps_each_episodes_state():
    class Counting:
        def predict(self, observation, state, episode_start, deterministic):
            # Only episode_start begins the count, even for a new state.
            state = np.where(episode_start, 0, -1 if state is None else state + 1)
            return (state != observation).astype(int), state

    class Env(ShortOrLong):
        action_space = spaces.Discrete(2)

    evaluator = RiskEvaluator(Env, cost=lambda observation, action, *rest: action)
    assert not evaluator.evaluate(Counting(), 200, seed=0).sample.totals.any()


@pytest.mark.usefixtures("brief_ageing")
def test_random_actions_are_the_same_alone_as_side_by_side():
    def totals(n_envs):  # of 200 steps, which is more than are drawn ahead at once
        evaluator = RiskEvaluator("Pendulum-v1", Mean(), n_envs=n_envs)
        report = evaluator.evaluate("random", 3, seed=0)
        assert report.collection.batched == (n_envs is None)
        return report.sample.totals

    assert np.array_equal(totals(1), totals(None))


@pytest.mark.parametrize("model", [None, False])
def test_tables_of_actions_and_of_probabilities(model):
    evaluator = RiskEvaluator("MCP-Commute-v0", Mean(), gamma=1, model=model)
    for table in ([1] * 7, dict.fromkeys(range(7), 1), np.tile([0.0, 1.0], (7, 1))):
        assert set(evaluator.evaluate(table, 5).sample.totals) == {6}
    # Each leg costs 2, or 1 and a 5% jam of 8 steps.
    assert contains(
        evaluator.evaluate(np.tile([0.25, 0.75], (7, 1)), 3000, seed=0)[Mean()], 3 * 1.85
    )


@pytest.mark.parametrize(
    ("env", "gamma", "total_range"),
    [
        ("MCP-TwoState-v0", 0.99, (0, 100)),
        ("CartPole-v1", 1, (-500, -1)),
        ("MountainCar-v0", 1, (1, 200)),
        ("Acrobot-v1", 1, (0, 500)),
        ("Pendulum-v1", 1, (0, 200 * (math.pi**2 + 6.404))),
        ("Blackjack-v1", 1, (-1, 1)),
        ("FrozenLake-v1", 1, (-1, 0)),
        (gym.wrappers.FlattenObservation(gym.make("CartPole-v1")), 1, (-500, -1)),
        (gym.wrappers.TransformReward(gym.make("CartPole-v1"), abs), 1, (-math.inf, math.inf)),
        (gym.make("CartPole-v1", sutton_barto_reward=True), 1, (0, 1)),
        (gym.make("FrozenLake-v1", reward_schedule=(5, -2, 0)), 1, (-5, 2)),
    ],
    ids=str,
)
def test_default_discounts_and_ranges(env, gamma, total_range):
    evaluator = RiskEvaluator(env)
    assert evaluator.gamma == gamma
    assert evaluator.evaluate("random", 2).sample.total_range == pytest.approx(
        total_range, rel=2e-6, abs=1e-9
    )


@pytest.mark.parametrize(
    "env_id",
    [
        "Acrobot-v1",
        "Blackjack-v1",
        "CartPole-v1",
        "MountainCar-v0",
        "MountainCarContinuous-v0",
        "Pendulum-v1",
        "Taxi-v4",
    ],
)
def test_proved_ranges_hold_in_the_installed_gymnasium(env_id):
    env = gym.make(env_id)
    steps = known.step_range(env)
    env.reset(seed=0)
    env.action_space.seed(0)
    for _ in range(2000):
        _, reward, terminated, truncated, _ = env.step(env.action_space.sample())
        low, high = steps.ending if terminated else steps.going
        assert low <= -reward <= high
        if terminated or truncated:
            env.reset()


def test_a_patched_step_is_stepped_and_has_no_proved_range():
    env = gym.make("FrozenLake-v1")
    env.unwrapped.step = lambda action: (0, -7.0, True, False, {})
    found = RiskEvaluator(env).evaluate("random", 3).sample
    assert set(found.totals) == {7} and found.total_range[1] == math.inf


def test_a_factory_that_returns_one_object_runs_one_lane():
    env = Scripted()
    assert set(RiskEvaluator(lambda: env, gamma=1).evaluate(episodes=9).sample.totals) == {3}


@pytest.mark.parametrize("budget", [1, 7, 300, 50_000])
@pytest.mark.parametrize("measure", [Mean(), CVaR(0.9)], ids=str)
@pytest.mark.parametrize(
    "options", [UNIFORM, {"env": "FrozenLake-v1"}, {"env": "CartPole-v1"}], ids=lambda o: o["env"]
)
def test_a_budget_is_never_exceeded_and_mostly_used(options, measure, budget):
    report = RiskEvaluator(**options, measures=measure).evaluate(
        "random", transitions=budget, seed=0
    )
    assert report.transitions <= budget
    if budget > 1000:
        assert report.transitions > 0.6 * budget and report.sample.lengths.min() > 0


@pytest.mark.parametrize("form", [lambda kind: kind(), lambda kind: kind])
def test_an_episode_never_started_is_the_whole_range(form):
    counted = {episode_seeds(0, episode).env for episode in range(2000)}

    class Unlucky(Scripted):  # its pilot looks cheap
        def reset(self, *, seed=None, options=None):
            self.costs = [0.0] * (500 if seed in counted else 1)
            return super().reset(seed=seed)

    evaluator = RiskEvaluator(form(Unlucky), gamma=1, total_range=(0, 5))
    found = evaluator.evaluate(transitions=2000, seed=0).sample
    assert found.lengths[-1] == 0 and (found.low[-1], found.high[-1]) == (0, 5)


def test_truncation_is_a_small_share_of_the_width():
    for episodes in (100, 20_000):
        report = RiskEvaluator("MCP-TwoState-v0").evaluate(episodes=episodes, seed=0)
        parts = report.widths[Mean()]
        assert 0.002 < parts.truncation / sum(parts) < 0.05
        assert sum(parts) == pytest.approx(report[Mean()].width())


@pytest.mark.parametrize(
    ("policy", "episodes", "saving"),
    [(None, 4000, 2.5), (lambda state: 0, 1000, 2)],
    ids=["compiled", "stepped"],
)
def test_tail_resets_save_transitions_and_keep_the_certificate(policy, episodes, saving):
    def evaluate(tail_resets):
        measures = [CVaR(0.95), VaR(0.95)]
        evaluator = RiskEvaluator("MCP-TwoState-v0", measures, gamma=0.9, tail_resets=tail_resets)
        return evaluator.evaluate(policy, episodes, seed=0)

    cut, whole = evaluate(True), evaluate(False)
    assert whole.transitions > saving * cut.transitions
    assert (cut.sample.sharp_share, whole.sample.sharp_share) == (0.05, 1)
    # Each episode has its own seed, so the two runs have the same episodes.
    assert (cut.sample.low <= whole.sample.high).all()
    assert (cut.sample.high >= whole.sample.low).all()
    for one, other in zip(cut, whole, strict=True):
        expected = (other.low, other.estimate, other.high)
        assert (one.low, one.estimate, one.high) == pytest.approx(expected, rel=2e-4)


def test_memory_does_not_grow_with_steps():
    def peak(horizon):
        evaluator = RiskEvaluator("MCP-Gaussian-v0", Mean(), horizon=horizon)
        evaluator.evaluate(episodes=1000, seed=0)  # so that nothing is compiled or cached below
        tracemalloc.start()
        evaluator.evaluate(episodes=1000, seed=0)
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    assert peak(1000) - peak(30) < 1000 * 1000 * 8 / 20  # a twentieth of a float for each step


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_only_in_a_terminal(terminal, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_PATIENCE", 0)
    monkeypatch.setattr("sys.stderr.isatty", lambda: terminal)
    RiskEvaluator(Scripted).evaluate(episodes=300)
    assert ("/300" in capsys.readouterr().err) == terminal


@pytest.mark.parametrize(
    ("options", "call", "message"),
    [
        ({"gamma": 1.5}, {}, r"gamma must be in \[0, 1\], got 1.5"),
        ({"horizon": 0}, {}, "horizon must be at least 1"),
        ({"horizon": "forever"}, {}, "'episode'"),
        ({"cost": "costs"}, {}, "cost must be"),
        ({"side": "top"}, {}, "side must be one of"),
        ({"measures": []}, {}, "measures is empty"),
        ({"env": "Nowhere-v0"}, {}, "cannot make the env"),
        ({"env": 3}, {}, "env must be an id"),
        ({"env": "CartPole-v1"}, {}, "no policy is given"),
        ({"env": "CartPole-v1"}, {"policy": [0, 1]}, "Discrete spaces"),
        ({"env": "CartPole-v1"}, {"policy": lambda observation: 2}, "invalid.*at step 0"),
        ({"env": "CartPole-v1", "model": True}, {}, "no usable model"),
        ({"workers": 0}, {}, "workers"),
        ({}, {"episodes": 0}, "episodes must be at least 1"),
        ({}, {"episodes": 10**12}, "episodes must be at most"),
        ({}, {"episodes": 5, "width": 1}, "not episodes and width"),
        ({}, {"seed": -1}, "seed"),
    ],
)
def test_bad_arguments(options, call, message):
    with pytest.raises((ValueError, TypeError, AssertionError), match=message):
        RiskEvaluator(**{"env": "MCP-TwoState-v0", **options}).evaluate(**call)
