"""Cutting a run into blocks, and deciding how far each block's episodes go.

Where an episode stops may depend on earlier episodes, because it stays an interval that holds its
full cost. Which episodes count never does.
"""

import math
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace

import numpy as np

from evaluators.bounds import binomial
from evaluators.rollouts.job import Block, Episodes, Job
from evaluators.rollouts.journal import Journal
from evaluators.rollouts.loop import run_block
from evaluators.rollouts.progress import Progress
from evaluators.rollouts.randomness import refuse_repeats
from evaluators.rollouts.workers import Workers
from evaluators.sample import CostSample, GrowingSample
from mcp_gym._checks import MAX_EPISODES
from mcp_gym._types import Floats

MAIN, PILOT = 0, 1
_SHARE_OF_WIDTH = 0.1  # truncation, relative to range/n or sd/√n: a few percent of any interval
_FORECAST_MARGIN = 1.5  # standard deviations by which the tail's threshold is set low
_PILOT_SHARE = 0.3  # of a budget, at the very most
_DEEPER = 0.03  # the chance that the tail holds more episodes than are run to the end
_OPENING = 40  # the episodes of each block that are compared with those of other blocks
_LARGEST_PILOT = 2**17


def truncation_steps(job: Job, episodes: int, sd: float, floor: float = 0.0) -> int:
    """The steps after which the unseen rest is a small share of the width that is within reach.

    ``floor`` is a part of the width that is known in advance.
    """
    remainder = job.target.remainder
    if math.isfinite(remainder.horizon) or remainder.gamma == 1:
        return job.longest
    states = np.arange(remainder.table.shape[2])
    unseen = float(np.diff(job.target.unseen(np.zeros_like(states), states), axis=0).max())
    if math.isinf(unseen):
        return job.longest
    low, high = job.target.total_range
    sd = max(sd, floor * math.sqrt(episodes)) if math.isfinite(floor) else sd
    return min(fading_steps(remainder.gamma, unseen, high - low, episodes, sd), job.longest)


def fading_steps(gamma: float, unseen: float, width: float, episodes: int, sd: float) -> int:
    """The same, for a future that spans ``unseen`` at the start and totals that span ``width``."""
    scale = min(unseen, width) if width > 0 else unseen
    tolerance = _SHARE_OF_WIDTH * max(scale / episodes, sd / math.sqrt(episodes))
    if gamma == 0 or tolerance >= unseen:
        return 1
    return math.ceil(math.log(tolerance / unseen) / math.log(gamma))


@dataclass(frozen=True)
class Tail:
    """The worst ``share`` of episodes is all that matters.

    If every measure is ``averaged`` over it, as CVaR is, the top of the range widens each bound.
    """

    share: float
    averaged: bool

    def threshold(self, lows: Floats, episodes: int, counted: int) -> float | None:
        """A forecast, on the low side, of the least cost that a bound will read.

        ``counted`` of the ``episodes`` to be certified are among the ``lows`` already.
        """
        read = min((binomial.most(episodes, self.share, _DEEPER) + 1) / episodes, 1.0)
        seen = len(lows)
        spread = math.sqrt(seen * read * (1 - read) * (1 - counted / episodes))
        rank = math.ceil(seen * read + _FORECAST_MARGIN * spread)
        threshold = (
            float(np.partition(lows, seen - rank)[seen - rank]) if rank < seen else -math.inf
        )
        return threshold if math.isfinite(threshold) else None


class Runner:
    """A growing sample of one job's episodes. Use it as a context manager."""

    def __init__(
        self,
        job: Job,
        seed: int,
        workers: int | Executor | None,
        truncation: int | None = None,
        tail: Tail | None = None,
        journal: Journal | None = None,
    ) -> None:
        self.job, self.seed, self.transitions = job, seed, 0
        self._truncation, self._tail, self._journal = truncation, tail, journal
        self._progress = Progress()
        self._workers = Workers(job, seed, workers, self._progress.advance)
        self._samples = {MAIN: GrowingSample(), PILOT: GrowingSample()}
        self._openings: deque[Floats] = deque(maxlen=8)
        self._blocks: list[Block] = []
        self._sd, self._least_size = 0.0, 0

    def __enter__(self) -> "Runner":
        return self

    def __exit__(self, kind: object, *details: object) -> None:
        self._progress.close()
        if self._journal and kind is not None:
            self._journal.flush()

    @property
    def started(self) -> int:
        """The episodes of every stream."""
        return self.done(MAIN) + self.done(PILOT)

    def done(self, stream: int = MAIN) -> int:
        return self._samples[stream].size

    def blocks(self, skip: int = 0) -> list[Block]:
        return [block for block in self._blocks if block.stream == MAIN and block.first >= skip]

    def sample(self, skip: int = 0, stream: int = MAIN) -> CostSample:
        """The episodes so far, less the first ``skip``."""
        return self._samples[stream].view(skip)

    def extend(
        self, episodes: int, stream: int = MAIN, budget: int | None = None, planned: int = 0
    ) -> None:
        """Run until a stream has ``episodes``, with `transitions` kept within ``budget``.

        ``planned`` is the size of sample to truncate for, if not ``episodes``.
        """
        self._progress.expect(max(episodes - self.done(stream), 0))
        self._samples[stream].reserve(episodes)
        while (done := self.done(stream)) < episodes:
            blocks = self._round(stream, done, episodes, self._steps(planned or episodes))
            if budget is not None:
                blocks = [blocks[0]._replace(budget=budget - self.transitions)]
            ahead = episodes - done - sum(block.size for block in blocks)
            for block, part in self._run(blocks, ahead):
                self._samples[stream].put(block.first, part)
            self._blocks += blocks
            if not done and budget is None:
                self._sd = float(self.sample(stream=stream).totals[: blocks[0].size].std())

    def spend(self, budget: int) -> None:
        """Fix a number of episodes that a budget should cover, then run them."""
        job, safe = self.job, budget
        for _ in range(8):  # the steps depend a little on the episodes
            steps = self._steps(max(safe, 1))
            safe = budget // steps
        steps = self._truncation = min(steps, budget)
        episodes = budget // steps
        if job.target.remainder.steps.ending or job.reset_policy or self._tail:
            episodes = self._affordable(budget, steps)
        self.extend(min(episodes, MAX_EPISODES), budget=budget)

    def _affordable(self, budget: int, steps: int) -> int:
        """Judge from a pilot, whose episodes do not count. One never started is costly.

        The pilot doubles while that costs less than the safety margin that it would save.
        """
        lanes = self.job.lanes.get() if self.job.chain is None else None
        width = lanes.size if lanes and lanes.lockstep else 1
        size, allowed, each = max(4, width), int(_PILOT_SHARE * budget), float(steps * width)
        self._least_size = budget // steps
        while size <= _LARGEST_PILOT:
            before, done = self.transitions, self.done(PILOT)
            self.extend(size, PILOT, allowed)
            if self.transitions + size - done > allowed:  # it may have been cut short
                break
            lengths = self.sample(stream=PILOT).lengths
            # The latest half is cut for the tail most like the episodes to come.
            judged = lengths[done:] if self._tail else lengths
            margin = 3 * judged.std() / judged.mean() / math.sqrt(len(judged)) + 3 / len(judged)
            waste = (self.transitions - before) / lengths[done:].sum()
            each = min(judged.mean() * (1 + margin), steps) * waste
            gain = 0.3 * (margin / (1 + margin) if each < steps or self._tail else 0.0)
            if self.transitions > budget * max(gain, 0.02):
                break
            size *= 2
        return max(int((budget - self.transitions) / each) // width * width, 1)

    def _steps(self, episodes: int) -> int:
        if self._truncation is not None:
            return min(self._truncation, self.job.longest)
        return truncation_steps(self.job, episodes, self._sd)

    def _round(self, stream: int, done: int, episodes: int, steps: int) -> list[Block]:
        """Blocks that depend only on earlier rounds, and so can run side by side."""
        threshold = None
        if self._tail and self.started:
            lows = np.concatenate([part.view().low for part in self._samples.values() if part.size])
            size = max(episodes, self._least_size)
            threshold = self._tail.threshold(lows, size, 0 if self.done(PILOT) else done)
            if threshold is not None and self._tail.averaged and self._truncation is None:
                unseen = (self.job.target.capped_range[1] - threshold) / (size * self._tail.share)
                steps = min(steps, truncation_steps(self.job, size, 0.0, unseen / 2))
        learning = self._tail or (not done and steps != self.job.longest and not self._truncation)
        end = min(max(2 * done, 1), episodes) if learning else episodes
        blocks = []
        while done < end:
            size = min(self.job.schedule.size(done), episodes - done)
            blocks.append(Block(stream, done, size, steps, threshold))
            done += size
        return blocks

    def _run(self, blocks: list[Block], ahead: int) -> Iterator[tuple[Block, CostSample]]:
        missing = []
        for block in blocks:
            saved = self._journal and self._journal.load(block, self._rerun)
            if saved:
                self._progress.advance(block.size)
                yield block, self._closed(block, saved)
            else:
                missing.append(block)
        for block, episodes in self._workers.run(missing, ahead):
            part = self._closed(block, episodes)
            if self._journal:
                self._journal.save(block, episodes)
            yield block, part

    def _rerun(self, block: Block) -> Episodes:
        return run_block(self.job, self.seed, block)

    def _closed(self, block: Block, episodes: Episodes) -> CostSample:
        self.transitions += episodes.transitions
        if block.size >= _OPENING:
            self._openings.append(episodes.sums[:_OPENING].copy())
            refuse_repeats(self._openings, "blocks")
        part = self.job.target.sample(*episodes[:4], first=block.first)
        if self._tail and block.threshold is not None:
            early = (part.low < part.high) & (part.lengths < block.steps)
            if early.any():
                return replace(part, sharp_share=self._tail.share)
        return part
