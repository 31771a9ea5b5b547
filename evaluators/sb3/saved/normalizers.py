"""Finding the ``VecNormalize`` file that belongs to a model zip, and reading it.

An agent with the wrong normaliser, or without its own, is another policy. So any doubt is an error.

Files are matched by the *words* of their names. Those of a normaliser leave out the ones that only
say what it is: best_model_vecnormalize.pkl has ("best", "model"), and vecnormalize.pkl has none.
"""

import pickle
import re
from pathlib import Path
from types import SimpleNamespace

from evaluators.policies.sb3.models import shows_normalising
from evaluators.policies.sb3.vec_wrappers import normalize_stage
from evaluators.policies.stages import Normalize
from evaluators.sb3.saved.archive import Archive
from evaluators.sb3.saved.preprocessing import check_statistics
from evaluators.sb3.saved.refusals import Refusal, one_line, read_file, reading
from evaluators.sb3.saved.unpickling import MAX_PICKLE_BYTES, Name
from evaluators.sb3.saved.values import Builder, unpickle
from evaluators.sb3.saved.zoo import ZooRun

_VEC_NORMALIZE = Name("stable_baselines3.common.vec_env.vec_normalize", "VecNormalize")
_NAMED_AS_NORMALIZER = re.compile(
    r"(vec[_-]?norm(ali[sz](e[rd]?|ation))?|normali[sz]er?)([_-]stats)?"
)
_GENERAL_WORDS = {"vec", "env", "venv", "norm", "normalize", "normalizer", "vecnormalize", "stats"}
_OPENING_BYTES = 128  # within which a pickle names the class of what it holds
_REMEDY = (
    "pass normalizer=PATH (--normalizer), or normalizer=False if observations were not normalised"
)

Words = tuple[str, ...]


def read_normalizer(path: Path, trust: bool) -> Normalize | None:
    """The statistics in a ``VecNormalize`` pickle, or None if it normalises rewards only."""
    what = f"the normaliser {path}"
    saved = unpickle(read_file(path, MAX_PICKLE_BYTES), what, trust, _build_statistics)
    with reading(what, "give a file written by VecNormalize.save"):
        stage = normalize_stage(saved)
        check_statistics(stage)
    return stage


def _build_statistics(builder: Builder, node: object) -> SimpleNamespace:
    attributes = builder.attributes_of(node, _VEC_NORMALIZE)
    needed = ("norm_obs", "obs_rms", "epsilon", "clip_obs")
    return SimpleNamespace(**{name: builder.build(attributes.get(name)) for name in needed})


def find_normalizer(archive: Archive, run: ZooRun | None) -> Path | None:
    """The normaliser's file, or None if the agent needs none. A missing one is an error."""
    model = archive.path
    was_normalized = shows_normalizer(archive)
    files = _normalizers_in(model.parent)

    named_for_model = [file for file, words in files.items() if words == _words(model.stem)]
    if named_for_model:
        return _only(named_for_model, model)
    if run is not None and run.normalize:
        return _normalizer_of_run(run, model)
    if run is not None and not was_normalized:
        return None
    if was_normalized is False:
        return None
    found = _normalizer_with_general_name(model, files)
    if found is None and was_normalized:
        raise Refusal(f"{model} was trained with VecNormalize, but none is beside it; {_REMEDY}")
    return found


def shows_normalizer(archive: Archive) -> bool | None:
    """Whether the model was trained with a normaliser, or None if its zip does not show."""
    if archive.is_off_policy:  # which keeps _last_original_obs with or without one
        return True if _last_observation_is_normalized(archive) else None
    if archive.is_set("_last_original_obs"):
        return True
    if "_last_original_obs" in archive and archive.field("num_timesteps"):
        return False
    return None


def _last_observation_is_normalized(archive: Archive) -> bool:
    try:
        return shows_normalising(
            archive.field("observation_space"),
            archive.field("_last_obs"),
            archive.field("_last_original_obs"),
        )
    except Refusal:  # fields that the agent does not need must not stop it from loading
        return False


def _normalizer_of_run(run: ZooRun, model: Path) -> Path | None:
    files = [file for file, words in _normalizers_in(run.folder).items() if not words]
    if files:
        return _only(files, model)
    if run.normalizes_observations:
        raise Refusal(
            f"{model} was trained with VecNormalize, but {run.folder / 'vecnormalize.pkl'} "
            f"is missing; {_REMEDY}"
        )
    return None


def _normalizer_with_general_name(model: Path, files: dict[Path, Words]) -> Path | None:
    """The file that has some of the model's words, or none, and that fits no other model."""
    own_words = _words(model.stem)
    other_models = {_words(other.stem) for other in models_in(model.parent) if other != model}
    # Checkpoints that each had a file of their own show that this one's is lost.
    of_other_checkpoints = [file for file in files if _are_checkpoints(files[file], own_words)]
    unclaimed = [file for file in files if files[file] not in other_models]
    fitting = [file for file in unclaimed if _fits(files[file], own_words)]

    if fitting and not of_other_checkpoints:
        file = _only(fitting, model)
        models_without_a_file = other_models - set(files.values())
        if not any(_fits(files[file], other) for other in models_without_a_file):
            return file
    doubtful = of_other_checkpoints or fitting or unclaimed
    if doubtful:
        raise Refusal(
            f"{model} has no normaliser of its own, and {doubtful[0].name} may be another "
            f"model's; {_REMEDY}"
        )
    return None


def _fits(normalizer: Words, model: Words) -> bool:
    return set(normalizer) <= set(model)


def _are_checkpoints(first: Words, second: Words) -> bool:
    """Whether both are PREFIX_N_steps with one prefix, as ``CheckpointCallback`` names files."""
    both_end_in_steps = first[-1:] == second[-1:] == ("steps",)
    return both_end_in_steps and first[:-2] == second[:-2]


def _only(files: list[Path], model: Path) -> Path:
    if len(files) > 1:
        names = one_line(", ".join(file.name for file in files))
        raise Refusal(f"{model} has several possible normalisers ({names}); {_REMEDY}")
    return files[0]


def models_in(folder: Path) -> list[Path]:
    return _visible_files(folder, "*.zip")


def _normalizers_in(folder: Path) -> dict[Path, Words]:
    """Each file that is a normaliser, or is a pickle named like one, with its words."""
    found = {}
    for file in _visible_files(folder, "*"):
        stem = file.stem.lower()
        if file.suffix == ".pkl" and _NAMED_AS_NORMALIZER.search(stem):
            found[file] = _words(_NAMED_AS_NORMALIZER.sub("_", stem, count=1))
        elif _holds_normalizer(file):
            found[file] = tuple(word for word in _words(stem) if word not in _GENERAL_WORDS)
    return found


def _holds_normalizer(file: Path) -> bool:
    try:
        with file.open("rb") as stream:
            opening = stream.read(_OPENING_BYTES)
    except OSError:
        return False
    return opening.startswith(pickle.PROTO) and b"VecNormalize" in opening


def _visible_files(folder: Path, pattern: str) -> list[Path]:
    """Hidden files are drafts of a save in progress, or a file system's own."""
    paths = folder.glob(pattern)
    return sorted(path for path in paths if path.is_file() and not path.name.startswith("."))


def _words(stem: str) -> Words:
    return tuple(re.findall(r"[^\W_]+", stem.lower()))
