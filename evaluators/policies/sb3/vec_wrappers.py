"""SB3's vector wrappers, as stages."""

from typing import Any

import numpy as np
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import (
    VecCheckNan,
    VecEnvWrapper,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
    VecTransposeImage,
    VecVideoRecorder,
    unwrap_vec_normalize,
)

from evaluators.policies.stages import Normalize, Stack, Stage, Transpose, by_key, is_blank

#: Wrappers that only watch, and so can be left out.
_WATCHERS = (VecMonitor, VecCheckNan, VecVideoRecorder)


def split_off_stages(env: Any) -> tuple[Any, tuple[Stage, ...]]:
    """Take off the outer wrappers that only prepare observations.

    Returns the env inside them, and their stages from the innermost out. The wrappers are never
    stepped, so their statistics stay as they are and rewards arrive raw.
    """
    stages: list[Stage] = []
    # Each is known by its very class, since a subclass may do anything.
    while isinstance(env, VecEnvWrapper):
        stage: Stage | None
        if type(env) is VecNormalize:
            stage = normalize_stage(env)
        elif type(env) is VecFrameStack:
            stage = _stack_stage(env)
        elif type(env) is VecTransposeImage:
            stage = _transpose_stage(env)
        elif type(env) in _WATCHERS:
            stage = None
        elif unwrap_vec_normalize(env) is not None:
            raise ValueError(
                f"the normaliser cannot be frozen inside or as {type(env).__name__}; make a "
                "plain VecNormalize the outer wrapper"
            )
        else:
            break
        if stage is not None:
            stages.insert(0, stage)
        env = env.venv
    return env, tuple(stages)


def normalize_stage(normalizer: Any) -> Normalize | None:
    """A frozen copy of what a ``VecNormalize`` does to observations, if anything.

    It may also be a plain object with the same fields, as read from a file.
    """
    method = getattr(type(normalizer), "normalize_obs", None)
    if method not in (None, VecNormalize.normalize_obs):
        raise ValueError(
            f"{type(normalizer).__name__} normalises in its own way, which cannot be frozen; "
            "apply it inside the env or the policy"
        )
    if not normalizer.norm_obs:
        return None
    moments = by_key(normalizer.obs_rms)
    copies = vars(normalizer).get("num_envs", 1)  # getattr would recurse in one that has no env
    return Normalize(
        mean={key: np.array(part.mean, dtype=np.float64) for key, part in moments.items()},
        variance={key: np.array(part.var, dtype=np.float64) for key, part in moments.items()},
        epsilon=float(normalizer.epsilon),
        clip=float(normalizer.clip_obs),
        blank=any(is_blank(part, copies) for part in moments.values()),
    )


def _stack_stage(wrapper: VecFrameStack) -> Stack:
    whole = wrapper.stacked_obs
    parts = by_key(getattr(whole, "sub_stacked_observations", whole))  # which only a Dict has
    return Stack(whole.n_stack, {key: bool(part.channels_first) for key, part in parts.items()})


def _transpose_stage(wrapper: VecTransposeImage) -> Transpose | None:
    if wrapper.skip:
        return None
    parts = by_key(wrapper.venv.observation_space)
    return Transpose([key for key, space in parts.items() if is_image_space(space)])
