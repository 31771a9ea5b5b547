"""SB3's vector wrappers, as stages."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common import vec_env
from stable_baselines3.common.preprocessing import is_image_space

from evaluators.policies.stages import Normalize, Stack, Stage, Transpose, is_blank

_WATCHERS = (vec_env.VecMonitor, vec_env.VecCheckNan, vec_env.VecVideoRecorder)


def by_key(value: Any) -> dict[str, Any]:
    """The parts of a dict, or anything else as the one part of key ``""``."""
    return dict(value) if isinstance(value, dict | spaces.Dict) else {"": value}


def normalize_stage(normalizer: Any) -> Normalize | None:
    """A frozen copy of what a ``VecNormalize`` does to observations, if anything."""
    own = getattr(type(normalizer), "normalize_obs", vec_env.VecNormalize.normalize_obs)
    if own is not vec_env.VecNormalize.normalize_obs:
        raise ValueError(
            f"{type(normalizer).__name__} normalises in its own way, which cannot be frozen; "
            "apply it inside the env or the policy"
        )
    if not normalizer.norm_obs:
        return None
    moments = by_key(normalizer.obs_rms)
    return Normalize(
        {key: np.array(value.mean, dtype=np.float64) for key, value in moments.items()},
        {key: np.array(value.var, dtype=np.float64) for key, value in moments.items()},
        float(normalizer.epsilon),
        float(normalizer.clip_obs),
        blank=any(
            is_blank(value, vars(normalizer).get("num_envs", 1)) for value in moments.values()
        ),
    )


def peel(env: Any) -> tuple[Any, tuple[Stage, ...]]:
    """Take off the outer wrappers that only prepare observations, and return them as stages.

    The wrappers are never stepped, so their statistics stay as they are and rewards arrive raw.
    """
    stages: list[Stage | None] = []
    while isinstance(env, vec_env.VecEnvWrapper):
        if type(env) is vec_env.VecNormalize:
            stages.append(normalize_stage(env))
        elif type(env) is vec_env.VecFrameStack:
            stacks = by_key(getattr(env.stacked_obs, "sub_stacked_observations", env.stacked_obs))
            orders = {key: bool(stack.channels_first) for key, stack in stacks.items()}
            stages.append(Stack(env.stacked_obs.n_stack, orders))
        elif type(env) is vec_env.VecTransposeImage:
            images = by_key(env.venv.observation_space).items()
            stages.append(
                None if env.skip else Transpose([k for k, v in images if is_image_space(v)])
            )
        elif type(env) not in _WATCHERS:
            if vec_env.unwrap_vec_normalize(env) is not None:
                raise ValueError(
                    f"the normaliser cannot be frozen inside or as {type(env).__name__}; make a "
                    "plain VecNormalize the outer wrapper"
                )
            break
        env = env.venv
    return env, tuple(stage for stage in reversed(stages) if stage is not None)
