"""Whether a run on a `JaxEnv` can be compiled, and its program if it can.

The env and the policy are pure functions of their keys, or they are refused. So their episodes are
independent by construction. A signal's function was written for Python, and is compiled only if it
is seen to keep nothing and to give the same there.
"""

import math
from contextlib import closing

import jax

from evaluators.collect.blocks import StepRecord
from evaluators.collect.checks.trials import Meter, record
from evaluators.collect.jax.agreement import TRIAL_STEPS, NotComparable, refuse_disagreement
from evaluators.collect.jax.engine import DeviceEngine, compiled_tracks
from evaluators.collect.jax.loop import Program
from evaluators.collect.jax.signals import SignalArguments, TracedSignal, is_in_info
from evaluators.collect.problem import Problem
from evaluators.collect.task import Task
from evaluators.policies.jax import TracedPolicy
from evaluators.results.collection import Check, Collection, Engine, Reason
from evaluators.seeding.generators import isolated
from evaluators.seeding.seeds import Stream, seeds_of
from evaluators.simulators import known
from evaluators.simulators.jax.dynamics import Dynamics
from evaluators.simulators.jax.env import JaxEnv
from evaluators.simulators.jax.lanes import sole_jax_env
from evaluators.simulators.local import LocalCopy
from evaluators.simulators.simulator import Simulator
from evaluators.tracing.actions import action_shapes
from evaluators.tracing.reachable import ReachableState
from evaluators.tracing.traced import Untraceable

_CPU_LANES = 512
_ACCELERATOR_LANES = 16_384
_FEWEST_LANES = 8
_MOST_NUMBERS = 2**22  # in the states and observations of all the lanes

_BUILDS_TO_COMPARE = 2
_BUDGET_PER_TRIAL_STEP = 100  # so that the trial takes at most 1% of a budget of transitions

_HIDDEN_OBSERVATION = (
    "the env restarts a finished episode without showing its last observation, which a signal's "
    "function or a wrapper may read. Take gymnax's wrappers off, or use gymnax 1.0 or later; or "
    "read the signal from the reward or from info"
)


class NotCompilable(Exception):
    """The run cannot be compiled, and must take one of the ways that any env has."""

    def __init__(self, reason: Reason) -> None:
        super().__init__(reason)
        self.reason = reason


def choose_compiled(
    problem: Problem, task: Task, seed: int, budget: int | None, meter: Meter
) -> tuple[Task, Collection]:
    """The task with the signals that the env turns out to have, and how to run it compiled.

    Raises `NotCompilable` if there is no such way. Any steps that are taken go on the ``meter``.
    """
    simulator = problem.simulator
    env = _compilable_env(simulator)
    if not isinstance(task.policy, TracedPolicy):
        raise NotCompilable(Reason.POLICY_NOT_JAX)
    if task.reset_policy is not None:
        raise NotCompilable(Reason.RESET_POLICY)
    dynamics = env.dynamics
    if simulator.builds:
        _require_equal_builds(simulator, dynamics, seed)
    found = [track.name for track in task.candidates if is_in_info(track.reader, dynamics)]
    task = task.adopting(found)

    checks = [Check.PURE]
    if task.calls_functions:
        # The trial comes first, since a trace would leave placeholders in a function's memory.
        step_records = _run_trial(simulator, task, seed, budget, meter)
        _require_agreement(task, env, step_records)
        checks.append(Check.SIGNALS_AGREE)
    else:
        _trace_program(task, env)  # for what it may raise
    width = problem.settings.n_envs or _default_width(dynamics)
    return task, Collection(Engine.JAX, width=width, batched=True, checks=tuple(checks))


def device_engine(problem: Problem, task: Task, collection: Collection) -> DeviceEngine:
    """The engine for a run that was found to be compilable, now or in a stored report."""
    try:
        env = _compilable_env(problem.simulator)
        program = _trace_program(task, env)
    except NotCompilable:
        raise ValueError("the report is of another kind of env or policy than this one") from None
    return DeviceEngine(task, env, program, collection.width, problem.time_limit)


def refuse_hidden_observation(simulator: Simulator, task: Task) -> None:
    """Raise if the env hides its last observations, and the user's Python code may read them."""
    may_read = task.calls_functions or sole_jax_env(simulator) is None
    if may_read and simulator.profile.hides_last_observation:
        raise ValueError(_HIDDEN_OBSERVATION)


def _compilable_env(simulator: Simulator) -> JaxEnv:
    if simulator.draws_when_built:
        raise NotCompilable(Reason.DRAWS_WHEN_BUILT)
    env = sole_jax_env(simulator)
    if env is None:
        raise NotCompilable(Reason.WRAPPERS_NOT_JAX)
    return env


def _require_equal_builds(simulator: Simulator, dynamics: Dynamics, seed: int) -> None:
    """Build a factory's env again, since it may go through a list, or split a key that it keeps."""
    endings = known.endings(simulator.originals[0])
    with isolated(simulator.generators), closing(simulator.copies(reuse=False)) as copies:
        for seeds in seeds_of(seed, Stream.TRIAL, 0, _BUILDS_TO_COMPARE):
            copy = copies.copy_for(seeds)
            assert isinstance(copy, LocalCopy)
            core = copy.wrapped_env.unwrapped
            same_dynamics = isinstance(core, JaxEnv) and core.dynamics.same_as(dynamics)
            if not same_dynamics or known.endings(copy.wrapped_env) != endings:
                raise NotCompilable(Reason.BUILDS_DIFFER)


def _run_trial(
    simulator: Simulator, task: Task, seed: int, budget: int | None, meter: Meter
) -> list[StepRecord]:
    """Some steps of the plain run, over which the signals' functions must keep nothing."""
    steps = TRIAL_STEPS
    if budget is not None:
        steps = min(steps, budget // _BUDGET_PER_TRIAL_STEP)
    if steps == 0:
        raise NotCompilable(Reason.NO_BUDGET_FOR_CHECKS)
    if any(track.reader.reset is not None for track in task.tracks):
        raise NotCompilable(Reason.COST_REMEMBERS)

    functions = [track.reader.spec for track in task.tracks]
    before = ReachableState(*functions)
    (seeds,) = seeds_of(seed, Stream.TRIAL, 0, 1)
    generators = [*task.generators, *simulator.generators]
    with isolated(generators), closing(simulator.copies(reuse=True)) as copies:
        trial = record(task, copies, seeds, steps, keep_infos=True)
    meter.add(len(trial))
    if not before.same_as(ReachableState(*functions)):
        raise NotCompilable(Reason.COST_REMEMBERS)
    return trial.step_records


def _require_agreement(task: Task, env: JaxEnv, step_records: list[StepRecord]) -> None:
    """Trace the task, and compare each of its functions with what that gives in Python."""
    program = _trace_program(task, env)
    shapes = _signal_shapes(env)
    for track, signal in zip(compiled_tracks(task), program.signals, strict=True):
        if not track.reader.is_function:
            continue
        try:
            refuse_disagreement(track, signal, shapes, step_records)
        except NotComparable:
            raise NotCompilable(Reason.SIGNAL_NOT_TRACED) from None


def _trace_program(task: Task, env: JaxEnv) -> Program:
    if not isinstance(task.policy, TracedPolicy):
        raise NotCompilable(Reason.POLICY_NOT_JAX)
    dynamics = env.dynamics
    shapes = _signal_shapes(env)
    policy = task.policy.traced(shapes.observation)
    try:
        signals = tuple(TracedSignal.of(track, shapes) for track in compiled_tracks(task))
    except Untraceable:
        raise NotCompilable(Reason.SIGNAL_NOT_TRACED) from None
    may_read = any(signal.reads_next_observation(shapes) for signal in signals)
    if may_read and dynamics.hides_last_observation:
        raise ValueError(_HIDDEN_OBSERVATION)
    return Program(dynamics, policy, signals)


def _signal_shapes(env: JaxEnv) -> SignalArguments:
    step = env.dynamics.step_shapes
    return SignalArguments.of(step.observation, action_shapes(env.action_space), step)


def _default_width(dynamics: Dynamics) -> int:
    """The device's usual number of lanes, or a smaller power of two if the states are large."""
    usual = _CPU_LANES if jax.default_backend() == "cpu" else _ACCELERATOR_LANES
    numbers_per_lane = sum(leaf.size for leaf in jax.tree.leaves(dynamics.start.result_shapes))
    affordable = max(_MOST_NUMBERS / numbers_per_lane, _FEWEST_LANES)
    power_of_two: int = 2 ** math.floor(math.log2(affordable))
    return min(usual, power_of_two)
