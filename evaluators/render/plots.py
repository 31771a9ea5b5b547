"""The figures of a report. Both show only what the sample is sharp about."""

import math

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

INK, BAND, TAIL, LIMIT = "#1f3a5f", "#b9cde5", "#d9822b", "#b3261e"
BLIND = "#58647530"
_POINTS, _MOST_VALUES = 600, 10**5
_SHARES = (0.5, 0.2, 0.1, 0.05, 0.02, 0.01, 0.005, 1e-3, 1e-4)


def drawable(report: Findings) -> list[SignalFindings]:
    """The signals that have a distribution to draw."""
    signals = [signal for signal in report.signals.values() if not signal.sample.is_event]
    return [item for item in signals if item.sample.weights is None or item.sample.weights.any()]


def overview(report: Findings) -> Figure:
    """Two figures for each signal, managed by pyplot so that ``plt.show()`` shows them."""
    from matplotlib import pyplot

    signals = drawable(report)
    if not signals and report.sample.weights is not None and not report.sample.weights.any():
        raise ValueError("the target would have run none of the logged episodes, so none is drawn")
    if not signals:
        raise ValueError("the report has only events, whose probabilities need no figure")
    figure, grid = pyplot.subplots(
        len(signals), 2, figsize=(11, 4 * len(signals)), layout="constrained", squeeze=False
    )
    for signal, (left, right) in zip(signals, grid, strict=True):
        distribution(left, signal)
        cvar_by_level(right, signal)
    return figure


def styled(axes: Axes, title: str, x: str, y: str) -> None:
    axes.set_title(title, loc="left", fontweight="bold", fontsize=11)
    axes.set(xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    axes.legend(fontsize=8.5, framealpha=0.9, edgecolor="none")


def distribution(axes: Axes, signal: SignalFindings) -> None:
    """The share of episodes worse than each total, on a log scale so that the tail can be read."""
    evidence, sharp = evidence_of(signal.sample), signal.sample.sharp_share
    sign, what = (-1 if signal.is_return else 1), answers.noun(signal)
    law, curve_label = _estimated(evidence)
    shown = law.values[: max(math.ceil(sharp * evidence.n), 1)]
    margin = 0.06 * (float(shown[0] - shown[-1]) or abs(float(shown[0])) * 0.1 or 1.0)
    left = shown[-1] - margin * (sharp == 1)
    costs = np.linspace(left, shown[0] + margin, _POINTS)
    totals = sign * costs
    if signal.blind_share is None:
        best, worst = (_beyond(edge, costs) for edge in _edges(signal, evidence))
        band_label = f"{wording.percent(signal.request.confidence)} band"
        axes.fill_between(totals, best, worst, step="post", color=BAND, lw=0, label=band_label)
    else:
        blind_label = "too rare for the log to rule out"
        axes.fill_between(totals, 0, signal.blind_share, color=BLIND, lw=0, label=blind_label)
    axes.step(totals, _beyond(law, costs), where="post", color=INK, label=curve_label)
    share = min(measure.share for measure in signal.request.measures)
    share = min(share if share < 1 else 0.05, sharp)
    start, label = sign * VaR(1 - share).of(law), f"the worst {wording.percent(share)}"
    axes.axvspan(start, totals[-1], color=TAIL, alpha=0.16, lw=0, label=label, zorder=0)
    axes.set(yscale="log", ylim=(0.3 / evidence.n, min(1.25, 2.5 * sharp)))
    axes.set_xlim(totals.min(), totals.max())
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: wording.percent(value)))
    axes.yaxis.set_minor_formatter(NullFormatter())
    worse = "lower" if signal.is_return else "higher"
    title = f"How often the {what} is {worse}" + (" (tail only)" if sharp < 1 else "")
    styled(axes, title, what, f"share of episodes that are {worse}")


def cvar_by_level(axes: Axes, signal: SignalFindings) -> None:
    """The mean of ever fewer of the worst episodes, with the certificates and limits on CVaR."""
    evidence, sign = evidence_of(signal.sample), (-1 if signal.is_return else 1)
    certified = [answers.best_known(c) for c in signal.certificates if isinstance(c.measure, CVaR)]
    deepest = min([max(5 / evidence.n, 1e-4), 0.05, *(c.measure.share * 0.7 for c in certified)])
    widest = min(signal.sample.sharp_share, max([0.5, *(c.measure.share for c in certified)]))
    shares = np.geomspace(min(deepest, widest / 2), widest, 60)
    law, curve_label = _estimated(evidence)
    if law.episodes:  # equal weights can be thinned
        law = Law.of_sample(law.values[:: evidence.n // _MOST_VALUES + 1])
    seen = [sign * CVaR(1 - share).of(law) for share in shares]
    axes.plot(shares, seen, color=INK, label=curve_label)
    marks, bars = list(seen), []
    for found in certified:
        own, share = signal.in_own_units(found), found.measure.share
        marks += [own.low, own.high]
        bars.append((share, own.low, own.high))
        axes.plot(share, own.estimate, "o", color=TAIL, label=answers.label(signal, found))
        if found.measure in signal.request.limits:  # it applies at this level alone
            limit, _ = answers.own_limit(signal, found.measure)
            marks.append(limit)
            axes.plot(share, limit, "_", color=LIMIT, ms=22, mew=2.5, label="its limit")
    low, high = min(filter(math.isfinite, marks)), max(filter(math.isfinite, marks))
    margin = 0.15 * (high - low or abs(high) * 0.1 or 1.0)
    bottom, top = low - margin, high + margin
    for share, low, high in bars:
        axes.vlines(share, max(low, bottom), min(high, top), TAIL, lw=2.5)
    axes.set(xscale="log", xlim=(widest * 1.12, shares[0]), ylim=(bottom, top))
    ticks = [share for share in _SHARES if shares[0] <= share <= widest]
    axes.set_xticks(ticks, list(map(wording.percent, ticks)))
    axes.xaxis.set_minor_formatter(NullFormatter())
    what = answers.noun(signal)
    styled(axes, "The worst episodes (CVaR)", "the worst share of episodes", f"their mean {what}")


def _estimated(evidence: Evidence) -> tuple[Law, str]:
    """The law of the policy that is judged, as far as the episodes show it, and its label."""
    if not isinstance(evidence, WeightedEvidence):
        return Law.of_sample(evidence.ranked), "observed"
    law = target_law(evidence)
    assert law is not None
    return law, "estimated for the target"


def _edges(signal: SignalFindings, evidence: Evidence) -> list[Law]:
    """The best and the worst law in a band that has the report's confidence by itself."""
    error, share = (1 - signal.request.confidence) / 2, signal.sample.sharp_share
    edges = (band.order_statistics(evidence, share, error, upper) for upper in (False, True))
    return [Law.of_ranked(*edge) for edge in edges]


def _beyond(law: Law, costs: Floats) -> Floats:
    count = np.searchsorted(-law.values, -costs)
    return np.where(count > 0, law.survival[count - 1], 0.0)
