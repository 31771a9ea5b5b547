"""Choosing an engine: the fastest that is sure, or seen, to give the plain run."""

from dataclasses import replace
from typing import NamedTuple

from evaluators.collect.checks.inquiry import Inquiry
from evaluators.collect.checks.trials import Meter
from evaluators.collect.checks.witness import Caution, Witness
from evaluators.collect.engines import lanes_for
from evaluators.collect.problem import Problem
from evaluators.collect.task import Task
from evaluators.results.collection import Check, Collection, Engine, Reason, Supply
from evaluators.seeding.generators import isolated
from mcp_gym.resets import AgeResets

# Multiples of the policies' round batch size.
_ARRAY_LANES, _TWIN_LANES, _OTHER_LANES = 4000, 128, 24
_VMAP_LANES = 512


class Choice(NamedTuple):
    """A way to run, the trials that bear it out, and the transitions that those took.

    ``task`` has the signals that the trials found.
    """

    task: Task
    collection: Collection
    witness: Witness
    transitions: int = 0


class _Way(NamedTuple):
    engine: Engine
    supply: Supply
    width: int = 1
    batched: bool = False


def choose(problem: Problem, task: Task, seed: int, caution: Caution, budget: int | None) -> Choice:
    if task.chain is not None:
        return Choice(task, Collection(Engine.COMPILED), Witness(task))
    if problem.profile.is_jax:
        return _for_jax(problem, task, seed, caution, budget)
    return _by_trials(problem, task, seed, caution, budget)


def _for_jax(
    problem: Problem, task: Task, seed: int, caution: Caution, budget: int | None
) -> Choice:
    from evaluators.collect.jax import choice as jax_choice  # JAX is optional

    meter = Meter()
    try:
        task, collection = jax_choice.compiled(problem, task, seed, budget, meter)
        return Choice(task, collection, Witness(task), meter.spent)
    except jax_choice.Slower as slower:
        reason = slower.reason
    jax_choice.refuse_unseen_observation(problem.simulator, task)
    left = None if budget is None else budget - meter.spent
    slow = _by_trials(problem, task, seed, caution, left)
    reasons = tuple(dict.fromkeys([reason, *slow.collection.reasons]))
    return slow._replace(
        collection=replace(slow.collection, reasons=reasons),
        transitions=slow.transitions + meter.spent,
    )


def _by_trials(
    problem: Problem, task: Task, seed: int, caution: Caution, budget: int | None
) -> Choice:
    simulator = problem.simulator
    inquiry = Inquiry(task, simulator, seed, budget)
    if caution >= Caution.ONE_AT_A_TIME:
        inquiry.reasons.append(Reason.LATE_DISAGREEMENT)
    way = None
    if not inquiry.is_affordable:
        inquiry.reasons.append(Reason.NO_BUDGET_FOR_CHECKS)
    elif caution < Caution.NOT_REPRODUCIBLE:
        with isolated([*task.generators, *simulator.generators]), task.policy.acting():
            inquiry.examine(may_reuse=caution < Caution.NO_REUSE)
            if caution < Caution.ONE_AT_A_TIME and problem.settings.n_envs != 1:
                way = _many_at_once(problem, task, inquiry)
    way = way or _Way(Engine.ALONE, _supply(inquiry))
    on_model = way.engine is Engine.MODEL
    reproducible = inquiry.policy_repeats and (inquiry.env_repeats or on_model)
    if not reproducible or way.engine is Engine.LOCKSTEP:
        inquiry.passed.append(Check.NO_DRIFT)  # or the run will end in an error
    collection = Collection(
        *way,
        given=simulator.given,
        reproducible=reproducible,
        checks=tuple(inquiry.passed),
        reasons=tuple(inquiry.reasons),
    )
    witness = inquiry.witness.without_env() if on_model else inquiry.witness
    task = task.adopting([track.name for track in inquiry.task.others])
    return Choice(task, collection, witness, inquiry.meter.spent)


def _many_at_once(problem: Problem, task: Task, inquiry: Inquiry) -> _Way | None:
    """The fastest way to run several episodes at once that passes its checks, if any does."""
    simulator = problem.simulator
    on_model = all(track.fits_model for track in task.tracks) and not task.policy.needs_masks
    has_many = simulator.builds or simulator.is_bare or simulator.given > 1
    if not (on_model or has_many or simulator.profile.is_jax):
        return None
    if task.holds(simulator.users_layers):  # so nothing may stand in for that very object
        inquiry.reasons.append(Reason.HOLDS_ENV)
        return None
    if simulator.wrappers_draw:
        inquiry.reasons.append(Reason.WRAPPERS_DRAW)
        return None
    if inquiry.cost_remembers():
        inquiry.reasons.append(Reason.COST_REMEMBERS)
        return None
    if simulator.lockstep:
        # Its idle copies step too, so it pays to fill them even if the policy takes no batch.
        if _policy_batches(task, inquiry):
            return _Way(Engine.LOCKSTEP, Supply.GIVEN, _width(problem, simulator.given), True)
        if inquiry.policy_interleaves():
            inquiry.reasons = [item for item in inquiry.reasons if item not in _ABOUT_BATCHES]
            return _Way(Engine.LOCKSTEP, Supply.GIVEN, _width(problem, simulator.given))
        return None
    if not (on_model or inquiry.env_repeats) or not _policy_batches(task, inquiry):
        return None
    if on_model:
        return _Way(Engine.MODEL, Supply.NONE, _width(problem, _ARRAY_LANES), True)
    for way in _stepped_ways(problem, inquiry):
        lanes = lanes_for(problem, way.engine, way.supply, way.width)
        if lanes is not None and inquiry.copies_stay_apart(lanes):
            inquiry.passed.append(Check.COPIES_APART)
            return way
    inquiry.reasons.append(Reason.COPIES_INTERFERE)
    return None


_ABOUT_BATCHES = (Reason.PLAIN_FUNCTION, Reason.POLICY_DRAWS, Reason.ROWS_INTERFERE)


def _policy_batches(task: Task, inquiry: Inquiry) -> bool:
    """Whether the policy may be given many episodes in one call. If not, note the reason."""
    if not inquiry.policy_repeats:
        return False
    if inquiry.policy_reads_env:
        reason = Reason.POLICY_READS_ENV
    elif not task.policy.batches:
        reason = Reason.PLAIN_FUNCTION
    elif inquiry.policy_draws:
        reason = Reason.POLICY_DRAWS
    elif not (inquiry.policy_interleaves() and inquiry.policy_batches()):
        reason = Reason.ROWS_INTERFERE
    else:
        inquiry.passed.append(Check.ROWS_APART)
        return True
    inquiry.reasons.append(reason)
    return False


def _stepped_ways(problem: Problem, inquiry: Inquiry) -> list[_Way]:
    """The ways to step the env's own code side by side, fastest first."""
    simulator, ways = problem.simulator, []
    if simulator.is_bare and (inquiry.reusable or not simulator.builds):
        ways.append(_Way(Engine.KERNEL, Supply.TWINS, _width(problem, _ARRAY_LANES), True))
        ways.append(_Way(Engine.SIDE_BY_SIDE, Supply.TWINS, _width(problem, _TWIN_LANES), True))
    if simulator.profile.is_jax and (inquiry.reusable or not simulator.builds):
        ways.append(_Way(Engine.VMAP, Supply.NONE, _width(problem, _VMAP_LANES), True))
    if simulator.builds:
        ways.append(
            _Way(Engine.SIDE_BY_SIDE, _supply(inquiry), _width(problem, _OTHER_LANES), True)
        )
    elif simulator.given > 1:
        width = min(_width(problem, simulator.given), simulator.given)
        ways.append(_Way(Engine.SIDE_BY_SIDE, Supply.GIVEN, width, True))
    return ways


def _supply(inquiry: Inquiry) -> Supply:
    if not inquiry.simulator.builds:
        return Supply.GIVEN
    return Supply.REUSED if inquiry.reusable else Supply.NEW


def _width(problem: Problem, usual: int) -> int:
    reset_policy = problem.reset_policy
    if reset_policy is not None and not isinstance(reset_policy, AgeResets):
        usual = min(usual, _OTHER_LANES)  # so that each lane's history has earlier resets in it
    if problem.simulator.lockstep:
        return min(problem.settings.n_envs or usual, problem.simulator.given)
    return problem.settings.n_envs or usual
