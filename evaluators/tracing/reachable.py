"""`ReachableState`: all that some code can reach, at one moment.

A trace runs a function once, and keeps whatever it read as a constant. That is right only if
calling the function changes nothing that it reads. Taking its state before and after a call, and
comparing the two, shows whether it does.
"""

import gc
import io
import logging
import operator
import sys
import types
import zlib
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import count

import numpy as np

from evaluators.seeding.generators import RandomGenerator
from evaluators.seeding.held import LIBRARIES, is_generator

_VALUES = (str, bytes, int, float, complex, np.generic, types.NoneType)
_OUTPUTS = (logging.Logger, io.IOBase)  # written to, and never read back
_MOST_OBJECTS = 50_000  # which bounds the time of a search
#: These number the modules or traces that they make, wherever they are installed.
_FRAMEWORKS = ("jax", "jaxlib", "flax", "haiku", "equinox", "evaluators")


class Sealed(ABC):
    """An object of ours, of which a user's code has a use for only a few parts."""

    @abstractmethod
    def public_parts(self) -> list[object]:
        """What is searched in place of its attributes, which change as it runs."""


class ReachableState:
    """The nearest objects within reach of ``roots``, and what each of them holds.

    Attributes
    ----------
    generators
        The random generators among them. Their draws are watched apart, and are not compared here.
    """

    def __init__(self, *roots: object) -> None:
        self.generators: list[RandomGenerator] = []
        # Holding every part keeps it alive, so that no other object can take its id.
        self._parts: list[object] = list(roots)
        waiting = deque(roots)
        seen: set[int] = set()
        while waiting and len(seen) < _MOST_OBJECTS:
            item = waiting.popleft()
            if isinstance(item, _VALUES) or id(item) in seen:
                continue
            seen.add(id(item))
            if is_generator(item):
                self.generators.append(item)
                continue
            parts = _parts_of(item)
            self._parts.append(len(parts))  # which shows a part that has moved to another holder
            self._parts.extend(parts)
            waiting.extend(parts)

    def same_as(self, other: "ReachableState") -> bool:
        if len(self._parts) != len(other._parts):
            return False
        return all(map(_is_same_part, self._parts, other._parts))


def _is_same_part(one: object, other: object) -> bool:
    """Numbers and text are compared by value, and everything else by identity."""
    if one is other:
        return True
    return type(one) is type(other) and isinstance(one, _VALUES) and bool(one == other)


def _parts_of(item: object) -> list[object]:
    """What an object holds, and may hold differently later."""
    if isinstance(item, Sealed):
        return item.public_parts()
    if isinstance(item, np.ndarray):
        if item.dtype.hasobject:
            return list(item.flat)
        return [zlib.crc32(item.tobytes())]
    if isinstance(item, types.FunctionType):
        return _parts_of_function(item)
    if isinstance(item, types.ModuleType):
        return [] if _is_library(item.__name__) else _attributes(item)
    if isinstance(item, type):
        return [] if _is_library(item.__module__) else [*_attributes(item), *item.__bases__]
    if isinstance(item, _OUTPUTS):
        return []
    if _belongs_to_jax(item):
        # Its arrays never change, and its caches are no part of a result. Only the function inside
        # a jitted one matters.
        return [getattr(item, "__dict__", {}).get("__wrapped__")]
    if isinstance(item, dict):
        return [*item.keys(), *item.values()]
    return _parts_of_instance(item)


def _parts_of_instance(item: object) -> list[object]:
    # Python gathers an object's attributes into a dict when that is first asked for. Asking now
    # keeps its referents from changing later for that reason alone.
    attributes = getattr(item, "__dict__", None)
    if type(attributes) is not dict:
        attributes = None
    parts = [attributes, type(item), *gc.get_referents(item)]
    if isinstance(item, Iterator):
        parts.append(_position(item))
    return parts


def _parts_of_function(function: types.FunctionType) -> list[object]:
    parts: list[object] = [
        function.__closure__,
        function.__defaults__,
        function.__kwdefaults__,
        vars(function),
    ]
    namespace = function.__globals__
    if not _is_library(namespace.get("__name__")):
        parts.extend(namespace.get(name) for name in _names_in(function.__code__))
    return parts


def _names_in(code: types.CodeType) -> Iterator[str]:
    """The names that code may look up as globals, with those of any function inside it."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def _attributes(holder: types.ModuleType | type) -> list[object]:
    """Without Python's own bookkeeping, but with special methods such as ``__call__``."""
    own = vars(holder).items()
    return [value for name, value in own if callable(value) or not name.startswith("__")]


def _position(iterator: Iterator[object]) -> object:
    """How far an iterator has gone, where the objects that it holds do not show that."""
    if isinstance(iterator, count):
        return repr(iterator)
    if isinstance(iterator, types.GeneratorType):
        frame = iterator.gi_frame
        return None if frame is None else frame.f_lasti
    return operator.length_hint(iterator)


def _is_library(module_name: object) -> bool:
    """A library's objects are searched, but not its globals, which are caches and counters."""
    name = str(module_name)
    if _package(name) in _FRAMEWORKS or name in sys.builtin_module_names:
        return True
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    return file.startswith(LIBRARIES) or "site-packages" in file or "dist-packages" in file


def _belongs_to_jax(item: object) -> bool:
    if isinstance(item, partial):  # JAX's Partial holds the user's function and arguments
        return False
    return _package(str(type(item).__module__)) in ("jax", "jaxlib")


def _package(module_name: str) -> str:
    return module_name.partition(".")[0]
