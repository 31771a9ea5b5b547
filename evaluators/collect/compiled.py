"""The compiled path: episodes of a finite cost process, with no env and no policy to call.

Each draw is a hash of (seed, episode, step), so an episode is the same in any block, on any
number of threads, and wherever it is stopped.
"""

import math
from typing import Any

import numpy as np

from evaluators.collect.blocks import Block, Episodes
from evaluators.collect.task import Task
from evaluators.data.events import NO, YES
from evaluators.seeding.noise import GOLDEN, mixed
from evaluators.seeding.seeds import stream_key
from mcp_gym import sampling
from mcp_gym.aliases import Ints
from mcp_gym.compilation import compiled, in_threads

_WIDTH = 256  # episodes advanced together, so that their reads of memory overlap
_WORTH_A_THREAD = 400_000  # steps
_MOST_PIECES = 64
# Episodes are an odd stride apart, longer than any episode can be.
_STRIDE = np.uint64(int(GOLDEN) * 0x2545F491 % 2**64)
_U = np.uint64
_pick, _mixed = compiled(sampling.pick), compiled(mixed)


@compiled
def _bits(counter: Any) -> Any:
    return _mixed(counter) >> _U(64 - sampling.BITS)


@compiled
def _simulate(
    origin: Any, starts: Any, moves: Any, ceilings: Any, limits: Any, out: Any, path: Any
) -> int:
    """Fill ``out`` with episodes, and ``path`` with the outcomes of a single one."""
    start_column, start_shift, start_threshold, start_outcomes, first_states = starts
    column, shift, threshold, outcomes, following, cost, terminal = moves
    discount, rows, rest, ahead = ceilings
    cut_below, budget, can_end = limits
    sums, lengths, ended, states = out
    episode, state = np.empty(_WIDTH, np.uint64), np.empty(_WIDTH, np.uint64)
    total, drawn, taken = np.empty(_WIDTH), np.empty(_WIDTH, np.uint64), 0
    steps, cutting = len(discount) - 1, cut_below > -math.inf
    for first in range(0, len(sums), _WIDTH):
        live = min(_WIDTH, len(sums) - first)
        for i in range(live):
            episode[i], total[i] = first + i, 0.0
            bits = _bits(origin + episode[i] * _STRIDE)
            start = _pick(start_column, start_shift, start_threshold, start_outcomes, _U(0), bits)
            state[i] = first_states[start]
        age = 0
        while live and age < steps and taken + live <= budget:
            weight, counter = discount[age], origin + _U(age + 1) * GOLDEN
            age, taken = age + 1, taken + live
            beyond, later, floor = ahead[rows[age]], discount[age], cut_below - rest[age]
            # Short loops with no branches keep many reads of memory in flight at once.
            for i in range(live):
                drawn[i] = _bits(counter + episode[i] * _STRIDE)
            for i in range(live):
                drawn[i] = _pick(column, shift, threshold, outcomes, state[i], drawn[i])
            for i in range(live):
                state[i] = following[drawn[i]]
                total[i] += weight * cost[drawn[i]]
            if len(path):
                path[age - 1] = drawn[0]
            for i in range(live - 1 if can_end or cutting else -1, -1, -1):
                over = can_end and terminal[drawn[i]]
                if over or (cutting and total[i] + later * beyond[state[i]] < floor):
                    mine, live = episode[i], live - 1
                    sums[mine], lengths[mine] = total[i], age
                    ended[mine], states[mine] = over, state[i]
                    episode[i], state[i], total[i] = episode[live], state[live], total[live]
        for i in range(live):
            sums[episode[i]], lengths[episode[i]], states[episode[i]] = total[i], age, state[i]
    return taken


def run_block(task: Task, seed: int, block: Block, path: Ints | None = None) -> Episodes:
    """Run a block on all cores. For a block of one episode, ``path`` receives its outcomes."""
    chain, result = task.chain, Episodes.blank(block.size, len(task.others))
    assert chain is not None
    sampler, first_states = chain.initial_sampler
    table = chain.outcomes
    # Unsigned indices spare the check for negative ones.
    starts = (*map(_unsigned, sampler), _unsigned(first_states))
    moves = (
        *map(_unsigned, chain.sampler),
        _unsigned(table.next_state),
        table.cost,
        table.terminal,
    )
    outlook = task.outlook(block.steps)
    ceilings = (outlook.discount, outlook.rows, outlook.rest, outlook.ahead)
    cut_below = -math.inf if block.threshold is None else block.threshold
    can_end = task.target.remainder.steps.ending is not None
    limits = (cut_below, 2**62 if block.budget is None else block.budget, can_end)
    base = stream_key(seed, block.stream)

    def simulate(begin: int, end: int) -> int:
        origin = np.uint64((base + (block.first + begin) * int(_STRIDE)) % 2**64)
        out = tuple(array[begin:end] for array in result[:4])
        trace = np.zeros(0, np.int64) if path is None else path
        return _simulate(origin, starts, moves, ceilings, limits, out, trace)

    pieces = min(block.size * block.steps // _WORTH_A_THREAD, block.size // _WIDTH, _MOST_PIECES)
    taken = in_threads(simulate, block.size, pieces if block.budget is None else 1)
    result.others[:] = np.where(result.ended, YES, NO)  # termination is the only other signal here
    return result._replace(transitions=sum(taken))


def _unsigned(array: Ints) -> Any:
    view = array.view(f"u{array.itemsize}")
    view.flags.writeable = False  # one signature, whether or not the array was frozen
    return view
