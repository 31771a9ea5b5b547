"""Actions as JAX's arrays, in the shapes and types that their space declares."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from evaluators.data.batches import is_array
from evaluators.tracing.traced import Tree
from mcp_gym.aliases import Action, Array, Space


def action_shapes(space: Space) -> Tree:
    """The shape and type of each array in an action."""
    if isinstance(space, spaces.Dict):
        return {name: action_shapes(part) for name, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(action_shapes, space))
    if not is_array(space):
        raise TypeError(f"JAX needs actions that are arrays, but the env's are {space}")
    return jax.ShapeDtypeStruct(space.shape, jax.dtypes.canonicalize_dtype(space.dtype))


def conform_action(action: Action, space: Space, batch: tuple[int, ...] = ()) -> Tree:
    """An action in the form of `action_shapes`, or a batch of them if ``batch`` is its shape.

    An action that is being traced stays JAX's. Any other becomes numpy's, which compiles nothing.
    """

    def conform(wanted: jax.ShapeDtypeStruct, given: Action) -> jax.Array | Array:
        is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(given))
        array = jnp.asarray(given) if is_traced else np.asarray(given)
        shape = (*batch, *wanted.shape)
        if not _can_convert(array.dtype, wanted.dtype) or array.size != math.prod(shape):
            raise ValueError(
                f"the policy must return one action of {space}, but it returned {array.dtype} of "
                f"shape {array.shape[len(batch) :]}"
            )
        return array.reshape(shape).astype(wanted.dtype)

    return jax.tree.map(conform, action_shapes(space), action)


def _can_convert(given: np.dtype[np.generic], wanted: np.dtype[np.generic]) -> bool:
    """A whole number serves in any space. A float is never rounded to a discrete choice."""
    if jnp.issubdtype(given, np.floating):
        return jnp.issubdtype(wanted, np.floating)
    return jnp.issubdtype(given, np.integer) or jnp.issubdtype(given, np.bool_)


def is_illegal(action: Tree, space: Space) -> jax.Array:
    """Whether it has a NaN, or a choice that does not exist, which JAX would clamp silently."""
    if isinstance(space, spaces.Dict):
        return jnp.stack([is_illegal(action[name], part) for name, part in space.items()]).any()
    if isinstance(space, spaces.Tuple):
        return jnp.stack(list(map(is_illegal, action, space))).any()
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        n_choices = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return jnp.any((action < space.start) | (action >= space.start + n_choices))
    return jnp.isnan(action).any()
