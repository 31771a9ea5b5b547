"""A random key for each step of each episode.

A key of JAX's Threefry generator is two 32-bit words. Here those are the two halves of an episode's
seed, with the step added to the high one. An env's seed fits in the low word, and no two episodes
of a run share it, so no two steps share a key.
"""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike, NDArray

from mcp_gym import checks as check

#: The shapes and types of one seed's words, and of the number of steps taken.
SEED = jax.ShapeDtypeStruct((2,), np.uint32)
AGE = jax.ShapeDtypeStruct((), np.int32)

_WORD_BITS = np.uint64(32)


def seed_words(seeds: ArrayLike) -> NDArray[np.uint32]:
    """The high and the low word of 64-bit seeds, along a new last axis."""
    whole = np.asarray(seeds, dtype=np.uint64)
    high = (whole >> _WORD_BITS).astype(np.uint32)
    low = whole.astype(np.uint32)
    return np.stack([high, low], axis=-1)


def key_at(words: jax.Array, step: jax.Array) -> jax.Array:
    """`step_key` for use inside a trace, from a seed's words."""
    data = jnp.stack([words[0] + step.astype(np.uint32), words[1]])
    # Named, so that episodes do not change with the generator that JAX is set to use by default.
    key: jax.Array = jax.random.wrap_key_data(data, impl="threefry2x32")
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
    return key_at(jnp.asarray(seed_words(seed)), jnp.asarray(step))
