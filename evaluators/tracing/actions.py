"""Actions as JAX's arrays, in the shapes and types that their space declares."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space, spaces

from evaluators.data.batches import is_array
from evaluators.tracing.traced import Tree


def action_shapes(space: Space[Any]) -> Tree:
    if isinstance(space, spaces.Dict):
        return {name: action_shapes(part) for name, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(action_shapes, space))
    if not is_array(space):
        raise TypeError(f"JAX needs actions that are arrays, but the env's are {space}")
    return jax.ShapeDtypeStruct(space.shape, jax.dtypes.canonicalize_dtype(space.dtype))


def conformed(action: Tree, space: Space[Any], batch: tuple[int, ...] = ()) -> Tree:
    """An action that is traced, or numpy's, in the form of `action_shapes`; or a batch of them."""

    def conform(wanted: jax.ShapeDtypeStruct, given: Any) -> Any:
        is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(given))
        array = jnp.asarray(given) if is_traced else np.asarray(given)
        is_whole = jnp.issubdtype(array.dtype, np.integer) or array.dtype == bool
        is_real = jnp.issubdtype(array.dtype, np.floating)
        fits = is_whole or (is_real and jnp.issubdtype(wanted.dtype, np.floating))
        shape = (*batch, *wanted.shape)
        if not fits or array.size != math.prod(shape):
            raise ValueError(
                f"the policy must return one action of {space}, but it returned {array.dtype} of "
                f"shape {array.shape[len(batch) :]}"
            )
        return array.reshape(shape).astype(wanted.dtype)

    return jax.tree.map(conform, action_shapes(space), action)


def is_illegal(action: Tree, space: Space[Any]) -> jax.Array:
    """Whether it has a NaN, or a choice that does not exist, which JAX would clamp silently."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        names: Any = space.keys() if isinstance(space, spaces.Dict) else range(len(space))
        return jnp.stack([is_illegal(action[name], space.spaces[name]) for name in names]).any()
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        choices = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return jnp.any((action < space.start) | (action >= space.start + choices))
    return jnp.isnan(action).any()
