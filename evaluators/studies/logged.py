"""A step table from rollouts, with the probability of each action, as `read_log` takes it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

from evaluators.collect.blocks import Block, Episodes, Moment
from evaluators.collect.checks.witness import Caution, Disagreement
from evaluators.collect.problem import Problem
from evaluators.collect.run import Run
from evaluators.collect.runner import Runner
from evaluators.collect.task import Task
from evaluators.data.batches import is_array, stacked
from evaluators.data.decisions import ages_of
from evaluators.data.events import YES
from evaluators.data.sample import Kind
from evaluators.inference.panel import Panel
from evaluators.policies.chances import chances_of
from evaluators.policies.choices import Choices
from evaluators.policies.function import FunctionPolicy
from evaluators.policies.uniform import UniformPolicy
from evaluators.seeding.seeds import Stream, resolved
from evaluators.studies.bench import Sitting
from mcp_gym.aliases import Array, Floats
from mcp_gym.chain import CUT_SHORT

if TYPE_CHECKING:
    import pandas as pd

_BLOCK = 2000
_OWN_COLUMNS = ("episode", "step", "observation", "action", "probability", "truncated")


def logged(
    sitting: Sitting, panel: Panel, policy: Any, episodes: int, seed: int | None
) -> "pd.DataFrame":
    """``policy`` is the sitting's, as the user gave it."""
    import pandas as pd

    if isinstance(sitting.policy, FunctionPolicy):
        raise ValueError(
            "a log needs each action's probability, which a plain function does not give; pass a "
            "table, 'random', an SB3 model or a torch module that returns a distribution"
        )
    if taken := [name for name in panel.asked if name in _OWN_COLUMNS]:
        raise ValueError(f"a log has a column {taken[0]!r} of its own; rename that signal")
    problem, spaces = sitting.problem, sitting.policy.spaces
    # The compiled engine shows no steps, and a reset policy may cut by what it saw elsewhere.
    task = replace(sitting.task(panel, with_optional=False), chain=None, reset_policy=None)
    run = Run(problem, task, resolved(seed), workers=1)
    _, (moments, counts, cut) = run.serve(lambda runner: _watched(runner, episodes))
    ids, ages = np.repeat(np.arange(episodes), counts), ages_of(counts)
    choices = Choices(
        stacked(spaces.observation, [moment.observation for moment in moments]),
        stacked(spaces.action, [moment.action for moment in moments]),
        counts,
        lambda step: f"episode {ids[step]}, step {ages[step]}",
        np.array([moment.fresh for moment in moments]),
    )
    terminated = np.array([moment.terminated for moment in moments])
    columns = {
        "episode": ids,
        "step": ages,
        **_spread("observation", choices.observations, spaces.observation),
        **_spread("action", choices.actions, spaces.action),
        "probability": _probabilities(sitting, problem, policy, choices),
        **_signals(task, panel, np.array([moment.values for moment in moments])),
        "terminated": terminated,
        "truncated": cut[ids] & (ages == counts[ids] - 1) & ~terminated,
    }
    return pd.DataFrame(columns)


def _watched(runner: Runner, episodes: int) -> tuple[list[Moment], Array, Array]:
    """Every step in order, each episode's number of them, and which episodes met a time limit."""
    steps = runner.steps_for(episodes)
    moments: list[Moment] = []
    counts, cut = [], []
    runner.progress.expect(episodes)
    for first in range(0, episodes, _BLOCK):
        block = Block(Stream.MAIN, first, min(_BLOCK, episodes - first), steps)
        seen, result = _watched_block(runner, block)
        lasts = [seen[step] for step in np.cumsum(result.lengths) - 1]
        is_limit = np.array([last.truncated and not last.info.get(CUT_SHORT) for last in lasts])
        # Where the horizon is the episode, a log's truncated episode counts as whole.
        is_episodic = runner.job.task.episodic
        cut.append(result.ended if is_episodic else is_limit | (result.lengths == steps))
        counts.append(result.lengths)
        moments += [moment._replace(following=None, info={}) for moment in seen]
    return moments, np.concatenate(counts), np.concatenate(cut)


def _watched_block(runner: Runner, block: Block) -> tuple[list[Moment], Episodes]:
    """A watched run is not checked, so it must match one that is."""
    job, checked = runner.job, runner.job.run(block)
    seen: list[Moment] = []
    with job.running():
        result = job.engine.run(
            job.seed,
            block,
            runner.progress.advance,
            lambda moment, draw: seen.append(moment),
            range(block.size),
        )
    if job.collection.reproducible and not result.same_as(checked):
        raise Disagreement(Caution.ONE_AT_A_TIME, result.transitions)
    return sorted(seen, key=lambda moment: moment.place), result


def _probabilities(sitting: Sitting, problem: Problem, policy: Any, choices: Choices) -> Floats:
    if isinstance(sitting.policy, UniformPolicy):
        return np.full(len(choices), 1 / _size(sitting.policy.spaces.action))
    return np.exp(chances_of(policy, choices, stages=problem.simulator.stages).logs)


def _size(space: Space[Any]) -> float:
    """The number of actions in a space, or its volume."""
    if isinstance(space, Discrete):
        return float(space.n)
    if isinstance(space, MultiDiscrete):
        return float(np.prod(space.nvec, dtype=float))
    if isinstance(space, MultiBinary):
        return float(2.0 ** np.prod(space.shape))
    if isinstance(space, Box) and space.is_bounded() and space.dtype.kind == "f":
        return float(np.prod(space.high.astype(float) - space.low))
    raise ValueError(f"the probability of a random action in {space} is not known")


def _spread(name: str, batch: Array, space: Space[Any]) -> Mapping[str, Any]:
    """A vector gets a column for each part, so that any file can hold it."""
    if is_array(space) and batch.ndim == 2:
        return {f"{name}_{index}": part for index, part in enumerate(batch.T)}
    return {name: batch if batch.ndim == 1 else list(batch)}


def _signals(task: Task, panel: Panel, values: Floats) -> dict[str, Array]:
    """What each step gave each signal, in its own units."""
    columns = {}
    for track, column in zip(task.tracks, values.T, strict=True):
        if track.name not in panel.asked:
            continue
        kind = panel.asked[track.name].kind
        if kind is Kind.RETURN:
            columns["reward"] = 0.0 - column
        else:
            columns[track.name] = column == YES if kind is Kind.EVENT else column
    return columns
