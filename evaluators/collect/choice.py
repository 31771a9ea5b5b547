"""Choosing how to run: the fastest way that is sure, or seen, to give the plain run."""

from dataclasses import replace
from typing import NamedTuple

from evaluators.collect.checks.preflight import Preflight
from evaluators.collect.checks.rechecks import Caution, Rechecks
from evaluators.collect.checks.trials import Meter
from evaluators.collect.engines import lanes_for
from evaluators.collect.problem import Problem
from evaluators.collect.task import Task
from evaluators.results.collection import Check, Collection, Engine, Reason, Supply
from evaluators.seeding.generators import isolated
from mcp_gym.resets import AgeResets

# How many episodes run at once unless the user says: more, the less each lane costs. All are
# multiples of the batch size in which a network's rounding does not change.
_ARRAY_LANES = 4000
_VMAP_LANES = 512
_TWIN_LANES = 128
_ENV_LANES = 24

_REASONS_NOT_TO_BATCH = (Reason.PLAIN_FUNCTION, Reason.POLICY_DRAWS, Reason.ROWS_INTERFERE)


class Choice(NamedTuple):
    """A way to run, the trials that bear it out, and the transitions that those took.

    ``task`` has the signals that the trials found.
    """

    task: Task
    collection: Collection
    rechecks: Rechecks
    transitions: int = 0


class _Way(NamedTuple):
    """The fields of a `Collection` that say how to run."""

    engine: Engine
    supply: Supply
    width: int = 1
    batched: bool = False


def choose(problem: Problem, task: Task, seed: int, caution: Caution, budget: int | None) -> Choice:
    """Run the checks, and choose. ``caution`` rules out shortcuts that have failed before."""
    # The Monitor that comes with an agent's wrappers is ours, and sees the env's own rewards.
    if problem.profile.whole_games and not problem.simulator.setup.wrappers:
        _refuse_events_of_the_reward(task)
    if task.chain is not None:  # the env and the policy are both tables, so nothing needs checking
        return Choice(task, Collection(Engine.COMPILED), Rechecks(task))
    if problem.profile.is_jax:
        return _choose_for_jax(problem, task, seed, caution, budget)
    return _choose_by_trials(problem, task, seed, caution, budget)


def _refuse_events_of_the_reward(task: Task) -> None:
    """A hidden monitor's reward is not the one that the env returns, and either could be meant."""
    for track in task.tracks:
        reader = track.reader
        reads_reward = not (reader.is_function or reader.key or track.is_termination)
        if track.when is not None and reads_reward:
            raise ValueError(
                f"the event {track.name!r} tests the reward, but a wrapper outside the env's "
                "Monitor may change that. To test the wrapper's, put Monitor outermost; to test "
                "the Monitor's, pass a function, such as Event(lambda *step: step[2] <= -100)"
            )


def _choose_for_jax(
    problem: Problem, task: Task, seed: int, caution: Caution, budget: int | None
) -> Choice:
    """One compiled loop if there can be one, and otherwise as for any env."""
    from evaluators.collect.jax import choice as jax_choice  # JAX is optional

    meter = Meter()
    try:
        task, collection = jax_choice.choose_compiled(problem, task, seed, budget, meter)
        return Choice(task, collection, Rechecks(task), meter.spent)
    except jax_choice.NotCompilable as slower:
        not_compiled = slower.reason
    jax_choice.refuse_hidden_observation(problem.simulator, task)
    if budget is not None:
        budget -= meter.spent
    choice = _choose_by_trials(problem, task, seed, caution, budget)
    others = [reason for reason in choice.collection.reasons if reason is not not_compiled]
    return choice._replace(
        collection=replace(choice.collection, reasons=(not_compiled, *others)),
        transitions=choice.transitions + meter.spent,
    )


def _choose_by_trials(
    problem: Problem, task: Task, seed: int, caution: Caution, budget: int | None
) -> Choice:
    simulator = problem.simulator
    checks = Preflight(task, simulator, seed, budget)
    if caution >= Caution.ONE_AT_A_TIME:
        checks.reasons.append(Reason.LATE_DISAGREEMENT)

    way = None
    if not checks.is_affordable:
        checks.reasons.append(Reason.NO_BUDGET_FOR_CHECKS)
    elif caution < Caution.NOT_REPRODUCIBLE:
        with isolated([*task.generators, *simulator.generators]), task.policy.acting():
            checks.run(may_reuse=caution < Caution.NO_REUSE)
            if caution < Caution.ONE_AT_A_TIME and problem.settings.n_envs != 1:
                way = _many_at_once(problem, task, checks)
    if way is None:
        way = _Way(Engine.ALONE, _supply(problem, checks))

    on_model = way.engine is Engine.MODEL
    reproducible = checks.policy_repeats and (checks.env_repeats or on_model)
    if not reproducible or way.engine is Engine.LOCKSTEP:
        # This makes the runner test the totals, and a run that fails that test gives no report.
        checks.passed.append(Check.NO_DRIFT)
    collection = Collection(
        engine=way.engine,
        supply=way.supply,
        width=way.width,
        batched=way.batched,
        given=simulator.given,
        reproducible=reproducible,
        checks=tuple(checks.passed),
        reasons=tuple(checks.reasons),
    )
    rechecks = checks.rechecks()
    if on_model:
        rechecks = rechecks.without_env()
    # Only the signals are taken from the checks' task, whose policy may be a stand-in.
    task = task.adopting([track.name for track in checks.task.others])
    return Choice(task, collection, rechecks, checks.meter.spent)


def _many_at_once(problem: Problem, task: Task, checks: Preflight) -> _Way | None:
    """The fastest way to run several episodes at once that passes its checks, if any does."""
    simulator = problem.simulator
    fits_model = all(track.fits_model for track in task.tracks) and not task.policy.needs_masks
    has_many_copies = simulator.builds or simulator.given > 1 or _twins_will_do(problem, task)
    if not (fits_model or has_many_copies or simulator.profile.is_jax):
        return None

    reason = _reason_for_one_at_a_time(problem, task, checks)
    if reason is not None:
        checks.reasons.append(reason)
        return None
    if simulator.lockstep:
        return _lockstep_way(problem, task, checks)
    if not (fits_model or checks.env_repeats) or not _check_batching(task, checks):
        return None
    if fits_model:
        return _Way(Engine.MODEL, Supply.NONE, _width(problem, _ARRAY_LANES), batched=True)

    did_interfere = False
    for way in _side_by_side_ways(problem, task, checks):
        lanes = lanes_for(problem, way.engine, way.supply, way.width)
        if lanes is None:  # the env has no such way
            continue
        if checks.copies_stay_apart(lanes):
            checks.passed.append(Check.COPIES_APART)
            return way
        did_interfere = True
    if did_interfere:
        checks.reasons.append(Reason.COPIES_INTERFERE)
    return None


def _reason_for_one_at_a_time(problem: Problem, task: Task, checks: Preflight) -> Reason | None:
    """Something that episodes side by side would share, whatever the engine."""
    if task.holds(problem.simulator.users_layers):  # so nothing may stand in for that very object
        return Reason.HOLDS_ENV
    if problem.simulator.wrappers_draw:
        return Reason.WRAPPERS_DRAW
    if checks.cost_remembers():
        return Reason.COST_REMEMBERS
    return None


def _lockstep_way(problem: Problem, task: Task, checks: Preflight) -> _Way | None:
    """A native env's idle copies step too, so filling them pays even without a batched policy."""
    copies = problem.simulator.given
    width = min(_width(problem, copies), copies)
    if _check_batching(task, checks):
        return _Way(Engine.LOCKSTEP, Supply.GIVEN, width, batched=True)
    if not checks.policy_interleaves():
        return None
    # A report gives these as the reasons for running one at a time, which it will not.
    checks.reasons = [reason for reason in checks.reasons if reason not in _REASONS_NOT_TO_BATCH]
    return _Way(Engine.LOCKSTEP, Supply.GIVEN, width, batched=False)


def _check_batching(task: Task, checks: Preflight) -> bool:
    """Whether the policy may be given many episodes in one call. Notes the check or the reason."""
    if not checks.policy_repeats:  # which has been noted already
        return False
    if checks.policy_reads_env:
        reason = Reason.POLICY_READS_ENV
    elif not task.policy.batches:
        reason = Reason.PLAIN_FUNCTION
    elif checks.policy_draws:
        reason = Reason.POLICY_DRAWS
    elif not checks.policy_batches():
        reason = Reason.ROWS_INTERFERE
    else:
        checks.passed.append(Check.ROWS_APART)
        return True
    checks.reasons.append(reason)
    return False


def _side_by_side_ways(problem: Problem, task: Task, checks: Preflight) -> list[_Way]:
    """The ways that may step the env's own code side by side, fastest first."""
    simulator = problem.simulator

    def way(engine: Engine, supply: Supply, usual_width: int) -> _Way:
        return _Way(engine, supply, _width(problem, usual_width), batched=True)

    ways = []
    needs_new_envs = simulator.builds and not checks.reusable
    if _twins_will_do(problem, task) and not needs_new_envs:
        ways.append(way(Engine.KERNEL, Supply.TWINS, _ARRAY_LANES))
        ways.append(way(Engine.SIDE_BY_SIDE, Supply.TWINS, _TWIN_LANES))
    if simulator.profile.is_jax and not (needs_new_envs or _may_miss_keys(problem, task)):
        ways.append(way(Engine.VMAP, Supply.NONE, _VMAP_LANES))
    if simulator.builds:
        ways.append(way(Engine.SIDE_BY_SIDE, _supply(problem, checks), _ENV_LANES))
    elif simulator.given > 1:
        width = min(_width(problem, simulator.given), simulator.given)
        ways.append(_Way(Engine.SIDE_BY_SIDE, Supply.GIVEN, width, batched=True))
    return ways


def _twins_will_do(problem: Problem, task: Task) -> bool:
    """Whether shallow copies of the env's core give all that the signals may read."""
    return problem.simulator.is_bare and not _may_miss_keys(problem, task)


def _may_miss_keys(problem: Problem, task: Task) -> bool:
    """Whether a signal may read an info key that only the env's wrappers give."""
    may_read_info = any(track.reader.is_function or track.reader.key for track in task.tracks)
    return may_read_info and problem.simulator.has_added_keys


def _supply(problem: Problem, checks: Preflight) -> Supply:
    if not problem.simulator.builds:
        return Supply.GIVEN
    return Supply.REUSED if checks.reusable else Supply.NEW


def _width(problem: Problem, usual: int) -> int:
    """How many episodes to run at once: the user's ``n_envs``, or else ``usual``."""
    if problem.settings.n_envs:
        return problem.settings.n_envs
    reset_policy = problem.reset_policy
    if reset_policy is not None and not isinstance(reset_policy, AgeResets):
        return min(usual, _ENV_LANES)  # so that each lane's history has earlier resets in it
    return usual
