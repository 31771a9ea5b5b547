"""The mean and variance of a finite cost process's discounted total, from linear equations.

Write m and v for the mean and variance of the total from a state, c for the cost of a step from it,
and m′ and v′ for their values at the next state, which are 0 if the step terminates. Then

    m = E[c + γ·m′]        v = E[(c + γ·m′ − m)²] + γ²·E[v′].

For a finite horizon these are iterated, and for an infinite one they are solved. An equation that
is off by r moves its solution by at most r/(1 − γ), or by r times the horizon, so the results are
brackets that hold whatever the solver's accuracy.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from mcp_gym.aliases import Floats, Range
from mcp_gym.processes import DecisionProcess
from mcp_gym.remainders import EPSILON

_MOST_STATES_TO_FACTORISE = 3000  # beyond this, the factors may be too dense to be cheap
_NEGLIGIBLE_DISCOUNT = 1e-18  # what it leaves of a total is far less than one rounding


class _Solution(NamedTuple):
    """Each state's mean and variance, and what is needed to bound their errors.

    Attributes
    ----------
    n_terms
        The most that an error in an equation is multiplied by in its solution.
    magnitude
        A bound on the numbers in the mean's equation, to which their rounding is proportional.
    mean_residual, variance_residual
        The most by which each equation is off.
    """

    mean: Floats
    variance: Floats
    n_terms: float
    magnitude: float
    mean_residual: float = 0.0
    variance_residual: float = 0.0


def mean_and_variance(
    process: DecisionProcess, gamma: float, horizon: float
) -> tuple[Range, Range]:
    """Brackets on the mean and on the variance of the total, for a process with one action."""
    equations = _Equations(process, gamma)
    if math.isfinite(horizon) and gamma**horizon > _NEGLIGIBLE_DISCOUNT:
        solution = equations.iterate(int(horizon))
    else:
        solution = equations.solve()
    mean_error, variance_error = _errors(solution, process)

    # The first state is random too, which adds the variance of the states' means.
    mean = float(process.initial @ solution.mean)
    variance = float(process.initial @ (solution.variance + (solution.mean - mean) ** 2))
    mean_range = (mean - mean_error, mean + mean_error)
    variance_range = (max(variance - variance_error, 0.0), variance + variance_error)
    return mean_range, variance_range


def _errors(solution: _Solution, process: DecisionProcess) -> tuple[float, float]:
    """The most by which the mean and the variance can be wrong."""
    longest_row = int(np.diff(process.row_start).max())
    rounding = 3 * (EPSILON * (longest_row + 4))  # relative, in one equation
    mean_error = solution.n_terms * (solution.mean_residual + rounding * solution.magnitude)

    # An error in the means enters the variance's equation through each squared deviation.
    from_means = 4 * mean_error * (3 * solution.magnitude + mean_error)
    from_rounding = rounding * float(solution.variance.max())
    # One more term is for the average over first states.
    n_terms = solution.n_terms + 1
    return mean_error, n_terms * (solution.variance_residual + from_rounding + from_means)


class _Equations:
    """The two equations of the module's docstring, for all states at once."""

    def __init__(self, process: DecisionProcess, gamma: float) -> None:
        table = process.outcomes
        self._table = table
        self._gamma = gamma
        self._n_states = process.n_states
        # The transition matrix without the steps that terminate, so that its product is E[x′].
        self._continuing = sparse.csr_array(
            (np.where(table.terminal, 0.0, table.probability), (table.state, table.next_state)),
            shape=(process.n_states, process.n_states),
        )
        self._expected_cost = self._expectation(table.cost)
        self._largest_cost = float(np.abs(table.cost).max())

    def iterate(self, horizon: int) -> _Solution:
        """Work backward from the horizon, where nothing is left to pay."""
        gamma = self._gamma
        mean = np.zeros(self._n_states)
        variance = np.zeros(self._n_states)
        magnitude = self._largest_cost
        for _ in range(horizon):
            next_mean = mean
            mean = self._expected_cost + gamma * (self._continuing @ next_mean)
            later_variance = gamma**2 * (self._continuing @ variance)
            variance = self._step_variance(mean, next_mean) + later_variance
            magnitude = max(magnitude, float(np.abs(mean).max()))
        return _Solution(mean, variance, n_terms=horizon, magnitude=magnitude)

    def solve(self) -> _Solution:
        """Find the fixed point, which is the answer for an infinite horizon."""
        gamma = self._gamma
        mean, mean_residual = self._fixed_point(gamma, self._expected_cost)
        variance, variance_residual = self._fixed_point(gamma**2, self._step_variance(mean, mean))
        return _Solution(
            mean,
            variance,
            n_terms=1 / (1 - gamma),
            magnitude=float(np.abs(mean).max()) + self._largest_cost,
            mean_residual=mean_residual,
            variance_residual=variance_residual,
        )

    def _expectation(self, values: Floats) -> Floats:
        """Each state's expectation of a value that is given for each outcome."""
        weighted = self._table.probability * values
        return np.asarray(np.bincount(self._table.state, weighted, self._n_states), dtype=float)

    def _step_variance(self, mean: Floats, next_mean: Floats) -> Floats:
        """E[(c + γ·m′ − m)²]."""
        table = self._table
        future = np.where(table.terminal, 0.0, self._gamma * next_mean[table.next_state])
        return self._expectation((table.cost + future - mean[table.state]) ** 2)

    def _fixed_point(self, discount: float, constant: Floats) -> tuple[Floats, float]:
        """The x with x = constant + discount·E[x′], and the most by which that equation is off."""
        matrix = (sparse.identity(self._n_states) - discount * self._continuing).tocsc()
        if self._n_states <= _MOST_STATES_TO_FACTORISE:
            solution = np.atleast_1d(linalg.spsolve(matrix, constant))
        else:
            # If this does not converge, the residual is large and the bracket is wide.
            solution, _ = linalg.lgmres(matrix, constant, rtol=1e-13, maxiter=200)
        return solution, float(np.abs(matrix @ solution - constant).max())
