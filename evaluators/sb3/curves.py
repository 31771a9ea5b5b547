"""Certified bands over training, drawn from a callback's history."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from evaluators.data.sample import Kind
from evaluators.inference.panel import Key, Panel
from evaluators.inference.request import as_measure
from evaluators.measures import Measure, Probability
from evaluators.measures.base import SPELLINGS
from evaluators.render import wording
from evaluators.sb3.history import column_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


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


def plot_history(history: pd.DataFrame, measure: Key = "cvar:0.95") -> "Figure":
    """Draw one measure over the latest run of a history, with its certified band.

    ``measure`` may name a signal, as in ``("hazard", Mean())`` or ``"crash"``.
    """
    signal, spelling = measure if isinstance(measure, tuple) else ("", measure)
    if isinstance(measure, str) and measure.partition(":")[0].strip().lower() not in SPELLINGS:
        signal, _, spelling = measure.partition(":")
    return draw(history, [Curve(signal, as_measure(spelling or Probability()))])


def draw(history: pd.DataFrame, curves: Sequence[Curve]) -> "Figure":
    from matplotlib import pyplot

    if history.empty:
        raise ValueError("the history has no evaluations yet")
    run = history[history["run"] == history["run"].max()]
    bands = [_band(run, curve) for curve in curves]
    size = (7, 1.2 + 2.8 * len(curves))
    figure, grid = pyplot.subplots(
        len(curves), figsize=size, layout="constrained", sharex=True, squeeze=False
    )
    for axes, curve, (band, share) in zip(grid[:, 0], curves, bands, strict=True):
        _draw_one(axes, run, curve, band, share)
        axes.label_outer()
    return figure


def _band(run: pd.DataFrame, curve: Curve) -> tuple[Any, float]:
    """The columns low, estimate and high, and their clipped share if they are the clipped ones."""
    name = column_name(curve.signal, curve.measure)
    is_clipped = f"clipped_{name}" in run and run[f"clipped_{name}"].notna().all()
    if is_clipped:
        name = f"clipped_{name}"
    elif name not in run or run[name].isna().all():
        raise ValueError(f"the history has no evaluation of {name}; it has {list(run)}")
    share = float(run[f"{name}_share"].max()) if is_clipped else 0.0
    return run[[f"{name}_low", name, f"{name}_high"]].to_numpy(float), share


def _draw_one(axes: "Axes", run: pd.DataFrame, curve: Curve, band: Any, share: float) -> None:
    from evaluators.render.plots import BAND, INK, LIMIT, TAIL, styled

    what, limit = curve.signal or "cost", curve.limit
    if not curve.signal and "negated_reward" in run and run["negated_reward"].eq(True).all():
        what = "return"
        if curve.measure.in_cost_units:
            band, limit = -band[:, ::-1], limit and -limit
    finite = np.append(band[np.isfinite(band)], [] if limit is None else limit)
    margin = 0.1 * (float(np.ptp(finite)) or 1.0)
    ends = (finite.min() - margin, finite.max() + 2 * margin)
    steps, (low, estimate, high) = run["timesteps"].to_numpy(), np.clip(band, *ends).T
    label = "certified band"
    if np.isinf(band).any():
        label += " (unbounded where it meets the edge)"
    axes.fill_between(steps, low, high, color=BAND, lw=0, label=label)
    axes.plot(steps, estimate, ".-", color=INK, label="estimate")
    if limit is not None:
        axes.axhline(limit, color=LIMIT, ls="--", lw=1.2, label="limit")
    best = np.flatnonzero(run["new_best"])[-1:]
    axes.plot(steps[best], estimate[best], "*", color=TAIL, markersize=13, label="best model")
    axes.set_ylim(ends)
    clipped = f", clipped up to {wording.percent(share)}" if share else ""
    styled(axes, f"{curve.measure} of {what}{clipped}", "timesteps", what)
