"""Running a block's episodes side by side, with one call to the policy for each step.

An episode has three indices here: its *place* in the block, the *lane* that runs it, and its *row*
among the episodes that are running now.
"""

import copy
from collections import deque
from collections.abc import Collection as Places
from collections.abc import Sequence
from functools import partial
from itertools import islice

import numpy as np

from evaluators.collect.blocks import Advance, Block, EpisodeRecord, Episodes, StepRecord, Watcher
from evaluators.collect.task import Task
from evaluators.collect.tracks import Track
from evaluators.data.batches import singles, snapshot
from evaluators.policies.base import ActTogether, Rows, in_fixed_rows, round_size, row_by_row
from evaluators.results.collection import Collection, Engine, Supply
from evaluators.seeding.generators import DrawWatch
from evaluators.seeding.seeds import Seeds
from evaluators.simulators.base import Lanes, Step
from evaluators.simulators.errors import name_episode
from evaluators.simulators.games import NEW_LIFE
from mcp_gym.aliases import Action, Array, Bools, Floats, Ints
from mcp_gym.resets import Resetter

_FEWEST_STEPS_EACH = 8  # a small budget should finish some episodes, not start many

_Actions = Array | Sequence[Action]


class SharedDraw(Exception):
    """A step drew from a generator that the running episodes share."""


class Rollout:
    """One block in progress.

    Attributes
    ----------
    transitions
        The steps taken so far.
    lane_of
        The lane that ran each place.
    """

    def __init__(
        self, task: Task, lanes: Lanes, seed: int, block: Block, *, collection: Collection
    ) -> None:
        self.block = block
        self.transitions = 0
        self.lane_of = np.zeros(block.size, dtype=np.intp)
        self._task = task
        self._lanes = lanes
        self._batched = collection.batched
        self._seeds = block.seeds(seed)
        self._policy_seeds = np.array([seeds.policy for seeds in self._seeds], dtype=np.uint64)
        self._outlook = task.outlook(block.steps)
        self._result = Episodes.blank(block.size, len(task.others))
        self._started = 0

        # Code that we do not know may remember an episode, so the worst ones are run again.
        on_users_code = (
            collection.engine is Engine.SIDE_BY_SIDE and collection.supply is not Supply.TWINS
        )
        self._worst = _WorstEpisodes(task.risky_signals, block.steps) if on_users_code else None
        # On copies that we built, a block may be cut into pieces. So that no result depends on
        # where, each episode keeps one row of a full batch, unless the policy rounds alike in any.
        lanes.pinned = on_users_code and not (lanes.distinct or task.policy.rounds_alike)
        self._width = lanes.size
        if not (lanes.distinct or lanes.lockstep or lanes.pinned):
            self._width = min(lanes.size, round_size(block.size))
        self._most_running = min(collection.width, self._width)
        if block.budget is not None:
            self._most_running = min(self._most_running, max(block.budget // _FEWEST_STEPS_EACH, 1))
        self._resetter = None
        if task.reset_policy is not None:
            self._resetter = Resetter(task.reset_policy, self._width, self._seeds[0].build)

        # The running episodes, a row each.
        self._place = np.zeros(0, dtype=np.intp)
        self._lane = np.zeros(0, dtype=np.intp)
        self._age = np.zeros(0, dtype=np.intp)
        self._fresh: Bools = np.zeros(0, dtype=bool)
        self._total: Floats = np.zeros(0)
        self._observations: Array = np.zeros(0)

    @property
    def running(self) -> list[tuple[Seeds, int]]:
        """The seeds and the age of each episode in progress."""
        rows = zip(self._place.tolist(), self._age.tolist(), strict=True)
        return [(self._seeds[place], age) for place, age in rows]

    @property
    def worst(self) -> list[EpisodeRecord]:
        """The costliest episode for each signal, if they are to be run again."""
        return [] if self._worst is None else self._worst.episodes

    def run(
        self,
        advance: Advance,
        *,
        draws: DrawWatch | None = None,
        watcher: Watcher | None = None,
        watched: Places[int] = (),
    ) -> Episodes:
        """Run the block. With ``draws``, raise `SharedDraw` if anything but a reset draws."""
        self._lanes.load(self._seeds, self._width)
        act = self._start_policy()
        if draws is not None:
            draws.restart()
        while True:
            if self._started < self.block.size and len(self._lane) < self._most_running:
                self._start_episodes(draws)
            if not len(self._lane) or not self._affords_a_step():
                break
            self._step(act, advance, watcher, watched)
        if len(self._lane):  # the budget ran out
            everyone = np.ones(len(self._lane), dtype=bool)
            self._finish(everyone, ended=~everyone)
        _refuse_draws(draws)
        return self._result._replace(transitions=self.transitions)

    def _start_policy(self) -> ActTogether:
        policy = self._task.policy
        act = policy.for_lanes(self._width) if self._batched else row_by_row(policy)
        if self._lanes.pinned:
            return in_fixed_rows(act, self._width)
        return act

    def _affords_a_step(self) -> bool:
        if self.block.budget is None:
            return True
        stepping = self._lanes.size if self._lanes.lockstep else len(self._lane)
        return self.transitions + stepping <= self.block.budget

    def _start_episodes(self, draws: DrawWatch | None) -> None:
        if not self._lanes.can_start():
            return
        _refuse_draws(draws)
        places, lanes, observations = self._lanes.start(self._most_running - len(self._lane))
        if draws is not None:  # a reset may draw, since it is seeded for its own episode
            draws.restart()
        if self._resetter is not None:
            self._resetter.restarted(lanes)
        if len(self._lane):
            observations = np.concatenate([self._observations, observations])
        self._observations = observations
        self._place = np.concatenate([self._place, places])
        self._lane = np.concatenate([self._lane, lanes])
        self._age = np.concatenate([self._age, np.zeros_like(lanes)])
        self._fresh = np.concatenate([self._fresh, np.ones(len(lanes), dtype=bool)])
        self._total = np.concatenate([self._total, np.zeros(len(lanes))])
        self.lane_of[places] = lanes
        self._started += len(lanes)

    def _step(
        self, act: ActTogether, advance: Advance, watcher: Watcher | None, watched: Places[int]
    ) -> None:
        """Advance every running episode by one step, and finish those that stop."""
        task = self._task
        rows = self._rows()
        before = rows.observations
        is_reset = None
        if self._resetter is not None:
            is_reset = self._resetter.decide(self._lane, singles(before))
        actions = act(rows)
        chosen = snapshot(actions)  # the env may change an action in place
        if self._worst is not None:
            self._worst.note_actions(self._place, chosen)

        step = self._lanes.step(self._lane, actions)
        self.transitions += step.taken

        if task.others_read_every_step or watcher is not None:
            other_values = self._add_to_others(self._place, self._age, before, chosen, step)
        costs = task.lead.reader.of_many(*_inputs_for(task.lead, before, chosen), step)
        self._put_in_range(task.lead, costs, self._place, self._age)
        if watcher is not None:
            values = np.transpose([costs, *other_values])
            self._show(watcher, watched, rows, actions=chosen, values=values, step=step)
        self._total += self._outlook.discount[self._age] * costs
        self._age = self._age + 1  # a new array, since the policy may keep its rows
        self._observations = step.observations
        if task.whole_games:
            self._fresh = np.array([NEW_LIFE in info for info in step.infos])
        else:
            self._fresh = np.zeros(len(self._lane), dtype=bool)

        stops = self._stops(step, is_reset)
        count = int(np.count_nonzero(stops))
        if not count:
            return
        if task.others and not task.others_read_every_step:  # they go by the last step alone
            last = np.flatnonzero(stops)
            no_actions = [None] * count
            self._add_to_others(
                self._place[last], self._age[last], before[last], no_actions, step.of_rows(last)
            )
        self._finish(stops, ended=self._ended(stops, step))
        advance(count)

    def _rows(self) -> Rows:
        """What the policy is shown."""
        masks = self._lanes.masks(self._lane) if self._task.policy.needs_masks else None
        return Rows(
            observations=self._observations,
            lanes=self._lane,
            seeds=self._policy_seeds[self._place],
            ages=self._age,
            fresh=self._fresh,
            masks=masks,
        )

    def _add_to_others(
        self, places: Ints, ages: Ints, before: Array, actions: _Actions, step: Step
    ) -> list[Floats]:
        """Add a step of these episodes to each signal but the lead, and return its values."""
        discounts = self._outlook.discount[ages]
        all_values = []
        for track, totals in zip(self._task.others, self._result.others, strict=True):
            values = track.reader.of_many(*_inputs_for(track, before, actions), step)
            self._put_in_range(track, values, places, ages)
            totals[places] = track.added(totals[places], values, discounts)
            all_values.append(values)
        return all_values

    def _put_in_range(self, track: Track, values: Floats, places: Ints, ages: Ints) -> None:
        """Apply `Track.into_range` in place, naming the episode in any error."""
        least, most = track.finite_cost_range
        # On small arrays, argmin is quicker than min. It finds any NaN, which fails the test.
        if least <= values[values.argmin()] and values[values.argmax()] <= most:
            return
        is_inside = (least <= values) & (values <= most)
        for row in np.flatnonzero(~is_inside):
            try:
                values[row] = track.into_range(values[row])
            except ValueError as error:
                name_episode(error, self._seeds[places[row]], int(ages[row]))
                raise

    def _states(self) -> Ints:
        return self._observations if self._task.by_state else np.zeros_like(self._age)

    def _stops(self, step: Step, is_reset: Bools | None) -> Bools:
        """Which rows go no further, for any reason."""
        stops = step.terminated | step.truncated | (self._age >= self.block.steps)
        if is_reset is not None:
            stops |= is_reset
        if self.block.threshold is not None:
            ceilings = self._outlook.ceiling(self._total, self._age, self._states())
            stops |= ceilings < self.block.threshold
        return stops

    def _ended(self, stops: Bools, step: Step) -> Bools:
        """Which of the rows that stop have nothing more to pay."""
        ended = step.terminated.copy()
        if self._task.episodic:
            for row in np.flatnonzero(stops & ~ended).tolist():
                ended[row] = self._task.is_complete(
                    terminated=False,
                    truncated=bool(step.truncated[row]),
                    info=step.infos[row],
                    age=int(self._age[row]),
                )
        return ended

    def _finish(self, stops: Bools, ended: Bools) -> None:
        """Record the rows that stop, free their lanes, and drop them."""
        places = self._place[stops]
        lanes = self._lane[stops]
        self._result.sums[places] = self._total[stops]
        self._result.lengths[places] = self._age[stops]
        self._result.ended[places] = ended[stops]
        self._result.states[places] = self._states()[stops]
        if self._worst is not None:
            for place, lane in zip(places.tolist(), lanes.tolist(), strict=True):
                self._worst.consider(self._result, place, self._seeds[place], lane)
        self._lanes.release(lanes)

        goes_on = ~stops
        self._place = self._place[goes_on]
        self._lane = self._lane[goes_on]
        self._age = self._age[goes_on]
        self._fresh = self._fresh[goes_on]
        self._total = self._total[goes_on]
        self._observations = self._observations[goes_on]

    def _show(
        self,
        watcher: Watcher,
        watched: Places[int],
        rows: Rows,
        *,
        actions: _Actions,
        values: Floats,
        step: Step,
    ) -> None:
        """``values`` has a row for each running episode, and a column for each signal."""
        shown = np.flatnonzero(np.isin(self._place, list(watched)))
        observations = singles(rows.observations[shown])
        following = singles(step.observations[shown])
        each_action = singles(actions)
        for index, row in enumerate(shown.tolist()):
            step_record = StepRecord(
                place=int(self._place[row]),
                observation=observations[index],
                fresh=bool(rows.fresh[row]),
                mask=None if rows.masks is None else rows.masks[row],
                action=each_action[row],
                values=values[row].tolist(),
                following=following[index],
                reward=float(step.rewards[row]),
                terminated=bool(step.terminated[row]),
                truncated=bool(step.truncated[row]),
                info=step.infos[row],
            )
            watcher(step_record, partial(self._lanes.picture, int(self._lane[row])))


class _WorstEpisodes:
    """The costliest episode so far for each of some signals, with the actions that it took."""

    def __init__(self, signals: list[int], longest: int) -> None:
        self._signals = signals
        self._latest_steps: deque[tuple[Ints, _Actions]] = deque(maxlen=longest)
        self._ranks: dict[int, tuple[float, int]] = {}
        self._by_signal: dict[int, EpisodeRecord] = {}

    @property
    def episodes(self) -> list[EpisodeRecord]:
        """Each once, even if it is the costliest for several signals."""
        by_seeds = {played.seeds: played for played in self._by_signal.values()}
        return list(by_seeds.values())

    def note_actions(self, places: Ints, actions: _Actions) -> None:
        self._latest_steps.append((places, actions))

    def consider(self, result: Episodes, place: int, seeds: Seeds, lane: int) -> None:
        """Keep an episode that has just stopped, if it is the costliest for a signal."""
        length = int(result.lengths[place])
        if not length:
            return
        totals = result.totals_at(place)
        for signal in self._signals:
            rank = (totals[signal], -place)  # the earliest of equals, whichever finishes first
            if signal not in self._ranks or rank > self._ranks[signal]:
                self._ranks[signal] = rank
                actions = self._actions_of(place, length)
                self._by_signal[signal] = EpisodeRecord(seeds, totals, length, lane, actions)

    def _actions_of(self, place: int, length: int) -> list[Action]:
        backwards = []
        for places, actions in islice(reversed(self._latest_steps), length):
            row = places.tolist().index(place)
            backwards.append(singles(actions)[row])
        return backwards[::-1]


def _inputs_for(track: Track, before: Array, actions: _Actions) -> tuple[Array, _Actions]:
    if track.reader.is_function:  # which may change its arguments
        return copy.deepcopy((before, actions))
    return before, actions


def _refuse_draws(draws: DrawWatch | None) -> None:
    if draws is not None and draws.drew():
        raise SharedDraw
