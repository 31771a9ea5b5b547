"""`Backlog`: the blocks that one job has yet to run, and the pieces of them that are done.

Timing decides where a block is cut and where each piece runs, never what the block holds.
"""

import math
import time
import warnings
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from typing import NamedTuple

import cloudpickle

from evaluators.collect import pool
from evaluators.collect.blocks import Advance, Block, Episodes
from evaluators.collect.checks.trials import Trial
from evaluators.collect.checks.witness import Caution, Disagreement
from evaluators.collect.errands import DIFFERENT, Reply
from evaluators.collect.job import Job, Part, Telling
from evaluators.results.collection import Engine, Supply

WorkersOption = int | Executor | None


class Round(NamedTuple):
    """Blocks that can run side by side. ``ahead`` more episodes are expected to follow."""

    blocks: list[Block]
    ahead: int
    deliver: Callable[[Block, Episodes], None]


class Piece(NamedTuple):
    """Some consecutive ``episodes`` of a block, or all of them."""

    block: Block
    episodes: Block


class Unfit(Exception):
    """Workers cannot run this job as this process does."""


class Backlog:
    """One job's work.

    Attributes
    ----------
    workers
        As the user gave them, or 1 once the job is to stay in this process.
    asked
        Whether the user asked for workers. If so, this process only checks what they send.
    used
        Whether any episode has come from a worker.
    waiting
        The pieces that nobody has begun. This process takes from the front, and workers from the
        back.
    replies
        What workers have sent, and this process has yet to check.
    challenges
        Episodes that ran here, and are ready for a worker to repeat.
    """

    def __init__(
        self, job: Job, workers: WorkersOption, advance: Advance, forget: Callable[[], None]
    ) -> None:
        """``forget`` drops whatever has been saved of the job's episodes."""
        self.job, self._advance, self._forget = job, advance, forget
        self.workers = workers if _may_move(job, workers) else 1
        self.asked = self.workers not in (None, 1)
        self.used = False
        self.began = time.monotonic()
        self._payload: bytes | None = None
        self._timed_seconds, self._timed_episodes = 0.0, 0
        self._extremes: dict[tuple[int, int], float] = {}
        self._unproved: dict[tuple[int, int], Telling] = {}
        self.challenges: list[Trial] = []
        self.follow(iter(()))

    def follow(self, rounds: Iterator[Round]) -> None:
        """Drop what is unfinished, and work through these."""
        self._rounds, self._round = rounds, Round([], 0, lambda block, episodes: None)
        self.waiting: deque[Piece] = deque()
        self.replies: deque[tuple[Piece, Reply]] = deque()
        self._unchecked: list[tuple[Block, Part]] = []
        self._parts: dict[Block, list[Part]] = defaultdict(list)
        self._undelivered = 0

    def refill(self) -> bool:
        """Begin the next round if this one is done. Return whether there is work."""
        while not self._undelivered:
            following = next(self._rounds, None)
            if following is None:
                return False
            self._round, self._undelivered = following, len(following.blocks)
            self.waiting.extend(Piece(block, block) for block in following.blocks)
        return True

    @property
    def is_timed(self) -> bool:
        return self._timed_episodes > 0

    @property
    def pace(self) -> float:
        """The seconds of an episode, as seen so far, or else as the trials suggest."""
        if self.is_timed:
            return self._timed_seconds / self._timed_episodes
        return self.job.expected_pace

    @property
    def episodes_waiting(self) -> int:
        return sum(piece.episodes.size for piece in self.waiting)

    @property
    def episodes_ahead(self) -> int:
        return self.episodes_waiting + self._round.ahead

    @property
    def is_mid_block(self) -> bool:
        """Whether this process has run episodes that it has yet to check, on envs still open."""
        return bool(self._unchecked)

    def size_of_cut(self, piece: Piece, wanted: float) -> int:
        """The number of a piece's episodes, nearest to ``wanted``, that can run by themselves."""
        size, least = piece.episodes.size, self.job.smallest_piece(piece.block)
        count = max(round(min(wanted, size)), least)
        return count if count <= size - least else size

    def take_last(self, count: int) -> Piece:
        block, episodes = self.waiting.pop()
        kept, taken = episodes.cut(episodes.size - count)
        if kept.size:
            self.waiting.append(Piece(block, kept))
        return Piece(block, taken)

    def put_back(self, piece: Piece) -> None:
        self.waiting = deque(sorted([*self.waiting, piece], key=lambda item: item.episodes.first))

    def run_here(self, wanted: float) -> None:
        """Run about this many of the first waiting episodes. They are checked by `settle`."""
        block, episodes = piece = self.waiting.popleft()
        taken, kept = episodes.cut(self.size_of_cut(piece, wanted))
        if kept.size:
            self.waiting.appendleft(Piece(block, kept))
        self._play(Piece(block, taken))

    @property
    def can_settle(self) -> bool:
        """Whether this process has run all that it will of a block."""
        if not self._unchecked:
            return False
        return not self.waiting or self.waiting[0].block != self._unchecked[0][0]

    def settle(self) -> None:
        """Check the episodes that ran here, on the envs that ran them."""
        block, parts = self._unchecked[0][0], [part for _, part in self._unchecked]
        self._unchecked = []
        self.job.check(parts)
        for part in parts:
            for episode in self.job.telling(part):
                if episode.extreme > self._extremes.get(episode.kind, -math.inf):
                    self._extremes[episode.kind] = episode.extreme
                    self._unproved[episode.kind] = episode
            self._keep(block, part)

    def accept_reply(self) -> None:
        piece, reply = self.replies[0]
        if reply.part is None:
            if reply.raised:
                self.job.run(piece.episodes)  # so that the error is raised here, with its traceback
                raise Unfit(f"a worker failed where this process did not, with {reply.raised}")
            self.replies.popleft()
            self._play(piece)  # a check failed there, and only this process can say what follows
            self.settle()
            return
        if reply.worst and not self.job.repeats(*reply.worst):
            raise Unfit(DIFFERENT)
        self.replies.popleft()
        self.used = True
        self._time(reply.part)
        self._advance(piece.episodes.size)
        self._keep(piece.block, reply.part)

    @property
    def has_challenge(self) -> bool:
        """Whether one of the most telling episodes that ran here has yet to go to a worker."""
        return bool(self._unproved) and self.workers != 1

    def record_challenges(self) -> None:
        episodes = {(e.part.block, e.place): e for e in self._unproved.values()}.values()
        self.challenges += [self.job.recorded(item.part, item.place) for item in episodes]
        self._unproved = {}

    def payload(self) -> bytes:
        if self._payload is None:
            try:
                self._payload = cloudpickle.dumps(self.job)
            except Exception as error:  # an object's own pickling may raise anything
                raise Unfit(f"the env or policy cannot be sent to workers ({error})") from error
        return self._payload

    def do_without_workers(self, reason: str) -> None:
        if self.asked:
            if self.used:  # so that a resumed run does not take what they ran
                self._forget()
            raise ValueError(
                f"{reason}; pass workers=1, or a function that builds the env as you mean it"
            )
        if self.used:  # what they ran so far cannot be trusted either
            raise Disagreement(Caution.NO_WORKERS)
        self.workers = 1

    def _play(self, piece: Piece) -> None:
        try:
            part = self.job.play(piece.episodes, self._advance)
        except Disagreement as disagreement:
            disagreement.transitions += sum(p.episodes.transitions for _, p in self._unchecked)
            raise
        self._unchecked.append((piece.block, part))
        self._time(part)
        if self.workers is None:
            pool.POOL.note_work(part.seconds)

    def _time(self, part: Part) -> None:
        self._timed_seconds += part.seconds
        self._timed_episodes += part.block.size

    def _keep(self, block: Block, part: Part) -> None:
        parts = self._parts[block]
        parts.append(part)
        if sum(item.block.size for item in parts) == block.size:
            self._undelivered -= 1
            self._round.deliver(block, self.job.joined(self._parts.pop(block)))


def _may_move(job: Job, workers: WorkersOption) -> bool:
    collection = job.collection
    if workers == 1:
        return False
    if not collection.reproducible:
        if workers is not None:
            warnings.warn(
                "the episodes cannot be reproduced, so no worker could show that it runs the same "
                "ones; they run in this process",
                stacklevel=6,
            )
        return False
    if isinstance(workers, Executor):
        return True
    if collection.engine is Engine.COMPILED:  # it has its own threads
        return False
    if workers is None and (collection.supply is Supply.GIVEN or not pool.spare_cores()):
        return False
    if device := job.accelerator():
        if workers is not None:
            warnings.warn(
                f"the policy or the env is on {device}, and each worker would put a copy there, so "
                "the episodes run in this process; move it to the CPU to use workers",
                stacklevel=6,
            )
        return False
    return True
