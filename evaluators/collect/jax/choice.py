"""Whether a run on a `JaxEnv` can be compiled, and its program if it can.

The env and the policy are pure functions of their keys, or they are refused. So their episodes are
independent by construction. A signal's function was written for Python, and is compiled only if it
is seen to keep nothing and to give the same there.
"""

import math
from contextlib import closing

import jax

from evaluators.collect.blocks import Moment
from evaluators.collect.checks.trials import Meter, record
from evaluators.collect.jax.agreement import TRIAL_STEPS, NotComparable, refuse_disagreement
from evaluators.collect.jax.engine import DeviceEngine, compiled_tracks
from evaluators.collect.jax.loop import Program
from evaluators.collect.jax.signals import Reading, arguments, is_given
from evaluators.collect.problem import Problem
from evaluators.collect.task import Task
from evaluators.policies.jax import TracedPolicy
from evaluators.results.collection import Check, Collection, Engine, Reason
from evaluators.seeding.generators import isolated
from evaluators.seeding.seeds import Stream, seeds_of
from evaluators.simulators import known
from evaluators.simulators.jax.dynamics import Dynamics
from evaluators.simulators.jax.env import JaxEnv
from evaluators.simulators.jax.lanes import bare_env
from evaluators.simulators.local import LocalCopy
from evaluators.simulators.simulator import Simulator
from evaluators.tracing.actions import action_shapes
from evaluators.tracing.memory import Memory
from evaluators.tracing.traced import Untraceable

_CPU_LANES, _ACCELERATOR_LANES, _FEWEST_LANES = 512, 16_384, 8
_MOST_NUMBERS = 2**22  # in the states and observations of all the lanes
_OTHER_BUILDS = 2
_PARTS_OF_A_BUDGET = 100
_UNSEEN = (
    "the env restarts a finished episode without showing its last observation, which a signal's "
    "function or a wrapper may read. Take gymnax's wrappers off, or use gymnax 1.0 or later; or "
    "read the signal from the reward or from info"
)


class Slower(Exception):
    """The run cannot be compiled."""

    def __init__(self, reason: Reason) -> None:
        super().__init__(reason)
        self.reason = reason


def compiled(
    problem: Problem, task: Task, seed: int, budget: int | None, meter: Meter
) -> tuple[Task, Collection]:
    """The task with the signals that the env turns out to have, and how to run it.

    Raises `Slower` if there is no such way. Any steps that are taken go on the ``meter``.
    """
    env = _env_of(problem.simulator)
    if not isinstance(task.policy, TracedPolicy):
        raise Slower(Reason.POLICY_NOT_JAX)
    if task.reset_policy is not None:
        raise Slower(Reason.RESET_POLICY)
    checks = [Check.PURE]
    if problem.simulator.builds:
        _compare_builds(problem.simulator, env.dynamics, seed)
    given = [track.name for track in task.candidates if is_given(track.reader, env.dynamics)]
    task = task.adopting(given)
    moments: list[Moment] = []
    if task.calls_functions:
        steps = TRIAL_STEPS if budget is None else min(TRIAL_STEPS, budget // _PARTS_OF_A_BUDGET)
        moments = _trial(problem.simulator, task, seed, steps, meter)
    program = _program(task, env)
    for track, reading in zip(compiled_tracks(task), program.readings, strict=True):
        if track.reader.is_function:
            stepped = env.dynamics.step.result
            shapes = arguments(stepped.observation, program.policy.result, stepped)
            try:
                refuse_disagreement(track, reading, shapes, moments)
            except NotComparable:
                raise Slower(Reason.SIGNAL_NOT_TRACED) from None
    if task.calls_functions:
        checks.append(Check.SIGNALS_AGREE)
    width = problem.settings.n_envs or _width(env.dynamics)
    collection = Collection(Engine.JAX, width=width, batched=True, checks=tuple(checks))
    return task, collection


def device_engine(problem: Problem, task: Task, collection: Collection) -> DeviceEngine:
    try:
        env = _env_of(problem.simulator)
        program = _program(task, env)
    except Slower:
        raise ValueError("the report is of another kind of env or policy than this one") from None
    return DeviceEngine(task, env, program, collection.width, problem.time_limit)


def refuse_unseen_observation(simulator: Simulator, task: Task) -> None:
    """Any of the user's code that runs in Python may read an episode's last observation."""
    may_read = task.calls_functions or bare_env(simulator) is None
    if may_read and simulator.profile.hides_last_observation:
        raise ValueError(_UNSEEN)


def _env_of(simulator: Simulator) -> JaxEnv:
    if simulator.draws_when_built:
        raise Slower(Reason.DRAWS_WHEN_BUILT)
    env = bare_env(simulator)
    if env is None:
        raise Slower(Reason.WRAPPERS_NOT_JAX)
    return env


def _compare_builds(simulator: Simulator, dynamics: Dynamics, seed: int) -> None:
    """A factory may go through a list, or split a key that it keeps."""
    with isolated(simulator.generators), closing(simulator.copies(reuse=False)) as copies:
        for seeds in seeds_of(seed, Stream.TRIAL, 0, _OTHER_BUILDS):
            copy = copies.copy_for(seeds)
            assert isinstance(copy, LocalCopy)
            core = copy.dressed.unwrapped
            is_alike = isinstance(core, JaxEnv) and core.dynamics.same_as(dynamics)
            if not is_alike or known.endings(copy.dressed) != known.endings(simulator.originals[0]):
                raise Slower(Reason.BUILDS_DIFFER)


def _trial(simulator: Simulator, task: Task, seed: int, steps: int, meter: Meter) -> list[Moment]:
    """Some plain steps. They come before any trace, which would spoil a function's memory."""
    if not steps:
        raise Slower(Reason.NO_BUDGET_FOR_CHECKS)
    if any(track.reader.reset is not None for track in task.tracks):
        raise Slower(Reason.COST_REMEMBERS)
    functions = [track.reader.spec for track in task.tracks]
    (seeds,) = seeds_of(seed, Stream.TRIAL, 0, 1)
    memory = Memory(*functions)
    generators = [*task.generators, *simulator.generators]
    with isolated(generators), closing(simulator.copies(reuse=True)) as copies:
        trial = record(task, copies, seeds, steps, keep_infos=True)
    meter.add(len(trial))
    if not memory.same_as(Memory(*functions)):
        raise Slower(Reason.COST_REMEMBERS)
    return trial.moments


def _program(task: Task, env: JaxEnv) -> Program:
    if not isinstance(task.policy, TracedPolicy):
        raise Slower(Reason.POLICY_NOT_JAX)
    dynamics, action = env.dynamics, action_shapes(env.action_space)
    observation = dynamics.step.result.observation
    policy = task.policy.traced(observation)
    try:
        readings = tuple(Reading.of(track, dynamics, action) for track in compiled_tracks(task))
    except Untraceable:
        raise Slower(Reason.SIGNAL_NOT_TRACED) from None
    reads_last = any(item.reads_next_observation(observation, action) for item in readings)
    if reads_last and dynamics.hides_last_observation:
        raise ValueError(_UNSEEN)
    return Program(dynamics, policy, readings)


def _width(dynamics: Dynamics) -> int:
    usual = _CPU_LANES if jax.default_backend() == "cpu" else _ACCELERATOR_LANES
    numbers = sum(leaf.size for leaf in jax.tree.leaves(dynamics.start.result))
    fitting = 2 ** int(math.log2(max(_MOST_NUMBERS / numbers, _FEWEST_LANES)))
    return min(usual, fitting)
