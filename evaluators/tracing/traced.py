"""`Traced`: a function as JAX saw it, with the arrays that it read set apart.

Every evaluation traces the user's code anew, which is quick. Compiling is slow, and ``jax.jit``
keeps its results by the *content* of a `Traced` argument. So the same code is compiled once, with
whatever weights, and changed code is never mistaken for it.
"""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import count
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.interpreters.partial_eval import dce_jaxpr

from evaluators.seeding.generators import DrawWatch, isolated
from evaluators.tracing.reachable import ReachableState

#: Arrays, or their shapes and types, in any nest of containers that JAX knows.
Tree: TypeAlias = Any

_CALLBACKS = {"pure_callback", "io_callback", "buffer_callback"}
_KEEPS_STATE = "keeps something from one call to the next"

# A function that the user has jitted keeps its first trace, however its globals or its `self` have
# changed since. JAX has a separate cache for each value of this context, so each trace takes a new
# value.
_trace_context = jax.make_user_context(0)
_trace_numbers = count(1)

#: The fingerprints of traces that have come out the same twice, and so need no second trace.
_confirmed: set[bytes] = set()


class Untraceable(ValueError):
    """No trace can stand for the function. The message completes "the function …"."""


@dataclass(frozen=True)
class _Code:
    """A trace without its constants. Two are equal if they compile to the same program.

    Attributes
    ----------
    digest
        A hash of the text that the compiler would be given.
    result_structure, result_leaves
        The containers of what it returns, and the shape and type of each array in them.
    """

    digest: bytes
    result_structure: Any
    result_leaves: tuple[jax.ShapeDtypeStruct, ...]
    double_precision: bool
    jaxpr: core.Jaxpr = field(compare=False)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Traced:
    """A pure function, made by `trace`. Call it, or pass it as an argument to a jitted function.

    It computes in the precision in which it was traced, whatever that of its caller.
    """

    constants: list[jax.Array]
    code: _Code = field(metadata={"static": True})

    def __call__(self, *arguments: Tree) -> Tree:
        with jax.enable_x64(self.code.double_precision):
            results = _evaluate(self.code.jaxpr, self.constants, jax.tree.leaves(arguments))
        return jax.tree.unflatten(self.code.result_structure, results)

    def for_each(self, *arguments: Tree) -> Tree:
        """Its result for each row of the arguments."""
        with jax.enable_x64(self.code.double_precision):
            return jax.vmap(self)(*arguments)

    @property
    def result_shapes(self) -> Tree:
        """The shapes and types of what it returns."""
        return jax.tree.unflatten(self.code.result_structure, self.code.result_leaves)

    @cached_property
    def fingerprint(self) -> bytes:
        """A hash of its code and of the values of its constants."""
        digest = hashlib.sha256(self.code.digest)
        for constant in self.constants:
            if jnp.issubdtype(constant.dtype, jax.dtypes.prng_key):
                constant = jax.random.key_data(constant)
            digest.update(np.asarray(constant).tobytes())
        return digest.digest()

    def same_as(self, other: "Traced") -> bool:
        return self.code == other.code and self.fingerprint == other.fingerprint

    def reads(self, leaves: range) -> bool:
        """Whether its result can depend on these arrays, counted through all its arguments."""
        jaxpr = self.code.jaxpr
        # Dead-code elimination, which also sees into any jitted function that it calls.
        _, is_used = dce_jaxpr(jaxpr, used_outputs=[True] * len(jaxpr.outvars))
        return any(is_used[leaf] for leaf in leaves)


def trace(function: Callable[..., Tree], *arguments: Tree, user_code: object) -> Traced:
    """Trace a function that calls ``user_code``, for arguments of these shapes and types.

    Raises `Untraceable` if calling it again could give anything else.
    """
    before = ReachableState(user_code)
    with isolated(before.generators), DrawWatch(before.generators) as watch:
        first = _trace_once(function, arguments)
        # A first call may load or build something. Only a change after that counts.
        after_first = ReachableState(user_code)
        if after_first.same_as(before) and first.fingerprint in _confirmed:
            second = first
        else:
            second = _trace_once(function, arguments)
        has_drawn = watch.drew()
    if has_drawn:
        raise Untraceable("draws from Python's, numpy's or torch's random numbers")
    if not after_first.same_as(ReachableState(user_code)):
        raise Untraceable(_KEEPS_STATE)
    if not first.same_as(second):
        raise Untraceable("does not do the same each time that it is called")
    _confirmed.add(second.fingerprint)
    return second


def _trace_once(function: Callable[..., Tree], arguments: tuple[Tree, ...]) -> Traced:
    def strongly_typed(*given: Tree) -> Tree:
        # A Python number in the result would take its type from whatever it later meets.
        return jax.tree.map(lambda leaf: jnp.array(leaf, jnp.result_type(leaf)), function(*given))

    try:
        with _trace_context(next(_trace_numbers)):
            closed, result = jax.make_jaxpr(strongly_typed, return_shape=True)(*arguments)
    except jax.errors.UnexpectedTracerError as error:  # it used a value from an earlier trace
        raise Untraceable(_KEEPS_STATE) from error
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise Untraceable(f"cannot be traced by JAX ({str(error).splitlines()[0]})") from error
    if any(isinstance(constant, jax.core.Tracer | jax.Ref) for constant in closed.consts):
        raise Untraceable(_KEEPS_STATE)
    if _CALLBACKS.intersection(_primitives(closed.jaxpr)):
        raise Untraceable("calls back into Python, where episodes could affect each other")

    constants = [_on_device(constant) for constant in closed.consts]
    program = jax.jit(partial(_evaluate, closed.jaxpr), keep_unused=True)
    text = program.lower(constants, jax.tree.leaves(arguments)).as_text()
    leaves, structure = jax.tree.flatten(result)
    code = _Code(
        digest=hashlib.sha256(text.encode()).digest(),
        result_structure=structure,
        result_leaves=tuple(leaves),
        double_precision=jnp.result_type(float) == np.float64,
        jaxpr=closed.jaxpr,
    )
    return Traced(constants, code)


def _on_device(constant: object) -> jax.Array:
    if isinstance(constant, jax.Array):
        return constant
    # A numpy array is copied, since its owner may write to it while the device reads it.
    array: jax.Array = jax.device_put(np.array(constant))
    return array


def _evaluate(jaxpr: core.Jaxpr, constants: list[jax.Array], leaves: list[Tree]) -> list[Tree]:
    return list(core.jaxpr_as_fun(core.ClosedJaxpr(jaxpr, constants))(*leaves))


def _primitives(jaxpr: core.Jaxpr) -> Iterator[str]:
    """The name of each operation, with those inside loops, branches and jitted functions."""
    for equation in jaxpr.eqns:
        yield equation.primitive.name
        for parameter in equation.params.values():
            items = parameter if isinstance(parameter, tuple) else [parameter]
            for item in items:
                inner = getattr(item, "jaxpr", item)  # a closed jaxpr holds an open one
                if isinstance(inner, core.Jaxpr):
                    yield from _primitives(inner)
