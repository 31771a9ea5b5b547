"""Choosing a policy, or a blend of policies, on the episodes that certify it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from evaluators.data.sample import CostSample
from evaluators.inference import spending
from evaluators.inference.certificates import Certificate
from evaluators.inference.limits import refuse_hopeless
from evaluators.inference.panel import Panel
from evaluators.inference.posterior import PosteriorCertificate, pac_bayes_cvar
from evaluators.inference.request import Request
from evaluators.measures import CVaR
from evaluators.policies.forms import PolicyLike
from evaluators.render import text, wording
from evaluators.studies.bench import Bench
from evaluators.studies.compare import cells_for
from evaluators.studies.grid import Cells, Sampling
from evaluators.studies.report import Report
from mcp_gym.aliases import Range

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
        if self.blend.method == "pac-bayes-mixture":
            blend_name, remark = "the blend", _BLEND
        else:
            blend_name, remark = "their weighted average", _AVERAGE
        rows = [
            [name, *_estimate_and_bound(report.certificates[0]), f"{weight:.3f}"]
            for (name, report), weight in zip(
                self.reports.items(), self.blend.posterior, strict=True
            )
        ]
        rows.append([blend_name, *_estimate_and_bound(self.blend), ""])
        first = next(iter(self.reports.values()))
        return text.page(
            f"{self.best.measure} of {first.sample.target}. Higher is worse. "
            f"{wording.promise(first, self.confidence)}",
            text.table(["policy", "estimate", "at most", "weight"], rows),
            f"The best single policy is {self.best_name}. {remark}",
        )


def _estimate_and_bound(found: Certificate) -> tuple[str, str]:
    estimate, _, high = wording.interval(found.estimate, found.low, found.high)
    return estimate, high


def select(
    bench: Bench,
    panel: Panel,
    policies: Mapping[str, PolicyLike],
    *,
    episodes: int,
    level: float,
    prior: ArrayLike | None,
    mixture: bool,
    sampling: Sampling,
) -> Selection:
    """Half of the error goes to the blend, and the policies' own reports share the other half."""
    name, *others = panel.asked
    if others or not panel.has_main or panel.first.clip:
        raise ValueError("pac_bayes is for one cost with a range; leave out signals and clip")
    each = spending.confidence_of_each(panel.confidence, 2 * len(policies))
    request = Request.of(CVaR(level), each, "upper", panel.first.method, kind=panel.first.kind)
    refuse_hopeless(request, bench.targets[name])
    cells = Cells(
        cells_for(bench, policies),
        Panel({name: request}),
        sampling,
        same_seeds=False,
        size={"episodes": episodes},
    )
    reports = {policy: outcome.report() for policy, outcome in cells.run(episodes).items()}

    samples = [report.sample for report in reports.values()]
    blend = pac_bayes_cvar(
        np.stack([sample.high for sample in samples]),
        level=level,
        total_range=_common_range(samples),
        prior=prior,
        confidence=spending.confidence_of_each(panel.confidence, 2),
        mixture=mixture,
    )
    own = {policy: report.certificates[0] for policy, report in reports.items()}
    best = min(own, key=lambda policy: (own[policy].high, own[policy].estimate))
    return Selection(blend, best, own[best], reports, panel.confidence)


def _common_range(samples: list[CostSample]) -> Range:
    least = min(sample.total_range[0] for sample in samples)
    most = max(sample.total_range[1] for sample in samples)
    if math.isinf(most - least):
        raise ValueError(
            f"PAC-Bayes needs a finite range, got {(least, most)}; declare total_range"
        )
    return least, max(most, math.nextafter(least, math.inf))  # the bound divides by the width
