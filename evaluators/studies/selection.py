"""Choosing a policy, or a blend of policies, on the episodes that certify it."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from evaluators.inference import spending
from evaluators.inference.certificates import Certificate
from evaluators.inference.posterior import PosteriorCertificate, pac_bayes_cvar
from evaluators.render import text, wording
from evaluators.studies.report import Report

_BLEND = "The blend draws a policy by these weights at the start of each episode."
_AVERAGE = "The average of CVaRs is no bound on the CVaR of running the blend."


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
        is_mixture = self.blend.method == "pac-bayes-mixture"
        blend_name = "the blend" if is_mixture else "their weighted average"
        weights = [f"{weight:.3f}" for weight in self.blend.posterior]
        rows = [
            [name, *wording.interval(c.estimate, c.low, c.high)[::2], weight]
            for (name, c), weight in zip(
                [*found, (blend_name, self.blend)], [*weights, ""], strict=True
            )
        ]
        first = next(iter(self.reports.values()))
        return text.page(
            f"{self.best.measure} of {first.sample.target}. Higher is worse. "
            f"{wording.promise(first, self.confidence)}",
            text.table(["policy", "estimate", "at most", "weight"], rows),
            f"The best single policy is {self.best_name}. " + (_BLEND if is_mixture else _AVERAGE),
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
        confidence=spending.confidence_of_each(confidence, 2),
        mixture=mixture,
    )
    certificates = {name: report.certificates[0] for name, report in reports.items()}
    best = min(
        certificates, key=lambda name: (certificates[name].high, certificates[name].estimate)
    )
    return Selection(blend, best, certificates[best], reports, confidence)
