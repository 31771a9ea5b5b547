"""`DeviceEngine`: blocks of episodes, through the compiled loop."""

import math
import threading
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise

import jax
import loky
import numpy as np

from evaluators.collect.blocks import Advance, Block, Episodes, Moment, Played, Schedule, Watcher
from evaluators.collect.jax import loop
from evaluators.collect.jax.loop import BAD_VALUE, Lanes, Program, Progress, Rules
from evaluators.collect.task import Task
from evaluators.collect.tracks import Track
from evaluators.data.events import NO, YES
from evaluators.data.ranges import loosened
from evaluators.seeding.seeds import seed_columns, seeds_of
from evaluators.simulators.base import Copies
from evaluators.simulators.blame import blame
from evaluators.simulators.jax.dynamics import Fault
from evaluators.simulators.jax.env import JaxEnv, on_host
from evaluators.tracing.keys import words
from mcp_gym.aliases import Floats

_EPISODES_A_LANE = 64  # in the largest piece, so that its last long episodes idle few lanes
_FIRST_EPISODES_A_LANE = 8
_MOST_PIECES = 32  # of that size, in a block
_STEPS_A_CALL = 1024  # between which a run can be stopped
_FEWEST_AGES = 1024
_LARGEST = np.finfo(np.float64).max


class DeviceEngine:
    copies: Copies | None = None
    worst: Sequence[Played] = ()

    def __init__(
        self, task: Task, env: JaxEnv, program: Program, width: int, time_limit: int | None
    ) -> None:
        self._task, self._env, self._program = task, env, program
        self._width, self._time_limit = width, time_limit
        self._capacity = _EPISODES_A_LANE * width
        # One loop keeps an accelerator busy, but little more than one core of a CPU.
        self._loops = loky.cpu_count() if jax.default_backend() == "cpu" else 1
        self.schedule = Schedule(_FIRST_EPISODES_A_LANE * width, 3, _MOST_PIECES * self._capacity)
        self._discounts, self._rests = _by_age(task)

    def run(
        self,
        seed: int,
        block: Block,
        advance: Advance,
        watcher: Watcher | None = None,
        watched: Collection[int] = (),
    ) -> Episodes:
        """A ``watcher`` needs a block of one episode."""
        parts: list[Episodes] = []
        pieces, stop = self._pieces(block), threading.Event()
        if block.budget is not None or min(len(pieces), self._loops) == 1:
            for piece in pieces:
                if block.budget is not None:
                    spent = sum(part.transitions for part in parts)
                    piece = piece._replace(budget=block.budget - spent)
                parts.append(self._run_piece(seed, piece, stop, watcher))
                advance(piece.size)
            return Episodes.joined(parts)
        with ThreadPoolExecutor(self._loops) as threads:
            try:
                for part in threads.map(lambda piece: self._run_piece(seed, piece, stop), pieces):
                    parts.append(part)
                    advance(len(part.sums))
            finally:
                stop.set()  # after an error or Ctrl-C, the others give up
        return Episodes.joined(parts)

    def _pieces(self, block: Block) -> list[Block]:
        """Even parts that each fit the table, in whole rounds of the lanes and of the loops."""
        rounds = math.ceil(block.size / self._width)
        count = math.ceil(rounds / _EPISODES_A_LANE)
        if block.budget is None:
            count = min(math.ceil(count / self._loops) * self._loops, rounds)
        edges = [min(rounds * part // count * self._width, block.size) for part in range(count + 1)]
        return [
            block._replace(first=block.first + begin, size=end - begin)
            for begin, end in pairwise(edges)
        ]

    def _run_piece(
        self, seed: int, piece: Block, stop: threading.Event, watcher: Watcher | None = None
    ) -> Episodes:
        budget = math.inf if piece.budget is None else piece.budget
        with jax.enable_x64(True):
            advanced = partial(
                loop.advanced, self._program, jax.device_put(self._rules(seed, piece))
            )
            progress = loop.beginning(self._program, self._width, self._capacity)
            if watcher is not None:
                progress = self._watched(advanced, progress, watcher)
            while not stop.is_set():
                allowed = min(int(progress.taken) + _STEPS_A_CALL * self._width, budget)
                progress = advanced(progress, np.int64(allowed))
                self._refuse_faults(progress.lanes, seed, piece)
                is_running = np.asarray(progress.lanes.running).any()
                if allowed == budget or (int(progress.started) == piece.size and not is_running):
                    break
        return self._episodes(np.asarray(progress.table)[: piece.size], int(progress.taken))

    def _rules(self, seed: int, block: Block) -> Rules:
        columns = seed_columns(seed, block.stream, block.first, block.size)
        env_seeds, policy_seeds = np.zeros((2, self._capacity, 2), np.uint32)
        env_seeds[: block.size], policy_seeds[: block.size] = words(columns[0]), words(columns[1])
        ranges = [track.cost_range for track in compiled_tracks(self._task)]
        return Rules(
            env_seeds,
            policy_seeds,
            count=np.int64(block.size),
            steps=np.int64(block.steps),
            time_limit=np.int64(self._time_limit or block.steps + 1),
            threshold=np.float64(-math.inf if block.threshold is None else block.threshold),
            discounts=self._discounts,
            rests=self._rests,
            ranges=np.array(ranges, np.float64),
            tolerated=np.clip([loosened(item) for item in ranges], -_LARGEST, _LARGEST),
        )

    def _episodes(self, table: Floats, taken: int) -> Episodes:
        lengths, terminated, truncated, sums, *compiled = table.T.copy()
        others = [
            np.where(terminated, YES, NO) if track.is_termination else compiled.pop(0)
            for track in self._task.others
        ]
        ended = (terminated != 0) | (self._task.episodic & (truncated != 0))
        states = np.zeros(len(sums), np.int32)
        rows = np.reshape(others, (len(others), len(sums)))
        return Episodes(sums, lengths.astype(np.int32), ended, states, taken, rows)

    def _refuse_faults(self, lanes: Lanes, seed: int, block: Block) -> None:
        faulty = np.flatnonzero(np.asarray(lanes.fault))
        if not faulty.size:
            return
        lane = _lane(lanes, faulty[np.asarray(lanes.place)[faulty].argmin()])
        try:
            if lane.fault != BAD_VALUE:
                raise Fault(int(lane.fault)).error(lane.action)
            for track, value in zip(compiled_tracks(self._task), lane.values, strict=True):
                if track.when is None:
                    track.into_range(float(value))
                elif math.isnan(value):
                    raise ValueError(f"cannot tell whether {track.reader.words}, since it is NaN")
        except ValueError as error:
            (seeds,) = seeds_of(seed, block.stream, block.first + int(lane.place), 1)
            blame(error, seeds, int(lane.episode.age) - 1)
            raise
        raise AssertionError("the loop stopped at a value that is in its range")

    def _watched(
        self, advanced: Callable[..., Progress], progress: Progress, watcher: Watcher
    ) -> Progress:
        """Run a step at a time. It is the same program, so it rounds in the same way."""
        progress = advanced(progress, np.int64(0))
        before = _lane(progress.lanes, 0)
        while before.running and not before.fault:
            progress = advanced(progress, np.int64(before.episode.age + 1))
            lane = _lane(progress.lanes, 0)
            moment = Moment(
                place=0,
                observation=_plain(before.observation),
                fresh=bool(before.episode.age == 0),
                mask=None,
                action=_plain(lane.action),
                values=list(map(float, lane.values)),
                following=_plain(lane.observation),
                reward=float(lane.reward),
                terminated=bool(lane.terminated),
                truncated=bool(lane.truncated),
                info={},
            )
            watcher(moment, partial(self._picture, progress.lanes))
            before = lane
        return progress

    def _picture(self, lanes: Lanes) -> Floats | None:
        with jax.enable_x64(self._program.dynamics.step.code.double_precision):
            return self._env.picture(jax.tree.map(lambda rows: rows[0], lanes.episode))


def compiled_tracks(task: Task) -> list[Track]:
    """The loop tells of termination anyway, so asking for that does not change its program."""
    return [track for track in task.tracks if not track.is_termination]


def _by_age(task: Task) -> tuple[Floats, Floats]:
    """`Rules.discounts` and `Rules.rests`, at a length that few horizons change."""
    outlook, ages = task.outlook(task.longest), np.arange(task.longest + 1)
    padding = max(2 ** task.longest.bit_length(), _FEWEST_AGES) - len(ages)
    rests = outlook.ceiling(0.0, ages, 0)
    return np.pad(outlook.discount, (0, padding)), np.pad(rests, (0, padding))


def _lane(lanes: Lanes, index: int) -> Lanes:
    """One lane on the host, without the env's own state."""
    shown = lanes._replace(episode=lanes.episode._replace(state=None))
    lane: Lanes = on_host(jax.tree.map(lambda rows: np.asarray(rows)[index], shown))
    return lane


def _plain(value: object) -> object:
    return value.item() if isinstance(value, np.generic) else value
