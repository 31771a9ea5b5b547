"""The mean and variance of a finite process's discounted cost, from linear equations."""

import math

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from mcp_gym.aliases import Floats, Range
from mcp_gym.processes import DecisionProcess
from mcp_gym.remainders import EPSILON

_DIRECT = 3000  # states up to which a factorisation is sure to be cheap


def mean_and_variance(
    process: DecisionProcess, gamma: float, horizon: float
) -> tuple[Range, Range]:
    """Brackets on both, as wide as the error that the solution may have.

    Each state's mean is m = E[c + γm′], and its variance is v = E[(c + γm′ − m)²] + γ²E[v′].
    """
    table, size = process.outcomes, process.n_states
    going = table.probability * ~table.terminal
    onward = sparse.csr_array((going, (table.state, table.next_state)), shape=(size, size))

    def expected(values: Floats) -> Floats:
        return np.asarray(np.bincount(table.state, table.probability * values, size), dtype=float)

    def deviations(now: Floats, later: Floats) -> Floats:
        return table.cost + gamma * later[table.next_state] * ~table.terminal - now[table.state]

    paid = expected(table.cost)
    mean, variance = np.zeros_like(paid), np.zeros_like(paid)
    roundings = EPSILON * (int(np.diff(process.row_start).max()) + 4)
    if math.isfinite(horizon) and gamma**horizon > 1e-18:
        largest = float(np.abs(table.cost).max())
        for _ in range(int(horizon)):
            mean, later = paid + gamma * (onward @ mean), mean
            variance = expected(deviations(mean, later) ** 2) + gamma**2 * (onward @ variance)
            largest = max(largest, float(np.abs(mean).max()))
        terms, missed = horizon, (0.0, 0.0)
    else:
        mean, first = _solved(onward, gamma, paid)
        variance, second = _solved(onward, gamma**2, expected(deviations(mean, mean) ** 2))
        terms, missed = 1 / (1 - gamma), (first, second)
        largest = float(np.abs(mean).max() + np.abs(table.cost).max())
    # An equation that is off by r moves its solution by at most r times the number of terms.
    mean_error = terms * (missed[0] + 3 * roundings * largest)
    variance_error = (terms + 1) * (
        missed[1]
        + 3 * roundings * float(variance.max())
        + 4 * mean_error * (3 * largest + mean_error)
    )
    centre = float(process.initial @ mean)
    spread = float(process.initial @ (variance + (mean - centre) ** 2))
    return (centre - mean_error, centre + mean_error), (
        max(spread - variance_error, 0.0),
        spread + variance_error,
    )


def _solved(onward: sparse.csr_array, discount: float, paid: Floats) -> tuple[Floats, float]:
    """The x with x = paid + discount·onward·x, and by how much that equation is off."""
    matrix = (sparse.identity(len(paid)) - discount * onward).tocsc()
    if len(paid) <= _DIRECT:
        solution = np.atleast_1d(linalg.spsolve(matrix, paid))
    else:
        solution = linalg.lgmres(matrix, paid, rtol=1e-13, maxiter=200)[0]
    return solution, float(np.abs(matrix @ solution - paid).max())
