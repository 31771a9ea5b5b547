"""The plain run, one episode at a time. It defines what every other way must give."""

from typing import Any, NamedTuple

import numpy as np

from evaluators.collect.blocks import Advance, Block, Episodes, Moment, Watcher
from evaluators.collect.task import Task
from evaluators.data.batches import single, snapshot
from evaluators.seeding.seeds import Seeds
from evaluators.simulators.base import Copies
from evaluators.simulators.blame import blame
from evaluators.simulators.games import NEW_LIFE
from mcp_gym.resets import Resetter

_ONLY_LANE = np.zeros(1, dtype=np.intp)


class Outcome(NamedTuple):
    totals: list[float]
    length: int
    ended: bool
    state: int


def run_episode(
    task: Task,
    copies: Copies,
    seeds: Seeds,
    steps: int,
    *,
    lane: int = 0,
    threshold: float | None = None,
    resetter: Resetter | None = None,
    watcher: Watcher | None = None,
) -> Outcome:
    """Run one episode for at most ``steps``, or until it is sure to end below ``threshold``."""
    policy, space = task.policy, task.policy.spaces.observation
    outlook, (least, most) = task.outlook(steps), task.lead.finite_cost_range
    # What the loop needs is looked up once, since a step may take only a microsecond.
    cost_of, pays_reward = task.lead.reader.of_one, task.lead.reader.spec == "reward"
    needs_masks, whole_games, by_state = policy.needs_masks, task.whole_games, task.by_state
    others, other_totals = task.others, [0.0] * len(task.others)
    reads_others = task.others_read_every_step or watcher is not None
    values: list[float] = []
    # The env may reuse its buffers, or change an action in place.
    keeps_snapshots = task.calls_functions or watcher is not None
    before: Any = None
    chosen: Any = None
    total, fresh, age = 0.0, True, None
    try:
        env = copies.copy_for(seeds, lane)
        observation = env.start(seeds)
        act, step = policy.for_episode(seeds), env.step
        task.begin(seeds)
        for age, discount in zip(range(steps), outlook.discounts, strict=False):
            mask = env.masks() if needs_masks else None
            is_last = resetter is not None and resetter.decide(_ONLY_LANE, [observation])[0]
            action = act(observation, fresh, mask)
            if keeps_snapshots:
                before, chosen = single(space, observation), snapshot(action)
            observation, reward, terminated, truncated, info = step(action)
            if reads_others:
                values = task.read(others, before, chosen, reward, observation, terminated, info)
                for index, track in enumerate(others):
                    other_totals[index] = track.added(other_totals[index], values[index], discount)
            if pays_reward and isinstance(reward, float):
                cost = -float(reward)
            else:  # a cost function may do as it likes with its arguments
                seen, taken = (before, chosen) if watcher is None else snapshot((before, chosen))
                cost = cost_of(seen, taken, reward, observation, terminated, info)
            if not least <= cost <= most:
                cost = task.lead.into_range(cost)
            total += discount * cost
            if watcher is not None:
                moment = Moment(
                    place=0,
                    observation=before,
                    fresh=fresh,
                    mask=mask,
                    action=chosen,
                    values=[cost, *values],
                    following=single(space, observation),
                    reward=np.asarray(reward).item(),
                    terminated=bool(terminated),
                    truncated=bool(truncated),
                    info=info,
                )
                watcher(moment, env.picture)
            fresh = whole_games and NEW_LIFE in info
            state = observation if by_state else 0
            if terminated or truncated or is_last:
                break
            if threshold is not None and outlook.ceiling(total, age + 1, state) < threshold:
                break
        assert age is not None
        if others and not reads_others:  # they go by the last step alone
            other_totals = task.read(others, before, chosen, reward, observation, terminated, info)
        is_complete = task.is_complete(terminated, truncated, info, age + 1)
        return Outcome([total, *other_totals], age + 1, is_complete, state)
    except Exception as error:
        blame(error, seeds, age)
        raise


def run_block(
    task: Task,
    copies: Copies,
    seed: int,
    block: Block,
    advance: Advance,
    watcher: Watcher | None = None,
) -> Episodes:
    result, taken = Episodes.blank(block.size, len(task.others)), 0
    episodes = block.seeds(seed)
    resetter = task.reset_policy and Resetter(task.reset_policy, 1, episodes[0].build)
    for place, seeds in enumerate(episodes):
        steps = block.steps if block.budget is None else min(block.steps, block.budget - taken)
        if steps <= 0:
            break
        if resetter:
            resetter.restarted(_ONLY_LANE)
        outcome = run_episode(
            task,
            copies,
            seeds,
            steps,
            threshold=block.threshold,
            resetter=resetter,
            watcher=watcher,
        )
        result.sums[place], result.lengths[place] = outcome.totals[0], outcome.length
        result.others[:, place] = outcome.totals[1:]
        result.ended[place], result.states[place] = outcome.ended, outcome.state
        taken += outcome.length
        advance(1)
    return result._replace(transitions=taken)
