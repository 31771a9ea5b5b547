"""Running a block's episodes side by side, with one call to the policy for each step."""

import copy
from collections import deque
from collections.abc import Collection
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from evaluators.collect.blocks import Advance, Block, Episodes, Moment, Played, Watcher
from evaluators.collect.task import Task
from evaluators.collect.tracks import Track
from evaluators.data.batches import singles, snapshot
from evaluators.policies.base import Rows, in_fixed_rows, round_size, row_by_row
from evaluators.seeding.generators import DrawWatch
from evaluators.seeding.seeds import Seeds
from evaluators.simulators.base import Lanes, Step
from evaluators.simulators.blame import blame
from evaluators.simulators.games import NEW_LIFE
from mcp_gym.aliases import Array, Bools, Floats, Ints
from mcp_gym.resets import Resetter

_FEWEST_STEPS_EACH = 8  # a small budget should finish some episodes, not start many


class SharedDraw(Exception):
    """A step drew from a generator that the running episodes share."""


class Rollout:
    """One block in progress. Its arrays hold the running episodes only.

    At most ``most`` run at once. Unless ``batched``, the policy is shown them one by one. With
    ``keeps_worst``, `worst` has the costliest episode so far for each signal.

    On copies that we built, a block may be cut into pieces. So that no result depends on where,
    each episode is then pinned to one row of a full batch, unless the policy rounds alike in any.
    """

    def __init__(
        self,
        task: Task,
        lanes: Lanes,
        seed: int,
        block: Block,
        *,
        most: int,
        batched: bool,
        keeps_worst: bool,
    ) -> None:
        self.task, self.lanes, self.block = task, lanes, block
        self.seeds = block.seeds(seed)
        self.result, self.taken, self.started = Episodes.blank(block.size, len(task.others)), 0, 0
        self.lane_of = np.zeros(block.size, dtype=np.intp)
        self._outlook = task.outlook(block.steps)
        self._policy_seeds = np.array([seeds.policy for seeds in self.seeds], dtype=np.uint64)
        self._width = lanes.size
        lanes.pinned = keeps_worst and not (lanes.distinct or task.policy.rounds_alike)
        if not (lanes.distinct or lanes.lockstep or lanes.pinned):
            self._width = min(lanes.size, round_size(block.size))
        self._most = min(most, self._width)
        if block.budget is not None:
            self._most = min(self._most, max(block.budget // _FEWEST_STEPS_EACH, 1))
        self._batched = batched
        self.worst: dict[int, Played] = {}
        self._worst_ranks: dict[int, tuple[float, int]] = {}
        self._keeps_worst = keeps_worst
        self._recent: deque[tuple[Ints, Any]] = deque(maxlen=block.steps)
        self._resetter = None
        if task.reset_policy is not None:
            self._resetter = Resetter(task.reset_policy, self._width, self.seeds[0].build)
        self.places = self.lane = self.age = np.zeros(0, dtype=np.intp)
        self.fresh: Bools = np.zeros(0, dtype=bool)
        self.total: Floats = np.zeros(0)
        self.observations: Array = np.zeros(0)

    @property
    def running(self) -> list[tuple[Seeds, int]]:
        """The seeds and the age of each episode in progress."""
        return [(self.seeds[p], int(age)) for p, age in zip(self.places, self.age, strict=True)]

    def run(
        self,
        advance: Advance,
        watch: DrawWatch | None = None,
        watcher: Watcher | None = None,
        watched: Collection[int] = (),
    ) -> Episodes:
        """With ``watch``, raise `SharedDraw` if anything but a reset draws from what it watches."""
        policy, budget = self.task.policy, self.block.budget
        self.lanes.load(self.seeds, self._width)
        act = policy.for_lanes(self._width) if self._batched else row_by_row(policy)
        if self.lanes.pinned:
            act = in_fixed_rows(act, self._width)
        if watch is not None:
            watch.restart()
        while True:
            if self.started < self.block.size and len(self.lane) < self._most:
                self._start(watch)
            needed = self.lanes.size if self.lanes.lockstep else len(self.lane)
            if not len(self.lane) or (budget is not None and self.taken + needed > budget):
                break
            self._step(act, advance, watcher, watched)
        if len(self.lane):  # the budget ran out
            everyone = np.ones(len(self.lane), dtype=bool)
            self._finish(everyone, ~everyone)
        _refuse_draws(watch)
        return self.result._replace(transitions=self.taken)

    def _start(self, watch: DrawWatch | None) -> None:
        if not self.lanes.can_start():
            return
        _refuse_draws(watch)
        places, lanes, observations = self.lanes.start(self._most - len(self.lane))
        if watch is not None:
            watch.restart()
        if self._resetter is not None:
            self._resetter.restarted(lanes)
        if len(self.lane):
            observations = np.concatenate([self.observations, observations])
        self.observations = observations
        self.places = np.concatenate([self.places, places])
        self.lane = np.concatenate([self.lane, lanes])
        self.age = np.concatenate([self.age, np.zeros_like(lanes)])
        self.fresh = np.concatenate([self.fresh, np.ones(len(lanes), dtype=bool)])
        self.total = np.concatenate([self.total, np.zeros(len(lanes))])
        self.lane_of[places] = lanes
        self.started += len(lanes)

    def _step(
        self, act: Any, advance: Advance, watcher: Watcher | None, watched: Collection[int]
    ) -> None:
        task, block = self.task, self.block
        masks = self.lanes.masks(self.lane) if task.policy.needs_masks else None
        seeds = self._policy_seeds[self.places]
        rows = Rows(self.observations, self.lane, seeds, self.age, self.fresh, masks)
        fired = None
        if self._resetter is not None:
            fired = self._resetter.decide(self.lane, singles(rows.observations))
        actions = act(rows)
        # The env may change an action in place.
        chosen = snapshot(actions)
        if self._keeps_worst:
            self._recent.append((self.places, chosen))
        step = self.lanes.step(self.lane, actions)
        self.taken += step.taken
        before = rows.observations
        if task.others_read_every_step or watcher is not None:
            values = self._read_others(np.arange(len(self.lane)), before, chosen, step)
        costs = self._read(task.lead, self.places, self.age, before, chosen, step)
        if watcher is not None:
            self._show(watcher, watched, rows, chosen, [costs, *values], step)
        self.total += self._outlook.discount[self.age] * costs
        self.age, self.observations = self.age + 1, step.observations
        if task.whole_games:
            self.fresh = np.array([NEW_LIFE in info for info in step.infos])
        else:
            self.fresh = np.zeros(len(self.lane), dtype=bool)
        done = step.terminated | step.truncated | (self.age >= block.steps)
        if fired is not None:
            done |= fired
        if block.threshold is not None:
            done |= self._outlook.ceiling(self.total, self.age, self._states()) < block.threshold
        if count := np.count_nonzero(done):
            if task.others and not task.others_read_every_step:  # they go by the last step alone
                last = np.flatnonzero(done)
                self._read_others(last, before[last], [None] * count, step.of_rows(last))
            self._finish(done, self._complete(done, step))
            advance(int(count))

    def _read_others(self, rows: Ints, before: Array, actions: Any, step: Step) -> list[Floats]:
        """Add a step of these running episodes to their other signals, and return its values."""
        places, ages, values = self.places[rows], self.age[rows], []
        discounts = self._outlook.discount[ages]
        for track, totals in zip(self.task.others, self.result.others, strict=True):
            values.append(self._read(track, places, ages, before, actions, step))
            totals[places] = track.added(totals[places], values[-1], discounts)
        return values

    def _read(
        self, track: Track, places: Ints, ages: Ints, before: Array, actions: Any, step: Step
    ) -> Floats:
        if track.reader.is_function:  # it may do as it likes with its arguments
            before, actions = copy.deepcopy((before, actions))
        values = track.reader.of_many(before, actions, step)
        least, most = track.finite_cost_range
        if least <= values[values.argmin()] and values[values.argmax()] <= most:  # NaN fails both
            return values
        for row in np.flatnonzero(~((least <= values) & (values <= most))):
            try:
                values[row] = track.into_range(values[row])
            except ValueError as error:
                blame(error, self.seeds[places[row]], int(ages[row]))
                raise
        return values

    def _states(self) -> Any:
        return self.observations if self.task.by_state else np.zeros_like(self.age)

    def _complete(self, done: Bools, step: Step) -> Bools:
        complete = step.terminated.copy()
        if self.task.episodic:
            for row in np.flatnonzero(done & ~complete).tolist():
                truncated, age = bool(step.truncated[row]), int(self.age[row])
                complete[row] = self.task.is_complete(False, truncated, step.infos[row], age)
        return complete

    def _finish(self, done: Bools, complete: Bools) -> None:
        places, result, keep = self.places[done], self.result, ~done
        result.sums[places], result.lengths[places] = self.total[done], self.age[done]
        result.ended[places], result.states[places] = complete[done], self._states()[done]
        for signal in self.task.risky_signals if self._keeps_worst else ():
            for row in np.flatnonzero(done).tolist():
                self._keep_if_worst(signal, row)
        self.lanes.release(self.lane[done])
        self.places, self.lane, self.age = self.places[keep], self.lane[keep], self.age[keep]
        self.total, self.fresh = self.total[keep], self.fresh[keep]
        self.observations = self.observations[keep]

    def _keep_if_worst(self, signal: int, row: int) -> None:
        length, place = int(self.age[row]), int(self.places[row])
        # The earliest of equals, whichever of them finishes first.
        rank = float(self.result.totals[signal][place]), -place
        if not length or rank < self._worst_ranks.get(signal, rank):
            return
        self._worst_ranks[signal] = rank
        totals = [float(column[place]) for column in self.result.totals]
        steps = reversed(list(islice(reversed(self._recent), length)))
        actions = [singles(batch)[places.tolist().index(place)] for places, batch in steps]
        self.worst[signal] = Played(self.seeds[place], totals, length, int(self.lane[row]), actions)

    def _show(
        self,
        watcher: Watcher,
        watched: Collection[int],
        rows: Rows,
        actions: Any,
        values: list[Floats],
        step: Step,
    ) -> None:
        shown = np.flatnonzero(np.isin(self.places, list(watched)))
        observations, following = (
            singles(rows.observations[shown]),
            singles(step.observations[shown]),
        )
        each_action, each_values = singles(actions), np.transpose(values).tolist()
        for index, row in enumerate(shown.tolist()):
            moment = Moment(
                place=int(self.places[row]),
                observation=observations[index],
                fresh=bool(rows.fresh[row]),
                mask=None if rows.masks is None else rows.masks[row],
                action=each_action[row],
                values=each_values[row],
                following=following[index],
                reward=float(step.rewards[row]),
                terminated=bool(step.terminated[row]),
                truncated=bool(step.truncated[row]),
                info=step.infos[row],
            )
            watcher(moment, partial(self.lanes.picture, int(self.lane[row])))


def _refuse_draws(watch: DrawWatch | None) -> None:
    if watch is not None and watch.drew():
        raise SharedDraw
