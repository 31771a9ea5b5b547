"""`Report`: certificates that hold together, with the sample and assumptions behind them."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from evaluators.data.declarations import Declarations
from evaluators.data.sample import CostSample
from evaluators.data.tails import SubExponential
from evaluators.inference.certificates import Verdict
from evaluators.inference.forecast import episodes_for_verdict
from evaluators.inference.limits import refuse_unfailing
from evaluators.inference.request import Request, evidence_of
from evaluators.inference.spending import at_its_look
from evaluators.measures import Measure
from evaluators.render import page, text, wording
from evaluators.results import record
from evaluators.results.files import StrPath, write_text
from evaluators.results.findings import Findings
from mcp_gym.aliases import Range
from mcp_gym.checks import floats

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Report(Findings):
    """Certificates that all hold together with probability `confidence`.

    Index it by a measure, or by its spelling: ``report[CVaR(0.95)]``, ``report["cvar:0.95"]``.

    Attributes
    ----------
    certificates
        One `Certificate` for each measure.
    sample
        The `CostSample` that they were computed from.
    transitions
        Every step taken, pilots included.
    run
        Plain data on where the sample came from: the env, the policy, the seed.
    more_episodes
        For an inconclusive audit, about how many more episodes a new one would need, if any would
        do.
    used_workers
        Whether any episode ran in a worker. It is not recorded, since it changes no result.
    """

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Report) and record.to_plain(self) == record.to_plain(other)

    def __repr__(self) -> str:
        return text.render(self)

    def _repr_html_(self) -> str:
        return page.fragment(self)

    def to_frame(self) -> "pd.DataFrame":
        """One row for each certificate, with the parts of its width."""
        import pandas as pd

        return pd.DataFrame(record.rows(self))

    def to_json(self, path: StrPath | None = None) -> str:
        """The record, as strict JSON. With ``path``, also write it there, atomically."""
        return write_text(path, record.dumps(self))

    @staticmethod
    def from_json(path: StrPath) -> "Report":
        """Load a record that `to_json` wrote."""
        report = record.load(path, Report)
        with record.refusing_damage(path):  # ``run`` is free in form, so see that it can be read
            wording.subject(report)
            wording.effort(report)
            wording.assumptions(report)
        return report

    def recomputed(self, measures: Iterable[Measure] = ()) -> "Report":
        """The report with its certificates computed afresh from its sample and its confidence.

        A record cannot hold functions, so pass any ``measures`` that were built from one.
        """
        evidence, given = evidence_of(self.sample), {m.key: m for m in measures}
        limits = {given.get(m.key, m): limit for m, limit in self.request.limits.items()}
        request = replace(self.request, limits=limits)
        errors = self.request.errors(self.error)
        fresh = []
        for old in self.certificates:
            # The recorded error may differ in its last bit, from another order of operations.
            error = (
                old.error if math.isclose(old.error, errors[old.measure]) else errors[old.measure]
            )
            fresh.append(
                request.certificate(given.get(old.measure.key, old.measure), evidence, error)
            )
        kept = (replace(new, measure=old.measure) for new, old in zip(fresh, self, strict=True))
        result = replace(self, certificates=tuple(kept))
        vars(result).update(widths=self.widths, versions=self.versions)
        return result

    def to_html(self, path: StrPath | None = None) -> str:
        """One self-contained page for a reviewer. With ``path``, also write it there."""
        return write_text(path, page.render(self))

    def plot(self) -> "Figure":
        """The distribution of the cost with its band, and CVaR against level."""
        from evaluators.render import plots  # matplotlib is slow to load

        return plots.overview(self)


@dataclass(frozen=True, repr=False)
class Audit:
    """The outcome of `RiskEvaluator.audit`. It is true only if it passed."""

    report: Report

    @property
    def verdict(self) -> Verdict:
        return self.report.verdict or Verdict.INCONCLUSIVE

    @property
    def more_episodes(self) -> int | None:
        """About how many more episodes an inconclusive audit would need."""
        return self.report.more_episodes

    def __bool__(self) -> bool:
        return self.verdict is Verdict.PASS

    def __repr__(self) -> str:
        return repr(self.report)

    def _repr_html_(self) -> str:
        return self.report._repr_html_()


def certify(
    totals: ArrayLike | CostSample,
    measures: Iterable[Measure | str] | Measure | str | None = None,
    *,
    total_range: Range | None = None,
    tail: SubExponential | None = None,
    cap: float | None = None,
    confidence: float = 0.95,
    side: str = "both",
    method: str = "auto",
    limits: Mapping[Any, float] | None = None,
) -> Report:
    """Certify the risk of episodes that you already have.

    The episodes must be independent, from one fixed policy, and their number must not have been
    chosen by looking at them. The sample of an audit, or of a run to a width, knows that it was,
    and its bounds pay for that.

    Parameters
    ----------
    totals
        Each episode's total cost, or a `CostSample`.
    measures
        What to certify. The default is the mean, and VaR and CVaR at 0.95.
    total_range, tail, cap, confidence, side, method
        As for `RiskEvaluator`.
    limits
        The most that each measure may be. The report then has a verdict.

    Examples
    --------
    >>> report = certify([0.0] * 500, "cvar:0.95", total_range=(0, 100), side="upper")
    >>> round(report["cvar:0.95"].high, 3)
    15.261
    """
    request = Request.of(measures, confidence, side, method, limits)
    # A copy, so that the report does not change with the caller's array.
    sample = (
        totals if isinstance(totals, CostSample) else CostSample.of(floats("totals", totals) + 0)
    )
    sample = Declarations.of(None, total_range, tail, cap).apply(sample)
    certificates = request.certificates(sample, at_its_look(request.confidence, sample))
    refuse_unfailing(request.limits, sample.total_range, sample.negated_reward)
    return advised(Report(certificates, sample, request, int(sample.lengths.sum())))


def advised(report: Report) -> Report:
    """An inconclusive report, with how many more episodes such a look would need."""
    if report.verdict is not Verdict.INCONCLUSIVE:
        return report
    needed = episodes_for_verdict(report.request, evidence_of(report.sample), report.error)
    more = None if needed is None else max(needed - report.episodes, report.episodes // 10, 1)
    return replace(report, more_episodes=more)
