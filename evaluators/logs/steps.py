"""Logged steps, summed into one interval per episode."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from evaluators.data.assumptions import Assumption
from evaluators.data.declarations import first_bad_cost
from evaluators.data.events import NO, YES, EventTarget, describe_event
from evaluators.data.sample import CostSample
from evaluators.data.signals import When
from evaluators.data.target import describe, period
from evaluators.logs.loops import add_weighted
from evaluators.logs.options import ONE_POLICY, Options
from mcp_gym.aliases import Bools, Floats, Ints
from mcp_gym.remainders import Remainder, StepRange

_TERMINATION = StepRange(going=(0.0, 0.0), ending=(1.0, 1.0))
_ANY_ENDING = "Every termination costs 1, a success as much as a failure."
_WHOLE = (
    "The log has no terminated or truncated flags, so each logged episode is taken to be whole "
    "(taken on trust)."
)


@dataclass(frozen=True)
class Steps:
    """Steps in any order.

    Attributes
    ----------
    codes, ages
        For each step: its episode from 0, and the steps before it there.
    lengths
        The number of steps in each episode.
    where
        Names a step in an error.
    terminated, over
        Which episodes are known to have terminated, and to have ended in any way. None if the
        log has no flags.
    """

    codes: Ints
    ages: Ints
    lengths: Ints
    where: Callable[[int], str]
    terminated: Bools | None = None
    over: Bools | None = None

    def flagged(self, **ends: Bools) -> "Steps":
        """With each episode's ``terminated``, ``truncated`` and ``done``, as far as logged."""
        if not ends:
            return self
        terminated = ends.get("terminated", np.zeros(len(self.lengths), bool))
        if "terminated" not in ends and {"done", "truncated"} <= set(ends):
            terminated = ends["done"] & ~ends["truncated"]  # alone, done may be a time limit
        return replace(self, terminated=terminated, over=np.any([*ends.values()], axis=0))


def sample_of_steps(
    steps: Steps, values: Floats, options: Options, noun: str, negated: bool, trusted: Sequence[str]
) -> CostSample:
    """``values`` are what each step paid, which ``noun`` names. ``trusted`` is assumed too."""
    declared, horizon = options.declared, options.horizon
    ended, known = steps.over if horizon == "episode" else steps.terminated, None
    if ended is None:
        ended = np.full(len(steps.lengths), horizon == "episode")
        if horizon == "episode":
            trusted = (*trusted, _WHOLE)
    most = horizon if isinstance(horizon, int) else math.inf
    lengths = np.minimum(steps.lengths, most).astype(np.int32)
    if options.criterion is not None:
        what = options.criterion.words(noun.removeprefix("negated "))
        words = describe_event(what, options.when, period(horizon))
        premises = tuple(map(Assumption.stated, (ONE_POLICY, *trusted)))
        said = _said(steps, options.criterion.holds(values), options.when, lengths)
        return EventTarget.of(options.when, most, words, premises).sample(said, lengths, ended)
    if options.cost == "termination":
        known, trusted = _TERMINATION, (*trusted, _ANY_ENDING)
    remainder = Remainder(options.gamma, most, declared.steps(known))
    words = describe(noun, options.gamma, horizon)
    premises = tuple(map(Assumption.stated, (ONE_POLICY, *trusted)))
    target = declared.target(remainder, words, premises, negated=negated)
    return target.sample(_sums(steps, values, options, negated, int(lengths.max())), lengths, ended)


def _said(steps: Steps, holds: Bools, when: When, lengths: Ints) -> Floats:
    """Whether an event happened in the first ``lengths`` steps of each episode."""
    rows = np.flatnonzero(holds)
    episodes, ages = steps.codes[rows], steps.ages[rows]
    last = lengths[episodes] - 1
    said = np.full(len(lengths), NO)
    said[episodes[ages == last if when is When.END else ages <= last]] = YES
    return said


def _sums(steps: Steps, values: Floats, options: Options, negated: bool, counted: int) -> Floats:
    """Each episode's discounted cost over its first ``counted`` steps."""
    cost_range, sign = options.declared.cost_range, -1.0 if negated else 1.0
    extremes = np.array([values.min(), values.max()])  # spares a search of good logs
    if first_bad_cost(sign * extremes, cost_range) and (
        bad := first_bad_cost(sign * values, cost_range)
    ):
        raise ValueError(f"{steps.where(bad[0])}: {bad[1]}")
    # Single precision can round a cost past an end of its range, so clip it back.
    low, high = sorted(sign * end for end in cost_range)
    weights = sign * options.gamma ** np.arange(counted, dtype=np.float64)
    sums = np.zeros(len(steps.lengths))
    add_weighted(values, low, high, steps.codes, steps.ages, weights, sums)
    return sums
