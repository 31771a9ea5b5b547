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
from evaluators.logs.fields import Fields
from evaluators.logs.loops import add_weighted
from evaluators.logs.options import ONE_POLICY, Options
from evaluators.logs.weighing import Weighing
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
    weighing
        Each step's ratio, if another policy is judged.
    """

    codes: Ints
    ages: Ints
    lengths: Ints
    where: Callable[[int], str]
    terminated: Bools | None = None
    over: Bools | None = None
    weighing: Weighing | None = None

    def flagged(self, **ends: Bools) -> "Steps":
        """With each episode's ``terminated``, ``truncated`` and ``done``, as far as logged."""
        if not ends:
            return self
        terminated = ends.get("terminated", np.zeros(len(self.lengths), bool))
        if "terminated" not in ends and {"done", "truncated"} <= set(ends):
            terminated = ends["done"] & ~ends["truncated"]  # alone, done may be a time limit
        return replace(self, terminated=terminated, over=np.any([*ends.values()], axis=0))

    def weighed(self, fields: Fields, options: Options) -> "Steps":
        """With the ratios of the steps within the horizon, if the options judge another policy."""
        if options.off_policy is None:
            return self
        counts = self.lengths.astype(np.int32)
        if isinstance(options.horizon, int):
            counts = np.minimum(counts, options.horizon)
        broken = counts < counts.max()  # the longest are taken to have met a time limit
        if self.over is not None:
            broken &= ~self.over
        places = self.codes, self.ages, counts
        weighing = Weighing.of(fields, options.off_policy, *places, broken, self.where)
        return replace(self, weighing=weighing)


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
        holds = options.criterion.holds(values)
        event = EventTarget.of(options.when, most, words, premises)
        sample = event.sample(_said(steps, holds, options.when, lengths), lengths, ended)
        if steps.weighing is None:
            return sample
        return steps.weighing.of_event(sample, event, holds & (options.when is When.EVER))
    if options.cost == "termination":
        known, trusted = _TERMINATION, (*trusted, _ANY_ENDING)
    remainder = Remainder(options.gamma, most, declared.steps(known))
    words = describe(noun, options.gamma, horizon)
    premises = tuple(map(Assumption.stated, (ONE_POLICY, *trusted)))
    target = declared.target(remainder, words, premises, negated=negated)
    sums = _sums(steps, values, options, negated, int(lengths.max()))
    sample = target.sample(sums, lengths, ended)
    if steps.weighing is None:
        return sample
    costs = np.clip(-values if negated else values, *declared.cost_range)
    return steps.weighing.of_sums(sample, target, costs)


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
