"""A key for each step of each episode.

A Threefry key is two words: here an episode's seed, with the step added to its high word. An env's
seed fits in the low word, and no two episodes of a run share it, so no two steps share a key.
"""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike, NDArray

from mcp_gym import checks as check

_WORD = np.uint64(32)
_THREEFRY = "threefry2x32"
#: The shape and type of one seed's words.
SEED = jax.ShapeDtypeStruct((2,), np.uint32)
AGE = jax.ShapeDtypeStruct((), np.int32)


def words(seeds: ArrayLike) -> NDArray[np.uint32]:
    """The high and the low word of 64-bit seeds, along a new last axis."""
    whole = np.asarray(seeds, dtype=np.uint64)
    return np.stack([whole >> _WORD, whole], axis=-1).astype(np.uint32)


def key_at(seed: jax.Array, step: jax.Array) -> jax.Array:
    data = jnp.stack([seed[0] + step.astype(np.uint32), seed[1]])
    key: jax.Array = jax.random.wrap_key_data(data, impl=_THREEFRY)
    return key


def step_key(seed: int, step: int) -> jax.Array:
    """The key that is used after ``step`` steps, so that you can run an episode yourself.

    Parameters
    ----------
    seed
        One of `episode_seeds`. The policy's first key is ``step_key(seeds.policy, 0)``. The env is
        reset with ``step_key(seeds.env, 0)``, and first stepped with ``step_key(seeds.env, 1)``.
    step
        The number of the key.
    """
    seed = check.integer("seed", seed, 0, 2**64 - 1)
    step = check.integer("step", step, 0, check.MAX_STEPS)
    return key_at(jnp.asarray(words(seed)), jnp.asarray(step))
