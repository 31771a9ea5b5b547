"""Certified bands over training, drawn from a callback's history."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from evaluators.data.sample import Kind
from evaluators.inference.panel import Key, Panel
from evaluators.inference.request import as_measure
from evaluators.measures import Measure, Probability
from evaluators.measures.base import SPELLINGS
from evaluators.render import wording
from evaluators.sb3.history import column_name
from mcp_gym.aliases import Floats, Range

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# In inches.
_WIDTH = 7
_HEIGHT_OF_EACH = 2.8
_HEIGHT_OF_LABELS = 1.2


class Curve(NamedTuple):
    """A measure of a signal, which is empty for the evaluator's own cost.

    ``limit`` is in the units of the history's column.
    """

    signal: str
    measure: Measure
    limit: float | None = None

    @classmethod
    def of(cls, panel: Panel, name: str, measure: Measure) -> "Curve":
        request = panel.requests[name]
        limit = request.limits.get(measure)
        if panel.has_main and request is panel.first:
            return cls("", measure, limit)
        if limit is not None and request.kind is Kind.RETURN and measure.in_cost_units:
            limit = -limit
        return cls(name, measure, limit)


class _Band(NamedTuple):
    """A curve's values at each evaluation, in the units in which they are drawn."""

    title: str
    quantity: str
    low: Floats
    estimate: Floats
    high: Floats
    limit: float | None


def plot_history(history: pd.DataFrame, measure: Key = "cvar:0.95") -> "Figure":
    """Draw one measure over the latest run of a history, with its certified band.

    ``measure`` may name a signal, as in ``("hazard", Mean())`` or ``"crash"``.
    """
    return draw(history, [_curve_named(measure)])


def _curve_named(key: Key) -> Curve:
    if isinstance(key, tuple):
        signal, measure = key
        return Curve(signal, as_measure(measure or Probability()))
    if isinstance(key, str):
        head, _, rest = key.partition(":")
        if head.strip().lower() not in SPELLINGS:  # so it is a signal's name, and no measure's
            return Curve(head, as_measure(rest or Probability()))
    return Curve("", as_measure(key))


def draw(history: pd.DataFrame, curves: Sequence[Curve]) -> "Figure":
    """A figure of the latest run in a history, with one plot for each curve."""
    from matplotlib import pyplot

    if history.empty:
        raise ValueError("the history has no evaluations yet")
    run = history[history["run"] == history["run"].max()]
    bands = [_band(run, curve) for curve in curves]
    size = (_WIDTH, _HEIGHT_OF_LABELS + _HEIGHT_OF_EACH * len(bands))
    figure, grid = pyplot.subplots(
        len(bands), figsize=size, layout="constrained", sharex=True, squeeze=False
    )
    for axes, band in zip(grid[:, 0], bands, strict=True):
        _draw_band(axes, run, band)
        axes.label_outer()
    return figure


def _band(run: pd.DataFrame, curve: Curve) -> _Band:
    """From the clipped columns if every evaluation has them, and otherwise from the plain ones."""
    name = column_name(curve.signal, curve.measure)
    clipping = ""
    if f"clipped_{name}" in run and run[f"clipped_{name}"].notna().all():
        name = f"clipped_{name}"
        clipping = f", clipped up to {wording.percent(float(run[f'{name}_share'].max()))}"
    elif name not in run or run[name].isna().all():
        raise ValueError(f"the history has no evaluation of {name}; it has {list(run)}")
    low, estimate, high = run[[f"{name}_low", name, f"{name}_high"]].to_numpy(float).T

    # The history has the evaluator's own signal as a cost, even where that is a return.
    is_negated_return = (
        not curve.signal and "negated_reward" in run and run["negated_reward"].eq(True).all()
    )
    quantity = "return" if is_negated_return else curve.signal or "cost"
    title = f"{curve.measure} of {quantity}{clipping}"
    if is_negated_return and curve.measure.in_cost_units:
        limit = None if curve.limit is None else -curve.limit
        return _Band(title, quantity, low=-high, estimate=-estimate, high=-low, limit=limit)
    return _Band(title, quantity, low, estimate, high, curve.limit)


def _draw_band(axes: "Axes", run: pd.DataFrame, band: _Band) -> None:
    from evaluators.render.plots import BAND, INK, LIMIT, TAIL, styled

    timesteps = run["timesteps"].to_numpy()
    values = np.array([band.low, band.estimate, band.high])
    bottom, top = _vertical_range(values, band.limit)
    low, estimate, high = np.clip(values, bottom, top)
    label = "certified band"
    if np.isinf(values).any():
        label += " (unbounded where it meets the edge)"
    axes.fill_between(timesteps, low, high, color=BAND, lw=0, label=label)
    axes.plot(timesteps, estimate, ".-", color=INK, label="estimate")
    if band.limit is not None:
        axes.axhline(band.limit, color=LIMIT, ls="--", lw=1.2, label="limit")
    best = np.flatnonzero(run["new_best"])[-1:]  # the last row to improve, if any
    axes.plot(timesteps[best], estimate[best], "*", color=TAIL, markersize=13, label="best model")
    axes.set_ylim(bottom, top)
    styled(axes, band.title, "timesteps", band.quantity)


def _vertical_range(values: Floats, limit: float | None) -> Range:
    """Room for the finite values and the limit, with more of it above for the legend."""
    shown = values[np.isfinite(values)]
    if limit is not None:
        shown = np.append(shown, limit)
    margin = 0.1 * (float(np.ptp(shown)) or 1.0)
    return shown.min() - margin, shown.max() + 2 * margin
