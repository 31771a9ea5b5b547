"""Trees of arrays that have a row for each lane."""

from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from evaluators.tracing.traced import Tree

_T = TypeVar("_T")


def chosen(mask: jax.Array, where_true: _T, elsewhere: _T) -> _T:
    def choose(one: jax.Array, other: jax.Array) -> jax.Array:
        if one is other:
            return one
        return jnp.where(mask.reshape(-1, *[1] * (one.ndim - 1)), one, other)

    rows: _T = jax.tree.map(choose, where_true, elsewhere)
    return rows


def blank(shapes: Tree, width: int) -> Tree:
    return jax.tree.map(lambda leaf: zeros((width, *leaf.shape), leaf.dtype), shapes)


def zeros(shape: tuple[int, ...], dtype: Tree) -> jax.Array:
    if jnp.issubdtype(dtype, jax.dtypes.prng_key):
        return jnp.zeros(shape, dtype)
    array: jax.Array = jax.device_put(np.zeros(shape, dtype))  # jnp.zeros would compile
    return array
