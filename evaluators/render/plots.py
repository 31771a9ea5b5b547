"""The two figures of a report, and the style of every figure.

If episodes that missed the tail were cut short, both figures show only that tail.
"""

import math
from collections.abc import Callable, Iterable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from evaluators.bounds import band
from evaluators.bounds.evidence import Evidence
from evaluators.bounds.off_policy.paths import WeightedEvidence
from evaluators.inference.off_policy import target_law
from evaluators.inference.request import evidence_of
from evaluators.measures import CVaR, VaR
from evaluators.measures.law import Law
from evaluators.render import answers, wording
from evaluators.results.findings import Findings, SignalFindings
from mcp_gym.aliases import Floats

INK = "#1f3a5f"
BAND = "#b9cde5"
TAIL = "#d9822b"
LIMIT = "#b3261e"
_BLIND = "#58647530"
#: In inches, such that two fit side by side on a page.
PANEL_WIDTH = 4.9
PANEL_HEIGHT = 3.5

_DEFAULT_TAIL = 0.05
_DISTRIBUTION_POINTS = 600
_CVAR_POINTS = 60
_CVAR_TICKS = (0.5, 0.2, 0.1, 0.05, 0.02, 0.01, 0.005, 1e-3, 1e-4)
#: The curve of CVaR ends where it is the mean of so few episodes.
_FEWEST_IN_TAIL = 5
#: A larger sample is thinned for that curve, which reads it once for each point.
_MOST_TOTALS = 100_000


def styled(axes: Axes, title: str, x: str = "", y: str = "", *, legend: bool = True) -> None:
    """Give a panel its title, the labels of its axes, and a legend if anything in it is named."""
    axes.set_title(literal(title), loc="left", fontweight="bold", fontsize=10.5, wrap=True)
    axes.set(xlabel=literal(x), ylabel=literal(y))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    handles, _ = axes.get_legend_handles_labels()
    if legend and handles:
        axes.legend(fontsize=8.5, framealpha=0.9, edgecolor="none")


def literal(name: str) -> str:
    """A user's name as text, which matplotlib would read as mathematics between dollar signs."""
    return name.replace("$", r"\$")


def axis_limits(marks: Iterable[float], margin: float = 0.1) -> tuple[float, float]:
    """Ends for an axis that shows the finite marks, with this share of their span to spare.

    An infinite bound is drawn up to one of these ends.
    """
    finite = [mark for mark in marks if math.isfinite(mark)]
    low = min(finite)
    high = max(finite)
    room = margin * (high - low or abs(high) / 10 or 1.0)
    return low - room, high + room


def drawable(report: Findings) -> list[SignalFindings]:
    """The signals that have a distribution to draw."""
    if _has_no_weight(report):
        return []
    return [signal for signal in report.signals.values() if not signal.sample.is_event]


def overview(report: Findings) -> Figure:
    """Both figures for each signal, managed by pyplot so that ``plt.show()`` shows them."""
    from matplotlib import pyplot

    if _has_no_weight(report):
        raise ValueError("the target would have run none of the logged episodes, so none is drawn")
    signals = drawable(report)
    if not signals:
        raise ValueError("the report has only events, whose probabilities need no figure")
    figure, rows = pyplot.subplots(
        len(signals), 2, figsize=(11, 4 * len(signals)), layout="constrained", squeeze=False
    )
    for signal, (left, right) in zip(signals, rows, strict=True):
        distribution(left, signal)
        cvar_by_level(right, signal)
    return figure


def alone(
    figure: Figure, panel: Callable[[Axes, SignalFindings], None], signal: SignalFindings
) -> None:
    """Fill an empty figure with one panel."""
    figure.set_size_inches(PANEL_WIDTH, PANEL_HEIGHT)
    panel(figure.subplots(), signal)


def distribution(axes: Axes, signal: SignalFindings) -> None:
    """The share of episodes worse than each total, on a log scale so that the tail can be read."""
    evidence = evidence_of(signal.sample)
    sharp_share = signal.sample.sharp_share
    law, law_label = _estimated_law(evidence)
    sign = -1 if signal.is_return else 1

    shown_costs = law.values[: max(math.ceil(sharp_share * evidence.n), 1)]  # worst first
    least, most = axis_limits([shown_costs[-1], shown_costs[0]], margin=0.06)
    if sharp_share < 1:
        least = shown_costs[-1]  # nothing is known below it
    costs = np.linspace(least, most, _DISTRIBUTION_POINTS)
    totals = sign * costs

    if signal.blind_share is None:
        best, worst = (_share_above(edge, costs) for edge in _band_edges(signal, evidence))
        label = f"{wording.percent(signal.request.confidence)} band"
        axes.fill_between(totals, best, worst, step="post", color=BAND, lw=0, label=label)
    else:
        label = "too rare for the log to rule out"
        axes.fill_between(totals, 0, signal.blind_share, color=_BLIND, lw=0, label=label)
    axes.step(totals, _share_above(law, costs), where="post", color=INK, label=law_label)

    tails = [measure.share for measure in signal.request.measures if measure.share < 1]
    tail = min(min(tails, default=_DEFAULT_TAIL), sharp_share)
    tail_start = sign * VaR(1 - tail).of(law)
    label = f"the worst {wording.percent(tail)}"
    axes.axvspan(tail_start, totals[-1], color=TAIL, alpha=0.16, lw=0, label=label, zorder=0)

    # From a little below one episode's share, to a little above the share that is known.
    axes.set(yscale="log", ylim=(0.3 / evidence.n, min(1.25, 2.5 * sharp_share)))
    axes.set_xlim(totals.min(), totals.max())
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: wording.percent(value)))
    axes.yaxis.set_minor_formatter(NullFormatter())
    what = answers.noun(signal)
    worse = "lower" if signal.is_return else "higher"
    title = f"How often the {what} is {worse}"
    if sharp_share < 1:
        title += " (tail only)"
    styled(axes, title, x=what, y=f"share of episodes that are {worse}")


def cvar_by_level(axes: Axes, signal: SignalFindings) -> None:
    """The mean of ever fewer of the worst episodes, with the certificates and limits on CVaR."""
    evidence = evidence_of(signal.sample)
    certificates = [
        signal.in_own_units(answers.best_known(certificate))
        for certificate in signal.certificates
        if isinstance(certificate.measure, CVaR)
    ]
    tails = _tails_to_draw(signal, [certificate.measure.share for certificate in certificates])
    law, law_label = _estimated_law(evidence)
    if signal.sample.weights is None:
        law = Law.of_sample(law.values[:: evidence.n // _MOST_TOTALS + 1])
    sign = -1 if signal.is_return else 1
    means = [sign * CVaR(1 - tail).of(law) for tail in tails]
    axes.plot(tails, means, color=INK, label=law_label)

    marks = list(means)
    for certificate in certificates:
        measure = certificate.measure
        marks += [certificate.low, certificate.high]
        label = answers.label(signal, measure, certificate.share)
        axes.plot(measure.share, certificate.estimate, "o", color=TAIL, label=label)
        if measure in signal.request.limits:  # it applies at this level alone
            limit, _ = answers.own_limit(signal, measure)
            marks.append(limit)
            axes.plot(measure.share, limit, "_", color=LIMIT, ms=22, mew=2.5, label="its limit")
    bottom, top = axis_limits(marks, margin=0.15)
    for certificate in certificates:
        low = max(certificate.low, bottom)
        high = min(certificate.high, top)
        axes.vlines(certificate.measure.share, low, high, TAIL, lw=2.5)

    narrowest = tails[0]
    widest = tails[-1]
    axes.set(xscale="log", xlim=(1.12 * widest, narrowest), ylim=(bottom, top))
    ticks = [tail for tail in _CVAR_TICKS if narrowest <= tail <= widest]
    axes.set_xticks(ticks, [wording.percent(tail) for tail in ticks])
    axes.xaxis.set_minor_formatter(NullFormatter())
    y = f"their mean {answers.noun(signal)}"
    styled(axes, "The worst episodes (CVaR)", x="the worst share of episodes", y=y)


def _tails_to_draw(signal: SignalFindings, certified: list[float]) -> Floats:
    """Shares of the worst episodes, narrowest first, that take in each certified one."""
    widest = min(max([0.5, *certified]), signal.sample.sharp_share)
    well_seen = max(_FEWEST_IN_TAIL / len(signal.sample), _CVAR_TICKS[-1])
    beyond_certified = [0.7 * tail for tail in certified]
    narrowest = min([well_seen, _DEFAULT_TAIL, widest / 2, *beyond_certified])
    return np.geomspace(narrowest, widest, _CVAR_POINTS)


def _has_no_weight(report: Findings) -> bool:
    weights = report.sample.weights
    return weights is not None and not weights.any()


def _estimated_law(evidence: Evidence) -> tuple[Law, str]:
    """The law of the policy that is judged, as far as the episodes show it, and its label."""
    if not isinstance(evidence, WeightedEvidence):
        return Law.of_sample(evidence.ranked), "observed"
    law = target_law(evidence)
    assert law is not None  # a signal with no weight is not drawable
    return law, "estimated for the target"


def _band_edges(signal: SignalFindings, evidence: Evidence) -> list[Law]:
    """The best and the worst law in a band that has the report's confidence by itself."""
    error = (1 - signal.request.confidence) / 2
    return [
        Law.of_ranked(*band.order_statistics(evidence, signal.sample.sharp_share, error, upper))
        for upper in (False, True)
    ]


def _share_above(law: Law, costs: Floats) -> Floats:
    """The probability of a cost strictly above each of ``costs``."""
    values_above = np.searchsorted(-law.values, -costs)  # a law's values fall
    return np.where(values_above > 0, law.survival[values_above - 1], 0.0)
