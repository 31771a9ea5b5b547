"""`Outcomes`: one flat table of all that a process can do, and how users' models are read into it.

A model comes as dense arrays, as sparse matrices, or as the nested lists of Gymnasium's ``P``.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from mcp_gym import checks as check
from mcp_gym.aliases import Array, Bools, Floats, Ints

if TYPE_CHECKING:  # scipy is slow to import, and a dense model has no need of it
    from scipy.sparse import sparray

#: A dense array, a sparse matrix, or one sparse matrix for each action.
Matrices: TypeAlias = "ArrayLike | sparray | Sequence[sparray]"
#: ``P[state][action]`` lists (probability, next state, reward, terminated). Lists serve as well.
TransitionLists = Mapping[int, Mapping[int, Iterable[tuple[float, int, float, bool]]]]


class Outcomes(NamedTuple):
    """Every transition that can happen. One next state may appear twice, with different costs.

    The outcomes of one state and action are called a *row*, and their probabilities sum to 1.
    """

    state: Ints
    action: Ints
    probability: Floats
    next_state: Ints
    cost: Floats
    terminal: Bools

    def take(self, index: Array) -> "Outcomes":
        """The outcomes at these positions."""
        return Outcomes._make(column[index] for column in self)


class CostLaw(NamedTuple):
    """Costs drawn from a finite law.

    Attributes
    ----------
    values, probabilities
        Arrays that broadcast together. The last axis lists the possible costs; the axes before it
        are those of a plain cost array.
    """

    values: ArrayLike
    probabilities: ArrayLike


class Model(NamedTuple):
    """A model as it was read, before it is `validated`."""

    outcomes: Outcomes
    n_states: int
    n_actions: int


@dataclass(frozen=True)
class _Entries:
    """The entries of ``transitions`` that are not zero.

    ``shape`` is (states, actions, states), or (states, states) if there are no actions. ``index``
    has an array for each of those axes, so that it finds the same entries in the user's costs.
    """

    shape: tuple[int, ...]
    index: tuple[Ints, ...]
    probability: Floats

    @property
    def n_states(self) -> int:
        return self.shape[0]

    @property
    def n_actions(self) -> int:
        return self.shape[1] if len(self.shape) == 3 else 1

    @property
    def state(self) -> Ints:
        return self.index[0]

    @property
    def action(self) -> Ints:
        return self.index[1] if len(self.shape) == 3 else np.zeros_like(self.state)

    @property
    def next_state(self) -> Ints:
        return self.index[-1]


def from_matrices(
    transitions: Matrices,
    costs: "Matrices | CostLaw",
    terminal: ArrayLike | None,
    *,
    has_actions: bool,
) -> Model:
    """Read the arguments of a `DecisionProcess`, or without actions those of a `CostProcess`."""
    if matrices := _sparse_matrices(transitions):
        entries = _sparse_entries(matrices, has_actions)
    else:
        entries = _dense_entries(transitions, has_actions)
    table = Outcomes(
        state=entries.state,
        action=entries.action,
        probability=entries.probability,
        next_state=entries.next_state,
        cost=np.zeros(len(entries.state)),
        terminal=_terminal_flags(terminal, entries),
    )
    if isinstance(costs, CostLaw):
        table = _with_drawn_costs(table, costs, entries)
    elif matrices := _sparse_matrices(costs):
        table = table._replace(cost=_sparse_costs(matrices, entries))
    else:
        table = table._replace(cost=_dense_costs(costs, entries))
    return Model(table, entries.n_states, entries.n_actions)


def from_lists(lists: TransitionLists) -> Model:
    """Read Gymnasium's ``P``, with the negated rewards as costs."""
    records = []
    state = action = 0  # for the message, wherever the error is met
    try:
        n_states = len(lists)
        n_actions = len(lists[0])
        for state in range(n_states):
            # A state with too few actions fails here, and one with too many below.
            for action in range(max(n_actions, len(lists[state]))):
                for probability, next_state, reward, terminated in lists[state][action]:
                    cost = 0.0 - reward  # -reward would make -0.0
                    records.append((state, action, probability, next_state, cost, bool(terminated)))
        columns = np.array(records, dtype=np.float64).reshape(-1, len(Outcomes._fields)).T
    except (TypeError, ValueError, LookupError) as error:
        raise ValueError(
            f"P[{state}][{action}] must be a list of (probability, next_state, reward, "
            f"terminated): {error!r}"
        ) from None

    states, actions, probabilities, next_states, costs, terminals = columns
    is_stray = ~np.isin(next_states, np.arange(n_states)) | (actions >= n_actions)
    if is_stray.any():
        state, action, _, next_state, _, _ = records[is_stray.argmax()]
        raise ValueError(
            f"P[{state}][{action}] leads to {next_state}, but P has states 0 to {n_states - 1} and "
            f"actions 0 to {n_actions - 1}"
        )
    table = Outcomes(
        state=states.astype(np.int64),
        action=actions.astype(np.int64),
        probability=probabilities,
        next_state=next_states.astype(np.int64),
        cost=costs,
        terminal=terminals.astype(bool),
    )
    return Model(table, n_states, n_actions)


def validated(model: Model) -> Outcomes:
    """Its outcomes sorted by row, without those that cannot happen, each row summing to 1."""
    table, n_states, n_actions = model
    check.integer("the number of states", n_states, most=check.MAX_STATES)
    check.integer("the number of actions", n_actions)
    rows = table.state * n_actions + table.action

    is_improper = ~(table.probability >= 0)  # negative, or NaN
    if is_improper.any():
        first = is_improper.argmax()
        raise ValueError(
            f"{_row_name(rows[first], n_actions)} of transitions holds {table.probability[first]}; "
            "probabilities must be in [0, 1]"
        )
    is_finite = np.isfinite(table.cost)
    if not is_finite.all():
        first = is_finite.argmin()
        raise ValueError(
            f"{_row_name(rows[first], n_actions)} of costs holds {table.cost[first]}; "
            "costs must be finite"
        )
    sums = np.asarray(np.bincount(rows, table.probability, n_states * n_actions), dtype=float)
    sums_to_one = check.sums_to_one(sums)
    if not sums_to_one.all():
        row = int(sums_to_one.argmin())
        raise ValueError(
            f"{_row_name(row, n_actions)} of transitions sums to {sums[row]:.10g}; "
            "each row must sum to 1"
        )

    table = table._replace(probability=table.probability / sums[rows])
    order = np.argsort(rows, kind="stable")
    can_happen = table.probability[order] > 0
    return table.take(order[can_happen])


def _row_name(row: int, n_actions: int) -> str:
    if n_actions == 1:
        return f"row {row}"
    state, action = divmod(row, n_actions)
    return f"row {state}, action {action}"


def _sparse_matrices(value: object) -> "list[sparray]":
    """The scipy matrices in ``value``, one for each action. There are none if it is dense."""
    items = list(value) if isinstance(value, Sequence) else [value]
    if all(hasattr(item, "tocoo") for item in items):
        return items
    return []


def _dense_entries(transitions: Matrices, has_actions: bool) -> _Entries:
    dense = check.floats("transitions", transitions)
    n_axes = 3 if has_actions else 2
    if dense.ndim != n_axes or dense.shape[0] != dense.shape[-1] or dense.size == 0:
        raise _shape_error(dense.shape, has_actions)
    _check_size(int(np.count_nonzero(dense)))
    index = np.nonzero(dense)
    return _Entries(dense.shape, index, dense[index])


def _sparse_entries(matrices: "list[sparray]", has_actions: bool) -> _Entries:
    shapes = [matrix.shape for matrix in matrices]
    n_states = check.integer("the number of states", shapes[0][0], most=check.MAX_STATES)
    n_actions = len(matrices) if has_actions else 1
    if shapes != [(n_states, n_states)] * n_actions:
        raise _shape_error(shapes, has_actions)
    _check_size(sum(matrix.nnz for matrix in matrices))

    parts = [matrix.tocoo() for matrix in matrices]
    state = np.concatenate([part.row for part in parts]).astype(np.int64)
    next_state = np.concatenate([part.col for part in parts]).astype(np.int64)
    probability = check.floats("transitions", np.concatenate([part.data for part in parts]))
    if not has_actions:
        return _Entries((n_states, n_states), (state, next_state), probability)
    action = np.repeat(np.arange(n_actions), [len(part.data) for part in parts])
    return _Entries((n_states, n_actions, n_states), (state, action, next_state), probability)


def _shape_error(found: object, has_actions: bool) -> ValueError:
    wanted = "(states, states)"
    if has_actions:
        wanted = "(states, actions, states), or be one sparse (states, states) matrix per action"
    return ValueError(f"transitions must have shape {wanted}, got {found}")


def _check_size(n_outcomes: int) -> None:
    check.integer("the number of possible transitions", n_outcomes, 0, check.MAX_OUTCOMES)


def _terminal_flags(terminal: ArrayLike | None, entries: _Entries) -> Bools:
    """Whether each entry ends the episode, from a flag for each state or for each transition."""
    if terminal is None:
        return np.zeros(len(entries.state), dtype=bool)
    flags = check.finite("terminal", terminal)
    by_state = (entries.n_states,)
    if flags.shape not in (by_state, entries.shape) or not np.isin(flags, (0, 1)).all():
        raise ValueError(
            f"terminal must be booleans of shape {by_state} or {entries.shape}, got {flags.shape}"
        )
    if flags.shape == by_state:
        return flags[entries.next_state].astype(bool)
    return flags[entries.index].astype(bool)


def _cost_index(cost_shape: tuple[int, ...], entries: _Entries) -> tuple[Ints, ...]:
    """Where each entry's cost is, in an array that has the leading axes of ``transitions``."""
    allowed = [entries.shape[:n_axes] for n_axes in range(1, len(entries.shape) + 1)]
    if cost_shape not in allowed:
        shapes = " or ".join(map(str, allowed))
        raise ValueError(f"costs must have shape {shapes}, got {cost_shape}")
    return entries.index[: len(cost_shape)]


def _dense_costs(costs: Matrices, entries: _Entries) -> Floats:
    dense = check.floats("costs", costs)
    return dense[_cost_index(dense.shape, entries)]


def _sparse_costs(matrices: "list[sparray]", entries: _Entries) -> Floats:
    square = (entries.n_states, entries.n_states)
    if [matrix.shape for matrix in matrices] != [square] * entries.n_actions:
        raise ValueError(f"sparse costs must match the shape of transitions, {entries.shape}")
    costs = np.zeros(len(entries.state))
    for action, matrix in enumerate(matrices):
        taken = np.flatnonzero(entries.action == action)
        if taken.size:
            costs[taken] = np.ravel(matrix.tocsr()[entries.state[taken], entries.next_state[taken]])
    return costs


def _with_drawn_costs(table: Outcomes, law: CostLaw, entries: _Entries) -> Outcomes:
    """Split each outcome into one for each cost that it may pay."""
    values = check.finite("the values of costs", law.values)
    probabilities = check.distribution("the probabilities of costs", law.probabilities)
    if values.shape[-1:] != probabilities.shape[-1:]:
        raise ValueError(
            f"the values and probabilities of costs must agree in their last axis, got shapes "
            f"{values.shape} and {probabilities.shape}"
        )
    values, probabilities = np.broadcast_arrays(values, probabilities)
    index = _cost_index(values.shape[:-1], entries)
    n_costs = values.shape[-1]
    _check_size(len(table.state) * n_costs)
    split = table.take(np.repeat(np.arange(len(table.state)), n_costs))
    return split._replace(
        probability=split.probability * probabilities[index].ravel(), cost=values[index].ravel()
    )
