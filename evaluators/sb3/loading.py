"""`load_agent`: a saved Stable-Baselines3 agent, as it would be deployed."""

import os
from pathlib import Path
from typing import Any, Literal

from stable_baselines3.common.vec_env import VecNormalize

from evaluators.policies.foreign import refuse_foreign
from evaluators.policies.sb3.agent import Agent, weights_digest
from evaluators.policies.sb3.models import noise_period
from evaluators.policies.sb3.vec_wrappers import normalize_stage
from evaluators.policies.stages import Normalize, Stack, Stage, Transpose
from evaluators.policies.wrappers import Wrapper
from evaluators.results.files import StrPath, sha256
from evaluators.sb3.archive import Archive
from evaluators.sb3.legacy import GOAL_WRAPPER, flatten_goals
from evaluators.sb3.networks import algorithm_of, load_policy
from evaluators.sb3.normalizers import find_normalizer, models_in, read_normalizer
from evaluators.sb3.preprocessing import Shapes, arrange, shapes_of, stack_stage
from evaluators.sb3.reading import Refusal, brief, reading
from evaluators.sb3.unpickling import Call
from evaluators.sb3.values import Builder
from evaluators.sb3.zoo import Run, read_run, settings_folder
from evaluators.seeding.generators import isolated
from mcp_gym import checks as check

__all__ = ["load_agent"]

MAX_FRAMES = 1000

Normalizer = StrPath | VecNormalize | Literal[False] | None


def load_agent(
    path: StrPath,
    *,
    normalizer: Normalizer = None,
    frame_stack: int | None = None,
    wrapped: bool = False,
    trust: bool = False,
) -> Agent:
    """Load an agent of any SB3 or sb3-contrib algorithm, with its normaliser and frame stack.

    Parameters
    ----------
    path
        A model zip, with or without its suffix; a folder that holds one; or an RL Zoo run folder.
        The settings of a Zoo run apply to every zip in its folder.
    normalizer
        The ``VecNormalize`` that it was trained with, or the file that this was saved to.
        ``False`` states that observations were not normalised. By default it is looked for in
        the zip, beside the zip, and in the Zoo run.
    frame_stack
        The number of frames that ``VecFrameStack`` gave it, or 1 for none. By default it is taken
        from the Zoo run, or from a zip that `RiskCallback` wrote.
    wrapped
        States that the env you will supply already has the wrappers that the Zoo run names,
        other than the normaliser and the frame stack. Without it, ``AtariWrapper`` and
        ``TimeFeatureWrapper`` are restored, and a run with any other is refused.
    trust
        Allow the files to run code, which an agent with classes of its own needs.

    Returns
    -------
    Agent
        The policy, on the CPU, and the stages that prepare its observations.

    Raises
    ------
    FileNotFoundError
        If there is no model at ``path``, or no file at ``normalizer``.
    ValueError
        If a file is damaged, of another library, too large, or needs ``trust``; if the normaliser
        is missing or ambiguous; or if a wrapper cannot be restored.
    ImportError
        If the agent needs a package that is not installed.

    Notes
    -----
    Unless ``trust`` is set, pickles and YAML are read as descriptions, from which only spaces,
    arrays and plain data are rebuilt. The global random states of Python, numpy and torch are
    left as they were.
    """
    _check_options(normalizer, wrapped=wrapped, trust=trust)
    if frame_stack is not None:
        frame_stack = check.integer("frame_stack", frame_stack, most=MAX_FRAMES)
    model = _find_model(Path(path).expanduser())
    refuse_foreign(model)
    with isolated():
        archive = Archive(model, trust)
        run = read_run(archive.path, trust)
        wrappers, wrapping = _wrappers(archive, run, wrapped)
        policy = load_policy(archive)
        shapes = shapes_of(policy.observation_space)
        stages, options = _stages(archive, run, shapes, normalizer, frame_stack)
        with reading(archive.path):
            return Agent(
                policy,
                algorithm_of(policy, archive),
                tuple(stages),
                env_kwargs=run.env_kwargs if run else {},
                origin=_identify(archive.path) | wrapping | options,
                wrappers=wrappers,
                saved_weights=weights_digest(policy),
                **_hyperparameters(archive),
            )


def _check_options(normalizer: Any, **flags: Any) -> None:
    is_object = hasattr(normalizer, "norm_obs")
    if not (normalizer is False or is_object or isinstance(normalizer, str | os.PathLike | None)):
        raise TypeError(
            f"normalizer must be a path, a VecNormalize, False or None, got {brief(normalizer)}"
        )
    for name, value in flags.items():
        if not isinstance(value, bool):  # the string "false" must not grant trust
            raise TypeError(f"{name} must be True or False, got {brief(repr(value))}")


def _find_model(path: Path) -> Path:
    for candidate in (path, Path(f"{path}.zip")):
        if candidate.is_file():
            return candidate
    models = models_in(path)
    if not models:
        refuse_foreign(path)
        raise FileNotFoundError(
            f"there is no model at {path}; give a zip written by model.save, a folder that holds "
            "one, or an RL Zoo run folder such as logs/ppo/CartPole-v1_1"
        )
    if len(models) == 1:
        return models[0]
    settings = settings_folder(path)
    if settings is not None and (final := path / f"{settings.name}.zip") in models:
        return final
    names = brief(", ".join(model.name for model in models))
    raise Refusal(f"{path} holds several models ({names}); give the path of one")


def _identify(path: Path) -> dict[str, Any]:
    return {"path": str(path), "sha256": sha256(path)}


def _wrappers(
    archive: Archive, run: Run | None, wrapped: bool
) -> tuple[tuple[Wrapper, ...], dict[str, Any]]:
    """The wrappers that the agent brings, and what `Agent.origin` records of the run's."""
    names, restorable = ([], ()) if run is None else (list(run.wrappers), run.restorable)
    if "model_class" in archive:
        names, restorable = [*names, GOAL_WRAPPER], None
    if not names:
        return (), {}
    if wrapped:
        return (), {"wrapped": names}
    if restorable is None:
        raise Refusal(
            f"{archive.path} was trained with {brief(', '.join(names))}, which cannot be restored; "
            "supply an env that is wrapped in the same way, and pass wrapped=True (--wrapped)"
        )
    return restorable, {"restored": names}


def _hyperparameters(archive: Archive) -> dict[str, Any]:
    ranges = {"gamma": "[0, 1]", "exploration_rate": "[0, 1]"}
    found: dict[str, Any] = {
        key: check.number(key, archive.field(key), within)
        for key, within in ranges.items()
        if archive.is_set(key)
    }
    if not archive.field("use_sde"):
        return found
    frequency = check.integer(
        "sde_sample_freq", max(archive.field("sde_sample_freq") or -1, -1), -1
    )
    if "buffer_size" in archive:
        rollout = archive.field("train_freq", _steps_between_updates)
    else:
        rollout = archive.field("n_steps")
    return found | {"sde_sample_freq": noise_period(frequency, rollout)}


def _steps_between_updates(builder: Builder, node: Any) -> int | None:
    """From the description of a ``TrainFreq``. None if it counts episodes."""
    frequency, unit = node.args if isinstance(node, Call) else node
    word = unit.args[-1] if isinstance(unit, Call) else unit
    return check.integer("train_freq", frequency, -1) if word.lower() == "step" else None


def _stages(
    archive: Archive, run: Run | None, shapes: Shapes, normalizer: Normalizer, frames: int | None
) -> tuple[list[Stage], dict[str, Any]]:
    """The stages, and what `Agent.origin` records of where they came from."""
    saved = archive.stages()
    if saved is None:
        normalizer = find_normalizer(archive, run) if normalizer is None else normalizer
        frames = frames or (run.frame_stack if run else 1)
    normalize, options = _normalize(archive, normalizer)
    stack = stack_stage(frames or 1, shapes)
    if saved is None:
        stages = arrange(normalize, stack, shapes)
    elif normalizer is None and frames is None:
        stages = saved
    else:
        # An option replaces the saved stage of its kind, and leaves the other in place.
        normalize = _first(saved, Normalize) if normalizer is None else normalize
        stack = _first(saved, Stack) if frames is None else stack
        stages = _replaced(saved, arrange(normalize, stack, shapes))
    if stack := _first(stages, Stack):
        options["frame_stack"] = stack.frames
    return stages, options


def _normalize(archive: Archive, source: Normalizer) -> tuple[Normalize | None, dict[str, Any]]:
    if source is None or source is False:
        return None, {} if source is None else {"normalizer": False}
    if isinstance(source, str | os.PathLike):
        file = Path(source).expanduser()
        stage, record = read_normalizer(file, archive.trust), _identify(file)
    else:
        stage, record = normalize_stage(source), {"object": type(source).__name__}
    if stage is not None and "model_class" in archive:
        stage = flatten_goals(stage)
    return stage, {"normalizer": record}


def _first(stages: list[Stage], kind: type) -> Any:
    return next((stage for stage in stages if isinstance(stage, kind)), None)


def _replaced(saved: list[Stage], stages: list[Stage]) -> list[Stage]:
    """``stages``, with the saved transposition before or after them, as it was."""
    transposes: list[Stage] = [stage for stage in saved if isinstance(stage, Transpose)]
    came_first = len(saved) > 1 and isinstance(saved[0], Transpose)
    return transposes + stages if came_first else stages + transposes
