"""One signal's law under a policy's table, bracketed with certainty."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from evaluators.collect.problem import Problem
from evaluators.collect.tracks import Track
from evaluators.data.events import YES
from evaluators.data.signals import When
from evaluators.measures import Lipschitz, Mean, Measure, Variance
from evaluators.measures.base import MonotoneMeasure
from evaluators.measures.law import Law
from mcp_gym.aliases import Array, Floats, Range
from mcp_gym.remainders import EPSILON

_UNDERFLOW = 1e-290  # more than all the mass that can vanish below the least float
# An event's law is carried forward this far, or until only this much of it is still open.
_MOST_STEPS = 100_000
_SETTLED = 1e-12
_ANY_MEAN = (-math.inf, math.inf)
_ANY_VARIANCE = (0.0, math.inf)


class Bracket(NamedTuple):
    """Two numbers with the true value between them."""

    low: float
    high: float

    @property
    def estimate(self) -> float:
        return (self.low + self.high) / 2


@dataclass(frozen=True, eq=False)
class BracketedLaw:
    """``lower`` and ``upper`` lie on either side of the true law, at most ``gap`` apart.

    ``middle`` lies between them. ``mean`` and ``variance`` are brackets from solving for those
    directly, which are often tighter.
    """

    lower: Law
    upper: Law
    middle: Law
    gap: float
    words: str
    mean: Range = _ANY_MEAN
    variance: Range = _ANY_VARIANCE

    def bracket(self, measure: Measure) -> Bracket:
        measure.refuse_borrowed_bounds()
        # The solved moments are of no use to a subclass that computes something else.
        if isinstance(measure, Variance) and type(measure).of is Variance.of:
            # Moving a variable by at most the gap moves its standard deviation by no more.
            sd = math.sqrt(Variance().of(self.middle))
            low = max(max(sd - self.gap, 0) ** 2, self.variance[0])
            high = min((sd + self.gap) ** 2, self.variance[1])
            return Bracket(measure.from_variance(low), measure.from_variance(high))
        if isinstance(measure, Lipschitz):
            value = measure.of(self.middle)
            radius = measure.constant * self.gap
            return Bracket(value - radius, value + radius)
        if not isinstance(measure, MonotoneMeasure):
            raise ValueError(f"{measure} is neither monotone nor Lipschitz, so it has no bracket")
        low = measure.edge(self.lower, False)
        high = measure.edge(self.upper, True)
        if type(measure).of is Mean.of:
            low = max(low, self.mean[0])
            high = min(high, self.mean[1])
        return Bracket(low, high)


def of_sum(
    problem: Problem, track: Track, table: Floats, tolerance: float | None, memory: float
) -> BracketedLaw:
    """The law of a return or a cost, from the solver's law on a grid.

    Each true total lies from ``down`` to ``up`` beyond its value on the grid, and each
    weight has a relative error of at most ``error``. Values come with the worst first.
    """
    from mcp_gym import exact, moments  # both are slow to import

    chain, target = problem.chain(track, table)
    values, weights, (down, up), error = exact.solve(chain, target.remainder, tolerance, memory)
    cap = math.inf if target.cap is None else target.cap
    least, most = (min(end, cap) for end in target.remainder.total_range)

    def law(totals: Floats, masses: Floats) -> Law:
        return Law.of_ranked(np.clip(totals, least, most), masses)

    # Above: the worst totals get more mass, until it adds up to 1. What underflowed goes on top.
    reached = np.minimum(np.cumsum(weights) * (1 + error), 1.0)
    raised = np.where(reached < 1, weights * (1 + error), np.diff(reached, prepend=0.0))
    upper = law(np.append(most, values + up), np.append(_UNDERFLOW, raised))
    # Below: every total gets less mass, and what is left over goes to the least one possible.
    lower = law(np.append(values + down, least), np.append(weights * (1 - error), error))
    middle = Law.of_ranked(np.minimum(values + (down + up) / 2, cap), weights)
    gap = up - down + 4 * error * (most - least)

    if target.cap is not None:  # the solved moments would be those of the uncapped total
        return BracketedLaw(lower, upper, middle, gap, f"{target.words}, capped at {cap:g}")
    mean, variance = moments.mean_and_variance(chain, problem.settings.gamma, problem.steps_ahead)
    return BracketedLaw(lower, upper, middle, gap, target.words, mean=mean, variance=variance)


def of_event(problem: Problem, track: Track, table: Floats) -> BracketedLaw:
    """Carry the law of the state forward, and take out the episodes whose outcome is settled."""
    chain = problem.process_of(track.name).under(table)
    moves = chain.outcomes
    horizon = problem.steps_ahead
    says_yes = moves.cost == YES
    running: Array = chain.initial  # the chance of being in each state, with the event still open
    happened = 0.0
    step = 0
    while step < min(horizon, _MOST_STEPS) and running.sum() > _SETTLED:
        step += 1
        flow = running[moves.state] * moves.probability
        is_last = moves.terminal | (step == horizon)
        happens = says_yes if track.when is When.EVER else says_yes & is_last
        happened += float(flow[happens].sum())
        goes_on = ~(happens | is_last)
        running = np.bincount(moves.next_state[goes_on], flow[goes_on], chain.n_states)
    rounding = 4 * EPSILON * (step + 1) * len(moves.cost)
    low = max(happened - rounding, 0.0)
    high = min(happened + float(running.sum()) + rounding, 1.0)
    lower, upper = _bernoulli(low), _bernoulli(high)
    return BracketedLaw(lower, upper, middle=lower, gap=high - low, words=track.target.words)


def _bernoulli(chance: float) -> Law:
    return Law.of_ranked(np.array([1.0, 0.0]), np.array([chance, 1 - chance]))
