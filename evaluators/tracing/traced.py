"""`Traced`: a function as JAX saw it, with the arrays that it read set apart.

Every evaluation traces the user's code anew, which is quick. Compiling is slow, and ``jax.jit``
keeps its results by the *content* of a `Traced` argument. So the same code is compiled once, with
whatever weights, and changed code is never mistaken for it.
"""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from evaluators.seeding.generators import DrawWatch, isolated
from evaluators.tracing.memory import Memory

#: Arrays, or their shapes and types, in any nest of containers that JAX knows.
Tree: TypeAlias = Any

_CALLBACKS = {"pure_callback", "io_callback", "buffer_callback"}
# A function that the user has jitted keeps its first trace, however its globals or its `self` have
# changed since. Each value of this context has a cache of its own.
_occasion = jax.make_user_context(0)
_occasions = count(1)
#: The fingerprints of traces that have come out the same twice.
_repeated: set[bytes] = set()


class Untraceable(ValueError):
    """No trace can stand for the function. The message says why, as a predicate."""


@dataclass(frozen=True)
class _Code:
    """Equal if they compile to the same. ``digest`` is of the program that XLA would be given."""

    digest: bytes
    structure: Any
    shapes: tuple[jax.ShapeDtypeStruct, ...]
    double_precision: bool
    jaxpr: core.Jaxpr = field(compare=False)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Traced:
    """Build one with `trace`. Call it as the function, or pass it to a jitted one."""

    constants: list[jax.Array]
    code: _Code = field(metadata={"static": True})

    def __call__(self, *arguments: Tree) -> Tree:
        with jax.enable_x64(self.code.double_precision):
            results = _evaluated(self.code.jaxpr, self.constants, jax.tree.leaves(arguments))
        return jax.tree.unflatten(self.code.structure, results)

    def for_each(self, *arguments: Tree) -> Tree:
        """Its result for each row of the arguments."""
        with jax.enable_x64(self.code.double_precision):
            return jax.vmap(self)(*arguments)

    @property
    def result(self) -> Tree:
        """The shapes and types of what it returns."""
        return jax.tree.unflatten(self.code.structure, self.code.shapes)

    @cached_property
    def fingerprint(self) -> bytes:
        """Of its code and the values of its constants."""
        digest = hashlib.sha256(self.code.digest)
        for constant in self.constants:
            is_key = jnp.issubdtype(constant.dtype, jax.dtypes.prng_key)
            digest.update(
                np.asarray(jax.random.key_data(constant) if is_key else constant).tobytes()
            )
        return digest.digest()

    def same_as(self, other: "Traced") -> bool:
        return self.code == other.code and self.fingerprint == other.fingerprint

    def reads(self, leaves: range) -> bool:
        """Whether it makes any use of these leaves of its arguments."""
        jaxpr = self.code.jaxpr
        used = {id(item) for equation in jaxpr.eqns for item in equation.invars}
        used.update(map(id, jaxpr.outvars))
        return any(id(jaxpr.invars[leaf]) in used for leaf in leaves)


def trace(function: Callable[..., Tree], *arguments: Tree, code: object) -> Traced:
    """Trace a function that calls the user's ``code``, for arguments of these shapes and types.

    Raises `Untraceable` if calling it again could give anything else.
    """
    memory = Memory(code)
    try:
        with isolated(memory.generators), DrawWatch(memory.generators) as watch:
            first = second = _traced_once(function, arguments)
            earlier, memory = memory, Memory(code)  # a first call may load or build something
            if not (memory.same_as(earlier) and first.fingerprint in _repeated):
                second = _traced_once(function, arguments)
            drew = watch.drew()
    except jax.errors.UnexpectedTracerError as error:
        raise Untraceable("keeps something from one call to the next") from error
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise Untraceable(f"cannot be traced by JAX ({str(error).splitlines()[0]})") from error
    if drew:
        raise Untraceable("draws from Python's, numpy's or torch's random numbers")
    if not memory.same_as(Memory(code)):
        raise Untraceable("keeps something from one call to the next")
    if not first.same_as(second):
        raise Untraceable("does not do the same each time that it is called")
    _repeated.add(second.fingerprint)
    return second


def _traced_once(function: Callable[..., Tree], arguments: tuple[Tree, ...]) -> Traced:
    def strongly_typed(*given: Tree) -> Tree:
        return jax.tree.map(lambda leaf: jnp.array(leaf, jnp.result_type(leaf)), function(*given))

    with _occasion(next(_occasions)):
        closed, result = jax.make_jaxpr(strongly_typed, return_shape=True)(*arguments)
    if any(isinstance(item, jax.core.Tracer | jax.Ref) for item in closed.consts):
        raise Untraceable("keeps something from one call to the next")
    if _CALLBACKS.intersection(_primitives(closed.jaxpr)):
        raise Untraceable("calls back into Python, where episodes could affect each other")
    # A numpy array is copied, since its owner may write to it while the device reads it.
    constants = [
        item if isinstance(item, jax.Array) else jax.device_put(np.array(item))
        for item in closed.consts
    ]
    program = jax.jit(lambda *given: _evaluated(closed.jaxpr, *given), keep_unused=True)
    text = program.lower(constants, jax.tree.leaves(arguments)).as_text()
    shapes, structure = jax.tree.flatten(result)
    digest = hashlib.sha256(text.encode()).digest()
    is_double = jnp.result_type(float) == np.float64
    return Traced(constants, _Code(digest, structure, tuple(shapes), is_double, closed.jaxpr))


def _evaluated(jaxpr: core.Jaxpr, constants: list[jax.Array], leaves: list[Tree]) -> list[Tree]:
    return list(core.jaxpr_as_fun(core.ClosedJaxpr(jaxpr, constants))(*leaves))


def _primitives(jaxpr: core.Jaxpr) -> Iterator[str]:
    for equation in jaxpr.eqns:
        yield equation.primitive.name
        for value in equation.params.values():
            for item in value if isinstance(value, tuple) else [value]:
                inner = getattr(item, "jaxpr", item)  # a closed one holds it
                if isinstance(inner, core.Jaxpr):
                    yield from _primitives(inner)
