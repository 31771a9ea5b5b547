"""The compiled loop: a fixed number of lanes, each taking the next episode when its own is over.

One program serves every block, budget and replay, since it can be stopped after any step and go on.
The user's functions keep their own precision. Totals are kept in double precision, as in the plain
run, so call these under ``jax.enable_x64``.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from evaluators.collect.jax.signals import Reading, arguments
from evaluators.simulators.jax.dynamics import Dynamics, Episode
from evaluators.tracing.rows import blank, chosen, zeros
from evaluators.tracing.traced import Traced, Tree

#: The fault of a step whose signal is not finite, or not in its range.
BAD_VALUE = -1
_IDLE_PARTS = 8  # lanes are refilled when one in this many is idle, since that resets them all


class Program(NamedTuple):
    dynamics: Dynamics
    policy: Traced
    readings: tuple[Reading, ...]


class Rules(NamedTuple):
    """What a block is to run.

    Attributes
    ----------
    env_seeds, policy_seeds, count
        The words of the episodes' seeds, of which the first ``count`` are to be run.
    steps, time_limit, threshold
        An episode is stopped after ``steps``, is truncated after ``time_limit``, and is stopped if
        it is sure to end below ``threshold``.
    discounts, rests
        By age: the discount, and the most that the first signal can still pay.
    ranges, tolerated
        For each signal, the range of a step's value, and the same with room for rounding.
    """

    env_seeds: ArrayLike
    policy_seeds: ArrayLike
    count: ArrayLike  # type: ignore[assignment]
    steps: ArrayLike
    time_limit: ArrayLike
    threshold: ArrayLike
    discounts: ArrayLike
    rests: ArrayLike
    ranges: ArrayLike
    tolerated: ArrayLike


class Lanes(NamedTuple):
    """A row for each lane: its episode's place in the block, its totals, and its latest step."""

    place: jax.Array
    running: jax.Array
    policy_seed: jax.Array
    episode: Episode
    observation: Tree
    totals: tuple[jax.Array, ...]
    action: Tree
    reward: jax.Array
    values: tuple[jax.Array, ...]
    terminated: jax.Array
    truncated: jax.Array
    fault: jax.Array


class Progress(NamedTuple):
    """A block in progress.

    ``table`` has a row for each episode: its length, terminated, truncated, and then its totals.
    """

    lanes: Lanes
    table: jax.Array
    started: jax.Array
    taken: jax.Array


def beginning(program: Program, width: int, capacity: int) -> Progress:
    """Idle lanes, and an empty table."""

    rows = partial(blank, width=width)
    stepped, signals = program.dynamics.step.result, len(program.readings)
    lanes = Lanes(
        place=jax.device_put(np.full(width, capacity)),
        running=rows(stepped.terminated),
        policy_seed=rows(stepped.episode.seed),
        episode=rows(stepped.episode),
        observation=rows(stepped.observation),
        totals=(zeros((width,), np.float64),) * signals,
        action=rows(program.policy.result),
        reward=rows(stepped.reward),
        values=(zeros((width,), np.float64),) * signals,
        terminated=rows(stepped.terminated),
        truncated=rows(stepped.truncated),
        fault=rows(stepped.fault),
    )
    none = zeros((), np.int64)
    return Progress(lanes, zeros((capacity, 3 + signals), np.float64), none, none)


@jax.jit
def advanced(program: Program, rules: Rules, progress: Progress, budget: ArrayLike) -> Progress:
    """Go on until all episodes are over, a step has a fault, or the next would pass ``budget``."""

    def can_refill(now: Progress) -> jax.Array:
        idle = now.lanes.running.size - now.lanes.running.sum()
        return (now.started < rules.count) & (idle * _IDLE_PARTS >= now.lanes.running.size)

    def can_step(now: Progress) -> jax.Array:
        running = now.lanes.running.sum()
        return (running > 0) & (now.taken + running <= budget)

    def while_sound(
        wanted: Callable[[Progress], jax.Array], work: Callable[[Progress], Progress], now: Progress
    ) -> Progress:
        return jax.lax.while_loop(lambda it: wanted(it) & ~it.lanes.fault.any(), work, now)

    def one_round(now: Progress) -> Progress:
        now = _refilled(program, rules, now)
        step = partial(_stepped, program, rules)
        return _tabulated(while_sound(lambda it: can_step(it) & ~can_refill(it), step, now))

    return while_sound(lambda it: can_step(it) | can_refill(it), one_round, progress)


def _refilled(program: Program, rules: Rules, progress: Progress) -> Progress:
    lanes = progress.lanes
    idle = ~lanes.running
    places = progress.started + jnp.cumsum(idle) - 1
    starts = idle & (places < rules.count)
    env_seeds, policy_seeds = (
        jnp.take(seeds, places, axis=0, mode="clip")
        for seeds in (rules.env_seeds, rules.policy_seeds)
    )
    episode, observation = program.dynamics.start.for_each(env_seeds)
    fresh = lanes._replace(
        place=places,
        running=starts,
        policy_seed=policy_seeds,
        episode=episode,
        observation=observation,
        totals=tuple(map(jnp.zeros_like, lanes.totals)),
        terminated=jnp.zeros_like(starts),
        truncated=jnp.zeros_like(starts),
    )
    lanes = chosen(starts, fresh, lanes)
    return progress._replace(lanes=lanes, started=progress.started + starts.sum())


def _stepped(program: Program, rules: Rules, progress: Progress) -> Progress:
    lanes = progress.lanes
    # Idle lanes step too. A finished episode may have no next step, so they copy a running one.
    inputs = lanes.episode, lanes.observation
    running_one = jax.tree.map(lambda rows: rows[jnp.argmax(lanes.running)][None], inputs)
    episode, observation = chosen(lanes.running, inputs, running_one)
    action = program.policy.for_each(observation, lanes.policy_seed, episode.age)
    # The condition always holds. Without a branch, XLA would work the env's step out again for each
    # array that is made from it.
    stepped = jax.lax.cond(
        progress.started > 0,
        lambda: program.dynamics.step.for_each(episode, action),
        lambda: blank(program.dynamics.step.result, len(lanes.place)),
    )
    discount = jnp.take(rules.discounts, lanes.episode.age, mode="clip")
    ranges, tolerated = jnp.asarray(rules.ranges), jnp.asarray(rules.tolerated)
    values, totals, fault = [], [], stepped.fault
    for index, reading in enumerate(program.readings):
        value = reading.values(*arguments(observation, action, stepped))
        is_good = (tolerated[index, 0] <= value) & (value <= tolerated[index, 1])
        fault = jnp.where(is_good | (fault != 0), fault, BAD_VALUE)
        values.append(jnp.where(is_good, jnp.clip(value, *ranges[index]), value))
        totals.append(reading.added(lanes.totals[index], values[-1], discount))
    age = stepped.episode.age
    truncated = stepped.truncated | (age >= rules.time_limit)
    misses_tail = totals[0] + jnp.take(rules.rests, age, mode="clip") < rules.threshold
    following = lanes._replace(
        running=~(stepped.terminated | truncated | (age >= rules.steps) | misses_tail),
        episode=stepped.episode,
        observation=stepped.observation,
        totals=tuple(totals),
        action=action,
        reward=stepped.reward,
        values=tuple(values),
        terminated=stepped.terminated,
        truncated=truncated,
        fault=fault,
    )
    taken = progress.taken + lanes.running.sum()
    return progress._replace(lanes=chosen(lanes.running, following, lanes), taken=taken)


def _tabulated(progress: Progress) -> Progress:
    lanes = progress.lanes
    columns = lanes.episode.age, lanes.terminated, lanes.truncated, *lanes.totals
    rows = jnp.stack(columns, axis=1, dtype=np.float64)
    return progress._replace(table=progress.table.at[lanes.place].set(rows, mode="drop"))
