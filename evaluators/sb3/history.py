"""The history of a `RiskCallback`: one row for each evaluation."""

import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock

from evaluators.inference.certificates import Certificate
from evaluators.measures import Measure
from evaluators.results.files import LOCK_NAME, StrPath, atomic, check_writable
from evaluators.sb3.evaluation import Evaluation
from evaluators.studies.report import Report

FILE_NAME = "risk_history.csv"
FORMAT_VERSION = 1
_FLAG_COLUMNS = ["new_best", "certified", "negated_reward"]
_INTEGER_COLUMNS = ["run", "timesteps", "episodes", "transitions", "seed"]
_LONGEST_NAME = 24  # SB3's console cuts a key at 33 characters, and fails if two then collide

_Row = dict[Hashable, Any]


class History:
    """One callback's rows. In a folder they are one *run* of a file that others may share."""

    def __init__(self) -> None:
        self._rows: list[_Row] = []
        self._run: int | None = None  # numbered when its first row is written

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self._rows)

    def append(self, evaluation: Evaluation, folder: Path | None) -> None:
        row = _row_of(evaluation)
        if folder is not None:
            self._append_to_file(row, folder)
        self._rows.append({"run": self._run or 0, **row})

    def _append_to_file(self, row: _Row, folder: Path) -> None:
        with FileLock(folder / LOCK_NAME):
            earlier_rows = _rows_in(folder)
            if self._run is None:
                self._run = max((earlier["run"] for earlier in earlier_rows), default=-1) + 1
            frame = pd.DataFrame([*earlier_rows, {"run": self._run, **row}])
            with atomic(folder / FILE_NAME) as draft:
                frame.assign(format_version=FORMAT_VERSION).to_csv(draft, index=False)


def check_folder(folder: Path) -> None:
    """Refuse a folder that cannot be written, or whose history is damaged, before training."""
    check_writable(folder / FILE_NAME)
    _rows_in(folder)


def _rows_in(folder: Path) -> list[_Row]:
    """The rows of a folder's history. Joined as frames, their seeds could become floats."""
    if not (folder / FILE_NAME).exists():
        return []
    return load_history(folder).to_dict("records")


def _row_of(evaluation: Evaluation) -> _Row:
    report = evaluation.report
    row: _Row = {"timesteps": evaluation.timesteps}
    row.update(plain_columns(report).items())
    for name, value in clipped_columns(report).items():
        row[f"clipped_{name}"] = value
    return row | {
        "negated_reward": report.has_main and report.first.is_return,
        "mean_return": evaluation.mean_return,
        "new_best": evaluation.is_new_best,
        "certified": evaluation.is_certified,
        "episodes": report.episodes,
        "transitions": report.transitions,
        "seed": report.seed,
    }


def column_name(signal: str, measure: Measure) -> str:
    """A short and plain name. ``signal`` is empty for the evaluator's own cost."""
    key = f"{signal}_{measure.key}" if signal else measure.key
    return re.sub(r"[^A-Za-z0-9.-]+", "_", key)[:_LONGEST_NAME]


def plain_columns(report: Report) -> dict[str, float]:
    """Each estimate and bound that is not clipped. Named signals are in their own units."""
    columns: dict[str, float] = {}
    for name, certificate in _certificates_by_name(report).items():
        if not certificate.share:
            columns |= _columns_of(name, certificate)
    return columns


def clipped_columns(report: Report) -> dict[str, float]:
    """The same for the clipped certificates, each with the share of episodes that it clips."""
    columns: dict[str, float] = {}
    for name, certificate in _certificates_by_name(report).items():
        if certificate.clipped is not None:
            columns |= _columns_of(name, certificate.clipped)
            columns[f"{name}_share"] = certificate.clipped.share
    return columns


def _columns_of(name: str, certificate: Certificate) -> dict[str, float]:
    return {
        name: certificate.estimate,
        f"{name}_low": certificate.low,
        f"{name}_high": certificate.high,
    }


def _certificates_by_name(report: Report) -> dict[str, Certificate]:
    by_name: dict[str, Certificate] = {}
    for signal in report.signals.values():
        is_main = report.has_main and signal is report.first
        for certificate in signal.certificates:
            shown = certificate if is_main else signal.in_own_units(certificate)
            name = column_name(shown.signal, certificate.measure)
            if name in by_name:  # two long names were cut to the same
                name = f"{name}_{len(by_name)}"
            by_name[name] = shown
    return by_name


def load_history(path: StrPath) -> pd.DataFrame:
    """Read the history that a `RiskCallback` kept, given its ``log_path`` or the file itself."""
    file = Path(path)
    if file.is_dir():
        file = file / FILE_NAME
    try:
        return _read(file)
    except ValueError as error:
        raise ValueError(
            f"{file} is not a risk history as RiskCallback wrote it: {error}"
        ) from None


def _read(file: Path) -> pd.DataFrame:
    # Arrow reads floats back to the bit. A spreadsheet may have added empty rows.
    history = pd.read_csv(file, engine="pyarrow").dropna(how="all")
    if "format_version" not in history or set(history["format_version"]) != {FORMAT_VERSION}:
        raise ValueError(f"it needs a comma-separated column format_version, all {FORMAT_VERSION}")
    for name in history.columns.difference(_FLAG_COLUMNS):
        history[name] = pd.to_numeric(history[name])
    # Empty rows make objects of flags, and floats of integers.
    history = history.infer_objects()
    integers = history.columns.intersection(_INTEGER_COLUMNS)
    history[integers] = history[integers].astype("int64")
    return history.drop(columns="format_version")
