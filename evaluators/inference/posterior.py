"""CVaR certificates for a policy, or a blend of policies, chosen on the data that certifies it."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from evaluators.bounds import pac_bayes
from evaluators.bounds.evidence import downward
from evaluators.bounds.rounding import difference_down, difference_up
from evaluators.data.sample import CostSample
from evaluators.inference.certificates import SIDES, Certificate
from evaluators.measures import CVaR
from mcp_gym import checks as check
from mcp_gym.aliases import Floats, Range


@dataclass(frozen=True, eq=False, kw_only=True)
class PosteriorCertificate(Certificate):
    """A certificate for a blend of policies.

    Attributes
    ----------
    posterior
        The weight on each policy.
    divergence
        Its Kullback–Leibler divergence from the prior.
    """

    posterior: Floats
    divergence: float = field(repr=False)


def pac_bayes_cvar(
    losses: ArrayLike,
    *,
    level: float,
    total_range: Range,
    posterior: ArrayLike | None = None,
    prior: ArrayLike | None = None,
    confidence: float = 0.95,
    mixture: bool = True,
    side: str = "upper",
) -> PosteriorCertificate:
    """Certify the CVaR of a posterior over policies, which may be chosen after seeing the losses.

    Parameters
    ----------
    losses
        One row for each policy, of independent episode totals.
    level, total_range
        The level of CVaR, and a finite range for every loss.
    posterior
        A weight for each policy. By default, the one with the least upper bound.
    prior
        Weights fixed before the data. By default, uniform.
    mixture
        True certifies the CVaR of running the blend: drawing a policy, and then an episode. False
        certifies the weighted average of the policies' CVaRs, which can be less than that.
    side
        ``"upper"``, ``"lower"`` or ``"both"``.

    Returns
    -------
    PosteriorCertificate
        The bound, and the posterior that it is for. The manual's methods page has the proof, under
        "PAC-Bayes".

    Examples
    --------
    >>> losses = np.random.default_rng(0).random((3, 2000)) * [[1.0], [0.5], [0.9]]
    >>> certificate = pac_bayes_cvar(losses, level=0.9, total_range=(0, 1))
    >>> int(certificate.posterior.argmax()), 0.475 < certificate.high < 0.53
    (1, True)
    """
    measure = CVaR(level)
    share = measure.worst_share
    error = 1 - check.number("confidence", confidence, "(0, 1)")
    check.choice("side", side, SIDES)
    a, b = check.interval("total_range", total_range)
    scaled = _scaled_losses(losses, a, b)
    policies, n = scaled.shape
    uniform = np.full(policies, 1 / policies)
    prior = uniform if prior is None else _weights("prior", prior, policies)

    # A mixture or a lower bound needs the two-sided divergence at every height. That one event
    # covers both sides, so the error is not halved.
    moment_share = 1.0 if mixture or side != "upper" else share
    confidence_term = pac_bayes.log_moment(n, moment_share) - math.log(error)
    each = pac_bayes.survival_of_each(scaled, share)
    if posterior is None:
        posterior = pac_bayes.best_for_average(each, prior, n, confidence_term, share)
        if mixture:
            posterior = pac_bayes.best_for_mixture(scaled, posterior, prior, confidence_term, share)
    else:
        posterior = _weights("posterior", posterior, policies)

    if mixture:
        seen = pac_bayes.survival_of_mixture(scaled, posterior, share)
    else:
        seen = pac_bayes.Survival(each.heights, lengths=posterior @ each.lengths)
    divergence = pac_bayes.divergence(posterior, prior)
    budget = (divergence + confidence_term) / n

    def bound(upper: bool) -> float:
        if upper not in SIDES[side] or math.isinf(divergence):
            return b if upper else a
        above_a = difference_up(b, a) * pac_bayes.bound(seen, budget, share, upper)
        if upper:
            return min(difference_up(above_a, -a), b)
        return difference_down(above_a, -a)

    return PosteriorCertificate(
        measure,
        estimate=a + (b - a) * float(seen.lengths @ seen.heights) / share,
        low=bound(upper=False),
        high=bound(upper=True),
        method="pac-bayes-mixture" if mixture else "pac-bayes",
        error=error,
        posterior=posterior,
        divergence=divergence,
    )


def _scaled_losses(losses: ArrayLike, a: float, b: float) -> Floats:
    """The losses, checked and scaled to [0, 1], with each policy's row sorted downward."""
    values = check.finite("losses", losses)
    if values.ndim != 2 or not values.size:
        raise ValueError(f"losses must have shape (policies, episodes), got {values.shape}")
    if not 0 < b - a < math.inf:
        raise ValueError(f"total_range must be finite and more than a point, got ({a:g}, {b:g})")
    # A sample refuses totals outside its range, and clips those that only rounding took out.
    rows = [CostSample.of(row, total_range=(a, b)).totals for row in values]
    return np.stack([downward((row - a) / (b - a)) for row in rows])


def _weights(name: str, value: ArrayLike, count: int) -> Floats:
    weights = check.distribution(name, value)
    if weights.shape != (count,):
        raise ValueError(
            f"{name} must have one weight for each of {count} policies, got {weights.shape}"
        )
    return weights
