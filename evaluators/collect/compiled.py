"""The compiled path: episodes of a finite cost process, with no env and no policy to call.

Each draw is a hash of (seed, episode, step), so an episode is the same in any block, on any
number of threads, and wherever it is stopped.
"""

import math
from typing import NamedTuple

import numpy as np

from evaluators.collect.blocks import Block, Episodes
from evaluators.collect.task import Task
from evaluators.data.events import NO, YES
from evaluators.seeding.noise import GOLDEN, mixed
from evaluators.seeding.seeds import stream_key
from mcp_gym import sampling
from mcp_gym.aliases import Array, Bools, Floats, Ints
from mcp_gym.compilation import compiled, in_threads

_WIDTH = 256  # episodes advanced together, so that their reads of memory overlap
_WORTH_A_THREAD = 400_000  # steps
_MOST_PIECES = 64
_NO_BUDGET = 2**62
_ONLY_ROW = np.uint64(0)  # of the table of starts
# The counters of episodes are an odd stride apart, longer than any episode can be.
_STRIDE = np.uint64(int(GOLDEN) * 0x2545F491 % 2**64)

_pick = compiled(sampling.pick)
_mixed = compiled(mixed)


class _Chain(NamedTuple):
    """A cost process as arrays. ``starts`` and ``moves`` are the tables of `sampling.pick`."""

    starts: tuple[Ints, ...]
    first_states: Ints
    moves: tuple[Ints, ...]
    next_states: Ints
    costs: Floats
    terminal: Bools


class _Stops(NamedTuple):
    """When an episode stops. The arrays are those of `Outlook`."""

    discount: Floats
    rows: Ints
    rest: Floats
    ahead: Floats
    threshold: float
    budget: int
    can_terminate: bool


def run_block(task: Task, seed: int, block: Block, path: Ints | None = None) -> Episodes:
    """Run a block on all cores. For a block of one episode, ``path`` receives its outcomes."""
    chain = _chain_of(task)
    stops = _stops_of(task, block)
    outcomes = np.zeros(0, np.int64) if path is None else path
    result = Episodes.blank(block.size, len(task.others))
    columns = (result.sums, result.lengths, result.ended, result.states)
    key = stream_key(seed, block.stream)

    def simulate(begin: int, end: int) -> int:
        origin = np.uint64((key + (block.first + begin) * int(_STRIDE)) % 2**64)
        out = tuple(column[begin:end] for column in columns)
        return _simulate(origin, chain, stops, out, outcomes)

    pieces = 1  # a budget is spent in order
    if block.budget is None:
        worthwhile = block.size * block.steps // _WORTH_A_THREAD
        pieces = min(worthwhile, block.size // _WIDTH, _MOST_PIECES)
    transitions = sum(in_threads(simulate, block.size, pieces))
    result.others[:] = np.where(result.ended, YES, NO)  # termination is the only other signal here
    return result._replace(transitions=transitions)


def _chain_of(task: Task) -> _Chain:
    process = task.chain
    assert process is not None
    initial_sampler, first_states = process.initial_sampler
    return _Chain(
        starts=tuple(map(_unsigned, initial_sampler)),
        first_states=_unsigned(first_states),
        moves=tuple(map(_unsigned, process.sampler)),
        next_states=_unsigned(process.outcomes.next_state),
        costs=process.outcomes.cost,
        terminal=process.outcomes.terminal,
    )


def _stops_of(task: Task, block: Block) -> _Stops:
    outlook = task.outlook(block.steps)
    return _Stops(
        discount=outlook.discount,
        rows=outlook.rows,
        rest=outlook.rest,
        ahead=outlook.ahead,
        threshold=-math.inf if block.threshold is None else block.threshold,
        budget=_NO_BUDGET if block.budget is None else block.budget,
        can_terminate=task.target.remainder.steps.ending is not None,
    )


def _unsigned(array: Ints) -> Ints:
    """Unsigned indices spare numba its check for negative ones."""
    view = array.view(f"u{array.itemsize}")
    view.flags.writeable = False  # one signature, whether or not the array was frozen
    return view


@compiled
def _bits(counter: np.uint64) -> np.uint64:
    return _mixed(counter) >> np.uint64(64 - sampling.BITS)


@compiled
def _simulate(
    origin: np.uint64, chain: _Chain, stops: _Stops, out: tuple[Array, ...], path: Ints
) -> int:
    """Fill ``out`` with episodes, and ``path`` with the outcomes of a single one.

    ``origin`` is the first episode's counter. Returns the transitions taken.
    """
    # Unpacked once, so that the loops do not count references to the arrays.
    starts, first_states, moves, next_states, costs, terminal = chain
    start_column, start_shift, start_cutoff, start_outcomes = starts
    column, shift, cutoff, outcomes = moves
    discount, rows, rest, ahead, threshold, budget, can_terminate = stops
    sums, lengths, ended, states = out
    steps = len(discount) - 1
    cuts_short = threshold > -math.inf

    # The first `running` entries of these are the episodes in progress.
    place = np.empty(_WIDTH, np.uint64)
    state = np.empty(_WIDTH, np.uint64)
    total = np.empty(_WIDTH)
    drawn = np.empty(_WIDTH, np.uint64)
    transitions = 0
    for first in range(0, len(sums), _WIDTH):
        running = min(_WIDTH, len(sums) - first)
        for i in range(running):
            place[i] = first + i
            total[i] = 0.0
            bits = _bits(origin + place[i] * _STRIDE)
            start = _pick(start_column, start_shift, start_cutoff, start_outcomes, _ONLY_ROW, bits)
            state[i] = first_states[start]

        age = 0
        while running and age < steps and transitions + running <= budget:
            weight = discount[age]
            age += 1
            transitions += running
            counter = origin + np.uint64(age) * GOLDEN
            # Short loops with no branches keep many reads of memory in flight at once.
            for i in range(running):
                drawn[i] = _bits(counter + place[i] * _STRIDE)
            for i in range(running):
                drawn[i] = _pick(column, shift, cutoff, outcomes, state[i], drawn[i])
            for i in range(running):
                state[i] = next_states[drawn[i]]
                total[i] += weight * costs[drawn[i]]
            if len(path):
                path[age - 1] = drawn[0]
            if not (can_terminate or cuts_short):
                continue

            most_ahead = ahead[rows[age]]
            next_weight = discount[age]
            needed = threshold - rest[age]
            # Backwards, since the last entry moves into the place of one that stops.
            for i in range(running - 1, -1, -1):
                is_over = can_terminate and terminal[drawn[i]]
                if is_over or (
                    cuts_short and total[i] + next_weight * most_ahead[state[i]] < needed
                ):
                    sums[place[i]] = total[i]
                    lengths[place[i]] = age
                    ended[place[i]] = is_over
                    states[place[i]] = state[i]
                    running -= 1
                    place[i] = place[running]
                    state[i] = state[running]
                    total[i] = total[running]

        for i in range(running):
            sums[place[i]] = total[i]
            lengths[place[i]] = age
            states[place[i]] = state[i]
    return transitions
