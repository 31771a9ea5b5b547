"""CVaR certificates for a policy, or a blend of policies, chosen on the data that certifies it."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from evaluators.bounds import pac_bayes as bounds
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

    Examples
    --------
    >>> losses = np.random.default_rng(0).random((3, 2000)) * [[1.0], [0.5], [0.9]]
    >>> certificate = pac_bayes_cvar(losses, level=0.9, total_range=(0, 1))
    >>> int(certificate.posterior.argmax()), 0.475 < certificate.high < 0.53
    (1, True)
    """
    measure, error = CVaR(level), 1 - check.number("confidence", confidence, "(0, 1)")
    sides, (a, b) = (
        SIDES[check.choice("side", side, SIDES)],
        check.interval("total_range", total_range),
    )
    values = check.finite("losses", losses)
    if values.ndim != 2 or not values.size:
        raise ValueError(f"losses must have shape (policies, episodes), got {values.shape}")
    if not 0 < b - a < math.inf:
        raise ValueError(f"total_range must be finite and more than a point, got {total_range}")
    values = np.stack([CostSample.of(row, total_range=(a, b)).totals for row in values])
    (count, n), share = values.shape, measure.tail
    ranked = -np.sort((a - values) / (b - a), axis=1)
    before = np.full(count, 1 / count) if prior is None else _weights("prior", prior, count)
    fee = bounds.log_moment(n, 1.0 if mixture or side != "upper" else share) - math.log(error)
    own = bounds.own_levels(ranked, share)
    if posterior is not None:
        after = _weights("posterior", posterior, count)
    else:
        after = bounds.best_for_average(own, before, n, fee, share)
        after = bounds.best_for_mixture(ranked, after, before, fee, share) if mixture else after
    levels = own._replace(lengths=after @ own.lengths)
    levels = bounds.mixed_levels(ranked, after, share) if mixture else levels
    divergence, ends = bounds.divergence(after, before), [a, b]
    for upper in sides if math.isfinite(divergence) else ():
        ends[upper] = a + (b - a) * bounds.bound(levels, (divergence + fee) / n, share, upper)
    estimate = a + (b - a) * float(levels.lengths @ levels.heights) / share
    method = "pac-bayes-mixture" if mixture else "pac-bayes"
    return PosteriorCertificate(
        measure, estimate, ends[0], ends[1], method, error, posterior=after, divergence=divergence
    )


def _weights(name: str, value: ArrayLike, count: int) -> Floats:
    weights = check.distribution(name, value)
    if weights.shape != (count,):
        raise ValueError(
            f"{name} must have one weight for each of {count} policies, got {weights.shape}"
        )
    return weights
