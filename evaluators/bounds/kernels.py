"""Compiled loops for P(Σ Eᵢaᵢ ≥ 0), where the Eᵢ are independent standard exponentials."""

import cmath
import math

import numpy as np

from mcp_gym.aliases import Floats
from mcp_gym.compilation import compiled

_TERMS = 30  # of the bulk's series; within _SERIES_RADIUS, the rest are lost in rounding
_SERIES_RADIUS = 0.4
_PERIOD = 45.0  # in units of 1/θ; aliasing adds about exp(−45)
_NEGLIGIBLE = 1e-11
#: Added to each chance, relative to the size of what was summed, to cover rounding.
_ROUNDING = 1e-9


@compiled
def race(gains: Floats, losses: Floats, gains_win: float) -> Floats:
    """For each j, the chance that the gains outweigh the first j + 1 losses.

    With ``gains_win=0`` it is the opposite chance, computed without cancellation. By
    memorylessness, whichever of two exponential terms is smaller drops out and leaves the other
    as good as new.
    """
    row = np.full(len(gains), gains_win)
    result = np.empty(len(losses))
    for j in range(len(losses)):
        loss, previous = losses[j], 1.0 - gains_win
        for i in range(len(gains)):
            total = gains[i] + loss
            previous = gains[i] / total * row[i] + loss / total * previous
            row[i] = previous
        result[j] = previous * (1.0 + _ROUNDING + 1e-15 * (len(gains) + j))
    return result


@compiled
def power_sums(values: Floats, centre: float, radius: float) -> Floats:
    """Σ ((value − centre)/radius)ᵏ for k = 0 … 30, summed in blocks to keep rounding small."""
    sums = np.zeros(_TERMS + 1)
    sums[0] = len(values)
    lanes = np.zeros((_TERMS + 1, 256))
    base, power = np.zeros(256), np.zeros(256)
    for start in range(0, len(values), 256):
        size = min(256, len(values) - start)
        for i in range(size):
            base[i], power[i] = (values[start + i] - centre) / radius, 1.0
        for k in range(1, _TERMS + 1):
            for i in range(size):
                # Flushing keeps the products clear of slow subnormal numbers.
                power[i] = power[i] * base[i] if abs(power[i]) > 1e-100 else 0.0
                lanes[k, i] += power[i]
    for k in range(1, _TERMS + 1):
        for i in range(256):
            sums[k] += lanes[k, i]
    return sums


@compiled
def _bulk_log_mgf(s: complex, centre: float, radius: float, sums: Floats) -> tuple[complex, bool]:
    """−Σ log(1 − s·aᵢ) over the bulk, and whether its series has converged."""
    w = -s * centre
    u = s * radius / (1 + w)
    series = 0j
    for k in range(_TERMS, 0, -1):
        series = (series + sums[k] / k) * u
    log1p = complex(0.5 * math.log1p(w.real * (2 + w.real) + w.imag**2), cmath.phase(1 + w))
    return series - sums[0] * log1p, abs(u) <= _SERIES_RADIUS


@compiled
def contour(
    terms: Floats, chances: Floats, centre: float, radius: float, sums: Floats, most_points: int
) -> bool:
    """Fill ``chances`` with upper bounds, by inverting the moment generating function M.

    The aᵢ are a bulk, given by `power_sums`, and ``terms``. The last chance is for all of them,
    the one before for all but the last term, and so on. Returns whether the bounds are sharp.

    The trapezoid rule for (1/2πi)∫ M(s)/s ds on the line Re s = θ errs only upward, and the part
    of the line left out is bounded and added.
    """
    first = len(terms) - len(chances)  # the index of the shortest prefix's last term
    squares = sums[0] * centre**2 + 2 * centre * radius * sums[1] + radius**2 * sums[2]
    largest = centre + abs(radius) if sums[0] else 0.0
    for term in terms:
        squares += term**2
        largest = max(largest, term)
    theta = min(2 / math.sqrt(squares), 0.5 / max(largest, 1e-300))
    step = 2 * math.pi * theta / _PERIOD
    at_theta, converged = _bulk_log_mgf(theta + 0j, centre, radius, sums)
    tilted = np.empty(len(terms))
    for i in range(len(terms)):
        tilted[i] = terms[i] / (1 - theta * terms[i])

    chances[:] = 0.5 / theta
    mass, size, decay, points = 0.5 / theta, 1.0, 0.0, 0
    while converged and points < most_points and size > _NEGLIGIBLE:
        t = (points + 1) * step
        s = complex(theta, t)
        log_mgf, converged = _bulk_log_mgf(s, centre, radius, sums)
        if not converged:
            break
        product = 1 + 0j
        for i in range(first + 1):
            product *= complex(1.0, -t * tilted[i])
        value = cmath.exp(log_mgf - at_theta) / product
        if points:  # ln|M| is concave in ln t, so it falls at least this fast from here on
            decay = math.log(size / max(abs(value), 1e-300)) / math.log(1 + 1 / points)
        size, points = abs(value), points + 1
        value /= s
        mass += abs(value)
        chances[0] += value.real
        for k in range(1, len(chances)):
            y = t * tilted[first + k]
            value *= complex(1.0, y) * (1 / (1 + y * y))
            chances[k] += value.real

    left_out = size / (math.pi * decay * 0.99) if decay > 1e-3 else 1.0
    log_scale = at_theta.real
    for i in range(len(terms)):
        log_scale -= math.log1p(-theta * terms[i])
        if i >= first:
            share = step / math.pi * (chances[i - first] + 3 * _ROUNDING * mass) + left_out
            bound = math.exp(min(log_scale, 700.0)) * share
            chances[i - first] = bound if 0 <= bound < 1 and log_scale < 700 else 1.0
    return size <= _NEGLIGIBLE
