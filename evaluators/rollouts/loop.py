"""The rollout loop."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from evaluators.declarations import first_bad_cost
from evaluators.rollouts.inspection import held_generators
from evaluators.rollouts.job import Block, Episodes, Job
from evaluators.rollouts.lanes import Lanes, Step, singles
from evaluators.rollouts.policies import Act
from evaluators.rollouts.randomness import Streams, isolated, refuse_repeats
from mcp_gym._types import Array, Bools, Floats, Ints
from mcp_gym.chain import CUT_SHORT
from mcp_gym.resets import Resetter

#: Called after each step with the episodes, their lanes, observations, actions, costs and the step.
Watcher = Callable[[Ints, Ints, Array, Any, Floats, Step], None]


def run_block(
    job: Job,
    seed: int,
    block: Block,
    advance: Callable[[int], None] = lambda finished: None,
    watcher: Watcher | None = None,
) -> Episodes:
    """Run one block. ``advance`` hears of episodes as they finish."""
    if job.chain is not None:
        from evaluators.rollouts import compiled

        episodes = compiled.run_block(job, seed, block)
        advance(block.size)
        return episodes
    streams = Streams.of(seed, block.stream, block.first)
    with job.lanes.lock:
        lanes = job.lanes.get()
        held = [*job.policy.generators, *held_generators(job.cost.spec), *lanes.generators]
        with (
            isolated(streams.others, held),
            lanes.block(streams.env, job.muted),
            job.policy.acting(lanes, streams.policy) as act,
        ):
            return _Rollout(job, block, lanes, streams, advance, watcher).run(act)


class _Rollout:
    """One block in progress. The arrays hold the running episodes only."""

    def __init__(
        self,
        job: Job,
        block: Block,
        lanes: Lanes,
        streams: Streams,
        advance: Callable[[int], None],
        watcher: Watcher | None,
    ) -> None:
        self.job, self.block, self.lanes = job, block, lanes
        self.advance, self.watcher = advance, watcher
        self.result, self.started = Episodes.blank(block.size), 0
        self.discount, self.rows, self.rest = job.ceilings(block.steps)
        self.resetter = job.reset_policy and Resetter(job.reset_policy, lanes.size, streams.resets)
        self.episode = self.lane = self.age = np.zeros(0, dtype=np.intp)
        self.lane_of = np.zeros(block.size, dtype=np.intp)
        self.total: Floats = np.zeros(0)
        self.observations: Array = np.zeros(0)
        largest = sys.float_info.max
        self.least, self.most = np.clip(job.cost_range, -largest, largest).tolist()

    def run(self, act: Act) -> Episodes:
        block, lanes, taken = self.block, self.lanes, 0
        while True:
            if self.started < block.size and len(self.lane) < lanes.size:
                self._start()
            count = len(self.lane)
            needed = lanes.size if lanes.lockstep else count
            if not count or (block.budget is not None and taken + needed > block.budget):
                break
            before = self.observations
            fired = self.resetter.decide(self.lane, singles(before)) if self.resetter else None
            actions = act(before, self.lane, self.age == 0)
            step = lanes.step(self.lane, actions)
            costs = self._checked(self.job.cost.of(before, actions, step))
            if self.watcher:
                self.watcher(self.episode, self.lane, before, actions, costs, step)
            self.total += self.discount[self.age] * costs
            self.age += 1
            self.observations, taken = step.observations, taken + step.taken
            done = step.terminated | step.truncated | (self.age >= block.steps)
            if fired is not None:
                done |= fired
            if block.threshold is not None:
                done |= self._ceiling() < block.threshold
            if np.count_nonzero(done):
                self._finish(done, self._complete(step))
        if count:  # the budget ran out
            self._finish(np.ones(count, dtype=bool), np.zeros(count, dtype=bool))
        self._refuse_shared_streams()
        return self.result._replace(transitions=taken)

    def _refuse_shared_streams(self) -> None:
        """Copies in other processes may draw from a generator that no seed of ours reaches."""
        used = self.lane_of[: self.started]
        if self.started >= 3 * self.lanes.size > 3:
            sums = self.result.sums[: self.started]
            refuse_repeats([sums[used == lane] for lane in np.unique(used)], "copies of the env")

    def _start(self) -> None:
        lanes, observations = self.lanes.start(min(self.block.size - self.started, self._room()))
        if not lanes.size:
            return
        if self.resetter:
            self.resetter.restarted(lanes)
        running = len(self.lane)
        self.observations = (
            np.concatenate([self.observations, observations]) if running else observations
        )
        self.episode = np.append(self.episode, self.started + np.arange(len(lanes)))
        self.lane = np.append(self.lane, lanes)
        self.age = np.append(self.age, np.zeros_like(lanes))
        self.total = np.append(self.total, np.zeros(len(lanes)))
        self.lane_of[self.started : self.started + len(lanes)] = lanes
        self.started += len(lanes)

    def _room(self) -> int:
        """How many more episodes may run at once; a small budget should finish some."""
        budget = self.block.budget
        most = 1 if self.job.solitary else self.lanes.size
        return min(most, most if budget is None else max(budget // 8, 1)) - len(self.lane)

    def _checked(self, costs: Floats) -> Floats:
        if self.least <= np.minimum.reduce(costs) and np.maximum.reduce(costs) <= self.most:
            return costs
        if bad := first_bad_cost(costs, self.job.cost_range):
            i, problem = bad
            episode = self.block.first + self.episode[i]
            raise ValueError(f"in episode {episode} at step {self.age[i]}, {problem}")
        return np.clip(costs, self.least, self.most)

    def _states(self) -> Any:
        return self.observations if self.job.by_state else np.zeros_like(self.age)

    def _ceiling(self) -> Floats:
        """The most that each running episode can come to."""
        ahead = self.job.target.remainder.table[1][self.rows[self.age], self._states()]
        ceiling: Floats = self.total + self.discount[self.age] * ahead + self.rest[self.age]
        return ceiling

    def _complete(self, step: Step) -> Bools:
        """Which episodes have nothing more to pay. Termination wins over truncation."""
        if not self.job.episodic:
            return step.terminated
        complete = step.terminated | step.truncated
        for i in np.flatnonzero(step.truncated & ~step.terminated).tolist():
            complete[i] = CUT_SHORT not in step.infos[i]
        overdue = (
            (self.age >= self.job.target.remainder.horizon) & ~step.terminated & ~step.truncated
        )
        if not self.job.enforces_limit and overdue.any():
            raise ValueError(
                f"an episode went on past the env's time limit of {self.age.max()} steps, so a "
                "wrapper must hide it; pass horizon= with the true length"
            )
        return complete

    def _finish(self, done: Bools, complete: Bools) -> None:
        which, result, keep = self.episode[done], self.result, ~done
        result.sums[which], result.lengths[which] = self.total[done], self.age[done]
        result.ended[which], result.states[which] = complete[done], self._states()[done]
        self.lanes.release(self.lane[done])
        self.episode, self.lane, self.age = self.episode[keep], self.lane[keep], self.age[keep]
        self.total, self.observations = self.total[keep], self.observations[keep]
        self.advance(len(which))
