"""Saving the best model together with its normaliser and its report."""

import json
import shutil
import zipfile
from contextlib import ExitStack
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock

from evaluators.policies import stages
from evaluators.policies.sb3.agent import Agent
from evaluators.results.files import LOCK_NAME, atomic, sha256
from evaluators.sb3.archive import STAGES_MEMBER, STAGES_VERSION
from evaluators.studies.report import Report

MODEL, NORMALIZER, REPORT = "best_model.zip", "vecnormalize.pkl", "best_report.json"


def replace_in(folder: Path, model: Any, agent: Agent, report: Report, own: str | None) -> str:
    """Save a new best model, and return its hash. ``own`` is the hash of the caller's last one.

    Any other that is there, from an earlier run or from another callback, is first copied aside.
    """
    with FileLock(folder / LOCK_NAME):
        if (folder / MODEL).exists() and sha256(folder / MODEL) != own:
            _copy_aside(folder)
        _save(model, agent, report, folder)
        return sha256(folder / MODEL)


def _copy_aside(folder: Path) -> None:
    aside = next(path for i in count(1) if not (path := folder / f"earlier-{i}").exists())
    aside.mkdir()
    for name in (MODEL, NORMALIZER, REPORT):
        if (folder / name).exists():
            shutil.copy2(folder / name, aside)


def _save(model: Any, agent: Agent, report: Report, folder: Path) -> None:
    """Write every file as a draft, then move them into place.

    The zip also holds the stages and the report, so that one rename replaces all three. The files
    beside it are copies for other tools.
    """
    normalizer = model.get_vec_normalize_env()
    prepared = {
        "format_version": STAGES_VERSION,
        "stages": list(map(stages.to_plain, agent.stages)),
    }
    with ExitStack() as drafts:
        report_draft = drafts.enter_context(atomic(folder / REPORT))
        if normalizer is not None:
            normalizer.save(drafts.enter_context(atomic(folder / NORMALIZER)))
        model_draft = drafts.enter_context(atomic(folder / MODEL))
        model.save(model_draft)
        with zipfile.ZipFile(model_draft, "a", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(STAGES_MEMBER, json.dumps(prepared))
            archive.writestr(REPORT, report.to_json())
        policy = {
            **report.run["policy"],
            "path": str(folder / MODEL),
            "sha256": sha256(model_draft),
        }
        named = replace(report, run={**report.run, "policy": policy})
        report_draft.write_text(named.to_json(), encoding="utf-8")
    if normalizer is None:  # an earlier run's would be taken for this model's
        (folder / NORMALIZER).unlink(missing_ok=True)
