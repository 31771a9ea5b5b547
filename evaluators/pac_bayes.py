"""CVaR certificates for a policy, or a blend of policies, chosen on the data that certifies it."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from evaluators.bounds import pac_bayes as bounds
from evaluators.certificates import SIDES, Certificate
from evaluators.measures import CVaR
from evaluators.report import Report, text, wording
from evaluators.sample import CostSample
from mcp_gym import _checks as check
from mcp_gym._types import Floats, Range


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
    mixture: bool = False,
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
        False certifies the weighted average of the policies' CVaRs. True certifies the CVaR of
        drawing a policy and then an episode, which is at least as large.
    side
        ``"upper"``, ``"lower"`` or ``"both"``.

    Examples
    --------
    >>> losses = np.random.default_rng(0).random((3, 2000)) * [[1.0], [0.5], [0.9]]
    >>> certificate = pac_bayes_cvar(losses, level=0.9, total_range=(0, 1))
    >>> int(certificate.posterior.argmax()), 0.475 < certificate.high < 0.52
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


@dataclass(frozen=True, repr=False)
class Selection:
    """The outcome of `RiskEvaluator.pac_bayes`. Both certificates hold together.

    Attributes
    ----------
    blend
        The certificate for the best posterior, with its weights in the order of `reports`.
    best_name, best
        The policy with the lowest upper bound, and its certificate.
    reports
        Each policy's report, by name.
    """

    blend: PosteriorCertificate
    best_name: str
    best: Certificate
    reports: dict[str, Report]
    confidence: float

    def __repr__(self) -> str:
        found = [(name, report.certificates[0]) for name, report in self.reports.items()]
        weights = [f"{weight:.3f}" for weight in self.blend.posterior]
        rows = [
            [name, *wording.interval(c.estimate, c.low, c.high)[::2], weight]
            for (name, c), weight in zip(
                [*found, ("the blend", self.blend)], [*weights, ""], strict=True
            )
        ]
        first = next(iter(self.reports.values()))
        return text.page(
            f"{self.best.measure} of {first.sample.target}. "
            f"{wording.promise(first, self.confidence)}",
            text.table(["policy", "estimate", "at most", "weight"], rows),
            f"The best single policy is {self.best_name}.",
        )


def select(
    reports: dict[str, Report],
    level: float,
    prior: ArrayLike | None,
    mixture: bool,
    confidence: float,
) -> Selection:
    """Spend half the error on the blend; the reports have shared the other half."""
    samples = [report.sample for report in reports.values()]
    highs = np.stack([sample.high for sample in samples])
    a, b = min(s.total_range[0] for s in samples), max(s.total_range[1] for s in samples)
    if math.isinf(b - a):
        raise ValueError(f"PAC-Bayes needs a finite range, got {(a, b)}; declare total_range")
    blend = pac_bayes_cvar(
        highs,
        level=level,
        total_range=(a, max(b, math.nextafter(a, math.inf))),
        prior=prior,
        confidence=(1 + confidence) / 2,
        mixture=mixture,
    )
    certificates = {name: report.certificates[0] for name, report in reports.items()}
    best = min(
        certificates, key=lambda name: (certificates[name].high, certificates[name].estimate)
    )
    return Selection(blend, best, certificates[best], reports, confidence)
