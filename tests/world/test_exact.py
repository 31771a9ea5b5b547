import itertools
import math
from fractions import Fraction

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.toy_text import FrozenLakeEnv
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse.linalg import spsolve

from evaluators import (
    CVaR,
    Entropic,
    Exceedance,
    Expectile,
    Lipschitz,
    Mean,
    PhiEntropic,
    RiskEvaluator,
    Spectral,
    Std,
    VaR,
    Variance,
)
from evaluators.results.collection import Engine
from mcp_gym import CostLaw, CostProcess, ProcessEnv
from mcp_gym.remainders import Remainder, StepRange
from tests.support import UNIFORM, contains

MEASURES = [
    Mean(),
    Variance(),
    Std(),
    VaR(0.83),
    CVaR(0.9),
    Expectile(0.8),
    Entropic(0.7),
    Spectral.power(3),
]


def random_process(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(1, 4)
    matrix = rng.random((size, size)) * (rng.random((size, size)) < 0.6) + 0.1 * np.eye(size)
    costs = CostLaw(rng.normal(rng.choice([-3, 0, 3]), 1, (size, size, 2)), [0.7, 0.3])
    terminal = rng.random((size, size)) < 0.2
    return CostProcess(
        matrix / matrix.sum(1, keepdims=True), costs, rng.dirichlet(np.ones(size)), terminal
    )


def enumerated(process, gamma, steps, start=None):
    """Every path's total and probability, from one state or from the initial law."""
    table = process.outcomes
    starts = enumerate(process.initial) if start is None else [(start, 1.0)]
    running = [(state, 0.0, chance) for state, chance in starts]
    ended = []
    for t in range(steps):
        longer = []
        for state, total, chance in running:
            for i in np.flatnonzero(table.state == state):
                new_total = total + gamma**t * table.cost[i]
                path = (table.next_state[i], new_total, chance * table.probability[i])
                if table.terminal[i]:
                    ended.append(path)
                else:
                    longer.append(path)
        running = longer
    _, totals, chances = zip(*running, *ended, strict=True)
    return np.array(totals), np.array(chances)


@given(st.integers(0, 10**6), st.sampled_from([0.0, 0.1, 0.6, 0.95, 1.0]), st.integers(1, 5))
def test_brackets_hold_brute_force_and_are_tight(seed, gamma, horizon):
    process = random_process(seed)
    values, weights = enumerated(process, gamma, horizon)
    law = RiskEvaluator(ProcessEnv(process), gamma=gamma, horizon=horizon).exact()
    for measure in [*MEASURES, Exceedance(0.1), Lipschitz(CVaR(0.5), 2)]:
        bracket = law[measure]
        truth = measure(values, weights)
        assert bracket.low - 1e-12 <= truth <= bracket.high + 1e-12
    assert np.diff(law[CVaR(0.9)]) <= 1.001e-3 * np.ptp(values) + 1e-8
    assert max(np.diff(law[Mean()]), np.diff(law[Variance()])) < 1e-8


@given(st.integers(0, 10**6), st.sampled_from([0.0, 0.5, 1.0]))
def test_remainders_are_the_best_and_worst_paths(seed, gamma):
    process = random_process(seed)
    by_state = Remainder.of(process, gamma, 5)
    by_range = Remainder(gamma, 5, StepRange.of(process))
    for state in range(process.n_states):
        totals = gamma**2 * enumerated(process, gamma, 3, state)[0]
        low, high = by_state.after(np.array([2]), np.array([state]))[:, 0]
        outer = by_range.after(np.array([2]), np.array([0]))[:, 0]
        assert (low, high) == pytest.approx((totals.min(), totals.max()), abs=1e-9)
        assert max(low, outer[0]) <= totals.min() + 1e-12
        assert min(high, outer[1]) >= totals.max() - 1e-12


@pytest.mark.parametrize("seed", range(12))
def test_a_remainder_holds_beyond_the_steps_that_value_iteration_reached(seed, monkeypatch):
    process = random_process(seed)
    totals, _ = enumerated(process, 0.9, 4)
    endless_low, endless_high = Remainder.of(process, 0.9, math.inf).total_range
    monkeypatch.setattr("mcp_gym.remainders._MOST_SWEEPS", 2)
    low, high = Remainder.of(process, 0.9, 4).total_range
    assert -math.inf < low <= totals.min() and totals.max() <= high < math.inf
    low, high = Remainder.of(process, 0.9, math.inf).total_range
    assert -math.inf < low <= endless_low + 1e-9 and endless_high - 1e-9 <= high < math.inf


def test_a_covering_range_holds_those_of_all_the_copies():
    ranges = [StepRange((0, 1), None), StepRange((-1, 0), (2, 3)), StepRange((0, 2), (1, 2))]
    assert StepRange.covering(ranges) == StepRange(going=(-1, 2), ending=(1, 3))


def test_an_episode_that_must_end_within_the_table_pays_nothing_beyond_it(monkeypatch):
    monkeypatch.setattr("mcp_gym.remainders._MOST_SWEEPS", 2)
    two_steps = CostProcess([[0, 1], [0, 1]], [1, 1], terminal=[[0, 0], [0, 1]])
    assert Remainder.of(two_steps, 1.0, 5).total_range[0] == 2


def test_a_range_is_rounded_outward():
    for cost, gamma in itertools.product([0.1, -0.7, 1 / 3], [0.3, 0.9, 0.99]):
        low, high = Remainder.of(CostProcess([[1]], [cost]), gamma, 50).total_range
        truth = sum(Fraction(gamma) ** t * Fraction(cost) for t in range(50))
        assert truth - 1e-10 < low <= truth <= high < truth + 1e-10


def test_an_unbounded_future_stays_unbounded_when_its_discount_underflows():
    remainder = Remainder(0.5, math.inf, StepRange.declared((0, math.inf)))
    assert remainder.after(np.array([5000]), np.array([0])).tolist() == [[0], [math.inf]]


def test_the_uniform_case():
    law = RiskEvaluator(**UNIFORM).exact()
    truths = {Mean(): 1, Variance(): 1 / 3}
    for level in np.linspace(0.01, 0.999, 40):
        truths[VaR(level)] = 2 * level
        truths[CVaR(level)] = 1 + level
    for measure, truth in truths.items():
        assert contains(law[measure], truth)
        assert np.diff(law[measure]) <= 0.002


@given(st.floats(0.02, 0.9), st.floats(0.1, 0.99))
def test_geometric_waiting_times(p, gamma):
    process = CostProcess([[1 - p, p], [0, 1]], [1, 0], terminal=[False, True])
    law = RiskEvaluator(ProcessEnv(process), gamma=gamma).exact()
    waits = np.arange(1, 3000)
    assert contains(law[Mean()], 1 / (1 - gamma * (1 - p)))
    for measure in MEASURES[1:]:
        truth = measure((1 - gamma**waits) / (1 - gamma), p * (1 - p) ** (waits - 1))
        assert law[measure].low - 1e-12 <= truth <= law[measure].high + 1e-12


def test_a_cost_beyond_the_last_depth_is_in_the_bracket(monkeypatch):
    # With this share the solver looks five steps ahead, and the grid's error cannot hide the rest.
    monkeypatch.setattr("mcp_gym.exact._FUTURE_SHARE", 0.9)
    # The total is 2·0.5^T, where T is the first step in a rare state that is never left.
    process = CostProcess([[1 - 1e-3, 1e-3], [0, 1]], [0, 1])
    law = RiskEvaluator(ProcessEnv(process), gamma=0.5).exact(tolerance=0.07)
    assert contains(law[VaR(1 - 5.5e-3)], 2 * 0.5**6)  # P(T ≤ 5) < 0.0055 < P(T ≤ 6)


def test_a_large_sparse_ring():
    size = 5000
    ring = (
        sparse.eye_array(size) + sparse.eye_array(size, k=1) + sparse.eye_array(size, k=1 - size)
    ) / 2
    process = CostProcess(ring, np.arange(size) % 2, initial=np.full(size, 1 / size))
    law = RiskEvaluator(ProcessEnv(process), gamma=0.5).exact(tolerance=0.02)
    assert contains(law[CVaR(0.9)], 1.9)  # each step's cost is a fair coin
    assert law[Variance()] == pytest.approx((1 / 3, 1 / 3), abs=1e-8)


def test_a_solver_that_falls_short_widens_the_moments(monkeypatch):
    monkeypatch.setattr("scipy.sparse.linalg.spsolve", lambda a, b: 1.01 * spsolve(a, b))
    law = RiskEvaluator(**UNIFORM).exact()
    assert contains(law[Mean()], 1) and contains(law[Variance()], 1 / 3)


def test_costs_by_function_termination_and_cap():
    down = [1] * 16
    options = {"gamma": 0.9, "env_kwargs": {"is_slippery": False}}  # falls at the third step
    for cost in ("termination", lambda o, a, reward, n, terminated, i: terminated and reward == 0):
        law = RiskEvaluator("FrozenLake-v1", cost=cost, **options).exact(down)
        assert law[Mean()] == pytest.approx((0.81, 0.81))
    capped = RiskEvaluator(**UNIFORM, cap=1.0).exact()
    assert contains(capped[Mean()], 0.75) and contains(capped[Variance()], 5 / 48)


@pytest.mark.parametrize(
    ("gamma", "tolerance", "message"),
    [
        (0.99, 2e-7, "GB of memory.*raise tolerance or memory"),
        (0.99, 0, "tolerance must be at least 1e-07"),
        (1 - 1e-6, None, "the limit is 1,000,000; lower gamma or horizon"),
    ],
)
def test_a_law_that_is_out_of_reach_is_refused_with_a_remedy(gamma, tolerance, message):
    with pytest.raises(ValueError, match=message):
        RiskEvaluator("MCP-TwoState-v0", gamma=gamma).exact(tolerance=tolerance)


class Mine(FrozenLakeEnv):
    pass


def uses_a_model(evaluator):
    return evaluator.evaluate("random", 2, seed=0).collection.engine is Engine.COMPILED


@pytest.mark.parametrize(
    ("env", "options", "reason"),
    [
        ("Taxi-v4", {"env_kwargs": {"fickle_passenger": True}}, "fickle"),
        (
            lambda: gym.wrappers.TransformReward(gym.make("FrozenLake-v1"), abs),
            {},
            "TransformReward",
        ),
        (Mine, {}, "model=True"),
        ("FrozenLake-v1", {"cost": lambda *step: step[-1].get("prob")}, "reads info"),
        ("FrozenLake-v1", {"cost": lambda *step: np.random.random() < 1e-9}, "fixed function"),
        ("CartPole-v1", {}, "no table"),
        ("MCP-Gaussian-v0", {}, "not finite"),
    ],
)
def test_a_doubtful_model_is_never_used(env, options, reason):
    evaluator = RiskEvaluator(env, horizon=5, **options)
    with pytest.raises(ValueError, match=reason):
        evaluator.exact("random")
    assert not uses_a_model(evaluator)


def test_a_vouched_model_is_used():
    evaluator = RiskEvaluator(Mine, model=True, gamma=0.9)
    assert uses_a_model(evaluator)
    ours = evaluator.exact(lambda state: 1)[Mean()]
    assert ours == RiskEvaluator("FrozenLake-v1", gamma=0.9).exact([1] * 16)[Mean()]
    assert math.isfinite(ours.low) and ours.high < 0


def test_a_random_function_is_no_table():
    rng = np.random.default_rng(0)
    with pytest.raises(ValueError, match="state alone"):
        RiskEvaluator("FrozenLake-v1").exact(lambda state: int(rng.random() < 1e-9))


def test_total_variation_reaches_the_rarest_path():
    # A divergence that grows linearly can move mass to the worst path, however rare.
    law = RiskEvaluator("MCP-TwoState-v0", env_kwargs={"p": 0.1}).exact(tolerance=1)
    high = law[PhiEntropic(lambda q: abs(q - 1) / 2, 0.2)].high
    assert 0.2 * 100 + 0.8 * law[Mean()].low < high < 0.2 * 100 + law[Mean()].high + 1
