"""Compiled loops for P(Σ Eᵢaᵢ ≥ 0), where the Eᵢ are independent standard exponentials.

Each returns an upper bound on that chance, rounding included. Proofs: docs/methods.md, "A mean".
"""

import cmath
import math

import numpy as np

from mcp_gym.aliases import Floats
from mcp_gym.compilation import compiled

#: Added to each chance, relative to the size of what was summed, to cover rounding.
_ROUNDING = 1e-9
#: What each step of the recursion adds to that.
_STEP_ROUNDING = 1e-15

# While the ratio of the bulk's series is at most this, its later terms are lost in rounding.
_SERIES_RATIO = 0.4
_SERIES_TERMS = 30
#: Power sums are kept in this many separate parts, which is quick and keeps rounding small.
_LANES = 256

#: The period of the trapezoid rule's aliasing, in units of 1/θ. It adds about exp(−45).
_PERIOD = 45.0
#: The contour ends where |M| has fallen to this share of its value at θ.
_NEGLIGIBLE = 1e-11
#: exp overflows a little beyond this.
_LARGEST_EXPONENT = 700.0


@compiled
def recursion(gains: Floats, losses: Floats, gains_win: bool) -> Floats:
    """For each j, the chance that the gains outweigh the first j + 1 losses.

    By memorylessness, whichever of two exponential terms is smaller drops out and leaves the other
    as good as new. So with i gains and j losses,
    R(i, j) = (gᵢ·R(i, j − 1) + hⱼ·R(i − 1, j))/(gᵢ + hⱼ).

    Without ``gains_win`` it is the opposite chance, computed without cancellation.
    """
    with_no_losses = 1.0 if gains_win else 0.0
    row = np.full(len(gains), with_no_losses)  # R(·, j)
    result = np.empty(len(losses))
    for j in range(len(losses)):
        loss = losses[j]
        chance = 1.0 - with_no_losses  # with no gains
        for i in range(len(gains)):
            total = gains[i] + loss
            chance = gains[i] / total * row[i] + loss / total * chance
            row[i] = chance
        result[j] = chance * (1.0 + _ROUNDING + _STEP_ROUNDING * (len(gains) + j))
    return result


@compiled
def power_sums(values: Floats, centre: float, radius: float) -> Floats:
    """Σ ((value − centre)/radius)ᵏ, for k = 0 … 30."""
    lanes = np.zeros((_SERIES_TERMS + 1, _LANES))
    base = np.zeros(_LANES)
    power = np.zeros(_LANES)
    for start in range(0, len(values), _LANES):
        size = min(_LANES, len(values) - start)
        for i in range(size):
            base[i] = (values[start + i] - centre) / radius
            power[i] = 1.0
        for k in range(1, _SERIES_TERMS + 1):
            for i in range(size):
                # Flushing keeps the products clear of slow subnormal numbers.
                power[i] = power[i] * base[i] if abs(power[i]) > 1e-100 else 0.0
                lanes[k, i] += power[i]

    sums = np.zeros(_SERIES_TERMS + 1)
    sums[0] = len(values)
    for k in range(1, _SERIES_TERMS + 1):
        for i in range(_LANES):
            sums[k] += lanes[k, i]
    return sums


@compiled
def _bulk_log_mgf(s: complex, centre: float, radius: float, sums: Floats) -> tuple[complex, bool]:
    """−Σ ln(1 − s·aᵢ) over the bulk, and whether its series has converged.

    With aᵢ = centre + radius·xᵢ, each 1 − s·aᵢ is (1 + w)(1 − ratio·xᵢ), and the logarithm of the
    second factor is a series in the powers of xᵢ.
    """
    w = -s * centre
    ratio = s * radius / (1 + w)
    series = 0j
    for k in range(_SERIES_TERMS, 0, -1):
        series = (series + sums[k] / k) * ratio
    log1p_w = complex(0.5 * math.log1p(w.real * (2 + w.real) + w.imag**2), cmath.phase(1 + w))
    return series - sums[0] * log1p_w, abs(ratio) <= _SERIES_RATIO


@compiled
def _line_position(terms: Floats, centre: float, radius: float, sums: Floats) -> float:
    """θ: two over the standard deviation of the sum, but at most halfway to the first pole of M."""
    variance = sums[0] * centre**2 + 2 * centre * radius * sums[1] + radius**2 * sums[2]
    largest = centre + abs(radius) if sums[0] else 0.0
    for term in terms:
        variance += term**2
        largest = max(largest, term)
    return min(2 / math.sqrt(variance), 0.5 / max(largest, 1e-300))


@compiled
def contour(
    terms: Floats, chances: Floats, centre: float, radius: float, sums: Floats, most_points: int
) -> bool:
    """Fill ``chances`` with upper bounds, by inverting the moment generating function M.

    The chance is (1/2πi)∫ M(s)/s ds on the line Re s = θ, where M(s) = Π 1/(1 − s·aᵢ). The
    trapezoid rule for that errs only upward, and the part of the line left out is bounded and
    added.

    Parameters
    ----------
    terms
        The aᵢ that are outside the bulk.
    chances
        The last is for all the aᵢ, the one before for all but the last of ``terms``, and so on.
    centre, radius, sums
        The other aᵢ, as `power_sums` describes them.

    Returns
    -------
    bool
        Whether the bounds are sharp, because what was left out is negligible.
    """
    first = len(terms) - len(chances)  # the index of the shortest prefix's last term
    theta = _line_position(terms, centre, radius, sums)
    step = 2 * math.pi * theta / _PERIOD
    bulk_at_theta, converged = _bulk_log_mgf(theta + 0j, centre, radius, sums)
    # At s = θ + it, each term multiplies M(s)/M(θ) by 1/(1 − it·tilted).
    tilted = np.empty(len(terms))
    for i in range(len(terms)):
        tilted[i] = terms[i] / (1 - theta * terms[i])

    # Sum the real part of M(s)/(s·M(θ)) up the line. The point t = 0 counts half.
    chances[:] = 0.5 / theta
    absolute_sum = 0.5 / theta
    modulus = 1.0  # of M(s)/M(θ) at the last point, for the shortest prefix, where it is largest
    decay = 0.0
    points = 0
    while converged and points < most_points and modulus > _NEGLIGIBLE:
        t = (points + 1) * step
        s = complex(theta, t)
        bulk_at_s, converged = _bulk_log_mgf(s, centre, radius, sums)
        if not converged:
            break
        product = 1 + 0j
        for i in range(first + 1):
            product *= complex(1.0, -t * tilted[i])
        value = cmath.exp(bulk_at_s - bulk_at_theta) / product
        if points:  # ln|M| is concave in ln t, so it falls at least this fast from here on
            decay = math.log(modulus / max(abs(value), 1e-300)) / math.log(1 + 1 / points)
        modulus = abs(value)
        points += 1

        value /= s
        absolute_sum += abs(value)
        chances[0] += value.real
        for k in range(1, len(chances)):
            y = t * tilted[first + k]
            value *= complex(1.0, y) * (1 / (1 + y * y))
            chances[k] += value.real

    # The decay is lowered by 1% for its own rounding. Too slight a one bounds nothing.
    left_out = modulus / (math.pi * decay * 0.99) if decay > 1e-3 else 1.0
    rounding = 3 * _ROUNDING * absolute_sum
    log_mgf = bulk_at_theta.real  # ln M(θ), as each term is added
    for i in range(len(terms)):
        log_mgf -= math.log1p(-theta * terms[i])
        if i < first:
            continue
        integral = step / math.pi * (chances[i - first] + rounding) + left_out
        bound = math.exp(min(log_mgf, _LARGEST_EXPONENT)) * integral
        is_usable = 0 <= bound < 1 and log_mgf < _LARGEST_EXPONENT
        chances[i - first] = bound if is_usable else 1.0
    return modulus <= _NEGLIGIBLE
