"""Finite decision processes and cost processes: validated once, immutable, quick to sample.

In state s, a *decision process* that is given the action a draws a next state s′ and a cost c
together, with probability P(s′, c | s, a). A policy π that looks only at the state turns it into a
*cost process*, a Markov chain that pays at each step:

    P(s′, c | s) = Σₐ π(a | s) · P(s′, c | s, a).

So a cost process is a decision process with one action, and both are kept as a table of `Outcomes`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from mcp_gym import checks as check
from mcp_gym.aliases import Bools, Env, Floats, Ints
from mcp_gym.outcomes import (
    CostLaw,
    Matrices,
    Model,
    Outcomes,
    from_lists,
    from_matrices,
    validated,
)
from mcp_gym.sampling import AliasTable, Draws

_P = TypeVar("_P", bound="DecisionProcess")
#: For each state, an action or the probability of each action.
PolicyTable = ArrayLike | Mapping[int, ArrayLike]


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
        self,
        transitions: Matrices,
        costs: "Matrices | CostLaw",
        initial: ArrayLike = 0,
        terminal: ArrayLike | None = None,
    ) -> None:
        has_actions = not isinstance(self, CostProcess)
        model = from_matrices(transitions, costs, terminal, has_actions=has_actions)
        self._set_fields(model, initial)

    @classmethod
    def from_outcomes(
        cls: type[_P], outcomes: Outcomes, n_states: int, n_actions: int, initial: ArrayLike = 0
    ) -> _P:
        """Build a process from a flat table of outcomes."""
        process = object.__new__(cls)
        process._set_fields(Model(outcomes, n_states, n_actions), initial)
        return process

    @staticmethod
    def from_env(env: Env, initial: ArrayLike | None = None) -> "DecisionProcess":
        """Read ``env.unwrapped.P``, with the negated rewards as costs.

        ``initial`` defaults to the env's ``initial_state_distrib``. Wrappers, and dynamics that
        ``P`` does not show, are not part of the result.
        """
        core = env.unwrapped
        if not hasattr(core, "P"):
            raise ValueError(f"{type(core).__name__} has no table of transitions named P")
        if initial is None:
            initial = getattr(core, "initial_state_distrib", None)
        if initial is None:
            raise ValueError(
                f"{type(core).__name__} has no initial_state_distrib; set that attribute or pass "
                "initial= to DecisionProcess.from_env"
            )
        outcomes, n_states, n_actions = from_lists(core.P)
        return DecisionProcess.from_outcomes(outcomes, n_states, n_actions, initial)

    def _set_fields(self, model: Model, initial: ArrayLike) -> None:
        outcomes = validated(model)
        initial = _initial_law(initial, model.n_states)
        for array in (*outcomes, initial):
            array.flags.writeable = False
        # The class is frozen, so plain assignment would raise.
        vars(self).update(
            outcomes=outcomes, n_states=model.n_states, n_actions=model.n_actions, initial=initial
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.n_states} states, {self.n_actions} actions)"

    def __deepcopy__(self: _P, memo: object) -> _P:
        return self  # it never changes, so copies of an env can share it

    @cached_property
    def row_start(self) -> Ints:
        """Where the outcomes of each (state, action) begin, and where the last end."""
        rows = self.outcomes.state * self.n_actions + self.outcomes.action
        return np.searchsorted(rows, np.arange(self.n_states * self.n_actions + 1))

    @property
    def state_start(self) -> Ints:
        """Where the outcomes of each state begin, over all its actions, and where the last end."""
        return self.row_start[:: self.n_actions]

    @cached_property
    def sampler(self) -> AliasTable:
        """Draws an index into `outcomes` for a row."""
        return AliasTable.build(self.row_start, self.outcomes.probability)

    @cached_property
    def initial_sampler(self) -> tuple[AliasTable, Ints]:
        """A table of one row, and the first states that its draws index."""
        return AliasTable.of(self.initial[np.newaxis])

    @cached_property
    def reachable(self) -> Bools:
        """The states from which some episode takes a step, found breadth first."""
        table = self.outcomes
        start = self.state_start
        seen = self.initial > 0
        frontier = np.flatnonzero(seen)
        while frontier.size and not seen.all():
            leaving = _joined_ranges(start[frontier], start[frontier + 1])
            continuing = leaving[~table.terminal[leaving]]
            successors = table.next_state[continuing]
            frontier = np.unique(successors[~seen[successors]])
            seen[frontier] = True
        return seen

    def begin(self, rng: Draws, count: int) -> Ints:
        """Draw ``count`` first states."""
        sampler, first_states = self.initial_sampler
        return first_states[sampler.draw(np.zeros(count, dtype=np.intp), rng)]

    def advance(
        self, states: Ints | int, actions: Ints | int, rng: Draws
    ) -> tuple[Ints, Floats, Bools]:
        """Draw (next states, costs, terminated). One state and action give numpy scalars."""
        drawn = self.sampler.draw(states * self.n_actions + actions, rng)
        table = self.outcomes
        return table.next_state[drawn], table.cost[drawn], table.terminal[drawn]

    def same_as(self, other: object) -> bool:
        """Whether another process has the very same outcomes and first states."""
        if self is other:
            return True
        if not isinstance(other, DecisionProcess):
            return False
        same_outcomes = all(map(np.array_equal, self.outcomes, other.outcomes))
        return same_outcomes and np.array_equal(self.initial, other.initial)

    def with_costs(self: _P, costs: ArrayLike) -> _P:
        """The same dynamics with one new cost for each of `outcomes`."""
        table = self.outcomes._replace(cost=check.floats("costs", costs))
        return self.from_outcomes(table, self.n_states, self.n_actions, self.initial)

    def under(self, policy: PolicyTable) -> "CostProcess":
        """The cost process of a policy table: an action, or probabilities, for each state."""
        action_probability = policy_table(policy, self.n_states, self.n_actions)
        if isinstance(self, CostProcess):
            return self
        table = self.outcomes
        table = table._replace(
            probability=table.probability * action_probability[table.state, table.action],
            action=np.zeros_like(table.action),
        )
        return CostProcess.from_outcomes(table, self.n_states, n_actions=1, initial=self.initial)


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
    """One state, whose costs are independent draws from a normal law.

    It is sampled through the same methods as a `DecisionProcess`, but has no table of outcomes.
    """

    mean: float
    sd: float
    n_states = 1
    n_actions = 1

    def same_as(self, other: object) -> bool:
        return self == other

    def begin(self, rng: Draws, count: int) -> Ints:
        return np.zeros(count, dtype=np.int64)

    def advance(
        self, states: Ints | int, actions: Ints | int, rng: Draws
    ) -> tuple[Ints, Floats, Bools]:
        states = np.asarray(states)
        costs = rng.normal(self.mean, self.sd, states.shape)
        return states, costs, np.zeros(states.shape, dtype=bool)


Process = DecisionProcess | GaussianProcess


def policy_table(policy: object, n_states: int, n_actions: int) -> Floats:
    """Check a `PolicyTable`, and return it as probabilities of shape (states, actions)."""
    if isinstance(policy, Mapping):
        for state in range(n_states):
            if state not in policy:
                raise ValueError(f"policy has no entry for state {state}; cover every state")
        policy = [policy[state] for state in range(n_states)]
    table = check.finite("policy", policy)
    if table.shape == (n_states, n_actions):
        return check.distribution("policy", table)
    if table.shape != (n_states,):
        raise ValueError(
            f"policy must have shape ({n_states},) for actions or ({n_states}, {n_actions}) for "
            f"probabilities, got {table.shape}"
        )
    is_chosen: Bools = table[:, np.newaxis] == np.arange(n_actions)
    has_action = is_chosen.any(axis=1)
    if not has_action.all():
        state = int(has_action.argmin())
        raise ValueError(
            f"policy[{state}] is {table[state]:g}; actions are whole numbers from 0 to "
            f"{n_actions - 1}"
        )
    return is_chosen.astype(np.float64)


def checked_actions(actions: ArrayLike, n_actions: int, count: int) -> Ints:
    """Return ``count`` actions as integers, refusing any that the process lacks."""
    array = np.ravel(actions)
    if array.dtype.kind == "f":
        are_whole = bool((array % 1 == 0).all())
    else:
        are_whole = array.dtype.kind in "iub"
    if not are_whole or array.size != count or array.min() < 0 or array.max() >= n_actions:
        raise ValueError(
            f"each action must be one whole number from 0 to {n_actions - 1}, got "
            f"{np.array2string(array, threshold=8)}"
        )
    return array.astype(np.int64, copy=False)


def _initial_law(initial: ArrayLike, n_states: int) -> Floats:
    """The probability of starting in each state, from those probabilities or from one state."""
    if np.ndim(initial) == 0:
        law = np.zeros(n_states)
        law[check.integer("initial", initial, 0, n_states - 1)] = 1.0
        return law
    probabilities = check.distribution("initial", initial)
    if probabilities.shape != (n_states,):
        raise ValueError(f"initial must have shape ({n_states},), got {probabilities.shape}")
    return probabilities


def _joined_ranges(starts: Ints, stops: Ints) -> Ints:
    """Every index of the ranges ``starts[i]:stops[i]``, end to end."""
    sizes = stops - starts
    offsets = stops - np.cumsum(sizes)  # from a place in the result to the index that it holds
    index: Ints = np.arange(sizes.sum()) + np.repeat(offsets, sizes)
    return index
