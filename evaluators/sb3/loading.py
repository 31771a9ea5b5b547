"""`load_agent`: a saved Stable-Baselines3 agent, as it would be deployed."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, TypeVar

from stable_baselines3.common.vec_env import VecNormalize

from evaluators.policies.foreign import refuse_foreign
from evaluators.policies.sb3.agent import Agent, weights_digest
from evaluators.policies.sb3.models import noise_period
from evaluators.policies.sb3.vec_wrappers import normalize_stage
from evaluators.policies.stages import Normalize, Stack, Stage, Transpose, has_blank_normalizer
from evaluators.policies.wrappers import Wrapper
from evaluators.results.files import StrPath, sha256
from evaluators.sb3.saved import old_agents
from evaluators.sb3.saved.archive import Archive
from evaluators.sb3.saved.networks import algorithm_of, load_policy
from evaluators.sb3.saved.normalizers import (
    find_normalizer,
    models_in,
    read_normalizer,
    shows_normalizer,
)
from evaluators.sb3.saved.preprocessing import Shapes, in_order, shapes_of, stack_stage
from evaluators.sb3.saved.refusals import Refusal, one_line, reading
from evaluators.sb3.saved.unpickling import Call
from evaluators.sb3.saved.values import Builder
from evaluators.sb3.saved.zoo import ZooRun, read_run, settings_folder
from evaluators.seeding.generators import isolated
from mcp_gym import checks as check

__all__ = ["load_agent"]

MAX_FRAMES = 1000

Normalizer = StrPath | VecNormalize | Literal[False] | None
#: Entries of `Agent.origin`, which say for the record how the agent was loaded.
_Facts = dict[str, Any]
_Stage = TypeVar("_Stage", Normalize, Stack)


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
    _check_normalizer(normalizer)
    _check_flag("wrapped", wrapped)
    _check_flag("trust", trust)
    if frame_stack is not None:
        frame_stack = check.integer("frame_stack", frame_stack, most=MAX_FRAMES)
    model = _find_model(Path(path).expanduser())
    refuse_foreign(model)
    with isolated():  # building a network draws its first weights
        archive = Archive(model, trust)
        run = read_run(model, trust)
        wrappers, wrapper_facts = _wrappers(archive, run, wrapped)
        policy = load_policy(archive)
        shapes = shapes_of(policy.observation_space)
        stages, stage_facts = _stages(archive, run, shapes, normalizer, frame_stack)
        with reading(model):
            agent = Agent(
                policy=policy,
                algorithm=algorithm_of(policy, archive),
                stages=tuple(stages),
                env_kwargs=run.env_kwargs if run else {},
                origin=_file_facts(model) | wrapper_facts | stage_facts,
                wrappers=wrappers,
                saved_weights=weights_digest(policy),
                env_id=run.env_id if run else None,
                trained_on_raw_observations=shows_normalizer(archive) is False,
            )
            return _with_hyperparameters(agent, archive)


def _check_normalizer(normalizer: object) -> None:
    is_path = isinstance(normalizer, str | os.PathLike)
    is_wrapper = hasattr(normalizer, "norm_obs")  # as a wrapper around a VecNormalize has too
    if not (is_path or is_wrapper or normalizer is False or normalizer is None):
        raise TypeError(
            f"normalizer must be a path, a VecNormalize, False or None, got {one_line(normalizer)}"
        )


def _check_flag(name: str, value: object) -> None:
    if not isinstance(value, bool):  # the string "false" must not grant trust
        raise TypeError(f"{name} must be True or False, got {one_line(repr(value))}")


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
    if settings is not None:
        final_model = path / f"{settings.name}.zip"  # the Zoo names both after the env
        if final_model in models:
            return final_model
    names = one_line(", ".join(model.name for model in models))
    raise Refusal(f"{path} holds several models ({names}); give the path of one")


def _file_facts(path: Path) -> _Facts:
    return {"path": str(path), "sha256": sha256(path)}


def _wrappers(
    archive: Archive, run: ZooRun | None, wrapped: bool
) -> tuple[tuple[Wrapper, ...], _Facts]:
    """The env wrappers that the agent brings. It brings none if the user's env is ``wrapped``."""
    names: list[str] = []
    wrappers = None
    if run is not None:
        names += run.wrapper_names
        wrappers = run.wrappers
    if old_agents.is_old_her(archive):
        names.append(old_agents.GOAL_WRAPPER)
        wrappers = None
    if not names:
        return (), {}
    if wrapped:
        return (), {"wrapped": names}
    if wrappers is None:
        raise Refusal(
            f"{archive.path} was trained with {one_line(', '.join(names))}, which cannot be "
            "restored; supply an env that is wrapped in the same way, and pass wrapped=True "
            "(--wrapped)"
        )
    return wrappers, {"restored": names}


def _stages(
    archive: Archive, run: ZooRun | None, shapes: Shapes, normalizer: Normalizer, frames: int | None
) -> tuple[list[Stage], _Facts]:
    """The stages that prepare observations. ``normalizer`` and ``frames`` are the user's."""
    saved = archive.stages()
    if saved is None:  # so what the user did not give is looked for around the zip
        if normalizer is None:
            normalizer = find_normalizer(archive, run)
        if frames is None and run is not None:
            frames = run.frame_stack
    normalize, facts = _normalize_stage(archive, normalizer)
    stack = stack_stage(frames or 1, shapes)

    if saved is None:
        stages = in_order(normalize, stack, shapes)
    elif normalizer is None and frames is None:
        stages = saved
    else:  # an option replaces the saved stage of its kind, and leaves the other in place
        if normalizer is None:
            normalize = _first(saved, Normalize)
        if frames is None:
            stack = _first(saved, Stack)
        stages = _with_transposes_of(saved, in_order(normalize, stack, shapes))

    stack = _first(stages, Stack)
    if stack is not None:
        facts["frame_stack"] = stack.frames
    return stages, facts


def _normalize_stage(archive: Archive, normalizer: Normalizer) -> tuple[Normalize | None, _Facts]:
    if normalizer is None:
        return None, {}
    if normalizer is False:
        return None, {"normalizer": False}
    if isinstance(normalizer, str | os.PathLike):
        file = Path(normalizer).expanduser()
        stage = read_normalizer(file, archive.trust)
        facts = _file_facts(file)
    else:
        stage = normalize_stage(normalizer)
        facts = {"object": type(normalizer).__name__}
    if stage is not None and has_blank_normalizer([stage]):
        raise Refusal(
            f"the normaliser given for {archive.path} has seen no data; give the one that was "
            "saved in training, or normalizer=False if there was none"
        )
    if stage is not None and old_agents.is_old_her(archive):
        stage = old_agents.with_goals_joined(stage)
    return stage, {"normalizer": facts}


def _first(stages: list[Stage], kind: type[_Stage]) -> _Stage | None:
    return next((stage for stage in stages if isinstance(stage, kind)), None)


def _with_transposes_of(saved: list[Stage], stages: list[Stage]) -> list[Stage]:
    """``stages``, with the ``saved`` transposition before or after them, as it was."""
    transposes: list[Stage] = [stage for stage in saved if isinstance(stage, Transpose)]
    came_first = len(saved) > 1 and isinstance(saved[0], Transpose)
    return transposes + stages if came_first else stages + transposes


def _with_hyperparameters(agent: Agent, archive: Archive) -> Agent:
    """With the discount and the exploration that the agent was trained with."""
    if archive.is_set("gamma"):
        agent = replace(agent, gamma=check.number("gamma", archive.field("gamma"), "[0, 1]"))
    if archive.is_set("exploration_rate"):
        rate = check.number("exploration_rate", archive.field("exploration_rate"), "[0, 1]")
        agent = replace(agent, exploration_rate=rate)
    if archive.field("use_sde"):
        agent = replace(agent, sde_sample_freq=_gsde_period(archive))
    return agent


def _gsde_period(archive: Archive) -> int:
    """The steps between draws of gSDE noise in training."""
    # SB3 takes any number below 1 to mean once in each rollout.
    frequency = max(archive.field("sde_sample_freq") or -1, -1)
    if archive.is_off_policy:
        rollout_steps = archive.field("train_freq", _build_rollout_steps)
    else:
        rollout_steps = archive.field("n_steps")
    return noise_period(check.integer("sde_sample_freq", frequency, least=-1), rollout_steps)


def _build_rollout_steps(builder: Builder, node: Any) -> int | None:
    """From the description of a ``TrainFreq`` or a plain pair. None if it counts episodes."""
    frequency, unit = node.args if isinstance(node, Call) else node
    if isinstance(unit, Call):  # a member of the enum TrainFrequencyUnit
        unit = unit.args[-1]
    if unit.lower() != "step":
        return None
    return check.integer("train_freq", frequency, least=-1)
