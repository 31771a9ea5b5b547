"""A step table from rollouts, with the probability of each action, as `read_log` takes it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

from evaluators.collect.blocks import Block, Episodes, StepRecord
from evaluators.collect.checks.rechecks import Caution, Disagreement
from evaluators.collect.run import RunPlan
from evaluators.collect.runner import Runner
from evaluators.collect.task import Task
from evaluators.data.batches import is_array, stacked
from evaluators.data.decisions import ages_of
from evaluators.data.events import YES
from evaluators.data.sample import Kind
from evaluators.inference.panel import Panel
from evaluators.policies.forms import PolicyLike
from evaluators.policies.function import FunctionPolicy
from evaluators.policies.likelihoods import likelihoods_of
from evaluators.policies.logged_steps import LoggedSteps
from evaluators.policies.uniform import UniformPolicy
from evaluators.seeding.seeds import Stream, resolve_seed
from evaluators.studies.subject import Subject
from mcp_gym.aliases import Array, Bools, Floats, Ints, Space
from mcp_gym.chain import CUT_SHORT

if TYPE_CHECKING:
    import pandas as pd

_BLOCK = 2000  # episodes at a time, so that their infos need not all be kept
_OWN_COLUMNS = ("episode", "step", "observation", "action", "probability", "truncated")


class _Steps(NamedTuple):
    """Every step in order, each episode's number of them, and which episodes met a time limit."""

    step_records: list[StepRecord]
    counts: Ints
    truncated: Bools


def logged(
    subject: Subject, panel: Panel, policy: PolicyLike, episodes: int, seed: int | None
) -> "pd.DataFrame":
    """The table of `RiskEvaluator.log`. ``policy`` is the subject's, as the user gave it."""
    import pandas as pd

    if isinstance(subject.policy, FunctionPolicy):
        raise ValueError(
            "a log needs each action's probability, which a plain function does not give; pass a "
            "table, 'random', an SB3 model or a torch module that returns a distribution"
        )
    actions = subject.policy.spaces.action
    if isinstance(actions, Discrete | MultiDiscrete) and np.any(actions.start):
        raise ValueError(
            f"a log's actions are read as numbered from 0, but the env takes {actions}; wrap it in "
            "gymnasium.wrappers.TransformAction to number them so"
        )
    for name in panel.asked:
        if name in _OWN_COLUMNS:
            raise ValueError(f"a log has a column {name!r} of its own; rename that signal")

    # The compiled engine shows no steps, and a reset policy may cut by what it saw elsewhere.
    task = replace(subject.task(panel, with_optional=False), chain=None, reset_policy=None)
    run = RunPlan(subject.problem, task, resolve_seed(seed), workers=1)
    _, (step_records, counts, truncated) = run.serve(lambda runner: _watched(runner, episodes))

    spaces = subject.policy.spaces
    ids = np.repeat(np.arange(episodes), counts)
    ages = ages_of(counts)
    choices = LoggedSteps(
        stacked(spaces.observation, [step_record.observation for step_record in step_records]),
        stacked(spaces.action, [step_record.action for step_record in step_records]),
        counts,
        lambda step: f"episode {ids[step]}, step {ages[step]}",
        np.array([step_record.fresh for step_record in step_records]),
    )
    terminated = np.array([step_record.terminated for step_record in step_records])
    is_last = ages == counts[ids] - 1
    columns = {
        "episode": ids,
        "step": ages,
        **_spread("observation", choices.observations, spaces.observation),
        **_spread("action", choices.actions, spaces.action),
        "probability": _probabilities(subject, policy, choices),
        **_signals(task, panel, np.array([step_record.values for step_record in step_records])),
        "terminated": terminated,
        "truncated": truncated[ids] & is_last & ~terminated,
    }
    return pd.DataFrame(columns)


def _watched(runner: Runner, episodes: int) -> _Steps:
    horizon = runner.steps_for(episodes)
    step_records: list[StepRecord] = []
    counts = []
    truncated = []
    runner.progress.expect(episodes)
    for first in range(0, episodes, _BLOCK):
        block = Block(Stream.MAIN, first, min(_BLOCK, episodes - first), horizon)
        seen, result = _watched_block(runner, block)
        if runner.job.task.episodic:
            # A reader takes a truncated episode for a whole one, so only a real ending may say so.
            truncated.append(result.ended)
        else:
            lasts = [seen[step] for step in np.cumsum(result.lengths) - 1]
            by_the_env = [last.truncated and not last.info.get(CUT_SHORT) for last in lasts]
            truncated.append(np.array(by_the_env) | (result.lengths == horizon))
        counts.append(result.lengths)
        step_records += [step_record._replace(following=None, info={}) for step_record in seen]
    return _Steps(step_records, np.concatenate(counts), np.concatenate(truncated))


def _watched_block(runner: Runner, block: Block) -> tuple[list[StepRecord], Episodes]:
    """A watched run is not checked, so it must match one that is."""
    job = runner.job
    checked = job.run(block)
    seen: list[StepRecord] = []
    with job.running():
        result = job.engine.run(
            job.seed,
            block,
            runner.progress.advance,
            lambda step_record, draw: seen.append(step_record),
            range(block.size),
        )
    if job.collection.reproducible and not result.same_as(checked):
        raise Disagreement(Caution.ONE_AT_A_TIME, result.transitions)
    return sorted(seen, key=lambda step_record: step_record.place), result


def _probabilities(subject: Subject, policy: PolicyLike, choices: LoggedSteps) -> Floats:
    if isinstance(subject.policy, UniformPolicy):
        return np.full(len(choices), 1 / _size(subject.policy.spaces.action))
    return np.exp(
        likelihoods_of(policy, choices, stages=subject.problem.simulator.stages).log_probs
    )


def _size(space: Space) -> float:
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


def _spread(name: str, batch: Array, space: Space) -> Mapping[str, Array | list[Array]]:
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
        elif kind is Kind.EVENT:
            columns[track.name] = column == YES
        else:
            columns[track.name] = column
    return columns
