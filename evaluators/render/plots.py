"""The figures of a report. Both show only what the sample is sharp about."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from evaluators.bounds import band
from evaluators.bounds.evidence import Evidence
from evaluators.inference.request import evidence_of
from evaluators.measures import CVaR, VaR
from evaluators.measures.law import Law
from evaluators.render import wording
from evaluators.results.findings import Findings
from mcp_gym.aliases import Floats

INK, BAND, TAIL, LIMIT = "#1f3a5f", "#b9cde5", "#d9822b", "#b3261e"
_POINTS = 600


def overview(report: Findings) -> Figure:
    """Both figures side by side, managed by pyplot so that ``plt.show()`` shows them."""
    from matplotlib import pyplot

    figure, (left, right) = pyplot.subplots(1, 2, figsize=(11, 4), layout="constrained")
    distribution(left, report)
    cvar_by_level(right, report)
    return figure


def styled(axes: Axes, title: str, x: str, y: str, corner: Any = "best") -> None:
    axes.set_title(title, loc="left", fontweight="bold", fontsize=11)
    axes.set(xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    axes.legend(loc=corner, fontsize=8.5, framealpha=0.9, edgecolor="none")


def distribution(axes: Axes, report: Findings) -> None:
    """The share of episodes worse than each cost, on a log scale so that the tail can be read."""
    evidence, sharp = evidence_of(report.sample), report.sample.sharp_share
    shown = evidence.ranked[: max(math.ceil(sharp * evidence.n), 1)]
    margin = 0.06 * (float(shown[0] - shown[-1]) or abs(float(shown[0])) * 0.1 or 1.0)
    left = shown[-1] - margin * (sharp == 1)
    costs = np.linspace(left, shown[0] + margin, _POINTS)
    floor = 0.3 / evidence.n
    best, worst = (_beyond(law, costs) for law in _edges(report, evidence))
    seen = _beyond(Law.of_sample(evidence.ranked), costs)
    axes.fill_between(costs, best, worst, step="post", color=BAND, lw=0, label=_band_label(report))
    axes.step(costs, seen, where="post", color=INK, label="observed")
    share = min(measure.share for measure in report.request.measures)
    share = min(share if share < 1 else 0.05, sharp)
    start = VaR(1 - share).of(Law.of_sample(evidence.ranked))
    label = f"the worst {wording.percent(share)}"
    axes.axvspan(start, costs[-1], color=TAIL, alpha=0.16, lw=0, label=label, zorder=0)
    axes.set(yscale="log", ylim=(floor, min(1.25, 2.5 * sharp)), xlim=(costs[0], costs[-1]))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: wording.percent(value)))
    axes.yaxis.set_minor_formatter(NullFormatter())
    title = "How often the cost is exceeded" + " (tail only)" * (sharp < 1)
    styled(axes, title, "total cost", "share of episodes that cost more")


def cvar_by_level(axes: Axes, report: Findings) -> None:
    """CVaR at every level that the sample reaches, with the report's own certificates."""
    evidence = evidence_of(report.sample)
    certified = [found for found in report if isinstance(found.measure, CVaR)]
    deepest = min([max(5 / evidence.n, 1e-4), 0.05, *(c.measure.share * 0.7 for c in certified)])
    widest = min(report.sample.sharp_share, max([0.5, *(c.measure.share for c in certified)]))
    shares = np.geomspace(min(deepest, widest / 2), widest, 60)
    laws = (*_edges(report, evidence), Law.of_sample(evidence.ranked[:: evidence.n // 10**5 + 1]))
    best, worst, seen = (np.array([CVaR(1 - s).edge(law, True) for s in shares]) for law in laws)
    marks: list[Any] = [*seen, *best, *worst[-1:]]
    axes.plot(shares, seen, color=INK, label="estimate")
    for index, found in enumerate(certified):
        share, limit = found.measure.share, report.request.limits.get(found.measure)
        marks += [found.low, found.high] + [limit] * (limit is not None)
        axes.plot(share, found.estimate, "o", color=TAIL, label=None if index else "certificate")
        if limit is not None:
            axes.axhline(limit, color=LIMIT, ls="--", lw=1.2, label=f"limit at {1 - share:g}")
    low, high = min(filter(math.isfinite, marks)), max(filter(math.isfinite, marks))
    margin = 0.15 * (high - low or abs(high) * 0.1 or 1.0)
    bottom, top = low - margin, high + 2 * margin
    inside = [np.clip(edge, bottom, top) for edge in (best, worst)]
    axes.fill_between(shares, *inside, color=BAND, lw=0, label=_band_label(report), zorder=0)
    for found in certified:
        axes.vlines(found.measure.share, max(found.low, bottom), min(found.high, top), TAIL, lw=2.5)
    axes.set(xscale="log", xlim=(widest * 1.12, shares[0]), ylim=(bottom, top))
    ticks = [
        s for s in (0.5, 0.2, 0.1, 0.05, 0.02, 0.01, 0.005, 1e-3, 1e-4) if shares[0] <= s <= widest
    ]
    axes.set_xticks(ticks, [f"{1 - share:g}" for share in ticks])
    axes.xaxis.set_minor_formatter(NullFormatter())
    styled(axes, "CVaR against level", "level", "mean cost of the worst episodes", "upper left")


def _edges(report: Findings, evidence: Evidence) -> list[Law]:
    """The best and the worst law in a band that has the report's confidence by itself."""
    error, share = (1 - report.confidence) / 2, report.sample.sharp_share
    edges = (band.order_statistics(evidence, share, error, upper) for upper in (False, True))
    return [Law.of_ranked(*edge) for edge in edges]


def _band_label(report: Findings) -> str:
    return f"{wording.percent(report.confidence)} band"


def _beyond(law: Law, costs: Floats) -> Floats:
    count = np.searchsorted(-law.values, -costs)
    return np.where(count > 0, law.survival[count - 1], 0.0)
