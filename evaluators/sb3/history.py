"""The history of a `RiskCallback`: one row for each evaluation."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from filelock import FileLock

from evaluators.inference.request import as_measure
from evaluators.measures import Measure
from evaluators.results.files import LOCK_NAME, StrPath, atomic
from evaluators.studies.report import Report

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FILE_NAME = "risk_history.csv"
FORMAT_VERSION = 1
_NUMBERS = ["run", "timesteps", "episodes", "transitions", "seed"]
_LONGEST_NAME = 24  # SB3's console cuts a key at 33 characters, and fails if two then collide


def column_names(measures: Sequence[Measure]) -> dict[Measure, str]:
    """A short, plain and distinct name for each measure."""
    names: dict[Measure, str] = {}
    for index, measure in enumerate(measures):
        name = re.sub(r"[^A-Za-z0-9.-]+", "_", measure.key)[:_LONGEST_NAME]
        names[measure] = f"{name}_{index}" if name in names.values() else name
    return names


def values(report: Report) -> dict[str, float]:
    """Each estimate and bound, by column."""
    return {
        name + suffix: getattr(report[measure], part)
        for measure, name in column_names(report.request.measures).items()
        for suffix, part in (("", "estimate"), ("_low", "low"), ("_high", "high"))
    }


def load_earlier(folder: Path) -> list[Any]:
    """The rows that a folder holds. As records, so that seeds do not become floats."""
    return load_history(folder).to_dict("records") if (folder / FILE_NAME).exists() else []


def append(folder: Path, run: int | None, row: dict[str, Any]) -> int:
    """Add a row to whatever the file holds now, and return its run. None starts the next run."""
    with FileLock(folder / LOCK_NAME):
        rows = load_earlier(folder)
        if run is None:
            run = max((earlier["run"] for earlier in rows), default=-1) + 1
        history = pd.DataFrame([*rows, {"run": run, **row}])
        with atomic(folder / FILE_NAME) as draft:
            history.assign(format_version=FORMAT_VERSION).to_csv(draft, index=False)
    return run


def load_history(path: StrPath) -> pd.DataFrame:
    """Read the history that a `RiskCallback` kept, given its ``log_path`` or the file itself."""
    file = Path(path) / FILE_NAME if Path(path).is_dir() else Path(path)
    try:
        history = pd.read_csv(file, float_precision="round_trip").dropna(how="all")
        if set(history.get("format_version", [None])) != {FORMAT_VERSION}:
            raise ValueError(
                f"it needs a comma-separated column format_version, all {FORMAT_VERSION}"
            )
        for name in history.columns.intersection(_NUMBERS):
            history[name] = pd.to_numeric(history[name])
    except ValueError as error:
        raise ValueError(
            f"{file} is not a risk history as RiskCallback wrote it: {error}"
        ) from None
    return history.drop(columns="format_version")


def plot_history(history: pd.DataFrame, measure: Measure | str = "cvar:0.95") -> "Figure":
    """Draw one measure over the latest run of a history, with its certified band."""
    from matplotlib import pyplot

    from evaluators.render.plots import BAND, INK, TAIL, styled

    measure = as_measure(measure)
    name = column_names([measure])[measure]
    if name not in history:
        raise ValueError(f"the history has no evaluation of {measure}; it has {list(history)}")
    run = history[history["run"] == history["run"].max()]
    steps, band = run["timesteps"], run[[f"{name}_low", name, f"{name}_high"]].to_numpy(float)
    finite = band[np.isfinite(band)]
    margin = 0.1 * (float(np.ptp(finite)) or 1.0)
    limits = (finite.min() - margin, finite.max() + 2 * margin)
    low, estimate, high = np.clip(band, *limits).T
    figure, axes = pyplot.subplots(figsize=(7, 4), layout="constrained")
    label = "certified band" + " (unbounded where it meets the edge)" * (finite.size < band.size)
    axes.fill_between(steps, low, high, color=BAND, lw=0, label=label)
    axes.plot(steps, estimate, ".-", color=INK, label="estimate")
    best: Any = run[run["new_best"]].tail(1)
    axes.plot(best["timesteps"], best[name], "*", color=TAIL, markersize=13, label="best model")
    axes.set_ylim(limits)
    styled(axes, f"{measure} during training", "timesteps", "cost")
    return figure
