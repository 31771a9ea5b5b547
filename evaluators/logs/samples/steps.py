"""A sample from logged steps: each episode's total, or an interval if its end was not seen."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evaluators.data.assumptions import Assumption
from evaluators.data.declarations import first_bad_cost
from evaluators.data.events import NO, YES, Criterion, EventTarget, describe_event
from evaluators.data.sample import CostSample
from evaluators.data.signals import When
from evaluators.data.target import describe, period
from evaluators.logs.episodes.steps import Steps
from evaluators.logs.loops import add_weighted
from evaluators.logs.options import Options, Quantity
from evaluators.logs.samples.totals import ONE_POLICY
from evaluators.logs.samples.weighing import Weighing
from mcp_gym.aliases import Bools, Floats, Range
from mcp_gym.remainders import Remainder, StepRange

_TERMINATION_RANGE = StepRange(going=(0.0, 0.0), ending=(1.0, 1.0))
_ANY_TERMINATION_COSTS = "Every termination costs 1, a success as much as a failure."
_TAKEN_AS_WHOLE = (
    "The log has no terminated or truncated flags, so each logged episode is taken to be whole "
    "(taken on trust)."
)


class StepValues(NamedTuple):
    """A value for each step, what a report calls it, and whether it is a reward."""

    values: Floats
    noun: str
    negated: bool = False
    assumptions: tuple[str, ...] = ()


class StepSampler:
    """Makes a sample of the same ``steps`` for each quantity.

    ``assumptions`` are those of reading the log. With a ``weighing``, the samples are weighted.
    """

    def __init__(
        self,
        steps: Steps,
        options: Options,
        assumptions: Sequence[str],
        weighing: Weighing | None = None,
    ) -> None:
        self._steps = steps
        self._options = options
        self._weighing = weighing
        self._assumptions = [ONE_POLICY, *assumptions]
        if steps.ended is None and options.horizon == "episode":
            self._assumptions.append(_TAKEN_AS_WHOLE)
        self._horizon = options.horizon if isinstance(options.horizon, int) else math.inf
        self._lengths = np.minimum(steps.lengths, self._horizon).astype(np.int32)
        self._is_finished = _finished_episodes(steps, options.horizon)

    def sample(self, quantity: Quantity, logged: StepValues) -> CostSample:
        if quantity.criterion is not None:
            return self._of_event(quantity.criterion, quantity.when, logged)
        return self._of_cost(quantity, logged)

    def _of_event(self, criterion: Criterion, when: When, logged: StepValues) -> CostSample:
        is_missing = np.isnan(logged.values)
        if is_missing.any():  # NaN fails every comparison, so it would pass for no event
            raise ValueError(
                f"{self._steps.where(int(is_missing.argmax()))}: the value is NaN, so the event "
                "may or may not have happened; log a number at every step"
            )
        clause = criterion.words(logged.noun.removeprefix("negated "))
        words = describe_event(clause, when, period(self._options.horizon))
        event = EventTarget.of(when, self._horizon, words, self._premises())
        holds = criterion.holds(logged.values)
        sample = event.sample(self._outcomes(holds, when), self._lengths, self._is_finished)
        if self._weighing is None:
            return sample
        # An event that counts only at the end is sure at no earlier step.
        makes_sure = holds if when is When.EVER else np.zeros_like(holds)
        return self._weighing.of_event(sample, event, makes_sure)

    def _outcomes(self, holds: Bools, when: When) -> Floats:
        """YES or NO for each episode, from the steps at which an event's criterion ``holds``."""
        rows = np.flatnonzero(holds)
        episodes = self._steps.episodes[rows]
        ages = self._steps.ages[rows]
        last_ages = self._lengths[episodes] - 1
        counts = ages == last_ages if when is When.END else ages <= last_ages
        outcomes = np.full(len(self._lengths), NO)
        outcomes[episodes[counts]] = YES
        return outcomes

    def _of_cost(self, quantity: Quantity, logged: StepValues) -> CostSample:
        declared = quantity.declared
        gamma = self._options.gamma
        if quantity.cost == "termination":
            step_range = declared.steps(_TERMINATION_RANGE)
            premises = self._premises(_ANY_TERMINATION_COSTS)
        else:
            step_range = declared.steps()
            premises = self._premises(*logged.assumptions)
        target = declared.target(
            Remainder(gamma, self._horizon, step_range),
            describe(logged.noun, gamma, self._options.horizon),
            premises,
            negated=logged.negated,
        )
        self._check_range(logged, declared.cost_range)
        sums = self._discounted_sums(logged, declared.cost_range)
        sample = target.sample(sums, self._lengths, self._is_finished)
        if self._weighing is None:
            return sample
        costs = np.clip(_as_costs(logged.values, logged.negated), *declared.cost_range)
        return self._weighing.of_sums(sample, target, costs)

    def _check_range(self, logged: StepValues, cost_range: Range) -> None:
        # The two extremes clear a good log, which spares it a search of every step.
        extremes = np.array([logged.values.min(), logged.values.max()])
        if first_bad_cost(_as_costs(extremes, logged.negated), cost_range) is None:
            return
        costs = _as_costs(logged.values, logged.negated)
        bad = first_bad_cost(costs, cost_range, is_reward=logged.negated)
        assert bad is not None
        row, problem = bad
        raise ValueError(f"{self._steps.where(row)}: {problem}")

    def _discounted_sums(self, logged: StepValues, cost_range: Range) -> Floats:
        """Each episode's discounted cost within the horizon."""
        low, high = cost_range
        weights = self._options.gamma ** np.arange(self._lengths.max(), dtype=np.float64)
        if logged.negated:  # negating the weights and the range spares a copy of the values
            weights = -weights
            low, high = -high, -low
        sums = np.zeros(len(self._lengths))
        # Single precision can round a cost past an end of its range, so each is clipped back.
        add_weighted(
            sums,
            values=logged.values,
            episodes=self._steps.episodes,
            ages=self._steps.ages,
            weights=weights,
            low=low,
            high=high,
        )
        return sums

    def _premises(self, *more: str) -> tuple[Assumption, ...]:
        return tuple(Assumption.stated(sentence) for sentence in (*self._assumptions, *more))


def _finished_episodes(steps: Steps, horizon: int | str | None) -> Bools:
    """Which episodes have nothing more to pay after their last logged step."""
    if horizon == "episode":
        return np.ones(len(steps.lengths), bool) if steps.ended is None else steps.ended
    # Under any other horizon, a truncated episode would have gone on.
    return np.zeros(len(steps.lengths), bool) if steps.terminated is None else steps.terminated


def _as_costs(values: Floats, negated: bool) -> Floats:
    return -values if negated else values
