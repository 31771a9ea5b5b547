"""`Report`: certificates that hold together, with the sample and assumptions behind them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from evaluators.data.sample import CostSample
from evaluators.inference import off_policy
from evaluators.inference.certificates import Verdict
from evaluators.inference.forecast import episodes_for_verdict, more_episodes
from evaluators.inference.limits import refuse_doubtful_sign
from evaluators.inference.panel import Panel
from evaluators.inference.request import evidence_of
from evaluators.inference.spending import at_its_look
from evaluators.measures import Measure
from evaluators.render import notes, page, text, wording
from evaluators.results import record
from evaluators.results.files import StrPath, write_text
from evaluators.results.findings import Findings, SignalFindings

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_Frozen = TypeVar("_Frozen")


@dataclass(frozen=True, eq=False, repr=False)
class Report(Findings):
    """Certificates that all hold together with probability `confidence`.

    Index it by a measure, or by its spelling, for a certificate on the cost:
    ``report[CVaR(0.95)]``, ``report["cvar:0.95"]``. Name a signal for one in that signal's own
    units: ``report["return", CVaR(0.95)]``, ``report["crash"]``.

    Attributes
    ----------
    certificates
        One `Certificate` for each measure that was asked for. Iterating gives the same.
    sample
        The `CostSample` of the first signal.
    signals
        Each signal's ``sample``, ``certificates`` and ``widths``, as costs, by name.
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
        """One row for each of `certificates`, with its method and the parts of its width."""
        import pandas as pd

        has_several_signals = len(self.panel.asked) > 1
        rows = []
        for signal, found in self.asked():
            row = record.certificate_row(signal, found)
            if found.clipped is not None:
                parts = ("estimate", "low", "high", "share")
                row |= {f"clipped_{part}": getattr(found.clipped, part) for part in parts}
            if has_several_signals:
                row = {"signal": found.signal, **row}
            rows.append(row)
        return pd.DataFrame(rows)

    def episode_frame(self) -> "pd.DataFrame":
        """One row for each episode: its steps, and each signal's total in its own units.

        An event that an unfinished episode left open is missing. If another policy ran the
        episodes, each has its ``importance_weight``.
        """
        import pandas as pd

        columns: dict[str, Any] = {}
        for name, signal in self.signals.items():
            sample = signal.sample
            if sample.is_event:
                is_open = sample.low < sample.high
                columns[name] = pd.arrays.BooleanArray(sample.totals > 0, mask=is_open)
            elif signal.is_return:
                columns[name] = 0.0 - sample.totals
            else:
                columns[name] = sample.totals
        if self.sample.weights is not None:
            columns["importance_weight"] = self.sample.weights
        return pd.DataFrame({"steps": self.sample.lengths, **columns}).rename_axis("episode")

    def to_json(self, path: StrPath | None = None) -> str:
        """The record, as strict JSON. With ``path``, also write it there, atomically."""
        return write_text(path, record.dumps(self))

    @staticmethod
    def from_json(path: StrPath) -> "Report":
        """Load a record that `to_json` wrote."""
        report = record.load(path, Report)
        refuse_unreadable_run(report, path)
        return report

    def recomputed(self, measures: Iterable[Measure] = ()) -> "Report":
        """The report with its certificates computed afresh from its sample and its confidence.

        A record cannot hold functions, so pass any ``measures`` that were built from one.
        """
        given = {measure.key: measure for measure in measures}
        signals = {name: _recomputed(signal, given) for name, signal in self.signals.items()}
        return keeping_cached(replace(self, signals=signals), versions=self.versions)

    def to_html(self, path: StrPath | None = None) -> str:
        """One self-contained page for a reviewer. With ``path``, also write it there."""
        return write_text(path, page.render(self))

    def plot(self) -> "Figure":
        """For each return or cost: its distribution with a band, and CVaR against level."""
        from evaluators.render import plots  # matplotlib is slow to load

        return plots.overview(self)


class _Judged(Protocol):
    """A `Report` or a `Comparison`."""

    @property
    def verdict(self) -> Verdict | None: ...

    @property
    def more_episodes(self) -> int | None: ...

    def _repr_html_(self) -> str: ...


_Result = TypeVar("_Result", bound=_Judged)


@dataclass(frozen=True, repr=False)
class Audit(Generic[_Result]):
    """The outcome of `RiskEvaluator.audit` or `no_worse`. It is true only if it passed.

    Attributes
    ----------
    report
        The evidence: an audit's `Report`, or a gate's `Comparison`.
    """

    report: _Result

    @property
    def verdict(self) -> Verdict:
        verdict = self.report.verdict
        return Verdict.INCONCLUSIVE if verdict is None else verdict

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


def refuse_unreadable_run(report: Report, path: StrPath) -> None:
    """A record's ``run`` is free in form, so see that it can be put into words."""
    with record.refusing_damage(path):
        wording.subject(report)
        wording.effort(report)
        notes.assumptions(report)


def keeping_cached(result: _Frozen, **properties: object) -> _Frozen:
    """Fill in cached properties of a frozen result, which `dataclasses.replace` drops.

    Some are dear to compute again, and others were read from a record.
    """
    vars(result).update(properties)
    return result


def reported(
    panel: Panel,
    samples: Mapping[str, CostSample],
    transitions: int,
    *,
    run: Mapping[str, Any] | None = None,
    used_workers: bool = False,
) -> Report:
    """Certify each signal. An inconclusive report says how many more episodes it would need."""
    signals = {}
    for name, request in panel.requests.items():
        sample = samples[name]
        certificates = request.certificates(sample, at_its_look(request.confidence, sample))
        signals[name] = SignalFindings(name, certificates, sample, request)
    report = Report(signals, panel.has_main, transitions, run=run or {}, used_workers=used_workers)
    refuse_doubtful_signs(panel, report)
    if report.verdict is not Verdict.INCONCLUSIVE:
        return report
    needed = _episodes_for_verdict(report)
    return replace(report, more_episodes=more_episodes(needed, report.episodes))


def refuse_doubtful_signs(panel: Panel, report: Report) -> None:
    """Refuse any of the panel's limits that the report's returns show to have the wrong sign."""
    for measure in panel.limited_as_costs:
        refuse_doubtful_sign(report.first.find(measure), panel.first.limits[measure], report.sample)


def _episodes_for_verdict(report: Report) -> int | None:
    limited = [signal for signal in report.signals.values() if signal.request.limits]
    if report.sample.course is not None:
        return off_policy.episodes_for_verdict(
            (signal.find(measure), signal.request.limits[measure], signal.sample)
            for signal in limited
            for measure, verdict in signal.verdicts.items()
            if verdict is Verdict.INCONCLUSIVE
        )
    pilots = [(signal.request, evidence_of(signal.sample)) for signal in limited]
    return episodes_for_verdict(pilots, report.first.error)


def _recomputed(signal: SignalFindings, given: Mapping[str, Measure]) -> SignalFindings:
    """``given`` has measures to use in place of the recorded ones with the same keys."""

    def real(recorded: Measure) -> Measure:
        return given.get(recorded.key, recorded)

    evidence = evidence_of(signal.sample)
    errors = signal.request.errors(signal.error)
    limits = {real(measure): limit for measure, limit in signal.request.limits.items()}
    request = replace(signal.request, limits=limits)
    certificates = tuple(
        request.recomputed(old, real(old.measure), evidence, errors[old.measure])
        for old in signal.certificates
    )
    return keeping_cached(replace(signal, certificates=certificates), widths=signal.widths)
