"""`DeviceEngine`: blocks of episodes, through the compiled loop.

A block is cut into *pieces* that each fit the loop's table. On a CPU, each core runs one at a time.
"""

import math
import sys
import threading
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise

import jax
import loky
import numpy as np

from evaluators.collect.blocks import (
    Advance,
    Block,
    EpisodeRecord,
    Episodes,
    Schedule,
    StepRecord,
    Watcher,
)
from evaluators.collect.jax import loop
from evaluators.collect.jax.loop import BAD_VALUE, LaneStates, LoopState, Program, Rules
from evaluators.collect.task import Task
from evaluators.collect.tracks import Track
from evaluators.data.events import NO, YES
from evaluators.data.ranges import loosened
from evaluators.seeding.seeds import seed_columns, seeds_of
from evaluators.simulators.base import Copies
from evaluators.simulators.errors import name_episode
from evaluators.simulators.jax.dynamics import Fault
from evaluators.simulators.jax.env import JaxEnv, to_numpy
from evaluators.tracing.keys import seed_words
from mcp_gym.aliases import Array, Floats

# A piece ends with its few longest episodes, and many idle lanes. A long piece wastes less on that.
_MOST_EPISODES_PER_LANE = 64
_FIRST_EPISODES_PER_LANE = 8  # in the first block
_BLOCK_GROWTH = 3
_MOST_PIECES_PER_BLOCK = 32

_STEPS_PER_CALL = 1024  # Ctrl-C cannot stop a call, so each is kept short
_FEWEST_AGES = 1024  # in the tables by age, so that all short horizons share one program


class DeviceEngine:
    """Runs a task whose env, policy and signals are all in ``program``."""

    # Episodes are independent by construction, so there is nothing for later checks to look at.
    copies: Copies | None = None
    worst: Sequence[EpisodeRecord] = ()

    def __init__(
        self, task: Task, env: JaxEnv, program: Program, width: int, time_limit: int | None
    ) -> None:
        self._task = task
        self._env = env
        self._program = program
        self._width = width
        self._time_limit = time_limit
        self._capacity = _MOST_EPISODES_PER_LANE * width
        # One loop keeps an accelerator busy, but little more than one core of a CPU.
        self._n_threads = loky.cpu_count() if jax.default_backend() == "cpu" else 1
        self._discounts, self._most_to_pay = _tables_by_age(task)
        self.schedule = Schedule(
            smallest=_FIRST_EPISODES_PER_LANE * width,
            growth=_BLOCK_GROWTH,
            largest=_MOST_PIECES_PER_BLOCK * self._capacity,
        )

    def run(
        self,
        seed: int,
        block: Block,
        advance: Advance,
        watcher: Watcher | None = None,
        watched: Collection[int] = (),
    ) -> Episodes:
        """Run a block. With a ``watcher`` it must be of one episode."""
        pieces = self._pieces(block)
        if block.budget is None and len(pieces) > 1 and self._n_threads > 1:
            return self._run_in_threads(seed, pieces, advance)
        parts: list[Episodes] = []
        for piece in pieces:
            if block.budget is not None:
                spent = sum(part.transitions for part in parts)
                piece = piece._replace(budget=block.budget - spent)
            parts.append(self._run_piece(seed, piece, watcher=watcher))
            advance(piece.size)
        return Episodes.joined(parts)

    def _run_in_threads(self, seed: int, pieces: list[Block], advance: Advance) -> Episodes:
        parts = []
        stop = threading.Event()
        with ThreadPoolExecutor(self._n_threads) as threads:
            try:
                for part in threads.map(partial(self._run_piece, seed, stop=stop), pieces):
                    parts.append(part)
                    advance(len(part.sums))
            finally:
                stop.set()  # after an error or Ctrl-C, the others give up
        return Episodes.joined(parts)

    def _pieces(self, block: Block) -> list[Block]:
        """Even parts that each fit the table, and give every lane as many episodes."""
        per_lane = math.ceil(block.size / self._width)
        n_pieces = math.ceil(per_lane / _MOST_EPISODES_PER_LANE)
        if block.budget is None:  # give every thread as many pieces, if there are enough episodes
            per_thread = math.ceil(n_pieces / self._n_threads)
            n_pieces = min(per_thread * self._n_threads, per_lane)
        starts = [self._width * (per_lane * piece // n_pieces) for piece in range(n_pieces)]
        return [
            block._replace(first=block.first + begin, size=end - begin)
            for begin, end in pairwise([*starts, block.size])
        ]

    def _run_piece(
        self,
        seed: int,
        piece: Block,
        watcher: Watcher | None = None,
        stop: threading.Event | None = None,
    ) -> Episodes:
        budget = math.inf if piece.budget is None else piece.budget
        with jax.enable_x64(True):
            rules = jax.device_put(self._rules(seed, piece))
            state = loop.initial_state(self._program, self._width, self._capacity)
            if watcher is not None:
                state = self._run_watched(rules, state, watcher)
            while stop is None or not stop.is_set():
                allowed = min(int(state.transitions) + _STEPS_PER_CALL * self._width, budget)
                state = loop.run(self._program, rules, state, np.int64(allowed))
                self._raise_any_fault(state.lanes, seed, piece)
                all_started = int(state.started) == piece.size
                any_running = np.asarray(state.lanes.running).any()
                if allowed == budget or (all_started and not any_running):
                    break
        return self._episodes(np.asarray(state.table)[: piece.size], int(state.transitions))

    def _rules(self, seed: int, piece: Block) -> Rules:
        env_seeds, policy_seeds, *_ = seed_columns(seed, piece.stream, piece.first, piece.size)
        unused_rows = [(0, self._capacity - piece.size), (0, 0)]
        never_truncates = piece.steps + 1
        ranges = [track.cost_range for track in compiled_tracks(self._task)]
        largest = sys.float_info.max  # so that infinity is outside even an unbounded range
        return Rules(
            env_seeds=np.pad(seed_words(env_seeds), unused_rows),
            policy_seeds=np.pad(seed_words(policy_seeds), unused_rows),
            n_episodes=np.int64(piece.size),
            steps=np.int64(piece.steps),
            time_limit=np.int64(self._time_limit or never_truncates),
            threshold=np.float64(-math.inf if piece.threshold is None else piece.threshold),
            discounts=self._discounts,
            most_to_pay=self._most_to_pay,
            ranges=np.array(ranges, np.float64),
            tolerated=np.clip([loosened(bounds) for bounds in ranges], -largest, largest),
        )

    def _episodes(self, table: Floats, transitions: int) -> Episodes:
        """Read the loop's table."""
        lengths, terminated, truncated, sums, *other_totals = table.T.copy()
        others = np.empty((len(self._task.others), len(table)))
        for row, track in enumerate(self._task.others):
            if track.is_termination:
                others[row] = np.where(terminated, YES, NO)
            else:
                others[row] = other_totals.pop(0)
        ended = terminated.astype(bool)
        if self._task.episodic:
            ended |= truncated.astype(bool)
        return Episodes(
            sums=sums,
            lengths=lengths.astype(np.int32),
            ended=ended,
            states=np.zeros(len(table), np.int32),
            transitions=transitions,
            others=others,
        )

    def _raise_any_fault(self, lanes: LaneStates, seed: int, piece: Block) -> None:
        """Raise the error of the earliest episode that has a fault, with its seed and step."""
        faulty = np.flatnonzero(np.asarray(lanes.fault))
        if faulty.size == 0:
            return
        earliest = faulty[np.asarray(lanes.place)[faulty].argmin()]
        lane = _one_lane(lanes, earliest)
        error = self._error_in(lane)
        (seeds,) = seeds_of(seed, piece.stream, piece.first + int(lane.place), 1)
        name_episode(error, seeds, int(lane.episode.age) - 1)
        raise error

    def _error_in(self, lane: LaneStates) -> ValueError:
        if lane.fault != BAD_VALUE:
            return Fault(int(lane.fault)).error(lane.action)
        for track, value in zip(compiled_tracks(self._task), lane.values, strict=True):
            if track.when is None:
                try:
                    track.into_range(float(value))
                except ValueError as error:
                    return error
            elif math.isnan(value):
                return ValueError(f"cannot tell whether {track.reader.words}, since it is NaN")
        raise AssertionError("the loop stopped at a value that is in its range")

    def _run_watched(self, rules: Rules, state: LoopState, watcher: Watcher) -> LoopState:
        """Run one episode a step at a time. It is the same program, so it rounds alike."""
        state = loop.run(self._program, rules, state, np.int64(0))  # starts it, and takes no step
        before = _one_lane(state.lanes, 0)
        while before.running and not before.fault:
            state = loop.run(self._program, rules, state, np.int64(before.episode.age + 1))
            after = _one_lane(state.lanes, 0)
            step_record = StepRecord(
                place=0,
                observation=_python_scalar(before.observation),
                fresh=bool(before.episode.age == 0),
                mask=None,
                action=_python_scalar(after.action),
                values=list(map(float, after.values)),
                following=_python_scalar(after.observation),
                reward=float(after.reward),
                terminated=bool(after.terminated),
                truncated=bool(after.truncated),
                info={},
            )
            watcher(step_record, partial(self._picture, state.lanes))
            before = after
        return state

    def _picture(self, lanes: LaneStates) -> Array | None:
        """A drawing of the first lane, made in the env's own precision."""
        with jax.enable_x64(self._program.dynamics.step.code.double_precision):
            return self._env.picture(jax.tree.map(lambda rows: rows[0], lanes.episode))


def compiled_tracks(task: Task) -> list[Track]:
    """The signals that the loop must read. It reports termination without being asked."""
    return [track for track in task.tracks if not track.is_termination]


def _tables_by_age(task: Task) -> tuple[Floats, Floats]:
    """`Rules.discounts` and `Rules.most_to_pay`."""
    outlook = task.outlook(task.longest)
    ages = np.arange(task.longest + 1)
    most_to_pay = outlook.ceiling(0.0, ages, 0)
    # A new length is a new program, so it is rounded up to a power of two.
    length = max(2 ** task.longest.bit_length(), _FEWEST_AGES)
    padding = (0, length - len(ages))
    return np.pad(outlook.discount, padding), np.pad(most_to_pay, padding)


def _one_lane(lanes: LaneStates, index: int) -> LaneStates:
    """One lane's row as numpy's values, without the env's own state."""
    shown = lanes._replace(episode=lanes.episode._replace(state=None))
    lane: LaneStates = to_numpy(jax.tree.map(lambda rows: np.asarray(rows)[index], shown))
    return lane


def _python_scalar(value: object) -> object:
    """A numpy scalar as Python's, which is how the plain run records it. Any other is unchanged."""
    return value.item() if isinstance(value, np.generic) else value
