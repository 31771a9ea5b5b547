"""`Runner`: a growing sample of one job's episodes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from evaluators.collect import resuming
from evaluators.collect.backlog import Backlog, Round
from evaluators.collect.blocks import Block, Episodes
from evaluators.collect.checks.totals import refuse_drift
from evaluators.collect.job import Job
from evaluators.collect.journal import Journal, SavedBlock
from evaluators.collect.progress import Progress
from evaluators.collect.rations import Ration, next_ration
from evaluators.collect.stopping import Tail, truncation_steps
from evaluators.collect.workers import WorkersOption, work_through
from evaluators.data.events import UNSAID
from evaluators.data.sample import CostSample
from evaluators.data.signals import When
from evaluators.results.collection import Check
from evaluators.seeding.seeds import Stream
from mcp_gym.aliases import Ints
from mcp_gym.resets import AgeResets

#: A sample for each signal, by name.
Samples = dict[str, CostSample]


def extend_together(runners: Sequence["Runner"], episodes: int, *, planned: int = 0) -> None:
    """As `Runner.extend` on each, with the blocks of all of them sharing the cores.

    A `Disagreement` has the ``place`` of the runner that it came from. The others keep their
    finished blocks, and can be extended again.
    """
    for runner in runners:
        runner._backlog.follow(runner._rounds(episodes, Stream.MAIN, None, planned))
    if runners:
        work_through([runner._backlog for runner in runners])


def _fits(saved: SavedBlock, ration: Ration) -> bool:
    allowed = ration.for_block(saved.block.size)
    return allowed is None or saved.episodes.transitions <= allowed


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
        tail: Tail | None,
        journal: Journal | None,
        progress: Progress,
    ) -> None:
        self.job, self.truncation, self._journal = job, truncation, journal
        self._tests_drift = Check.NO_DRIFT in job.collection.checks
        # Drift shows only among totals that were all stopped by one rule.
        self.tail = None if self._tests_drift else tail
        self.transitions = self.least_size = 0
        self.carried_over: set[Block] = set()
        self.progress = progress
        forget = journal.forget if journal is not None else lambda: None
        self._backlog = Backlog(job, workers, self.progress.advance, forget)
        self._received: dict[Block, Samples] = {}
        self._samples: dict[int, Samples] = {}
        self._said: set[str] = set()
        self._blocks: list[Block] = []
        self._verified: set[int] = set()
        self._sd = 0.0

    @property
    def started(self) -> int:
        """The episodes of every stream."""
        return sum(map(self.done, self._samples))

    @property
    def used_workers(self) -> bool:
        return self._backlog.used

    def done(self, stream: int = Stream.MAIN) -> int:
        return len(self._lead(stream)) if stream in self._samples else 0

    def blocks(self, skip: int = 0, stream: int = Stream.MAIN) -> list[Block]:
        return [block for block in self._blocks if block.stream == stream and block.first >= skip]

    def samples(self, skip: int = 0, stream: int = Stream.MAIN) -> Samples:
        """Each signal's episodes so far, less the first ``skip``."""
        return {
            name: replace(sample, table=sample.table.without_first(skip))
            for name, sample in self._samples[stream].items()
        }

    def lengths(self, stream: int) -> Ints:
        return self._lead(stream).lengths

    def refuse_unsaid(self) -> None:
        """An event whose key is misspelt would be certified never to happen."""
        if unsaid := self.unsaid():
            raise ValueError(next(iter(unsaid.values())))

    def unsaid(self) -> dict[str, str]:
        """What to say of each event whose key no episode has had, by name."""
        complaints = {}
        for track in self.job.task.others:
            if track.when is None or track.reader.lenient or track.name in self._said:
                continue
            if key := track.reader.key:
                steps = "last step" if track.when is When.END else "step"
                complaints[track.name] = (
                    f"the event {track.name!r} reads info[{key!r}], which no {steps} of "
                    f"{self.started:,} episodes had. Check its spelling; if the env gives it only "
                    f"when it happens, pass Event(lambda *step: step[-1].get({key!r}, False))"
                )
        return complaints

    def steps_for(self, episodes: int) -> int:
        """How far to run each episode of a sample of this size."""
        if self.truncation is not None:
            return min(self.truncation, self.job.task.longest)
        return truncation_steps(self.job.task, episodes, self._sd)

    def extend(
        self, episodes: int, stream: int = Stream.MAIN, budget: int | None = None, planned: int = 0
    ) -> None:
        """Run until a stream has ``episodes``, with `transitions` kept within ``budget``.

        ``planned`` is the size of sample to truncate for, if not ``episodes``.
        """
        self._backlog.follow(self._rounds(episodes, stream, budget, planned))
        work_through([self._backlog])

    def close(self) -> None:
        self.job.close()

    def _rounds(
        self, episodes: int, stream: int, budget: int | None, planned: int
    ) -> Iterator[Round]:
        """Each must have been delivered in full before the next is asked for."""
        while (done := self.done(stream)) < episodes:
            blocks, saved = self._round(
                stream, episodes, self.steps_for(planned or episodes), budget
            )
            self._restore(saved)
            missing = [block for block in blocks if block not in self._received]
            ahead = episodes - done - sum(block.size for block in blocks)
            yield Round(missing, ahead, self._deliver)
            earlier = [self._samples[stream]] if done else []
            in_order = [*earlier, *map(self._received.pop, blocks)]
            self._samples[stream] = {
                name: CostSample.joined([part[name] for part in in_order]) for name in in_order[0]
            }
            self._blocks += blocks
            if not done and budget is None:
                self._sd = float(self._lead(stream).totals[: blocks[0].size].std())
        if self._tests_drift:
            self._refuse_drift(stream)

    def _lead(self, stream: int) -> CostSample:
        return self._samples[stream][self.job.task.lead.name]

    def _round(
        self, stream: int, episodes: int, steps: int, budget: int | None
    ) -> tuple[list[Block], list[SavedBlock]]:
        """Blocks that depend only on earlier rounds, and so can run side by side."""
        done = self.done(stream)
        threshold, steps = self._tail_rule(episodes, done, steps)
        learns_steps = not done and steps != self.job.task.longest and not self.truncation
        end = min(max(2 * done, 1), episodes) if self.tail or learns_steps else episodes
        ration = Ration(episodes - done, None)
        if budget is not None:
            ration = next_ration(self.job, done, episodes, steps, budget - self.transitions)
        last = done + ration.episodes
        blocks: list[Block] = []
        found: list[SavedBlock] = []
        while done < min(end, last):
            size = min(self.job.engine.schedule.size(done), last - done)
            saved = None
            if self._journal is not None:
                size = int(min(size, self._journal.next_saved(stream, done) - done))
                saved = self._journal.load(stream, done)
            if saved is not None and done + saved.block.size <= last and _fits(saved, ration):
                found.append(saved)
                blocks.append(saved.block)
            else:
                allowed = ration.for_block(size)
                blocks.append(Block(int(stream), done, size, steps, threshold, allowed))
            done += blocks[-1].size
        return blocks, found

    def _tail_rule(self, episodes: int, done: int, steps: int) -> tuple[float | None, int]:
        """The cost under which to cut an episode short, and the steps that the tail needs."""
        if self.tail is None or not self.started:
            return None, steps
        lows = np.concatenate([self._lead(stream).low for stream in sorted(self._samples)])
        size = max(episodes, self.least_size)
        threshold = self.tail.threshold(lows, size, 0 if self.done(Stream.PILOT) else done)
        if threshold is not None and self.tail.averaged and self.truncation is None:
            task = self.job.task
            unseen = (task.target.capped_range[1] - threshold) / (size * self.tail.share)
            steps = min(steps, truncation_steps(task, size, 0.0, unseen / 2))
        return threshold, steps

    def _restore(self, saved: list[SavedBlock]) -> None:
        for item in saved:
            assert self._journal is not None
            if item.block in self._received:
                continue
            checks_all = self._journal.was_finished and resuming.has_own_seeds(item, self.job)
            if checks_all or item.version not in self._verified:
                resuming.verify(item, self.job, self._journal.folder)
                self._verified.add(item.version)
            if not resuming.has_own_seeds(item, self.job):
                self.carried_over.add(item.block)
            self.progress.advance(item.block.size)
            self._received[item.block] = self._as_samples(item.block, item.episodes)

    def _deliver(self, block: Block, episodes: Episodes) -> None:
        self._received[block] = self._as_samples(block, episodes)
        if self._journal is not None:
            self._journal.save(block, episodes)

    def _as_samples(self, block: Block, episodes: Episodes) -> Samples:
        self.transitions += episodes.transitions
        task = self.job.task
        for track, totals in zip(task.others, episodes.others, strict=True):
            if (totals != UNSAID).any():
                self._said.add(track.name)
        samples = task.samples(episodes, block.first)
        if self.tail is not None and block.threshold is not None:
            lead = samples[task.lead.name]
            cut_short = (lead.low < lead.high) & (lead.lengths < block.steps)
            if cut_short.any():
                samples[task.lead.name] = replace(lead, sharp_share=self.tail.share)
        return samples

    def _refuse_drift(self, stream: int) -> None:
        reset_policy = self.job.task.reset_policy
        if reset_policy is not None and not isinstance(reset_policy, AgeResets):
            return  # where it stops an episode depends on earlier ones
        for _, alike in groupby(self.blocks(stream=stream), key=lambda block: block.steps):
            blocks = list(alike)
            rows = slice(blocks[0].first, blocks[-1].first + blocks[-1].size)
            for sample in self._samples[stream].values():
                totals = sample.totals[rows]
                if blocks[0].budget is not None:  # the last may have been cut, or never begun
                    totals = totals[sample.low[rows] == sample.high[rows]]
                refuse_drift(totals)
