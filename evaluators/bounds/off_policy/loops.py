"""Compiled passes over weighted steps. A bound's pass pads its result for its own rounding.

``counts`` has the number of steps in each episode. Arrays of steps hold one episode after another.
"""

import numpy as np

from mcp_gym.aliases import Floats, Ints
from mcp_gym.compilation import compiled

#: For each step of an episode, more than rounding can add, relative to all that was summed.
_ROUNDING = 4 * float(np.finfo(float).eps)


@compiled
def scores(
    counts: Ints,
    ratios: Floats,
    start: float,
    ceilings: Floats,
    unit_stakes: Floats,
    ratio_limit: float,
    room: float,
) -> Floats:
    """S = F₀ − Σ wₜ(Fₜ₋₁ − Fₜ) + Σ kₜ(ρₜ − 1) for each episode, which is at most F₀ + ``room``.

    F₀ is ``start``, and Fₜ is the least of it and the ``ceilings`` so far. The stake kₜ is wₜ₋₁
    times the step's unit stake, or as much as could not carry the score past its top. With no room
    there is no hedge, and ``unit_stakes`` are not read.
    """
    result = np.empty(len(counts))
    top = start + room
    step = 0
    for episode in range(len(counts)):
        weight = 1.0
        ceiling = start
        score = start
        absolute_sum = abs(start)
        for _ in range(counts[episode]):
            if room > 0:
                affordable = (top - score) / (ratio_limit - 1)
                stake = max(min(weight * unit_stakes[step], affordable), 0.0)
                winnings = stake * (ratios[step] - 1)
                score += winnings
                absolute_sum += abs(winnings)
            weight *= ratios[step]
            if ceilings[step] < ceiling:
                fall = weight * (ceiling - ceilings[step])
                score -= fall
                absolute_sum += fall
                ceiling = ceilings[step]
            step += 1
        rounding = _ROUNDING * (counts[episode] + 1) * absolute_sum
        result[episode] = min(score + rounding, top)
    return result


@compiled
def excesses(counts: Ints, ratios: Floats, start: float, floors: Floats) -> Floats:
    """Σ wₜ(Gₜ − Gₜ₋₁) for each episode: Gₜ is the greatest of ``start`` and the floors so far."""
    result = np.empty(len(counts))
    step = 0
    for episode in range(len(counts)):
        weight = 1.0
        floor = start
        total = 0.0
        for _ in range(counts[episode]):
            weight *= ratios[step]
            if floors[step] > floor:
                total += weight * (floors[step] - floor)
                floor = floors[step]
            step += 1
        result[episode] = total * (1 - _ROUNDING * (counts[episode] + 1))
    return result


@compiled
def weighted_mean(counts: Ints, ratios: Floats, paid: Floats, totals: Floats) -> float:
    """An estimate: the mean cost of each step, under the weights so far scaled to sum to 1.

    An episode's last step pays the rest of its total. After that it pays nothing, at its weight.
    """
    ages = counts.max() + 1
    weighted_costs = np.zeros(ages)
    running_weights = np.zeros(ages)
    ending_weights = np.zeros(ages)
    step = 0
    for episode in range(len(counts)):
        weight = 1.0
        before = 0.0
        for age in range(counts[episode]):
            weight *= ratios[step]
            is_last = age == counts[episode] - 1
            after = totals[episode] if is_last else paid[step]
            weighted_costs[age] += weight * (after - before)
            running_weights[age] += weight
            before = after
            step += 1
        ending_weights[counts[episode]] += weight
    all_weights = running_weights + np.cumsum(ending_weights)
    return float((weighted_costs / all_weights).sum())


@compiled
def running_sums(counts: Ints, values: Floats) -> Floats:
    """For each step, the sum of its episode's values up to it."""
    result = np.empty(len(values))
    step = 0
    for episode in range(len(counts)):
        total = 0.0
        for _ in range(counts[episode]):
            total += values[step]
            result[step] = total
            step += 1
    return result
