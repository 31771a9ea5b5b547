"""One flat table of outcomes, read and validated from users' matrices or Gymnasium's ``P``."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mcp_gym import checks as check
from mcp_gym.aliases import Array, Bools, Floats, Ints


class Outcomes(NamedTuple):
    """Every transition that can happen. One next state may appear twice, with different costs."""

    state: Ints
    action: Ints
    probability: Floats
    next_state: Ints
    cost: Floats
    terminal: Bools

    def take(self, index: Array) -> "Outcomes":
        columns: list[Any] = [column[index] for column in self]
        return Outcomes(*columns)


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


def from_matrices(
    transitions: Any, costs: Any, terminal: Any, *, actions: bool
) -> tuple[Outcomes, int, int]:
    """Return the outcomes and the numbers of states and actions."""
    shape, (state, action, following), probability = _entries(transitions, actions)
    index = (state, action, following) if actions else (state, following)
    shape = shape if actions else (shape[0], shape[2])
    ends = np.zeros(len(state), dtype=bool)
    if terminal is not None:
        flags = check.finite("terminal", terminal)
        if flags.shape not in (shape[:1], shape) or not np.isin(flags, (0, 1)).all():
            raise ValueError(
                f"terminal must be booleans of shape {shape[:1]} or {shape}, got {flags.shape}"
            )
        ends = (flags[following] if flags.ndim == 1 else flags[index]) != 0
    table = Outcomes(state, action, probability, following, np.zeros(len(state)), ends)
    if isinstance(costs, CostLaw):
        table = _with_drawn_costs(table, costs, shape, index)
    else:
        table = table._replace(cost=_fixed_costs(costs, shape, index))
    return table, shape[0], shape[1] if actions else 1


def from_lists(model: Any) -> tuple[Outcomes, int, int]:
    """Read ``model[state][action] = [(probability, next_state, reward, terminated), ...]``."""
    rows = []
    state = action = 0
    try:
        n_states, n_actions = len(model), len(model[0])
        for state in range(n_states):
            for action in range(max(n_actions, len(model[state]))):
                rows += [
                    (state, action, p, following, 0.0 - reward, bool(done))
                    for p, following, reward, done in model[state][action]
                ]
        columns = np.array(rows, dtype=np.float64).reshape(-1, 6).T
    except (TypeError, ValueError, LookupError) as error:
        raise ValueError(
            f"P[{state}][{action}] must be a list of (probability, next_state, reward, "
            f"terminated): {error!r}"
        ) from None
    known = np.isin(columns[3], np.arange(n_states)) & (columns[1] < n_actions)
    if not known.all():
        state, action, _, following, _, _ = rows[int(np.argmin(known))]
        raise ValueError(
            f"P[{state}][{action}] leads to {following}, but P has states 0 to {n_states - 1} and "
            f"actions 0 to {n_actions - 1}"
        )
    states, taken, next_states = columns[[0, 1, 3]].astype(np.int64)
    table = Outcomes(states, taken, columns[2], next_states, columns[4], columns[5] != 0)
    return table, n_states, n_actions


def validated(table: Outcomes, n_states: int, n_actions: int) -> Outcomes:
    """Sort by row, drop what cannot happen, and make each row sum to 1."""
    check.integer("the number of states", n_states, most=check.MAX_STATES)
    check.integer("the number of actions", n_actions)

    def refuse(row: int, problem: str) -> ValueError:
        action = f", action {row % n_actions}" if n_actions > 1 else ""
        return ValueError(f"row {row // n_actions}{action} of {problem}")

    rows = table.state * n_actions + table.action
    for i in np.flatnonzero(~(table.probability >= 0))[:1]:
        value = table.probability[i]
        raise refuse(rows[i], f"transitions holds {value}; probabilities must be in [0, 1]")
    for i in np.flatnonzero(~np.isfinite(table.cost))[:1]:
        raise refuse(rows[i], f"costs holds {table.cost[i]}; costs must be finite")
    sums = np.bincount(rows, table.probability, n_states * n_actions)
    for i in np.flatnonzero(~check.sums_to_one(sums))[:1]:
        raise refuse(int(i), f"transitions sums to {sums[i]:.10g}; each row must sum to 1")
    order = np.argsort(rows, kind="stable")
    table = table._replace(probability=table.probability / sums[rows])
    return table.take(order[table.probability[order] > 0])


def _sparse_layers(value: Any) -> list[Any]:
    """The scipy matrices in ``value``, one per action; none if it is dense."""
    layers = list(value) if isinstance(value, Sequence) else [value]
    return layers if all(hasattr(layer, "tocoo") for layer in layers) else []


def _entries(transitions: Any, actions: bool) -> tuple[tuple[int, ...], tuple[Ints, ...], Floats]:
    wanted = (
        "(states, actions, states), or be one sparse (states, states) matrix per action"
        if actions
        else "(states, states)"
    )
    if layers := _sparse_layers(transitions):
        size = check.integer("the number of states", layers[0].shape[0], most=check.MAX_STATES)
        if any(layer.shape != (size, size) for layer in layers) or (
            len(layers) > 1 and not actions
        ):
            raise ValueError(
                f"transitions must have shape {wanted}, got {[layer.shape for layer in layers]}"
            )
        _check_size(sum(layer.nnz for layer in layers))
        parts = [layer.tocoo() for layer in layers]
        index = (
            np.concatenate([part.row for part in parts]).astype(np.int64),
            np.repeat(np.arange(len(parts)), [len(part.data) for part in parts]),
            np.concatenate([part.col for part in parts]).astype(np.int64),
        )
        values = check.floats("transitions", np.concatenate([part.data for part in parts]))
        return (size, len(parts), size), index, values
    dense = check.floats("transitions", transitions)
    if dense.ndim != 2 + actions or dense.shape[0] != dense.shape[-1] or not dense.size:
        raise ValueError(f"transitions must have shape {wanted}, got {dense.shape}")
    _check_size(int(np.count_nonzero(dense)))
    dense = dense if actions else dense[:, None]
    nonzero = np.nonzero(dense)
    return dense.shape, nonzero, dense[nonzero]


def _check_size(outcomes: int) -> None:
    check.integer("the number of possible transitions", outcomes, 0, check.MAX_OUTCOMES)


def _check_axes(found: tuple[int, ...], shape: tuple[int, ...]) -> None:
    allowed = [shape[:n] for n in range(1, len(shape) + 1)]
    if found not in allowed:
        raise ValueError(f"costs must have shape {' or '.join(map(str, allowed))}, got {found}")


def _fixed_costs(costs: Any, shape: tuple[int, ...], index: tuple[Ints, ...]) -> Floats:
    if layers := _sparse_layers(costs):
        per_action = shape[1] if len(shape) == 3 else 1
        if [layer.shape for layer in layers] != [(shape[0], shape[0])] * per_action:
            raise ValueError(f"sparse costs must match the shape of transitions, {shape}")
        result = np.zeros(len(index[0]))
        for action, layer in enumerate(layers):
            mine = np.flatnonzero(index[1] == action) if per_action > 1 else slice(None)
            if result[mine].size:
                result[mine] = np.ravel(layer.tocsr()[index[0][mine], index[-1][mine]])
        return result
    dense = check.floats("costs", costs)
    _check_axes(dense.shape, shape)
    return dense[index[: dense.ndim]]


def _with_drawn_costs(
    table: Outcomes, law: CostLaw, shape: tuple[int, ...], index: tuple[Ints, ...]
) -> Outcomes:
    values = check.finite("the values of costs", law.values)
    chances = check.distribution("the probabilities of costs", law.probabilities)
    if values.shape[-1:] != chances.shape[-1:]:
        raise ValueError(
            f"the values and probabilities of costs must agree in their last axis, got shapes "
            f"{values.shape} and {chances.shape}"
        )
    values, chances = np.broadcast_arrays(values, chances)
    _check_axes(values.shape[:-1], shape)
    _check_size(len(table.state) * values.shape[-1])
    where = index[: values.ndim - 1]
    repeated = table.take(np.repeat(np.arange(len(table.state)), values.shape[-1]))
    return repeated._replace(
        probability=repeated.probability * chances[where].ravel(), cost=values[where].ravel()
    )
