"""`Runner`: a growing sample of one job's episodes.

It grows in *rounds*. The blocks of a round depend only on earlier rounds, so they can run in any
order and in any process, and the sample is the same.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from evaluators.collect.blocks import Block, Episodes
from evaluators.collect.checks.totals import refuse_drift
from evaluators.collect.job import Job
from evaluators.collect.journal import SavedBlock
from evaluators.collect.progress import Progress
from evaluators.collect.resuming import SavedBlocks
from evaluators.collect.round_budget import RoundBudget, next_round_budget
from evaluators.collect.stopping import TailRule, truncation_steps
from evaluators.collect.workers import Backlog, Round, WorkersOption, work_through
from evaluators.data.events import UNSAID
from evaluators.data.sample import CostSample
from evaluators.data.signals import When
from evaluators.results.collection import Check
from evaluators.seeding.seeds import Stream
from mcp_gym.aliases import Ints
from mcp_gym.resets import AgeResets

#: A sample for each signal, by name.
Samples = dict[str, CostSample]


class Runner:
    """Cuts a run into blocks, and keeps their episodes. Close it afterwards.

    Attributes
    ----------
    transitions
        Every step taken so far.
    truncation
        The steps after which to stop every episode, if that is fixed.
    tail
        The part of the law that matters, if episodes that miss it may be cut short.
    least_size
        The fewest episodes that will be certified, if known before they are asked for.
    carried_over
        The blocks that came from a resume folder of version 1, and so cannot be run again.
    """

    def __init__(
        self,
        job: Job,
        workers: WorkersOption,
        *,
        truncation: int | None,
        tail: TailRule | None,
        saved: SavedBlocks | None,
        progress: Progress,
    ) -> None:
        self.job = job
        self.progress = progress
        self.transitions = 0
        self.truncation = truncation
        self.least_size = 0
        self.carried_over: set[Block] = set()
        self._tests_drift = Check.NO_DRIFT in job.collection.checks
        # Drift shows only among totals that were all stopped by one rule.
        self.tail = None if self._tests_drift else tail
        self._saved = saved
        self._backlog = Backlog(job, workers, advance=progress.advance, forget=self._forget_saved)
        self._blocks: list[Block] = []
        self._samples: dict[int, Samples] = {}  # by stream
        self._received: dict[Block, Samples] = {}  # of a round that is not yet complete
        self._events_seen: set[str] = set()  # those whose key some step has had
        self._first_block_sd = 0.0

    def extend(
        self,
        episodes: int,
        stream: int = Stream.MAIN,
        *,
        budget: int | None = None,
        planned: int = 0,
    ) -> None:
        """Run until a stream has ``episodes``, with `transitions` kept within ``budget``.

        ``planned`` is the size of sample to truncate for, if not ``episodes``.
        """
        self._backlog.follow(self._rounds(episodes, stream, budget=budget, planned=planned))
        work_through([self._backlog])

    def close(self) -> None:
        self.job.close()

    # The sample so far.

    @property
    def started(self) -> int:
        """The number of episodes in all streams."""
        return sum(map(self.done, self._samples))

    @property
    def used_workers(self) -> bool:
        return self._backlog.used_workers

    def done(self, stream: int = Stream.MAIN) -> int:
        """The number of episodes in a stream."""
        return len(self._lead(stream)) if stream in self._samples else 0

    def blocks(self, skip: int = 0, stream: int = Stream.MAIN) -> list[Block]:
        """A stream's blocks, from episode ``skip`` on."""
        return [block for block in self._blocks if block.stream == stream and block.first >= skip]

    def samples(self, skip: int = 0, stream: int = Stream.MAIN) -> Samples:
        """Each signal's episodes so far, less the first ``skip``."""
        return {
            name: replace(sample, table=sample.table.without_first(skip))
            for name, sample in self._samples[stream].items()
        }

    def lengths(self, stream: int) -> Ints:
        return self._lead(stream).lengths

    def refuse_missing_keys(self) -> None:
        """An event whose key is misspelt would be certified never to happen."""
        complaints = list(self.missing_keys().values())
        if complaints:
            raise ValueError(complaints[0])

    def missing_keys(self) -> dict[str, str]:
        """An error message for each event whose info key no episode has had, by name."""
        complaints = {}
        for track in self.job.task.others:
            key = track.reader.key
            needs_key = track.when is not None and key and not track.reader.lenient
            if needs_key and track.name not in self._events_seen:
                steps = "last step" if track.when is When.END else "step"
                complaints[track.name] = (
                    f"the event {track.name!r} reads info[{key!r}], which no {steps} of "
                    f"{self.started:,} episodes had. Check its spelling; if the env gives it only "
                    f"when it happens, pass Event(lambda *step: step[-1].get({key!r}, False))"
                )
        return complaints

    def _lead(self, stream: int) -> CostSample:
        return self._samples[stream][self.job.task.lead.name]

    # Planning the rounds.

    def steps_for(self, episodes: int) -> int:
        """How far to run each episode of a sample of this size."""
        if self.truncation is not None:
            return min(self.truncation, self.job.task.longest)
        return truncation_steps(self.job.task, episodes, sd=self._first_block_sd)

    def _rounds(
        self, episodes: int, stream: int, *, budget: int | None, planned: int
    ) -> Iterator[Round]:
        """Each must have been delivered in full before the next is asked for."""
        while self.done(stream) < episodes:
            done = self.done(stream)
            steps = self.steps_for(planned or episodes)
            blocks, saved = self._next_blocks(stream, episodes, steps=steps, budget=budget)
            yield from self._restore(saved)
            missing = [block for block in blocks if block not in self._received]
            ahead = episodes - done - sum(block.size for block in blocks)
            yield Round(missing, self._deliver, ahead)
            self._append(stream, blocks)
            if not done and budget is None:
                self._first_block_sd = float(self._lead(stream).totals[: blocks[0].size].std())
        if self._tests_drift:
            self._refuse_drift(stream)

    def _next_blocks(
        self, stream: int, episodes: int, *, steps: int, budget: int | None
    ) -> tuple[list[Block], list[SavedBlock]]:
        """The blocks of the next round, and those of them that the journal has."""
        first = self.done(stream)
        threshold, steps = self._tail_rule(episodes, first, steps)
        allowance = RoundBudget(episodes - first, transitions=None)
        if budget is not None:
            left = budget - self.transitions
            allowance = next_round_budget(
                self.job, done=first, to_go=episodes - first, steps=steps, left=left
            )
        limit = first + allowance.episodes  # which no block may pass

        # While the stop rules learn from the episodes, a round ends once it doubles the sample.
        end = limit
        learns_steps = not first and steps != self.job.task.longest and not self.truncation
        if self.tail or learns_steps:
            end = min(max(2 * first, 1), limit)

        blocks = []
        from_journal = []
        while first < end:
            size = min(self.job.engine.schedule.size(first), limit - first)
            saved = None
            if self._saved is not None:
                size = int(min(size, self._saved.journal.next_saved(stream, first) - first))
                saved = self._saved.journal.load(stream, first)
            if saved is not None and first + saved.block.size <= limit and _fits(saved, allowance):
                block = saved.block
                from_journal.append(saved)
            else:
                block = Block(
                    int(stream),
                    first,
                    size,
                    steps,
                    threshold=threshold,
                    budget=allowance.for_block(size),
                )
            blocks.append(block)
            first += block.size
        return blocks, from_journal

    def _tail_rule(self, episodes: int, done: int, steps: int) -> tuple[float | None, int]:
        """The cost under which to cut an episode short, and the steps that the tail needs."""
        if self.tail is None or not self.started:
            return None, steps
        lows = np.concatenate([self._lead(stream).low for stream in sorted(self._samples)])
        size = max(episodes, self.least_size)
        counted = 0 if self.done(Stream.PILOT) else done
        threshold = self.tail.threshold(lows, size, counted)
        if threshold is not None and self.tail.averaged and self.truncation is None:
            # The bound allows for about one unseen episode at the top of the range, which widens
            # it by this much in any case.
            _, top = self.job.task.target.capped_range
            unseen = (top - threshold) / (size * self.tail.share)
            steps = min(steps, truncation_steps(self.job.task, size, floor=unseen / 2))
        return threshold, steps

    # Taking in their episodes.

    def _restore(self, from_journal: list[SavedBlock]) -> Iterator[Round]:
        """Take in saved blocks, after a round that runs the doubtful ones again."""
        saved_blocks = self._saved
        if saved_blocks is None:
            return
        new = [saved for saved in from_journal if saved.block not in self._received]
        doubtful = saved_blocks.to_verify(new)
        yield Round(
            list(doubtful), lambda block, again: saved_blocks.verify(doubtful[block], again)
        )
        for saved in new:
            if not saved_blocks.has_own_seeds(saved):
                self.carried_over.add(saved.block)
            if saved.block not in doubtful:
                self.progress.advance(saved.block.size)
            self._receive(saved.block, saved.episodes)

    def _deliver(self, block: Block, episodes: Episodes) -> None:
        self._receive(block, episodes)
        if self._saved is not None:
            self._saved.save(block, episodes)

    def _forget_saved(self) -> None:
        if self._saved is not None:
            self._saved.journal.forget()

    def _receive(self, block: Block, episodes: Episodes) -> None:
        self.transitions += episodes.transitions
        task = self.job.task
        for track, totals in zip(task.others, episodes.others, strict=True):
            if (totals != UNSAID).any():
                self._events_seen.add(track.name)
        samples = task.samples(episodes, block.first)
        if self.tail is not None and block.threshold is not None:
            lead = samples[task.lead.name]
            cut_short = (lead.low < lead.high) & (lead.lengths < block.steps)
            if cut_short.any():
                samples[task.lead.name] = replace(lead, sharp_share=self.tail.share)
        self._received[block] = samples

    def _append(self, stream: int, blocks: list[Block]) -> None:
        """Add a complete round to the sample, in the order of its episodes."""
        parts = [self._received.pop(block) for block in blocks]
        if stream in self._samples:
            parts.insert(0, self._samples[stream])
        self._samples[stream] = {
            name: CostSample.joined([part[name] for part in parts]) for name in parts[0]
        }
        self._blocks += blocks

    def _refuse_drift(self, stream: int) -> None:
        reset_policy = self.job.task.reset_policy
        if reset_policy is not None and not isinstance(reset_policy, AgeResets):
            return  # where it stops an episode depends on earlier ones
        for _, same_steps in groupby(self.blocks(stream=stream), key=lambda block: block.steps):
            blocks = list(same_steps)
            rows = slice(blocks[0].first, blocks[-1].first + blocks[-1].size)
            for sample in self._samples[stream].values():
                totals = sample.totals[rows]
                if blocks[0].budget is not None:  # the last may have been cut, or never begun
                    totals = totals[sample.low[rows] == sample.high[rows]]
                refuse_drift(totals)


def extend_together(runners: Sequence[Runner], episodes: int, *, planned: int = 0) -> None:
    """As `Runner.extend` on each, with the blocks of all of them sharing the cores.

    A `Disagreement` has the ``place`` of the runner that it came from. The others keep their
    finished blocks, and can be extended again.
    """
    for runner in runners:
        runner._backlog.follow(runner._rounds(episodes, Stream.MAIN, budget=None, planned=planned))
    if runners:
        work_through([runner._backlog for runner in runners])


def _fits(saved: SavedBlock, allowance: RoundBudget) -> bool:
    allowed = allowance.for_block(saved.block.size)
    return allowed is None or saved.episodes.transitions <= allowed
