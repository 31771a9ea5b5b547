"""Trees of arrays that have a row for each lane. A lane runs one episode at a time."""

from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from evaluators.tracing.traced import Tree

_T = TypeVar("_T")


def select_rows(mask: jax.Array, where_true: _T, elsewhere: _T) -> _T:
    """Each lane's row from one of two trees of the same form."""

    def select(one: jax.Array, other: jax.Array) -> jax.Array:
        if one is other:
            return one
        other_axes = tuple(range(1, one.ndim))
        return jnp.where(jnp.expand_dims(mask, other_axes), one, other)

    rows: _T = jax.tree.map(select, where_true, elsewhere)
    return rows


def fill_idle_rows(running: jax.Array, tree: _T) -> _T:
    """Give each idle lane the row of a running one.

    A compiled step is taken in every lane. A finished episode may have no next step, as in a search
    of a full board, so its lane must be given one that has.
    """
    first_running = jnp.argmax(running)
    stand_in = jax.tree.map(lambda rows: rows[first_running][np.newaxis], tree)
    return select_rows(running, tree, stand_in)


def zero_rows(shapes: Tree, width: int) -> Tree:
    """Zeros for ``width`` lanes, given the shapes and types of one."""
    return jax.tree.map(lambda leaf: zeros((width, *leaf.shape), leaf.dtype), shapes)


def zeros(shape: tuple[int, ...], dtype: DTypeLike) -> jax.Array:
    """As ``jnp.zeros``, which would compile a program for each shape."""
    if jnp.issubdtype(dtype, jax.dtypes.prng_key):  # numpy has no such type
        return jnp.zeros(shape, dtype)
    array: jax.Array = jax.device_put(np.zeros(shape, dtype))
    return array
