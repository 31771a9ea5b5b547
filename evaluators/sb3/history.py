"""The history of a `RiskCallback`: one row for each evaluation."""

import re
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock

from evaluators.inference.certificates import Certificate
from evaluators.measures import Measure
from evaluators.results.files import LOCK_NAME, StrPath, atomic
from evaluators.studies.report import Report

FILE_NAME = "risk_history.csv"
FORMAT_VERSION = 1
_FLAGS = ["new_best", "certified", "negated_reward"]
_COUNTS = ["run", "timesteps", "episodes", "transitions", "seed"]
_PARTS = {"": "estimate", "_low": "low", "_high": "high"}
_LONGEST_NAME = 24  # SB3's console cuts a key at 33 characters, and fails if two then collide


def column_name(signal: str, measure: Measure) -> str:
    """A short and plain name. ``signal`` is empty for the evaluator's own cost."""
    key = f"{signal}_{measure.key}" if signal else measure.key
    return re.sub(r"[^A-Za-z0-9.-]+", "_", key)[:_LONGEST_NAME]


def values(report: Report) -> dict[str, float]:
    """Each estimate and bound, by column. Those of named signals are in their own units."""
    return {
        name + suffix: getattr(found, part)
        for name, found in _by_column(report).items()
        if not found.share
        for suffix, part in _PARTS.items()
    }


def clipped_values(report: Report) -> dict[str, float]:
    """The same for the clipped certificates."""
    return {
        name + suffix: getattr(found.clipped, part)
        for name, found in _by_column(report).items()
        if found.clipped is not None
        for suffix, part in (*_PARTS.items(), ("_share", "share"))
    }


def _by_column(report: Report) -> dict[str, Certificate]:
    columns: dict[str, Certificate] = {}
    for signal in report.signals.values():
        is_main = report.has_main and signal is report.first
        for found in signal.certificates:
            shown = found if is_main else signal.in_own_units(found)
            name = column_name(shown.signal, found.measure)
            columns[f"{name}_{len(columns)}" if name in columns else name] = shown
    return columns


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
        history = pd.read_csv(file, engine="pyarrow").dropna(how="all")  # exact to the bit
        if set(history.get("format_version", [None])) != {FORMAT_VERSION}:
            raise ValueError(
                f"it needs a comma-separated column format_version, all {FORMAT_VERSION}"
            )
        for name in history.columns.difference(_FLAGS):
            history[name] = pd.to_numeric(history[name])
        history = history.infer_objects()
        counts = history.columns.intersection(_COUNTS)
        history[counts] = history[counts].astype("int64")  # blank rows made them floats
    except ValueError as error:
        raise ValueError(
            f"{file} is not a risk history as RiskCallback wrote it: {error}"
        ) from None
    return history.drop(columns="format_version")
