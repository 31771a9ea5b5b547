"""Saving the best model together with its normaliser and its report."""

import json
import shutil
import zipfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from filelock import FileLock
from stable_baselines3.common.base_class import BaseAlgorithm

from evaluators.policies import stages
from evaluators.results.files import LOCK_NAME, atomic, sha256
from evaluators.sb3.evaluation import Evaluation
from evaluators.sb3.saved.archive import STAGES_MEMBER, STAGES_VERSION
from evaluators.studies.report import Report

MODEL_FILE = "best_model.zip"
NORMALIZER_FILE = "vecnormalize.pkl"
REPORT_FILE = "best_report.json"


class BestModelSaver:
    """Overwrites only the model that it saved itself.

    Any other in the folder, from an earlier run or from another callback, is first copied aside.
    """

    def __init__(self) -> None:
        self._own_hash: str | None = None

    def save(self, folder: Path, model: BaseAlgorithm, evaluation: Evaluation) -> None:
        model_file = folder / MODEL_FILE
        with FileLock(folder / LOCK_NAME):
            if model_file.exists() and sha256(model_file) != self._own_hash:
                _copy_aside(folder)
            _write_files(folder, model, evaluation)
            self._own_hash = sha256(model_file)


def _copy_aside(folder: Path) -> None:
    number = 1
    while (folder / f"earlier-{number}").exists():
        number += 1
    aside = folder / f"earlier-{number}"
    aside.mkdir()
    for name in (MODEL_FILE, NORMALIZER_FILE, REPORT_FILE):
        if (folder / name).exists():
            shutil.copy2(folder / name, aside)


def _write_files(folder: Path, model: BaseAlgorithm, evaluation: Evaluation) -> None:
    """Write every file as a draft, then move them into place, the zip first."""
    normalizer = model.get_vec_normalize_env()
    with ExitStack() as drafts:
        report_draft = drafts.enter_context(atomic(folder / REPORT_FILE))
        if normalizer is not None:
            normalizer.save(str(drafts.enter_context(atomic(folder / NORMALIZER_FILE))))
        model_draft = drafts.enter_context(atomic(folder / MODEL_FILE))
        _write_zip(model_draft, model, evaluation)
        report = _naming_its_model(evaluation.report, folder / MODEL_FILE, sha256(model_draft))
        report_draft.write_text(report.to_json(), encoding="utf-8")
    if normalizer is None:  # an earlier run's would be taken for this model's
        (folder / NORMALIZER_FILE).unlink(missing_ok=True)


def _write_zip(path: Path, model: BaseAlgorithm, evaluation: Evaluation) -> None:
    """The zip also holds the stages and the report, so that one rename replaces all three.

    The files beside it are copies for other tools.
    """
    saved_stages = {
        "format_version": STAGES_VERSION,
        "stages": [stages.to_plain(stage) for stage in evaluation.agent.stages],
    }
    model.save(path)
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(STAGES_MEMBER, json.dumps(saved_stages))
        archive.writestr(REPORT_FILE, evaluation.report.to_json())


def _naming_its_model(report: Report, path: Path, digest: str) -> Report:
    """With the file of its policy on record, so that its episodes can be replayed."""
    policy = {**report.run["policy"], "path": str(path), "sha256": digest}
    return replace(report, run={**report.run, "policy": policy})
