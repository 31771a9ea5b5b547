"""`Backlog`: the blocks that one job has yet to run, and the pieces of them that are done."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import cloudpickle

from evaluators.collect.blocks import Advance, Block, Episodes
from evaluators.collect.checks.rechecks import Caution, Disagreement
from evaluators.collect.checks.trials import Trial
from evaluators.collect.job import Extreme, Job, Part
from evaluators.collect.workers.option import WorkersOption, may_use_workers
from evaluators.collect.workers.pool import POOL
from evaluators.collect.workers.remote import SEES_OTHER_CODE, Reply, failed_only_there


class Round(NamedTuple):
    """Blocks that can run side by side, and the function that takes each one's checked episodes.

    ``ahead`` more episodes are expected in later rounds.
    """

    blocks: list[Block]
    deliver: Callable[[Block, Episodes], None]
    ahead: int = 0


class Piece(NamedTuple):
    """Some consecutive ``episodes`` of a ``block``, or all of them."""

    block: Block
    episodes: Block


class WorkersUnfit(Exception):
    """Workers cannot run this job as this process does."""


class Backlog:
    """One job's work.

    A piece waits, is run here or by a worker, and is checked here. A block is delivered once all
    its pieces are checked.

    Parameters
    ----------
    advance
        Is told of finished episodes.
    forget
        Drops whatever has been saved of the job's episodes.

    Attributes
    ----------
    workers
        As the user gave them, or 1 once the job is to stay in this process.
    used_workers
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
        self, job: Job, workers: WorkersOption, *, advance: Advance, forget: Callable[[], None]
    ) -> None:
        self.job = job
        self.workers = workers if may_use_workers(job, workers) else 1
        self.used_workers = False
        self.created_at = time.monotonic()
        self.challenges: list[Trial] = []
        self._advance = advance
        self._forget = forget
        self._pickled_job: bytes | None = None
        self._timed_seconds = 0.0
        self._timed_episodes = 0
        # By `Extreme.kind`: the highest score here so far, and its episode until that is recorded.
        self._top_scores: dict[tuple[int, int], float] = {}
        self._new_extremes: dict[tuple[int, int], Extreme] = {}
        self.follow(iter(()))

    @property
    def may_use_workers(self) -> bool:
        return self.workers != 1

    @property
    def must_use_workers(self) -> bool:
        """Whether the user asked for workers. If so, this process only checks what they send."""
        return self.workers not in (None, 1)

    # The queue.

    def follow(self, rounds: Iterator[Round]) -> None:
        """Drop what is unfinished, and work through these."""
        self.waiting: deque[Piece] = deque()
        self.replies: deque[tuple[Piece, Reply]] = deque()
        self._rounds = rounds
        self._round = Round([], deliver=lambda block, episodes: None)
        self._undelivered = 0
        self._unchecked: list[tuple[Block, Part]] = []  # all of one block
        self._checked: dict[Block, list[Part]] = defaultdict(list)

    def refill(self) -> bool:
        """Begin the next round if this one is done. Return whether there is work."""
        while not self._undelivered:
            following = next(self._rounds, None)
            if following is None:
                return False
            self._round = following
            self._undelivered = len(following.blocks)
            self.waiting.extend(Piece(block, block) for block in following.blocks)
        return True

    def size_of_cut(self, piece: Piece, wanted: float) -> int:
        """The number of a piece's episodes, nearest to ``wanted``, that can run by themselves."""
        size = piece.episodes.size
        least = self.job.smallest_piece(piece.block)
        count = max(round(min(wanted, size)), least)
        return count if size - count >= least else size

    def take_first(self, count: int) -> Piece:
        block, episodes = self.waiting.popleft()
        taken, kept = episodes.cut(count)
        if kept.size:
            self.waiting.appendleft(Piece(block, kept))
        return Piece(block, taken)

    def take_last(self, count: int) -> Piece:
        block, episodes = self.waiting.pop()
        kept, taken = episodes.cut(episodes.size - count)
        if kept.size:
            self.waiting.append(Piece(block, kept))
        return Piece(block, taken)

    def put_back(self, work: Piece | Trial) -> None:
        """Take back a piece or a challenge that a worker has not done."""
        if isinstance(work, Piece):
            pieces = sorted([*self.waiting, work], key=lambda piece: piece.episodes.first)
            self.waiting = deque(pieces)
        else:
            self.challenges.append(work)

    # How long it will take.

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
        """Those that wait, and those of later rounds."""
        return self.episodes_waiting + self._round.ahead

    # Running episodes in this process.

    def run_here(self, wanted: float) -> None:
        """Run about this many of the first waiting episodes, and leave them for `check_here`."""
        self._play(self.take_first(self.size_of_cut(self.waiting[0], wanted)))

    @property
    def has_unchecked(self) -> bool:
        """Whether this process has run episodes that it must check before it closes their envs."""
        return bool(self._unchecked)

    @property
    def is_due_for_check(self) -> bool:
        """Whether this process has run all that it will of a block."""
        if not self._unchecked:
            return False
        block, _ = self._unchecked[0]
        return not self.waiting or self.waiting[0].block != block

    def check_here(self) -> None:
        """Check the episodes that ran here, on the envs that ran them."""
        block, _ = self._unchecked[0]
        parts = [part for _, part in self._unchecked]
        self._unchecked = []
        self.job.check(parts)
        for part in parts:
            for extreme in self.job.extremes(part):
                if extreme.score > self._top_scores.get(extreme.kind, -math.inf):
                    self._top_scores[extreme.kind] = extreme.score
                    self._new_extremes[extreme.kind] = extreme
            self._keep(block, part)

    # Working with workers.

    def pickled_job(self) -> bytes:
        if self._pickled_job is None:
            try:
                self._pickled_job = cloudpickle.dumps(self.job)
            except Exception as error:  # an object's own pickling may raise anything
                raise WorkersUnfit(
                    f"the env or policy cannot be sent to workers ({error})"
                ) from error
        return self._pickled_job

    def check_reply(self) -> None:
        """Check the first reply and keep its episodes. If this raises, the reply stays queued."""
        piece, reply = self.replies[0]
        if reply.error:
            self.job.run(piece.episodes)  # so that the error is raised here, with its traceback
            raise WorkersUnfit(failed_only_there(reply.error))
        if reply.extremes and not self.job.repeats(*reply.extremes):
            raise WorkersUnfit(SEES_OTHER_CODE)
        self.replies.popleft()
        if reply.part is None:  # a check failed there, and only this process can say what follows
            self._play(piece)
            self.check_here()
            return
        self.used_workers = True
        self._time(reply.part)
        self._advance(piece.episodes.size)
        self._keep(piece.block, reply.part)

    def drop_replies(self) -> None:
        """Let the pieces of all unchecked replies wait again."""
        while self.replies:
            piece, _ = self.replies.pop()
            self.put_back(piece)

    @property
    def has_new_extremes(self) -> bool:
        """Whether one of the most extreme episodes that ran here has yet to become a challenge."""
        return bool(self._new_extremes)

    def record_challenges(self) -> None:
        # One episode may be the extreme of several kinds.
        distinct = {(item.part.block, item.place): item for item in self._new_extremes.values()}
        self.challenges += [self.job.recorded(item.part, item.place) for item in distinct.values()]
        self._new_extremes = {}

    def do_without_workers(self, reason: str) -> None:
        """Stay in this process from now on. It is an error if the user asked for workers."""
        if self.must_use_workers:
            if self.used_workers:  # so that a resumed run does not take what they ran
                self._forget()
            raise ValueError(
                f"{reason}; pass workers=1, or a function that builds the env as you mean it"
            )
        if self.used_workers:  # what they ran so far cannot be trusted either
            raise Disagreement(Caution.NO_WORKERS)
        self.workers = 1

    def _play(self, piece: Piece) -> None:
        try:
            part = self.job.play(piece.episodes, self._advance)
        except Disagreement as disagreement:
            for _, earlier in self._unchecked:
                disagreement.transitions += earlier.episodes.transitions
            raise
        self._unchecked.append((piece.block, part))
        self._time(part)
        if self.workers is None:
            POOL.note_work(part.seconds)

    def _time(self, part: Part) -> None:
        self._timed_seconds += part.seconds
        self._timed_episodes += part.block.size

    def _keep(self, block: Block, part: Part) -> None:
        """Keep a checked part, and deliver its block if that is now whole."""
        parts = self._checked[block]
        parts.append(part)
        if sum(item.block.size for item in parts) == block.size:
            del self._checked[block]
            self._undelivered -= 1
            self._round.deliver(block, self.job.joined(parts))
