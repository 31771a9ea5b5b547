"""The figures of comparisons, training runs and sweeps. Each has a panel for each topic."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from evaluators.inference.differences import Topic
from evaluators.render import answers, topics
from evaluators.render.plots import BAND, INK, LIMIT, TAIL
from evaluators.results.comparison import ComparisonFindings
from evaluators.results.runs import RunsFindings
from evaluators.results.sweep import SweepFindings

_PANEL_WIDTH, _PANEL_HEIGHT = 4.9, 3.5  # inches
_MOST_DOTS = 5000
_MARGIN = 0.1  # of the span of what is drawn


def comparison(figure: Figure, found: ComparisonFindings) -> None:
    shown = list(dict.fromkeys([*found.margins, *topics.headlines(found)]))
    if len(found.reports) > 2:
        height = max(_PANEL_HEIGHT, 0.3 * len(found.reports) + 1)
        for axes, topic in zip(_panels(figure, len(shown), height), shown, strict=True):
            _ranking(axes, found, topic)
        return
    has_pairs = found.paired and not found.first.signals[found.main_signal].sample.is_event
    figure.set_size_inches(2 * _PANEL_WIDTH, max(1.45 * len(shown), _PANEL_HEIGHT * has_pairs))
    layout = figure.add_gridspec(len(shown), 2 if has_pairs else 1)
    for row, topic in enumerate(shown):
        _difference(figure.add_subplot(layout[row, 0]), found, topic)
    if has_pairs:
        _pairs(figure.add_subplot(layout[:, 1]), found)


def _difference(axes: Axes, found: ComparisonFindings, topic: Topic) -> None:
    first, second = found.pairs[0]
    best = found.best_difference(topic, first, second)
    own = best.negated() if found.is_negated(topic) else best
    marks = [0.0, own.estimate, own.low, own.high]
    axes.axvline(0, color="grey", lw=1)
    if topic in found.margins:
        margin = found.margins[topic] * (-1 if found.more_is_better(topic) else 1)
        marks.append(margin)
        axes.axvline(margin, color=LIMIT, ls="--", label="margin")
    left, right = _limits(marks)
    axes.hlines(0, max(own.low, left), min(own.high, right), BAND, lw=9)
    axes.plot(own.estimate, 0, "o", color=INK)
    axes.set(xlim=(left, right), yticks=[])
    axes.spines["left"].set_visible(False)
    _styled(axes, topics.title(found, topic, own.share), x=f"{first} minus {second}")


def _pairs(axes: Axes, found: ComparisonFindings) -> None:
    pair, name = found.pairs[0], found.main_signal
    first, second = (found.reports[policy].signals[name] for policy in pair)
    sign = -1 if first.is_return else 1
    y, x = sign * first.sample.totals, sign * second.sample.totals
    axes.axline((x[0], x[0]), slope=1, color="grey", lw=1)
    axes.plot(x[:_MOST_DOTS], y[:_MOST_DOTS], ".", color=INK, ms=4, alpha=0.35, mew=0)
    if len(places := found.most_different(pair, name, 5)):
        label = f"{pair[0]} lost most" if found.margins else "they differ most"
        axes.plot(x[places], y[places], "o", color=TAIL, ms=5, label=_plain(label))
    _styled(axes, f"The {answers.noun(first)} on the same seeds", x=pair[1], y=pair[0])


def _ranking(axes: Axes, found: ComparisonFindings, topic: Topic) -> None:
    names, certificates = found.ranked(topic)[::-1], found.best_known(topic)
    own = [topics.own_units(found, topic, certificates[name]) for name in names]
    left, right = _limits([end for c in own for end in (c.low, c.estimate, c.high)])
    rows = range(len(names))
    lows, highs = [max(c.low, left) for c in own], [min(c.high, right) for c in own]
    axes.hlines(rows, lows, highs, BAND, lw=7)
    axes.plot([c.estimate for c in own], rows, "o", color=INK, ms=5)
    axes.set(xlim=(left, right), ylim=(-0.6, len(names) - 0.4))
    axes.set_yticks(rows, list(map(_plain, names)))
    _styled(axes, topics.title(found, topic, own[0].share))


def runs(figure: Figure, found: RunsFindings) -> None:
    shown = topics.headlines(found)
    panels = _panels(figure, len(shown))
    for axes, topic in zip(panels, shown, strict=True):
        _algorithms(axes, found, topic)
    _one_legend(figure, panels[0])


def _algorithms(axes: Axes, found: RunsFindings, topic: Topic) -> None:
    each = [topics.own_units(found, topic, c) for c in found.best_known(topic).values()]
    bottom, top = _limits([end for c in each for end in (c.low, c.estimate, c.high)])
    for place, name in enumerate(found.algorithms):
        across = found.across(topic, name)
        median = across.negated() if found.is_negated(topic) else across
        sides = place - 0.36, place + 0.36
        if not found.is_single(name):
            low, high = max(median.low, bottom), min(median.high, top)
            axes.fill_between(sides, low, high, color=BAND, lw=0, label="bounds on the median run")
            axes.hlines(median.median, *sides, TAIL, lw=2, label="median run")
        own = [topics.own_units(found, topic, c) for c in found.of_runs(topic, name)]
        places = np.linspace(*sides, len(own) + 2)[1:-1]
        lows, highs = [max(c.low, bottom) for c in own], [min(c.high, top) for c in own]
        axes.vlines(places, lows, highs, INK, lw=1.2)
        estimates = [c.estimate for c in own]
        axes.plot(places, estimates, "o", color=INK, ms=4, label="a run, and its certificate")
    axes.set(xlim=(-0.6, len(found.algorithms) - 0.4), ylim=(bottom, top))
    axes.set_xticks(range(len(found.algorithms)), list(map(_plain, found.algorithms)))
    _styled(axes, topics.title(found, topic, each[0].share), legend=False)


def sweep(figure: Figure, found: SweepFindings) -> None:
    shown = topics.headlines(found)
    panels = _panels(figure, len(shown))
    for axes, topic in zip(panels, shown, strict=True):
        _scenarios(axes, found, topic)
    _one_legend(figure, *panels)


def _scenarios(axes: Axes, found: SweepFindings, topic: Topic) -> None:
    """The first parameter goes along the axis, and each choice of the others has a line."""
    own = {name: topics.own_units(found, topic, c) for name, c in found.best_known(topic).items()}
    marks = [end for c in own.values() for end in (c.low, c.estimate, c.high)]
    signal, parameter = found.signal(topic), found.parameters[0]
    if topic.measure in signal.request.limits:
        limit, _ = answers.own_limit(signal, topic.measure)
        marks.append(limit)
        axes.axhline(limit, color=LIMIT, ls="--", label="limit")
    bottom, top = _limits(marks)
    lines = found.lines()
    is_numeric = all(_is_number(values[parameter]) for values in found.scenarios.values())
    colours: Sequence[Any] = [INK]
    if len(lines) > 1:
        colours = list(colormaps["viridis"](np.linspace(0, 0.85, len(lines))))
    for colour, (label, names) in zip(colours, lines.items(), strict=True):
        x = np.arange(len(names), dtype=float)
        if is_numeric:
            names = sorted(names, key=lambda name: found.scenarios[name][parameter])
            x = np.array([found.scenarios[name][parameter] for name in names], dtype=float)
        lows = [max(own[name].low, bottom) for name in names]
        highs = [min(own[name].high, top) for name in names]
        axes.vlines(x, lows, highs, colour, lw=7, alpha=0.3)
        estimates = [own[name].estimate for name in names]
        label = _plain(label) or "estimate, and its certificate"
        axes.plot(x, estimates, "o-" if is_numeric else "o", color=colour, ms=4, label=label)
    if not is_numeric:
        values = [found.first_value(name) for name in next(iter(lines.values()))]
        axes.set_xticks(range(len(values)), list(map(_plain, values)))
        axes.set_xlim(-0.5, len(values) - 0.5)
    axes.set_ylim(bottom, top)
    share = next(iter(own.values())).share
    _styled(axes, topics.title(found, topic, share), x=parameter, legend=False)


def _panels(figure: Figure, count: int, height: float = _PANEL_HEIGHT) -> list[Axes]:
    columns = min(count, 2)
    rows = math.ceil(count / columns)
    figure.set_size_inches(_PANEL_WIDTH * (1.5 if count == 1 else 2), height * rows + 0.3)
    return [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def _styled(axes: Axes, title: str, x: str = "", y: str = "", *, legend: bool = True) -> None:
    axes.set_title(_plain(title), loc="left", fontweight="bold", fontsize=10, wrap=True)
    axes.set(xlabel=_plain(x), ylabel=_plain(y))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    if legend and axes.get_legend_handles_labels()[0]:
        axes.legend(fontsize=8.5, framealpha=0.9, edgecolor="none")


def _one_legend(figure: Figure, *panels: Axes) -> None:
    entries = {
        label: handle
        for axes in panels
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(
        entries.values(), entries, loc="outside lower center", ncols=4, fontsize=8.5, frameon=False
    )


def _limits(marks: Sequence[float]) -> tuple[float, float]:
    """Ends for an axis that shows the finite marks. An infinite bound is drawn up to one."""
    finite = [mark for mark in marks if math.isfinite(mark)]
    low, high = min(finite), max(finite)
    room = _MARGIN * (high - low or abs(high) or 1.0)
    return low - room, high + room


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _plain(name: str) -> str:
    """A user's name as text, which matplotlib would read as mathematics between dollar signs."""
    return name.replace("$", r"\$")
