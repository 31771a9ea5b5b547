"""Compiled passes over weighted steps. A bound's pass pads its result for its own rounding."""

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
    gaps: Floats,
    ratio_limit: float,
    room: float,
) -> Floats:
    """S = F₀ − Σ wₜ(Fₜ₋₁ − Fₜ) + Σ kₜ(ρₜ − 1) for each episode, which is at most F₀ + ``room``.

    F₀ is ``start``, and Fₜ is the least of it and the ``ceilings`` so far. The stake kₜ is wₜ₋₁
    times the step's gap, or as much as could not carry the score past its top. With no room there
    is no hedge, and ``gaps`` are not read.
    """
    result, top, step = np.empty(len(counts)), start + room, 0
    for episode in range(len(counts)):
        weight, ceiling, score, size = 1.0, start, start, abs(start)
        for _ in range(counts[episode]):
            if room > 0:
                stake = max(min(weight * gaps[step], (top - score) / (ratio_limit - 1)), 0.0)
                winnings = stake * (ratios[step] - 1)
                score, size = score + winnings, size + abs(winnings)
            weight *= ratios[step]
            if ceilings[step] < ceiling:
                fall = weight * (ceiling - ceilings[step])
                score, size, ceiling = score - fall, size + fall, ceilings[step]
            step += 1
        result[episode] = min(score + _ROUNDING * (counts[episode] + 1) * size, top)
    return result


@compiled
def excesses(counts: Ints, ratios: Floats, start: float, floors: Floats) -> Floats:
    """Σ wₜ(Gₜ − Gₜ₋₁) for each episode: Gₜ is the greatest of ``start`` and the floors so far."""
    result, step = np.empty(len(counts)), 0
    for episode in range(len(counts)):
        weight, floor, total = 1.0, start, 0.0
        for _ in range(counts[episode]):
            weight *= ratios[step]
            if floors[step] > floor:
                total, floor = total + weight * (floors[step] - floor), floors[step]
            step += 1
        result[episode] = total * (1 - _ROUNDING * (counts[episode] + 1))
    return result


@compiled
def weighted_mean(counts: Ints, ratios: Floats, paid: Floats, totals: Floats) -> float:
    """An estimate: the mean cost of each step, under the weights so far scaled to sum to 1.

    An episode's last step pays the rest of its total. After that it pays nothing, at its weight.
    """
    size = counts.max() + 1
    costs, weights, retired = np.zeros(size), np.zeros(size), np.zeros(size)
    step = 0
    for episode in range(len(counts)):
        weight, before = 1.0, 0.0
        for age in range(counts[episode]):
            weight *= ratios[step]
            after = totals[episode] if age == counts[episode] - 1 else paid[step]
            costs[age] += weight * (after - before)
            weights[age] += weight
            before, step = after, step + 1
        retired[counts[episode]] += weight
    return float((costs / (weights + np.cumsum(retired))).sum())


@compiled
def running_sums(counts: Ints, values: Floats) -> Floats:
    """For each step, the sum of its episode's values up to it."""
    result, step = np.empty(len(values)), 0
    for episode in range(len(counts)):
        total = 0.0
        for _ in range(counts[episode]):
            total += values[step]
            result[step] = total
            step += 1
    return result
