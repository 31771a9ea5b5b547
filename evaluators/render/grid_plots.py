"""The figures of comparisons, training runs and sweeps. Each has a panel for each topic."""

import math
from collections.abc import Iterable, Sequence
from numbers import Real

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from evaluators.inference.certificates import Certificate
from evaluators.inference.differences import Topic
from evaluators.render import answers, topics
from evaluators.render.plots import (
    BAND,
    INK,
    LIMIT,
    PANEL_HEIGHT,
    PANEL_WIDTH,
    TAIL,
    axis_limits,
    literal,
    styled,
)
from evaluators.results.comparison import ComparisonFindings
from evaluators.results.runs import RunsFindings
from evaluators.results.sweep import SweepFindings

# Heights, in inches.
_DIFFERENCE_HEIGHT = 1.45
_RANK_HEIGHT = 0.3
_LEGEND_HEIGHT = 0.3

_MOST_DOTS = 5000
_DOTS_MARKED = 5
#: Half the room for an algorithm's runs, where the algorithms stand 1 apart.
_HALF_COLUMN = 0.36


def draw_comparison(figure: Figure, comparison: ComparisonFindings) -> None:
    shown = list(dict.fromkeys([*comparison.margins, *topics.headlines(comparison)]))
    if len(comparison.reports) > 2:
        height = max(PANEL_HEIGHT, _RANK_HEIGHT * len(comparison.reports) + 1)
        for axes, topic in zip(_panels(figure, len(shown), height), shown, strict=True):
            _ranking(axes, comparison, topic)
        return
    main_sample = comparison.first.signals[comparison.main_signal].sample
    has_scatter = comparison.paired and not main_sample.is_event
    height = _DIFFERENCE_HEIGHT * len(shown)
    if has_scatter:
        height = max(height, PANEL_HEIGHT)
    figure.set_size_inches(2 * PANEL_WIDTH, height)
    layout = figure.add_gridspec(nrows=len(shown), ncols=2 if has_scatter else 1)
    for row, topic in enumerate(shown):
        _difference(figure.add_subplot(layout[row, 0]), comparison, topic)
    if has_scatter:
        _paired_totals(figure.add_subplot(layout[:, 1]), comparison)


def _difference(axes: Axes, comparison: ComparisonFindings, topic: Topic) -> None:
    first, second = comparison.pairs[0]
    own = topics.own_units(comparison, topic, comparison.best_difference(topic, first, second))
    marks = [0.0, own.estimate, own.low, own.high]
    axes.axvline(0, color="grey", lw=1)
    if topic in comparison.margins:
        margin = comparison.margins[topic]
        if comparison.more_is_better(topic):
            margin = -margin
        marks.append(margin)
        axes.axvline(margin, color=LIMIT, ls="--", label="margin")
    left, right = axis_limits(marks)
    axes.hlines(0, max(own.low, left), min(own.high, right), BAND, lw=9)
    axes.plot(own.estimate, 0, "o", color=INK)
    axes.set(xlim=(left, right), yticks=[])
    axes.spines["left"].set_visible(False)
    styled(axes, topics.title(comparison, topic, own.share), x=f"{first} minus {second}")


def _paired_totals(axes: Axes, comparison: ComparisonFindings) -> None:
    """A dot for each episode: the first policy's total against the second's."""
    pair = comparison.pairs[0]
    name = comparison.main_signal
    first, second = (comparison.reports[policy].signals[name] for policy in pair)
    sign = -1 if first.is_return else 1
    x = sign * second.sample.totals
    y = sign * first.sample.totals
    axes.axline((x[0], x[0]), slope=1, color="grey", lw=1)
    axes.plot(x[:_MOST_DOTS], y[:_MOST_DOTS], ".", color=INK, ms=4, alpha=0.35, mew=0)
    marked = comparison.most_different(pair, name, _DOTS_MARKED)
    if marked.size:
        label = f"{pair[0]} lost most" if comparison.margins else "they differ most"
        axes.plot(x[marked], y[marked], "o", color=TAIL, ms=5, label=literal(label))
    styled(axes, f"The {answers.noun(first)} on the same seeds", x=pair[1], y=pair[0])


def _ranking(axes: Axes, comparison: ComparisonFindings, topic: Topic) -> None:
    names = list(reversed(comparison.ranked(topic)))  # so that the best is at the top
    by_name = topics.best_known(comparison, topic)
    certificates = [by_name[name] for name in names]
    left, right = axis_limits(_marks(certificates))
    rows = range(len(names))
    axes.hlines(rows, *_bounds_within(certificates, left, right), colors=BAND, lw=7)
    axes.plot([item.estimate for item in certificates], rows, "o", color=INK, ms=5)
    axes.set(xlim=(left, right), ylim=(-0.6, len(names) - 0.4))
    axes.set_yticks(rows, [literal(name) for name in names])
    styled(axes, topics.title(comparison, topic, certificates[0].share))


def draw_runs(figure: Figure, runs: RunsFindings) -> None:
    shown = topics.headlines(runs)
    panels = _panels(figure, len(shown))
    for axes, topic in zip(panels, shown, strict=True):
        _algorithms(axes, runs, topic)
    _one_legend(figure, panels)


def _algorithms(axes: Axes, runs: RunsFindings, topic: Topic) -> None:
    """A column for each algorithm, with each run's certificate over the bounds on their median."""
    by_cell = topics.best_known(runs, topic)
    bottom, top = axis_limits(_marks(by_cell.values()))
    for column, (name, cells) in enumerate(runs.algorithms.items()):
        edges = (column - _HALF_COLUMN, column + _HALF_COLUMN)
        across = topics.own_units(runs, topic, runs.across(topic, name))
        if not runs.is_single(name):
            low = max(across.low, bottom)
            high = min(across.high, top)
            axes.fill_between(edges, low, high, color=BAND, lw=0, label="bounds on the median run")
            axes.hlines(across.median, *edges, colors=TAIL, lw=2, label="median run")
        certificates = [by_cell[cell] for cell in cells]
        x = np.linspace(*edges, len(cells) + 2)[1:-1]  # evenly, but not on the edges
        axes.vlines(x, *_bounds_within(certificates, bottom, top), colors=INK, lw=1.2)
        estimates = [item.estimate for item in certificates]
        axes.plot(x, estimates, "o", color=INK, ms=4, label="a run, and its certificate")
    axes.set(xlim=(-0.6, len(runs.algorithms) - 0.4), ylim=(bottom, top))
    axes.set_xticks(range(len(runs.algorithms)), [literal(name) for name in runs.algorithms])
    styled(axes, topics.title(runs, topic, across.share), legend=False)


def draw_sweep(figure: Figure, sweep: SweepFindings) -> None:
    shown = topics.headlines(sweep)
    panels = _panels(figure, len(shown))
    for axes, topic in zip(panels, shown, strict=True):
        _scenarios(axes, sweep, topic)
    _one_legend(figure, panels)


def _scenarios(axes: Axes, sweep: SweepFindings, topic: Topic) -> None:
    """The first parameter goes along the axis, and each choice of the others has a line."""
    by_scenario = topics.best_known(sweep, topic)
    marks = _marks(by_scenario.values())
    signal = sweep.signal(topic)
    if topic.measure in signal.request.limits:
        limit, _ = answers.own_limit(signal, topic.measure)
        marks.append(limit)
        axes.axhline(limit, color=LIMIT, ls="--", label="limit")
    bottom, top = axis_limits(marks)

    parameter = sweep.parameters[0]
    values = {name: arguments[parameter] for name, arguments in sweep.scenarios.items()}
    is_numeric = all(_is_number(value) for value in values.values())
    lines: dict[str, list[str]] = {}
    for name in sweep.scenarios:
        _, other_arguments = _split_name(sweep, name)
        lines.setdefault(other_arguments, []).append(name)
    for colour, (other_arguments, names) in zip(_colours(len(lines)), lines.items(), strict=True):
        if is_numeric:
            names = sorted(names, key=lambda name: values[name])
            x = [float(values[name]) for name in names]
        else:
            x = list(range(len(names)))
            axes.set_xticks(x, [literal(_split_name(sweep, name)[0]) for name in names])
            axes.set_xlim(-0.5, len(names) - 0.5)
        certificates = [by_scenario[name] for name in names]
        axes.vlines(x, *_bounds_within(certificates, bottom, top), colors=colour, lw=7, alpha=0.3)
        estimates = [item.estimate for item in certificates]
        label = literal(other_arguments) or "estimate, and its certificate"
        axes.plot(x, estimates, "o-" if is_numeric else "o", color=colour, ms=4, label=label)
    axes.set_ylim(bottom, top)
    styled(axes, topics.title(sweep, topic, certificates[0].share), x=parameter, legend=False)


def _split_name(sweep: SweepFindings, scenario: str) -> tuple[str, str]:
    """From a name such as "p=0.1, q=2", the first parameter's value and the other arguments."""
    first, *others = sweep.parameters
    text = scenario.removeprefix(f"{first}=")
    if not others:
        return text, ""
    value, _, rest = text.partition(f", {others[0]}=")
    return value, f"{others[0]}={rest}"


def _colours(count: int) -> list[str]:
    if count == 1:
        return [INK]
    # The map's far end is too pale for a line.
    return [to_hex(colormaps["viridis"](place)) for place in np.linspace(0, 0.85, count)]


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _marks(certificates: Iterable[Certificate]) -> list[float]:
    """The values that an axis is to show."""
    return [value for item in certificates for value in (item.low, item.estimate, item.high)]


def _bounds_within(
    certificates: Sequence[Certificate], least: float, most: float
) -> tuple[list[float], list[float]]:
    """The lower and the upper bounds, with infinite ones brought to the ends of the axis."""
    lows = [max(item.low, least) for item in certificates]
    highs = [min(item.high, most) for item in certificates]
    return lows, highs


def _panels(figure: Figure, count: int, height: float = PANEL_HEIGHT) -> list[Axes]:
    """Size the figure for so many panels, two to a row, and add them."""
    columns = min(count, 2)
    rows = math.ceil(count / columns)
    width = PANEL_WIDTH * max(columns, 1.5)
    figure.set_size_inches(width, height * rows + _LEGEND_HEIGHT)
    return [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def _one_legend(figure: Figure, panels: Iterable[Axes]) -> None:
    handles_by_label: dict[str, Artist] = {}
    for axes in panels:
        handles, labels = axes.get_legend_handles_labels()
        handles_by_label.update(zip(labels, handles, strict=True))
    figure.legend(
        handles_by_label.values(),
        handles_by_label.keys(),
        loc="outside lower center",
        ncols=4,
        fontsize=8.5,
        frameon=False,
    )
