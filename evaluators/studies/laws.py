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
_MOST_STEPS, _SETTLED = 100_000, 1e-12
_ANY_MEAN, _ANY_VARIANCE = (-math.inf, math.inf), (0.0, math.inf)


class Bracket(NamedTuple):
    """Two numbers with the true value between them."""

    low: float
    high: float

    @property
    def estimate(self) -> float:
        return (self.low + self.high) / 2


@dataclass(frozen=True, eq=False)
class BracketedLaw:
    """``lower`` and ``upper`` lie on either side of the true law, at most ``gap`` apart."""

    lower: Law
    upper: Law
    middle: Law
    gap: float
    words: str
    mean: Range = _ANY_MEAN
    variance: Range = _ANY_VARIANCE

    def bracket(self, measure: Measure) -> Bracket:
        if isinstance(measure, Variance):
            sd = math.sqrt(Variance().of(self.middle))
            low = max(max(sd - self.gap, 0) ** 2, self.variance[0])
            high = min((sd + self.gap) ** 2, self.variance[1])
            return Bracket(measure.from_variance(low), measure.from_variance(high))
        if isinstance(measure, Lipschitz):
            value, radius = measure.of(self.middle), measure.constant * self.gap
            return Bracket(value - radius, value + radius)
        if not isinstance(measure, MonotoneMeasure):
            raise ValueError(f"{measure} is neither monotone nor Lipschitz, so it has no bracket")
        low, high = measure.edge(self.lower, False), measure.edge(self.upper, True)
        if isinstance(measure, Mean):
            low, high = max(low, self.mean[0]), min(high, self.mean[1])
        return Bracket(low, high)


def of_sum(
    problem: Problem, track: Track, table: Floats, tolerance: float | None, memory: float
) -> BracketedLaw:
    from mcp_gym import exact, moments  # both are slow to import

    chain, target = problem.chain(track, table)
    values, weights, (down, up), error = exact.solve(chain, target.remainder, tolerance, memory)
    cap = math.inf if target.cap is None else target.cap
    least, most = (min(end, cap) for end in target.remainder.total_range)
    # Scale the chance of exceeding each value by its error, and keep the total mass at 1.
    raised = np.minimum(np.cumsum(weights) * (1 + error), 1.0)
    raised = np.where(raised < 1, weights * (1 + error), np.diff(raised, prepend=0.0))
    upper = np.append(most, values + up), np.append(_UNDERFLOW, raised)
    lower = np.append(values + down, least), np.append(weights * (1 - error), error)
    below, above = (Law.of_ranked(np.clip(v, least, most), w) for v, w in (lower, upper))
    middle = Law.of_ranked(np.minimum(values + (down + up) / 2, cap), weights)
    gap = up - down + 4 * error * (most - least)
    if target.cap is not None:
        return BracketedLaw(below, above, middle, gap, f"{target.words}, capped at {cap:g}")
    solved = moments.mean_and_variance(chain, problem.settings.gamma, problem.steps_ahead)
    return BracketedLaw(below, above, middle, gap, target.words, *solved)


def of_event(problem: Problem, track: Track, table: Floats) -> BracketedLaw:
    """Carry the law of the state forward, and take out the episodes whose outcome is settled."""
    chain = problem.process_of(track.name).under(table)
    moves, horizon = chain.outcomes, problem.steps_ahead
    says_yes = moves.cost == YES
    running: Array = chain.initial
    happened, step = 0.0, 0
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
    laws = (Law.of_ranked(np.array([1.0, 0.0]), np.array([p, 1 - p])) for p in (low, high))
    lower, upper = laws
    return BracketedLaw(lower, upper, lower, high - low, track.target.words)
