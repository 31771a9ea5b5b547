"""The compiled loop: a fixed number of lanes, each taking the next episode when its own is over.

In plain Python it would be::

    while some episode is running or waiting:
        start a waiting episode in each idle lane
        while too few lanes are idle to be worth refilling:
            step every lane
        write each lane's totals to its episode's row of the table

One program serves every block, budget and replay, since it can be stopped after any step and go on.
The user's functions keep their own precision. Totals are kept in double precision, as in the plain
run, so call these under ``jax.enable_x64``.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from evaluators.collect.jax.signals import SignalArguments, TracedSignal
from evaluators.simulators.jax.dynamics import Dynamics, EpisodeState, Fault, StepResult
from evaluators.tracing.rows import fill_idle_rows, select_rows, zero_rows, zeros
from evaluators.tracing.traced import Traced, Tree

#: In place of a `Fault`, for a step whose signal is not finite, or not in its range.
BAD_VALUE = -1

# A refill computes a start for every lane, so it waits until one lane in this many is idle.
_LANES_PER_IDLE_LANE = 8
_COLUMNS_BEFORE_TOTALS = 3


class Program(NamedTuple):
    """The user's code. The loop is compiled once for each of these, whatever its constants."""

    dynamics: Dynamics
    policy: Traced
    signals: tuple[TracedSignal, ...]


class Rules(NamedTuple):
    """What a block is to run. These are all arrays, so that new values compile nothing.

    Attributes
    ----------
    env_seeds, policy_seeds, n_episodes
        The words of the episodes' seeds, of which the first ``n_episodes`` are to be run.
    steps, time_limit, threshold
        An episode is stopped after ``steps``, is truncated after ``time_limit``, and is stopped if
        it is sure to end below ``threshold``.
    discounts, most_to_pay
        By age: the discount, and the most that the first signal can still pay.
    ranges, tolerated
        For each signal, the range of a step's value, and the same with room for rounding.
    """

    env_seeds: ArrayLike
    policy_seeds: ArrayLike
    n_episodes: ArrayLike
    steps: ArrayLike
    time_limit: ArrayLike
    threshold: ArrayLike
    discounts: ArrayLike
    most_to_pay: ArrayLike
    ranges: ArrayLike
    tolerated: ArrayLike


class LaneStates(NamedTuple):
    """A row for each lane. ``totals`` and ``values`` have an array for each signal."""

    place: jax.Array  # of its episode in the block
    running: jax.Array
    policy_seed: jax.Array
    episode: EpisodeState
    observation: Tree
    totals: tuple[jax.Array, ...]
    # The rest are of its latest step.
    action: Tree
    reward: jax.Array
    values: tuple[jax.Array, ...]
    terminated: jax.Array
    truncated: jax.Array
    fault: jax.Array


class LoopState(NamedTuple):
    """A block in progress.

    Attributes
    ----------
    table
        A row for each episode: its length, terminated, truncated, and then its totals.
    started, transitions
        How many episodes have begun, and how many steps they have taken in all.
    """

    lanes: LaneStates
    table: jax.Array
    started: jax.Array
    transitions: jax.Array


def initial_state(program: Program, width: int, capacity: int) -> LoopState:
    """``width`` idle lanes, and an empty table for ``capacity`` episodes."""
    step = zero_rows(program.dynamics.step_shapes._replace(info={}), width)
    by_signal = tuple(zeros((width,), np.float64) for _ in program.signals)
    lanes = LaneStates(
        place=jax.device_put(np.full(width, capacity)),  # past the table's end, so never recorded
        running=zeros((width,), bool),
        policy_seed=step.episode.seed,
        episode=step.episode,
        observation=step.observation,
        totals=by_signal,
        action=zero_rows(program.policy.result_shapes, width),
        reward=step.reward,
        values=by_signal,
        terminated=step.terminated,
        truncated=step.truncated,
        fault=step.fault,
    )
    table = zeros((capacity, _COLUMNS_BEFORE_TOTALS + len(program.signals)), np.float64)
    return LoopState(lanes, table, started=zeros((), np.int64), transitions=zeros((), np.int64))


@jax.jit
def run(program: Program, rules: Rules, state: LoopState, budget: ArrayLike) -> LoopState:
    """Go on until all episodes are over, a step has a fault, or the next would pass ``budget``."""

    def can_refill(state: LoopState) -> jax.Array:
        width = state.lanes.running.size
        idle = width - state.lanes.running.sum()
        return (state.started < rules.n_episodes) & (idle * _LANES_PER_IDLE_LANE >= width)

    def can_step(state: LoopState) -> jax.Array:
        running = state.lanes.running.sum()
        return (running > 0) & (state.transitions + running <= budget)

    def keeps_stepping(state: LoopState) -> jax.Array:
        return can_step(state) & ~can_refill(state) & ~state.lanes.fault.any()

    def has_work(state: LoopState) -> jax.Array:
        return (can_step(state) | can_refill(state)) & ~state.lanes.fault.any()

    def one_round(state: LoopState) -> LoopState:
        state = _refill(program, rules, state)
        state = jax.lax.while_loop(keeps_stepping, partial(_step, program, rules), state)
        return _record(state)

    return jax.lax.while_loop(has_work, one_round, state)


def _refill(program: Program, rules: Rules, state: LoopState) -> LoopState:
    """Start the next episodes in the idle lanes."""
    lanes = state.lanes
    idle = ~lanes.running
    places = state.started + jnp.cumsum(idle) - 1
    starting = idle & (places < rules.n_episodes)
    env_seeds = jnp.take(rules.env_seeds, places, axis=0, mode="clip")
    episode, observation = program.dynamics.start.for_each(env_seeds)
    fresh = lanes._replace(
        place=places,
        running=starting,
        policy_seed=jnp.take(rules.policy_seeds, places, axis=0, mode="clip"),
        episode=episode,
        observation=observation,
        totals=tuple(map(jnp.zeros_like, lanes.totals)),
        terminated=jnp.zeros_like(starting),
        truncated=jnp.zeros_like(starting),
    )
    lanes = select_rows(starting, fresh, lanes)
    return state._replace(lanes=lanes, started=state.started + starting.sum())


def _step(program: Program, rules: Rules, state: LoopState) -> LoopState:
    """Take one step in each running lane."""
    lanes = state.lanes
    episode, observation = fill_idle_rows(lanes.running, (lanes.episode, lanes.observation))
    action = program.policy.for_each(observation, lanes.policy_seed, episode.age)
    # The condition always holds. Without a branch, XLA would work the env's step out again for each
    # array that is made from it.
    result: StepResult = jax.lax.cond(
        state.started > 0,
        lambda: program.dynamics.step.for_each(episode, action),
        lambda: zero_rows(program.dynamics.step_shapes, lanes.running.size),
    )

    arguments = SignalArguments.of(observation, action, result)
    values, fault = _read_signals(program, rules, arguments, result.fault)
    discount = jnp.take(rules.discounts, lanes.episode.age, mode="clip")
    totals = tuple(
        signal.add(total, value, discount)
        for signal, total, value in zip(program.signals, lanes.totals, values, strict=True)
    )

    age = result.episode.age
    truncated = result.truncated | (age >= rules.time_limit)
    highest_total = totals[0] + jnp.take(rules.most_to_pay, age, mode="clip")
    is_cut = (age >= rules.steps) | (highest_total < rules.threshold)
    stepped = lanes._replace(
        running=~(result.terminated | truncated | is_cut),
        episode=result.episode,
        observation=result.observation,
        totals=totals,
        action=action,
        reward=result.reward,
        values=values,
        terminated=result.terminated,
        truncated=truncated,
        fault=fault,
    )
    return state._replace(
        lanes=select_rows(lanes.running, stepped, lanes),
        transitions=state.transitions + lanes.running.sum(),
    )


def _read_signals(
    program: Program, rules: Rules, arguments: SignalArguments, fault: jax.Array
) -> tuple[tuple[jax.Array, ...], jax.Array]:
    """Each signal's values, and each lane's fault with any bad value added."""
    values = []
    for index, signal in enumerate(program.signals):
        value = signal.values(arguments)
        least, most = jnp.asarray(rules.tolerated)[index]
        is_good = (least <= value) & (value <= most)
        fault = jnp.where(~is_good & (fault == Fault.NONE), BAD_VALUE, fault)
        # What only rounding took out of its range is put back. A bad value is kept for the message.
        low, high = jnp.asarray(rules.ranges)[index]
        values.append(jnp.where(is_good, jnp.clip(value, low, high), value))
    return tuple(values), fault


def _record(state: LoopState) -> LoopState:
    """Write every lane to the table. An episode that is still running is written again later."""
    lanes = state.lanes
    columns = (lanes.episode.age, lanes.terminated, lanes.truncated, *lanes.totals)
    rows = jnp.stack(columns, axis=1, dtype=np.float64)
    return state._replace(table=state.table.at[lanes.place].set(rows, mode="drop"))
