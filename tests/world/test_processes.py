import pickle

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import sparse

from mcp_gym import CostLaw, CostProcess, DecisionProcess
from mcp_gym.sampling import AliasTable, pick

P = np.array([[0.5, 0.5], [0.2, 0.8]])


def exact_weights(table, outcomes):
    """How many of the 2⁵³ draws of its row select each outcome."""
    weights = [0] * outcomes
    for first, shift in zip(table.first_column.tolist(), table.shift.tolist(), strict=True):
        for place in range(1 << 53 - shift):
            kept = int(table.threshold[first + place]) - (place << shift)
            weights[table.outcomes[2 * (first + place)]] += kept
            weights[table.outcomes[2 * (first + place) + 1]] += (1 << shift) - kept
    return weights


@given(st.lists(st.lists(st.floats(1e-20, 1), min_size=1, max_size=9), min_size=1, max_size=5))
def test_the_alias_table_gives_each_outcome_its_probability(rows):
    chances = np.concatenate([np.divide(row, sum(row)) for row in rows])
    table = AliasTable.build(np.cumsum([0, *map(len, rows)]), chances)
    weights = np.array(exact_weights(table, len(chances)))
    assert weights.min() >= 1
    assert weights / 2**53 == pytest.approx(chances, abs=2e-15, rel=0)


def test_rows_stay_apart_across_chunks():
    chances = np.random.default_rng(0).dirichlet(np.ones(3), 1500)
    table, _ = AliasTable.of(chances)
    weights = np.array(exact_weights(table, chances.size))
    assert weights / 2**53 == pytest.approx(chances.ravel(), abs=1e-15, rel=0)


def test_a_chance_of_two_to_the_minus_53_is_exactly_one_draw():
    table, _ = AliasTable.of(np.array([[2.0**-53, 1 - 2.0**-53]]))
    assert [pick(*table, 0, bits) for bits in (0, 1, 2**53 - 1)] == [0, 1, 1]


def test_rows_that_sum_to_just_under_one_never_fall_off_the_end():
    process = CostProcess(np.full((10, 10), np.float32(0.1)) * (1 - 1e-7), np.zeros(10))
    assert process.outcomes.next_state[pick(*process.sampler, 9, 2**53 - 1)] in range(10)
    assert process.outcomes.probability.sum() == pytest.approx(10, abs=1e-14)


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.coo_matrix, sparse.lil_matrix])
def test_sparse_input_gives_the_dense_process(form):
    costs = np.array([[0.0, 2], [3, 0]])
    pairs = [
        (CostProcess(P, costs), CostProcess(form(P), form(costs))),
        (
            DecisionProcess(np.stack([P, np.eye(2)], 1), np.stack([costs, costs + 1], 1)),
            DecisionProcess([form(P), form(np.eye(2))], [form(costs), form(costs + 1)]),
        ),
    ]
    for dense, other in pairs:
        assert all(map(np.array_equal, dense.outcomes, other.outcomes))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[1, 0], [0.2, 0.7]], [0, 0]), "row 1 of transitions sums to 0.9"),
        (([[1.5, -0.5], [0, 1]], [0, 0]), "row 0 of transitions holds -0.5"),
        (([[1, 0], [np.nan, 1]], [0, 0]), "row 1 of transitions holds nan"),
        ((sparse.csr_array([[1.0, 0], [0, 0]]), [0, 0]), "row 1 of transitions sums to 0"),
        ((P, [0, np.inf]), "row 1 of costs holds inf"),
        ((P, [0, 1, 2]), r"costs must have shape \(2,\) or \(2, 2\)"),
        (([[1, 0]], [0]), "transitions must have shape"),
        ((P, [0, 1], [0.5, 0.6]), "initial must be non-negative and sum to 1"),
        ((P, [0, 1], 2), "initial must be at most 1"),
        ((sparse.coo_array((10**8, 10**8)), [0]), "number of states must be at most"),
    ],
)
def test_bad_matrices_are_refused_by_row(arguments, message):
    with pytest.raises(ValueError, match=message):
        CostProcess(*arguments)


ANY_ARRAY = arrays(
    float,
    array_shapes(min_dims=0, min_side=0, max_side=2),
    elements=st.sampled_from([0, 1, 0.5, -1, np.nan]),
)


@given(st.sampled_from([CostProcess, DecisionProcess]), *[ANY_ARRAY | st.none() | st.text()] * 3)
def test_any_input_gives_a_process_or_a_clear_error(kind, transitions, costs, initial):
    try:
        process = kind(transitions, costs, initial)
    except (ValueError, TypeError) as error:
        assert any(name in str(error) for name in ("transitions", "costs", "initial"))
    else:
        assert process.outcomes.probability.sum() == process.n_states * process.n_actions


def test_a_process_is_immutable_and_detached_from_its_input():
    matrix = P.copy()
    initial = np.array([0.5, 0.5])
    process = CostProcess(matrix, [1, 0], initial)
    matrix[:] = 0
    initial[:] = 0
    assert pickle.loads(pickle.dumps(process)).outcomes.probability.tolist() == P.ravel().tolist()
    assert process.initial.sum() == 1
    with pytest.raises(ValueError, match="read-only"):
        process.outcomes.cost[0] = 5
    with pytest.raises(AttributeError):
        process.n_states = 3


def test_processes_are_the_same_only_if_their_costs_and_starts_are():
    process = CostProcess(P, [1, 0])
    assert process.same_as(CostProcess(P, [1, 0]))
    assert not process.same_as(CostProcess(P, [2, 0]))
    assert not process.same_as(CostProcess(P, [1, 0], initial=1))


def test_a_terminal_state_ends_the_episode_on_entry_and_is_never_left():
    forward = [[0, 1, 0], [0, 0, 1], [0, 0, 1]]
    process = CostProcess(forward, [1, 2, 3], terminal=[False, True, False])
    assert process.outcomes.terminal.tolist() == [True, False, False]
    assert process.reachable.tolist() == [True, False, False]


def test_drawn_costs_and_a_policy_multiply_into_outcomes():
    law = CostLaw([0, 10], [[[1, 0], [0.9, 0.1]]])
    chain = DecisionProcess(np.ones((1, 2, 1)), law, terminal=[True]).under([[0.5, 0.5]])
    assert chain.outcomes.probability @ chain.outcomes.cost == pytest.approx(0.5 * 0.1 * 10)
    assert isinstance(chain, CostProcess) and chain.outcomes.terminal.all()


@pytest.mark.parametrize("policy", [[2], [0.5], [[0.5, 0.6]], {1: 0}, [0, 0]])
def test_bad_policy_tables_are_refused(policy):
    with pytest.raises(ValueError, match="policy"):
        DecisionProcess(np.ones((1, 2, 1)), [0]).under(policy)


def test_import_keeps_two_rewards_for_one_next_state_and_each_terminal_flag():
    table = DecisionProcess.from_env(gym.make("CliffWalkingSlippery-v1")).outcomes
    # From the start, a slip into the wall and a fall off the cliff both lead back to the start.
    back_to_start = (table.state == 36) & (table.action == 0) & (table.next_state == 36)
    assert set(table.cost[back_to_start]) == {1, 100}
    assert not table.terminal[table.state == 47].all()  # the goal is not absorbing
    assert table.terminal[table.next_state == 47].all()
