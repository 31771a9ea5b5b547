"""Finite decision processes and cost processes: validated once, immutable, quick to sample.

A decision process offers actions. Fixing a policy turns it into a cost process, a Markov chain
that pays a cost at each step. Both are one table of outcomes over one sampling kernel.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from mcp_gym import checks as check
from mcp_gym import outcomes as tables
from mcp_gym.aliases import Bools, Floats, Ints
from mcp_gym.outcomes import Outcomes
from mcp_gym.sampling import AliasTable, Draws

_P = TypeVar("_P", bound="DecisionProcess")


@dataclass(frozen=True, init=False, eq=False, repr=False)
class DecisionProcess:
    """A finite Markov decision process with costs.

    Parameters
    ----------
    transitions
        Probabilities of shape (states, actions, states), or one sparse (states, states) matrix
        per action.
    costs
        Shape (states,), (states, actions) or that of ``transitions``; or a `CostLaw`.
    initial
        The first state, or a probability for each state.
    terminal
        Booleans: one per state, which ends the episode on entering it, or one per transition.
    """

    outcomes: Outcomes
    n_states: int
    n_actions: int
    initial: Floats

    def __init__(
        self, transitions: Any, costs: Any, initial: ArrayLike = 0, terminal: Any = None
    ) -> None:
        actions = not isinstance(self, CostProcess)
        self._fill(*tables.from_matrices(transitions, costs, terminal, actions=actions), initial)

    @classmethod
    def from_outcomes(
        cls: type[_P], outcomes: Outcomes, n_states: int, n_actions: int, initial: ArrayLike = 0
    ) -> _P:
        """Build a process from a flat table of outcomes."""
        process = object.__new__(cls)
        process._fill(outcomes, n_states, n_actions, initial)
        return process

    @staticmethod
    def from_env(env: Any, initial: ArrayLike | None = None) -> "DecisionProcess":
        """Read ``env.unwrapped.P``, with the negated rewards as costs.

        ``initial`` defaults to the env's ``initial_state_distrib``. Wrappers, and dynamics that
        ``P`` does not show, are not part of the result.
        """
        core = env.unwrapped
        if not hasattr(core, "P"):
            raise ValueError(f"{type(core).__name__} has no table of transitions named P")
        initial = getattr(core, "initial_state_distrib", None) if initial is None else initial
        if initial is None:
            raise ValueError(
                f"{type(core).__name__} has no initial_state_distrib; set that attribute or pass "
                "initial= to DecisionProcess.from_env"
            )
        return DecisionProcess.from_outcomes(*tables.from_lists(core.P), initial)

    def _fill(self, outcomes: Outcomes, n_states: int, n_actions: int, initial: Any) -> None:
        outcomes = tables.validated(outcomes, n_states, n_actions)
        if np.ndim(initial) == 0:
            initial = np.arange(n_states) == check.integer("initial", initial, 0, n_states - 1)
        initial = check.distribution("initial", initial)
        if initial.shape != (n_states,):
            raise ValueError(f"initial must have shape ({n_states},), got {initial.shape}")
        for array in (*outcomes, initial):
            array.flags.writeable = False
        vars(self).update(
            outcomes=outcomes, n_states=n_states, n_actions=n_actions, initial=initial
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.n_states} states, {self.n_actions} actions)"

    def __deepcopy__(self: _P, memo: object) -> _P:
        return self

    @cached_property
    def row_start(self) -> Ints:
        """Where the outcomes of each (state, action) begin, and where the last end."""
        rows = self.outcomes.state * self.n_actions + self.outcomes.action
        return np.searchsorted(rows, np.arange(self.n_states * self.n_actions + 1))

    @cached_property
    def sampler(self) -> AliasTable:
        return AliasTable.build(self.row_start, self.outcomes.probability)

    @cached_property
    def initial_sampler(self) -> tuple[AliasTable, Ints]:
        return AliasTable.of(self.initial[None])

    @cached_property
    def reachable(self) -> Bools:
        """The states from which some episode takes a step."""
        start = self.row_start[:: self.n_actions]
        seen = self.initial > 0
        frontier = np.flatnonzero(seen)
        while frontier.size and not seen.all():
            index = spans(start[frontier], start[frontier + 1])
            found = self.outcomes.next_state[index[~self.outcomes.terminal[index]]]
            frontier = np.unique(found[~seen[found]])
            seen[frontier] = True
        return seen

    def begin(self, rng: Draws, count: int) -> Ints:
        """Draw ``count`` first states."""
        sampler, states = self.initial_sampler
        first: Ints = states[sampler.draw(np.zeros(count, dtype=np.intp), rng)]
        return first

    def advance(self, states: Any, actions: Any, rng: Draws) -> tuple[Any, Any, Any]:
        """Draw (next state, cost, terminated) for one state and action, or for arrays of them."""
        index = self.sampler.draw(states * self.n_actions + actions, rng)
        table = self.outcomes
        return table.next_state[index], table.cost[index], table.terminal[index]

    def same_as(self, other: object) -> bool:
        """Whether another process has the very same outcomes and first states."""
        if self is other:
            return True
        if not isinstance(other, DecisionProcess):
            return False
        ours, theirs = (*self.outcomes, self.initial), (*other.outcomes, other.initial)
        return all(map(np.array_equal, ours, theirs))

    def with_costs(self: _P, costs: ArrayLike) -> _P:
        """The same dynamics with one new cost for each of `outcomes`."""
        table = self.outcomes._replace(cost=check.floats("costs", costs))
        return self.from_outcomes(table, self.n_states, self.n_actions, self.initial)

    def under(self, policy: Any) -> "CostProcess":
        """The cost process of a policy table: an action, or probabilities, for each state."""
        table = self.outcomes
        chance = policy_table(policy, self.n_states, self.n_actions)[table.state, table.action]
        if isinstance(self, CostProcess):
            return self
        table = table._replace(
            probability=table.probability * chance, action=np.zeros_like(table.action)
        )
        return CostProcess.from_outcomes(table, self.n_states, 1, self.initial)


class CostProcess(DecisionProcess):
    """A finite Markov chain that pays a cost at each step.

    Parameters
    ----------
    transitions
        Probabilities of shape (states, states), dense or sparse.
    costs
        Shape (states,), paid on leaving the state, or (states, states); or a `CostLaw`.
    initial, terminal
        As for `DecisionProcess`.

    Examples
    --------
    >>> CostProcess([[0.5, 0.5], [0.2, 0.7]], costs=[1, 0])
    Traceback (most recent call last):
    ValueError: row 1 of transitions sums to 0.9; each row must sum to 1
    """


@dataclass(frozen=True)
class GaussianProcess:
    """One state, whose costs are independent draws from a normal law."""

    mean: float
    sd: float
    n_states = 1
    n_actions = 1

    def same_as(self, other: object) -> bool:
        return self == other

    def begin(self, rng: Draws, count: int) -> Ints:
        return np.zeros(count, dtype=np.int64)

    def advance(self, states: Any, actions: Any, rng: Draws) -> tuple[Any, Any, Any]:
        shape = np.shape(states)
        return states, rng.normal(self.mean, self.sd, shape), np.zeros(shape, dtype=bool)


Process = DecisionProcess | GaussianProcess


def policy_table(policy: Any, n_states: int, n_actions: int) -> Floats:
    """Return a table of actions or of probabilities as a (states, actions) matrix."""
    if isinstance(policy, Mapping):
        if missing := [state for state in range(n_states) if state not in policy]:
            raise ValueError(f"policy has no entry for state {missing[0]}; cover every state")
        policy = [policy[state] for state in range(n_states)]
    table = check.finite("policy", policy)
    if table.shape == (n_states, n_actions):
        return check.distribution("policy", table)
    if table.shape != (n_states,):
        raise ValueError(
            f"policy must have shape ({n_states},) for actions or ({n_states}, {n_actions}) for "
            f"probabilities, got {table.shape}"
        )
    chosen: Bools = table[:, None] == np.arange(n_actions)
    for state in np.flatnonzero(~chosen.any(axis=1))[:1]:
        raise ValueError(
            f"policy[{state}] is {table[state]:g}; actions are whole numbers from 0 to "
            f"{n_actions - 1}"
        )
    return chosen.astype(np.float64)


def checked_actions(actions: Any, n_actions: int, count: int) -> Ints:
    """Return ``count`` actions as integers, refusing any that the process lacks."""
    array = np.ravel(actions)
    whole = array.dtype.kind in "iub" or (array.dtype.kind == "f" and (array % 1 == 0).all())
    if not whole or array.size != count or array.min() < 0 or array.max() >= n_actions:
        raise ValueError(
            f"each action must be one whole number from 0 to {n_actions - 1}, got "
            f"{np.array2string(array, threshold=8)}"
        )
    return array.astype(np.int64, copy=False)


def spans(starts: Ints, stops: Ints) -> Ints:
    """Every index of the ranges ``starts[i]:stops[i]``, end to end."""
    sizes = stops - starts
    index: Ints = np.arange(sizes.sum()) + np.repeat(stops - np.cumsum(sizes), sizes)
    return index
