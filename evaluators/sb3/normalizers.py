"""Finding the ``VecNormalize`` file that belongs to a model zip, and reading it."""

import pickle
import re
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from evaluators.policies.sb3.models import shows_normalising
from evaluators.policies.sb3.vec_wrappers import normalize_stage
from evaluators.policies.stages import Normalize
from evaluators.sb3.archive import Archive
from evaluators.sb3.preprocessing import check_statistics
from evaluators.sb3.reading import Refusal, brief, read_file, reading
from evaluators.sb3.unpickling import MAX_PICKLE_BYTES, Name
from evaluators.sb3.values import Builder, unpickle
from evaluators.sb3.zoo import Run

_VEC_NORMALIZE = Name("stable_baselines3.common.vec_env.vec_normalize", "VecNormalize")
_MARKER = re.compile(r"(vec[_-]?norm(ali[sz](e[rd]?|ation))?|normali[sz]er?)([_-]stats)?")
_GENERAL_WORDS = {"vec", "env", "venv", "norm", "normalize", "normalizer", "vecnormalize", "stats"}
_OPENING_BYTES = 128
_REMEDY = (
    "pass normalizer=PATH (--normalizer), or normalizer=False if observations were not normalised"
)

Words = tuple[str, ...]


def read_normalizer(path: Path, trust: bool) -> Normalize | None:
    """The statistics in a ``VecNormalize`` pickle, or None if it normalises rewards only."""
    what = f"the normaliser {path}"
    saved = unpickle(read_file(path, MAX_PICKLE_BYTES), what, trust, _statistics)
    with reading(what, "give a file written by VecNormalize.save"):
        stage = normalize_stage(saved)
        check_statistics(stage)
    return stage


def _statistics(builder: Builder, node: Any) -> SimpleNamespace:
    state = builder.state(node, _VEC_NORMALIZE)
    keys = ("norm_obs", "obs_rms", "epsilon", "clip_obs")
    return SimpleNamespace(**{key: builder.build(state.get(key)) for key in keys})


def find_normalizer(archive: Archive, run: Run | None) -> Path | None:
    """The normaliser's file, or None if the agent needs none. A missing one is an error."""
    model, used = archive.path, _was_normalized(archive)
    files = _normalizers_in(model.parent)
    if own := [file for file, words in files.items() if words == _words(model.stem)]:
        return _only(own, model)
    if run is not None and (run.normalize or not used):
        return _of_run(run, model)
    found = None if used is False else _shared(model, files)
    if found is None and used:
        raise Refusal(f"{model} was trained with VecNormalize, but none is beside it; {_REMEDY}")
    return found


def _was_normalized(archive: Archive) -> bool | None:
    """What the zip reveals. Off-policy models set the telling field with or without one."""
    if "buffer_size" in archive:
        fields = ("observation_space", "_last_obs", "_last_original_obs")
        try:
            return True if shows_normalising(*map(archive.field, fields)) else None
        except Refusal:  # fields that the agent does not need must not stop it from loading
            return None
    if archive.is_set("_last_original_obs"):
        return True
    return False if "_last_original_obs" in archive and archive.field("num_timesteps") else None


def _of_run(run: Run, model: Path) -> Path | None:
    if not run.normalize:
        return None
    files = [file for file, words in _normalizers_in(run.folder).items() if not words]
    if files:
        return _only(files, model)
    if run.normalizes_observations:
        raise Refusal(
            f"{model} was trained with VecNormalize, but {run.folder / 'vecnormalize.pkl'} "
            f"is missing; {_REMEDY}"
        )
    return None


def _shared(model: Path, files: dict[Path, Words]) -> Path | None:
    """A file named after part of the model's name, or none of it, that fits no other model."""
    mine = _words(model.stem)
    others = {_words(other.stem) for other in models_in(model.parent) if other != model}
    # Checkpoints that each had a file of their own show that this one's is lost.
    series = [file for file, words in files.items() if _same_series(words, mine)]
    unclaimed = [file for file, words in files.items() if words not in others]
    fitting = [file for file in unclaimed if set(files[file]) <= set(mine)]
    if fitting and not series:
        file = _only(fitting, model)
        if not any(set(files[file]) <= set(other) for other in others - set(files.values())):
            return file
    if doubtful := series or fitting or unclaimed:
        raise Refusal(
            f"{model} has no normaliser of its own, and {doubtful[0].name} may be another "
            f"model's; {_REMEDY}"
        )
    return None


def _same_series(first: Words, second: Words) -> bool:
    return first[-1:] == second[-1:] == ("steps",) and first[:-2] == second[:-2]


def _only(files: list[Path], model: Path) -> Path:
    if len(files) > 1:
        names = brief(", ".join(file.name for file in files))
        raise Refusal(f"{model} has several possible normalisers ({names}); {_REMEDY}")
    return files[0]


def models_in(folder: Path) -> list[Path]:
    return _visible(folder, "*.zip")


def _normalizers_in(folder: Path) -> dict[Path, Words]:
    """Each file that is a normaliser, or a pickle named like one, with the rest of its name."""
    found = {}
    for file in _visible(folder, "*"):
        stem = file.stem.lower()
        if file.suffix == ".pkl" and _MARKER.search(stem):
            found[file] = _words(_MARKER.sub("_", stem, count=1))
        elif _is_normalizer(file):
            found[file] = tuple(word for word in _words(stem) if word not in _GENERAL_WORDS)
    return found


def _is_normalizer(file: Path) -> bool:
    """A pickle opens with its protocol, and soon names the class of what it holds."""
    try:
        with file.open("rb") as stream:
            opening = stream.read(_OPENING_BYTES)
    except OSError:
        return False
    return opening.startswith(pickle.PROTO) and b"VecNormalize" in opening


def _visible(folder: Path, pattern: str) -> list[Path]:
    """Hidden files are drafts of a save in progress, or a file system's own."""
    return sorted(f for f in folder.glob(pattern) if f.is_file() and not f.name.startswith("."))


def _words(stem: str) -> Words:
    return tuple(re.findall(r"[^\W_]+", stem.lower()))
