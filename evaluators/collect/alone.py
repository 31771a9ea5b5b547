"""The plain run, one episode at a time. It defines what every other way must give."""

from typing import NamedTuple

import numpy as np

from evaluators.collect.blocks import Advance, Block, Episodes, StepRecord, Watcher
from evaluators.collect.task import Task
from evaluators.data.batches import single, snapshot
from evaluators.seeding.seeds import Seeds
from evaluators.simulators.base import Copies
from evaluators.simulators.errors import name_episode
from evaluators.simulators.games import NEW_LIFE
from mcp_gym.aliases import Action, Observation
from mcp_gym.resets import Resetter

_ONLY_LANE = np.zeros(1, dtype=np.intp)


class Outcome(NamedTuple):
    """One episode: each signal's total, and the rest as in `Episodes`."""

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
    # A step may take only a microsecond. So the loop is one function, what it needs is looked up
    # before it, and it does nothing that this task has no use for.
    policy = task.policy
    space = policy.spaces.observation
    needs_masks = policy.needs_masks
    outlook = task.outlook(steps)
    least, most = task.lead.finite_cost_range
    cost_of = task.lead.reader.of_one
    pays_reward = task.lead.reader.spec == "reward"
    whole_games = task.whole_games
    by_state = task.by_state
    others = task.others
    reads_others = task.others_read_every_step or watcher is not None
    keeps_snapshots = task.calls_functions or watcher is not None

    total = 0.0
    other_totals = [0.0] * len(others)
    other_values: list[float] = []
    before: Observation = None
    chosen: Action = None
    fresh = True
    age = None
    try:
        env = copies.copy_for(seeds, lane)
        observation = env.start(seeds)
        step = env.step
        act = policy.for_episode(seeds)
        task.begin(seeds)
        for age, discount in zip(range(steps), outlook.discounts, strict=False):
            mask = env.masks() if needs_masks else None
            is_reset = resetter is not None and resetter.decide(_ONLY_LANE, [observation])[0]
            action = act(observation, fresh, mask)
            if keeps_snapshots:  # the env may reuse its buffers, or change an action in place
                before = single(space, observation)
                chosen = snapshot(action)

            observation, reward, terminated, truncated, info = step(action)

            if reads_others:
                other_values = task.read(
                    others, before, chosen, reward, observation, terminated, info
                )
                for i, track in enumerate(others):
                    other_totals[i] = track.added(other_totals[i], other_values[i], discount)
            if pays_reward and isinstance(reward, float):
                cost = -float(reward)
            elif watcher is None:
                cost = cost_of(before, chosen, reward, observation, terminated, info)
            else:  # a cost function may change its arguments, which the watcher is yet to see
                seen, taken = snapshot((before, chosen))
                cost = cost_of(seen, taken, reward, observation, terminated, info)
            if not least <= cost <= most:
                cost = task.lead.into_range(cost)
            total += discount * cost

            if watcher is not None:
                step_record = StepRecord(
                    place=0,
                    observation=before,
                    fresh=fresh,
                    mask=mask,
                    action=chosen,
                    values=[cost, *other_values],
                    following=single(space, observation),
                    reward=np.asarray(reward).item(),
                    terminated=bool(terminated),
                    truncated=bool(truncated),
                    info=info,
                )
                watcher(step_record, env.picture)

            fresh = whole_games and NEW_LIFE in info
            state = observation if by_state else 0
            if terminated or truncated or is_reset:
                break
            if threshold is not None and outlook.ceiling(total, age + 1, state) < threshold:
                break

        assert age is not None
        length = age + 1
        if others and not reads_others:  # they go by the last step alone
            other_totals = task.read(others, before, chosen, reward, observation, terminated, info)
        ended = task.is_complete(terminated, truncated, info, length)
        return Outcome([total, *other_totals], length, ended, state)
    except Exception as error:
        name_episode(error, seeds, age)
        raise


def run_block(
    task: Task,
    copies: Copies,
    seed: int,
    block: Block,
    *,
    advance: Advance,
    watcher: Watcher | None = None,
) -> Episodes:
    """Run a block's episodes in order, until its budget is spent."""
    result = Episodes.blank(block.size, len(task.others))
    all_seeds = block.seeds(seed)
    resetter = None
    if task.reset_policy is not None:
        resetter = Resetter(task.reset_policy, 1, all_seeds[0].build)
    transitions = 0
    for place, seeds in enumerate(all_seeds):
        steps = block.steps
        if block.budget is not None:
            steps = min(steps, block.budget - transitions)
        if steps <= 0:
            break
        if resetter is not None:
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
        result.sums[place] = outcome.totals[0]
        result.others[:, place] = outcome.totals[1:]
        result.lengths[place] = outcome.length
        result.ended[place] = outcome.ended
        result.states[place] = outcome.state
        transitions += outcome.length
        advance(1)
    return result._replace(transitions=transitions)
